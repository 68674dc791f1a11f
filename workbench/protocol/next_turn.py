"""The request for a chat's next turn."""

import json
from collections.abc import Callable
from contextlib import suppress

from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.protocol.response import Message

Appender = Callable[[Json, Message], Json]


def with_reply(request: Json, reply: Message) -> Json:
    """The request with the reply added, and then blank messages for the user to fill in.

    Those are a result for each of the reply's calls, or else one user message.
    """
    messages = list(request["messages"])
    fields = reply.model_dump(exclude={"reasoning"})
    answer = {key: value for key, value in fields.items() if value}
    if request.get("continue_final_message") and isinstance(messages[-1].get("content"), str):
        begun = messages.pop()
        whole_content = begun["content"] + (reply.content or "")
        answer = {**begun, **answer, "content": whole_content}
    messages.append(answer)
    for call in reply.tool_calls:
        messages.append({"role": "tool", "tool_call_id": call.id, "content": ""})
    if not reply.tool_calls:
        messages.append({"role": "user", "content": ""})
    next_request = {**request, "messages": messages}
    next_request.pop("continue_final_message", None)
    return next_request


def _with_anthropic_reply(request: Json, reply: Message) -> Json:
    messages = list(request["messages"])
    text = reply.content or ""
    blocks: list[Json] = []
    if messages[-1]["role"] == "assistant" and isinstance(messages[-1]["content"], str):
        text = messages.pop()["content"] + text  # The reply went on with it.
    if text:
        blocks.append({"type": "text", "text": text})
    results = []
    for call in reply.tool_calls:
        arguments: object = call.function.arguments
        with suppress(ValueError):
            arguments = json.loads(call.function.arguments)
        name = call.function.name
        blocks.append({"type": "tool_use", "id": call.id, "name": name, "input": arguments})
        results.append({"type": "tool_result", "tool_use_id": call.id, "content": ""})
    messages.append({"role": "assistant", "content": blocks})
    messages.append({"role": "user", "content": results or ""})
    return {**request, "messages": messages}


def _with_responses_reply(request: Json, reply: Message) -> Json:
    given = request.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else list(given)
    if reply.content:
        items.append({"role": "assistant", "content": reply.content})
    for call in reply.tool_calls:
        function = {"name": call.function.name, "arguments": call.function.arguments}
        items.append({"type": "function_call", "call_id": call.id, **function})
    for call in reply.tool_calls:
        items.append({"type": "function_call_output", "call_id": call.id, "output": ""})
    if not reply.tool_calls:
        items.append({"role": "user", "content": ""})
    return {**request, "input": items}


def _with_completion(request: Json, reply: Message) -> Json:
    if not isinstance(request["prompt"], str):
        raise WorkbenchError("A reply can be appended only to a prompt that is one text.")
    return {**request, "prompt": request["prompt"] + (reply.content or "")}


APPENDERS: dict[str, Appender] = {
    "anthropic": _with_anthropic_reply,
    "responses": _with_responses_reply,
    "completions": _with_completion,
}
"""What does the work of `with_reply` for a request in another protocol, by the protocol's name."""
