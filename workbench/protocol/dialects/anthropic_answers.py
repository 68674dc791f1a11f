"""The answers of Anthropic's Messages API, whole or streamed, as chunks of OpenAI's."""

import json

from workbench.core.values import Json
from workbench.protocol.dialects.answers import (
    ENDS_STREAM,
    HIDES_OUTPUT,
    call_delta,
    chunk_with,
    counts_in,
    merged,
    object_at,
    objects_at,
)

_STREAM_EVENTS = (
    "message_start",
    "message_delta",
    "message_stop",
    "content_block_start",
    "content_block_delta",
    "content_block_stop",
)
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "pause_turn": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class AnthropicAnswers:
    """An `EventReader`. The blocks of tools that the server ran are no calls, and are passed by."""

    title = "Anthropic Messages"

    def __init__(self) -> None:
        self._call_indexes: dict[str, int] = {}
        """Each call's index, by that of its block."""
        self._calls_read = 0
        self._unsent_inputs: dict[str, object] = {}
        """The input with which a call's block began, until a delta brings another."""
        self._counts: dict[str, int] = {}

    def recognises_event(self, event: Json) -> bool:
        """Whether the event is one of a stream's, a whole message, or an error."""
        kind = event.get("type")
        if kind == "message":  # The Responses API has items of this type, with a status.
            return "stop_reason" in event and "content" in event
        if kind == "error":
            return "type" in object_at(event, "error")
        return kind in _STREAM_EVENTS

    def read_event(self, event: Json) -> Json:
        """The event as a chunk with at most one choice."""
        kind = event.get("type")
        block_key = str(event.get("index"))
        if kind == "message":
            return self._message(event, "message")
        if kind == "message_start":
            return self._message(object_at(event, "message"), "delta")
        if kind == "content_block_start":
            block = object_at(event, "content_block")
            return chunk_with(self._block_start(block, block_key)) | _hiding([block])
        if kind == "content_block_delta":
            return chunk_with(self._block_delta(object_at(event, "delta"), block_key))
        if kind == "content_block_stop" and block_key in self._unsent_inputs:
            arguments = _as_text(self._unsent_inputs.pop(block_key))
            return chunk_with(call_delta(self._call_indexes[block_key], arguments))
        if kind == "message_delta":
            choice = {"index": 0, **_ending(object_at(event, "delta"))}
            return {"choices": [choice], **self._usage(event)}
        if kind == "message_stop":
            return {ENDS_STREAM: True}
        return event

    def _message(self, message: Json, key: str) -> Json:
        """A whole message, or the one with which a stream begins."""
        blocks = objects_at(message, "content")
        if isinstance(message.get("content"), str):
            blocks = [{"type": "text", "text": message["content"]}]
        said = merged([self._whole_block(block) for block in blocks])
        choice = {"index": 0, key: {"role": "assistant", **said}, **_ending(message)}
        head = {"id": message.get("id"), "model": message.get("model")}
        return {**head, "choices": [choice], **self._usage(message), **_hiding(blocks)}

    def _whole_block(self, block: Json) -> Json:
        kind = block.get("type")
        if kind == "text" and block.get("text"):
            return {"content": block["text"]}
        if kind == "thinking" and block.get("thinking"):
            return {"reasoning": block["thinking"]}
        if kind == "tool_use":
            return self._new_call(block, _as_text(block.get("input")))
        return {}

    def _new_call(self, block: Json, arguments: str) -> Json:
        self._calls_read += 1
        return call_delta(self._calls_read - 1, arguments, block.get("id"), block.get("name"))

    def _block_start(self, block: Json, block_key: str) -> Json:
        self._call_indexes.pop(block_key, None)
        self._unsent_inputs.pop(block_key, None)
        if block.get("type") != "tool_use":
            return self._whole_block(block)
        self._call_indexes[block_key] = self._calls_read
        self._unsent_inputs[block_key] = block.get("input")
        return self._new_call(block, "")

    def _block_delta(self, delta: Json, block_key: str) -> Json:
        if delta.get("text"):
            return {"content": delta["text"]}
        if delta.get("thinking"):
            return {"reasoning": delta["thinking"]}
        if delta.get("partial_json") and block_key in self._call_indexes:
            self._unsent_inputs.pop(block_key, None)
            return call_delta(self._call_indexes[block_key], delta["partial_json"])
        return {}

    def _usage(self, owner: Json) -> Json:
        """The counts so far. Here `input_tokens` leaves out what a cache gave or took."""
        given = counts_in(object_at(owner, "usage"))
        if not given:
            return {}
        # Some gateways end a stream with zeros for the counts that they gave at its start.
        self._counts |= {k: n for k, n in given.items() if n or k not in self._counts}
        if "input_tokens" in given and given.get("cache_read_input_tokens"):
            self._counts["input_tokens"] = given["input_tokens"]
        details = {
            "cached_tokens": self._counts.get("cache_read_input_tokens"),
            "created_cache_tokens": self._counts.get("cache_creation_input_tokens"),
        }
        cache_counts = counts_in(details)
        prompt = self._counts.get("input_tokens", 0) + sum(cache_counts.values())
        generated = self._counts.get("output_tokens", 0)
        usage: Json = {
            "prompt_tokens": prompt,
            "completion_tokens": generated,
            "total_tokens": prompt + generated,
        }
        if cache_counts:
            usage["prompt_tokens_details"] = cache_counts
        thinking = object_at(object_at(owner, "usage"), "output_tokens_details")
        if "thinking_tokens" in counts_in(thinking):
            usage["completion_tokens_details"] = {"reasoning_tokens": thinking["thinking_tokens"]}
        return {"usage": usage}


def _hiding(blocks: list[Json]) -> Json:
    """Anthropic sends only a summary of the thinking that it counts."""
    if all(block.get("type") in ("text", "tool_use") for block in blocks):
        return {}
    return {HIDES_OUTPUT: True}


def _as_text(tool_input: object) -> str:
    if isinstance(tool_input, str):
        return tool_input
    return json.dumps(tool_input or {}, ensure_ascii=False)


def _ending(message: Json) -> Json:
    """Why a choice ended, with the stop string under the key that vLLM gives it."""
    reason = message.get("stop_reason")
    if not isinstance(reason, str):
        return {}
    finish_reason = _FINISH_REASONS.get(reason, reason)
    return {"finish_reason": finish_reason, "stop_reason": message.get("stop_sequence")}
