"""The Audit tab: every row of a dataset, checked with the draft's model and template."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from workbench.auditing.report import Audit
from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.isolation import Budget
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.scoring.ranking import Ranking
from workbench.server import actions
from workbench.ui.audit_form import AuditForm
from workbench.ui.audit_job import AuditJob, dataset_of, scratch_folder
from workbench.ui.controls import (
    Download,
    binary_file,
    button,
    drop_down,
    number_box,
    pane,
    text_box,
    toolbar,
    upload_button,
)
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.mount import component, slot
from workbench.ui.ranking import rank_dataset, score_ranked_row
from workbench.ui.results import RequestedResult
from workbench.ui.scripts import call
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption

_EMPTY = "Upload JSONL, JSON, CSV, TSV or Parquet. With no dataset, Audit checks a faulty sample."
_NO_AUDIT = "There is no audit yet. Press Audit."
_ROWS_FILE = "rows.csv"
_ROWS_BUDGET = Budget(limits.AUDIT_WORK_SECONDS, "The audit")


class AuditTab:
    """The dataset's form, the last audit, and below it the row that was opened."""

    def __init__(self, panel: DraftPanel) -> None:
        self._panel = panel
        self._frame = panel.frame
        keep = self._frame.field
        self.tab = Tab(self._frame, "Audit", "Audit", "template", "protocol")
        with self.tab.toolbar:
            self._rank_button = button("Rank by loss")
            self._row_number = number_box("Row", 1)
            self._side = drop_down("Of a pair", ["chosen", "rejected"], "chosen", "labelled")
            self._open_button = button("Open the row")
            self._kept_button = button("Kept rows", "far")
            self._dropped_button = button("Dropped rows")
            self._csv_button = button("Rows as CSV")
        with self.tab.body():
            with toolbar() as dataset_row:
                self._upload = upload_button("Upload a dataset")
                component("hostUploadChip", element_id="dataset-chip")
                self._dataset = keep("dataset", slot("dataset"), is_local=True)
                path_box = text_box("Or its path", "a file, folder, glob or Hub id", "local-only")
                self._path = keep("dataset_path", path_box)
            self._form = AuditForm(self._frame, dataset_row)
            with pane("main"):
                self._result = RequestedResult(self.tab, "audit-view", hint=_EMPTY)
            with pane("bottom"):
                self._row = RequestedResult(self.tab, "audit-row")
        own_fields = [self._dataset, self._path, *self._form.fields]
        self._fields = [*panel.model_fields, panel.template_field, panel.protocol, *own_fields]

    def wire(self) -> None:
        tab = self.tab
        result = self._result
        result.wire(self._fields)
        self._row.wire([])
        tab.follow(self._fields, result.check, [result.banner], more_inputs=[result.field])
        tab.on([tab.primary_button.click], self._run, [result.field, self._row.field])
        tab.on([self._rank_button.click], self._rank, [result.field, self._row.field])
        replaced = self._frame.replacing(self._dataset, self._path)
        tab.on([self._upload.upload], self._keep_upload, replaced, more_inputs=[self._upload])
        tab.on(
            [result.view.input],
            self._open_clicked_row,
            [self._row.field, self._row_number],
            more_inputs=[self._side],
        )
        tab.on(
            [self._open_button.click, self._row_number.submit],
            lambda action: self._open_row(action, action[self._row_number] or 0),
            [self._row.field],
            more_inputs=[self._row_number, self._side],
        )
        tab.download(self._csv_button, self._rows_file)
        tab.download(self._kept_button, partial(self._sorted_file, "keep"))
        tab.download(self._dropped_button, partial(self._sorted_file, "drop"))

    def _keep_upload(self, action: Action) -> Updates:
        path = Path(action[self._upload])
        upload = json.dumps({"name": path.name, "id": self._frame.store.add_file(path)})
        return self._frame.replace(action, {self._dataset: upload, self._path: ""})

    def _read_form(self, action: Action) -> AuditJob:
        draft = self._panel.draft(action)
        path = action[self._path].strip()
        upload = json.loads(action[self._dataset] or "{}")
        if path and upload:
            raise WorkbenchError("There is both an uploaded file and a path. Clear one of them.")
        return AuditJob(
            path=path,
            upload_id=upload.get("id", ""),
            upload_name=upload.get("name", ""),
            max_length=self._form.max_length(action),
            model=draft.model,
            template_choice=draft.template_choice,
            protocol=draft.protocol,
            options=self._form.options(action),
        )

    def _options(self, job: AuditJob) -> Json:
        template = self._panel.template_if_any(job.draft)
        return {"template": template, **job.arguments}

    def _run(self, action: Action) -> Iterator[Updates]:
        job = self._read_form(action)
        self._refuse_sample_in_place_of_own(action, job)
        yield action.begin()
        template = yield from action.load(lambda: self._panel.template_if_any(job.draft), job.model)
        workers = self._panel.services.workers
        rows_done = 0

        def count_rows(done: int) -> bool:
            nonlocal rows_done
            rows_done = done
            return action.task.cancel.is_set()

        def work() -> tuple[Audit, dict[str, str]]:
            # A template that never ends on any chat should not use up the rows' larger budget.
            if template is not None:
                workers.run(actions.try_template, template, budget=Budget(subject="The template"))
            with dataset_of(job, self._frame) as dataset, scratch_folder(self._frame) as outputs:
                rows_file = Path(outputs, _ROWS_FILE)
                report = workers.run(
                    actions.audit_dataset,
                    dataset,
                    self._panel.tokenizer(job.model),
                    {**self._options(job), "output": rows_file},
                    Path(outputs),
                    budget=_ROWS_BUDGET,
                    on_progress=count_rows,
                )
                stored = {"rows_id": self._frame.store.add_file(rows_file)}
                for option in ("keep", "drop") if report.sorted else ():
                    path = Path(outputs, getattr(report.sorted, option))
                    if path.stat().st_size <= limits.FILE_BYTES:
                        stored[f"{option}_id"] = self._frame.store.add_file(path)
                return replace(report, source=job.name), stored

        def progress() -> str:
            return notice(f"{rows_done:,} rows checked")

        record, stored = yield from action.wait_for(work, progress)
        files = {"keep": record.sorted.keep, "drop": record.sorted.drop} if record.sorted else {}
        caption = Caption(
            notice=job.draft.template_notice,
            script=self._script(job, "", **files),
            button="Audit",
            made_from=self._result.made_from(action, self._fields),
            details={"job": job.to_json(), **stored},
        )
        yield {**self._result.show(action, record, caption), self._row.field: ""}

    def _rank(self, action: Action) -> Iterator[Updates]:
        job = self._read_form(action)
        self._refuse_sample_in_place_of_own(action, job)
        yield action.begin()
        ranking, caption = yield from rank_dataset(action, self._panel, job)
        caption = replace(caption, made_from=self._result.made_from(action, self._fields))
        yield {**self._result.show(action, ranking, caption), self._row.field: ""}

    def _refuse_sample_in_place_of_own(self, action: Action, job: AuditJob) -> None:
        """A workspace's file has an audit but not its dataset. The sample must not replace it."""
        if job.path or job.upload_id:
            return
        try:
            earlier = self._shown_job(action)
        except WorkbenchError:  # There is no audit to lose.
            return
        if earlier.path or earlier.upload_id:
            raise WorkbenchError(
                f"This audit is of {earlier.name}, which is no longer chosen. "
                "Upload it again, or give its path."
            )

    def _script(self, job: AuditJob, ending: str = "", **files: str | None) -> str:
        line = call(
            "wb.audit", repr(job.name), "model", "template=template", **job.arguments, **files
        )
        return self._panel.script(
            job.draft, line + ending, with_request=False, needs_template=False
        )

    def _details(self, action: Action) -> dict[str, str]:
        shown = self._result.shown(action)
        if shown is None:
            raise WorkbenchError(_NO_AUDIT)
        return shown.caption.details

    def _shown_job(self, action: Action) -> AuditJob:
        return AuditJob.from_dict(json.loads(self._details(action)["job"]))

    def _open_clicked_row(self, action: Action) -> Iterator[Updates]:
        line = int(action.event.value)
        yield {self._row_number: line}
        yield from self._open_row(action, line)

    def _open_row(self, action: Action, line: int) -> Iterator[Updates]:
        """Show a row of the audit on screen, as that audit saw it."""
        job = self._shown_job(action)
        side = "rejected" if action[self._side] == "rejected" else None
        shown = self._result.shown(action)
        if shown is not None and isinstance(shown.record, Ranking):
            yield action.begin()
            scores, caption = yield from score_ranked_row(action, self._panel, job, line)
            yield self._row.show(action, scores, caption)
            return
        report = self._result.require(action, Audit, _NO_AUDIT)
        wanted = actions.WantedRow(line, side, _may_repeat(report, line))

        def work() -> Record:
            with dataset_of(job, self._frame) as dataset:
                return self._panel.services.workers.run(
                    actions.audited_row,
                    dataset,
                    self._panel.tokenizer(job.model),
                    self._options(job),
                    wanted,
                    budget=_ROWS_BUDGET,
                    cancel=action.task.cancel,
                )

        action.begin_unseen()
        record = yield from action.wait_for(work, lambda: notice(f"Opening row {line:,}…"))
        ending = (
            ""
            if isinstance(record, actions.UnreadableRow)
            else call(".trace", str(line), side=side)
        )
        caption = Caption(title=f"Row {line}", script=self._script(job, ending))
        yield self._row.show(action, record, caption)

    def _rows_file(self, action: Action) -> Download:
        gone = "This audit's rows are not stored here. Press Audit."
        path = self._frame.store.content(self._details(action).get("rows_id", ""), gone)
        return Download(_ROWS_FILE, path.read_bytes().decode())

    def _sorted_file(self, option: str, action: Action) -> Download:
        """The file of the kept or of the dropped rows, as the audit on screen wrote it."""
        report = self._result.require(action, Audit, _NO_AUDIT)
        if not report.complete:
            raise WorkbenchError(
                "This audit was stopped early, so its files would lack rows. Press Audit."
            )
        gone = (
            f"These rows are not stored here. Press Audit, or for over "
            f"{limits.FILE_BYTES // limits.MB} MB of them, run The same in Python."
        )
        path = self._frame.store.content(self._details(action).get(f"{option}_id", ""), gone)
        return binary_file(getattr(report.sorted, option), path.read_bytes())


def _may_repeat(report: Audit, line: int) -> bool:
    """Whether a row is listed as a duplicate, or lies past the last of them that is listed."""
    for cause in report.findings:
        if cause.code == "duplicate-row":
            return line in cause.lines or (
                cause.count > len(cause.lines) and line > cause.lines[-1]
            )
    return False
