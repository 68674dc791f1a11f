"""What tuning found: each setting's trial, the fastest one's gain, and how to use it."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import TYPE_CHECKING

from workbench.core.errors import RequestError
from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.generation.summary import Generation
from workbench.measuring.stats import margin

if TYPE_CHECKING:
    from pandas import DataFrame

FEWEST_PAIRS = 3
_DEFAULT_BUDGET_S = 300.0
_LEAST_SPEEDUP = 1.02  # Two loads of the same weights can differ by as much.


@dataclass(frozen=True)
class Times:
    """The median milliseconds of some runs. An answer of one token has no `tpot_ms`."""

    generate_ms: float
    ttft_ms: float
    tpot_ms: float | None

    @classmethod
    def of(cls, runs: Sequence[Generation]) -> "Times":
        def median_ms(name: str) -> float:
            return statistics.median(run.metrics[name].mean for run in runs)

        tpot_ms = None
        if all("tpot_ms" in run.metrics for run in runs):
            tpot_ms = median_ms("tpot_ms")
        return cls(median_ms("generate_ms"), median_ms("ttft_ms"), tpot_ms)


@dataclass(frozen=True)
class TokenChange:
    """The first token that differs from the present settings' answer, counted from 0."""

    index: int
    before: str
    after: str

    def __str__(self) -> str:
        return f"token {self.index} is {self.after!r}, not {self.before!r}"


@dataclass(frozen=True)
class TuningTrial:
    """Changes to the present settings, against the fastest settings until then.

    `outcome` is "ahead", "not ahead", "failed" or "not tried", and the last two have a `reason`.
    `speedup` comes from few runs, so only a `Gain` is evidence.
    """

    settings: Json
    outcome: str
    reason: str | None = None
    times: Times | None = None
    speedup: float | None = None
    same_tokens: bool | None = None
    token_change: TokenChange | None = None


@dataclass(frozen=True)
class Gain:
    """How many times as fast a request ran in fresh pairs of runs, with the 95% interval."""

    speedup: float
    low: float
    high: float
    pairs: int
    before: Times
    after: Times

    @classmethod
    def of(cls, before: Sequence[Generation], after: Sequence[Generation]) -> "Gain":
        """Each pair ran together, so its ratio is free of the machine's drift."""
        logs = [math.log(ratio) for ratio in speedups(before, after)]
        mean = statistics.fmean(logs)
        half_width = margin(logs) or 0.0
        return cls(
            speedup=math.exp(mean),
            low=math.exp(mean - half_width),
            high=math.exp(mean + half_width),
            pairs=len(logs),
            before=Times.of(before),
            after=Times.of(after),
        )

    @property
    def is_beyond_noise(self) -> bool:
        return self.low >= _LEAST_SPEEDUP


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The result of `tune=True`. `summary` says it in words.

    `verdict` is "faster", "within noise", "unconfirmed" or "nothing tried". `settings` are the
    changes that led the trials, and only a faster one has `flags` and `python`. `ended` is
    "finished", "budget", "stopped", "interrupted" or "failed".
    """

    verdict: str
    summary: str
    settings: Json
    gain: Gain | None
    same_tokens: bool | None
    token_change: TokenChange | None
    flags: str | None
    python: str | None
    trials: list[TuningTrial]
    budget_s: float
    spent_s: float
    ended: str

    def to_dataframe(self) -> "DataFrame":
        """A row for each trial."""
        import pandas as pd

        return pd.json_normalize([asdict(trial) for trial in self.trials])


def budget_seconds(budget: object) -> float:
    """The time for tuning, from the user's argument."""
    if budget is None:
        return _DEFAULT_BUDGET_S
    if isinstance(budget, Real) and not isinstance(budget, bool) and 0 < float(budget) < math.inf:
        return float(budget)
    raise RequestError(f"budget is {budget!r}. It should be a number of seconds above zero.")


def speedups(before: Sequence[Generation], after: Sequence[Generation]) -> list[float]:
    """For each pair of runs, how many times as fast the second was."""
    return [
        first.metrics["generate_ms"].mean / second.metrics["generate_ms"].mean
        for first, second in zip(before, after, strict=True)
    ]


def first_change(reference: Generation, runs: Sequence[Generation]) -> TokenChange | None:
    """The earliest token at which any of the runs leaves the reference."""
    changes = []
    for run in runs:
        index = common_prefix(reference.token_ids, run.token_ids)
        if index < min(len(reference.tokens), len(run.tokens)):
            changes.append(TokenChange(index, reference.tokens[index].text, run.tokens[index].text))
    return min(changes, key=lambda change: change.index, default=None)
