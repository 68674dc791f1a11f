"""What a view is sent: a record as one JSON string, with its long lists made compact."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from operator import attrgetter
from typing import TYPE_CHECKING

from pydantic_core import PydanticSerializationError, to_json, to_jsonable_python

from workbench.core.record import Record
from workbench.core.values import Json

if TYPE_CHECKING:  # Showing one record loads no other stage.
    from workbench.parsing.recorder import Parse
    from workbench.profiling.sweep import Sweep
    from workbench.scoring.scores import Scores
    from workbench.templates.render import Prompt
    from workbench.tokens.tokenize import Tokens
    from workbench.tracing.trace import Trace

_LONG_DATA_URL = re.compile(r'("data:[\w.+/-]+;base64,[A-Za-z0-9+/]{40})[A-Za-z0-9+/=]+"')
# In the order in which parser.js unpacks them.
_step_row = attrgetter(
    "start", "state_before", "state_after", "held", "token_ids", "deltas", "transitions", "events"
)


def payload(record: Record, *, notice: str | None = None, title: str | None = None) -> str:
    """The payload that shows a record in its own view.

    With a `title`, the view is framed, and has a button that asks the host to close it.
    """
    return custom_payload(record.view, view_data(record), notice=notice, title=title)


def custom_payload(kind: str, data: object, **more: object) -> str:
    """The payload that shows `data` in the view named `kind`."""
    return json_text({"kind": kind, "data": data, **more})


def json_text(content: object) -> str:
    """Values, records and requests as JSON text."""
    try:
        return to_json(content, inf_nan_mode="null", fallback=str).decode()
    except PydanticSerializationError:  # Half of a character, which only an escape can carry.
        return json.dumps(to_jsonable_python(content, inf_nan_mode="null", fallback=str))


def shown_request(trace: Trace, *, whole_media: bool = False) -> str:
    """The request that a trace's spans and findings point into, as JSON text.

    That is the request as it was sent. Only a conversion that the first release stored has no
    `paths`, and its spans point into the converted request.

    It goes into a payload as text, since JavaScript would change its numbers and its key order.
    Without `whole_media`, data URLs are cut short.
    """
    request: object = trace.request
    if trace.conversion is not None and trace.conversion.paths:
        request = trace.conversion.original
    text = json_text(request)
    if whole_media:
        return text
    return _LONG_DATA_URL.sub(r'\1…"', text)


def view_data(record: Record | None) -> Json | None:
    """What a record's view reads of it."""
    if record is None:
        return None
    if record.view in _COMPACT_FORMS:
        return _COMPACT_FORMS[record.view](record)
    return record.to_dict()


def token_starts(tokens: Tokens) -> list[int]:
    """The character at which each token starts."""
    return [start for start, _ in tokens.offsets]


def _trace_data(trace: Trace) -> Json:
    conversion = None
    if trace.conversion is not None:
        conversion = json_text(trace.conversion.to_dict())
    tokens = view_data(trace.tokens)
    if tokens is not None:
        del tokens["text"]  # A trace shows the prompt in its place.
    choices = [
        {"generation": choice.generation.to_dict(), "parse": _parse_data(choice.parse)}
        for choice in trace.choices
    ]
    return {
        "model": trace.model,
        "request": shown_request(trace, whole_media=True),
        "conversion": conversion,
        "media": view_data(trace.media),
        "prompt": view_data(trace.prompt),
        "tokens": tokens,
        "choices": choices,
        "response": trace.response,
        "findings": trace.findings,
        "upstream": trace.upstream,
        "server": view_data(trace.server),
        "raw_body": trace.raw_body,
        "route": trace.route,
    }


def _prompt_data(prompt: Prompt) -> Json:
    return {
        "text": prompt.text,
        "spans": prompt.spans,
        "assistant_spans": prompt.assistant_spans,
        "mask_method": prompt.mask_method,
        "findings": prompt.findings,
        "roles": prompt.roles,
        "template_name": prompt.template_name,
        "template_source": prompt.template_source,
        "lines_run": prompt.lines_run,
        "branches": [branch._asdict() for branch in prompt.branches],
    }


def _tokens_data(tokens: Tokens) -> Json:
    from workbench.tokens.tokenize import message_paths, texts_by_id

    # Many tokens share one line, path, message and role. Each such origin is sent once.
    origins: dict[tuple[object, ...], int] = {}
    rows = zip(tokens.lines, tokens.paths, tokens.messages, tokens.roles, strict=True)
    origin_of_token = [origins.setdefault(row, len(origins)) for row in rows]
    return {
        "ids": tokens.ids,
        "text": tokens.text,
        "max_length": tokens.max_length,
        "tokenizer": tokens.tokenizer,
        "context_length": tokens.context_length,
        "mask_method": tokens.mask_method,
        "spellings": tokens.spellings,
        "special_ids": tokens.special_ids,
        "straddling": tokens.straddling,
        "partial": tokens.partial,
        "counts": tokens.counts,
        "findings": tokens.findings,
        "starts": token_starts(tokens),
        "mask": tokens.assistant_mask,
        "expected": tokens.expected_mask,
        "texts": texts_by_id(tokens),
        "origin": origin_of_token,
        "origins": list(origins),
        "message_paths": message_paths(tokens),
    }


def _parse_data(parse: Parse) -> Json:
    return {
        "format": parse.format,
        "thinking": parse.thinking,
        "text": parse.text,
        "message": parse.message,
        "findings": parse.findings,
        "diagram": parse.diagram,
        "served": parse.served,
        "steps": list(map(_step_row, parse.steps)),
        "segments": [[segment.start, segment.end, segment.kind] for segment in parse.segments],
    }


def _scores_data(scores: Scores) -> Json:
    from workbench.scoring.checks import same_turn
    from workbench.tokens.characters import is_whole

    spelled = {token_id: bytes.fromhex(data) for token_id, data in scores.spellings.items()}
    return {
        **vars(scores),
        "alternatives": [
            [(one.text, round(one.logprob, 3)) for one in top] for top in scores.alternatives
        ],
        "texts": dict(zip(scores.ids, scores.pieces, strict=True)),
        "partial_ids": [token_id for token_id, data in spelled.items() if not is_whole(data)],
        "changes": scores.changes,
        "worst_token": scores.worst_token,
        "other_turns": [same_turn(scores.against, scores, turn) for turn in scores.turns],
        "against": view_data(scores.against),
    }


def _sweep_data(sweep: Sweep) -> Json:
    """The sweep, with a margin and a verdict for throughput too, which its rows don't hold."""
    from workbench.measuring.stats import differs, margin

    name = "throughput_tokens_per_s"
    data = sweep.to_dict()
    means_by_row = [profile.run_means.get(name, []) for profile in sweep.profiles]
    for index, (row, means) in enumerate(zip(data["rows"], means_by_row, strict=True)):
        if means:
            row[f"{name}_margin"] = margin(means)
            row[f"{name}_vs_first"] = differs(means_by_row[0], means) if index else "baseline"
    return data


# By `Record.view`. Any other view reads the record's `to_dict()`.
_COMPACT_FORMS: dict[str, Callable[..., Json]] = {
    "Parse": _parse_data,
    "Prompt": _prompt_data,
    "Scores": _scores_data,
    "Sweep": _sweep_data,
    "Tokens": _tokens_data,
    "Trace": _trace_data,
}
