"""A state machine under construction."""

from collections.abc import Mapping, Sequence
from itertools import count

from workbench.core.values import Json
from workbench.parsing.formats.compiler.literals import Cutter, is_markup


class AmbiguousSyntax(ValueError):
    """A syntax in which the same text would have to mean two things."""


class Machine:
    """States whose transitions are keyed by text. Markers get their names last, in `tables`."""

    def __init__(self, cutter: Cutter, names: Mapping[str, str]) -> None:
        self.cut = cutter.cut
        self.states: dict[str, Json] = {}
        self._names = dict(names)  # By their text.

    def add(self, name: str, text: str, **options: object) -> str:
        """Add a state, and return its name: `name`, with a number if that is taken."""
        name = _unused(name, self.states)
        self.states[name] = {"text": text, "on": {}, **options}
        return name

    def call_it(self, piece: str, name: str) -> None:
        """Name a piece, unless it has a name."""
        if piece not in self._names:
            self._names[piece] = _unused(name, set(self._names.values()))

    def waits_for(self, state: str, piece: str) -> bool:
        return piece in self.states[state]["on"]

    def leads_to(self, state: str) -> bool:
        """Whether another state has a transition to this one."""
        others = (table for name, table in self.states.items() if name != state)
        return any(move["to"] == state for table in others for move in table["on"].values())

    def on(self, state: str, piece: str, to: str, **options: object) -> None:
        """Add a transition."""
        move = self.states[state]["on"].setdefault(piece, {"to": to, **options})
        if move["to"] != to:
            raise AmbiguousSyntax(f"{piece!r} would lead to both {move['to']} and {to}")

    def link(self, state: str, pieces: Sequence[str], to: str, via: str, **options: object) -> None:
        """Lead from one state to another over some pieces. Between them, the state is `via`."""
        *first_pieces, last = pieces
        for piece in first_pieces:
            self.on(state, piece, via)
            state = via
        self.on(state, last, to, **options)

    def tables(self, renamed: Mapping[str, str]) -> Json:
        """The `markers`, `punctuation` and `states` of a format file."""
        pieces = list(dict.fromkeys(p for state in self.states.values() for p in state["on"]))
        tables: Json = {"markers": {}, "punctuation": {}, "states": {}}
        for piece in pieces:
            self.call_it(piece, "marker" if is_markup(piece) else "text")
            # A marker may be matched by its id, which would tear apart any piece that holds it.
            is_part = any(piece in other and piece != other for other in pieces)
            table = "markers" if is_markup(piece) and not is_part else "punctuation"
            tables[table][self._names[piece]] = piece
        for name, state in self.states.items():
            tables["states"][renamed.get(name, name)] = self._table(state, renamed)
        return tables

    def name_of(self, piece: str) -> str:
        return self._names[piece]

    def _table(self, state: Json, renamed: Mapping[str, str]) -> Json:
        table = {**state, "on": {}}
        for piece, move in state["on"].items():
            table["on"][self._names[piece]] = {**move, "to": renamed.get(move["to"], move["to"])}
        if "peek" in state:
            table["peek"] = {char: renamed.get(to, to) for char, to in state["peek"].items()}
        if "otherwise" in state:
            table["otherwise"] = renamed.get(state["otherwise"], state["otherwise"])
        return table


def _unused(name: str, taken: Mapping[str, object] | set[str]) -> str:
    if name not in taken:
        return name
    return next(f"{name}_{n}" for n in count(2) if f"{name}_{n}" not in taken)
