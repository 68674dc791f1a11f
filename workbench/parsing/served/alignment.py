"""Which stretches of one text are also in another."""

import re
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

from workbench.core.text import common_prefix

# A marker is one piece, so that it never matches a word or a bracket by chance.
_PIECE = re.compile(r"<[^<>\s]{1,40}>|\[[A-Z_/]{3,30}\]|[A-Za-z0-9_]+|\s+|.")
_MOST_EXACT_PIECES = 1500  # Past this, difflib may pass over the commonest pieces.
_MOST_PIECES = 20_000  # Past this, all between the first and last difference counts as one.
_LEAST_ISLAND_CHARS = 3


class Gap(NamedTuple):
    """A stretch of the source, and the stretch that the copy has in its place. One may be empty."""

    start: int
    end: int
    copy_start: int
    copy_end: int


def gaps_between(source: str, copy: str) -> list[Gap]:
    """Where a copy differs from its source, in order. All between the gaps is equal.

    >>> gaps_between("Low at six.<end>", "Low six.")
    [Gap(start=4, end=7, copy_start=4, copy_end=4), Gap(start=11, end=16, copy_start=8, copy_end=8)]
    """
    left = _PIECE.findall(source)
    right = _PIECE.findall(copy)
    left_starts = [0, *accumulate(map(len, left))]
    right_starts = [0, *accumulate(map(len, right))]
    gaps: list[Gap] = []
    for start, end, copy_start, copy_end in _piece_gaps(left, right):
        gap = Gap(
            left_starts[start], left_starts[end], right_starts[copy_start], right_starts[copy_end]
        )
        if gaps and _is_chance_match(source[gaps[-1].end : gap.start], gaps[-1], gap):
            earlier = gaps.pop()
            gap = Gap(earlier.start, gap.end, earlier.copy_start, gap.copy_end)
        gaps.append(gap)
    return [_narrowed(gap, source, copy) for gap in gaps]


def _piece_gaps(left: list[str], right: list[str]) -> list[Gap]:
    head = common_prefix(left, right)
    tail = common_prefix(left[head:][::-1], right[head:][::-1])
    left = left[head : len(left) - tail]
    right = right[head : len(right) - tail]
    longest = max(len(left), len(right))
    if longest > _MOST_PIECES:
        return [Gap(head, head + len(left), head, head + len(right))]
    matcher = SequenceMatcher(None, left, right, autojunk=longest > _MOST_EXACT_PIECES)
    return [
        Gap(*(head + place for place in places))
        for operation, *places in matcher.get_opcodes()
        if operation != "equal"
    ]


def _is_chance_match(shared: str, before: Gap, after: Gap) -> bool:
    """Whether what two texts share between two replacements is only a space or a sign."""
    is_replaced = all(
        gap.start < gap.end and gap.copy_start < gap.copy_end for gap in (before, after)
    )
    return is_replaced and len(shared) < _LEAST_ISLAND_CHARS and not shared.strip().isalnum()


def _narrowed(gap: Gap, source: str, copy: str) -> Gap:
    """The gap without the letters that both sides share, if one side is then empty."""
    old = source[gap.start : gap.end]
    new = copy[gap.copy_start : gap.copy_end]
    head = common_prefix(old, new)
    tail = common_prefix(old[head:][::-1], new[head:][::-1])
    if head + tail < min(len(old), len(new)):
        return gap
    return Gap(gap.start + head, gap.end - tail, gap.copy_start + head, gap.copy_end - tail)
