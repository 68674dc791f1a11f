"""The replay check: does a parser give the same message however its input is cut?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pprint import pformat

from workbench.core import limits
from workbench.core.codes import Blame
from workbench.core.errors import RequestError
from workbench.core.finding import Finding, merge_findings
from workbench.core.record import Record
from workbench.core.text import listing
from workbench.core.values import Json, private_copy
from workbench.parsing.formats.load import FormatLike, as_argument
from workbench.parsing.output import Ids, Output
from workbench.parsing.pieces import StandInTokens, token_chunks
from workbench.parsing.replay.chunkings import Chunking, Unit, Units
from workbench.parsing.replay.peers.choose import ParserLike, importable, open_parser, parser_name
from workbench.parsing.replay.peers.interface import our_parser
from workbench.parsing.replay.setting import Setting, set_up
from workbench.parsing.replay.trial import Counterexample, Progress, Reply, Trial
from workbench.protocol.response import Message

_SPELLED_OUT_SHARE = 0.25  # That run is no part of the check, and gets this much more time.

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
class ReplayCheck(Record):
    """How a parser fared under many chunkings of one output.

    `message` is its result at one token a chunk. `runs` and `failures` count chunkings by kind.
    `spelled_out` is its result if the markers are spelled in ordinary tokens, which should differ
    from `message`. `options` are the arguments that repeat the check. `left_out` counts, by
    kind, the chunkings for which there was no time.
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
    options: Json
    left_out: dict[str, int] = field(default_factory=dict)

    @property
    def passed(self) -> bool:
        """Whether the parser gave one message under every chunking tried, and did not raise.

        It has not passed if the check was stopped before it could compare anything.
        """
        codes = {finding.code for finding in self.findings}
        return codes.isdisjoint({"chunking-dependent", "parser-crash", "work-limit"})

    def to_pytest(self) -> str:
        """A test file that fails until the parser is mended."""
        options = dict(self.options)
        format = options.pop("format")
        source = f"import workbench as wb\n\nOPTIONS = {pformat(options, sort_dicts=False)}\n"
        for number, case in enumerate(self.counterexamples, 1):
            source += _TEST.format(
                number=number,
                description=ascii(case.description)[1:-1],
                format=repr(format),
                tokens=repr(list(chain.from_iterable(case.tokens))),
                chunks=repr(case.chunks),
                grouped=repr(case.tokens),
            )
        return source


def check_parser(
    output: Output,
    format: FormatLike | None = None,
    *,
    parser: ParserLike = None,
    python: str | None = None,
    thinking: bool | None = None,
    tools: list[Json] | None = None,
    tokenizer: object = None,
    token_ids: Ids = None,
    seed: int = 0,
    seconds: float | None = None,
    progress: Progress | None = None,
) -> ReplayCheck:
    """A parser's results under many chunkings of an output, with a minimal case for each fault.

    >>> import workbench as wb
    >>> wb.check_parser("<think>Low tide.</think>At six.", "think").passed
    True
    >>> class Strips:
    ...     def feed(self, text, token_ids):
    ...         return [{"content": text.rstrip()}]
    ...
    ...     def finish(self):
    ...         return []
    >>> check = wb.check_parser("It is low at six.", "think", parser=Strips)
    >>> print(check.counterexamples[0].description)
    content has 'is' in place of ' is ' when the text lags 2 character(s) behind the ids.

    `parser` is ours by default. `seed` decides the random cuts. `seconds` limits the whole check:
    by default to 20, or to 180 for an output of up to 1,500 characters. A finding says what was
    left out. `progress` is called with the number of runs so far, before each run and during a
    long one. The other arguments are those of `compare_parser`.
    """
    if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
        raise RequestError(f"seconds is {seconds!r}. It should be a number above 0.")
    setting, _ = set_up(
        output, format, thinking=thinking, tools=tools, tokenizer=tokenizer, token_ids=token_ids
    )
    bases = [Chunking(_units(setting), with_ids=True)]
    if parser is None:  # Ours must work on text alone too. Others may count on ids.
        bases.append(replace(bases[0], with_ids=False))
    if seconds is None:
        seconds = limits.SHORT_REPLAY_SECONDS if bases[0].is_short else limits.REPLAY_SECONDS
    spelled_ids = _with_markers_spelled_out(setting)
    with open_parser(parser, replace(setting, ids=setting.ids + spelled_ids), python) as run:
        trial = Trial(run, setting, seconds, progress)
        usual = trial.replay(bases, seed)
        counterexamples = trial.counterexamples()
        spelled_out = None
        if usual is not None and spelled_ids != setting.ids:
            spelled_chunks = token_chunks(spelled_ids, setting.table)
            spelled_out = trial.run_once(spelled_chunks, seconds * _SPELLED_OUT_SHARE)

    findings = list(_limit_findings(parser_name(parser), trial, bases[0], seconds))
    if usual is not None:
        findings = [*_findings(parser, setting, usual, counterexamples), *findings]
    options = {
        "format": as_argument(setting.format),
        "parser": importable(parser),
        "python": python,
        "thinking": thinking,
        "tools": tools,
    }
    return ReplayCheck(
        parser=parser_name(parser),
        format=setting.format.name,
        message=Message() if usual is None else usual.message,
        runs=_in_planned_order(trial.runs, trial),
        failures=_in_planned_order(trial.failures, trial),
        counterexamples=counterexamples,
        spelled_out=None if spelled_out is None else spelled_out.message,
        findings=findings,
        options=private_copy(options),
        left_out=dict(trial.planned - trial.runs),
    )


