"""A log's conversations, as text."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from workbench.agents.prices import format_money
from workbench.core.text import count, listing
from workbench.views.terminal.parts import Lines, heading, plain, table

if TYPE_CHECKING:
    from workbench.agents.report import ContextPart, Log, LogStep

_MOST_CONVERSATIONS = 20
_LARGEST_PARTS = 12


def log_lines(log: Log, step: int | None = None) -> Lines:
    """The totals, each conversation's steps, and the parts of one step's or the longest prompt."""
    yield heading(log.source, _summary(log))
    yield plain(_totals(log))
    for number, conversation in enumerate(log.conversations[:_MOST_CONVERSATIONS]):
        note = conversation.title
        if conversation.branched_from is not None:
            note = f"branches from step {conversation.branched_from}; {note}"
        yield heading(f"Conversation {number}", note)
        yield from _step_table(log, [log.steps[index] for index in conversation.steps])
    if len(log.conversations) > _MOST_CONVERSATIONS:
        rest = count(len(log.conversations) - _MOST_CONVERSATIONS, "more conversation")
        yield plain(f"\n{rest}; --json and --html have them all", "dim")
    if step is None:
        longest = max(log.steps, key=lambda other: other.prompt_chars or 0)
        yield from _breakdown(log, longest.index, _LARGEST_PARTS)
    else:
        yield from _breakdown(log, step, None)


def _summary(log: Log) -> str:
    sizes = f"{count(len(log.steps), 'step')} in {count(len(log.conversations), 'conversation')}"
    if log.model is None:
        return f"{sizes}, compared as text"
    return f"{sizes}, counted with {log.model}"


def _sizes(log: Log, step: LogStep) -> tuple[int | None, int | None]:
    """A step's prompt and what of it is reusable, in the log's unit."""
    if log.unit == "tokens":
        return step.prompt_tokens, step.reusable_tokens
    return step.prompt_chars, step.reusable_chars


def _totals(log: Log) -> str:
    sizes = [_sizes(log, step) for step in log.steps if not step.is_failed]
    prompt = sum(size or 0 for size, _ in sizes)
    reusable = sum(size or 0 for _, size in sizes)
    lost = sum(cause.lost_tokens or 0 for cause in log.breaks)
    if log.unit == "characters":
        lost = sum(cause.lost_chars for cause in log.breaks)
    breaks = count(sum(len(cause.steps) for cause in log.breaks), "break")
    text = f"{prompt:,} prompt {log.unit}, {reusable:,} reusable, {lost:,} lost to {breaks}"
    if log.cost is not None:
        text += f"; cost {format_money(log.cost)}"
    return text


def _step_table(log: Log, steps: list[LogStep]) -> Lines:
    """The steps, without the columns that the log has nothing for."""
    rows = [_step_row(log, step) for step in steps]
    names = [name for name in rows[0] if any(row[name] for row in rows)]
    yield table(names, ([row[name] for name in names] for row in rows))


def _step_row(log: Log, step: LogStep) -> dict[str, str]:
    prompt, reusable = _sizes(log, step)
    marks = " (retry)" * step.is_retry + " (failed)" * step.is_failed
    broken = step.prefix_break
    codes = [finding.code for finding in step.findings if finding.code != "prefix-break"]
    return {
        "step": f"{step.index}{marks}",
        "prompt": _number(prompt),
        "reusable": _number(reusable),
        "cached": _number(step.cached_tokens),
        "output": _number(step.output_tokens),
        "ms": _number(step.duration_ms),
        "cost": "" if step.cost is None else format_money(step.cost),
        "calls": listing(step.calls, 3),
        "break": f"{broken.path} ({broken.kind})" if broken else "",
        "findings": ", ".join(dict.fromkeys(codes)),
    }


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def _breakdown(log: Log, index: int, most: int | None) -> Lines:
    parts = log.breakdown(index)
    step = log.steps[index]
    if not parts:
        return
    kinds = Counter(step.context).most_common()
    shares = ", ".join(f"{kind} {size:,}" for kind, size in kinds)
    yield heading(f"The prompt of step {step.index}", f"{log.unit}: {shares}")
    shown = parts
    if most is not None:
        shown = sorted(parts, key=_size, reverse=True)[:most]
    idle = {tool.name for tool in log.tools if not tool.calls}
    rows = []
    for part in shown:
        note = "never called" if part.kind == "tools" and part.label in idle else part.note
        rows.append((f"{_size(part):,}", part.kind, part.path, part.label, note))
    yield table([log.unit, "kind", "field", "what", "note"], rows)
    if len(shown) < len(parts):
        yield plain(f"--step {step.index} lists all {len(parts):,} parts", "dim")


def _size(part: ContextPart) -> int:
    return part.chars if part.tokens is None else part.tokens
