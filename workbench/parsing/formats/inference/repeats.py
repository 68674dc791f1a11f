"""Where a repeated thing, a call or a parameter, begins and ends amid its neighbours' text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.parsing.formats.compiler.literals import TAG

_ATOM = re.compile(rf"\{{[a-z_]+\}}|{TAG}|```|\w+|.", re.DOTALL)
_NUMBER = re.compile(r"(\d+)")
_MOST_CUTS = 4


class Repeat(NamedTuple):
    """Texts such that a list is `before head … tail between head … tail after`."""

    before: str
    head: str
    tail: str
    between: str
    after: str


def repeats(start: str, middle: str, end: str) -> Iterator[Repeat]:
    """The likeliest ways to read the text before, between and after two items.

    >>> next(repeats("<all><one>", "</one>, <one>", "</one></all>"))
    Repeat(before='<all>', head='<one>', tail='</one>', between=', ', after='</all>')
    """
    first, gap, last = (_ATOM.findall(text) for text in (start, middle, end))
    tail = _shared(gap, last)
    head = _shared(gap[::-1], first[::-1])[::-1]

    def cut(tail_atoms: int, head_atoms: int) -> Repeat:
        return Repeat(
            before="".join(first[: len(first) - head_atoms]),
            head="".join(head[len(head) - head_atoms :]),
            tail="".join(tail[:tail_atoms]),
            between="".join(gap[tail_atoms : len(gap) - head_atoms]),
            after="".join(last[tail_atoms:]),
        )

    if len(tail) + len(head) <= len(gap):
        yield cut(len(tail), len(head))
        return
    # Some of the gap could belong to either. Prefer a cut after a line or a tag.
    places = range(len(tail), len(gap) - len(head) - 1, -1)
    ranked = sorted(places, key=lambda place: _awkwardness(gap, place))
    for place in ranked[:_MOST_CUTS]:
        yield cut(place, len(gap) - place)


def _awkwardness(atoms: list[str], place: int) -> int:
    before = "".join(atoms[:place])
    if before.endswith("\n"):
        return 0
    return 1 if before.endswith((">", "]")) else 2


def _shared(first: list[str], second: list[str]) -> list[str]:
    """The atoms with which both lists begin."""
    shared = []
    for one, other in zip(first, second, strict=False):
        atom = numbered(one, other)
        if atom is None:
            break
        shared.append(atom)
    return shared


def numbered(first: str, second: str) -> str | None:
    """The pattern of two texts that differ in a count at most, or None if they differ otherwise.

    >>> numbered("<call2 id=0>", "<call2 id=1>")
    '<call2 id={index}>'
    """
    ones, others = _NUMBER.split(first), _NUMBER.split(second)
    if ones[::2] != others[::2]:
        return None
    for place in range(1, len(ones), 2):
        step = abs(int(ones[place]) - int(others[place]))
        # `<ctrl3>` and `<ctrl4>` are two markers. A count begins with 0 or 1.
        if step > 1 or (step and min(int(ones[place]), int(others[place])) > 1):
            return None
        if step:
            ones[place] = "{index}"
    return "".join(ones)
