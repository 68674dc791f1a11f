"""Arguments in a looser notation than JSON: Python's literals, or objects with bare keys."""

from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import ESCAPED_IN_JSON, Handback, Reader
from workbench.parsing.readers.transcoder import Transcoder
from workbench.parsing.sink import Call, Sink

_SPECIAL_IN_PYTHON = ESCAPED_IN_JSON | {"'"}


class LiteralArguments(Reader):
    """A reader that sends a literal as JSON.

    A format may quote strings with markers. Their text then comes in a `string` state.
    """

    def __init__(self, sink: Sink, call: Call, *, python: bool = False) -> None:
        super().__init__(sink, call)
        self._transcoder = Transcoder(python=python)
        self._unsent_start = -1  # Negative until the literal begins.

    @property
    def is_complete(self) -> bool:
        return self._transcoder.is_done

    def special_chars(self, state: State) -> frozenset[str] | None:
        transcoder = self._transcoder
        if transcoder.is_done:
            return None
        if state.text == "string":
            return ESCAPED_IN_JSON
        if transcoder.quote and not transcoder.waiting_chars:
            return _SPECIAL_IN_PYTHON
        return None

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        transcoder = self._transcoder
        if self._unsent_start < 0:
            self._unsent_start = offset
        if transcoder.is_done:
            return None
        if state.text == "string":
            transcoder.write_string_text(text)
            rest = ""
        else:
            rest = transcoder.feed(text)
        self.in_string = bool(transcoder.quote)
        end = offset + len(text) - len(rest)
        self._send(end)
        if transcoder.is_done and state.otherwise:
            return Handback(rest, end)
        return None

    def move(self, old: State, new: State, offset: int) -> None:
        is_quote = (old.text == "string") != (new.text == "string")
        if is_quote and not self._transcoder.is_done:
            if self._unsent_start < 0:
                self._unsent_start = offset
            self._transcoder.write_quote()
            self._send(offset)

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        if not self._transcoder.is_done and self._unsent_start >= 0:
            self._transcoder.end_word()
            self._send(offset)
            self.write("", self._unsent_start, offset)
        self.call.problem = self.call.problem or self._transcoder.problem
        return super().close(state, offset, cut=cut)

    def _send(self, read_end: int) -> None:
        """Send the JSON that the text up to `read_end` has given."""
        json_text = self._transcoder.take()
        if json_text:
            end = max(read_end - self._transcoder.waiting_chars, self._unsent_start)
            self.write(json_text, self._unsent_start, end)
            self._unsent_start = end
