"""A log that is safe to share: `Log.redacted`.

A `Log` holds only excerpts, and one may have cut a secret, or the name that shows it to be one. So
the log keeps its requests' whole texts in memory, and never writes them.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.agents.logged import AgentRequest, LogContents
from workbench.agents.report import Log
from workbench.core.secrets import FILL, secrets_in
from workbench.redacting import walk
from workbench.redacting.masker import SecretMasker
from workbench.redacting.report import masked_kinds, with_report

_QUOTATION = re.compile(r"""(?<!\w)(?:'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+")""")
_LONG_FIELDS = {"messages", "input", "tools"}
_NO_TEXTS = (
    "This log no longer has its requests, so its excerpts could not be checked, and are masked "
    "whole. To keep them, read the log again."
)


@dataclass(frozen=True)
class LogTexts:
    """Each distinct text of a log with its field's name, and the keys that were sent with them."""

    texts: list[tuple[str, str]]
    keys: set[str]


def with_whole_texts(log: Log, contents: LogContents, requests: Sequence[AgentRequest]) -> Log:
    """The log, which now knows the texts that its excerpts were cut from."""
    values: list[object] = []
    keys: set[str] = set()
    for entry in contents.entries:
        values += [entry.body, entry.error]
        keys |= entry.keys
        keys |= secrets_in({name: entry.body[name] for name in entry.body.keys() - _LONG_FIELDS})
    for request in requests:
        values += [turn.text for turn in request.turns]  # Its parts are joined there.
        answer = request.answer
        if answer.message is not None:
            values.append(answer.message.model_dump())
        if answer.is_failed:
            values += [event.data for event in request.entry.events[-1:]]
    vars(log)["_whole_texts"] = LogTexts(walk.named_texts(values), keys)
    return log


def redact_log(log: Log, masker: SecretMasker) -> Log:
    """The log with every secret masked, and with findings that say what was."""
    whole: LogTexts | None = vars(log).get("_whole_texts")
    if whole is not None:
        for name, text in whole.texts:
            masker.learn_field(name, text)
        masker.learn_keys(whole.keys)
        for step in log.steps:
            masker.learn_opening(step.output or "")
    walk.learn_from(log, masker)
    rows = masked_kinds(masker, walk.places_in(log, masker), log.masked)
    result = walk.masked(log, masker)
    unchecked = []
    if whole is None:
        result = walk.with_excerpts(result, _masked_whole, masker)
        unchecked.append(_NO_TEXTS)
    findings = with_report(result.findings, rows, masker, unchecked)
    result = replace(result, masked=rows, findings=findings)
    if whole is not None:
        texts = [(name, masker.text(text)) for name, text in whole.texts]
        vars(result)["_whole_texts"] = LogTexts(texts, set())
    return result


def _masked_whole(text: str, place: walk.TextPlace) -> str:
    if place.name in ("message", "advice", "note"):
        return _QUOTATION.sub(lambda quoted: f"'{FILL * (len(quoted[0]) - 2)}'", text)
    return FILL * len(text)
