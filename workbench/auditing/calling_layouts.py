"""The layouts of two function-calling datasets, glaive's and xLAM's, as messages and tools."""

import json
import re
from collections.abc import Iterable

from workbench.auditing.json_rows import decode_json
from workbench.core.errors import RequestError
from workbench.core.values import Json

_GLAIVE_ROLES = {"USER": "user", "ASSISTANT": "assistant", "FUNCTION RESPONSE": "tool"}
_GLAIVE_TURN = re.compile(
    r"(?:^|(?<=<\|endoftext\|>) *)(USER|ASSISTANT|FUNCTION RESPONSE):", re.MULTILINE
)
_GLAIVE_END = "<|endoftext|>"
_GLAIVE_CALL = "<functioncall>"
# Its arguments are JSON between single quotes, in which an apostrophe may or may not be escaped.
_QUOTED_ARGUMENTS = re.compile(r"""("arguments"\s*:\s*)'(.*)'(\s*\})\Z""", re.DOTALL)
_FUNCTION_START = re.compile(r'\{\s*"name"\s*:')

_JSON_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "list": "array",
    "tuple": "array",
    "set": "array",
    "dict": "object",
}
_TYPE_NAME = re.compile(r"\s*(\w+)")


def calling(functions: Iterable[object], content: str = "") -> Json:
    """An assistant's message that calls functions, each given as its name and arguments."""
    calls = [{"type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": content, "tool_calls": calls}


def is_glaive(chat: str) -> bool:
    """Whether a text begins as glaive's transcripts do, with a speaker's name."""
    return _GLAIVE_TURN.match(chat.lstrip()) is not None


def glaive(system: object, chat: str) -> tuple[list[Json], list[Json]]:
    """A transcript's messages, and the tools that its system text lists."""
    instructions, tools = _glaive_system(str(system or ""))
    messages = [{"role": "system", "content": instructions}] if instructions else []
    _, *pieces = _GLAIVE_TURN.split(chat.lstrip())
    for speaker, words in zip(pieces[::2], pieces[1::2], strict=True):
        content = words.strip().removesuffix(_GLAIVE_END).strip()
        if speaker == "ASSISTANT" and _GLAIVE_CALL in content:
            before, *calls = content.split(_GLAIVE_CALL)
            messages.append(calling(map(_glaive_call, calls), before.strip()))
        else:
            messages.append({"role": _GLAIVE_ROLES[speaker], "content": content})
    return messages, tools


def xlam(row: Json) -> tuple[list[Json], list[Json]]:
    """A query with the calls that answer it, and its tools with JSON schemas."""
    answers = row["answers"]
    if isinstance(answers, str):
        answers = decode_json(answers, "answers")
    tools = row["tools"] or []
    for name, value in (("answers", answers), ("tools", tools)):
        if not isinstance(value, list) or not all(isinstance(item, dict) for item in value):
            raise RequestError(f"{name} is no list of objects. Repair it.", path=name)
    messages = [{"role": "user", "content": row["query"]}, calling(answers)]
    return messages, [_xlam_tool(tool) for tool in tools]


def _glaive_system(text: str) -> tuple[str, list[Json]]:
    """The system text without its functions, and those functions as tools."""
    rest = text.strip().removeprefix("SYSTEM:")
    tools = []
    while found := _FUNCTION_START.search(rest):
        try:
            function, end = json.JSONDecoder().raw_decode(rest, found.start())
        except (ValueError, RecursionError) as error:
            message = "A function in system is broken JSON. Repair or remove it."
            raise RequestError(message, path="system") from error
        tools.append({"type": "function", "function": function})
        rest = rest[: found.start()] + rest[end:]
    if tools:
        rest = rest.rstrip().removesuffix("-")
    return rest.strip(), tools


def _glaive_call(text: str) -> object:
    unquoted = _QUOTED_ARGUMENTS.sub(
        lambda match: match[1] + match[2].replace("\\'", "'") + match[3], text.strip()
    )
    return decode_json(unquoted, f"A {_GLAIVE_CALL} in chat")


def _xlam_tool(tool: Json) -> Json:
    """A tool whose parameters are a table of Python's types, with a JSON schema for them."""
    if "function" in tool:
        return tool
    parameters = tool.get("parameters") or {}
    if isinstance(parameters, dict) and all(isinstance(one, dict) for one in parameters.values()):
        schema = {
            "type": "object",
            "properties": {name: _xlam_property(one) for name, one in parameters.items()},
            "required": [name for name, one in parameters.items() if _is_required(one)],
        }
        tool = {**tool, "parameters": schema}
    return {"type": "function", "function": tool}


def _xlam_property(parameter: Json) -> Json:
    """A parameter's schema. A type that JSON has no word for, such as a union, allows any value."""
    schema = {key: value for key, value in parameter.items() if key != "type"}
    named = _TYPE_NAME.match(str(parameter.get("type", "")))
    name = named[1].lower() if named else ""
    json_type = _JSON_TYPES.get(name, name)
    if json_type in _JSON_TYPES.values():
        return {"type": json_type, **schema}
    return schema


def _is_required(parameter: Json) -> bool:
    return "default" not in parameter and "optional" not in str(parameter.get("type")).lower()
