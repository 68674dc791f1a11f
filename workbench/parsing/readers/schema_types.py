"""Tagged values are all text. The tool's schema says what each one is."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from typing import Any

from workbench.protocol.messages import SCHEMA_TYPES

_WORDS = {"true": True, "false": False, "null": None, "none": None}
_INTEGER = re.compile(r"[-+]?\d{1,4000}")
_NUMBER_START = re.compile(r"[-+]?\d*\.?\d*([eE][-+]?\d*)?\s*")


def type_of(value: Any) -> str:
    kinds = {
        bool: "boolean",
        int: "integer",
        float: "number",
        str: "string",
        list: "array",
        dict: "object",
    }
    return kinds.get(type(value), "null")


def _alternatives(schema: Any, root: dict[str, Any], seen: set[int]) -> Iterator[dict[str, Any]]:
    """A schema and all that it refers to."""
    if not isinstance(schema, dict) or id(schema) in seen:
        return
    seen.add(id(schema))
    yield schema
    if isinstance(reference := schema.get("$ref"), str) and reference.startswith("#"):
        target: Any = root
        for step in reference.split("/")[1:]:
            target = (
                target.get(step.replace("~1", "/").replace("~0", "~"))
                if isinstance(target, dict)
                else None
            )
        yield from _alternatives(target, root, seen)
    for key in ("anyOf", "oneOf", "allOf"):
        for branch in schema[key] if isinstance(schema.get(key), list) else ():
            yield from _alternatives(branch, root, seen)


def parameter_types(root: dict[str, Any], name: str) -> frozenset[str]:
    """The JSON types that a parameter may have. Empty if the schema doesn't say."""
    objects = list(_alternatives(root, root, set()))
    declared = [
        each["properties"].get(name) for each in objects if isinstance(each.get("properties"), dict)
    ]
    if not any(declared):
        declared = [each.get("additionalProperties") for each in objects]
    return frozenset(
        kind
        for each in declared
        for schema in _alternatives(each, root, set())
        for kind in _types(schema)
    )


def _types(schema: dict[str, Any]) -> Iterator[str]:
    stated = schema.get("type")
    yield from (
        SCHEMA_TYPES.get(str(kind), str(kind))
        for kind in (stated if isinstance(stated, list) else [stated])
        if kind
    )
    if schema.get("nullable") is True:
        yield "null"
    if stated is None:
        values = [schema["const"]] if "const" in schema else schema.get("enum")
        yield from map(type_of, values if isinstance(values, list) else ())
        yield from (
            kind for key, kind in (("properties", "object"), ("items", "array")) if key in schema
        )


def must_be_string(start: str, types: frozenset[str]) -> bool:
    """Whether a value that begins so is a string, however it goes on. If so, it can stream."""
    if types == {"string"}:
        return True
    head = start.lstrip()
    if not head:
        return False
    if head[0] in "{[":
        return not _allows(types, "object" if head[0] == "{" else "array")
    is_word = any(
        word.startswith(head.rstrip().lower()) and _allows(types, type_of(value))
        for word, value in _WORDS.items()
    )
    is_number = bool(_NUMBER_START.fullmatch(head)) and (
        _allows(types, "integer") or _allows(types, "number")
    )
    return not is_word and not is_number


def _allows(types: frozenset[str], kind: str) -> bool:
    """Where a string isn't allowed, a wrong value keeps its own type, and the schema check reports it."""
    return "string" not in types or kind in types or (kind == "integer" and "number" in types)


def typed_json(text: str, types: frozenset[str]) -> str:
    """A whole value as JSON. Where the schema forbids a string, Python's spellings are understood too."""
    bare, is_lenient = text.strip(), bool(types) and "string" not in types
    if not must_be_string(text, types):
        try:
            value = _value(bare, is_lenient)
            if (
                isinstance(value, float)
                and value.is_integer()
                and "integer" in types
                and "number" not in types
            ):
                value = int(value)
            if not isinstance(value, str) and _allows(types, type_of(value)):
                return (
                    json.dumps(value, ensure_ascii=False, allow_nan=False)
                    .encode(errors="backslashreplace")
                    .decode()
                )
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            pass
    return json.dumps(text, ensure_ascii=False)


def _value(bare: str, is_lenient: bool) -> Any:
    try:
        return json.loads(bare)
    except ValueError:
        if not is_lenient:
            raise
    if bare.lower() in _WORDS:
        return _WORDS[bare.lower()]
    if _INTEGER.fullmatch(bare):
        return int(bare)
    with warnings.catch_warnings(action="ignore"):  # About escapes in the model's text.
        return json.loads(json.dumps(ast.literal_eval(bare)))
