"""Arguments that are JSON already, and pass through as they come."""

from workbench.core.json_scanner import Scanner
from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import ESCAPED_IN_JSON, Handback, Reader
from workbench.parsing.sink import Call, Sink


class JsonArguments(Reader):
    """A reader that passes JSON on unchanged, but for the whitespace around it."""

    def __init__(self, sink: Sink, call: Call) -> None:
        super().__init__(sink, call)
        self._scanner = Scanner()
        self._has_begun = False
        self._has_whole_value = False
        self._space: list[str] = []
        self._space_start = 0

    @property
    def is_complete(self) -> bool:
        return self._has_whole_value and not self._scanner.depth and not self.in_string

    def special_chars(self, state: State) -> frozenset[str] | None:
        if self._scanner.is_amid_string and not self._space:
            return ESCAPED_IN_JSON
        return None

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        if not self._has_begun:
            words = text.lstrip()
            if not words:
                return None
            self._has_begun = True
            offset += len(text) - len(words)
            text = words
        scanner = self._scanner
        end = scanner.scan(text, 0)
        while end >= 0:
            self._has_whole_value = True
            if state.otherwise is not None:
                self.in_string = False
                self._send(text[:end], offset)
                return Handback(text[end:], offset + end)
            end = scanner.scan(text, end)
        self.in_string = scanner.in_string
        self._send(text, offset)
        return None

    def _send(self, text: str, offset: int) -> None:
        """Send the text. Whitespace at its end waits, since it is dropped if nothing follows."""
        words = text if self.in_string else text.rstrip()
        if words:
            if self._space:
                self.write("".join(self._space), self._space_start, offset)
                self._space.clear()
            self.write(words, offset, offset + len(words))
        if words != text:
            if not self._space:
                self._space_start = offset + len(words)
            self._space.append(text[len(words) :])
