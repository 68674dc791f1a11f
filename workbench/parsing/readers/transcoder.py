"""JSON from a looser notation, as it arrives: Python's literals, or objects with bare keys."""

import json
import math
import re
from json.encoder import encode_basestring

_WORDS = {
    "True": "true",
    "False": "false",
    "None": "null",
    "true": "true",
    "false": "false",
    "null": "null",
}
_SIMPLE_ESCAPES = {
    "\\": "\\",
    "'": "'",
    '"': '"',
    "a": "\a",
    "b": "\b",
    "f": "\f",
    "n": "\n",
    "r": "\r",
    "t": "\t",
    "v": "\v",
    "\n": "",
}
_NUMBER = re.compile(r"[-+]?(\d[\d_]{0,400}+\.?\d*+|\.\d++)([eE][-+]?\d++)?")
_ESCAPE = re.compile(
    r"\\(x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|[0-7]{1,3}|.)",
    re.DOTALL,
)
_UNFINISHED_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]?|u[0-9a-fA-F]{0,3}|U[0-9a-fA-F]{0,7}|[0-7]{0,2})")
_SPECIAL_OUTSIDE_STRING = re.compile(r"""[,:=(){}\[\]"']""")
_SPECIAL_IN_STRING = re.compile(r"""[\\"']""")
_SURROGATES = range(0xD800, 0xE000)


