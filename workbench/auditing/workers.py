"""Checking rows in other processes: in order, a few batches at a time, and again if one dies."""

import os
import pickle
import signal
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache, partial
from itertools import chain, islice
from typing import NamedTuple, Protocol

import cloudpickle

from workbench.auditing.json_rows import JsonText
from workbench.auditing.rows import RowChecker, RowResult
from workbench.auditing.signals import StopSignal
from workbench.auditing.sources import NumberedRow
from workbench.core.errors import WorkbenchError

_Batch = list[NumberedRow]

_BATCH_ROWS = 2000
_FEW_ROWS = 1000  # They are checked sooner than a tokenizer is copied.
_BATCH_CHARS = 4_000_000
_BATCHES_PER_WORKER = 2  # One to work on, and one that waits.
_MOST_ATTEMPTS = 3
_POLL_SECONDS = 0.2
_DASK_CONNECT_SECONDS = 10


class DaskClient(Protocol):
    """`distributed.Client`."""

    def get_executor(self, *, pure: bool) -> Executor: ...

    def nthreads(self) -> dict[str, int]: ...


Scheduler = str | Executor | DaskClient


class _Pool(NamedTuple):
    """Some workers. `executor()` is called for each batch, so that it can replace a broken one."""

    executor: Callable[[], Executor]
    workers: int
    is_killed_after: bool = False


def check_rows(
    checker: RowChecker,
    rows: Iterator[NumberedRow],
    workers: int | None,
    scheduler: Scheduler | None,
    stop: StopSignal,
) -> Generator[RowResult, None, None]:
    """Each row's result, in the order of the rows. Closing this stops the workers.

    After a signal, this raises `KeyboardInterrupt` in place of the next result.
    """
    # Reading may wait for ever, as on standard input, so a signal must be able to break it off.
    batches: Iterator[_Batch] = iter(partial(stop.allow, next, _batches(rows), []), [])
    first_batches = list(islice(batches, 2))
    batches = chain(first_batches, batches)
    is_small = len(first_batches) < 2  # Starting processes would take longer than the work.
    if scheduler is None and (workers == 1 or is_small):
        if sum(map(len, first_batches)) > _FEW_ROWS:
            checker = checker.portable()  # Its tokenizer is the faster one.
        for line, row in chain.from_iterable(batches):
            yield stop.allow(checker.check, line, row)
        return
    with _pool(workers, scheduler) as pool:
        yield from _check_in_pool(pool, checker, batches, stop)


def _batches(rows: Iterator[NumberedRow]) -> Iterator[_Batch]:
    batch: _Batch = []
    chars = 0
    for line, row in rows:
        batch.append((line, row))
        if isinstance(row, JsonText):
            chars += len(row.text)
        if len(batch) >= _BATCH_ROWS or chars >= _BATCH_CHARS:
            yield batch
            batch = []
            chars = 0
    if batch:
        yield batch


def _check_in_pool(
    pool: _Pool, checker: RowChecker, batches: Iterator[_Batch], stop: StopSignal
) -> Iterator[RowResult]:
    if pool.is_killed_after:  # Our own workers start while the tokenizer is copied.
        for _ in range(pool.workers):
            pool.executor().submit(_warm_up)
    # The checker goes with every batch, so any executor works, and a new worker needs no setup.
    # Unlike pickle, cloudpickle takes a tokenizer whose class was written in a notebook.
    packed_checker = zlib.compress(cloudpickle.dumps(checker.portable()), 1)
    most_unfinished = _BATCHES_PER_WORKER * pool.workers
    unfinished: deque[_Batch] = deque()
    futures: deque[Future[list[RowResult]]] = deque()  # Of the first unfinished batches.
    failures = 0
    try:
        while True:
            unfinished.extend(islice(batches, most_unfinished - len(unfinished)))
            if not unfinished:
                return
            try:
                for batch in islice(unfinished, len(futures), None):
                    futures.append(pool.executor().submit(_check_batch, packed_checker, batch))
                results = _wait_for(futures[0], stop)
            except BrokenExecutor as error:
                stop.check()  # A signal to the whole group ends workers that are still starting.
                futures.clear()
                failures += 1
                if failures == _MOST_ATTEMPTS:
                    raise _workers_died(unfinished) from error
                continue
            failures = 0
            unfinished.popleft()
            futures.popleft()
            yield from results
    finally:
        # A cancelled future would make loky's shutdown fail before it has killed the workers.
        if not pool.is_killed_after:
            for future in futures:
                future.cancel()


