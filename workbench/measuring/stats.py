"""Samples, summarised."""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import AfterValidator

# Student's t for a two-sided 95% interval, from one degree of freedom on.
_STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


@dataclass(frozen=True)
class Stat:
    """One metric's samples, with their mean, spread and percentiles.

    `std` is the sample standard deviation, and zero for one sample. Percentiles are interpolated
    linearly.
    """

    mean: float
    std: float
    p50: float
    p90: float
    p99: float
    samples: list[float] = field(repr=False)

    @classmethod
    def of(cls, values: Iterable[float]) -> "Stat":
        samples = [float(value) for value in values]
        if len(samples) == 1:
            (only,) = samples
            return cls(mean=only, std=0.0, p50=only, p90=only, p99=only, samples=samples)
        cuts = statistics.quantiles(samples, n=100, method="inclusive")
        return cls(
            mean=statistics.fmean(samples),
            std=statistics.stdev(samples),
            p50=cuts[49],
            p90=cuts[89],
            p99=cuts[98],
            samples=samples,
        )


class Metrics(dict[str, Stat]):
    """Stats by name, and as attributes: `metrics.ttft_ms.mean`. What wasn't measured is absent."""

    def __getattr__(self, name: str) -> Stat:
        if name not in self:
            raise AttributeError(f"{name} was not measured. These were: {', '.join(self)}")
        return self[name]

    @classmethod
    def of(cls, samples: Mapping[str, Sequence[float]]) -> "Metrics":
        return cls({name: Stat.of(values) for name, values in samples.items() if values})

    @classmethod
    def pooled(cls, runs: Sequence[Mapping[str, Stat]]) -> "Metrics":
        """The metrics of several runs' samples together."""
        samples: dict[str, list[float]] = {}
        for run in runs:
            for name, stat in run.items():
                samples.setdefault(name, []).extend(stat.samples)
        metrics = cls.of(samples)
        throughput = metrics.get("throughput_tokens_per_s")
        if throughput is not None:
            # It is the inverse of the mean gap, which the mean of the runs' rates is not.
            rate = 1000 / metrics["tpot_ms"].mean
            metrics["throughput_tokens_per_s"] = replace(throughput, mean=rate)
        return metrics


MetricsField = Annotated[dict[str, Stat], AfterValidator(Metrics)]
"""The type of a record's field that holds `Metrics`, also after loading."""


def decode_rate(gaps_ms: Sequence[float]) -> list[float]:
    """Tokens a second as one sample, or as none if no time passed between tokens."""
    if sum(gaps_ms) <= 0:
        return []
    return [1000 / statistics.fmean(gaps_ms)]


def margin(values: Sequence[float]) -> float | None:
    """Half the width of the 95% interval of the mean, by Student's t."""
    if len(values) < 2:
        return None
    freedom = len(values) - 1
    critical = 1.96 + 2.6 / freedom  # Close enough beyond the table.
    if freedom <= len(_STUDENT_T):
        critical = _STUDENT_T[freedom - 1]
    return critical * statistics.stdev(values) / math.sqrt(len(values))


def differs(before: Sequence[float], after: Sequence[float]) -> str:
    """How the later runs stand to the earlier, given their margins added in quadrature."""
    margin_before = margin(before)
    margin_after = margin(after)
    if margin_before is None or margin_after is None:
        return "too few runs"
    change = statistics.fmean(after) - statistics.fmean(before)
    if abs(change) <= math.hypot(margin_before, margin_after):
        return "within noise"
    return "higher" if change > 0 else "lower"
