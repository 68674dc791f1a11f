"""Timing an OpenAI-compatible server from the client's side, as `vllm bench serve` does."""

import json
import os
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import httpx

from workbench.core import limits
from workbench.core.codes import Blame
from workbench.core.finding import Finding, merge_findings
from workbench.core.http import READABLE_ENCODINGS, BodyDecoder, BodyTooLarge, hide_keys_in_logs
from workbench.core.secrets import BLANK, Blanker, secrets_in, secrets_in_url
from workbench.core.urls import UPSTREAM_KEY_VARIABLE, api_base, without_secrets
from workbench.core.values import Json
from workbench.generation.remote.hang_up import hanging_up
from workbench.measuring.stats import Metrics
from workbench.measuring.stopwatch import Phase
from workbench.parsing.server_stream import Reassembly
from workbench.profiling.plan import RunPlan
from workbench.profiling.report import Profile, run_means
from workbench.protocol.request import ChatRequest
from workbench.protocol.sse import EventSplitter
from workbench.tracing.stream_times import Timing

_CONNECT_SECONDS = 10
_QUOTED_CHARS = 300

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
_CACHED_PREFILL = Finding(
    "cached-prefill",
    "info",
    "The server reused a cached prefix, so TTFT omits most prefill. Turn its cache off.",
    "generation",
)


def profile_server(
    request: ChatRequest, url: str, model: str | None, plan: RunPlan, concurrency: int
) -> Profile:
    """A server's profile. A warm-up is one request, and a measured run `concurrency` together."""
    key = os.environ.get(UPSTREAM_KEY_VARIABLE, "").strip()
    body = request.model_dump(mode="json")
    blanker = Blanker({key} | secrets_in_url(url) | secrets_in(body))
    url = api_base(url)
    with _client(key) as client, hanging_up(client, plan.cancel):
        model = model or request.model or _first_served_model(client, url)
        body["stream"] = True
        body["stream_options"] = {"include_usage": True}
        if model:
            body["model"] = model
        timings = _time_runs(client, url, body, plan, concurrency)

    # If the runs ended during the warm-up, what that measured is better than nothing.
    candidates = timings[plan.warmup :] or timings
    measured = [timing for timing in candidates if not _failed_outright(timing)]
    metrics_by_run = [timing.metrics() for timing in measured]
    cold_ms = {}
    if timings and timings[0].chunks:
        cold_ms["first_run"] = timings[0].end_ms
    findings = merge_findings(*(timing.findings for timing in timings), _caveats(measured))
    return Profile(
        model=blanker.text(model or ""),
        device=without_secrets(url),
        settings={"concurrency": concurrency},
        runs=len(measured),
        metrics=Metrics.pooled(metrics_by_run),
        run_means=run_means(metrics_by_run),
        cold_ms=cold_ms,
        phases=_chunk_phases(measured[-1]) if measured else [],
        findings=[_without_keys(finding, key, blanker) for finding in findings],
    )


def _client(key: str) -> httpx.Client:
    hide_keys_in_logs()
    headers = dict(READABLE_ENCODINGS)
    if key:
        headers["Authorization"] = f"Bearer {key}"
    return httpx.Client(
        headers=headers,
        timeout=httpx.Timeout(limits.REMOTE_SECONDS, connect=_CONNECT_SECONDS),
        limits=httpx.Limits(max_connections=None),
    )


def _first_served_model(client: httpx.Client, url: str) -> str | None:
    try:
        with client.stream("GET", f"{url}/models") as response:
            listing = json.loads(b"".join(_content(response)))
        return str(listing["data"][0]["id"])
    except (httpx.HTTPError, BodyTooLarge, ValueError, LookupError, TypeError, RecursionError):
        return None


def _content(response: httpx.Response) -> Iterator[bytes]:
    """An answer as it arrives, decoded. It raises `BodyTooLarge` at the limit."""
    decoder = BodyDecoder(response, limits.BODY_BYTES)
    return map(decoder.decode, response.iter_raw())


