"""The format that a template writes: a shipped one where that fits, or else an inferred one."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from workbench.core.errors import FormatError
from workbench.core.finding import Finding
from workbench.parsing.formats.compiler.tables import writing_of
from workbench.parsing.formats.from_output import rare_formats_for
from workbench.parsing.formats.inference.calls import CallCandidates
from workbench.parsing.formats.inference.infer import Fit, infer
from workbench.parsing.formats.inference.outline import Outline, without_reasoning
from workbench.parsing.formats.inference.proof import ONE_CALL, ProofPart, Trials, read
from workbench.parsing.formats.inference.samples import Sample, SampleWriter, with_needed_variables
from workbench.parsing.formats.inference.unreadable import unreadable_calls
from workbench.parsing.formats.load import amended_format, load_format, shipped, write_format
from workbench.parsing.formats.spec import Format, Writing
from workbench.parsing.formats.syntax import CallSyntax, ReasoningSyntax
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program


class _Tried(NamedTuple):
    format: Format | None
    fit: Fit


_NOTHING = _Tried(None, Fit(reads_a_call=False, right=-1, clean=-1))


@dataclass(frozen=True)
class Examination:
    """What a template's own renderings show. `format` is None if none is needed, or none fits."""

    program: Program
    """The template as it was rendered, with any variables that it needs."""
    format: Format | None
    is_inferred: bool
    trials: Trials
    is_mentioned: bool = False
    """Whether the template writes no calls, and only spells out the format's markers."""

    @cached_property
    def proof(self) -> list[ProofPart]:
        return self.trials.proof(self.format)

    @property
    def writes_calls(self) -> bool:
        return ONE_CALL in self.trials.samples

    @property
    def reads_calls(self) -> bool:
        """Whether the round trip holds for one call, at least."""
        return any(part.name == ONE_CALL and part.status == "proved" for part in self.proof)

    @cached_property
    def sample(self) -> Sample | None:
        """A call as the template writes it, with reasoning if it can. Or else reasoning alone."""
        return self.trials.shown_sample(self.format)

    @cached_property
    def findings(self) -> list[Finding]:
        """A finding for each line of the template whose calls can't be read back."""
        return list(unreadable_calls(self.format, self.trials, self.proof))


@program_cache
def examine(program: Program, *, uses_shipped: bool = True) -> Examination:
    """The format of a template's answers. The result is shared.

    The common shipped formats are tried first, then the rare ones, and then inference. A later one
    is taken only if it reads the samples better.
    """
    program = with_needed_variables(program)
    writer = SampleWriter(program)
    outline = Outline.of(writer)
    trials = Trials(writer, outline)
    common = list(shipped().values()) if uses_shipped else []
    call = trials.samples.get(ONE_CALL)
    if call is None and uses_shipped:
        mentioned = _mentioned(program, common) or _mentioned(program, _rare(program.literals))
        if mentioned is not None:
            spec = _with_reasoning(mentioned, outline.reasoning)
            return Examination(program, spec, False, trials, is_mentioned=True)

    best = _best(_NOTHING, _fitting(common, outline, trials), outline, trials)
    if call is not None and uses_shipped and not best.fit.is_perfect(trials):
        best = _best(best, _fitting(_rare(call.text), outline, trials), outline, trials)
    if not best.fit.is_perfect(trials):
        inferred = infer(writer, outline, trials)
        if inferred is not None and inferred.fit > best.fit:
            # A shipped format may lack only the stop marker that inference has found.
            stopping = _with_stops(common, inferred.data.get("content", {}).get("stops"))
            best = _best(best, _fitting(stopping, outline, trials), outline, trials)
            if inferred.fit > best.fit:
                return Examination(program, write_format(inferred.data), True, trials)
    if best.format is None:
        return Examination(program, None, False, trials)
    return Examination(
        program, _writing_as(best.format, CallCandidates(writer, outline)), False, trials
    )


def _rare(text: str) -> list[Format]:
    """The formats in `more/` that may have written a text."""
    return [load_format(name) for name in rare_formats_for(text)]


