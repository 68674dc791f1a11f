"""The records of the parser stage, as text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.text import Text

from workbench.core.text import quote
from workbench.views.terminal.parts import Lines, heading, plain, table

if TYPE_CHECKING:
    from workbench.parsing.changes import ServedComparison
    from workbench.parsing.recorder import Parse, Step
    from workbench.parsing.replay.check import ReplayCheck
    from workbench.parsing.replay.compare import ParserComparison
    from workbench.protocol.response import Delta, Message

_STYLES = {
    "reasoning": "magenta",
    "content": "blue",
    "name": "yellow",
    "arguments": "green",
    "marker": "dim",
}
_LOST_STYLE = "red strike"
_MOST_STATES = 60


def parse_lines(parse: Parse) -> Lines:
    """A row for each step, then the output and the message."""
    rows = []
    for index, step in enumerate(parse.steps):
        held = repr(step.held) if step.held else ""
        rows.append((index, repr(step.text), _state(step), held, _sent(step.deltas)))
    yield table(["step", "chunk", "state", "held", "sent"], rows)
    yield from output_lines(parse)
    yield heading("Message")
    yield from message_lines(parse.message)


def output_lines(parse: Parse) -> Lines:
    """The raw output, coloured by what became of it, and the states that it led through."""
    yield heading("Output", f"format {parse.format}")
    text = Text()
    for segment in parse.segments:
        style = _STYLES.get(segment.kind, _LOST_STYLE)
        text.append(plain(parse.text[segment.start : segment.end], style))
    yield text
    entered = []
    for step in parse.steps:
        entered += [transition.target for transition in step.transitions if transition.target]
    states = [parse.steps[0].state_before, *entered[:_MOST_STATES]]
    yield plain("states: " + " → ".join(states), "dim")
    if parse.served is not None:
        yield from _served_lines(parse.served)


def _served_lines(served: ServedComparison) -> Lines:
    """A row for each thing that happened to the raw output on its way to the client."""
    origin = "the raw output" if served.source == "given" else "what the logprobs spell"
    if not served.changes:
        yield heading("Served", f"the server changed nothing in {origin}")
        return
    yield heading("Served", f"against {origin}")
    rows = []
    for change in served.changes:
        texts = [quote(text, 200) if text else "" for text in (change.wrote, change.got)]
        rows.append((change.kind, change.field, change.start, *texts, change.blame or "unknown"))
    yield table(["change", "field", "at", "the model wrote", "the client got", "at fault"], rows)


def message_lines(message: Message) -> Lines:
    """An assistant message's reasoning, content and calls."""
    if message.reasoning:
        yield Text.assemble(("reasoning: ", "bold"), plain(message.reasoning, _STYLES["reasoning"]))
    if message.content:
        yield Text.assemble(("content: ", "bold"), plain(message.content, _STYLES["content"]))
    for call in message.tool_calls:
        name = plain(call.function.name, _STYLES["name"])
        arguments = plain(call.function.arguments, _STYLES["arguments"])
        yield Text.assemble(("call: ", "bold"), name, " ", arguments)


def replay_lines(check: ReplayCheck) -> Lines:
    """How each kind of chunking fared, and the smallest cases that show a difference."""
    verdict = "failed"
    if check.passed:
        verdict = "the same message under every chunking"
        if check.left_out or "sampled two-way cuts" in check.runs:
            verdict += " that was tried"
    yield heading("Replay check", f"{check.parser}: {verdict}")
    columns = {"runs": check.runs, "differed": check.failures}
    if check.left_out:
        columns["left out"] = check.left_out
    rows = []
    for kind in check.runs | check.left_out:
        rows.append([kind, *(counts.get(kind, 0) for counts in columns.values())])
    yield table(["chunking", *columns], rows)
    for number, case in enumerate(check.counterexamples, 1):
        title = "Minimal case" if case.is_minimal else "Case"
        yield heading(f"{title} {number}", case.description)
        chunks = [plain(repr(chunk)) for chunk in case.chunks]
        for index, chunk in enumerate(chunks):
            if index in case.culprits:
                chunk.stylize("red")
        yield Text(" ").join(chunks)
    if check.spelled_out is not None:
        yield heading(
            "If the markers were spelled in ordinary tokens",
            "not part of the check: this should differ",
        )
        yield from message_lines(check.spelled_out)


def comparison_lines(comparison: ParserComparison) -> Lines:
    """What two parsers sent for each chunk, and the two messages."""
    rows = []
    for index, row in enumerate(comparison.rows):
        label = str(index)
        if index == comparison.first_divergence:
            label += " <- first divergence"
        rows.append((label, repr(row.text), _sent(row.ours), _sent(row.theirs)))
    yield table(["#", "chunk", "ours", comparison.parser], rows)
    yield heading("Ours")
    yield from message_lines(comparison.ours)
    yield heading(comparison.parser)
    yield from message_lines(comparison.theirs)


def _state(step: Step) -> str:
    """The state after a step, with the one that it left, and any marker that led nowhere."""
    text = step.state_after
    if step.state_before != step.state_after:
        text = f"{step.state_before} → {text}"
    for transition in step.transitions:
        if transition.target is None:
            text += f" ({transition.marker}: no transition)"
    return text


def _sent(deltas: Sequence[Delta]) -> str:
    """Deltas in one line: their text first, and then their pieces of calls."""
    texts = []
    calls = []
    for delta in deltas:
        if delta.reasoning:
            texts.append(f"reasoning {delta.reasoning!r}")
        if delta.content:
            texts.append(f"content {delta.content!r}")
        for call in delta.tool_calls:
            label = f"call {call.index}"
            if call.function.name:
                label += f" {call.function.name}"
            arguments = call.function.arguments or ""
            calls.append(f"{label} {arguments!r}")
    return ", ".join(texts + calls)
