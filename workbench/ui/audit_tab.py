"""The Audit tab."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.auditing.running import audit
from workbench.core.files import parse_integers
from workbench.examples import SAMPLE_DATASET
from workbench.ui.components import Updates, download_button, in_background, notice, on, python_box, view
from workbench.ui.session import Shared
from workbench.views.payloads import payload


class AuditTab:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._audit, self._rows = shared, gr.State(None), gr.State(None)
        with gr.Row(equal_height=True):
            self._file = gr.File(label="Dataset: JSONL, JSON, gzip or Parquet", height=160, scale=2)
            with gr.Column(scale=2):
                self._path = gr.Textbox("", label="Or its path", visible=not shared.settings.is_shared)
                self._length = gr.Textbox("", label="Max length, in tokens", placeholder="no limit")
        with gr.Row() as buttons:
            run, stop = gr.Button("Audit", variant="primary", size="sm"), gr.Button("Stop", size="sm")
        self.status = view("audit-status")
        self._view = view("audit-view", notice("With no dataset, Audit checks a small sample that has planted faults."))
        with buttons:
            download_button(
                "Rows as CSV",
                lambda path: ("rows.csv", Path(path.name, "rows.csv").read_bytes().decode()),
                self._rows,
                self.status,
            )
        self._row, self._code = view("audit-row"), python_box()
        outputs = [self._audit, self._rows, self._view, self._row, self._code]
        on([run.click], self._run, {*shared.inputs, self._file, self._path, self._length}, outputs, self.status)
        on([stop.click], lambda values: values[shared.session].stop("audit") or {}, {shared.session}, [], self.status)
        on([self._view.input], self._open, {self._audit}, [self._row], self.status)

    def _run(self, values: Updates) -> Iterator[Updates]:
        shared, path = self._shared, values[self._path].strip()
        if path:
            shared.settings.require_local("Reading a path")
        dataset = Path(path or values[self._file] or SAMPLE_DATASET)
        length = next(iter(parse_integers(values[self._length], "Max length")), None)
        cancel, done, folder = values[shared.session].begin("audit"), [0], tempfile.TemporaryDirectory()
        yield from shared.loading(values, self.status)
        template, vocabulary = shared.text_parts(values)
        options: dict[str, Any] = {"output": Path(folder.name, "rows.csv"), "cancel": cancel, "max_length": length}
        result = yield from in_background(
            lambda: audit(
                dataset, vocabulary, template=template, progress=lambda rows, _: done.append(rows), **options
            ),
            cancel,
            lambda: {self.status: notice(f"{done[-1]:,} rows checked")},
        )
        code = shared.python(
            values, f"wb.audit({path or dataset.name!r}, model, template=template, max_length={length})", request=False
        )
        yield {
            self._audit: result,
            self._rows: folder,
            self._view: payload(result, notice=shared.template_notice(values)),
            self._row: "",
            self._code: code,
        }

    def _open(self, values: Updates, event: gr.EventData) -> Updates:
        return {self._row: payload(values[self._audit].trace(int(event.value)), notice=f"Row {event.value}")}
