"""The ways to cut an output into chunks, and the shrinking of one that shows a fault."""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import NamedTuple

from workbench.parsing.pieces import Chunk

EVERY_CUT_CHARS = 1500  # Up to this length, every two-way cut is tried.
_SAMPLED_CHARS = 1_500_000  # Longer outputs get as many cuts as parse about this much in all.
_RANDOM_RUNS = 20
_LAGS = (1, 2, 3, 5, 8, 13, 40)
_SLIDING_UNITS = 80  # Up to this many units, a window moves one unit at a time.
_HALVED_WINDOW = 16  # Down to this size windows are halved, and then they shrink by one.


class Unit(NamedTuple):
    """A token, or the tokens of one character. A chunk begins at each position in `cuts`."""

    text: str
    ids: tuple[int, ...]
    cuts: tuple[int, ...] = (0,)


Units = tuple[Unit, ...]


@dataclass(frozen=True)
class Chunking:
    """An output, and one way to cut it.

    Without `with_ids`, the parser gets text alone. `lag` is how many characters the text runs
    behind the ids.
    """

    units: Units
    with_ids: bool
    lag: int = 0

    @cached_property
    def text(self) -> str:
        return "".join(unit.text for unit in self.units)

    @property
    def is_short(self) -> bool:
        """Whether the output is short enough to try every two-way cut."""
        return len(self.text) <= EVERY_CUT_CHARS

    @cached_property
    def boundaries(self) -> list[int]:
        """The offset at which each unit begins, and that of the end."""
        return list(accumulate((len(unit.text) for unit in self.units), initial=0))

    @cached_property
    def _uncut_units(self) -> Units:
        return tuple(Unit(unit.text, unit.ids, ()) for unit in self.units)

    def chunks(self) -> list[Chunk]:
        """The chunks to feed. A unit's ids go with its first character."""
        starts = [0]
        id_lists: list[list[int]] = [[]]
        offset = 0
        for text, ids, cuts in self.units:
            if 0 in cuts and offset > 0:
                starts.append(offset)
                id_lists.append([])
            id_lists[-1] += ids
            for cut in cuts:
                if cut > 0:
                    starts.append(offset + cut)
                    id_lists.append([])
            offset += len(text)

        whole = self.text
        bounds = [max(start - self.lag, 0) for start in starts] + [len(whole)]
        texts = [whole[start:end] for start, end in pairwise(bounds)]
        if not self.with_ids:
            return [Chunk(text, None) for text in texts]
        return list(map(Chunk, texts, id_lists))

    def cut_at(self, offsets: set[int]) -> "Chunking":
        """The same output, cut at these offsets and no others."""
        boundaries = self.boundaries
        units = list(self._uncut_units)
        index = 0
        for offset in sorted(offsets - {boundaries[-1]}):
            index = bisect_right(boundaries, offset, index) - 1
            text, ids, cuts = units[index]
            units[index] = Unit(text, ids, (*cuts, offset - boundaries[index]))
        return Chunking(tuple(units), self.with_ids)

    def per_token(self) -> "Chunking":
        """The same output, with one token in each chunk."""
        return Chunking(_one_chunk_each(self.units), self.with_ids)


Plan = dict[str, list[Callable[[], Chunking]]]
"""The makers of each kind's chunkings. Making one takes time, so it waits for its turn."""


def plan_chunkings(base: Chunking, seed: int) -> Plan:
    """Other ways to cut an output, by kind. The kinds that servers really use are first."""
    boundaries = base.boundaries
    length = boundaries[-1]
    most_samples = max(_SAMPLED_CHARS // max(length, 1), 5)
    chance = random.Random(seed)

    def at(offsets: Iterable[int]) -> Callable[[], Chunking]:
        return lambda: base.cut_at(set(offsets))

    def at_random() -> Chunking:
        density = chance.uniform(0.02, 0.5)
        return base.cut_at({offset for offset in range(length) if chance.random() < density})

    groups = []
    for size in range(2, 9):
        phases = size if base.is_short else 1
        groups += [at(boundaries[phase::size]) for phase in range(phases)]
    plan: Plan = {"2 to 8 tokens a chunk": groups, "whole": [at([])]}
    if base.with_ids:
        plan["text lagging ids"] = [partial(replace, base, lag=lag) for lag in _LAGS]
    if base.is_short:
        plan["every two-way cut"] = [at([offset]) for offset in range(1, length)]
    else:
        offsets = chance.sample(range(1, length), min(most_samples, length - 1))
        plan["sampled two-way cuts"] = [at([offset]) for offset in offsets]
    plan["per character"] = [at(range(length))]
    plan["random cuts"] = [at_random] * min(_RANDOM_RUNS, most_samples)
    return plan


def shrink(case: Chunking, fails: Callable[[Chunking], bool]) -> Chunking:
    """A smallest case that still fails: the fewest tokens, and the nearest to one in each chunk."""
    if not case.is_short:
        case = _simplify_windows(case, fails, _removed)  # This makes every later run quicker.
    while True:
        smaller = _simplify_windows(case, fails, _one_chunk_each)
        smaller = _simplify_windows(smaller, fails, _removed)
        smaller = _remove_inner_cuts(smaller, fails)
        if smaller == case:
            return case
        case = smaller


def _one_chunk_each(units: Units) -> Units:
    return tuple(Unit(unit.text, unit.ids) for unit in units)


def _removed(units: Units) -> Units:
    return ()


def _simplify_windows(
    case: Chunking, fails: Callable[[Chunking], bool], simplify: Callable[[Units], Units]
) -> Chunking:
    """The case after trying `simplify` on ever smaller windows, and keeping what still fails.

    In a short case the windows overlap, to find the units that can be simplified only together.
    """
    size = len(case.units)
    while size:
        start = 0
        while start < len(case.units):
            end = start + size
            window = case.units[start:end]
            simpler = simplify(window)
            candidate = case
            if simpler != window:
                candidate = replace(case, units=case.units[:start] + simpler + case.units[end:])
            if candidate is not case and candidate.units and fails(candidate):
                case = candidate
            elif len(case.units) <= _SLIDING_UNITS:
                start += 1
            else:
                start += size
        if size > _HALVED_WINDOW:
            size //= 2
        else:
            size -= 1
    return case


def _remove_inner_cuts(case: Chunking, fails: Callable[[Chunking], bool]) -> Chunking:
    """The case without those cuts inside tokens that the fault does not need."""
    for index, original in enumerate(case.units):
        inner_cuts = [cut for cut in original.cuts if cut > 0]
        for cut in inner_cuts:
            units = list(case.units)
            remaining = tuple(other for other in units[index].cuts if other != cut)
            units[index] = original._replace(cuts=remaining)
            candidate = replace(case, units=tuple(units))
            if fails(candidate):
                case = candidate
    return case
