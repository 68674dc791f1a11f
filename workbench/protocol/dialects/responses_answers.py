"""The answers of OpenAI's Responses API, whole or streamed, as chunks of chat completions."""

import json
from dataclasses import dataclass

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
from workbench.protocol.dialects.responses_request import BUILT_IN_CALLS, flat_name

_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed", "response.done")
_CALLS = ("function_call", "custom_tool_call", *BUILT_IN_CALLS)
_TEXT_DELTAS = {
    "response.output_text.delta": ("message", "content"),
    "response.refusal.delta": ("message", "refusal"),
    "response.reasoning_text.delta": ("reasoning", "reasoning"),
    "response.reasoning.delta": ("reasoning", "reasoning"),
    "response.reasoning_summary_text.delta": ("reasoning", "reasoning"),
}
"""For each event with a piece of text: the type of its item, and its key in a delta."""
_CALL_DELTAS = {
    "response.function_call_arguments.delta": "function_call",
    "response.custom_tool_call_input.delta": "custom_tool_call",
}


@dataclass
class _OutputItem:
    """What has been read of one item."""

    kind: str
    ids: list[object]
    output_index: object
    call_index: int | None = None
    """Set once the call's name has been passed on."""
    source: str | None = None
    """The type of the events from which its text or its arguments are taken, once any came."""
    summary_index: object = 0


class ResponsesAnswers:
    """An `EventReader`. A stream says everything up to three times, and each is taken once."""

    title = "Responses"

    def __init__(self) -> None:
        self._items: list[_OutputItem] = []
        self._calls_read = 0

    def recognises_event(self, event: Json) -> bool:
        """Whether the event is one of a stream's, or a whole response."""
        kind = event.get("type")
        if isinstance(kind, str) and kind.startswith("response."):
            return True
        return event.get("object") == "response" or _is_error_event(event)

    def read_event(self, event: Json) -> Json:
        """The event as a chunk with at most one choice."""
        kind = str(event.get("type"))
        if kind in _TEXT_DELTAS:
            return _with_logprobs(chunk_with(self._text_delta(event, kind)), [event])
        if kind in _CALL_DELTAS:
            return chunk_with(self._call_delta(event, kind))
        if kind in ("response.output_item.added", "response.output_item.done"):
            return chunk_with(self._item_event(event, is_done=kind.endswith("done")))
        if kind == "response.created":
            return _head(object_at(event, "response")) | chunk_with({"role": "assistant"})
        if kind in _LAST_EVENTS:
            response = {"status": kind.removeprefix("response."), **object_at(event, "response")}
            return self._response(response, "delta") | {ENDS_STREAM: True}
        if event.get("object") == "response":
            return self._response(event, "message")
        if _is_error_event(event):
            return {"error": {key: event.get(key) for key in ("message", "code", "param")}}
        return event

    def _item_for(self, kind: str, ids: list[object], output_index: object) -> _OutputItem:
        """The item that an event is about. Servers leave out the ids or the index, or vary them."""
        of_kind = [item for item in reversed(self._items) if item.kind == kind]
        for item in of_kind:
            if any(one is not None and one in item.ids for one in ids):
                return item
        for item in of_kind:
            if output_index is None or output_index == item.output_index:
                return item
        return self._new_item(kind, ids, output_index)

    def _new_item(self, kind: str, ids: list[object], output_index: object) -> _OutputItem:
        self._items.append(_OutputItem(kind, ids, output_index))
        return self._items[-1]

    def _text_delta(self, event: Json, event_type: str) -> Json:
        kind, key = _TEXT_DELTAS[event_type]
        text = event.get("delta")
        if not text:
            return {}
        item = self._item_for(kind, [event.get("item_id")], event.get("output_index"))
        if kind == "reasoning" and item.source not in (None, event_type):
            return {}  # The reasoning and its summary say the same.
        item.source = event_type
        if event.get("summary_index", 0) != item.summary_index:
            item.summary_index = event.get("summary_index", 0)
            text = f"\n\n{text}"
        return {key: text}

    def _call_delta(self, event: Json, event_type: str) -> Json:
        if not event.get("delta"):
            return {}
        kind = _CALL_DELTAS[event_type]
        item = self._item_for(kind, [event.get("item_id")], event.get("output_index"))
        item.source = event_type
        return self._call_part(item, {}, event["delta"])

    def _item_event(self, event: Json, *, is_done: bool) -> Json:
        given = object_at(event, "item")
        find = self._item_for if is_done else self._new_item
        item = find(str(given.get("type")), _ids(given), event.get("output_index"))
        if is_done:
            return self._rest_of(item, given)
        return self._call_part(item, given, "") if item.kind in _CALLS else {}

    def _rest_of(self, item: _OutputItem, given: Json) -> Json:
        """What a finished item holds, unless its deltas have said it."""
        if item.source is not None:
            return {}
        item.source = "item"
        if item.kind == "message":
            parts = objects_at(given, "content")
            return merged([{"content": p.get("text"), "refusal": p.get("refusal")} for p in parts])
        if item.kind == "reasoning":
            parts = objects_at(given, "content") or objects_at(given, "summary")
            return merged([{"reasoning": "\n\n".join(str(p.get("text") or "") for p in parts)}])
        if item.kind not in _CALLS:
            return {}
        key = "input" if item.kind == "custom_tool_call" else "arguments"
        arguments = given.get(BUILT_IN_CALLS.get(item.kind, key))
        if item.kind in BUILT_IN_CALLS and not isinstance(arguments, str):
            arguments = json.dumps(arguments or {}, ensure_ascii=False)
        return self._call_part(item, given, arguments)

    def _call_part(self, item: _OutputItem, given: Json, arguments: object) -> Json:
        call_id = None
        name = None
        if item.call_index is None:
            item.call_index = self._calls_read
            self._calls_read += 1
            call_id = given.get("call_id") or given.get("id")
            name = given.get("name")
            if item.kind in BUILT_IN_CALLS:
                name = item.kind.removesuffix("_call")
            elif isinstance(name, str):
                name = flat_name(given.get("namespace"), name)
        if item.kind != "custom_tool_call":
            return call_delta(item.call_index, arguments, call_id, name)
        custom = {"name": name, "input": arguments}
        return {"tool_calls": [{"index": item.call_index, "id": call_id, "custom": custom}]}

    def _response(self, response: Json, key: str) -> Json:
        """A whole response, or the copy with which a stream ends."""
        streamed_kinds = {item.kind for item in self._items if item.source or item.kind in _CALLS}
        said = []
        parts = []
        for index, given in enumerate(objects_at(response, "output")):
            kind = str(given.get("type"))
            if kind not in streamed_kinds:
                said.append(self._rest_of(self._new_item(kind, _ids(given), index), given))
                parts += objects_at(given, "content")
        whole = merged(said)
        if key == "message":
            whole["role"] = "assistant"
        choice = {"index": 0, key: whole, "finish_reason": self._finish_reason(response)}
        chunk = {**_head(response), "error": response.get("error"), **_usage(response)}
        if any(item.kind not in ("message", *_CALLS) for item in self._items):
            chunk[HIDES_OUTPUT] = True  # A summary of reasoning, or a tool that the server ran.
        if response.get("status") == "failed":
            chunk["error"] = chunk["error"] or "The response failed"
            if not any(said):
                return chunk
        return _with_logprobs(chunk | {"choices": [choice]}, parts)

    def _finish_reason(self, response: Json) -> str | None:
        status = response.get("status")
        if status == "incomplete":
            reason = object_at(response, "incomplete_details").get("reason")
            return "content_filter" if reason == "content_filter" else "length"
        if status in ("failed", "cancelled", "queued", "in_progress"):
            return None
        return "tool_calls" if self._calls_read else "stop"


