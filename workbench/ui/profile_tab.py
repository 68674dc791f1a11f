"""The Profile tab: time the request on the model or on a server, or sweep some settings."""

import tempfile
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from pathlib import Path

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.secrets import blank_url
from workbench.profiling.profile import profile
from workbench.profiling.report import Profile
from workbench.profiling.sweep import Sweep, parse_axes, sweep
from workbench.protocol.read import RequestLike
from workbench.ui.controls import (
    Download,
    button,
    download_button,
    stored_file,
    toolbar,
    wire_close,
    wire_stop,
)
from workbench.ui.draft import Draft
from workbench.ui.events import Updates, Values, notice, on
from workbench.ui.mount import view
from workbench.ui.results import WHOLE_DRAFT, RequestedResult, join_notices
from workbench.ui.scripts import call, python_box, script
from workbench.ui.tasks import Task, in_background, loading_progress
from workbench.ui.workspace import Workspace
from workbench.views.payloads import payload

_EMPTY = "Press Profile to time the request on the model. The prefix cache is off for it."
_STOPPED_EARLY = "Stopped early: this covers only the runs made so far."
_AXES_HINT = "threads=1,2 prompt_tokens=256,1024"
# These change how the model is loaded or run for everyone, so a visitor may not sweep them.
_OPERATORS_AXES = {"compile", "threads", "dtype", "attention"}


@dataclass(frozen=True)
class _Measurement:
    """What the form asks for: `profile` or `sweep`, and its options."""

    function: Callable[..., Profile | Sweep]
    options: dict[str, object]

    @property
    def is_remote(self) -> bool:
        return "url" in self.options


