"""The request for a chat's next turn."""

from workbench.core.values import Json
from workbench.protocol.response import Message


def with_reply(request: Json, reply: Message) -> Json:
    """The reply is followed by an empty result for each of its calls, or else by an empty user message."""
    messages = list(request["messages"])
    answer = {key: value for key, value in reply.model_dump(exclude={"reasoning"}).items() if value}
    if request.get("continue_final_message") and isinstance(messages[-1].get("content"), str):
        begun = messages.pop()
        answer = {**begun, **answer, "content": begun["content"] + (reply.content or "")}
    results = [
        {"role": "tool", "tool_call_id": call.id, "content": ""} for call in reply.tool_calls
    ]
    kept = {key: value for key, value in request.items() if key != "continue_final_message"}
    return {
        **kept,
        "messages": [*messages, answer, *(results or [{"role": "user", "content": ""}])],
    }
