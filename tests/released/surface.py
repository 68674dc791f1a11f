"""The released surface, as `surface.json` records it, and the ways to describe today's.

Each check asks that what was released is a subset of what there is today, so additions pass.

`surface.json` was written by running these tests on the released code with RECORD_SURFACE=1.
Record it again only there: on later code, recording would accept whatever has been lost.
"""

import inspect
import json
import os
from pathlib import Path

FILE = Path(__file__).with_name("surface.json")
RELEASED = json.loads(FILE.read_text("utf-8"))
IS_RECORDING = bool(os.environ.get("RECORD_SURFACE"))

# These take or return the package's internal objects.
PLUMBING = {"deferred", "program"}

# The keys under these are data, such as token ids or a schema's properties, and not our names.
KEYED_BY_DATA = (
    ".spellings",
    ".by_layer",
    ".by_operator",
    ".states",
    ".markers",
    ".parameters",
    ".examples",
)


def released(section, name, today):
    """Return what the release had under this name. When recording, that is `today`."""
    if IS_RECORDING:
        RELEASED.setdefault(section, {})[name] = today
        FILE.write_text(as_text(RELEASED), "utf-8")
    return RELEASED[section][name]


def as_text(surface):
    """Return the surface as JSON, with a line for each name."""
    sections = []
    for section, entries in sorted(surface.items()):
        lines = [f"  {json.dumps(name)}: {json.dumps(entries[name])}" for name in sorted(entries)]
        sections.append(f'"{section}": {{\n' + ",\n".join(lines) + "\n}")
    return "{\n" + ",\n".join(sections) + "\n}\n"


def assert_kept(section, name, today):
    """Assert that `today` still has each item that the release had."""
    lost = set(released(section, name, sorted(today))) - set(today)
    assert not lost, f"{name} has lost {sorted(lost)}"


def assert_keys_kept(name, data):
    """Assert that JSON data still has each released key, holding the same type of value."""
    paths = set(key_paths(data))
    expected = released("json", name, longest(paths))
    lost = set(expected) - paths
    assert not lost, f"{name} has lost {sorted(lost)}"


def longest(paths):
    """Return the paths that no other path implies."""
    implied = set()
    for path in paths:
        implied.update(path[:end] for end, character in enumerate(path) if character in ".[:")
    return sorted(paths - implied)


def assert_columns_kept(name, columns):
    """Assert that a table still has each released column, in the same order."""
    columns = list(columns)
    expected = released("columns", name, columns)
    assert [column for column in columns if column in expected] == expected


def key_paths(data, path=""):
    """Yield the path of each value in JSON data, such as `.spans[].start`, and again with its type.

    A null has only its path, since it may gain a value. The request by which a finding is
    reproduced is an example, and no schema.
    """
    yield path
    if path.endswith("findings[].request"):
        return
    if isinstance(data, dict):
        for key, value in data.items():
            step = "*" if path.endswith(KEYED_BY_DATA) else key
            yield from key_paths(value, f"{path}.{step}")
    elif isinstance(data, list):
        for value in data:
            yield from key_paths(value, f"{path}[]")
    elif isinstance(data, bool | str):
        yield f"{path}: {type(data).__name__}"
    elif data is not None:
        yield f"{path}: number"


def parameters_of(function):
    """Return each parameter as [name, kind, default]. A required one has the default None."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = None
        if parameter.default is not parameter.empty:
            default = repr(parameter.default)
        described.append([parameter.name, parameter.kind.name, default])
    return described


def assert_signature_kept(name, function):
    """Assert that each call that the release accepted is still accepted, with the same defaults."""
    today = parameters_of(function)
    before = released("signatures", name, today)
    by_name = {parameter[0]: parameter for parameter in today}
    for position, (argument, kind, default) in enumerate(before):
        if kind.startswith("VAR_"):
            assert kind in [parameter[1] for parameter in today], f"{name} lost *{argument}"
            continue
        assert argument in by_name, f"{name} lost {argument}"
        _, kind_today, default_today = by_name.pop(argument)
        if kind == "POSITIONAL_OR_KEYWORD":
            assert today[position][:2] == [argument, kind], f"{name} moved {argument}"
        assert kind_today in (kind, "POSITIONAL_OR_KEYWORD"), f"{name} changed {argument}"
        if default == "<factory>":
            assert default_today is not None, f"{name} now requires {argument}"
        elif default is not None:
            assert default_today == default, f"{name} changed the default of {argument}"
    for argument, kind, default in by_name.values():
        assert default is not None or kind.startswith("VAR_"), f"{name} now requires {argument}"


def is_ours(kind):
    return kind.__module__.startswith("workbench")


def members_of(value):
    """Return the public fields, properties and methods that the package gives an object."""
    names = set(getattr(value, "__dict__", ()))
    for kind in filter(is_ours, type(value).__mro__):
        names.update(vars(kind))
        names.update(inspect.get_annotations(kind))
    public = {name for name in names if not name.startswith("_")}
    return sorted(public - PLUMBING - {"model_config"})


def reachable(value, path):
    """Yield (path, object) for each of the package's objects that `value` holds, and for itself."""
    if is_ours(type(value)):
        yield path, value
        for name in members_of(value):
            yield from reachable(getattr(value, name), f"{path}.{name}")
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        for item in items:
            yield from reachable(item, f"{path}.*")


def objects_at(value, steps):
    """Return the objects at a path that `reachable` gave, as its steps after the first."""
    if value is None:
        return []
    if not steps:
        return [value]
    step, *rest = steps
    if step != "*":
        return objects_at(getattr(value, step), rest)
    found = []
    for item in value.values() if hasattr(value, "values") else value:
        found += objects_at(item, rest)
    return found
