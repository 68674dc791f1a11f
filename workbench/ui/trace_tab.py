"""The Trace tab: one request through every stage."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.secrets import blank_url
from workbench.core.urls import without_secrets
from workbench.generation.choice import ChoiceUpdate
from workbench.generation.local.backend import LocalBackend
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.server import RemoteServer
from workbench.parsing.formats.load import as_argument, load_format
from workbench.parsing.formats.spec import Format
from workbench.protocol.next_turn import APPENDERS, Appender, with_reply
from workbench.protocol.read import read_request
from workbench.protocol.response import Delta, assemble
from workbench.tracing.keyless import without_keys
from workbench.tracing.on_server import OutgoingRequest, trace_on_server
from workbench.tracing.run import Prepared, complete, prepare
from workbench.tracing.trace import Trace
from workbench.ui.controls import Download, button, pane, stored_file, upload_button
from workbench.ui.draft import Draft, as_editor_text, read_editor
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.frame import ShownResult
from workbench.ui.parser_tab import ParserTab
from workbench.ui.results import RequestedResult, fingerprints, join_notices
from workbench.ui.scripts import call, script
from workbench.ui.store import Inputs
from workbench.ui.tab import Tab
from workbench.ui.tasks import loading_progress
from workbench.ui.workspace import Caption
from workbench.views.payloads import custom_payload

_NOT_GENERATED = "Traced up to the tokens; press Run to generate."
_NOT_ANSWERED = "This is the prompt. The model has not answered yet."
_APPENDED_TO_CONVERSION = "The editor now has the request in OpenAI's form, which the reply is in."
_NO_TRACE = "There is no trace yet. Press Run."


class _LiveReply:
    """The first choice, as it arrives."""

    def __init__(self) -> None:
        self.parser_state: str | None = None
        self._deltas: list[Delta] = []

    def listen(self, update: ChoiceUpdate) -> None:
        if update.choice == 0:
            self._deltas += update.deltas
            self.parser_state = update.state or self.parser_state

    def add(self, delta: Delta) -> None:
        """Take a server's delta. Its parser is hidden, so the state is the field that came last."""
        self._deltas.append(delta)
        fields = (name for name in ("tool_calls", "content", "reasoning") if getattr(delta, name))
        self.parser_state = next(fields, self.parser_state)

    def payload(self) -> str:
        data = {"state": self.parser_state, "message": assemble(self._deltas)}
        return custom_payload("Live", data)


