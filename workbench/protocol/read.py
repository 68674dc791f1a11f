"""The request stage: from a dict, a message list, a file or a curl command to a `ChatRequest`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from workbench.core.errors import RequestError
from workbench.core.files import parse_json_values
from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.core.validation import first_problem
from workbench.core.values import Json, private_copy
from workbench.protocol.dialects import Conversion, Dialect, named_dialect, request_dialect
from workbench.protocol.request import ChatRequest
from workbench.protocol.shell_words import split_words

RequestLike = ChatRequest | Mapping[str, Any] | Sequence[Any]
Model = TypeVar("Model", bound=BaseModel)

_CURL_BODY_FLAGS = ("-d", "--data", "--data-raw", "--data-binary", "--json")


def as_request(request: RequestLike, protocol: str | None = None) -> ChatRequest:
    """The request in OpenAI's form, for callers that have no use for its conversion."""
    return read_request(request, protocol)[0]


def read_request(
    request: RequestLike, protocol: str | None = None
) -> tuple[ChatRequest, Conversion | None]:
    """The request in OpenAI's form, and its conversion if it was sent in another protocol.

    `protocol` names a dialect. Without it, a request is OpenAI's unless it has keys or shapes
    that only another protocol has. A `ChatRequest` has been read already, and is returned as it is.
    """
    dialect = None
    if protocol is not None:
        dialect = named_dialect(protocol)
    if isinstance(request, ChatRequest):
        return request, None
    body = _as_body(request)
    try:
        return _read_body(body, dialect)
    except RequestError:
        # A client library's reply, appended to the chat, is a pydantic model among dicts.
        # Looking for one only now keeps the cost off other requests.
        messages = body.get("messages")
        if not isinstance(messages, list | tuple):
            raise
        if not any(isinstance(message, BaseModel) for message in messages):
            raise
    plain_messages = [_without_model(message) for message in messages]
    return _read_body({**body, "messages": plain_messages}, dialect)


def _as_body(request: object) -> Json:
    """The request as an object with `messages`."""
    if isinstance(request, dict):
        return request
    request = _without_model(request)
    if isinstance(request, list | tuple):
        return {"messages": request}
    if isinstance(request, Mapping):
        return dict(request)
    raise RequestError(
        "A request is an object with 'messages', or a list of messages, "
        f"not {type(request).__name__}. "
        'For example: [{"role": "user", "content": "Hello"}].'
    )


def _without_model(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(exclude_none=True)
    return value


def _read_body(body: Json, dialect: Dialect | None) -> tuple[ChatRequest, Conversion | None]:
    evidence = None
    if dialect is None:
        dialect, evidence = request_dialect(body)
    conversion = dialect.convert_request(body)
    if conversion is None:
        return validate(ChatRequest, body), None
    try:
        request = validate(ChatRequest, private_copy(conversion.converted))
    except RequestError as error:
        problem = conversion.as_sent(Finding.from_error(error, "request"))
        message = f"{problem.message} It was read as {_request_of(dialect)}."
        raise RequestError(message, path=problem.path) from error
    notice = _conversion_notice(dialect, evidence, conversion.left_out)
    return request, replace(conversion, findings=[notice, *conversion.findings])


def _request_of(dialect: Dialect) -> str:
    article = "an" if dialect.title[0] in "AEIOU" else "a"
    return f"{article} {dialect.title} request"


def _conversion_notice(dialect: Dialect, evidence: str | None, left_out: list[str]) -> Finding:
    """The finding that every conversion has: why it was made, and what it had no place for."""
    cause = f"it has {evidence}"
    if evidence is None:
        cause = f"its protocol was given as {dialect.name}"
    message = f"This was converted from {_request_of(dialect)}, because {cause}."
    if left_out:
        message += f" OpenAI's form has no place for {listing(left_out)}."
    message += " To read it unconverted, name the protocol openai_chat."
    return Finding("converted-request", "info", message, "request", subject=dialect.name)


def validate(model: type[Model], data: object) -> Model:
    """The data as this pydantic model, or a `RequestError` that names the first wrong field."""
    try:
        # This is all that `model_validate` does, without the cost of its options.
        valid: Model = model.__pydantic_validator__.validate_python(data)
    except ValidationError as error:
        path, reason = first_problem(error)
        message = f"{path or 'The request'}: {reason}. Correct the request."
        raise RequestError(message, path=path or None) from error
    return valid


def parse_requests(text: str, name: str) -> list[Any]:
    """The requests in a text, not yet validated. `name` is what errors call the text.

    It may be a curl command, JSON, or JSONL of requests, of batch lines or of single messages.
    """
    if text.lstrip().startswith("curl "):
        text = _curl_body(text, name)
    values = parse_json_values(text, name)
    if all(_is_message(value) for value in values):
        return [values]
    if len(values) == 1 and _is_request_list(values[0]):
        values = values[0]
    return [_without_batch_wrapper(value) for value in values]


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value


def _is_request_list(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(_is_whole_request(item) for item in value)


def _is_whole_request(value: object) -> bool:
    if not isinstance(value, dict) or _is_message(value):
        return False
    return "messages" in value or "body" in value or request_dialect(value)[1] is not None


def _without_batch_wrapper(value: object) -> object:
    """The request itself, where a line of OpenAI's batch files holds it under `body`."""
    if isinstance(value, dict):
        return value.get("body", value)
    return value


def _curl_body(command: str, name: str) -> str:
    try:
        words = split_words(command.replace("\\\n", " "))
    except ValueError as error:
        message = f"{name}: the curl command has an unclosed quote. Paste all of it."
        raise RequestError(message) from error
    for word, next_word in zip(words, [*words[1:], ""], strict=True):
        flag, _, attached = word.partition("=")
        body = attached or next_word
        if flag in _CURL_BODY_FLAGS and not body.startswith("@"):
            return body
    raise RequestError(
        f"{name}: the curl command has no inline body. "
        "Paste one with -d '{...}', or its JSON alone."
    )
