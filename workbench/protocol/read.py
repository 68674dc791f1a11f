"""The request stage: from a dict, a message list, a file or a curl command to a `ChatRequest`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.core.validation import first_problem
from workbench.core.values import Json, private_copy
from workbench.protocol.curl import read_curl
from workbench.protocol.dialects import Conversion, Dialect, named_dialect, request_dialect
from workbench.protocol.logs.entry import LogPlace
from workbench.protocol.logs.fields import decoded, is_answer, is_request_body, logged_message
from workbench.protocol.logs.shapes import items_of
from workbench.protocol.logs.single import (
    RECORD_SIGNS,
    TracedRequest,
    as_sent,
    bodies_in_text,
    logged_bodies,
)
from workbench.protocol.request import ChatRequest

RequestLike = ChatRequest | Mapping[str, Any] | Sequence[Any] | TracedRequest
Model = TypeVar("Model", bound=BaseModel)

_CURL_START = re.compile(r"\s*curl ")
_JSON_START = re.compile(r"""[\s\[{]*+(?:"|\Z)""")


def as_request(request: RequestLike | Conversion, protocol: str | None = None) -> ChatRequest:
    """The request in OpenAI's form, for callers that have no use for its conversion."""
    return read_request(request, protocol)[0]


def read_request(
    request: RequestLike | Conversion, protocol: str | None = None
) -> tuple[ChatRequest, Conversion | None]:
    """The request in OpenAI's form, and its conversion if it was sent in another protocol.

    `protocol` names a dialect. Without it, a request is OpenAI's unless it has keys or shapes
    that only another protocol has. A `ChatRequest` has been read already, and is returned as it is.
    A trace, or a record of a log, stands for the request that it holds. A `Conversion` is only
    validated.
    """
    if isinstance(request, Conversion):
        return _validated(request, named_dialect(request.protocol)), request
    is_plain = type(request) is dict and "messages" in request and RECORD_SIGNS.isdisjoint(request)
    if not is_plain and not isinstance(request, ChatRequest):
        request, protocol = as_sent(request, protocol)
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
    request = _validated(conversion, dialect)
    notice = conversion_notice(dialect, evidence, conversion.left_out)
    return request, replace(conversion, findings=[notice, *conversion.findings])


def _validated(conversion: Conversion, dialect: Dialect) -> ChatRequest:
    try:
        return validate(ChatRequest, private_copy(conversion.converted))
    except RequestError as error:
        problem = conversion.as_sent(Finding.from_error(error, "request"))
        message = f"{problem.message} It was read as {_request_of(dialect)}."
        raise RequestError(message, path=problem.path) from error


def _request_of(dialect: Dialect) -> str:
    article = "an" if dialect.title[0] in "AEIOU" else "a"
    return f"{article} {dialect.title} request"


def conversion_notice(dialect: Dialect, evidence: str | None, left_out: list[str]) -> Finding:
    """The finding that every conversion has: why it was made, and what it had no place for."""
    cause = f"it has {evidence}"
    if evidence is None:
        cause = f"its protocol was given as {dialect.name}"
    message = f"This was converted from {_request_of(dialect)}, because {cause}."
    if left_out:
        message += f" The conversion has no place for {listing(left_out)}."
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

    It may be JSON, JSONL of requests or of single messages, a curl command, or a log in any format
    that `protocol/logs` reads. A saved trace stays whole, since it also names a model.
    """
    try:
        values = parse_json_values(text, name)
    except WorkbenchError as error:
        return _requests_in_other_text(text, name, error)
    if all(_is_message(value) for value in values):
        return [values]
    is_spread = any(is_answer(value) or logged_message(value) for value in values)
    if is_spread and (requests := bodies_in_text(text, name, is_json=False)):
        return requests
    if len(values) == 1 and _is_request_list(values[0]):
        values = values[0]
    requests = [request for value in values for request in _requests_in(value, name)]
    if not requests:
        raise RequestError(f"{name} is a log with no chat request in it.")
    return requests


def _requests_in_other_text(text: str, name: str, json_error: WorkbenchError) -> list[Any]:
    if _CURL_START.match(text) and text.count("curl ") == 1:
        try:
            command = read_curl(text)
        except RequestError as error:
            raise RequestError(f"{name}: {error}") from error
        if not is_request_body(decoded(command.body)):  # Its own error says more.
            return parse_requests(command.body, name)
    is_json = _JSON_START.match(text) is not None
    try:
        requests = bodies_in_text(text, name, is_json=is_json)
    except WorkbenchError:
        if not is_json:
            raise
        requests = []
    if not requests:
        raise json_error
    return requests


def _is_message(value: object) -> bool:
    return isinstance(value, dict) and "role" in value


def _is_request_list(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(_is_whole_request(item) for item in value)


def _is_whole_request(value: object) -> bool:
    if not isinstance(value, dict) or _is_message(value):
        return False
    return "body" in value or items_of(value, LogPlace("")) is not None


def _requests_in(value: object, name: str) -> list[Any]:
    if not isinstance(value, dict) or value.get("kind") == "trace":
        return [value]
    bodies = logged_bodies(value, name)
    return [value.get("body", value)] if bodies is None else bodies
