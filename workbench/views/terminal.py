"""Records as readable text."""

import io
from collections.abc import Sequence
from functools import singledispatch

from rich.console import Console
from rich.text import Text

from workbench.auditing.report import Audit
from workbench.core.finding import Report
from workbench.core.record import Record
from workbench.core.text import count, listing
from workbench.generation.summary import Generation
from workbench.parsing.recorder import Parse, Step
from workbench.parsing.replay.check import ReplayCheck
from workbench.parsing.replay.compare import ParserComparison
from workbench.profiling.report import Profile, ProfileComparison
from workbench.profiling.sweep import Sweep
from workbench.protocol.response import Delta, Message
from workbench.templates.lint import Lint
from workbench.templates.render import Prompt
from workbench.tokens.diff import Diff
from workbench.tokens.prefix import PrefixComparison
from workbench.tokens.tokenize import Tokens
from workbench.tracing.trace import Trace
from workbench.views.terminal_parts import (
    MOST_ROWS,
    SEVERITY_STYLES,
    Lines,
    findings,
    heading,
    plain,
    show,
    table,
)

_KIND_STYLES = {
    "reasoning": "magenta",
    "content": "blue",
    "name": "yellow",
    "arguments": "green",
    "marker": "dim",
}


def _message(message: Message) -> Lines:
    for name in ("reasoning", "content"):
        if text := getattr(message, name):
            yield Text.assemble((f"{name}: ", "bold"), plain(text, _KIND_STYLES[name]))
    for call in message.tool_calls:
        yield Text.assemble(
            ("call: ", "bold"),
            plain(call.function.name, "yellow"),
            " ",
            plain(call.function.arguments, "green"),
        )


def _deltas(deltas: Sequence[Delta]) -> str:
    parts = [
        f"{name} {text!r}"
        for each in deltas
        for name in ("reasoning", "content")
        if (text := getattr(each, name))
    ]
    calls = [(call.index, call.function) for each in deltas for call in each.tool_calls]
    return ", ".join(
        parts
        + [
            f"call {at} {piece.name + ' ' if piece.name else ''}{piece.arguments or ''!r}"
            for at, piece in calls
        ]
    )


@singledispatch
def body(record: Record) -> Lines:
    """A record without its findings."""
    yield plain(record.to_json(indent=2))


@body.register
def _report(report: Report) -> Lines:
    yield from ()


@body.register
def _prompt(prompt: Prompt) -> Lines:
    yield heading(
        "Prompt",
        f"{count(len(prompt.text), 'character')}; mask: {prompt.mask_method}; request text is blue",
    )
    yield Text.assemble(
        *(
            plain(prompt.text[span.start : span.end], "blue" if span.path else "")
            for span in prompt.spans
        )
    )


@body.register
def _lint(result: Lint) -> Lines:
    can = result.capabilities.to_dict() if result.capabilities else {}
    supported = [
        name.replace("_", " ")
        for name, value in can.items()
        if value is True and not name.startswith("needs")
    ]
    yield heading(result.template, f"has: {', '.join(supported)}" if supported else None)


def _counts(tokens: Tokens) -> Lines:
    room = f" of {tokens.context_length:,}" if tokens.context_length else ""
    yield heading(
        "Tokens", f"{len(tokens):,}{room}; {sum(tokens.assistant_mask):,} in the assistant mask"
    )
    yield plain(
        ", ".join(f"{owner}: {number:,}" for owner, number in list(tokens.counts.items())[:40])
    )


@body.register
def _tokens(tokens: Tokens) -> Lines:
    special = ["special" if each in tokens.special_ids else "" for each in tokens.ids]
    columns = (
        range(len(tokens)),
        tokens.ids,
        map(repr, tokens.pieces),
        special,
        tokens.roles,
        tokens.paths,
        tokens.lines,
    )
    yield table(
        ["#", "id", "text", "", "role", "field", "line", "mask"],
        zip(*columns, tokens.assistant_mask, strict=True),
    )
    yield from _counts(tokens)


def _output(parse: Parse) -> Lines:
    yield heading("Output", f"format {parse.format}")
    styled = (
        plain(parse.text[each.start : each.end], _KIND_STYLES.get(each.kind, "red strike"))
        for each in parse.segments
    )
    yield Text.assemble(*styled)
    moves = [each.target for step in parse.steps for each in step.transitions if each.target]
    yield plain("states: " + " → ".join([parse.steps[0].state_before, *moves[:60]]), "dim")


