"""What went wrong in one parsed output.

The model is blamed only for what it wrote inside a call or a think block that the format
recognised. Anything else could also come from a wrong format, a wrong `thinking` or a token limit.
"""

from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property
from operator import attrgetter

from workbench.core.codes import Blame
from workbench.core.finding import Finding, merge_findings
from workbench.core.text import listing, quote
from workbench.parsing.arguments import CallChecker
from workbench.parsing.checks.call_text import reader_recoveries
from workbench.parsing.checks.evidence import OutputEvidence, parser_finding
from workbench.parsing.checks.structure import (
    Recovery,
    Structure,
    markers_in_labels,
    openings_without_calls,
    recovery_finding,
    stray_finding,
)
from workbench.parsing.checks.unfinished import (
    MARKUP_PARTS,
    missing_marker,
    shown,
    swallowed_markers,
    unfinished_call,
)
from workbench.parsing.engine import Transition
from workbench.parsing.formats.roles import marker_needed
from workbench.parsing.sink import Call, Kind, Segment

# A call with one of these has a finding about its syntax, so a recovery in it is only a symptom.
_SYNTAX_CODES = ("discarded-text", "malformed-call", "marker-leak", "truncated-call")


class Diagnosis(OutputEvidence):
    """The checks of one parsed output."""

    def findings(self) -> Iterator[Finding]:
        """Everything that the checks find."""
        structure = Structure(self)
        found = list(self._faults(structure))
        yield from found
        # Most other faults leave a section open too, so that counts only where it is the only one.
        if structure.open_end is not None and all(other.severity == "info" for other in found):
            yield recovery_finding(self, structure.open_end)

    def _faults(self, structure: Structure) -> Iterator[Finding]:
        yield from self.engine.matcher.findings
        yield from filter(None, self._call_findings)
        yield from self._recoveries_and_strays(structure)
        leaks = list(self._leaked_markers())
        reasoning = self._call_ends_reasoning() or self._unopened_reasoning()
        if reasoning is None and not any(leak.code == "call-in-reasoning" for leak in leaks):
            reasoning = self._unclosed_reasoning()
        yield from filter(None, (reasoning, *leaks, self._discarded_text(), self._lost_ids()))

    @cached_property
    def text_leaks(self) -> list[Transition]:
        """The markers in the text that had no transition, so that no lexer looked for them."""
        leaks = []
        for offset, name in self.markers_between(0, len(self.text)):
            if self.format.markers[name] in self.engine.matched_by_id:
                continue
            if self.kind_at(offset) != "marker" and not self._is_argument_data(offset):
                leaks.append(Transition(offset, name, self.state_at(offset), None))
        return leaks

    # Each call.

    @cached_property
    def _call_findings(self) -> list[Finding | None]:
        return [self._check_call(call) for call in self.calls]

    def _check_call(self, call: Call) -> Finding | None:
        """The one finding that best explains what is wrong with a call."""
        if call.is_cut:
            return missing_marker(self, call) or unfinished_call(self, call)
        if call.index is None:
            return missing_marker(self, call) or self._discarded_call(call)

        function = self.message.tool_calls[call.index].function
        # Related formats share markers. Read by the wrong one, arguments begin with other text.
        blame: Blame | None = "model" if function.arguments.startswith("{") else None
        if call.problem or self.has_broken_json(call) or self._has_misplaced_marker(call):
            finding = self._broken_call(call, blame)
            if finding is not None:
                return finding
        finding = self._checker.check(function, offset=call.start, blame=blame)
        if call.problem and (finding is None or finding.code == "unchecked-arguments"):
            text = (
                f"The call to {call.name} is malformed: {call.problem}. "
                "It is kept as far as it goes; check it."
            )
            subject = f"{call.name}: {call.problem}"
            return parser_finding(
                "malformed-call", "warning", text, call.start, subject=subject, blame=blame
            )
        return finding

    def _has_misplaced_marker(self, call: Call) -> bool:
        """Whether a marker is text in a part of the call that holds no data."""
        states = [self.state_at(offset) for offset, _ in swallowed_markers(self, call)]
        return any(self.meaning(state) in MARKUP_PARTS for state in states)

    def _discarded_call(self, call: Call) -> Finding:
        raw = quote(self.text[call.start : call.end].strip())
        text = (
            f"A call was discarded, because {call.problem or 'it has no name'}: {raw}. "
            "Check the format, and the ids in the history."
        )
        return parser_finding("discarded-text", "error", text, call.start, subject=raw)

    def _broken_call(self, call: Call, blame: Blame | None) -> Finding | None:
        """The finding for a broken call, if a marker that is missing in it explains that."""
        swallowed = swallowed_markers(self, call)
        if not swallowed or not self.has_broken_json(call):
            return missing_marker(self, call)
        offset, name = swallowed[0]
        marker = self.format.markers[name]
        if self.meaning(self.state_at(offset)) == "string":
            return missing_marker(self, call)
        needed = marker_needed(self.format, self.state_at(offset), name)
        text = (
            f"{marker} has no transition inside the call to {call.name}, so it became part of "
            f"the arguments. The model left out {shown(needed or 'a marker')} before it."
        )
        subject = f"{marker} in the call to {call.name}"
        return parser_finding(
            "marker-leak", "error", text, call.start, subject=subject, blame=blame
        )

    # What we read although it is malformed.

    def _recoveries_and_strays(self, structure: Structure) -> Iterator[Finding]:
        """A finding for each kind of recovery, and for markers that were dropped."""
        findings = [
            recovery_finding(self, recovery)
            for recovery in [*structure.recoveries, *self._reader_recoveries()]
            if not self._is_in_broken_call(recovery.offset)
        ]
        strays = [*structure.strays, *markers_in_labels(self)]
        if strays:
            findings.append(stray_finding(self, strays))
        yield from merge_findings(findings, openings_without_calls(self))

    def _reader_recoveries(self) -> Iterator[Recovery]:
        previous = None
        for call in self.calls:
            if call.index is not None and not self.has_broken_json(call):
                yield from reader_recoveries(self, call, previous)
            previous = call

    def _is_in_broken_call(self, offset: int) -> bool:
        """Whether an offset is in a call, or at its end, whose syntax has a finding."""
        index = bisect_right(self.calls, offset, key=attrgetter("start")) - 1
        if index < 0 or offset > self.calls[index].end:
            return False
        finding = self._call_findings[index]
        return finding is not None and finding.code in _SYNTAX_CODES

    # Reasoning.

    def _call_ends_reasoning(self) -> Finding | None:
        for move in self.moves:
            if self.meaning(move.source) != "reasoning" or not move.marker:
                continue
            if self.format.opens_call(move.marker, move.source):
                text = (
                    "A call begins inside reasoning, which was never closed. "
                    "We end reasoning there; some servers lose the call."
                )
                return parser_finding(
                    "call-in-reasoning",
                    "warning",
                    text,
                    move.offset,
                    subject="a call that ends reasoning",
                    blame=self._blame_for_open_reasoning(move.offset),
                )
        return None

    def _unopened_reasoning(self) -> Finding | None:
        spec = self.format
        if spec.thinking is None or self.thinking is not None:
            return None
        closes = [move for move in self.moves if move.marker == spec.thinking.close]
        if not closes or self.meaning(closes[0].source) != "content":
            return None
        marker = spec.spellings[spec.thinking.close]
        text = (
            f"{marker} closes reasoning that nothing opened, so the text before it went to "
            "content. The prompt probably opened the block: use thinking=True (--thinking)."
        )
        return parser_finding(
            "unopened-reasoning", "warning", text, closes[0].offset, subject=marker
        )

    def _unclosed_reasoning(self) -> Finding | None:
        if self.meaning(self.engine.state_name) != "reasoning" or not self.text.strip():
            return None
        thinking = self.format.thinking
        openings = [move for move in self.moves if self.meaning(move.source) != "reasoning"]
        text = "Reasoning is never closed"
        if thinking is not None:
            text += f" by {self.format.spellings[thinking.close].strip()}"
        text += ", so there is no answer after it. "
        if self.has_stopped:
            text += "No token limit ended it: the model stopped early, or a stop string matched."
        elif self.finish_reason == "length":
            text += "Raise max_tokens."
        else:
            text += "If the output was cut off, allow it more tokens."
        if self.thinking and not self.moves and self.finish_reason != "length":
            text += " If this is the answer, the model did not think: turn thinking off."
        offset = openings[-1].offset if openings else 0
        return parser_finding("unclosed-reasoning", "warning", text, offset, subject="reasoning")

    def _blame_for_open_reasoning(self, offset: int) -> Blame | None:
        """The model, if it opened the think block itself, and does not close it after `offset`."""
        thinking = self.format.thinking
        if thinking is None:
            return None
        before = {move.marker for move in self.moves if move.offset < offset}
        after = {move.marker for move in self.moves if move.offset > offset}
        if thinking.open in before and thinking.close not in after:
            return "model"
        return None

    # Text that went to the wrong place, or to none.

    def _leaked_markers(self) -> Iterator[Finding]:
        """A finding for the markers that went to content, and one for those in reasoning."""
        id_leaks = [leak for leak in self.engine.transitions if leak.target is None]
        groups: dict[tuple[Kind, bool], list[Transition]] = {}
        for leak in sorted(id_leaks + self.text_leaks, key=attrgetter("offset")):
            kind = self.kind_at(leak.offset)
            if kind in ("reasoning", "content"):
                is_disabled = leak.marker in self.engine.disabled_markers
                groups.setdefault((kind, is_disabled), []).append(leak)
        for (kind, is_disabled), leaks in groups.items():
            yield self._leak(leaks, kind, is_disabled=is_disabled)

    def _leak(self, leaks: list[Transition], kind: Kind, *, is_disabled: bool) -> Finding:
        spec = self.format
        first = leaks[0]
        names = dict.fromkeys(str(leak.marker) for leak in leaks)
        markers = listing([spec.markers[name] for name in names])
        subject = f"{markers} in {kind}"
        if is_disabled:
            text = (
                f"Thinking is off, so {markers} went to {kind} as text. "
                "If the model did think, turn it on."
            )
            return parser_finding("marker-leak", "info", text, first.offset, subject=subject)
        if kind == "reasoning" and any(spec.opens_call(name, spec.start) for name in names):
            text = (
                f"{markers} stands inside reasoning, where it is text and makes no call. "
                "The model did not close its reasoning first."
            )
            blame = self._blame_for_open_reasoning(first.offset)
            return parser_finding(
                "call-in-reasoning", "warning", text, first.offset, subject=subject, blame=blame
            )
        text = (
            f"{markers} has no transition from the state {first.source}, so the client gets it "
            f"as {kind}. Check the format and `thinking`."
        )
        return parser_finding("marker-leak", "warning", text, first.offset, subject=subject)

    def _discarded_text(self) -> Finding | None:
        lost = [segment for segment in self.segments if self._is_unexplained_loss(segment)]
        if not lost:
            return None
        first = lost[0]
        words = quote(self.text[first.start : first.end].strip())
        what = f"{words} in the state {self.state_at(first.start)}"
        if len(lost) > 1:
            what += f", and {len(lost) - 1} more,"
        text = (
            f"{what} belongs to no field, so the client never sees it. "
            "If it matters, check the format."
        )
        return parser_finding("discarded-text", "warning", text, first.start, subject=words)

    def _is_unexplained_loss(self, segment: Segment) -> bool:
        """Whether more than whitespace was discarded, outside any call with its own finding."""
        if segment.kind != "discarded" or self.text[segment.start : segment.end].isspace():
            return False
        call = self.call_at(segment.end - 1)
        if call is None:
            broken = self.call_at(segment.start - 1)  # Its reader gave up on the rest.
            return broken is None or broken.problem is None
        return call.problem is None and not self._is_in_broken_call(segment.end - 1)

    # The end of the output.

    def _lost_ids(self) -> Finding | None:
        """The finding for markers that are in the ids and not in the text."""
        gate = self.engine.gate
        if gate is None or not gate.missing:
            return None
        markers = listing(gate.missing)
        text = (
            f"The ids hold {markers}, and the text does not. Decode with skip_special_tokens=False."
        )
        return parser_finding("marker-missing", "warning", text, None, subject=markers)

    # Looking things up.

    @cached_property
    def _checker(self) -> CallChecker:
        return CallChecker(self.schemas, "parser")

    def _is_argument_data(self, offset: int) -> bool:
        """Whether a marker here is only data: in a string of a call's arguments."""
        call = self.call_at(offset)
        if call is None or self.kind_at(offset) != "arguments":
            return False
        return call.ends_in_string or not self.has_broken_json(call)
