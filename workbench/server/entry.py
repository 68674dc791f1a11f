"""An entry of the history: a saved trace or capture, whose first line also holds a summary."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.core import limits
from workbench.core.record import encodable_json
from workbench.core.values import Json
from workbench.tracing.trace import Trace

_SUMMARY_BYTES = 10_000
_SHOWN_CHARS = 100
_LISTED_CODES = 100
_LISTED_TURNS = 16


@dataclass(frozen=True)
class Entry:
    """A file's bytes, its summary, and the text by which a search finds it."""

    data: bytes
    summary: Json
    searched: str

    @classmethod
    def of(cls, saved: str, summary: Json, searched: str) -> "Entry":
        """The entry for a record's JSON text."""
        summary = with_whole_characters(summary)
        text = f'{{"summary": {json.dumps(summary)},\n{saved.removeprefix("{")}\n'
        return cls(text.encode(errors="replace"), summary, searched)


def with_whole_characters(summary: Json) -> Json:
    """The summary with U+FFFD for each half of a character, which readers of JSON may refuse."""
    whole: Json = json.loads(encodable_json(summary))
    return whole


def read_summary(path: Path) -> Json | None:
    """A file's summary. None if the file is gone, or is not one that the history wrote."""
    try:
        with path.open("rb") as file:
            first_line = file.readline(_SUMMARY_BYTES)
        summary: Json = json.loads(first_line.rstrip(b",\r\n") + b"}")["summary"]
        shapes = {"time": int | float, "model": str, "text": str, "findings": dict}
        if all(isinstance(summary[key], shape) for key, shape in shapes.items()):
            return summary
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        pass
    return None


def request_summary(sent: object, body: str, time: float) -> tuple[Json, str]:
    """The summary and the searched text of a request that has not been validated.

    `sent` is the decoded `body`, or None if it was not decoded.
    """
    request = sent if isinstance(sent, dict) else {}
    messages = request.get("messages")
    if not isinstance(messages, list):
        messages = []
    messages = [message for message in messages if isinstance(message, dict)]
    texts = [_message_text(message) for message in messages] or [body]
    model = str(request.get("model") or "")
    summary = {
        "time": time,
        "model": model[:_SHOWN_CHARS],
        "text": texts[-1][:_SHOWN_CHARS],
        "finish_reason": None,
        "findings": {},
        "turns": list(_turn_hashes(model, messages))[-_LISTED_TURNS:],
        "message_count": len(messages),
    }
    return summary, _ends("\n".join(texts))


def trace_summary(trace: Trace, earlier: Json) -> tuple[Json, str]:
    """The summary and the searched text of a trace. `earlier` is the summary that it had so far."""
    texts = [_message_text(message) for message in trace.request.messages]
    shown = texts[-1]
    if trace.raw_body is not None:
        texts = [trace.raw_body]
        shown = earlier.get("text") or trace.raw_body
    answers = [choice.parse.text for choice in trace.choices]
    codes = sorted({finding.code for finding in trace.findings})
    summary = earlier | {
        "model": (trace.model or earlier.get("model", ""))[:_SHOWN_CHARS],
        "text": shown[:_SHOWN_CHARS],
        "finish_reason": trace.finish_reason and trace.finish_reason[:_SHOWN_CHARS],
        "findings": Counter(finding.severity for finding in trace.findings),
        "codes": codes[:_LISTED_CODES],
    }
    summary.pop("owner", None)
    return summary, "\n".join([_ends("\n".join(texts)), _ends("\n".join(answers))])


def trace_entry(trace: Trace, earlier: Json) -> Entry:
    """The entry of a trace. `earlier` is the summary that it had so far, with its time."""
    return Entry.of(trace.saved_json(), *trace_summary(trace, earlier))


def _ends(text: str) -> str:
    """The text, or if it is long, its beginning and its end."""
    if len(text) <= limits.SEARCHED_CHARS:
        return text
    half = limits.SEARCHED_CHARS // 2
    return f"{text[:half]}\n{text[-half:]}"


def _turn_hashes(model: str, messages: list[Json]) -> Iterator[str]:
    """For each user turn, a hash of all up to it. A conversation's requests share these."""
    digest = hashlib.blake2b(json.dumps(model).encode(), digest_size=8)
    for message in messages:
        if message.get("role") == "user":
            digest.update(json.dumps(message.get("content"), sort_keys=True).encode())
            yield digest.hexdigest()


def _message_text(message: Json) -> str:
    content = message.get("content")
    parts = content if isinstance(content, list) else [content]
    return " ".join(map(_part_text, parts))


def _part_text(part: object) -> str:
    if isinstance(part, dict):
        return str(part.get("text") or f"[{part.get('type')}]")
    return str(part or "")
