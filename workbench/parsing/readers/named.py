"""A call that the state machine takes apart: first its name, then arguments for one of the readers."""

from workbench.parsing.format import State
from workbench.parsing.readers.base import Handback, Heading, Reader, Schemas
from workbench.parsing.readers.json_text import JsonArguments
from workbench.parsing.readers.literals import LiteralArguments
from workbench.parsing.readers.tagged import TaggedArguments
from workbench.parsing.sink import DISCARDED, MARKER, Call, Sink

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
        return self.body.close(state, at, cut=cut) if self.body else super().close(state, at, cut=cut)
