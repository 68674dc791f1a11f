"""Event handlers whose errors are shown in the page, in the status view of their tab."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import wraps
from typing import Any, Literal

import gradio as gr
from gradio.blocks import Block
from gradio.events import Dependency
from gradio.utils import get_upload_folder

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, Report
from workbench.views.payloads import custom_payload, payload

Values = dict[gr.Component, Any]
"""What a handler is given: the value of each of its input components."""
Updates = dict[Block, object]
"""What a handler returns or yields: a new value for some of its output components."""
Handler = Callable[..., Updates | Iterator[Updates]]
Trigger = Callable[..., Dependency]
"""An event of a component, such as `button.click`."""
TriggerMode = Literal["once", "multiple", "always_last"]

QUIET = {"show_progress": "hidden", "api_visibility": "private"}
"""The options of an event that shows no spinner and is no part of Gradio's API."""


class UserCancellation(Exception):
    """The user stopped work that has no partial result. It is shown as a notice, not an error."""


class TaskReplacement(Exception):
    """A newer task has taken this one's place, so its handler must leave the page alone."""


def notice(text: str) -> str:
    """The payload of a view that shows only this text."""
    return custom_payload("", None, notice=text)


def on(
    triggers: list[Trigger],
    handler: Handler,
    inputs: set[gr.Component],
    outputs: Iterable[Block],
    status: gr.HTML,
    *,
    on_error: Updates | None = None,
    trigger_mode: TriggerMode | None = None,
) -> Dependency:
    """Run a handler on each trigger. It takes `Values`, and returns or yields `Updates`.

    An error goes to `status`, and changes nothing else but what `on_error` holds. `trigger_mode`
    says what becomes of an event that comes while the handler still runs. By default Gradio drops
    it, but keeps the last `change` event.
    """
    distinct_outputs = list(dict.fromkeys([*outputs, status]))
    return gr.on(
        triggers,
        _with_errors_shown(handler, status, on_error or {}),
        inputs,
        distinct_outputs,
        trigger_mode=trigger_mode,
        concurrency_limit=None,
        **QUIET,
    )


def _with_errors_shown(handler: Handler, status: gr.HTML, on_error: Updates) -> Handler:
    @wraps(handler)  # Gradio reads the signature, to see whether to pass the event's data.
    def run(*arguments: object) -> Iterator[Updates]:
        try:
            for updates in _as_steps(handler(*arguments)):
                yield {status: "", **updates}
        except TaskReplacement:
            yield {status: gr.skip()}
        except UserCancellation as cancellation:
            yield {status: notice(str(cancellation))}
        except WorkbenchError as error:
            yield {status: _error_payload(error), **on_error}
        except Exception as error:
            logging.getLogger(__name__).exception("An action failed")
            message = f"The workbench failed with {type(error).__name__}. See its log."
            yield {status: _error_payload(WorkbenchError(message)), **on_error}

    return run


def _as_steps(result: Updates | Iterator[Updates]) -> Iterable[Updates]:
    if isinstance(result, dict):
        return [result]
    return result


def _error_payload(error: WorkbenchError) -> str:
    """The error as a finding. An uploaded file has its own name, not the path of Gradio's copy."""
    finding = Finding.from_error(error, "request")
    separator = re.escape(os.sep)
    folder_of_copy = rf"{re.escape(get_upload_folder())}{separator}\w+{separator}"
    message = re.sub(folder_of_copy, "", finding.message)
    return payload(Report([replace(finding, message=message)]))
