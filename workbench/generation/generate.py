"""The generation stage's record."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.measuring.stats import MetricsField

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, slots=True)
class Alternative:
    id: int
    text: str
    logprob: float


@dataclass(frozen=True, slots=True)
class GeneratedToken:
    """`time_ms` is when it was sampled, and `phases_ms` is the work for it. `entropy` is in nats.

    Probabilities are the model's own, before penalties, temperature and constraints. `overruled` says that the
    constraint forbade the token that would otherwise have been likeliest.
    """

    id: int | None  # None for a chunk from someone else's server.
    text: str
    time_ms: float
    phases_ms: dict[str, float]
    logprob: float | None = None
    entropy: float | None = None
    alternatives: list[Alternative] = field(default_factory=list)
    state: str | None = None
    overruled: bool = False


@dataclass(frozen=True, repr=False)
class Generation(Record):
    """One choice. `token_ids` includes the stop token; `text` has neither that nor the stop string.

    `waterfall_ms` splits the time to the first token into parts that don't overlap.
    """

    view = "Generation"

    text: str
    token_ids: list[int]
    finish_reason: str
    score: float | None
    tokens: list[GeneratedToken]
    prompt_tokens: int
    cached_tokens: int
    device: str
    dtype: str
    waterfall_ms: dict[str, float]
    metrics: MetricsField
    findings: list[Finding]

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        names = ("id", "text", "time_ms", "logprob", "entropy", "state", "overruled")
        rows = [
            {name: getattr(token, name) for name in names}
            | {f"{key}_ms": ms for key, ms in token.phases_ms.items()}
            for token in self.tokens
        ]
        return pd.DataFrame(rows).rename_axis("token")

    def __repr__(self) -> str:
        return f"Generation({len(self.token_ids):,} tokens, finish_reason={self.finish_reason!r})"


@dataclass(frozen=True, repr=False)
class Result(Record):
    """A score is the sum of a sequence's log-probabilities, or the length-normalised score of a beam."""

    view = "Result"

    texts: list[str]
    scores: list[float]
    perf_metrics: MetricsField
    cached_tokens: int
    generations: list[Generation]

    def __str__(self) -> str:
        lines = (
            f"{score:.6f}: {text}" for score, text in zip(self.scores, self.texts, strict=True)
        )
        return self.texts[0] if len(self.texts) == 1 else "\n".join(lines)

    def __repr__(self) -> str:
        return f"Result(texts={self.texts!r})"
