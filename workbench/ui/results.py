"""Views that say so when they no longer match what they were made from."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import gradio as gr

from workbench.core.text import listing
from workbench.ui.draft import Draft
from workbench.ui.events import QUIET, Updates
from workbench.ui.mount import view
from workbench.ui.shared import Shared
from workbench.views.payloads import custom_payload

EVERYTHING = ("request", "model", "template")
WITHOUT_REQUEST = ("model", "template")


class LiveResult:
    """Follows typing. After an error, `failed` marks what is left of the last input that worked."""

    def __init__(self, name: str, value: str = "") -> None:
        self._banner, self.view = view(f"{name}-stale"), view(name, value)
        self.outputs = [self._banner, self.view]
        self.failed = {
            self._banner: custom_payload("Stale", "Out of date: this is from before the error.")
        }

    def show(self, payload: str) -> Updates:
        return {self._banner: "", self.view: payload}


class _Basis(NamedTuple):
    draft: Draft
    depends_on: Collection[str]
    button: str
    settings: list[Any] | None = None


class ResultPane:
    """Is made on demand, from the draft and from the tab's own `settings`."""

    def __init__(
        self,
        shared: Shared,
        name: str,
        value: str = "",
        made_from: Draft | None = None,
        *,
        leads: str | None = None,
        settings: Sequence[Any] = (),
    ) -> None:
        self._shared, self._settings = shared, settings
        self._banner, self.view = view(f"{name}-stale"), view(name, value, leads=leads)
        self._basis = gr.State(made_from and _Basis(made_from, EVERYTHING, "Run"))
        self.outputs = [self._banner, self.view, self._basis]
        self.inputs = {*shared.inputs, *settings, self._basis}

    def watch(self, *triggers: object) -> None:
        """Look for changes after each of these events, too."""
        events = [
            *self._shared.changes,
            *(each.change for each in (self.view, *self._settings)),
            *triggers,
        ]
        gr.on(events, self._check, self.inputs, [self._banner], trigger_mode="always_last", **QUIET)

    def watch_after(self, handler: Any) -> None:
        handler.then(self._check, self.inputs, [self._banner], trigger_mode="always_last", **QUIET)

    def show(
        self,
        payload: str,
        draft: Draft,
        button: str,
        depends_on: Collection[str] = EVERYTHING,
        settings: Updates | None = None,
    ) -> Updates:
        """`button` is the one that makes it again. `settings` has the values of the tab's, if they were used."""
        basis = _Basis(
            draft, depends_on, button, None if settings is None else self._chosen(settings)
        )
        return {self._banner: "", self.view: payload, self._basis: basis}

    def show_unrelated(self, payload: str = "") -> Updates:
        return {self._banner: "", self.view: payload, self._basis: None}

    def changes(self, values: Updates) -> list[str]:
        if (basis := values[self._basis]) is None:
            return []
        changed = [
            name
            for name in self._shared.draft(values).changes_since(basis.draft)
            if name in basis.depends_on
        ]
        return (
            changed if basis.settings in (None, self._chosen(values)) else [*changed, "input above"]
        )

    def _chosen(self, values: Updates) -> list[Any]:
        return [values[each] for each in self._settings]

    def _check(self, values: Updates) -> Updates:
        if not (changes := self.changes(values)):
            return {self._banner: ""}
        verb, button = "have" if changes[1:] else "has", values[self._basis].button
        text = f"Out of date: the {listing(changes)} {verb} changed. Press {button}."
        return {self._banner: custom_payload("Stale", text)}
