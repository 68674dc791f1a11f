"""A template's faults, found on a built-in set of conversations."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal, WorkbenchError
from workbench.core.finding import Finding, merge_findings
from workbench.core.values import Json, private_copy
from workbench.protocol.read import as_request
from workbench.templates.capabilities import probe
from workbench.templates.code_render import lint_finding
from workbench.templates.conversations import conversations
from workbench.templates.engine.budget import SeriesBudget
from workbench.templates.engine.program import Program
from workbench.templates.prober import TOOL, stand_in_tokens
from workbench.templates.render import PromptBuilder
from workbench.templates.stops import stop_check
from workbench.templates.template import Template

_PLAIN_REQUEST: Json = {"messages": [{"role": "user", "content": "Hello."}]}

# Text that is never written has no line of its own, and whitespace settings hold on every line.
_SAME_ON_ANY_LINE = ("dropped-message", "dropped-field", "renderer-dependent")


def rendering_faults(template: Template) -> list[Finding]:
    """The faults that show in a template's prompts, each with its line and a request."""
    budget = SeriesBudget()
    findings = []
    if template.code is not None:
        findings.append(lint_finding(template.code))
        if not template.code.has_template:
            return merge_findings(findings, _missing_stops(template))
    for name in template.sources:
        was_spent = budget.is_spent
        for finding in _lint_named(template, name, budget):
            findings.append(_labelled(finding, name))
        if was_spent:  # This source's finding has said so.
            break
    if not budget.is_spent and all(finding.severity != "error" for finding in findings):
        findings += _missing_stops(template)
    return merge_findings(findings)


def _missing_stops(template: Template) -> list[Finding]:
    """The turns of a model's template at whose end the model does not stop."""
    check = stop_check(template) if "default" in template.sources else None
    if check is None:
        return []
    findings = check.findings(where_rescued="warning")
    request = {**_PLAIN_REQUEST, "tools": [TOOL]} if template.capabilities.tools else _PLAIN_REQUEST
    return [replace(finding, request=private_copy(request)) for finding in findings]


def _labelled(finding: Finding, name: str) -> Finding:
    """The finding as lint gives it: of one named template, and with a request of its own.

    Its subject is what has to be mended, so that all the conversations that show a fault merge.
    """
    message = finding.message
    if name != "default":
        message = f"In the {name} template: {message}"
    subject = f"{name} template"
    if finding.code not in _SAME_ON_ANY_LINE:
        subject += f", line {finding.line or 1}"
    elif finding.subject:
        subject += f", {finding.subject}"
    return replace(finding, message=message, subject=subject, request=private_copy(finding.request))


def _lint_named(template: Template, name: str, budget: SeriesBudget) -> list[Finding]:
    """The findings for one of a template's sources."""
    single = Template(
        template.sources[name],
        special_tokens=template.special_tokens,
        stop_tokens=template.stop_tokens,
    )
    leaves_tools_to_another = name == "default" and "tool_use" in template.sources
    findings = []
    try:
        with budget.spending():
            for finding in _try_conversations(single, with_tools=not leaves_tools_to_another):
                findings.append(finding)
    except RenderError as error:  # It does not compile, or it passes a limit.
        findings.append(_broken(error, _PLAIN_REQUEST))
    return findings


def _try_conversations(template: Template, *, with_tools: bool) -> Iterator[Finding]:
    program = template.program(tools=False)
    shared_fields = _missing_tokens(template, program)
    for index, conversation in enumerate(conversations(program, with_tools=with_tools)):
        is_plain_chat = index == 0
        request = {**shared_fields, **conversation.request}
        try:
            findings = PromptBuilder(as_request(request), template, adapt=False).findings
        except RenderLimitError:
            raise  # The other conversations must not each wait out the limit.
        except WorkbenchError as error:
            if is_plain_chat and not probe(program).content["user"]:
                yield _broken(error, request)
                return
            if is_plain_chat:  # It works when it has a list of tools.
                shared_fields["tools"] = []
            findings = [_failure(error)]
        if is_plain_chat and "messages" not in program.source:
            yield _no_chat_template(request)
            return
        for finding in findings:
            severity = "warning" if finding.severity == "error" else finding.severity
            message = f"With {conversation.title}: {finding.message}"
            yield replace(finding, severity=severity, message=message, request=request)


def _missing_tokens(template: Template, program: Program) -> Json:
    """Request fields that supply the special tokens which the template reads but lacks."""
    missing = {}
    for name, text in sorted(stand_in_tokens(program).items()):
        if name in program.variables and name not in template.special_tokens:
            missing[name] = text
    if not missing:
        return {}
    return {"chat_template_kwargs": missing}


def _broken(error: WorkbenchError, request: Json) -> Finding:
    """The finding for a template that can't render a plain chat."""
    return replace(Finding.from_error(error, "template"), request=request, blame="template")


def _failure(error: WorkbenchError) -> Finding:
    """The finding for a conversation that failed. All are valid, so a crash is the template's."""
    finding = Finding.from_error(error, "template")
    if isinstance(error, TemplateRefusal):
        return replace(finding, severity="info")
    return replace(finding, blame="template")


def _no_chat_template(request: Json) -> Finding:
    return Finding(
        "dropped-message",
        "error",
        "This never reads `messages`, so it is no chat template. Check that it is the right file.",
        line=1,
        path="messages[0]",
        request=request,
        blame="template",
    )
