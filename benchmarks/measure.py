"""Timing and reporting."""

import statistics
import time
from collections.abc import Callable
from typing import Any


def seconds(work: Callable[[], Any], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def interleaved(*works: Callable[[], Any], rounds: int = 7, repeats: int = 1) -> list[float]:
    """Each one's median time, after a warm-up. Taking turns spreads drift over all of them."""
    times = [[seconds(work, repeats) for work in works] for _ in range(rounds + 1)][1:]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def report(
    name: str,
    value: float,
    detail: str,
    *,
    at_most: float | None = None,
    at_least: float | None = None,
) -> None:
    is_met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
    target = (
        f"at most {at_most:g}"
        if at_most is not None
        else f"at least {at_least:g}"
        if at_least is not None
        else ""
    )
    verdict = f"{'met' if is_met else 'MISSED'}: {target}" if target else "no target"
    print(f"{name:<62} {value:8.3f}  ({verdict})  {detail}", flush=True)
