"""The page: a top bar, the shared controls, the request on the left, and the open tab."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import gradio as gr

from workbench import examples
from workbench.server.services import Services
from workbench.tracing.trace import Trace
from workbench.ui.audit_tab import AuditTab
from workbench.ui.controls import column, drop_down, pane, row, toolbar
from workbench.ui.diff_tab import DiffTab
from workbench.ui.doctor_tab import DoctorTab
from workbench.ui.draft import Draft, TemplateChoice, as_editor_text
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates
from workbench.ui.frame import Frame
from workbench.ui.mount import component
from workbench.ui.parser_tab import ParserTab
from workbench.ui.profile_tab import ProfileTab
from workbench.ui.requests_tab import RequestsTab
from workbench.ui.template_tab import TemplateTab
from workbench.ui.tokens_tab import TokensTab
from workbench.ui.trace_tab import TraceTab
from workbench.ui.workspace_menu import WorkspaceMenu

_TAB_NAMES = (
    *("Trace", "Template", "Tokens", "Diff", "Parser"),
    *("Profile", "Doctor", "Requests", "Audit"),
)
_RECORDED_NOTICE = (
    "A recorded trace, made with an example template. Press Run for a live one on the model's own."
)
_HOUR_SECONDS = 3600
_DAY_SECONDS = 86400


def parser_page(frame: Frame) -> gr.Blocks:
    """The Parser tab as a page of its own."""
    with _blocks("chat-workbench: parser") as blocks:
        with _page(frame, ("Parser",), "parser-only") as menu, row("panes"):
            parser = ParserTab(frame)
        parser.wire()
        menu.wire()
        frame.wire()
    return blocks


def workbench_page(frame: Frame, services: Services, opened: Trace | None = None) -> gr.Blocks:
    """The whole app. A new workspace has the `opened` trace, or else a recorded one."""
    with _blocks("chat-workbench") as blocks:
        _WorkbenchPage(frame, services, opened).wire()
    return blocks


def _blocks(title: str) -> gr.Blocks:
    return gr.Blocks(
        title=title,
        analytics_enabled=False,
        fill_width=True,
        delete_cache=(_HOUR_SECONDS, _DAY_SECONDS),  # Each hour, delete uploads older than a day.
    )


@contextmanager
def _page(frame: Frame, tab_names: tuple[str, ...], *classes: str) -> Iterator[WorkspaceMenu]:
    """The place below the top bar."""
    if frame.settings.is_shared:
        classes += ("shared",)
    with column(*classes, element_id="frame"):
        frame.build()
        with row(element_id="top") as top_bar:
            component("hostTopBar", element_id="top-bar", tabNames=tab_names)
        yield WorkspaceMenu(frame, top_bar)


class _WorkbenchPage:
    """The tabs, and the events that concern more than one of them."""

    def __init__(self, frame: Frame, services: Services, opened: Trace | None) -> None:
        settings = services.settings
        if opened is None:
            trace = Trace.load(examples.RECORDED_TRACE)
            draft = Draft(trace.model, as_editor_text(examples.WEATHER))
            trace_notice = _RECORDED_NOTICE
        else:
            trace = opened
            draft = Draft.of(opened, settings.models[0])
            trace_notice = ""
        self._frame = frame
        with _page(frame, _TAB_NAMES) as self._menu:
            bar = toolbar("context")
            with row("panes"):
                side = pane("left", "for-request", "request-pane")
                first_draft = replace(draft, model=settings.model or draft.model)
                self._panel = DraftPanel(frame, services, first_draft, bar, side)
                self._build_tabs(trace, draft, trace_notice)
            with bar:
                names = [*examples.EXAMPLES, examples.AGENT_EXAMPLE]
                self._example = drop_down("Load an example", names, None, "example", "far")
            # Of the two tabs that show a trace, the one that was open last.
            self._last_trace_tab = frame.screen_slot("last-trace-tab", "Trace")

    def _build_tabs(self, trace: Trace, made_from: Draft, trace_notice: str) -> None:
        panel = self._panel
        self._parser = ParserTab(self._frame, panel)
        self._trace = TraceTab(panel, self._parser, trace, made_from, trace_notice)
        self._requests = RequestsTab(panel, self._trace)
        self._template = TemplateTab(panel)
        self._tokens = TokensTab(panel)
        self._tabs = (
            self._parser,
            self._trace,
            self._requests,
            self._template,
            self._tokens,
            DiffTab(panel),
            ProfileTab(panel),
            DoctorTab(panel),
            AuditTab(panel),
        )

    def wire(self) -> None:
        """Connect the events. That comes last, since an action is given every tab's fields."""
        for tab in self._tabs:
            tab.wire()
        parser = self._parser
        parser.tab.on([parser.take_button.click], self._take_output, parser.replaced)
        parser.offer_sample(self._template.tab, self._template.report)
        replaced = [*self._trace.replaced, *parser.replaced, *self._tokens.own_fields]
        self._trace.tab.on(
            [self._example.change],  # Not `input`, which also comes when the box loses focus.
            self._load_example,
            [self._example, *replaced, *self._requests.log.outputs],
            more_inputs=[self._example],
        )
        self._menu.wire(self._trace.wait_for_answer)
        self._frame.wire()

    def _load_example(self, action: Action) -> Iterator[Updates]:
        """Show the chosen example, and empty the box so that the same one can be chosen again."""
        name = action[self._example]
        if name is None:  # The box has just been emptied.
            yield {self._trace.tab.status: gr.skip()}
            return
        if name == examples.AGENT_EXAMPLE:
            yield {self._example: None, self._frame.open_tab: "Requests"}
            yield from self._requests.log.show_example(action)
            return
        example = examples.EXAMPLES[name]
        if example.chunks:
            yield {self._example: None, **self._parser.show_example(action, example)}
            return
        model = example.model or self._panel.settings.models[0]
        draft = Draft(model, as_editor_text(example.request), _template_of(example))
        if example.batch:
            yield {self._example: None, **self._tokens.show_ids(action, draft, example.batch)}
            return
        yield {self._example: None, self._frame.open_tab: "Trace"}
        yield from self._trace.inspect(action, draft, f"{name}. {example.hint}")

    def _take_output(self, action: Action) -> Updates:
        """Give the Parser tab the output of the trace, and of its choice, that was seen last."""
        if action[self._last_trace_tab] == "Requests":
            recorded = self._requests.open_trace(action)
            if recorded is not None:
                choice = int(action[self._requests.choice])
                return self._parser.take_output(action, recorded, choice)
        choice = int(action[self._trace.choice])
        return self._parser.take_output(action, self._trace.finished(action), choice)


def _template_of(example: examples.Example) -> TemplateChoice | None:
    if example.template is None:
        return None
    return TemplateChoice(
        name=f"the example's {example.template}.jinja",
        sources={"default": examples.template(example.template)},
        is_example=True,
    )
