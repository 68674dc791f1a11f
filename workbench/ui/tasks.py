"""Long work in a thread of its own: it shows its progress, and can be stopped or replaced."""

import threading
import time
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import TypeVar

import gradio as gr
from tqdm import tqdm

from workbench.ui.events import TaskReplacement, Updates, UserCancellation, notice

Outcome = TypeVar("Outcome")

_POLL_SECONDS = 0.15
_REPEAT_SECONDS = 2.0
_STOPPING = "Stopping, once the step under way is done…"
_LEFT_RUNNING = "Stopped. A download that has begun goes on, and will be ready the next time."


@dataclass
class Task:
    """One piece of long work. When another takes its place, it must not touch the page again."""

    cancel: threading.Event = field(default_factory=threading.Event)
    is_replaced: bool = False


def in_background(
    work: Callable[[], Outcome],
    task: Task,
    status: gr.HTML,
    progress: Callable[[], str],
    *,
    is_uninterruptible: Callable[[], bool] = lambda: False,
) -> Generator[Updates, None, Outcome]:
    """Run `work` and return its result. Until then, yield the payloads that `progress` gives.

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
            if not task.cancel.is_set():
                latest = progress()
            elif is_uninterruptible():
                raise UserCancellation(_LEFT_RUNNING)
            else:
                latest = notice(_STOPPING)
            # Each update takes CPU time from the work, so an unchanged one is seldom sent. It must
            # still be sent, because only an update finds out that the page was closed.
            if latest != shown or time.monotonic() - shown_time > _REPEAT_SECONDS:
                shown = latest
                shown_time = time.monotonic()
                yield {status: latest}
    finally:
        if not future.done():
            task.cancel.set()
    if task.is_replaced:
        raise TaskReplacement
    return future.result()


def while_loading(
    work: Callable[[], Outcome], task: Task, status: gr.HTML, model: str
) -> Generator[Updates, None, Outcome]:
    """`in_background`, for work that is quick once a model's tokenizer and template are loaded."""

    def progress() -> str:
        return notice(f"Loading the tokenizer and the template of {model}{loading_progress()}")

    return in_background(work, task, status, progress, is_uninterruptible=lambda: True)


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
