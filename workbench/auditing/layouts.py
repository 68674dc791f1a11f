"""The layouts in which datasets keep a chat, as OpenAI's messages.

What fits no layout is passed on as it is, for the request's validation to name its fault.
"""

from workbench.auditing.json_rows import decode_json
from workbench.core.values import Json

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "observation": "tool"}
_INSTRUCTION_KEYS = ("instruction", "input", "context")


def messages_of(row: Json) -> object:
    """A row's messages, or None if it has none in any layout."""
    if "messages" in row:
        return row["messages"]
    if isinstance(row.get("conversations"), list):
        return _sharegpt_messages(row)
    if "instruction" in row and ("output" in row or "response" in row):
        parts = [str(row[key]) for key in _INSTRUCTION_KEYS if row.get(key)]
        return _exchange("\n\n".join(parts), row.get("output", row.get("response")))
    if "question" in row and "answer" in row:
        return _exchange(row["question"], row["answer"])
    if "prompt" in row and "completion" in row:
        return _exchange(row["prompt"], row["completion"])
    return None


def as_openai_tool(tool: object) -> object:
    """One of ShareGPT's tools, which are bare functions, in OpenAI's wrapper."""
    if isinstance(tool, dict) and "function" not in tool:
        return {"type": "function", "function": tool}
    return tool


def _exchange(prompt: object, answer: object) -> list[object]:
    return [*_as_messages("user", prompt), *_as_messages("assistant", answer)]


def _as_messages(role: str, side: object) -> list[object]:
    """One side of an exchange, which is a list of messages or one message's content."""
    if isinstance(side, list):
        return side
    return [{"role": role, "content": side}]


def _sharegpt_messages(row: Json) -> list[object]:
    messages = [_sharegpt_message(turn) for turn in row["conversations"]]
    if row.get("system"):
        messages.insert(0, {"role": "system", "content": row["system"]})
    return messages


def _sharegpt_message(turn: object) -> object:
    if not isinstance(turn, dict) or not isinstance(turn.get("from"), str):
        return turn
    speaker = turn["from"]
    value = turn.get("value")
    if speaker != "function_call":
        return {"role": _SHAREGPT_ROLES.get(speaker, speaker), "content": value}
    if isinstance(value, str):
        value = decode_json(value, "A function_call")
    functions = value if isinstance(value, list) else [value]
    calls = [{"type": "function", "function": function} for function in functions]
    return {"role": "assistant", "content": "", "tool_calls": calls}
