"""The Trace tab: one request through every stage."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.generation.choice import ChoiceUpdate
from workbench.generation.local.backend import LocalBackend
from workbench.protocol.next_turn import with_reply
from workbench.protocol.read import read_request
from workbench.protocol.response import Delta, assemble
from workbench.tracing.run import Completed, Prepared, complete, prepare
from workbench.tracing.trace import Trace
from workbench.ui.controls import button, toolbar, trace_download_buttons
from workbench.ui.draft import Draft, as_editor_text
from workbench.ui.events import Updates, Values, notice, on
from workbench.ui.mount import view
from workbench.ui.results import RequestedResult, join_notices
from workbench.ui.scripts import call, python_box, script
from workbench.ui.tasks import Task, in_background, loading_progress, while_loading
from workbench.ui.workspace import Workspace
from workbench.views.payloads import custom_payload, payload

_NOT_GENERATED = "Traced up to the tokens; press Run to generate."
_APPENDED_TO_CONVERSION = "The editor now has the request in OpenAI's form, which the reply is in."


class _LiveReply:
    """The first choice, as it arrives."""

    def __init__(self) -> None:
        self.parser_state: str | None = None
        self._deltas: list[Delta] = []

    def listen(self, update: ChoiceUpdate) -> None:
        if update.choice == 0:
            self._deltas += update.deltas
            self.parser_state = update.state or self.parser_state

    def payload(self) -> str:
        data = {"state": self.parser_state, "message": assemble(self._deltas)}
        return custom_payload("Live", data)


class TraceTab:
    """The last trace, which `trace` holds and `result` shows. It begins with `first_trace`."""

    def __init__(
        self, workspace: Workspace, first_trace: Trace, made_from: Draft, first_notice: str
    ) -> None:
        self._workspace = workspace
        self._build(first_trace, made_from, first_notice)
        self.outputs = [self.trace, *self.result.outputs, self._code]
        self._wire()

    def _build(self, trace: Trace, made_from: Draft, trace_notice: str) -> None:
        self.trace = gr.State(trace)
        with toolbar() as buttons:
            self._append_button = button("Append the reply")
            self._upload = gr.UploadButton("Open a trace", file_types=[".json"], size="sm")
        self.status = view("trace-status")
        self.result = RequestedResult(
            self._workspace, "trace-view", payload(trace, notice=trace_notice), made_from=made_from
        )
        with buttons:
            trace_download_buttons(self.trace, self.status, "Press Run.")
        self._code = python_box(self._script(made_from, generate=True))

    def _wire(self) -> None:
        workspace = self._workspace
        on(
            [self._append_button.click],
            self._append_reply,
            {self.trace, *self.result.inputs},
            workspace.outputs,
            self.status,
        )
        on(
            [self._upload.upload],
            self._open,
            {self._upload, *workspace.inputs},
            [*self.outputs, *workspace.outputs],
            self.status,
        )

    def run(
        self, values: Values, draft: Draft, *, generate: bool = True, label: str = ""
    ) -> Iterator[Updates]:
        """Trace a draft. Its prompt is shown first, and the reply as it arrives."""
        # An unusable request must neither end the run under way nor wait for a model to load.
        read_request(draft.request, draft.protocol)
        task = values[self._workspace.session].begin("trace")
        get_ready = partial(self._prepare, draft)
        prepared, backend = yield from while_loading(get_ready, task, self.status, draft.model)
        yield self._show(prepared.to_trace(), draft, label, generate=generate)
        if generate and prepared.error is None:
            completed = yield from self._complete(prepared, backend, task, draft.model)
            yield self._show(completed.to_trace(), draft, label, generate=True)

    def _prepare(self, draft: Draft) -> tuple[Prepared, LocalBackend]:
        settings = self._workspace.settings
        setup = self._workspace.services.setup(draft.model)
        prepared = prepare(
            draft.request,
            setup.assets,
            protocol=draft.protocol,
            template=draft.template or setup.template,
            format=settings.format_of(draft.model),
            media=settings.media_for_ui,
            runner=setup.runner,
        )
        return prepared, setup.backend

    def _complete(
        self, prepared: Prepared, backend: LocalBackend, task: Task, model_name: str
    ) -> Generator[Updates, None, Completed]:
        reply = _LiveReply()

        def work() -> Completed:
            return complete(prepared, backend, listener=reply.listen, cancel=task.cancel)

        def is_loading() -> bool:
            return not backend.model.is_loaded

        def progress() -> str:
            if reply.parser_state is not None:
                return reply.payload()
            if is_loading():
                return notice(f"Loading the weights of {model_name}{loading_progress()}")
            return notice(f"Reading the prompt{loading_progress()}")

        return in_background(work, task, self.status, progress, is_uninterruptible=is_loading)

    def _show(self, trace: Trace, draft: Draft, label: str, *, generate: bool) -> Updates:
        notices = [label, draft.template_notice]
        named_model = trace.request.model
        if named_model and named_model != draft.model:
            notices.append(f"The request names {named_model}, but the Model box decides.")
        if not generate:
            notices.append(_NOT_GENERATED)
        content = payload(trace, notice=join_notices(*notices))
        return {
            self.trace: trace,
            **self.result.show(content, draft, button="Run"),
            self._code: self._script(draft, generate=generate),
        }

    def _script(self, draft: Draft, *, generate: bool) -> str:
        options: dict[str, object] = {"protocol": draft.protocol}
        if not generate:
            options["generate"] = False
        tracing = call("wb.trace", "request", "model", "template=template", **options)
        return self._workspace.script(draft, f"trace = {tracing}", "trace")

    def _append_reply(self, values: Values) -> Updates:
        """Put the next turn's request in the editor. It is in OpenAI's form, as the reply is."""
        trace = values[self.trace]
        if trace.response is None or not trace.response.choices:
            raise WorkbenchError("This trace has no reply to append. Press Run first.")
        changes = self.result.changes(values)
        if "request" in changes or "protocol" in changes:
            raise WorkbenchError(
                "This reply answers an earlier version of the request. Press Run first."
            )
        draft = self._workspace.draft(values)
        updates: Updates = {}
        if trace.conversion is None:
            request = draft.request
        else:
            request = trace.conversion.converted
            draft = replace(draft, protocol=None)
            updates[self.status] = notice(_APPENDED_TO_CONVERSION)
        if not isinstance(request, dict):
            request = {"messages": request}
        next_request = with_reply(request, trace.response.choices[0].message)
        next_draft = replace(draft, request_text=as_editor_text(next_request))
        return {**updates, **self._workspace.replace(values, next_draft)}

    def _open(self, values: Values) -> Updates:
        """Show an uploaded trace, and bring back the draft that made it."""
        workspace = self._workspace
        path = Path(values[self._upload])
        trace = Trace.load(path)
        draft = Draft.of(trace, workspace.draft(values).model)
        values[workspace.session].begin("trace")  # A run under way must not replace this trace.
        content = payload(trace, notice=f"Opened from {path.name}.")
        return {
            self.trace: trace,
            **self.result.show(content, draft, button="Run"),
            self._code: script(f"wb.Trace.load({path.name!r})"),
            **workspace.replace(values, draft),
        }
