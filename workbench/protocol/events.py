"""An event's JSON, decoded into values that can be saved and shown whatever a server sent."""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from workbench.core import limits

_LONGEST_INTEGER = 100
_HALF = re.compile(r"[\ud800-\udfff]")
_MAY_HOLD_HALF = re.compile(r"\\u[dD][89a-fA-F]|[\ud800-\udfff]")


@dataclass(frozen=True, slots=True)
class TimedChunk:
    """One event from a server, and when it arrived."""

    time_ms: float
    data: str


def _read_integer(digits: str) -> int | float:
    """A whole number. Python refuses very long ones, which would cost the whole event."""
    if len(digits) > _LONGEST_INTEGER:
        return float(digits)
    return int(digits)


_DECODER = json.JSONDecoder(parse_int=_read_integer)


def decode_event(data: str) -> Any:
    """The value of an event's data, with "?" for each half of a character.

    Text that is no JSON raises `ValueError`, or `RecursionError` if it is nested too deeply.
    """
    value = _DECODER.decode(data)
    if not _MAY_HOLD_HALF.search(data):
        return value
    return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def has_half_character(data: str) -> bool:
    """Whether an event's JSON has one half of a UTF-16 pair without the other."""
    if not _MAY_HOLD_HALF.search(data):
        return False
    return _HALF.search(json.dumps(_DECODER.decode(data), ensure_ascii=False)) is not None


def decode_start(text: str, position: int) -> tuple[Any, int]:
    """The JSON value that begins at a position, and where it ends. It raises as `decode_event`."""
    return _DECODER.raw_decode(text, position)


def storable(value: Any, depth: int = 0) -> Any:
    """A copy with None for numbers that are not finite, and for what is nested too deeply."""
    if isinstance(value, float) and not math.isfinite(value):
        return None
    if not isinstance(value, dict | list):
        return value
    if depth >= limits.JSON_DEPTH // 2:  # A record puts it several levels down.
        return None
    if isinstance(value, list):
        return [storable(item, depth + 1) for item in value]
    return {key: storable(item, depth + 1) for key, item in value.items()}
