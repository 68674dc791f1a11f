"""The CPU time that one parse may spend on users' patterns and schemas."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.core import limits


class OverLimit(Exception):
    """Work was given up at a limit. The message says which, in words that follow "it"."""


class Allowance:
    """Seconds that run down only inside `spending`, so that waiting for tokens costs nothing.

    They are this thread's CPU time: a busy machine changes no result.
    """

    def __init__(self) -> None:
        self._seconds = limits.MATCH_SECONDS
        self._deadline = 0.0

    def allow_for(self, chars: int) -> None:
        """Add the time that honest work on this much text takes. Once spent, it stays spent."""
        if self._seconds > 0:
            self._seconds += limits.MATCH_SECONDS_PER_MB * chars / limits.MB

    @contextmanager
    def spending(self) -> Iterator[None]:
        """A block whose time is taken from the allowance."""
        self._deadline = time.thread_time() + self._seconds
        try:
            yield
        finally:
            self._seconds = self._deadline - time.thread_time()

    def seconds_left(self, needed: float = 0.0) -> float:
        """The time left in this block. Raises `OverLimit` unless that is more than `needed`."""
        left = self._deadline - time.thread_time()
        if left <= needed:
            raise OverLimit("took too long (the limit is MATCH_SECONDS)")
        return left
