"""Timing an OpenAI-compatible server from the client's side, as `vllm bench serve` does."""

import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice

from workbench.core.codes import Blame
from workbench.core.finding import Finding, merge_findings
from workbench.core.secrets import Blanker, secrets_in
from workbench.core.values import Json
from workbench.generation.remote.connection import CHAT_ROUTE, Connection
from workbench.generation.remote.exchange import Exchange, objects_in, text_at
from workbench.generation.remote.options import ConnectionOptions
from workbench.measuring.stats import Metrics
from workbench.measuring.stopwatch import Phase
from workbench.parsing.server_stream import Reassembly
from workbench.profiling.plan import RunPlan
from workbench.profiling.report import Profile, run_means
from workbench.profiling.workload import NumberedBody, Workload
from workbench.tracing.stream_times import Timing

_MISSING_USAGE = Finding(
    "missing-usage",
    "warning",
    "The server sent no usage, and chunks are not tokens, so TPOT is unknown. Turn it on.",
    "generation",
    blame="server",  # Every request asks for it.
)
_EMPTY_STREAM = Finding(
    "empty-stream",
    "warning",
    "A stream carried no token, so it has no TTFT. Check the request.",
    "generation",
)


def profile_server(
    url: str,
    options: ConnectionOptions,
    model: str | None,
    workload: Workload,
    plan: RunPlan,
    concurrencies: Sequence[int],
) -> list[Profile]:
    """A server's profile at each concurrency. They take turns, so that drift affects all alike."""
    with Connection(url, options, plan.cancel) as connection:
        needs_name = not model and not all(body.get("model") for body in workload.bodies)
        workload = workload.with_model(model, _first_model(connection) if needs_name else None)
        profilers = [_ServerProfiler(connection, workload, level) for level in concurrencies]
        for index in range(plan.total):
            for turn, profiler in enumerate(profilers, 1):
                if profiler.goes_on:
                    profiler.run_once(is_measured=index >= plan.warmup)
                if plan.progress is not None:
                    plan.progress(index * len(profilers) + turn, plan.total * len(profilers))
            if not any(profiler.goes_on for profiler in profilers):
                break
    return [profiler.profile() for profiler in profilers]


def _first_model(connection: Connection) -> str | None:
    listed = objects_in(connection.send("models").first("data"))
    return text_at(listed[0], "id") if listed else None


@dataclass(frozen=True)
class _LoadRun:
    """Requests that were sent together, each by its number, and the time until the last ended."""

    numbered_timings: list[tuple[int, Timing]]
    seconds: float
    is_whole: bool

    @property
    def timings(self) -> list[Timing]:
        """Those of the requests that have anything to measure."""
        everything = (timing for _, timing in self.numbered_timings)
        return [timing for timing in everything if timing.chunks or not timing.findings]

    def metrics(self) -> Metrics:
        """The requests' metrics, and the totals."""
        return Metrics.pooled([*(timing.metrics() for timing in self.timings), self._totals()])

    def _totals(self) -> Metrics:
        """What the server got done in a second. A request that failed counts for nothing."""
        done = [timing for timing in self.timings if not _has_failed(timing)]
        if not done or not self.is_whole:
            return Metrics()
        busy_s = sum(timing.end_ms for timing in done) / 1000
        amounts: dict[str, float] = {"requests_per_s": len(done)}
        if all(timing.generated_tokens is not None for timing in done):
            generated = sum(timing.generated_tokens or 0 for timing in done)
            amounts["output_tokens_per_s"] = generated
            if all(timing.prompt_tokens is not None for timing in done):
                prompts = sum(timing.prompt_tokens or 0 for timing in done)
                amounts["total_tokens_per_s"] = prompts + generated
        amounts["requests_in_flight"] = busy_s
        return Metrics.of({name: [amount / self.seconds] for name, amount in amounts.items()})


