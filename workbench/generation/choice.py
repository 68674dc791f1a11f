"""One choice as it is generated: from token events, through stop strings, to deltas."""

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.generation.backend import TokenEvent
from workbench.parsing.recorder import RecordingParser
from workbench.protocol.response import Delta
from workbench.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class ChoiceUpdate:
    """What one token releases to the client. `token` is None when a choice ends without one."""

    choice: int
    token: TokenEvent | None
    text: str
    deltas: list[Delta]
    finish_reason: str | None
    state: str | None = None
    """The parser's state after the token."""

    @property
    def token_id(self) -> int | None:
        if self.token is None:
            return None
        return self.token.token_id


class StopStrings:
    """A filter that passes text on, holding back only what may be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._longest = max(map(len, stops), default=0)
        self._held = ""
        self.matched: str | None = None

    def push(self, text: str) -> str:
        """The text that is now known to come before any stop string."""
        text = self._held + text
        self.matched = self._first_stop(text)
        if self.matched is not None:
            self._held = ""
            return text[: text.index(self.matched)]
        for start in range(max(len(text) - self._longest, 0), len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                self._held = text[start:]
                return text[:start]
        self._held = ""
        return text

    def release(self) -> str:
        """The text that was held back, for when the output ends."""
        held = self._held
        self._held = ""
        return held

    def _first_stop(self, text: str) -> str | None:
        """The stop string that ends first: a reader of characters meets that one."""
        found = [stop for stop in self._stops if stop in text]
        return min(found, key=lambda stop: (text.index(stop) + len(stop), -len(stop)), default=None)


class ChoiceBuilder:
    """One choice so far: its tokens, its text and its parser."""

    def __init__(
        self, index: int, stops: Sequence[str], parser: RecordingParser, vocabulary: Vocabulary
    ) -> None:
        self.index = index
        self.parser = parser
        self.tokens: list[TokenEvent] = []
        self.states: list[str] = []
        self.finish_reason: str | None = None
        self._stops = StopStrings(stops)
        self._vocabulary = vocabulary
        self._texts: list[str] = []

    @property
    def text(self) -> str:
        """The output, without the stop token or the stop string."""
        return "".join(self._texts)

    @property
    def stop_string(self) -> str | None:
        """The stop string that ended it, if one did."""
        return self._stops.matched

    @property
    def token_ids(self) -> list[int]:
        return [token.token_id for token in self.tokens if token.token_id is not None]

    def push(self, token: TokenEvent) -> ChoiceUpdate:
        """Take the next token."""
        text = self._stops.push(token.text)
        self.finish_reason = "stop" if self._stops.matched else token.finish_reason
        if self.finish_reason:
            text += self._stops.release()
        ids = None if token.token_id is None else [token.token_id]
        deltas = self.parser.feed(text + self._stop_marker(token), ids)
        state = self.parser.state
        if self.finish_reason:
            deltas = [*deltas, *self.parser.finish()]
        self.tokens.append(token)
        self.states.append(state)
        self._texts.append(text)
        return ChoiceUpdate(self.index, token, text, deltas, self.finish_reason, state)

    def end(self, reason: str) -> ChoiceUpdate:
        """End the choice without another token."""
        self.finish_reason = reason
        text = self._stops.release()
        self._texts.append(text)
        deltas = self.parser.feed(text) if text else []
        return ChoiceUpdate(self.index, None, text, [*deltas, *self.parser.finish()], reason)

    def _stop_marker(self, token: TokenEvent) -> str:
        """A stop token's spelling. It is the parser's business only if the format knows it."""
        if token.finish_reason != "stop" or token.text or token.token_id is None:
            return ""
        spelling = self._vocabulary.token_text(token.token_id)
        return spelling if spelling in self.parser.markers else ""
