"""Telling what a row is: a training example, a logged request or a model's raw output."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Literal, NamedTuple

from workbench.auditing import layouts
from workbench.auditing.example import ExampleSide, TrainingExample
from workbench.auditing.json_rows import JsonText, Unreadable, decode_json
from workbench.auditing.layouts import Layout, as_openai_tool
from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.protocol.dialects import request_dialect
from workbench.protocol.logs.single import RECORD_SIGNS, TracedRequest, logged_bodies, request_of
from workbench.protocol.request import ChatRequest
from workbench.tracing.ignored_fields import meant_field

_LOG_COLUMNS = RECORD_SIGNS | {"request", "request_body", "params", "json_data", "url"}

Expected = Literal["examples", "outputs"]
"""What the rows are known to be. It decides those whose keys would fit either."""

WEIGHTED = " with weights"
"""The end of the name of a form in which a turn has `weight: 0`."""

REJECTED = " with the label false"
"""The end of the name of a form in which a `label` says that the answer is a bad one."""

_SIGNS_OF_OUTPUT = ("prompt", "finish_reason", "stop_reason", "logprobs", "token_ids")
_OUTPUT_KEYS = ("output", "raw_output", "generated_text", "completion", "response", "text")
_EXAMPLE_KEYS = ("prompt", "question", "input", "text")
_KEYS_THAT_MAY_HOLD_JSON = ("tools", "messages", "conversations")
_PRINTED_ARRAY = re.compile(r"\[\{'.*(\}\n \{'|': array\()", re.DOTALL)
_TRAINER_KEYS = frozenset(
    (
        "tools",
        "documents",
        "chat_template_kwargs",
        "add_generation_prompt",
        "continue_final_message",
    )
)
"""The columns, besides the messages, that a trainer hands to the template."""

# Request fields that, spelt so or nearly so, are also common names for a dataset's columns.
_COLUMN_LIKE_FIELDS = frozenset(
    ("messages", "tools", "documents", "model", "seed", "n", "priority")
)
_SERVING_FIELDS = frozenset(ChatRequest.model_fields) - _COLUMN_LIKE_FIELDS - _TRAINER_KEYS
_REQUEST_SIGNS = _SERVING_FIELDS | {"model", "sampling_params"}
# No request field, but transformers' name for one: synthetic datasets record it.
_GENERATION_COLUMN = "max_new_tokens"


class LoggedRequest(NamedTuple):
    """A request that was sent to a server, and is rendered as a server does it."""

    request: Json


class RawOutput(NamedTuple):
    """A model's output. `may_be_example` says that some training sets have the same keys."""

    text: str
    tools: list[Json] | None
    may_be_example: bool


def shape_of(
    row: object, protocol: str | None = None, *, expects: Expected | None = None
) -> TrainingExample | LoggedRequest | RawOutput:
    """What a row is. One that is nothing known raises a `RequestError`."""
    columns = columns_of(row)
    logged = _logged_request(columns)
    if logged is not None:
        return logged
    batch_body = columns.get("body")
    is_batch_line = isinstance(batch_body, dict)
    if isinstance(batch_body, dict):
        columns = batch_body
    fields = _given_fields(columns)
    if expects is None and "messages" not in fields and _is_bare_request(fields, protocol):
        return LoggedRequest(fields)
    layout = layouts.chat_layout(fields)
    # A trainer of examples takes the chat that some datasets have beside each pair.
    if layout is None or expects != "examples" or not _ends_with_answer(layout.messages):
        layout = layouts.pair_layout(fields) or layout
    is_answered = layout is not None and _ends_with_answer(layout.messages)
    if layout is None and (expects == "examples" or (expects is None and is_only_text(fields))):
        layout = layouts.ambiguous_layout(fields)
        is_answered = layout is not None

    # Beside messages, `text` is their rendered form, and no output.
    has_rendered_text = layout is not None and "text" in fields
    if not is_answered and not has_rendered_text:
        output = _raw_output(fields)
        if output is not None:
            return output
    layout = layout or layouts.prompt_layout(fields, columns.keys())
    if layout is None:
        raise RequestError(
            "The row has no messages, conversations, prompt, chosen and rejected, text or output. "
            f"It has: {list(fields)[:8]}. {_advice_on_columns(fields)}"
        )
    if layout.part == "assistant":
        fields["messages"] = layout.messages
        if is_batch_line or (not is_answered and _looks_like_request(fields, protocol)):
            return LoggedRequest(fields)
    return _example(layout, fields)


def _advice_on_columns(fields: Json) -> str:
    for key, value in fields.items():
        first = value[0] if isinstance(value, list) and value else None
        if isinstance(first, dict) and (layouts.chat_layout(first) or layouts.pair_layout(first)):
            return f"The rows seem to be in {key!r}. Make that list the whole dataset."
    return "If these are other names for them, map the columns."


def _logged_request(columns: Mapping[str, object]) -> LoggedRequest | None:
    """The request in a record of a log, such as LiteLLM's, which has the tools elsewhere."""
    if _LOG_COLUMNS.isdisjoint(columns):
        return None
    bodies = logged_bodies(dict(columns), "The row")
    return LoggedRequest(bodies[0]) if bodies and len(bodies) == 1 else None


