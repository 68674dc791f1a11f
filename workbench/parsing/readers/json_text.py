"""Arguments that are JSON already, and pass through as they come."""

from workbench.core.json_scanner import Scanner
from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader


class JsonArguments(Reader):
    """Whitespace around the arguments is dropped, so trailing whitespace waits."""

    _scanner: Scanner | None = None
    _space, _space_at = "", 0
    _closed = False

    def feed(self, state: State, text: str, at: int) -> Handback:
        scanner = self._scanner
        if scanner is None:
            words = text.lstrip()
            if not words:
                return None
            scanner, text, at = Scanner(), words, at + len(text) - len(words)
            self._scanner = scanner
        end = scanner.scan(text, 0)
        while end >= 0:
            self._closed = True
            if state.otherwise is not None:
                self.in_string = False
                self._pass(text[:end], at)
                return text[end:], at + end
            end = scanner.scan(text, end)
        self.in_string = scanner.in_string
        self._pass(text, at)
        return None

    def _pass(self, text: str, at: int) -> None:
        words = text if self.in_string else text.rstrip()
        if words:
            self.write(self._space + words, self._space_at if self._space else at, at + len(words))
            self._space = ""
        if len(words) < len(text):
            self._space_at = self._space_at if self._space else at + len(words)
            self._space += text[len(words) :]

    @property
    def is_complete(self) -> bool:
        return (
            self._closed
            and self._scanner is not None
            and not (self._scanner.depth or self.in_string)
        )
