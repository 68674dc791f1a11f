"""The Requests tab's other face: the history, or an uploaded log, as conversations."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr

from workbench import examples
from workbench.agents.log import LogOptions
from workbench.agents.prices import read_prices
from workbench.agents.report import Log
from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.isolation import Budget
from workbench.server import actions
from workbench.ui.controls import (
    Download,
    button,
    drop_down,
    pane,
    row,
    text_box,
    toolbar,
    upload_button,
)
from workbench.ui.draft import Draft
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.results import RequestedResult
from workbench.ui.scripts import call, script
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption

_HISTORY = "The history"  # log-step.js knows it by this name.
_AGAIN = "Count again"
_COUNTING = [("Count with the model above", "model"), ("No tokenizer (hosted model)", "text")]
_PRICES_HINT = "optional, as in input=3,cached=0.3,output=15"
_NO_LOG = 'There is no log on screen. Press "Conversations" or "Open a log".'
_UPLOAD_GONE = 'The uploaded log is not stored here. Press "Open a log".'
_BUDGET = Budget(limits.AUDIT_WORK_SECONDS, "The log")

LinkFiles = Callable[[Path], Path]
"""A function that puts a log's files into a folder, and gives the path to read."""


class LogPanel:
    """The controls that make a `Log`, and its view. While that is open, the list is hidden.

    `listed_names` gives the history's entries that match the tab's filters.
    """

    def __init__(
        self, tab: Tab, panel: DraftPanel, listed_names: Callable[[Action], list[str]]
    ) -> None:
        self._tab = tab
        self._panel = panel
        self._frame = panel.frame
        self._listed_names = listed_names
        field = self._frame.field
        with toolbar():
            self._history_button = button("Conversations")
            self._upload = upload_button("Open a log")
            self._counting = field("log_counting", drop_down("Counting", _COUNTING, "model"))
            self._prices = field("log_prices", text_box("Prices per million tokens", _PRICES_HINT))
            self._again_button = button(_AGAIN)
            self._export_button = button("Export the log", "far")
        self.fields = [*panel.model_fields, panel.template_field, self._counting, self._prices]

    def build_view(self) -> None:
        with row("panes", "log-row"), pane("main"):
            self.result = RequestedResult(self._tab, "requests-log", open="recorded")

    def wire(self, opened: gr.Component) -> None:
        """`opened` is the field of the request that is open, which a new log closes."""
        tab = self._tab
        self._opened = opened
        self.outputs = [self.result.field, opened]
        self.result.wire(self.fields)
        tab.on([self._history_button.click], self._show_history, self.outputs)
        tab.on([self._upload.upload], self._show_upload, self.outputs, more_inputs=[self._upload])
        tab.on([self._again_button.click, self._prices.submit], self._show_again, self.outputs)
        tab.share(self._export_button, self._require_log, _log_page)

    def shown_script(self, action: Action) -> str:
        """The code that makes the log on screen, or nothing."""
        try:
            shown = self.result.shown(action)
        except WorkbenchError:  # Drawing it has said so.
            return ""
        return shown.caption.script if shown else ""

    def _require_log(self, action: Action) -> Log:
        return self.result.require(action, Log, _NO_LOG)

    def show_example(self, action: Action) -> Iterator[Updates]:
        """Show the sample run, counted with the model that made it."""
        draft = Draft(examples.AGENT_MODEL, "")
        if self._panel.settings.is_shared and draft.model not in self._panel.settings.models:
            draft = Draft("", "")
        return self._show(action, {"name": examples.AGENT_LOG.name}, draft)

    def _show_history(self, action: Action) -> Iterator[Updates]:
        return self._show(action, {"name": _HISTORY, "is_history": "yes"}, self._draft(action))

    def _show_upload(self, action: Action) -> Iterator[Updates]:
        path = Path(action[self._upload])
        source = {"name": path.name, "upload_id": self._frame.store.add_file(path)}
        return self._show(action, source, self._draft(action))

    def _show_again(self, action: Action) -> Iterator[Updates]:
        shown = self.result.shown(action)
        if shown is None:
            raise WorkbenchError(_NO_LOG)
        return self._show(action, shown.caption.details, self._draft(action))

    def _draft(self, action: Action) -> Draft:
        """What counts the tokens. Without a model, the text is compared."""
        return self._panel.draft(action) if action[self._counting] == "model" else Draft("", "")

    def _show(self, action: Action, source: dict[str, str], draft: Draft) -> Iterator[Updates]:
        prices = action[self._prices].strip() or None
        known_prices = None if prices is None else read_prices(prices)
        link_files = self._linker(action, source)
        yield action.begin()
        template = tokenizer = None
        if draft.model:
            template = yield from self._panel.load_template(action, draft)
            tokenizer = self._panel.tokenizer(draft.model)
        options = LogOptions(name=source["name"], template=template, prices=known_prices)
        workers = self._panel.services.workers
        progress = ["Reading the log…"]

        def count_steps(done: int) -> None:
            if done:
                progress[0] = f"{done:,} steps followed"

        def work() -> Log:
            if template is not None:  # One that never ends should not get the log's larger budget.
                workers.run(actions.try_template, template, budget=Budget(subject="The template"))
            with TemporaryDirectory(dir=self._frame.store.made_folder()) as folder:
                return workers.run(
                    actions.follow_log,
                    link_files(Path(folder)),
                    tokenizer,
                    options,
                    budget=_BUDGET,
                    cancel=action.task.cancel,
                    on_progress=count_steps,
                )

        log = yield from action.wait_for(work, lambda: notice(progress[0]))
        caption = Caption(
            title="Conversations",
            notice=draft.template_notice,
            script=self._script(source, draft, prices),
            button=_AGAIN,
            made_from=self.result.made_from(action, self.fields),
            details=source,
        )
        yield {**self.result.show(action, log, caption), self._opened: ""}

    def _linker(self, action: Action, source: dict[str, str]) -> LinkFiles:
        """Files are linked, so that messages have their names and none vanishes meanwhile."""
        if "is_history" in source:
            names = self._listed_names(action)
            if not names:
                raise WorkbenchError(
                    'No request is listed. Point your agent at the app, or press "Open a log".'
                )
            return lambda folder: self._panel.services.history.link_into(folder, names)
        if "upload_id" not in source:
            return lambda _folder: examples.AGENT_LOG
        stored = self._frame.store.content(source["upload_id"], _UPLOAD_GONE)

        def link_upload(folder: Path) -> Path:
            link = folder / Path(source["name"]).name
            link.hardlink_to(stored)
            return link

        return link_upload

    def _script(self, source: dict[str, str], draft: Draft, prices: str | None) -> str:
        location = source["name"]
        if "is_history" in source:
            is_shared = self._panel.settings.is_shared
            location = "history" if is_shared else str(self._panel.services.history.folder)
        if not draft.model:
            return script(call("wb.trace_log", repr(location), prices=prices))
        line = call("wb.trace_log", repr(location), "model", "template=template", prices=prices)
        return self._panel.script(draft, line, with_request=False)


def _log_page(log: Log) -> Download:
    return Download("log.html", log.to_html())