def columns_of(row: object) -> Mapping[str, object]:
    """A row as it was read, decoded into its columns. A bare chat gets one."""
    if isinstance(row, Unreadable):
        raise RequestError(row.reason)
    if isinstance(row, JsonText):
        row = decode_json(row.text, "The row")
    if isinstance(row, dict | Mapping):
        return row
    if not isinstance(row, list) and isinstance(row, TracedRequest):
        return {"body": request_of(row)[0]}
    if hasattr(row, "tolist"):  # pandas reads Parquet's lists as arrays.
        row = row.tolist()
    if isinstance(row, list) and row:
        if isinstance(row[0], dict) and "from" in row[0]:
            return {"conversations": row}
        return {"messages": row}
    what = "null" if row is None else f"a {type(row).__name__}"
    raise RequestError(f"The row is {what}, not an object. Remove it.")


def _given_fields(columns: Mapping[str, object]) -> Json:
    """A copy of the columns without their nulls, and with lists that were stored as text read."""
    fields: Json = {key: value for key, value in columns.items() if value is not None}
    for key in _KEYS_THAT_MAY_HOLD_JSON:
        text = fields.get(key)
        if not isinstance(text, str):
            continue
        if _PRINTED_ARRAY.match(text):
            raise RequestError(
                f"{key} is an array as numpy prints it, which can't be read back. Save the table "
                "with to_json or to_parquet.",
                path=key,
            )
        fields[key] = decode_json(text, key) if text.strip() else None
    if "conversations" in fields and isinstance(fields.get("tools"), list):
        fields["tools"] = [as_openai_tool(tool) for tool in fields["tools"]]
    return fields


def _is_bare_request(fields: Json, protocol: str | None) -> bool:
    """Whether a row is a body for the Responses API, or is said to be one for plain completions."""
    if protocol is not None:
        return protocol in ("responses", "completions")
    return request_dialect(fields)[0].name == "responses"


def _ends_with_answer(messages: object) -> bool:
    if not isinstance(messages, list) or not messages:
        return False
    last = messages[-1]
    return isinstance(last, dict) and last.get("role") == "assistant"


def is_only_text(columns: Mapping[str, object]) -> bool:
    """Whether a row has a `text`, and nothing that a chat or a log of outputs has beside it."""
    others = (*_SIGNS_OF_OUTPUT, *_OUTPUT_KEYS, *_KEYS_THAT_MAY_HOLD_JSON)
    is_alone = all(columns.get(key) is None for key in others if key != "text")
    return is_alone and isinstance(columns.get("text"), str)


def _raw_output(fields: Json) -> RawOutput | None:
    for key in _OUTPUT_KEYS:
        if isinstance(fields.get(key), str):
            may_be_example = not fields.keys().isdisjoint(_EXAMPLE_KEYS)
            return RawOutput(fields[key], fields.get("tools"), may_be_example)
    return None


def _looks_like_request(fields: Json, protocol: str | None) -> bool:
    """Whether a chat with no final answer was sent to a server, and is no unfinished example."""
    if not _REQUEST_SIGNS.isdisjoint(fields):
        return True
    if any(_misspelt_field(key) in _SERVING_FIELDS for key in fields):
        return True
    if protocol is not None:
        return protocol != "openai_chat"
    _, evidence = request_dialect(fields)
    return evidence is not None


def _example(layout: Layout, fields: Json) -> TrainingExample:
    settings: Json = {"add_generation_prompt": layout.part == "nothing"}
    if layout.is_plain:
        settings["add_special_tokens"] = True
    else:
        settings |= _template_arguments(fields)
    if layout.form == "messages" and _has_system_apart(layout.messages, fields):
        layout = layout._replace(form="system and messages")
        if request_dialect(fields)[0].name == "anthropic":
            settings["system"] = fields["system"]
        else:
            system = {"role": "system", "content": fields["system"]}
            layout = layout._replace(messages=[system, *fields["messages"]])
    if layout.tools:
        settings["tools"] = layout.tools
    chats: dict[str | None, object] = {None: layout.messages}
    if layout.rejected is not None:
        chats = {"chosen": layout.messages, "rejected": layout.rejected}
    sides = [
        ExampleSide(
            {"messages": messages, **settings}, layout.prompt_messages, name, layout.is_plain
        )
        for name, messages in chats.items()
    ]
    form = layout.form + WEIGHTED if _has_unweighted_turn(layout.messages) else layout.form
    if layout.part == "completion" and fields.get("label") is False:
        form += REJECTED
    return TrainingExample(form, tuple(sides), layout.part)


def _has_system_apart(messages: object, fields: Json) -> bool:
    """Whether the system prompt is in a column of its own, and not among the messages too."""
    system = fields.get("system")
    if not system or not isinstance(system, str | list) or not isinstance(messages, list):
        return False
    roles = [turn.get("role") for turn in messages if isinstance(turn, dict)]
    return "system" not in roles and "developer" not in roles


def _has_unweighted_turn(messages: object) -> bool:
    if not isinstance(messages, list):
        return False
    return any(isinstance(turn, dict) and turn.get("weight") == 0 for turn in messages)


def _template_arguments(fields: Json) -> Json:
    """What a trainer takes of a row. Plain misspellings stay too, so that they are reported."""
    arguments = {
        key: value
        for key, value in fields.items()
        if key in _TRAINER_KEYS or (key != _GENERATION_COLUMN and _misspelt_field(key))
    }
    if arguments.get("tools") == []:  # Some templates would announce an empty list.
        del arguments["tools"]
    return arguments


@lru_cache(maxsize=256)  # Every row has much the same keys.
def _misspelt_field(key: object) -> str | None:
    """The request field that a key misspells, unless it may as well be a dataset's own column."""
    if not isinstance(key, str):
        return None
    meant = meant_field(key)
    if meant is None or meant in _COLUMN_LIKE_FIELDS:
        return None
    # A slip seldom hits the first letter: `team` is no `stream`, nor `num_tokens` `min_tokens`.
    if key[0].lower() != meant[0]:
        return None
    return meant
