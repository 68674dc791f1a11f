"""A trace in which the user's own server generates."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from workbench.core.errors import RequestError
from workbench.core.finding import Finding, merge_findings
from workbench.core.isolation import IN_PROCESS, Runner
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.remote.answer import ServerAnswer
from workbench.generation.remote.connection import ChunkListener, ServerFailure
from workbench.generation.remote.facts import ServerPrompt
from workbench.generation.remote.own_protocol import Inquiry, SentBody
from workbench.generation.remote.server import RemoteServer
from workbench.parsing.formats.spec import Format
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.calls import call_faults
from workbench.protocol.dialects import Conversion
from workbench.protocol.events import TimedChunk
from workbench.protocol.lenient import read_foreign
from workbench.protocol.logs.single import as_sent
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import Delta
from workbench.templates.render import VERBATIM
from workbench.templates.template import Template, TemplateLike, as_template
from workbench.tracing import ignored_fields
from workbench.tracing.causes.compare import PromptComparison, compare_sides, compare_with_template
from workbench.tracing.causes.routes import with_route_causes
from workbench.tracing.causes.sides import PromptSide, is_refusal, server_side, told_side
from workbench.tracing.keyless import keys_of, without_keys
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
from workbench.tracing.server_record import ServerRecord
from workbench.tracing.trace import Trace

DeltaListener = Callable[[Delta], object]

_NOT_RAW = Finding(
    "no-raw-output",
    "info",
    "What the model wrote for this answer is not known. The output here is put together from what "
    "the client got, so it lacks whatever the server's parsers took out.",
    "generation",
)


@dataclass(frozen=True)
class OutgoingRequest:
    """A request for someone else's server, which may take what our own endpoint refuses."""

    readable: RequestLike
    """As it was given, without the settings that we can't read."""
    chat: ChatRequest
    conversion: Conversion | None
    body: Json
    """In OpenAI's form, with every setting."""
    unread: list[Finding]
    sent: SentBody | None
    """What the server gets in place of `body`, if it has a route for the request's protocol."""

    @classmethod
    def of(cls, request: RequestLike, protocol: str | None = None) -> "OutgoingRequest":
        request, protocol = as_sent(request, protocol)
        readable, unread = request, list[Finding]()
        try:
            chat, conversion = read_request(request, protocol)
        except RequestError:
            readable, unread = read_foreign(request, protocol)
            chat, conversion = read_request(readable, protocol)
        chat = as_json(chat)
        body = chat.model_dump()
        if conversion is None and isinstance(request, dict):
            unread_fields = {note.path: request[note.path] for note in unread if note.path}
            body = {key: body.get(key) for key in request} | unread_fields
        return cls(readable, chat, conversion, body, unread, SentBody.of(conversion))

    @property
    def plain(self) -> Json:
        """The part of `body` that we can render."""
        return self.chat.model_dump()


def trace_on_server(
    server: RemoteServer,
    request: RequestLike,
    assets: ModelAssets | None = None,
    *,
    protocol: str | None = None,
    template: TemplateLike | None = None,
    format: Format | None = None,
    adapt: bool = True,
    generate: bool = True,
    on_delta: DeltaListener | None = None,
    runner: Runner = IN_PROCESS,
) -> Trace:
    """The trace of a request that the server answers. `assets` are the reference's.

    An unusable request or template raises. A server that fails is the trace's `failure`.
    """
    outgoing = OutgoingRequest.of(request, protocol)
    trace, expected = _our_side(outgoing, assets, template, protocol, adapt, runner)
    trace = replace(trace, upstream=server.connection.url)
    try:
        body = server.addressed(outgoing.body)
        trace = replace(trace, model=str(body.get("model") or trace.model))
        inquiry = Inquiry(server, body, outgoing.sent)
        told = inquiry.prompt()
        actual = replace(server_side(server, outgoing.plain, told), adapt=adapt)
        version = server.version
        answer = inquiry.answer(_listener(on_delta)) if generate else None
    except ServerFailure as error:
        findings = merge_findings([error.finding], trace.findings)
        trace = replace(trace, failure=error.finding, findings=findings)
    else:
        counted = answer.exchange.counted("prompt_tokens") if answer else None
        confirmed = inquiry.confirmed(told, counted)
        if confirmed is not told:
            told = confirmed
            actual = replace(actual, ids=None, bos_count=None, measure=None)
        trace = replace(trace, findings=merge_findings(trace.findings, inquiry.notes))
        if answer is not None:
            told, actual = _with_what_answer_tells(server, answer, told, actual)
        if assets is None:
            own = actual.template if template is None else _with_its_tokens(template, actual)
            given_prompt = outgoing.conversion and outgoing.conversion.given_prompt
            if given_prompt:
                own = VERBATIM if isinstance(given_prompt, str) else None
            comparison = compare_with_template(own, None, actual)
        else:
            comparison = compare_sides(expected, actual)
        if inquiry.sent is not None:
            comparison = with_route_causes(comparison, outgoing.conversion)
        record = server_record(server.connection.url, told, actual)
        record = replace(record, version=version, reference=assets.name if assets else None)
        trace, prompt = with_prompts(trace, record, comparison, server)
        trace = _with_unchecked_note(trace, comparison)
        if answer is not None:
            model_template = (expected or comparison.expected or actual).template
            context = answer_context(outgoing.chat, model_template, prompt, format)
            trace = _with_answer(trace, answer, comparison, context)
    keys = keys_of(outgoing.chat, outgoing.conversion) | server.connection.secrets
    return without_keys(trace, keys)


