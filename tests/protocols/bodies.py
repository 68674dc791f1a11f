"""Requests in Anthropic's protocol and the Responses API, and the same chats in OpenAI's form."""

import base64
from typing import NamedTuple

from tests.pictures import circle, encoded

PICTURE = base64.b64encode(encoded(circle("red"))).decode()
PICTURE_URL = f"data:image/png;base64,{PICTURE}"
CACHED = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}, "required": ["port"]}
TIDE = {"name": "get_tide", "description": "The tide in a port."}
WIND = {"name": "get_wind", "description": "Le vent à un port."}
ASK = {"role": "user", "content": "When is high tide in Brest?"}
THANKS = {"role": "user", "content": "Thanks!"}
ANSWER = {"role": "assistant", "content": "At six."}
SYSTEM = {"role": "system", "content": "Be brief."}
TEMPLATE = """\
{%- if tools %}{{ 'Tools: ' ~ tools | tojson ~ '\\n' }}{% endif %}
{%- for m in messages %}
  {%- if m.role == 'system' and not loop.first %}{{ raise_exception('System first.') }}{% endif %}
  {{- '<|im_start|>' ~ m.role ~ '\\n' }}
  {%- if m.reasoning_content %}{{ '<think>' ~ m.reasoning_content ~ '</think>' }}{% endif %}
  {%- if m.content is string %}{{ m.content }}
  {%- else %}
    {%- for part in m.content or [] %}
      {%- if part.type == 'image' %}<image>{% else %}{{ part.text }}{% endif %}
      {%- if not loop.last %}{{ '\\n' }}{% endif %}
    {%- endfor %}
  {%- endif %}
  {%- for call in m.tool_calls or [] %}
    {{- '<call>' ~ call.function.name ~ call.function.arguments | tojson ~ '</call>' }}
  {%- endfor %}
  {{- '<end_of_utterance>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}
  {%- if enable_thinking is defined %}{{ '<think>' if enable_thinking else '<think></think>' }}
  {%- endif %}
{%- endif %}"""
"""It has what granite's lacks: reasoning and its switch, images, and system text only first."""


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


def user(*parts):
    return {"role": "user", "content": list(parts)}


def assistant(*parts):
    return {"role": "assistant", "content": list(parts)}


def chat_tool(named, **more):
    return {"type": "function", "function": {**named, "parameters": SCHEMA, **more}}


def chat_calls(*calls, **more):
    """An assistant's message, with a call of get_tide for each pair of an id and a port."""
    made = [
        {
            "id": call_id,
            "type": "function",
            "function": {"name": "get_tide", "arguments": f'{{"port": "{port}"}}'},
        }
        for call_id, port in calls
    ]
    return {"role": "assistant", "tool_calls": made, **more}


def chat_result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def anthropic_tool(named, **more):
    return {**named, "input_schema": SCHEMA, **more}


def tool_use(call_id, port):
    return {"type": "tool_use", "id": call_id, "name": "get_tide", "input": {"port": port}}


