"""The checks that a format must pass before the engine can trust it."""

from collections.abc import Iterator
from itertools import chain, permutations

from workbench.core import limits
from workbench.core.text import suggestion
from workbench.parsing.formats.spec import OUTSIDE_CALLS, WHOLE_CALLS, Format, State


def first_fault(spec: Format) -> str | None:
    """The first thing that is wrong with a format, with its fix; or None."""
    # Each check runs only if the earlier ones pass, so the later ones can look up any name.
    faults = chain(
        _start_faults(spec),
        _marker_faults(spec),
        _unknown_names(spec),
        _state_faults(spec),
        _unreachable_states(spec),
    )
    return next(faults, None)


def _starts(spec: Format) -> list[str]:
    """The states in which an output can begin."""
    if spec.thinking is None:
        return [spec.start]
    return [spec.start, spec.thinking.state]


def _start_faults(spec: Format) -> Iterator[str]:
    for name in _starts(spec):
        if name not in spec.states:
            yield f"it starts in the unknown state {name!r}. {suggestion(name, list(spec.states))}"


def _marker_faults(spec: Format) -> Iterator[str]:
    spellings = spec.spellings
    if len(spellings) > limits.FORMAT_MARKERS:
        yield f"it has more markers than the limit of {limits.FORMAT_MARKERS}. Remove some."
    for name in spec.markers:
        if name in spec.punctuation:
            yield f"{name!r} is both a marker and punctuation. Rename one."
    for name, text in spellings.items():
        if not text:
            yield f"the marker {name!r} is empty. Give it text."
        if len(text) > limits.MARKER_CHARS:
            yield f"the marker {name!r} is over the limit of {limits.MARKER_CHARS:,} characters."
    for name in spec.think_markers:
        if name not in spellings:
            hint = suggestion(name, list(spellings))
            yield f"[thinking] names the unknown marker {name!r}. {hint}"
    for first, second in permutations(spec.markers, 2):
        text = spellings[first]
        if text == spellings[second]:
            yield f"the markers {first!r} and {second!r} clash: both are {text!r}. Keep one."


def _unknown_names(spec: Format) -> Iterator[str]:
    markers = list(spec.spellings)
    for name, state in spec.states.items():
        for marker in state.on:
            if marker not in markers:
                hint = suggestion(marker, markers)
                yield f"state {name!r} waits for the unknown marker {marker!r}. {hint}"
        for _, target in state.edges():
            if target not in spec.states:
                hint = suggestion(target, list(spec.states))
                yield f"state {name!r} leads to the unknown state {target!r}. {hint}"


def _state_faults(spec: Format) -> Iterator[str]:
    for name, state in spec.states.items():
        for fault in _faults_of_one_state(spec, state):
            yield f"state {name!r}: {fault}"


def _faults_of_one_state(spec: Format, state: State) -> Iterator[str]:
    """What would make the result depend on the chunking, or the engine go round in circles."""
    spellings = spec.spellings
    for first, second in permutations(state.on, 2):
        # A compiled syntax can't avoid it, and there the longer one wins.
        if spec.syntax is None and spellings[second].startswith(spellings[first]):
            yield (
                f"the markers {first!r} and {second!r} clash, as one begins with the other. "
                "Use one of them here."
            )
    if state.peek and ("*" not in state.peek or any(len(key) != 1 for key in state.peek)):
        yield 'peek takes single characters, and needs "*" for all others.'
    if any(spec.states[target].peek for target in state.peek.values()):
        yield "peek leads to another state that peeks. Lead to one that reads text."
    if state.text in WHOLE_CALLS and state.otherwise is None:
        yield f"a {state.text} state needs `otherwise`, the state for text that is no call."
    if state.otherwise:
        fallback = spec.states[state.otherwise]
        may_loop = fallback.peek and state.text not in ("json", "object")
        if may_loop or fallback.text not in OUTSIDE_CALLS:
            yield "`otherwise` should be a state outside calls that does not peek."
    for marker, move in state.on.items():
        keepers = WHOLE_CALLS if move.unproved else ("json", "object")
        if move.keep and spec.states[move.to].text not in keepers:
            yield "`keep` can lead only to a json or an object state."
        if move.keep and _may_leave_unread(spec, spec.states[move.to], spellings[marker]):
            yield f"{marker!r} is kept for a state that won't read it. Remove `keep` or `peek`."
    if any(tag.count("{key}") != 1 or not all(tag.split("{key}")) for tag in state.tags):
        yield "each of its tags needs one {key}, with text on both sides."
    if state.pattern is not None and "name" not in state.pattern.groupindex:
        yield "its pattern needs a group (?P<name>...)."


def _may_leave_unread(spec: Format, state: State, text: str) -> bool:
    """Whether a state can pass on text that begins like this, without reading any of it."""
    spellings = spec.spellings
    kept = [spellings[marker] for marker, move in state.on.items() if move.keep]
    return bool(state.peek) or any(
        text.startswith(other) or other.startswith(text) for other in kept
    )


def _unreachable_states(spec: Format) -> Iterator[str]:
    reached = set()
    to_visit = _starts(spec)
    while to_visit:
        name = to_visit.pop()
        if name not in reached:
            reached.add(name)
            to_visit += [target for _, target in spec.states[name].edges()]
    for name in spec.states:
        if name not in reached:
            yield f"state {name!r} is unreachable. Add a way to it, or remove it."
