"""The request, copied into JSON values that know their paths.

A template never gets the user's own objects. The attributes that hold origins begin with an
underscore, so the sandbox hides them from it.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from workbench.core import limits
from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.templates.engine.traced import Scope, Traced, disguise, from_field


class Fields(Json):
    """An object of the request.

    Its keys get their origin only when they are iterated, which keeps lookups fast.
    """

    __slots__ = ("_path", "_scope")
    _path: str
    _scope: Scope | None

    def _keyed(self) -> Json:
        keyed = {}
        for key, value in dict.items(self):
            if type(key) is str:
                key = from_field(key, self._path, self._scope)
            keyed[key] = value
        return keyed

    def __iter__(self) -> Iterator[str]:
        return iter(self._keyed())

    def keys(self) -> Any:  # Python's view types have no public name.
        return self._keyed().keys()

    def items(self) -> Any:
        return self._keyed().items()


class Items(list[Any]):
    """A list of the request."""

    __slots__ = ("_path", "_scope")
    _path: str
    _scope: Scope | None


class Integer(int):
    """A whole number of the request."""

    _path: str


class Real(float):
    """Any other number of the request."""

    _path: str


disguise(Fields, dict)
disguise(Items, list)
disguise(Integer, int)
disguise(Real, float)


def fields(values: Json | Iterable[tuple[str, object]], path: str, scope: Scope | None) -> Fields:
    """An object at `path`, of values that are traced already."""
    result = Fields(values)
    result._path = path
    result._scope = scope
    return result


def items(values: Iterable[object], path: str, scope: Scope | None) -> Items:
    """A list at `path`, of values that are traced already."""
    result = Items(values)
    result._path = path
    result._scope = scope
    return result


def trace_value(value: Any, path: str, scope: Scope | None, depth: int = 0) -> Any:
    """A copy of any value, in which each string, number and container knows its path."""
    kind = type(value)
    if kind is str:  # Most values are, so `from_field` is written out here.
        text = Traced(value)
        text._pieces = ((len(value), None, path, scope),) if value else ()
        return text
    if depth > limits.JSON_DEPTH:
        raise RequestError(
            f"{path[:80]}… is nested past the limit of {limits.JSON_DEPTH} levels. Flatten it."
        )
    if kind is dict:
        traced_object = fields((), path, scope)
        for key, item in value.items():
            traced_object[key] = trace_value(item, f"{path}.{key}", scope, depth + 1)
        return traced_object
    if kind is list:
        traced_list = items((), path, scope)
        for index, item in enumerate(value):
            traced_list.append(trace_value(item, f"{path}[{index}]", scope, depth + 1))
        return traced_list
    if value is None or kind is bool:
        return value
    if kind is int or kind is float:
        number = Integer(value) if kind is int else Real(value)
        number._path = path
        return number
    if isinstance(value, tuple):
        return tuple(trace_value(list(value), path, scope, depth))
    return trace_value(_towards_json(value), path, scope, depth + 1)


def _towards_json(value: Any) -> object:
    """A foreign value, one step nearer to JSON.

    What has no JSON form, such as an image, becomes an inert name, as in transformers.
    """
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, list):
        return list(value)
    if isinstance(value, Mapping):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if callable(getattr(value, "model_dump", None)):
        return value.model_dump()
    if type(value).__module__ == "numpy" and not value.shape:
        return value.item()
    return f"<{type(value).__name__}>"


def trace_messages(messages: list[Json]) -> tuple[Items, list[int]]:
    """The traced messages, and the indexes of those that are more than a role and some text."""
    traced_messages = []
    elaborate = []
    for index, message in enumerate(messages):
        content = message.get("content")
        if len(message) != 2 or type(content) is not str or not content:
            traced_messages.append(_trace_message(message, index))
            elaborate.append(index)
            continue
        # With a short template, tracing is a fifth of the render. So a plain message costs no
        # call, and all that does not depend on its text is made in advance.
        role = message["role"]
        if index < _USUAL_MESSAGES and role in _USUAL_ORIGINS:
            scope, path, traced_role, content_path = _USUAL_ORIGINS[role][index]
        else:
            scope, path, traced_role, content_path = _origins(index, role)
        text = Traced(content)
        text._pieces = ((len(content), None, content_path, scope),)
        copy = Fields(message)
        copy._path = path
        copy._scope = scope
        copy["role"] = traced_role
        copy["content"] = text
        traced_messages.append(copy)
    return items(traced_messages, "messages", None), elaborate


def _origins(index: int, role: str) -> tuple[Scope, str, Traced, str]:
    """A message's scope, its path, its traced role, and the path of its content."""
    path = f"messages[{index}]"
    scope = Scope(index, path)
    traced_role = from_field(str.__str__(role), f"{path}.role", scope)  # It may be an enum.
    return scope, path, traced_role, f"{path}.content"


_USUAL_MESSAGES = 100
_USUAL_ORIGINS = {
    role: [_origins(index, role) for index in range(_USUAL_MESSAGES)]
    for role in ("user", "assistant")
}


def _trace_message(message: Json, index: int) -> Fields:
    path = f"messages[{index}]"
    scope = Scope(index, path)
    result = fields((), path, scope)
    for key, value in message.items():
        if value is None:
            continue  # As `apply_chat_template` does.
        if key == "content" and type(value) is list:
            result[key] = _trace_scopes(value, f"{path}.content", index, scope)
        elif key == "tool_calls" and type(value) is not str:
            # Templates repeat a call's name in the tool's turn, so the output decides whose it is.
            result[key] = trace_value(value, f"{path}.{key}", None)
        else:
            result[key] = trace_value(value, f"{path}.{key}", scope)
    return result


def trace_list(values: list[Json] | None, name: str) -> Items | None:
    """Traced tools or documents, which belong to no message."""
    if values is None:
        return None
    return _trace_scopes(values, name, None, Scope(None, name))


def _trace_scopes(values: Iterable[object], path: str, message: int | None, outer: Scope) -> Items:
    """A traced list in which each item is a scope of its own."""
    result = items((), path, outer)
    for index, value in enumerate(values):
        item_path = f"{path}[{index}]"
        result.append(trace_value(value, item_path, Scope(message, item_path)))
    return result
