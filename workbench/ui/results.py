"""A view that is made on demand, and says so when the draft has moved on."""

from collections.abc import Collection

import gradio as gr

from workbench.core.text import listing
from workbench.ui.draft import Draft
from workbench.ui.events import QUIET, Updates
from workbench.ui.mounting import view
from workbench.ui.shared import Shared
from workbench.views.payloads import custom_payload

EVERYTHING = ("request", "model", "template")
WITHOUT_REQUEST = ("model", "template")


class Result:
    def __init__(
        self, shared: Shared, name: str, value: str = "", made_from: Draft | None = None, *, leads: str | None = None
    ) -> None:
        self._shared = shared
        self._banner, self.view = view(f"{name}-stale"), view(name, value, leads=leads)
        self._basis = gr.State(made_from and (made_from, EVERYTHING, "Run"))
        self.outputs = [self._banner, self.view, self._basis]
        self.inputs = {*shared.inputs, self._basis}

    def watch(self, *triggers: object) -> None:
        """Look for changes after each of these events, too."""
        events = [*self._shared.changes, self.view.change, *triggers]
        gr.on(events, self.check, self.inputs, [self._banner], trigger_mode="always_last", **QUIET)

    def show(self, payload: str, draft: Draft, button: str, depends_on: Collection[str] = EVERYTHING) -> Updates:
        """`button` is the one that makes it again."""
        return {self._banner: "", self.view: payload, self._basis: (draft, depends_on, button)}

    def show_unrelated(self, payload: str = "") -> Updates:
        return {self._banner: "", self.view: payload, self._basis: None}

    def changes(self, values: Updates) -> list[str]:
        if values[self._basis] is None:
            return []
        made_from, depends_on, _ = values[self._basis]
        return [name for name in self._shared.draft(values).changes_since(made_from) if name in depends_on]

    def check(self, values: Updates) -> Updates:
        if not (changes := self.changes(values)):
            return {self._banner: ""}
        verb, button = "have" if changes[1:] else "has", values[self._basis][2]
        text = f"Out of date: the {listing(changes)} {verb} changed. Press {button}."
        return {self._banner: custom_payload("Stale", text)}
