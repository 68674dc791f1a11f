"""What the engine asks of a reader, and the reader for calls that state their name before their arguments."""

import re
from collections.abc import Mapping
from typing import Any

from workbench.parsing.format import State
from workbench.parsing.sink import ARGUMENTS, MARKER, NAME, Call, Fate, Sink

# Text that a reader gives back because it is not part of a call, and where it began.
Handback = tuple[str, int] | None
Schemas = Mapping[str, dict[str, Any]]

_ONE_WORD = re.compile(r"(?P<name>\S+)$")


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


class Heading:
    """Collects a call's name and id, and announces them together."""

    def __init__(self, sink: Sink, call: Call) -> None:
        self._sink, self._call = sink, call
        self._texts: dict[str, list[str]] = {"name": [], "id": []}
        self._start = -1
        self._pattern: re.Pattern[str] | None = None

    def feed(self, state: State, text: str, at: int) -> None:
        if state.text == "name" and self._start < 0:
            self._start, self._pattern = at, state.pattern
        self._texts[state.text].append(text)

    def announce(self, at: int, *, cut: bool = False) -> None:
        raw = "".join(self._texts["name"])
        found = (self._pattern or _ONE_WORD).match(raw.strip())
        if found is None or not found["name"]:
            self._call.problem = f"its header {raw.strip()[:60]!r} gives no name"
            return
        is_whole = raw[-1].isspace() or found.end("name") < found.end() or any(self._texts["id"])
        if cut and not is_whole:
            return  # It may be only the start of a name.
        call_id = found.groupdict().get("id") or "".join(self._texts["id"]).strip()
        self._sink.announce(self._call, found["name"].strip(), call_id)
        start = self._start + len(raw) - len(raw.lstrip())
        self._sink.mark(NAME, start, start + found.end())
        if not raw.strip()[found.end() :]:
            self._sink.mark(MARKER, self._call.start, at)
