"""Arguments in a looser notation than JSON: Python's literals, or objects with bare keys."""

import json
import math
import re
from json.encoder import encode_basestring

from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader
from workbench.parsing.sink import Call, Sink

_WORDS = {
    "True": "true",
    "False": "false",
    "None": "null",
    "true": "true",
    "false": "false",
    "null": "null",
}
_NUMBER = re.compile(r"[-+]?(\d[\d_]{0,400}\.?\d*|\.\d+)([eE][-+]?\d+)?")
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[0-7]{1,3}|.)",
    re.DOTALL,
)
_UNFINISHED_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7}|[0-7]{0,2})")
_SIMPLE = dict(zip("\\'\"abfnrtv\n", [*"\\'\"\a\b\f\n\r\t\v", ""], strict=True))
_SPECIAL = re.compile(r"""[,:=(){}\[\]"']""")
_IN_STRING = re.compile(r"""[\\"']""")


class Transcoder:
    """Writes JSON as the literal arrives. Only a bare word, a comma or half an escape waits."""

    def __init__(self, *, python: bool) -> None:
        self._is_python = python
        self.out: list[str] = []
        self.stack: list[str] = []
        self.quote = ""
        self.is_done = False
        self.problem: str | None = None
        self._word: list[str] = []
        self._rest = ""
        self._wants_key = self._has_comma = self._is_raw = False

    @property
    def waiting(self) -> int:
        """How many of the last characters have not been written."""
        return len(self._rest) + sum(map(len, self._word[-8:]))

    def feed(self, text: str) -> str:
        """Returns what follows the literal's end."""
        text, self._rest, position = self._rest + text, "", 0
        while position < len(text) and not self.is_done:
            position = (
                self._in_string(text, position) if self.quote else self._outside(text, position)
            )
        return text[position:]

    def _wait(self, text: str, position: int) -> int:
        self._rest = text[position:]
        return len(text)

    def _outside(self, text: str, position: int) -> int:
        found = _SPECIAL.search(text, position)
        stop = found.start() if found else len(text)
        if word := text[position:stop] if self._word else text[position:stop].lstrip():
            self._word.append(word)
        if found is None:
            return stop
        char = found[0]
        if char in "\"'" and (
            not self._word or (self._is_python and "".join(self._word[:3]) in ("r", "R"))
        ):
            if (
                self._is_python
                and len(text) - stop < 3
                and text[stop:] == char * (len(text) - stop)
            ):
                return self._wait(text, stop)
            self.quote = char * 3 if self._is_python and text.startswith(char * 3, stop) else char
            self._is_raw, self._word = bool(self._word), []
            self.write('"')
            return stop + len(self.quote)
        self._punctuation(char)
        return stop + 1

    def _punctuation(self, char: str) -> None:
        is_bracket = self._is_python or char not in "()"
        if char in "{[(" and is_bracket:
            self.flush()
            is_object = char == "{" or not self.stack
            self.write("{" if is_object else "[")
            self.stack.append("}" if is_object else "]")
            self._wants_key = is_object
        elif char in "}])" and is_bracket and self.stack:
            self.flush()
            self._has_comma = self._wants_key = False
            self.out.append(self.stack.pop())
            self.is_done = not self.stack
        elif char == ",":
            self.flush()
            self._has_comma, self._wants_key = True, self.stack[-1:] == ["}"]
        elif self._wants_key and (char == ":" or (char == "=" and self._is_python)):
            if self._word:
                self.write(encode_basestring("".join(self._word).strip()))
            self.out.append(": ")
            self._word, self._wants_key = [], False
        else:
            self._word.append(char)

    def write(self, text: str) -> None:
        self.out.append(", " + text if self._has_comma else text)
        self._has_comma = False

    def flush(self) -> None:
        word, self._word = "".join(self._word).strip(), []
        if word:
            self.write(_WORDS.get(word) or _number(word) or self._bare(word))

    def _bare(self, word: str) -> str:
        self.problem = self.problem or f"{word[:40]!r} is not a literal"
        return encode_basestring(word)

    def _in_string(self, text: str, position: int) -> int:
        found = _IN_STRING.search(text, position)
        stop = found.start() if found else len(text)
        self.out.append(encode_basestring(text[position:stop])[1:-1])
        if found is None:
            return stop
        if found[0] == "\\":
            escape = _ESCAPE.match(text, stop)
            if escape is None or _UNFINISHED_ESCAPE.fullmatch(text, stop):
                return self._wait(text, stop)
            self.out.append(
                encode_basestring(escape[0])[1:-1] if self._is_raw else _unescape(escape[1])
            )
            return escape.end()
        if text.startswith(self.quote, stop):
            self.out.append('"')
            stop, self.quote = stop + len(self.quote), ""
            return stop
        if len(text) - stop < len(self.quote) and self.quote.startswith(text[stop:]):
            return self._wait(text, stop)
        self.out.append(encode_basestring(found[0])[1:-1])
        return stop + 1

    def take(self) -> str:
        text, self.out = "".join(self.out), []
        return text


def _number(word: str) -> str | None:
    if not _NUMBER.fullmatch(word):
        return None
    try:
        value = int(word) if word.lstrip("+-").replace("_", "").isdigit() else float(word)
    except ValueError:
        return None
    return json.dumps(value) if isinstance(value, int) or math.isfinite(value) else None


def _unescape(code: str) -> str:
    if len(code) == 1 and code not in "01234567":
        return encode_basestring(_SIMPLE.get(code, "\\" + code))[1:-1]
    point = int(code[1:], 16) if code[0] in "xuU" else int(code, 8)
    return f"\\u{point:04x}" if 0xD800 <= point <= 0xDFFF else encode_basestring(chr(point))[1:-1]


class LiteralArguments(Reader):
    """An object with bare keys. The format's own markers quote its strings, in a `string` state."""

    def __init__(self, sink: Sink, call: Call, *, python: bool = False) -> None:
        super().__init__(sink, call)
        self._transcoder = Transcoder(python=python)
        self._unwritten = -1

    def feed(self, state: State, text: str, at: int) -> Handback:
        transcoder = self._transcoder
        self._unwritten = at if self._unwritten < 0 else self._unwritten
        if transcoder.is_done:
            return None
        if state.text == "string":
            transcoder.out.append(encode_basestring(text)[1:-1])
            rest = ""
        else:
            rest = transcoder.feed(text)
        self.in_string = bool(transcoder.quote)
        self._send(at + len(text) - len(rest))
        return (
            (rest, at + len(text) - len(rest)) if transcoder.is_done and state.otherwise else None
        )

    def _send(self, end: int) -> None:
        if json_text := self._transcoder.take():
            end = max(end - self._transcoder.waiting, self._unwritten)
            self.write(json_text, self._unwritten, end)
            self._unwritten = end

    def move(self, old: State, new: State, at: int) -> None:
        if (old.text == "string") != (new.text == "string") and not self._transcoder.is_done:
            self._unwritten = at if self._unwritten < 0 else self._unwritten
            self._transcoder.flush()
            self._transcoder.write('"')
            self._send(at)

    @property
    def is_complete(self) -> bool:
        return self._transcoder.is_done

    def close(self, state: State, at: int, *, cut: bool) -> Handback:
        if not self._transcoder.is_done and self._unwritten >= 0:
            self._transcoder.flush()
            self._send(at)
            self.write("", self._unwritten, at)
        self.call.problem = self.call.problem or self._transcoder.problem
        return super().close(state, at, cut=cut)
