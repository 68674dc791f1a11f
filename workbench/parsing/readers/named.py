"""A call that the state machine takes apart: first its name, then arguments for one of the readers."""

import re

from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader, Schemas
from workbench.parsing.readers.json_text import JsonArguments
from workbench.parsing.readers.literals import LiteralArguments
from workbench.parsing.readers.tagged import TaggedArguments
from workbench.parsing.sink import DISCARDED, MARKER, NAME, Call, Sink

_HEADING = ("name", "id")


class NamedCall(Reader):
    def __init__(self, sink: Sink, call: Call, schemas: Schemas, state: State) -> None:
        super().__init__(sink, call)
        self._schemas = schemas
        self._heading: Heading | None = Heading(sink, call) if call.index is None else None
        self.body: Reader | None = None
        self._enter(state)

    def feed(self, state: State, text: str, at: int) -> Handback:
        meaning = state.text
        if meaning == "layout":
            self.mark(DISCARDED, at, at + len(text))
        elif meaning == "label":
            self.mark(MARKER, at, at + len(text))
        elif meaning in _HEADING:
            if self._heading is not None:
                self._heading.feed(state, text, at)
        elif self.body is not None:
            rest = self.body.feed(state, text, at)
            self.in_string = self.body.in_string
            return rest
        return None

    def move(self, old: State, new: State, at: int) -> None:
        if old.text in _HEADING and new.text not in _HEADING:
            self._announce(at)
        self._enter(new)
        if self.body is not None:
            self.body.move(old, new, at)

    def _announce(self, at: int, *, cut: bool = False) -> None:
        if self._heading is not None:
            self._heading.announce(at, cut=cut)
            self._heading = None

    def _enter(self, state: State) -> None:
        if self.body is not None:
            return
        if state.text == "json":
            self.body = JsonArguments(self.sink, self.call)
        elif state.text in ("key", "value"):
            self.body = TaggedArguments(self.sink, self.call, self._schemas)
        elif state.text in ("object", "string"):
            self.body = LiteralArguments(self.sink, self.call)

    def close(self, state: State, at: int, *, cut: bool) -> Handback:
        self._announce(at, cut=cut)
        return (
            self.body.close(state, at, cut=cut) if self.body else super().close(state, at, cut=cut)
        )


_ONE_WORD = re.compile(r"(?P<name>\S+)$")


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
