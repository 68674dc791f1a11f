"""Long work in a thread of its own: it shows its progress, and can be stopped or replaced."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import TypeVar

from tqdm import tqdm

Outcome = TypeVar("Outcome")

_POLL_SECONDS = 0.15
_REPEAT_SECONDS = 2.0
_LEFT_RUNNING = "Stopped. A download that has begun goes on, and will be ready the next time."


class UserCancellation(Exception):
    """The user stopped work that has no partial result. It is shown as a notice, not an error."""


class TaskReplacement(Exception):
    """A newer task has taken this one's place, so its handler must leave the page alone."""


@dataclass
class Task:
    """One piece of long work. When another takes its place, it must not touch the page again."""

    cancel: threading.Event = field(default_factory=threading.Event)
    ended: threading.Event = field(default_factory=threading.Event)
    is_replaced: bool = False
    is_shown_as_busy: bool = False
    result_id: str = ""
    """The last result that it has shown."""


class RunningTasks:
    """The tasks of one tab, in every open page. A page has at most one in each `lane`."""

    def __init__(self) -> None:
        self._tasks: dict[tuple[str, str], Task] = {}
        self._lock = threading.Lock()

    def begin(self, page: str, lane: str) -> Task:
        """A new task. It cancels the last one in its lane, and takes its place."""
        task = Task()
        with self._lock:
            last_task = self._tasks.get((page, lane))
            self._tasks[page, lane] = task
        if last_task is not None:
            last_task.is_replaced = True
            last_task.cancel.set()
        return task

    def end(self, task: Task) -> None:
        with self._lock:
            self._tasks = {key: other for key, other in self._tasks.items() if other is not task}
        task.ended.set()

    def of(self, page: str) -> list[Task]:
        with self._lock:
            return [task for (owner, _), task in self._tasks.items() if owner == page]


def in_background(
    work: Callable[[], Outcome],
    task: Task,
    progress: Callable[[], str],
    is_uninterruptible: Callable[[], bool],
) -> Generator[str, None, Outcome]:
    """Run `work` and return its result. Until then, yield what `progress` gives.

    Closing the page cancels the task. Work that is stopped while it `is_uninterruptible`, as a
    download is, is left to finish unseen.
    """
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    shown = ""
    shown_time = 0.0
    try:
        while not wait([future], _POLL_SECONDS).done and not task.is_replaced:
            if task.cancel.is_set() and is_uninterruptible():
                raise UserCancellation(_LEFT_RUNNING)
            latest = progress()
            # Each update takes CPU time from the work, so an unchanged one is seldom sent. It must
            # still be sent, because only an update finds out that the page was closed.
            if latest != shown or time.monotonic() - shown_time > _REPEAT_SECONDS:
                shown = latest
                shown_time = time.monotonic()
                yield latest
    finally:
        if not future.done():
            task.cancel.set()
    if task.is_replaced:
        raise TaskReplacement
    return future.result()


def loading_progress() -> str:
    """The end of a sentence about loading, such as ': 40% of 270 MB', or '…' if nothing is known.

    The Hub's downloads and transformers' loading both report through tqdm's bars.
    """
    try:
        open_bars = list(getattr(tqdm, "_instances", ()))
    except RuntimeError:  # A bar opened or closed meanwhile.
        return "…"
    for bar in open_bars:
        total = getattr(bar, "total", None)
        if not total:
            continue
        if bar.unit == "B":
            return f": {bar.n / total:.0%} of {total / 1e6:,.0f} MB"
        return f": {bar.n / total:.0%}"
    return "…"
