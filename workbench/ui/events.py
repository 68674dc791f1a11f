"""Event handlers whose progress and errors are shown in the page, in the status of their tab."""

import logging
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import gradio as gr
from gradio.blocks import Block
from gradio.events import Dependency
from gradio.utils import get_upload_folder

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, Report
from workbench.core.isolation import Cancelled
from workbench.server.wording import page_message
from workbench.ui.tasks import (
    RunningTasks,
    Task,
    TaskReplacement,
    UserCancellation,
    in_background,
    loading_progress,
)
from workbench.views.payloads import custom_payload, payload

Outcome = TypeVar("Outcome")
Values = dict[gr.Component, Any]
"""The value of each of a handler's input components."""
Updates = dict[Block, object]
"""What a handler returns or yields: a new value for some of its output components."""
Trigger = Callable[..., Dependency]
"""An event of a component, such as `button.click`."""
TriggerMode = Literal["once", "multiple", "always_last"]

QUIET = {"show_progress": "hidden", "api_visibility": "private"}
"""The options of an event that shows no spinner and is no part of Gradio's API."""

_STOPPING = "Stopping, once the step under way is done…"


def notice(text: str) -> str:
    """The payload of a view that shows only this text."""
    return custom_payload("", None, notice=text)


@dataclass(frozen=True)
class StatusLine:
    """A tab's status view and its Stop button, which is enabled while the tab is busy."""

    view: gr.HTML
    stop_button: gr.Button | None
    tasks: RunningTasks
    redraws: set["Action"] = field(default_factory=set)
    """The running handlers that follow a field, in every open page."""

    def keep_from_redraws(self, page: str) -> None:
        """Don't let a redraw that began earlier clear what the status is about to say."""
        for redraw in list(self.redraws):
            if redraw.page == page:
                redraw.keeps_status = True


class Action:
    """One call of a handler. `action[component]` is that component's value on screen."""

    def __init__(
        self, values: Values, event: gr.EventData, request: gr.Request, status: StatusLine
    ) -> None:
        self.values = values
        self.event = event
        self.request = request
        self.page = str(request.session_hash)
        self.task = Task()
        self.keeps_status = False
        self._status = status

    def __getitem__(self, component: gr.Component) -> Any:
        return self.values[component]

    def begin(self) -> Updates:
        """Take the place of the tab's action under way, and show the tab as busy."""
        self.task = self._status.tasks.begin(self.page, "action")
        return self._busy()

    def begin_unseen(self) -> None:
        """Begin a task that is shown as busy only if it turns out to be slow."""
        self.task = self._status.tasks.begin(self.page, "following")

    def wait_for(
        self,
        work: Callable[[], Outcome],
        progress: Callable[[], str],
        *,
        is_uninterruptible: Callable[[], bool] = lambda: False,
    ) -> Generator[Updates, None, Outcome]:
        """Run `work` and return its result. Until then, show the payloads that `progress` gives."""

        def status() -> str:
            return notice(_STOPPING) if self.task.cancel.is_set() else progress()

        steps = in_background(work, self.task, status, is_uninterruptible)
        try:
            while True:
                yield {self._status.view: next(steps), **self._busy()}
        except StopIteration as end:
            outcome: Outcome = end.value
            return outcome
        finally:
            steps.close()

    def load(self, work: Callable[[], Outcome], model: str) -> Generator[Updates, None, Outcome]:
        """`wait_for` work that is quick once a model's tokenizer and template are loaded."""

        def progress() -> str:
            return notice(f"Loading the tokenizer and the template of {model}{loading_progress()}")

        return self.wait_for(work, progress, is_uninterruptible=lambda: True)

    def end(self) -> Updates:
        """End the task. The tab stays busy if it has another."""
        self._status.tasks.end(self.task)
        if self._status.stop_button is None or not self.task.is_shown_as_busy:
            return {}
        is_busy = any(task.is_shown_as_busy for task in self._status.tasks.of(self.page))
        return {self._status.stop_button: gr.update(interactive=is_busy)}

    def _busy(self) -> Updates:
        if self._status.stop_button is None or self.task.is_shown_as_busy:
            return {}
        self.task.is_shown_as_busy = True
        return {self._status.stop_button: gr.update(interactive=True)}


Handler = Callable[[Action], Updates | Iterator[Updates]]


def on(
    triggers: list[Trigger],
    handler: Handler,
    inputs: Iterable[gr.Component],
    outputs: Iterable[Block],
    status: StatusLine,
    *,
    on_error: Updates | None = None,
    clears_status: bool = True,
    trigger_mode: TriggerMode = "multiple",
) -> Dependency:
    """Run a handler on each trigger. It takes an `Action`, and returns or yields `Updates`.

    An error goes to the status, and changes nothing else but what `on_error` holds. `trigger_mode`
    says what becomes of an event that comes while the handler still runs.
    """
    cleared = {status.view: "" if clears_status else gr.skip()}
    is_redraw = trigger_mode == "always_last"

    def run(values: Values, event: gr.EventData, request: gr.Request) -> Iterator[Updates]:
        action = Action(values, event, request, status)
        last: Updates = {}
        if is_redraw:
            status.redraws.add(action)
        try:
            for updates in _as_steps(handler(action)):
                kept = {status.view: gr.skip()} if action.keeps_status else {}
                yield {**cleared, **updates, **kept}
        except TaskReplacement:
            last = {status.view: gr.skip()}
        except UserCancellation as cancellation:
            last = {status.view: notice(str(cancellation))}
        except Cancelled:
            last = {status.view: notice("Stopped.")}
        except WorkbenchError as error:
            if not is_redraw:
                status.keep_from_redraws(action.page)
            last = {status.view: _error_payload(error), **(on_error or {})}
        except Exception as error:
            logging.getLogger(__name__).exception("An action failed")
            message = f"The workbench failed with {type(error).__name__}. See its log."
            last = {status.view: _error_payload(WorkbenchError(message)), **(on_error or {})}
        finally:
            status.redraws.discard(action)
            last |= action.end()
        if last:
            yield last

    all_outputs = [*outputs, status.view, *filter(None, [status.stop_button])]
    return gr.on(
        triggers,
        run,
        set(inputs),
        list(dict.fromkeys(all_outputs)),
        trigger_mode=trigger_mode,
        concurrency_limit=None,
        **QUIET,
    )


def in_browser(
    trigger: Trigger,
    call: str,
    given: gr.Component | None = None,
    outputs: list[gr.Component] | None = None,
) -> None:
    """On a trigger, make a call to the modules in `static`. In it, `value` is that of `given`."""
    code = f"async (value) => (await workbenchReady).{call}"
    trigger(None, given, outputs, js=code, trigger_mode="multiple", **QUIET)


def _as_steps(result: Updates | Iterator[Updates]) -> Iterable[Updates]:
    if isinstance(result, dict):
        return [result]
    return result


def _error_payload(error: WorkbenchError) -> str:
    """The error as a finding. An uploaded file has its own name, not the path of Gradio's copy."""
    finding = Finding.from_error(error, "request")
    separator = re.escape(os.sep)
    folder_of_copy = rf"{re.escape(get_upload_folder())}{separator}\w+{separator}"
    message = page_message(re.sub(folder_of_copy, "", finding.message))
    return payload(Report([replace(finding, message=message)]))
