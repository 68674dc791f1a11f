"""One sequence as it is generated: from token ids to text, stop strings and deltas."""

from collections.abc import Sequence

from workbench.measuring.stopwatch import Stopwatch
from workbench.parsing.recorder import RecordingParser
from workbench.protocol.response import Delta
from workbench.tokens.vocabulary import IncrementalDecoder, Vocabulary


class StopStrings:
    """Passes text on, holding back only what may be the start of a stop string."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.matched = False

    def push(self, text: str) -> str:
        text = self.held + text
        # The one that ends first is the one that a character-by-character reader would meet.
        if found := [(at + len(stop), at) for stop in self._stops if (at := text.find(stop)) >= 0]:
            self.held, self.matched = "", True
            return text[: min(found)[1]]
        starts = range(max(len(text) - max(map(len, self._stops), default=0), 0), len(text))
        end = next(
            (at for at in starts if any(stop.startswith(text[at:]) for stop in self._stops)),
            len(text),
        )
        self.held = text[end:]
        return text[:end]


class Choice:
    def __init__(
        self,
        vocabulary: Vocabulary,
        stop_ids: frozenset[int],
        stops: Sequence[str],
        max_tokens: int,
        parser: RecordingParser,
    ) -> None:
        self._vocabulary, self._stop_ids, self._max_tokens = vocabulary, stop_ids, max_tokens
        self._decoder, self._stops = IncrementalDecoder(vocabulary), StopStrings(stops)
        self.parser = parser
        self.ids: list[int] = []
        self.pieces: list[str] = []
        self.states: list[str] = []
        self.finish_reason: str | None = None

    @property
    def text(self) -> str:
        return "".join(self.pieces)

    def push(self, token_id: int, watch: Stopwatch) -> tuple[str, list[Delta]]:
        watch.switch("detokenization")
        self.ids.append(token_id)
        is_stop = token_id in self._stop_ids
        text = "" if is_stop else self._stops.push(self._decoder.push(token_id))
        if is_stop or self._stops.matched or len(self.ids) >= self._max_tokens:
            self.finish_reason = "stop" if is_stop or self._stops.matched else "length"
            text += self._stops.held
        self.pieces.append(text)
        watch.switch("parsing")
        # A stop token is the parser's business only if the format gives it a meaning.
        spelled = self._vocabulary.token_text(token_id) if is_stop else ""
        deltas = self.parser.feed(
            text + (spelled if spelled in self.parser.markers else ""), [token_id]
        )
        self.states.append(self.parser.state)
        return text, deltas + (self.parser.finish() if self.finish_reason else [])

    def abort(self) -> tuple[str, list[Delta]]:
        self.finish_reason, text = "abort", self._stops.held
        self.pieces.append(text)
        return text, [*(self.parser.feed(text) if text else []), *self.parser.finish()]
