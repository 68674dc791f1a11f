"""Calls that one reader takes whole: JSON objects, and a Python list."""

import json
import re
from contextlib import suppress
from typing import NamedTuple

from workbench.core.values import Json
from workbench.parsing.formats.syntax import CallSyntax, Parts, fill

_STAND_INS = {"name": "@name", "id": "@id", "json": '"@arguments"', "index": "0", "any": "0"}


class CallTexts(NamedTuple):
    """The fixed text around calls. `head` and `tail` are those of each call."""

    before: str
    head: str
    tail: str
    between: str
    after: str


class WholeCalls(NamedTuple):
    """The options of the state that reads the calls, what surrounds it, and how its text begins."""

    state: Json
    frame: CallTexts
    first_char: str


def whole_calls(calls: CallSyntax) -> WholeCalls | None:
    """How a reader of whole calls can take this syntax, if one can."""
    between = calls.between or ""
    if calls.call.strip() == "{name}({python})":
        frame = _without_list(CallTexts(calls.before, "", "", between, calls.after))
        return frame and WholeCalls({"text": "python_calls"}, frame, "[")
    found = _json_object(calls.call)
    if found is None:
        return None
    head, keys, tail = found
    state = {"text": "json_calls", "keys": keys}
    frame = CallTexts(calls.before, head, tail, between, calls.after)
    unlisted = _without_list(frame)
    if unlisted is not None:
        return WholeCalls(state, unlisted, "[")
    if not (head + tail).strip() and between.strip() in ("", ",", ";"):
        frame = CallTexts("", calls.before + head, tail + calls.after, "", "")
    return WholeCalls(state, frame, "{")


def _without_list(frame: CallTexts) -> CallTexts | None:
    """The frame without the brackets of a list, which the reader takes. None if there is none."""
    if not (frame.head + frame.tail).strip() and frame.between.strip() in ("", ","):
        frame = CallTexts("", frame.before + frame.head, frame.tail + frame.after, "", "")
    head = frame.head.rstrip()
    tail = frame.tail.lstrip()
    if head.endswith("[") and tail.startswith("]"):
        return frame._replace(head=head[:-1], tail=tail[1:])
    return None


def _json_object(pattern: str) -> tuple[str, Json, str] | None:
    """The JSON object that holds all of a call's slots: the text before it, its keys, the rest."""
    parts = Parts.of(pattern)
    text = fill(pattern, **_STAND_INS)
    for brace in reversed(list(re.finditer("{", parts.texts[0]))):
        with suppress(ValueError):
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
            keys = _keys(value)
            if keys is not None and len(text) - end <= len(parts.texts[-1]):
                return _widest(text, brace.start(), end, keys)
    return None


def _widest(text: str, start: int, end: int, keys: Json) -> tuple[str, Json, str]:
    """The object from `start` to `end`, or the one around it, as in `{"function": {...}}`."""
    for brace in re.finditer("{", text[:start]):
        with suppress(ValueError):
            value, outer_end = json.JSONDecoder().raw_decode(text, brace.start())
            outer_keys = _keys(value)
            if outer_keys is not None and outer_end > end:
                return text[: brace.start()], outer_keys, text[outer_end:]
    return text[:start], keys, text[end:]


def _keys(value: Json) -> Json | None:
    """What each key of a call's object is for, or None if it lacks the name or the arguments."""
    keys: Json = {"others": []}
    objects = [value]
    for table in objects:
        for key, item in table.items():
            if key == "@name" and item == "@arguments":
                keys["name_is_key"] = True
            elif item in ("@name", "@id", "@arguments"):
                keys.setdefault(item[1:], key)
            elif isinstance(item, dict) and "@" in str(item) and "wrapper" not in keys:
                keys["wrapper"] = key
                objects.append(item)
            else:
                keys["others"].append(key)
    if keys.get("name_is_key") or ("name" in keys and "arguments" in keys):
        return keys
    return None
