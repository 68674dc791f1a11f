"""Handlers: their errors are shown in place, and long ones show progress and can be stopped."""

import inspect
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import wraps
from typing import Any, TypeVar

import gradio as gr
from gradio.utils import get_upload_folder

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, Report
from workbench.views.payloads import custom_payload, payload

Updates = dict[Any, Any]
Outcome = TypeVar("Outcome")

QUIET = {"show_progress": "hidden", "api_visibility": "private"}
_POLL_SECONDS, _REPEAT_SECONDS = 0.15, 2.0


@dataclass
class Task:
    """One piece of long work. When another takes its place, it must not touch the page again."""

    cancel: threading.Event = field(default_factory=threading.Event)
    is_replaced: bool = False


class Stopped(Exception):
    """The user stopped work that has no partial result. It is no error."""


class _Replaced(Exception):
    pass


def notice(text: str) -> str:
    return custom_payload("", None, notice=text)


def _problem(error: WorkbenchError) -> str:
    """An uploaded file is called by its own name, not by the path of Gradio's copy."""
    finding, separator = Finding.from_error(error, "request"), re.escape(os.sep)
    message = re.sub(
        rf"{re.escape(get_upload_folder())}{separator}\w+{separator}", "", finding.message
    )
    return payload(Report([replace(finding, message=message)]))


def _reporting(
    status: Any, handler: Callable[..., Any], on_error: Updates
) -> Callable[..., Iterator[Updates]]:
    @wraps(handler)
    def run(*args: Any) -> Iterator[Updates]:
        try:
            result = handler(*args)
            for updates in result if inspect.isgenerator(result) else [result]:
                yield {status: "", **(updates or {})}
        except _Replaced:
            yield {status: gr.skip()}
        except Stopped as stop:
            yield {status: notice(str(stop))}
        except WorkbenchError as error:
            yield {status: _problem(error), **on_error}
        except Exception as error:
            logging.getLogger(__name__).exception("An action failed")
            failure = WorkbenchError(
                f"The workbench failed with {type(error).__name__}. See its log."
            )
            yield {status: _problem(failure), **on_error}

    return run


def on(
    triggers: list[Any],
    handler: Callable[..., Any],
    inputs: set[Any],
    outputs: list[Any],
    status: Any,
    on_error: Updates | None = None,
    **more: Any,
) -> Any:
    """A handler returns or yields updates. Its errors go to `status`, and change nothing else but `on_error`."""
    options = {**QUIET, "concurrency_limit": None, **more}
    reporting = _reporting(status, handler, on_error or {})
    return gr.on(triggers, reporting, inputs, list(dict.fromkeys([*outputs, status])), **options)


def in_background(
    work: Callable[[], Outcome],
    task: Task,
    status: Any,
    progress: Callable[[], str],
    *,
    is_deaf: Callable[[], bool] = lambda: False,
) -> Generator[Updates, None, Outcome]:
    """Shows the payload that `progress` gives until `work` is done. A page that is closed cancels it.

    While `is_deaf`, as in a download, the work can't hear Stop, so it is left to finish unseen.
    """
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    shown, shown_at = "", 0.0
    try:
        while not wait([future], _POLL_SECONDS).done and not task.is_replaced:
            if task.cancel.is_set() and is_deaf():
                raise Stopped(
                    "Stopped. A download that has begun goes on, and will be ready the next time."
                )
            latest = (
                notice("Stopping, once the step under way is done…")
                if task.cancel.is_set()
                else progress()
            )
            # Each update takes CPU time from the work that it reports on, but only an update finds a closed page.
            if latest != shown or time.monotonic() - shown_at > _REPEAT_SECONDS:
                shown, shown_at = latest, time.monotonic()
                yield {status: latest}
    finally:
        if not future.done():
            task.cancel.set()
    if task.is_replaced:
        raise _Replaced
    return future.result()