def _wait_for(future: Future[list[RowResult]], stop: StopSignal) -> list[RowResult]:
    """A future's result. This polls, since an interrupted wait can leave the future locked."""
    stop.check()
    while not wait([future], _POLL_SECONDS).done:
        stop.check()
    return future.result()


def _workers_died(batches: deque[_Batch]) -> WorkbenchError:
    first_line, _ = batches[0][0]
    last_line, _ = batches[-1][-1]
    return WorkbenchError(
        f"Workers died {_MOST_ATTEMPTS} times on rows {first_line} to {last_line}. "
        "Check memory, or use one."
    )


def _warm_up() -> None:
    """Nothing. To run it, a worker imports this module."""


def _check_batch(packed_checker: bytes, batch: _Batch) -> list[RowResult]:
    """What a worker runs."""
    checker = _unpack(packed_checker)
    return [checker.check(line, row) for line, row in batch]


@lru_cache(maxsize=1)
def _unpack(packed_checker: bytes) -> RowChecker:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    checker: RowChecker = pickle.loads(zlib.decompress(packed_checker))  # This run pickled it.
    return checker


def _pool(workers: int | None, scheduler: Scheduler | None) -> AbstractContextManager[_Pool]:
    if scheduler is None:
        return _process_pool(workers)
    if isinstance(scheduler, Executor):
        return nullcontext(_Pool(lambda: scheduler, workers or os.cpu_count() or 1))
    if isinstance(scheduler, str):
        return _dask_pool(scheduler)
    if hasattr(scheduler, "get_executor"):  # The user's own client, which stays open.
        return nullcontext(_pool_of(scheduler))
    raise WorkbenchError(
        f"A {type(scheduler).__name__} is no scheduler. Give a Dask client, its scheduler's "
        "address, or a concurrent.futures executor."
    )


def _pool_of(client: DaskClient) -> _Pool:
    executor = client.get_executor(pure=False)
    threads = sum(client.nthreads().values())
    return _Pool(lambda: executor, max(threads, 1))


@contextmanager
def _process_pool(workers: int | None) -> Iterator[_Pool]:
    # loky, unlike multiprocessing, neither forks threads nor runs the caller's script again.
    from loky import cpu_count, get_reusable_executor

    count = workers or cpu_count()
    executor = partial(
        get_reusable_executor, count, initializer=_start_worker, initargs=(os.getpid(),)
    )
    try:
        yield _Pool(executor, count, is_killed_after=True)
    finally:
        executor().shutdown(kill_workers=True)


def _start_worker(parent_pid: int) -> None:
    """Leave signals, which may reach the whole process group, to the parent, and end with it."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_end_with, args=(parent_pid,), daemon=True).start()


def _end_with(parent_pid: int) -> None:
    import psutil

    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_pid)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_POLL_SECONDS)
    os._exit(1)


@contextmanager
def _dask_pool(address: str) -> Iterator[_Pool]:
    try:
        from distributed import Client
    except ImportError as error:
        raise WorkbenchError("A scheduler needs Dask. Install the 'dask' extra.") from error
    try:
        client = Client(address, timeout=_DASK_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        message = f"Cannot reach a Dask scheduler at {address}. Check the address."
        raise WorkbenchError(message) from error
    with client:
        yield _pool_of(client)
