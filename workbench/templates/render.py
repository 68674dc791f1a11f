"""The template stage: from a request to a `Prompt`."""

import gc
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from workbench.core.finding import Finding, worst_first
from workbench.core.record import AS_OBJECT, Record
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.templates.adapt import Adapter, MediaLayout
from workbench.templates.capabilities import probe
from workbench.templates.chat import NO_TOKEN, Chat, trace_variables
from workbench.templates.checks import ALL_CHECKS, Check, Subject
from workbench.templates.engine.inputs import trace_list
from workbench.templates.engine.program import Branch, Span, span_at
from workbench.templates.template import Template, TemplateLike, as_template


@dataclass(frozen=True, repr=False)
class Prompt(Record):
    """A rendered prompt. `spans` cover `text` exactly. `roles` holds the role of each message of the request."""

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

    def __repr__(self) -> str:
        return f"Prompt({len(self.text):,} characters, {len(self.spans):,} spans)"


_LONG_CHAT, _UNPAUSED = 200, nullcontext()


def render(request: RequestLike, template: TemplateLike, *, adapt: bool = True) -> Prompt:
    """Render a request with a source map.

    With `adapt`, the request is first fitted to the template as a good server would, and each change is an `info`
    finding. Without it, the messages go over as `apply_chat_template` hands them, and the text is the same.
    """
    chat, conversion = read_request(request)
    with _collector_paused(len(chat.messages)):
        return PromptBuilder(
            chat,
            as_template(template),
            adapt=adapt,
            notes=conversion.findings if conversion else (),
        ).prompt()


class PromptBuilder:
    """One render. The text and the spans are made at once, and the rest when it is first read."""

    def __init__(
        self,
        request: ChatRequest,
        template: Template,
        *,
        adapt: bool,
        checks: tuple[Check, ...] = ALL_CHECKS,
        layout: MediaLayout | None = None,
        notes: Sequence[Finding] = (),
    ) -> None:
        self._checks = checks
        self._request, self._template = request, template
        self._chat = chat = _chat(request, template)
        self.roles = [message["role"] for message in request.messages]
        self._program = template.program(
            tools=bool(request.tools) if adapt else request.tools is not None
        )
        self._notes = (
            [*notes, *Adapter(chat, probe(self._program), layout).adapt()] if adapt else notes
        )
        if adapt:
            chat.variables = {"bos_token": NO_TOKEN, "eos_token": NO_TOKEN, **chat.variables}
        self._rendering = chat.render(self._program)

    def prompt(self) -> Prompt:
        known = {
            "text": self._rendering.text,
            "spans": self._rendering.spans,
            "mask_method": "generation tags" if self._program.has_generation_tags else "inferred",
            "roles": self.roles,
            "template_name": self._template.name,
            "template_source": self._program.source,
            "add_special_tokens": bool(self._request.add_special_tokens),
            "continued": bool(self._chat.continued),
        }
        return Prompt.deferred(known, self.__getattribute__)

    @cached_property
    def _subject(self) -> Subject:
        assistants = {index for index, role in enumerate(self.roles) if role == "assistant"}
        eos = self._chat.variables.get("eos_token")
        stop_tokens = [
            *self._template.stop_tokens,
            *([eos] if isinstance(eos, str) and eos else []),
        ]
        return Subject(
            self._request, self._chat, self._program, self._rendering, assistants, stop_tokens
        )

    @property
    def assistant_spans(self) -> list[tuple[int, int]]:
        with _collector_paused(len(self.roles)):
            return self._subject.mask

    @property
    def findings(self) -> list[Finding]:
        with _collector_paused(len(self.roles)):
            found = [finding for check in self._checks for finding in check(self._subject)]
        return worst_first([*found, *self._notes])

    @property
    def lines_run(self) -> list[int]:
        return self._program.lines_run(self._rendering.run)

    @property
    def branches(self) -> list[Branch]:
        return self._program.branches(self._rendering.run)


def _collector_paused(messages: int) -> AbstractContextManager[Any]:
    """A long chat makes so many small objects that Python would search its whole heap for cycles again and again."""
    if messages < _LONG_CHAT or not gc.isenabled():
        return _UNPAUSED
    gc.disable()
    stack = ExitStack()
    stack.callback(gc.enable)
    return stack


def _chat(request: ChatRequest, template: Template) -> Chat:
    variables: dict[str, Any] = dict(template.special_tokens)
    if request.reasoning_effort is not None:
        variables["reasoning_effort"] = request.reasoning_effort
    if request.documents is not None:
        variables["documents"] = trace_list(request.documents, "documents")
    variables.update(trace_variables(request.chat_template_kwargs or {}))
    return Chat.of(
        request.messages,
        request.tools,
        variables,
        # vLLM lets the template's keyword arguments override the request's.
        generation_prompt=bool(
            variables.get("add_generation_prompt", request.wants_generation_prompt)
        ),
        continued=request.continue_final_message or False,
    )
