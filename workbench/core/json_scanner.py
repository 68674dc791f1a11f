"""The end of a JSON value, in text that may be cut anywhere."""

import re

_STRUCTURE = re.compile(r'["{}\[\]]')
_STRING_END = re.compile(r'["\\]')


class Scanner:
    """A scanner that finds where a JSON string, object or array ends, without parsing it."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = False
        self._ended_in_backslash = False

    @property
    def is_amid_string(self) -> bool:
        """Whether the next character is in a string, and no part of an escape's start."""
        return self.in_string and not self._ended_in_backslash

    def scan(self, text: str, position: int) -> int:
        """The index after the value's last character, or -1 if it goes on in the next text."""
        if self._ended_in_backslash and position < len(text):
            self._ended_in_backslash = False
            position += 1
        while True:
            pattern = _STRING_END if self.in_string else _STRUCTURE
            found = pattern.search(text, position)
            if found is None:
                return -1
            char = found[0]
            position = found.end()
            if char == "\\":
                self._ended_in_backslash = position == len(text)
                position += 1
                continue
            if char == '"':
                self.in_string = not self.in_string
            elif char in "{[":
                self.depth += 1
            else:
                self.depth -= 1
            if self.depth <= 0 and not self.in_string:
                self.depth = 0
                return position
