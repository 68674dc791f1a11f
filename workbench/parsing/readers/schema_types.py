"""The types of tagged values. They are all written as text, so the tool's schema decides."""

import ast
import json
import re
import warnings
from collections.abc import Iterator

from workbench.core.values import Json
from workbench.protocol.messages import SCHEMA_TYPES

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_INTEGER = re.compile(r"[-+]?\d{1,4000}")
_NUMBER_START = re.compile(r"[-+]?\d*+\.?\d*+([eE][-+]?\d*+)?\s*+")
_JSON_TYPES = {
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_UNREADABLE = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
_BRANCH_KEYS = frozenset({"$ref", "anyOf", "oneOf", "allOf"})
_ANY_BUT_STRING = frozenset({"boolean", "integer", "number", "array", "object", "null"})


def parameter_types(root: Json, name: str) -> frozenset[str]:
    """The JSON types that a parameter may have. Empty if the tool's schema does not say."""
    properties = root.get("properties")
    if isinstance(properties, dict) and _BRANCH_KEYS.isdisjoint(root):
        own = properties.get(name)
        if own and isinstance(own, dict) and _BRANCH_KEYS.isdisjoint(own):
            return frozenset(_own_types(own))  # The usual case, with no branches to follow.
    return types_of(members([root], name, root), root)


def members(schemas: list[object], name: str | None, root: Json) -> list[object]:
    """What the schemas declare for one key of an object or, with None, for an array's items."""
    objects = [schema for start in schemas for schema in _alternatives(start, root)]
    if name is None:
        return [schema.get("items") for schema in objects]
    declarations = [
        schema["properties"].get(name)
        for schema in objects
        if isinstance(schema.get("properties"), dict)
    ]
    if any(declarations):
        return declarations
    return [schema.get("additionalProperties") for schema in objects]


def types_of(schemas: list[object], root: Json) -> frozenset[str]:
    """The JSON types that any of the schemas allows."""
    types: set[str] = set()
    for start in schemas:
        for schema in _alternatives(start, root):
            types.update(_own_types(schema))
    return frozenset(types)


def stated_types(text: str) -> frozenset[str]:
    """The types that a model's own attribute allows: a type's name, or whether it is a string."""
    word = text.strip("\"' \n").lower()
    if word == "true":
        return frozenset({"string"})
    if word in ("false", "json"):
        return _ANY_BUT_STRING
    word = SCHEMA_TYPES.get(word, word)
    if word == "number":
        return frozenset({"integer", "number"})
    if word == "string" or word in _ANY_BUT_STRING:
        return frozenset({word})
    return frozenset()


def must_be_string(start: str, types: frozenset[str]) -> bool:
    """Whether a value with this start is a string, however it goes on. If so, it can stream."""
    if types == {"string"}:
        return True
    head = start.lstrip()
    if not head:
        return False
    if head[0] == "{":
        return not _allows(types, "object")
    if head[0] == "[":
        return not _allows(types, "array")
    letters = head.rstrip().lower()
    for word, value in _WORDS.items():
        if word.startswith(letters) and _allows(types, _type_of(value)):
            return False
    allows_numbers = _allows(types, "integer") or _allows(types, "number")
    return not (allows_numbers and _NUMBER_START.fullmatch(head))


def typed_json(text: str, types: frozenset[str]) -> str:
    """A whole value as JSON. It is a string unless it reads as another type that is allowed."""
    as_string = json.dumps(text, ensure_ascii=False)
    if must_be_string(text, types):
        return as_string
    forbids_string = bool(types) and "string" not in types
    wants_integer = "integer" in types and "number" not in types
    try:
        value = _read_value(text.strip(), accept_python=forbids_string)
        if wants_integer and isinstance(value, float) and value.is_integer():
            value = int(value)
        if isinstance(value, str) or not _allows(types, _type_of(value)):
            return as_string
        written = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except _UNREADABLE:
        return as_string
    return written.encode(errors="backslashreplace").decode()  # Half characters stay escaped.


def literal_json(text: str, types: frozenset[str]) -> str:
    """A value as JSON, where the format writes strings in quotes. Others are read as usual."""
    try:
        value = _read_value(text.strip(), accept_python=True)
        written = json.dumps(value, ensure_ascii=False, allow_nan=False)
    except _UNREADABLE:
        return typed_json(text, types)
    return written.encode(errors="backslashreplace").decode()


def _type_of(value: object) -> str:
    return _JSON_TYPES.get(type(value), "null")


def _allows(types: frozenset[str], json_type: str) -> bool:
    """Whether a value may be read as this type.

    Where a string is not allowed, a wrong value keeps its own type, for the schema check to report.
    """
    if "string" not in types or json_type in types:
        return True
    return json_type == "integer" and "number" in types


def _alternatives(start: object, root: Json) -> Iterator[Json]:
    """A schema, and all that it refers to or branches into, in no order."""
    seen = set()
    to_visit = [start]
    while to_visit:
        schema = to_visit.pop()
        if not isinstance(schema, dict) or id(schema) in seen:
            continue
        seen.add(id(schema))
        yield schema
        reference = schema.get("$ref")
        if isinstance(reference, str) and reference.startswith("#"):
            to_visit.append(_resolve(reference, root))
        for key in ("anyOf", "oneOf", "allOf"):
            branches = schema.get(key)
            if isinstance(branches, list):
                to_visit += branches


def _resolve(reference: str, root: Json) -> object:
    """What a reference such as '#/$defs/count' points to, or None."""
    target: object = root
    for step in reference.split("/")[1:]:
        if not isinstance(target, dict):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    return target


def _own_types(schema: Json) -> Iterator[str]:
    """The types that a schema states, or else implies, leaving its branches aside."""
    if schema.get("nullable") is True:
        yield "null"
    stated = schema.get("type")
    if stated is None:
        yield from _implied_types(schema)
        return
    if not isinstance(stated, list):
        stated = [stated]
    for name in filter(None, stated):
        yield SCHEMA_TYPES.get(str(name), str(name))


def _implied_types(schema: Json) -> Iterator[str]:
    if "const" in schema:
        yield _type_of(schema["const"])
    elif isinstance(schema.get("enum"), list):
        yield from map(_type_of, schema["enum"])
    if "properties" in schema:
        yield "object"
    if "items" in schema:
        yield "array"


def _read_value(text: str, *, accept_python: bool) -> object:
    """The value of JSON text or, with `accept_python`, of a Python literal."""
    try:
        return json.loads(text)
    except ValueError:
        if not accept_python:
            raise
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    with warnings.catch_warnings(action="ignore"):  # They are about escapes in the model's text.
        return json.loads(json.dumps(ast.literal_eval(text)))
