"""Whole calls as a Python list: `[tide(port="Brest"), ping()]`."""

import re
from collections.abc import Collection

from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader
from workbench.parsing.readers.literals import LiteralArguments
from workbench.parsing.sink import MARKER, NAME, Call, Sink

# Both are bounded, so that only a little text is ever held and matched again.
_GAP = r"\s{0,64}"
_WORD = r"[^\W\d][\w.-]{0,127}"

# A name and a bracket could be prose. A keyword or an empty argument list proves the call.
_HEAD = re.compile(rf"{_GAP}(?P<lead>[\[,]){_GAP}(?P<name>{_WORD})\({_GAP}(\)|{_WORD}{_GAP}=)")
_PARTIAL_HEAD = re.compile(rf"{_GAP}([\[,]{_GAP}({_WORD}(\({_GAP}({_WORD}{_GAP})?)?)?)?")
_LIST_END = re.compile(rf"{_GAP}(,{_GAP})?\]")


class PythonCalls(Reader):
    """A reader of a list of calls. Text that turns out to be no call is handed back.

    If there are `names`, a list must begin with a call to one of them.
    """

    def __init__(self, sink: Sink, call: Call, names: Collection[str]) -> None:
        super().__init__(sink, call)
        self._names = names
        self._held = ""  # What may be the head of a call.
        self._arguments: LiteralArguments | None = None
        self._in_list = False

    def special_chars(self, state: State) -> frozenset[str] | None:
        if self._arguments is None:
            return None
        return self._arguments.special_chars(state)

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        while text:
            if self._arguments is not None:
                rest = self._arguments.feed(state, text, offset)
                self.in_string = self._arguments.in_string
                if rest is None:
                    return None
                text = rest.text
                offset = rest.offset
                self._arguments.close(state, offset, cut=False)
                self._arguments = None
                self.call = Call(offset)
                continue

            text = self._held + text
            offset -= len(self._held)
            self._held = ""
            self.call.start = offset
            if self._in_list and (list_end := _LIST_END.match(text)):
                self._in_list = False
                self.sink.mark(MARKER, offset, offset + list_end.end())
                text = text[list_end.end() :]
                offset += list_end.end()
                continue
            head = _HEAD.match(text)
            if head is None and _PARTIAL_HEAD.fullmatch(text):
                self._held = text
                return None
            expected_lead = "," if self._in_list else "["
            if head is None or head["lead"] != expected_lead:
                return Handback(text, offset)
            if self._names and not self._in_list and head["name"] not in self._names:
                return Handback(text, offset)
            self._open_call(head, offset)
            text = text[head.end("name") :]
            offset += head.end("name")
        return None

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        if self._arguments is not None:
            return self._arguments.close(state, offset, cut=cut)
        if not self._in_list:
            return Handback(self._held, offset - len(self._held))
        last = self.sink.calls[-1]
        if cut:
            last.is_cut = True
        else:
            last.problem = (
                "the list goes on with something that is not a call with keyword arguments"
            )
        return None

    def _open_call(self, head: re.Match[str], offset: int) -> None:
        self.sink.announce(self.call, head["name"], None)
        self.sink.mark(MARKER, offset, offset + head.start("name"))
        self.sink.mark(NAME, offset + head.start("name"), offset + head.end("name"))
        self._arguments = LiteralArguments(self.sink, self.call, python=True)
        self._in_list = True
