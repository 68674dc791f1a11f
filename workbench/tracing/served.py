"""A request that someone else's server answered, as a trace."""

import json
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.core.codes import Blame
from workbench.core.errors import WorkbenchError
from workbench.core.files import decode, parse_json_values
from workbench.core.finding import Finding, merge_findings
from workbench.core.text import common_prefix, quote
from workbench.generation.assets import ModelAssets
from workbench.generation.generate import TracedChoice
from workbench.generation.summary import GeneratedToken, Generation
from workbench.media.parts import modality_of
from workbench.parsing.recorder import Parse
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.read import read_request, validate
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion, Choice, Usage
from workbench.templates.template import Template
from workbench.tokens.prefix import compare_ids
from workbench.tracing import ignored_fields
from workbench.tracing.capture import Capture
from workbench.tracing.portable import as_json
from workbench.tracing.run import prepare
from workbench.tracing.stream_times import Timing
from workbench.tracing.trace import Trace

Reference = Callable[[], tuple[ModelAssets, Template]]
"""A function that loads the model which the server is said to run, and its template."""

_REMEMBERED_REQUESTS = 32
_KEPT_BODY_BYTES = 100_000


class UpstreamTracer:
    """The maker of one server's traces. It remembers recent requests, to see broken prefixes.

    With a `reference`, each trace also has the prompt as we would render it.
    """

    def __init__(self, upstream: str, model: str | None, reference: Reference | None) -> None:
        self._upstream = upstream
        self._model = model
        self._reference = reference
        self._recent: deque[Trace] = deque(maxlen=_REMEMBERED_REQUESTS)

    def trace(self, capture: Capture) -> Trace:
        trace = self._request_side(capture.body)
        prefix_findings = self._prefix_findings(trace)
        self._recent.append(trace)
        trace = replace(trace, upstream=self._upstream, chunks=capture.events())
        failure = _failure(capture, trace)
        if capture.status == 200:
            trace = _with_answer(trace)
        answer_findings = merge_findings(*(choice.parse.findings for choice in trace.choices))
        findings = merge_findings(
            [failure] if failure else (),
            prefix_findings,
            trace.findings,
            answer_findings,
            _client_left(capture, answer_findings),
            _count_mismatch(trace),
        )
        return replace(trace, failure=failure or trace.failure, findings=findings)

    def _request_side(self, body: bytes) -> Trace:
        try:
            sent = parse_json_values(decode(body, "The body"), "The body")[0]
            request, conversion = read_request(sent)
        except WorkbenchError as error:
            return unreadable(body, error)
        model = request.model or self._model or ""
        findings = ignored_fields.misspelt(request)
        if self._reference is not None:
            try:
                assets, template = self._reference()
                prepared = prepare(sent, assets, purpose="inspection", template=template)
            except WorkbenchError as error:
                findings.append(Finding.from_error(error, "template"))
            else:
                # Our own rendering may fail where the server's did not.
                return replace(prepared.to_trace(), model=model, failure=None)
        if conversion:
            findings = [*conversion.findings, *map(conversion.as_sent, findings)]
        return Trace(
            model=model, request=as_json(request), conversion=conversion, findings=findings
        )

    def _prefix_findings(self, trace: Trace) -> list[Finding]:
        """Where this request departs from its conversation's previous one."""
        for previous in reversed(self._recent):
            if not _continues(trace.request, previous.request):
                continue
            if self._reference and previous.tokens and previous.prompt and trace.prompt:
                assets, _ = self._reference()
                cached = previous.tokens.ids
                return compare_ids(
                    cached, previous.prompt, trace.prompt, assets.vocabulary
                ).findings
            return list(_changed_history(previous.request, trace.request))
        return []


def unreadable(body: bytes, error: WorkbenchError) -> Trace:
    """The trace of a body that is no request, which it keeps as the text of one message."""
    text = body[:_KEPT_BODY_BYTES].decode(errors="replace")
    request = validate(ChatRequest, {"messages": [{"role": "unreadable", "content": text}]})
    return Trace(model="", request=request, findings=[Finding.from_error(error, "request")])


def _failure(capture: Capture, trace: Trace) -> Finding | None:
    if capture.problem:
        code = "broken-stream" if capture.status == 200 else "server-error"
        return Finding(code, "error", capture.problem, "response")
    if capture.status == 200:
        return None
    body = trace.chunks[0].data if trace.chunks else ""
    message = f"The upstream answered {capture.status}: {quote(body, 400)}."
    blame: Blame | None = "server" if capture.status >= 500 else None
    return Finding("server-error", "error", message, "response", blame=blame)


