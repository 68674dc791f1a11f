"""Worker processes, in which users' templates, patterns and parsers can be killed.

One call of a built-in can take minutes or gigabytes, and no check inside a process can interrupt
it. So the app and the server hand such work to `Workers`, which watch it from outside. The library
uses `IN_PROCESS`.
"""

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from workbench.core import limits
from workbench.core.errors import WorkbenchError, WorkLimitError

if TYPE_CHECKING:
    import psutil

Outcome = TypeVar("Outcome")

_POLL_SECONDS = 0.025
# Work that sleeps uses no CPU time. A busy machine must not pass for that, so this is generous.
_WALL_CLOCK_FACTOR = 6
_RETIRE_BYTES = 400 * limits.MB  # Python seldom gives memory back.


@dataclass(frozen=True)
class Budget:
    """The CPU time that one call may take. Each report of progress starts it afresh."""

    seconds: float = limits.WORK_SECONDS
    subject: str = "The work"
    """What the error says was stopped."""
    seconds_per_mb: float = limits.WORK_SECONDS_PER_MB
    """The further time for each MB of the call's arguments."""

    @classmethod
    def for_input(cls, size_bytes: int, subject: str = "The work") -> "Budget":
        """The budget for an input of this size, whatever the size of the arguments."""
        return cls(subject=subject).fixed_for(size_bytes)

    def fixed_for(self, size_bytes: int) -> "Budget":
        extra_seconds = self.seconds_per_mb * size_bytes / limits.MB
        return Budget(self.seconds + extra_seconds, self.subject, seconds_per_mb=0)


class Cancelled(Exception):
    """The caller cancelled a call, and its worker was killed."""


class Runner(Protocol):
    """Where a function is called: here, or in a process that can be killed."""

    def run(self, function: Callable[..., Outcome], /, *args: object, budget: Budget) -> Outcome:
        """The function's result."""


class _InProcess:
    """The `Runner` that just calls the function. Nothing can enforce a budget there."""

    def run(self, function: Callable[..., Outcome], /, *args: object, budget: Budget) -> Outcome:
        return function(*args)


IN_PROCESS: Runner = _InProcess()


class Workers:
    """A few processes, started when needed and kept for later calls. Any thread may call `run`."""

    def __init__(self) -> None:
        self._free_places = threading.Semaphore(limits.WORKERS)
        self._lock = threading.Lock()
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()

    def run(
        self,
        function: Callable[..., Outcome],
        /,
        *args: object,
        budget: Budget,
        on_progress: Callable[..., object] | None = None,
        cancel: threading.Event | None = None,
    ) -> Outcome:
        """The result of a call in a worker. The function, its arguments and its result are pickled.

        What the function raises is raised here. Past the budget or the memory limit, the worker
        is killed and `WorkLimitError` is raised. `on_progress` answers `core.worker.report`.
        """
        call = pickle.dumps((function, args))
        budget = budget.fixed_for(len(call))
        with self._worker() as worker:
            worker.begin(call, budget)
            while True:
                match worker.receive():
                    case ("returned", outcome):
                        worker.is_reusable = True
                        return outcome  # type: ignore[no-any-return]
                    case ("raised", error):
                        worker.is_reusable = True
                        raise error
                    case ("progress", values):
                        worker.restart_clock()
                        worker.send(pickle.dumps(on_progress(*values) if on_progress else None))
                    case ("loading", is_loading):
                        worker.restart_meters(is_paused=is_loading)
                    case ("ended", _):
                        raise _crashed(budget)
                if cancel is not None and cancel.is_set():
                    raise Cancelled
                self._enforce(worker, budget)

    def close(self) -> None:
        """End every worker. Calls that are under way raise."""
        with self._lock:
            workers = [*self._idle, *self._busy]
            self._idle = []
        for worker in workers:
            worker.kill()

    @contextmanager
    def _worker(self) -> Iterator["_Worker"]:
        with self._free_places:
            with self._lock:
                self._idle = [worker for worker in self._idle if worker.is_alive]
                # The one that was used last has the template and the tokenizer in its caches.
                worker = self._idle.pop() if self._idle else _Worker()
                self._busy.add(worker)
            try:
                yield worker
            finally:
                is_kept = worker.is_reusable and worker.resident_bytes() < _RETIRE_BYTES
                with self._lock:
                    self._busy.remove(worker)
                    if is_kept:
                        self._idle.append(worker)
                if not is_kept:
                    worker.kill()

    def _enforce(self, worker: "_Worker", budget: Budget) -> None:
        if worker.is_paused:
            return
        worker.measure()
        is_asleep = worker.wall_seconds > _WALL_CLOCK_FACTOR * budget.seconds
        if worker.cpu_seconds > budget.seconds or is_asleep:
            raise WorkLimitError(
                f"{budget.subject} was stopped at the time limit of {budget.seconds:.0f} s. "
                "Look for a step that never ends, or that works on a very large value."
            )
        # The limit is on all calls together, and the one that has grown most has to go.
        with self._lock:
            growths = [other.grown_bytes for other in self._busy]
        if sum(growths) > limits.WORK_MEMORY_BYTES and worker.grown_bytes == max(growths):
            megabytes = limits.WORK_MEMORY_BYTES // limits.MB
            raise WorkLimitError(
                f"{budget.subject} was stopped at the memory limit of {megabytes:,} MB. "
                "Look for a step that builds a very large value, or give a smaller input."
            )


