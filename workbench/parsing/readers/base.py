"""What the engine asks of a reader."""

from collections.abc import Mapping
from typing import NamedTuple

from workbench.core.values import Json
from workbench.parsing.formats.spec import State
from workbench.parsing.sink import ARGUMENTS, Call, Fate, Sink

Schemas = Mapping[str, Json]
"""The JSON schema of each tool's parameters, by the tool's name."""

ESCAPED_IN_JSON = frozenset(['"', "\\", *map(chr, range(0x20))])
"""The characters that a JSON string can't hold as they are."""


class Handback(NamedTuple):
    """Text that a reader gives back because it is no part of a call, and where it began.

    `read_chars` is how far into it the reader got before it knew.
    """

    text: str
    offset: int
    read_chars: int = 0


class Reader:
    """The base of the classes that read the text inside a call.

    What a reader sends must depend only on the text so far, never on how it was cut.
    """

    in_string = False
    """Whether a marker's characters would now be data."""

    def __init__(self, sink: Sink, call: Call) -> None:
        self.sink = sink
        self.call = call

    @property
    def is_complete(self) -> bool:
        """Whether the arguments have come to their own end, so that no marker is needed."""
        return False

    def special_chars(self, state: State) -> frozenset[str] | None:
        """The characters that the reader must see now, or None if that is all of them.

        Text without any would go into the call's arguments as it is, and change nothing else.
        """
        return None

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        """Read more text, which begins at `offset` in the output."""
        raise NotImplementedError

    def move(self, old: State, new: State, offset: int) -> None:
        """Follow the engine from one state of the call to another."""

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        """End the call in `state`: at a marker or, with `cut`, at the end of the output."""
        self.call.is_cut = cut and not (state.may_end and self.is_complete)
        self.call.ends_in_string = self.in_string
        self.sink.close(self.call, offset)
        return None

    def mark(self, fate: Fate, start: int, end: int) -> None:
        """Give characters a fate, if the call has a name. One without is discarded as a whole."""
        if self.call.index is not None:
            self.sink.mark(fate, start, end)

    def write(self, json_text: str, start: int, end: int) -> None:
        """Send JSON as the arguments that the output's characters in this range stand for."""
        self.sink.arguments(self.call, json_text)
        if self.sink.ledger is not None:
            self.mark(ARGUMENTS, start, end)