class ProfileTab:
    """The form, the last profile or sweep as `result`, and above that the last comparison."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._build()
        self._wire()

    def _build(self) -> None:
        self._record = gr.State(None)
        form = self._build_form()
        with toolbar() as buttons:
            self._run_button = button("Profile", primary=True)
            self._stop_button = button("Stop")
            self._upload = gr.UploadButton(
                "Compare with a saved one", file_types=[".json"], size="sm"
            )
        self.status = view("profile-status")
        self._report = view("profile-report")
        self.result = RequestedResult(self._workspace, "profile-view", notice(_EMPTY), options=form)
        with buttons:
            hint = "Press Profile."
            download_button("Save", stored_file, self._record, self.status, hint)
            download_button("CSV", _csv_file, self._record, self.status, hint)
            download_button("Chrome trace", _chrome_trace_file, self._record, self.status, hint)
        self._code = python_box()

    def _build_form(self) -> list[gr.Component]:
        with gr.Row(equal_height=True):
            self._runs = gr.Number(3, label="Runs", precision=0, min_width=80)
            self._warmup = gr.Number(1, label="Warm-up runs", precision=0, min_width=110)
            self._axes = gr.Textbox("", label="Sweep (optional)", placeholder=_AXES_HINT, scale=3)
            self._by_layer = gr.Checkbox(label="Time by layer", min_width=140)
            self._tune = gr.Checkbox(label="Tune", min_width=90)
            self._budget = gr.Number(300, label="Tuning budget (s)", min_width=130)
        is_local = not self._workspace.settings.is_shared
        with gr.Accordion("A server in place of the model", open=False, visible=is_local), gr.Row():
            self._url = gr.Textbox(
                "", label="Base URL", placeholder="http://127.0.0.1:8000/v1", scale=3
            )
            self._concurrency = gr.Number(1, label="Concurrency", precision=0)
        local = [self._runs, self._warmup, self._axes, self._by_layer, self._tune, self._budget]
        return [*local, self._url, self._concurrency]

    def _wire(self) -> None:
        outputs = [self._record, *self.result.outputs, self._report, self._code]
        on([self._run_button.click], self._run, self.result.inputs, outputs, self.status)
        on([self._upload.upload], self._open, {self._upload, self._record}, outputs, self.status)
        wire_close(self._report, self.status)
        wire_stop(self._stop_button, self._workspace.session, "profile")

    def _read_form(self, values: Values) -> _Measurement:
        url = values[self._url].strip()
        axes = parse_axes(values[self._axes].split())
        by_layer = values[self._by_layer]
        if url or axes.keys() & _OPERATORS_AXES:
            self._workspace.settings.require_local(
                "Profiling a server, or sweeping how the model is loaded,"
            )
        if url and axes:
            raise WorkbenchError("A sweep varies a local model. Clear the URL or the sweep.")
        if by_layer and (url or axes):
            raise WorkbenchError(
                "Time by layer is for one setting on a local model. Untick it, or clear the rest."
            )
        counts = {"runs": values[self._runs] or 0, "warmup": values[self._warmup] or 0}
        if values[self._tune]:
            self._workspace.settings.require_local("Tuning")
            if url or axes or by_layer:
                raise WorkbenchError("Tuning chooses its own runs. Untick it, or clear the rest.")
            return _Measurement(profile, {**counts, "tune": True, "budget": values[self._budget]})
        if url:
            concurrency = values[self._concurrency] or 1
            return _Measurement(profile, {**counts, "url": url, "concurrency": concurrency})
        if axes:
            return _Measurement(sweep, {**counts, **axes})
        return _Measurement(profile, {**counts, "operators": by_layer})

    def _run(self, values: Values) -> Iterator[Updates]:
        draft = self._workspace.draft(values)
        measurement = self._read_form(values)
        request = draft.request  # Unusable text must not end the run under way.
        task = values[self._workspace.session].begin("profile")
        record = yield from self._measure(measurement, request, draft, task)

        notices: list[str | None] = []
        if task.cancel.is_set():
            notices.append(_STOPPED_EARLY)
        depends_on: tuple[str, ...] = ("request", "protocol")
        arguments = ["request"]
        if not measurement.is_remote:
            notices.append(draft.template_notice)
            depends_on = WHOLE_DRAFT
            arguments += ["model", "template=template"]
        content = payload(record, notice=join_notices(*notices))
        shown = self.result.show(
            content, draft, button="Profile", depends_on=depends_on, options_in=values
        )
        function = f"wb.{measurement.function.__name__}"
        options = dict(measurement.options)
        if measurement.is_remote:
            options["url"] = blank_url(str(options["url"]))
        line = call(function, *arguments, protocol=draft.protocol, **options)
        yield {
            self._record: record,
            **shown,
            self._report: "",
            self._code: self._workspace.script(draft, line),
        }

    def _measure(
        self, measurement: _Measurement, request: RequestLike, draft: Draft, task: Task
    ) -> Generator[Updates, None, Profile | Sweep]:
        runs_done = ""

        def count_runs(done: int, total: int) -> None:
            nonlocal runs_done
            runs_done = f"{done} of {total} runs done"
            if "tune" in measurement.options:
                runs_done = f"Tuning: {done} s of at most {total}"

        def work() -> Profile | Sweep:
            setup = None
            if not measurement.is_remote:
                setup = self._workspace.services.setup(draft.model)
            return measurement.function(
                request,
                setup,
                protocol=draft.protocol,
                template=draft.template,
                media=self._workspace.settings.media_for_ui,
                progress=count_runs,
                cancel=task.cancel,
                **measurement.options,
            )

        def progress() -> str:
            return notice(runs_done or f"First run{loading_progress()}")

        return in_background(work, task, self.status, progress)

    def _open(self, values: Values) -> Updates:
        """Compare a saved profile or sweep with the shown one. With none of its kind, show it."""
        path = Path(values[self._upload])
        saved = Profile.load(path)
        current = values[self._record]
        if current is not None and current.kind == saved.kind:
            title = f"{path.name} against the one below"
            return {self._report: payload(saved.compare(current), title=title)}
        opened = f"Opened from {path.name}. Open another {saved.kind} to compare the two."
        return {
            self._record: saved,
            **self.result.show_unrelated(payload(saved, notice=opened)),
            self._report: "",
            self._code: script(f"wb.Profile.load({path.name!r})"),
        }


def _csv_file(record: Profile | Sweep) -> Download:
    return _written_file(f"{record.kind}.csv", record.to_csv)


def _chrome_trace_file(record: Profile | Sweep) -> Download:
    if isinstance(record, Sweep):
        raise WorkbenchError("A sweep has no single run to export. Profile one setting.")
    return _written_file("chrome-trace.json", record.to_chrome_trace)


def _written_file(name: str, write: Callable[[Path], None]) -> Download:
    """What `write` puts in a file, with its line ends as they are."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        write(path)
        return Download(name, path.read_bytes().decode())
