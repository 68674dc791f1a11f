"""One parser's runs under many chunkings, and a smallest case for each fault that they show."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, count
from typing import NamedTuple

from workbench.core import limits
from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.parsing.formats.from_output import parse_text
from workbench.parsing.pieces import Chunk
from workbench.parsing.replay.chunkings import Chunking, plan_chunkings, shrink
from workbench.parsing.replay.differences import FieldDifference, first_difference
from workbench.parsing.replay.peers.interface import Outcome, ParserRunner, our_parser
from workbench.parsing.replay.setting import Setting
from workbench.protocol.response import Message

Progress = Callable[[int], object]

_MOST_COUNTEREXAMPLES = 6
_PER_TOKEN = "per token"
_REPORT_SECONDS = 0.25
_LONGEST_RUN_SHARE = 0.25  # Of the time. A kind with a longer run makes way for the others.
_SHRINKING_SHARE = 0.5  # Of the time, kept back once there is a fault to shrink.


@dataclass(frozen=True)
class Counterexample:
    """A smallest input that gives `found` as `chunks`, and `expected` at one token a chunk.

    `chunking` is the kind of chunking that showed the fault. `tokens` are the tokens whose ids came
    with each chunk, and `culprits` the indexes of the chunks that are not exactly one token.
    `is_minimal` is false if the time was up before it could be shrunk all the way.
    """

    chunking: str
    description: str
    chunks: list[str]
    tokens: list[list[str]]
    culprits: list[int]
    expected: Message
    found: Message
    raised: str | None
    is_minimal: bool = True


class Reply(NamedTuple):
    """What a run came to. Its deltas are not kept: a long output has very many."""

    message: Message
    raised: str | None
    has_deltas: bool

    @classmethod
    def of(cls, outcome: Outcome) -> "Reply":
        return cls(outcome.message, outcome.raised, any(outcome.deltas))


class _Symptom(NamedTuple):
    """What failures share if they count as one fault. A call's index is no part of it."""

    field: str
    kind: str


class _Turn(NamedTuple):
    """A chunking that is planned. `rank` is its place if the kinds were run one after another."""

    rank: int
    kind: str
    base_index: int
    make: Callable[[], Chunking]


class _Failure(NamedTuple):
    """A chunking that changed the result, with its outcome and that at one token a chunk."""

    case: Chunking
    usual: Reply
    outcome: Reply


class _TimeIsUp(Exception):
    """A run or a shrinking has reached its deadline."""


