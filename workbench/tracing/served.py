"""A request that someone else's server answered, as a trace."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from workbench.core import limits
from workbench.core.codes import Blame
from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.finding import Finding, merge_findings
from workbench.core.secrets import BLANK
from workbench.core.text import quote
from workbench.generation.assets import ModelAssets
from workbench.generation.remote.engines import UNKNOWN_ENGINE
from workbench.generation.remote.exchange import Exchange
from workbench.generation.remote.facts import ServerPrompt
from workbench.generation.remote.own_protocol import SentBody
from workbench.media.parts import has_media
from workbench.parsing.served.context import AnswerContext
from workbench.protocol.calls import call_faults
from workbench.protocol.changes import changes_between
from workbench.protocol.dialects import Conversion
from workbench.protocol.dialects.chains import previous_id, stored_elsewhere
from workbench.protocol.lenient import read_foreign
from workbench.protocol.read import read_request, validate
from workbench.protocol.request import ChatRequest
from workbench.protocol.routed import convert_native
from workbench.protocol.routes import (
    CHAT,
    COMPLETIONS,
    COUNT_TOKENS,
    MESSAGES,
    RESPONSES,
    TOKEN_IDS,
    TracedRoute,
    route_named,
)
from workbench.templates.template import Template
from workbench.tokens.prefix import compare_ids, dropped_reasoning, find_cause, with_cause
from workbench.tokens.prefix_cause import advice_for, describe_change
from workbench.tracing import ignored_fields
from workbench.tracing.capture import Capture
from workbench.tracing.causes.compare import (
    PromptComparison,
    compare_sides,
    compare_with_template,
)
from workbench.tracing.causes.routes import with_route_causes
from workbench.tracing.causes.sides import PromptSide, told_side
from workbench.tracing.earlier_turns import continue_from
from workbench.tracing.hearing import Connector, Hearing, hearing_of
from workbench.tracing.portable import as_json
from workbench.tracing.run import prepare
from workbench.tracing.served_answer import served_choices
from workbench.tracing.served_prompt import (
    answer_context,
    reference_side,
    server_record,
    shared_vocabulary,
    with_prompts,
)
from workbench.tracing.served_routes import as_chat_chunk, as_unparsed, passed_on, token_count
from workbench.tracing.trace import Trace

Reference = Callable[[], tuple[ModelAssets, Template]]
"""A function that loads the model which the server is said to run, and its template."""

# A trace must have a request. Where the body is none, the views show `raw_body` in its place.
_NO_REQUEST = {"messages": [{"role": "user", "content": ""}]}
_BLANKED_PROMPT = Finding(
    "blanked-key",
    "info",
    "The request holds a key in its messages or other prompt fields. It is recorded as "
    f"'{BLANK}', so the prompt here is not the one that was sent, and is compared neither with the "
    "server's token count nor with other requests.",
    "request",
)


def trace_capture(
    capture: Capture,
    reference: Reference | None = None,
    previous: Trace | None = None,
    connect: Connector | None = None,
) -> Trace:
    """The trace of an exchange. With a `reference`, it also has the prompt as we would render it.

    Without `connect`, the server's prompt and raw output are known only if its answer has them.
    `previous` may be the request before this one in its conversation, to see a broken prefix.
    If the request names its answer as the previous one, the prompt goes on from it.
    """
    route = route_named(capture.route)
    if route is None or (route is TOKEN_IDS and capture.upstream):
        findings = [passed_on(capture), *filter(None, [capture.failure])]
        return replace(unread_trace(capture), failure=capture.failure, findings=findings)
    trace, expected = _request_side(capture, route, reference, previous)
    trace = replace(trace, upstream=capture.upstream, chunks=capture.chunks, route=capture.route)
    failure = _failure(capture)
    if capture.upstream is None and failure:
        trace = replace(trace, raw_body=capture.body)
    prefix_findings = _prefix_findings(trace, previous, reference)
    cuts = list(capture.findings)
    if capture.status == 200 and route is COUNT_TOKENS:
        trace = _with_count(trace, capture, expected)
    elif capture.status == 200:
        exchange = _exchange_of(trace, capture)
        connect = connect if _can_be_sent_again(trace, route) else None
        with hearing_of(exchange, connect, SentBody.of(trace.conversion)) as hearing:
            trace = replace(trace, findings=[*trace.findings, *hearing.notes])
            trace, has_too_many = _with_answer(trace, capture, expected, hearing)
        if has_too_many:
            limit = f"the limit of {limits.ANSWER_CHOICES} choices"
            cuts.append(not_recorded(f"The answer was read only until it passed {limit}."))
    answer_findings = merge_findings(*(choice.parse.findings for choice in trace.choices))
    findings = merge_findings(
        [failure] if failure else (),
        cuts,
        prefix_findings,
        trace.findings,
        answer_findings,
        *(choice.generation.findings for choice in trace.choices),
        _client_left(capture, answer_findings),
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
        route=capture.route,
        failure=failure,
        findings=merge_findings([failure] if failure else (), capture.findings),
    )


def not_recorded(message: str) -> Finding:
    """The finding that the history lacks a part of an exchange, through no fault of the server."""
    return Finding("not-recorded", "warning", message, "response")


def client_left(moment: str) -> Finding:
    """The finding for a client that disconnected, for example "before the answer began"."""
    return Finding("client-left", "info", f"The client left {moment}.", "response")


def _request_side(
    capture: Capture, route: TracedRoute, reference: Reference | None, previous: Trace | None
) -> tuple[Trace, PromptSide | None]:
    """The trace before the answer, and the reference's prompt if there is one."""
    if not capture.is_readable:
        return unread_trace(capture), None
    try:
        sent, *others = parse_json_values(capture.body, "The body")
        if route in (CHAT, TOKEN_IDS):
            sent, unread = read_foreign(sent) if capture.upstream else (sent, [])
        else:
            sent, unread = _converted(sent, route, previous, is_foreign=bool(capture.upstream))
        request, conversion = read_request(sent)
    except WorkbenchError as error:
        trace = unread_trace(capture)
        if capture.upstream is None:  # Our endpoint has judged it, by its own route's rules.
            return trace, None
        findings = [*trace.findings, Finding.from_error(error, "request")]
        return replace(trace, findings=findings), None
    model = request.model or capture.model or ""
    notes = [_BLANKED_PROMPT, *unread] if capture.is_prompt_blanked else unread
    raw_body = capture.body if others or (unread and conversion is None) else None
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
            trace = replace(trace, model=model, failure=None, raw_body=raw_body, findings=findings)
            return trace, reference_side(prepared)
    findings += call_faults(request, conversion)
    if conversion:
        findings = [*conversion.findings, *map(conversion.as_sent, findings)]
    trace = Trace(
        model=model,
        request=as_json(request),
        raw_body=raw_body,
        conversion=conversion,
        findings=[*notes, *findings],
    )
    return trace, None


