"""Arguments as tagged keys and values."""

from json.encoder import encode_basestring

from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader, Schemas
from workbench.parsing.readers.schema_types import must_be_string, parameter_types, typed_json
from workbench.parsing.sink import MARKER, Call, Sink

_DECISIVE_CHARS = 64  # A value whose type is still open after this many is held to its end.


class TaggedArguments(Reader):
    def __init__(self, sink: Sink, call: Call, schemas: Schemas) -> None:
        super().__init__(sink, call)
        self._schema = schemas.get(call.name, {})
        self._key: list[str] = []
        self._key_at = self._key_chars = 0
        self._name: str | None = None  # Of the parameter whose value comes next.
        self._types: frozenset[str] = frozenset()
        self._held: list[str] = []
        self._held_chars = self._held_at = 0
        self._is_streaming = self._is_fresh = self._has_newline = False

    def feed(self, state: State, text: str, at: int) -> Handback:
        if state.text == "key":
            self._key_at = self._key_at if self._key else at
            self._key.append(text)
            return None
        if state.trim_newlines:
            text, at = self._trimmed(text, at)
        if self._is_streaming:
            self.write(encode_basestring(text)[1:-1], at, at + len(text))
        elif text:
            self._hold(text, at)
        return None

    def _trimmed(self, text: str, at: int) -> tuple[str, int]:
        """One newline at each end is markup. A last newline waits to see whether it is that one."""
        if self._is_fresh and text[0] == "\n":
            self.mark(MARKER, at, at + 1)
            text, at = text[1:], at + 1
        self._is_fresh = False
        if self._has_newline:
            text, at = "\n" + text, at - 1
        self._has_newline = text.endswith("\n")
        return text[:-1] if self._has_newline else text, at

    def _hold(self, text: str, at: int) -> None:
        self._held_at = self._held_at if self._held else at
        self._held.append(text)
        if self._held_chars < _DECISIVE_CHARS and must_be_string(
            "".join(self._held)[:_DECISIVE_CHARS], self._types
        ):
            self.write(encode_basestring("".join(self._held))[:-1], self._held_at, at + len(text))
            self._is_streaming = True
        self._held_chars += len(text)

    def move(self, old: State, new: State, at: int) -> None:
        self._leave(old, at)
        if new.text == "value":
            if self._name is None:
                self.call.problem = "a value has no key"
            name, self._name = self._name or "", None
            lead = ", " if self.call.has_arguments else "{"
            self.write(
                f"{lead}{encode_basestring(name)}: ", self._key_at, self._key_at + self._key_chars
            )
            self._types, self._held, self._held_chars = parameter_types(self._schema, name), [], 0
            self._is_streaming, self._is_fresh, self._has_newline = False, True, False

    def _leave(self, state: State, at: int) -> None:
        if state.text == "key":
            raw, self._key = "".join(self._key), []
            found = state.pattern and state.pattern.match(raw.strip())
            self._name, self._key_chars = (found["name"] or "") if found else raw.strip(), len(raw)
        elif state.text == "value":
            end = at - self._has_newline
            if self._is_streaming:
                self.sink.arguments(self.call, '"')
            else:
                self.write(
                    typed_json("".join(self._held), self._types),
                    self._held_at if self._held else end,
                    end,
                )
            self.mark(MARKER, end, at)

    def close(self, state: State, at: int, *, cut: bool) -> Handback:
        self._leave(state, at)
        if self._name is not None:
            self.call.problem = f"the parameter {self._name[:40]!r} has no value"
        if self.call.has_arguments:
            self.sink.arguments(self.call, "}")
        return super().close(state, at, cut=cut)
