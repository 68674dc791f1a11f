"""The conversations on which a template is linted.

Each changes one thing and spells the rest as the template likes it, so that one cause gives one
finding.
"""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.values import Json
from workbench.templates.capabilities import Capabilities, probe
from workbench.templates.engine.program import Program
from workbench.templates.prober import OTHER_SHORT_ID, SHORT_ID, TOOL, Prober

_ESCAPABLE_TEXT = "Get the tide (潮, marée) if depth < 5."


class Conversation(NamedTuple):
    """A request, with a title that can follow 'With'. Requests share their messages."""

    title: str
    request: Json


def conversations(program: Program, *, with_tools: bool) -> Iterator[Conversation]:
    """The conversations that suit a template. The first is a plain chat."""
    prober = Prober(program)
    capabilities = probe(program)
    user = prober.message("user")
    assistant = prober.message("assistant")
    system = prober.message("system")
    yield _chat("a plain chat", [user])
    yield _chat("a second turn", [user, assistant, user])
    yield _chat("a training example", [user, assistant], add_generation_prompt=False)
    yield _chat("a system message", [system, user])
    if capabilities.system_role:
        yield _chat("a later system message", [user, assistant, system, user])
    yield _chat("a developer message", [{**system, "role": "developer"}, user])
    yield _chat("content as a string", [prober.message("user", "string")])
    yield _chat("content as a list of parts", [prober.message("user", "parts")])
    if capabilities.reasoning:
        thinking = {**assistant, prober.reasoning_field or "": "Let me think."}
        yield _chat("reasoning in an earlier turn", [user, thinking, user])
    if capabilities.images:
        image = {"type": capabilities.media["image"]}
        parts = [{"type": "text", "text": "Old:"}, image, {"type": "text", "text": "New:"}, image]
        yield _chat("text between images", [{"role": "user", "content": parts}])
    if with_tools:
        function = {**TOOL["function"], "description": _ESCAPABLE_TEXT}
        yield _chat("a tool", [user], tools=[{**TOOL, "function": function}])
        if capabilities.tool_calls:
            yield from _with_calls(prober, capabilities)


def _chat(title: str, messages: list[Json], **options: object) -> Conversation:
    return Conversation(title, {"messages": messages, **options})


def _with_calls(prober: Prober, capabilities: Capabilities) -> Iterator[Conversation]:
    ids = [SHORT_ID, OTHER_SHORT_ID]
    if capabilities.call_ids == "name":
        ids = ["functions.get_tide:0", "functions.get_tide:1"]
    form = prober.argument_form
    call = prober.call_message(form, ids[0])
    as_text = prober.call_message("string", ids[0])
    replies = {
        "a call and its result": call,
        "arguments as JSON text, as OpenAI's clients send them": as_text,
        "arguments as an object": prober.call_message("object", ids[0]),
        "null content beside a call": prober.call_message(form, ids[0], has_content=False),
        "text beside a call": {**call, "content": prober.message("assistant")["content"]},
        "two calls in one message": prober.call_message(form, *ids),
    }
    for title, reply in replies.items():
        messages = [prober.message("user"), reply, prober.result_message(ids[0])]
        if capabilities.tools:
            yield _chat(title, messages, tools=[prober.tool(TOOL)])
        else:
            yield _chat(title, messages)
