"""What one browser tab keeps on the server."""

from collections import deque
from dataclasses import dataclass, field

from workbench.ui.events import Task, Updates

_UNDO_STEPS = 20


@dataclass
class Session:
    """`revision` rises when the draft changes other than by typing.

    `own_template` is the last model whose own template was put in the editor, and that template. A step of `earlier`
    or `later` holds the values that Undo or Redo brings back.
    """

    template_source: str | None = None
    own_template: tuple[str, str] | None = None
    revision: int = 0
    earlier: deque[Updates] = field(default_factory=lambda: deque(maxlen=_UNDO_STEPS))
    later: deque[Updates] = field(default_factory=deque)
    tasks: dict[str, Task] = field(default_factory=dict)

    def begin(self, name: str) -> Task:
        """It takes the place of the last task of that name."""
        if last := self.tasks.get(name):
            last.is_replaced = True
            last.cancel.set()
        self.tasks[name] = Task()
        return self.tasks[name]

    def stop(self, *names: str) -> None:
        """With no names, every task."""
        for name, task in list(self.tasks.items()):
            if name in names or not names:
                task.cancel.set()
