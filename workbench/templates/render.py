"""The template stage: from a request to a `Prompt`."""

import gc
import json
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal

from workbench.core.errors import RenderError, RenderLimitError, RequestError, WorkbenchError
from workbench.core.finding import Finding, merge_findings
from workbench.core.record import AS_OBJECT, Record
from workbench.core.values import Json
from workbench.protocol.dialects.conversion import Conversion
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.templates import code_render
from workbench.templates.adapt import Adapter, MediaLayout
from workbench.templates.capabilities import probe, renders_plain_chat
from workbench.templates.chat import NO_TOKEN, Chat, trace_variables
from workbench.templates.chat_code import NO_TEMPLATE, ChatCode
from workbench.templates.checks import ALL_CHECKS, LOSS_CHECKS, Check
from workbench.templates.checks.evidence import Evidence, RequestSnapshot
from workbench.templates.engine.inputs import trace_list
from workbench.templates.engine.program import Branch
from workbench.templates.engine.source_map import Span, span_at
from workbench.templates.template import Template, TemplateLike, as_template

VERBATIM = Template("{{ messages[0].content }}", name="the prompt as given")
"""For a request that gives its whole prompt, which its one message then holds."""
_LONG_CHAT_MESSAGES = 200
_NO_PAUSE = nullcontext()
_SYSTEM_SEPARATORS = {"anthropic": "", "responses": "\n\n"}


@dataclass(frozen=True, repr=False)
class Prompt(Record):
    """A rendered prompt, with the origin of every character.

    `spans` cover `text` exactly. `assistant_spans` are the ranges to train on. `roles` holds the
    role of each message, by a span's `message`. `continued` says that the prompt ends inside the
    final message.
    """

    view = "Prompt"

    text: str
    spans: list[Annotated[Span, AS_OBJECT]]
    assistant_spans: list[tuple[int, int]]
    mask_method: Literal["generation tags", "inferred"]
    findings: list[Finding]
    roles: list[str]
    template_name: str
    template_source: str
    lines_run: list[int]
    branches: list[Annotated[Branch, AS_OBJECT]]
    add_special_tokens: bool
    continued: bool

    def span_at(self, offset: int) -> Span:
        """The span that holds the character at `offset`."""
        if not 0 <= offset < len(self.text):
            raise IndexError(
                f"offset {offset} is outside the prompt, which has {len(self.text)} characters"
            )
        return span_at(self.spans, offset)

    @property
    def _own_ids(self) -> list[int] | None:
        """The ids that the tokenizer's code made with the text, if it did. They are never saved."""
        ids: list[int] | None = vars(self).get("_code_ids")
        return ids

    def __getstate__(self) -> dict[str, object]:
        return {**super().__getstate__(), "_code_ids": self._own_ids}

    def to_json(self, *, indent: int | None = None) -> str:
        """The prompt as JSON text. Half of a character stays in it, since the text is exact."""
        return json.dumps(self.to_dict(), ensure_ascii=False, indent=indent)

    def __repr__(self) -> str:
        return f"Prompt({len(self.text):,} characters, {len(self.spans):,} spans)"


def render(
    request: RequestLike,
    template: TemplateLike,
    *,
    adapt: bool = True,
    protocol: str | None = None,
    trust_remote_code: bool = False,
) -> Prompt:
    """The prompt for a request, with a source map and findings.

    >>> import workbench as wb
    >>> source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    >>> prompt = wb.render([{"role": "user", "content": "When is high tide?"}], source)
    >>> prompt.text
    '<user>When is high tide?'
    >>> span = prompt.span_at(prompt.text.index("tide"))
    >>> span.path, span.line, span.column
    ('messages[0].content', 1, 41)

    With `adapt`, the request is first fitted to the template as a good server would, and each
    change is an `info` finding. Without it, the text is that of `apply_chat_template`.

    `protocol` names the protocol in which the request is written; by default its keys tell.
    Paths always point into the request as it was sent.

    If a tokenizer overrides `apply_chat_template`, the prompt is what its code gives. For a model
    that is given by name, that code runs only with `trust_remote_code`.
    """
    chat_request, conversion = read_request(request, protocol)
    if conversion is not None and conversion.given_prompt is not None:
        if not isinstance(conversion.given_prompt, str):
            raise RequestError("prompt is token ids, so there is nothing to render. Trace it.")
        template = VERBATIM
    template = as_template(template, trust_remote_code=trust_remote_code)
    with _collector_paused(len(chat_request.messages)):
        builder = PromptBuilder(chat_request, template, adapt=adapt, conversion=conversion)
        return builder.prompt()


