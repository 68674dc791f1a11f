"""The shape of an output format. docs/formats.md describes it."""

import re
from collections.abc import Iterator
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, model_validator

Outside = Literal["reasoning", "content", "discard", "ended", "header"]
Inside = Literal["layout", "label", "name", "id", "json", "key", "value", "object", "string"]
Whole = Literal["json_calls", "python_calls"]
Meaning = Literal[Outside, Inside, Whole]
OUTSIDE_CALLS = frozenset(get_args(Outside))
WHOLE_CALLS = frozenset(get_args(Whole))


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Route(Table):
    pattern: re.Pattern[str]
    to: str


class Move(Table):
    to: str
    keep: bool = False
    next_call: bool = False
    only_id: bool = False
    choose: list[Route] = Field(default_factory=list)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"to": value} if isinstance(value, str) else value


class State(Table):
    text: Meaning
    on: dict[str, Move] = Field(default_factory=dict)
    peek: dict[str, str] = Field(default_factory=dict)
    otherwise: str | None = None
    pattern: re.Pattern[str] | None = None
    trim_newlines: bool = False
    may_end: bool = False
    separator: str = ""

    def edges(self) -> Iterator[tuple[str, str]]:
        """Each way out: a label and a state."""
        for marker, move in self.on.items():
            yield from (
                (marker, target)
                for target in dict.fromkeys([*(each.to for each in move.choose), move.to])
            )
        yield from (
            ("text" if first == "*" else first, target) for first, target in self.peek.items()
        )
        if self.otherwise:
            yield "other text", self.otherwise


class Thinking(Table):
    open: str
    close: str
    state: str


class Writing(Table):
    """How a call is written, for `tool_choice`. Without `between`, there is one call at most."""

    before: str = ""
    begin: str
    arguments: str = "json"
    end: str = ""
    between: str | None = None
    after: str = ""


class Format(Table):
    version: Literal[1] = 1
    name: str
    description: str = ""
    start: str
    thinking: Thinking | None = None
    markers: dict[str, str] = Field(default_factory=dict)
    punctuation: dict[str, str] = Field(default_factory=dict)
    states: dict[str, State]
    writing: Writing | None = None
    peers: dict[str, str] = Field(default_factory=dict)

    source: str = Field("", repr=False)  # The TOML that it was read from.

    __hash__ = object.__hash__

    @property
    def spellings(self) -> dict[str, str]:
        return self.markers | self.punctuation

    @property
    def think_markers(self) -> tuple[str, ...]:
        return (self.thinking.open, self.thinking.close) if self.thinking else ()

    def opens_call(self, marker: str, state: str) -> bool:
        move = self.states[state].on.get(marker)
        return move is not None and self.states[move.to].text not in (
            "reasoning",
            "content",
            "ended",
            "header",
        )
