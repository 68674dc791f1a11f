"""The ways into calls, from one call to the next, and out of them."""

import re
from functools import cached_property

from workbench.parsing.formats.compiler.inside import CallStates, Inside
from workbench.parsing.formats.compiler.literals import is_markup
from workbench.parsing.formats.compiler.machine import AmbiguousSyntax, Machine
from workbench.parsing.formats.compiler.whole_calls import CallTexts, whole_calls
from workbench.parsing.formats.spec import ADDRESSED_NAME
from workbench.parsing.formats.syntax import CallSyntax

# Text that begins like this could as well be a part of the arguments.
_LIKE_JSON = re.compile(r"""[])}{",:'\d]|\[$""")


class CallFrame:
    """Builds the states for calls, and connects them to `opening`, `reasoning` and `content`."""

    def __init__(self, machine: Machine, calls: CallSyntax) -> None:
        self._machine = machine
        self._calls = calls
        self._whole = whole_calls(calls)
        if self._whole is None:
            inside = CallStates(machine, calls).build()
            frame = CallTexts(
                calls.before, inside.head, inside.tail, calls.between or "", calls.after
            )
        else:
            frame = self._whole.frame
            state = machine.add("call", **self._whole.state)
            inside = Inside(frame.head, frame.tail, [state], [state], ends_itself=True)
        self._inside = inside
        self._first = inside.states[0]
        self._before, self._head, self._tail, self._between, self._after = map(machine.cut, frame)
        self._opening = self._before + self._head
        self._is_prose = bool(self._opening) and not is_markup(self._opening[0])
        if self._is_prose:
            # A word alone, such as "Action:", is too easily written by chance.
            self._opening = [(frame.before + frame.head).strip()]
            if not self._before:
                self._head = self._opening

    def build(self) -> None:
        self._name_pieces()
        self._enter()
        self._go_on()
        self._leave()
        self._forgive()
        if self._calls.addressee is not None:
            self._address(self._calls.addressee)

    def _name_pieces(self) -> None:
        ends = [
            (self._opening[:1] if self._before else [], "section_begin"),
            (self._after[-1:], "section_end"),
            (self._head[:1], "call_begin"),
            (self._tail[-1:], "call_end"),
            (self._head[-1:], "function_begin"),
            (self._tail[:1], "function_end"),
            (self._between[:1], "separator"),
        ]
        for pieces, name in ends:
            for piece in pieces:
                self._machine.call_it(piece, name)

    @cached_property
    def _section(self) -> str:
        """The state amid the markup around calls."""
        return self._machine.add("section", "discard")

    @cached_property
    def _after_call(self) -> str:
        """The state after a whole call."""
        if self._after:
            return self._section
        if self._before or self._between or (not self._head and self._whole is None):
            return self._machine.add("between_calls", "discard", peek={"*": "content"})
        return "content"

    def _link(self, state: str, pieces: list[str], to: str, **options: object) -> None:
        via = self._section if len(pieces) > 1 else state
        self._machine.link(state, pieces, to, via, **options)

    def _enter(self) -> None:
        machine = self._machine
        calls = self._calls
        sources = ["opening", "content"]
        if "reasoning" in machine.states and calls.in_reasoning:
            sources.append("reasoning")
        if self._opening:
            first = machine.states[self._first]
            is_named = first["text"] == "name" and calls.addressee is None
            is_unproved = self._is_prose and (self._whole is not None or is_named)
            if is_unproved and is_named:
                first["otherwise"] = "content"
            for source in sources:
                if source != "reasoning" or not self._is_prose:
                    self._link(source, self._opening, self._first, unproved=is_unproved)
            if len(self._opening) > 1 and not self._before:
                machine.on(self._section, self._opening[0], self._section)
        if self._opening and not calls.opener_is_optional:
            return
        if self._whole is None:
            if calls.addressee is None:
                raise AmbiguousSyntax("nothing tells a call from an answer; add text before it")
            return
        char = self._whole.first_char
        machine.states["opening"]["peek"][char] = self._first
        if "reasoning" in machine.states and not calls.after_content:
            for source in ("opening", "reasoning"):
                for move in machine.states[source]["on"].values():
                    if move["to"] == "content":
                        move["to"] = "opening"
        if calls.after_content:
            machine.call_it(char, "brace" if char == "{" else "bracket")
            machine.on("content", char, self._first, keep=True, unproved=True)

    def _go_on(self) -> None:
        """From the end of one call, to the next one and to the end of the section."""
        machine = self._machine
        state = self._after_call
        if state == "content":
            return
        if self._head:
            for piece in self._between:
                machine.on(state, piece, state)
            self._link(state, self._head, self._first)
        elif self._between:
            self._link(state, self._between, self._first)
        elif self._calls.between is not None:
            machine.states[state]["peek"] = {"*": self._first}
        if self._after:
            machine.link(state, self._after, "content", state)

    def _leave(self) -> None:
        machine = self._machine
        tail = self._tail
        inside = self._inside
        is_marked = bool(tail) and not (inside.ends_itself and _LIKE_JSON.match(tail[0]))
        for state in inside.last:
            if is_marked:
                self._link(state, tail, self._after_call)
            elif not tail:
                machine.states[state]["may_end"] = not self._after
                self._leave_at_next(state)
        if not inside.ends_itself or (is_marked and self._whole is None):
            return
        (state,) = inside.last
        if tail and not is_marked:
            machine.link(self._section, tail, self._after_call, self._section)
            machine.states[state]["otherwise"] = self._section
        elif self._whole is None:
            machine.states[state]["otherwise"] = self._after_call
        elif is_marked and not (self._is_prose or self._is_unmarked):
            machine.states[state]["otherwise"] = self._not_a_call()
        else:
            machine.states[state]["otherwise"] = "content"
            if self._is_unmarked:
                machine.states[state]["may_end"] = True

    @property
    def _is_unmarked(self) -> bool:
        return not self._opening or self._calls.opener_is_optional

    def _leave_at_next(self, state: str) -> None:
        """End a call that has no end of its own at whatever follows it."""
        following = self._between + self._head
        if following and not _LIKE_JSON.match(following[0]):
            self._link(state, following, self._first, next_call=True)
        if self._after and not (self._inside.ends_itself and _LIKE_JSON.match(self._after[0])):
            self._link(state, self._after, "content")

    def _not_a_call(self) -> str:
        """The state for text between a call's markers that is no call."""
        # The reader of Python's calls reports nothing of the text that it hands back.
        is_python = self._machine.states[self._first]["text"] == "python_calls"
        state = self._machine.add("not_a_call", "content" if is_python else "discard")
        self._link(state, self._tail, self._after_call)
        if self._head and not self._machine.waits_for(state, self._head[0]):
            self._link(state, self._head, self._first)
        return state

    def _forgive(self) -> None:
        """Let a closing marker end a call early, and say which marker the model left out."""
        machine = self._machine
        exits = {}
        if self._tail:
            exits[self._tail[-1]] = self._after_call
        if len(self._tail) > 1:
            exits.setdefault(self._tail[0], self._section)
        if self._after:
            exits.setdefault(self._after[-1], "content")
        exits = {piece: to for piece, to in exits.items() if is_markup(piece)}
        outermost = (self._tail + self._after)[-1:]
        for state in self._inside.states:
            meaning = machine.states[state]["text"]
            awaited = self._awaited(state)
            is_optional = self._calls.arguments_are_optional and meaning in ("name", "id", "layout")
            for piece, to in exits.items():
                is_data = meaning in ("value", "string")
                if machine.waits_for(state, piece) or (is_data and piece not in outermost):
                    continue
                recovers = "" if is_optional else _missing(awaited, piece)
                machine.on(state, piece, to, recovers=recovers, only_id=is_data)
        if self._whole is not None and self._tail and len(self._head) == 1:
            (opener,) = self._head
            if is_markup(opener) and not machine.waits_for(self._first, opener):
                recovers = _missing(self._tail[0], opener)
                machine.on(self._first, opener, self._first, next_call=True, recovers=recovers)

    def _awaited(self, state: str) -> str:
        """The piece that should come next in a state."""
        if state in self._inside.last and self._tail:
            return self._tail[0]
        return next(iter(self._machine.states[state]["on"]), "")

    def _address(self, addressee: str) -> None:
        """Read each name as a header, which may address the user. The output starts in one."""
        state = self._machine.states[self._first]
        if state["text"] != "name":
            raise AmbiguousSyntax("with an addressee, a call must begin with its {name}")
        state["text"] = "header"
        state.pop("pattern", None)
        piece, move = next(iter(state["on"].items()))
        lead = self._calls.call.partition("{name}")[2].partition("{")[0]
        if move.get("keep") and lead:
            piece = lead[0]
        routes = [
            {"pattern": rf"^\s*{re.escape(addressee)}\s*$", "to": "content"},
            {"pattern": ADDRESSED_NAME, "to": move["to"]},
        ]
        self._machine.call_it(piece, "name_end")
        state["on"] = {piece: {"to": "content", "choose": routes, "unproved": True}}
        for opener in self._head:
            state["on"][opener] = {"to": self._first}
        if self._between and not self._head:
            self._link("content", self._between, self._first)
        self._machine.states["opening"]["peek"] = {"*": self._first}
        if not addressee:
            self._machine.on("opening", piece, "content")


def _missing(awaited: str, found: str) -> str:
    shown = awaited.strip() or repr(awaited)
    return f"{shown} is missing before {found}"
