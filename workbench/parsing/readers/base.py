"""What the engine asks of a reader."""

from collections.abc import Mapping
from typing import Any

from workbench.parsing.formats.spec import State
from workbench.parsing.sink import ARGUMENTS, Call, Fate, Sink

# Text that a reader gives back because it is not part of a call, and where it began.
Handback = tuple[str, int] | None
Schemas = Mapping[str, dict[str, Any]]


class Reader:
    """The result must depend only on the text so far, never on how it was cut."""

    in_string = False  # Whether a marker's characters would now be data.

    def __init__(self, sink: Sink, call: Call) -> None:
        self.sink, self.call = sink, call

    def feed(self, state: State, text: str, at: int) -> Handback:
        raise NotImplementedError

    def move(self, old: State, new: State, at: int) -> None:
        """The engine goes from one state of the call to another."""

    def close(self, state: State, at: int, *, cut: bool) -> Handback:
        """The call ends in `state`: by a marker, or `cut` by the end of the output."""
        self.call.cut = cut and not (state.may_end and self.is_complete)
        self.call.in_string = self.in_string
        self.sink.close(self.call, at)
        return None

    @property
    def is_complete(self) -> bool:
        return False

    def mark(self, fate: Fate, start: int, end: int) -> None:
        """A call with no name is discarded as a whole."""
        if self.call.index is not None:
            self.sink.mark(fate, start, end)

    def write(self, json_text: str, start: int, end: int) -> None:
        self.sink.arguments(self.call, json_text)
        if self.sink.ledger is not None:
            self.mark(ARGUMENTS, start, end)
