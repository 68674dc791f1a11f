"""A change between a raw output and an answer, in the words of a finding."""

import json

from workbench.core.text import quote
from workbench.parsing.changes import OutputChange
from workbench.parsing.served.call_changes import json_type
from workbench.parsing.served.raw_output import WrittenOutput
from workbench.parsing.served.symptom import ALL_CALLS
from workbench.parsing.served.text_changes import TEXT_FIELDS

_MOST_DESCRIBED = 3

CODE_BY_KIND = {
    "lost": "lost-output",
    "leaked": "marker-leak",
    "moved": "misplaced-text",
    "trimmed": "altered-output",
    "retyped": "altered-output",
    "added": "altered-output",
    "changed": "altered-output",
}
DEED_BY_KIND = {
    "lost": "lost a part of the output",
    "leaked": "leaked markup",
    "moved": "sent text in the wrong field",
    "trimmed": "trimmed whitespace that the model wrote",
    "retyped": "retyped a value",
    "added": "added to the output",
    "changed": "changed the output",
}


def top_field(change: OutputChange) -> str:
    """The text field, or the call that a change is in, such as "tool_calls[0]"."""
    return change.field.partition(".")[0]


def is_whole_call(change: OutputChange) -> bool:
    """Whether a call was lost or added, rather than changed within."""
    return change.field not in TEXT_FIELDS and "." not in change.field


def described(changes: list[OutputChange], raw: WrittenOutput) -> str:
    """The first few changes, as one clause."""
    phrases = list(dict.fromkeys(_phrase(change, raw) for change in changes))
    more = len(phrases) - _MOST_DESCRIBED
    return "; ".join(phrases[:_MOST_DESCRIBED]) + (f"; and {more} more" if more > 0 else "")


def _phrase(change: OutputChange, raw: WrittenOutput) -> str:
    """One change, in words that name its characters."""
    field = change.field[:120]
    wrote = quote(change.wrote)
    got = quote(change.got)
    if change.field == ALL_CALLS:
        return f"the calls came in another order, as {change.got[:120]}"
    if change.kind == "lost" and is_whole_call(change):
        name = next(call.name for call in raw.calls if call.start == change.start)
        return f"the call to {name[:80]} never arrived ({quote(change.wrote.strip())})"
    if change.kind == "retyped":
        return f"{field} should be {_typed(change.wrote)}, and came as {_typed(change.got)}"
    if change.kind == "trimmed" and not change.got:
        return f"{wrote} is missing from the start of {field}"
    if change.kind == "lost":
        return f"{wrote} is missing from {field}"
    if change.kind == "moved":
        other = "content" if field == "reasoning" else "reasoning"
        return f"{wrote} is {other}, and came as {field}"
    if change.kind == "leaked" and change.wrote == change.got:
        return f"{wrote} leaked into {field}"
    if change.kind == "added":
        return f"{field} has {got}, which the model did not write there"
    return f"{field} was written as {wrote}, and came as {got}"


def _typed(value_text: str) -> str:
    """A JSON value with its type, such as "the number 3"."""
    if value_text == "null":
        return value_text
    return f"the {json_type(json.loads(value_text))} {value_text[:60]}"
