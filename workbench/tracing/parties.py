"""The sides of a diff, made from templates, models, servers and saved traces."""

import os
import threading
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeGuard

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.urls import is_server_url
from workbench.generation.remote.answer import read_answer
from workbench.generation.remote.connection import Connection, ServerFailure
from workbench.generation.remote.engines import engine_named
from workbench.generation.remote.options import ConnectionOptions
from workbench.generation.remote.own_protocol import Inquiry
from workbench.generation.remote.server import RemoteServer
from workbench.protocol.read import RequestLike, as_request
from workbench.templates.load import is_jinja, is_only_template
from workbench.templates.render import render
from workbench.templates.template import Template, TemplateLike, as_template
from workbench.tokens.diff import PlacedSide, side_of_text
from workbench.tokens.models import load_text_parts
from workbench.tokens.tokenize import tokenize
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.causes.compare import CAUSE_CODES, compare_sides, compare_with_template
from workbench.tracing.causes.pairs import Party
from workbench.tracing.causes.sides import PromptSide, rendered_side, server_side
from workbench.tracing.keyless import keys_of
from workbench.tracing.on_server import OutgoingRequest
from workbench.tracing.served_prompt import their_prompt
from workbench.tracing.told_prompt import diff_side
from workbench.tracing.trace import Trace

_LIMIT_FIELDS = ("max_tokens", "max_completion_tokens", "min_tokens", "n", "stream_options")


@dataclass
class PartyMaker:
    """The maker of a request's two sides. `keys` gathers what the servers are reached with."""

    request: RequestLike
    protocol: str | None
    adapt: bool
    trust_remote_code: bool
    options: ConnectionOptions
    cancel: threading.Event | None
    keys: set[str] = field(default_factory=set)

    @cached_property
    def _outgoing(self) -> OutgoingRequest:
        return OutgoingRequest.of(self.request, self.protocol)

    def parties(self, left: object, right: object, model: object) -> tuple[Party, Party]:
        """Both sides. `model` has the tokenizer for a side that is only a template."""
        given = [left, right]
        shared_model = model or next(filter(_has_tokenizer, given), None)
        if not any(map(is_server_url, given)):
            return self._unserved(left, shared_model), self._unserved(right, shared_model)
        if all(map(is_server_url, given)):
            reference = None if model is None else self._unserved(model, None).side
            first = self._served(str(left), reference)
            return first, self._served(str(right), reference or first.baseline)
        if is_server_url(right):
            ours = self._unserved(left, shared_model, has_server=True)
            return self._paired(ours, str(right))
        ours, theirs = self._paired(self._unserved(right, shared_model, has_server=True), str(left))
        return theirs, ours

    def _paired(self, ours: Party, url: str) -> tuple[Party, Party]:
        theirs = self._served(url, None if ours.is_saved else ours.side)
        if theirs.baseline is None or ours.is_saved or theirs.baseline.text == ours.side.text:
            return ours, theirs
        # A bare template has now been rendered with the server's special tokens.
        baseline = theirs.baseline
        assert baseline.prompt is not None
        return Party(baseline, diff_side(baseline.name, baseline.prompt, None)), theirs

    def _unserved(self, given: object, shared_model: object, *, has_server: bool = False) -> Party:
        if isinstance(given, Trace):
            return party_of_trace(given, "saved")
        template, vocabulary = self._parts_of(given, shared_model)
        request = self._outgoing.readable if has_server else self.request
        prompt = render(request, template, adapt=self.adapt, protocol=self.protocol)
        tokens = None if vocabulary is None else tokenize(prompt, vocabulary)
        is_converted = has_server and self._outgoing.conversion is not None
        side = rendered_side(
            template.name,
            self._outgoing.plain if has_server else {"messages": []},
            template,
            vocabulary,
            adapt=self.adapt,
            prompt=None if is_converted else prompt,
            ids=None if tokens is None else tokens.ids,
        )
        return Party(side, diff_side(template.name, prompt, tokens))

    def _parts_of(self, given: object, shared_model: object) -> tuple[Template, Vocabulary | None]:
        """A side's template, and its own or the shared vocabulary if there is one."""
        if not _is_only_template(given):
            return load_text_parts(given, trust_remote_code=self.trust_remote_code)
        if shared_model is None:
            return as_template(given), None
        return load_text_parts(shared_model, given, trust_remote_code=self.trust_remote_code)

    def _served(self, url: str, baseline: PromptSide | None) -> Party:
        """A server's side, compared with the baseline or else with its own template."""
        outgoing = self._outgoing
        with Connection(url, self.options, self.cancel) as connection:
            self.keys |= connection.secrets | keys_of(outgoing.chat, outgoing.conversion)
            server = RemoteServer(connection)
            side, notes = self._asked(server)
            side = replace(side, name=f"the server at {connection.url}")
            if baseline is None:
                comparison = compare_with_template(side.template, None, side)
            elif baseline.vocabulary is None and baseline.template and side.template:
                template = baseline.template.with_tokens(side.template.special_tokens)
                comparison = compare_with_template(template, None, side)
            else:
                comparison = compare_sides(baseline, side)
            prompt, tokens = their_prompt(comparison, server)
        placed = _nothing(connection.url)
        if prompt is not None:
            placed = diff_side(connection.url, replace(prompt, findings=[]), tokens)
        causes = [*comparison.findings, *notes]
        if outgoing.conversion is not None:
            causes = list(map(outgoing.conversion.as_sent, causes))
        return Party(comparison.actual, placed, comparison.expected, causes)

    def _asked(self, server: RemoteServer) -> tuple[PromptSide, list[Finding]]:
        """A server's prompt, and the note if its chat route could not confirm that.

        One token is generated, since only `usage` tells of what is changed on the way to the model.
        """
        body = self._outgoing.body
        short = {name: value for name, value in body.items() if name not in _LIMIT_FIELDS}
        inquiry = Inquiry(server, body, self._outgoing.sent)
        exchange = inquiry.short_exchange()
        if exchange is None:
            answer = server.answer(short | {"max_tokens": 1, "stream": False})
        else:
            answer = read_answer(exchange, server.engine)
        told = inquiry.confirmed(inquiry.prompt(answer), answer.exchange.counted("prompt_tokens"))
        failure = answer.exchange.failure
        if failure and told.text is None and told.ids is None:
            raise ServerFailure(failure)
        side = replace(server_side(server, self._outgoing.plain, told, answer), adapt=self.adapt)
        if failure is None:
            return side, inquiry.notes
        message = (
            "The server shows a prompt but did not answer the request, so it is not checked that "
            f"the model would get that prompt. {failure.message}"
        )
        return side, [Finding("unchecked-prompt", "info", message), *inquiry.notes]


