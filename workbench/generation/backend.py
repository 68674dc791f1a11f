"""The seam between the workbench and whatever generates: inputs in, token events out.

A backend samples tokens and says when. Stop strings, parsing and summaries are `generate`'s.
"""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.measuring.stopwatch import Clock, Stopwatch
from workbench.protocol.request import ChatRequest

if TYPE_CHECKING:
    from workbench.generation.grammars import OutputConstraint
    from workbench.generation.placeholders import MediaInputs


@dataclass(frozen=True)
class ModelInputs:
    """The prompt as a model takes it. In `ids`, each media placeholder has been expanded."""

    text: str
    ids: list[int]
    media: "MediaInputs | None" = None


@dataclass(frozen=True)
class GenerationParams:
    """How to generate. The sampling settings are the request's."""

    request: ChatRequest
    constraint: "OutputConstraint | None" = None
    banned_ids: frozenset[int] = frozenset()
    is_streamed: bool = False
    """Whether someone waits for each token, so that they can't all be sent at the end."""


@dataclass(frozen=True, slots=True)
class Alternative:
    """One of the likeliest tokens at a step."""

    id: int | None
    text: str
    logprob: float


@dataclass(frozen=True, slots=True)
class TokenLogprobs:
    """The model's own log-probabilities, before penalties, temperature and constraints."""

    logprob: float
    entropy: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class TokenEvent:
    """One token of one choice.

    `text` is empty for a stop token, and for a token that holds only part of a character. An event
    with neither text nor id is no token: it only brings its `finish_reason`.
    """

    choice: int
    text: str
    time_ms: float
    """When it was sampled, on the receiver's stopwatch."""
    token_id: int | None = None
    logprobs: TokenLogprobs | None = None
    finish_reason: str | None = None
    """On a choice's last event, "stop" or "length"."""
    overruled: bool = False
    """Whether the constraint forbade the token that would otherwise have been likeliest."""


@dataclass(frozen=True)
class BackendReport:
    """What a backend knows about a run besides its tokens."""

    device: str = ""
    dtype: str = ""
    cached_tokens: int = 0
    cache_bytes: int = 0
    load_ms: float | None = None
    scores: list[float] | None = None
    """Each choice's score, where that is not the sum of its log-probabilities."""
    findings: list[Finding] = field(default_factory=list)
    """What is wrong with the model itself, whatever the request."""
    error: WorkbenchError | None = None
    """What ended the run early. The tokens that were sent before it are kept."""


class Receiver(Protocol):
    """Where a backend sends its tokens."""

    @property
    def stopwatch(self) -> Stopwatch:
        """The run's time. A backend may name its own phases on it."""

    def wants(self, choice: int) -> bool:
        """Whether a choice goes on. It ends with its finish reason, or at a stop string."""

    @property
    def is_done(self) -> bool:
        """Whether to stop now: every choice has ended, or the caller has cancelled."""

    def send(self, event: TokenEvent) -> None:
        """Take the next token of a choice that goes on."""


class Backend(Protocol):
    """Something that generates tokens: a local model, or a script in a test."""

    @property
    def clock(self) -> Clock:
        """The clock that times its work. A plain `Clock()` is the host's."""

    def generate(
        self, inputs: ModelInputs, params: GenerationParams, receiver: Receiver
    ) -> BackendReport:
        """Send tokens until `receiver.is_done`. It may also raise a `WorkbenchError`."""
