"""Where parsed text goes: into deltas for the client, and into a ledger of every character's fate."""

import os
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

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
        self.pending.append((ARGUMENTS, call.index, [], (call_id or f"call_{os.urandom(12).hex()}", name)))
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
            text = "".join(texts)
            if fate is CONTENT:
                deltas.append(_build(Delta, {"role": None, "content": text, "reasoning": None, "tool_calls": []}))
            elif fate is REASONING:
                deltas.append(_build(Delta, {"role": None, "content": None, "reasoning": text, "tool_calls": []}))
            else:
                call_id, name = opening or (None, None)
                function = _build(FunctionDelta, {"name": name, "arguments": text})
                kind = "function" if opening else None
                call = _build(ToolCallDelta, {"index": index, "id": call_id, "type": kind, "function": function})
                deltas.append(_build(Delta, {"role": None, "content": None, "reasoning": None, "tool_calls": [call]}))
        self.pending.clear()
        return deltas


def _build(kind: Any, values: dict[str, Any]) -> Any:
    return kind(**values)
