"""The views, mounted in Gradio, and the few controls that every tab needs."""

import inspect
import json
import logging
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import wraps
from typing import Any

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.views.assets import script, stylesheet
from workbench.views.payloads import custom_payload

Updates = dict[Any, Any]

# The value must never be named in `html_template`, where Gradio would run users' HTML and ${...}.
_HOST = {"html_template": "<div></div>", "apply_default_css": False}
_VIEW = """
window.workbenchViews.then(({ mount }) => {
  const update = mount(element.firstElementChild, props.value, (message) => trigger("input", message));
  watch("value", () => update(props.value));
});
"""
_EDITOR = """
window.workbenchViews.then(({ mountRequestEditor }) => {
  const send = (text) => { props.value = text; trigger("input"); };
  const update = mountRequestEditor(element.firstElementChild, { send, normalise: (text) => server.normalise(text) });
  update(props.value);
  watch("value", () => update(props.value));
});
"""
_DOWNLOAD = """(file) => {
  if (!file) return;
  const { name, text } = JSON.parse(file);
  Object.assign(document.createElement("a"), { download: name, href: URL.createObjectURL(new Blob([text])) }).click();
}"""
_POLL_SECONDS = 0.15


def head() -> str:
    source = json.dumps(script()).replace("<", "\\u003c")
    load = f"window.workbenchViews = import(URL.createObjectURL(new Blob([{source}], {{type: 'text/javascript'}})));"
    return f"<style>{stylesheet()}</style><script>{load}</script>"


def _when_loaded(code: str) -> str:
    """Gradio may mount a component before it has run the page's head."""
    return f"const start = () => {{ if (!window.workbenchViews) return setTimeout(start, 20); {code} }}; start();"


def view(name: str, value: str = "") -> Any:
    return gr.HTML(value, js_on_load=_when_loaded(_VIEW), elem_id=name, **_HOST)


def request_editor(value: str, normalise: Callable[[str], Any]) -> Any:
    return gr.HTML(value, js_on_load=_when_loaded(_EDITOR), server_functions=[normalise], elem_id="request", **_HOST)


def notice(text: str) -> str:
    return custom_payload("", None, notice=text)


def problem(error: WorkbenchError) -> str:
    return custom_payload("Problem", {"findings": [Finding.from_error(error, "request")]})


def python_box(code: str = "") -> Any:
    with gr.Accordion("The same in Python", open=False):
        return gr.Textbox(
            code,
            show_label=False,
            container=False,
            max_lines=30,
            buttons=["copy"],
            elem_classes="code",
            interactive=False,
        )


def reporting(status: Any, handler: Callable[..., Any]) -> Callable[..., Iterator[Updates]]:
    """A handler returns or yields updates. Its errors go to `status`, and leave everything else as it was."""

    @wraps(handler)
    def run(*args: Any) -> Iterator[Updates]:
        try:
            result = handler(*args)
            for updates in result if inspect.isgenerator(result) else [result]:
                yield {status: "", **updates}
        except WorkbenchError as error:
            yield {status: problem(error)}
        except Exception as error:
            logging.getLogger(__name__).exception("An action failed")
            yield {status: problem(WorkbenchError(f"The workbench failed with {type(error).__name__}. See its log."))}

    return run


def on(
    triggers: list[Any], handler: Callable[..., Any], inputs: set[Any], outputs: list[Any], status: Any, **more: Any
) -> Any:
    options = {"show_progress": "hidden", "api_visibility": "private", "concurrency_limit": None, **more}
    return gr.on(triggers, reporting(status, handler), inputs, [*outputs, status], **options)


def download_button(label: str, make: Callable[[Any], tuple[str, str]], state: Any, status: Any) -> None:
    """`make` turns the state's record into a file name and text. Nothing is written on the server."""
    carrier = gr.Textbox(visible="hidden")

    def prepare(values: Updates) -> Iterator[Updates]:
        yield {carrier: ""}
        if values[state] is None:
            raise WorkbenchError("There is nothing to save yet. Run something first.")
        name, text = make(values[state])
        yield {carrier: json.dumps({"name": name, "text": text})}

    on([gr.Button(label, size="sm", min_width=90).click], prepare, {state}, [carrier], status).then(
        None, carrier, js=_DOWNLOAD
    )


def in_background(work: Callable[[], Any], cancel: threading.Event, meanwhile: Callable[[], Updates]) -> Any:
    """Yields `meanwhile()` until `work` is done, and returns its result. A page that is closed cancels it."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(work)
    pool.shutdown(wait=False)
    try:
        while not wait([future], _POLL_SECONDS).done:
            yield meanwhile()
    finally:
        if not future.done():
            cancel.set()
    return future.result()
