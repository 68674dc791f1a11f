"""The few controls that every tab needs."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.tracing.trace import Trace
from workbench.ui.events import QUIET, Updates, on


def toolbar() -> Any:
    return gr.Row(elem_classes="toolbar")


def button(label: str, *, primary: bool = False) -> Any:
    return gr.Button(label, size="sm", variant="primary" if primary else "secondary")


def stops(stop: Any, session: Any, *tasks: str) -> None:
    """With no tasks, the button stops them all."""
    stop.click(lambda own: own.stop(*tasks), session, None, concurrency_limit=None, **QUIET)


def closable(report: Any, status: Any) -> None:
    """A view with a title has a Close button, which is its only input."""
    report.input(lambda: ("", ""), None, [report, status], **QUIET)


def python_box(code: str = "") -> Any:
    with gr.Accordion("The same in Python", open=False):
        hint = "In a notebook, the last line shows the view."
        options = {
            "max_lines": 30,
            "buttons": ["copy"],
            "elem_classes": "code",
            "interactive": False,
        }
        return gr.Textbox(code, label="Python", info=hint, **options)


def download_button(
    label: str, make: Callable[[Any], tuple[str, str]], state: Any, status: Any, first: str
) -> None:
    """`make` turns the state's record into a file name and text. `first` says what gives a record."""
    trigger, carrier = button(label).click, gr.Textbox(visible="hidden")

    def prepare(values: Updates) -> Iterator[Updates]:
        yield {carrier: ""}
        if values[state] is None:
            raise WorkbenchError(f"There is nothing to save yet. {first}")
        name, text = make(values[state])
        yield {carrier: json.dumps({"name": name, "text": text})}

    prepared = on([trigger], prepare, {state}, [carrier], status)
    prepared.then(None, carrier, js="(file) => window.workbench.download(file)", **QUIET)


def trace_downloads(state: Any, status: Any, first: str) -> None:
    def as_json(trace: Trace) -> tuple[str, str]:
        return "trace.json", trace.to_json()

    def as_page(trace: Trace) -> tuple[str, str]:
        return "trace.html", trace.to_html()

    download_button("Save", as_json, state, status, first)
    download_button("Export HTML", as_page, state, status, first)
