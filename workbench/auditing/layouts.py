"""The layouts in which datasets keep an example, as OpenAI's messages.

What fits no layout is passed on as it is, for the request's validation to name its fault.
"""

from collections.abc import Callable, Collection
from itertools import product
from typing import NamedTuple

from workbench.auditing import calling_layouts
from workbench.auditing.example import Part
from workbench.auditing.json_rows import decode_json
from workbench.core.errors import RequestError
from workbench.core.text import common_prefix
from workbench.core.values import Json

_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "bot": "assistant", "observation": "tool"}
_INSTRUCTION_KEYS = ("instruction", "input", "context")
_ANSWER_COLUMNS = (("completion",), ("chosen", "rejected"), ("response",))
_EXCHANGE_KEYS = (("question", "answer"), ("user", "assistant"))
_AMBIGUOUS_EXCHANGE_KEYS = tuple(
    product(
        ("prompt", "question", "query", "input"),
        ("response", "output", "completion", "generated_text", "raw_output"),
    )
)


class Layout(NamedTuple):
    """A row's messages. The first `prompt_messages` are its prompt, if it tells one apart.

    A pair has the messages with its `rejected` answer too. `tools` replace the row's own.
    """

    form: str
    messages: object
    part: Part = "assistant"
    prompt_messages: int | None = None
    is_plain: bool = False
    rejected: list[object] | None = None
    tools: list[Json] | None = None


def chat_layout(row: Json) -> Layout | None:
    """The layout of a row that is a chat or an exchange, or None if it is neither."""
    if isinstance(row.get("prompt"), list) and isinstance(row.get("completion"), list):
        return _prompt_and_completion(row["prompt"], row["completion"])  # TRL prefers these.
    if "messages" in row:
        return Layout("messages", row["messages"])
    if isinstance(row.get("conversations"), list):
        return Layout("ShareGPT", _sharegpt_messages(row))
    if "instruction" in row and ("output" in row or "response" in row):
        return _exchange("Alpaca", _alpaca_prompt(row), row.get("output", row.get("response")))
    if "question" in row and "answer" in row and "prompt" not in row:
        return _exchange_in(row, _EXCHANGE_KEYS)
    if "prompt" in row and "completion" in row:
        return _prompt_and_completion(row["prompt"], row["completion"])
    if isinstance(row.get("chat"), str) and calling_layouts.is_glaive(row["chat"]):
        messages, tools = calling_layouts.glaive(row.get("system"), row["chat"])
        return Layout("glaive", messages, tools=tools)
    if "query" in row and "answers" in row and "tools" in row:
        messages, tools = calling_layouts.xlam(row)
        return Layout("xLAM", messages, prompt_messages=1, tools=tools)
    if isinstance(row.get("prompt"), list):  # Its `answer` is for a reward function.
        return None
    return _exchange_in(row, _EXCHANGE_KEYS)


def ambiguous_layout(row: Json) -> Layout | None:
    """The layout of an example whose keys a log of outputs may have as well."""
    if isinstance(row.get("text"), str):
        return Layout("plain text", [_said("assistant", row["text"])], "whole", is_plain=True)
    return _exchange_in(row, _AMBIGUOUS_EXCHANGE_KEYS)


def prompt_layout(row: Json, column_names: Collection[str]) -> Layout | None:
    """The layout of a row that has only a prompt, for the model to answer during training.

    `column_names` are those of its nulls too: a row whose answer is missing is no such prompt.
    """
    prompt = row.get("prompt")
    if prompt is None:
        return None
    for names in _ANSWER_COLUMNS:
        if any(name in column_names for name in names):
            missing = next((name for name in names if name not in row), names[0])
            raise RequestError(
                f"The row has a prompt, but no usable {missing}. Fill it, or drop the row.",
                path=missing,
            )
    if not prompt:
        raise RequestError("The prompt is empty. Fill it, or drop the row.", path="prompt")
    if isinstance(prompt, str):
        return Layout("plain prompt", [_said("user", prompt)], "nothing", is_plain=True)
    if isinstance(prompt, list):
        return Layout("prompt", _as_messages("user", prompt), "nothing")
    return None


def pair_layout(row: Json) -> Layout | None:
    """The layout of a row with a chosen and a rejected answer, or None for any other row."""
    if "preferred_output" in row and isinstance(row.get("input"), dict):  # OpenAI's
        asked = row["input"]
        answers = row["preferred_output"], row.get("non_preferred_output")
        layout = _chat_pair(_as_messages("user", asked.get("messages")), *answers)
        return layout._replace(tools=asked.get("tools"))
    chosen = row.get("chosen")
    rejected = row.get("rejected")
    if not isinstance(chosen, str | list | dict) or not isinstance(rejected, str | list | dict):
        return None
    if isinstance(chosen, str) and isinstance(rejected, str):
        if isinstance(row.get("prompt"), str):
            return _plain_pair("plain preference pair", row["prompt"], chosen, rejected)
        prompt = _pairs_prompt(row)
        if prompt is not None:
            return _chat_pair(prompt, chosen, rejected)
        end = _end_of_shared_start(chosen, rejected)
        form = "plain preference pair with an implicit prompt"
        return _plain_pair(form, chosen[:end], chosen[end:], rejected[end:])

    chosen = _as_messages("assistant", chosen)
    rejected = _as_messages("assistant", rejected)
    # Beside whole chats, a prompt that is only a string repeats their question.
    holds_prompt = bool(chosen) and _role_of(chosen[0]) != "assistant"
    prompt = _pairs_prompt(row)
    if prompt is not None and (isinstance(row.get("prompt"), list) or not holds_prompt):
        return _chat_pair(prompt, chosen, rejected)
    end = _end_of_shared_start(chosen, rejected)
    if end == 0:
        raise RequestError(
            "The row has no prompt, and chosen and rejected do not begin with one. Add it."
        )
    layout = _chat_pair(chosen[:end], chosen[end:], rejected[end:])
    return layout._replace(form="preference pair with an implicit prompt")


