"""What went wrong in one parsed output."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from workbench.core.finding import Finding, Severity, worst_first
from workbench.core.text import listing, quote
from workbench.parsing.arguments import check_call, json_problem
from workbench.parsing.engine import Engine, Transition
from workbench.parsing.readers.base import Schemas
from workbench.parsing.sink import Call, Segment
from workbench.protocol.response import Message


def _finding(code: str, severity: Severity, message: str, offset: int | None) -> Finding:
    return Finding(code, severity, message, "parser", offset=offset)


@dataclass
class Diagnosis:
    engine: Engine
    thinking: bool | None
    text: str
    segments: list[Segment]
    message: Message
    schemas: Schemas | None

    def findings(self, extra: Sequence[Finding]) -> list[Finding]:
        calls = [finding for call in self.engine.sink.calls if (finding := self._call(call))]
        found = [
            *extra,
            *calls,
            *self._reasoning(),
            *self._leaks(),
            *self._discarded(),
            *self._ending(),
        ]
        return worst_first(found)

    @cached_property
    def _moves(self) -> list[Transition]:
        return [each for each in self.engine.transitions if each.target]

    def _state_at(self, offset: int) -> str:
        index = bisect_right(self._moves, offset, key=lambda each: each.offset)
        if index:
            return str(self._moves[index - 1].target)
        return self._moves[0].source if self._moves else self.engine.name

    def _kind_at(self, offset: int) -> str:
        return self.segments[
            bisect_right(self.segments, offset, key=lambda each: each.start) - 1
        ].kind

    def _call_at(self, offset: int) -> Call | None:
        calls = self.engine.sink.calls
        index = bisect_right(calls, offset, key=lambda call: call.start) - 1
        return calls[index] if index >= 0 and offset < calls[index].end else None

    @cached_property
    def text_leaks(self) -> list[Transition]:
        """Markers without a transition that the lexer had no reason to look for."""
        spec = self.engine.format
        names = {text: name for name, text in spec.markers.items() if text not in self.engine.by_id}
        leaks = []
        for found in re.finditer("|".join(map(re.escape, names)), self.text) if names else ():
            kind, call = self._kind_at(found.start()), self._call_at(found.start())
            is_data = (
                kind == "arguments"
                and call is not None
                and (call.in_string or not self._broken(call))
            )
            if kind != "marker" and not is_data:
                leaks.append(
                    Transition(found.start(), names[found[0]], self._state_at(found.start()), None)
                )
        return leaks

    def _broken(self, call: Call) -> str | None:
        return None if call.index is None else self._json_problems[call.index]

    @cached_property
    def _json_problems(self) -> list[str | None]:
        return [json_problem(call.function.arguments) for call in self.message.tool_calls]

    @cached_property
    def _all_leaks(self) -> list[Transition]:
        by_id = [each for each in self.engine.transitions if each.target is None]
        return sorted(by_id + self.text_leaks, key=lambda each: each.offset)

    def _call(self, call: Call) -> Finding | None:
        raw = self.text[call.start : call.end]
        swallowed = self._swallowed(call, raw)
        if call.cut:
            return self._truncated(call, swallowed)
        if call.index is None:
            text = f"A call was discarded, because {call.problem or 'it has no name'}: {quote(raw.strip())}."
            return _finding(
                "discarded-text",
                "error",
                f"{text} Check the format, and the ids in the history.",
                call.start,
            )
        if swallowed and self._broken(call):
            text = f"{swallowed} has no transition inside the call to {call.name}, so it became part of the arguments."
            return _finding(
                "marker-leak", "error", f"{text} The model left out a marker before it.", call.start
            )
        found = check_call(self.message.tool_calls[call.index].function, self.schemas, call.start)
        if found is None and call.problem:
            text = f"The call to {call.name} is malformed: {call.problem}. It is kept as far as it goes; check it."
            return _finding("malformed-call", "warning", text, call.start)
        return found

    def _swallowed(self, call: Call, raw: str) -> str | None:
        """The first marker that ended up as a call's text."""
        markers = self.engine.format.markers.values()
        places = [(at, marker) for marker in markers if (at := raw.rfind(marker)) >= 0]
        return next(
            (marker for at, marker in sorted(places) if self._kind_at(call.start + at) != "marker"),
            None,
        )

    def _truncated(self, call: Call, swallowed: str | None) -> Finding:
        if call.index is None:
            text = "The output ends in a call that has no whole name yet, so there is no call. Raise max_tokens."
            if swallowed:
                text = f"A call's header runs to the end of the output, past {swallowed}, so there is no call."
        elif call.in_string and swallowed:
            text = (
                f"A string in the call to {call.name} is never closed, so it swallowed {swallowed} and ran to the end. "
                "The model dropped a quote; parse with token ids to end the call at its marker."
            )
        else:
            text = f"The output ends inside the call to {call.name}, which is kept as far as it goes. Raise max_tokens."
        is_usable = (
            call.index is not None and not self._broken(call) and self._ends_after_value(call)
        )
        if is_usable:
            text = f"The output ends before the call to {call.name} is closed. Check max_tokens and the stop strings."
        return _finding("truncated-call", "warning" if is_usable else "error", text, call.start)

    def _ends_after_value(self, call: Call) -> bool:
        meaning = self.engine.format.states[self.engine.name].text
        raw = self.text[call.start : call.end].rstrip()
        return meaning not in ("name", "key", "value") and raw.endswith(("}", ")"))

    def _reasoning(self) -> Iterator[Finding]:
        spec = self.engine.format
        for move in self._moves:
            meaning = spec.states[move.source].text
            if meaning == "reasoning" and move.marker and spec.opens_call(move.marker, move.source):
                text = "A call begins inside reasoning, which was never closed. We end reasoning there; some servers"
                yield _finding(
                    "call-in-reasoning", "warning", f"{text} lose the call.", move.offset
                )
                return
        closes = [
            each for each in self._moves if spec.thinking and each.marker == spec.thinking.close
        ]
        if closes and self.thinking is None and spec.states[closes[0].source].text == "content":
            yield _finding(
                "unopened-reasoning",
                "warning",
                f"{spec.spellings[closes[0].marker or '']} closes reasoning that nothing opened, so the text before it "
                "went to content. The prompt probably opened the block: use thinking=True.",
                closes[0].offset,
            )

    def _leaks(self) -> Iterator[Finding]:
        spec = self.engine.format
        groups: dict[tuple[str, str], list[Transition]] = {}
        for leak in self._all_leaks:
            kind = self._kind_at(leak.offset)
            if kind in ("reasoning", "content"):
                groups.setdefault(
                    (kind, "off" if leak.marker in self.engine.disabled else "on"), []
                ).append(leak)
        for (kind, switch), leaks in groups.items():
            names = listing(list(dict.fromkeys(spec.markers[str(leak.marker)] for leak in leaks)))
            if switch == "off":
                text = f"Thinking is off, so {names} went to {kind} as text. If the model did think, turn it on."
                yield _finding("marker-leak", "info", text, leaks[0].offset)
            elif kind == "reasoning" and any(
                spec.opens_call(str(leak.marker), spec.start) for leak in leaks
            ):
                text = f"{names} stands inside reasoning, where it is text and makes no call. The model did not close"
                yield _finding(
                    "call-in-reasoning", "warning", f"{text} its reasoning first.", leaks[0].offset
                )
            else:
                text = f"{names} has no transition from the state {leaks[0].source}, so the client gets it as {kind}."
                yield _finding(
                    "marker-leak",
                    "warning",
                    f"{text} Check the format and `thinking`.",
                    leaks[0].offset,
                )

    def _discarded(self) -> Iterator[Finding]:
        lost = [
            each
            for each in self.segments
            if each.kind == "discarded" and self.text[each.start : each.end].strip()
        ]
        lost = [each for each in lost if not self._is_explained(each)]
        if lost:
            first = lost[0]
            more = f", and {len(lost) - 1} more," if lost[1:] else ""
            text = (
                f"{quote(self.text[first.start : first.end].strip())} in the state {self._state_at(first.start)}{more} "
                "belongs to no field, so the client never sees it. If it matters, check the format."
            )
            yield _finding("discarded-text", "warning", text, first.start)

    def _is_explained(self, segment: Segment) -> bool:
        call = self._call_at(segment.end - 1)
        return call is not None and (call.index is None or call.cut or call.problem is not None)

    def _ending(self) -> Iterator[Finding]:
        engine, states = self.engine, self.engine.format.states
        opened = [
            each for each in self._moves if states[each.source].text in ("content", "reasoning")
        ]
        if opened and states[engine.name].text == "discard":
            since = [each for each in self._moves if each.offset > opened[-1].offset]
            if not since and all(call.start < opened[-1].offset for call in engine.sink.calls):
                text = "The output opens a section of calls and ends before any call. Raise max_tokens."
                yield _finding("truncated-call", "error", text, opened[-1].offset)
        if engine.gate and engine.gate.missing:
            text = f"The ids hold {listing(engine.gate.missing)}, and the text does not."
            yield _finding(
                "marker-missing", "warning", f"{text} Decode with skip_special_tokens=False.", None
            )
