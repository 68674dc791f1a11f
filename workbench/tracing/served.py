"""A request that someone else's server answered, as a trace."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.core import limits
from workbench.core.codes import Blame
from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.finding import Finding, merge_findings
from workbench.core.secrets import BLANK
from workbench.core.text import common_prefix, quote
from workbench.generation.assets import ModelAssets
from workbench.generation.generate import TracedChoice
from workbench.generation.summary import GeneratedToken, Generation
from workbench.media.parts import modality_of
from workbench.parsing.recorder import Parse
from workbench.parsing.served.answer import parse_answer
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.lenient import read_foreign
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

# A trace must have a request. Where the body is none, the views show `raw_body` in its place.
_NO_REQUEST = {"messages": [{"role": "user", "content": ""}]}
# What any answer seems to suffer from when its end is missing.
_SIGNS_OF_A_CUT = ("broken-stream", "invalid-arguments")
_BLANKED_PROMPT = Finding(
    "blanked-key",
    "info",
    "The request holds a key in its messages or other prompt fields. It is recorded as "
    f"'{BLANK}', so the prompt here is not the one that was sent, and is compared neither with the "
    "server's token count nor with other requests.",
    "request",
)


def trace_capture(
    capture: Capture, reference: Reference | None = None, previous: Trace | None = None
) -> Trace:
    """The trace of an exchange. With a `reference`, it also has the prompt as we would render it.

    `previous` may be the request before this one in its conversation, to see a broken prefix.
    """
    trace = _request_side(capture, reference)
    trace = replace(trace, upstream=capture.upstream, chunks=capture.chunks)
    failure = _failure(capture)
    if capture.upstream is None and failure:
        trace = replace(trace, raw_body=capture.body)
    cuts = list(capture.findings)
    is_cut = capture.is_cut
    if capture.status == 200:
        trace, too_many = _with_answer(trace)
        if too_many:
            cuts.append(too_many)
            is_cut = True
    if is_cut:
        trace = replace(trace, choices=[_without_signs_of_cut(choice) for choice in trace.choices])
    answer_findings = merge_findings(*(choice.parse.findings for choice in trace.choices))
    findings = merge_findings(
        [failure] if failure else (),
        cuts,
        _prefix_findings(trace, previous, reference),
        trace.findings,
        answer_findings,
        *(choice.generation.findings for choice in trace.choices),
        _client_left(capture, answer_findings),
        _count_mismatch(trace),
    )
    return replace(trace, failure=failure or trace.failure, findings=findings)


def unread_trace(capture: Capture) -> Trace:
    """A trace that only keeps the body and the answer's events. Making it reads neither."""
    failure = _failure(capture)
    return Trace(
        model="",
        request=validate(ChatRequest, _NO_REQUEST),
        raw_body=capture.body,
        upstream=capture.upstream,
        chunks=capture.chunks,
        failure=failure,
        findings=merge_findings([failure] if failure else (), capture.findings),
    )


def not_recorded(message: str) -> Finding:
    """The finding that the history lacks a part of an exchange, through no fault of the server."""
    return Finding("not-recorded", "warning", message, "response")


def client_left(moment: str) -> Finding:
    """The finding for a client that disconnected, for example "before the answer began"."""
    return Finding("client-left", "info", f"The client left {moment}.", "response")


def _request_side(capture: Capture, reference: Reference | None) -> Trace:
    if not capture.is_readable:
        return unread_trace(capture)
    try:
        sent, *others = parse_json_values(capture.body, "The body")
        sent, unread = read_foreign(sent) if capture.upstream else (sent, [])
        request, conversion = read_request(sent)
    except WorkbenchError as error:
        trace = unread_trace(capture)
        if capture.upstream is None:  # Our endpoint has judged it, by its own route's rules.
            return trace
        return replace(trace, findings=[*trace.findings, Finding.from_error(error, "request")])
    model = request.model or capture.model or ""
    notes = [_BLANKED_PROMPT, *unread] if capture.is_prompt_blanked else unread
    raw_body = capture.body if others or unread else None
    findings = ignored_fields.misspelt(request)
    if reference is not None:
        try:
            assets, template = reference()
            prepared = prepare(sent, assets, purpose="inspection", template=template)
        except WorkbenchError as error:
            findings.append(Finding.from_error(error, "template"))
        else:
            trace = prepared.to_trace()
            findings = merge_findings(notes, trace.findings)
            # Our own rendering may fail where the server's did not.
            return replace(trace, model=model, failure=None, raw_body=raw_body, findings=findings)
    if conversion:
        findings = [*conversion.findings, *map(conversion.as_sent, findings)]
    return Trace(
        model=model,
        request=as_json(request),
        raw_body=raw_body,
        conversion=conversion,
        findings=[*notes, *findings],
    )


