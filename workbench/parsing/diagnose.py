"""What went wrong in one parsed output.

The model is blamed only for what it wrote inside a call or a think block that the format
recognised. Anything else could also come from a wrong format, a wrong `thinking` or a token limit.
"""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.parsing.arguments import CallChecker, json_problem
from workbench.parsing.engine import Engine, Transition
from workbench.parsing.readers.base import Schemas
from workbench.parsing.sink import Call, Kind, Segment
from workbench.protocol.response import Message


def _finding(
    code: str,
    severity: Severity,
    message: str,
    offset: int | None,
    *,
    subject: str,
    blame: Blame | None = None,
) -> Finding:
    """A parser finding. It needs a subject, as another choice may have the same code and offset."""
    return Finding(code, severity, message, "parser", offset=offset, blame=blame, subject=subject)


@dataclass
class Diagnosis:
    """The checks of an engine that has finished, and of the result that it gave."""

    engine: Engine
    thinking: bool | None
    text: str
    segments: list[Segment]
    message: Message
    schemas: Schemas | None

    def findings(self) -> Iterator[Finding]:
        """Everything that the checks find."""
        yield from self.engine.matcher.findings
        yield from filter(None, map(self._check_call, self.engine.sink.calls))
        reasoning = self._call_ends_reasoning() or self._unopened_reasoning()
        if reasoning is not None:
            yield reasoning
        yield from self._leaked_markers()
        yield from filter(None, (self._discarded_text(), self._empty_section(), self._lost_ids()))

    @cached_property
    def text_leaks(self) -> list[Transition]:
        """The markers in the text that had no transition, so that no lexer looked for them."""
        names = {
            text: name
            for name, text in self.engine.format.markers.items()
            if text not in self.engine.matched_by_id
        }
        if not names:
            return []
        leaks = []
        for found in re.finditer("|".join(map(re.escape, names)), self.text):
            offset = found.start()
            if self._kind_at(offset) != "marker" and not self._is_argument_data(offset):
                leaks.append(Transition(offset, names[found[0]], self._state_at(offset), None))
        return leaks

    # Each call.

    def _check_call(self, call: Call) -> Finding | None:
        """The one finding that best explains what is wrong with a call."""
        swallowed = self._swallowed_marker(call)
        if call.is_cut:
            return self._truncated_call(call, swallowed)
        if call.index is None:
            raw = quote(self.text[call.start : call.end].strip())
            text = (
                f"A call was discarded, because {call.problem or 'it has no name'}: {raw}. "
                "Check the format, and the ids in the history."
            )
            return _finding("discarded-text", "error", text, call.start, subject=raw)

        function = self.message.tool_calls[call.index].function
        # Related formats share markers. Read by the wrong one, arguments begin with other text.
        blame: Blame | None = "model" if function.arguments.startswith("{") else None
        if swallowed and self._has_broken_json(call):
            text = (
                f"{swallowed} has no transition inside the call to {call.name}, so it became "
                "part of the arguments. The model left out a marker before it."
            )
            subject = f"{swallowed} in the call to {call.name}"
            return _finding("marker-leak", "error", text, call.start, subject=subject, blame=blame)
        finding = self._checker.check(function, offset=call.start, blame=blame)
        if call.problem and (finding is None or finding.code == "unchecked-arguments"):
            text = (
                f"The call to {call.name} is malformed: {call.problem}. "
                "It is kept as far as it goes; check it."
            )
            subject = f"{call.name}: {call.problem}"
            return _finding(
                "malformed-call", "warning", text, call.start, subject=subject, blame=blame
            )
        return finding

    def _truncated_call(self, call: Call, swallowed: str | None) -> Finding:
        severity: Severity = "error"
        blame: Blame | None = None
        if call.index is None and swallowed:
            subject = f"a header, past {swallowed}"
            text = (
                f"A call's header runs to the end of the output, past {swallowed}, "
                "so there is no call."
            )
        elif call.index is None:
            subject = "a call's name"
            text = (
                "The output ends in a call that has no whole name yet, so there is no call. "
                "Raise max_tokens."
            )
        elif self._lacks_only_its_end(call):
            severity = "warning"
            subject = f"the end of {call.name}"
            text = (
                f"The output ends before the call to {call.name} is closed. "
                "Check max_tokens and the stop strings."
            )
        elif call.ends_in_string and swallowed:
            blame = "model"
            subject = f"a string in {call.name}, past {swallowed}"
            text = (
                f"A string in the call to {call.name} is never closed, so it swallowed "
                f"{swallowed} and ran to the end. The model dropped a quote; parse with token "
                "ids to end the call at its marker."
            )
        else:
            subject = f"the arguments of {call.name}"
            text = (
                f"The output ends inside the call to {call.name}, which is kept as far as it "
                "goes. Raise max_tokens."
            )
        return _finding("truncated-call", severity, text, call.start, subject=subject, blame=blame)

    def _swallowed_marker(self, call: Call) -> str | None:
        """The first marker that ended up as text in a call."""
        places = []
        for marker in self.engine.format.markers.values():
            offset = self.text.rfind(marker, call.start, call.end)
            if offset >= 0 and self._kind_at(offset) != "marker":
                places.append((offset, marker))
        if not places:
            return None
        _, first = min(places)
        return first

    def _lacks_only_its_end(self, call: Call) -> bool:
        """Whether a call that was cut off has whole arguments."""
        if self._has_broken_json(call):
            return False
        if self._meaning(self.engine.state_name) in ("name", "key", "value"):
            return False
        return self.text[call.start : call.end].rstrip().endswith(("}", ")"))

    # Reasoning.

    def _call_ends_reasoning(self) -> Finding | None:
        for move in self._moves:
            if self._meaning(move.source) != "reasoning" or not move.marker:
                continue
            if self.engine.format.opens_call(move.marker, move.source):
                text = (
                    "A call begins inside reasoning, which was never closed. "
                    "We end reasoning there; some servers lose the call."
                )
                return _finding(
                    "call-in-reasoning",
                    "warning",
                    text,
                    move.offset,
                    subject="a call that ends reasoning",
                    blame=self._blame_for_open_reasoning(move.offset),
                )
        return None

    def _unopened_reasoning(self) -> Finding | None:
        spec = self.engine.format
        if spec.thinking is None or self.thinking is not None:
            return None
        closes = [move for move in self._moves if move.marker == spec.thinking.close]
        if not closes or self._meaning(closes[0].source) != "content":
            return None
        marker = spec.spellings[spec.thinking.close]
        text = (
            f"{marker} closes reasoning that nothing opened, so the text before it went to "
            "content. The prompt probably opened the block: use thinking=True."
        )
        return _finding("unopened-reasoning", "warning", text, closes[0].offset, subject=marker)

    def _blame_for_open_reasoning(self, offset: int) -> Blame | None:
        """The model, if it opened the think block itself, and does not close it after `offset`."""
        thinking = self.engine.format.thinking
        if thinking is None:
            return None
        before = {move.marker for move in self._moves if move.offset < offset}
        after = {move.marker for move in self._moves if move.offset > offset}
        if thinking.open in before and thinking.close not in after:
            return "model"
        return None

    # Text that went to the wrong place, or to none.

    def _leaked_markers(self) -> Iterator[Finding]:
        """A finding for the markers that went to content, and one for those in reasoning."""
        id_leaks = [leak for leak in self.engine.transitions if leak.target is None]
        groups: dict[tuple[Kind, bool], list[Transition]] = {}
        for leak in sorted(id_leaks + self.text_leaks, key=attrgetter("offset")):
            kind = self._kind_at(leak.offset)
            if kind in ("reasoning", "content"):
                is_disabled = leak.marker in self.engine.disabled_markers
                groups.setdefault((kind, is_disabled), []).append(leak)
        for (kind, is_disabled), leaks in groups.items():
            yield self._leak(leaks, kind, is_disabled=is_disabled)

    def _leak(self, leaks: list[Transition], kind: Kind, *, is_disabled: bool) -> Finding:
        spec = self.engine.format
        first = leaks[0]
        names = dict.fromkeys(str(leak.marker) for leak in leaks)
        markers = listing([spec.markers[name] for name in names])
        subject = f"{markers} in {kind}"
        if is_disabled:
            text = (
                f"Thinking is off, so {markers} went to {kind} as text. "
                "If the model did think, turn it on."
            )
            return _finding("marker-leak", "info", text, first.offset, subject=subject)
        if kind == "reasoning" and any(spec.opens_call(name, spec.start) for name in names):
            text = (
                f"{markers} stands inside reasoning, where it is text and makes no call. "
                "The model did not close its reasoning first."
            )
            blame = self._blame_for_open_reasoning(first.offset)
            return _finding(
                "call-in-reasoning", "warning", text, first.offset, subject=subject, blame=blame
            )
        text = (
            f"{markers} has no transition from the state {first.source}, so the client gets it "
            f"as {kind}. Check the format and `thinking`."
        )
        return _finding("marker-leak", "warning", text, first.offset, subject=subject)

    def _discarded_text(self) -> Finding | None:
        lost = [segment for segment in self.segments if self._is_unexplained_loss(segment)]
        if not lost:
            return None
        first = lost[0]
        words = quote(self.text[first.start : first.end].strip())
        what = f"{words} in the state {self._state_at(first.start)}"
        if len(lost) > 1:
            what += f", and {len(lost) - 1} more,"
        text = (
            f"{what} belongs to no field, so the client never sees it. "
            "If it matters, check the format."
        )
        return _finding("discarded-text", "warning", text, first.start, subject=words)

    def _is_unexplained_loss(self, segment: Segment) -> bool:
        """Whether more than whitespace was discarded, outside any call with its own finding."""
        if segment.kind != "discarded" or self.text[segment.start : segment.end].isspace():
            return False
        call = self._call_at(segment.end - 1)
        if call is None:
            return True
        return call.index is not None and not call.is_cut and call.problem is None

    # The end of the output.

    def _empty_section(self) -> Finding | None:
        """The finding for an output whose last act is to open a section of calls."""
        if self._meaning(self.engine.state_name) != "discard":
            return None
        openings = [
            move for move in self._moves if self._meaning(move.source) in ("content", "reasoning")
        ]
        if not openings:
            return None
        offset = openings[-1].offset
        has_moved = any(move.offset > offset for move in self._moves)
        has_call = any(call.start >= offset for call in self.engine.sink.calls)
        if has_moved or has_call:
            return None
        text = "The output opens a section of calls and ends before any call. Raise max_tokens."
        return _finding("truncated-call", "error", text, offset, subject="a section of calls")

    def _lost_ids(self) -> Finding | None:
        """The finding for markers that are in the ids and not in the text."""
        gate = self.engine.gate
        if gate is None or not gate.missing:
            return None
        markers = listing(gate.missing)
        text = (
            f"The ids hold {markers}, and the text does not. Decode with skip_special_tokens=False."
        )
        return _finding("marker-missing", "warning", text, None, subject=markers)

    # Looking things up.

    @cached_property
    def _checker(self) -> CallChecker:
        return CallChecker(self.schemas, "parser")

    @cached_property
    def _moves(self) -> list[Transition]:
        """The transitions that were taken."""
        return [transition for transition in self.engine.transitions if transition.target]

    @cached_property
    def _json_problems(self) -> list[str | None]:
        return [json_problem(call.function.arguments) for call in self.message.tool_calls]

    def _has_broken_json(self, call: Call) -> bool:
        return call.index is not None and self._json_problems[call.index] is not None

    def _is_argument_data(self, offset: int) -> bool:
        """Whether a marker here is only data: in a string of a call's arguments."""
        call = self._call_at(offset)
        if call is None or self._kind_at(offset) != "arguments":
            return False
        return call.ends_in_string or not self._has_broken_json(call)

    def _meaning(self, state_name: str) -> str:
        return self.engine.format.states[state_name].text

    def _state_at(self, offset: int) -> str:
        if not self._moves:
            return self.engine.state_name
        index = bisect_right(self._moves, offset, key=attrgetter("offset")) - 1
        if index < 0:
            return self._moves[0].source
        return str(self._moves[index].target)

    def _kind_at(self, offset: int) -> Kind:
        index = bisect_right(self.segments, offset, key=attrgetter("start")) - 1
        return self.segments[index].kind

    def _call_at(self, offset: int) -> Call | None:
        calls = self.engine.sink.calls
        index = bisect_right(calls, offset, key=attrgetter("start")) - 1
        if index >= 0 and offset < calls[index].end:
            return calls[index]
        return None