@body.register
def _parse(parse: Parse) -> Lines:
    def state(step: Step) -> str:
        missing = [
            f" ({each.marker}: no transition)" for each in step.transitions if each.target is None
        ]
        return (
            (f"{step.state_before} → " if step.state_before != step.state_after else "")
            + step.state_after
            + "".join(missing)
        )

    rows = [
        (at, repr(each.text), state(each), each.held and repr(each.held), _deltas(each.deltas))
        for at, each in enumerate(parse.steps)
    ]
    yield table(["step", "chunk", "state", "held", "sent"], rows)
    yield from _output(parse)
    yield heading("Message")
    yield from _message(parse.message)


@body.register
def _generation(generation: Generation) -> Lines:
    yield heading("Timings", f"{generation.device}, {generation.dtype}")
    shown = [name for name in ("ttft_ms", "tpot_ms", "generate_ms") if name in generation.metrics]
    yield plain(", ".join(f"{name} {generation.metrics[name].mean:,.1f}" for name in shown))
    yield plain(
        "TTFT: " + ", ".join(f"{part} {ms:,.1f}" for part, ms in generation.waterfall_ms.items()),
        "dim",
    )


@body.register
def _trace(trace: Trace) -> Lines:
    sizes = [
        count(len(trace.request.messages), "message"),
        count(len(trace.request.tools or ()), "tool"),
    ]
    yield heading(
        "Request",
        f"{', '.join(sizes)}; {trace.model}{'; converted from Llama Stack' if trace.conversion else ''}",
    )
    if trace.media:
        rows = [(each.path, each.description, each.fed_tiles, each.tokens) for each in trace.media]
        yield table(["part", "as sent", "tiles", "tokens"], rows)
    yield from body(trace.prompt) if trace.prompt else ()
    yield from _counts(trace.tokens) if trace.tokens else ()
    for choice, answer in zip(
        trace.choices, trace.response.choices if trace.response else (), strict=False
    ):
        yield from _output(choice.parse)
        yield from body(choice.generation)
        yield heading("Response", f"finish_reason: {answer.finish_reason}")
        yield from _message(answer.message)


@body.register
def _diff(diff: Diff) -> Lines:
    sizes = f"{diff.left.name} has {len(diff.left.pieces):,} and {diff.right.name} has {len(diff.right.pieces):,}"
    yield heading(
        count(len(diff.changes), "difference"),
        f"{sizes} {'tokens' if diff.left.ids is not None else 'pieces'}",
    )
    for change in diff.changes[:MOST_ROWS]:
        yield plain(
            f"after {''.join(diff.left.pieces[max(change.left[0] - 6, 0) : change.left[0]])!r}",
            "dim",
        )
        for side, (start, end), sign, style in (
            (diff.left, change.left, "-", "red"),
            (diff.right, change.right, "+", "blue"),
        ):
            if start < end:
                line = f"line {side.lines[start]}: " if side.lines[start] else ""
                yield plain(f"{sign} {line}{' '.join(map(repr, side.pieces[start:end]))}", style)


@body.register
def _prefix(result: PrefixComparison) -> Lines:
    yield heading("Prefix cache")
    row = [
        result.cached_tokens,
        result.shared_tokens,
        result.lost_tokens,
        result.lost_blocks,
        result.line,
    ]
    yield table(["cached", "reused", "lost", f"blocks of {result.block_size} lost", "line"], [row])


@body.register
def _check(check: ReplayCheck) -> Lines:
    yield heading(
        "Replay check",
        f"{check.parser}: {'the same message under every chunking' if check.passed else 'failed'}",
    )
    yield table(
        ["chunking", "runs", "differed"],
        [(kind, runs, check.failures.get(kind, 0)) for kind, runs in check.runs.items()],
    )
    for number, case in enumerate(check.counterexamples, 1):
        yield heading(f"Minimal case {number}", case.description)
        yield Text(" ").join(
            plain(repr(text), "red" if at in case.culprits else "")
            for at, text in enumerate(case.chunks)
        )
    if check.spelled_out is not None:
        yield heading(
            "If the markers were spelled in ordinary tokens",
            "not part of the check: this should differ",
        )
        yield from _message(check.spelled_out)


