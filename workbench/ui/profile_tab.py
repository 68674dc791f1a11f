"""The Profile tab."""

import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.profiling.record import Profile
from workbench.profiling.running import profile
from workbench.profiling.sweeps import parse_axes, sweep
from workbench.ui.components import Updates, download_button, in_background, notice, on, python_box, view
from workbench.ui.downloads import loading_progress
from workbench.ui.session import Shared
from workbench.views.payloads import payload


class ProfileTab:
    def __init__(self, shared: Shared) -> None:
        self._shared, self._result = shared, gr.State(None)
        with gr.Row(equal_height=True):
            self._runs = gr.Number(3, label="Runs", precision=0, min_width=80)
            self._warmup = gr.Number(1, label="Warm-up runs", precision=0, min_width=110)
            self._axes = gr.Textbox(
                "", label="Sweep (optional)", placeholder="threads=1,2 prompt_tokens=256,1024", scale=3
            )
            self._operators = gr.Checkbox(label="Time by layer", min_width=140)
        with (
            gr.Accordion("A server in place of the model", open=False, visible=not shared.settings.is_shared),
            gr.Row(),
        ):
            self._url = gr.Textbox("", label="Base URL", placeholder="http://127.0.0.1:8000/v1", scale=3)
            self._concurrency = gr.Number(1, label="Concurrency", precision=0)
        with gr.Row() as buttons:
            run, stop = (
                gr.Button("Profile", variant="primary", size="sm", min_width=70),
                gr.Button("Stop", size="sm", min_width=60),
            )
            self._saved = gr.UploadButton("Compare with a saved one", file_types=[".json"], size="sm", min_width=180)
        self.status, self._report = view("profile-status"), view("profile-report")
        self._view = view(
            "profile-view", notice("Press Profile to time the request on the model. The prefix cache is off for it.")
        )
        with buttons:
            download_button(
                "Save",
                lambda result: (f"{type(result).__name__.lower()}.json", result.to_json()),
                self._result,
                self.status,
            )
            download_button("CSV", _exported("to_csv", "profile.csv"), self._result, self.status)
            download_button(
                "Chrome trace", _exported("to_chrome_trace", "chrome-trace.json"), self._result, self.status
            )
        self._code = python_box()
        controls = {self._runs, self._warmup, self._axes, self._operators, self._url, self._concurrency}
        outputs = [self._result, self._view, self._report, self._code]
        on([run.click], self._run, shared.inputs | controls, outputs, self.status)
        on([stop.click], lambda values: values[shared.session].stop("profile") or {}, {shared.session}, [], self.status)
        on([self._saved.upload], self._compare, {self._saved, self._result}, outputs, self.status)

    def _run(self, values: Updates) -> Iterator[Updates]:
        shared, url, axes = self._shared, values[self._url].strip(), parse_axes(values[self._axes].split())
        request, name, cancel = (
            shared.request(values),
            shared.model_name(values),
            values[shared.session].begin("profile"),
        )
        options: dict[str, Any] = {"runs": values[self._runs] or 0, "warmup": values[self._warmup] or 0}
        if url or axes.keys() & {"compile", "threads", "dtype", "attention"}:
            shared.settings.require_local("Profiling a server, or sweeping how the model is loaded,")
        if url and axes:
            raise WorkbenchError("A sweep varies a local model. Clear the URL or the sweep.")
        remote = {"url": url, "concurrency": values[self._concurrency] or 1}
        options |= remote if url else axes or {"operators": values[self._operators]}
        function: Any = sweep if axes else profile
        counts: list[tuple[int, int]] = []

        def work() -> Any:
            model = None if url else shared.services.pipelines.get(name)
            hooks = {"progress": lambda *count: counts.append(count), "cancel": cancel}
            return function(
                request, model, template=shared.template(values), media=shared.settings.media_for_ui, **options, **hooks
            )

        def progress() -> Updates:
            return {
                self.status: notice(
                    "{} of {} runs done".format(*counts[-1]) if counts else f"First run{loading_progress()}"
                )
            }

        result = yield from in_background(work, cancel, progress)
        arguments = ", ".join(
            [*([] if url else ["model", "template=template"]), *(f"{key}={value!r}" for key, value in options.items())]
        )
        code = shared.python(values, f"wb.{function.__name__}(request, {arguments})")
        yield {
            self._result: result,
            self._view: payload(result, notice=None if url else shared.template_notice(values)),
            self._report: "",
            self._code: code,
        }

    def _compare(self, values: Updates) -> Updates:
        saved, current = Profile.load(values[self._saved]), values[self._result]
        if not isinstance(current, Profile):
            return {self._result: saved, self._view: payload(saved, notice="Opened. Open another to compare the two.")}
        return {self._report: payload(saved.compare(current))}


def _exported(method: str, name: str) -> Callable[[Any], tuple[str, str]]:
    def make(result: Any) -> tuple[str, str]:
        if not hasattr(result, method):
            raise WorkbenchError("A sweep has no single run to export. Profile one setting.")
        with tempfile.TemporaryDirectory() as folder:
            getattr(result, method)(Path(folder, name))
            return name, Path(folder, name).read_bytes().decode()

    return make
