"""The state machine. It knows no model: a `Format` says everything."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from workbench.parsing.formats.spec import OUTSIDE_CALLS, WHOLE_CALLS, Format, Move, State
from workbench.parsing.lexer import IdGate, Lexer
from workbench.parsing.readers.base import Handback, Reader, Schemas
from workbench.parsing.readers.json_calls import JsonCalls
from workbench.parsing.readers.named import NamedCall
from workbench.parsing.readers.python_calls import PythonCalls
from workbench.parsing.sink import CONTENT, DISCARDED, MARKER, NAME, REASONING, Call, Sink
from workbench.protocol.response import Delta
from workbench.tokens.vocabulary import TokenTable


@dataclass(frozen=True, slots=True)
class Transition:
    """`marker` is None when text alone moved the state. `target` is None when a marker had no transition."""

    offset: int
    marker: str | None
    source: str
    target: str | None


@lru_cache(maxsize=256)
def _lexers(spec: Format, disabled: frozenset[str]) -> dict[str, Lexer]:
    """By state. Only a marker that would move the state is worth holding text back for."""
    return {
        name: Lexer(
            {
                each: spec.spellings[each]
                for each, move in state.on.items()
                if each not in disabled and not move.only_id
            }
        )
        for name, state in spec.states.items()
    }


class Engine:
    def __init__(
        self,
        spec: Format,
        thinking: bool | None,
        schemas: Schemas,
        tokens: TokenTable | None,
        *,
        recording: bool,
    ) -> None:
        self.format, self._schemas, self._tokens = spec, schemas, tokens
        self.sink = Sink(recording=recording)
        self.transitions: list[Transition] = []
        self.gate: IdGate | None = None
        self.by_id: dict[
            str, str
        ] = {}  # The names of the markers that are matched by id, by their text.
        self.disabled = frozenset(spec.think_markers if thinking is False else ())
        self._lexers = _lexers(spec, self.disabled)
        self._reader: Reader | None = None
        self._header: list[str] = []
        self._has_markers = False
        self._held, self._offset = (
            "",
            0,
        )  # What the lexer holds back, and where the next text begins.
        self.name = spec.thinking.state if thinking and spec.thinking else spec.start
        self._state, self._lexer = spec.states[self.name], self._lexers[self.name]
        self._enter(0, None)

    def feed(self, text: str, token_ids: Sequence[int] | None) -> list[Delta]:
        sink = self.sink
        if sink.ledger is not None:
            sink.ledger += bytes(len(text))
        if token_ids is not None and self._tokens is not None:
            self._use_ids(self._tokens)
        pieces = None
        if self.gate is not None:
            pieces = self.gate.feed(text, token_ids or ())
        if pieces is not None:
            self._route(pieces)
        elif self._held or self._lexer.candidate(text) or self._state.otherwise or self._state.peek:
            self._scan(text)
        elif text:  # Most chunks: no marker can begin here, and the state takes all of it.
            at, self._offset = self._offset, self._offset + len(text)
            (self._write if self._reader is None else self._reader.feed)(self._state, text, at)
        return sink.take() if sink.pending else []

    def finish(self) -> list[Delta]:
        self._route(self.gate.split("", final=True) if self.gate else [])
        self._scan("", final=True)
        if self._header and not self._has_markers:  # No header after all: the model just answered.
            self.sink.content("".join(self._header), 0)
        self._close_call(self._offset, cut=True)
        self.sink.finish(self._offset)
        return self.sink.take()

    def _use_ids(self, tokens: TokenTable) -> None:
        self._tokens = None
        own = {name: text for name, text in self.format.markers.items() if text in tokens.added_ids}
        self.by_id = {text: name for name, text in own.items() if name not in self.disabled}
        if self.by_id:
            self.gate = IdGate(
                {tokens.added_ids[text]: text for text in self.by_id}, tokens.token_bytes
            )
            self._lexers = _lexers(self.format, self.disabled.union(own))
            self._lexer = self._lexers[self.name]

    def _route(self, pieces: list[tuple[str, bool]]) -> None:
        for text, is_marker in pieces:
            if not is_marker:
                self._scan(text)
                continue
            self._scan("", final=True)
            marker = self.by_id[text]
            move = self._state.on.get(marker)
            if move is not None and not move.keep:
                self._take(marker, self._offset, len(text))
                self._offset += len(text)
                continue
            if move is not None:
                self._take(marker, self._offset, 0)
            else:
                self._note(Transition(self._offset, marker, self.name, None))
            self._scan(text, final=True)

    def _scan(self, text: str, *, final: bool = False) -> None:
        base, position = self._offset - len(self._held), 0
        self._offset += len(text)
        if self._held:
            text, self._held = self._held + text, ""
        while position < len(text):
            stop, marker = self._lexer.find(text, position, final=final)
            is_data = stop == position and self._reader is not None and self._reader.in_string
            if stop > position or is_data:
                stop += is_data
                rest = self._read(text[position:stop], base + position)
                position = stop
                if rest is not None and rest[1] >= base:
                    position = rest[1] - base
                elif rest is not None:
                    text, base, position = rest[0] + text[stop:], rest[1], 0
            elif marker is None:
                self._held = text[position:]
                return
            else:
                length = 0 if self._state.on[marker].keep else len(self.format.spellings[marker])
                self._take(marker, base + position, length)
                position += length

    def _read(self, text: str, at: int) -> Handback:
        """Give text to the current state. What it hands back is scanned again, in the state that follows."""
        state = self._state
        if state.peek and (words := text.lstrip()):
            blank = len(text) - len(words)
            if blank:
                self._read(text[:blank], at)
            self._go(state.peek.get(words[0], state.peek["*"]), at + blank, None, 0)
            return words, at + blank
        if self._reader is not None:
            rest = self._reader.feed(state, text, at)
            if rest is not None and state.otherwise is not None:
                self._close_call(rest[1], cut=False, handed_back=True)
                self._go(state.otherwise, rest[1], None, 0)
            return rest
        self._write(state, text, at)
        return None

    def _write(self, state: State, text: str, at: int) -> None:
        if state.text == "content":
            self.sink.content(text, at)
        elif state.text == "reasoning":
            self.sink.reasoning(text, at)
        elif state.text == "header":
            self._header.append(text)
        else:
            self.sink.mark(DISCARDED, at, at + len(text))

    def _take(self, marker: str, at: int, length: int) -> None:
        move = self._state.on[marker]
        self._has_markers = True
        if (
            self._state.text == "header"
            and self.format.states[move.to].text == "header"
            and not move.choose
        ):
            self._header.append(" " * length)
        target, call = self._choose(move, at) if self._state.text == "header" else (move.to, None)
        if move.next_call:
            self._close_call(at, cut=False)
        self._go(target, at, marker, length, call)

    def _choose(self, move: Move, at: int) -> tuple[str, Call | None]:
        """A header may say where its message goes, and name a call."""
        if self.format.states[move.to].text == "header" and not move.choose:
            return move.to, None
        header, self._header = "".join(self._header), []
        start, call = at - len(header), None
        found, target = next(
            ((m, way.to) for way in move.choose if (m := way.pattern.search(header))),
            (None, move.to),
        )
        if (
            found
            and found.groupdict().get("name")
            and self.format.states[target].text not in OUTSIDE_CALLS
        ):
            call = Call(start)
            self.sink.announce(call, found["name"], None)
            self.sink.mark(NAME, start + found.start("name"), start + found.end("name"))
        self.sink.mark(MARKER if move.choose else DISCARDED, start, at)
        return target, call

    def _go(
        self, name: str, at: int, marker: str | None, length: int, call: Call | None = None
    ) -> None:
        old, new = self._state, self.format.states[name]
        is_same_call = new.text not in OUTSIDE_CALLS and (
            new is old or WHOLE_CALLS.isdisjoint((old.text, new.text))
        )
        if self._reader is not None and is_same_call:
            self._reader.move(old, new, at)
        elif old.peek and new.text in WHOLE_CALLS:
            self._reader = None  # It had only looked, and the next reader starts the call afresh.
        else:
            self._close_call(at, cut=False)
        self.sink.mark(MARKER, at, at + length)
        if old.text == "reasoning" and new.text != "reasoning":
            self.sink.end_reasoning(at)
            self.sink.event("reasoning ends")
        self._note(Transition(at, marker, self.name, name))
        self.name, self._state, self._lexer = name, new, self._lexers[name]
        if new.text != old.text and new.text in ("reasoning", "content"):
            self.sink.begin(REASONING if new.text == "reasoning" else CONTENT, new.separator)
        self._enter(at + length, call)

    def _enter(self, at: int, call: Call | None) -> None:
        state = self._state
        if self._reader is not None or state.text in OUTSIDE_CALLS:
            return
        if state.text == "json_calls":
            tentative = (
                state.otherwise is not None
                and self.format.states[state.otherwise].text == "content"
            )
            self._reader = JsonCalls(self.sink, Call(at), tentative=tentative)
        elif state.text == "python_calls":
            self._reader = PythonCalls(self.sink, Call(at))
        else:
            self._reader = NamedCall(self.sink, call or Call(at), self._schemas, state)

    def _close_call(self, at: int, *, cut: bool, handed_back: bool = False) -> None:
        reader, self._reader = self._reader, None
        state = self._state
        if reader is None or (
            handed_back and isinstance(reader, JsonCalls) and reader.call.index is None
        ):
            return
        rest = reader.close(state, at, cut=cut)
        if rest and rest[0] and state.otherwise and not handed_back:
            self._write(self.format.states[state.otherwise], *rest)

    def _note(self, transition: Transition) -> None:
        if self.sink.ledger is not None:
            self.transitions.append(transition)