def _in_planned_order(counts: Mapping[str, int], trial: Trial) -> dict[str, int]:
    return {kind: counts[kind] for kind in trial.planned if kind in counts}


def _limit_findings(name: str, trial: Trial, base: Chunking, seconds: float) -> Iterator[Finding]:
    """The findings that say what the check did not try."""
    if trial.given_up:
        yield from merge_findings(trial.given_up)
        return
    left_out = trial.planned - trial.runs
    if left_out and len(trial.runs) < 2:
        text = (
            f"{name} was stopped at the time limit of {seconds:g} s, before two chunkings could be "
            "compared. Give a shorter output, or more seconds."
        )
        yield Finding("work-limit", "error", text, "parser")
        return
    sentences = []
    if not base.is_short:
        sentences.append(
            f"The output is too long to try all of its {len(base.text) - 1:,} two-way cuts, "
            "so they were sampled."
        )
    if left_out:
        kinds = [f"{runs:,} of {kind!r}" for kind, runs in left_out.items()]
        sentences.append(
            f"The time limit of {seconds:g} s allowed {trial.runs.total():,} of "
            f"{trial.planned.total():,} runs, and left out {listing(kinds, len(kinds))}."
        )
    if sentences:
        text = f"{' '.join(sentences)} A shorter output is checked more fully."
        yield Finding("sampled-check", "info", text, "parser")


def _findings(
    parser: ParserLike, setting: Setting, usual: Reply, counterexamples: list[Counterexample]
) -> Iterator[Finding]:
    name = parser_name(parser)
    # A parser is part of a server, and no input excuses one whose result depends on the chunking.
    # A crash blames nobody, since a parser for another format would crash too.
    blame: Blame | None = None if parser is None else "server"
    for case in counterexamples:
        text = f"In {name}, {case.description}"
        if not case.is_minimal:
            text += " The time was up before this case could be made minimal."
        yield Finding("chunking-dependent", "error", text, "parser", blame=blame)
    if usual.raised:
        yield Finding("parser-crash", "error", f"{name} raises {usual.raised}", "parser")
    elif not usual.has_deltas:
        reference = our_parser(setting)(token_chunks(setting.ids, setting.table))
        if any(reference.deltas):
            text = (
                f"{name} sent nothing at all, so the check proves nothing. "
                "feed and finish should return deltas."
            )
            yield Finding("parser-mismatch", "warning", text, "parser")


def _units(setting: Setting) -> Units:
    """The output's tokens, with those that share one character joined."""
    units = []
    ids: list[int] = []
    for token in token_chunks(setting.ids, setting.table):
        ids += token.token_ids or ()
        if token.text:
            units.append(Unit(token.text, tuple(ids)))
            ids = []
    return tuple(units)


def _with_markers_spelled_out(setting: Setting) -> list[int]:
    """The output's ids, with ordinary tokens in place of each marker's own."""
    added_ids = setting.table.added_ids
    markers = {
        added_ids[text]: text for text in setting.format.markers.values() if text in added_ids
    }
    ids: list[int] = []
    for token_id in setting.ids:
        if token_id in markers:
            ids += _spell(markers[token_id], setting)
        else:
            ids.append(token_id)
    return ids


def _spell(marker: str, setting: Setting) -> Sequence[int]:
    table = setting.table
    if isinstance(table, StandInTokens):
        return [table.id_of(part) for part in (marker[:1], marker[1:-1], marker[-1:])]
    return table.encode_inside(marker, as_plain_text=True)