def _our_side(
    outgoing: OutgoingRequest,
    assets: ModelAssets | None,
    template: TemplateLike | None,
    protocol: str | None,
    adapt: bool,
    runner: Runner,
) -> tuple[Trace, PromptSide | None]:
    """The trace before the server is asked, and the reference's prompt if there is one."""
    conversion = outgoing.conversion
    expected = None
    if assets is None:
        findings = ignored_fields.misspelt(outgoing.chat)
        findings += call_faults(outgoing.chat, conversion)
        if conversion:
            findings = [*conversion.findings, *map(conversion.as_sent, findings)]
        trace = Trace(model="", request=outgoing.chat, conversion=conversion, findings=findings)
    else:
        prepared = prepare(
            outgoing.readable,
            assets,
            purpose="inspection",
            protocol=protocol,
            template=template,
            adapt=adapt,
            runner=runner,
        )
        # Our own rendering may fail where the server's does not.
        trace = replace(prepared.exact_trace(), failure=None)
        expected = reference_side(prepared, adapt=adapt)
    if outgoing.unread and conversion is None:
        trace = replace(trace, raw_body=json.dumps(outgoing.body, ensure_ascii=False))
    return replace(trace, findings=merge_findings(outgoing.unread, trace.findings)), expected


def _with_its_tokens(template: TemplateLike, server: PromptSide) -> Template:
    """A template of the user's, with the special tokens that the server has named."""
    own = as_template(template)
    if server.template is None:
        return own
    return own.with_tokens(server.template.special_tokens, server.template.stop_tokens)


def _listener(on_delta: DeltaListener | None) -> ChunkListener | None:
    if on_delta is None:
        return None
    stream = Reassembly()

    def listen(chunk: TimedChunk) -> object:
        delta = stream.add(chunk.data)
        return None if delta is None else on_delta(delta)

    return listen


def _with_what_answer_tells(
    server: RemoteServer, answer: ServerAnswer, told: ServerPrompt, actual: PromptSide
) -> tuple[ServerPrompt, PromptSide]:
    """The server's prompt once more, now that its answer may have the one that was really used."""
    counted = answer.exchange.counted("prompt_tokens")
    if answer.prompt.ids in (None, told.ids):
        told = answer.prompt.filled_from(told)
        side = replace(actual, text=told.text, engine=answer.engine, counted=counted)
        return told, replace(side, is_refused=is_refusal(answer))
    told = server.with_text(answer.prompt, actual.request.get("model"))
    try:
        side = server_side(server, actual.request, told, answer)
    except ServerFailure:  # It has gone since, which must not cost its answer.
        side = told_side(actual.request, told, answer.engine, counted)
    return told, replace(side, adapt=actual.adapt)


def _with_unchecked_note(trace: Trace, comparison: PromptComparison) -> Trace:
    if comparison.why_unchecked is None:
        return trace
    message = f"The server's prompt was not compared with ours: {comparison.why_unchecked}."
    note = Finding("unchecked-prompt", "info", message)
    return replace(trace, findings=merge_findings(trace.findings, [note]))


def _with_answer(
    trace: Trace, answer: ServerAnswer, comparison: PromptComparison, context: AnswerContext
) -> Trace:
    exchange = answer.exchange
    trace = replace(trace, chunks=exchange.chunks, failure=exchange.failure)
    found = [exchange.failure] if exchange.failure else []
    if trace.server is not None and exchange.status == 200:
        served = served_choices(
            answer,
            trace.server,
            context,
            model=trace.model,
            vocabulary=shared_vocabulary(comparison),
            is_cut=exchange.is_abandoned,
        )
        trace = replace(
            trace, choices=served.choices, response=served.response, server=served.server
        )
        found += _second_request_note(served.server)
    for choice in trace.choices:
        found += [*choice.parse.findings, *choice.generation.findings]
        if choice.generation.is_reassembled:
            found.append(_NOT_RAW)
    return replace(trace, findings=merge_findings(found, trace.findings))


def _second_request_note(server: ServerRecord) -> list[Finding]:
    if server.second_request is None:
        return []
    if server.raw_output is None:
        outcome = "That answer did not tell it either."
    elif server.second_request.is_same_output:
        outcome = "The raw output comes from that one, and the timings from the first."
    else:
        outcome = (
            "The model wrote something else that time, so its raw output is not compared with the "
            "stream. Set temperature to 0, or stream to false."
        )
    message = (
        "The stream could not tell what the model wrote, so the request was sent a second time, "
        f"unstreamed. {outcome}"
    )
    return [Finding("second-request", "info", message, "generation")]
