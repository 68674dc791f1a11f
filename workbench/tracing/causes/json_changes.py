"""How one request, or a part of it, differs from another. Key order counts, as in a template."""

import json
from collections.abc import Iterator
from typing import Literal, NamedTuple

from workbench.core.text import listing

_SHOWN_VALUE_CHARS = 30


class JsonChange(NamedTuple):
    """One difference. `value` is the new one, where there is one."""

    kind: Literal["dropped", "added", "changed", "reordered"]
    path: str
    value: object = None


def json_changes(old: object, new: object, path: str = "") -> Iterator[JsonChange]:
    """The differences, outermost first.

    >>> [change[:2] for change in json_changes({"a": 1, "b": [2], "c": 3}, {"b": [4], "a": 1})]
    [('reordered', ''), ('changed', 'b[0]'), ('dropped', 'c')]
    """
    if isinstance(old, dict) and isinstance(new, dict):
        if [key for key in old if key in new] != [key for key in new if key in old]:
            yield JsonChange("reordered", path, list(new))
        for key in old | new:
            place = f"{path}.{key}" if path else key
            if key not in new:
                yield JsonChange("dropped", place)
            elif key not in old:
                yield JsonChange("added", place, new[key])
            else:
                yield from json_changes(old[key], new[key], place)
    elif isinstance(old, list) and isinstance(new, list):
        for index, pair in enumerate(zip(old, new, strict=False)):
            yield from json_changes(*pair, f"{path}[{index}]")
        for index in range(len(new), len(old)):
            yield JsonChange("dropped", f"{path}[{index}]")
        for index in range(len(old), len(new)):
            yield JsonChange("added", f"{path}[{index}]", new[index])
    elif old != new or type(old) is not type(new):
        yield JsonChange("changed", path, new)


def in_words(changes: list[JsonChange]) -> str:
    """The changes as verbs with their objects: 'drops a and b; it adds c as null'."""
    forms = {
        "reordered": "changes the key order of {}",
        "dropped": "drops {}",
        "added": "adds {}",
        "changed": "changes {}",
    }
    phrases = []
    for kind, form in forms.items():
        objects = [_object_of(change) for change in changes if change.kind == kind]
        if objects:
            phrases.append(form.format(listing(objects, 3)))
    return "; it ".join(phrases)


def _object_of(change: JsonChange) -> str:
    value = json.dumps(change.value, ensure_ascii=False)
    if change.kind in ("dropped", "reordered") or len(value) > _SHOWN_VALUE_CHARS:
        return change.path
    if change.kind == "added":
        return f"{change.path} as {value}"
    return f"{change.path} to {value}"
