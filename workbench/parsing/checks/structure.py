"""Markers that are missing or out of place, where the parser went on all the same.

A format says which of its transitions are recoveries. Those that it leaves unsaid, as a version 1
file does, are found by pairing the markers that open and close.
"""

from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.parsing.checks.evidence import OutputEvidence, parser_finding
from workbench.parsing.checks.unfinished import advice_for_cut, advice_for_open_end, shown
from workbench.parsing.engine import Transition
from workbench.parsing.formats.roles import FIELDS
from workbench.parsing.formats.spec import Format


class Recovery(NamedTuple):
    """What was wrong at an offset, as a clause, and whether the output simply ends there."""

    offset: int
    what: str
    is_at_end: bool = False


class Structure:
    """One walk over an output's transitions, which keeps track of the parts that are open."""

    def __init__(self, evidence: OutputEvidence) -> None:
        self._evidence = evidence
        self._spec = evidence.format
        self._closer_of = evidence.roles.closer_of
        self._opener_of = {closer: opener for opener, closer in self._closer_of.items()}
        self._open: dict[str, int] = {}  # The offset of each open part's marker, outermost first.
        self._seen: set[str] = set()
        self._declared: set[str] = set()  # What the format has said of its recoveries so far.
        self.recoveries: list[Recovery] = []
        self.strays: list[Transition] = []
        self.open_end: Recovery | None = None
        previous = None
        for move in evidence.moves:
            self._follow(move, previous)
            previous = move
        self._end()

    def _follow(self, move: Transition, previous: Transition | None) -> None:
        if move.marker is None:
            self._check_skipped_layout(move)
            return
        marker = _marker_in(self._spec, move.marker)
        if self._is_stray(move, previous):
            self.strays.append(move)
            return
        self._seen.add(marker)
        recovers = self._spec.states[move.source].on[move.marker].recovers
        if recovers:
            self._declared.add(recovers)
            if self._evidence.meaning(move.source) != "reasoning":  # That has its own finding.
                self.recoveries.append(Recovery(move.offset, recovers))
        unclosed = []
        if not recovers:
            marker = self._usual_spelling(marker, move)
        if marker in self._opener_of:
            unclosed = self._close(marker, move.offset)
        elif marker in self._closer_of:
            unclosed = self._pop_from(marker)
            self._open[marker] = move.offset
        if unclosed and not recovers:
            self.recoveries.append(Recovery(move.offset, f"{self._closers(unclosed)} is missing"))

    def _usual_spelling(self, marker: str, move: Transition) -> str:
        """The closer for which a marker stands, if it has no role and leads the same way."""
        if marker in self._opener_of or marker in self._closer_of or not self._open:
            return marker
        closer = self._closer_of[next(reversed(self._open))]
        moves = self._spec.states[move.source].on
        is_alike = move.source != move.target and moves.get(closer) == moves[str(move.marker)]
        return closer if is_alike else marker

    def _close(self, closer: str, offset: int) -> list[str]:
        """End a part, and return the openers of those inside it that were left open."""
        opener = self._opener_of[closer]
        is_explained = self._was_declared(opener) or self._evidence.discards_words(
            offset - 1, offset
        )
        if opener not in self._open and not is_explained:
            markers = self._spec.markers
            what = f"{markers[closer]} has no {markers[opener]} before it"
            self.recoveries.append(Recovery(offset, what))
        return self._pop_from(opener)[1:]

    def _pop_from(self, opener: str) -> list[str]:
        """End a part and all that are inside it, and return their openers. It may not be open."""
        if opener not in self._open:
            return []
        names = list(self._open)
        ended = names[names.index(opener) :]
        for name in ended:
            del self._open[name]
        return ended

    def _was_declared(self, marker: str) -> bool:
        """Whether an earlier recovery has named this marker."""
        return any(self._spec.markers[marker] in text for text in self._declared)

    def _closers(self, openers: list[str]) -> str:
        return listing([self._spec.markers[self._closer_of[name]] for name in reversed(openers)])

    def _end(self) -> None:
        """Note the parts that are still open, unless another finding says why."""
        evidence = self._evidence
        if not evidence.calls or evidence.calls[-1].is_cut:
            return
        unclosed = [
            name
            for name, offset in self._open.items()
            if offset <= evidence.calls[-1].start
            and not self._was_declared(self._closer_of[name])
            and evidence.text.find(self._spec.markers[self._closer_of[name]], offset) < 0
        ]
        if unclosed:
            what = f"the output ends without {self._closers(unclosed)}"
            self.open_end = Recovery(len(evidence.text), what, is_at_end=True)

    def _check_skipped_layout(self, move: Transition) -> None:
        """Note text that took a call on to a state to which a marker would have led."""
        source = self._spec.states[move.source]
        if source.text != "layout":
            return
        for name, option in source.on.items():
            if option.to == move.target:
                passed = [step for step, other in source.on.items() if other.to == move.source]
                opening = "".join(self._spec.spellings[step] for step in [*passed, name])
                what = f"the arguments do not begin with {shown(opening)}"
                self.recoveries.append(Recovery(move.offset, what))
                return

    def _is_stray(self, move: Transition, previous: Transition | None) -> bool:
        """Whether a marker was dropped, although there was nothing for it to open or close."""
        evidence = self._evidence
        meaning = evidence.meaning(move.source)
        if meaning != evidence.meaning(move.target) or meaning not in (*FIELDS, "discard"):
            return False
        if move.marker in self._spec.think_markers:
            return self._is_stray_think_marker(move)
        opener = self._opener_of.get(str(move.marker))
        if opener in self._open:
            return False
        if meaning == "discard":
            # After text that was discarded, the marker is a part of that finding.
            is_alone = not evidence.discards_words(previous.offset if previous else 0, move.offset)
            return is_alone and opener is not None and not self._was_declared(opener)
        if move.marker in evidence.roles.wrappers:
            return evidence.roles.wrappers[move.marker] not in self._seen
        if move.marker not in evidence.roles.call_enders:
            return False
        # A call that ends by its own brackets is left before its marker comes.
        follows_call = previous is not None and previous.marker is None
        return not (follows_call and evidence.call_at(move.offset - 1) is None and evidence.calls)

    def _is_stray_think_marker(self, move: Transition) -> bool:
        evidence = self._evidence
        opening, closing = self._spec.think_markers
        if move.marker == opening:
            # The model may repeat the marker with which the prompt has opened the block.
            is_first = move is evidence.moves[0] and not evidence.text[: move.offset].strip()
            return not is_first
        first_close = next(other for other in evidence.moves if other.marker == closing)
        return move is not first_close  # The first has a finding about reasoning.


