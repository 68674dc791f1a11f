"""The requests on which engines are compared: lint's own, and some that reach more lines."""

from collections.abc import Iterator

from workbench.core.values import Json
from workbench.templates.capabilities import probe
from workbench.templates.conversations import OBJECT_ARGUMENTS, Conversation
from workbench.templates.prober import Prober
from workbench.templates.support import TriedConversation

_VALUES: Json = {
    "port": 'L\'Île "Noire"\n<quay>',
    "days": 2,
    "depth": 1.5,
    "is_high": True,
    "note": None,
    "boats": ["Ada", "Bo"],
    "window": {"start": "06:00", "end": "09:00"},
}


def engine_conversations(all_tried: list[TriedConversation], renderer: str) -> list[Conversation]:
    """The conversations that reach the template whole in a renderer, and variants of them."""
    sound = []
    for tried in all_tried:
        render = tried.renders.get(renderer)
        if render and all(loss.code == "dropped-schema-field" for loss in render.losses):
            sound.append(tried)
    return [
        *(tried.conversation for tried in sound),
        *(variant for tried in sound for variant in _variants(tried)),
    ]


def _variants(tried: TriedConversation) -> Iterator[Conversation]:
    program = tried.template.program(tools=False)
    request = tried.conversation.request
    if tried.conversation.title == "a second turn":
        user, answer, _ = request["messages"]
        texts = {
            "an answer that begins with reasoning": "<think>\nHmm.\n</think>\n\nAt six.",
            "spaces, quotes and other scripts": ' \n It\'s <b>潮</b> & "tide" \\ 🌊 \n',
        }
        for title, text in texts.items():
            messages = [user, _with_text(answer, text), _with_text(user, text)]
            yield Conversation(title, {**request, "messages": messages})
        for switch in probe(program).reasoning_switches:
            for value in _values_of(switch):
                variables = {**request.get("chat_template_kwargs", {}), switch: value}
                changed = {**request, "chat_template_kwargs": variables}
                yield Conversation(f"{switch} set to {value}", changed)
    if tried.conversation.shape == OBJECT_ARGUMENTS:
        user, reply, result = request["messages"]
        (call,) = reply["tool_calls"]
        call = {**call, "function": {**call["function"], "arguments": _VALUES}}
        messages = [user, {**reply, "tool_calls": [call]}, result]
        yield Conversation("arguments of every type", {**request, "messages": messages})
        field = Prober(program).reasoning_field
        if field is not None:
            messages = [user, {**reply, field: "Let me look."}, result]
            yield Conversation("reasoning before a call", {**request, "messages": messages})


def _values_of(switch: str) -> tuple[object, ...]:
    if "effort" in switch:
        return ("low", "high")
    if "budget" in switch:
        return (0, 512)
    return (True, False)


def _with_text(message: Json, text: str) -> Json:
    if isinstance(message["content"], str):
        return {**message, "content": text}
    return {**message, "content": [{"type": "text", "text": text}]}
