"""A bounded queue in front of the model. The lowest priority runs first, and equals run in order."""

import itertools
import threading
from collections.abc import Callable

from workbench.core import limits
from workbench.server.errors import HttpError

Work = Callable[[], None]


class Scheduler:
    def __init__(self) -> None:
        self._waiting: dict[Work, tuple[int, int]] = {}
        self._order, self._changed = itertools.count(), threading.Condition()
        threading.Thread(target=self._serve, name="generation", daemon=True).start()

    def submit(self, work: Work, priority: int) -> None:
        """`work` must not raise."""
        with self._changed:
            if len(self._waiting) >= limits.WAITING_REQUESTS:
                raise HttpError(
                    429,
                    f"{limits.WAITING_REQUESTS} requests are waiting already. Try again shortly.",
                )
            self._waiting[work] = (priority, next(self._order))
            self._changed.notify()

    def withdraw(self, work: Work) -> None:
        with self._changed:
            self._waiting.pop(work, None)

    def _serve(self) -> None:
        while True:
            self._next()()

    def _next(self) -> Work:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            work = min(self._waiting, key=self._waiting.__getitem__)
            del self._waiting[work]
            return work
