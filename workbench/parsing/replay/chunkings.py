"""Ways to cut an output, and shrinking one that shows a fault."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import NamedTuple

from workbench.parsing.pieces import Chunk

EVERY_CUT_CHARS = 1500
_SAMPLED_CHARS = (
    1_500_000  # Past EVERY_CUT_CHARS, two-way cuts are sampled, so that they parse about this much.
)
_RANDOM_RUNS = 20


class Unit(NamedTuple):
    """A token, or the tokens of one character. A chunk begins at each offset in `cuts`."""

    text: str
    ids: tuple[int, ...]
    cuts: tuple[int, ...] = (0,)


@dataclass(frozen=True)
class Cutting:
    """`lag` is how many characters the text runs behind the ids. Without `with_ids`, the parser gets text alone."""

    units: tuple[Unit, ...]
    with_ids: bool
    lag: int = 0

    @property
    def text(self) -> str:
        return "".join(unit.text for unit in self.units)

    def chunks(self) -> list[Chunk]:
        starts, ids, offset = [0], [list[int]()], 0
        for text, own, cuts in self.units:
            if 0 in cuts and offset:
                starts.append(offset)
                ids.append([])
            ids[-1] += own
            for cut in filter(None, cuts):
                starts.append(offset + cut)
                ids.append([])
            offset += len(text)
        bounds, whole = [*(max(start - self.lag, 0) for start in starts), offset], self.text
        return [
            Chunk(whole[a:b], own if self.with_ids else None)
            for (a, b), own in zip(pairwise(bounds), ids, strict=True)
        ]

    def cut_at(self, offsets: set[int]) -> "Cutting":
        starts = accumulate((len(unit.text) for unit in self.units), initial=0)
        units = tuple(
            Unit(text, ids, tuple(at for at in range(len(text)) if start + at in offsets))
            for (text, ids, _), start in zip(self.units, starts, strict=False)
        )
        return Cutting(units, self.with_ids)

    def per_token(self) -> "Cutting":
        return Cutting(tuple(Unit(text, ids) for text, ids, _ in self.units), self.with_ids)


def cuttings(base: Cutting, seed: int) -> Iterator[tuple[str, Cutting]]:
    """Those that a server really makes come first."""
    starts = list(accumulate((len(unit.text) for unit in base.units), initial=0))
    length, chance = starts[-1], random.Random(seed)
    for size in range(2, 9):
        for phase in range(size if length <= EVERY_CUT_CHARS else 1):
            yield "2 to 8 tokens a chunk", base.cut_at(set(starts[phase::size]))
    yield "whole", base.cut_at(set())
    for lag in (1, 2, 3, 5, 8, 13, 40) if base.with_ids else ():
        yield "text lagging ids", replace(base, lag=lag)
    is_short, most = length <= EVERY_CUT_CHARS, max(_SAMPLED_CHARS // max(length, 1), 5)
    for offset in (
        range(1, length) if is_short else chance.sample(range(1, length), min(most, length - 1))
    ):
        yield "every two-way cut" if is_short else "sampled two-way cuts", base.cut_at({offset})
    yield "per character", base.cut_at(set(range(length)))
    for _ in range(min(_RANDOM_RUNS, most)):
        density = chance.uniform(0.02, 0.5)
        yield (
            "random cuts",
            base.cut_at({offset for offset in range(length) if chance.random() < density}),
        )


def shrink(case: Cutting, fails: Callable[[Cutting], bool]) -> Cutting:
    """Come as near to one token a chunk as the fault allows, and remove every token that it doesn't need."""
    while True:
        smaller = _simplified(
            case, fails, lambda units: tuple(Unit(text, ids) for text, ids, _ in units)
        )
        smaller = _simplified(smaller, fails, lambda units: ())
        smaller = _fewer_cuts(smaller, fails)
        if smaller == case:
            return case
        case = smaller


def _simplified(
    case: Cutting,
    fails: Callable[[Cutting], bool],
    simplify: Callable[[tuple[Unit, ...]], tuple[Unit, ...]],
) -> Cutting:
    """Try `simplify` on ever smaller windows. Small ones slide, to find what can go only together."""
    size = len(case.units)
    while size:
        start = 0
        while start < len(case.units):
            units = case.units
            candidate = replace(
                case,
                units=units[:start] + simplify(units[start : start + size]) + units[start + size :],
            )
            if candidate.units and candidate != case and fails(candidate):
                case = candidate
            else:
                start += 1 if len(units) <= 80 else size
        size = size // 2 if size > 16 else size - 1
    return case


def _fewer_cuts(case: Cutting, fails: Callable[[Cutting], bool]) -> Cutting:
    for index, unit in enumerate(case.units):
        for cut in filter(None, unit.cuts):
            fewer = case.units[index]._replace(
                cuts=tuple(each for each in case.units[index].cuts if each != cut)
            )
            candidate = replace(case, units=(*case.units[:index], fewer, *case.units[index + 1 :]))
            case = candidate if fails(candidate) else case
    return case
