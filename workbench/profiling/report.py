"""The profile that a local model and a server both give. docs/profiler.md defines every figure."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import Finding
from workbench.core.record import AS_OBJECT, UNLESS_EMPTY, Damage, Record, Stored
from workbench.core.values import Json
from workbench.core.write import write_atomically, write_csv
from workbench.generation.summary import GeneratedToken
from workbench.measuring.stats import Metrics, MetricsField, Stat, differs
from workbench.measuring.stopwatch import Phase
from workbench.profiling.roofline import Floor, Operators
from workbench.profiling.tuning import Tuning

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from workbench.profiling.sweep import Sweep

HEADLINE_METRICS = ("ttft_ms", "tpot_ms")
TOTAL_METRICS = ("output_tokens_per_s", "total_tokens_per_s", "requests_per_s")
"""What a server gets done for all its clients together."""
_COLUMNS = ("metric", "mean", "std", "p50", "p90", "p99", "samples")
_PHASE_TRACK = 1
_TOKEN_TRACK = 2
_LARGEST_FIGURE = 1e100  # Sums and squares of anything smaller stay finite.


@dataclass(frozen=True)
class Difference:
    """One metric's mean, before and after.

    `verdict` is "higher", "lower", "within noise" or "too few runs". Between two sweeps,
    `settings` are the row's, and `metric` names them too: "ttft_ms (threads=2)".
    """

    metric: str
    before: float
    after: float
    ratio: float | None
    verdict: str
    settings: Json = field(default_factory=dict)


@dataclass(frozen=True)
class ProfileComparison(Record):
    """The differences between two profiles or two sweeps, which `before` and `after` describe."""

    view = "ProfileComparison"

    before: str
    after: str
    differences: list[Difference]


@dataclass(frozen=True, repr=False, kw_only=True)
class Profile(Stored):
    """Where the time and memory of one request went, over several runs.

    >>> import workbench as wb
    >>> request = {"messages": [{"role": "user", "content": "Count to ten."}], "max_tokens": 4}
    >>> wb.profile(request, "HuggingFaceTB/SmolLM2-135M-Instruct", runs=2).save("before.json")
    >>> before = wb.Profile.load("before.json")
    >>> before.runs, len(before.metrics.ttft_ms.samples), len(before.tokens)
    (2, 2, 4)
    >>> difference = before.compare(before).differences[0]
    >>> difference.metric, difference.ratio, difference.verdict
    ('ttft_ms', 1.0, 'within noise')

    `metrics` pools the samples of the measured runs, and `run_means` has each run's mean.
    `tokens` and `phases` are those of the last run. `tuning` is what `tune=True` found, and the
    other figures are then those of the present settings.
    """

    view = "Profile"
    kind = "profile"
    version = 1

    model: str
    device: str
    settings: Json
    runs: int
    metrics: MetricsField
    run_means: dict[str, list[float]]
    waterfall_ms: MetricsField = field(default_factory=Metrics)
    cold_ms: dict[str, float] = field(default_factory=dict)
    resources: dict[str, float] = field(default_factory=dict)
    floor: Floor | None = None
    operators: Operators | None = None
    tuning: Annotated[Tuning | None, UNLESS_EMPTY] = None
    tokens: list[GeneratedToken] = field(default_factory=list)
    phases: list[Annotated[Phase, AS_OBJECT]] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def load(cls, path: PathLike) -> "Profile | Sweep":  # type: ignore[override]
        """Open whatever `workbench profile --save` wrote: a profile, or a sweep."""
        return super().load(path)

    @classmethod
    def from_saved(cls, data: object, name: str) -> "Profile | Sweep":  # type: ignore[override]
        """The profile or the sweep in a file's decoded JSON. Errors call the file `name`."""
        from workbench.profiling.sweep import Sweep  # A sweep holds profiles, so it imports this.

        if isinstance(data, dict) and Sweep.saved_version(data) is not None:
            return Sweep.from_saved(data, name)
        return super().from_saved(data, name)

    def check(self) -> None:
        waterfall_ms = [stat.mean for stat in self.waterfall_ms.values()]
        figures = {f"run_means.{name}": means for name, means in self.run_means.items()}
        for name, stat in (*self.metrics.items(), *self.waterfall_ms.items()):
            figures[name] = [stat.mean, stat.std, stat.p50, stat.p90, stat.p99, *stat.samples]
        floor = self.floor
        if floor is not None:
            figures["floor"] = [floor.bandwidth_bytes_per_s, floor.bytes_per_token, floor.floor_ms]
        for place, numbers in figures.items():
            if not all(abs(number) < _LARGEST_FIGURE for number in numbers):
                raise Damage(place, "a figure is out of range")
        if waterfall_ms and sum(waterfall_ms) <= 0:
            raise Damage("waterfall_ms", "its parts should add up to a time")

    def compare(self, after: "Profile | Sweep") -> ProfileComparison:
        """Each metric against another profile's, and whether the difference is more than noise."""
        if not isinstance(after, Profile):
            raise not_comparable("profile", after)
        differences = []
        for name, stat in self.metrics.items():
            if name not in after.metrics:
                continue
            mean_after = after.metrics[name].mean
            ratio = mean_after / stat.mean if stat.mean else None
            verdict = differs(self.run_means.get(name, []), after.run_means.get(name, []))
            differences.append(Difference(name, stat.mean, mean_after, ratio, verdict))
        return ProfileComparison(
            f"{self.model} on {self.device}", f"{after.model} on {after.device}", differences
        )

    def to_dataframe(self) -> "DataFrame":
        """A row for each metric, and for each part of the time to the first token."""
        import pandas as pd

        return pd.DataFrame(self._table(), columns=list(_COLUMNS)).set_index("metric")

    def to_csv(self, path: PathLike) -> None:
        """Write the table of `to_dataframe`."""
        write_csv(path, [_COLUMNS, *self._table()])

    def to_chrome_trace(self, path: PathLike) -> None:
        """Write the last run in the Trace Event Format, for Perfetto and chrome://tracing."""
        events = [_track_name(_PHASE_TRACK, "phases"), _track_name(_TOKEN_TRACK, "tokens")]
        for phase in self.phases:
            if phase.end_ms > phase.start_ms:
                events.append(_trace_event(_PHASE_TRACK, phase, {}))
        start_ms = 0.0
        for token in self.tokens:
            step = Phase(repr(token.text), start_ms, token.time_ms)
            details = {"id": token.id, "logprob": token.logprob, "state": token.state}
            events.append(_trace_event(_TOKEN_TRACK, step, details))
            start_ms = token.time_ms
        write_atomically(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))

    def figure(self) -> "Figure":
        """A matplotlib figure of the time to the first token, and of the gaps after it."""
        from workbench.profiling.figures import profile_figure

        floor_ms = self.floor.floor_ms if self.floor else None
        return profile_figure(self.waterfall_ms, self.metrics, floor_ms)

    def _table(self) -> list[list[object]]:
        stats = dict(self.metrics)
        for part, stat in self.waterfall_ms.items():
            stats[f"ttft_ms: {part}"] = stat
        return [
            [name, stat.mean, stat.std, stat.p50, stat.p90, stat.p99, len(stat.samples)]
            for name, stat in stats.items()
        ]

    def __repr__(self) -> str:
        parts = [repr(self.model), f"{self.runs} runs"]
        for name in HEADLINE_METRICS:
            if name in self.metrics:
                parts.append(f"{name}={self.metrics[name].mean:.1f}")
        return f"Profile({', '.join(parts)})"


def run_means(runs: Sequence[Mapping[str, Stat]]) -> dict[str, list[float]]:
    """For each metric, its mean in each run that measured it."""
    means: dict[str, list[float]] = {}
    for run in runs:
        for name, stat in run.items():
            means.setdefault(name, []).append(stat.mean)
    return means


def not_comparable(kind: str, other: object) -> WorkbenchError:
    """The error for comparing a profile or a sweep with something of another kind."""
    return WorkbenchError(
        f"A {kind} can't be compared with a {type(other).__name__.lower()}. "
        "Give two profiles, or two sweeps."
    )


def _track_name(track: int, name: str) -> Json:
    return {"name": "thread_name", "ph": "M", "pid": 1, "tid": track, "args": {"name": name}}


def _trace_event(track: int, phase: Phase, details: Mapping[str, object]) -> Json:
    """A complete event, whose times are in microseconds."""
    return {
        "name": phase.name,
        "ph": "X",
        "pid": 1,
        "tid": track,
        "ts": phase.start_ms * 1000,
        "dur": (phase.end_ms - phase.start_ms) * 1000,
        "args": details,
    }
