"""How two parsers' messages differ."""

import json
from contextlib import suppress
from typing import NamedTuple

from workbench.core.text import differing_parts, escape_half_characters, quote
from workbench.protocol.response import Message


class FieldDifference(NamedTuple):
    """A field that differs, one word for how it does, and a phrase for a finding."""

    field: str
    kind: str
    phrase: str


def fields_of(message: Message, *, loose: bool = False) -> dict[str, str]:
    """A message as flat text fields, without its call ids.

    With `loose`, outer whitespace and the spacing of JSON are left out too.
    """
    fields = {"reasoning": message.reasoning or "", "content": message.content or ""}
    for index, call in enumerate(message.tool_calls):
        fields[f"tool_calls[{index}].name"] = call.function.name
        fields[f"tool_calls[{index}].arguments"] = call.function.arguments
    if loose:
        return {name: _loosened(name, text) for name, text in fields.items()}
    return fields


def first_difference(
    expected: Message, found: Message, *, loose: bool = False
) -> FieldDifference | None:
    """The first field in which two messages differ, as `fields_of` gives them; or None."""
    expected_fields = fields_of(expected, loose=loose)
    found_fields = fields_of(found, loose=loose)
    for name in expected_fields | found_fields:
        call, _, _ = name.partition(".")
        if name not in found_fields:
            return FieldDifference("tool_calls", "lost", f"{call} is missing")
        if name not in expected_fields:
            return FieldDifference("tool_calls", "added", f"{call} is extra")
        if expected_fields[name] != found_fields[name]:
            return _text_difference(name, expected_fields[name], found_fields[name])
    return None


def _text_difference(name: str, expected: str, found: str) -> FieldDifference:
    _, lost, added = differing_parts(expected, found)
    if not added:
        kind = "lost" if found else "emptied"
        return FieldDifference(name, kind, f"{name} loses {quote(lost)}")
    if not lost:
        return FieldDifference(name, "added", f"{name} gains {quote(added)}")
    return FieldDifference(name, "changed", f"{name} has {quote(added)} in place of {quote(lost)}")


def _loosened(name: str, text: str) -> str:
    if name.endswith("arguments"):
        with suppress(ValueError, RecursionError):
            return escape_half_characters(json.dumps(json.loads(text), ensure_ascii=False))
    return text.strip()
