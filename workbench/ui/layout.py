"""The page: the model and the request on the left, and the tabs on the right."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import gradio as gr

from workbench import examples
from workbench.core.errors import WorkbenchError
from workbench.server.services import Services
from workbench.server.settings import Settings
from workbench.tracing.trace import Trace
from workbench.ui.audit_tab import AuditTab
from workbench.ui.controls import button, stops
from workbench.ui.draft import Draft, as_editor_text, normalise
from workbench.ui.events import QUIET, Updates, notice, on
from workbench.ui.mount import request_editor
from workbench.ui.parser_tab import ParserTab
from workbench.ui.profile_tab import ProfileTab
from workbench.ui.requests_tab import RequestsTab
from workbench.ui.session import Session
from workbench.ui.shared import Shared
from workbench.ui.template_tab import TemplateTab
from workbench.ui.tokens_tab import TokensTab
from workbench.ui.trace_tab import TraceTab
from workbench.ui.undo import Undoing

_RECORDED = (
    "A recorded trace, made with an example template. Press Run for a live one on the model's own."
)
_TABS = ("Trace", "Template", "Tokens", "Parser", "Profile", "Requests", "Audit")


def _blocks(title: str) -> Any:
    return gr.Blocks(
        title=title, analytics_enabled=False, fill_width=True, delete_cache=(3600, 86400)
    )


def parser_page(settings: Settings) -> Any:
    with _blocks("chat-workbench: parser") as page:
        gr.Markdown("## Parser debugger")
        ParserTab(settings)
    return page


def workbench_page(services: Services, opened: Trace | None = None) -> Any:
    with _blocks("chat-workbench") as page:
        _Page(services, opened, page)
    return page


class _Page:
    def __init__(self, services: Services, opened: Trace | None, page: Any) -> None:
        first = opened or Trace.load(examples.RECORDED_TRACE)
        model = first.model or services.settings.models[0]
        draft = (
            Draft.of(opened, model) if opened else Draft(model, as_editor_text(examples.WEATHER))
        )
        with gr.Row():
            with gr.Column(scale=0, min_width=350, elem_id="side"):
                self._side(services, replace(draft, model=services.settings.model or draft.model))
            with gr.Column(min_width=600), gr.Tabs() as self._tabs:
                tabs = {name: gr.Tab(name, id=name) for name in _TABS}
        shared = self._shared
        with tabs["Trace"]:
            self._trace = TraceTab(shared, first, draft, "" if opened else _RECORDED)
        with tabs["Template"]:
            template = TemplateTab(shared)
        with tabs["Tokens"]:
            tokens = TokensTab(shared)
        with tabs["Parser"]:
            self._parser = ParserTab(services.settings, shared)
            with self._parser.buttons:
                self._take = button("Take the trace's output")
        with tabs["Profile"]:
            profile = ProfileTab(shared)
        with tabs["Requests"]:
            requests = RequestsTab(shared)
        with tabs["Audit"]:
            audit = AuditTab(shared)
        self._follow(tabs, {"Template": template, "Tokens": tokens}, requests)
        self._trace.result.watch(tabs["Trace"].select, page.load)
        template.result.watch()
        profile.result.watch(tabs["Profile"].select)
        audit.result.watch(tabs["Audit"].select)
        self._wire()

    def _side(self, services: Services, draft: Draft) -> None:
        settings = services.settings
        offered = list(
            dict.fromkeys([*settings.models, *(() if settings.is_shared else examples.MODELS)])
        )
        gr.Markdown("## chat-workbench")
        self._example = gr.Dropdown(
            list(examples.EXAMPLES), value=None, label="Load an example", filterable=False
        )
        model = gr.Dropdown(offered, value=draft.model, label="Model", allow_custom_value=True)
        session = gr.State(Session(draft.template_source))
        with gr.Row(elem_id="actions"):
            self._run = gr.Button("Run", variant="primary", min_width=80, scale=2)
            stop = gr.Button("Stop", min_width=50)
            undoing = Undoing(session)
        self._shared = Shared(
            services, model, request_editor(draft.request_text, normalise), session, undoing
        )
        stops(stop, session)

    def _wire(self) -> None:
        shared, trace, parser = self._shared, self._trace, self._parser
        traced = [*trace.outputs, self._tabs]
        on(
            [self._run.click],
            self._run_trace,
            shared.inputs,
            traced,
            trace.status,
            trigger_mode="multiple",
        )
        shared.undoing.wire([shared.model, shared.editor, *parser.fields])
        inputs, outputs = (
            {trace.trace, shared.session, *parser.fields},
            [*parser.fields, *shared.undoing.outputs],
        )
        on([self._take.click], self._take_output, inputs, outputs, parser.status)
        # Not `input`, which Gradio also sends when the box loses focus.
        outputs = [self._example, *traced, *shared.outputs, *parser.fields, parser.status]
        inputs = {self._example, *shared.inputs, *parser.fields}
        on(
            [self._example.change],
            self._load_example,
            inputs,
            outputs,
            trace.status,
            trigger_mode="multiple",
        )

    def _follow(
        self, tabs: dict[str, Any], live: dict[str, TemplateTab | TokensTab], requests: RequestsTab
    ) -> None:
        """Only the open tab follows the draft, or the history."""
        current = gr.State("Trace")

        def opened(name: str) -> tuple[str, Any]:
            return name, gr.Timer(active=name == "Requests")

        def if_open(name: str, values: Updates) -> Iterator[Updates]:
            yield from live[name].show(values) if values[current] == name else [{}]

        for name, tab in tabs.items():
            tab.select(partial(opened, name), None, [current, requests.timer], **QUIET)
        requests.watch(tabs["Requests"].select)
        for name, each in live.items():
            follow = partial(
                on, outputs=each.outputs, status=each.status, on_error=each.live.failed
            )
            follow([tabs[name].select], each.show, each.inputs)
            follow(
                self._shared.changes,
                partial(if_open, name),
                {current, *each.inputs},
                trigger_mode="always_last",
            )

    def _run_trace(self, values: Updates) -> Iterator[Updates]:
        yield {self._tabs: gr.Tabs(selected="Trace")}
        yield from self._trace.run(values, self._shared.draft(values))

    def _load_example(self, values: Updates) -> Iterator[Updates]:
        """The box is emptied again, so that the same example can be loaded twice."""
        shared, name = self._shared, values[self._example]
        if name is None:
            yield {self._trace.status: gr.skip()}
            return
        example = examples.EXAMPLES[name]
        if example.chunks:
            filled = shared.undoing.replace(values, self._parser.filled(example.chunks, "kimi_k2"))
            filled[self._parser.status] = notice(example.hint)
            yield {**filled, self._example: None, self._tabs: gr.Tabs(selected="Parser")}
            return
        draft = Draft(
            example.model or shared.settings.models[0],
            as_editor_text(example.request),
            example.template,
        )
        yield {
            **shared.replace(values, draft),
            self._example: None,
            self._tabs: gr.Tabs(selected="Trace"),
        }
        yield from self._trace.run(values, draft, generate=False, label=f"{name}. {example.hint}")

    def _take_output(self, values: Updates) -> Updates:
        trace = values[self._trace.trace]
        if trace.parse is None:
            raise WorkbenchError("The trace has no output yet. Press Run first.")
        chunks = [step.text for step in trace.parse.steps if step.text]
        filled = self._parser.filled(
            chunks, trace.parse.format, trace.parse.thinking, trace.request.tools
        )
        return self._shared.undoing.replace(values, filled)
