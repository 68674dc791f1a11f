"""A break in a conversation's prefix: its field, who caused it, and its cost over the run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from workbench.agents.meter import MeasuredPrompt, Reuse, end_of_history
from workbench.agents.prices import Prices, format_money
from workbench.agents.report import BreakCause, PrefixBreak
from workbench.core.errors import WorkbenchError
from workbench.core.excerpts import differing_excerpts
from workbench.core.finding import Finding, Severity
from workbench.core.text import count, listing
from workbench.protocol.changes import REASONING_KEYS, FieldChange, changes_between, undone
from workbench.protocol.request import ChatRequest
from workbench.templates.engine.source_map import span_at
from workbench.tokens.prefix_cause import (
    TEMPLATE_ADVICE,
    PrefixCause,
    PrefixTrial,
    advice_for,
    describe_change,
    shown_values,
)

_MOST_OTHER_PATHS = 5
_SOME_REASONING = "What the model thought here is not in the log."


@dataclass(frozen=True)
class FoundBreak:
    """A step's break, with what is said of it. Breaks with one `cause` are summed."""

    step: int
    record: PrefixBreak
    cause: str
    description: str
    advice: str


def explain_break(
    step: int,
    prompt: MeasuredPrompt,
    earlier: MeasuredPrompt,
    reuse: Reuse,
    render: Callable[[ChatRequest], str],
    proven: set[str],
) -> FoundBreak:
    """Who made a prompt depart from the cache, as rendering it without the changes shows.

    `proven` has what earlier trials have shown, and gains what this one does.
    """
    offset = reuse.break_offset or 0
    changes = changes_between(reuse.earlier, prompt.request.chat)
    trial = PrefixTrial(
        earlier=reuse.earlier,
        request=prompt.request.chat,
        cached_text=reuse.cached_text,
        offset=offset,
        spans=[span_at(side.spans, offset) for side in (prompt, earlier) if side.spans],
        render=render,
    )
    cause = trial.cause(changes, proven)
    if cause.change is None:
        unsent = _unsent_reasoning(prompt, earlier, offset, render)
        if unsent is None:
            return _by_template(step, prompt, earlier, reuse, changes)
        return _by_unsent_reasoning(step, prompt, reuse, unsent)
    if cause.blame == "client":
        proven.add(cause.change.pattern)
    return by_change(step, prompt, reuse, cause, changes)


def _unsent_reasoning(
    prompt: MeasuredPrompt,
    earlier: MeasuredPrompt,
    offset: int,
    render: Callable[[ChatRequest], str],
) -> FieldChange | None:
    """Reasoning whose return would mend the break, where the log has no answer that shows it."""
    position = len(earlier.request.turns)
    echo = next(iter(prompt.request.turns[position:]), None)
    if earlier.request.answer.turn or echo is None or echo.role != "assistant" or echo.reasoning:
        return None
    if offset < end_of_history(prompt, earlier.request, has_answer=False):
        return None
    keys = ("messages", position, REASONING_KEYS[0])
    change = FieldChange(keys, "dropped-reasoning", _SOME_REASONING, None)
    try:
        text = render(undone(prompt.request.chat, earlier.request.chat, [change]))
    except WorkbenchError:
        return None
    # A break that lies further on, among the calls, has another cause.
    is_mended = text.startswith(earlier.text) and text.find(_SOME_REASONING) >= offset
    return replace(change, before=None) if is_mended else None


def _by_unsent_reasoning(
    step: int, prompt: MeasuredPrompt, reuse: Reuse, change: FieldChange
) -> FoundBreak:
    found = by_change(step, prompt, reuse, PrefixCause("client"), [change])
    before, after = differing_excerpts(reuse.cached_text, prompt.text)
    path = prompt.request.sent_path(f"messages[{change.message}]")
    description = (
        f"The client sent {path} without reasoning, which the template would have kept there: "
        f"{before!r} became {after!r}. The log has no answer that shows what the model thought."
    )
    record = replace(found.record, path=path, before=before, after=after)
    return replace(found, record=record, description=description)


def by_change(
    step: int,
    prompt: MeasuredPrompt,
    reuse: Reuse,
    cause: PrefixCause,
    changes: Sequence[FieldChange],
) -> FoundBreak:
    """The break that one of the client's `changes` has caused."""
    change = cause.change or changes[0]
    path = prompt.request.changed_path(change)
    before, after = shown_values(change)
    record = PrefixBreak(
        path=path,
        kind=change.kind,
        blame=cause.blame,
        before=before,
        after=after,
        line=None,
        lost_tokens=reuse.lost_tokens,
        lost_chars=reuse.lost_chars,
        other_paths=_other_paths(prompt, changes, path),
    )
    turns = prompt.request.turns
    role = "" if change.message is None else turns[change.message].role
    key = f"{change.pattern} {role}".strip()
    return FoundBreak(step, record, key, describe_change(change, path), advice_for(change))


