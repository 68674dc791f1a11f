"""Answers of `/v1/responses`, in OpenAI's Responses protocol."""

import itertools
from collections.abc import Iterator

from workbench.core.values import Json
from workbench.protocol.dialects.responses_tools import custom_input, declared_tools
from workbench.protocol.response import ChatCompletion, TokenLogprob
from workbench.server.errors import HttpError
from workbench.server.writers.blocks import AnswerBlock, BlockWriter, Ending, arguments_object

# The settings that a response repeats, each with its value where the request has none.
_REPEATED: Json = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "previous_response_id": None,
    "reasoning": None,
    "store": True,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
    "truncation": "disabled",
    "user": None,
}
_ID_PREFIXES = {"reasoning": "rs", "text": "msg", "call": "fc"}
_ID_CHARS = 32  # A UUID's, with which the ids of a response's items begin.
_CALL_TYPES = {"custom": "custom_tool_call", "tool_search": "tool_search_call"}
_TEXT_EVENTS = {"reasoning": "response.reasoning_text", "text": "response.output_text"}


class ResponseWriter(BlockWriter):
    """One response, from `response.created` to the event that has all of it."""

    def __init__(self, head: ChatCompletion, sent: Json) -> None:
        super().__init__(head)
        self._settings = {
            name: default if sent.get(name) is None else sent[name]
            for name, default in _REPEATED.items()
        }
        self._tools = declared_tools(sent)
        self._sequence_numbers = itertools.count()

    def begin(self) -> Iterator[Json]:
        for kind in ("response.created", "response.in_progress"):
            yield self._event(kind, response=self._response("in_progress"))

    def fail(self, error: HttpError) -> Iterator[Json]:
        if self._blocks:
            self._blocks[-1].is_cut = True
        code = "server_error" if error.status >= 500 else "invalid_prompt"
        problem = {"code": code, "message": str(error), "param": error.param}
        # The schema has these fields bare, but the official client raises only for an `error`.
        yield self._event("error", **problem, error=problem)
        yield self._event("response.failed", response=self._response("failed") | {"error": problem})

    def _opened(self, block: AnswerBlock) -> Iterator[Json]:
        item = self._item(block) | {"status": "in_progress"}
        if block.kind != "call":
            item["content"] = []
        yield self._event("response.output_item.added", output_index=block.index, item=item)
        if block.kind != "call":
            yield self._part_event("response.content_part.added", block, part=_part(block))

    def _extended(
        self, block: AnswerBlock, piece: str, logprobs: list[TokenLogprob]
    ) -> Iterator[Json]:
        if block.kind != "call":
            kind = f"{_TEXT_EVENTS[block.kind]}.delta"
            yield self._part_event(kind, block, delta=piece, **_logprobs(block, logprobs))
        elif self._call_type(block) == "function_call":  # The others must be decoded first.
            yield self._item_event("response.function_call_arguments.delta", block, delta=piece)

    def _closed(self, block: AnswerBlock) -> Iterator[Json]:
        item = self._item(block)
        if item["type"] == "function_call":
            kind = "response.function_call_arguments.done"
            yield self._item_event(kind, block, name=item["name"], arguments=block.text)
        elif item["type"] == "custom_tool_call":
            kind = "response.custom_tool_call_input"
            yield self._item_event(f"{kind}.delta", block, delta=item["input"])
            yield self._item_event(f"{kind}.done", block, input=item["input"])
        elif block.kind != "call":
            kind = f"{_TEXT_EVENTS[block.kind]}.done"
            yield self._part_event(kind, block, text=block.text, **_logprobs(block, block.logprobs))
            yield self._part_event("response.content_part.done", block, part=_part(block))
        yield self._event("response.output_item.done", output_index=block.index, item=item)

    def _finished(self, ending: Ending) -> Iterator[Json]:
        response = self._body(ending)
        yield self._event(f"response.{response['status']}", response=response)

    def _body(self, ending: Ending) -> Json:
        response = self._response("incomplete" if ending.is_cut else "completed")
        if ending.is_cut:
            response["incomplete_details"] = {"reason": "max_output_tokens"}
        response["usage"] = {
            "input_tokens": ending.usage.prompt_tokens,
            "input_tokens_details": {
                "cached_tokens": ending.cached_tokens,
                "cache_write_tokens": 0,
            },
            "output_tokens": ending.usage.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": ending.choice.parse.reasoning_tokens},
            "total_tokens": ending.usage.total_tokens,
        }
        return response

    def _response(self, status: str) -> Json:
        return {
            "id": self._head.id,
            "object": "response",
            "created_at": self._head.created,
            "model": self._head.model,
            "status": status,
            "error": None,
            "incomplete_details": None,
            "output": list(map(self._item, self._blocks)),
            "usage": None,
            **self._settings,
        }

    def _item(self, block: AnswerBlock) -> Json:
        item = {"id": self._item_id(block), "status": "incomplete" if block.is_cut else "completed"}
        if block.kind == "reasoning":
            return {"type": "reasoning", **item, "summary": [], "content": [_part(block)]}
        if block.kind == "text":
            return {"type": "message", **item, "role": "assistant", "content": [_part(block)]}
        return {"type": self._call_type(block), **item, **self._call(block)}

    def _call_type(self, block: AnswerBlock) -> str:
        tool = self._tools.get(block.name, {})
        return _CALL_TYPES.get(str(tool.get("type")), "function_call")

    def _call(self, block: AnswerBlock) -> Json:
        """A call in the shape of its tool. The model knows them all as plain functions."""
        tool = self._tools.get(block.name, {})
        call: Json = {"call_id": block.call_id}
        if tool.get("type") == "tool_search":
            return call | {"execution": "client", "arguments": arguments_object(block.text)}
        call["name"] = tool.get("name", block.name)
        if tool.get("namespace"):
            call["namespace"] = tool["namespace"]
        if tool.get("type") == "custom":
            return call | {"input": custom_input(block.text)}
        return call | {"arguments": block.text}

    def _item_id(self, block: AnswerBlock) -> str:
        return f"{_ID_PREFIXES[block.kind]}_{self._head.id.removeprefix('resp_')}{block.index:02x}"

    def _part_event(self, kind: str, block: AnswerBlock, **fields: object) -> Json:
        return self._item_event(kind, block, content_index=0, **fields)

    def _item_event(self, kind: str, block: AnswerBlock, **fields: object) -> Json:
        return self._event(kind, item_id=self._item_id(block), output_index=block.index, **fields)

    def _event(self, kind: str, **fields: object) -> Json:
        return {"type": kind, "sequence_number": next(self._sequence_numbers), **fields}


def response_id_of(item_id: str) -> str:
    """The id of the response that holds an item of ours.

    >>> response_id_of(f"fc_{'a' * 32}01") == f"resp_{'a' * 32}"
    True
    """
    return f"resp_{item_id.partition('_')[2][:_ID_CHARS]}"


def _part(block: AnswerBlock) -> Json:
    if block.kind == "reasoning":
        return {"type": "reasoning_text", "text": block.text}
    logprobs = _logprobs(block, block.logprobs)
    return {"type": "output_text", "text": block.text, "annotations": [], **logprobs}


def _logprobs(block: AnswerBlock, tokens: list[TokenLogprob]) -> Json:
    """The field with these tokens, which only text has."""
    if block.kind != "text":
        return {}
    return {"logprobs": [token.model_dump() for token in tokens]}
