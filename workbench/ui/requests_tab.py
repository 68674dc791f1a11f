"""The Requests tab: what clients have sent to the endpoint or through the proxy."""

from dataclasses import asdict, replace

import gradio as gr

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.ui.controls import button, toolbar, trace_download_buttons
from workbench.ui.draft import Draft
from workbench.ui.events import QUIET, Trigger, Updates, Values, notice, on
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
_PAGE_ENTRIES = 50


class RequestsTab:
    """The history's list, and the trace of the request that was clicked in it."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._history = workspace.services.history
        self._build()
        self._wire()

    def _build(self) -> None:
        self._trace = gr.State(None)
        self._offset = gr.State(0)
        self._listed = gr.State(None)  # The revision, search and offset that the list shows.
        self._search = gr.Textbox(
            label="Search requests",
            placeholder="Search by model, text, finding code or severity",
            container=False,
            max_lines=1,
        )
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
        self._list_inputs = {self._search, self._offset, self._listed}
        list_outputs = [self._list, self._offset, self._listed]
        outputs = [self._trace, self._view, self._code, *list_outputs]
        for trigger, handler in ((self._list.input, self._act), (self._search.input, self._find)):
            on(
                [trigger],
                handler,
                self._list_inputs,
                outputs,
                self.status,
                trigger_mode="always_last",
            )
        inputs = {self._trace, *workspace.inputs}
        on([self._take_button.click], self._take, inputs, workspace.outputs, self.status)

    def watch(self, tab_opened: Trigger) -> None:
        """Refresh the list when the tab is opened, and on each tick of `timer`."""
        triggers = [tab_opened, self.timer.tick]
        gr.on(triggers, self._refresh, self._list_inputs, [self._list, self._listed], **QUIET)

    def _refresh(self, values: Values) -> Updates:
        search = values[self._search] or ""
        offset = values[self._offset]
        try:
            if (self._history.revision, search, offset) == values[self._listed]:
                return {self._listed: values[self._listed]}
            return self._page(search, offset)
        except WorkbenchError as error:
            return {self._list: notice(str(error)), self._listed: None}

    def _page(self, search: str, offset: int) -> Updates:
        revision = self._history.revision
        page = self._history.page(search, offset, _PAGE_ENTRIES)
        if page.total and not page.entries:  # The cap has evicted this page.
            page = self._history.page(search, 0, _PAGE_ENTRIES)
        data = asdict(page) | {
            "search": search,
            "page_entries": _PAGE_ENTRIES,
            "cap_mb": self._history.cap_bytes // limits.MB,
        }
        return {
            self._list: custom_payload("History", data),
            self._listed: (revision, search, offset),
        }

    def _find(self, values: Values) -> Updates:
        return {self._offset: 0, **self._page(values[self._search] or "", 0)}

    def _act(self, values: Values, event: gr.EventData) -> Updates:
        """Do what was clicked in the list."""
        if event.action == "open":
            return self._open(str(event.value))
        offset = values[self._offset]
        if event.action == "page":
            offset = max(0, int(event.value))
        else:
            self._history.pin(str(event.value), event.action == "pin")
        return {self._offset: offset, **self._page(values[self._search] or "", offset)}

    def _open(self, name: str) -> Updates:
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
