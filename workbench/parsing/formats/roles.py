"""What a format's markers are for, as far as its states and their names and spellings tell."""

import re
from collections import deque
from dataclasses import dataclass
from functools import lru_cache

from workbench.parsing.formats.spec import OUTSIDE_CALLS, Format
from workbench.parsing.formats.syntax import fill

FIELDS = ("content", "reasoning")
"""The meanings of text that goes to the client as it is."""

_OPENING_NAME = re.compile(r"(?P<stem>|.*_)(begin|start|open)")
_OPENING_TAG = re.compile(r"[<\[](?P<name>[^\s=>\]]+)")


@dataclass(frozen=True)
class Roles:
    """Markers by what they do. Each is given by its name."""

    closer_of: dict[str, str]
    """For each marker that opens a part of a call, the one that closes that part."""
    wrappers: dict[str, str]
    """For each marker that closes other text than a call's, the one that must have opened it."""
    call_enders: frozenset[str]
    """Those that end a call or a section of calls, and begin no other."""


@lru_cache(maxsize=256)
def roles_of(spec: Format) -> Roles:
    """The roles of a format's markers."""
    into_calls = _markers_that_lead_into_calls(spec)
    by_spelling = {name: _closer_by_spelling(spec, name) for name in spec.markers}
    closer_of = {}
    wrappers = {}
    for name in spec.markers:
        closer = by_spelling[name]
        if closer is None and _closer_by_name(spec, name) not in by_spelling.values():
            closer = _closer_by_name(spec, name)
        if closer is None or name in spec.think_markers:
            continue
        if name in into_calls:
            closer_of[name] = closer
        elif spec.syntax is None or spec.markers[name] not in spec.syntax.content.open:
            wrappers[closer] = name  # Not around an answer, which the prompt may have opened.
    return Roles(_nested_pairs(spec, closer_of), wrappers, frozenset(_call_enders(spec)))


def marker_needed(spec: Format, state: str, marker: str) -> str | None:
    """The text of the first step on the shortest way from `state` to where `marker` counts."""
    paths: deque[tuple[str, list[str]]] = deque([(state, [])])
    seen = {state}
    while paths:
        name, path = paths.popleft()
        moves = spec.states[name].on
        if path and marker in moves and not moves[marker].only_id:
            return spec.spellings[path[0]]
        # Real markers come first, as punctuation may only stand in for one.
        for step in sorted(moves, key=lambda step: step not in spec.markers):
            move = moves[step]
            if move.to not in seen and not move.only_id and step != marker:
                seen.add(move.to)
                paths.append((move.to, [*path, step]))
    return None


def _is_among_calls(spec: Format, state: str) -> bool:
    """Whether a state is inside a call, or between the calls of a section."""
    meaning = spec.states[state].text
    return meaning == "discard" or meaning not in OUTSIDE_CALLS


def _markers_that_lead_into_calls(spec: Format) -> set[str]:
    moves = [item for state in spec.states.values() for item in state.on.items()]
    return {name for name, move in moves if _is_among_calls(spec, move.to)}


def _call_enders(spec: Format) -> set[str]:
    enders = set()
    for name, state in spec.states.items():
        for marker, move in state.on.items():
            leaves = spec.states[move.to].text in OUTSIDE_CALLS
            if marker in spec.markers and leaves and _is_among_calls(spec, name):
                enders.add(marker)
    beginners = {
        marker
        for name, state in spec.states.items()
        for marker in state.on
        if state.text in FIELDS and spec.opens_call(marker, name)
    }
    return enders - beginners - set(spec.think_markers)


def _nested_pairs(spec: Format, closer_of: dict[str, str]) -> dict[str, str]:
    """The pairs that nest in what the syntax writes. A marker may be a pair's half by name only."""
    calls = spec.syntax.calls if spec.syntax else None
    if calls is None or not closer_of:
        return closer_of
    call = fill(calls.call, parameters=calls.between_parameters.join([calls.parameter] * 2))
    sample = calls.before + (calls.between or "").join([call] * 2) + calls.after
    names = {text: name for name, text in spec.markers.items()}
    any_marker = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    opener_of = {closer: opener for opener, closer in closer_of.items()}
    stack: list[str] = []
    unpaired = set()
    for name in map(names.__getitem__, re.findall(any_marker, sample)):
        if name in opener_of and stack[-1:] == [opener_of[name]]:
            stack.pop()
        elif name in opener_of:
            unpaired.add(opener_of[name])
        elif name in closer_of:
            stack.append(name)
    unpaired.update(stack)
    return {opener: closer for opener, closer in closer_of.items() if opener not in unpaired}


def _closer_by_name(spec: Format, opener: str) -> str | None:
    """`call_end` for `call_begin`."""
    found = _OPENING_NAME.fullmatch(opener)
    if found is None:
        return None
    names = (found["stem"] + "end", found["stem"] + "close")
    return next((name for name in names if name in spec.markers), None)


def _closer_by_spelling(spec: Format, opener: str) -> str | None:
    """The marker `</call>` for `<call>` or `<call name=`."""
    found = _OPENING_TAG.match(spec.markers[opener])
    if found is None:
        return None
    spellings = (f"</{found['name']}>", f"[/{found['name']}]")
    return next((name for name, text in spec.markers.items() if text in spellings), None)