def _by_template(
    step: int,
    prompt: MeasuredPrompt,
    earlier: MeasuredPrompt,
    reuse: Reuse,
    changes: Sequence[FieldChange],
) -> FoundBreak:
    offset = reuse.break_offset or 0
    sides = [prompt]
    if offset < len(earlier.text):
        sides.insert(0, earlier)
    spans = [span_at(side.spans, offset) for side in sides if side.spans]
    items = [f"messages[{span.message}]" for span in spans if span.message is not None]
    items += [span.item for span in spans if span.item]
    path = prompt.request.sent_path(items[0] if items else "messages")
    line = spans[0].line if spans else None
    before, after = differing_excerpts(reuse.cached_text, prompt.text)
    record = PrefixBreak(
        path=path,
        kind="template",
        blame="template",
        before=before,
        after=after,
        line=line,
        lost_tokens=reuse.lost_tokens,
        lost_chars=reuse.lost_chars,
        other_paths=_other_paths(prompt, changes, path),
    )
    description = (
        f"The template, at line {line}, writes {path} differently than it did one step "
        f"earlier, and no change of the client's explains it: {before!r} became {after!r}."
    )
    return FoundBreak(step, record, f"template {line}", description, TEMPLATE_ADVICE)


def _other_paths(prompt: MeasuredPrompt, changes: Sequence[FieldChange], path: str) -> list[str]:
    paths = map(prompt.request.changed_path, changes[: _MOST_OTHER_PATHS + 1])
    return [other for other in dict.fromkeys(paths) if other != path][:_MOST_OTHER_PATHS]


def step_finding(found: FoundBreak, *, is_estimate: bool) -> Finding:
    """The finding of one break."""
    record = found.record
    loss = _loss(record.lost_tokens, record.lost_chars, is_estimate)
    return _finding(found, record.lost_chars, f"{found.description} {loss}.")


def sum_breaks(
    breaks: Sequence[FoundBreak], prices: Prices | None, *, is_estimate: bool
) -> list[tuple[BreakCause, Finding]]:
    """Each cause with its finding, the costliest first."""
    groups: dict[str, list[FoundBreak]] = {}
    for found in breaks:
        groups.setdefault(found.cause, []).append(found)
    causes = [_summed(group, prices, is_estimate) for group in groups.values()]
    return sorted(causes, key=lambda pair: -(pair[0].lost_tokens or pair[0].lost_chars))


def _summed(
    group: list[FoundBreak], prices: Prices | None, is_estimate: bool
) -> tuple[BreakCause, Finding]:
    first = group[0]
    chars = sum(found.record.lost_chars for found in group)
    tokens = cost = None
    if first.record.lost_tokens is not None:
        tokens = sum(found.record.lost_tokens or 0 for found in group)
        cost = prices.of_loss(tokens) if prices else None
    steps = [found.step for found in group]
    cause = BreakCause(
        first=first.record,
        steps=steps,
        lost_tokens=tokens,
        lost_chars=chars,
        cost=cost,
        advice=first.advice,
    )
    message = f"Step {first.step}: {first.description} "
    if len(steps) > 1:
        later = [str(step) for step in steps[1:]]
        message += f"It recurs at {'step' if len(later) == 1 else 'steps'} {listing(later, 5)}. "
    message += _loss(tokens, chars, is_estimate)
    if cost:
        message += f", at a price of {format_money(cost)}"
    return cause, _finding(first, chars, f"{message}.")


def _loss(tokens: int | None, chars: int, is_estimate: bool) -> str:
    if not chars:
        return "Nothing that was cached is computed again"
    if tokens is None:
        return f"The server computes {count(chars, 'character')} again"
    about = "about " if is_estimate else ""
    return f"The server computes {about}{count(tokens, 'token')} again"


def _finding(found: FoundBreak, lost_chars: int, message: str) -> Finding:
    record = found.record
    is_avoidable = record.blame == "client" and record.kind != "compacted"
    severity: Severity = "warning" if is_avoidable and lost_chars else "info"
    message += f" {found.advice}"
    if record.other_paths:
        message += f" The client has also changed {listing(record.other_paths)}."
    return Finding(
        "prefix-break",
        severity,
        message,
        "request",
        line=record.line,
        path=record.path,
        blame=record.blame,
        subject=found.cause,
    )
