"""The record of how what a client got differs from what the model wrote. `served/` makes it."""

from dataclasses import dataclass
from typing import Literal

from workbench.core.codes import Blame
from workbench.protocol.response import Message

ChangeKind = Literal["lost", "leaked", "trimmed", "retyped", "moved", "added", "changed"]


@dataclass(frozen=True)
class OutputChange:
    """One stretch of the raw output that did not reach the client as its format says it should.

    `start` and `end` count in the raw output, and are equal for text that it does not have.
    `field` is "content", "reasoning", "tool_calls[0]", or a part of a call such as
    "tool_calls[0].arguments.port": where the text arrived or, if it did not, where it belonged.
    """

    kind: ChangeKind
    field: str
    start: int
    end: int
    wrote: str
    got: str
    blame: Blame | None = "server"


@dataclass(frozen=True)
class ServedComparison:
    """A model's raw output, against the message that a server made of it.

    `expected` is what `format` reads in `raw`, and `received` is what the client got.
    """

    raw: str
    source: Literal["given", "logprobs"]
    format: str
    expected: Message
    received: Message
    changes: list[OutputChange]
