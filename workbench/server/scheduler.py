"""A bounded queue in front of the model."""

import itertools
import threading
from collections.abc import Callable

from workbench.core import limits
from workbench.server.errors import HttpError

Work = Callable[[], None]


class Scheduler:
    """A thread that runs one piece of work at a time: the lowest priority first, then in order."""

    def __init__(self) -> None:
        self._waiting: dict[Work, tuple[int, int]] = {}  # With its priority and its number.
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        threading.Thread(target=self._serve, name="generation", daemon=True).start()

    def submit(self, work: Work, priority: int) -> None:
        """Queue work, which must not raise."""
        with self._changed:
            if len(self._waiting) >= limits.WAITING_REQUESTS:
                problem = f"{limits.WAITING_REQUESTS} requests are waiting already."
                raise HttpError(429, f"{problem} Try again shortly.")
            self._waiting[work] = (priority, next(self._numbers))
            self._changed.notify()

    def withdraw(self, work: Work) -> bool:
        """Take work out of the queue, and return True, unless it has begun."""
        with self._changed:
            return self._waiting.pop(work, None) is not None

    def _serve(self) -> None:
        while True:
            self._take_next()()

    def _take_next(self) -> Work:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            work = min(self._waiting, key=self._waiting.__getitem__)
            del self._waiting[work]
            return work
