"""Profiles, sweeps and their comparisons, as text."""

from __future__ import annotations

from typing import TYPE_CHECKING

from workbench.core.text import count
from workbench.views.terminal.parts import Lines, heading, plain, table

if TYPE_CHECKING:
    from workbench.profiling.report import Profile, ProfileComparison
    from workbench.profiling.sweep import Sweep
    from workbench.profiling.tuning import Tuning, TuningTrial


def profile_lines(profile: Profile) -> Lines:
    """The metrics, and then each explanation that the profile has."""
    runs = count(profile.runs, "request" if "concurrency" in profile.settings else "run")
    yield heading(profile.model, f"{profile.device}; {runs}; {profile.settings}")
    rows = [
        (name, stat.mean, stat.std, stat.p50, stat.p90, stat.p99)
        for name, stat in profile.metrics.items()
    ]
    yield table(["metric", "mean", "std", "p50", "p90", "p99"], rows)
    yield from _waterfall_lines(profile)
    yield from _cost_lines(profile)
    yield from _floor_lines(profile)
    yield from _operator_lines(profile)
    if profile.tuning is not None:
        yield from _tuning_lines(profile.tuning)


def _waterfall_lines(profile: Profile) -> Lines:
    if not profile.waterfall_ms:
        return
    means_ms = {part: stat.mean for part, stat in profile.waterfall_ms.items()}
    total_ms = sum(means_ms.values())
    rows = [(part, mean_ms, 100 * mean_ms / total_ms) for part, mean_ms in means_ms.items()]
    yield heading("Time to first token")
    yield table(["part", "ms", "%"], rows)


def _cost_lines(profile: Profile) -> Lines:
    cold_costs = {f"{name}_ms": time_ms for name, time_ms in profile.cold_ms.items()}
    figures = cold_costs | profile.resources
    if not figures:
        return
    yield heading("Cold costs and resources")
    yield table(["what", "value"], [(name, float(value)) for name, value in figures.items()])


def _floor_lines(profile: Profile) -> Lines:
    floor = profile.floor
    if floor is None:
        return
    size = f"{floor.bytes_per_token / 1e6:,.0f} MB"
    speed = f"{floor.bandwidth_bytes_per_s / 1e9:,.1f} GB/s"
    yield heading("Floor", f"{floor.floor_ms:,.1f} ms a step, to read {size} at {speed}")
    yield from map(plain, floor.caveats)


def _operator_lines(profile: Profile) -> Lines:
    operators = profile.operators
    if operators is None:
        return
    title = f"Decoding is {operators.bound}"
    if operators.bound == "unknown":
        title = "What bounds decoding is unknown"
    yield heading(title, operators.explanation)
    if operators.by_operator:
        yield table(["layer", "ms a token"], operators.by_layer.items())
        yield table(["operator", "ms a token"], operators.by_operator.items())


def _tuning_lines(tuning: Tuning) -> Lines:
    from workbench.profiling.axes import label_of

    yield heading("Tuning", f"{tuning.spent_s:,.0f} s of {tuning.budget_s:,g}")
    rows = [[label_of(trial.settings), *_trial_cells(trial)] for trial in tuning.trials]
    head = ["setting", "outcome", "ttft_ms", "tpot_ms", "against the leader", "tokens"]
    yield table(head, rows)
    for trial in tuning.trials:
        if trial.reason:
            yield plain(f"{label_of(trial.settings)}: {trial.reason}", "dim")
    yield heading("Result", tuning.verdict)
    yield plain(tuning.summary)
    if tuning.flags:
        yield plain(f"Add to trace, profile or ui: {tuning.flags}")
    if tuning.python:
        yield plain(f"In Python: {'; '.join(tuning.python.splitlines())}")


def _trial_cells(trial: TuningTrial) -> list[object]:
    if trial.times is None:
        return [trial.outcome]
    tokens = trial.token_change or "same"
    return [trial.outcome, trial.times.ttft_ms, trial.times.tpot_ms, trial.speedup, tokens]


def sweep_lines(sweep: Sweep) -> Lines:
    """A table for each main metric, with a row for each combination of settings."""
    from workbench.profiling.report import HEADLINE_METRICS, TOTAL_METRICS

    totals = [name for name in TOTAL_METRICS if any(name in row for row in sweep.rows)]
    for metric in (*totals, *HEADLINE_METRICS):
        keys = [*sweep.axes, metric, f"{metric}_margin", f"{metric}_vs_first"]
        rows = [list(map(row.get, keys)) for row in sweep.rows]
        yield heading(metric)
        yield table([*sweep.axes, "mean", "± 95%", "against the first"], rows)


def comparison_lines(comparison: ProfileComparison) -> Lines:
    """Each metric before and after, and whether the change is more than noise."""
    yield heading("Two profiles", f"{comparison.before} → {comparison.after}")
    rows = [
        (change.metric, change.before, change.after, change.ratio, change.verdict)
        for change in comparison.differences
    ]
    yield table(["metric", "before", "after", "ratio", "verdict"], rows)
