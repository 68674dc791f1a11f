"""The page: the model and the request on the left, and the tabs on the right."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import gradio as gr

from workbench import examples
from workbench.core.errors import WorkbenchError
from workbench.server.services import Services
from workbench.server.settings import Settings
from workbench.tracing.trace import Trace
from workbench.ui.audit_tab import AuditTab
from workbench.ui.controls import button
from workbench.ui.draft import Draft, as_editor_text
from workbench.ui.events import QUIET, Updates, Values, notice, on
from workbench.ui.parser_tab import ParserTab
from workbench.ui.profile_tab import ProfileTab
from workbench.ui.requests_tab import RequestsTab
from workbench.ui.template_tab import TemplateTab
from workbench.ui.tokens_tab import TokensTab
from workbench.ui.trace_tab import TraceTab
from workbench.ui.workspace import Workspace

_TAB_NAMES = ("Trace", "Template", "Tokens", "Parser", "Profile", "Requests", "Audit")
_RECORDED_NOTICE = (
    "A recorded trace, made with an example template. Press Run for a live one on the model's own."
)
_HOUR_SECONDS = 3600
_DAY_SECONDS = 86400


def parser_page(settings: Settings) -> gr.Blocks:
    """The Parser tab as a page of its own."""
    with _blocks("chat-workbench: parser") as blocks:
        gr.Markdown("## Parser debugger")
        ParserTab(settings)
    return blocks


def workbench_page(services: Services, opened: Trace | None = None) -> gr.Blocks:
    """The whole app. It begins with the `opened` trace, or else with a recorded one."""
    with _blocks("chat-workbench") as blocks:
        _WorkbenchPage(services, opened).wire(blocks)
    return blocks


def _blocks(title: str) -> gr.Blocks:
    return gr.Blocks(
        title=title,
        analytics_enabled=False,
        fill_width=True,
        delete_cache=(_HOUR_SECONDS, _DAY_SECONDS),  # Each hour, delete uploads older than a day.
    )


class _WorkbenchPage:
    """The workspace, the tabs, and the events that concern more than one of them."""

    def __init__(self, services: Services, opened: Trace | None) -> None:
        settings = services.settings
        if opened is None:
            trace = Trace.load(examples.RECORDED_TRACE)
            draft = Draft(trace.model, as_editor_text(examples.WEATHER))
            trace_notice = _RECORDED_NOTICE
        else:
            trace = opened
            draft = Draft.of(opened, settings.models[0])
            trace_notice = ""
        self._build_frame(services, replace(draft, model=settings.model or draft.model))
        self._build_tabs(trace, draft, trace_notice)

    def _build_frame(self, services: Services, draft: Draft) -> None:
        with gr.Row():
            with gr.Column(scale=0, min_width=350, elem_id="side"):
                gr.Markdown("## chat-workbench")
                self._example = gr.Dropdown(
                    list(examples.EXAMPLES), value=None, label="Load an example", filterable=False
                )
                self._workspace = Workspace(services, draft)
            with gr.Column(min_width=600), gr.Tabs() as self._tab_bar:
                self._tabs = {name: gr.Tab(name, id=name) for name in _TAB_NAMES}
        self._open_tab_name = gr.State("Trace")

    def _build_tabs(self, trace: Trace, made_from: Draft, trace_notice: str) -> None:
        workspace = self._workspace
        with self._tabs["Trace"]:
            self._trace = TraceTab(workspace, trace, made_from, trace_notice)
        with self._tabs["Template"]:
            self._template = TemplateTab(workspace)
        with self._tabs["Tokens"]:
            self._tokens = TokensTab(workspace)
        with self._tabs["Parser"]:
            self._parser = ParserTab(workspace.settings, workspace)
            with self._parser.toolbar:
                self._take_output_button = button("Take the trace's output")
        with self._tabs["Profile"]:
            self._profile = ProfileTab(workspace)
        with self._tabs["Requests"]:
            self._requests = RequestsTab(workspace)
        with self._tabs["Audit"]:
            self._audit = AuditTab(workspace)

    def wire(self, blocks: gr.Blocks) -> None:
        """Connect the events between the tabs. Each tab has connected its own."""
        self._wire_open_tab()
        self._trace.result.watch(self._tabs["Trace"].select, blocks.load)
        self._template.result.watch()
        self._profile.result.watch(self._tabs["Profile"].select)
        self._audit.result.watch(self._tabs["Audit"].select)
        self._workspace.undo.wire([*self._workspace.fields, *self._parser.form.fields])
        self._wire_actions()

    def _wire_open_tab(self) -> None:
        """Have only the open tab follow the draft, or the history."""
        outputs = [self._open_tab_name, self._requests.timer]
        for name, tab in self._tabs.items():
            tab.select(partial(_tab_opened, name), None, outputs, **QUIET)
        self._requests.watch(self._tabs["Requests"].select)
        self._wire_live_tab("Template", self._template)
        self._wire_live_tab("Tokens", self._tokens)

    def _wire_live_tab(self, name: str, tab: TemplateTab | TokensTab) -> None:
        def show_if_open(values: Values) -> Iterator[Updates]:
            if values[self._open_tab_name] == name:
                yield from tab.show(values)
            else:
                yield {}

        opened = self._tabs[name].select
        on([opened], tab.show, tab.inputs, tab.outputs, tab.status, on_error=tab.live.on_error)
        on(
            self._workspace.changes,
            show_if_open,
            {self._open_tab_name, *tab.inputs},
            tab.outputs,
            tab.status,
            on_error=tab.live.on_error,
            trigger_mode="always_last",
        )

    def _wire_actions(self) -> None:
        workspace = self._workspace
        parser_fields = self._parser.form.fields
        trace_outputs = [*self._trace.outputs, self._tab_bar]
        on(
            [workspace.run_button.click],
            self._run_trace,
            workspace.inputs,
            trace_outputs,
            self._trace.status,
            trigger_mode="multiple",
        )
        on(
            [self._take_output_button.click],
            self._take_output,
            {self._trace.trace, workspace.session, *parser_fields},
            [*parser_fields, *workspace.undo.outputs],
            self._parser.status,
        )
        on(
            [self._example.change],  # Not `input`, which also comes when the box loses focus.
            self._load_example,
            {self._example, *workspace.inputs, *parser_fields},
            [
                self._example,
                *trace_outputs,
                *workspace.outputs,
                *parser_fields,
                self._parser.status,
            ],
            self._trace.status,
            trigger_mode="multiple",
        )

    def _run_trace(self, values: Values) -> Iterator[Updates]:
        yield {self._tab_bar: gr.Tabs(selected="Trace")}
        yield from self._trace.run(values, self._workspace.draft(values))

    def _load_example(self, values: Values) -> Iterator[Updates]:
        """Show the chosen example, and empty the box so that the same one can be chosen again."""
        name = values[self._example]
        if name is None:  # The box has just been emptied.
            yield {self._trace.status: gr.skip()}
            return
        example = examples.EXAMPLES[name]
        if example.chunks:
            yield self._show_parser_example(values, example)
            return
        model = example.model or self._workspace.settings.models[0]
        draft = Draft(model, as_editor_text(example.request), example.template)
        yield {
            **self._workspace.replace(values, draft),
            self._example: None,
            self._tab_bar: gr.Tabs(selected="Trace"),
        }
        yield from self._trace.run(values, draft, generate=False, label=f"{name}. {example.hint}")

    def _show_parser_example(self, values: Values, example: examples.Example) -> Updates:
        filled = self._parser.form.filled(example.chunks, example.format)
        return {
            **self._workspace.undo.replace(values, filled),
            self._parser.status: notice(example.hint),
            self._example: None,
            self._tab_bar: gr.Tabs(selected="Parser"),
        }

    def _take_output(self, values: Values) -> Updates:
        """Put the trace's output in the Parser tab's form."""
        trace: Trace = values[self._trace.trace]
        parse = trace.parse
        if parse is None:
            raise WorkbenchError("The trace has no output yet. Press Run first.")
        chunks = [step.text for step in parse.steps if step.text]
        filled = self._parser.form.filled(chunks, parse.format, parse.thinking, trace.request.tools)
        return self._workspace.undo.replace(values, filled)


def _tab_opened(name: str) -> tuple[str, gr.Timer]:
    """The open tab's name, and the history's timer, which runs only while its tab is open."""
    return name, gr.Timer(active=name == "Requests")
