"""Telling what a decoded value of a log is, and taking the requests out of it."""

from dataclasses import replace

from workbench.core.text import listing
from workbench.core.values import Json
from workbench.protocol.logs import fields
from workbench.protocol.logs.entry import (
    LogEntry,
    LogItem,
    LogPlace,
    UnreadPart,
    is_chat_route,
    is_other_route,
)
from workbench.protocol.logs.har import is_har_entry, read_har_entry
from workbench.protocol.logs.litellm import is_litellm_record, read_litellm_record
from workbench.protocol.logs.saved import is_saved_exchange, read_saved_exchange

_REQUEST_NAMES = (
    *("request", "req", "request_body", "requestBody", "body", "json_data", "json"),
    *("params", "payload", "kwargs", "input", "inputs", "inputBodyJson", "data"),
)
_RESPONSE_NAMES = ("response", "res", "resp", "response_body", "responseBody", "output", "outputs")
_ANSWER_NAMES = (
    *("sse_events", "events", "chunks", "body", "body_raw", "json", "text", "content"),
    *("outputBodyJson", "data"),
)
_LIST_NAMES = ("entries", "requests", "logs", "data", "items", "records")
_URL_NAMES = ("url", "path", "endpoint", "route")
_START_NAMES = ("timestamp", "started_at", "start_time", "startTime", "created_at", "time", "ts")
_END_NAMES = ("ended_at", "end_time", "endTime")
_STATUS_NAMES = ("status_code", "statusCode", "status")
_MOST_WRAPPERS = 3


def items_of(value: object, place: LogPlace, depth: int = 0) -> list[LogItem] | None:
    """The requests in a value. None if it is of no known shape, and [] if it is other traffic."""
    if isinstance(value, list):
        return _items_of_list(value, place, depth)
    if not isinstance(value, dict):
        return None
    if is_saved_exchange(value):
        return read_saved_exchange(value, place)
    if is_har_entry(value):
        return read_har_entry(value, place)
    if is_litellm_record(value):
        return read_litellm_record(value, place)
    if fields.is_request_body(value):
        return [_bare_body(value, place)]
    items = _wrapped_body(value, place)
    if items is not None:
        return items
    archive = value["log"] if isinstance(value.get("log"), dict) else value
    inner = fields.first_of(archive, *_LIST_NAMES)
    return _items_of_list(inner, place, depth) if isinstance(inner, list) else None


def no_request(value: object, place: LogPlace) -> UnreadPart:
    """What stands for a value of no known shape."""
    if not isinstance(value, dict):
        what = "null" if value is None else f"a {type(value).__name__}"
        return UnreadPart(place, f"{what} is no request.", may_be_request=False)
    if "custom_id" in value and ("response" in value or "result" in value):
        reason = "this is a line of a batch's output, which has no request. Give its input file."
        return UnreadPart(place, reason, may_be_request=False)
    # A long name may be data, such as an address or a key.
    names = [name for name in value if str(name).isidentifier() and len(str(name)) < 20]
    reason = "no request was found in this object."
    if names:
        reason += f" It has {listing(names, 6)}."
    return UnreadPart(place, reason, may_be_request=False)


def _items_of_list(values: list[object], place: LogPlace, depth: int) -> list[LogItem] | None:
    if values and fields.is_message(values[0]):
        return [LogEntry(body={"messages": values}, place=place)]
    if depth >= _MOST_WRAPPERS:
        return None
    if len(values) == 2 and fields.is_request_body(values[0]) and fields.is_answer(values[1]):
        return _wrapped_body({"request": values[0], "response": values[1]}, place)
    items: list[LogItem] = []
    is_known = False
    for number, value in enumerate(values, 1):
        inner_place = replace(place, item=f"entry {number}")
        found = items_of(value, inner_place, depth + 1)
        is_known = is_known or found is not None
        items += [no_request(value, inner_place)] if found is None else found
    return items if is_known else None


def _bare_body(body: Json, place: LogPlace) -> LogEntry:
    """A body, to which a logger may have added its answer."""
    if not fields.is_answer(body.get("response")):
        return LogEntry(body=body, place=place)
    sent = {name: value for name, value in body.items() if name != "response"}
    return fields.with_answer(LogEntry(body=sent, place=place), body["response"])


def _wrapped_body(record: Json, place: LogPlace) -> list[LogItem] | None:
    """A pair of a request and its response, a line of a batch, or a client's options."""
    wrappers = _way_to_body(record, _MOST_WRAPPERS)
    if wrappers is None:
        url = _innermost([record, fields.as_object(record.get("request"))], _URL_NAMES)
        if is_chat_route(url):
            return [UnreadPart(place, "this request was logged without a whole JSON body.")]
        is_http = isinstance(url, str) and ("method" in record or "request" in record)
        return [] if is_http else None
    *wrappers, body = wrappers
    url = _innermost(wrappers, _URL_NAMES)
    if is_other_route(url):
        return []
    body = body | fields.as_object(wrappers[-1].get("extra_json"))  # The SDKs' `extra_body`.
    headers = _innermost(wrappers, ("headers", "request_headers"))
    entry = LogEntry(body=body, place=place).sent_to(url, headers)
    return [_with_outcome(entry, wrappers)]


def _way_to_body(record: Json, depth: int) -> list[Json] | None:
    """The objects from `record` down to a request's body."""
    if fields.is_request_body(record):
        return [record]
    for name in _REQUEST_NAMES if depth else ():
        inner = fields.as_object(record.get(name))
        way = _way_to_body(inner, depth - 1) if inner else None
        if way is not None:
            return [record, *way]
    return None


def _innermost(wrappers: list[Json], names: tuple[str, ...]) -> object:
    for wrapper in reversed(wrappers):
        value: object = fields.first_of(wrapper, *names)
        if value is not None:
            return value
    return None


def _with_outcome(entry: LogEntry, wrappers: list[Json]) -> LogEntry:
    record = wrappers[0]
    answer = fields.decoded(_innermost(wrappers, _RESPONSE_NAMES))
    if answer is None:  # These names may also hold a word such as "ok".
        others = (fields.decoded(record.get(name)) for name in ("result", "completion", "answer"))
        answer = next(filter(fields.is_answer, others), None)
    envelope: Json = {}
    if isinstance(answer, dict) and not fields.is_answer(answer):
        envelope = answer
        answer = next((envelope[name] for name in _ANSWER_NAMES if envelope.get(name)), None)
        if answer is None and "usage" in envelope:
            answer = envelope
    entry = fields.with_answer(entry, answer)
    end = fields.first_of(record, *_END_NAMES) or envelope.get("timestamp")
    entry = fields.with_times(entry, _innermost(wrappers, _START_NAMES), end)
    duration_ms = fields.number_of(fields.first_of(record, "duration_ms", "latency_ms"))
    error = record.get("error")
    return replace(
        entry,
        status=fields.status_of(_innermost([record, envelope], _STATUS_NAMES)),
        error=str(fields.first_of(error, "message") or error) if error else None,
        duration_ms=entry.duration_ms if duration_ms is None else duration_ms,
    )
