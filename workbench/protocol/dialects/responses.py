"""OpenAI's Responses API: telling its requests from others."""

from workbench.core.values import Json
from workbench.protocol.dialects.answers import objects_at
from workbench.protocol.dialects.conversion import Conversion
from workbench.protocol.dialects.responses_answers import ResponsesAnswers
from workbench.protocol.dialects.responses_request import REQUEST_FIELDS, ResponsesConverter
from workbench.protocol.request import ChatRequest

_OWN_FIELDS = ("previous_response_id", "max_output_tokens", "instructions")
_ANSWER_COLUMNS = ("output", "response", "answer", "completion", "target", "ideal", "chosen")
# Objects in a request, and text in a dataset.
_OBJECT_FIELDS = ("text", "prompt", "reasoning", "metadata")
_KNOWN_FIELDS = REQUEST_FIELDS.union(ChatRequest.model_fields)


class Responses(ResponsesAnswers):
    """The `Dialect` of `/v1/responses`."""

    name = "responses"
    route: str | None = "responses"

    def request_evidence(self, body: Json) -> str | None:
        """An `input` in place of `messages`, unless the other keys are those of a dataset's row."""
        if body.get("messages") is not None:
            return None
        items = body.get("input")
        if items is None:
            return "previous_response_id" if body.get("previous_response_id") else None
        if any(body.get(key) is not None for key in _ANSWER_COLUMNS):
            return None
        if any(isinstance(body.get(key), str | list) for key in _OBJECT_FIELDS):
            return None
        if any(item.get("role") or item.get("type") for item in objects_at(body, "input")):
            return "a list of items as input"
        for key in _OWN_FIELDS:
            if body.get(key) is not None:
                return f"input and {key}"
        given = {key for key, value in body.items() if value is not None}
        if isinstance(items, str) and given <= _KNOWN_FIELDS:
            return "input in place of messages"
        return None

    def convert_request(self, body: Json) -> Conversion:
        """The request as vLLM converts it, with each loss named."""
        return ResponsesConverter().convert(body)
