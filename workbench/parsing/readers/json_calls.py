"""Whole calls as JSON objects, `{"name": ..., "arguments": ...}`: alone, in a row, or in a list."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from workbench.core.json_scanner import Scanner
from workbench.parsing.formats.spec import CallKeys, State
from workbench.parsing.readers.base import ESCAPED_IN_JSON, Handback, Reader
from workbench.parsing.sink import ARGUMENTS, DISCARDED, MARKER, NAME, Call, Sink

# What each key is for. A format may add keys of its own.
_ROLES = {
    "name": "name",
    "id": "id",
    "type": "markup",
    "arguments": "arguments",
    "parameters": "arguments",
}
_SCALAR_END = re.compile(r"[,}\s]")
_NOT_BLANK = re.compile(r"\S")
_NO_CALL = -1

# One place in the object's syntax. It takes the text, a position in it and the text's offset, and
# returns the position up to which it has read, or `_NO_CALL` if a call can't go on like this.
_Phase = Callable[[str, int, int], int]


class _Field(NamedTuple):
    """The value of one of a call's keys, and where it stands in the output."""

    value: str
    start: int
    end: int


class JsonCalls(Reader):
    """A reader of call objects, which streams the arguments as soon as the name is known.

    With `tentative`, the text may be an ordinary answer. It is then a call only if it has both a
    name and an object of arguments, and otherwise it is handed back. So is a call that has none of
    the `names`, if there are any.
    """

    def __init__(
        self, sink: Sink, call: Call, keys: CallKeys, names: Collection[str], *, tentative: bool
    ) -> None:
        super().__init__(sink, call)
        self._roles = _roles_of(keys)
        self._name_is_key = keys.name_is_key
        self._names = names
        self._in_wrapper = False
        self._is_tentative = tentative
        self._in_list = False
        self._follows_call = False
        self._phase: _Phase = self._between_calls
        self._held: list[str] = []  # All text since `call.start`, until the call is announced.
        self._scanner = Scanner()
        self._role = ""  # That of the current key. Empty if it has none.
        self._raw: list[str] = []  # The key or the value that is being read.
        self._unknown_key_end = 0
        self._value_start = 0
        self._value_first_char = ""
        self._fields: dict[str, _Field] = {}

    def special_chars(self, state: State) -> frozenset[str] | None:
        is_streaming = self._role == "arguments" and self._value_first_char == "{"
        if is_streaming and self._scanner.is_amid_string and self._phase == self._in_value:
            return ESCAPED_IN_JSON
        return None

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        if not self._held and self.call.index is None:
            self.call.start = offset
        position = 0
        while position < len(text):
            following = self._phase(text, position, offset)
            if following == _NO_CALL:
                return self._hand_back(text, position, offset)
            position = following
        if self.call.index is None:
            self._hold(text, offset)
        self.in_string = self._scanner.in_string
        return None

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        call = self.call
        held = "".join(self._held)
        if call.index is not None:
            if not cut:
                call.problem = call.problem or "its JSON object is not closed"
            return super().close(state, offset, cut=cut)

        is_after_last_call = self._follows_call and self._phase == self._between_calls
        if is_after_last_call and not held.strip(" \t\r\n,;"):
            self.sink.mark(MARKER, call.start, offset)
            if cut and (self._in_list or not state.may_end):
                self.sink.calls[-1].is_cut = True
            return None
        if self._is_tentative:
            return Handback(held, call.start)
        if not cut:
            call.problem = call.problem or "it has no name"
        return super().close(state, offset, cut=cut)

    def _hold(self, text: str, offset: int) -> None:
        """Keep the part of the text that belongs to the current call."""
        self._held.append(text[max(self.call.start - offset, 0) :])

    def _hand_back(self, text: str, position: int, offset: int) -> Handback:
        """The rest of the text if the call was announced, or else all since the call began."""
        self.in_string = False
        if self.call.index is not None:
            self.call.problem = self.call.problem or "its JSON is broken"
            return Handback(text[position:], offset + position)
        self._hold(text, offset)
        read_end = max(offset + position, self._unknown_key_end)
        read_chars = read_end - self.call.start
        return Handback("".join(self._held), self.call.start, read_chars)

    # The phases, in the order in which an object goes through them.

    def _between_calls(self, text: str, position: int, offset: int) -> int:
        char = text[position]
        is_separator = char in ",;" and self._follows_call
        if char == "{":
            self._fields = {}
            self._phase = self._before_key
        elif char == "[" and not self._in_list:
            self._in_list = True
        elif char == "]" and self._in_list and self._follows_call:
            self._in_list = False
            self.sink.mark(MARKER, self.call.start, offset + position + 1)
            self._begin_next_call(offset + position + 1)
        elif not char.isspace() and not is_separator:
            return _NO_CALL
        return position + 1

    def _before_key(self, text: str, position: int, offset: int) -> int:
        if text[position] != '"':
            return self._punctuation(text, position, offset, {"}": self._between_calls})
        self._raw = []
        self._phase = self._in_key
        return position

    def _in_key(self, text: str, position: int, offset: int) -> int:
        end = self._scanner.scan(text, position)
        stop = len(text) if end < 0 else end
        self._raw.append(text[position:stop])
        self.mark(MARKER, offset + position, offset + stop)
        if end < 0:
            return stop
        raw = "".join(self._raw)
        key = _decode_string(raw) or ""
        self._role = self._roles.get(key, "")
        self._phase = self._before_colon
        if self._name_is_key and key and not self._role and "name" not in self._fields:
            self._fields["name"] = _Field(key, offset + stop - len(raw) + 1, offset + stop - 1)
            self._role = "arguments"
        if self._is_tentative and self.call.index is None and not self._role:
            self._unknown_key_end = offset + stop
            return _NO_CALL
        return stop

    def _before_colon(self, text: str, position: int, offset: int) -> int:
        return self._punctuation(text, position, offset, {":": self._before_value})

    def _before_value(self, text: str, position: int, offset: int) -> int:
        if text[position].isspace():
            return self._skip_blanks(text, position, offset)
        start = offset + position
        if self._role == "wrapper" and text[position] == "{" and not self._in_wrapper:
            self._in_wrapper = True
            return self._punctuation(text, position, offset, {"{": self._before_key})
        self._raw = []
        self._value_start = start
        self._value_first_char = text[position]
        self._phase = self._in_value
        if self._role in self._fields:
            # Ignore a repeated key: the first value may already have been streamed.
            self._role = ""
        if self._role == "arguments" and self._value_first_char == "{":
            self._fields["arguments"] = _Field("", start, start)
            self._announce_if_ready(start)
        return position

    def _in_value(self, text: str, position: int, offset: int) -> int:
        first_char = self._value_first_char
        if first_char in '"{[':
            end = self._scanner.scan(text, position)
        elif found := _SCALAR_END.search(text, position):
            end = found.start()
        else:
            end = -1
        stop = len(text) if end < 0 else end
        if self._role == "arguments" and first_char == "{" and self.call.index is not None:
            self.write(text[position:stop], offset + position, offset + stop)
        else:
            self._raw.append(text[position:stop])
        if end >= 0:
            self._phase = self._after_value
            self._end_value(offset + end)
        return stop

    def _after_value(self, text: str, position: int, offset: int) -> int:
        phases = {",": self._before_key, "}": self._between_calls}
        return self._punctuation(text, position, offset, phases)

    # What the phases share.

    def _skip_blanks(self, text: str, position: int, offset: int) -> int:
        found = _NOT_BLANK.search(text, position)
        stop = found.start() if found else len(text)
        self.mark(MARKER, offset + position, offset + stop)
        return stop

    def _punctuation(
        self, text: str, position: int, offset: int, phases: Mapping[str, _Phase]
    ) -> int:
        """Read one of the characters in `phases`, and go on to its phase."""
        char = text[position]
        if char.isspace():
            return self._skip_blanks(text, position, offset)
        if char not in phases:
            return _NO_CALL
        end = offset + position + 1
        self.mark(MARKER, end - 1, end)
        self._phase = phases[char]
        if char == "}" and self._in_wrapper:
            self._in_wrapper = False
            self._phase = self._after_value
        elif char == "}":
            if self.call.index is None:
                return _NO_CALL
            self.sink.close(self.call, end)
            self._begin_next_call(end)
        return position + 1

    def _end_value(self, end: int) -> None:
        raw = "".join(self._raw)
        if self._role == "arguments":
            self._end_arguments(raw, end)
        elif self._role in ("name", "id") and (value := _decode_string(raw)):
            self._fields[self._role] = _Field(value, self._value_start + 1, end - 1)
        fate = MARKER if self._role else DISCARDED
        self.mark(fate, self._value_start, end)
        self._announce_if_ready(end)

    def _end_arguments(self, raw: str, end: int) -> None:
        """Keep the arguments that were not streamed. Models also write them as a string or null."""
        decoded = "" if raw == "null" else _decode_string(raw)
        arguments = raw if decoded is None else decoded.strip()
        is_announced = self.call.index is not None
        if is_announced or not self._is_tentative or arguments.startswith("{"):
            self._fields["arguments"] = _Field(arguments, self._value_start, end)
        if is_announced:
            self.write(arguments, self._value_start, end)

    def _announce_if_ready(self, offset: int) -> None:
        """Announce the call, and send the arguments that came before its name."""
        name = self._fields.get("name")
        arguments = self._fields.get("arguments")
        if self.call.index is not None or name is None:
            return
        if self._is_tentative and arguments is None:
            return
        if self._names and name.value not in self._names:
            return
        call_id = None
        if "id" in self._fields:
            call_id = self._fields["id"].value
        self.sink.announce(self.call, name.value, call_id)
        self.sink.mark(NAME, name.start, name.end)
        if arguments is not None:
            self.sink.arguments(self.call, arguments.value)
            self.sink.mark(ARGUMENTS, arguments.start, arguments.end)
        self.sink.mark(MARKER, self.call.start, offset)
        self._held = []

    def _begin_next_call(self, start: int) -> None:
        self.call = Call(start)
        self._held = []
        self._follows_call = True


def _roles_of(keys: CallKeys) -> dict[str, str]:
    """What each key of a call's object is for."""
    roles = dict.fromkeys(keys.others, "markup")
    if not keys.name_is_key:
        roles = _ROLES | roles | {keys.name: "name", keys.arguments: "arguments"}
    roles[keys.id] = "id"
    if keys.wrapper is not None:
        roles[keys.wrapper] = "wrapper"
    return roles


def _decode_string(raw: str) -> str | None:
    """A JSON string's value, or None for anything else. Half characters stay escaped."""
    if not raw.startswith('"'):
        return None
    try:
        value: str = json.loads(raw, strict=False)
    except ValueError:
        return None
    return value.encode(errors="backslashreplace").decode()
