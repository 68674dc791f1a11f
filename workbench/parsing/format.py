"""Output formats, which are TOML files. docs/formats.md describes them."""

import os
import re
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from workbench.core.errors import FormatError
from workbench.core.files import PathLike, read_text
from workbench.core.text import suggestion
from workbench.protocol.reading import first_problem

Outside = Literal["reasoning", "content", "discard", "ended", "header"]
Inside = Literal["layout", "label", "name", "id", "json", "key", "value", "object", "string"]
Whole = Literal["json_calls", "python_calls"]
Meaning = Literal[Outside, Inside, Whole]
OUTSIDE_CALLS = frozenset(get_args(Outside))
WHOLE_CALLS = frozenset(get_args(Whole))


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Route(Table):
    pattern: re.Pattern[str]
    to: str


class Move(Table):
    to: str
    keep: bool = False
    next_call: bool = False
    only_id: bool = False
    choose: list[Route] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"to": value} if isinstance(value, str) else value


class State(Table):
    text: Meaning
    on: dict[str, Move] = Field(default_factory=dict)
    peek: dict[str, str] = Field(default_factory=dict)
    otherwise: str | None = None
    pattern: re.Pattern[str] | None = None
    trim_newlines: bool = False
    may_end: bool = False
    separator: str = ""

    def edges(self) -> Iterator[tuple[str, str]]:
        """Each way out: a label and a state."""
        for marker, move in self.on.items():
            yield from ((marker, target) for target in dict.fromkeys([*(each.to for each in move.choose), move.to]))
        yield from (("text" if first == "*" else first, target) for first, target in self.peek.items())
        if self.otherwise:
            yield "other text", self.otherwise


class Thinking(Table):
    open: str
    close: str
    state: str


class Writing(Table):
    """How a call is written, for `tool_choice`. Without `between`, there is one call at most."""

    before: str = ""
    begin: str
    arguments: str = "json"
    end: str = ""
    between: str | None = None
    after: str = ""


class Format(Table):
    version: Literal[1] = 1
    name: str
    description: str = ""
    start: str
    thinking: Thinking | None = None
    markers: dict[str, str] = Field(default_factory=dict)
    punctuation: dict[str, str] = Field(default_factory=dict)
    states: dict[str, State]
    writing: Writing | None = None
    peers: dict[str, str] = Field(default_factory=dict)

    source: str = Field("", repr=False)  # The TOML that it was read from.

    __hash__ = object.__hash__

    @property
    def spellings(self) -> dict[str, str]:
        return self.markers | self.punctuation

    @property
    def think_markers(self) -> tuple[str, ...]:
        return (self.thinking.open, self.thinking.close) if self.thinking else ()

    def opens_call(self, marker: str, state: str) -> bool:
        move = self.states[state].on.get(marker)
        return move is not None and self.states[move.to].text not in ("reasoning", "content", "ended", "header")


def _faults(spec: Format) -> Iterator[str]:
    names, spellings = list(spec.states), spec.spellings
    starts = [spec.start, *([spec.thinking.state] if spec.thinking else [])]
    yield from (f"it starts in the unknown state {at!r}. {suggestion(at, names)}" for at in starts if at not in names)
    yield from (
        f"{name!r} is both a marker and punctuation. Rename one." for name in spec.markers.keys() & spec.punctuation
    )
    yield from (f"the marker {name!r} is empty. Give it text." for name, text in spellings.items() if not text)
    for marker in spec.think_markers:
        if marker not in spellings:
            yield f"[thinking] names the unknown marker {marker!r}. {suggestion(marker, list(spellings))}"
    for first, second in permutations(spec.markers, 2):
        if spellings[first] == spellings[second]:
            yield f"the markers {first!r} and {second!r} clash: both are {spellings[first]!r}. Keep one."
    for name, state in spec.states.items():
        for marker in state.on.keys() - spellings.keys():
            yield f"state {name!r} waits for the unknown marker {marker!r}. {suggestion(marker, list(spellings))}"
        for _, target in state.edges():
            if target not in names:
                yield f"state {name!r} leads to the unknown state {target!r}. {suggestion(target, names)}"
    for name, state in spec.states.items():
        yield from (f"state {name!r}: {fault}" for fault in _state_faults(spec, state))
    reached = list(starts)
    for name in reached:
        reached += {target for _, target in spec.states[name].edges()} - set(reached)
    yield from (
        f"state {name!r} is unreachable. Add a way to it, or remove it." for name in names if name not in reached
    )


def _state_faults(spec: Format, state: State) -> Iterator[str]:
    """What would make the result depend on the chunking, or the engine go round in circles."""
    for first, second in permutations(state.on, 2):
        if spec.spellings[second].startswith(spec.spellings[first]):
            yield f"the markers {first!r} and {second!r} clash, as one begins with the other. Use one of them here."
    if state.peek and ("*" not in state.peek or any(len(first) != 1 for first in state.peek)):
        yield 'peek takes single characters, and needs "*" for all others.'
    if any(spec.states[target].peek for target in state.peek.values()):
        yield "peek leads to another state that peeks. Lead to one that reads text."
    if state.text in WHOLE_CALLS and state.otherwise is None:
        yield f"a {state.text} state needs `otherwise`, the state for text that is no call."
    if state.otherwise and (
        spec.states[state.otherwise].peek or spec.states[state.otherwise].text not in OUTSIDE_CALLS
    ):
        yield "`otherwise` should be a state outside calls that does not peek."
    if any(move.keep and spec.states[move.to].text not in ("json", "object") for move in state.on.values()):
        yield "`keep` can lead only to a json or an object state."
    if state.pattern is not None and "name" not in state.pattern.groupindex:
        yield "its pattern needs a group (?P<name>...)."


def parse_format(text: str, source: str) -> Format:
    try:
        spec = Format.model_validate({"name": Path(source).stem, **tomllib.loads(text), "source": text})
    except tomllib.TOMLDecodeError as error:
        raise FormatError(f"{source} is not valid TOML: {error}.") from error
    except ValidationError as error:
        path, reason = first_problem(error)
        raise FormatError(f"{source}, {path}: {reason}.") from error
    if fault := next(_faults(spec), None):
        raise FormatError(f"{source}: {fault}")
    return spec


@cache
def shipped() -> dict[str, Format]:
    entries = sorted((resources.files(__package__) / "formats").iterdir(), key=lambda entry: entry.name)
    formats = [parse_format(entry.read_text("utf-8"), entry.name) for entry in entries if entry.name.endswith(".toml")]
    return {spec.name: spec for spec in formats}


FormatLike = Format | PathLike


def load_format(format: FormatLike) -> Format:
    """A shipped format by name, a TOML file, or TOML text."""
    if isinstance(format, Format):
        return format
    name = os.fspath(format)
    if name in shipped():
        return shipped()[name]
    if "\n" in name:
        return parse_format(name, "custom")
    if name.endswith(".toml") or os.path.isfile(name):  # noqa: PTH113 (never raises)
        return parse_format(read_text(format), name)
    raise FormatError(f"There is no format {name!r}. {suggestion(name, list(shipped()))} A .toml file works too.")
