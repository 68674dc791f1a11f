"""The endpoint's earlier answers, which it finds in the history."""

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.text import quote
from workbench.core.values import Json
from workbench.protocol.dialects import Conversion
from workbench.protocol.dialects.anthropic_request import PREVIOUS_MESSAGE
from workbench.protocol.dialects.chains import PREVIOUS_ID
from workbench.protocol.dialects.responses_request import is_reference
from workbench.protocol.routes import RESPONSES
from workbench.server.errors import HttpError
from workbench.server.history import History
from workbench.server.writers.responses import ResponseWriter, response_id_of
from workbench.tracing.earlier_turns import continue_from
from workbench.tracing.trace import Trace

SEND_IT_ALL = "Send the whole conversation in `input`."

_UNKNOWN = "It was never answered here, or has been deleted or evicted from the history."
_UNANSWERED = "It failed, or its answer was not recorded."


class _NotStoredError(Exception):
    """Its message is a sentence on why a response can't be had."""


class StoredResponses:
    """The responses that one request asks for or refers to. Each is read once."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._bodies: dict[str, Json] = {}

    def fetch(self, response_id: str) -> Json:
        """A response as its client got it."""
        try:
            return self._body(response_id)
        except _NotStoredError as cause:
            message = f"Response with id {quote(response_id, 80)} not found. {cause}"
            raise HttpError(404, message) from cause

    def with_items(self, body: Json) -> Json:
        """The request with the stored item in place of each reference, or itself if it has none."""
        given = body.get("input")
        if not isinstance(given, list) or not any(map(is_reference, given)):
            return body
        items = [
            self._item(str(item.get("id")), f"input[{index}]") if is_reference(item) else item
            for index, item in enumerate(given)
        ]
        return {**body, "input": items}

    def with_earlier_turns(self, conversion: Conversion, response_id: str) -> Conversion:
        """The conversion of a request that goes on from this response."""
        try:
            return _joined(self._trace(response_id), conversion)
        except _NotStoredError as cause:
            problem = f"Previous response with id {quote(response_id, 80)} not found."
            message = f"{problem} {cause} {SEND_IT_ALL}"
            raise HttpError(404, message, PREVIOUS_ID, "previous_response_not_found") from cause

    def with_thread(self, conversion: Conversion, message_id: str) -> Conversion:
        """The same for a Messages request. On this error, Anthropic's client sends it all again."""
        try:
            return _joined(self._whole_trace(message_id), conversion)
        except _NotStoredError as cause:
            problem = f"The thread of the message {quote(message_id, 80)} is not found."
            message = f"{problem} {cause} Send the whole conversation."
            raise HttpError(404, message, PREVIOUS_MESSAGE, "thread_not_found") from cause

    def _item(self, item_id: str, path: str) -> Json:
        problem = f"{path} refers to the item {quote(item_id, 80)}, which is not found."
        try:
            output: list[Json] = self._body(response_id_of(item_id))["output"]
        except _NotStoredError as cause:
            raise RequestError(f"{problem} {cause} {SEND_IT_ALL}", path=path) from cause
        for item in output:
            if item["id"] == item_id:
                return item
        raise RequestError(f"{problem} {SEND_IT_ALL}", path=path)

    def _body(self, response_id: str) -> Json:
        if response_id not in self._bodies:
            trace = self._whole_trace(response_id)
            if trace.route != RESPONSES.name:
                raise _NotStoredError(_UNKNOWN)
            if trace.upstream is not None:
                raise _NotStoredError("Another server answered it, through a proxy.")
            if trace.response is None or trace.conversion is None:
                raise _NotStoredError(_UNANSWERED)
            writer = ResponseWriter(trace.response, trace.conversion.original)
            self._bodies[response_id] = writer.whole(trace)
        return self._bodies[response_id]

    def _whole_trace(self, response_id: str) -> Trace:
        trace = self._trace(response_id)
        if any(finding.code in ("blanked-key", "not-recorded") for finding in trace.findings):
            raise _NotStoredError("It held a key, so the history lacks a part of it.")
        return trace

    def _trace(self, response_id: str) -> Trace:
        try:
            trace = self._history.open_response(response_id)
        except WorkbenchError as error:  # Its message names a file of the operator's.
            raise _NotStoredError("Its record in the history can't be read.") from error
        if trace is None:
            raise _NotStoredError(_UNKNOWN)
        if trace.conversion is not None and trace.conversion.original.get("store") is False:
            raise _NotStoredError("It was made with store set to false.")
        if trace.failure is not None:
            raise _NotStoredError(_UNANSWERED)
        return trace


def _joined(previous: Trace, conversion: Conversion) -> Conversion:
    joined = continue_from(previous, conversion)
    if joined is None:
        raise _NotStoredError(_UNANSWERED)
    return joined
