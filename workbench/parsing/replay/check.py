"""The replay check: does a parser give the same message however its input is cut?"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from pprint import pformat
from typing import Any

from workbench.core import limits
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.text import quote
from workbench.core.values import Json
from workbench.parsing.formats.load import FormatLike, as_argument
from workbench.parsing.output import Output
from workbench.parsing.parse import Ids
from workbench.parsing.pieces import Chunk, StandInTokens, token_chunks
from workbench.parsing.recorder import RecordingParser
from workbench.parsing.replay.chunkings import Cutting, Unit, cuttings, shrink
from workbench.parsing.replay.compare import (
    fields_of,
    first_difference,
    message_of,
    parser_name,
    prepare,
)
from workbench.parsing.replay.peers.interface import Outcome, Runner, Setting, open_parser, ours
from workbench.protocol.response import Message
from workbench.tokens.vocabulary import Vocabulary

_TEST = """

def test_chunking_{number}():
    # {description}
    def message(chunks, tokens):
        result = wb.compare_parser(chunks, {format}, tokens=tokens, **OPTIONS)
        calls = [(call.function.name, call.function.arguments) for call in result.theirs.tool_calls]
        return result.raised, result.theirs.reasoning, result.theirs.content, calls

    tokens = {tokens}
    chunks = {chunks}
    tokens_in_chunks = {grouped}
    assert message(chunks, tokens_in_chunks) == message(tokens, [[token] for token in tokens])
