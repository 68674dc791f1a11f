"""The parser, with every step kept."""

import re
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.parsing.diagnose import Diagnosis
from workbench.parsing.engine import Transition
from workbench.parsing.formats.load import FormatLike
from workbench.parsing.formats.spec import Format
from workbench.parsing.sink import Fate, Kind, Segment
from workbench.parsing.stream_parser import StreamParser
from workbench.protocol.response import Delta, Message, assemble

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, slots=True)
class Step:
    """One chunk. `held` is the end of the text that is undecided afterwards. The last step is the end of the output."""

    start: int
    text: str
    token_ids: list[int] | None
    state_before: str
    state_after: str
    transitions: list[Transition]
    held: str
    events: list[str]
    deltas: list[Delta]


@dataclass(frozen=True)
class Diagram:
    """What each state's text means, and the edges as (from, label, to)."""

    states: dict[str, str]
    edges: list[tuple[str, str, str]]
    markers: dict[str, str]


@dataclass(frozen=True, repr=False)
class Parse(Record):
    """`segments` cover `text` exactly, and say where each character went."""

    view = "Parse"

    format: str
    thinking: bool | None
    text: str
    message: Message
    steps: list[Step]
    segments: list[Segment]
    findings: list[Finding]
    diagram: Diagram

    @property
    def deltas(self) -> list[Delta]:
        return [delta for step in self.steps for delta in step.deltas]

    @property
    def reasoning_tokens(self) -> int:
        """Of the steps that came with ids."""
        meaning = self.diagram.states
        return sum(
            len(step.token_ids or ())
            for step in self.steps
            if meaning[step.state_after] == "reasoning"
            and not any(each.marker for each in step.transitions)
        )

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        names = ("start", "text", "token_ids", "state_before", "state_after", "held", "events")
        return pd.DataFrame(
            {name: [getattr(step, name) for step in self.steps] for name in names}
        ).rename_axis("step")

    def __repr__(self) -> str:
        return f"Parse({self.format!r}, {len(self.steps):,} steps, {len(self.message.tool_calls)} calls)"


_HELD_CHARS = 200
_RUN = re.compile(b"|".join(re.escape(bytes([fate])) + b"+" for fate in Fate))


class RecordingParser(StreamParser):
    _recording = True

    def __init__(self, format: FormatLike, **options: Any) -> None:
        super().__init__(format, **options)
        self._steps: list[Step] = []
        self._recent = ""
        self._transitions_seen = 0

    @property
    def markers(self) -> Collection[str]:
        return self._format.markers.values()

    def feed(self, text: str, token_ids: Sequence[int] | None = None) -> list[Delta]:
        before = self._engine.name
        return self._keep(text, token_ids, before, super().feed(text, token_ids))

    def finish(self) -> list[Delta]:
        before = self._engine.name
        return [] if self._is_finished else self._keep("", None, before, super().finish())

    def _keep(
        self, text: str, token_ids: Sequence[int] | None, before: str, deltas: list[Delta]
    ) -> list[Delta]:
        engine, sink = self._engine, self._engine.sink
        ledger = sink.ledger or b""
        self._recent = recent = (self._recent + text)[-_HELD_CHARS:]
        fates = ledger[len(ledger) - len(recent) :]
        first = fates.find(0)
        held = "" if first < 0 else recent[first:]
        if len(held) > fates.count(0):
            held = "".join(char for char, fate in zip(held, fates[first:], strict=True) if not fate)
        transitions = engine.transitions[self._transitions_seen :]
        self._transitions_seen += len(transitions)
        events, sink.events = sink.events, []
        ids = None if token_ids is None else list(token_ids)
        self._steps.append(
            Step(
                len(ledger) - len(text),
                text,
                ids,
                before,
                engine.name,
                transitions,
                held,
                events,
                deltas,
            )
        )
        return deltas

    def record(self, extra: Sequence[Finding] = ()) -> Parse:
        self.finish()
        steps, ledger = self._steps, self._engine.sink.ledger or b""
        text = "".join(step.text for step in steps)
        segments = [
            Segment(run.start(), run.end(), cast(Kind, Fate(run[0][0]).name.lower()))
            for run in _RUN.finditer(ledger)
        ]
        message = assemble(delta for step in steps for delta in step.deltas)
        diagnosis = Diagnosis(
            self._engine, self._thinking, text, segments, message, self._schemas or None
        )
        for leak in diagnosis.text_leaks:
            last_char = leak.offset + len(self._format.markers[leak.marker or ""]) - 1
            step = steps[bisect_right(steps, last_char, key=lambda each: each.start) - 1]
            if leak not in step.transitions:
                step.transitions.append(leak)
        findings = diagnosis.findings(extra)
        return Parse(
            self._format.name,
            self._thinking,
            text,
            message,
            steps,
            segments,
            findings,
            diagram(self._format),
        )


def diagram(spec: Format) -> Diagram:
    meanings: dict[str, Any] = {name: state.text for name, state in spec.states.items()}
    edges = [
        (name, label, target)
        for name, state in spec.states.items()
        for label, target in state.edges()
    ]
    return Diagram(meanings, edges, spec.spellings)
