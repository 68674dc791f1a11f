"""An entry of the history: a saved trace or capture, whose first line also holds a summary."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.record import encodable_json
from workbench.core.values import Json
from workbench.generation.remote.exchange import Exchange, objects_in
from workbench.protocol.dialects.chains import previous_id
from workbench.protocol.routed import convert_routed
from workbench.protocol.routes import CHAT, MESSAGES, RESPONSES, TracedRoute, is_turn
from workbench.tracing.capture import Capture
from workbench.tracing.trace import Trace

_SUMMARY_BYTES = 10_000
_SHOWN_CHARS = 100
_LISTED_CODES = 100
_LISTED_TURNS = 16
_CONTINUED_ROUTES = (MESSAGES.name, RESPONSES.name)
_EVENTS_WITH_ID = 4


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


def request_summary(
    sent: object,
    body: str,
    time: float,
    route_name: str = CHAT.name,
    route: TracedRoute | None = CHAT,
) -> tuple[Json, str]:
    """The summary and the searched text of a request that has not been validated.

    `sent` is the decoded `body`, or None if it was not decoded.
    """
    request = sent if isinstance(sent, dict) else {}
    messages = _messages_of(request, route)
    texts = [_message_text(message) for message in messages] or [body if route else route_name]
    model = str(request.get("model") or "")
    summary = {
        "time": time,
        "model": model[:_SHOWN_CHARS],
        "text": texts[-1][:_SHOWN_CHARS],
        "finish_reason": None,
        "findings": {},
        "turns": list(_turn_hashes(model, messages))[-_LISTED_TURNS:],
        "message_count": len(messages),
        "route": route_name,
    }
    if route is not None:
        summary["protocol"] = route.protocol
    if not is_turn(route_name):
        summary["turns"] = []
    if route in (MESSAGES, RESPONSES) and (earlier_id := previous_id(request)):
        summary["continues"] = response_key(earlier_id)
    return summary, _ends("\n".join(texts))


def answer_summary(capture: Capture) -> Json:
    """What a summary gains from an answer, before that has been analysed."""
    if capture.status is None:
        return {}
    summary: Json = {"status": capture.status}
    if capture.route in _CONTINUED_ROUTES:
        start = Exchange(body={}, chunks=capture.chunks[:_EVENTS_WITH_ID])
        response_id = start.block_answer_id or start.first("id")
        if isinstance(response_id, str):
            summary["response"] = response_key(response_id)
    return summary


def response_key(response_id: str) -> str:
    """A response's id as summaries hold it. Some gateways' ids are too long for them."""
    return hashlib.blake2b(response_id.encode(errors="replace"), digest_size=16).hexdigest()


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
    if trace.route in _CONTINUED_ROUTES and trace.response is not None:
        summary.setdefault("response", response_key(trace.response.id))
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


def _messages_of(request: Json, route: TracedRoute | None) -> list[Json]:
    """A request's messages in OpenAI's form, or as they are if it can't be converted."""
    if route is not None:
        with suppress(WorkbenchError, RecursionError):
            conversion = convert_routed(request, route)
            request = conversion.converted if conversion else request
    return objects_in(request.get("messages"))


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
