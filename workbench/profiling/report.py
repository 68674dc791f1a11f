"""The profiler's records. docs/profiler.md defines every figure."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any

from workbench.core.files import PathLike
from workbench.core.finding import Finding
from workbench.core.record import AS_OBJECT, Record, Stored
from workbench.core.write import write_atomically, write_csv
from workbench.generation.summary import GeneratedToken
from workbench.measuring.stats import Metrics, MetricsField, differs
from workbench.measuring.stopwatch import Phase

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_COLUMNS = ("mean", "std", "p50", "p90", "p99")


@dataclass(frozen=True)
class Floor:
    """No decoding step can be faster than reading its weights and its cache once."""

    bandwidth_bytes_per_s: float
    bytes_per_token: int
    floor_ms: float


@dataclass(frozen=True)
class Operators:
    """Milliseconds for each decoded token, under `torch.profiler`."""

    by_layer: dict[str, float]
    by_operator: dict[str, float]
    bound: str
    explanation: str


@dataclass(frozen=True)
class Difference:
    metric: str
    before: float
    after: float
    ratio: float | None
    verdict: str


@dataclass(frozen=True)
class ProfileComparison(Record):
    view = "ProfileComparison"

    before: str
    after: str
    differences: list[Difference]


@dataclass(frozen=True, repr=False, kw_only=True)
class Profile(Stored):
    """`metrics` pools the samples of the measured runs, and `run_means` has each run's mean.

    `tokens` and `phases` are those of the last run.
    """

    view = "Profile"
    kind = "profile"
    version = 1

    model: str
    device: str
    settings: dict[str, Any]
    runs: int
    metrics: MetricsField
    run_means: dict[str, list[float]]
    waterfall_ms: MetricsField = field(default_factory=Metrics)
    cold_ms: dict[str, float] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    floor: Floor | None = None
    operators: Operators | None = None
    tokens: list[GeneratedToken] = field(default_factory=list)
    phases: list[Annotated[Phase, AS_OBJECT]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    def _table(self) -> list[list[Any]]:
        stats = {
            **self.metrics,
            **{f"ttft_ms: {part}": stat for part, stat in self.waterfall_ms.items()},
        }
        return [
            [name, *(getattr(stat, column) for column in _COLUMNS), len(stat.samples)]
            for name, stat in stats.items()
        ]

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self._table(), columns=["metric", *_COLUMNS, "samples"]).set_index(
            "metric"
        )

    def to_csv(self, path: PathLike) -> None:
        write_csv(path, [["metric", *_COLUMNS, "samples"], *self._table()])

    def to_chrome_trace(self, path: PathLike) -> None:
        """The last run in the Trace Event Format, which Perfetto and chrome://tracing open."""

        def event(
            name: str, track: int, start_ms: float, end_ms: float, **args: Any
        ) -> dict[str, Any]:
            times = {"ts": start_ms * 1000, "dur": (end_ms - start_ms) * 1000}
            return {"name": name, "ph": "X", "pid": 1, "tid": track, **times, "args": args}

        starts = [0.0, *(token.time_ms for token in self.tokens)]
        events = [
            *(
                {"name": "thread_name", "ph": "M", "pid": 1, "tid": at, "args": {"name": name}}
                for at, name in ((1, "phases"), (2, "tokens"))
            ),
            *(event(name, 1, start, end) for name, start, end in self.phases if end > start),
            *(
                event(
                    repr(token.text),
                    2,
                    start,
                    token.time_ms,
                    id=token.id,
                    logprob=token.logprob,
                    state=token.state,
                )
                for start, token in zip(starts, self.tokens, strict=False)
            ),
        ]
        write_atomically(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))

    def figure(self) -> "Figure":
        from workbench.profiling.figures import profile_figure

        return profile_figure(
            self.waterfall_ms, self.metrics, self.floor.floor_ms if self.floor else None
        )

    def compare(self, after: "Profile") -> ProfileComparison:
        """Each metric of this profile against another's, and whether the difference stands out from the noise."""
        differences = []
        for name in (name for name in self.metrics if name in after.metrics):
            old, new = self.metrics[name].mean, after.metrics[name].mean
            verdict = differs(self.run_means.get(name, []), after.run_means.get(name, []))
            differences.append(Difference(name, old, new, new / old if old else None, verdict))
        return ProfileComparison(
            f"{self.model} on {self.device}", f"{after.model} on {after.device}", differences
        )

    def __repr__(self) -> str:
        shown = "".join(
            f", {name}={self.metrics[name].mean:.1f}"
            for name in ("ttft_ms", "tpot_ms")
            if name in self.metrics
        )
        return f"Profile({self.model!r}, {self.runs} runs{shown})"


def run_means(runs: list[Any]) -> dict[str, list[float]]:
    return {name: [run[name].mean for run in runs if name in run] for run in runs for name in run}
