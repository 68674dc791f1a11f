"""The Trace tab: one request through every stage."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.generation.choice import ChoiceUpdate
from workbench.protocol.next_turn import with_reply
from workbench.protocol.read import read_request
from workbench.protocol.response import Delta, assemble
from workbench.tracing.run import Prepared, complete, prepare
from workbench.tracing.setup import ModelSetup
from workbench.tracing.trace import Trace
from workbench.ui.controls import button, python_box, toolbar, trace_downloads
from workbench.ui.draft import Draft, as_editor_text
from workbench.ui.events import Updates, in_background, notice, on
from workbench.ui.mount import view
from workbench.ui.progress import loading_progress, while_loading
from workbench.ui.results import ResultPane
from workbench.ui.shared import Shared, script
from workbench.views.payloads import custom_payload, payload


class _Stream:
    """The first choice, as it arrives."""

    def __init__(self) -> None:
        self.state: str | None = None
        self._deltas: list[Delta] = []

    def listen(self, piece: ChoiceUpdate) -> None:
        if piece.choice == 0:
            self._deltas += piece.deltas
            self.state = piece.state or self.state

    def payload(self) -> str:
        return custom_payload("Live", {"state": self.state, "message": assemble(self._deltas)})


class TraceTab:
    def __init__(self, shared: Shared, first: Trace, made_from: Draft, label: str) -> None:
        self._shared, self.trace = shared, gr.State(first)
        with toolbar() as buttons:
            append = button("Append the reply")
            self._upload = gr.UploadButton("Open a trace", file_types=[".json"], size="sm")
        self.status = view("trace-status")
        self.result = ResultPane(shared, "trace-view", payload(first, notice=label), made_from)
        with buttons:
            trace_downloads(self.trace, self.status, "Press Run.")
        self._code = python_box(shared.python(made_from, _call(generate=True), "trace"))
        self.outputs = [self.trace, *self.result.outputs, self._code]
        on(
            [append.click],
            self._append,
            {self.trace, *self.result.inputs},
            shared.outputs,
            self.status,
        )
        inputs, outputs = {self._upload, *shared.inputs}, [*self.outputs, *shared.outputs]
        on([self._upload.upload], self._open, inputs, outputs, self.status)

    def run(
        self, values: Updates, draft: Draft, *, generate: bool = True, label: str = ""
    ) -> Iterator[Updates]:
        shared, settings, stream = self._shared, self._shared.settings, _Stream()
        request, _ = read_request(draft.request)
        task = values[shared.session].begin("trace")

        def get_ready() -> tuple[ModelSetup, Prepared]:
            setup = shared.services.setup(draft.model)
            return setup, prepare(
                draft.request,
                setup.assets,
                template=draft.template or setup.template,
                format=settings.format_of(draft.model),
                media=settings.media_for_ui,
            )

        def progress() -> str:
            if stream.state is not None:
                return stream.payload()
            doing = (
                "Reading the prompt" if model.is_loaded else f"Loading the weights of {draft.model}"
            )
            return notice(f"{doing}{loading_progress()}")

        def shown(trace: Trace, *more: str) -> Updates:
            notes = [label, draft.template_notice, _other_model(request.model, draft), *more]
            content = payload(trace, notice=" ".join(filter(None, notes)))
            code = shared.python(draft, _call(generate=generate), "trace")
            return {self.trace: trace, **self.result.show(content, draft, "Run"), self._code: code}

        setup, prepared = yield from while_loading(get_ready, task, self.status, draft.model)
        model = setup.backend.model
        trace = prepared.to_trace()
        if generate and prepared.error is None:
            yield shown(trace)
            completed = yield from in_background(
                lambda: complete(
                    prepared, setup.backend, listener=stream.listen, cancel=task.cancel
                ),
                task,
                self.status,
                progress,
                is_deaf=lambda: not model.is_loaded,
            )
            trace = completed.to_trace()
        yield shown(trace, "" if generate else "Traced up to the tokens; press Run to generate.")

    def _append(self, values: Updates) -> Updates:
        trace, draft = values[self.trace], self._shared.draft(values)
        if trace.response is None or not trace.response.choices:
            raise WorkbenchError("This trace has no reply to append. Press Run first.")
        if "request" in self.result.changes(values):
            raise WorkbenchError(
                "This reply answers an earlier version of the request. Press Run first."
            )
        sent = trace.conversion.converted if trace.conversion else draft.request
        sent = {"messages": sent} if isinstance(sent, list) else sent
        request = with_reply(sent, trace.response.choices[0].message)
        return self._shared.replace(values, replace(draft, request_text=as_editor_text(request)))

    def _open(self, values: Updates) -> Updates:
        path, shared = values[self._upload], self._shared
        trace = Trace.load(path)
        draft = Draft.of(trace, shared.draft(values).model)
        values[shared.session].begin("trace")  # A run under way must not replace it.
        return {
            self.trace: trace,
            **self.result.show(
                payload(trace, notice=f"Opened from {Path(path).name}."), draft, "Run"
            ),
            self._code: script(f"wb.Trace.load({Path(path).name!r})"),
            **shared.replace(values, draft),
        }


def _call(*, generate: bool) -> str:
    return f"trace = wb.trace(request, model, template=template{'' if generate else ', generate=False'})"


def _other_model(named: str | None, draft: Draft) -> str | None:
    return (
        f"The request names {named}, but the Model box decides."
        if named and named != draft.model
        else None
    )
