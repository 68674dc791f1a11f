"""A tab: a toolbar with one primary action, a status line, panes, and "The same in Python"."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import gradio as gr
from gradio.blocks import Block

from workbench.ui.controls import Download, button, column, toolbar
from workbench.ui.events import QUIET, Action, Handler, StatusLine, Trigger, Updates, notice, on
from workbench.ui.frame import Frame
from workbench.ui.mount import message, slot, view
from workbench.ui.scripts import python_box
from workbench.ui.sharing import Shared, require_no_secret, shared_file
from workbench.ui.tasks import RunningTasks


class Tab:
    """The parts that every tab has. A tab's own class fills `toolbar` and `body()`.

    `uses` names the parts of the draft that are on screen with it, besides the model: "request",
    "template", "protocol" and "adapt".
    """

    def __init__(self, frame: Frame, name: str, primary_label: str, *uses: str) -> None:
        self.frame = frame
        self.name = name
        self.tasks = RunningTasks()
        self._setup: dict[str, object] = {"uses": uses, "follows": []}
        frame.tab_setups[name] = self._setup
        prefix = name.lower()
        with column("tab", element_id=f"{prefix}-tab") as self._column:
            with toolbar() as self.toolbar:
                self.primary_button = button(primary_label, "wb-primary")
                self._stop_button = button("Stop", "stopper")
                self._stop_button.interactive = False
            self.status = view(f"{prefix}-status", classes="status")
            self._refresher = slot(f"refresh-{name}")
        frame.tab_statuses.append(self.status)
        self._status_line = StatusLine(self.status, self._stop_button, self.tasks)
        self._stop_button.click(self._stop, concurrency_limit=None, **QUIET)

    @contextmanager
    def body(self, script: str = "") -> Iterator[None]:
        """The place for the tab's panes. `script` is the first text of "The same in Python"."""
        with self._column:
            yield
            self.code = python_box(script)

    def on(
        self,
        triggers: list[Trigger],
        handler: Handler,
        outputs: Iterable[Block],
        *,
        more_inputs: Iterable[gr.Component] = (),
        on_error: Updates | None = None,
    ) -> None:
        """Run an action on each trigger. It is given all that is on screen."""
        inputs = [*self.frame.inputs, *more_inputs]
        on(triggers, handler, inputs, outputs, self._status_line, on_error=on_error)

    def on_change(
        self,
        field: gr.Component,
        handler: Handler,
        inputs: Iterable[gr.Component],
        outputs: Iterable[Block],
        on_error: Updates,
        *,
        clears_status: bool = False,
    ) -> None:
        """Draw a field whenever it changes."""
        on(
            [field.change],
            handler,
            [field, *inputs],
            outputs,
            self._status_line,
            on_error=on_error,
            clears_status=clears_status,
            trigger_mode="always_last",
        )

    def follow(
        self,
        fields: Iterable[gr.Component],
        handler: Handler,
        outputs: Iterable[Block],
        *,
        more_inputs: Iterable[gr.Component] = (),
        on_error: Updates | None = None,
        polls: bool = False,
    ) -> None:
        """Run a handler when the tab is opened, and whenever a field changes while it is open.

        With `on_error` it draws a live view, and owns the status. If it `polls`, it also runs
        every second.
        """
        followed = list(fields)
        self._setup |= {"follows": self.frame.names_of(followed), "polls": polls}
        on(
            [self._refresher.input],
            handler,
            [*followed, *more_inputs, self._refresher],
            outputs,
            self._status_line,
            on_error=on_error,
            clears_status=on_error is not None,
            trigger_mode="always_last",
        )

    def template_revision(self, action: Action) -> str:
        """In a following handler, a text that changes when the template is replaced, not typed."""
        return str(action[self._refresher])

    def download(self, save_button: gr.Button, make_file: Callable[[Action], Download]) -> None:
        """Have a button save a file. The server keeps no copy of it."""

        def send(action: Action) -> Updates:
            file = make_file(action)
            require_no_secret(file, self.frame.values(action))
            return {self.frame.file: message(file._asdict())}

        self.on([save_button.click], send, [self.frame.file])

    def share(
        self,
        save_button: gr.Button,
        record_of: Callable[[Action], Shared],
        make_file: Callable[[Shared], Download],
    ) -> None:
        """As `download`, for a trace or a log, which is redacted if the page's switch is on."""

        def send(action: Action) -> Updates:
            file, words = shared_file(record_of(action), make_file, self.frame.values(action))
            updates: Updates = {self.frame.file: message(file._asdict())}
            return updates | {self.status: notice(words)} if words else updates

        self.on([save_button.click], send, [self.frame.file])

    def replace_tasks(self, action: Action) -> None:
        """End the tab's action under way, which must not overwrite what is about to be shown."""
        self.tasks.end(self.tasks.begin(action.page, "action"))

    def _stop(self, request: gr.Request) -> None:
        for task in self.tasks.of(str(request.session_hash)):
            task.cancel.set()
