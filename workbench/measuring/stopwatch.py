"""Time, split into phases that never overlap."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

from workbench.measuring.devices import Device

REMAINDER = "remainder"


class Phase(NamedTuple):
    name: str
    start_ms: float
    end_ms: float


class Stopwatch:
    """At each moment exactly one phase runs, so the phases add up to the whole."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.current = REMAINDER
        self._marks: list[tuple[str, Any]] = [(REMAINDER, device.mark())]

    def switch(self, name: str) -> int:
        """Returns the index that the new phase will have in `phases`."""
        self.current = name
        self._marks.append((name, self._device.mark()))
        return len(self._marks) - 1

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        outer = self.current
        self.switch(name)
        try:
            yield
        finally:
            self.switch(outer)

    def phases(self) -> list[Phase]:
        """Up to now. A phase named "waiting" is cut out of the clock: it is a cold cost or a queue, not the request."""
        marks = [*self._marks, ("", self._device.mark())]
        self._device.synchronize()
        phases, now = [], 0.0
        for (name, start), (_, end) in pairwise(marks):
            length = 0.0 if name == "waiting" else self._device.elapsed_ms(start, end)
            phases.append(Phase(name, now, now + length))
            now += length
        return phases


def totals(phases: list[Phase]) -> dict[str, float]:
    sums: dict[str, float] = {}
    for name, start, end in phases:
        if name != "waiting":
            sums[name] = sums.get(name, 0.0) + end - start
    return sums
