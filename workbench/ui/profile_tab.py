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
    check_box,
    number_box,
    pane,
    row,
    stored_file,
    text_box,
    toolbar,
    upload_button,
)
from workbench.ui.draft import Draft
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.results import RequestedResult, join_notices
from workbench.ui.scripts import call, script
from workbench.ui.tab import Tab
from workbench.ui.tasks import UserCancellation, loading_progress
from workbench.ui.workspace import Caption

_EMPTY = "Press Profile to time the request on the model. The prefix cache is off for it."
_STOPPED_EARLY = "Stopped early: this covers only the runs made so far."
_URL_HINT = "To time it in place of the model"
_AXES_HINT = "threads=1,2 prompt_tokens=256,1024, or for a server concurrency=1,4"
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
    """The form, the last profile or sweep, and below that the last comparison."""

    def __init__(self, panel: DraftPanel) -> None:
        self._panel = panel
        self.tab = Tab(panel.frame, "Profile", "Profile", "request", "template", "protocol")
        with self.tab.toolbar:
            self._upload = upload_button("Compare with a saved one", [".json"], "far")
            self._save_button = button("Save")
            self._csv_button = button("CSV")
            self._chrome_button = button("Chrome trace")
        with self.tab.body():
            self._form = self._build_form()
            with pane("main"):
                self._result = RequestedResult(self.tab, "profile-view", hint=_EMPTY)
            with pane("bottom"):
                self._report = RequestedResult(self.tab, "profile-report")

    def _build_form(self) -> list[gr.Component]:
        field = self._panel.frame.field
        with toolbar():
            self._runs = field("runs", number_box("Runs", 3))
            self._warmup = field("warmup", number_box("Warm-up runs", 1))
            self._axes = field("sweep", text_box("Sweep (optional)", _AXES_HINT))
            self._by_layer = field("by_layer", check_box("Time by layer"))
        with row("toolbar", "local-only"):
            self._url = field("profile_url", text_box("A server's base URL", _URL_HINT))
            self._concurrency = field("concurrency", number_box("Concurrency", 1))
            self._unique = field("unique_prefixes", check_box("Unique prefixes"))
            self._tune = field("tune", check_box("Tune"))
            self._budget = field("tuning_budget", number_box("Tuning budget (s)", 300))
        local = [self._runs, self._warmup, self._axes, self._by_layer, self._tune, self._budget]
        return [*local, self._url, self._concurrency, self._unique]

    def wire(self) -> None:
        tab = self.tab
        result = self._result
        fields = [*self._panel.fields, *self._form]
        result.wire(fields)
        self._report.wire([])
        tab.follow(fields, result.check, [result.banner], more_inputs=[result.field])
        outputs = [result.field, self._report.field]
        tab.on([tab.primary_button.click], self._run, outputs)
        replaced = tab.frame.replacing(*outputs)
        tab.on([self._upload.upload], self._open, replaced, more_inputs=[self._upload])
        tab.download(self._save_button, lambda action: stored_file(self._shown(action)))
        tab.download(self._csv_button, lambda action: _csv_file(self._shown(action)))
        tab.download(self._chrome_button, lambda action: _chrome_trace_file(self._shown(action)))

    def _shown(self, action: Action) -> Profile | Sweep:
        shown = self._result.shown(action)
        if shown is None or not isinstance(shown.record, Profile | Sweep):
            raise WorkbenchError("There is nothing to save yet. Press Profile.")
        return shown.record

    def _read_form(self, action: Action) -> _Measurement:
        url = action[self._url].strip() or self._panel.draft(action).server
        axes = parse_axes(action[self._axes].split())
        by_layer = action[self._by_layer]
        if url or axes.keys() & _OPERATORS_AXES:
            self._panel.settings.require_local(
                "Profiling a server, or sweeping how the model is loaded,"
            )
        if url and axes.keys() - {"concurrency"}:
            raise WorkbenchError(
                "A server's sweep varies only concurrency. Clear the URL or the sweep."
            )
        if by_layer and (url or axes):
            raise WorkbenchError(
                "Time by layer is for one setting on a local model. Untick it, or clear the rest."
            )
        counts = {"runs": action[self._runs] or 0, "warmup": action[self._warmup] or 0}
        if action[self._tune]:
            self._panel.settings.require_local("Tuning")
            if url or axes or by_layer:
                raise WorkbenchError("Tuning chooses its own runs. Untick it, or clear the rest.")
            return _Measurement(profile, {**counts, "tune": True, "budget": action[self._budget]})
        if url:
            url = self._panel.server_url(url)
            load = {**counts, "url": url, "unique_prefixes": action[self._unique]}
            if axes:
                return _Measurement(sweep, load | axes)
            return _Measurement(profile, load | {"concurrency": action[self._concurrency] or 1})
        if axes:
            return _Measurement(sweep, {**counts, **axes})
        return _Measurement(profile, {**counts, "operators": by_layer})

    def _run(self, action: Action) -> Iterator[Updates]:
        panel = self._panel
        draft = panel.draft(action)
        measurement = self._read_form(action)
        # Unusable text must not end the run under way.
        request = draft.requests if measurement.is_remote else draft.request
        yield action.begin()
        record = yield from self._measure(action, measurement, request, draft)

        notices: list[str | None] = []
        if action.task.cancel.is_set():
            if isinstance(record, Profile) and not record.runs and not record.findings:
                raise UserCancellation("Stopped before the first run ended.")
            notices.append(_STOPPED_EARLY)
        depends_on = [panel.request, panel.protocol, *self._form]
        arguments = ["request"]
        if not action[self._url].strip():
            depends_on.append(panel.model)
        if not measurement.is_remote:
            notices.append(draft.template_notice)
            depends_on.append(panel.template_field)
            arguments += ["model", "template=template"]
        function = f"wb.{measurement.function.__name__}"
        options = dict(measurement.options)
        if measurement.is_remote:
            options["url"] = blank_url(str(options["url"]))
        line = call(function, *arguments, protocol=draft.protocol, **options)
        caption = Caption(
            notice=join_notices(*notices),
            script=panel.script(draft, line),
            button="Profile",
            made_from=self._result.made_from(action, depends_on),
        )
        yield {**self._result.show(action, record, caption), self._report.field: ""}

    def _measure(
        self, action: Action, measurement: _Measurement, request: RequestLike, draft: Draft
    ) -> Generator[Updates, None, Profile | Sweep]:
        runs_done = ""

        def count_runs(done: int, total: int) -> None:
            nonlocal runs_done
            runs_done = f"{done} of {total} runs done"
            if "tune" in measurement.options:
                runs_done = f"Tuning: {done} s of at most {total}"

        def work() -> Profile | Sweep:
            setup = None
            options = measurement.options
            if measurement.is_remote:
                options = options | self._panel.settings.connection.as_arguments()
            else:
                setup = self._panel.services.setup(draft.model)
            return measurement.function(
                request,
                setup,
                protocol=draft.protocol,
                template=draft.template,
                media=self._panel.settings.media_for_ui,
                progress=count_runs,
                cancel=action.task.cancel,
                **options,
            )

        def progress() -> str:
            return notice(runs_done or f"First run{loading_progress()}")

        return action.wait_for(work, progress)

    def _open(self, action: Action) -> Updates:
        """Compare a saved profile or sweep with the shown one. With none of its kind, show it."""
        path = Path(action[self._upload])
        saved = Profile.load(path)
        shown = self._result.shown(action)
        if shown is not None and type(shown.record) is type(saved):
            caption = Caption(title=f"{path.name} against the one above")
            return self._report.show(action, saved.compare(self._shown(action)), caption)
        caption = Caption(
            notice=f"Opened from {path.name}. Open another {saved.kind} to compare the two.",
            script=script(f"wb.Profile.load({path.name!r})"),
        )
        result_id = self._result.add(action, saved, caption)
        changes = {self._result.field: result_id, self._report.field: ""}
        return self.tab.frame.replace(action, changes)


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
