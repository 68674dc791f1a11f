"""What becomes of each shape of request in transformers, vLLM and llama.cpp."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from workbench.core.errors import RenderLimitError, TemplateRefusal, WorkbenchError
from workbench.core.finding import Finding
from workbench.core.values import Json, private_copy
from workbench.protocol.read import as_request
from workbench.templates.capabilities import probe
from workbench.templates.checks import ALL_CHECKS, ROW_CHECKS, Check
from workbench.templates.checks.terminators import terminators
from workbench.templates.conversations import (
    DEVELOPER_ROLE,
    FULL_SCHEMA,
    OBJECT_ARGUMENTS,
    Conversation,
)
from workbench.templates.portability.conversions import (
    LLAMA_CPP,
    VLLM,
    as_llama_cpp_converts,
    as_vllm_converts,
)
from workbench.templates.render import PromptBuilder
from workbench.templates.template import Template

Fate = Literal["works", "converted", "unknown", "refused", "fails", "dropped", "garbled", "differs"]

TRANSFORMERS = "transformers"

_SERVER_CHECKS = (*ROW_CHECKS, terminators)

# The findings that say that a request did not arrive whole, by their codes.
_FATES: dict[str, Fate] = {
    "render-error": "fails",
    "template-limit": "refused",
    "dropped-message": "dropped",
    "dropped-field": "dropped",
    "dropped-tools": "dropped",
    "dropped-schema-field": "dropped",
    "python-repr": "garbled",
    "dumped-content": "garbled",
    "double-encoded-arguments": "garbled",
    "reordered-content": "garbled",
}


@dataclass(frozen=True)
class ShapeSupport:
    """A row of the table of capabilities: what becomes of one shape of request.

    "converted" says that it works because the server changes it first, and "unknown" that a role
    is printed which the template never names. Only a running llama.cpp can give "differs". A server
    has None where it was not tried. `code` and `line` are those of the first finding that `request`
    gives, if it gives one.
    """

    shape: str
    transformers: Fate
    vllm: Fate | None
    llama_cpp: Fate | None
    code: str | None
    line: int | None
    request: Json


class HandedOver(NamedTuple):
    """A request as a template is given it, and the findings of that render."""

    request: Json
    findings: list[Finding]

    @property
    def losses(self) -> list[Finding]:
        return list(filter(is_loss, self.findings))


@dataclass(frozen=True)
class TriedConversation:
    """A conversation on one template, by who renders it: transformers, and then each server."""

    conversation: Conversation
    template: Template
    renders: dict[str, HandedOver]

    def support(self) -> ShapeSupport:
        """Its row in the table."""
        shape = self.conversation.shape or self.conversation.title
        losses = {name: self._losses_of_shape(name) for name in self.renders}
        fates = {name: _FATES[lost[0].code] if lost else "works" for name, lost in losses.items()}
        is_unknown = shape == DEVELOPER_ROLE and not self._knows_developer()
        if is_unknown and fates[TRANSFORMERS] == "works":
            fates[TRANSFORMERS] = "unknown"
        for name in self.renders.keys() - {TRANSFORMERS}:
            if fates[name] == "works" and fates[TRANSFORMERS] != "works":
                fates[name] = "converted"
        if shape == OBJECT_ARGUMENTS:  # Its API takes only JSON text, whatever the template.
            fates[VLLM] = "refused"
        first = next((lost[0] for lost in losses.values() if lost), None)
        shown_by = next((name for name, lost in losses.items() if lost), TRANSFORMERS)
        return ShapeSupport(
            shape,
            fates[TRANSFORMERS],
            fates.get(VLLM),
            fates.get(LLAMA_CPP),
            code=first.code if first else None,
            line=first.line if first else None,
            request=private_copy(self.renders[shown_by].request),
        )

    def _knows_developer(self) -> bool:
        return probe(self.template.program(tools=False)).developer_role

    def _losses_of_shape(self, renderer: str) -> list[Finding]:
        """What a tool's schema loses, it loses in every chat with tools. One row says so."""
        losses = self.renders[renderer].losses
        if self.conversation.shape == FULL_SCHEMA:
            return losses
        return [finding for finding in losses if finding.code != "dropped-schema-field"]


def is_loss(finding: Finding) -> bool:
    """Whether a finding says that the request did not arrive whole."""
    is_said = finding.severity != "info" or finding.code == "template-limit"
    return is_said and finding.code in _FATES


def try_conversation(conversation: Conversation, template: Template) -> TriedConversation:
    """Render a conversation as it is, and as each server would convert it."""
    request = conversation.request
    renders = {TRANSFORMERS: hand_over(request, template, ALL_CHECKS)}
    if conversation.kind == "unserved":
        return TriedConversation(conversation, template, renders)
    program = template.program(tools=False)
    for name, convert in ((VLLM, as_vllm_converts), (LLAMA_CPP, as_llama_cpp_converts)):
        converted = convert(request, program)
        same = next((render for render in renders.values() if render.request == converted), None)
        renders[name] = same or hand_over(converted, template)
    if any("SecurityError" in loss.message for loss in renders[LLAMA_CPP].losses):
        del renders[LLAMA_CPP]  # Its Jinja has no sandbox, so ours can't tell.
    return TriedConversation(conversation, template, renders)


def hand_over(
    request: Json, template: Template, checks: tuple[Check, ...] = _SERVER_CHECKS
) -> HandedOver:
    """Render a valid request, unadapted. A crash becomes a finding, and is the template's fault."""
    try:
        builder = PromptBuilder(as_request(request), template, adapt=False, checks=checks)
        return HandedOver(request, builder.findings)
    except RenderLimitError:
        raise  # The other conversations must not each wait out the limit.
    except TemplateRefusal as error:
        failure = replace(Finding.from_error(error, "template"), severity="info")
    except WorkbenchError as error:
        failure = replace(Finding.from_error(error, "template"), blame="template")
    return HandedOver(request, [failure])
