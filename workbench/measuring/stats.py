"""Samples, summarised."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import AfterValidator

_STUDENT_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


@dataclass(frozen=True)
class Stat:
    """`std` is the sample standard deviation, and zero for one sample. Percentiles are interpolated linearly."""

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
            return cls(samples[0], 0.0, samples[0], samples[0], samples[0], samples)
        cuts = statistics.quantiles(samples, n=100, method="inclusive")
        return cls(
            statistics.fmean(samples),
            statistics.stdev(samples),
            cuts[49],
            cuts[89],
            cuts[98],
            samples,
        )


class Metrics(dict[str, Stat]):
    """By name, and as attributes: `metrics.ttft_ms.mean`. What wasn't measured is absent."""

    def __getattr__(self, name: str) -> Stat:
        if name not in self:
            raise AttributeError(f"{name} was not measured. These were: {', '.join(self)}")
        return self[name]

    @classmethod
    def of(cls, samples: Mapping[str, Sequence[float]]) -> "Metrics":
        return cls({name: Stat.of(values) for name, values in samples.items() if values})

    @classmethod
    def pooled(cls, runs: Sequence[Mapping[str, Stat]]) -> "Metrics":
        names = dict.fromkeys(name for run in runs for name in run)
        metrics = cls.of(
            {
                name: [each for run in runs if name in run for each in run[name].samples]
                for name in names
            }
        )
        if (
            "throughput_tokens_per_s" in metrics
        ):  # By definition, and not the mean of the runs' rates.
            rate = 1000 / metrics["tpot_ms"].mean
            metrics["throughput_tokens_per_s"] = replace(
                metrics["throughput_tokens_per_s"], mean=rate
            )
        return metrics


MetricsField = Annotated[dict[str, Stat], AfterValidator(Metrics)]


def decode_rate(gaps_ms: Sequence[float]) -> list[float]:
    return [1000 / statistics.fmean(gaps_ms)] if gaps_ms and sum(gaps_ms) > 0 else []


def margin(values: Sequence[float]) -> float | None:
    """Half the width of the 95% interval of the mean, by Student's t."""
    if len(values) < 2:
        return None
    freedom = len(values) - 1
    critical = _STUDENT_T[freedom - 1] if freedom <= len(_STUDENT_T) else 1.96 + 2.6 / freedom
    return float(critical * statistics.stdev(values) / len(values) ** 0.5)


def differs(before: Sequence[float], after: Sequence[float]) -> str:
    """Whether two sets of runs differ by more than their margins, added in quadrature."""
    first, second = margin(before), margin(after)
    if first is None or second is None:
        return "too few runs"
    change = statistics.fmean(after) - statistics.fmean(before)
    return (
        "within noise"
        if abs(change) <= (first**2 + second**2) ** 0.5
        else "higher"
        if change > 0
        else "lower"
    )
