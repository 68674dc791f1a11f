"""The conversations on which a template is linted.

Each changes one thing and spells the rest as the template likes it, so that one cause gives one
finding.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from workbench.core.values import Json
from workbench.templates.capabilities import Capabilities, probe
from workbench.templates.engine.program import Program
from workbench.templates.prober import OTHER_SHORT_ID, SHORT_ID, TOOL, Prober

FULL_SCHEMA = "a full schema"
DEVELOPER_ROLE = "developer role"
NULL_CONTENT = "null content"
OBJECT_ARGUMENTS = "arguments as an object"

_ESCAPABLE_TEXT = "Get the tide (潮, marée) if depth < 5."
_FULL_PARAMETERS: Json = {
    "type": "object",
    "properties": {
        "port": {"type": "string", "description": "Where.", "enum": ["Brest", "Cork"]},
        "type": {"type": "string", "description": "High or low."},
        "description": {"type": "string", "description": "A note for the log."},
        "days": {"type": "integer", "description": "How many.", "minimum": 1, "default": 2},
        "boats": {"type": "array", "description": "For whom.", "items": {"type": "string"}},
        "window": {
            "type": "object",
            "description": "When.",
            "properties": {"start": {"type": "string", "description": "The first hour."}},
        },
    },
    "required": ["port"],
}


class Conversation(NamedTuple):
    """A request, with a title that can follow 'With'. Requests share their messages.

    `shape` names its row in the table of capabilities, if it has one. A "spelling" says what
    another conversation says, in a form that servers may convert. What is "unclaimed" uses a field
    that the template never reads. What is "unserved" no server would give the template as it is.
    """

    title: str
    request: Json
    shape: str | None = None
    kind: Literal["usual", "spelling", "unclaimed", "unserved"] = "usual"


def conversations(program: Program, *, with_tools: bool) -> Iterator[Conversation]:
    """The conversations that suit a template. The first is a plain chat."""
    prober = Prober(program)
    capabilities = probe(program)
    user = prober.message("user")
    assistant = prober.message("assistant")
    system = prober.message("system")
    yield Conversation("a plain chat", _chat(user), "plain chat")
    yield Conversation("a second turn", _chat(user, assistant, user))
    example = _chat(user, assistant, add_generation_prompt=False)
    yield Conversation("a training example", example, kind="unserved")
    yield Conversation("a system message", _chat(system, user), "system message")
    if capabilities.system_role:
        later = _chat(user, assistant, system, user)
        yield Conversation("a later system message", later, "later system message")
    developer = _chat({**system, "role": "developer"}, user)
    yield Conversation("a developer message", developer, DEVELOPER_ROLE, "spelling")
    yield from _with_content_forms(prober, capabilities)
    if capabilities.reasoning:
        thinking = {**assistant, prober.reasoning_field or "": "Let me think."}
        yield Conversation("reasoning in an earlier turn", _chat(user, thinking, user))
    if capabilities.images:
        image = {"type": capabilities.media["image"]}
        parts = [{"type": "text", "text": "Old:"}, image, {"type": "text", "text": "New:"}, image]
        mixed = _chat({"role": "user", "content": parts})
        yield Conversation("text between images", mixed, "text between images", "unserved")
    if with_tools:
        yield from _with_tools(prober, capabilities)
        yield from _with_calls(prober, capabilities)


def _chat(*messages: Json, **options: object) -> Json:
    return {"messages": list(messages), **options}


def _with_content_forms(prober: Prober, capabilities: Capabilities) -> Iterator[Conversation]:
    as_string = _chat(prober.message("user", "string"))
    yield Conversation("content as a string", as_string, "content as a string", "spelling")
    as_parts = _chat(prober.message("user", "parts"))
    yield Conversation("content as a list of parts", as_parts, "user's text as parts", "spelling")
    user = prober.message("user")
    if capabilities.system_role:
        request = _chat(prober.message("system", "parts"), user)
        yield Conversation("a system message of parts", request, "system text as parts", "spelling")
    request = _chat(user, prober.message("assistant", "parts"), user)
    yield Conversation("an answer of parts", request, "answer as parts", "spelling")


def _with_tools(prober: Prober, capabilities: Capabilities) -> Iterator[Conversation]:
    user = prober.message("user")
    escapable = {**TOOL, "function": {**TOOL["function"], "description": _ESCAPABLE_TEXT}}
    request = _chat(user, tools=[escapable])
    is_claimed = capabilities.tools or "tools" in prober.program.variables
    yield Conversation("a tool", request, "tools", "usual" if is_claimed else "unclaimed")
    if capabilities.tools:
        full = {**TOOL, "function": {**TOOL["function"], "parameters": _FULL_PARAMETERS}}
        request = _chat(user, tools=[prober.tool(full)])
        yield Conversation("a tool that has a full schema", request, FULL_SCHEMA)


def _with_calls(prober: Prober, capabilities: Capabilities) -> Iterator[Conversation]:
    ids = [SHORT_ID, OTHER_SHORT_ID]
    if capabilities.call_ids == "name":
        ids = ["functions.get_tide:0", "functions.get_tide:1"]
    options = {"tools": [prober.tool(TOOL)]} if capabilities.tools else {}
    user = prober.message("user")
    answer = prober.message("assistant")
    form = prober.argument_form
    call = prober.call_message(form, ids[0])
    result = prober.result_message(ids[0])

    def chat(*replies: Json) -> Json:
        return _chat(user, *replies, **options)

    is_claimed = capabilities.tool_calls or "tool_calls" in prober.program.source
    title = "a call and its result"
    yield Conversation(title, chat(call, result), "calls", "usual" if is_claimed else "unclaimed")
    if not capabilities.tool_calls:
        return
    yield Conversation("an answer after a result", chat(call, result, answer, user))
    request = chat(prober.call_message("string", ids[0]), result)
    title = "arguments as JSON text, as OpenAI's clients send them"
    yield Conversation(title, request, "arguments as JSON text", "spelling")
    request = chat(prober.call_message("object", ids[0]), result)
    yield Conversation("arguments as an object", request, OBJECT_ARGUMENTS, "spelling")
    request = chat(prober.call_message(form, ids[0], has_content=False), result)
    yield Conversation("null content beside a call", request, NULL_CONTENT, "spelling")
    if capabilities.tool_results:
        request = chat(call, prober.result_message(ids[0], "parts"))
        yield Conversation("a result of parts", request, "result as parts", "spelling")
    request = chat({**call, "content": answer["content"]}, result)
    yield Conversation("text beside a call", request, "text beside a call")
    other = prober.call_message(form, ids[1], port="Cork")
    both = {**call, "tool_calls": call["tool_calls"] + other["tool_calls"]}
    request = chat(both, *map(prober.result_message, ids))
    yield Conversation("two calls in one message", request, "parallel calls")