"""


@dataclass(frozen=True)
class Counterexample:
    """A smallest input that gives `found` when cut as `chunks`, and `expected` at one token a chunk.

    `tokens` are the tokens whose ids came with each chunk, and `culprits` the chunks that aren't exactly one token.
    """

    chunking: str
    description: str
    chunks: list[str]
    tokens: list[list[str]]
    culprits: list[int]
    expected: Message
    found: Message
    raised: str | None


@dataclass(frozen=True)
class ReplayCheck(Record):
    """`runs` and `failures` count chunkings by kind.

    `spelled_out` is the message if the markers were spelled in ordinary tokens. That one should differ from `message`.
    """

    view = "ReplayCheck"

    parser: str
    format: str
    message: Message
    runs: dict[str, int]
    failures: dict[str, int]
    counterexamples: list[Counterexample]
    spelled_out: Message | None
    findings: list[Finding]
    options: dict[str, Any]

    @property
    def passed(self) -> bool:
        return not any(
            each.code in ("chunking-dependent", "parser-crash") for each in self.findings
        )

    def to_pytest(self) -> str:
        """A test file that fails until the parser is mended."""
        options = dict(self.options)
        format = options.pop("format")
        tests = [
            _TEST.format(
                number=number,
                description=ascii(case.description)[1:-1],
                format=repr(format),
                tokens=repr([token for own in case.tokens for token in own]),
                chunks=repr(case.chunks),
                grouped=repr(case.tokens),
            )
            for number, case in enumerate(self.counterexamples, 1)
        ]
        return (
            f"import workbench as wb\n\nOPTIONS = {pformat(options, sort_dicts=False)}\n"
            + "".join(tests)
        )


_MOST_CASES = 6


def check_parser(
    output: Output,
    format: FormatLike | None = None,
    *,
    parser: Any = None,
    python: str | None = None,
    thinking: bool | None = None,
    tools: list[Json] | None = None,
    tokenizer: Any = None,
    token_ids: Ids = None,
    seed: int = 0,
    progress: Callable[[int], Any] | None = None,
) -> ReplayCheck:
    """Replay an output under many chunkings, and shrink each kind of difference to a minimal case.

    `parser` is as for `compare_parser`; by default it is ours. `progress` gets the number of runs so far.
    """
    setting, _ = prepare(output, format, thinking, tools, tokenizer, token_ids)
    spelled = _spelled_out(setting)
    told = Setting(setting.format, thinking, tools, setting.table, setting.ids + spelled)
    with open_parser(parser, told, python) as run:
        trial = _Trial(run, setting, progress)
        for with_ids in (True, False) if parser is None else (True,):
            trial.replay(Cutting(_units(setting), with_ids), seed)
        cases = trial.counterexamples()
        apart = (
            message_of(run(token_chunks(spelled, setting.table)))
            if spelled != setting.ids
            else None
        )
    name = parser_name(parser)
    findings = [
        Finding("chunking-dependent", "error", f"In {name}, {case.description}", "parser")
        for case in cases
    ]
    if trial.usual.raised:
        findings.append(
            Finding("parser-crash", "error", f"{name} raises {trial.usual.raised}", "parser")
        )
    elif not any(trial.usual.deltas) and any(
        ours(setting)(token_chunks(setting.ids, setting.table)).deltas
    ):
        text = f"{name} sent nothing at all, so the check proves nothing. feed and finish should return deltas."
        findings.append(Finding("parser-mismatch", "warning", text, "parser"))
    options: Json = {"format": as_argument(setting.format), "parser": _importable(parser)}
    options |= {"python": python, "thinking": thinking, "tools": tools}
    runs, failures = dict(trial.runs), dict(trial.failures)
    return ReplayCheck(
        name,
        setting.format.name,
        message_of(trial.usual),
        runs,
        failures,
        cases,
        apart,
        findings,
        options,
    )


def _importable(parser: Any) -> Any:
    return f"{parser.__module__}:{parser.__name__}" if hasattr(parser, "__name__") else parser


def _units(setting: Setting) -> tuple[Unit, ...]:
    units: list[Unit] = []
    ids: list[int] = []
    for text, own in token_chunks(setting.ids, setting.table):
        ids += own or ()
        if text:
            units.append(Unit(text, tuple(ids)))
            ids = []
    return tuple(units)


def _spelled_out(setting: Setting) -> list[int]:
    table = setting.table
    markers = {
        table.added_ids[text]: text
        for text in setting.format.markers.values()
        if text in table.added_ids
    }

    def spell(text: str) -> Sequence[int]:
        if isinstance(table, Vocabulary):
            return table.encode_inside(text, as_plain_text=True)
        assert isinstance(table, StandInTokens)
        return [table.id_of(part) for part in (text[:1], text[1:-1], text[-1:])]

    return [
        each
        for token_id in setting.ids
        for each in (spell(markers[token_id]) if token_id in markers else [token_id])
    ]


class _Trial:
    def __init__(
        self, run: Runner, setting: Setting, progress: Callable[[int], Any] | None
    ) -> None:
        self._runner, self._setting, self._progress, self._count = run, setting, progress, count(1)
        self.runs: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.usual = Outcome([])
        self._first: dict[tuple[str, str], tuple[str, Cutting]] = {}

    def _run(self, chunks: list[Chunk]) -> Outcome:
        if self._progress is not None:
            self._progress(next(self._count))
        return self._runner(chunks)

    def replay(self, base: Cutting, seed: int) -> None:
        usual = self._run(base.chunks())
        self.usual = usual if base.with_ids else self.usual
        self.runs["per token"] += 1
        for kind, case in cuttings(base, seed):
            self.runs[kind] += 1
            if fault := _fault(usual, self._run(case.chunks())):
                self.failures[kind] += 1
                self._first.setdefault(fault[:2], (kind, case))

    def counterexamples(self) -> list[Counterexample]:
        cases = [
            self._shrunk(signature, *first)
            for signature, first in list(self._first.items())[:_MOST_CASES]
        ]
        return list({case.description: case for case in cases}.values())

    def _shrunk(self, signature: tuple[str, str], kind: str, case: Cutting) -> Counterexample:
        deadline, allowed = time.monotonic() + limits.SHRINK_SECONDS, self._complaints(case)

        was_right = self._is_right(case, self._run(case.per_token().chunks()))

        def fails(candidate: Cutting) -> bool:
            # The smaller output must be as well-formed as the first, or the fault could be blamed on it.
            if time.monotonic() > deadline or not self._complaints(candidate) <= allowed:
                return False
            usual = self._run(candidate.per_token().chunks())
            fault = _fault(usual, self._run(candidate.chunks()))
            return (
                fault is not None
                and fault[:2] == signature
                and self._is_right(candidate, usual) >= was_right
            )

        small = shrink(case, fails)
        chunks, usual = small.chunks(), self._run(small.per_token().chunks())
        outcome, texts = self._run(chunks), {unit.ids[-1]: unit.text for unit in small.units}
        with_ids = Cutting(small.units, True, small.lag).chunks()
        tokens = [
            [texts[each] for each in chunk.token_ids or () if each in texts] for chunk in with_ids
        ]
        culprits = [index for index, chunk in enumerate(chunks) if [chunk.text] != tokens[index]]
        odd = " and then ".join(quote(chunks[index].text, 80) for index in culprits[:2])
        cause = (
            f"the text lags {small.lag} character(s) behind the ids"
            if small.lag
            else f"a chunk is {odd}"
        )
        effect = (_fault(usual, outcome) or ("", "", "the result varies from run to run"))[2]
        return Counterexample(
            kind,
            f"{effect} when {cause}.",
            [chunk.text for chunk in chunks],
            tokens,
            culprits,
            message_of(usual),
            message_of(outcome),
            outcome.raised,
        )

    def _is_right(self, case: Cutting, outcome: Outcome) -> bool:
        reference = message_of(ours(self._setting)(case.per_token().chunks()))
        return fields_of(message_of(outcome), loose=True) == fields_of(reference, loose=True)

    def _complaints(self, case: Cutting) -> set[str]:
        setting = self._setting
        parser = RecordingParser(setting.format, thinking=setting.thinking, tools=setting.tools)
        parser.feed(case.text)
        return {finding.code for finding in parser.record().findings}


def _fault(usual: Outcome, other: Outcome) -> tuple[str, str, str] | None:
    """How a run differs from the usual one: field, kind, and a phrase. A call's index is no part of the kind."""
    if bool(usual.raised) != bool(other.raised):
        return (
            "parser",
            "raises",
            f"it raises {other.raised}" if other.raised else "it stops raising",
        )
    difference = first_difference(fields_of(message_of(usual)), fields_of(message_of(other)))
    return difference and (difference[0].rpartition(".")[2], *difference[1:])
