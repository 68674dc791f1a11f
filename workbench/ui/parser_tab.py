"""The Parser tab. It needs no model, so it also runs as an app of its own."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path

from workbench import examples
from workbench.core import limits, worker
from workbench.core.errors import FormatError, WorkbenchError
from workbench.core.isolation import Budget, Cancelled, Workers
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.parsing.formats.find import FoundFormat
from workbench.parsing.formats.names import format_names
from workbench.parsing.formats.spec import Format
from workbench.parsing.parse import parse
from workbench.parsing.replay.check import ReplayCheck, check_parser
from workbench.parsing.replay.compare import compare_parser
from workbench.server import actions
from workbench.server.wording import in_page_words
from workbench.templates.template import Template
from workbench.tracing.trace import Trace
from workbench.ui.controls import Download, button, check_box, column, pane, row, upload_button
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.format_search import FIND_FORMAT, FOUND_TITLE, search_format
from workbench.ui.frame import Frame
from workbench.ui.parser_form import PLAIN_TEXT, ParserForm, ParserInput
from workbench.ui.results import LiveResult, RequestedResult, join_notices
from workbench.ui.scripts import call, script
from workbench.ui.tab import Tab
from workbench.ui.tasks import UserCancellation
from workbench.ui.workspace import Caption
from workbench.views.payloads import payload

_PEER_BUDGET = Budget(limits.PARSER_WORK_SECONDS, "The parser")
_CHECK = "Check every chunking"


class ParserTab:
    """The `form`, the parse of what it holds, and below that the last check or comparison.

    Without a `panel` there is no model, so ids can't be read, and there is no trace to take from.
    A format is then found from a template's file.
    """

    def __init__(self, frame: Frame, panel: DraftPanel | None = None) -> None:
        self._frame = frame
        self._panel = panel
        self._workers = Workers() if panel is None else panel.services.workers
        self.tab = Tab(frame, "Parser", "Parse", "template")
        with self.tab.toolbar:
            self._find_button = button(FIND_FORMAT, "with-models")
            if panel is None:
                self._template_upload = upload_button("Find a template's format")
            self._check_button = button(_CHECK)
            self.take_button = button("Take the trace's output", "with-models")
            self._export_button = button("Export as pytest", "far")
        with self.tab.body(), row("panes"):
            with pane("left", "form-pane"):
                self.form = ParserForm(frame)
            with column("panes"):
                self._build_views()
        with self.form.options:
            use_for_run = check_box("Use for Run", False, "with-models")
            self.use_for_run = frame.field("is_format_for_run", use_for_run)
        self.run_format_fields = [self.use_for_run, *self.form.format_fields]
        self.replaced = frame.replacing(*self.form.fields)

    def _build_views(self) -> None:
        first = self.form.first_input
        content = payload(in_page_words(parse(first.output)), notice=first.notice)
        with pane("main"):
            self._live = LiveResult("parser-view", content)
        with pane("bottom"):
            self._report = RequestedResult(self.tab, "parser-report", follower_id="parser-view")

    def wire(self) -> None:
        tab = self.tab
        self.form.wire(tab)
        followed = list(self.form.fields)
        if self._panel is not None:
            followed += self._panel.model_fields
        # Only a found format depends on the template.
        depends_on = followed if self._panel is None else [*followed, self._panel.template_field]
        self._report.wire(depends_on)
        shown = [*self._live.outputs, self._report.banner, self.form.format_error, tab.code]
        on_error = self._live.on_error
        more_inputs = [self._report.field]
        tab.follow(depends_on, self._show, shown, more_inputs=more_inputs, on_error=on_error)
        tab.on([tab.primary_button.click], self._show_with_peer, [*shown, self._report.field])
        tab.on([self._check_button.click], self._check_chunkings, [self._report.field])
        tab.download(self._export_button, self._test_file)
        found = [*self.replaced, self._report.field]
        if self._panel is None:
            upload = self._template_upload
            tab.on([upload.upload], self._find_in_file, found, more_inputs=[upload])
        else:
            tab.on([self._find_button.click], partial(self._find_format, self._panel), found)
        self.offer_sample(tab, self._report)

    def offer_sample(self, tab: Tab, report: RequestedResult) -> None:
        """Have the button in a found format's view, in any tab, put its sample in the form."""

        def show_sample(action: Action) -> Updates:
            if action.event.action != "sample":  # The report may be another, with its own actions.
                return {}
            found = report.require(action, FoundFormat, f'Press "{FIND_FORMAT}" first.')
            changes = self.form.with_sample(found)
            return {**self._frame.replace(action, changes), self._frame.open_tab: "Parser"}

        tab.on([report.view.input], show_sample, self.replaced)

    def format_for_run(self, action: Action) -> Format | None:
        """The form's format, if the user wants it for the Trace tab's runs."""
        if not action[self.use_for_run]:
            return None
        return self.form.read_format(action)

    def show_example(self, action: Action, example: examples.Example) -> Updates:
        filled = self.form.filled(example.chunks, example.format)
        return {**self._frame.replace(action, filled), self._frame.open_tab: "Parser"}

    def take_output(self, action: Action, trace: Trace, choice: int) -> Updates:
        """Put the output of one of a trace's choices in the form."""
        if not trace.choices:
            raise WorkbenchError("The trace has no output yet. Press Run in the Trace tab first.")
        parsed = trace.choices[choice].parse
        chunks = [step.text for step in parsed.steps if step.text]
        filled = self.form.filled(chunks, parsed.format, parsed.thinking, trace.request.tools)
        if parsed.format_toml:
            filled |= self.form.with_toml(parsed.format_toml)
        elif parsed.format not in format_names() and action[self.use_for_run]:
            filled |= self.form.with_toml(None)  # An older trace does not carry its format.
        return self._frame.replace(action, filled)

    def _find_format(self, panel: DraftPanel, action: Action) -> Iterator[Updates]:
        found, shown = yield from search_format(action, panel, self._report)
        yield shown | self._frame.replace(action, self.form.with_found(action, found))

    def _find_in_file(self, action: Action) -> Iterator[Updates]:
        path = Path(action[self._template_upload])
        template = Template.load(path)
        template.name = path.name  # Not its place among the uploads.
        yield action.begin()
        budget = Budget(subject="The template")
        work = partial(self._workers.run, actions.format_of, template, budget=budget)
        found = yield from action.wait_for(work, lambda: notice("Finding the format…"))
        code = script(call("wb.find_format", repr(path.name), response_template=True))
        shown = self._report.show(action, found, Caption(title=FOUND_TITLE, script=code))
        yield shown | self._frame.replace(action, self.form.with_found(action, found))

    def _read(self, action: Action) -> ParserInput:
        """What the form holds, with the chosen model if the output is ids."""
        given = self.form.read(action)
        if not given.is_ids:
            return given
        if self._panel is None:
            raise WorkbenchError(
                "Ids need a tokenizer, which this app does not load. Paste the text. "
                f'If this is the text, tick "{PLAIN_TEXT}".'
            )
        return replace(given, model=self._panel.model_name(action))

    def _options(self, given: ParserInput) -> Json:
        """The keyword arguments that every function of the parser takes."""
        tokenizer = None
        if self._panel is not None and given.model is not None:
            tokenizer = self._panel.tokenizer(given.model)
        return {"thinking": given.thinking, "tools": given.tools, "tokenizer": tokenizer}

    def _run_with_peer(
        self,
        action: Action,
        function: Callable[..., Record],
        given: ParserInput,
        options: Json,
        on_progress: Callable[[int], None] | None = None,
    ) -> Record:
        """Call a function of the output and its format in a worker, which Stop kills."""
        try:
            return self._workers.run(
                actions.call,
                function,
                (given.output, given.format),
                self._options(given) | options,
                budget=_PEER_BUDGET,
                on_progress=on_progress,
                cancel=action.task.cancel,
            )
        except Cancelled:
            raise UserCancellation("The check was stopped.") from None

    def _show(self, action: Action) -> Iterator[Updates]:
        try:
            given = self._read(action)
        except FormatError as error:
            yield {self.form.format_error: str(error)}
            raise
        pieces, content = self._workers.run(
            actions.parse_in_pieces,
            given.output,
            given.format,
            self._options(given) | {"served": given.served},
            join_notices(_example_hint(given), given.notice),
            budget=Budget(subject="The parser"),
        )
        yield {
            **self._live.show(content),
            **self._report.check(action),
            self.form.format_error: "",
            self.tab.code: replace(given, output=pieces).script("wb.parse", served=given.served),
        }

    def _caption(self, action: Action, title: str, code: str, button_label: str) -> Caption:
        made_from = self._report.made_from(action, self.form.fields)
        return Caption(title=title, script=code, button=button_label, made_from=made_from)

    def _show_with_peer(self, action: Action) -> Iterator[Updates]:
        """Parse, and then compare with the other parser if the form names one."""
        yield action.begin()
        yield from self._show(action)
        given = self._read(action)
        peer = self.form.read_peer(action)
        if peer.parser is None:
            return
        compare = partial(self._run_with_peer, action, compare_parser, given, asdict(peer))
        comparison = yield from action.wait_for(compare, lambda: notice(f"Running {peer.parser}…"))
        code = given.script("wb.compare_parser", **asdict(peer))
        caption = self._caption(action, "Two parsers", code, "Parse")
        yield self._report.show(action, comparison, caption)

    def _check_chunkings(self, action: Action) -> Iterator[Updates]:
        given = self._read(action)
        peer = self.form.read_peer(action)
        yield action.begin()
        runs_done = 0

        def count_runs(runs: int) -> None:
            nonlocal runs_done
            runs_done = runs

        def progress() -> str:
            return notice(f"Replaying: {runs_done:,} runs so far")

        options = {"progress": worker.report, **asdict(peer)}
        replay = partial(self._run_with_peer, action, check_parser, given, options, count_runs)
        check = yield from action.wait_for(replay, progress)
        code = given.script("wb.check_parser", **asdict(peer))
        caption = self._caption(action, "Every chunking", code, f'"{_CHECK}"')
        yield self._report.show(action, check, caption)

    def _test_file(self, action: Action) -> Download:
        hint = f'There is nothing to save yet. Press "{_CHECK}" first.'
        check = self._report.require(action, ReplayCheck, hint)
        if not check.counterexamples:
            raise WorkbenchError("The check found no difference, so there is no test to export.")
        return Download("test_chunking.py", check.to_pytest())


def _example_hint(given: ParserInput) -> str | None:
    """What to look at, while the form holds one of the examples."""
    for example in examples.EXAMPLES.values():
        if example.chunks and example.chunks == given.output:
            return example.hint
    return None