@body.register
def _comparison(result: ParserComparison) -> Lines:
    rows = [
        (
            f"{at}{' <- first divergence' if at == result.first_divergence else ''}",
            repr(row.text),
            _deltas(row.ours),
            _deltas(row.theirs),
        )
        for at, row in enumerate(result.rows)
    ]
    yield table(["#", "chunk", "ours", result.parser], rows)
    for name, message in (("Ours", result.ours), (result.parser, result.theirs)):
        yield heading(name)
        yield from _message(message)


@body.register
def _profile(profile: Profile) -> Lines:
    yield heading(
        profile.model, f"{profile.device}; {count(profile.runs, 'run')}; {profile.settings}"
    )
    rows = [
        (name, each.mean, each.std, each.p50, each.p90, each.p99)
        for name, each in profile.metrics.items()
    ]
    yield table(["metric", "mean", "std", "p50", "p90", "p99"], rows)
    if profile.waterfall_ms:
        total = sum(each.mean for each in profile.waterfall_ms.values())
        yield heading("Time to first token")
        yield table(
            ["part", "ms", "%"],
            [
                (part, each.mean, 100 * each.mean / total)
                for part, each in profile.waterfall_ms.items()
            ],
        )
    if figures := {f"{name}_ms": ms for name, ms in profile.cold_ms.items()} | profile.resources:
        yield heading("Cold costs and resources")
        yield table(["what", "value"], [(name, float(value)) for name, value in figures.items()])
    if floor := profile.floor:
        reading = f"{floor.bytes_per_token / 1e6:,.0f} MB at {floor.bandwidth_bytes_per_s / 1e9:,.1f} GB/s"
        yield heading("Floor", f"{floor.floor_ms:,.1f} ms a step, to read {reading}")
    if operators := profile.operators:
        yield heading(f"Decoding is {operators.bound}", operators.explanation)
        yield table(["layer", "ms a token"], operators.by_layer.items())
        yield table(["operator", "ms a token"], operators.by_operator.items())


@body.register
def _sweep(sweep: Sweep) -> Lines:
    for name in ("ttft_ms", "tpot_ms"):
        columns = [*sweep.axes, name, f"{name}_margin", f"{name}_vs_first"]
        yield heading(name)
        yield table(
            [*sweep.axes, "mean", "± 95%", "against the first"],
            [[row.get(each) for each in columns] for row in sweep.rows],
        )


@body.register
def _profiles(result: ProfileComparison) -> Lines:
    yield heading("Two profiles", f"{result.before} → {result.after}")
    rows = [
        (each.metric, each.before, each.after, each.ratio, each.verdict)
        for each in result.differences
    ]
    yield table(["metric", "before", "after", "ratio", "verdict"], rows)


@body.register
def _audit(audit: Audit) -> Lines:
    state = "" if audit.complete else "; stopped early"
    yield heading(audit.source, f"{count(audit.rows, 'row')}, {audit.clean_rows:,} clean{state}")
    yield plain("Read as: " + ", ".join(f"{kind} {rows:,}" for kind, rows in audit.kinds.items()))
    if audit.tokens:
        kept = (
            f", {audit.kept_tokens:,} within the length" if audit.kept_tokens < audit.tokens else ""
        )
        yield plain(f"{count(audit.tokens, 'token')}{kept}, {audit.trained_tokens:,} trained")
    yield from (plain(f"{code}: {rate:.1%} of outputs") for code, rate in audit.rates.items())
    for cause in audit.findings:
        lines = f"{count(cause.count, 'row')}; first at line {listing([str(line) for line in cause.lines[:8]], 8)}"
        yield Text.assemble(
            "\n", (f"{cause.severity} {cause.code} ", SEVERITY_STYLES[cause.severity]), lines
        )
        yield plain(f"  {cause.message}")


def describe(record: Record) -> Lines:
    yield from body(record)
    if hasattr(record, "findings") and not isinstance(record, Audit):
        yield from findings(record.findings)


def as_text(record: Record) -> str:
    buffer = io.StringIO()
    show(describe(record), Console(file=buffer, width=110, color_system=None, force_jupyter=False))
    return buffer.getvalue().lstrip("\n")