class PromptBuilder:
    """One render. The text and spans are made at once, and each other field when it is first read.

    The builder keeps nothing that its caller can change, so it does not matter when that is.
    `conversion` is how `request` was made from the one that was sent. Rendering and the checks
    work on `request`, and the paths that they give are then mapped back.
    """

    def __init__(
        self,
        request: ChatRequest,
        template: Template,
        *,
        adapt: bool,
        checks: tuple[Check, ...] = ALL_CHECKS,
        layout: MediaLayout | None = None,
        conversion: Conversion | None = None,
    ) -> None:
        self._checks = checks
        self._conversion = conversion
        self._template_name = template.name
        self._stop_tokens = tuple(template.stop_tokens)
        self._add_special_tokens = bool(request.add_special_tokens)
        self._adaptations: list[Finding] = []
        self._adapter: Adapter | None = None
        self._code = template.code
        self._coded: code_render.CodeRendering | None = None
        self._code_findings: list[Finding] = []
        has_tools = bool(request.tools) if adapt else request.tools is not None
        try:
            self._chat = chat_for(request, template)
            # Tracing has refused a request that is too deep to copy, or that holds itself.
            self._request = RequestSnapshot(request, is_plain=self._chat.is_plain)
            self._program = template.program(tools=has_tools)
            if adapt and self._program.source != NO_TEMPLATE:
                self._adapt(request, layout)
            if self._code is None:
                self._render()
            else:
                self._render_with(self._code, request, template)
        except WorkbenchError as error:
            if conversion is not None:
                _point_at_sent(error, conversion)
            raise

    def _adapt(self, request: ChatRequest, layout: MediaLayout | None) -> None:
        adapter = self._adapter = Adapter(self._chat, probe(self._program), layout)
        if request.reasoning_effort and "enable_thinking" in self._program.variables:
            adapter.switch_thinking(request.reasoning_effort)
        self._adaptations = adapter.adapt(set(self._request.roles))
        self._chat.variables.setdefault("bos_token", NO_TOKEN)
        self._chat.variables.setdefault("eos_token", NO_TOKEN)

    def _render(self) -> None:
        try:
            self._rendering = self._chat.render(self._program)
        except RenderLimitError:
            raise  # Finding out whose fault it is could take as long again.
        except RenderError as error:
            if self._render_with_one_system():
                return
            if not renders_plain_chat(self._program):
                error.blame = "template"
            raise

    def _render_with_one_system(self) -> bool:
        """Try again as vLLM would: agents send system text in mid-chat, which some refuse."""
        separator = _SYSTEM_SEPARATORS.get(self._conversion.protocol if self._conversion else "")
        roles = [message["role"] for message in self._chat.messages]
        if self._adapter is None or separator is None or "system" not in roles[1:]:
            return False
        self._adapter.join_system_messages(separator)
        try:
            self._rendering = self._chat.render(self._program)
        except RenderError:
            return False
        self._adaptations = self._adapter.findings
        return True

    def _render_with(self, code: ChatCode, request: ChatRequest, template: Template) -> None:
        """Render through the model's own code, if that can run."""
        reason = code_render.reason_not_to_run(code, request.messages)
        if reason is not None:
            self._code_findings = [reason]
            self._render()
            return
        renderer = code_render.CodeRenderer(code, request.messages, template.sources)
        self._own_program = self._program
        self._chat.renderer = renderer
        self._coded = renderer.run(self._chat, self._program)
        self._rendering = self._coded.rendering
        self._program = self._coded.program
        self._code_findings = code_render.difference(code, self._coded)

    def prompt(self) -> Prompt:
        """The record of this render."""
        text = self._rendering.text
        if self._conversion is None:
            spans = self._rendering.spans.copy()
        else:
            spans = sent_spans(text, self._rendering.spans, self._conversion)
        known: dict[str, object] = {
            "text": text,
            "spans": spans,
            "mask_method": "generation tags" if self._program.has_generation_tags else "inferred",
            "roles": self._request.roles.copy(),
            "template_name": self._template_name,
            "template_source": self._program.source,
            "add_special_tokens": self._add_special_tokens,
            "continued": bool(self._chat.continued),
        }
        if self._coded is not None:
            known["_code_ids"] = self._coded.ids
        return Prompt.deferred(known, self.__getattribute__)

    @cached_property
    def _evidence(self) -> Evidence:
        stop_tokens = list(self._stop_tokens)
        eos_token = self._chat.variables.get("eos_token")
        if isinstance(eos_token, str) and eos_token:
            stop_tokens.append(eos_token)
        return Evidence(self._request, self._chat, self._program, self._rendering, stop_tokens)

    # The prompt's deferred fields

    @property
    def assistant_spans(self) -> list[tuple[int, int]]:
        with _collector_paused(len(self._request.roles)):
            return self._evidence.mask.copy()

    @property
    def findings(self) -> list[Finding]:
        with _collector_paused(len(self._request.roles)):
            found = [*self._checked(), *self._code_findings]
        if self._conversion is None:
            return merge_findings(found, self._adaptations)
        if self._conversion.lacks_turns:  # A result's call may be among those.
            found = [finding for finding in found if finding.code != "orphan-result"]
        as_sent = self._conversion.as_sent
        adaptations = self._adaptations
        if self._conversion.protocol == "anthropic":  # Its arguments were sent as objects.
            adaptations = [one for one in adaptations if one.subject != "decoded arguments"]
        return merge_findings(
            map(as_sent, found), self._conversion.findings, map(as_sent, adaptations)
        )

    def _checked(self) -> list[Finding]:
        """What the checks find. Nothing that a model's code did is laid to its template."""
        coded = self._coded
        if self._code is None or coded is None or (coded.is_templated and coded.is_unchanged):
            return _run_checks(self._checks, self._evidence)
        if not coded.is_templated:
            return code_render.reassigned(self._code, _run_checks(LOSS_CHECKS, self._evidence), [])
        of_template = []
        if coded.alone is not None:
            alone = replace(self._evidence, program=self._own_program, rendering=coded.alone)
            of_template = _run_checks(LOSS_CHECKS, alone)
        # The code may have read the variables that the template does not.
        found = _run_checks(self._checks, self._evidence)
        found = [finding for finding in found if finding.code != "ignored-field"]
        return code_render.reassigned(self._code, found, of_template)

    @property
    def lines_run(self) -> list[int]:
        return self._program.lines_run(self._rendering.run)

    @property
    def branches(self) -> list[Branch]:
        return self._program.branches(self._rendering.run)


