"""Timing and reporting."""

import statistics
import time
from collections.abc import Callable


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def cpu_seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The time that this thread works, which other programs on the machine do not add to."""
    start = time.thread_time()
    for _ in range(repeats):
        work()
    return (time.thread_time() - start) / repeats


def interleaved(
    *works: Callable[[], object],
    rounds: int = 7,
    repeats: int = 1,
    timer: Callable[[Callable[[], object], int], float] = seconds,
) -> list[float]:
    """Each one's median time, after a warm-up. Taking turns spreads drift over all of them."""
    times = [[timer(work, repeats) for work in works] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def report(
    name: str,
    value: float,
    detail: str,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
) -> None:
    """Print one figure, and whether it meets its target."""
    if at_most is not None:
        verdict = _verdict(value <= at_most, f"at most {at_most:g}")
    elif at_least is not None:
        verdict = _verdict(value >= at_least, f"at least {at_least:g}")
    else:
        verdict = "no target"
    print(f"{name:<62} {value:8.3f}  ({verdict})  {detail}", flush=True)


def _verdict(is_met: bool, target: str) -> str:
    return f"met: {target}" if is_met else f"MISSED: {target}"