def _client_left(capture: Capture, answer_findings: list[Finding]) -> Iterator[Finding]:
    """A client that leaves after the finish reason has missed nothing, and is not reported."""
    is_cut = any(finding.code == "broken-stream" for finding in answer_findings)
    if is_cut and not capture.is_whole and not capture.problem:
        message = "The client left before the answer was whole."
        yield Finding("client-left", "info", message, "response")


def _with_answer(trace: Trace) -> Trace:
    """The trace with the choices and the response that a client makes of its chunks."""
    request = trace.request
    stream = Reassembly()
    timing = Timing()
    delta_times: dict[int, list[float]] = {}
    for event in trace.chunks:
        timing.note(event.time_ms, stream.add(event.data))
        for index, choice in stream.choices.items():
            times = delta_times.setdefault(index, [])
            times += [event.time_ms] * (len(choice.deltas) - len(times))
    timing.usage = stream.usage or {}
    if not request.stream:
        timing.chunks = []  # A whole answer has no first token to time.

    choices = []
    answers = []
    for index in sorted(stream.choices) or [0]:
        parse = stream.record(index, request.tool_schemas, has_named_tool=bool(request.named_tool))
        reason = stream.choices[index].finish_reason if index in stream.choices else None
        generation = _generation(parse, delta_times.get(index, []), reason, timing, trace.upstream)
        choices.append(TracedChoice(generation, parse))
        answers.append(Choice(index=index, message=parse.message, finish_reason=reason))
    created = stream.head.get("created")
    response = ChatCompletion(
        id=str(stream.head.get("id", "")),
        model=str(stream.head.get("model", trace.model)),
        created=created if isinstance(created, int) else 0,
        choices=answers,
        usage=_usage(timing),
    )
    return replace(trace, choices=choices, response=response)


def _generation(
    parse: Parse, times: list[float], reason: str | None, timing: Timing, upstream: str | None
) -> Generation:
    """A server's choice as a generation, in which each delta stands for a token."""
    usage = _usage(timing)
    details = usage.prompt_tokens_details if usage else None
    tokens = [
        GeneratedToken(None, step.text, time_ms, {}, state=step.state_after)
        for step, time_ms in zip(parse.steps, times, strict=False)
    ]
    return Generation(
        text=parse.text,
        token_ids=[],
        finish_reason=reason or "abort",
        score=None,
        tokens=tokens,
        prompt_tokens=usage.prompt_tokens if usage else 0,
        cached_tokens=details.cached_tokens if details else 0,
        device=upstream or "",
        dtype="",
        waterfall_ms={},
        metrics=timing.metrics(),
        findings=[],
    )


def _usage(timing: Timing) -> Usage | None:
    try:
        return Usage.model_validate(timing.usage)
    except ValueError:
        return None


def _continues(request: ChatRequest, earlier: ChatRequest) -> bool:
    """Whether both are of one conversation: it has the same user turns, and more has been said."""
    if request.model != earlier.model or len(request.messages) <= len(earlier.messages):
        return False
    earlier_turns = _user_turns(earlier)
    return bool(earlier_turns) and _user_turns(request)[: len(earlier_turns)] == earlier_turns


def _user_turns(request: ChatRequest) -> list[object]:
    return [message.get("content") for message in request.messages if message["role"] == "user"]


def _changed_history(earlier: ChatRequest, request: ChatRequest) -> Iterator[Finding]:
    """Without a template, a broken prefix shows only in what the client sent."""
    before = [json.dumps(part) for part in (earlier.tools, *earlier.messages)]
    now = [json.dumps(part) for part in (request.tools, *request.messages)]
    shared = common_prefix(before, now)
    if shared == len(before):
        return
    path = f"messages[{shared - 1}]" if shared else "tools"
    message = (
        f"{path} has changed since this conversation's previous request, so a prefix cache stops "
        "there. Keep what was sent as it was."
    )
    yield Finding("prefix-break", "info", message, "request", path=path, blame="client")


def _count_mismatch(trace: Trace) -> Iterator[Finding]:
    usage = trace.response.usage if trace.response else None
    if usage is None or not trace.tokens or _has_media(trace.request):
        return
    if usage.prompt_tokens != len(trace.tokens):
        message = (
            f"The server counted {usage.prompt_tokens:,} prompt tokens, and our rendering has "
            f"{len(trace.tokens):,}. It uses another template, adds a BOS, or adapts the request "
            "differently. Compare the templates."
        )
        yield Finding("token-count-mismatch", "warning", message, "tokens")


def _has_media(request: ChatRequest) -> bool:
    for message in request.messages:
        content = message.get("content")
        if isinstance(content, list) and any(map(modality_of, content)):
            return True
    return False