def _is_blanked(trace: Trace) -> bool:
    """Whether the prompt differs from the one that was sent, which may explain any mismatch."""
    return any(finding.code == _BLANKED_PROMPT.code for finding in trace.findings)


def _prefix_findings(
    trace: Trace, previous: Trace | None, reference: Reference | None
) -> list[Finding]:
    """Where this request departs from its conversation's previous one."""
    if previous is None or trace.upstream is None or previous.upstream != trace.upstream:
        return []
    if _is_blanked(trace) or _is_blanked(previous):
        return []
    if not _continues(trace.request, previous.request):
        return []
    if reference and previous.tokens and previous.prompt and trace.prompt:
        is_same_template = previous.prompt.template_source == trace.prompt.template_source
        if is_same_template and previous.prompt.template_name == trace.prompt.template_name:
            assets, _ = reference()
            cached = previous.tokens.ids
            return compare_ids(cached, previous.prompt, trace.prompt, assets.vocabulary).findings
    return list(_changed_history(previous.request, trace.request))


def _failure(capture: Capture) -> Finding | None:
    if capture.failure or capture.status in (None, 200):
        return capture.failure
    body = capture.chunks[0].data.strip() if capture.chunks else ""
    message = f"The upstream answered {capture.status}: {quote(body, 400)}."
    blame: Blame | None = "server" if (capture.status or 0) >= 500 else None
    return Finding("server-error", "error", message, "response", blame=blame)


def _client_left(capture: Capture, answer_findings: list[Finding]) -> Iterator[Finding]:
    """A client that leaves after the finish reason has missed nothing, and is not reported."""
    has_no_end = any(finding.code == "broken-stream" for finding in answer_findings)
    if capture.is_abandoned and (has_no_end or capture.is_cut):
        yield client_left("before the answer was whole")


def _without_signs_of_cut(choice: TracedChoice) -> TracedChoice:
    findings = [found for found in choice.parse.findings if found.code not in _SIGNS_OF_A_CUT]
    return replace(choice, parse=replace(choice.parse, findings=findings))


def _with_answer(trace: Trace) -> tuple[Trace, Finding | None]:
    """The trace with what a client makes of its chunks, and the finding if some were not read."""
    request = trace.request
    stream = Reassembly()
    timing = Timing()
    delta_times: dict[int, list[float]] = {}
    too_many = None
    for event in trace.chunks:
        timing.note(event.time_ms, stream.add(event.data))
        if len(stream.choices) > limits.ANSWER_CHOICES:
            limit = f"the limit of {limits.ANSWER_CHOICES} choices"
            too_many = not_recorded(f"The answer was read only until it passed {limit}.")
            break
        for index, choice in stream.choices.items():
            times = delta_times.setdefault(index, [])
            times += [event.time_ms] * (len(choice.deltas) - len(times))
    timing.usage = stream.usage or {}
    timing.choices = len(stream.choices) or 1
    if not request.stream:
        timing.chunks = []  # A whole answer has no first token to time.

    context = AnswerContext(None if request.messages == _NO_REQUEST["messages"] else request)
    choices = []
    answers = []
    for index in sorted(stream.choices)[: limits.ANSWER_CHOICES] or [0]:
        parse = parse_answer(stream, index, context)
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
    return replace(trace, choices=choices, response=response), too_many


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
        findings=timing.caveats(),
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
    if usage is None or not trace.tokens or _has_media(trace.request) or _is_blanked(trace):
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
