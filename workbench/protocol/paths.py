"""Paths into a request, spelled `messages[2].content[1].text`. The whole request's is ''."""

import re
from collections.abc import Iterator, Mapping, Sequence

from workbench.core import limits

_STEP_START = re.compile(r"[.\[]")
_INDEX = re.compile(r"\[(\d{1,18})\]")
_MOST_STEPS = 2 * limits.JSON_DEPTH


def prefixes(path: str) -> Iterator[str]:
    """The path and each of its parents, longest first: 'a[0].b', 'a[0]', 'a'.

    A key may hold any number of dots, so only the shallowest and the deepest parents are given.
    """
    yield path
    steps = list(_STEP_START.finditer(path))
    del steps[_MOST_STEPS:-_MOST_STEPS]
    for step in reversed(steps):
        yield path[: step.start()]


def is_within(path: str, parent: str) -> bool:
    """Whether a path is another, or leads into it."""
    return path == parent or path.startswith((f"{parent}.", f"{parent}["))


def common_parent(paths: Sequence[str]) -> str:
    """The longest path that is, or is a parent of, each of these."""
    shared = set(prefixes(paths[0]))
    for path in paths[1:]:
        shared.intersection_update(prefixes(path))
    return max(shared, key=len, default="")


def follow(request: Mapping[str, object], path: str) -> tuple[str, object]:
    """The longest prefix of a path that exists in the request, and the value there."""
    dotted = f".{path}"
    length, value = _follow(request, dotted)
    return dotted[1:length], value


def _follow(value: object, steps: str) -> tuple[int, object]:
    """How many characters of `steps` lead somewhere inside `value`, and what they lead to."""
    longest = (0, value)
    for step, child in _first_steps(value, steps):
        length, found = _follow(child, steps[len(step) :])
        if len(step) + length > longest[0]:
            longest = (len(step) + length, found)
    return longest


def _first_steps(value: object, steps: str) -> Iterator[tuple[str, object]]:
    """Each way to take one step into a value. There may be several, as a key may hold dots."""
    if isinstance(value, list | tuple):
        index = _INDEX.match(steps)
        if index and int(index[1]) < len(value):
            yield index[0], value[int(index[1])]
    elif isinstance(value, Mapping) and steps.startswith("."):
        for key in prefixes(steps[1:]):
            if key in value:
                yield f".{key}", value[key]
