"""Time, split into phases that never overlap."""

import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

REMAINDER = "remainder"
"""The phase for time that no other phase claims."""

WAITING = "waiting"
"""The phase that is cut out of the clock: a cold cost or a queue is no part of the request."""

Mark = Any
"""A moment, in whatever form its clock keeps it."""


class Clock:
    """The host's clock, and the base of clocks on devices that work while the host goes on."""

    def synchronize(self) -> None:
        """Wait for all work that has been queued."""

    def mark(self) -> Mark:
        """The moment at which the work queued so far is done. By default, this waits for it."""
        self.synchronize()
        return time.perf_counter()

    def wait_for(self, mark: Mark) -> None:
        """Wait until a mark has passed, but not for work that was queued after it."""

    def elapsed_ms(self, start: Mark, end: Mark) -> float:
        """The time between two marks that have passed."""
        return float(end - start) * 1000


class Phase(NamedTuple):
    """A stretch of time that was spent on one thing."""

    name: str
    start_ms: float
    end_ms: float


class Stopwatch:
    """A run's time. At each moment exactly one phase runs, so the phases add up to the whole.

    It goes on from the `earlier` phases, which another stopwatch measured.
    """

    def __init__(self, clock: Clock, earlier: Iterable[Phase] = ()) -> None:
        self._clock = clock
        self._measured = list(earlier)
        self._unmeasured: deque[tuple[str, Mark]] = deque([(REMAINDER, clock.mark())])
        self.current = REMAINDER

    def switch(self, name: str) -> int:
        """Begin a phase, and return the index that it will have in `phases()`."""
        self.current = name
        self._unmeasured.append((name, self._clock.mark()))
        return len(self._measured) + len(self._unmeasured) - 1

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Run a block as this phase, and then go back to the one before."""
        outer = self.current
        self.switch(name)
        try:
            yield
        finally:
            self.switch(outer)

    def add(self, name: str, length_ms: float) -> None:
        """Count a phase that was timed elsewhere, during the wait that this one is in."""
        now_ms = self.now_ms()
        self._measured.append(Phase(name, now_ms, now_ms + length_ms))

    def start_ms(self, index: int) -> float:
        """When the phase with this index began. This waits until the device has got there."""
        if index < len(self._measured):
            return self._measured[index].start_ms
        _, mark = self._unmeasured[index - len(self._measured)]
        self._clock.wait_for(mark)
        now_ms = self._measured[-1].end_ms if self._measured else 0.0
        while len(self._measured) < index:
            name, start = self._unmeasured.popleft()
            _, end = self._unmeasured[0]
            length_ms = 0.0 if name == WAITING else self._clock.elapsed_ms(start, end)
            self._measured.append(Phase(name, now_ms, now_ms + length_ms))
            now_ms += length_ms
        return now_ms

    def now_ms(self) -> float:
        """The time since the run began."""
        return self.start_ms(self.switch(self.current))

    def phases(self) -> list[Phase]:
        """The phases up to now."""
        self.now_ms()
        return list(self._measured)


def totals(phases: Iterable[Phase]) -> dict[str, float]:
    """The milliseconds under each name, in the order of first appearance."""
    sums: dict[str, float] = {}
    for name, start_ms, end_ms in phases:
        if name != WAITING:
            sums[name] = sums.get(name, 0.0) + end_ms - start_ms
    return sums
