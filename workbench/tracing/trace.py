"""One request, with the record of every stage that it reached."""

from dataclasses import dataclass, field

from workbench.core.finding import Finding
from workbench.core.record import Stored
from workbench.core.values import Json
from workbench.generation.generate import TracedChoice
from workbench.generation.summary import Generation
from workbench.media.load import Media
from workbench.parsing.recorder import Parse
from workbench.protocol.dialects import Conversion
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion
from workbench.templates.render import Prompt
from workbench.tokens.tokenize import Tokens


@dataclass(frozen=True, slots=True)
class TimedChunk:
    """One event from a server, and when it arrived."""

    time_ms: float
    data: str


@dataclass(frozen=True, repr=False, kw_only=True)
class Trace(Stored):
    """The records of one request's stages, and all their findings.

    >>> import workbench as wb
    >>> messages = [{"role": "user", "content": "Name a harbour."}]
    >>> trace = wb.trace(messages, "HuggingFaceTB/SmolLM2-135M-Instruct", generate=False)
    >>> trace.save("run.json")
    >>> wb.Trace.load("run.json").tokens
    Tokens(34 tokens, 0 in the assistant mask)

    A stage that was not reached is None, and `failure` is the finding that says why. With an
    `upstream`, the request went to that server: `chunks` is what it sent, and the prompt is our
    own rendering.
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
        """The first choice's generation."""
        return self.choices[0].generation if self.choices else None

    @property
    def parse(self) -> Parse | None:
        """The first choice's parse."""
        return self.choices[0].parse if self.choices else None

    @property
    def finish_reason(self) -> str | None:
        """The first choice's, as the client got it."""
        if self.response is None or not self.response.choices:
            return None
        return self.response.choices[0].finish_reason

    def to_dict(self) -> Json:
        """The trace as JSON values. `generation` and `parse` repeat the first choice's."""
        data = super().to_dict()
        first = data["choices"][0] if self.choices else {}
        return data | {"generation": first.get("generation"), "parse": first.get("parse")}

    def __repr__(self) -> str:
        findings = len(self.findings)
        return f"Trace({self.model!r}, finish_reason={self.finish_reason!r}, {findings} findings)"
