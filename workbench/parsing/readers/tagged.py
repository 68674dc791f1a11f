"""Arguments as tagged keys and values, such as `<parameter=port>Brest</parameter>`."""

from json.encoder import encode_basestring

from workbench.core.json_scanner import Scanner
from workbench.parsing.formats.matcher import Matcher
from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import ESCAPED_IN_JSON, Handback, Reader, Schemas
from workbench.parsing.readers.schema_types import (
    literal_json,
    must_be_string,
    parameter_types,
    stated_types,
    typed_json,
)
from workbench.parsing.sink import MARKER, Call, Sink

_DECISIVE_CHARS = 64  # A value whose type is still open after this many is held to its end.


class TaggedArguments(Reader):
    """A reader that writes the text of `key` and `value` states as a JSON object.

    A value is held until it is known to be a string, and streams from then on. Any other value is
    converted when it ends. A `type` state before the value says more than the schema does.
    """

    def __init__(self, sink: Sink, call: Call, schemas: Schemas, matcher: Matcher) -> None:
        super().__init__(sink, call)
        self._matcher = matcher
        self._schema = schemas.get(call.name, {})
        self._key: list[str] = []
        self._key_start = 0
        self._key_chars = 0
        self._parameter: str | None = None  # The one whose value comes next.
        self._stated_type = ""
        self._types: frozenset[str] = frozenset()
        self._held: list[str] = []
        self._held_start = 0
        self._held_chars = 0
        self._is_literal = False
        self._scanner = Scanner()
        self._is_streaming = False
        self._is_at_value_start = False
        self._holds_newline = False

    @property
    def is_complete(self) -> bool:
        return self._parameter is None

    def special_chars(self, state: State) -> frozenset[str] | None:
        if self._is_streaming and state.text == "value" and not self._holds_newline:
            return ESCAPED_IN_JSON
        return None

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        if state.text == "key":
            if not self._key:
                self._key_start = offset
            self._key.append(text)
            return None
        if state.text == "type":
            self._stated_type = (self._stated_type + text)[:_DECISIVE_CHARS]
            self.mark(MARKER, offset, offset + len(text))
            return None
        if state.is_guarded:
            self._guard(text)
        if state.trim_newlines:
            text, offset = self._trim(text, offset)
        if self._is_streaming:
            self.write(encode_basestring(text)[1:-1], offset, offset + len(text))
        elif text:
            self._hold(text, offset)
        return None

    def move(self, old: State, new: State, offset: int) -> None:
        if old.text == new.text == "value" and old is not new:
            return  # The value goes on, as it does into CDATA and out of it.
        self._leave(old, offset)
        if new.text == "value":
            self._begin_value(new)

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        self._leave(state, offset)
        if self._parameter is not None:
            self.call.problem = f"the parameter {self._parameter[:40]!r} has no value"
        if self.call.has_arguments:
            self.sink.arguments(self.call, "}")
        return super().close(state, offset, cut=cut)

    def _guard(self, text: str) -> None:
        """Note whether the text leaves a JSON string or a bracket open."""
        position = 0
        while 0 <= position < len(text):
            position = self._scanner.scan(text, position)
        self.in_string = self._scanner.in_string or self._scanner.depth > 0

    def _trim(self, text: str, offset: int) -> tuple[str, int]:
        """The text and its offset, without the one newline at each end of a value.

        A newline at the end of the text waits, to see whether it is the value's last.
        """
        if self._is_at_value_start:
            self._is_at_value_start = False
            if text[0] == "\n":
                self.mark(MARKER, offset, offset + 1)
                text = text[1:]
                offset += 1
        if self._holds_newline:
            text = "\n" + text
            offset -= 1
        self._holds_newline = text.endswith("\n")
        if self._holds_newline:
            text = text[:-1]
        return text, offset

    def _hold(self, text: str, offset: int) -> None:
        """Keep a part of a value, and start streaming if the value can only be a string."""
        if not self._held:
            self._held_start = offset
        self._held.append(text)
        if self._held_chars < _DECISIVE_CHARS and not self._is_literal:
            value = "".join(self._held)
            if must_be_string(value[:_DECISIVE_CHARS], self._types):
                open_string = encode_basestring(value)[:-1]
                self.write(open_string, self._held_start, offset + len(text))
                self._is_streaming = True
        self._held_chars += len(text)

    def _begin_value(self, state: State) -> None:
        if self._parameter is None:
            self.call.problem = "a value has no key"
        name = self._parameter or ""
        lead = ", " if self.call.has_arguments else "{"
        key_end = self._key_start + self._key_chars
        self.write(f"{lead}{encode_basestring(name)}: ", self._key_start, key_end)
        self._parameter = None
        self._types = stated_types(self._stated_type) or parameter_types(self._schema, name)
        self._stated_type = ""
        self._is_literal = state.is_literal
        self._held = []
        self._held_chars = 0
        self._is_streaming = False
        self._is_at_value_start = True
        self._holds_newline = False

    def _leave(self, state: State, offset: int) -> None:
        if state.text == "key":
            self._end_key(state)
        elif state.text == "value":
            self._end_value(offset)

    def _end_key(self, state: State) -> None:
        raw = "".join(self._key)
        self._key = []
        self._key_chars = len(raw)
        self._parameter = raw.strip()
        if state.pattern is None:
            return
        found = self._matcher.find(state.pattern, "match", self._parameter, self._key_start)
        if found is not None:
            self._parameter = found["name"] or ""

    def _end_value(self, offset: int) -> None:
        end = offset
        if self._holds_newline:
            end -= 1
        if self._is_streaming:
            self.sink.arguments(self.call, '"')
        else:
            start = self._held_start if self._held else end
            convert = literal_json if self._is_literal else typed_json
            self.write(convert("".join(self._held), self._types), start, end)
        self.mark(MARKER, end, offset)
