"""Nulls that a table added to a row.

Arrow and Parquet give every object of a column each key that any row has. So the calls
`{"a": 1}` and `{"b": 2}` come back as `{"a": 1, "b": null}` and `{"a": null, "b": 2}`.
"""

from collections.abc import Iterator

from workbench.core.values import Json, private_copy

_Null = tuple[str, Json, str]
"""A null's path, the object that holds it, and its key there."""

_DATA_KEYWORDS = ("default", "const", "enum", "examples")  # Their values are no schemas.
_ALTERNATIVES = ("anyOf", "oneOf", "allOf")


def padded_paths(messages: object, tools: object) -> list[str]:
    """The path of each null that may be padding. One that its tool's schema allows is not.

    >>> call = {"function": {"name": "add", "arguments": {"a": 1, "b": None}}}
    >>> padded_paths([{"role": "assistant", "tool_calls": [call]}], None)
    ['messages[0].tool_calls[0].function.arguments.b']
    """
    return [path for path, _, _ in _nulls(messages, tools)]


def without_padding(
    messages: list[Json], tools: list[Json] | None
) -> tuple[list[Json], list[Json] | None]:
    """Copies of the messages and the tools, without the nulls that `padded_paths` lists."""
    messages = private_copy(messages)
    tools = private_copy(tools)
    for _, holder, key in list(_nulls(messages, tools)):
        del holder[key]
    return messages, tools


def _nulls(messages: object, tools: object) -> Iterator[_Null]:
    schemas = {}
    for _, tool in _objects(tools, "tools"):
        function = tool.get("function") or tool
        if isinstance(function, dict):
            schemas[str(function.get("name"))] = function.get("parameters")
    for message_path, message in _objects(messages, "messages"):
        for path, call in _objects(message.get("tool_calls"), f"{message_path}.tool_calls"):
            yield from _in_call(call, path, schemas)
        for path, part in _objects(message.get("content"), f"{message_path}.content"):
            yield from _own_nulls(part, path)
    # A schema that shows no other padding may well mean its `"default": null`.
    if any(_in_schema(tools, "tools", with_defaults=False)):
        yield from _in_schema(tools, "tools", with_defaults=True)


def _objects(values: object, path: str) -> Iterator[tuple[str, Json]]:
    if isinstance(values, list):
        for index, value in enumerate(values):
            if isinstance(value, dict):
                yield f"{path}[{index}]", value


def _own_nulls(holder: Json, path: str) -> Iterator[_Null]:
    for key, value in holder.items():
        if value is None:
            yield f"{path}.{key}", holder, key


def _in_call(call: Json, path: str, schemas: Json) -> Iterator[_Null]:
    function = call
    if isinstance(call.get("function"), dict):
        yield from _own_nulls(call, path)
        function = call["function"]
        path += ".function"
    schema = schemas.get(str(function.get("name")))
    yield from _in_value(function.get("arguments"), f"{path}.arguments", [schema], schema)


def _in_value(value: object, path: str, schemas: list[object], root: object) -> Iterator[_Null]:
    """The nulls in an argument, which any of `schemas` may describe."""
    if not isinstance(value, dict | list):
        return
    choices = _choices(schemas, root)
    if isinstance(value, list):
        of_items = [choice.get("items") for choice in choices]
        for index, item in enumerate(value):
            yield from _in_value(item, f"{path}[{index}]", of_items, root)
        return
    for key, item in value.items():
        of_item = [_schema_of_key(choice, key) for choice in choices]
        if item is not None:
            yield from _in_value(item, f"{path}.{key}", of_item, root)
        elif not any(map(_allows_null, _choices(of_item, root))):
            yield f"{path}.{key}", value, key


def _schema_of_key(schema: Json, key: str) -> object:
    properties = schema.get("properties")
    if isinstance(properties, dict) and properties.get(key) is not None:
        return properties[key]
    return schema.get("additionalProperties")


def _choices(schemas: list[object], root: object) -> list[Json]:
    """The schemas, with their alternatives and all that they refer to."""
    found: dict[int, Json] = {}
    pending = list(schemas)
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict) or id(schema) in found:
            continue
        found[id(schema)] = schema
        for keyword in _ALTERNATIVES:
            if isinstance(schema.get(keyword), list):
                pending += schema[keyword]
        if isinstance(schema.get("$ref"), str):
            pending.append(_referred_to(schema["$ref"], root))
    return list(found.values())


def _referred_to(reference: str, root: object) -> object:
    schema = root
    for name in reference.split("/")[1:]:
        schema = schema.get(name) if isinstance(schema, dict) else None
    return schema


def _allows_null(schema: Json) -> bool:
    kinds = schema.get("type")
    if kinds == "null" or (isinstance(kinds, list) and "null" in kinds):
        return True
    values = schema.get("enum")
    return bool(schema.get("nullable")) or (isinstance(values, list) and None in values)


def _in_schema(value: object, path: str, *, with_defaults: bool) -> Iterator[_Null]:
    if isinstance(value, list):
        for item_path, item in _objects(value, path):
            yield from _in_schema(item, item_path, with_defaults=with_defaults)
    if not isinstance(value, dict):
        return
    has_keywords = not path.endswith(".properties")
    for key, item in value.items():
        if not has_keywords or key not in _DATA_KEYWORDS:
            if item is None:
                yield f"{path}.{key}", value, key
            yield from _in_schema(item, f"{path}.{key}", with_defaults=with_defaults)
        elif item is None and _is_padded_keyword(value, key, with_defaults):
            yield f"{path}.{key}", value, key


def _is_padded_keyword(schema: Json, keyword: str, with_defaults: bool) -> bool:
    """Whether a null is padding under a keyword that holds data. A list is never null."""
    if keyword in ("enum", "examples"):
        return True
    return with_defaults and not any(map(_allows_null, _choices([schema], None)))
