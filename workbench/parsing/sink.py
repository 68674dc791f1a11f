"""Where parsed text goes: into deltas for the client, and into a ledger of every character's fate."""

import os
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from workbench.protocol.response import Delta, FunctionDelta, ToolCallDelta


class Fate(IntEnum):
    """Zero, in the ledger, means undecided."""

    REASONING = 1
    CONTENT = 2
    NAME = 3
    ARGUMENTS = 4
    MARKER = 5
    DISCARDED = 6


REASONING, CONTENT, NAME, ARGUMENTS, MARKER, DISCARDED = Fate
Model = TypeVar("Model", bound=BaseModel)
_new = object.__new__
_set_values, _set_given, _set_extra, _set_private = (
    vars(BaseModel)[slot].__set__
    for slot in (
        "__dict__",
        "__pydantic_fields_set__",
        "__pydantic_extra__",
        "__pydantic_private__",
    )
)
_BYTE = {fate: bytes([fate]) for fate in Fate}


@dataclass(slots=True)
class Call:
    """One attempt at a call. It has an index once it has a name, and the client hears of it only then."""

    start: int
    end: int = -1
    index: int | None = None
    name: str = ""
    has_arguments: bool = False
    cut: bool = False
    in_string: bool = False
    problem: str | None = None


class Sink:
    def __init__(self, *, recording: bool) -> None:
        self.ledger = bytearray() if recording else None
        self.calls: list[Call] = []
        self.named = 0
        self.events: list[str] = []
        # What this chunk sends: fate, call index, texts, and the id and name of a call that starts.
        self.pending: list[tuple[Fate, int, list[str], tuple[str, str] | None]] = []
        self._separator = {REASONING: "", CONTENT: ""}
        self._written: set[Fate] = set()
        self._reasoning_space, self._reasoning_at = "", 0
        self._content_space: list[tuple[str, int]] = []
        self._content_is_blank = True

    def mark(self, fate: Fate, start: int, end: int) -> None:
        """Decide the characters in a range that are still undecided. No character is decided twice."""
        if self.ledger is not None:
            self.ledger[start:end] = self.ledger[start:end].replace(b"\0", _BYTE[fate])

    def event(self, name: str) -> None:
        if self.ledger is not None:
            self.events.append(name)

    def _send(self, fate: Fate, index: int, text: str) -> None:
        pending = self.pending
        if pending and pending[-1][0] is fate and pending[-1][1] == index:
            pending[-1][2].append(text)
        else:
            pending.append((fate, index, [text], None))

    def _say(self, fate: Fate, text: str) -> None:
        if fate not in self._written:
            self._written.add(fate)
        elif self._separator[fate]:
            text = self._separator[fate] + text
        self._separator[fate] = ""
        self._send(fate, 0, text)

    def begin(self, fate: Fate, separator: str) -> None:
        """A new stretch of reasoning or content begins."""
        self._separator[fate] = separator
        if fate is REASONING:
            self._drop_content_space()
        else:
            self._content_is_blank = True

    def reasoning(self, text: str, at: int) -> None:
        """Trailing whitespace is dropped, so it waits for what follows."""
        words = text.rstrip()
        if words:
            start = self._reasoning_at if self._reasoning_space else at
            self._say(REASONING, self._reasoning_space + words)
            self.mark(REASONING, start, at + len(words))
            self._reasoning_space = ""
        if not self._reasoning_space:
            self._reasoning_at = at + len(words)
        self._reasoning_space += text[len(words) :]

    def end_reasoning(self, at: int) -> None:
        if self._reasoning_space:
            self.mark(DISCARDED, self._reasoning_at, at)
            self._reasoning_space = ""

    def content(self, text: str, at: int) -> None:
        """A stretch of nothing but whitespace is dropped beside calls, so it waits too."""
        if self._content_is_blank:
            if text.isspace():
                self._content_space.append((text, at))
                return
            self._content_is_blank = False
            self._flush_content_space()
        self._say(CONTENT, text)
        self.mark(CONTENT, at, at + len(text))

    def _flush_content_space(self) -> None:
        for text, at in self._content_space:
            self._say(CONTENT, text)
            self.mark(CONTENT, at, at + len(text))
        self._content_space.clear()

    def _drop_content_space(self) -> None:
        for text, at in self._content_space:
            self.mark(DISCARDED, at, at + len(text))
        self._content_space.clear()

    def announce(self, call: Call, name: str, call_id: str | None) -> None:
        self._drop_content_space()
        call.index, call.name = self.named, name
        self.named += 1
        self.pending.append(
            (ARGUMENTS, call.index, [], (call_id or f"call_{os.urandom(12).hex()}", name))
        )
        self.event("call starts")

    def arguments(self, call: Call, text: str) -> None:
        if call.index is not None and text:
            call.has_arguments = True
            self._send(ARGUMENTS, call.index, text)

    def close(self, call: Call, at: int) -> None:
        call.end = at
        if not call.has_arguments:
            self.arguments(call, "{}")
        if call.index is not None:
            self.event("call ends")
        self.mark(DISCARDED, call.start, at)
        self.calls.append(call)

    def finish(self, at: int) -> None:
        self.end_reasoning(at)
        if not self.named:
            self._flush_content_space()
        self.mark(DISCARDED, 0, at)

    def take(self) -> list[Delta]:
        deltas = []
        for fate, index, texts, opening in self.pending:
            if opening is None:
                deltas.append(text_delta(fate, index, "".join(texts)))
            else:
                function = FunctionDelta(name=opening[1], arguments="".join(texts))
                call = ToolCallDelta(index=index, id=opening[0], type="function", function=function)
                deltas.append(Delta(tool_calls=[call]))
        self.pending.clear()
        return deltas


def text_delta(fate: Fate, index: int, text: str) -> Delta:
    if fate is CONTENT:
        return _build(
            Delta, {"role": None, "content": text, "reasoning": None, "tool_calls": []}, {"content"}
        )
    if fate is REASONING:
        return _build(
            Delta,
            {"role": None, "content": None, "reasoning": text, "tool_calls": []},
            {"reasoning"},
        )
    function = _build(FunctionDelta, {"name": None, "arguments": text}, {"arguments"})
    call = _build(
        ToolCallDelta,
        {"index": index, "id": None, "type": None, "function": function},
        {"index", "function"},
    )
    return _build(
        Delta,
        {"role": None, "content": None, "reasoning": None, "tool_calls": [call]},
        {"tool_calls"},
    )


def _build(kind: type[Model], values: dict[str, Any], given: set[str]) -> Model:
    """What `model_construct` does, without its loop over the fields. Validation would be half the parser's time."""
    model = _new(kind)
    _set_values(model, values)
    _set_given(model, given)
    _set_extra(model, None)
    _set_private(model, None)
    return model


Kind = Literal["reasoning", "content", "name", "arguments", "marker", "discarded"]


@dataclass(frozen=True, slots=True)
class Segment:
    start: int
    end: int
    kind: Kind