def recovery_finding(evidence: OutputEvidence, recovery: Recovery) -> Finding:
    """The finding for output that we read although it is malformed."""
    what = recovery.what.rstrip(".")
    text = f"The calls are malformed: {what}. We read them all the same, but a server may not."
    if recovery.is_at_end:
        text += f" {advice_for_open_end(evidence)}"
    else:
        text += " Check how yours does, or constrain the output with tool_choice."
    offset = min(recovery.offset, len(evidence.text) - 1)
    subject = what.partition(" is missing")[0]  # One marker is one cause, whatever came instead.
    return parser_finding("recovered-call", "warning", text, offset, subject=subject)


def stray_finding(evidence: OutputEvidence, strays: list[Transition]) -> Finding:
    """The finding for markers that were dropped, with nothing to open or close."""
    names = dict.fromkeys(str(stray.marker) for stray in strays)
    markers = listing([evidence.format.markers[name] for name in names])
    text = (
        f"{markers} stands where it opens or closes nothing. We drop it, and a server may send it "
        "as text. Check the format, and that no earlier marker was lost in decoding."
    )
    return parser_finding("stray-marker", "warning", text, strays[0].offset, subject=markers)


def markers_in_labels(evidence: OutputEvidence) -> Iterator[Transition]:
    """The markers that vanished in a call's label, whose text is all markup."""
    moves = evidence.moves
    for index, move in enumerate(moves[:-1]):
        if evidence.meaning(move.target) == "label":
            for offset, name in evidence.markers_between(move.offset + 1, moves[index + 1].offset):
                yield Transition(offset, name, str(move.target), None)


def openings_without_calls(evidence: OutputEvidence) -> Iterator[Finding]:
    """A finding for each marker that opens calls, if none follows before text goes on."""
    opening = None
    for move in evidence.moves:
        if opening is not None and evidence.meaning(move.target) in (*FIELDS, "ended"):
            yield from _check_opening(evidence, opening, move.offset)
            opening = None
        elif opening is None and move.marker in evidence.format.markers:
            is_outside = evidence.meaning(move.source) in FIELDS
            is_proved = not evidence.format.states[move.source].on[move.marker].unproved
            if is_outside and is_proved and evidence.format.opens_call(move.marker, move.source):
                opening = move
    if opening is not None:
        yield from _check_opening(evidence, opening, len(evidence.text))


def _check_opening(evidence: OutputEvidence, opening: Transition, end: int) -> Iterator[Finding]:
    if evidence.has_call_between(opening.offset, end):
        return
    spellings = evidence.format.spellings
    marker = spellings[str(opening.marker)]
    start = opening.offset + len(marker)
    rest = evidence.text[start:end].strip()
    may_go_on = not rest or any(text.startswith(rest) for text in spellings.values())
    has_moved = evidence.moves[-1] is not opening
    if may_go_on and not has_moved:
        text = (
            "The output opens a section of calls and ends before any call. "
            f"{advice_for_cut(evidence)}"
        )
        yield parser_finding(
            "truncated-call", "error", text, opening.offset, subject="a section of calls"
        )
        return
    if evidence.discards_words(start, end):
        return  # That text has a finding.
    text = (
        f"{marker} opens calls, but none that this format can read follows, so the marker is "
        "dropped. Check the format."
    )
    yield parser_finding("stray-marker", "warning", text, opening.offset, subject=marker)


def _marker_in(spec: Format, name: str) -> str:
    """The name of the marker that punctuation spells, if it is one with whitespace around it."""
    if name in spec.markers:
        return name
    spelling = spec.punctuation[name].strip()
    return next((marker for marker, text in spec.markers.items() if text == spelling), name)
