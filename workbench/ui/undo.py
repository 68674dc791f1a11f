"""Undo and Redo, for what a button, an example or a file replaces. The browser undoes typing."""

from collections import deque

import gradio as gr

from workbench.ui.events import QUIET, Updates, Values
from workbench.ui.session import TEMPLATE, Session, UndoStep


class UndoButtons:
    """The Undo and Redo buttons. Their steps are kept in the session."""

    def __init__(self, session: gr.State) -> None:
        self._session = session
        self._undo_button = gr.Button("Undo", min_width=50, interactive=False)
        self._redo_button = gr.Button("Redo", min_width=50, interactive=False)
        # Not a State, whose change event comes before the other values of the same update.
        self.revision = gr.Number(0, visible="hidden", container=False)
        self.outputs = [self._undo_button, self._redo_button, self.revision]

    def wire(self, fields: list[gr.Component]) -> None:
        """Connect the buttons. `fields` are all the components that a step may hold."""
        inputs = {self._session, *fields}
        outputs = [*fields, *self.outputs]
        self._undo_button.click(self._undo, inputs, outputs, **QUIET)
        self._redo_button.click(self._redo, inputs, outputs, **QUIET)

    def replace(self, values: Values, step: UndoStep) -> Updates:
        """Give components new values, and push an undo step with their old ones."""
        session = values[self._session]
        current = self._current(values, step)
        if current != step:
            self.remember(session, current)
        return self._apply(session, step)

    def remember(self, session: Session, step: UndoStep) -> Updates:
        """Push an undo step for a change that the browser has already made."""
        session.undo_steps.append(step)
        session.redo_steps.clear()
        return self._buttons(session)

    def _undo(self, values: Values) -> Updates:
        session = values[self._session]
        return self._take_step(values, session.undo_steps, session.redo_steps)

    def _redo(self, values: Values) -> Updates:
        session = values[self._session]
        return self._take_step(values, session.redo_steps, session.undo_steps)

    def _take_step(
        self, values: Values, steps: deque[UndoStep], opposite_steps: deque[UndoStep]
    ) -> Updates:
        """Apply the last of `steps`, and push the way back onto `opposite_steps`."""
        session = values[self._session]
        if not steps:
            return self._buttons(session)
        step = steps.pop()
        opposite_steps.append(self._current(values, step))
        return self._apply(session, step)

    def _current(self, values: Values, step: UndoStep) -> UndoStep:
        """The present values of all that a step would change."""
        present = {**values, TEMPLATE: values[self._session].template_source}
        return {key: present[key] for key in step}

    def _apply(self, session: Session, step: UndoStep) -> Updates:
        fields = dict(step)
        session.template_source = fields.pop(TEMPLATE, session.template_source)
        session.revision += 1
        return {**fields, **self._buttons(session)}

    def _buttons(self, session: Session) -> Updates:
        return {
            self._undo_button: gr.update(interactive=bool(session.undo_steps)),
            self._redo_button: gr.update(interactive=bool(session.redo_steps)),
            self.revision: session.revision,
        }
