"""Answers of `/v1/messages`, in Anthropic's Messages protocol."""

import base64
import hashlib
import json
from collections.abc import Iterator

from workbench.core.values import Json
from workbench.protocol.response import ChatCompletion, TokenLogprob
from workbench.server.errors import HttpError
from workbench.server.writers.blocks import AnswerBlock, BlockWriter, Ending, arguments_object


class MessageWriter(BlockWriter):
    """One message, from `message_start` to `message_stop`.

    A call's input is sent when it is whole. It must be an object, a model may write anything, and
    the official client raises at the first piece that is no JSON.
    """

    def __init__(
        self, head: ChatCompletion, prompt_tokens: int, context_length: int | None
    ) -> None:
        super().__init__(head)
        self._prompt_tokens = prompt_tokens
        self._context_length = context_length

    def begin(self) -> Iterator[Json]:
        # The backend tells only at the end how much of the prompt was cached.
        usage = {"input_tokens": self._prompt_tokens, "output_tokens": 0}
        message = self._message([], {"stop_reason": None, "stop_sequence": None}, usage)
        yield {"type": "message_start", "message": message}

    def fail(self, error: HttpError) -> Iterator[Json]:
        yield error.anthropic_body

    def _opened(self, block: AnswerBlock) -> Iterator[Json]:
        yield {"type": "content_block_start", "index": block.index, "content_block": _part(block)}

    def _extended(
        self, block: AnswerBlock, piece: str, logprobs: list[TokenLogprob]
    ) -> Iterator[Json]:
        if block.kind == "reasoning":
            yield _delta(block, "thinking_delta", thinking=piece)
        elif block.kind == "text":
            yield _delta(block, "text_delta", text=piece)
        else:
            yield {"type": "ping"}  # Or a long call would look like a dead connection.

    def _closed(self, block: AnswerBlock) -> Iterator[Json]:
        if block.kind == "reasoning":
            yield _delta(block, "signature_delta", signature=_signature(block.text))
        elif block.kind == "call":
            arguments = json.dumps(arguments_object(block.text), ensure_ascii=False)
            yield _delta(block, "input_json_delta", partial_json=arguments)
        yield {"type": "content_block_stop", "index": block.index}

    def _finished(self, ending: Ending) -> Iterator[Json]:
        yield {"type": "message_delta", "delta": self._stop(ending), "usage": _usage(ending)}
        yield {"type": "message_stop"}

    def _body(self, ending: Ending) -> Json:
        return self._message(list(map(_part, self._blocks)), self._stop(ending), _usage(ending))

    def _message(self, content: list[Json], stop: Json, usage: Json) -> Json:
        return {
            "id": self._head.id,
            "type": "message",
            "role": "assistant",
            "model": self._head.model,
            "content": content,
            **stop,
            "usage": usage,
        }

    def _stop(self, ending: Ending) -> Json:
        reason = self._stop_reason(ending)
        stop_string = ending.choice.generation.stop_string if reason == "stop_sequence" else None
        return {"stop_reason": reason, "stop_sequence": stop_string}

    def _stop_reason(self, ending: Ending) -> str:
        if ending.is_cut:
            if self._context_length and ending.usage.total_tokens >= self._context_length:
                return "model_context_window_exceeded"
            return "max_tokens"
        has_calls = any(block.kind == "call" for block in self._blocks)
        if ending.choice.generation.stop_string is None:
            return "tool_use" if has_calls else "end_turn"
        # "tool_use" would have the client run a call that the stop string has cut short.
        findings = ending.choice.parse.findings
        if has_calls and not any(finding.code == "truncated-call" for finding in findings):
            return "tool_use"
        return "stop_sequence"


def _delta(block: AnswerBlock, kind: str, **fields: str) -> Json:
    return {"type": "content_block_delta", "index": block.index, "delta": {"type": kind, **fields}}


def _part(block: AnswerBlock) -> Json:
    if block.kind == "reasoning":
        return {"type": "thinking", "thinking": block.text, "signature": _signature(block.text)}
    if block.kind == "text":
        return {"type": "text", "text": block.text}
    arguments = arguments_object(block.text)
    return {"type": "tool_use", "id": block.call_id, "name": block.name, "input": arguments}


def _signature(thinking: str) -> str:
    """A value for clients, which drop a thinking block that has none. Nothing checks it."""
    if not thinking:
        return ""
    return base64.b64encode(hashlib.sha256(thinking.encode(errors="replace")).digest()).decode()


def _usage(ending: Ending) -> Json:
    """The counts. In this protocol, `input_tokens` leaves out those that came from the cache."""
    return {
        "input_tokens": ending.usage.prompt_tokens - ending.cached_tokens,
        "cache_creation_input_tokens": 0,
        "cache_read_input_tokens": ending.cached_tokens,
        "output_tokens": ending.usage.completion_tokens,
    }