class _ServerProfiler:
    """The runs at one concurrency.

    A warm-up is one request. A measured run sends each request once, `concurrency` at a time, and
    repeats them if they are fewer than that.
    """

    def __init__(self, connection: Connection, workload: Workload, concurrency: int) -> None:
        self._connection = connection
        self._workload = workload
        self._concurrency = concurrency
        self._warmups: list[_LoadRun] = []
        self._runs: list[_LoadRun] = []
        self._is_hopeless = threading.Event()

    @property
    def goes_on(self) -> bool:
        return not self._is_hopeless.is_set() and not self._connection.cancel.is_set()

    def run_once(self, *, is_measured: bool) -> None:
        distinct = len(self._workload.bodies)
        size = max(distinct, self._concurrency) if is_measured else 1
        requests = list(islice(self._workload.endless(), size))
        with ThreadPoolExecutor(self._concurrency) as threads:
            start_s = time.perf_counter()
            try:
                exchanges = list(threads.map(self._send, requests))
            except KeyboardInterrupt:  # Or the pool would wait for every answer.
                self._connection.cancel.set()
                raise
            seconds = time.perf_counter() - start_s

        # The answers are read only now, so that reading does not delay the others' chunks.
        timings = [
            (request.number, _timing_of(exchange))
            for request, exchange in zip(requests, exchanges, strict=True)
            if not exchange.is_abandoned
        ]
        run = _LoadRun(timings, seconds, is_whole=len(timings) == size)
        (self._runs if is_measured else self._warmups).append(run)
        if not run.timings and size >= distinct:
            self._is_hopeless.set()

    def _send(self, request: NumberedBody) -> Exchange:
        if not self.goes_on:
            return Exchange(body=request.body, is_abandoned=True)
        exchange = self._connection.send(CHAT_ROUTE, request.body)
        if exchange.failure and exchange.status in (None, 401):  # The others would fare no better.
            self._is_hopeless.set()
        return exchange

    def profile(self) -> Profile:
        # If the runs ended during the warm-up, what that measured is better than nothing.
        runs = [run for run in self._runs if run.timings] or self._runs or self._warmups
        timings = [timing for run in runs for timing in run.timings]
        metrics_by_run = [run.metrics() for run in runs]
        if not self._runs:  # A warm-up's totals are not those of this concurrency.
            metrics_by_run = [timing.metrics() for timing in timings]
        first_timings = (self._warmups or self._runs)[0].timings if runs else []
        cold_ms = {}
        if first_timings and first_timings[0].chunks:
            cold_ms["first_run"] = first_timings[0].end_ms

        bodies = self._workload.bodies
        blanker = Blanker(self._connection.secrets | secrets_in({"requests": bodies}))
        findings = merge_findings(self._failures(), self._caveats(timings), self._workload.findings)
        models = dict.fromkeys(str(body.get("model") or "") for body in bodies)
        return Profile(
            model=blanker.text(", ".join(filter(None, models))),
            device=self._connection.url,
            settings=self._settings(),
            runs=len(timings),
            metrics=Metrics.pooled(metrics_by_run),
            run_means=run_means(metrics_by_run),
            cold_ms=cold_ms,
            phases=_chunk_phases(timings[-1]) if timings else [],
            findings=[self._without_keys(finding, blanker) for finding in findings],
        )

    def _settings(self) -> Json:
        settings: Json = {"concurrency": self._concurrency}
        if len(self._workload.bodies) > 1:
            settings["requests"] = len(self._workload.bodies)
        if self._workload.has_unique_prefixes:
            settings["unique_prefixes"] = True
        return settings

    def _without_keys(self, finding: Finding, blanker: Blanker) -> Finding:
        message = self._connection.blanked(blanker.message(finding.message))
        return replace(finding, message=message)

    def _failures(self) -> Iterator[Finding]:
        """Each cause, with how many requests it befell, and the first of them."""
        sent = [pair for run in self._warmups + self._runs for pair in run.numbered_timings]
        counts = Counter(found.identity for _, timing in sent for found in timing.findings)
        for number, timing in sent:
            for finding in timing.findings:
                times = counts.pop(finding.identity, None)
                if times is None:
                    continue
                message = finding.message
                if len(sent) > 1:
                    message += f" This befell {times:,} of the {len(sent):,} requests sent"
                    is_one_of_many = len(self._workload.bodies) > 1
                    message += f", first request {number}." if is_one_of_many else "."
                yield replace(finding, message=message)

    def _caveats(self, timings: list[Timing]) -> Iterator[Finding]:
        """What limits the figures of the requests that succeeded."""
        succeeded = [timing for timing in timings if not _has_failed(timing)]
        for timing in succeeded:
            yield from timing.caveats()
            if timing.generated_tokens is None and not timing.is_undercounted:
                yield _MISSING_USAGE
            if not timing.chunks:
                yield _EMPTY_STREAM

        cached = sum(timing.cached_tokens for timing in succeeded)
        if not cached:
            return
        share = cached / max(cached, sum(timing.prompt_tokens or 0 for timing in succeeded))
        advice = "Use --unique-prefixes, or turn its cache off."
        if self._workload.has_unique_prefixes:
            advice = "The prefixes are unique, so that is what the template writes before them."
        message = (
            f"The server took {share:.0%} of the prompt tokens from its cache, so TTFT omits "
            f"their prefill. {advice}"
        )
        yield Finding("cached-prefill", "info", message, "generation")


def _timing_of(exchange: Exchange) -> Timing:
    timing = Timing(findings=[exchange.failure] if exchange.failure else [])
    if exchange.status is None or exchange.status >= 300:
        return timing
    stream = Reassembly()
    for chunk in exchange.chunks:
        timing.note(chunk.time_ms, stream.add(chunk.data))
    timing.usage = stream.usage or {}
    timing.choices = len(stream.choices) or 1
    timing.findings += stream.problems.values()
    is_finished = any(choice.finish_reason for choice in stream.choices.values())
    if not is_finished and not timing.findings:
        message = "The stream ended with no finish_reason. Check the server's log."
        # An answer with no choice at all may be some other page, at a wrong URL.
        blame: Blame | None = "server" if stream.choices else None
        timing.findings.append(
            Finding("broken-stream", "error", message, "generation", blame=blame)
        )
    return timing


def _has_failed(timing: Timing) -> bool:
    return any(finding.severity == "error" for finding in timing.findings)


def _chunk_phases(timing: Timing) -> list[Phase]:
    """The wait for each chunk of a stream."""
    phases: list[Phase] = []
    for end_ms, _ in timing.chunks:
        if phases:
            phases.append(Phase("chunk", phases[-1].end_ms, end_ms))
        else:
            phases.append(Phase("first token", 0.0, end_ms))
    return phases
