"""The Requests tab: what clients have sent to the endpoint or through the proxy."""

import gradio as gr

from workbench.ui.components import Updates, download_button, on, python_box, view
from workbench.ui.session import Shared, as_editor_text
from workbench.views.payloads import custom_payload, payload

_CLIENT = """from openai import OpenAI

client = OpenAI(base_url="http://127.0.0.1:7860/v1", api_key="unused")  # The address in your browser, plus /v1.
client.chat.completions.create(model={model!r}, messages=[{{"role": "user", "content": "Hello"}}])"""


class RequestsTab:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._history = shared, shared.services.history
        self._trace, self._seen = gr.State(None), gr.State(None)
        self._list, self.status = view("requests-list"), view("requests-status")
        with gr.Row():
            take = gr.Button("Put this request in the editor", size="sm")
            download_button("Save", lambda trace: ("trace.json", trace.to_json()), self._trace, self.status)
            download_button("Export HTML", lambda trace: ("trace.html", trace.to_html()), self._trace, self.status)
        self._view, self._code = view("requests-view"), python_box(_CLIENT.format(model=shared.settings.models[0]))
        self.timer = gr.Timer(1, active=False)
        self.inputs, self.outputs = {self._seen}, [self._list, self._seen]
        gr.on(
            [self.timer.tick], self.refresh, self.inputs, self.outputs, show_progress="hidden", api_visibility="private"
        )
        on([self._list.input], self._open, {self._seen}, [self._trace, self._view], self.status)
        on([take.click], self._take, {self._trace}, [shared.editor], self.status)

    def refresh(self, values: Updates) -> Updates:
        latest = self._history.latest
        if latest == values[self._seen]:
            return {self._seen: latest}
        return {self._list: custom_payload("History", {"entries": self._history.entries()}), self._seen: latest}

    def _open(self, values: Updates, event: gr.EventData) -> Updates:
        trace = self._history.open(str(event.value))
        return {self._trace: trace, self._view: payload(trace)}

    def _take(self, values: Updates) -> Updates:
        return (
            {self._shared.editor: as_editor_text(values[self._trace].request.model_dump())}
            if values[self._trace]
            else {}
        )