def _run_checks(checks: tuple[Check, ...], evidence: Evidence) -> list[Finding]:
    found: list[Finding] = []
    for check in checks:
        found += check(evidence)
    return found


def _collector_paused(messages: int) -> AbstractContextManager[object]:
    """Turn the garbage collector off while a long chat is worked on.

    Such a chat makes so many small objects that Python would search its whole heap for cycles
    again and again.
    """
    if messages < _LONG_CHAT_MESSAGES or not gc.isenabled():
        return _NO_PAUSE
    gc.disable()
    stack = ExitStack()
    stack.callback(gc.enable)
    return stack


def chat_for(request: ChatRequest, template: Template) -> Chat:
    """What transformers gives a template for a request."""
    variables: Json = dict(template.special_tokens)
    if request.reasoning_effort is not None:
        variables["reasoning_effort"] = request.reasoning_effort
    if request.documents is not None:
        variables["documents"] = trace_list(request.documents, "documents")
    if request.chat_template_kwargs:
        variables.update(trace_variables(request.chat_template_kwargs))
    # vLLM lets the template's keyword arguments override the request's.
    generation_prompt = variables.get("add_generation_prompt", request.wants_generation_prompt)
    return Chat.of(
        request.messages,
        request.tools,
        variables,
        generation_prompt=bool(generation_prompt),
        continued=request.continue_final_message or False,
    )


def sent_spans(text: str, spans: list[Span], conversion: Conversion) -> list[Span]:
    """The spans with paths into the request as sent. One that covers joined fields is split."""
    sent = []
    sent_items = {item: conversion.sent_item(item) for item in {span.item for span in spans}}
    for span in spans:
        if sent_items[span.item] != span.item:
            span = span._replace(item=sent_items[span.item])
        if span.path is None:
            sent.append(span)
            continue
        start = span.start
        for length, path in conversion.sent_pieces(span.path, text[span.start : span.end]):
            sent.append(span._replace(start=start, end=start + length, path=path or None))
            start += length
    return sent


def _point_at_sent(error: WorkbenchError, conversion: Conversion) -> None:
    """Make an error's path, and the paths in its message, point into the request as sent."""
    sent = conversion.as_sent(Finding(error.code, "error", str(error), path=error.path))
    error.path = sent.path
    error.args = (sent.message,)
