"""One request in its other spellings. Each function returns a copy, and changes nothing."""

import json
from collections.abc import Callable, Collection

from workbench.core.values import Json
from workbench.templates.adapt import decode_arguments

ROLES = ("system", "developer", "user", "assistant", "tool")

Roles = Collection[str] | None
"""The roles whose messages are respelled. None stands for all."""


def with_messages(request: Json, roles: Roles, respell: Callable[[Json], Json]) -> Json:
    """The request with each message of these roles replaced by what `respell` makes of it."""
    messages = [
        respell(message) if roles is None or message["role"] in roles else message
        for message in request["messages"]
    ]
    return {**request, "messages": messages}


def _with_content(request: Json, roles: Roles, respell: Callable[[object], object]) -> Json:
    def respelled(message: Json) -> Json:
        if message.get("content") is None:
            return message
        return {**message, "content": respell(message["content"])}

    return with_messages(request, roles, respelled)


def _part(text: str) -> Json:
    return {"type": "text", "text": text}


def _texts(content: object) -> list[str] | None:
    """The texts of content that is one or more text parts, and nothing else."""
    if not isinstance(content, list) or not content:
        return None
    if all(isinstance(part, dict) and part.get("type") == "text" for part in content):
        return [part.get("text") or "" for part in content]
    return None


def with_strings(request: Json, roles: Roles, separator: str = "\n") -> Json:
    """Lists of text parts are joined."""

    def joined(content: object) -> object:
        texts = _texts(content)
        return content if texts is None else separator.join(texts)

    return _with_content(request, roles, joined)


def with_parts(request: Json, roles: Roles) -> Json:
    """Each string becomes one text part."""
    return _with_content(request, roles, lambda old: [_part(old)] if isinstance(old, str) else old)


def with_two_parts(request: Json, roles: Roles) -> Json:
    """Each text gets a second part."""

    def doubled(content: object) -> object:
        texts = _texts(content)
        if texts is None or not texts[0]:
            return content
        return [_part(texts[0]), _part("And a second part.")]

    return _with_content(with_parts(request, roles), roles, doubled)


def with_nulls(request: Json, roles: Roles) -> Json:
    """Content becomes null."""
    return _with_content(request, roles, lambda _: None)


def with_null_blanks(request: Json) -> Json:
    """Empty content beside a call becomes null, as OpenAI's clients send it."""

    def nulled(message: Json) -> Json:
        if message.get("tool_calls") and message.get("content") in ("", [_part("")], None):
            return {**message, "content": None}
        return message

    return with_messages(request, None, nulled)


def with_arguments(request: Json, respell: Callable[[object], object]) -> Json:
    """The request with the arguments of each call replaced by what `respell` makes of them."""

    def respelled_call(call: Json) -> Json:
        if "function" in call:
            return {**call, "function": respelled_call(call["function"])}
        if "arguments" in call:
            return {**call, "arguments": respell(call["arguments"])}
        return call

    def respelled(message: Json) -> Json:
        if not message.get("tool_calls"):
            return message
        return {**message, "tool_calls": list(map(respelled_call, message["tool_calls"]))}

    return with_messages(request, None, respelled)


def with_text_arguments(request: Json, *, is_compact: bool = False) -> Json:
    """Objects become JSON text: as `tojson` writes it, or else without spaces and in ASCII."""

    def encoded(arguments: object) -> object:
        if not isinstance(arguments, dict):
            return arguments
        if is_compact:
            return json.dumps(arguments, separators=(",", ":"))
        return json.dumps(arguments, ensure_ascii=False)

    return with_arguments(request, encoded)


def with_object_arguments(request: Json, *, takes_blank: bool = False) -> Json:
    """JSON text becomes its object. With `takes_blank`, no text is an empty object."""

    def decoded(arguments: object) -> object:
        if not isinstance(arguments, str) or not (takes_blank or arguments.strip()):
            return arguments
        value = decode_arguments(arguments)
        return arguments if value is None else value

    return with_arguments(request, decoded)
