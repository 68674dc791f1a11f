"""The buttons that several tabs have."""

import json
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.record import Stored
from workbench.tracing.trace import Trace
from workbench.ui.events import QUIET, Updates, Values, on
from workbench.ui.session import Session

Kept = TypeVar("Kept")


class Download(NamedTuple):
    """A file for the browser to save."""

    name: str
    text: str


def toolbar() -> gr.Row:
    """A row of small buttons."""
    return gr.Row(elem_classes="toolbar")


def button(label: str, *, primary: bool = False) -> gr.Button:
    """A small button, for a toolbar."""
    return gr.Button(label, size="sm", variant="primary" if primary else "secondary")


def wire_stop(stop_button: gr.Button, session: gr.State, task_name: str | None = None) -> None:
    """Have a button stop the session's task of this name, or all its tasks."""

    def stop(current: Session) -> None:
        current.stop(task_name)

    stop_button.click(stop, session, None, concurrency_limit=None, **QUIET)


def wire_close(report: gr.HTML, status: gr.HTML) -> None:
    """Have a titled view's Close button, which is its only input, empty it and the status."""
    report.input(lambda: ("", ""), None, [report, status], **QUIET)


def download_button(
    label: str, make_file: Callable[[Kept], Download], state: gr.State, status: gr.HTML, hint: str
) -> None:
    """Add a button that saves what `state` holds. While that is None, `hint` says what to do."""
    save_button = button(label)
    # The file reaches the browser as this box's value, so the server keeps no copy of it.
    carrier = gr.Textbox(visible="hidden")

    def send(values: Values) -> Iterator[Updates]:
        yield {carrier: ""}  # Else an error below would save the last file again.
        if values[state] is None:
            raise WorkbenchError(f"There is nothing to save yet. {hint}")
        file = make_file(values[state])
        yield {carrier: json.dumps(file._asdict())}

    sent = on([save_button.click], send, {state}, [carrier], status)
    sent.then(None, carrier, js="(file) => window.workbench.download(file)", **QUIET)


def trace_download_buttons(trace: gr.State, status: gr.HTML, hint: str) -> None:
    """Add the buttons that save a trace as JSON and as a page."""
    download_button("Save", stored_file, trace, status, hint)
    download_button("Export HTML", _trace_page, trace, status, hint)


def stored_file(record: Stored) -> Download:
    """The file that opens as this record again."""
    return Download(f"{record.kind}.json", record.saved_json())


def _trace_page(trace: Trace) -> Download:
    return Download("trace.html", trace.to_html())
