"""The fields that logs of every format have, each written in several ways: bodies and times."""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from workbench.core.values import Json
from workbench.protocol.dialects import request_dialect
from workbench.protocol.events import TimedChunk, decode_event
from workbench.protocol.logs.entry import LogEntry
from workbench.protocol.python_repr import read_repr
from workbench.protocol.sse import looks_like_sse, split_events

_ANSWER_TYPES = ("message_", "content_block_", "response.", "ping", "error")
_LATEST_SECONDS = 1e11  # A larger time is in milli-, micro- or nanoseconds.


def first_of(fields: object, *names: str) -> Any:
    """The value of the first of these fields that an object has and that is not null."""
    if isinstance(fields, Mapping):
        for name in names:
            if fields.get(name) is not None:
                return fields[name]
    return None


def decoded(value: object) -> Any:
    """The object or list that a field holds as JSON text or as a repr. Else the value itself."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if isinstance(value, str) and value[:100].lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return decode_event(value)
        with suppress(ValueError):
            return read_repr(value)
    return value


def is_request_body(value: object) -> bool:
    """Whether a value is meant as the body of a chat's request, in any protocol."""
    if not isinstance(value, dict) or is_answer(value):
        return False
    if "messages" in value:
        return True
    if "encoding_format" in value or "embed" in str(value.get("model")):
        return False
    return request_dialect(value)[1] is not None


def is_message(value: object) -> bool:
    """Whether a value is one message of a chat."""
    return isinstance(value, dict) and "role" in value and not is_answer(value)


def is_answer(value: object) -> bool:
    """Whether a value is a server's whole answer, or an event of its stream."""
    if not isinstance(value, dict) or "messages" in value or "schema_version" in value:
        return False
    if isinstance(value.get("choices"), list) or value.get("object") in ("response", "error"):
        return True
    if "stop_reason" in value and ("usage" in value or value.get("type") == "message"):
        return True
    return value.keys() == {"error"} or str(value.get("type")).startswith(_ANSWER_TYPES)


def logged_message(value: object) -> str | None:
    """The text in a line of a structured log, such as Docker's or a JSON formatter's."""
    message = first_of(value, "message", "msg", "log")
    is_record = first_of(value, "level", "levelname", "severity", "stream") is not None
    return message if is_record and isinstance(message, str) else None


def with_answer(entry: LogEntry, answer: object) -> LogEntry:
    """The entry with a logged answer: a body, a stream's text, or a list of its events."""
    answer = decoded(answer)
    if not answer:
        return entry
    if isinstance(answer, list):
        texts = [_as_text(_event_data(event)) for event in answer]
        is_stream = True
    elif isinstance(answer, str) and looks_like_sse(answer.lstrip()):
        texts = list(split_events(answer.lstrip()))
        is_stream = True
    else:
        texts = [_as_text(answer)]
        is_stream = False
    events = [TimedChunk(0.0, text) for text in texts]
    return replace(entry, events=events, is_stream=is_stream)


def with_times(entry: LogEntry, start: object, end: object, first: object = None) -> LogEntry:
    """The entry with the moments at which it was sent, was answered, and had its first token."""
    started_at = seconds_of(start)
    return replace(
        entry,
        started_at=started_at,
        duration_ms=_ms_between(started_at, seconds_of(end)),
        first_token_ms=_ms_between(started_at, seconds_of(first)),
    )


def seconds_of(moment: object) -> float | None:
    """Seconds since 1970, from such a number, a smaller unit's, or a date in ISO's form."""
    if isinstance(moment, str):
        with suppress(ValueError, OverflowError, OSError):
            return datetime.fromisoformat(moment).timestamp()
    if isinstance(moment, datetime):
        return moment.timestamp()
    seconds = number_of(moment)
    while seconds is not None and seconds > _LATEST_SECONDS:
        seconds /= 1000
    return seconds


def number_of(value: object) -> float | None:
    """A finite number that is not negative, also from its text. HAR writes -1 for 'unknown'."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    with suppress(ValueError, OverflowError):
        if math.isfinite(float(value)) and float(value) >= 0:
            return float(value)
    return None


def status_of(value: object) -> int | None:
    """An HTTP status, if the value is one."""
    number = number_of(value)
    if number is None or not 100 <= number < 600:
        return None
    return int(number)


def as_object(value: object) -> Json:
    """The object that a field holds, perhaps as text, or else an empty one."""
    value = decoded(value)
    return value if isinstance(value, dict) else {}


def _ms_between(start: float | None, end: float | None) -> float | None:
    if start is None or end is None or end < start:
        return None
    return round((end - start) * 1000, 3)


def _event_data(event: object) -> object:
    if isinstance(event, dict) and "data" in event and not is_answer(event):
        return event["data"]
    if isinstance(event, str):
        return event.strip().removeprefix("data:").lstrip()
    return event


def _as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, default=str)
