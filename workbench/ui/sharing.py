"""The Redact switch: what it does to each file that the page saves."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol, Self, TypeVar

from workbench.agents.redaction import redact_log
from workbench.agents.report import Log
from workbench.core.errors import WorkbenchError
from workbench.core.text import count, listing
from workbench.redacting import walk
from workbench.redacting.detect import Patterns
from workbench.redacting.masker import SecretMasker
from workbench.redacting.report import MaskedKind, masked_kinds, summary
from workbench.tracing.redaction import redact_trace
from workbench.tracing.trace import Trace
from workbench.ui.controls import Download
from workbench.ui.store import Inputs
from workbench.ui.workspace import SavedResult, Workspace

SWITCH = "redact"
PATTERN = "redact_pattern"
"""The names of the page's two fields."""


class Redactable(Protocol):
    """A trace or a log."""

    @property
    def masked(self) -> list[MaskedKind]: ...
    def redacted(self, patterns: Patterns = ()) -> Self: ...


Shared = TypeVar("Shared", bound=Redactable)


def shared_file(
    record: Shared, make_file: Callable[[Shared], Download], inputs: Inputs
) -> tuple[Download, str]:
    """The record's file as the switch has it, and what to tell the user."""
    if not inputs[SWITCH]:
        return make_file(record), ""
    record = record.redacted(_patterns(inputs))
    return renamed(make_file(record)), summary(record.masked)


def require_no_secret(file: Download, inputs: Inputs) -> None:
    """With the switch on, refuse a file that can't be redacted if it may hold a secret."""
    if not inputs[SWITCH]:
        return
    masker = SecretMasker(_patterns(inputs))
    walk.learn_from([file.text, _without_pattern(inputs)], masker)
    if masker.kinds:
        kinds = listing(sorted(set(masker.kinds.values())))
        raise WorkbenchError(
            f"{file.name} may hold a secret of this page ({kinds}), and only traces, logs and "
            "workspaces can be redacted. Switch Redact off to save it as it is."
        )


def shared_workspace(workspace: Workspace, inputs: Inputs) -> tuple[Workspace, str]:
    """The workspace as the switch has it, and what to tell the user.

    Of its results only traces and logs can be redacted. The others may spell a secret in pieces.
    """
    if not inputs[SWITCH]:
        return workspace, ""
    masker = SecretMasker(_patterns(inputs))
    records = {name: result.opened() for name, result in workspace.results.items()}
    walk.learn_from([workspace.inputs, records], masker)
    rows = masked_kinds(masker, walk.places_in([workspace.inputs, records], masker), [])
    results = {}
    for name, record in records.items():
        caption = walk.masked(replace(workspace.results[name].caption, script=""), masker)
        if isinstance(record, Trace):
            results[name] = SavedResult.of(redact_trace(record, masker), caption, ())
        elif isinstance(record, Log):
            results[name] = SavedResult.of(redact_log(record, masker), caption, ())
        elif not masker.kinds:
            results[name] = workspace.results[name]
    words = summary(rows)
    if len(results) < len(records):
        left_out = count(len(records) - len(results), "result")
        words += f" {left_out} that can't be redacted stayed out of the file."
    return Workspace(walk.masked(workspace.inputs, masker), results), words


def _patterns(inputs: Inputs) -> list[str]:
    pattern = str(inputs[PATTERN] or "").strip()
    return [pattern] if pattern else []


def _without_pattern(inputs: Inputs) -> Inputs:
    return {name: value for name, value in inputs.items() if name != PATTERN}


def renamed(file: Download) -> Download:
    """The file under a name that says that it is redacted."""
    stem, _, suffix = file.name.rpartition(".")
    return Download(f"{stem}-redacted.{suffix}", file.text)
