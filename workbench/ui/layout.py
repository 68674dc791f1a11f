"""The page: the model and the request on the left, and the tabs on the right."""

import json
from collections.abc import Iterator
from typing import Any

import gradio as gr

from workbench import examples
from workbench.core.errors import WorkbenchError
from workbench.parsing.format_files import shipped
from workbench.server.services import Services
from workbench.server.settings import Settings
from workbench.tracing.record import Trace
from workbench.ui.audit_tab import AuditTab
from workbench.ui.components import Updates, on, request_editor
from workbench.ui.parser_tab import DETECT, THINKING, ParserTab
from workbench.ui.profile_tab import ProfileTab
from workbench.ui.requests_tab import RequestsTab
from workbench.ui.session import Session, Shared, as_editor_text, normalise
from workbench.ui.template_tab import TemplateTab
from workbench.ui.tokens_tab import TokensTab
from workbench.ui.trace_tab import TraceTab

_RECORDED = (
    "A recorded trace, made with this workbench's example template. Press Run for a live one on the model's own."
)
_QUIET = {"show_progress": "hidden", "api_visibility": "private"}


def _blocks(title: str) -> Any:
    return gr.Blocks(title=title, analytics_enabled=False, fill_width=True, delete_cache=(3600, 86400))


def parser_page(settings: Settings) -> Any:
    with _blocks("chat-workbench: parser") as page:
        gr.Markdown("## Parser debugger")
        ParserTab(settings)
    return page


def workbench_page(services: Services, opened: Trace | None = None) -> Any:
    with _blocks("chat-workbench") as page:
        _Page(services, opened)
    return page


class _Page:
    def __init__(self, services: Services, opened: Trace | None) -> None:
        settings, first = services.settings, opened or Trace.load(examples.RECORDED_TRACE)
        offered = settings.models if settings.is_shared else [*settings.models, *examples.MODELS]
        with gr.Row():
            with gr.Column(scale=0, min_width=350, elem_id="side"):
                gr.Markdown("## chat-workbench")
                self._example = gr.Dropdown(list(examples.EXAMPLES), label="Example", filterable=False)
                chosen = settings.model or (first.model if opened else settings.models[0])
                model = gr.Dropdown(list(dict.fromkeys(offered)), value=chosen, label="Model", allow_custom_value=True)
                with gr.Row():
                    run, stop = (
                        gr.Button("Run", variant="primary", min_width=80, scale=2),
                        gr.Button("Stop", min_width=60),
                    )
                editor = request_editor(
                    as_editor_text(first.request.model_dump() if opened else examples.WEATHER), normalise
                )
                self._shared = shared = Shared(services, model, editor, gr.State(Session()))
            with gr.Column(min_width=600), gr.Tabs() as self._tabs:
                tabs = {
                    name: gr.Tab(name, id=name)
                    for name in ("Trace", "Template", "Tokens", "Parser", "Profile", "Requests", "Audit")
                }
        with tabs["Trace"]:
            self._trace = TraceTab(shared, first, "" if opened else _RECORDED)
        with tabs["Template"]:
            template = TemplateTab(shared)
        with tabs["Tokens"]:
            tokens = TokensTab(shared)
        with tabs["Parser"]:
            self._parser = ParserTab(settings)
            with self._parser.buttons:
                take = gr.Button("Take the trace's output", size="sm", min_width=160)
        with tabs["Profile"]:
            ProfileTab(shared)
        with tabs["Requests"]:
            requests = RequestsTab(shared)
        with tabs["Audit"]:
            AuditTab(shared)
        self._follow(tabs, {"Template": template, "Tokens": tokens}, requests)
        trace, parser = self._trace, self._parser
        on([run.click], self._run, shared.inputs, [*trace.outputs, self._tabs], trace.status, trigger_mode="multiple")
        on([stop.click], lambda values: values[shared.session].stop("trace") or {}, {shared.session}, [], trace.status)
        fields = [parser.output, parser.format, parser.thinking, parser.tools]
        on([take.click], self._take_output, {trace.trace, *parser.inputs}, [*fields, *parser.outputs], parser.status)
        outputs = [*trace.outputs, self._tabs, model, editor, *fields, *parser.outputs]
        on(
            [self._example.input],
            self._load_example,
            {self._example, *shared.inputs, *parser.inputs},
            outputs,
            trace.status,
        )

    def _follow(self, tabs: dict[str, Any], live: dict[str, Any], requests: RequestsTab) -> None:
        """Only the open tab follows the request, the model, or the history."""
        shared, current = self._shared, gr.State("Trace")
        for name, tab in tabs.items():
            tab.select(
                lambda name=name: (name, gr.Timer(active=name == "Requests")), None, [current, requests.timer], **_QUIET
            )
        tabs["Requests"].select(requests.refresh, requests.inputs, requests.outputs, **_QUIET)
        for name, view in live.items():

            def if_open(values: Updates, name: str = name, view: Any = view) -> Iterator[Updates]:
                yield from view.show(values) if values[current] == name else [{}]

            on([tabs[name].select], view.show, view.inputs, view.outputs, view.status)
            changes = [shared.editor.input, shared.model.change]
            on(changes, if_open, {current, *view.inputs}, view.outputs, view.status, trigger_mode="always_last")

    def _run(self, values: Updates) -> Iterator[Updates]:
        yield {self._tabs: gr.Tabs(selected="Trace")}
        yield from self._trace.run(values)

    def _load_example(self, values: Updates) -> Iterator[Updates]:
        shared, example = self._shared, examples.EXAMPLES[values[self._example]]
        if example.chunks:
            yield {self._tabs: gr.Tabs(selected="Parser")}
            yield from self._show_output(values, json.dumps(example.chunks, ensure_ascii=False), "kimi_k2", None, None)
            return
        values[shared.session].use_template(example.template)
        changes = {
            shared.model: example.model or shared.settings.models[0],
            shared.editor: as_editor_text(example.request),
        }
        yield {**changes, self._tabs: gr.Tabs(selected="Trace")}
        yield from self._trace.run({**values, **changes}, generate=False)

    def _take_output(self, values: Updates) -> Iterator[Updates]:
        trace = values[self._trace.trace]
        if trace.parse is None:
            raise WorkbenchError("The trace has no output yet. Press Run first.")
        chunks = json.dumps([step.text for step in trace.parse.steps if step.text], ensure_ascii=False)
        yield from self._show_output(values, chunks, trace.parse.format, trace.parse.thinking, trace.request.tools)

    def _show_output(
        self, values: Updates, output: str, format: str, thinking: bool | None, tools: Any
    ) -> Iterator[Updates]:
        parser = self._parser
        changes = {
            parser.output: output,
            parser.format: format if format in shipped() else DETECT,
            parser.thinking: next(name for name, value in THINKING.items() if value is thinking),
            parser.tools: json.dumps(tools, ensure_ascii=False) if tools else "",
        }
        yield changes
        yield from parser.show({**values, **changes})