def tool_result(call_id, content, **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": content, **more}


def thinking(words):
    return {"type": "thinking", "thinking": words, "signature": "c2ln"}


def responses_tool(named, **more):
    return {"type": "function", **named, "parameters": SCHEMA, **more}


def function_call(call_id, port):
    arguments = f'{{"port": "{port}"}}'
    return {"type": "function_call", "call_id": call_id, "name": "get_tide", "arguments": arguments}


def call_output(call_id, output):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


def reasoning(*thoughts, **more):
    content = [text(thought, "reasoning_text") for thought in thoughts]
    return {"type": "reasoning", "id": "rs_1", "summary": [], "content": content, **more}


def said(*words, **more):
    content = [text(one, "output_text", annotations=[]) for one in words]
    item = {"type": "message", "id": "msg_1", "status": "completed", "role": "assistant"}
    return item | {"content": content, **more}


class SameChat(NamedTuple):
    openai_chat: dict
    anthropic: dict
    responses: dict


def _with_tools(chat, anthropic, responses, *choices):
    """A conversation with both tools. `choices` are more fields, for each protocol."""
    more = choices or ({}, {}, {})
    return SameChat(
        {"messages": chat, "tools": [chat_tool(TIDE), chat_tool(WIND)], **more[0]},
        {"messages": anthropic, "tools": [anthropic_tool(TIDE), anthropic_tool(WIND)], **more[1]},
        {"input": responses, "tools": [responses_tool(TIDE), responses_tool(WIND)], **more[2]},
    )


def _choosing(*choices):
    return _with_tools([ASK], [ASK], [ASK], *({"tool_choice": choice} for choice in choices))


def _with_result(chat, anthropic, responses):
    return _with_tools(
        [ASK, chat_calls(("a", "Brest")), chat_result("a", chat)],
        [ASK, assistant(tool_use("a", "Brest")), user(anthropic)],
        [ASK, function_call("a", "Brest"), call_output("a", responses)],
    )


SAME_CHATS = {
    "a question": SameChat({"messages": [ASK]}, {"messages": [ASK]}, {"input": ASK["content"]}),
    "system text": SameChat(
        {"messages": [SYSTEM, ASK]},
        {"system": "Be brief.", "messages": [ASK]},
        {"instructions": "Be brief.", "input": [ASK]},
    ),
    "system blocks with a breakpoint": SameChat(
        {"messages": [SYSTEM, ASK]},
        {"system": [text("Be "), text("brief.", **CACHED)], "messages": [ASK], **CACHED},
        {"input": [{"role": "system", "content": [text("Be brief.", "input_text")]}, ASK]},
    ),
    "a billing header": SameChat(
        {"messages": [SYSTEM, ASK]},
        {
            "system": [text("x-anthropic-billing-header: cch=1f;"), text("Be brief.")],
            "messages": [ASK],
        },
        {"input": [{**SYSTEM, "role": "developer"}, ASK]},
    ),
    "instructions and a developer": SameChat(
        {"messages": [SYSTEM, {"role": "developer", "content": "No emoji."}, ASK]},
        {"system": "Be brief.\n\nNo emoji.", "messages": [ASK]},
        {
            "instructions": "Be brief.",
            "input": [{"role": "developer", "content": "No emoji."}, ASK],
        },
    ),
    "system text in mid-chat": SameChat(
        {"messages": [ASK, ANSWER, SYSTEM, THANKS]},
        {"messages": [ASK, ANSWER, SYSTEM, THANKS]},
        {"input": [ASK, ANSWER, SYSTEM, THANKS]},
    ),
    "three turns": SameChat(
        {"messages": [ASK, ANSWER, THANKS]},
        {"messages": [ASK, assistant(text("At six.")), user(text("Thanks!", **CACHED))]},
        {"input": [ASK, said("At six."), user(text("Thanks!", "input_text"))]},
    ),
    "two parts": SameChat(
        {"messages": [user(text("Où ?"), text("潮 🌊"))]},
        {"messages": [user(text("Où ?"), text("潮 🌊"))]},
        {"input": [user(text("Où ?", "input_text"), text("潮 🌊", "input_text"))]},
    ),
    "tools": _with_tools([ASK], [ASK], [ASK]),
    "a strict tool": SameChat(
        {"messages": [ASK], "tools": [chat_tool(TIDE, strict=True)]},
        {"messages": [ASK], "tools": [anthropic_tool(TIDE, strict=True, **CACHED)]},
        {"input": [ASK], "tools": [responses_tool(TIDE, strict=True)]},
    ),
    "any tool": _choosing("required", {"type": "any"}, "required"),
    "no tool": _choosing("none", {"type": "none"}, "none"),
    "a named tool": _choosing(
        {"type": "function", "function": {"name": "get_wind"}},
        {"type": "tool", "name": "get_wind", "disable_parallel_tool_use": True},
        {"type": "function", "name": "get_wind"},
    ),
    "a result": _with_result("06:12", tool_result("a", "06:12"), "06:12"),
    "an empty result": _with_result("", {"type": "tool_result", "tool_use_id": "a"}, ""),
    "a result in parts": _with_result(
        "06:12\n18:40",
        tool_result("a", [text("06:12"), text("18:40")], **CACHED),
        [text("06:12", "input_text"), text("18:40", "input_text")],
    ),
    "a failed call": _with_result("No port", tool_result("a", "No port", is_error=True), "No port"),
    "parallel calls beside text": _with_tools(
        [
            ASK,
            chat_calls(("a", "Brest"), ("b", "Sète"), content="I'll look."),
            chat_result("a", "06:12"),
            chat_result("b", "07:30"),
            THANKS,
        ],
        [
            ASK,
            assistant(text("I'll look."), tool_use("a", "Brest"), tool_use("b", "Sète")),
            user(tool_result("a", "06:12"), tool_result("b", "07:30"), text("Thanks!")),
        ],
        [
            ASK,
            said("I'll look."),
            function_call("a", "Brest"),
            function_call("b", "Sète"),
            call_output("a", "06:12"),
            call_output("b", "07:30"),
            THANKS,
        ],
    ),
    "reasoning before a call": _with_tools(
        [ASK, chat_calls(("a", "Brest"), reasoning="Look it up."), chat_result("a", "06:12")],
        [
            ASK,
            assistant(thinking("Look it up."), tool_use("a", "Brest")),
            user(tool_result("a", "06:12")),
        ],
        [ASK, reasoning("Look it up."), function_call("a", "Brest"), call_output("a", "06:12")],
    ),
    "hidden reasoning": SameChat(
        {"messages": [ASK, {**ANSWER, "reasoning": "Easy."}, THANKS]},
        {
            "messages": [
                ASK,
                assistant(
                    {"type": "redacted_thinking", "data": "b3BhcXVl"},
                    thinking("Easy."),
                    text("At six."),
                ),
                THANKS,
            ]
        },
        {"input": [ASK, reasoning(summary=[text("Easy.", "summary_text")]), ANSWER, THANKS]},
    ),
    "no thinking": SameChat(
        {"messages": [ASK], "reasoning_effort": "none"},
        {"messages": [ASK], "thinking": {"type": "disabled"}},
        {"input": [ASK], "reasoning": {"effort": "none"}},
    ),
    "much thinking": SameChat(
        {"messages": [ASK], "reasoning_effort": "high"},
        {"messages": [ASK], "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}},
        {"input": [ASK], "reasoning": {"effort": "high", "summary": "auto"}},
    ),
    "a schema for the answer": SameChat(
        {"messages": [ASK]},
        {
            "messages": [ASK],
            "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
            "stop_sequences": ["END"],
            "metadata": {"user_id": "u1"},
        },
        {
            "input": [ASK],
            "text": {"format": {"type": "json_schema", "name": "tide", "schema": SCHEMA}},
            "store": False,
        },
    ),
}

_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
_INPUT_IMAGE = {"type": "input_image", "image_url": PICTURE_URL, "detail": "auto"}
_CHAT_IMAGE = {"type": "image_url", "image_url": {"url": PICTURE_URL}}
IMAGE_CHATS = {
    "an image": SameChat(
        {"messages": [user(_CHAT_IMAGE, text("What is it?"))]},
        {"messages": [user(_IMAGE, text("What is it?"))]},
        {"input": [user(_INPUT_IMAGE, text("What is it?", "input_text"))]},
    ),
    "an image after a result": SameChat(
        {
            "messages": [
                ASK,
                chat_calls(("a", "Brest"), content="I'll look."),
                chat_result("a", "A chart"),
                user(_CHAT_IMAGE),
            ]
        },
        {
            "messages": [
                ASK,
                assistant(text("I'll look."), tool_use("a", "Brest")),
                user(tool_result("a", [text("A chart"), _IMAGE])),
            ]
        },
        {
            "input": [
                ASK,
                said("I'll look."),
                function_call("a", "Brest"),
                call_output("a", "A chart"),
                user(_INPUT_IMAGE),
            ]
        },
    ),
}

_LATE_TOOL = {"type": "tool_definition", "definition": anthropic_tool(WIND)}
_NO_TIDE = {"type": "tool_reference", "name": "get_tide"}
OWN_REQUESTS = {
    "a found tool": (
        "anthropic",
        {
            "tools": [anthropic_tool(TIDE), anthropic_tool(WIND, defer_loading=True)],
            "messages": [
                ASK,
                assistant(tool_use("a", "Brest")),
                user(tool_result("a", [{"type": "tool_reference", "tool_name": "get_wind"}])),
            ],
        },
    ),
    "tools that change": (
        "anthropic",
        {
            "tools": [anthropic_tool(TIDE)],
            "messages": [
                ASK,
                {
                    "role": "system",
                    "content": [
                        {"type": "tool_addition", "tool": _LATE_TOOL},
                        {"type": "tool_removal", "tool": _NO_TIDE},
                    ],
                },
            ],
        },
    ),
    "a schema with no type": (
        "anthropic",
        {"tools": [{**TIDE, "input_schema": {"properties": {}}}], "messages": [ASK]},
    ),
    "a custom tool": (
        "responses",
        {
            "tools": [{"type": "custom", "name": "run", "description": "Run Python."}],
            "input": [
                ASK,
                {"type": "custom_tool_call", "call_id": "a", "name": "run", "input": 'print("é")'},
                {"type": "custom_tool_call_output", "call_id": "a", "output": "é"},
            ],
        },
    ),
    "a namespace beside a built-in tool": (
        "responses",
        {
            "tools": [
                {"type": "web_search"},
                {
                    "type": "namespace",
                    "name": "sea",
                    "description": "The sea.",
                    "tools": [responses_tool(TIDE)],
                },
            ],
            "input": [
                ASK,
                {**function_call("a", "Brest"), "namespace": "sea"},
                call_output("a", "6"),
            ],
        },
    ),
    "a search for tools": (
        "responses",
        {
            "tools": [{"type": "tool_search", "execution": "client"}],
            "input": [
                ASK,
                {"type": "tool_search_call", "call_id": "a", "arguments": {"query": "tide"}},
                {"type": "tool_search_output", "call_id": "a", "tools": [responses_tool(TIDE)]},
            ],
        },
    ),
    "an unfinished answer": ("responses", {"input": [ASK, said("At", status="in_progress")]}),
}
"""What only one protocol can say, and vLLM converts as we do."""

_NOTES = {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "Six"}}
_PDF = {
    "type": "document",
    "source": {"type": "base64", "media_type": "application/pdf", "data": ""},
}
_GRAMMAR = {"type": "grammar", "syntax": "regex", "definition": r"\d+"}
_SHELL_CALL = {"type": "shell_call", "call_id": "a", "action": {"commands": ["date"]}}
_SHELL_OUTPUT = {"stdout": "Thu", "stderr": "", "outcome": {"type": "exit", "exit_code": 0}}
UNLIKE_VLLM = {
    "a prefill": ("anthropic", {"messages": [ASK, {**ANSWER, "content": "At"}]}, "messages[1]"),
    "a document": (
        "anthropic",
        {"messages": [user(_NOTES, text("When?"))]},
        "messages[0].content[0]",
    ),
    "a PDF": ("anthropic", {"messages": [user(_PDF, text("When?"))]}, "messages[0].content[0]"),
    "a document in a result": (
        "anthropic",
        {"messages": [ASK, assistant(tool_use("a", "Brest")), user(tool_result("a", [_NOTES]))]},
        "messages[2].content[0].content[0]",
    ),
    "a server's tool": (
        "anthropic",
        {"messages": [ASK], "tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        "tools[0]",
    ),
    "no description": (
        "anthropic",
        {"messages": [ASK], "tools": [{"name": "get_tide", "input_schema": SCHEMA}]},
        "tools[0]",
    ),
    "an answer in two parts": (
        "responses",
        {"input": [ASK, said("At six.", "Or so."), THANKS]},
        "input[1].content[1]",
    ),
    "encrypted reasoning": (
        "responses",
        {"input": [ASK, reasoning(encrypted_content="b3BhcXVl"), ANSWER, THANKS]},
        "input[1].encrypted_content",
    ),
    "a later developer": (
        "responses",
        {"input": [ASK, ANSWER, {**SYSTEM, "role": "developer"}, THANKS]},
        "input[2]",
    ),
    "a stored turn": (
        "responses",
        {"input": [call_output("a", "06:12")], "previous_response_id": "resp_1"},
        "previous_response_id",
    ),
    "a grammar": (
        "responses",
        {"input": [ASK], "tools": [{"type": "custom", **TIDE, "format": _GRAMMAR}]},
        "tools[0].format",
    ),
    "a shell": (
        "responses",
        {
            "input": [
                ASK,
                _SHELL_CALL,
                {"type": "shell_call_output", "call_id": "a", "output": [_SHELL_OUTPUT]},
            ]
        },
        "input[1]",
    ),
}
"""What vLLM refuses, or renders otherwise, with the path of the finding that says so."""
