"""The Requests tab: what clients have sent to the endpoint or through the proxy."""

from dataclasses import replace

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.ui.controls import button, toolbar, trace_download_buttons
from workbench.ui.draft import Draft
from workbench.ui.events import QUIET, Trigger, Updates, Values, on
from workbench.ui.mount import view
from workbench.ui.scripts import python_box, script
from workbench.ui.workspace import Workspace
from workbench.views.payloads import custom_payload, payload

_CLIENT_SCRIPT = """from openai import OpenAI

# The address in your browser, plus /v1.
client = OpenAI(base_url="http://127.0.0.1:7860/v1", api_key="unused")
messages = [{{"role": "user", "content": "Hello"}}]
client.chat.completions.create(model={model!r}, messages=messages)"""
_CHOOSE_FIRST = "Click a request in the list first."


class RequestsTab:
    """The history's list, and the trace of the request that was clicked in it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._history = workspace.services.history
        self._build()
        self._wire()

    def _build(self) -> None:
        self._trace = gr.State(None)
        self._newest_listed = gr.State(None)
        self._list = view("requests-list")
        with toolbar() as buttons:
            self._take_button = button("Put this request in the editor")
        self.status = view("requests-status")
        with buttons:
            trace_download_buttons(self._trace, self.status, _CHOOSE_FIRST)
        self._view = view("requests-view")
        self._code = python_box(_CLIENT_SCRIPT.format(model=self._workspace.settings.models[0]))
        self.timer = gr.Timer(1, active=False)

    def _wire(self) -> None:
        workspace = self._workspace
        outputs = [self._trace, self._view, self._code]
        on([self._list.input], self._open, {self._newest_listed}, outputs, self.status)
        inputs = {self._trace, *workspace.inputs}
        on([self._take_button.click], self._take, inputs, workspace.outputs, self.status)

    def watch(self, tab_opened: Trigger) -> None:
        """Refresh the list when the tab is opened, and on each tick of `timer`."""
        triggers = [tab_opened, self.timer.tick]
        outputs = [self._list, self._newest_listed]
        gr.on(triggers, self._refresh, {self._newest_listed}, outputs, **QUIET)

    def _refresh(self, values: Values) -> Updates:
        newest = self._history.latest
        updates: Updates = {self._newest_listed: newest}
        if newest != values[self._newest_listed]:
            updates[self._list] = custom_payload("History", {"entries": self._history.entries()})
        return updates

    def _open(self, values: Values, event: gr.EventData) -> Updates:
        name = str(event.value)
        trace = self._history.open(name)
        path = str(self._history.folder / name)
        if self._workspace.settings.is_shared:  # A visitor has only the file that Save gives.
            path = "trace.json"
        return {
            self._trace: trace,
            self._view: payload(trace),
            self._code: script(f"wb.Trace.load({path!r})"),
        }

    def _take(self, values: Values) -> Updates:
        """Put the open trace's request in the editor, as it was sent. An edited template stays."""
        trace = values[self._trace]
        if trace is None:
            raise WorkbenchError(_CHOOSE_FIRST)
        current = self._workspace.draft(values)
        taken = replace(Draft.of(trace, current.model), template_source=current.template_source)
        if trace.upstream:  # Another server's names for its models mean nothing here.
            taken = replace(taken, model=current.model)
        return self._workspace.replace(values, taken)
