"""The Parser tab. It needs no model, so it also runs as an app of its own."""

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial

import gradio as gr

from workbench.core import limits, worker
from workbench.core.errors import WorkbenchError
from workbench.core.isolation import Budget, Cancelled, Workers
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.parsing.parse import parse
from workbench.parsing.replay.check import ReplayCheck, check_parser
from workbench.parsing.replay.compare import compare_parser
from workbench.server import actions
from workbench.server.settings import Settings
from workbench.ui.controls import Download, button, download_button, toolbar, wire_close, wire_stop
from workbench.ui.events import Updates, UserCancellation, Values, notice, on
from workbench.ui.mount import view
from workbench.ui.parser_form import PLAIN_TEXT, ParserForm, ParserInput
from workbench.ui.results import LiveResult
from workbench.ui.scripts import python_box
from workbench.ui.session import Session
from workbench.ui.tasks import Task, in_background
from workbench.ui.workspace import Workspace
from workbench.views.payloads import payload

_PEER_BUDGET = Budget(limits.PARSER_WORK_SECONDS, "The parser")


class ParserTab:
    """The `form`, the parse of what it holds, and above that the last check or comparison.

    Without a workspace there is no model, so ids can't be read.
    """

    def __init__(self, settings: Settings, workspace: Workspace | None = None) -> None:
        self._workspace = workspace
        if workspace is None:
            self._session = gr.State(Session())
            self._workers = Workers()
        else:
            self._session = workspace.session
            self._workers = workspace.services.workers
        self.form = ParserForm(settings)
        self._build()
        self._wire()

    def _build(self) -> None:
        self._check = gr.State(None)
        with toolbar() as self.toolbar:
            self._parse_button = button("Parse", primary=True)
            self._check_button = button("Check every chunking")
            self._stop_button = button("Stop")
        self.status = view("parser-status")
        self._report = view("parser-report", follower_id="parser-view")
        first = self.form.first_input
        self._live = LiveResult("parser-view", payload(parse(first.output), notice=first.notice))
        with self.toolbar:
            hint = "Check every chunking first."
            download_button("Export as pytest", _test_file, self._check, self.status, hint)
        self._code = python_box(first.script("wb.parse"))

    def _wire(self) -> None:
        inputs = {*self.form.inputs, self._session}
        outputs = [*self._live.outputs, self._report, self._code, self._check]
        on_error = self._live.on_error
        if self._workspace is not None:
            inputs |= self._workspace.inputs
            model_changed = self._workspace.model.change
            on([model_changed], self._show_if_ids, inputs, outputs, self.status, on_error=on_error)
        on(
            self.form.changes,
            self._show,
            inputs,
            outputs,
            self.status,
            on_error=on_error,
            trigger_mode="always_last",
        )
        on([self._parse_button.click], self._show_with_peer, inputs, outputs, self.status)
        on([self._check_button.click], self._check_chunkings, inputs, outputs, self.status)
        wire_close(self._report, self.status)
        wire_stop(self._stop_button, self._session, "parser")

    def _read(self, values: Values) -> ParserInput:
        """What the form holds, with the chosen model if the output is ids."""
        given = self.form.read(values)
        if not given.is_ids:
            return given
        if self._workspace is None:
            raise WorkbenchError(
                "Ids need a tokenizer, which this app does not load. Paste the text. "
                f'If this is the text, tick "{PLAIN_TEXT}".'
            )
        return replace(given, model=self._workspace.draft(values).model)

    def _options(self, given: ParserInput) -> Json:
        """The keyword arguments that every function of the parser takes."""
        tokenizer = None
        if self._workspace is not None and given.model is not None:
            tokenizer = self._workspace.tokenizer(given.model)
        return {"thinking": given.thinking, "tools": given.tools, "tokenizer": tokenizer}

    def _run_with_peer(
        self,
        function: Callable[..., Record],
        given: ParserInput,
        options: Json,
        task: Task,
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
                cancel=task.cancel,
            )
        except Cancelled:
            raise UserCancellation("The check was stopped.") from None

    def _show(self, values: Values) -> Updates:
        values[self._session].begin("parser")  # A check under way is of another input.
        given = self._read(values)
        pieces, content = self._workers.run(
            actions.parse_in_pieces,
            given.output,
            given.format,
            self._options(given),
            given.notice,
            budget=Budget(subject="The parser"),
        )
        return {
            **self._live.show(content),
            self._report: "",
            self._check: None,
            self._code: replace(given, output=pieces).script("wb.parse"),
        }

    def _show_if_ids(self, values: Values) -> Updates:
        """Parse again after a change of the model, which matters only to ids."""
        if self._read(values).is_ids:
            return self._show(values)
        return {self.status: gr.skip()}

    def _show_with_peer(self, values: Values) -> Iterator[Updates]:
        """Parse, and then compare with the other parser if the form names one."""
        yield self._show(values)
        given = self._read(values)
        peer = self.form.read_peer(values)
        if peer.parser is None:
            return

        task = values[self._session].begin("parser")
        compare = partial(self._run_with_peer, compare_parser, given, asdict(peer), task)
        running = notice(f"Running {peer.parser}…")
        comparison = yield from in_background(compare, task, self.status, lambda: running)
        yield {
            self._report: payload(comparison, title="Two parsers"),
            self._code: given.script("wb.compare_parser", **asdict(peer)),
        }

    def _check_chunkings(self, values: Values) -> Iterator[Updates]:
        given = self._read(values)
        peer = self.form.read_peer(values)
        task = values[self._session].begin("parser")
        runs_done = 0

        def count_runs(runs: int) -> None:
            nonlocal runs_done
            runs_done = runs

        options = {"progress": worker.report, **asdict(peer)}
        replay = partial(self._run_with_peer, check_parser, given, options, task, count_runs)

        def progress() -> str:
            return notice(f"Replaying: {runs_done:,} runs so far")

        check = yield from in_background(replay, task, self.status, progress)
        yield {
            self._report: payload(check, title="Every chunking"),
            self._check: check,
            self._code: given.script("wb.check_parser", **asdict(peer)),
        }


def _test_file(check: ReplayCheck) -> Download:
    if not check.counterexamples:
        raise WorkbenchError("The check found no difference, so there is no test to export.")
    return Download("test_chunking.py", check.to_pytest())
