"""The parser with every step kept, and the `Parse` that it makes of them."""

import re
from bisect import bisect_right
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, cast

from workbench.core.errors import RequestError
from workbench.core.finding import Finding, worst_first
from workbench.core.record import UNLESS_EMPTY, Record
from workbench.core.values import Json, private_copy
from workbench.parsing.changes import ServedComparison
from workbench.parsing.diagnose import Diagnosis
from workbench.parsing.engine import Transition
from workbench.parsing.formats.load import FormatLike, as_argument, load_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.sink import Call, Fate, Kind, Segment
from workbench.parsing.stream_parser import StreamParser
from workbench.protocol.response import Delta, Message, assemble

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_HELD_CHARS = 200  # How far back a step looks for undecided text.
_RUN_OF_ONE_FATE = re.compile(b"|".join(re.escape(bytes([fate])) + b"+" for fate in Fate))
_TABLE_COLUMNS = ("start", "text", "token_ids", "state_before", "state_after", "held", "events")


@dataclass(frozen=True, slots=True)
class Step:
    """What one chunk caused. The last step has no text, and stands for the end of the output.

    `held` is the text that is still undecided afterwards.
    """

    start: int
    text: str
    token_ids: list[int] | None
    state_before: str
    state_after: str
    transitions: list[Transition]
    held: str
    events: list[str]
    deltas: list[Delta]

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the fields as one tuple. The default looks them up anew for each step."""
        return Step, _step_values(self)


_step_values = attrgetter(*Step.__slots__)


@dataclass(frozen=True)
class Diagram:
    """A format as a graph: what text means in each state, and edges as (from, label, to)."""

    states: dict[str, str]
    edges: list[tuple[str, str, str]]
    markers: dict[str, str]


@dataclass(frozen=True, repr=False)
class Parse(Record):
    """A parsed output: the message, and every step that led to it.

    `segments` cover `text` exactly, and say where each character went. `served` compares the raw
    output with what a server made of it, where both are known. `format_toml` is the format's file,
    unless its name is enough to load it. `tools_json` has the tools of `parse`, for a replay.
    """

    view = "Parse"

    format: str
    thinking: bool | None
    text: str
    message: Message
    steps: list[Step]
    segments: list[Segment]
    findings: list[Finding]
    diagram: Diagram
    served: Annotated[ServedComparison | None, UNLESS_EMPTY] = None
    format_toml: Annotated[str, UNLESS_EMPTY] = ""
    tools_json: Annotated[str, UNLESS_EMPTY] = ""

    def to_toml(self) -> str:
        """The file of the format that made this parse. So a `Parse` works as a `format`."""
        return self.format_toml or load_format(self.format).source

    @property
    def deltas(self) -> list[Delta]:
        """All that a client would have been sent, in order."""
        return [delta for step in self.steps for delta in step.deltas]

    @property
    def reasoning_tokens(self) -> int:
        """The number of reasoning tokens, markers aside, in the steps that came with ids."""
        total = 0
        for step in self.steps:
            if step.token_ids and self.diagram.states[step.state_after] == "reasoning":
                has_marker = any(transition.marker for transition in step.transitions)
                if not has_marker:
                    total += len(step.token_ids)
        return total

    def to_dataframe(self) -> "DataFrame":
        """A table with one row for each step."""
        import pandas as pd

        columns = {name: list(map(attrgetter(name), self.steps)) for name in _TABLE_COLUMNS}
        return pd.DataFrame(columns).rename_axis("step")

    def __repr__(self) -> str:
        calls = len(self.message.tool_calls)
        return f"Parse({self.format!r}, {len(self.steps):,} steps, {calls} calls)"


class RecordingParser(StreamParser):
    """A `StreamParser` that keeps every step, for `record` to turn into a `Parse`."""

    _recording = True

    def __init__(
        self,
        format: FormatLike,
        *,
        thinking: bool | None = None,
        tools: list[Json] | None = None,
        tokenizer: object = None,
    ) -> None:
        try:
            own_tools = private_copy(tools)  # They are read again at the end, to check the calls.
        except RecursionError as error:
            raise RequestError("The tools are nested too deeply, or hold themselves.") from error
        super().__init__(format, thinking=thinking, tools=own_tools, tokenizer=tokenizer)
        self._steps: list[Step] = []
        self._recent_text = ""
        self._transitions_seen = 0
        self._leaks_shown: set[Transition] = set()

    @property
    def markers(self) -> Collection[str]:
        """The text of each of the format's markers."""
        return self._format.markers.values()

    @property
    def attempts(self) -> Sequence[Call]:
        """Each attempt at a call that has ended, with its place in the output."""
        return self._engine.sink.calls

    def feed(self, text: str, token_ids: Sequence[int] | None = None) -> list[Delta]:
        state_before = self._engine.state_name
        deltas = super().feed(text, token_ids)
        self._keep_step(text, token_ids, state_before, deltas)
        return deltas

    def finish(self) -> list[Delta]:
        if self._is_finished:
            return []
        state_before = self._engine.state_name
        deltas = super().finish()
        self._keep_step("", None, state_before, deltas)
        return deltas

    def record(self, extra: Sequence[Finding] = (), *, finish_reason: str | None = None) -> Parse:
        """The result, with `extra` among its findings. This ends the output.

        `finish_reason`, where it is known, tells an output that was cut off from a broken one.
        """
        self.finish()
        text = "".join(step.text for step in self._steps)
        segments = _segments(self._engine.sink.ledger or b"")
        message = assemble(delta for step in self._steps for delta in step.deltas)
        schemas = self._schemas or None
        diagnosis = Diagnosis(
            self._engine, self._thinking, text, segments, message, schemas, finish_reason
        )
        # A leak is a marker that went out as text. Those that the engine saw are steps already.
        self._leaks_shown.update(self._engine.transitions)
        for leak in diagnosis.text_leaks:
            if leak not in self._leaks_shown:
                self._leaks_shown.add(leak)
                self._show_leak(leak)
        argument = as_argument(self._format)
        return Parse(
            format=self._format.name,
            thinking=self._thinking,
            text=text,
            message=message,
            steps=list(self._steps),
            segments=segments,
            findings=worst_first([*extra, *diagnosis.findings()]),
            diagram=diagram_of(self._format),
            format_toml=argument if argument != self._format.name else "",
        )

    def _keep_step(
        self, text: str, token_ids: Sequence[int] | None, state_before: str, deltas: list[Delta]
    ) -> None:
        engine = self._engine
        sink = engine.sink
        ledger = sink.ledger or b""
        self._recent_text = (self._recent_text + text)[-_MOST_HELD_CHARS:]
        transitions = engine.transitions[self._transitions_seen :]
        self._transitions_seen += len(transitions)
        step = Step(
            start=len(ledger) - len(text),
            text=text,
            token_ids=None if token_ids is None else list(token_ids),
            state_before=state_before,
            state_after=engine.state_name,
            transitions=transitions,
            held=_undecided(self._recent_text, ledger),
            events=sink.events,
            deltas=deltas.copy(),
        )
        self._steps.append(step)
        sink.events = []

    def _show_leak(self, leak: Transition) -> None:
        """Add a marker that had no transition to the step in which it became whole."""
        last_char = leak.offset + len(self._format.markers[leak.marker or ""]) - 1
        index = bisect_right(self._steps, last_char, key=attrgetter("start")) - 1
        self._steps[index].transitions.append(leak)


def _undecided(recent_text: str, ledger: bytes | bytearray) -> str:
    """The characters of the output's end that have no fate yet: their ledger byte is 0."""
    first = ledger.find(0, len(ledger) - len(recent_text))
    if first < 0:
        return ""
    fates = ledger[first:]
    tail = recent_text[-len(fates) :]
    if fates.count(0) == len(fates):
        return tail
    return "".join(char for char, fate in zip(tail, fates, strict=True) if not fate)


def _segments(ledger: bytes | bytearray) -> list[Segment]:
    segments = []
    for run in _RUN_OF_ONE_FATE.finditer(ledger):
        fate = Fate(ledger[run.start()])
        segments.append(Segment(run.start(), run.end(), cast(Kind, fate.name.lower())))
    return segments


def diagram_of(spec: Format) -> Diagram:
    """A format's diagram, which shares nothing with the format."""
    meanings: dict[str, str] = {}
    edges = []
    for name, state in spec.states.items():
        meanings[name] = state.text
        edges += [(name, label, target) for label, target in state.edges()]
    return Diagram(meanings, edges, spec.spellings)
