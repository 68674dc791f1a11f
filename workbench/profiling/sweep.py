"""`sweep`: one request under every combination of some settings."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, ClassVar

from workbench.core.errors import ModelError, RequestError, WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import Finding, merge_findings
from workbench.core.progress import progress_bar
from workbench.core.record import Damage, Migration, Stored
from workbench.core.validation import as_switch
from workbench.core.values import Json
from workbench.core.write import write_csv
from workbench.generation.remote.options import ConnectionOptions
from workbench.measuring.stats import differs, margin
from workbench.media.policy import MediaPolicy
from workbench.profiling.axes import (
    AxisValue,
    combinations_of,
    idle_axes,
    label_of,
    parse_axes,
    request_for,
    weight_settings,
    with_backend_settings,
    with_weights,
)
from workbench.profiling.plan import Progress, RunPlan
from workbench.profiling.prompt_length import UnreachableLength
from workbench.profiling.report import (
    HEADLINE_METRICS,
    TOTAL_METRICS,
    Difference,
    Profile,
    ProfileComparison,
    not_comparable,
)
from workbench.profiling.workload import Workload, refuse_server_options, served_name
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.templates.template import TemplateLike
from workbench.tracing.pipeline import ModelLike, setup_of
from workbench.tracing.setup import ModelSetup

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from workbench.profiling.local import LocalProfiler

__all__ = ["Sweep", "parse_axes", "sweep"]

_UNVERSIONED_KEYS = frozenset(("model", "axes", "rows", "profiles", "findings"))


def _with_kind(data: Json) -> Json:
    """Version 1 of an unversioned sweep, which lacks only these two keys."""
    return {"schema_version": 1, "kind": "sweep", **data}


@dataclass(frozen=True)
class Sweep(Stored):
    """A row and a profile for each combination of settings that ran.

    A row has the settings, the means, their 95% margins, and how they stand to the first row's.
    """

    view = "Sweep"
    kind = "sweep"
    version = 1
    migrations: ClassVar[Mapping[int, Migration]] = {0: _with_kind}

    model: str
    axes: list[str]
    rows: list[Json]
    profiles: list[Profile]
    findings: list[Finding]

    @classmethod
    def saved_version(cls, data: Json) -> object:
        if "kind" not in data and data.keys() >= _UNVERSIONED_KEYS:
            return 0
        return super().saved_version(data)

    def check(self) -> None:
        has_settings = all(row.keys() >= set(self.axes) for row in self.rows)
        if not has_settings or len(self.rows) != len(self.profiles):
            raise Damage("rows", "each needs its settings and a profile")
        for profile in self.profiles:
            profile.check()

    def compare(self, after: "Sweep | Profile") -> ProfileComparison:
        """Each row's metrics against those of another sweep's row with the same settings."""
        if not isinstance(after, Sweep):
            raise not_comparable("sweep", after)
        unpaired = after._profiles_with_settings()
        differences: list[Difference] = []
        for settings, profile in self._profiles_with_settings():
            partner = next((pair for pair in unpaired if pair[0] == settings), None)
            if partner is None:
                continue
            unpaired.remove(partner)
            for difference in profile.compare(partner[1]).differences:
                metric = f"{difference.metric} ({label_of(settings)})"
                differences.append(replace(difference, metric=metric, settings=dict(settings)))
        paired = len(after.rows) - len(unpaired)
        if not paired:
            raise WorkbenchError(
                f"The sweeps have no setting in common: the first has {self._listing()}, and the "
                f"second has {after._listing()}. Run both with the same values."
            )
        return ProfileComparison(self._title(paired), after._title(paired), differences)

    def to_dataframe(self) -> "DataFrame":
        """The rows as a table."""
        import pandas as pd

        return pd.DataFrame(self.rows)

    def to_csv(self, path: PathLike) -> None:
        """Write the rows as a table."""
        columns: Json = {}
        for row in self.rows:
            columns |= dict.fromkeys(row)
        lines = [list(map(row.get, columns)) for row in self.rows]
        write_csv(path, [list(columns), *lines])

    def figure(self) -> "Figure":
        """A matplotlib figure of each row's TTFT and TPOT, and of a server's output tokens."""
        from workbench.profiling.figures import bars_figure

        totals = [name for name in TOTAL_METRICS if any(name in row for row in self.rows)]
        panels = {}
        for name in (*HEADLINE_METRICS, *totals[:1]):
            panels[name] = [(row.get(name, 0), row.get(f"{name}_margin") or 0) for row in self.rows]
        return bars_figure(self._labels(), panels)

    def _settings_of(self, row: Json) -> Json:
        return {axis: row[axis] for axis in self.axes}

    def _profiles_with_settings(self) -> list[tuple[Json, Profile]]:
        return list(zip(map(self._settings_of, self.rows), self.profiles, strict=True))

    def _labels(self) -> list[str]:
        return [label_of(self._settings_of(row)) for row in self.rows]

    def _listing(self) -> str:
        return "; ".join(self._labels()) or "no rows"

    def _title(self, compared_rows: int) -> str:
        """What a comparison calls this sweep. It says so if some rows were left out."""
        title = f"{self.model} on {self.profiles[0].device}"
        if compared_rows < len(self.rows):
            title += f" ({compared_rows} of {len(self.rows)} rows)"
        return title


def sweep(
    request: RequestLike,
    model: ModelLike | None = None,
    *,
    url: str | None = None,
    runs: int = 3,
    warmup: int = 1,
    unique_prefixes: bool = False,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    timeout: float | None = None,
    template: TemplateLike | None = None,
    media: MediaPolicy | None = None,
    protocol: str | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
    **axes: Sequence[AxisValue],
) -> Sweep:
    """Profile a request under every combination of some settings.

    >>> import workbench as wb
    >>> request = {"messages": [{"role": "user", "content": "Count to ten."}], "max_tokens": 2}
    >>> model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    >>> result = wb.sweep(request, model, runs=1, prompt_tokens=[40, 60])
    >>> [(row["input_tokens"], row["ttft_ms_vs_first"]) for row in result.rows]
    [(40.0, 'baseline'), (60.0, 'too few runs')]

    The axes are `dtype`, `attention`, `compile`, `threads`, `image_tiling`, `prompt_tokens` and
    `batch_size`, and each takes a list of values. Every run generates exactly `max_tokens`, or 16
    if that is unset, unless a grammar ends it. Runs on the same weights take turns, so that drift
    does not pass for an effect. A combination that fails, or can't run as it is named, becomes a
    finding.

    With a server's `url`, the one axis is `concurrency`, and the other arguments are `profile`'s.
    """
    plan = RunPlan(warmup, runs, cancel or threading.Event())
    combinations = combinations_of(axes)
    unique_prefixes = as_switch("unique_prefixes", unique_prefixes)
    options = ConnectionOptions.of(headers, ca_file, timeout)
    if url is not None:
        from workbench.profiling.remote import profile_server

        if list(axes) != ["concurrency"]:
            raise RequestError("A server's sweep can vary only concurrency. Leave the rest out.")
        workload = Workload.of(request, protocol, unique_prefixes=unique_prefixes)
        levels = [settings["concurrency"] for settings in combinations]
        with progress_bar("Sweeping", progress) as report:
            plan = replace(plan, progress=report)
            by_level = profile_server(url, options, served_name(model), workload, plan, levels)
        return _server_sweep(combinations, by_level)

    if model is None or "concurrency" in axes:
        raise RequestError(
            "Give a model, or a server's URL. Concurrency needs a server; "
            "for a local batch, vary batch_size."
        )
    refuse_server_options(request, options, unique_prefixes=unique_prefixes)
    chat, conversion = read_request(request, protocol)
    setup = setup_of(model).overridden(template, media)
    with progress_bar("Sweeping", progress) as report:
        sweeper = _Sweeper(chat, setup, plan, report, len(combinations) * plan.total)
        for weights, group in groupby(combinations, weight_settings):
            if plan.cancel.is_set():
                break
            sweeper.run_group(weights, list(group))

    findings = sweeper.findings
    if conversion is not None:
        findings = [*map(conversion.as_sent, findings), *conversion.findings]
    profiles = [profile for _, profile in sweeper.results]
    return Sweep(
        model=setup.assets.name,
        axes=list(combinations[0]),
        rows=[_row(settings, profile, profiles[0]) for settings, profile in sweeper.results],
        profiles=profiles,
        findings=merge_findings(findings, idle_axes(combinations, setup)),
    )


def _server_sweep(combinations: list[Json], profiles: list[Profile]) -> Sweep:
    """The sweep of a server's profiles. A finding that holds for them all is given once."""
    results = list(zip(combinations, profiles, strict=True))
    shared = set.intersection(*({str(found) for found in each.findings} for each in profiles))
    findings = [
        finding if str(finding) in shared else _of_combination(settings, finding)
        for settings, profile in results
        for finding in profile.findings
    ]
    measured = [(settings, profile) for settings, profile in results if profile.runs]
    return Sweep(
        model=profiles[0].model,
        axes=["concurrency"],
        rows=[_row(settings, profile, measured[0][1]) for settings, profile in measured],
        profiles=[profile for _, profile in measured],
        findings=merge_findings(findings),
    )


