"""What a view is sent: a record as one JSON string, with its long lists made compact."""

import json
from operator import attrgetter
from typing import Any

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from workbench.core.record import Record
from workbench.parsing.recorder import Parse
from workbench.templates.render import Prompt
from workbench.tokens.tokenize import Tokens, texts_by_id
from workbench.tracing.trace import Trace

# In the order in which parser.js unpacks them.
_STEP = attrgetter(
    "start", "state_before", "state_after", "held", "token_ids", "deltas", "transitions", "events"
)


def payload(record: Record, *, notice: str | None = None, title: str | None = None) -> str:
    """With a `title`, the view is framed, and has a button that asks the host to close it."""
    return custom_payload(record.view, view_data(record), notice=notice, title=title)


def custom_payload(kind: str, data: Any, **more: Any) -> str:
    return json_text({"kind": kind, "data": data, **more})


def json_text(content: Any) -> str:
    """A request goes into a payload as this text, since JavaScript would change its numbers and its order of keys."""
    try:
        return to_json(content, inf_nan_mode="null", fallback=str).decode()
    except PydanticSerializationError:  # Half of a character, which only an escape can carry.
        return json.dumps(to_jsonable_python(content, inf_nan_mode="null", fallback=str))


def view_data(record: Record | None) -> Any:
    if isinstance(record, Trace):
        return _trace(record)
    if isinstance(record, Prompt):
        names = (
            "text",
            "spans",
            "assistant_spans",
            "mask_method",
            "findings",
            "roles",
            "template_name",
        )
        data = {name: getattr(record, name) for name in (*names, "template_source", "lines_run")}
        return data | {"branches": [branch._asdict() for branch in record.branches]}
    if isinstance(record, Tokens):
        return _tokens(record)
    if isinstance(record, Parse):
        return _parse(record)
    return None if record is None else record.to_dict()


def _trace(trace: Trace) -> dict[str, Any]:
    return {
        **{name: getattr(trace, name) for name in ("model", "response", "findings", "upstream")},
        **{name: view_data(getattr(trace, name)) for name in ("media", "prompt", "tokens")},
        "request": json_text(trace.request),
        "conversion": trace.conversion and json_text(trace.conversion.to_dict()),
        "choices": [
            {"generation": each.generation.to_dict(), "parse": _parse(each.parse)}
            for each in trace.choices
        ],
    }


def _tokens(tokens: Tokens) -> dict[str, Any]:
    origins: dict[tuple[Any, ...], int] = {}
    rows = zip(tokens.lines, tokens.paths, tokens.messages, tokens.roles, strict=True)
    names = (
        "ids",
        "tokenizer",
        "context_length",
        "mask_method",
        "spellings",
        "special_ids",
        "straddling",
        "partial",
    )
    return {
        **{name: getattr(tokens, name) for name in (*names, "counts", "findings")},
        "starts": [start for start, _ in tokens.offsets],
        "mask": tokens.assistant_mask,
        "texts": texts_by_id(tokens),
        "origin": [origins.setdefault(row, len(origins)) for row in rows],
        "origins": list(origins),
    }


def _parse(parse: Parse) -> dict[str, Any]:
    steps = list(map(_STEP, parse.steps))
    data = {
        name: getattr(parse, name)
        for name in ("format", "thinking", "text", "message", "findings", "diagram")
    }
    return data | {
        "steps": steps,
        "segments": [[each.start, each.end, each.kind] for each in parse.segments],
    }
