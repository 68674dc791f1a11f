"""The end of a JSON value, in text that may be cut anywhere."""

import re

_STRUCTURE = re.compile(r'["{}\[\]]')
_STRING_END = re.compile(r'["\\]')


class Scanner:
    """Finds where a JSON string, object or array ends, without parsing it."""

    def __init__(self) -> None:
        self.depth = 0
        self.in_string = False
        self._escaped = False

    def scan(self, text: str, position: int) -> int:
        """The index after the value's last character, or -1 if it goes on."""
        if self._escaped and position < len(text):
            self._escaped, position = False, position + 1
        while found := (_STRING_END if self.in_string else _STRUCTURE).search(text, position):
            char, position = found[0], found.end()
            if char == "\\":
                self._escaped, position = position == len(text), position + 1
                continue
            if char == '"':
                self.in_string = not self.in_string
            else:
                self.depth += 1 if char in "{[" else -1
            if self.depth <= 0 and not self.in_string:
                self.depth = 0
                return position
        return -1
