"""Batches through an executor, in order, a few at a time, and again if a worker dies."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import ExitStack, contextmanager
from itertools import chain, islice
from typing import Any

from workbench.auditing.rows import Checked, Setup, check_batch, check_row
from workbench.auditing.sources import JsonText
from workbench.core.errors import WorkbenchError

Batch = list[tuple[int, Any]]

_BATCH_ROWS, _BATCH_CHARS = 2000, 4_000_000
_ATTEMPTS = 3


def _batches(rows: Iterator[tuple[int, Any]]) -> Iterator[Batch]:
    batch: Batch = []
    chars = 0
    for line, row in rows:
        batch.append((line, row))
        chars += len(row.text) if isinstance(row, JsonText) else 0
        if len(batch) >= _BATCH_ROWS or chars >= _BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def checked_rows(
    setup: Setup, rows: Iterator[tuple[int, Any]], workers: int | None, scheduler: Any
) -> Iterator[Checked]:
    batches = _batches(rows)
    head = list(islice(batches, 2))
    if scheduler is None and (
        workers == 1 or len(head) < 2
    ):  # Starting processes would take longer.
        yield from (
            check_row(setup, line, row) for batch in chain(head, batches) for line, row in batch
        )
        return
    with _executors(workers, scheduler) as (executor, width):
        yield from _in_order(executor, setup.packed(), chain(head, batches), 2 * width)


def _in_order(
    executor: Callable[[], Executor], packed: bytes, batches: Iterator[Batch], most: int
) -> Iterator[Checked]:
    waiting: deque[Batch] = deque()
    futures: deque[Future[list[Checked]]] = deque()
    failures = 0
    try:
        while True:
            waiting.extend(islice(batches, most - len(waiting)))
            if not waiting:
                return
            try:
                futures.extend(
                    executor().submit(check_batch, packed, batch)
                    for batch in list(waiting)[len(futures) :]
                )
                results = futures[0].result()
            except BrokenExecutor as error:
                futures.clear()
                if (failures := failures + 1) == _ATTEMPTS:
                    place = f"rows {waiting[0][0][0]} to {waiting[-1][-1][0]}"
                    raise WorkbenchError(
                        f"Workers died {failures} times on {place}. Check memory, or use one."
                    ) from error
                continue
            failures = 0
            waiting.popleft()
            futures.popleft()
            yield from results
    finally:
        for future in futures:
            future.cancel()


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the whole process group, and is the parent's to handle."""
    import signal

    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _executors(workers: int | None, scheduler: Any) -> Iterator[tuple[Callable[[], Executor], int]]:
    """A function that gives a working executor, and how many batches it runs at once."""
    if isinstance(scheduler, Executor):
        yield (lambda: scheduler), workers or os.cpu_count() or 1
        return
    with ExitStack() as stack:
        if scheduler is not None:
            client = stack.enter_context(_dask_client(scheduler))
            executor = client.get_executor(pure=False)
            yield (lambda: executor), max(sum(client.nthreads().values()), 1)
            return
        # loky, unlike multiprocessing, neither forks threads nor runs the caller's script again.
        from loky import cpu_count, get_reusable_executor

        def pool() -> Any:
            return get_reusable_executor(workers or cpu_count(), initializer=_ignore_interrupts)

        stack.callback(lambda: pool().shutdown(kill_workers=True))
        yield pool, workers or cpu_count()


def _dask_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise WorkbenchError("A scheduler needs Dask. Install the 'dask' extra.") from error
    try:
        return Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise WorkbenchError(
            f"Cannot reach a Dask scheduler at {address}. Check the address."
        ) from error
