"""From whatever a user has (a dict, a message list, a file, a curl command) to a `ChatRequest`."""

import shlex
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from workbench.core.errors import RequestError
from workbench.core.files import parse_json_values
from workbench.core.validation import first_problem
from workbench.protocol.dialects.llama_stack import Conversion, convert, is_llama_stack
from workbench.protocol.request import ChatRequest

RequestLike = ChatRequest | Mapping[str, Any] | Sequence[Any]
Model = TypeVar("Model", bound=BaseModel)

_CURL_BODY_FLAGS = ("-d", "--data", "--data-raw", "--data-binary", "--json")


def as_request(request: RequestLike) -> ChatRequest:
    return read_request(request)[0]


def read_request(request: RequestLike) -> tuple[ChatRequest, Conversion | None]:
    """The request, and how it was converted if it was Llama Stack's."""
    if isinstance(request, ChatRequest):
        return request, None
    data: Any = request.model_dump(exclude_none=True) if isinstance(request, BaseModel) else request
    if isinstance(data, list | tuple):
        data = {"messages": data}
    if not isinstance(data, dict | Mapping):
        raise RequestError(
            f"A request is an object with 'messages', or a list of messages, not {type(data).__name__}. "
            'For example: [{"role": "user", "content": "Hello"}].'
        )
    if is_llama_stack(data):
        conversion = convert(data)
        return validate(ChatRequest, conversion.converted), conversion
    try:
        return ChatRequest.model_validate(data), None
    except ValidationError:
        return validate(ChatRequest, _without_models(data)), None


def _without_models(data: Mapping[str, Any]) -> dict[str, Any]:
    """A reply from a client library, appended to the chat, is a pydantic model among dicts."""
    if not isinstance(data.get("messages"), list | tuple):
        return dict(data)
    messages = [
        each.model_dump(exclude_none=True) if isinstance(each, BaseModel) else each
        for each in data["messages"]
    ]
    return {**data, "messages": messages}


def validate(model: type[Model], data: Any) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        path, reason = first_problem(error)
        raise RequestError(
            f"{path or 'The request'}: {reason}. Correct the request.", path=path or None
        ) from error


def parse_requests(text: str, name: str) -> list[Any]:
    """The requests in JSON, JSONL (of requests, batch lines or single messages) or a curl command, unvalidated."""
    if text.lstrip().startswith("curl "):
        text = _curl_body(text, name)
    values = parse_json_values(text, name)
    if all(isinstance(value, dict) and "role" in value for value in values):
        return [values]
    if (
        len(values) == 1
        and isinstance(values[0], list)
        and values[0]
        and all(map(_is_whole_request, values[0]))
    ):
        values = values[0]
    return [
        value["body"] if isinstance(value, dict) and "body" in value else value for value in values
    ]


def _is_whole_request(value: Any) -> bool:
    return (
        isinstance(value, dict) and "role" not in value and ("messages" in value or "body" in value)
    )


def _curl_body(command: str, name: str) -> str:
    try:
        words = shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        raise RequestError(
            f"{name}: the curl command has an unclosed quote. Paste all of it."
        ) from error
    for word, following in zip(words, [*words[1:], ""], strict=True):
        flag, _, attached = word.partition("=")
        body = attached or following
        if flag in _CURL_BODY_FLAGS and not body.startswith("@"):
            return body
    raise RequestError(
        f"{name}: the curl command has no inline body. Paste one with -d '{{...}}', or its JSON alone."
    )
