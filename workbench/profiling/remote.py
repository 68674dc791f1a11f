"""Timing an OpenAI-compatible server from the client's side, as `vllm bench serve` does."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import httpx

from workbench.core import limits
from workbench.core.finding import Finding, Severity
from workbench.core.urls import UPSTREAM_KEY_VARIABLE, api_base, without_secrets
from workbench.measuring.stats import Metrics
from workbench.measuring.stopwatch import Phase
from workbench.parsing.server_stream import Reassembly
from workbench.profiling.report import Profile, run_means
from workbench.protocol.request import ChatRequest
from workbench.protocol.sse import EventSplitter
from workbench.tracing.stream_times import Timing

_CAVEATS: dict[str, tuple[Severity, str]] = {
    "missing-usage": (
        "warning",
        "The server sent no usage, and chunks are not tokens, so TPOT is unknown. Turn it on.",
    ),
    "empty-stream": ("warning", "A stream carried no token, so it has no TTFT. Check the request."),
    "cached-prefill": (
        "info",
        "The server reused a cached prefix, so TTFT omits most prefill. Turn its cache off.",
    ),
}


class Rounds(NamedTuple):
    """Warm-up requests go one by one. Each measured run sends `concurrency` together."""

    warmup: int
    runs: int
    concurrency: int


def _failure(code: str, message: str) -> Finding:
    return Finding(code, "error", message, "generation")


def _time_one(
    client: httpx.Client, url: str, body: dict[str, Any], cancel: threading.Event
) -> Timing:
    timing, splitter, stream = Timing(), EventSplitter(), Reassembly()
    request = client.build_request("POST", f"{url}/chat/completions", json=body)
    start, is_open = time.perf_counter(), False

    def take(events: Any) -> None:
        now_ms = (time.perf_counter() - start) * 1000
        for data in events:
            timing.note(now_ms, stream.add(data))

    try:
        response = client.send(request, stream=True)
        is_open = True
        try:
            if not response.is_success:
                is_refused = response.status_code in (401, 403)
                hint = (
                    f"Set {UPSTREAM_KEY_VARIABLE}."
                    if is_refused
                    else "Check the URL and the model."
                )
                said = f"The server answered {response.status_code}: {response.read()[:300].decode(errors='replace')}"
                timing.findings.append(_failure("server-error", f"{said} {hint}"))
                return timing
            for chunk in response.iter_bytes():
                take(splitter.feed(chunk))
                if cancel.is_set():
                    break
            take(splitter.finish())
        finally:
            response.close()
    except httpx.HTTPError as error:
        code, what = (
            ("broken-stream", "The stream broke")
            if is_open
            else ("connection-failed", "Cannot reach the server")
        )
        timing.findings.append(
            _failure(code, f"{what} at {without_secrets(url)}: {error}. Check that it is running.")
        )
    timing.usage = stream.usage or {}
    timing.findings += stream.problems.values()
    if not timing.findings and not any(choice.finish_reason for choice in stream.choices.values()):
        timing.findings.append(
            _failure(
                "broken-stream", "The stream ended with no finish_reason. Check the server's log."
            )
        )
    return timing


def _served_model(client: httpx.Client, url: str) -> str | None:
    try:
        return str(client.get(f"{url}/models").json()["data"][0]["id"])
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        return None


def profile_remote(
    request: ChatRequest,
    url: str,
    model: str | None,
    rounds: Rounds,
    progress: Callable[[int, int], Any],
    cancel: threading.Event,
) -> Profile:
    warmup, runs, concurrency = rounds
    url, key = api_base(url), os.environ.get(UPSTREAM_KEY_VARIABLE, "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    timeout, pool = (
        httpx.Timeout(limits.REMOTE_SECONDS, connect=10),
        httpx.Limits(max_connections=None),
    )
    timings: list[Timing] = []
    with (
        httpx.Client(headers=headers, timeout=timeout, limits=pool) as client,
        ThreadPoolExecutor(concurrency) as workers,
    ):
        name = model or request.model or _served_model(client, url)
        body = request.model_dump(mode="json") | {
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        body |= {"model": name} if name else {}
        for index, width in enumerate([1] * warmup + [concurrency] * runs):
            timings += workers.map(lambda _: _time_one(client, url, body, cancel), range(width))
            progress(index + 1, warmup + runs)
            if cancel.is_set() or any(
                each.findings and not each.chunks for each in timings[-width:]
            ):
                break
    measured = [each for each in timings[warmup:] or timings if each.chunks or not each.findings]
    each_run = [each.metrics() for each in measured]
    found = {finding.code: finding for each in timings for finding in each.findings}
    findings = [
        replace(each, message=each.message.replace(key, "…") if key else each.message)
        for each in found.values()
    ]
    bounds = [0.0, *(ms for ms, _ in measured[-1].chunks)] if measured else []
    return Profile(
        model=name or "",
        device=without_secrets(url),
        settings={"concurrency": concurrency},
        runs=len(measured),
        metrics=Metrics.pooled(each_run),
        run_means=run_means(each_run),
        cold_ms={"first_run": timings[0].end_ms} if timings[0].chunks else {},
        phases=[
            Phase("chunk" if start else "first token", start, end)
            for start, end in pairwise(bounds)
        ],
        findings=findings + _caveats(measured),
    )


def _caveats(timings: list[Timing]) -> list[Finding]:
    whole = [each for each in timings if not each.findings]
    cached = [
        details.get("cached_tokens")
        for each in whole
        if isinstance(details := each.usage.get("prompt_tokens_details"), dict)
    ]
    applies = {
        "missing-usage": any("completion_tokens" not in each.usage for each in whole),
        "empty-stream": any(not each.chunks for each in whole),
        "cached-prefill": any(cached),
    }
    return [
        Finding(code, *_CAVEATS[code], "generation") for code, is_so in applies.items() if is_so
    ]
