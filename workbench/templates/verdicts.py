"""Which of a conversation's findings are warnings, and where each goes wrong.

A warning is something that happens in real use. A shape that the template never claimed, or that
both servers convert before the template sees it, is only a capability that it lacks.
"""

from collections.abc import Iterator
from dataclasses import replace

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.templates.checks.stability import KEPT_NULL
from workbench.templates.conversations import DEVELOPER_ROLE, NULL_CONTENT
from workbench.templates.portability.conversions import LLAMA_CPP, VLLM, as_vllm_converts
from workbench.templates.portability.vllm_content import detected_form
from workbench.templates.support import TRANSFORMERS, TriedConversation, hand_over, is_loss

_CONVERTED = f"This happens in transformers; {VLLM} and, as a rule, {LLAMA_CPP} convert it first."
_OF_MASKS = ("empty-mask", "mask-mismatch", "stop-token-untrained")
_OF_TERMINATORS = ("unterminated-turn", "doubled-terminator")


def verdicts(tried: TriedConversation) -> Iterator[Finding]:
    """A conversation's findings as lint gives them, each with the request that shows it."""
    direct = tried.renders[TRANSFORMERS]
    for finding in direct.findings:
        if tried.conversation.kind == "unclaimed" and finding.code != "dropped-tools":
            continue  # The table has its row.
        if finding.code in _OF_TERMINATORS and direct.losses:
            continue  # Where a turn is lost or garbled, its end proves nothing.
        severity, remark = _weighed(finding, tried)
        yield _verdict(finding, severity, tried.conversation.title, remark, direct.request)
    # A developer's message becomes a system message, which has a conversation of its own.
    if tried.conversation.kind != "unclaimed" and tried.conversation.shape != DEVELOPER_ROLE:
        yield from _only_on_servers(tried)


def _verdict(
    finding: Finding, severity: Severity, title: str, remark: str, request: Json
) -> Finding:
    message = f"With {title}: {finding.message}"
    if remark:
        separator = " " if message.endswith(".") else ". "
        message += separator + remark
    return replace(finding, severity=severity, message=message, request=request)


def _weighed(finding: Finding, tried: TriedConversation) -> tuple[Severity, str]:
    """The severity of what goes wrong in transformers, and a sentence on where else it does."""
    kind = tried.conversation.kind
    if finding.subject == KEPT_NULL and tried.conversation.shape == NULL_CONTENT:
        return "warning", ""
    if finding.severity == "info":
        return "info", ""
    if finding.code in _OF_MASKS:
        return "warning", "This happens in training with transformers' mask."
    if kind == "unclaimed":
        return "info", "The template does not claim to support this."
    if finding.subject == "text beside calls":
        return "info", "Many formats have no place for it, and their models never write it."
    places = _places(finding, tried)
    if kind == "spelling" and places == [TRANSFORMERS] and is_loss(finding):
        return "info", _CONVERTED
    return "warning", _where(places)


def _places(finding: Finding, tried: TriedConversation) -> list[str]:
    """The renderers in which a finding shows."""
    places = []
    for name, render in tried.renders.items():
        if any(_cause(other) == _cause(finding) for other in render.findings):
            places.append(name)
    if finding.code == "escaped-json" and finding.subject == "html" and LLAMA_CPP in places:
        places.remove(LLAMA_CPP)  # Its Jinja has no `Markup`.
    return places


def _cause(finding: Finding) -> tuple[str, int | None, str | None]:
    return finding.code, finding.line, finding.subject


def _where(places: list[str]) -> str:
    return f"This happens in {listing(places)}."


def _only_on_servers(tried: TriedConversation) -> Iterator[Finding]:
    """What goes wrong only after a server has converted the request."""
    direct = tried.renders[TRANSFORMERS]
    known = {_cause(finding) for finding in direct.findings}
    for name, render in tried.renders.items():
        for finding in filter(is_loss, render.findings):
            is_a_limit = finding.code == "template-limit" and bool(direct.losses)
            if _cause(finding) in known or is_a_limit:
                continue
            known.add(_cause(finding))
            remark = _where(_places(finding, tried))
            if name == VLLM:
                remark += _vllm_flag(tried)
            title = f"{tried.conversation.title}, as {name} converts it"
            yield _verdict(finding, "warning", title, remark, render.request)


def _vllm_flag(tried: TriedConversation) -> str:
    """A sentence with the flag that mends a conversation in vLLM, if a render shows one."""
    program = tried.template.program(tools=False)
    gives_parts = detected_form(program) == "parts"
    request = as_vllm_converts(
        tried.conversation.request, program, "string" if gives_parts else "parts"
    )
    if hand_over(request, tried.template).losses:
        return " The client can't prevent it, so the template has to take this form."
    flag = f"--chat-template-content-format {'string' if gives_parts else 'openai'}"
    return f" It converts whatever the client sends, unless it is started with {flag}."
