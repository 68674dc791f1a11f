"""The Profile tab."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.profiling.profile import profile
from workbench.profiling.report import Profile
from workbench.profiling.sweep import parse_axes, sweep
from workbench.ui.controls import button, closable, download_button, python_box, stops, toolbar
from workbench.ui.events import Updates, in_background, notice, on
from workbench.ui.mount import view
from workbench.ui.progress import loading_progress
from workbench.ui.results import EVERYTHING, ResultPane
from workbench.ui.shared import Shared, script
from workbench.views.payloads import payload

_EMPTY = "Press Profile to time the request on the model. The prefix cache is off for it."
_OPERATOR_AXES = {"compile", "threads", "dtype", "attention"}


class ProfileTab:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._record = shared, gr.State(None)
        controls = self._form()
        with toolbar() as buttons:
            run, stop = button("Profile", primary=True), button("Stop")
            self._saved = gr.UploadButton(
                "Compare with a saved one", file_types=[".json"], size="sm"
            )
        self.status, self._report = view("profile-status"), view("profile-report")
        self.result = ResultPane(shared, "profile-view", notice(_EMPTY), settings=controls)
        with buttons:
            for label, make in _EXPORTS.items():
                download_button(label, make, self._record, self.status, "Press Profile.")
        self._code = python_box()
        outputs = [self._record, *self.result.outputs, self._report, self._code]
        on([run.click], self._run, self.result.inputs, outputs, self.status)
        on([self._saved.upload], self._compare, {self._saved, self._record}, outputs, self.status)
        closable(self._report, self.status)
        stops(stop, shared.session, "profile")

    def _form(self) -> list[Any]:
        with gr.Row(equal_height=True):
            self._runs = gr.Number(3, label="Runs", precision=0, min_width=80)
            self._warmup = gr.Number(1, label="Warm-up runs", precision=0, min_width=110)
            hint = "threads=1,2 prompt_tokens=256,1024"
            self._axes = gr.Textbox("", label="Sweep (optional)", placeholder=hint, scale=3)
            self._operators = gr.Checkbox(label="Time by layer", min_width=140)
        is_local = not self._shared.settings.is_shared
        with gr.Accordion("A server in place of the model", open=False, visible=is_local), gr.Row():
            self._url = gr.Textbox(
                "", label="Base URL", placeholder="http://127.0.0.1:8000/v1", scale=3
            )
            self._concurrency = gr.Number(1, label="Concurrency", precision=0)
        return [self._runs, self._warmup, self._axes, self._operators, self._url, self._concurrency]

    def _call(self, values: Updates) -> tuple[Callable[..., Any], dict[str, Any]]:
        url, axes = values[self._url].strip(), parse_axes(values[self._axes].split())
        if url or axes.keys() & _OPERATOR_AXES:
            self._shared.settings.require_local(
                "Profiling a server, or sweeping how the model is loaded,"
            )
        if url and axes:
            raise WorkbenchError("A sweep varies a local model. Clear the URL or the sweep.")
        if values[self._operators] and (url or axes):
            raise WorkbenchError(
                "Time by layer is for one setting on a local model. Untick it, or clear the rest."
            )
        counts = {"runs": values[self._runs] or 0, "warmup": values[self._warmup] or 0}
        if url:
            return profile, {**counts, "url": url, "concurrency": values[self._concurrency] or 1}
        return (
            (sweep, counts | axes)
            if axes
            else (profile, {**counts, "operators": values[self._operators]})
        )

    def _run(self, values: Updates) -> Iterator[Updates]:
        shared, draft = self._shared, self._shared.draft(values)
        (function, options), request = self._call(values), draft.request
        task, is_remote = values[shared.session].begin("profile"), "url" in options
        counts: list[tuple[int, int]] = []

        def work() -> Any:
            model = None if is_remote else shared.services.setup(draft.model)
            hooks = {"progress": lambda *count: counts.append(count), "cancel": task.cancel}
            media = shared.settings.media_for_ui
            return function(
                request, model, template=draft.template, media=media, **options, **hooks
            )

        def progress() -> str:
            return notice(
                "{} of {} runs done".format(*counts[-1])
                if counts
                else f"First run{loading_progress()}"
            )

        record = yield from in_background(work, task, self.status, progress)
        stopped = (
            "Stopped early: this covers only the runs made so far."
            if task.cancel.is_set()
            else None
        )
        notes = " ".join(filter(None, [stopped, None if is_remote else draft.template_notice]))
        depends_on = ("request",) if is_remote else EVERYTHING
        arguments = [] if is_remote else ["model", "template=template"]
        arguments += [f"{name}={value!r}" for name, value in options.items()]
        yield {
            self._record: record,
            **self.result.show(payload(record, notice=notes), draft, "Profile", depends_on, values),
            self._report: "",
            self._code: shared.python(
                draft, f"wb.{function.__name__}(request, {', '.join(arguments)})"
            ),
        }

    def _compare(self, values: Updates) -> Updates:
        saved, current = Profile.load(values[self._saved]), values[self._record]
        name = Path(values[self._saved]).name
        if isinstance(current, Profile):
            return {
                self._report: payload(saved.compare(current), title=f"{name} against the one below")
            }
        content = payload(saved, notice=f"Opened from {name}. Open another to compare the two.")
        code = script(f"wb.Profile.load({name!r})")
        return {self._record: saved, **self.result.show_unrelated(content), self._code: code}


def _exported(method: str, name: str) -> Callable[[Any], tuple[str, str]]:
    def make(record: Any) -> tuple[str, str]:
        if not hasattr(record, method):
            raise WorkbenchError("A sweep has no single run to export. Profile one setting.")
        with tempfile.TemporaryDirectory() as folder:
            getattr(record, method)(Path(folder, name))
            return name, Path(folder, name).read_bytes().decode()

    return make


_EXPORTS: dict[str, Callable[[Any], tuple[str, str]]] = {
    "Save": lambda record: (f"{type(record).__name__.lower()}.json", record.to_json()),
    "CSV": _exported("to_csv", "profile.csv"),
    "Chrome trace": _exported("to_chrome_trace", "chrome-trace.json"),
}
