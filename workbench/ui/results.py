"""Views that say so when they no longer match what they were made from."""

from collections.abc import Iterable
from typing import TypeVar

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.record import Record
from workbench.core.text import listing
from workbench.server.wording import in_page_words
from workbench.templates.repair.catalogue import mendable_codes
from workbench.ui.draft import request_fingerprint
from workbench.ui.events import Action, Updates, notice
from workbench.ui.frame import ShownResult
from workbench.ui.mount import slot, view
from workbench.ui.store import Inputs, fingerprint
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption, SavedResult, inputs_without_keys, keys_in_inputs
from workbench.views.payloads import custom_payload, view_data

Wanted = TypeVar("Wanted", bound=Record)

_SHARED_INPUTS = ("request", "protocol", "model", "reference", "template")


class LiveResult:
    """A view that follows typing. After an error it keeps its last result, under a banner."""

    def __init__(self, element_id: str, payload: str = "") -> None:
        self._banner = view(f"{element_id}-stale", classes="banner")
        self.view = view(element_id, payload, fills=True)
        self.outputs = [self._banner, self.view]
        stale = custom_payload("Stale", "Out of date: this is from before the error.")
        self.on_error: Updates = {self._banner: stale}

    def show(self, payload: str) -> Updates:
        return {self._banner: "", self.view: payload}


class RequestedResult:
    """A view that a button fills. Its `field` holds the result's id, and the view follows that.

    `hint` is shown while there is no result, and `first` is the one with which a page begins.
    If it `offers_fixes`, its findings are about the draft's template, and get Fix buttons.
    """

    def __init__(
        self,
        tab: Tab,
        element_id: str,
        *,
        hint: str = "",
        first: ShownResult | None = None,
        follower_id: str | None = None,
        offers_fixes: bool = False,
        **slots: str,
    ) -> None:
        self._fixable = mendable_codes() if offers_fixes else []
        self._tab = tab
        self._frame = tab.frame
        self._empty = notice(hint) if hint else ""
        name = element_id.replace("-", "_")
        first_id = ""
        content = self._empty
        if first is not None:
            first_id = self._frame.add_result(SavedResult.of(*first, self._frame.keys))
            content = _payload(first, self._fixable)
        self.field = self._frame.field(name, slot(name, first_id))
        self._frame.result_names.append(name)
        self.banner = view(f"{element_id}-stale", classes="banner")
        all_slots = {"close": name, **slots}
        self.view = view(element_id, content, fills=True, follower_id=follower_id, slots=all_slots)

    def wire(self, depends_on: Iterable[gr.Component]) -> None:
        """Draw each new result. `depends_on` are all the fields that one may have been made of."""
        outputs = [self.banner, self.view, self._tab.code]
        on_error: Updates = {self.banner: "", self.view: self._empty}
        self._tab.on_change(self.field, self._draw, depends_on, outputs, on_error)

    def made_from(self, action: Action, fields: Iterable[gr.Component]) -> dict[str, str]:
        """For a `Caption`: the fingerprints of these fields as they are in this action."""
        values = self._frame.values(action)
        return fingerprints({name: values[name] for name in self._frame.names_of(fields)})

    def add(self, action: Action, record: Record, caption: Caption) -> str:
        """Store a result, and return the id that shows it when it is put in `field`."""
        keys = self._frame.keys | keys_in_inputs(self._frame.values(action))
        saved = SavedResult.of(record, caption, keys)
        return self._frame.add_result(saved, None if keys else record)

    def show(self, action: Action, record: Record, caption: Caption) -> Updates:
        return {self.field: self.add(action, record, caption)}

    def shown(self, action: Action) -> ShownResult | None:
        """The result on screen."""
        if not action[self.field]:
            return None
        return self._frame.result(action[self.field])

    def require(self, action: Action, kind: type[Wanted], if_none: str) -> Wanted:
        """The record on screen. `if_none` is the error's message if there is none of this kind."""
        shown = self.shown(action)
        if shown is None or not isinstance(shown.record, kind):
            raise WorkbenchError(if_none)
        return shown.record

    def changes(self, action: Action, caption: Caption) -> list[str]:
        """The names of the fields that a result depends on, and that have changed since."""
        values = self._frame.values(action)
        now = fingerprints({name: values[name] for name in caption.made_from if name in values})
        return [name for name, value in now.items() if value != caption.made_from[name]]

    def check(self, action: Action) -> Updates:
        """Show the banner if the result is out of date, and else remove it."""
        try:
            shown = self.shown(action)
        except WorkbenchError:  # Drawing it has said so.
            shown = None
        if shown is None:
            return {self.banner: ""}
        changes = self.changes(action, shown.caption)
        if not changes:
            return {self.banner: ""}
        parts = [name for name in _SHARED_INPUTS if name in changes]
        if len(parts) < len(changes):
            parts.append("input above")
        verb = "has" if len(parts) == 1 else "have"
        text = f"Out of date: the {listing(parts, 5)} {verb} changed. Press {shown.caption.button}."
        return {self.banner: custom_payload("Stale", text)}

    def _draw(self, action: Action) -> Updates:
        shown = self.shown(action)
        if shown is None:
            return {self.banner: "", self.view: self._empty}
        updates = {**self.check(action), self.view: _payload(shown, self._fixable)}
        if shown.caption.script:
            updates[self._tab.code] = shown.caption.script
        return updates


def fingerprints(inputs: Inputs) -> dict[str, str]:
    """What tells whether inputs have changed. Blanking a key or reformatting JSON is no change."""
    prints = {}
    for name, value in inputs_without_keys(inputs, ()).items():
        if name == "request":
            prints[name] = request_fingerprint(str(value))
        else:
            prints[name] = fingerprint(str(value))
    return prints


def join_notices(*notices: str | None) -> str:
    """The notices that are not empty, as one."""
    return " ".join(text for text in notices if text)


def _payload(shown: ShownResult, fixable: list[str]) -> str:
    record = in_page_words(shown.record)
    options = {"notice": shown.caption.notice, "title": shown.caption.title, "fixable": fixable}
    return custom_payload(record.view, view_data(record), **options)