def _with_stops(known: list[Format], stops: list[str] | None) -> list[Format]:
    """The formats, with the marker after which a template's turn of calls is over."""
    if not stops:
        return []
    amended = []
    for spec in known:
        if spec.syntax is None or spec.syntax.calls is None or spec.syntax.content.stops:
            continue
        content = spec.syntax.content.model_dump(exclude_defaults=True)
        with suppress(FormatError):
            amended.append(amended_format(spec, content={**content, "stops": stops}))
    return amended


def _fitting(known: list[Format], outline: Outline, trials: Trials) -> list[Format]:
    """The formats that read the template's call or, if it writes none, have its think markers."""
    sample = trials.samples.get(ONE_CALL)
    if sample is not None:
        # The call alone: an empty think block before it may be in markers that the format lacks.
        call = replace(
            sample, text=without_reasoning(sample.text, outline.reasoning), thinking=None
        )
        return [spec for spec in known if read(spec, call).is_right]
    if outline.reasoning is None:
        return []
    return [
        spec for spec in known if spec.name == "think" and _has_markers(spec, outline.reasoning)
    ]


def _best(best: _Tried, formats: list[Format], outline: Outline, trials: Trials) -> _Tried:
    """The first that reads the samples best, if need be with the template's think markers."""
    for spec in formats:
        if best.fit.is_perfect(trials):
            break
        fitted = _with_reasoning(spec, outline.reasoning)
        fit = Fit.of(trials.readings(fitted))
        if fit > best.fit:
            best = _Tried(fitted, fit)
    return best


def _has_markers(spec: Format, reasoning: ReasoningSyntax) -> bool:
    """Whether a format has a template's think markers. The one that closes tells."""
    return spec.thinking is not None and spec.spellings[spec.thinking.close] == reasoning.close


def _with_reasoning(spec: Format, reasoning: ReasoningSyntax | None) -> Format:
    """A format for one family's calls, with the reasoning of a template that writes another."""
    if reasoning is None or spec.syntax is None or _has_markers(spec, reasoning):
        return spec
    tool_parsers = {server: names.partition("+")[0] for server, names in spec.peers.items()}
    try:
        table = reasoning.model_dump(exclude_defaults=True)
        return amended_format(spec, reasoning=table, peers=tool_parsers)
    except FormatError:
        return spec


def _mentioned(program: Program, known: list[Format]) -> Format | None:
    """The format whose markers a template spells out, where it writes no calls."""
    text = program.literals
    best = None
    most_markers = 0
    for spec in known:
        if any(hint in text for hint in spec.hints):
            return spec
        markers = [mark for name, mark in spec.markers.items() if name not in spec.think_markers]
        is_better = spec.writing is not None and len(markers) > most_markers
        if is_better and all(marker in text for marker in markers):
            best = spec
            most_markers = len(markers)
    return best


def _writing_as(spec: Format, candidates: CallCandidates) -> Format:
    """A shipped format, with forced calls written as this template writes them.

    One format may read several syntaxes, but a model should be forced into its own.
    """
    if (
        spec.syntax is None
        or spec.writing is None
        or spec.writing.arguments not in ("json", "python")
    ):
        return spec
    if candidates.open_beside_calls:  # What stands before its calls is no part of them.
        return spec
    for calls in candidates:
        own = Writing.model_validate(writing_of(CallSyntax.model_validate(calls)))
        if own.arguments != spec.writing.arguments or _is_alike(own, spec.writing):
            break
        keys = {"before", "begin", "end", "between", "after"}
        return amended_format(spec, writing=own.model_dump(include=keys, exclude_none=True))
    return spec


def _is_alike(first: Writing, second: Writing) -> bool:
    """Whether one call is written the same, but for whitespace."""

    def text(writing: Writing) -> str:
        return re.sub(r"\s", "", f"{writing.before}{writing.begin}\0{writing.end}{writing.after}")

    return text(first) == text(second)
