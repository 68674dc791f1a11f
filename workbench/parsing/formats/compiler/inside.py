"""The states inside one call: its heading, its arguments, and any slots after them."""

import re
from dataclasses import dataclass, field

from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import is_markup
from workbench.parsing.formats.compiler.machine import AmbiguousSyntax, Machine
from workbench.parsing.formats.spec import NAME_IN_ID, QUOTED_KEY, QUOTED_NAME
from workbench.parsing.formats.syntax import CallSyntax, Parts

_ATTRIBUTE_END = re.compile(r'"[ \t]*[^\s"]')


@dataclass
class Inside:
    """A call's states, for the frame to be connected to."""

    head: str
    """The text before the first state."""
    tail: str
    """The text after the last."""
    states: list[str] = field(default_factory=list)
    """All of them, from the first on."""
    last: list[str] = field(default_factory=list)
    """Those in which a whole call may end."""
    ends_itself: bool = False
    """Whether the reader can tell the end without a marker."""


class CallStates:
    """Builds the states for a call whose parts are told apart by markers."""

    def __init__(self, machine: Machine, calls: CallSyntax) -> None:
        self._machine = machine
        self._calls = calls
        self._texts, self._slots, self._quoted = _without_quotes(Parts.of(calls.call))
        self._body = self._slots.index(calls.style)
        if calls.style == "python":
            self._drop_parentheses()
        self._inside = Inside(self._texts[0], self._texts[-1])

    def build(self) -> Inside:
        heading = self._heading()
        lead = self._texts[self._body]
        if self._calls.style != "parameters":
            self._literal(heading, lead)
        elif Parts.of(self._calls.parameter).slots == ["key", "value", "key"]:
            self._elements(heading, lead)
        else:
            self._parameters(heading, lead)
        self._trailing_slots()
        return self._inside

    def _drop_parentheses(self) -> None:
        """The reader of Python's arguments takes their parentheses too."""
        before, after = self._texts[self._body : self._body + 2]
        if not before.rstrip().endswith("(") or not after.lstrip().startswith(")"):
            raise AmbiguousSyntax("{python} must stand in parentheses")
        self._texts[self._body] = before.rstrip()[:-1]
        self._texts[self._body + 1] = after.lstrip()[1:]

    def _add(self, name: str, text: str, **options: object) -> str:
        state = self._machine.add(name, text, **options)
        self._inside.states.append(state)
        return state

    def _pieces(self, text: str, name: str) -> list[str]:
        """The pieces between two slots. If there is only whitespace, that is the piece."""
        if not text:
            raise AmbiguousSyntax("two slots have no text between them")
        pieces = self._machine.cut(text) or ["\n" if "\n" in text else text[0]]
        self._machine.call_it(pieces[0], "tag_end" if pieces[0] == ">" else name)
        return pieces

    def _link(self, state: str, pieces: list[str], to: str, **options: object) -> None:
        """Lead over some pieces, with a state of their own between them if there are several."""
        via = state
        if len(pieces) > 1:
            in_heading = self._machine.states[to]["text"] in ("name", "id")
            via = self._add(f"before_{to}", "layout", in_heading=in_heading)
        self._machine.link(state, pieces, to, via, **options)

    def _heading(self) -> str:
        """Add the states before the arguments, and return the last."""
        slots = self._slots[: self._body]
        name_slot = "name" if "name" in slots else "id"
        if name_slot not in slots:
            raise AmbiguousSyntax("outside a JSON object, the name must come before the arguments")
        previous = ""
        for index, slot in enumerate(slots):
            options: Json = {}
            if slot not in ("name", "id") or slot in slots[:index]:
                meaning = "label"
                options["in_heading"] = bool({"name", "id"}.intersection(slots[index + 1 :]))
            elif slot != name_slot:
                meaning = "id"
            else:
                meaning = "name"
                if slot == "id":
                    options["pattern"] = NAME_IN_ID
                elif index in self._quoted:
                    options["pattern"] = QUOTED_NAME
            state = self._add(meaning, meaning, **options)
            if previous:
                self._link(previous, self._pieces(self._texts[index], f"{previous}_end"), state)
            previous = state
        return previous

    def _literal(self, heading: str, lead: str) -> None:
        """Arguments that are one value: JSON, Python's, or an object with bare keys."""
        machine = self._machine
        style = self._calls.style
        meaning = "json" if style == "json" else "object"
        arguments = self._add("arguments", meaning, python=style == "python")
        pieces = machine.cut(lead)
        if pieces:
            machine.call_it(pieces[-1], "arguments_begin")
        if pieces and style == "json":
            self._link(heading, pieces, arguments)
        else:
            bracket = "(" if style == "python" else "{"
            machine.call_it(bracket, "parenthesis" if style == "python" else "brace")
            self._link(heading, [*pieces, bracket], arguments, keep=True)
        if self._calls.quote:
            string = self._add("string", "string")
            machine.call_it(self._calls.quote, "quote")
            machine.on(arguments, self._calls.quote, string)
            machine.on(string, self._calls.quote, arguments)
        self._inside.last = [arguments]
        self._inside.ends_itself = True

    def _elements(self, heading: str, lead: str) -> None:
        """Parameters in tags that are named after their keys, which may nest."""
        before, opened, closing, after = Parts.of(self._calls.parameter).texts
        tags = (f"{before.lstrip()}{{key}}{opened}", f"{closing}{{key}}{after.rstrip()}")
        arguments = self._add("arguments", "elements", tags=tags)
        self._link(heading, self._pieces(lead, "name_end"), arguments)
        self._inside.last = [arguments]

    def _parameters(self, heading: str, lead: str) -> None:
        """Tagged parameters. Between their slots, and between them, the state is `parameters`."""
        machine = self._machine
        texts, slots, quoted = _without_quotes(Parts.of(self._calls.parameter))
        hub = self._add("parameters", "layout")
        states = [
            self._parameter_state(slot, is_quoted=index in quoted, is_repeat=slot in slots[:index])
            for index, slot in enumerate(slots)
        ]
        at = next(index for index, slot in enumerate(slots) if slot in ("value", "json"))
        value = states[at]
        trims = texts[at].endswith("\n") and texts[at + 1].startswith("\n")
        machine.states[value]["trim_newlines"] = trims
        # A comma or a bracket can end a value only where JSON does not need it.
        following = texts[at + 1] or self._calls.between_parameters or texts[0]
        machine.states[value]["is_guarded"] = slots[at] == "json" and not is_markup(following)
        self._inside.last = [hub]

        opening = machine.cut(texts[0])
        if opening:
            machine.call_it(opening[-1], "parameter_begin")
            machine.link(hub, opening, states[0], hub)
        else:
            machine.states[hub]["peek"] = {"*": states[0]}
        if machine.cut(lead) or not opening:
            machine.link(heading, self._pieces(lead, "name_end"), hub, hub)
        else:
            machine.link(heading, opening, states[0], hub)
            self._inside.last.append(heading)
        separators = machine.cut(self._calls.between_parameters)
        for piece in separators:
            machine.on(hub, piece, hub)

        targets = [*states[1:], hub]
        for state, text, to in zip(states, texts[1:], targets, strict=True):
            if to == hub and not text:
                self._end_at_next(state, opening, states[0], hub)
                continue
            pieces = self._pieces(text, "parameter_end" if to == hub else f"{state}_end")
            if not trims and value in (state, to):
                pieces = _with_padding(pieces, text, at_start=state == value)
            machine.call_it(pieces[-1], f"{to}_begin")
            if to != hub and (machine.waits_for(hub, pieces[-1]) or not opening):
                self._link(state, pieces, to)
            else:
                machine.link(state, pieces, to, hub)
        if self._calls.verbatim:
            self._verbatim(value, *self._calls.verbatim)
        if not machine.leads_to(hub):  # Each parameter ends at the next, as in `--port Brest`.
            del machine.states[hub]
            self._inside.states.remove(hub)
            self._inside.last.remove(hub)

    def _parameter_state(self, slot: str, *, is_quoted: bool, is_repeat: bool) -> str:
        if slot == "key" and not is_repeat:
            return self._add("key", "key", pattern=QUOTED_KEY if is_quoted else None)
        if slot in ("value", "json"):
            return self._add("value", "value", is_literal=slot == "json")
        if slot in ("type", "is_string"):
            return self._add("type", "type")
        return self._add("label", "label")

    def _end_at_next(self, state: str, opening: list[str], first: str, hub: str) -> None:
        """End a parameter that has no end of its own: at a separator, the next, or the call's."""
        separator = self._calls.between_parameters
        if separator:
            pieces = self._pieces(separator, "separator")
            self._machine.link(state, _with_padding(pieces, separator, at_start=True), hub, hub)
        elif opening:
            self._machine.link(state, opening, first, hub)
        else:
            raise AmbiguousSyntax("nothing tells one parameter from the next")
        self._inside.last.append(state)

    def _verbatim(self, value: str, opening: str, closing: str) -> None:
        state = self._machine.add("verbatim", "value")
        self._machine.call_it(opening, "verbatim_begin")
        self._machine.call_it(closing, "verbatim_end")
        self._machine.on(value, opening, state)
        self._machine.on(state, closing, value)

    def _trailing_slots(self) -> None:
        """Slots after the arguments come too late to be sent, so they count as markup."""
        for index in range(self._body + 1, len(self._slots)):
            state = self._add("label", "label")
            pieces = self._pieces(self._texts[index], "arguments_end")
            for last in self._inside.last:
                self._machine.link(last, pieces, state, state)
            self._inside.last = [state]
            self._inside.ends_itself = False


def _without_quotes(parts: Parts) -> tuple[list[str], list[str], set[int]]:
    """A pattern's texts and slots without the quotes of attributes, and which slots had them.

    Models write `name="f"`, `name='f'` and `name=f` alike, so the quotes are left to the readers.
    """
    texts = list(parts.texts)
    quoted = set()
    for index, slot in enumerate(parts.slots):
        is_attribute = texts[index].endswith('="') and _ATTRIBUTE_END.match(texts[index + 1])
        if is_attribute and slot in ("name", "key", "type", "is_string", "index", "any"):
            texts[index] = texts[index][:-1]
            texts[index + 1] = texts[index + 1][1:]
            quoted.add(index)
    return texts, parts.slots, quoted


def _with_padding(pieces: list[str], text: str, *, at_start: bool) -> list[str]:
    """The pieces with the whitespace on the side of a value, which would else be part of it."""
    if not text.strip():
        return [text]
    if at_start:
        return [text[: len(text) - len(text.lstrip())] + pieces[0], *pieces[1:]]
    return [*pieces[:-1], pieces[-1] + text[len(text.rstrip()) :]]
