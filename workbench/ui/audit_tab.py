"""The Audit tab: every row of a dataset, checked with the draft's model and template."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import gradio as gr

from workbench.auditing.report import Audit
from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_integers
from workbench.core.isolation import Budget
from workbench.examples import SAMPLE_DATASET
from workbench.server import actions
from workbench.ui.controls import Download, button, download_button, toolbar, wire_close, wire_stop
from workbench.ui.draft import Draft
from workbench.ui.events import Updates, Values, notice, on
from workbench.ui.mount import view
from workbench.ui.results import RequestedResult
from workbench.ui.scripts import call, python_box
from workbench.ui.tasks import in_background
from workbench.ui.workspace import Workspace
from workbench.views.payloads import payload

_EMPTY = "With no dataset, Audit checks a small sample that has planted faults."
_ROWS_FILE = "rows.csv"
_ROWS_BUDGET = Budget(limits.AUDIT_WORK_SECONDS, "The audit")
_DEPENDS_ON = ("protocol", "model", "template")


class AuditTab:
    """The dataset's form, the last audit as `result`, and the trace of a row that was opened."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._build()
        self._wire()

    def _build(self) -> None:
        self._audited = gr.State(None)  # The dataset, tokenizer and options of the last audit.
        self._rows_folder = gr.State(None)  # It is deleted when the state lets go of it.
        form = self._build_form()
        with toolbar() as buttons:
            self._run_button = button("Audit", primary=True)
            self._stop_button = button("Stop")
        self.status = view("audit-status")
        self.result = RequestedResult(self._workspace, "audit-view", notice(_EMPTY), options=form)
        with buttons:
            hint = "Press Audit."
            download_button("Rows as CSV", _rows_file, self._rows_folder, self.status, hint)
        self._row = view("audit-row")
        self._code = python_box()

    def _build_form(self) -> list[gr.Component]:
        is_local = not self._workspace.settings.is_shared
        with gr.Row(equal_height=True):
            self._file = gr.File(label="Dataset: JSONL, JSON, gzip or Parquet", height=160, scale=2)
            with gr.Column(scale=2):
                self._path = gr.Textbox("", label="Or its path", visible=is_local)
                self._length = gr.Textbox("", label="Max length, in tokens", placeholder="no limit")
        return [self._file, self._path, self._length]

    def _wire(self) -> None:
        outputs = [self._audited, self._rows_folder, *self.result.outputs, self._row, self._code]
        on([self._run_button.click], self._run, self.result.inputs, outputs, self.status)
        on([self.result.view.input], self._open_row, {self._audited}, [self._row], self.status)
        wire_close(self._row, self.status)
        wire_stop(self._stop_button, self._workspace.session, "audit")

    def _dataset(self, values: Values) -> Path:
        path = values[self._path].strip()
        upload = values[self._file]
        if path:
            self._workspace.settings.require_local("Reading a path")
        if path and upload:
            raise WorkbenchError("There is both an uploaded file and a path. Clear one of them.")
        return Path(path or upload or SAMPLE_DATASET)

    def _max_length(self, values: Values) -> int | None:
        text = values[self._length].replace(",", "")  # 4,096 is one number.
        numbers = parse_integers(text, "Max length")
        if not numbers:
            return None
        if len(numbers) > 1:
            raise WorkbenchError("Max length should be one whole number, such as 4096.")
        return numbers[0]

    def _run(self, values: Values) -> Iterator[Updates]:
        workspace = self._workspace
        draft = workspace.draft(values)
        dataset = self._dataset(values)
        max_length = self._max_length(values)
        yield from workspace.load_assets(values, "audit", self.status)
        task = values[workspace.session].begin("audit")
        rows_folder = TemporaryDirectory()
        rows_done = 0

        tokenizer = workspace.tokenizer(draft.model)
        template = workspace.template(draft)
        options = {"template": template, "protocol": draft.protocol, "max_length": max_length}

        def count_rows(done: int) -> bool:
            nonlocal rows_done
            rows_done = done
            return bool(task.cancel.is_set())

        def work() -> Audit:
            workers = workspace.services.workers
            # A template that never ends on any chat should not use up the rows' larger budget.
            workers.run(actions.try_template, template, budget=Budget(subject="The template"))
            return workers.run(
                actions.audit_dataset,
                dataset,
                tokenizer,
                {**options, "output": Path(rows_folder.name, _ROWS_FILE)},
                budget=_ROWS_BUDGET,
                on_progress=count_rows,
            )

        def progress() -> str:
            return notice(f"{rows_done:,} rows checked")

        record = yield from in_background(work, task, self.status, progress)
        content = payload(record, notice=draft.template_notice)
        shown = self.result.show(
            content, draft, button="Audit", depends_on=_DEPENDS_ON, options_in=values
        )
        yield {
            self._audited: (dataset, tokenizer, options),
            self._rows_folder: rows_folder,
            **shown,
            self._row: "",
            self._code: self._script(values, draft),
        }

    def _script(self, values: Values, draft: Draft) -> str:
        dataset = self._dataset(values)
        if values[self._file]:  # The user knows an upload by its name, not by Gradio's copy.
            dataset = Path(dataset.name)
        line = call(
            "wb.audit",
            repr(str(dataset)),
            "model",
            "template=template",
            protocol=draft.protocol,
            max_length=self._max_length(values),
        )
        return self._workspace.script(draft, line, with_request=False)

    def _open_row(self, values: Values, event: gr.EventData) -> Updates:
        content = self._workspace.services.workers.run(
            actions.audited_row, *values[self._audited], int(event.value), budget=_ROWS_BUDGET
        )
        return {self._row: content}


def _rows_file(folder: TemporaryDirectory[str]) -> Download:
    return Download(_ROWS_FILE, Path(folder.name, _ROWS_FILE).read_bytes().decode())
