"""Small helpers for comparing text and for quoting it in messages."""

from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, TypeVar, cast

Items = TypeVar("Items", bound=Sequence[Any])


def quote(text: str, most: int = 60) -> str:
    return repr(str.__str__(text) if len(text) <= most else str.__str__(text)[: most - 1] + "…")


def listing(items: Sequence[str], most: int = 4) -> str:
    """'a, b and c', cut short after `most`."""
    shown = [*items[:most], f"{len(items) - most:,} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def suggestion(name: str, known: Sequence[str]) -> str:
    close = get_close_matches(name, known, n=1)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from {listing(known, 20)}."


def common_prefix(left: Sequence[Any], right: Sequence[Any]) -> int:
    """The length of the common prefix of two strings or two lists."""
    low, high = 0, min(len(left), len(right))
    while low < high:
        middle = (low + high + 1) // 2
        if left[low:middle] == right[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low


def differing_parts(left: Items, right: Items) -> tuple[int, Items, Items]:
    """The length of the common prefix, and what remains of each side without it and the common suffix."""
    head = common_prefix(left, right)
    tail = common_prefix(left[head:][::-1], right[head:][::-1])
    return (
        head,
        cast(Items, left[head : len(left) - tail]),
        cast(Items, right[head : len(right) - tail]),
    )