def _crashed(budget: Budget) -> WorkbenchError:
    return WorkLimitError(
        f"{budget.subject} ended the process in which it ran. "
        "It may have run out of memory or of stack. The log has any details."
    )


class _Worker:
    """One process, and what it has used since its meters were started."""

    def __init__(self) -> None:
        import psutil

        # It imports from where this process does, and not also from the current folder (-P).
        self._process = psutil.Popen(
            [sys.executable, "-P", "-m", "workbench.core.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
        )
        self._messages: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=self._read_messages, name="worker", daemon=True).start()
        self.is_reusable = False
        self.is_paused = True
        self.cpu_seconds = 0.0
        self.wall_seconds = 0.0
        self.grown_bytes = 0
        self._started = 0.0
        self._cpu_seconds_before = 0.0
        self._bytes_before = 0
        self._descendants: list[psutil.Process] = []

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def begin(self, call: bytes, budget: Budget) -> None:
        """Send a call. The meters start once the worker has imported what it needs."""
        self.is_reusable = False
        self.is_paused = True
        self.grown_bytes = 0
        self.send(pickle.dumps((call, budget.seconds)))

    def send(self, data: bytes) -> None:
        with suppress(OSError, ValueError):  # It has ended, which `receive` will say.
            self._process.stdin.write(data)
            self._process.stdin.flush()

    def receive(self) -> tuple[str, Any] | None:
        """The next message, or None if it is time to look at the meters."""
        try:
            return self._messages.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            self._find_descendants()
            return None

    def restart_clock(self) -> None:
        self._started = time.monotonic()
        self._cpu_seconds_before = self._total_cpu_seconds()

    def restart_meters(self, *, is_paused: bool) -> None:
        self.restart_clock()
        self._bytes_before = self.resident_bytes()
        self.is_paused = is_paused

    def measure(self) -> None:
        self.wall_seconds = time.monotonic() - self._started
        self.cpu_seconds = self._total_cpu_seconds() - self._cpu_seconds_before
        self.grown_bytes = self.resident_bytes() - self._bytes_before

    def resident_bytes(self) -> int:
        return int(self._sum(lambda process: process.memory_info().rss))

    def kill(self) -> None:
        """End the process, and any that it has started."""
        import psutil

        self._find_descendants()
        for process in (self._process, *self._descendants):
            with suppress(psutil.Error):
                process.kill()
        self._process.wait()
        with suppress(OSError):
            self._process.stdin.close()

    def _total_cpu_seconds(self) -> float:
        return self._sum(lambda process: sum(process.cpu_times()[:2]))

    def _sum(self, reading: Callable[["psutil.Process"], float]) -> float:
        import psutil

        total = 0.0
        for process in (self._process, *self._descendants):
            with suppress(psutil.Error):
                total += reading(process)
        return total

    def _find_descendants(self) -> None:
        import psutil

        with suppress(psutil.Error):
            self._descendants = self._process.children(recursive=True)

    def _read_messages(self) -> None:
        with self._process.stdout as pipe, suppress(Exception):  # Its end may cut a message off.
            while True:
                self._messages.put(pickle.load(pipe))
        self._messages.put(("ended", None))
