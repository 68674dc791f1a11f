"""Two runs side by side: their figures, and how their requests, prompts and outputs differ."""

import json
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from workbench.core.values import Json
from workbench.server.wording import page_findings
from workbench.tokens.diff import Diff, diff_of_texts, diff_of_tokens
from workbench.tracing.trace import Trace
from workbench.views.payloads import custom_payload, shown_request, view_data

_MOST_DIFFERENCES = 200
_MOST_VALUE_CHARS = 300
_ABSENT = object()


def comparison_payload(traces: tuple[Trace, Trace], times: tuple[float, float]) -> str:
    """The payload of the RunComparison view. The earlier run comes first."""
    requests = [trace.raw_body or _sent_request(trace) for trace in traces]
    differences = list(islice(_differences("", *requests), _MOST_DIFFERENCES + 1))
    data = {
        "runs": [_run_data(trace, time) for trace, time in zip(traces, times, strict=True)],
        "request_differences": differences[:_MOST_DIFFERENCES],
        "has_more_differences": len(differences) > _MOST_DIFFERENCES,
        "prompt": view_data(_named(_prompt_diff(*traces))),
        "output": view_data(_named(_output_diff(*traces))),
    }
    return custom_payload("RunComparison", data, title="Two runs")


def _sent_request(trace: Trace) -> object:
    return json.loads(shown_request(trace, whole_media=True))


def _run_data(trace: Trace, time: float) -> Json:
    metrics = trace.generation.metrics if trace.generation else {}
    usage = trace.response.usage if trace.response else None
    prompt_tokens = None if trace.tokens is None else len(trace.tokens)
    return {
        "time": time,
        "model": trace.model,
        "template": trace.prompt.template_name if trace.prompt else None,
        "prompt_tokens": usage.prompt_tokens if usage else prompt_tokens,
        "output_tokens": usage.completion_tokens if usage else None,
        "finish_reason": trace.finish_reason,
        "choices": len(trace.choices),
        **{name: metrics[name].mean for name in ("ttft_ms", "tpot_ms") if name in metrics},
        "findings": page_findings(trace.findings),
    }


def _differences(path: str, left: object, right: object) -> Iterator[list[str | None]]:
    """Each place at which two JSON values differ, with both values. An absent one is None."""
    if isinstance(left, dict) and isinstance(right, dict):
        for key in {**left, **right}:
            inner = f"{path}.{key}".removeprefix(".")
            yield from _differences(inner, left.get(key, _ABSENT), right.get(key, _ABSENT))
    elif isinstance(left, list) and isinstance(right, list):
        for index in range(max(len(left), len(right))):
            yield from _differences(f"{path}[{index}]", _item(left, index), _item(right, index))
    elif left != right or isinstance(left, bool) != isinstance(right, bool):
        yield [path or "the body", _shown(left), _shown(right)]


def _item(items: list[object], index: int) -> object:
    return items[index] if index < len(items) else _ABSENT


def _shown(value: object) -> str | None:
    if value is _ABSENT:
        return None
    text = json.dumps(value, ensure_ascii=False)
    if len(text) > _MOST_VALUE_CHARS:
        return f"{text[:_MOST_VALUE_CHARS]}…"
    return text


def _prompt_diff(left: Trace, right: Trace) -> Diff | None:
    if left.tokens is None or right.tokens is None:
        return None
    return diff_of_tokens((left.tokens, left.prompt), (right.tokens, right.prompt))


def _output_diff(left: Trace, right: Trace) -> Diff | None:
    if left.parse is None or right.parse is None:
        return None
    return diff_of_texts(left.parse.text, right.parse.text)


def _named(diff: Diff | None) -> Diff | None:
    """The diff with the runs' names. Their findings are listed once, and not again here."""
    if diff is None:
        return None
    return replace(
        diff,
        left=replace(diff.left, name="Earlier", findings=[]),
        right=replace(diff.right, name="Later", findings=[]),
    )
