"""One parser's runs under many chunkings, and a smallest case for each fault that they show."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core import limits
from workbench.core.text import quote
from workbench.parsing.formats.detect import parse_text
from workbench.parsing.replay.chunkings import Chunking, chunkings, shrink
from workbench.parsing.replay.differences import FieldDifference, first_difference
from workbench.parsing.replay.peers.interface import Outcome, Runner, our_parser
from workbench.parsing.replay.setting import Setting
from workbench.protocol.response import Message

Progress = Callable[[int], object]

_MOST_COUNTEREXAMPLES = 6


@dataclass(frozen=True)
class Counterexample:
    """A smallest input that gives `found` as `chunks`, and `expected` at one token a chunk.

    `chunking` is the kind of chunking that showed the fault. `tokens` are the tokens whose ids came
    with each chunk, and `culprits` the indexes of the chunks that are not exactly one token.
    """

    chunking: str
    description: str
    chunks: list[str]
    tokens: list[list[str]]
    culprits: list[int]
    expected: Message
    found: Message
    raised: str | None


class _Symptom(NamedTuple):
    """What failures share if they count as one fault. A call's index is no part of it."""

    field: str
    kind: str


class _Failure(NamedTuple):
    """A chunking that changed the result, and its kind."""

    kind: str
    case: Chunking


class Trial:
    """A parser on trial. `runs` and `failures` count its chunkings by kind."""

    def __init__(self, runner: Runner, setting: Setting, progress: Progress | None) -> None:
        self.runs: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self._runner = runner
        self._setting = setting
        self._progress = progress
        self._total_runs = 0
        self._first_failures: dict[_Symptom, _Failure] = {}

    def replay(self, base: Chunking, seed: int) -> Outcome:
        """Run every chunking of an output, and return the outcome at one token a chunk."""
        usual = self._run(base)
        self.runs["per token"] += 1
        for kind, case in chunkings(base, seed):
            self.runs[kind] += 1
            difference = _difference(usual, self._run(case))
            if difference is not None:
                self.failures[kind] += 1
                self._first_failures.setdefault(_symptom(difference), _Failure(kind, case))
        return usual

    def counterexamples(self) -> list[Counterexample]:
        """A smallest case for each symptom. Symptoms that shrink to the same case give one."""
        by_description = {}
        for symptom, failure in list(self._first_failures.items())[:_MOST_COUNTEREXAMPLES]:
            example = self._describe(failure.kind, self._shrink(failure.case, symptom))
            by_description[example.description] = example
        return list(by_description.values())

    def _run(self, case: Chunking) -> Outcome:
        self._total_runs += 1
        if self._progress is not None:
            self._progress(self._total_runs)
        return self._runner(case.chunks())

    def _shrink(self, case: Chunking, symptom: _Symptom) -> Chunking:
        """A smallest case with this symptom.

        It must be as well formed as the first, or the fault could be blamed on the input. So it may
        have no new finding, and a parser that read the first one right must read it right too.
        """
        deadline = time.monotonic() + limits.SHRINK_SECONDS
        allowed_codes = self._finding_codes(case)
        was_right = self._agrees_with_ours(case, self._run(case.per_token()))

        def fails(candidate: Chunking) -> bool:
            if time.monotonic() > deadline:
                return False
            if not self._finding_codes(candidate) <= allowed_codes:
                return False
            usual = self._run(candidate.per_token())
            difference = _difference(usual, self._run(candidate))
            if difference is None or _symptom(difference) != symptom:
                return False
            return not was_right or self._agrees_with_ours(candidate, usual)

        return shrink(case, fails)

    def _describe(self, kind: str, case: Chunking) -> Counterexample:
        usual = self._run(case.per_token())
        outcome = self._run(case)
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
        )

    def _agrees_with_ours(self, case: Chunking, outcome: Outcome) -> bool:
        reference = our_parser(self._setting)(case.per_token().chunks())
        return first_difference(reference.message, outcome.message, loose=True) is None

    def _finding_codes(self, case: Chunking) -> set[str]:
        """What our parser finds wrong with the case's text."""
        setting = self._setting
        parse = parse_text(case.text, setting.format, setting.thinking, setting.tools)
        return {finding.code for finding in parse.findings}


def _difference(usual: Outcome, other: Outcome) -> FieldDifference | None:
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
