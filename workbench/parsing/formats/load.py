"""Formats from TOML, checked so that the engine can trust them."""

import os
import tomllib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from itertools import permutations
from pathlib import Path

from pydantic import ValidationError

from workbench.core.errors import FormatError
from workbench.core.files import PathLike, read_text
from workbench.core.text import quote, suggestion
from workbench.core.validation import first_problem
from workbench.parsing.formats.spec import OUTSIDE_CALLS, WHOLE_CALLS, Format, State


def _faults(spec: Format) -> Iterator[str]:
    names, spellings = list(spec.states), spec.spellings
    starts = [spec.start, *([spec.thinking.state] if spec.thinking else [])]
    yield from (
        f"it starts in the unknown state {at!r}. {suggestion(at, names)}"
        for at in starts
        if at not in names
    )
    yield from (
        f"{name!r} is both a marker and punctuation. Rename one."
        for name in spec.markers.keys() & spec.punctuation
    )
    yield from (
        f"the marker {name!r} is empty. Give it text."
        for name, text in spellings.items()
        if not text
    )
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
        f"state {name!r} is unreachable. Add a way to it, or remove it."
        for name in names
        if name not in reached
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
    if any(
        move.keep and spec.states[move.to].text not in ("json", "object")
        for move in state.on.values()
    ):
        yield "`keep` can lead only to a json or an object state."
    if state.pattern is not None and "name" not in state.pattern.groupindex:
        yield "its pattern needs a group (?P<name>...)."


def parse_format(text: str, source: str) -> Format:
    try:
        spec = Format.model_validate(
            {"name": Path(source).stem, **tomllib.loads(text), "source": text}
        )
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
    entries = sorted((resources.files(__package__)).iterdir(), key=lambda entry: entry.name)
    formats = [
        parse_format(entry.read_text("utf-8"), entry.name)
        for entry in entries
        if entry.name.endswith(".toml")
    ]
    return {spec.name: spec for spec in formats}


FormatLike = Format | PathLike


def load_format(format: FormatLike) -> Format:
    """A shipped format by name, a TOML file, or TOML text."""
    if isinstance(format, Format):
        return format
    if not isinstance(format, str | os.PathLike):
        raise FormatError(
            f"A format is a name, a TOML file or TOML text, not {type(format).__name__}."
        )
    name = os.fspath(format)
    if name in shipped():
        return shipped()[name]
    if "\n" in name and "states" in name:
        return parse_format(name, "custom")
    if name.endswith(".toml") or os.path.isfile(name):  # noqa: PTH113 (never raises)
        return parse_format(read_text(format), name)
    hint = suggestion(name[:100], list(shipped()))
    raise FormatError(f"There is no format {quote(name)}. {hint} A .toml file works too.")


def as_argument(spec: Format) -> str:
    """The text from which `load_format` gives this format again."""
    return spec.name if shipped().get(spec.name) is spec else spec.source
