"""Where parsed text goes: into deltas for the client, and a ledger of each character's fate."""

import os
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

from workbench.parsing.deltas import arguments_delta, content_delta, opening_delta, reasoning_delta
from workbench.protocol.response import Delta

Kind = Literal["reasoning", "content", "name", "arguments", "marker", "discarded"]


class Fate(IntEnum):
    """Where a character went, as one byte of the ledger. A zero there means undecided."""

    REASONING = 1
    CONTENT = 2
    NAME = 3
    ARGUMENTS = 4
    MARKER = 5
    DISCARDED = 6


REASONING, CONTENT, NAME, ARGUMENTS, MARKER, DISCARDED = Fate
_BYTE = {fate: bytes([fate]) for fate in Fate}


@dataclass(frozen=True, slots=True)
class Segment:
    """A stretch of the output whose characters all went to one place."""

    start: int
    end: int
    kind: Kind


@dataclass(slots=True)
class Call:
    """One attempt at a call. It gets an index with its name, and only then is the client told."""

    start: int
    end: int = -1
    index: int | None = None
    name: str = ""
    has_arguments: bool = False
    is_cut: bool = False
    ends_in_string: bool = False
    problem: str | None = None


# A delta in the making: its fate, its call's index, its texts, and the id and name of a call that
# starts in it. It is a plain tuple because one is made for nearly every token.
_Pending = tuple[Fate, int, list[str], tuple[str, str] | None]


class Sink:
    """The collector of all that the engine and the readers decide.

    Only with `recording` does it keep the ledger and the events.
    """

    def __init__(self, *, recording: bool) -> None:
        self.ledger = bytearray() if recording else None
        self.events: list[str] = []
        self.calls: list[Call] = []
        self.pending: list[_Pending] = []
        self._announced_calls = 0
        self._separator = {REASONING: "", CONTENT: ""}
        self._written: set[Fate] = set()
        self._reasoning_space: list[str] = []
        self._reasoning_space_start = 0
        self._content_space: list[tuple[str, int]] = []
        self._content_is_blank = True

    def mark(self, fate: Fate, start: int, end: int) -> None:
        """Give a fate to the characters in a range that have none. None is decided twice."""
        if self.ledger is not None:
            self.ledger[start:end] = self.ledger[start:end].replace(b"\0", _BYTE[fate])

    def event(self, name: str) -> None:
        """Note something that the current step should show, such as "call starts"."""
        if self.ledger is not None:
            self.events.append(name)

    def begin(self, fate: Fate, separator: str) -> None:
        """Begin a stretch of reasoning or content. `separator` joins it to an earlier one."""
        self._separator[fate] = separator
        if fate is REASONING:
            self._drop_content_space()
        else:
            self._content_is_blank = True

    def reasoning(self, text: str, offset: int) -> None:
        """Send reasoning. Whitespace at its end is dropped, so it waits for what follows."""
        words = text.rstrip()
        if words:
            start = offset
            if self._reasoning_space:
                start = self._reasoning_space_start
                self._send_text(REASONING, "".join(self._reasoning_space) + words)
                self._reasoning_space.clear()
            else:
                self._send_text(REASONING, words)
            if self.ledger is not None:
                self.mark(REASONING, start, offset + len(words))
        if words != text:
            if not self._reasoning_space:
                self._reasoning_space_start = offset + len(words)
            self._reasoning_space.append(text[len(words) :])

    def end_reasoning(self, offset: int) -> None:
        """Drop the whitespace that was waiting."""
        if self._reasoning_space:
            self.mark(DISCARDED, self._reasoning_space_start, offset)
            self._reasoning_space.clear()

    def content(self, text: str, offset: int) -> None:
        """Send content. A stretch of only whitespace is dropped beside calls, so it waits."""
        if self._content_is_blank:
            if text.isspace():
                self._content_space.append((text, offset))
                return
            self._content_is_blank = False
            self._send_content_space()
        self._send_text(CONTENT, text)
        if self.ledger is not None:
            self.mark(CONTENT, offset, offset + len(text))

    def announce(self, call: Call, name: str, call_id: str | None) -> None:
        """Tell the client of a call. One without an id of its own gets a random one."""
        self._drop_content_space()
        call.index = self._announced_calls
        call.name = name
        self._announced_calls += 1
        call_id = call_id or f"call_{os.urandom(12).hex()}"
        self.pending.append((ARGUMENTS, call.index, [], (call_id, name)))
        self.event("call starts")

    def arguments(self, call: Call, text: str) -> None:
        """Send a part of a call's arguments, if the call was announced."""
        if call.index is not None and text:
            call.has_arguments = True
            self._send(ARGUMENTS, call.index, text)

    def close(self, call: Call, offset: int) -> None:
        """End a call, and discard whatever in it is still undecided."""
        call.end = offset
        if not call.has_arguments:
            self.arguments(call, "{}")
        if call.index is not None:
            self.event("call ends")
        self.mark(DISCARDED, call.start, offset)
        self.calls.append(call)

    def finish(self, offset: int) -> None:
        """End the output, and decide all that was waiting."""
        self.end_reasoning(offset)
        if not self._announced_calls:
            self._send_content_space()
        self.mark(DISCARDED, 0, offset)

    def is_flowing(self, fate: Fate) -> bool:
        """Whether reasoning or content has begun, and nothing waits to be sent before more."""
        if fate not in self._written or self._separator[fate]:
            return False
        if fate is REASONING:
            return not self._reasoning_space
        return not self._content_is_blank

    def take(self) -> list[Delta]:
        """The deltas since this was last called."""
        deltas = []
        for fate, index, texts, opening in self.pending:
            text = "".join(texts)
            if fate is CONTENT:
                deltas.append(content_delta(text))
            elif fate is REASONING:
                deltas.append(reasoning_delta(text))
            elif opening is None:
                deltas.append(arguments_delta(index, text))
            else:
                deltas.append(opening_delta(index, *opening, text))
        self.pending.clear()
        return deltas

    def _send(self, fate: Fate, index: int, text: str) -> None:
        """Add text to the last pending delta if it is for the same field, or else to a new one."""
        if self.pending:
            last_fate, last_index, texts, _ = self.pending[-1]
            if last_fate is fate and last_index == index:
                texts.append(text)
                return
        self.pending.append((fate, index, [text], None))

    def _send_text(self, fate: Fate, text: str) -> None:
        """Send reasoning or content, after the separator if the field has text already."""
        if fate not in self._written:
            self._written.add(fate)
            self._separator[fate] = ""
        elif self._separator[fate]:
            text = self._separator[fate] + text
            self._separator[fate] = ""
        self._send(fate, 0, text)

    def _send_content_space(self) -> None:
        for text, offset in self._content_space:
            self._send_text(CONTENT, text)
            self.mark(CONTENT, offset, offset + len(text))
        self._content_space.clear()

    def _drop_content_space(self) -> None:
        for text, offset in self._content_space:
            self.mark(DISCARDED, offset, offset + len(text))
        self._content_space.clear()
