"""How much a method or a filter may build, checked before it is called."""

from collections.abc import Iterable, Sequence
from typing import Any

from workbench.templates.engine.budget import RenderBudget
from workbench.templates.engine.traced import pieces_of

_PADDING = ("center", "ljust", "rjust", "zfill", "to_bytes")
_CHARS_PER_WORD = 8


def guard_method(budget: RenderBudget, owner: Any, name: str, args: Sequence[object]) -> None:
    """Refuse a call on a string, bytes or a number before it builds too much."""
    first = args[0] if args else None
    if name in _PADDING and isinstance(first, int):
        budget.allot(first)
    elif name == "expandtabs" and isinstance(first, int):
        budget.allot(first * len(owner))
    elif name == "replace" and len(args) > 1 and isinstance(args[1], str | bytes):
        found = owner.count(first)
        budget.allot(len(owner) + found * len(args[1]), found)
    elif name == "join" and isinstance(first, list):
        parts = [part for part in first if isinstance(part, str | bytes)]
        budget.allot(sum(map(len, parts)) + len(owner) * len(parts), len(parts))
        budget.allot(0, sum(len(pieces_of(part)) for part in parts if isinstance(part, str)))
    elif name == "translate" and isinstance(first, dict):
        budget.allot(len(owner) * _longest_string(first.values(), default=1))
    elif name == "translate" and isinstance(first, list):
        budget.allot(len(owner) * _longest_string(first, default=1))
    elif name in ("split", "rsplit", "splitlines"):
        if isinstance(first, str | bytes):
            budget.allot(len(owner), owner.count(first))
        else:
            budget.allot(len(owner), len(owner) // _CHARS_PER_WORD)
    elif isinstance(owner, str | bytes):
        budget.allot(len(owner))


def guard_filter(budget: RenderBudget, name: str, value: object, options: Sequence[object]) -> None:
    """Refuse one of Jinja's filters before it builds too much."""
    numbers = [abs(option) for option in options if isinstance(option, int)]
    widest = max([*numbers, _longest_string(options, default=0)])
    if name in ("batch", "slice"):
        budget.allot(0, widest)
    elif name == "round":
        budget.allot_number(widest)
    elif name == "center":
        budget.allot(widest)
    elif name == "indent" and isinstance(value, str):
        lines = value.count("\n") + 1
        budget.allot(len(value) + widest * lines)
    elif name == "wordwrap" and isinstance(value, str):
        budget.allot(len(value) * _longest_string(options, default=1))
    elif name == "sum" and any(isinstance(option, list | tuple) for option in options):
        budget.weigh(value)


def _longest_string(values: Iterable[object], default: int) -> int:
    return max((len(value) for value in values if isinstance(value, str)), default=default)
