"""An entry of a log, or a saved trace, given where one request is taken."""

from typing import Any, Protocol, runtime_checkable

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.values import Json
from workbench.protocol.dialects import Conversion
from workbench.protocol.dialects.chains import standing_alone
from workbench.protocol.logs.assemble import assemble
from workbench.protocol.logs.cursor import TextCursor
from workbench.protocol.logs.entry import LogEntry, LogItem, LogPlace, UnreadPart
from workbench.protocol.logs.fields import is_request_body
from workbench.protocol.logs.litellm import is_litellm_record
from workbench.protocol.logs.pieces import pieces_in
from workbench.protocol.logs.saved import is_saved_exchange
from workbench.protocol.logs.shapes import items_of
from workbench.protocol.request import ChatRequest
from workbench.protocol.routes import COUNT_TOKENS, MESSAGES

# With `messages` and none of these, a request is no record of a log. Most are told so, quickly.
RECORD_SIGNS = frozenset(
    ("model_parameters", "optional_params", "proxy_server_request", "standard_logging_object")
)


@runtime_checkable
class TracedRequest(Protocol):
    """What a `Trace` has of its request."""

    @property
    def request(self) -> ChatRequest: ...
    @property
    def conversion(self) -> Conversion | None: ...
    @property
    def raw_body(self) -> str | None: ...


class RoutedBody(dict[str, Any]):
    """A body that remembers the protocol of the route to which it was sent."""

    protocol: str


def request_of(trace: TracedRequest) -> tuple[Any, str | None]:
    """A trace's request as it was sent, and its protocol if that was not OpenAI's."""
    if trace.raw_body is not None:
        return parse_json_values(trace.raw_body, "The trace's request")[0], None
    if trace.conversion is not None:
        return standing_alone(trace.conversion)
    return trace.request.model_dump(), None


def as_sent(request: Any, protocol: str | None = None) -> tuple[Any, str | None]:
    """The request that a trace or a log's record holds, and its protocol, unless one is given.

    >>> as_sent({"url": "/v1/messages", "body": {"messages": []}})
    ({'messages': []}, 'anthropic')

    Anything else is returned as it is.
    """
    if isinstance(request, RoutedBody):
        return dict(request), protocol or request.protocol
    if isinstance(request, dict):
        bodies = logged_bodies(request, "The request")
        if bodies is None:
            return request, protocol
        if len(bodies) != 1:
            raise RequestError(
                f"This log holds {len(bodies)} chat requests. Give one, or use trace_log."
            )
        return dict(bodies[0]), protocol or getattr(bodies[0], "protocol", None)
    if not isinstance(request, list | tuple) and isinstance(request, TracedRequest):
        body, saved_protocol = request_of(request)
        return body, protocol or saved_protocol
    return request, protocol


def logged_bodies(value: object, name: str) -> list[Json] | None:
    """The requests in a record of a log. None for any other value, such as a request itself."""
    if not isinstance(value, dict):
        return None
    if is_request_body(value) and not is_litellm_record(value) and not is_saved_exchange(value):
        return None
    if is_saved_exchange(value) and value.get("route") == COUNT_TOKENS.name:
        value = value | {"route": MESSAGES.name}  # It is no step of a log, but is a request.
    items = items_of(value, LogPlace(name))
    return None if items is None else _bodies(items)


def bodies_in_text(text: str, name: str, *, is_json: bool) -> list[Json]:
    """The requests in a text that is not just JSON: reprs, debug lines or curl commands.

    A request in it that can't be read raises. If it began as JSON, so does any other part.
    """
    items = list(assemble(pieces_in(TextCursor(iter([text])), name)))
    for item in items:
        if isinstance(item, UnreadPart) and is_json:
            raise WorkbenchError(str(item))
    return _bodies(items)


def _bodies(items: list[LogItem]) -> list[Json]:
    for item in items:
        if isinstance(item, UnreadPart) and item.may_be_request:
            raise RequestError(str(item))
    return [_routed(item) for item in items if isinstance(item, LogEntry)]


def _routed(entry: LogEntry) -> Json:
    if entry.protocol is None:
        return entry.body
    body = RoutedBody(entry.body)
    body.protocol = entry.protocol
    return body