class Transcoder:
    """A writer of JSON for one literal that may be cut anywhere.

    Only a bare word, a comma, a quote or half an escape waits. The outermost bracket always
    becomes an object, so that `(a=1)` gives `{"a": 1}`.
    """

    def __init__(self, *, python: bool) -> None:
        self.quote = ""  # What will close the string that is open.
        self.is_done = False
        self.problem: str | None = None
        self._is_python = python
        self._json: list[str] = []
        self._closers: list[str] = []  # The JSON bracket that ends each open container.
        self._word: list[str] = []
        self._held = ""
        self._wants_key = False
        self._holds_comma = False
        self._is_raw_string = False

    @property
    def waiting_chars(self) -> int:
        """How many of the last characters have not been written."""
        return len(self._held) + sum(map(len, self._word[-8:]))

    def feed(self, text: str) -> str:
        """Read more of the literal, and return whatever follows its end."""
        text = self._held + text
        self._held = ""
        position = 0
        while position < len(text) and not self.is_done:
            if self.quote:
                position = self._read_string(text, position)
            else:
                position = self._read_outside_string(text, position)
        return text[position:]

    def write_quote(self) -> None:
        """Open or close a string whose quotes are markers, which `feed` never sees."""
        self.end_word()
        self._write('"')

    def write_string_text(self, text: str) -> None:
        """Write text that is inside a string, and holds no escapes."""
        self._json.append(encode_basestring(text)[1:-1])

    def end_word(self) -> None:
        """Write the bare word that is waiting: a constant, a number, or else a string."""
        word = "".join(self._word).strip()
        self._word = []
        if not word:
            return
        value = _WORDS.get(word) or _number_json(word)
        if value is None:
            self.problem = self.problem or f"{word[:40]!r} is not a literal"
            value = encode_basestring(word)
        self._write(value)

    def take(self) -> str:
        """The JSON that was written since this was last called."""
        text = "".join(self._json)
        self._json = []
        return text

    def _write(self, text: str) -> None:
        """Write the start of a key or a value. A comma waits for one, as JSON has no last comma."""
        if self._holds_comma:
            self._json.append(", ")
            self._holds_comma = False
        self._json.append(text)

    def _hold(self, text: str, position: int) -> int:
        """Keep the rest of the text until more has come, and return its end."""
        self._held = text[position:]
        return len(text)

    def _read_outside_string(self, text: str, position: int) -> int:
        """Read up to the next special character and past it. Returns the new position."""
        found = _SPECIAL_OUTSIDE_STRING.search(text, position)
        stop = found.start() if found else len(text)
        word = text[position:stop]
        if not self._word:
            word = word.lstrip()
        if word:
            self._word.append(word)
        if found is None:
            return stop
        char = found[0]
        if char in "\"'" and self._may_open_string():
            return self._open_string(text, stop)
        self._read_punctuation(char)
        return stop + 1

    def _may_open_string(self) -> bool:
        """Whether a quote here opens a string. Within a bare word it is a letter."""
        if not self._word:
            return True
        return self._is_python and self._word in (["r"], ["R"])

    def _open_string(self, text: str, position: int) -> int:
        quote = text[position]
        if self._is_python:
            ahead = text[position : position + 3]
            if ahead == quote * 3:
                quote = ahead
            elif ahead == quote * len(ahead):
                return self._hold(text, position)  # It may yet become a triple quote.
        self.quote = quote
        self._is_raw_string = bool(self._word)
        self._word = []
        self._write('"')
        return position + len(quote)

    def _read_punctuation(self, char: str) -> None:
        if char in "{[" or (char == "(" and self._is_python):
            self._open_container(char)
        elif self._closers and (char in "}]" or (char == ")" and self._is_python)):
            self._close_container()
        elif char == ",":
            self.end_word()
            self._holds_comma = True
            self._wants_key = self._closers[-1:] == ["}"]
        elif self._wants_key and (char == ":" or (char == "=" and self._is_python)):
            self._end_key()
        else:
            self._word.append(char)

    def _open_container(self, bracket: str) -> None:
        self.end_word()
        is_object = bracket == "{" or not self._closers
        if is_object:
            self._write("{")
            self._closers.append("}")
        else:
            self._write("[")
            self._closers.append("]")
        self._wants_key = is_object

    def _close_container(self) -> None:
        self.end_word()
        self._holds_comma = False
        self._wants_key = False
        self._json.append(self._closers.pop())
        self.is_done = not self._closers

    def _end_key(self) -> None:
        if self._word:
            self._write(encode_basestring("".join(self._word).strip()))
        self._json.append(": ")
        self._word = []
        self._wants_key = False

    def _read_string(self, text: str, position: int) -> int:
        """Read up to the next quote or escape and past it. Returns the new position."""
        found = _SPECIAL_IN_STRING.search(text, position)
        if found is None:
            self._json.append(encode_basestring(text[position:])[1:-1])
            return len(text)
        stop = found.start()
        self.write_string_text(text[position:stop])
        if found[0] == "\\":
            return self._read_escape(text, stop)
        if text.startswith(self.quote, stop):
            end = stop + len(self.quote)
            self._json.append('"')
            self.quote = ""
            return end
        if len(text) - stop < len(self.quote) and self.quote.startswith(text[stop:]):
            return self._hold(text, stop)
        self.write_string_text(found[0])
        return stop + 1

    def _read_escape(self, text: str, position: int) -> int:
        escape = _ESCAPE.match(text, position)
        if escape is None or _UNFINISHED_ESCAPE.fullmatch(text, position):
            return self._hold(text, position)
        if self._is_raw_string:
            self.write_string_text(escape[0])
        else:
            self._json.append(_escape_json(escape[1]))
        return escape.end()


def _number_json(word: str) -> str | None:
    """A number as JSON spells it, or None if the word is no finite number."""
    if not _NUMBER.fullmatch(word):
        return None
    try:
        if word.lstrip("+-").replace("_", "").isdigit():
            return json.dumps(int(word))
        value = float(word)
    except ValueError:
        return None
    if not math.isfinite(value):
        return None
    return json.dumps(value)


def _escape_json(code: str) -> str:
    """The JSON for a Python escape, of which `code` is all after the backslash."""
    if len(code) == 1 and code not in "01234567":
        return encode_basestring(_SIMPLE_ESCAPES.get(code, "\\" + code))[1:-1]
    point = int(code[1:], 16) if code[0] in "xuU" else int(code, 8)
    if point in _SURROGATES:
        return f"\\u{point:04x}"  # Half of a character can be sent only as an escape.
    return encode_basestring(chr(point))[1:-1]