class TraceTab:
    """The last trace, as `result`. It begins with `first`, which was made from `made_from`."""

    def __init__(
        self, panel: DraftPanel, parser: ParserTab, first: Trace, made_from: Draft, label: str
    ) -> None:
        self._panel = panel
        self._parser = parser
        self._frame = panel.frame
        self.tab = Tab(self._frame, "Trace", "Run", "request", "template", "protocol", "adapt")
        with self.tab.toolbar:
            self._append_button = button("Append the reply")
            self._upload = upload_button("Open a trace", [".json"], "far")
            self._save_button = button("Save")
            self._export_button = button("Export HTML")
        self.choice = self._frame.screen_slot("trace-choice", "0")
        caption = self._caption(made_from, label, self._script(made_from, None, generate=True))
        with self.tab.body(caption.script), pane("main"):
            shown = ShownResult(first, caption)
            self.result = RequestedResult(
                self.tab,
                "trace-view",
                hint=_NO_TRACE,
                first=shown,
                offers_fixes=True,
                choice="trace-choice",
            )
        self.replaced = self._frame.replacing(*panel.fields, self.result.field)
        """The outputs of a handler that puts another draft and its trace on screen."""

    def wire(self) -> None:
        tab = self.tab
        depends_on = [*self._panel.fields, *self._parser.run_format_fields]
        self.result.wire(depends_on)
        banner = [self.result.banner]
        tab.follow(depends_on, self.result.check, banner, more_inputs=[self.result.field])
        tab.on([tab.primary_button.click], self._run, [self.result.field])
        tab.on([self._append_button.click], self._append_reply, self.replaced)
        tab.on([self._upload.upload], self._open, self.replaced, more_inputs=[self._upload])
        tab.share(self._save_button, self.finished, stored_file)
        tab.share(self._export_button, self.finished, trace_page)

    def wait_for_answer(self, action: Action) -> None:
        """If the trace on screen is still being answered, wait, and give the action all of it."""
        for task in self.tab.tasks.of(action.page):
            if task.result_id:
                task.ended.wait()
                action.values[self.result.field] = task.result_id

    def finished(self, action: Action) -> Trace:
        """The trace on screen, once it has its answer."""
        self.wait_for_answer(action)
        return self.result.require(action, Trace, _NO_TRACE)

    def inspect(self, action: Action, draft: Draft, label: str) -> Iterator[Updates]:
        """Put a draft on screen, and trace it up to its tokens. One Undo takes both back."""
        changes = {**self._panel.values_of(draft), self.result.field: ""}
        yield {**self._frame.replace(action, changes), **action.begin()}
        prepared, _ = yield from action.load(partial(self._prepare, draft, None), draft.model)
        label = join_notices(label, draft.template_notice, _NOT_GENERATED)
        caption = self._caption(draft, label, self._script(draft, None, generate=False))
        yield self.result.show(action, prepared.to_trace(), caption)

    def bring(self, action: Action, trace: Trace, draft: Draft, label: str, code: str) -> Updates:
        """Put a trace from elsewhere on screen, with a draft. One Undo takes both back."""
        self.tab.replace_tasks(action)
        caption = self._caption(Draft.of(trace, draft.model), label, code)
        result_id = self.result.add(action, trace, caption)
        changes = {**self._panel.values_of(draft), self.result.field: result_id}
        return {**self._frame.replace(action, changes), self._frame.open_tab: "Trace"}

    def _run(self, action: Action) -> Iterator[Updates]:
        """Trace the draft. Its prompt is shown first, and the reply as it arrives."""
        draft = self._panel.draft(action)
        if draft.server is not None:
            yield from self._run_on_server(action, draft, draft.server)
            return
        # An unusable request must neither end the run under way nor wait for a model to load.
        read_request(draft.request, draft.protocol)
        spec = self._parser.format_for_run(action)
        yield action.begin()
        prepared, backend = yield from action.load(partial(self._prepare, draft, spec), draft.model)
        caption = self._run_caption(action, draft, spec, prepared.request.model)
        if prepared.error is None:
            unanswered = replace(caption, notice=join_notices(caption.notice, _NOT_ANSWERED))
            action.task.result_id = self.result.add(action, prepared.to_trace(), unanswered)
            yield {self.result.field: action.task.result_id}
        trace = yield from self._complete(action, prepared, backend, draft.model)
        action.task.result_id = self.result.add(action, trace, caption)
        yield {self.result.field: action.task.result_id}

    def _run_on_server(self, action: Action, draft: Draft, url: str) -> Iterator[Updates]:
        """Trace the draft on the user's server. A streamed reply is shown as it arrives."""
        panel = self._panel
        url = panel.server_url(url)
        OutgoingRequest.of(draft.request, draft.protocol)
        spec = self._parser.format_for_run(action)
        yield action.begin()
        assets = None
        if draft.model:
            assets = yield from action.load(partial(panel.assets, draft), draft.model)
        named_format = spec or panel.settings.format_of(draft.model)
        reply = _LiveReply()
        visitor = self._frame.visitor(action)

        def work() -> Trace:
            with Connection(url, panel.settings.connection, action.task.cancel) as connection:
                trace = trace_on_server(
                    RemoteServer(connection),
                    draft.request,
                    assets,
                    protocol=draft.protocol,
                    template=draft.template or panel.services.template(draft.model),
                    format=None if named_format is None else load_format(named_format),
                    adapt=draft.adapt,
                    on_delta=reply.add,
                    runner=panel.services.workers,
                )
            panel.services.history.add(without_keys(trace, self._frame.keys), visitor)
            return trace

        def progress() -> str:
            if reply.parser_state is None:
                return notice(f"Waiting for {without_secrets(url)}{loading_progress()}")
            return reply.payload()

        trace = yield from action.wait_for(work, progress)
        caption = self._run_caption(action, draft, spec, None)
        action.task.result_id = self.result.add(action, trace, caption)
        yield {self.result.field: action.task.result_id}

    def _prepare(self, draft: Draft, spec: Format | None) -> tuple[Prepared, LocalBackend]:
        settings = self._panel.settings
        setup = self._panel.services.setup(draft.model)
        prepared = prepare(
            draft.request,
            setup.assets,
            protocol=draft.protocol,
            template=draft.template or setup.template,
            format=spec or settings.format_of(draft.model),
            media=settings.media_for_ui,
            adapt=draft.adapt,
            runner=setup.runner,
        )
        return prepared, setup.backend

    def _complete(
        self, action: Action, prepared: Prepared, backend: LocalBackend, model_name: str
    ) -> Generator[Updates, None, Trace]:
        reply = _LiveReply()
        cancel = action.task.cancel
        visitor = self._frame.visitor(action)

        def work() -> Trace:
            trace = complete(prepared, backend, listener=reply.listen, cancel=cancel).to_trace()
            # Here, so that a run whose page is closed, or that is replaced, is recorded too.
            self._panel.services.history.add(without_keys(trace, self._frame.keys), visitor)
            return trace

        def is_loading() -> bool:
            return not backend.model.is_loaded

        def progress() -> str:
            if reply.parser_state is not None:
                return reply.payload()
            if is_loading():
                return notice(f"Loading the weights of {model_name}{loading_progress()}")
            return notice(f"Reading the prompt{loading_progress()}")

        return action.wait_for(work, progress, is_uninterruptible=is_loading)

    def _caption(self, draft: Draft, label: str, code: str) -> Caption:
        values = self._panel.values_of(draft)
        fields = self._frame.fields
        inputs: Inputs = {name: values[fields[name]] for name in self._frame.names_of(values)}
        return Caption(notice=label, script=code, button="Run", made_from=fingerprints(inputs))

    def _run_caption(
        self, action: Action, draft: Draft, spec: Format | None, named_model: str | None
    ) -> Caption:
        notices = [draft.template_notice]
        if named_model and named_model != draft.model:
            notices.append(f"The request names {named_model}, but the Model box decides.")
        depends_on: list[gr.Component] = [*self._panel.fields, self._parser.use_for_run]
        if action[self._parser.use_for_run]:
            depends_on += self._parser.run_format_fields
        if spec is not None:
            notices.append(f"Parsed with the Parser tab's format, {spec.name}.")
        return Caption(
            notice=join_notices(*notices),
            script=self._script(draft, spec, generate=True),
            button="Run",
            made_from=self.result.made_from(action, depends_on),
        )

    def _script(self, draft: Draft, spec: Format | None, *, generate: bool) -> str:
        options: dict[str, object] = {"protocol": draft.protocol, "adapt": draft.adapt_option}
        if draft.server is not None:
            options["url"] = blank_url(draft.server)
        if spec is not None:
            options["format"] = as_argument(spec)
        if not generate:
            options["generate"] = False
        tracing = call("wb.trace", "request", "model", "template=template", **options)
        return self._panel.script(draft, f"trace = {tracing}", "trace")

    def _append_reply(self, action: Action) -> Updates:
        """Put the next turn's request in the editor. It is in OpenAI's form, as the reply is."""
        shown = self.result.shown(action)
        trace = self.result.require(action, Trace, _NO_TRACE)
        if shown is None or trace.response is None or not trace.response.choices:
            raise WorkbenchError("This trace has no reply to append. Press Run, and let it end.")
        changes = self.result.changes(action, shown.caption)
        if "request" in changes or "protocol" in changes:
            raise WorkbenchError(
                "This reply answers an earlier version of the request. Press Run first."
            )
        draft = self._panel.draft(action)
        updates: Updates = {}
        append: Appender = with_reply
        if trace.conversion is None:
            request = read_editor(draft.request_text)
        elif trace.conversion.protocol in APPENDERS:
            request = read_editor(draft.request_text)
            append = APPENDERS[trace.conversion.protocol]
        else:
            request = trace.conversion.converted
            draft = replace(draft, protocol=None)
            updates[self.tab.status] = notice(_APPENDED_TO_CONVERSION)
        if not isinstance(request, dict):
            request = {"messages": request}
        reply = trace.response.choices[int(action[self.choice])].message
        next_draft = replace(draft, request_text=as_editor_text(append(request, reply)))
        values = self._panel.values_of(next_draft)
        changed = {field: values[field] for field in (self._panel.request, self._panel.protocol)}
        return updates | self._frame.replace(action, changed)

    def _open(self, action: Action) -> Updates:
        """Show an uploaded trace, and bring back the draft that made it."""
        path = Path(action[self._upload])
        trace = Trace.load(path)
        draft = Draft.of(trace, self._panel.model_name(action))
        code = script(f"wb.Trace.load({path.name!r})")
        return self.bring(action, trace, draft, f"Opened from {path.name}.", code)


def trace_page(trace: Trace) -> Download:
    return Download("trace.html", trace.to_html())
