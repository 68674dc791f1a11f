"""The Trace tab: one request through every stage."""

from collections.abc import Iterator
from typing import Any

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.protocol.reading import read_request
from workbench.protocol.response import Delta, assemble
from workbench.tracing.record import Trace
from workbench.tracing.running import Tracer
from workbench.ui.components import Updates, download_button, in_background, notice, on, python_box, view
from workbench.ui.downloads import loading_progress
from workbench.ui.session import Shared, as_editor_text
from workbench.views.payloads import custom_payload, payload

CODE = "trace = wb.trace(request, model, template=template)\ntrace"


class TraceTab:
    def __init__(self, shared: Shared, first: Trace, label: str) -> None:
        self._shared = shared
        self.trace = gr.State(first)
        with gr.Row():
            append = gr.Button("Append the reply", size="sm", min_width=120)
            upload = gr.UploadButton("Open a trace", file_types=[".json"], size="sm", min_width=100)
            downloads = gr.Row()
        self.status, self.view = view("trace-status"), view("trace-view", payload(first, notice=label))
        with downloads:
            download_button("Save", lambda trace: ("trace.json", trace.to_json()), self.trace, self.status)
            download_button("Export HTML", lambda trace: ("trace.html", trace.to_html()), self.trace, self.status)
        self.code = python_box(f"import workbench as wb\n\nwb.trace({first.request.model_dump()!r}, {first.model!r})")
        self.outputs = [self.trace, self.view, self.code]
        self._upload = upload
        on([append.click], self._append, {self.trace, *shared.inputs}, [shared.editor], self.status)
        on(
            [upload.upload],
            self._open,
            {upload, shared.session},
            [*self.outputs, shared.editor, shared.model],
            self.status,
        )

    def run(self, values: Updates, *, generate: bool = True) -> Iterator[Updates]:
        shared, deltas, states = self._shared, list[Delta](), ["starting"]
        (request, conversion), name = read_request(shared.request(values)), shared.model_name(values)
        cancel = values[shared.session].begin("trace")

        def listen(piece: Any) -> None:
            if piece.choice == 0:
                deltas.extend(piece.deltas)
                states.append(piece.state or states[-1])

        def prepare() -> Tracer:
            from workbench.generation.controls import Controls
            from workbench.generation.pipeline import exchange_on

            pipeline, settings = shared.services.pipelines.get(name), shared.settings
            options: dict[str, Any] = {
                "template": shared.template(values),
                "format": settings.format if name == settings.models[0] else None,
            }
            exchange = exchange_on(
                pipeline, request, policy=settings.media_for_ui, controls=Controls(listen, cancel), **options
            )
            tracer = Tracer(exchange, conversion)
            tracer.prepare()
            return tracer

        def progress() -> Updates:
            if states[1:]:
                return {self.status: custom_payload("Live", {"state": states[-1], "message": assemble(deltas)})}
            doing = "Reading the prompt" if tracer.exchange.model.is_loaded else f"Loading the weights of {name}"
            return {self.status: notice(f"{doing}{loading_progress()}")}

        waiting = f"Loading the tokenizer and the template of {name}"
        tracer = yield from in_background(prepare, cancel, lambda: {self.status: notice(waiting + loading_progress())})
        if generate and tracer.error is None:
            yield {self.view: payload(tracer.record())}
            yield from in_background(tracer.generate, cancel, progress)
        partial = None if generate else "Traced up to the tokens, with no weights. Press Run to generate."
        trace, label = tracer.record(), " ".join(filter(None, [shared.template_notice(values), partial]))
        yield {self.trace: trace, self.view: payload(trace, notice=label), self.code: shared.python(values, CODE)}

    def _append(self, values: Updates) -> Updates:
        trace, request = values[self.trace], self._shared.request(values)
        if trace.response is None:
            raise WorkbenchError("This trace has no reply to append. Press Run first.")
        request = {"messages": request} if isinstance(request, list) else request
        read_request(request)
        message = trace.response.choices[0].message
        reply = {key: value for key, value in message.model_dump(exclude={"reasoning"}).items() if value}
        results = [{"role": "tool", "tool_call_id": call.id, "content": ""} for call in message.tool_calls]
        messages = [*request["messages"], reply, *(results or [{"role": "user", "content": ""}])]
        return {self._shared.editor: as_editor_text({**request, "messages": messages})}

    def _open(self, values: Updates) -> Updates:
        shared, trace = self._shared, Trace.load(values[self._upload])
        values[shared.session].use_template(None)
        request = as_editor_text(trace.request.model_dump())
        code = "import workbench as wb\n\nwb.Trace.load('trace.json')"
        return {
            self.trace: trace,
            self.view: payload(trace),
            self.code: code,
            shared.editor: request,
            shared.model: trace.model,
        }
