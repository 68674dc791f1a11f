"""From a recorded exchange to its trace, in a worker that can be killed."""

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, merge_findings
from workbench.core.isolation import Budget, Runner
from workbench.core.urls import api_base, without_secrets
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.model_cache import load_assets
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.options import ConnectionOptions
from workbench.server.entry import Entry, trace_entry
from workbench.templates.template import Template
from workbench.tracing.capture import Capture
from workbench.tracing.served import Reference, trace_capture, unread_trace
from workbench.tracing.trace import Trace


@dataclass(frozen=True)
class Upstream:
    """The proxy's upstream, to be asked for the prompts of the requests that it has answered."""

    url: str = field(repr=False)
    options: ConnectionOptions

    def connect(self) -> Connection:
        seconds = min(self.options.seconds, limits.QUESTION_SECONDS)
        return Connection(self.url, replace(self.options, timeout=seconds))

    def has_just_answered(self, capture: Capture, summary: Json) -> bool:
        """Whether it may be asked. Since an older request, it may have been set up anew."""
        is_recent = time.time() - summary["time"] <= limits.QUESTION_AGE_SECONDS
        return is_recent and capture.upstream == without_secrets(api_base(self.url))


def analyse(
    captured: bytes,
    previous: bytes | None,
    trusted_models: Sequence[str],
    failure: str | None,
    upstream: Upstream | None = None,
) -> Entry:
    """The entry of a capture's trace. `previous` is the entry before it in its conversation.

    With the `failure` of an earlier attempt, the request is not rendered, here or upstream.
    """
    capture, summary = _read_capture(captured)
    if failure:
        findings = [*capture.findings, _not_analysed("The prompt was not rendered", failure)]
        capture = replace(capture, findings=findings)
    reference = None if failure else _reference(capture, trusted_models)
    connect = None
    if upstream and not failure and upstream.has_just_answered(capture, summary):
        connect = upstream.connect
    trace = trace_capture(capture, reference, _previous_trace(previous, reference), connect)
    return trace_entry(trace, summary)


def unanalysed(captured: bytes, failure: str) -> Entry:
    """The entry of an exchange that can't be analysed. It keeps the body and the events."""
    capture, summary = _read_capture(captured)
    trace = unread_trace(capture)
    finding = _not_analysed("The exchange is kept as it was sent, but was not analysed", failure)
    findings = merge_findings([finding], trace.findings)
    return trace_entry(replace(trace, findings=findings), summary)


def damaged(captured: bytes, summary: Json, error: WorkbenchError) -> Entry:
    """The entry of a capture's file that can't be read. It keeps the file's text."""
    failure = _not_analysed("This is the text of the recorded file", str(error))
    capture = Capture(body=captured.decode(errors="replace"), failure=failure)
    return trace_entry(unread_trace(capture), summary)


class Analyst:
    """What runs analyses in workers, and settles for less when one fails."""

    def __init__(
        self, runner: Runner, trusted_models: Sequence[str], upstream: Upstream | None = None
    ) -> None:
        self._runner = runner
        self._trusted_models = trusted_models
        self._upstream = upstream

    def __call__(self, captured: bytes, previous: bytes | None) -> Entry:
        """The fullest entry that can be had: with the prompt, without it, or only as it came."""
        try:
            return self._run(captured, previous, None)
        except Exception as error:
            failure = _reason(error)
        try:
            return self._run(captured, None, failure)
        except Exception as error:
            return unanalysed(captured, _reason(error))

    def _run(self, captured: bytes, previous: bytes | None, failure: str | None) -> Entry:
        budget = Budget.for_input(len(captured) + len(previous or b""), "The analysis")
        arguments = (captured, previous, self._trusted_models, failure, self._upstream)
        return self._runner.run(analyse, *arguments, budget=budget)


def _reason(error: Exception) -> str:
    if isinstance(error, WorkbenchError):
        return str(error)
    logging.getLogger(__name__).error("An analysis failed", exc_info=error)
    return f"The workbench failed with {type(error).__name__}. Its log has the details."


def _not_analysed(what: str, failure: str) -> Finding:
    return Finding("not-analysed", "warning", f"{what}. {failure}", "request")


def _read_capture(captured: bytes) -> tuple[Capture, Json]:
    try:
        data = json.loads(captured)
    except ValueError as error:
        raise WorkbenchError("The recorded request's file is damaged.") from error
    return Capture.from_saved(data, "The recorded request"), data["summary"]


def _reference(capture: Capture, trusted_models: Sequence[str]) -> Reference | None:
    model = capture.model
    if model is None:
        return None

    def load() -> tuple[ModelAssets, Template]:
        assets = load_assets(model, trust_remote_code=model in trusted_models)
        return assets, assets.template(capture.template)

    return load


def _previous_trace(previous: bytes | None, reference: Reference | None) -> Trace | None:
    """The request side of an entry, which may itself be waiting to be analysed."""
    if previous is None:
        return None
    try:
        data = json.loads(previous)
        if data.get("kind") != Capture.kind:
            return Trace.from_saved(data, "The previous request")
        capture = Capture.from_saved(data, "The previous request")
    except (ValueError, WorkbenchError):
        return None  # Its own entry says so when it is opened.
    return trace_capture(replace(capture, status=None, chunks=[]), reference)
