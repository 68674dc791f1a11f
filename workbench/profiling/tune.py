"""Tuning: change one setting at a time, keep what is faster, and confirm it in fresh runs.

The fastest of several noisy trials looks faster than it is. So the trials only choose, and the gain
comes from runs that had no part in the choice.
"""

import statistics
import threading
import time
from dataclasses import dataclass, replace

from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.values import Json
from workbench.generation.local.variants import variant_of, why_no_variant
from workbench.generation.summary import Generation
from workbench.profiling.axes import of_length, with_backend_settings
from workbench.profiling.candidates import (
    Candidate,
    as_flags,
    as_python,
    candidates_of,
    compile_seconds,
)
from workbench.profiling.failures import as_failure
from workbench.profiling.local import NOT_COMPILED, LocalProfiler
from workbench.profiling.plan import RunPlan
from workbench.profiling.report import Profile
from workbench.profiling.tuning import (
    FEWEST_PAIRS,
    Gain,
    Times,
    TokenChange,
    Tuning,
    TuningTrial,
    first_change,
    speedups,
)
from workbench.profiling.tuning_summary import summary_of
from workbench.protocol.request import ChatRequest
from workbench.tracing.run import prepare
from workbench.tracing.setup import ModelSetup

_MOST_TOKENS = 32
_MOST_TRIAL_PAIRS = 10
_CONFIRMING_PAIRS = 10
_RESERVED_PAIRS = 6
_LEAST_LEAD = 1.03
_HOPELESS_SPEEDUP = 0.6
_WHY_NOT_REACHED = {
    "budget": "The budget ran out.",
    "stopped": "Tuning was stopped.",
    "interrupted": "Tuning was interrupted.",
    "failed": "The present settings failed.",
}


class _Deadline(threading.Event):
    """An event that is set from a certain time on, or once the caller's own is."""

    def __init__(self, cancel: threading.Event) -> None:
        super().__init__()
        self.time_s = float("inf")
        self._cancel = cancel

    def is_set(self) -> bool:
        return self._cancel.is_set() or time.monotonic() >= self.time_s


class _CutShort(Exception):
    """A run was stopped, or passed the deadline."""


@dataclass
class _Contender:
    """Changes to the present settings, and the profiler that runs with them."""

    changes: Json
    profiler: LocalProfiler
    run_s: float = 0.0
    """How long its latest run took."""


@dataclass(frozen=True)
class _Finalist:
    """A contender after its fresh runs. With too few of them, it has no gain."""

    changes: Json
    gain: Gain | None = None
    token_change: TokenChange | None = None

    @property
    def is_faster(self) -> bool:
        return self.gain is not None and self.gain.is_beyond_noise


def tuned_profile(
    request: ChatRequest, setup: ModelSetup, plan: RunPlan, budget_s: float
) -> Profile:
    """The profile of the present settings, with the `tuning` that the budget allowed."""
    prepared = prepare(
        request, setup.assets, template=setup.template, media=setup.media, runner=setup.runner
    )
    if prepared.error:
        raise prepared.error
    setup.backend.model.load()  # A download is no part of the budget.
    return _Tuner(request, setup, plan, budget_s).run()


