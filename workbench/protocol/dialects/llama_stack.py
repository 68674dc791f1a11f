"""Llama Stack 0.2's chat completions: telling its requests from others, and reading its streams."""

from collections.abc import Iterator, Sized

from workbench.core.values import Json
from workbench.protocol.dialects.conversion import Conversion
from workbench.protocol.dialects.llama_stack_request import (
    SAMPLING_KEYS,
    TOOL_CONFIG_KEYS,
    convert,
    convert_call,
    is_own_image,
    is_own_tool,
)

_SETTINGS = frozenset(
    {"sampling_params", "tool_config", "tool_prompt_format", "response_format", "logprobs"}
)
_SEQUENCES = (list, tuple)
_STOP_REASONS = ("end_of_turn", "end_of_message", "out_of_tokens")
_EVENT_TYPES = ("start", "progress", "complete")
_USAGE_METRICS = ("prompt_tokens", "completion_tokens", "total_tokens")
_OPENAI_KEYS = ("tools", "temperature", "top_p", "max_tokens", "max_completion_tokens")
_OPENAI_MESSAGE_KEYS = ("tool_call_id", "tool_calls", "name", "reasoning", "reasoning_content")


class LlamaStack:
    """The `Dialect` of `/v1/inference/chat-completion`."""

    name = "llama_stack"
    title = "Llama Stack"
    route: str | None = None

    def __init__(self) -> None:
        self._calls_read = 0

    def request_evidence(self, body: Json) -> str | None:
        """A shape that only Llama Stack has, or a likely one in a request with none of OpenAI's.

        `model_id`, `context`, `call_id` and `stop_reason` prove nothing alone: datasets and logs
        have them too. Nor does a null, as `datasets` pads each row with the other rows' keys.
        """
        evidence = _own_setting(body) or _own_tool(body) or _own_message_part(body)
        if evidence is None and ("sampling_params" in body or "model_id" in body):
            evidence = _likely_shape(body)
            if evidence is not None and _has_openai_shape(body):
                return None
        return evidence

    def convert_request(self, body: Json) -> Conversion:
        """The request as Llama Stack's vLLM provider converts it, without the losses."""
        return convert(body, self.name)

    def recognises_event(self, event: Json) -> bool:
        """Whether the event is a `ChatCompletionResponseStreamChunk`."""
        inner = event.get("event")
        if not isinstance(inner, dict):
            return False
        return inner.get("event_type") in _EVENT_TYPES and isinstance(inner.get("delta"), dict)

    def read_event(self, event: Json) -> Json:
        """The event as a chunk with one choice."""
        if not self.recognises_event(event):
            return event
        inner = event["event"]
        delta: Json = {}
        if inner["event_type"] == "start":
            self._calls_read = 0
            delta["role"] = "assistant"
        delta |= self._read_delta(inner["delta"])
        choice = {"index": 0, "delta": delta, "finish_reason": self._finish_reason(inner)}
        chunk: Json = {"choices": [choice]}
        usage = _usage(event.get("metrics"))
        if usage:
            chunk["usage"] = usage
        return chunk

    def _read_delta(self, delta: Json) -> Json:
        if delta.get("type") != "tool_call":
            return {"content": delta.get("text")}
        call = delta.get("tool_call")
        status = delta.get("parse_status")
        if status == "succeeded" and isinstance(call, dict):
            numbered = {"index": self._calls_read, **convert_call(call)}
            self._calls_read += 1
            return {"tool_calls": [numbered]}
        if status == "failed" and isinstance(call, str):
            return {"content": call}  # The model's raw text, which is all that the client gets.
        return {}  # A call in progress is sent again, whole, once it is parsed.

    def _finish_reason(self, inner: Json) -> str | None:
        if inner["event_type"] != "complete":
            return None
        if inner.get("stop_reason") == "out_of_tokens":
            return "length"
        if self._calls_read:
            return "tool_calls"
        return "stop"


def _usage(metrics: object) -> Json:
    """The token counts among an event's metrics, under the names that OpenAI's usage also has."""
    return {
        metric["metric"]: metric.get("value")
        for _, metric in _objects(metrics)
        if metric.get("metric") in _USAGE_METRICS
    }