def _is_only_template(side: object) -> TypeGuard[TemplateLike]:
    if isinstance(side, Template) or is_jinja(side):
        return True
    return isinstance(side, str | os.PathLike) and is_only_template(side)


def _has_tokenizer(side: object) -> bool:
    return not (is_server_url(side) or isinstance(side, Trace) or _is_only_template(side))


def _nothing(name: str) -> PlacedSide:
    empty = side_of_text("")
    return replace(empty, side=replace(empty.side, name=name))


def party_of_trace(trace: Trace, place: str) -> Party:
    """The prompt that a trace's model got. `place` is a word such as "left"."""
    name = f"the {place} trace"
    server = trace.server
    label = f"{place}: {trace.upstream or trace.model}"
    is_ours = trace.upstream is None or (server is not None and server.is_same_prompt)
    is_told = server is not None and server.prompt_text is not None
    prompt = None
    if server is not None and server.diff is not None:
        placed = PlacedSide(replace(server.diff.right, name=label), None)
    elif trace.prompt is not None and (is_ours or is_told):
        prompt = trace.prompt
        placed = diff_side(label, prompt, trace.tokens)
    elif trace.upstream is None:
        raise WorkbenchError(
            f"The {place} trace stopped before its prompt, so it can't be compared."
        )
    else:
        placed = _nothing(label)
    source = server.template if server else None
    if source is None and prompt is not None:
        source = prompt.template_source
    usage = trace.response.usage if trace.response and trace.upstream else None
    side = PromptSide(
        name=name,
        request=as_request(trace.request).model_dump(),
        text=placed.side.text if placed.side.pieces or prompt else None,
        ids=placed.side.ids,
        prompt=prompt if source else None,
        template=Template(source) if source else None,
        engine=engine_named(server.engine) if server else None,
        counted=usage.prompt_tokens if usage else None,
    )
    causes = [finding for finding in trace.findings if finding.code in CAUSE_CODES]
    return Party(side, placed, causes=causes if trace.upstream else [], is_saved=True)