def _is_error_event(event: Json) -> bool:
    return event.get("type") == "error" and "message" in event and not event.get("error")


def _ids(item: Json) -> list[object]:
    return [item.get("id"), item.get("call_id")]


def _head(response: Json) -> Json:
    created = response.get("created_at")
    if isinstance(created, float) and created.is_integer():
        created = int(created)
    return {"id": response.get("id"), "created": created, "model": response.get("model")}


def _with_logprobs(chunk: Json, owners: list[Json]) -> Json:
    tokens = [token for owner in owners for token in objects_at(owner, "logprobs")]
    if tokens and chunk:
        chunk["choices"][0]["logprobs"] = {"content": tokens}
    return chunk


def _usage(response: Json) -> Json:
    given = object_at(response, "usage")
    counts = counts_in(given)
    if not counts:
        return {}
    prompt = counts.get("input_tokens", 0)
    generated = counts.get("output_tokens", 0)
    usage: Json = {
        "prompt_tokens": prompt,
        "completion_tokens": generated,
        "total_tokens": counts.get("total_tokens", prompt + generated),
    }
    cache = object_at(given, "input_tokens_details")
    details = {
        "cached_tokens": cache.get("cached_tokens"),
        "created_cache_tokens": cache.get("cache_write_tokens"),
    }
    if counts_in(details):
        usage["prompt_tokens_details"] = counts_in(details)
    reasoning = counts_in(object_at(given, "output_tokens_details")).get("reasoning_tokens")
    if reasoning is not None:
        usage["completion_tokens_details"] = {"reasoning_tokens": reasoning}
    return {"usage": usage}