def _objects(items: object) -> Iterator[tuple[int, Json]]:
    """The dicts in what should be a list of them, with their indexes."""
    if isinstance(items, _SEQUENCES):
        for index, item in enumerate(items):
            if isinstance(item, dict):
                yield index, item


def _keys_set(value: object) -> set[str]:
    """The keys whose values are not null, in what should be a dict."""
    if not isinstance(value, dict):
        return set()
    return {key for key, item in value.items() if item is not None}


def _is_given(value: object) -> bool:
    """Whether a value is neither null nor empty. A temperature of 0 is given."""
    if isinstance(value, Sized):
        return len(value) > 0
    return value is not None


def _own_setting(body: Json) -> str | None:
    """A setting in a shape that only Llama Stack gives it."""
    if _SETTINGS.isdisjoint(body):
        return None
    if "strategy" in _keys_set(body.get("sampling_params")):
        return "sampling_params.strategy"
    config_keys = _keys_set(body.get("tool_config"))
    if config_keys and config_keys <= TOOL_CONFIG_KEYS:  # Gemini's and Bedrock's have other keys.
        return f"tool_config.{min(config_keys)}"
    if body.get("tool_prompt_format") is not None:
        return "tool_prompt_format"
    if "bnf" in _keys_set(body.get("response_format")):
        return "response_format.bnf"
    if _keys_set(body.get("logprobs")) == {"top_k"}:
        return "logprobs.top_k"
    return None


def _own_tool(body: Json) -> str | None:
    tools = body.get("tools")
    if type(tools) is not list:
        return None
    for index, tool in enumerate(tools):
        if type(tool) is dict and "tool_name" in tool and is_own_tool(tool):
            return f"tools[{index}].tool_name"
    return None


def _own_message_part(body: Json) -> str | None:
    """A call or an image in Llama Stack's shape.

    This visits every message of every request, so the loops call no helper until they must.
    """
    messages = body.get("messages")
    if not isinstance(messages, _SEQUENCES):
        return None
    for message in messages:
        if type(message) is not dict:
            continue
        if "tool_calls" in message and type(message["tool_calls"]) is list:
            for call in message["tool_calls"]:
                if type(call) is dict and "tool_name" in call and is_own_tool(call):
                    return "a call with a tool_name"
        if type(message.get("content")) is list:
            for part in message["content"]:
                if type(part) is dict and "image" in part and is_own_image(part):
                    return "an image given as image.url or image.data"
    return None


def _likely_shape(body: Json) -> str | None:
    """A shape that Llama Stack's requests have, and that a log of other requests might have."""
    sampling = body.get("sampling_params")
    if isinstance(sampling, dict):
        if _keys_set(sampling) <= SAMPLING_KEYS:
            return "sampling_params"
        return None  # vLLM's and SGLang's hold `temperature` and the like, with no strategy.
    if body.get("model_id") is None:
        return None
    if _has_bare_schema(body.get("response_format")):
        return "model_id, and a bare schema as response_format.json_schema"
    if isinstance(body.get("logprobs"), dict) and not _keys_set(body["logprobs"]):
        return "model_id, and an object as logprobs"
    for index, message in _objects(body.get("messages")):
        if message.get("stop_reason") in _STOP_REASONS:
            return f"model_id, and {message['stop_reason']!r} as messages[{index}].stop_reason"
        if message.get("role") != "tool" and "type" in _keys_set(message.get("content")):
            return f"model_id, and a single part as messages[{index}].content"
        if any("type" in part for _, part in _objects(message.get("context"))):
            return f"model_id, and a list of parts as messages[{index}].context"
    return None


def _has_bare_schema(response_format: object) -> bool:
    """Whether `json_schema` is the schema itself. OpenAI's holds it under `schema`."""
    if not isinstance(response_format, dict):
        return False
    keys = _keys_set(response_format.get("json_schema"))
    return bool(keys) and "schema" not in keys


def _has_openai_shape(body: Json) -> bool:
    """Whether a request with no tool, call or image of Llama Stack's has something of OpenAI's."""
    if any(_is_given(body.get(key)) for key in _OPENAI_KEYS):
        return True
    for _, message in _objects(body.get("messages")):
        if any(_is_given(message.get(key)) for key in _OPENAI_MESSAGE_KEYS):
            return True
        if any(part.get("type") != "text" for _, part in _objects(message.get("content"))):
            return True
    return False
