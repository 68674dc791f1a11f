"""The Audit tab."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.auditing.audit import audit
from workbench.auditing.report import Audit
from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_integers
from workbench.examples import SAMPLE_DATASET
from workbench.ui.controls import button, closable, download_button, python_box, stops, toolbar
from workbench.ui.events import Updates, in_background, notice, on
from workbench.ui.mount import view
from workbench.ui.results import WITHOUT_REQUEST, ResultPane
from workbench.ui.shared import Shared
from workbench.views.payloads import payload

_EMPTY = "With no dataset, Audit checks a small sample that has planted faults."
_ROWS = "rows.csv"


class AuditTab:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._audit, self._folder = shared, gr.State(None), gr.State(None)
        with gr.Row(equal_height=True):
            self._file = gr.File(label="Dataset: JSONL, JSON, gzip or Parquet", height=160, scale=2)
            with gr.Column(scale=2):
                self._path = gr.Textbox(
                    "", label="Or its path", visible=not shared.settings.is_shared
                )
                self._length = gr.Textbox("", label="Max length, in tokens", placeholder="no limit")
        with toolbar() as buttons:
            run, stop = button("Audit", primary=True), button("Stop")
        self.status = view("audit-status")
        self.result = ResultPane(
            shared, "audit-view", notice(_EMPTY), settings=[self._file, self._path, self._length]
        )
        with buttons:
            download_button("Rows as CSV", _rows, self._folder, self.status, "Press Audit.")
        self._row, self._code = view("audit-row"), python_box()
        outputs = [self._audit, self._folder, *self.result.outputs, self._row, self._code]
        on([run.click], self._run, self.result.inputs, outputs, self.status)
        on([self.result.view.input], self._open, {self._audit}, [self._row], self.status)
        closable(self._row, self.status)
        stops(stop, shared.session, "audit")

    def _dataset(self, values: Updates) -> Path:
        path, upload = values[self._path].strip(), values[self._file]
        if path:
            self._shared.settings.require_local("Reading a path")
        if path and upload:
            raise WorkbenchError("There is both an uploaded file and a path. Clear one of them.")
        return Path(path or upload or SAMPLE_DATASET)

    def _run(self, values: Updates) -> Iterator[Updates]:
        shared, draft, dataset = self._shared, self._shared.draft(values), self._dataset(values)
        lengths = parse_integers(
            values[self._length].replace(",", ""), "Max length"
        )  # 4,096 is one number.
        if lengths[1:]:
            raise WorkbenchError("Max length should be one whole number, such as 4096.")
        length = lengths[0] if lengths else None
        template, vocabulary = yield from shared.loading(values, "audit", self.status)
        task, folder, done = values[shared.session].begin("audit"), tempfile.TemporaryDirectory(), 0

        def count(rows: int, total: None) -> None:
            nonlocal done
            done = rows

        def work() -> Audit:
            hooks: dict[str, Any] = {
                "output": Path(folder.name, _ROWS),
                "progress": count,
                "cancel": task.cancel,
            }
            return audit(dataset, vocabulary, template=template, max_length=length, **hooks)

        result = yield from in_background(
            work, task, self.status, lambda: notice(f"{done:,} rows checked")
        )
        name = dataset.name if values[self._file] else str(dataset)
        call = f"wb.audit({name!r}, model, template=template, max_length={length})"
        yield {
            self._audit: result,
            self._folder: folder,
            **self.result.show(
                payload(result, notice=draft.template_notice),
                draft,
                "Audit",
                WITHOUT_REQUEST,
                values,
            ),
            self._row: "",
            self._code: shared.python(draft, call, request=False),
        }

    def _open(self, values: Updates, event: gr.EventData) -> Updates:
        return {
            self._row: payload(
                values[self._audit].trace(int(event.value)), title=f"Row {event.value}"
            )
        }


def _rows(folder: tempfile.TemporaryDirectory[str]) -> tuple[str, str]:
    return _ROWS, Path(folder.name, _ROWS).read_bytes().decode()
