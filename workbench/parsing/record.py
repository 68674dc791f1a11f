"""The parser stage's record."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.parsing.engine import Transition
from workbench.protocol.response import Delta, Message

if TYPE_CHECKING:
    from pandas import DataFrame

Kind = Literal["reasoning", "content", "name", "arguments", "marker", "discarded"]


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


@dataclass(frozen=True, slots=True)
class Segment:
    start: int
    end: int
    kind: Kind


@dataclass(frozen=True)
class Diagram:
    """What each state's text means, and the edges as (from, label, to)."""

    states: dict[str, str]
    edges: list[tuple[str, str, str]]
    markers: dict[str, str]


@dataclass(frozen=True, repr=False)
class Parse(Record):
    """`segments` cover `text` exactly, and say where each character went."""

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
            if meaning[step.state_after] == "reasoning" and not any(each.marker for each in step.transitions)
        )

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        names = ("start", "text", "token_ids", "state_before", "state_after", "held", "events")
        return pd.DataFrame({name: [getattr(step, name) for step in self.steps] for name in names}).rename_axis("step")

    def __repr__(self) -> str:
        return f"Parse({self.format!r}, {len(self.steps):,} steps, {len(self.message.tool_calls)} calls)"
