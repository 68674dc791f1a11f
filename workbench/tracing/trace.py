"""One request, with the record of every stage that it reached."""

from dataclasses import dataclass, field
from typing import Any

from workbench.core.finding import Finding
from workbench.core.record import Stored
from workbench.generation.generate import Generation
from workbench.media.load import Media
from workbench.parsing.recorder import Parse
from workbench.protocol.dialects import Conversion
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion
from workbench.templates.render import Prompt
from workbench.tokens.tokenize import Tokens


@dataclass(frozen=True)
class TracedChoice:
    generation: Generation
    parse: Parse


@dataclass(frozen=True, slots=True)
class TimedChunk:
    time_ms: float
    data: str


@dataclass(frozen=True, repr=False, kw_only=True)
class Trace(Stored):
    """A stage that was not reached is None, and `failure` is the finding that says why.

    With an `upstream`, the request went to that server: `chunks` is what it sent, and the prompt is our rendering.
    """

    view = "Trace"
    kind = "trace"
    version = 1

    model: str
    request: ChatRequest
    conversion: Conversion | None = None
    media: Media | None = None
    prompt: Prompt | None = None
    tokens: Tokens | None = None
    choices: list[TracedChoice] = field(default_factory=list)
    response: ChatCompletion | None = None
    findings: list[Finding] = field(default_factory=list)
    failure: Finding | None = None
    upstream: str | None = None
    chunks: list[TimedChunk] = field(default_factory=list)

    @property
    def generation(self) -> Generation | None:
        return self.choices[0].generation if self.choices else None

    @property
    def parse(self) -> Parse | None:
        return self.choices[0].parse if self.choices else None

    def to_dict(self) -> dict[str, Any]:
        """The first choice is repeated under `generation` and `parse`, for scripts."""
        data = super().to_dict()
        first = data["choices"][0] if self.choices else {}
        return data | {"generation": first.get("generation"), "parse": first.get("parse")}

    def __repr__(self) -> str:
        reason = (
            self.response.choices[0].finish_reason
            if self.response and self.response.choices
            else None
        )
        return f"Trace({self.model!r}, finish_reason={reason!r}, {len(self.findings)} findings)"