def as_openai_tool(tool: object) -> object:
    """One of ShareGPT's tools, which are bare functions, in OpenAI's wrapper."""
    if isinstance(tool, dict) and "function" not in tool:
        return {"type": "function", "function": tool}
    return tool


def _said(role: str, content: object) -> Json:
    return {"role": role, "content": content}


def _role_of(message: object) -> object:
    return message.get("role") if isinstance(message, dict) else None


def _as_messages(role: str, side: object) -> list[object]:
    """One side of an exchange, which is a list of messages, one message, or its content."""
    if isinstance(side, list):
        return [_sharegpt_message(turn) for turn in side]
    if isinstance(side, dict) and ("role" in side or "from" in side):
        return [_sharegpt_message(side)]
    if isinstance(side, int | float):  # A table's column of answers may be one of numbers.
        side = str(side)
    return [_said(role, side)]


def _system(row: Json) -> list[object]:
    text = row.get("system") or row.get("system_prompt")
    return [_said("system", text)] if text else []


def _exchange(form: str, prompt: list[object], answer: object) -> Layout:
    return Layout(form, prompt + _as_messages("assistant", answer), prompt_messages=len(prompt))


def _exchange_in(row: Json, key_pairs: tuple[tuple[str, str], ...]) -> Layout | None:
    for asking, answering in key_pairs:
        if asking in row and answering in row:
            prompt = _system(row) + _as_messages("user", row[asking])
            return _exchange(f"{asking} and {answering}", prompt, row[answering])
    return None


def _prompt_and_completion(prompt: object, completion: object) -> Layout:
    if isinstance(prompt, str) and isinstance(completion, str):
        messages = [_said("user", prompt), _said("assistant", completion)]
        return Layout("plain prompt and completion", messages, "completion", 1, is_plain=True)
    layout = _exchange("prompt and completion", _as_messages("user", prompt), completion)
    return layout._replace(part="completion")


def _alpaca_prompt(row: Json) -> list[object]:
    messages = _system(row)
    history = row.get("history") or []
    if isinstance(history, str):
        history = decode_json(history, "history")
    if not isinstance(history, list) or not all(map(_is_two, history)):
        raise RequestError(
            "history is no list of [instruction, response] pairs. Repair it.", path="history"
        )
    for instruction, response in history:
        messages += [_said("user", instruction), _said("assistant", response)]
    parts = [str(row[key]) for key in _INSTRUCTION_KEYS if row.get(key)]
    return [*messages, _said("user", "\n\n".join(parts))]


def _is_two(turn: object) -> bool:
    return isinstance(turn, list | tuple) and len(turn) == 2


def _sharegpt_messages(row: Json) -> list[object]:
    return _system(row) + _as_messages("user", row["conversations"])


def _sharegpt_message(turn: object) -> object:
    if not isinstance(turn, dict) or not isinstance(turn.get("from"), str):
        return turn
    speaker = turn["from"]
    value = turn.get("value")
    message = _said(_SHAREGPT_ROLES.get(speaker) or speaker, value)
    if speaker == "function_call":
        if isinstance(value, str):
            value = decode_json(value, "A function_call")
        message = calling_layouts.calling(value if isinstance(value, list) else [value])
    if turn.get("weight") is not None:
        message["weight"] = turn["weight"]
    return message


_PROMPTS_OF_PAIRS: dict[str, Callable[[Json], list[object]]] = {
    "prompt": lambda row: _as_messages("user", row["prompt"]),
    "conversations": _sharegpt_messages,
    "instruction": _alpaca_prompt,
    "question": lambda row: _system(row) + _as_messages("user", row["question"]),
    "messages": lambda row: _as_messages("user", row["messages"]),
    "input": lambda row: _system(row) + _as_messages("user", row["input"]),
}


def _pairs_prompt(row: Json) -> list[object] | None:
    for key, read in _PROMPTS_OF_PAIRS.items():
        if key in row:
            return read(row)
    return None


def _chat_pair(prompt: list[object], chosen: object, rejected: object) -> Layout:
    return Layout(
        "preference pair",
        prompt + _as_messages("assistant", chosen),
        "completion",
        len(prompt),
        rejected=prompt + _as_messages("assistant", rejected),
    )


def _plain_pair(form: str, prompt: str, chosen: str, rejected: str) -> Layout:
    asked = _said("user", prompt)
    return Layout(
        form,
        [asked, _said("assistant", chosen)],
        "completion",
        1,
        is_plain=True,
        rejected=[asked, _said("assistant", rejected)],
    )


def _end_of_shared_start(chosen: str | list[object], rejected: str | list[object]) -> int:
    """Where an implicit prompt ends. Each side keeps an answer, and a space goes with its word."""
    end = common_prefix(chosen, rejected)
    if end == min(len(chosen), len(rejected)):
        return max(end - 1, 0)
    if end and chosen[end - 1] == " ":
        return end - 1
    return end
