"""`profile`: one request, several times, on a model or on a server."""

import threading
from collections.abc import Callable
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.validation import require_count
from workbench.media.policy import MediaPolicy
from workbench.profiling.report import Profile
from workbench.protocol.read import RequestLike, as_request
from workbench.templates.template import TemplateLike
from workbench.tracing.portable import as_json

Progress = Callable[[int, int], Any]


def profile(
    request: RequestLike,
    model: Any = None,
    *,
    url: str | None = None,
    runs: int = 3,
    warmup: int = 1,
    concurrency: int = 1,
    operators: bool = False,
    compile: bool = False,
    template: TemplateLike | None = None,
    media: MediaPolicy | None = None,
    progress: Progress | None = None,
    cancel: threading.Event | None = None,
) -> Profile:
    """Time a request on a model, or with `url` on an OpenAI-compatible server, whose key is in OPENAI_API_KEY.

    `operators` adds a `torch.profiler` pass. `compile` uses a static cache and `torch.compile`. `progress` gets the
    runs done and their total. Running out of memory, or a failing server, gives findings beside what was measured.
    """
    chat, report = as_request(request), progress or (lambda done, total: None)
    check_counts(runs, warmup, concurrency)
    if url is not None:
        from workbench.profiling.remote import Rounds, profile_remote

        if operators or compile:
            raise RequestError(
                "A server can be timed only from outside. Leave out operators and compile."
            )
        rounds = Rounds(warmup, runs, concurrency)
        return profile_remote(
            as_json(chat), url, model, rounds, report, cancel or threading.Event()
        )
    model = model or chat.model
    if model is None or concurrency > 1:
        raise RequestError(
            "Give a model, or a server's URL. Concurrency needs a server; for a local batch, set n."
        )
    if operators and compile:
        raise RequestError(
            "A compiled step has no layers to tell apart. Use operators or compile, not both."
        )
    from workbench.profiling.local import Runs
    from workbench.tracing.pipeline import setup_of

    series = Runs(
        setup_of(model).overridden(template, media),
        chat,
        compile=compile,
        cancel=cancel,
    )
    for index in range(warmup + runs):
        goes_on = series.once(measured=index >= warmup)
        report(index + 1, warmup + runs)
        if not goes_on:
            return series.profile()
    return series.profile(*series.explain(operators=operators))


def check_counts(runs: int, warmup: int, concurrency: int = 1) -> None:
    require_count("runs", runs)
    require_count("warmup", warmup, least=0)
    require_count("concurrency", concurrency, most=1024)
