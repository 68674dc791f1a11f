"""Whole calls as JSON objects, `{"name": ..., "arguments": ...}`: alone, in a row, or in a list."""

import json
import re
from collections.abc import Callable

from workbench.core.json_scanner import Scanner
from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader
from workbench.parsing.sink import ARGUMENTS, DISCARDED, MARKER, NAME, Call, Sink

_ARGUMENT_KEYS = ("arguments", "parameters")
_CALL_KEYS = ("name", "id", "type", *_ARGUMENT_KEYS)
_SCALAR_END = re.compile(r"[,}\s]")
_NOT_BLANK = re.compile(r"\S")
_STOP = -1


class JsonCalls(Reader):
    """With `tentative`, the text may be an ordinary answer: it is a call only with a name and an arguments object."""

    def __init__(self, sink: Sink, call: Call, *, tentative: bool) -> None:
        super().__init__(sink, call)
        self._tentative = tentative
        self._in_list = self._follows_call = False
        self._step: Callable[[str, int, int], int] = self._between
        self._held: list[str] = []  # All text since `call.start`, until the call is announced.
        self._scanner = Scanner()
        self._key = ""
        self._value: list[str] = []
        self._value_at, self._value_kind = 0, ""
        self._fields: dict[str, tuple[str, int, int]] = {}

    def feed(self, state: State, text: str, at: int) -> Handback:
        if not self._held and self.call.index is None:
            self.call.start = at
        position = 0
        while position < len(text):
            following = self._step(text, position, at)
            if following == _STOP:
                return self._give_back(text, position, at)
            position = following
        if self.call.index is None:
            self._held.append(text[max(self.call.start - at, 0) :])
        self.in_string = self._scanner.in_string
        return None

    def _give_back(self, text: str, position: int, at: int) -> Handback:
        self.in_string = False
        if self.call.index is not None:
            self.call.problem = self.call.problem or "its JSON is broken"
            return text[position:], at + position
        return "".join(self._held) + text[max(self.call.start - at, 0) :], self.call.start

    def _expect(self, text: str, position: int, at: int) -> tuple[str, int]:
        """The next character that isn't blank, if there is one yet, and its index."""
        found = _NOT_BLANK.search(text, position)
        index = found.start() if found else len(text)
        self.mark(MARKER, at + position, at + index)
        return text[index : index + 1], index

    def _punctuation(
        self, text: str, position: int, at: int, steps: dict[str, Callable[..., int]]
    ) -> int:
        char, index = self._expect(text, position, at)
        if index > position:
            return index
        if char not in steps:
            return _STOP
        self.mark(MARKER, at + index, at + index + 1)
        self._step = steps[char]
        return self._end_object(index + 1, at) if char == "}" else index + 1

    def _between(self, text: str, position: int, at: int) -> int:
        char = text[position]
        if char == "{":
            self._fields, self._step = {}, self._before_key
        elif char == "[" and not self._in_list:
            self._in_list = True
        elif char == "]" and self._in_list and self._follows_call:
            self._in_list = False
            self.sink.mark(MARKER, self.call.start, at + position + 1)
            self._next_call(at + position + 1)
        elif not (char.isspace() or (char in ",;" and self._follows_call)):
            return _STOP
        return position + 1

    def _before_key(self, text: str, position: int, at: int) -> int:
        if text[position] != '"':
            return self._punctuation(text, position, at, {"}": self._between})
        self._value, self._step = [], self._in_key
        return position

    def _in_key(self, text: str, position: int, at: int) -> int:
        end = self._scanner.scan(text, position)
        stop = len(text) if end < 0 else end
        self._value.append(text[position:stop])
        self.mark(MARKER, at + position, at + stop)
        if end >= 0:
            self._key, self._step = _decode("".join(self._value)) or "", self._before_colon
            if self._tentative and self.call.index is None and self._key not in _CALL_KEYS:
                return _STOP
            self._key = "arguments" if self._key in _ARGUMENT_KEYS else self._key
        return stop

    def _before_colon(self, text: str, position: int, at: int) -> int:
        return self._punctuation(text, position, at, {":": self._before_value})

    def _before_value(self, text: str, position: int, at: int) -> int:
        char, index = self._expect(text, position, at)
        if index > position:
            return index
        self._value, self._value_at, self._value_kind, self._step = (
            [],
            at + index,
            char,
            self._in_value,
        )
        if self._key in self._fields:
            self._key = ""  # The first stands: it may have been sent.
        if self._key == "arguments" and char == "{":
            self._fields["arguments"] = ("", at + index, at + index)
            self._announce(at + index)
        return index

    def _in_value(self, text: str, position: int, at: int) -> int:
        if self._value_kind in '"{[':
            end = self._scanner.scan(text, position)
        else:
            found = _SCALAR_END.search(text, position)
            end = found.start() if found else -1
        stop = len(text) if end < 0 else end
        if self._key == "arguments" and self._value_kind == "{" and self.call.index is not None:
            self.write(text[position:stop], at + position, at + stop)
        else:
            self._value.append(text[position:stop])
        if end >= 0:
            self._step = self._after_value
            self._end_value(at + end)
        return stop

    def _end_value(self, end: int) -> None:
        raw = "".join(self._value)
        if self._key == "arguments":
            decoded = "" if raw == "null" else _decode(raw)
            if (
                not self._tentative
                or (decoded or raw).lstrip().startswith("{")
                or self.call.index is not None
            ):
                self._fields["arguments"] = (
                    raw if decoded is None else decoded.strip(),
                    self._value_at,
                    end,
                )
            if self.call.index is not None:
                self.write(self._fields["arguments"][0], self._value_at, end)
        elif self._key in ("name", "id") and (value := _decode(raw)):
            self._fields[self._key] = (value, self._value_at + 1, end - 1)
        self.mark(MARKER if self._key in _CALL_KEYS else DISCARDED, self._value_at, end)
        self._announce(end)

    def _after_value(self, text: str, position: int, at: int) -> int:
        return self._punctuation(text, position, at, {",": self._before_key, "}": self._between})

    def _announce(self, now: int) -> None:
        fields = self._fields
        if (
            self.call.index is not None
            or "name" not in fields
            or (self._tentative and "arguments" not in fields)
        ):
            return
        self.sink.announce(self.call, fields["name"][0], fields.get("id", (None,))[0])
        self.sink.mark(NAME, *fields["name"][1:])
        if "arguments" in fields:
            self.sink.arguments(self.call, fields["arguments"][0])
            self.sink.mark(ARGUMENTS, *fields["arguments"][1:])
        self.sink.mark(MARKER, self.call.start, now)
        self._held = []

    def _end_object(self, end: int, at: int) -> int:
        if self.call.index is None:
            return _STOP
        self.sink.close(self.call, at + end)
        self._next_call(at + end)
        return end

    def _next_call(self, start: int) -> None:
        self.call, self._held, self._follows_call = Call(start), [], True

    def close(self, state: State, at: int, *, cut: bool) -> Handback:
        held, is_open = "".join(self._held), self._step != self._between
        if self.call.index is None and self._follows_call and not is_open:
            if not held.strip(" \t\r\n,;"):
                self.sink.mark(MARKER, self.call.start, at)
                if cut and (self._in_list or not state.may_end):
                    self.sink.calls[-1].cut = True
                return None
        elif self.call.index is not None and not cut:
            self.call.problem = self.call.problem or "its JSON object is not closed"
        if self.call.index is None and self._tentative:
            return held, self.call.start
        self.call.problem = self.call.problem or (None if cut else "it has no name")
        return super().close(state, at, cut=cut)


def _decode(raw: str) -> str | None:
    """A JSON string's value, or None for anything else."""
    try:
        value = json.loads(raw, strict=False) if raw.startswith('"') else None
    except ValueError:
        return None
    return value and value.encode(errors="backslashreplace").decode()
