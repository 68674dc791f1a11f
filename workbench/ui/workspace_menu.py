"""Opening a workspace by its address, and saving and opening one as a file."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.text import count
from workbench.server.uploads import inlined, referenced
from workbench.ui import sharing
from workbench.ui.controls import button, check_box, column, stored_file, text_box, upload_button
from workbench.ui.events import Action, StatusLine, Updates, notice, on
from workbench.ui.frame import Frame
from workbench.ui.mount import component, message, slot, view
from workbench.ui.results import fingerprints
from workbench.ui.store import Inputs
from workbench.ui.tasks import RunningTasks
from workbench.ui.workspace import SavedResult, Workspace, keys_in_inputs

_NO_WORKSPACE = (
    "There is no workspace at that address. It may have been deleted to make room, "
    "or belong to another data folder. This is a new one."
)


class WorkspaceMenu:
    """The menu in the top bar, and the status view for what concerns no single tab."""

    def __init__(self, frame: Frame, top_bar: gr.Row) -> None:
        self._frame = frame
        with top_bar:
            frame.field(sharing.SWITCH, check_box("Redact", False, "redact"))
        with top_bar, column(element_id="menu"):
            self._save_button = button("Save as a file")
            self._upload = upload_button("Open a file", [".json"])
            pattern = text_box("Also redact", r"regex: ACME-\d+|Falcon")
            frame.field(sharing.PATTERN, pattern, is_local=True)
            component("hostAddresses")
        self._opening = slot("opening")
        self._opened = slot("opened")
        self._status = view("frame-status", classes="status")
        self._status_line = StatusLine(self._status, None, RunningTasks())

    def wire(self, finish_results: Callable[[Action], object] = lambda action: None) -> None:
        """Connect the menu. `finish_results` waits for the results that are being written."""
        frame = self._frame
        fields = list(frame.fields.values())
        status = self._status_line

        def save(action: Action) -> Updates:
            finish_results(action)
            values = frame.values(action)
            workspace, words = sharing.shared_workspace(self._workspace(action), values)
            file = stored_file(workspace)
            file = sharing.renamed(file) if words else file
            updates: Updates = {frame.file: message(file._asdict())}
            return updates | {self._status: notice(words)} if words else updates

        failed: Updates = {self._opened: json.dumps({"revision": None})}
        outputs = [self._opened]
        on([self._opening.input], self._reopen, [self._opening], outputs, status, on_error=failed)
        on([self._save_button.click], save, frame.inputs, [frame.file], status)
        inputs = [*frame.inputs, self._upload]
        outputs = [*frame.replacing(*fields), *frame.tab_statuses]
        on([self._upload.upload], self._open_file, inputs, outputs, status)

    def _reopen(self, action: Action) -> Updates:
        """Fill the page from its address, or from what the browser could not save there in time."""
        opening = json.loads(action[self._opening])
        stored = self._frame.store.load(opening["address"])
        if stored is None and opening["unsaved"] is None:
            raise WorkbenchError(_NO_WORKSPACE)
        values = stored.values if stored else {}
        stored_values = self._complete(values)
        shown_values = self._complete(opening["unsaved"] or values)
        opened = {
            "revision": stored.revision if stored else 0,
            "stored": stored_values,
            "shown": shown_values,
        }
        return {self._opened: json.dumps(opened)}

    def _complete(self, given: Inputs) -> Inputs:
        """A value for every field. It is the first one, unless another that fits is given."""
        values = {}
        for name, field in self._frame.fields.items():
            values[name] = field.value
            if name in given and _fits(field, given[name]):
                values[name] = given[name]
        return values

    def _workspace(self, action: Action) -> Workspace:
        frame = self._frame
        values = frame.values(action)
        keys = frame.keys | keys_in_inputs(values)
        results = {}
        for name in frame.result_names:
            with suppress(WorkbenchError):  # There is none, or its tab says that it is gone.
                results[name] = SavedResult.of(*frame.result(str(values[name])), keys)
        left_out = (*frame.result_names, *frame.local_names)
        inputs = {name: value for name, value in values.items() if name not in left_out}
        return _with_request_as(Workspace(frame.without_keys(inputs), results), inlined)

    def _open_file(self, action: Action) -> Updates:
        frame = self._frame
        path = Path(action[self._upload])
        workspace = _with_request_as(Workspace.load(path), referenced)
        workspace = replace(workspace, inputs=frame.without_keys(workspace.inputs))
        values = self._complete(workspace.inputs)
        for name in (*frame.result_names, *frame.local_names):
            values[name] = ""
        for name in (sharing.SWITCH, sharing.PATTERN):  # A file must not switch redaction off.
            values[name] = action[frame.fields[name]]
        lost = 0
        for name in workspace.results.keys() & frame.result_names:
            try:
                values[name] = frame.add_result(workspace.results[name])
            except WorkbenchError:
                lost += 1
        changes = {frame.fields[name]: value for name, value in values.items()}
        updates = frame.replace(action, changes)
        for tab_status in frame.tab_statuses:  # Their messages were about the workspace before.
            updates[tab_status] = ""
        if lost:
            unread = count(lost, "result")
            updates[self._status] = notice(f"{path.name} is open, but {unread} could not be read.")
        return updates


def _fits(field: gr.Component, value: object) -> bool:
    """Whether a field can hold a value. Gradio refuses every event that is given one it can't."""
    if isinstance(field, gr.Dropdown | gr.Radio):
        return any(value == choice for _, choice in field.choices)
    if isinstance(field, gr.Number):
        return value is None or isinstance(value, int | float)
    return isinstance(value, type(field.value))


def _with_request_as(workspace: Workspace, convert: Callable[[str], str]) -> Workspace:
    """The workspace with its request's images in another form. No result goes out of date by it."""
    text = workspace.inputs.get("request")
    if not isinstance(text, str):
        return workspace
    converted = convert(text)
    before = fingerprints({"request": text})
    after = fingerprints({"request": converted})
    results = dict(workspace.results)
    for name, result in results.items():
        made_from = result.caption.made_from
        if made_from.get("request") == before["request"]:
            caption = replace(result.caption, made_from=made_from | after)
            results[name] = replace(result, caption=caption)
    return Workspace({**workspace.inputs, "request": converted}, results)
