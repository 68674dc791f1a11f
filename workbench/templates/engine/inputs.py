"""The request, copied into plain JSON values that know their paths. A template never gets the user's own objects."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from workbench.core import limits
from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.templates.engine.traced import Scope, Traced, disguise, from_field

_new_tuple = tuple.__new__


class Fields(dict[Any, Any]):
    """An object of the request. Its keys get their origin only when they are iterated, which keeps lookups fast."""

    __slots__ = ("_path", "_scope")
    _path: str
    _scope: Scope | None

    def _keyed(self) -> dict[Any, Any]:
        return {
            from_field(key, self._path, self._scope) if type(key) is str else key: value
            for key, value in dict.items(self)
        }

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keyed())

    def keys(self) -> Any:
        return self._keyed().keys()

    def items(self) -> Any:
        return self._keyed().items()


class Items(list[Any]):
    __slots__ = ("_path", "_scope")
    _path: str
    _scope: Scope | None


class Integer(int):
    _path: str


class Real(float):
    _path: str


for _kind, _original in ((Fields, dict), (Items, list), (Integer, int), (Real, float)):
    disguise(_kind, _original)


def fields(values: Any, path: str, scope: Scope | None) -> Fields:
    result = Fields(values)
    result._path, result._scope = path, scope
    return result


def items(values: Any, path: str, scope: Scope | None) -> Items:
    result = Items(values)
    result._path, result._scope = path, scope
    return result


def trace_value(value: Any, path: str, scope: Scope | None, depth: int = 0) -> Any:
    kind = type(value)
    if kind is str:
        text = Traced(value)
        text._pieces = ((len(value), None, path, scope),) if value else ()
        return text
    if depth > limits.JSON_DEPTH:
        raise RequestError(
            f"{path[:80]}… is nested past the limit of {limits.JSON_DEPTH} levels. Flatten it."
        )
    if kind is dict:
        pairs = [
            (key, trace_value(item, f"{path}.{key}", scope, depth + 1))
            for key, item in value.items()
        ]
        return fields(pairs, path, scope)
    if kind is list:
        values = [
            trace_value(item, f"{path}[{index}]", scope, depth + 1)
            for index, item in enumerate(value)
        ]
        return items(values, path, scope)
    if value is None or kind is bool:
        return value
    if kind is int or kind is float:
        number = Integer(value) if kind is int else Real(value)
        number._path = path
        return number
    if isinstance(value, tuple):
        return tuple(trace_value(list(value), path, scope, depth))
    return trace_value(_plain(value), path, scope, depth + 1)


def _plain(value: Any) -> Any:
    """One step towards JSON. Anything else, such as an image, becomes an inert name, as in transformers."""
    if isinstance(value, str):
        return str.__str__(value)
    kind: Any
    for kind in (int, float, list):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    if type(value).__module__ == "numpy" and not value.shape:
        return value.item()
    return f"<{type(value).__name__}>"


def trace_message(message: Json, index: int) -> Fields:
    path = f"messages[{index}]"
    result = Fields()
    result._path = path
    result._scope = scope = _new_tuple(Scope, (index, path, False))
    for key, value in message.items():
        if type(value) is str:  # The usual case, without a call.
            result[key] = text = Traced(value)
            text._pieces = ((len(value), None, f"{path}.{key}", scope),) if value else ()
        elif value is None:
            continue  # As apply_chat_template does.
        elif key == "content" and type(value) is list:
            paths = [f"{path}.content[{position}]" for position in range(len(value))]
            parts = [
                trace_value(part, at, Scope(index, at))
                for part, at in zip(value, paths, strict=True)
            ]
            result[key] = items(parts, f"{path}.content", scope)
        else:
            # Templates repeat a call's name in the tool's turn, so the output decides whose it is.
            result[key] = trace_value(
                value, f"{path}.{key}", None if key == "tool_calls" else scope
            )
    return result


def trace_list(values: list[Json] | None, name: str) -> Items | None:
    """Tools or documents. Each is a scope of its own, outside any message."""
    if values is None:
        return None
    paths = [f"{name}[{index}]" for index in range(len(values))]
    traced = [
        trace_value(value, path, Scope(None, path))
        for value, path in zip(values, paths, strict=True)
    ]
    return items(traced, name, Scope(None, name))
