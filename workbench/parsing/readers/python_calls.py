"""Whole calls as a Python list: `[tide(port="Brest"), ping()]`."""

import re

from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader
from workbench.parsing.readers.literals import LiteralArguments
from workbench.parsing.sink import MARKER, NAME, Call, Sink

_GAP, _WORD = r"\s{0,64}", r"[^\W\d][\w.-]{0,127}"
# A name and a bracket could be prose. A keyword or an empty argument list proves the call.
_HEAD = re.compile(rf"{_GAP}(?P<lead>[\[,]){_GAP}(?P<name>{_WORD})\({_GAP}(\)|{_WORD}{_GAP}=)")
_PARTIAL_HEAD = re.compile(rf"{_GAP}([\[,]{_GAP}({_WORD}(\({_GAP}({_WORD}{_GAP})?)?)?)?")
_TAIL = re.compile(rf"{_GAP}(,{_GAP})?\]")


class PythonCalls(Reader):
    def __init__(self, sink: Sink, call: Call) -> None:
        super().__init__(sink, call)
        self._held = ""
        self._arguments: LiteralArguments | None = None
        self._in_list = False

    def feed(self, state: State, text: str, at: int) -> Handback:
        while text:
            if self._arguments is not None:
                rest = self._arguments.feed(state, text, at)
                self.in_string = self._arguments.in_string
                if rest is None:
                    return None
                (text, at), arguments, self._arguments = rest, self._arguments, None
                arguments.close(state, at, cut=False)
                self.call = Call(at)
                continue
            text, at, self._held = self._held + text, at - len(self._held), ""
            self.call.start = at
            if self._in_list and (tail := _TAIL.match(text)):
                self._in_list = False
                self.sink.mark(MARKER, at, at + tail.end())
                return text[tail.end() :], at + tail.end()
            head = _HEAD.match(text)
            if head is None and _PARTIAL_HEAD.fullmatch(text):
                self._held = text
                return None
            if head is None or (head["lead"] == ",") != self._in_list:
                return text, at
            self._open(head, at)
            text, at = text[head.end("name") :], at + head.end("name")
        return None

    def _open(self, head: re.Match[str], at: int) -> None:
        self.sink.announce(self.call, head["name"], None)
        self.sink.mark(MARKER, at, at + head.start("name"))
        self.sink.mark(NAME, at + head.start("name"), at + head.end("name"))
        self._arguments, self._in_list = LiteralArguments(self.sink, self.call, python=True), True

    def close(self, state: State, at: int, *, cut: bool) -> Handback:
        if self._arguments is not None:
            return self._arguments.close(state, at, cut=cut)
        if not self._in_list:
            return self._held, at - len(self._held)
        if cut:
            self.sink.calls[-1].cut = True
        else:
            self.sink.calls[
                -1
            ].problem = "the list goes on with something that is not a call with keyword arguments"
        return None
