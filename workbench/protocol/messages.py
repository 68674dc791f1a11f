"""The shape that messages and tools must have. Anything beyond it is for the template to judge."""

from workbench.core.errors import RequestError
from workbench.core.values import Json

SCHEMA_TYPES = {
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "str": "string",
    "list": "array",
    "dict": "object",
}
"""JSON Schema's types by their Python names, which tool definitions often use."""

# transformers lets the content of any other role, such as a tool's result, be any JSON.
_ROLES_WITH_PARTS = ("system", "developer", "user", "assistant")


def check_messages(messages: list[Json]) -> list[Json]:
    """The same messages, or a `RequestError` that names the first field of a wrong type."""
    if not messages:
        raise RequestError("messages is empty. Add at least one message.", path="messages")
    for index, message in enumerate(messages):
        role = message.get("role")
        if not isinstance(role, str):
            raise _wrong_type(f"messages[{index}].role", role, "a string such as 'user'")
        content = message.get("content")
        if not isinstance(content, str) and content is not None and role in _ROLES_WITH_PARTS:
            _check_parts(content, f"messages[{index}].content")
        if "tool_calls" in message and message["tool_calls"] is not None:
            _check_calls(message["tool_calls"], index)
    return messages


def _check_parts(parts: object, path: str) -> None:
    if not isinstance(parts, list):
        raise _wrong_type(path, parts, "a string, a list of parts or null")
    for index, part in enumerate(parts):
        if isinstance(part, dict):
            kind = part.get("type", "")
            if not isinstance(kind, str):
                raise _wrong_type(f"{path}[{index}].type", kind, "a string such as 'text'")
            if kind == "text" and not isinstance(part.get("text"), str):
                raise _wrong_type(f"{path}[{index}].text", part.get("text"), "a string")
        elif not isinstance(part, str):
            wanted = 'a part such as {"type": "text", "text": "..."}'
            raise _wrong_type(f"{path}[{index}]", part, wanted)


def _check_calls(calls: object, message_index: int) -> None:
    if not isinstance(calls, list):
        raise _wrong_type(f"messages[{message_index}].tool_calls", calls, "a list of calls")
    for index, call in enumerate(calls):
        function = call
        if isinstance(call, dict):
            function = call.get("function", call)  # transformers also takes a bare function.
        if isinstance(function, dict) and isinstance(function.get("name"), str):
            continue
        path = f"messages[{message_index}].tool_calls[{index}].function"
        if isinstance(function, dict):
            raise _wrong_type(f"{path}.name", function.get("name"), "a string")
        raise _wrong_type(path, function, "an object with name and arguments")


def check_tools(tools: list[Json]) -> list[Json]:
    """The same tools, or a `RequestError` that names the first function without a name."""
    for index, tool in enumerate(tools):
        function = tool.get("function", tool)
        if not isinstance(function, dict):
            raise _wrong_type(f"tools[{index}].function", function, "an object with a name")
        name = function.get("name")
        if not isinstance(name, str) and tool.get("type", "function") == "function":
            raise _wrong_type(f"tools[{index}].function.name", name, "a string")
    return tools


def _wrong_type(path: str, found: object, wanted: str) -> RequestError:
    problem = f"of type {type(found).__name__}"
    if found is None:
        problem = "missing"
    return RequestError(f"{path} is {problem}. It should be {wanted}.", path=path)


def message_index(path: str | None) -> int | None:
    """The index of the message that a path points into: 2 for 'messages[2].content'."""
    if path is None or not path.startswith("messages["):
        return None
    return int(path[len("messages[") : path.index("]")])
