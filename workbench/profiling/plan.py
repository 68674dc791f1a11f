"""How often to run a request, and who follows or stops the runs."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from workbench.core.validation import require_count

Progress = Callable[[int, int], object]
"""A function that is told the number of runs that are done, and their total."""


@dataclass(frozen=True)
class RunPlan:
    """`warmup` runs that are not measured, and then `runs` that are."""

    warmup: int
    runs: int
    cancel: threading.Event
    progress: Progress | None = None

    def __post_init__(self) -> None:
        require_count("runs", self.runs)
        require_count("warmup", self.warmup, least=0)

    @property
    def total(self) -> int:
        return self.warmup + self.runs

    def report(self, done: int) -> None:
        """Tell whoever follows the runs how many are done."""
        if self.progress is not None:
            self.progress(done, self.total)