class _Tuner:
    def __init__(
        self, request: ChatRequest, setup: ModelSetup, plan: RunPlan, budget_s: float
    ) -> None:
        self._setup = setup
        self._plan = plan
        self._budget_s = budget_s
        self._start_s = time.monotonic()
        self._end_s = self._start_s + budget_s
        self._deadline = _Deadline(plan.cancel)
        self._deadline.time_s = self._end_s

        # Answers can be compared only if they are greedy.
        wanted = request.max_completion_tokens or request.max_tokens
        tokens = min(wanted or _MOST_TOKENS, _MOST_TOKENS)
        limits = {"max_tokens": tokens, "max_completion_tokens": None}
        greedy = request.model_copy(update={**limits, "temperature": 0})
        self._may_be_longer = wanted is None or wanted > _MOST_TOKENS
        self._present = _Contender({}, LocalProfiler(setup, greedy, cancel=self._deadline))
        self._leader = self._present
        self._confirmed = self._present
        """The latest leader to have had its fresh runs."""
        self._finalist: _Finalist | None = None
        self._explained: Profile | None = None
        self._waiting: list[Candidate] = []
        self._trials: list[TuningTrial] = []

    def run(self) -> Profile:
        present = self._present.profiler
        ended = "finished"
        try:
            self._measure_present()
            self._search()
        except _CutShort:
            ended = "stopped" if self._plan.cancel.is_set() else "budget"
        except KeyboardInterrupt:
            if not present.generations:
                raise
            ended = "interrupted"
        except WorkbenchError:
            if not present.findings:
                raise
            ended = "failed"  # The profile has the finding.
        for candidate in self._waiting:
            reason = _WHY_NOT_REACHED[ended]
            self._trials.append(TuningTrial(self._changes_with(candidate), "not tried", reason))

        profile = replace(present.profile(), tuning=self._tuning(ended))
        if self._explained is None:
            return profile
        # Later readings of memory include the other settings' weights.
        return replace(profile, floor=self._explained.floor, resources=self._explained.resources)

    def _measure_present(self) -> None:
        """Learn the answer's length, which every later run then has, and measure the floor."""
        present = self._present.profiler
        self._waiting = candidates_of(self._setup.backend.model, present.settings)
        answer = self._run(self._present, is_measured=False)
        self._may_be_longer &= answer.finish_reason == "length"
        present.request = of_length(present.request, len(answer.tokens))
        # Only a run shows whether transformers compiles by itself.
        self._waiting = candidates_of(self._setup.backend.model, present.settings)
        for _ in range(self._plan.warmup - 1):
            self._run(self._present, is_measured=False)
        self._run(self._present)
        self._explained = present.explained_profile(operators=False)

    def _search(self) -> None:
        while self._waiting:
            candidate = self._waiting[0]
            if candidate.name == "compile":
                self._confirm()  # Compiling may overrun, and leave no time for it.
            if self._deadline.is_set():
                raise _CutShort
            self._trials.append(self._trial(candidate))
            del self._waiting[0]
        self._confirm()
        while len(self._present.profiler.generations) < self._plan.runs:
            self._run(self._present)

    def _changes_with(self, candidate: Candidate) -> Json:
        return {**self._leader.changes, candidate.name: candidate.value}

    def _trial(self, candidate: Candidate) -> TuningTrial:
        changes = self._changes_with(candidate)
        obstacle = candidate.obstacle or self._obstacle(candidate)
        if obstacle:
            return TuningTrial(changes, "not tried", obstacle)
        self._deadline.time_s = self._end_s - self._reserve_s
        try:
            return self._race(self._contender(candidate))
        except _CutShort:
            if self._plan.cancel.is_set():
                raise
            return TuningTrial(changes, "not tried", "It was begun, and took longer than was left.")
        except Exception as error:
            return TuningTrial(changes, "failed", str(as_failure(error)))
        finally:
            self._deadline.time_s = self._end_s

    @property
    def _reserve_s(self) -> float:
        """The time that is kept for confirming a winner."""
        return _RESERVED_PAIRS * (self._present.run_s + self._leader.run_s)

    def _obstacle(self, candidate: Candidate) -> str | None:
        """Why a candidate can't be tried now: for the model, for memory or for time."""
        model = self._leader.profiler.setup.backend.model
        if candidate.name != "threads":
            dtype = str(candidate.value) if candidate.name == "dtype" else None
            error = why_no_variant(model, dtype=dtype)
            if error:
                return str(error)
        runs = self._warmup_runs + 2 * self._plan.runs
        needed_s = runs * self._leader.run_s + self._reserve_s
        if candidate.name == "dtype":
            needed_s += (self._setup.backend.model.load_ms or 0) / 1000
        compiles = self._leader.profiler.has_compiled
        if candidate.name == "compile":
            compiles = bool(candidate.value)
        if compiles:
            needed_s += compile_seconds(model)
        left_s = self._end_s - time.monotonic()
        if needed_s <= left_s:
            return None
        reason = f"It needs about {needed_s:,.1f} s, and {left_s:,.1f} s of the budget were left."
        if compiles:
            reason += " Compiling can't be interrupted."
        return reason

    @property
    def _warmup_runs(self) -> int:
        return max(self._plan.warmup, 1)

    def _contender(self, candidate: Candidate) -> _Contender:
        """The leader, with one more change."""
        changes = self._changes_with(candidate)
        setup = self._leader.profiler.setup
        model = setup.backend.model
        if candidate.name == "dtype":
            # From the model as it was given: the leader's weights may have been rounded.
            model = variant_of(self._setup.backend.model, dtype=str(candidate.value))
        elif candidate.name != "threads":
            # Compiling too gets a copy, since transformers leaves its compiled step on the model.
            model = variant_of(model, attention=changes.get("attention"))
        setup = replace(setup, backend=replace(setup.backend, model=model))
        setup = with_backend_settings(setup, changes)
        request = self._present.profiler.request
        return _Contender(changes, LocalProfiler(setup, request, cancel=self._deadline))

    def _race(self, contender: _Contender) -> TuningTrial:
        """Run a contender in turns with the leader, and make it the leader if it is ahead.

        A lead must be beyond noise, or a useless change would ride along with a real gain.
        """
        self._warm_up(contender)
        leader_runs: list[Generation] = []
        runs: list[Generation] = []
        try:
            while not self._is_decided(leader_runs, runs):
                leader_run, run = self._pair(self._leader, contender, len(runs))
                leader_runs.append(leader_run)
                runs.append(run)
        except _CutShort:
            if len(runs) < FEWEST_PAIRS:
                raise
        outcome = "not ahead"
        if _is_ahead(leader_runs, runs):
            outcome = "ahead"
            self._leader = contender
        speedup = statistics.median(speedups(leader_runs, runs))
        change = self._token_change(runs)
        return TuningTrial(
            contender.changes, outcome, None, Times.of(runs), speedup, not change, change
        )

    def _is_decided(self, leader_runs: list[Generation], runs: list[Generation]) -> bool:
        """Whether a trial has had enough pairs. Only a lead that may yet be noise gets more."""
        if not runs:
            return False
        ratios = speedups(leader_runs, runs)
        if max(ratios) < _HOPELESS_SPEEDUP:
            return True
        if len(runs) < self._plan.runs:
            return False
        if statistics.median(ratios) < _LEAST_LEAD or len(runs) >= _MOST_TRIAL_PAIRS:
            return True
        return _is_ahead(leader_runs, runs)

    def _warm_up(self, contender: _Contender) -> None:
        """Make the first runs, and refuse a contender that does not run as it is named."""
        profiler = contender.profiler
        for _ in range(self._warmup_runs):
            answer = self._run(contender, is_measured=False)
        tokens = len(self._present.profiler.generations[0].tokens)
        if len(answer.tokens) != tokens:
            raise ModelError(
                f"Its grammar ended the answer after {len(answer.tokens)} tokens, not {tokens}, so "
                "the times can't be compared."
            )
        if contender.changes.get("compile") and not profiler.has_compiled:
            raise ModelError(NOT_COMPILED)
        for name, value in contender.changes.items():
            if profiler.settings[name] != value:
                raise ModelError(f"The model ran with {name}={profiler.settings[name]} instead.")

    def _confirm(self) -> None:
        """Run a new leader in turns with the present settings. Only the clock ends that early."""
        leader = self._leader
        if leader is self._present or leader is self._confirmed:
            return
        self._confirmed = leader
        before: list[Generation] = []
        after: list[Generation] = []
        try:
            for index in range(max(_CONFIRMING_PAIRS, self._plan.runs)):
                if time.monotonic() + self._present.run_s + leader.run_s > self._end_s:
                    break
                present_run, run = self._pair(self._present, leader, index)
                before.append(present_run)
                after.append(run)
        except WorkbenchError as error:
            self._trials.append(
                TuningTrial(leader.changes, "failed", f"In its fresh runs: {error}")
            )
            self._leader = self._present
            after.clear()
        finally:
            if len(after) >= FEWEST_PAIRS:
                gain = Gain.of(before, after)
                self._keep(_Finalist(leader.changes, gain, self._token_change(after)))

    def _keep(self, finalist: _Finalist) -> None:
        """A later finalist replaces a confirmed one only if it is confirmed, and faster still."""
        earlier = self._finalist
        if earlier and earlier.is_faster and earlier.gain and finalist.gain:
            is_better = finalist.is_faster and finalist.gain.speedup > earlier.gain.speedup
            if not is_better:
                return
        self._finalist = finalist

    def _pair(self, one: _Contender, other: _Contender, index: int) -> list[Generation]:
        """A run of each. They take turns to go first, so that neither gains from the order."""
        if index % 2:
            return [self._run(other), self._run(one)][::-1]
        return [self._run(one), self._run(other)]

    def _run(self, contender: _Contender, *, is_measured: bool = True) -> Generation:
        profiler = contender.profiler
        known_findings = len(profiler.findings)
        start_s = time.monotonic()
        is_whole = profiler.run_once(is_measured=is_measured)
        contender.run_s = time.monotonic() - start_s
        if self._plan.progress is not None:
            budget_s = max(round(self._budget_s), 1)
            self._plan.progress(min(round(time.monotonic() - self._start_s), budget_s), budget_s)
        if len(profiler.findings) > known_findings:
            raise ModelError(profiler.findings[-1].message)
        if not is_whole or profiler.latest is None:
            raise _CutShort
        return profiler.latest

    def _token_change(self, runs: list[Generation]) -> TokenChange | None:
        return first_change(self._present.profiler.generations[0], runs)

    def _tuning(self, ended: str) -> Tuning:
        finalist = self._finalist or _Finalist({})
        if not finalist.is_faster and self._leader.changes not in ({}, finalist.changes):
            finalist = _Finalist(self._leader.changes)  # It had too few fresh runs.
        flags = python = same_tokens = None
        if finalist.gain is not None:
            same_tokens = finalist.token_change is None
        if finalist.is_faster:
            verdict = "faster"
            python = as_python(finalist.changes, self._setup, self._present.profiler.settings)
            if self._setup.assets.files is not None:  # A given object has no name to type.
                flags = as_flags(finalist.changes)
        elif finalist.changes and finalist.gain is None:
            verdict = "unconfirmed"
        elif any(trial.times for trial in self._trials):
            verdict = "within noise"
        else:
            verdict = "nothing tried"
        tuning = Tuning(
            verdict=verdict,
            summary="",
            settings=finalist.changes,
            gain=finalist.gain,
            same_tokens=same_tokens,
            token_change=finalist.token_change,
            flags=flags,
            python=python,
            trials=self._trials,
            budget_s=self._budget_s,
            spent_s=time.monotonic() - self._start_s,
            ended=ended,
        )
        answer_tokens = self._present.profiler.request.max_tokens or 0
        summary = summary_of(tuning, answer_tokens, is_cut=self._may_be_longer)
        return replace(tuning, summary=summary)


def _is_ahead(leader_runs: list[Generation], runs: list[Generation]) -> bool:
    return len(runs) >= FEWEST_PAIRS and Gain.of(leader_runs, runs).is_beyond_noise
