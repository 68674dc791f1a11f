"""The shape that messages and tools must have. Anything beyond it is left for the template to judge."""

from typing import Any

from workbench.core.errors import RequestError
from workbench.core.values import Json

# Python's names for JSON Schema's types, which tool definitions often use.
SCHEMA_TYPES = {
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "str": "string",
    "list": "array",
    "dict": "object",
}


def _refuse(path: str, wanted: str, found: Any) -> RequestError:
    kind = "missing" if found is None else f"of type {type(found).__name__}"
    return RequestError(f"{path} is {kind}. It should be {wanted}.", path=path)


def check_messages(messages: list[Json]) -> list[Json]:
    if not messages:
        raise RequestError("messages is empty. Add at least one message.", path="messages")
    for index, message in enumerate(messages):
        if not isinstance(message.get("role"), str):
            raise _refuse(f"messages[{index}].role", "a string such as 'user'", message.get("role"))
        content = message.get("content")
        if not isinstance(content, str) and content is not None:
            _check_content(content, message["role"], f"messages[{index}].content")
        if message.get("tool_calls") is not None:
            _check_calls(message["tool_calls"], f"messages[{index}].tool_calls")
    return messages


def _check_content(content: Any, role: str, path: str) -> None:
    if role not in ("system", "developer", "user", "assistant"):
        return  # transformers lets a tool's result be any JSON.
    if not isinstance(content, list):
        raise _refuse(path, "a string, a list of parts or null", content)
    for index, part in enumerate(content):
        if not isinstance(part, dict | str):
            raise _refuse(
                f"{path}[{index}]", 'a part such as {"type": "text", "text": "..."}', part
            )
        if isinstance(part, dict) and not isinstance(part.get("type", ""), str):
            raise _refuse(f"{path}[{index}].type", "a string such as 'text'", part["type"])
        if (
            isinstance(part, dict)
            and part.get("type") == "text"
            and not isinstance(part.get("text"), str)
        ):
            raise _refuse(f"{path}[{index}].text", "a string", part.get("text"))


def _check_calls(calls: Any, path: str) -> None:
    if not isinstance(calls, list):
        raise _refuse(path, "a list of calls", calls)
    for index, call in enumerate(calls):
        function = call.get("function", call) if isinstance(call, dict) else call
        if not isinstance(function, dict):
            raise _refuse(
                f"{path}[{index}].function", "an object with name and arguments", function
            )
        if not isinstance(function.get("name"), str):
            raise _refuse(f"{path}[{index}].function.name", "a string", function.get("name"))


def check_tools(tools: list[Json]) -> list[Json]:
    for index, tool in enumerate(tools):
        function = tool.get("function", tool)
        if not isinstance(function, dict):
            raise _refuse(f"tools[{index}].function", "an object with a name", function)
        if tool.get("type", "function") == "function" and not isinstance(function.get("name"), str):
            raise _refuse(f"tools[{index}].function.name", "a string", function.get("name"))
    return tools


def message_index(path: str | None) -> int | None:
    """2 for 'messages[2].content'."""
    return (
        int(path[9 : path.index("]")])
        if path is not None and path.startswith("messages[")
        else None
    )
