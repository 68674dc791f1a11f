"""A round trip that owes nothing to the one inside `find_format`."""

import random

import workbench as wb
from tests.support import assistant, call, calls_of, tool, user

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
VALUES = {
    "code": "  x = \"é\" < 1\nprint('\\n')\n",
    "count": 3,
    "ref": "0042",
    "on": True,
    "ratio": 0.25,
    "stops": ["a", "b"],
    "when": {"day": 1, "note": "7"},
}
_WHEN = {"day": {"type": "integer"}, "note": {"type": "string"}}
TOOLS = [
    tool(
        "shell.run",
        code="string",
        count="integer",
        ref="string",
        on="boolean",
        ratio="number",
        stops={"type": "array", "items": {"type": "string"}},
        when={"type": "object", "properties": _WHEN},
    ),
    tool("ping"),
]
for each in TOOLS:
    each["function"]["parameters"].pop("required", None)
CALLS = [("shell.run", VALUES), ("ping", {}), ("shell.run", {"count": 1})]


def output_for(template, message, stop):
    """What a model would write: the rest of the chat after its generation prompt."""
    options = {"tools": TOOLS, "chat_template_kwargs": TOKENS}
    prompt = wb.render({"messages": [user("Go.")], **options}, template).text
    chat = {"messages": [user("Go."), message], "add_generation_prompt": False, **options}
    text = wb.render(chat, template).text
    assert text.startswith(prompt)
    return text[len(prompt) :].rstrip().removesuffix(stop)


def message_with(calls, content="", reasoning=None):
    message = assistant(content)
    if calls:
        message["tool_calls"] = [call(*each, f"call{n:05}") for n, each in enumerate(calls)]
    if reasoning:
        message["reasoning_content"] = reasoning
    return message


def assert_reads_back(found, output, calls, content="", reasoning=None, *, thinking=None):
    chance = random.Random(output)
    cuts = sorted(chance.sample(range(len(output)), len(output) // 3))
    pieces = [output[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    for chunks in ([output], list(output), pieces):
        parse = wb.parse(chunks, found, tools=TOOLS, thinking=thinking)
        assert calls_of(parse.message) == calls, output
        assert (parse.message.content or "").strip() == content, output
        assert (parse.message.reasoning or "").strip() == (reasoning or ""), output
        assert [finding.message for finding in parse.findings] == [], output
