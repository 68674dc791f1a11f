"""The Requests tab: what clients have sent to the endpoint or through the proxy."""

from dataclasses import replace

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.ui.controls import button, python_box, toolbar, trace_downloads
from workbench.ui.draft import as_editor_text
from workbench.ui.events import QUIET, Updates, on
from workbench.ui.mount import view
from workbench.ui.shared import Shared, script
from workbench.views.payloads import custom_payload, payload

_CLIENT = """from openai import OpenAI

client = OpenAI(base_url="http://127.0.0.1:7860/v1", api_key="unused")  # The address in your browser, plus /v1.
client.chat.completions.create(model={model!r}, messages=[{{"role": "user", "content": "Hello"}}])"""
_CHOOSE = "Click a request in the list first."


class RequestsTab:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._history = shared, shared.services.history
        self._trace, self._seen = gr.State(None), gr.State(None)
        self._list = view("requests-list")
        with toolbar() as buttons:
            take = button("Put this request in the editor")
        self.status = view("requests-status")
        with buttons:
            trace_downloads(self._trace, self.status, _CHOOSE)
        self._view, self._code = (
            view("requests-view"),
            python_box(_CLIENT.format(model=shared.settings.models[0])),
        )
        self.timer = gr.Timer(1, active=False)
        on(
            [self._list.input],
            self._open,
            {self._seen},
            [self._trace, self._view, self._code],
            self.status,
        )
        on([take.click], self._take, {self._trace, *shared.inputs}, shared.outputs, self.status)

    def watch(self, opened: object) -> None:
        gr.on(
            [opened, self.timer.tick],
            self._refresh,
            {self._seen},
            [self._list, self._seen],
            **QUIET,
        )

    def _refresh(self, values: Updates) -> Updates:
        latest = self._history.latest
        if latest == values[self._seen]:
            return {self._seen: latest}
        return {
            self._list: custom_payload("History", {"entries": self._history.entries()}),
            self._seen: latest,
        }

    def _open(self, values: Updates, event: gr.EventData) -> Updates:
        trace = self._history.open(str(event.value))
        path = (
            "trace.json"
            if self._shared.settings.is_shared
            else str(self._history.folder / str(event.value))
        )
        return {
            self._trace: trace,
            self._view: payload(trace),
            self._code: script(f"wb.Trace.load({path!r})"),
        }

    def _take(self, values: Updates) -> Updates:
        trace, draft = values[self._trace], self._shared.draft(values)
        if trace is None:
            raise WorkbenchError(_CHOOSE)
        model = (
            draft.model if trace.upstream else trace.model or draft.model
        )  # Another server's names are its own.
        request = as_editor_text(trace.request.model_dump())
        return self._shared.replace(values, replace(draft, model=model, request_text=request))