class _Sweeper:
    """Runs a sweep's combinations, and collects their profiles and findings."""

    def __init__(
        self,
        request: ChatRequest,
        setup: ModelSetup,
        plan: RunPlan,
        progress: Progress,
        total_runs: int,
    ) -> None:
        self._request = request
        self._setup = setup
        self._plan = plan
        self._progress = progress
        self._total_runs = total_runs
        self._done_runs = 0
        self.results: list[tuple[Json, Profile]] = []
        self.findings: list[Finding] = []

    def run_group(self, weights: Json, combinations: list[Json]) -> None:
        """Run the combinations that share one copy of the weights."""
        from workbench.profiling.failures import as_failure
        from workbench.profiling.local import NOT_COMPILED

        try:
            setup = with_weights(self._setup, weights)
        except Exception as error:
            self._note(weights, Finding.from_error(as_failure(error), "generation"))
            return
        profilers = []
        for settings in combinations:
            try:
                profilers.append((settings, self._profiler(settings, setup)))
            except UnreachableLength as error:
                self._note(settings, Finding.from_error(error, "generation"))
                self._total_runs -= self._plan.total

        running = profilers
        for index in range(self._plan.total):
            is_measured = index >= self._plan.warmup
            running = [pair for pair in running if self._run_once(*pair, is_measured=is_measured)]

        for settings, profiler in profilers:
            if not profiler.has_run:
                continue
            profile = profiler.profile()
            for finding in profile.findings:
                self._note(settings, finding)
            if not profile.runs:
                continue
            if settings.get("compile") and not profiler.has_compiled:
                self._note(settings, Finding.from_error(ModelError(NOT_COMPILED), "generation"))
            else:
                self.results.append((settings, profile))

    def _profiler(self, settings: Json, setup: ModelSetup) -> "LocalProfiler":
        from workbench.profiling.local import LocalProfiler

        setup = with_backend_settings(setup, {"compile": bool(setup.backend.compile), **settings})
        request = request_for(settings, self._request, setup)
        return LocalProfiler(setup, request, cancel=self._plan.cancel)

    def _run_once(self, settings: Json, profiler: "LocalProfiler", *, is_measured: bool) -> bool:
        """Make one run of a combination, and return whether it goes on."""
        try:
            goes_on = profiler.run_once(is_measured=is_measured)
        except WorkbenchError as error:
            model = profiler.setup.backend.model
            if isinstance(error, ModelError) and not model.is_loaded:
                raise  # It is the model as it was given, so no row can run.
            self._note(settings, Finding.from_error(error, "generation"))
            goes_on = False
        self._done_runs += 1
        self._progress(self._done_runs, self._total_runs)
        return goes_on

    def _note(self, settings: Json, finding: Finding) -> None:
        self.findings.append(_of_combination(settings, finding))


def _of_combination(settings: Json, finding: Finding) -> Finding:
    """A finding as that of one combination, so that it is not merged with another's."""
    message = f"With {settings}: {finding.message}"
    subject = ", ".join(filter(None, [label_of(settings), finding.subject]))
    return replace(finding, message=message, subject=subject)


def _row(settings: Json, profile: Profile, baseline: Profile) -> Json:
    row = dict(settings)
    for name in ("input_tokens", "throughput_tokens_per_s"):
        if name in profile.metrics:
            row[name] = profile.metrics[name].mean
    for name in (*HEADLINE_METRICS, *TOTAL_METRICS):
        if name not in profile.metrics:
            continue
        means = profile.run_means[name]
        verdict = "baseline"
        if profile is not baseline:
            verdict = differs(baseline.run_means.get(name, []), means)
        row[name] = profile.metrics[name].mean
        row[f"{name}_margin"] = margin(means)
        row[f"{name}_vs_first"] = verdict
    return row
