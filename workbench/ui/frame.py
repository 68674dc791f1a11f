"""What every tab stands in: the workspace's fields, its results, Undo, and the top bar.

The page holds the workspace, as the values of its fields, and gives them to every action. So the
server keeps no state of a page but its running tasks, and a restart loses nothing. A result is
kept on disk, and its field holds its id. `static/page-state.js` is the browser's side of this file.
"""

import json
import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeVar

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.record import Record
from workbench.server.history import data_folder
from workbench.server.keys import operator_keys
from workbench.server.settings import Settings
from workbench.ui.events import Action, Updates, in_browser
from workbench.ui.mount import message, slot
from workbench.ui.store import Inputs, WorkspaceStore, fingerprint
from workbench.ui.workspace import Caption, SavedResult, inputs_without_keys

Field = TypeVar("Field", bound=gr.Component)

_CACHED_RESULTS = 8
_GONE = "This result is no longer stored. Make it again."


class ShownResult(NamedTuple):
    """A result as a tab uses it."""

    record: Record
    caption: Caption


class Frame:
    """The registry of a page's fields, and the results that they name."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = WorkspaceStore(data_folder() / "workspaces")
        self.keys = operator_keys(settings) | set(filter(None, [settings.key]))
        """The operator's keys, which nothing that is stored may hold."""
        self.fields: dict[str, gr.Component] = {}
        self.result_names: list[str] = []
        self.local_names: list[str] = []
        """The fields that name something on this machine, and so stay out of a workspace's file."""
        self.tab_setups: dict[str, dict[str, object]] = {}
        self.tab_statuses: list[gr.Component] = []
        self._cache: OrderedDict[str, ShownResult] = OrderedDict()
        self._cache_lock = threading.Lock()

    def build(self) -> None:
        """Put the frame's own slots in the page."""
        self.open_tab = slot("tab")
        self.file = slot("file")
        self.visitor_slot = slot("visitor")
        self._undo_step = slot("undo-step")
        self._setter = slot("setter")
        self._screen_slots: list[gr.Component] = [self.visitor_slot]

    def field(self, name: str, component: Field, *, is_local: bool = False) -> Field:
        """Make a component's value part of the workspace. Files store it under `name`."""
        self.fields[name] = component
        if is_local:
            self.local_names.append(name)
        return component

    def screen_slot(self, name: str, value: str = "") -> gr.HTML:
        """A slot that every action is given, but that is no part of the workspace."""
        made = slot(name, value)
        self._screen_slots.append(made)
        return made

    @property
    def inputs(self) -> list[gr.Component]:
        """All that is on screen."""
        return [*self.fields.values(), *self._screen_slots]

    def visitor(self, action: Action) -> str:
        """What stands for the action's browser."""
        return fingerprint(action[self.visitor_slot])

    def names_of(self, components: Iterable[gr.Component]) -> list[str]:
        wanted = set(components)
        return [name for name, component in self.fields.items() if component in wanted]

    def values(self, action: Action) -> Inputs:
        """The values of the fields that an action was given."""
        given = action.values
        return {name: given[field] for name, field in self.fields.items() if field in given}

    def without_keys(self, inputs: Inputs) -> Inputs:
        return inputs_without_keys(inputs, self.keys)

    def replacing(self, *fields: gr.Component) -> list[gr.Component]:
        """The outputs of a handler that calls `replace` on these fields."""
        return [*fields, self._undo_step, self.open_tab]

    def replace(self, action: Action, changes: Mapping[gr.Component, object]) -> Updates:
        """Give fields new values. Undo brings their present ones back."""
        if all(action[field] == value for field, value in changes.items()):
            return {}
        step = {name: action[self.fields[name]] for name in self.names_of(changes)}
        return {**changes, self._undo_step: message(step)}

    def add_result(self, saved: SavedResult, record: Record | None = None) -> str:
        """Store a result, and return its id. `record` saves opening it again, if it is at hand.

        If the disk fails, the result is still shown. The page says that it can't save.
        """
        text = saved.to_json()
        try:
            self.store.add_text(text)
        except WorkbenchError as error:
            logging.getLogger(__name__).warning("A result was not stored: %s", error)
        result_id = fingerprint(text)
        if record is None:
            record = saved.opened()
        self._remember(result_id, ShownResult(record, saved.caption))
        return result_id

    def result(self, result_id: str) -> ShownResult:
        with self._cache_lock:
            shown = self._cache.get(result_id)
        if shown is None:
            saved = SavedResult.load(self.store.content(result_id, _GONE))
            shown = ShownResult(saved.opened(), saved.caption)
        self._remember(result_id, shown)
        return shown

    def _remember(self, result_id: str, shown: ShownResult) -> None:
        with self._cache_lock:
            self._cache[result_id] = shown
            self._cache.move_to_end(result_id)
            if len(self._cache) > _CACHED_RESULTS:
                self._cache.popitem(last=False)

    def wire(self) -> None:
        """Have the browser's code follow the fields, and let it set them. Call this last."""
        setup = {
            "defaults": {name: field.value for name, field in self.fields.items()},
            "tabs": self.tab_setups,
        }
        slot("setup", json.dumps(setup))
        for name, field in self.fields.items():
            in_browser(field.change, f"noteValue({json.dumps(name)}, value)", field)
        in_browser(self._setter.input, "valuesToSet()", outputs=list(self.fields.values()))
