"""Views that say so when they no longer match what they were made from."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import gradio as gr
from gradio.events import Dependency

from workbench.core.text import listing
from workbench.ui.draft import Draft
from workbench.ui.events import QUIET, Trigger, Updates, Values
from workbench.ui.mount import view
from workbench.ui.workspace import Workspace
from workbench.views.payloads import custom_payload

WHOLE_DRAFT = ("request", "protocol", "model", "template")
"""The parts of a draft that a result can depend on, as `Draft.changes_since` names them."""


class LiveResult:
    """A view that follows typing. After an error it keeps its last result, under a banner."""

    def __init__(self, element_id: str, payload: str = "") -> None:
        self._banner = view(f"{element_id}-stale")
        self.view = view(element_id, payload)
        self.outputs = [self._banner, self.view]
        stale = custom_payload("Stale", "Out of date: this is from before the error.")
        self.on_error: Updates = {self._banner: stale}

    def show(self, payload: str) -> Updates:
        return {self._banner: "", self.view: payload}


class _Provenance(NamedTuple):
    """What a result was made from, and the label of the button that makes it again."""

    draft: Draft
    depends_on: Collection[str]
    button: str
    option_values: list[object] | None = None
    """The values of the tab's own options, if the result depends on them."""


class RequestedResult:
    """A view that a button fills. A banner appears when the draft or the tab's `options` change."""

    def __init__(
        self,
        workspace: Workspace,
        element_id: str,
        payload: str = "",
        *,
        made_from: Draft | None = None,
        follower_id: str | None = None,
        options: Sequence[gr.Component] = (),
    ) -> None:
        self._workspace = workspace
        self._options = options
        self._banner = view(f"{element_id}-stale")
        self.view = view(element_id, payload, follower_id=follower_id)
        provenance = None
        if made_from is not None:
            provenance = _Provenance(made_from, WHOLE_DRAFT, "Run")
        self._provenance = gr.State(provenance)
        self.inputs = {*workspace.inputs, *options, self._provenance}
        self.outputs = [self._banner, self.view, self._provenance]

    def watch(self, *more_triggers: Trigger) -> None:
        """Update the banner when the draft, an option or the result changes, and on these too."""
        triggers = [
            *self._workspace.changes,
            self.view.change,
            *(option.change for option in self._options),
            *more_triggers,
        ]
        gr.on(
            triggers, self._check, self.inputs, [self._banner], trigger_mode="always_last", **QUIET
        )

    def watch_after(self, event: Dependency) -> None:
        """Update the banner after a handler that changes the draft without an event of its own."""
        event.then(self._check, self.inputs, [self._banner], trigger_mode="always_last", **QUIET)

    def show(
        self,
        payload: str,
        draft: Draft,
        *,
        button: str,
        depends_on: Collection[str] = WHOLE_DRAFT,
        options_in: Values | None = None,
    ) -> Updates:
        """Show a result of this draft. `button` is the label of the one that makes it again.

        If the result depends on the tab's options, give the handler's values as `options_in`.
        """
        option_values = None
        if options_in is not None:
            option_values = self._option_values(options_in)
        provenance = _Provenance(draft, depends_on, button, option_values)
        return {self._banner: "", self.view: payload, self._provenance: provenance}

    def show_unrelated(self, payload: str = "") -> Updates:
        """Show what was not made from the draft, and so never goes out of date."""
        return {self._banner: "", self.view: payload, self._provenance: None}

    def changes(self, values: Values) -> list[str]:
        """The names of what the result depends on and has changed since it was made."""
        provenance = values[self._provenance]
        if provenance is None:
            return []
        draft_changes = self._workspace.draft(values).changes_since(provenance.draft)
        changes = [part for part in draft_changes if part in provenance.depends_on]
        if provenance.option_values not in (None, self._option_values(values)):
            changes.append("input above")
        return changes

    def _option_values(self, values: Values) -> list[object]:
        return [values[option] for option in self._options]

    def _check(self, values: Values) -> Updates:
        changes = self.changes(values)
        if not changes:
            return {self._banner: ""}
        verb = "has" if len(changes) == 1 else "have"
        button = values[self._provenance].button
        text = f"Out of date: the {listing(changes)} {verb} changed. Press {button}."
        return {self._banner: custom_payload("Stale", text)}


def join_notices(*notices: str | None) -> str:
    """The notices that are not empty, as one."""
    return " ".join(notice for notice in notices if notice)
