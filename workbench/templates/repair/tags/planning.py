"""Where the generation blocks go, so that they cover what a wanted mask covers.

Each unit has the treatments that fit all that it was seen to write: `NEVER` trained, `ALWAYS`, or
under a condition. Neighbours that share one get one block. A unit with none is opened up, and if
it can't be, the text around it is kept and trimmed while rendering.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from workbench.templates.repair.outline import Block
from workbench.templates.repair.tags.regions import ALWAYS, NEVER, Ranges, Region, fitting_trim
from workbench.templates.repair.tags.scoping import leaves_loop, names_read, names_set
from workbench.templates.repair.tags.units import SourceUnit
from workbench.templates.repair.tags.watching import Stretch, Watcher


class MaskExample(NamedTuple):
    """A prompt, the ranges to train in it, and what each unit wrote of it."""

    text: str
    mask: Ranges
    stretches: list[Stretch]

    def trained(self, start: int, end: int) -> Ranges:
        """The mask between two offsets, counted from the first."""
        return tuple(
            (max(first, start) - start, min(last, end) - start)
            for first, last in self.mask
            if max(first, start) < min(last, end)
        )


class _Sighting(NamedTuple):
    conditions: tuple[bool | None, ...]
    length: int
    trained: Ranges

    def part(self, start: int, end: int) -> "_Sighting":
        is_trained = any(first <= start and end <= last for first, last in self.trained)
        return _Sighting(self.conditions, end - start, ((0, end - start),) if is_trained else ())


class _Piece(NamedTuple):
    """A unit or a part of it, with the treatments that fit it."""

    unit: SourceUnit
    whole: SourceUnit
    fits: frozenset[str]


class _Plan(NamedTuple):
    """`is_blind` says that something outside the regions was never seen to write."""

    regions: list[Region]
    is_blind: bool


class Planner:
    """Finds the regions for some examples."""

    def __init__(self, watcher: Watcher, examples: Iterable[MaskExample]) -> None:
        self._units = watcher.units
        self._conditions = watcher.conditions
        self._sightings: dict[SourceUnit, set[_Sighting]] = {}
        self._runs: dict[SourceUnit, list[tuple[MaskExample, Stretch]]] = {}
        for example in examples:
            for stretch in example.stretches:
                trained = example.trained(stretch.start, stretch.end)
                sighting = _Sighting(stretch.conditions, stretch.end - stretch.start, trained)
                self._sightings.setdefault(stretch.unit, set()).add(sighting)
                self._runs.setdefault(stretch.unit, []).append((example, stretch))

    def regions(self) -> list[Region] | None:
        """The regions in the order of the source, or None if no blocks give the masks."""
        plan = self._plan(self._units, set())
        return None if plan is None else plan.regions

    def _plan(self, body: list[SourceUnit], read_later: set[str]) -> _Plan | None:
        pieces = [piece for unit in body for piece in self._pieces(unit)]
        plan = self._by_cutting(pieces, read_later)
        if plan is None:
            needy = [piece.whole for piece in pieces if NEVER not in piece.fits]
            return (
                self._by_trimming(body, needy, read_later)
                or self._all(body, read_later)
                or self._by_cutting(pieces, read_later, trims=True)
            )
        if plan.is_blind and plan.regions and self._is_assistants(body):
            return self._all(body, read_later) or plan  # That also covers the unseen branch.
        return plan

    def _all(self, body: list[SourceUnit], read_later: set[str]) -> _Plan | None:
        return self._by_trimming(body, [unit for unit in body if unit.can_write], read_later)

    # Treatments

    def _fits(self, sightings: Iterable[_Sighting]) -> frozenset[str]:
        fits = {NEVER, ALWAYS, *self._conditions}
        for conditions, length, trained in sightings:
            values = {
                NEVER: False,
                ALWAYS: True,
                **dict(zip(self._conditions, conditions, strict=True)),
            }
            if trained not in ((), ((0, length),)):
                return frozenset()
            wanted = (bool(trained),) if length else (True, False)
            fits = {name for name in fits if values[name] in wanted}
        return frozenset(fits)

    def _pieces(self, unit: SourceUnit) -> Iterator[_Piece]:
        """The unit, or the parts of a literal of which only some characters are trained."""
        sightings = self._sightings.get(unit, set())
        length = len(unit.inner_cuts or ()) + 1
        if not unit.inner_cuts or any(sighting.length != length for sighting in sightings):
            yield _Piece(unit, unit, self._fits(sightings))
            return
        edges = {edge for seen in sightings for bounds in seen.trained for edge in bounds}
        for start, end in pairwise(sorted({0, length, *edges})):
            fits = self._fits(sighting.part(start, end) for sighting in sightings)
            yield _Piece(unit.part(start, end), unit, fits)

    def _simplest(self, fits: Iterable[str]) -> str:
        return min(fits, key=[ALWAYS, *self._conditions].index)

    def _is_assistants(self, body: list[SourceUnit]) -> bool:
        """Whether a body was seen to run only in an assistant's turn."""
        first = next(unit for unit in body if unit.can_write)
        seen = [sighting.conditions for sighting in self._sightings[first]]
        return any(all(values) for values in zip(*seen, strict=True))

    def _has_unseen(self, unit: SourceUnit) -> bool:
        if unit.can_write and unit not in self._sightings:
            return True
        return any(self._has_unseen(inner) for body in unit.bodies for inner in body)

    # Blocks between cuts

    def _by_cutting(
        self, pieces: list[_Piece], read_later: set[str], *, trims: bool = False
    ) -> _Plan | None:
        """With `trims`, an output that no cut fits is trimmed by itself."""
        regions: list[Region] = []
        is_blind = False
        index = 0
        while index < len(pieces):
            piece = pieces[index]
            if NEVER in piece.fits:
                is_blind = is_blind or self._has_unseen(piece.whole)
                index += 1
                continue
            run = self._longest_run(pieces[index:], read_later)
            if run is not None:
                count, region = run
                regions.append(region)
                index += count
                continue
            index += 1
            later = read_later | names_read(other.unit.node for other in pieces[index:])
            inner = self._inside(piece.unit, later)
            if inner is None and trims and piece.unit is piece.whole:
                inner = self._by_trimming([piece.unit], [piece.unit], later)
            if inner is None:
                return None
            regions += inner.regions
            is_blind = is_blind or inner.is_blind
        return _Plan(regions, is_blind)

    def _longest_run(self, pieces: list[_Piece], read_later: set[str]) -> tuple[int, Region] | None:
        """The most pieces from the first on that one block can take, and its region."""
        runs = []
        fits = pieces[0].fits
        for count, piece in enumerate(pieces, 1):
            fits &= piece.fits
            if not fits:
                break
            if NEVER not in piece.fits:
                runs.append((count, self._simplest(fits)))
        units = [piece.unit for piece in pieces]
        for count, condition in reversed(runs):
            if _can_enclose(units[:count], units[count:], read_later):
                return count, Region(units[0].before, units[count - 1].after, condition)
        return None

    def _inside(self, unit: SourceUnit, read_later: set[str]) -> _Plan | None:
        if not unit.bodies or not isinstance(unit.node, Block):
            return None
        if unit.node.keyword != "if":
            read_later = set()  # What is set in it stays in it anyway.
        regions = []
        is_blind = False
        for body in unit.bodies:
            plan = self._plan(body, read_later)
            if plan is None:
                return None
            regions += plan.regions
            is_blind = is_blind or plan.is_blind
        return _Plan(regions, is_blind)

    # A block around text that is trimmed while rendering

    def _by_trimming(
        self, body: list[SourceUnit], needy: list[SourceUnit], read_later: set[str]
    ) -> _Plan | None:
        """One region from the first needy unit through the last, or as far on as scoping needs."""
        start = body.index(needy[0])
        for end in range(body.index(needy[-1]) + 1, len(body) + 1):
            if _can_enclose(body[start:end], body[end:], read_later):
                break
        else:
            return None
        texts = self._texts([unit for unit in body[start:end] if unit.can_write])
        for position, condition in enumerate([ALWAYS, *self._conditions]):
            values = [(True, *conditions)[position] for conditions, _, _ in texts]
            pairs = list(zip(values, texts, strict=True))
            if any(value is None or (ranges and not value) for value, (_, _, ranges) in pairs):
                continue
            trim = fitting_trim([(text, ranges) for value, (_, text, ranges) in pairs if value])
            if trim is not None:
                return _Plan(
                    [Region(body[start].before, body[end - 1].after, condition, trim)], False
                )
        return None

    def _texts(
        self, units: Sequence[SourceUnit]
    ) -> list[tuple[tuple[bool | None, ...], str, Ranges]]:
        """What some neighbours wrote together each time, with its conditions and its mask."""
        ends = {
            (id(example), stretch.visit): stretch.end
            for unit in units
            for example, stretch in self._runs.get(unit, ())
        }
        texts = set()
        for example, stretch in self._runs.get(units[0], ()):
            end = ends[id(example), stretch.visit]
            trained = example.trained(stretch.start, end)
            texts.add((stretch.conditions, example.text[stretch.start : end], trained))
        return list(texts)


def _can_enclose(
    units: list[SourceUnit], following: list[SourceUnit], read_later: set[str]
) -> bool:
    nodes = [unit.node for unit in units]
    if any(map(leaves_loop, nodes)):
        return False
    hidden = names_set(nodes)
    return not hidden or hidden.isdisjoint(read_later | names_read(unit.node for unit in following))
