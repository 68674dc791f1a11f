"""Our own saved traces and the history's captures, as entries of a log."""

from dataclasses import replace

from workbench.core import packing
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.protocol.dialects import DIALECTS
from workbench.protocol.events import TimedChunk
from workbench.protocol.logs import fields
from workbench.protocol.logs.entry import LogEntry, LogItem, LogPlace, UnreadPart
from workbench.protocol.routes import COUNT_TOKENS, TOKEN_IDS, route_named

_NO_BODY = "the body that was recorded is no chat request."


def is_saved_exchange(value: Json) -> bool:
    return value.get("kind") in ("trace", "capture") and "schema_version" in value


def read_saved_exchange(saved: Json, place: LogPlace) -> list[LogItem]:
    """The exchange in a decoded file. One with a route such as count_tokens gives nothing."""
    route = route_named(str(saved["route"]) if saved.get("route") else None)
    if route is None or route in (COUNT_TOKENS, TOKEN_IDS):
        return []
    try:
        if saved["schema_version"] not in (1, packing.VERSION):
            reason = f"this {saved['kind']} is of a later release. Upgrade chat-workbench."
            return [UnreadPart(place, reason)]
        if saved["kind"] == "capture":
            entry = _of_capture(saved, place)
        else:
            entry = _of_trace(saved, place)
    except (WorkbenchError, LookupError, TypeError, ValueError, AttributeError):
        return [UnreadPart(place, f"this {saved['kind']} is damaged. Save it again.")]
    if not fields.is_request_body(entry.body):
        return [UnreadPart(place, _NO_BODY)]
    summary = fields.as_object(saved.get("summary"))
    protocol = entry.protocol or _other_protocol(route.protocol)
    return [replace(entry, protocol=protocol, started_at=fields.seconds_of(summary.get("time")))]


def _of_capture(capture: Json, place: LogPlace) -> LogEntry:
    entry = LogEntry(
        body=fields.as_object(capture["body"]),
        place=place,
        status=fields.status_of(capture.get("status")),
        model=capture.get("model"),
    )
    return _with_outcome(entry, capture)


def _of_trace(trace: Json, place: LogPlace) -> LogEntry:
    if trace["schema_version"] == packing.VERSION:
        trace = packing.unpack(trace, with_prompt=False)
    conversion = trace.get("conversion")
    body = conversion["original"] if conversion else trace["request"]
    if trace.get("raw_body") is not None:
        body = fields.as_object(trace["raw_body"])
    model = trace["model"]
    if trace.get("upstream"):
        model = fields.first_of(trace.get("server"), "reference")
    entry = LogEntry(
        body=body,
        place=place,
        protocol=_other_protocol(conversion and conversion.get("protocol", "llama_stack")),
        status=200 if trace.get("response") else None,
        model=model or None,
    )
    entry = fields.with_answer(entry, trace.get("response"))
    tokens = trace["choices"][0]["generation"]["tokens"] if trace.get("choices") else []
    if tokens:
        entry = replace(
            entry,
            first_token_ms=fields.number_of(tokens[0]["time_ms"]),
            duration_ms=fields.number_of(tokens[-1]["time_ms"]),
        )
    return _with_outcome(entry, trace)


def _with_outcome(entry: LogEntry, saved: Json) -> LogEntry:
    """The entry with the server's own events and the failure, which both kinds keep alike."""
    error = fields.first_of(saved.get("failure"), "message")
    entry = replace(entry, url=saved.get("upstream"), error=error)
    chunks = saved.get("chunks") or []
    events = [TimedChunk(float(chunk["time_ms"]), str(chunk["data"])) for chunk in chunks]
    if not events:
        return entry
    is_stream = len(events) > 1
    first_ms = (entry.first_token_ms or events[0].time_ms) if is_stream else None
    entry = replace(entry, events=events, is_stream=is_stream, first_token_ms=first_ms)
    return replace(entry, duration_ms=events[-1].time_ms or None)


def _other_protocol(name: object) -> str | None:
    if isinstance(name, str) and name in DIALECTS and name != "openai_chat":
        return name
    return None
