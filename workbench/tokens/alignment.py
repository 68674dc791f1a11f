"""The differences of two lists of pieces, in time that grows in step with their length.

Every exact alignment is quadratic, so long lists are aligned a part at a time: between places
that are known to belong together, and where those are far apart, in overlapping windows.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, chain, pairwise

from workbench.core.record import Record
from workbench.core.text import differing_parts

Anchor = tuple[int, int]
"""An index on the left and one on the right that are the same place."""

_SHORT_PAIRS = 4_000_000  # The product of the lengths of lists that are aligned whole.
# difflib keeps runs together, which reads best, but it is cubic on text that repeats.
_DIFFLIB_PAIRS = 10_000
_DIFFLIB_EQUAL_PAIRS = 100_000  # In short lists only.
_WINDOW = 8192


@dataclass(frozen=True)
class Change(Record):
    """One difference: the pieces `left[0]:left[1]` stand in place of `right[0]:right[1]`."""

    view = "Change"

    left: tuple[int, int]
    right: tuple[int, int]


def align(left: list[str], right: list[str], anchors: Iterable[Anchor] = ()) -> list[Change]:
    """The changes that turn `left` into `right`.

    `anchors` must rise on both sides. They are read only if the lists are long.
    """
    is_short = len(left) * len(right) <= _SHORT_PAIRS
    if is_short:
        anchors = ()
    cuts = chain([(0, 0)], anchors, [(len(left), len(right))])
    changes: list[Change] = []
    for (left_start, right_start), (left_end, right_end) in pairwise(cuts):
        left_part = left[left_start:left_end]
        right_part = right[right_start:right_end]
        if left_part == right_part:
            continue
        for change in _changes_by_rows(left_part, right_part, is_short):
            _append(changes, _shifted(change, left_start, right_start))
    return changes


def joined(changes: Iterable[Change]) -> list[Change]:
    """Changes that don't overlap, in order, and joined where no shared piece lies between them."""
    ordered: list[Change] = []
    for change in sorted(changes, key=lambda change: (change.left, change.right)):
        _append(ordered, change)
    return ordered


def _append(changes: list[Change], change: Change) -> None:
    """Add a change, and join it to the last one if no shared piece lies between them."""
    if changes and changes[-1].left[1] == change.left[0]:
        last = changes.pop()
        change = Change((last.left[0], change.left[1]), (last.right[0], change.right[1]))
    changes.append(change)


def _changes_by_rows(left: list[str], right: list[str], is_short: bool) -> Iterator[Change]:
    """The differences, found first between whole rows, and then within the rows that changed."""
    if set(left).isdisjoint(right):
        yield Change((0, len(left)), (0, len(right)))
        return
    left_rows = _rows(left)
    right_rows = _rows(right)
    left_starts = [0, *accumulate(map(len, left_rows))]
    right_starts = [0, *accumulate(map(len, right_rows))]
    changed_blocks: list[Change] = []
    for changed_rows in _changes(left_rows, right_rows, is_short):
        _append(changed_blocks, changed_rows)
    for changed_rows in changed_blocks:
        left_start, left_end = (left_starts[row] for row in changed_rows.left)
        right_start, right_end = (right_starts[row] for row in changed_rows.right)
        for change in _changes(left[left_start:left_end], right[right_start:right_end], is_short):
            yield _shifted(change, left_start, right_start)


def _rows(pieces: list[str]) -> list[tuple[str, ...]]:
    """The pieces, cut after each one that holds a newline."""
    ends = [index + 1 for index, piece in enumerate(pieces[:-1]) if "\n" in piece]
    return [tuple(pieces[start:end]) for start, end in pairwise([0, *ends, len(pieces)])]


def _changes(
    left: Sequence[Hashable], right: Sequence[Hashable], is_short: bool
) -> Iterator[Change]:
    """The differences of two sequences of pieces or of rows."""
    shared, left, right = differing_parts(left, right)
    runs: Iterable[tuple[int, int, int]]
    if _suits_difflib(left, right, is_short):
        runs = SequenceMatcher(None, left, right, autojunk=False).get_matching_blocks()
    else:
        runs = chain(_shared_runs(left, right), [(len(left), len(right), 0)])
    left_done = right_done = 0
    for left_start, right_start, length in runs:
        if (left_start, right_start) != (left_done, right_done):
            change = Change((left_done, left_start), (right_done, right_start))
            yield _shifted(change, shared, shared)
        left_done = left_start + length
        right_done = right_start + length


def _suits_difflib(left: Sequence[Hashable], right: Sequence[Hashable], is_short: bool) -> bool:
    if len(left) * len(right) <= _DIFFLIB_PAIRS:
        return True
    if not is_short:
        return False
    right_counts = Counter(right)
    return sum(right_counts[item] for item in left) <= _DIFFLIB_EQUAL_PAIRS


def _shared_runs(
    left: Sequence[Hashable], right: Sequence[Hashable]
) -> Iterator[tuple[int, int, int]]:
    """Each shared run's start on the left, its start on the right, and its length.

    Only the first half of a window's alignment is kept, since its end is bent by the cut.
    """
    from rapidfuzz.distance import LCSseq

    # RapidFuzz compares items by their hashes, and only numbers never share one.
    numbers = {item: number for number, item in enumerate({*left, *right})}
    left_numbers = [numbers[item] for item in left]
    right_numbers = [numbers[item] for item in right]
    left_start = right_start = 0
    while left_start < len(left) and right_start < len(right):
        left_window = left_numbers[left_start : left_start + _WINDOW]
        right_window = right_numbers[right_start : right_start + _WINDOW]
        is_last = max(len(left) - left_start, len(right) - right_start) <= _WINDOW
        left_step = right_step = 0
        for run in LCSseq.editops(left_window, right_window).as_matching_blocks():
            if not run.size or (not is_last and max(run.a, run.b) >= _WINDOW // 2):
                break
            yield left_start + run.a, right_start + run.b, run.size
            left_step = run.a + run.size
            right_step = run.b + run.size
        if is_last:
            return
        if max(left_step, right_step) < _WINDOW // 4:
            # Little is shared here. The side with more to go holds what the other lacks.
            if len(left) - left_start > len(right) - right_start:
                left_step = _WINDOW // 4
            else:
                right_step = _WINDOW // 4
        left_start += left_step
        right_start += right_step


def _shifted(change: Change, left_by: int, right_by: int) -> Change:
    return Change(
        (change.left[0] + left_by, change.left[1] + left_by),
        (change.right[0] + right_by, change.right[1] + right_by),
    )
