"""Every probe, in the order in which they run. To add one, write its function and list it here."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.text import quote, suggestion
from workbench.probing import questions
from workbench.probing.examination import ServerExam
from workbench.probing.probes import (
    cache,
    calls,
    length,
    prompts,
    reasoning,
    stopping,
    streams,
    structure,
    usage,
)
from workbench.probing.verdict import ProbeVerdict

ProbeFunction = Callable[[ServerExam], ProbeVerdict]

GROUPS: dict[str, dict[str, ProbeFunction]] = {
    "prompt": {
        "prompt-user": partial(prompts.equals_reference, questions.CAPITAL),
        "prompt-system": prompts.keeps_system,
        "prompt-history": partial(prompts.equals_reference, questions.HISTORY),
        "prompt-non-ascii": partial(prompts.equals_reference, questions.NON_ASCII),
        "prompt-tools": partial(prompts.equals_reference, questions.ONE_CALL),
        "prompt-tool-result": prompts.keeps_tool_result,
        "prompt-reasoning": prompts.keeps_reasoning,
        "prompt-bos": prompts.has_right_bos,
        "prompt-markers": prompts.has_known_markers,
    },
    "stopping": {
        "answer": stopping.answers,
        "stop-token": stopping.stops,
        "stop-string": stopping.obeys_stop_string,
    },
    "calls": {
        "call": partial(calls.is_parsed, questions.ONE_CALL, 1),
        "call-without-arguments": partial(calls.is_parsed, questions.BARE_CALL, 1),
        "parallel-calls": partial(calls.is_parsed, questions.TWO_CALLS, 2),
        "answer-after-call": calls.answers_after_call,
        "tool-choice-none": calls.obeys_none,
        "tool-choice-required": calls.obeys_required,
        "tool-choice-named": calls.obeys_named,
    },
    "streams": {
        "stream-text": streams.text,
        "stream-non-ascii": streams.non_ascii,
        "stream-calls": streams.calls,
        "stream-reasoning": streams.reasoning,
    },
    "structure": {
        "json-object": structure.json_object,
        "json-schema": structure.json_schema,
    },
    "reasoning": {
        "reasoning-separated": reasoning.is_separated,
        "thinking-switch": reasoning.switch_works,
    },
    "usage": {
        "usage-whole": usage.is_counted,
        "usage-streamed": usage.is_counted_in_stream,
        "finish-stop": usage.finishes_with_stop,
        "finish-length": usage.finishes_with_length,
        "finish-tool-calls": usage.finishes_with_calls,
    },
    "context": {
        "prefix-cache": cache.is_hit,
        "long-prompt": length.is_read_whole,
        "overlong-prompt": length.is_refused_past_context,
    },
}


class Probe(NamedTuple):
    """One question about a deployment, and the function that answers it."""

    name: str
    group: str
    run: ProbeFunction


PROBES = [Probe(name, group, run) for group, own in GROUPS.items() for name, run in own.items()]


def chosen_probes(only: str | Iterable[str] | None) -> list[Probe]:
    """The probes with these names or in these groups. One text may hold several, with commas."""
    if only is None:
        return PROBES
    texts = list(only) if isinstance(only, Iterable) and not isinstance(only, str) else [only]
    names = [name for text in texts for name in str(text).replace(",", " ").split()]
    known = [*GROUPS, *(probe.name for probe in PROBES)]
    for name in names:
        if name not in known:
            raise WorkbenchError(
                f"No probe or group is called {quote(name)}. {suggestion(name, known)}"
            )
    if not names:
        raise WorkbenchError(f"No probe is chosen. Name one, or a group: {', '.join(GROUPS)}.")
    return [probe for probe in PROBES if probe.name in names or probe.group in names]
