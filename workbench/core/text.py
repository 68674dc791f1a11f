"""Small helpers for comparing text and for quoting it in messages."""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import TypeVar, cast

Items = TypeVar("Items", bound=Sequence[object])

# Controls, and the invisible characters that reorder or break a line. Emoji and several scripts
# need the joiners U+200C and U+200D, so those are not here.
_CONTROL = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u206f\ufff9-\ufffb]"
)


def escape_controls(text: str) -> str:
    """The text with an escape for each character that could command or deceive a terminal."""
    return _CONTROL.sub(_python_escape, text)


def escape_json_controls(json_text: str) -> str:
    """The same for JSON text, whose value stays as it was."""
    return _CONTROL.sub(_json_escape, json_text)


def _python_escape(control: re.Match[str]) -> str:
    if control[0] > "\xff":
        return _json_escape(control)
    return f"\\x{ord(control[0]):02x}"


def _json_escape(control: re.Match[str]) -> str:
    return f"\\u{ord(control[0]):04x}"


def quote(text: str, most: int = 60) -> str:
    """The text in quotes, cut to `most` characters."""
    plain = str.__str__(text)  # A traced string would carry its origins into the message.
    if len(plain) > most:
        plain = plain[: most - 1] + "…"
    return repr(plain)


def escape_half_characters(text: str) -> str:
    """The text with each lone surrogate, which can't be saved or printed, written as an escape."""
    return text.encode(errors="backslashreplace").decode()


def listing(items: Sequence[str], most: int = 4) -> str:
    """The items as 'a, b and c', with those after `most` only counted."""
    shown = list(items[:most])
    if len(items) > most:
        shown.append(f"{len(items) - most:,} more")
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} and {shown[-1]}"


def count(number: int, noun: str) -> str:
    """A number with its noun: '1 token', '1,200 tokens'."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {noun}s"


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    close = get_close_matches(name, known, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    return f"Choose from {listing(known, 20)}."


def common_prefix(left: Sequence[object], right: Sequence[object]) -> int:
    """The length of the common prefix of two strings or two lists."""
    # Bisection compares slices, which runs in C.
    low = 0
    high = min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        if left[low:middle] == right[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def differing_parts(left: Items, right: Items) -> tuple[int, Items, Items]:
    """The length of the common prefix, and each side without it and the common suffix."""
    head = common_prefix(left, right)
    tail = common_prefix(left[head:][::-1], right[head:][::-1])
    left_middle = cast(Items, left[head : len(left) - tail])
    right_middle = cast(Items, right[head : len(right) - tail])
    return head, left_middle, right_middle
