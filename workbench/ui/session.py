"""What one browser tab keeps on the server."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

import gradio as gr

from workbench.ui.tasks import Task

UndoStep = dict[gr.Component | str, Any]
"""The values that Undo or Redo brings back, by component. The template's key is `TEMPLATE`."""
TEMPLATE = "template"

_MOST_UNDO_STEPS = 20


@dataclass
class Session:
    """One browser tab's edited template, its undo steps and its running tasks."""

    template_source: str | None = None
    """The edited template, or None while the model's own is in use."""
    own_template: tuple[str, str] | None = None
    """The last model whose own template was put in the editor, and that template's source."""
    revision: int = 0
    """A count that rises when the draft changes other than by typing."""
    undo_steps: deque[UndoStep] = field(default_factory=lambda: deque(maxlen=_MOST_UNDO_STEPS))
    redo_steps: deque[UndoStep] = field(default_factory=deque)
    tasks: dict[str, Task] = field(default_factory=dict)

    def begin(self, name: str) -> Task:
        """A new task. It cancels the last task of this name, and takes its place."""
        last_task = self.tasks.get(name)
        if last_task is not None:
            last_task.is_replaced = True
            last_task.cancel.set()
        task = Task()
        self.tasks[name] = task
        return task

    def stop(self, name: str | None = None) -> None:
        """Cancel the task of this name, or every task."""
        for task_name, task in list(self.tasks.items()):
            if name is None or name == task_name:
                task.cancel.set()