class Trial:
    """A parser on trial, for at most `seconds`.

    `planned`, `runs` and `failures` count its chunkings by kind.
    """

    def __init__(
        self, runner: ParserRunner, setting: Setting, seconds: float, progress: Progress | None
    ) -> None:
        self.planned: Counter[str] = Counter()
        self.runs: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.given_up: list[Finding] = []  # The patterns that our own parser stopped.
        self._runner = runner
        self._setting = setting
        self._seconds = seconds
        self._progress = progress
        self._total_runs = 0
        self._reported = time.monotonic()
        self._end = self._reported + seconds
        self._deadline = self._end  # Of the step that is under way.
        self._first_failures: dict[_Symptom, tuple[_Turn, _Failure]] = {}

    def run_once(self, chunks: Sequence[Chunk], seconds: float) -> Reply | None:
        """The outcome for some chunks, or None if it takes longer than `seconds`."""
        self._deadline = time.monotonic() + seconds
        try:
            return Reply.of(self._runner(chunks, self._pulse))
        except _TimeIsUp:
            return None

    def replay(self, bases: Sequence[Chunking], seed: int) -> Reply | None:
        """Run the chunkings of each base, and return the first's outcome at one token a chunk.

        The kinds take turns, so that each has had some when the time is up. None means that the
        time was up before the first run had ended.
        """
        turns = self._plan(bases, seed)
        usuals = []
        self._deadline = self._end
        with suppress(_TimeIsUp):
            for base in bases:
                usuals.append(self._run(base))
                self.runs[_PER_TOKEN] += 1
        if not usuals:
            return None
        too_slow = set()
        for turn in turns:
            if self.given_up or time.monotonic() >= self._end_of_replay:
                break
            if turn.kind in too_slow or turn.base_index >= len(usuals):
                continue
            longest_run = self._seconds * _LONGEST_RUN_SHARE
            self._deadline = min(time.monotonic() + longest_run, self._end_of_replay)
            try:
                self._try(turn, usuals[turn.base_index])
            except _TimeIsUp:
                too_slow.add(turn.kind)
        return usuals[0]

    def counterexamples(self) -> list[Counterexample]:
        """A smallest case for each symptom. Symptoms that shrink to the same case give one."""
        in_order = sorted(self._first_failures.items(), key=lambda item: item[1][0].rank)
        in_order = in_order[:_MOST_COUNTEREXAMPLES]
        by_description = {}
        for index, (symptom, (turn, failure)) in enumerate(in_order):
            now = time.monotonic()
            share = (self._end - now) / (len(in_order) - index)
            self._deadline = now + min(share, limits.SHRINK_SECONDS)
            smallest, is_minimal = self._shrink(failure, symptom)
            example = _describe(turn.kind, smallest, is_minimal=is_minimal)
            by_description[example.description] = example
        return list(by_description.values())

    @property
    def _end_of_replay(self) -> float:
        if self._first_failures:
            return self._end - self._seconds * _SHRINKING_SHARE
        return self._end

    def _plan(self, bases: Sequence[Chunking], seed: int) -> list[_Turn]:
        """Every chunking to run: the first of each kind, then the second of each, and so on."""
        self.planned[_PER_TOKEN] = len(bases)
        rounds: defaultdict[int, list[_Turn]] = defaultdict(list)
        ranks = count()
        for base_index, base in enumerate(bases):
            for kind, makers in plan_chunkings(base, seed).items():
                self.planned[kind] += len(makers)
                for round_index, make in enumerate(makers):
                    rounds[round_index].append(_Turn(next(ranks), kind, base_index, make))
        return list(chain.from_iterable(rounds.values()))

    def _try(self, turn: _Turn, usual: Reply) -> None:
        case = turn.make()
        outcome = self._run(case)
        if self.given_up:
            return
        self.runs[turn.kind] += 1
        difference = _difference(usual, outcome)
        if difference is None:
            return
        self.failures[turn.kind] += 1
        symptom = _symptom(difference)
        earlier = self._first_failures.get(symptom)
        if earlier is None or turn.rank < earlier[0].rank:
            self._first_failures[symptom] = (turn, _Failure(case, usual, outcome))

    def _run(self, case: Chunking) -> Reply:
        self._total_runs += 1
        self._report()
        chunks = case.chunks()
        self._pulse()
        outcome = self._runner(chunks, self._pulse)
        self.given_up += outcome.findings
        return Reply.of(outcome)

    def _pulse(self) -> None:
        now = time.monotonic()
        if now > self._deadline:
            raise _TimeIsUp
        if now > self._reported + _REPORT_SECONDS:
            self._report()

    def _report(self) -> None:
        self._reported = time.monotonic()
        if self._progress is not None:
            self._progress(self._total_runs)

    def _shrink(self, first: _Failure, symptom: _Symptom) -> tuple[_Failure, bool]:
        """The smallest failure with this symptom that time allowed, and whether it is minimal.

        It must be as well formed as the first, or the fault could be blamed on the input. So it may
        have no new finding, and a parser that read the first one right must read it right too.
        """
        smallest = first

        def fails(candidate: Chunking) -> bool:
            nonlocal smallest
            if not self._finding_codes(candidate) <= allowed_codes:
                return False
            failure = self._run_both_ways(candidate)
            difference = _difference(failure.usual, failure.outcome)
            if difference is None or _symptom(difference) != symptom:
                return False
            if was_right and not self._agrees_with_ours(candidate, failure.usual):
                return False
            smallest = failure
            return True

        try:
            allowed_codes = self._finding_codes(first.case)
            was_right = self._agrees_with_ours(first.case, first.usual)
            return self._run_both_ways(shrink(first.case, fails)), True
        except _TimeIsUp:
            return smallest, False

    def _run_both_ways(self, case: Chunking) -> _Failure:
        usual = self._run(case.per_token())
        return _Failure(case, usual, self._run(case))

    def _agrees_with_ours(self, case: Chunking, outcome: Reply) -> bool:
        reference = our_parser(self._setting)(case.per_token().chunks(), self._pulse)
        return first_difference(reference.message, outcome.message, loose=True) is None

    def _finding_codes(self, case: Chunking) -> set[str]:
        """What our parser finds wrong with the case's text."""
        self._pulse()
        setting = self._setting
        parse = parse_text(case.text, setting.format, setting.thinking, setting.tools)
        return {finding.code for finding in parse.findings}


def _describe(kind: str, failure: _Failure, *, is_minimal: bool) -> Counterexample:
    case, usual, outcome = failure
    chunks = [chunk.text for chunk in case.chunks()]
    tokens = _tokens_by_chunk(case)
    culprits = [index for index, text in enumerate(chunks) if tokens[index] != [text]]

    if case.lag:
        cause = f"the text lags {case.lag} character(s) behind the ids"
    else:
        shown = [quote(chunks[index], 80) for index in culprits[:2]]
        cause = f"a chunk is {' and then '.join(shown)}"
    effect = "the result varies from run to run"
    difference = _difference(usual, outcome)
    if difference is not None:
        effect = difference.phrase
    return Counterexample(
        chunking=kind,
        description=f"{effect} when {cause}.",
        chunks=chunks,
        tokens=tokens,
        culprits=culprits,
        expected=usual.message,
        found=outcome.message,
        raised=outcome.raised,
        is_minimal=is_minimal,
    )


def _difference(usual: Reply, other: Reply) -> FieldDifference | None:
    """How a run differs from the one at one token a chunk, if it does."""
    if other.raised and not usual.raised:
        return FieldDifference("parser", "raises", f"it raises {other.raised}")
    if usual.raised and not other.raised:
        return FieldDifference("parser", "raises", "it stops raising")
    return first_difference(usual.message, other.message)


def _symptom(difference: FieldDifference) -> _Symptom:
    _, _, field = difference.field.rpartition(".")
    return _Symptom(field, difference.kind)


def _tokens_by_chunk(case: Chunking) -> list[list[str]]:
    """For each chunk, the text of the tokens whose ids would come with it."""
    texts = {unit.ids[-1]: unit.text for unit in case.units}
    tokens = []
    for chunk in Chunking(case.units, with_ids=True, lag=case.lag).chunks():
        ids = chunk.token_ids or []
        tokens.append([texts[token_id] for token_id in ids if token_id in texts])
    return tokens
