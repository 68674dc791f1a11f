"""The request for a chat's next turn."""

from workbench.core.values import Json
from workbench.protocol.response import Message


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