def _converted(
    sent: object, route: TracedRoute, previous: Trace | None, *, is_foreign: bool
) -> tuple[Conversion, list[Finding]]:
    """A request to another protocol's route, and a note on each setting that it does without."""
    if not isinstance(sent, dict):
        raise RequestError("The body should be one JSON object.")
    conversion = convert_native(sent, route)
    if route in (MESSAGES, RESPONSES):
        conversion = continue_from(previous, conversion) or conversion
    if not is_foreign:
        return conversion, []
    usable, notes = read_foreign(conversion.converted, CHAT.protocol)
    return replace(conversion, converted=usable), list(map(conversion.as_sent, notes))


def _is_partial(trace: Trace) -> bool:
    """Whether the prompt is known to lack something that the server's has."""
    findings = trace.conversion.findings if trace.conversion else []
    return any(
        finding.code in ("lost-in-conversion", "not-recorded") and finding.severity != "info"
        for finding in findings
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
    if stored_elsewhere(trace.conversion) or stored_elsewhere(previous.conversion):
        return []
    if not _continues(trace.request, previous.request):
        return []
    return _breaks(trace, previous, reference)


def _as_sent(findings: Iterable[Finding], trace: Trace) -> list[Finding]:
    if trace.conversion is None:
        return list(findings)
    return list(map(trace.conversion.as_sent, findings))


def _breaks(trace: Trace, previous: Trace, reference: Reference | None) -> list[Finding]:
    if reference and previous.tokens and previous.prompt and trace.prompt:
        is_same_template = previous.prompt.template_source == trace.prompt.template_source
        if is_same_template and previous.prompt.template_name == trace.prompt.template_name:
            assets, template = reference()
            asked = previous.prompt
            comparison = compare_ids(previous.tokens.ids, asked, trace.prompt, assets.vocabulary)
            choices = previous.response.choices if previous.response else []
            reasoning = choices[0].message.reasoning if choices else None
            if reasoning and not comparison.findings:
                earlier = previous.request
                found = dropped_reasoning(earlier, reasoning, trace.request, trace.prompt, template)
                return _as_sent(found, trace)
            cause = find_cause(previous.request, asked, trace.request, trace.prompt, template)
            findings = [with_cause(finding, cause) for finding in comparison.findings]
            # Only a change has a path of the converted request. A span's is as it was sent.
            return _as_sent(findings, trace) if cause and cause.change else findings
    return _as_sent(_changed_history(previous.request, trace.request), trace)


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


def _can_be_sent_again(trace: Trace, route: TracedRoute) -> bool:
    """Whether we hold the request just as the server got it, and it names nothing to fetch."""
    if trace.raw_body is not None or _is_blanked(trace):
        return False
    if trace.conversion is not None:
        if route not in (MESSAGES, RESPONSES) or previous_id(trace.conversion.original):
            return False
        if any(finding.subject in ("stored", "file") for finding in trace.conversion.findings):
            return False
        if any(finding.code == "unread-field" for finding in trace.findings):
            return False
    return not has_media(trace.request.model_dump()["messages"])


def _exchange_of(trace: Trace, capture: Capture) -> Exchange:
    chunks = capture.chunks
    if capture.route == COMPLETIONS.name:
        chunks = list(map(as_chat_chunk, chunks))
    return Exchange(
        body=trace.request.model_dump(),
        status=capture.status,
        chunks=chunks,
        is_streamed=bool(trace.request.stream),
        is_abandoned=capture.is_abandoned or capture.is_cut,
    )


def _comparison(trace: Trace, expected: PromptSide | None, actual: PromptSide) -> PromptComparison:
    if trace.request.messages == _NO_REQUEST["messages"] or _is_blanked(trace):
        return PromptComparison(expected, actual, why_unchecked="the request has changed")
    if _is_partial(trace):
        return PromptComparison(expected, actual, why_unchecked="our prompt lacks a part")
    if expected is None:
        return compare_with_template(actual.template, None, actual)
    return compare_sides(expected, actual)


def _with_count(trace: Trace, capture: Capture, expected: PromptSide | None) -> Trace:
    """The trace of a request that only counts tokens, with the count checked against ours."""
    exchange = _exchange_of(trace, capture)
    counted = exchange.first("input_tokens")
    if type(counted) is not int:
        return replace(trace, findings=[*trace.findings, token_count(None)])
    trace = replace(trace, findings=[*trace.findings, token_count(counted)])
    if capture.upstream is None:
        return trace
    actual = told_side(exchange.body, ServerPrompt(), UNKNOWN_ENGINE, counted)
    record = server_record(capture.upstream, ServerPrompt(), actual)
    record = replace(record, reference=capture.model if expected else None)
    trace, _ = with_prompts(trace, record, _comparison(trace, expected, actual), None)
    return trace


def _with_answer(
    trace: Trace, capture: Capture, expected: PromptSide | None, hearing: Hearing
) -> tuple[Trace, bool]:
    """The trace with all that the server tells, and whether it sent too many choices to read."""
    request = trace.request
    is_read = request.messages != _NO_REQUEST["messages"]
    actual = hearing.side
    comparison = with_route_causes(_comparison(trace, expected, actual), trace.conversion)
    record = server_record(capture.upstream or "", hearing.prompt, actual)
    prompt = trace.prompt
    if is_read:
        record = replace(record, reference=capture.model if expected else None)
        trace, prompt = with_prompts(trace, record, comparison, hearing.server)
    template = (expected or actual).template
    served = served_choices(
        hearing.answer,
        trace.server or record,
        answer_context(request, template, prompt, None) if is_read else AnswerContext(),
        model=trace.model,
        vocabulary=shared_vocabulary(comparison),
        is_cut=capture.is_cut,
    )
    server = served.server if capture.upstream else None
    choices = served.choices
    if capture.route == COMPLETIONS.name:
        choices = list(map(as_unparsed, choices))
    trace = replace(trace, choices=choices, response=served.response, server=server)
    return trace, served.has_too_many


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
    changes = changes_between(earlier, request)
    if not changes:
        return
    change = changes[0]
    path = str(change.keys[0]) if change.message is None else f"messages[{change.message}]"
    message = (
        f"{path} has changed since this conversation's previous request, so a prefix cache stops "
        f"there. {describe_change(change, change.path)} {advice_for(change)}"
    )
    yield Finding("prefix-break", "info", message, "request", path=path, blame="client")