def _time_runs(
    client: httpx.Client, url: str, body: Json, plan: RunPlan, concurrency: int
) -> list[Timing]:
    """The timing of every request, up to the first run in which one fails outright."""
    timings: list[Timing] = []
    with ThreadPoolExecutor(concurrency) as threads:
        for index in range(plan.total):
            requests = 1 if index < plan.warmup else concurrency
            futures = [
                threads.submit(_time_request, client, url, body, plan.cancel)
                for _ in range(requests)
            ]
            results = [future.result() for future in futures]
            latest = [timing for timing in results if timing is not None]
            timings += latest
            plan.report(index + 1)
            if plan.cancel.is_set() or any(map(_failed_outright, latest)):
                break
    return timings


def _time_request(
    client: httpx.Client, url: str, body: Json, cancel: threading.Event
) -> Timing | None:
    """The timing of one streamed request, or None if it was cancelled before it ended."""
    timing = Timing()
    splitter = EventSplitter()
    stream = Reassembly()
    request = client.build_request("POST", f"{url}/chat/completions", json=body)
    start = time.perf_counter()

    def note(events: Iterable[str]) -> None:
        now_ms = (time.perf_counter() - start) * 1000
        for data in events:
            timing.note(now_ms, stream.add(data))

    try:
        response = client.send(request, stream=True)
    except httpx.HTTPError as error:
        if cancel.is_set():
            return None
        failure = _network_failure("connection-failed", "Cannot reach the server", url, error)
        return Timing(findings=[failure])
    try:
        if not response.is_success:
            return Timing(findings=[_refusal(response)])
        for chunk in _content(response):
            if cancel.is_set():
                return None
            note(splitter.feed(chunk))
        note(splitter.finish())
    except (httpx.HTTPError, BodyTooLarge) as error:
        timing.findings.append(_network_failure("broken-stream", "The stream broke", url, error))
    finally:
        response.close()
    if cancel.is_set():  # We hung up, so a stream that broke off is not the server's doing.
        return None

    timing.usage = stream.usage or {}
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


def _failed_outright(timing: Timing) -> bool:
    return bool(timing.findings) and not timing.chunks


def _network_failure(code: str, what: str, url: str, error: Exception) -> Finding:
    """A finding with no blame, since the server, the network or the URL may be at fault."""
    message = f"{what} at {without_secrets(url)}: {error}. Check that it is running."
    return Finding(code, "error", message, "generation")


def _refusal(response: httpx.Response) -> Finding:
    """The finding for an error status. Answers with one status count as one cause."""
    blame: Blame | None = None
    advice = "Check the URL and the model."
    if response.status_code in (401, 403):
        advice = f"Set {UPSTREAM_KEY_VARIABLE}."
    if response.status_code == 401:
        blame = "client"
    elif response.is_server_error:
        blame = "server"
    text = b"".join(_content(response)).decode(errors="replace")
    if len(text) > _QUOTED_CHARS:
        text = f"{text[:_QUOTED_CHARS]}…"
    status = str(response.status_code)
    message = f"The server answered {status}: {text} {advice}"
    return Finding("server-error", "error", message, "generation", blame=blame, subject=status)


def _without_keys(finding: Finding, own_key: str, blanker: Blanker) -> Finding:
    """The finding without the keys, which a server may quote. Ours goes however short it is."""
    message = blanker.message(finding.message)
    if own_key:
        message = message.replace(own_key, BLANK)
    return replace(finding, message=message)


def _caveats(timings: list[Timing]) -> list[Finding]:
    """What limits the figures of the requests that succeeded."""
    succeeded = [timing for timing in timings if not timing.findings]
    caveats = []
    if any("completion_tokens" not in timing.usage for timing in succeeded):
        caveats.append(_MISSING_USAGE)
    if any(not timing.chunks for timing in succeeded):
        caveats.append(_EMPTY_STREAM)
    if any(map(_used_cached_prefix, succeeded)):
        caveats.append(_CACHED_PREFILL)
    return caveats


def _used_cached_prefix(timing: Timing) -> bool:
    details = timing.usage.get("prompt_tokens_details")
    return isinstance(details, dict) and bool(details.get("cached_tokens"))


def _chunk_phases(timing: Timing) -> list[Phase]:
    """The wait for each chunk of a stream."""
    phases: list[Phase] = []
    for end_ms, _ in timing.chunks:
        if phases:
            phases.append(Phase("chunk", phases[-1].end_ms, end_ms))
        else:
            phases.append(Phase("first token", 0.0, end_ms))
    return phases
