"""Undo and Redo, for what a button, an example or a file replaces. The browser itself undoes typing."""

from collections import deque
from typing import Any

import gradio as gr

from workbench.ui.events import QUIET, Updates
from workbench.ui.session import Session

TEMPLATE = "template"  # The key, among the components, of the one value that the session holds.


class Undoing:
    def __init__(self, session: Any) -> None:
        self._session = session
        self._undo, self._redo = (
            gr.Button(name, min_width=50, interactive=False) for name in ("Undo", "Redo")
        )
        # Not a State, whose change event comes before the other values of the same update.
        self.revision = gr.Number(0, visible="hidden", container=False)
        self.outputs = [self._undo, self._redo, self.revision]

    def wire(self, fields: list[Any]) -> None:
        """`fields` are all the components that a step may hold."""
        inputs, outputs = {self._session, *fields}, [*fields, *self.outputs]
        self._undo.click(self._back, inputs, outputs, **QUIET)
        self._redo.click(self._forward, inputs, outputs, **QUIET)

    def replace(self, values: Updates, step: Updates) -> Updates:
        if (current := self._current(values, step)) != step:
            self.remember(values[self._session], current)
        return self._show(values[self._session], step)

    def remember(self, session: Session, step: Updates) -> Updates:
        """For what has been replaced already."""
        session.earlier.append(step)
        session.later.clear()
        return self._show(session, {})

    def _back(self, values: Updates) -> Updates:
        return self._swap(values, values[self._session].earlier, values[self._session].later)

    def _forward(self, values: Updates) -> Updates:
        return self._swap(values, values[self._session].later, values[self._session].earlier)

    def _swap(self, values: Updates, source: deque[Updates], target: deque[Updates]) -> Updates:
        step = source.pop() if source else {}
        if step:
            target.append(self._current(values, step))
        return self._show(values[self._session], step)

    def _current(self, values: Updates, step: Updates) -> Updates:
        return {
            key: values[self._session].template_source if key == TEMPLATE else values[key]
            for key in step
        }

    def _show(self, session: Session, step: Updates) -> Updates:
        if step:
            session.template_source = step.get(TEMPLATE, session.template_source)
            session.revision += 1
        return {
            **{key: value for key, value in step.items() if key != TEMPLATE},
            self._undo: gr.update(interactive=bool(session.earlier)),
            self._redo: gr.update(interactive=bool(session.later)),
            self.revision: session.revision,
        }
