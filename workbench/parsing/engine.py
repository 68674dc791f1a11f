"""The parser's state machine. It knows no model: a `Format` says everything.

A lexer finds the markers, which move the state. The text between them goes to the sink or, inside
a call, to a reader. Throughout, an `offset` counts characters in the whole output, and a
`position` counts them in the text at hand.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import NamedTuple

from workbench.parsing.deltas import arguments_delta, content_delta, reasoning_delta
from workbench.parsing.formats.matcher import Matcher
from workbench.parsing.formats.spec import OUTSIDE_CALLS, WHOLE_CALLS, Format, Move, State
from workbench.parsing.lexer import IdGate, Lexer, Piece
from workbench.parsing.readers.base import Handback, Reader, Schemas
from workbench.parsing.readers.json_calls import JsonCalls
from workbench.parsing.readers.named import NamedCall, TentativeCall
from workbench.parsing.readers.python_calls import PythonCalls
from workbench.parsing.sink import CONTENT, DISCARDED, MARKER, NAME, REASONING, Call, Fate, Sink
from workbench.protocol.response import Delta
from workbench.tokens.vocabulary import TokenTable

# A reader may copy all of its text for each call in it, so it gets only this much at a time.
_WINDOW_CHARS = 4096
# The text of a failed call is scanned again for markers, but in all no more than this many times
# the output so far. Otherwise calls that begin inside each other's strings take quadratic time.
_MOST_REREADS = 4
_SIGN_CHARS = 2
_FIELD_FATES = {"content": CONTENT, "reasoning": REASONING}


@dataclass(frozen=True, slots=True)
class Transition:
    """A change of state, or a marker that caused none.

    `marker` is None when text alone moved the state. `target` is None when the marker had no
    transition from `source`.
    """

    offset: int
    marker: str | None
    source: str
    target: str | None


class _UnprovedOpener(NamedTuple):
    """Text that opens calls if one follows, and is content otherwise."""

    text: str
    offset: int
    is_kept: bool
    earlier_calls: int


@dataclass(frozen=True, slots=True)
class _Lane:
    """A short way for the next chunk, while the state would send its text on unchanged."""

    is_plain: Callable[[str], bool]
    """Whether a text has none of the characters that the lexer or the reader must see."""
    delta: Callable[[str], Delta]
    holds_last_space: bool = False


@lru_cache(maxsize=1024)
def _arguments_lane(lexer: Lexer, special_chars: frozenset[str], index: int) -> _Lane:
    return _Lane((lexer.first_chars | special_chars).isdisjoint, partial(arguments_delta, index))


@lru_cache(maxsize=256)
def _text_lane(lexer: Lexer, fate: Fate) -> _Lane:
    if fate is REASONING:
        return _Lane(lexer.first_chars.isdisjoint, reasoning_delta, holds_last_space=True)
    return _Lane(lexer.first_chars.isdisjoint, content_delta)


@lru_cache(maxsize=256)
def _lexers(spec: Format, ignored: frozenset[str]) -> dict[str, Lexer]:
    """A lexer for each state. Only a marker that would move the state is worth waiting for."""
    spellings = spec.spellings
    lexers = {}
    for name, state in spec.states.items():
        awaited = {
            marker: spellings[marker]
            for marker, move in state.on.items()
            if marker not in ignored and not move.only_id
        }
        lexers[name] = Lexer(awaited)
    return lexers


class Engine:
    """One output's way through the states of a format."""

    def __init__(
        self,
        spec: Format,
        thinking: bool | None,
        schemas: Schemas,
        tokens: TokenTable | None,
        *,
        recording: bool,
    ) -> None:
        self.format = spec
        self.sink = Sink(recording=recording)
        self.matcher = Matcher()
        self.transitions: list[Transition] = []
        self.gate: IdGate | None = None
        self.matched_by_id: dict[str, str] = {}  # Each such marker's name, by its text.
        self.disabled_markers = frozenset(spec.think_markers if thinking is False else ())
        self.state_name = spec.start
        if thinking and spec.thinking:
            self.state_name = spec.thinking.state

        self._schemas = schemas
        self._unused_tokens = tokens  # None from the first ids on.
        self._lexers = _lexers(spec, self.disabled_markers)
        self._state = spec.states[self.state_name]
        self._lexer = self._lexers[self.state_name]
        self._reader: Reader | None = None
        self._header: list[str] = []
        self._unproved: _UnprovedOpener | None = None
        self._has_seen_marker = False
        self._held = ""  # The end of the text, if it may be the start of a marker.
        self._offset = 0  # Where the next text begins.
        self._reread_chars = 0
        self._lane: _Lane | None = None
        self._open_reader(0, None)

    def feed(self, text: str, token_ids: Sequence[int] | None) -> list[Delta]:
        """The deltas that one more chunk decides."""
        if self._unused_tokens is not None and token_ids is not None:
            self._match_by_id(self._unused_tokens)
        pieces = None
        if self.gate is not None:
            pieces = self.gate.feed(text, token_ids or ())

        lane = self._lane
        if (
            lane is not None
            and pieces is None
            and text
            and lane.is_plain(text)
            and not (lane.holds_last_space and text[-1].isspace())
        ):
            self._offset += len(text)
            return [lane.delta(text)]

        sink = self.sink
        if sink.ledger is not None:
            sink.ledger += bytes(len(text))
        state = self._state
        if pieces is not None:
            self._route(pieces)
        elif self._held + text in self._lexer.prefixes and not self._is_in_string():
            # All of it may be the start of a marker, which often comes in several tokens.
            self._held += text
            self._offset += len(text)
            self._lane = None
            return []
        elif self._held or state.otherwise or state.peek or self._lexer.find_candidate(text):
            self._scan(text)
        elif text:
            # No marker can begin here, and the state takes all of the text.
            offset = self._offset
            self._offset = offset + len(text)
            if self._reader is None:
                self._write(state, text, offset)
            else:
                self._reader.feed(state, text, offset)
        if sink.ledger is None:  # A lane keeps no record.
            self._lane = self._find_lane()
        return sink.take() if sink.pending else []

    def finish(self) -> list[Delta]:
        """The deltas that the end of the output decides."""
        if self.gate is not None:
            self._route(self.gate.split("", final=True))
        self._scan("", final=True)
        if self._header and not self._has_seen_marker:
            # It was no header after all: the model just answered.
            self.sink.content("".join(self._header), 0)
        self._close_call(self._offset, cut=True)
        self.sink.finish(self._offset)
        return self.sink.take()

    def _is_in_string(self) -> bool:
        return self._reader is not None and self._reader.in_string

    def _find_lane(self) -> _Lane | None:
        state = self._state
        if self._held or state.peek:
            return None
        reader = self._reader
        if reader is not None:
            special_chars = reader.special_chars(state)
            if special_chars is None or reader.call.index is None:
                return None
            return _arguments_lane(self._lexer, special_chars, reader.call.index)
        fate = _FIELD_FATES.get(state.text)
        if fate is not None and self.sink.is_flowing(fate):
            return _text_lane(self._lexer, fate)
        return None

    def _match_by_id(self, tokens: TokenTable) -> None:
        """From here on, match the markers that have a token of their own by its id alone."""
        self._lane = None
        self._unused_tokens = None
        added_ids = tokens.added_ids
        with_own_id = {
            name: text for name, text in self.format.markers.items() if text in added_ids
        }
        self.matched_by_id = {
            text: name for name, text in with_own_id.items() if name not in self.disabled_markers
        }
        if self.matched_by_id:
            texts_by_id = {added_ids[text]: text for text in self.matched_by_id}
            self.gate = IdGate(texts_by_id, tokens.token_bytes)
            self._lexers = _lexers(self.format, self.disabled_markers.union(with_own_id))
            self._lexer = self._lexers[self.state_name]

    def _route(self, pieces: list[Piece]) -> None:
        """Take the real markers that the gate found, and scan the text between them."""
        for text, is_marker in pieces:
            if not is_marker:
                self._scan(text)
                continue
            if self._held:
                self._scan("", final=True)
            marker = self.matched_by_id[text]
            move = self._state.on.get(marker)
            if move is None:
                self._note(self._offset, marker, None)
                self._scan(text, final=True)
            elif move.keep:
                self._take(marker, self._offset, 0)
                self._scan(text, final=True)
            else:
                self._take(marker, self._offset, len(text))
                self._offset += len(text)

    def _scan(self, text: str, *, final: bool = False) -> None:
        """Take the markers in the text, and give what lies between them to the state."""
        text_offset = self._offset - len(self._held)
        self._offset += len(text)
        if self._held:
            text = self._held + text
            self._held = ""
        position = 0
        while position < len(text):
            stop, marker = self._lexer.find(text, position, position + _WINDOW_CHARS, final=final)
            if stop == position and self._is_in_string():
                stop += 1  # Inside a string, a marker's characters are data.
            if stop > position:
                rest = self._read(text[position:stop], text_offset + position)
                if rest is None:
                    position = stop
                elif rest.offset >= text_offset:
                    position = rest.offset - text_offset
                else:
                    # What came back began in an earlier chunk.
                    text = rest.text + text[stop:]
                    text_offset = rest.offset
                    position = 0
            elif marker is None:
                self._held = text[position:]
                return
            elif self._state.on[marker].keep:
                self._take(marker, text_offset + position, 0)
            else:
                length = self._lexer.lengths[marker]
                self._take(marker, text_offset + position, length)
                position += length

    def _read(self, text: str, offset: int) -> Handback | None:
        """Give text to the state. What it hands back is scanned again, in the next state."""
        state = self._state
        if state.peek and text.strip():
            return self._peek(text, offset)
        if self._reader is None:
            self._write(state, text, offset)
            return None
        rest = self._reader.feed(state, text, offset)
        if rest is not None and state.otherwise is not None:
            opener = self._unproved
            self._close_call(rest.offset, cut=False, handed_back=True)
            self._go(state.otherwise, rest.offset)
            if opener is not None and opener.is_kept and opener.offset == rest.offset:
                # Scanned again, it would open a call again.
                length = len(opener.text)
                self._write(self._state, opener.text, opener.offset)
                read_chars = max(rest.read_chars - length, 0)
                rest = Handback(rest.text[length:], rest.offset + length, read_chars)
            return self._to_reread(rest)
        return rest

    def _to_reread(self, rest: Handback) -> Handback:
        """The part of a handback to scan. Past `_MOST_REREADS`, what was read is plain text."""
        read_end = rest.offset + rest.read_chars
        self._reread_chars += rest.read_chars
        if not rest.read_chars or self._reread_chars <= _MOST_REREADS * read_end + _WINDOW_CHARS:
            return rest
        self._reread_chars -= rest.read_chars
        self._write(self._state, rest.text[: rest.read_chars], rest.offset)
        return Handback(rest.text[rest.read_chars :], read_end)

    def _peek(self, text: str, offset: int) -> Handback:
        """Choose the next state by the first character that is not blank."""
        targets = self._state.peek
        words = text.lstrip()
        blank_chars = len(text) - len(words)
        if blank_chars:
            self._read(text[:blank_chars], offset)
        self._go(targets.get(words[0], targets["*"]), offset + blank_chars)
        return Handback(words, offset + blank_chars)

    def _write(self, state: State, text: str, offset: int) -> None:
        """Send text that is outside any call to where its state says."""
        meaning = state.text
        if meaning == "content":
            self.sink.content(text, offset)
        elif meaning == "reasoning":
            self.sink.reasoning(text, offset)
        elif meaning == "header":
            self._header.append(text)
        else:
            self.sink.mark(DISCARDED, offset, offset + len(text))

    def _take(self, marker: str, offset: int, length: int) -> None:
        """Follow a marker's transition. `length` is 0 if the marker stays in the text."""
        move = self._state.on[marker]
        self._has_seen_marker = True
        target = move.to
        call = None
        if self._state.text == "header":
            if self.format.states[move.to].text == "header" and not move.choose:
                self._header.append(" " * length)  # Blanks keep the header's offsets right.
            else:
                target, call = self._end_header(move, offset, self.format.spellings[marker])
        elif move.unproved:
            text = self.format.spellings[marker]
            self._unproved = _UnprovedOpener(text, offset, move.keep, len(self.sink.calls))
            self._go(target, offset, marker)
            return
        if move.next_call:
            self._close_call(offset, cut=False)
        self._go(target, offset, marker, length, call)

    def _end_header(self, move: Move, offset: int, ending: str) -> tuple[str, Call | None]:
        """The state to which a finished header leads, and the call that it names, if any."""
        header = "".join(self._header)
        self._header = []
        start = offset - len(header)
        target = move.to
        call = None
        for route in move.choose:
            found = self.matcher.find(route.pattern, "search", header, start)
            if found is None:
                continue
            target = route.to
            is_call = self.format.states[target].text not in OUTSIDE_CALLS
            if is_call and found.groupdict().get("name"):
                call = Call(start)
                self.sink.announce(call, found["name"], None)
                self.sink.mark(NAME, start + found.start("name"), start + found.end("name"))
            break
        else:
            if move.unproved:
                self.sink.content(header + ending, start)
        self.sink.mark(MARKER if move.choose else DISCARDED, start, offset)
        return target, call

    def _go(
        self,
        target: str,
        offset: int,
        marker: str | None = None,
        length: int = 0,
        call: Call | None = None,
    ) -> None:
        """Change the state. `call` is one that a header has announced already."""
        old = self._state
        new = self.format.states[target]
        old_meaning = old.text
        meaning = new.text
        if self._reader is not None and _is_same_call(old, new):
            self._reader.move(old, new, offset)
        elif old.peek and meaning in WHOLE_CALLS:
            self._reader = None  # It had only looked, and the next reader starts the call afresh.
        else:
            self._close_call(offset, cut=False)
        self.sink.mark(MARKER, offset, offset + length)
        if old_meaning == "reasoning" and meaning != "reasoning":
            self.sink.end_reasoning(offset)
            self.sink.event("reasoning ends")
        self._note(offset, marker, target)

        self.state_name = target
        self._state = new
        self._lexer = self._lexers[target]
        if meaning in _FIELD_FATES and meaning != old_meaning:
            self.sink.begin(_FIELD_FATES[meaning], new.separator)
        if self._reader is None:
            self._open_reader(offset + length, call)

    def _open_reader(self, offset: int, call: Call | None) -> None:
        """Start a reader, if the state is inside a call."""
        state = self._state
        if state.text in OUTSIDE_CALLS:
            return
        if state.text == "json_calls":
            may_be_content = (
                state.otherwise is not None
                and self.format.states[state.otherwise].text == "content"
            )
            self._reader = JsonCalls(
                self.sink, Call(offset), state.keys, self._names(), tentative=may_be_content
            )
        elif state.text == "python_calls":
            self._reader = PythonCalls(self.sink, Call(offset), self._names())
        elif self._unproved is not None and state.text == "name" and state.otherwise:
            # After a mere sign, such as "@" or "<", only a tool's name counts.
            names = self._schemas if len(self._unproved.text) <= _SIGN_CHARS else ()
            self._reader = TentativeCall(
                self.sink, Call(offset), state, self._schemas, self.matcher, names
            )
        else:
            call = call or Call(offset)
            self._reader = NamedCall(self.sink, call, state, self._schemas, self.matcher)

    def _names(self) -> Collection[str]:
        """The names that a call must have here, if any: amid prose, only a tool's name counts."""
        is_amid_prose = self._unproved is not None and self._unproved.is_kept
        return self._schemas if is_amid_prose else ()

    def _close_call(self, offset: int, *, cut: bool, handed_back: bool = False) -> None:
        """End the reader's work. `handed_back` says that it has given back its text already."""
        reader = self._reader
        if reader is None:
            return
        self._reader = None
        state = self._state
        rest = None
        was_tentative = isinstance(reader, JsonCalls | TentativeCall) and reader.call.index is None
        if not (handed_back and was_tentative):
            rest = reader.close(state, offset, cut=cut)
        if self._unproved is not None:
            self._settle(self._unproved)
        if rest is not None and rest.text and state.otherwise and not handed_back:
            self._write(self.format.states[state.otherwise], rest.text, rest.offset)

    def _settle(self, opener: _UnprovedOpener) -> None:
        """Decide what an opener was, now that the reader is done."""
        self._unproved = None
        if opener.is_kept:
            return
        if len(self.sink.calls) > opener.earlier_calls:
            self.sink.mark(MARKER, opener.offset, opener.offset + len(opener.text))
        else:
            self.sink.content(opener.text, opener.offset)

    def _note(self, offset: int, marker: str | None, target: str | None) -> None:
        if self.sink.ledger is not None:
            self.transitions.append(Transition(offset, marker, self.state_name, target))


def _is_same_call(old: State, new: State) -> bool:
    """Whether a call that is open in the old state goes on in the new one."""
    if new.text in OUTSIDE_CALLS:
        return False
    return new is old or WHOLE_CALLS.isdisjoint((old.text, new.text))
