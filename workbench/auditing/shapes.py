"""The shapes that rows come in, as a chat or as a model's raw output."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from workbench.auditing.sources import JsonText, Unreadable
from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import require_whole_characters
from workbench.core.values import Json

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "observation": "tool"}
_OUTPUT_KEYS = ("output", "raw_output", "generated_text", "completion", "response", "text")
_EXAMPLE_KEYS = ("prompt", "question", "input", "text")
_REQUEST_KEYS = ("max_tokens", "max_completion_tokens", "temperature", "stream", "sampling_params")
_KEPT = (
    "tools",
    "documents",
    "chat_template_kwargs",
    "add_generation_prompt",
    "continue_final_message",
)


class ChatRow(NamedTuple):
    """A training example is rendered as a trainer renders it, and a logged request as a server does."""

    request: Json
    is_training: bool


class RawOutput(NamedTuple):
    """`may_be_example` says that the row's keys are also those of some training sets."""

    text: str
    tools: Any
    may_be_example: bool


def shape_of(row: Any) -> ChatRow | RawOutput:
    if isinstance(row, Unreadable):
        raise RequestError(row.reason)
    if isinstance(row, JsonText):
        row = _decoded(row.text, "The row")
    row = row.tolist() if hasattr(row, "tolist") else row  # pandas reads Parquet's lists as arrays.
    if isinstance(row, list) and row:
        row = {
            "conversations" if isinstance(row[0], dict) and "from" in row[0] else "messages": row
        }
    if not isinstance(row, dict | Mapping):
        raise RequestError(
            f"The row is {'null' if row is None else f'a {type(row).__name__}'}, not an object. Remove it."
        )
    is_batch_line = isinstance(row.get("body"), dict)
    row = {
        key: value
        for key, value in (row["body"] if is_batch_line else row).items()
        if value is not None
    }
    for key in ("tools", "messages", "conversations"):
        if isinstance(row.get(key), str):
            row[key] = _decoded(row[key], key) if row[key].strip() else None
    if row.get("tools") and isinstance(row["tools"], list) and "conversations" in row:
        row["tools"] = [_as_tool(tool) for tool in row["tools"]]
    output = next((row[key] for key in _OUTPUT_KEYS if isinstance(row.get(key), str)), None)
    messages = _messages(row)
    last = messages[-1] if isinstance(messages, list) and messages else None
    ends_answered = isinstance(last, dict) and last.get("role") == "assistant"
    if output is not None and not ends_answered and (messages is None or "text" not in row):
        return RawOutput(output, row.get("tools"), any(key in row for key in _EXAMPLE_KEYS))
    if messages is None:
        raise RequestError(
            f"The row has no messages, conversations, prompt and completion, or output. It has: {list(row)[:8]}."
        )
    if is_batch_line or (
        not ends_answered and ("model" in row or any(key in row for key in _REQUEST_KEYS))
    ):
        return ChatRow({**row, "messages": messages}, is_training=False)
    return ChatRow(
        {
            "messages": messages,
            "add_generation_prompt": False,
            **{key: row[key] for key in _KEPT if key in row},
        },
        is_training=True,
    )


def _decoded(text: str, name: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        reason = (
            f"{error.msg}, column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else "it is too deep or long"
        )
        raise RequestError(f"{name} is broken JSON ({reason}). Repair or remove it.") from error
    try:
        if not text.isascii() or "\\ud" in text or "\\uD" in text:
            require_whole_characters(json.dumps(value, ensure_ascii=False), name)
    except WorkbenchError as error:
        raise RequestError(
            f"{name} holds bytes that are not UTF-8, or half of a character. Save it as UTF-8."
        ) from error
    return value


def _as_tool(tool: Any) -> Any:
    return (
        {"type": "function", "function": tool}
        if isinstance(tool, dict) and "function" not in tool
        else tool
    )


def _messages(row: Json) -> Any:
    if "messages" in row:
        return row["messages"]
    if isinstance(row.get("conversations"), list):
        system = [{"role": "system", "content": row["system"]}] if row.get("system") else []
        return [*system, *map(_from_sharegpt, row["conversations"])]
    if "instruction" in row and ("output" in row or "response" in row):
        prompt = "\n\n".join(
            str(row[key]) for key in ("instruction", "input", "context") if row.get(key)
        )
        row = {"prompt": prompt, "completion": row.get("output", row.get("response"))}
    elif "question" in row and "answer" in row:
        row = {"prompt": row["question"], "completion": row["answer"]}
    if "prompt" in row and "completion" in row:
        sides = (("user", row["prompt"]), ("assistant", row["completion"]))
        return [
            each
            for role, side in sides
            for each in (side if isinstance(side, list) else [{"role": role, "content": side}])
        ]
    return None


def _from_sharegpt(turn: Any) -> Any:
    if not isinstance(turn, dict) or not isinstance(turn.get("from"), str):
        return turn
    if turn["from"] != "function_call":
        return {
            "role": _SHAREGPT_ROLES.get(turn["from"], turn["from"]),
            "content": turn.get("value"),
        }
    called = (
        _decoded(turn["value"], "A function_call")
        if isinstance(turn.get("value"), str)
        else turn.get("value")
    )
    calls = [
        {"type": "function", "function": each}
        for each in (called if isinstance(called, list) else [called])
    ]
    return {"role": "assistant", "content": "", "tool_calls": calls}
