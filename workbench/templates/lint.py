"""A template's faults, found on a built-in set of conversations."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from workbench.core.errors import RenderError
from workbench.core.finding import Finding, merge_findings
from workbench.core.values import Json, private_copy
from workbench.templates.capabilities import probe
from workbench.templates.checks.stability import KEPT_NULL
from workbench.templates.code_render import lint_finding
from workbench.templates.conversations import conversations
from workbench.templates.engine.budget import SeriesBudget
from workbench.templates.engine.program import Program
from workbench.templates.prober import TOOL, stand_in_tokens
from workbench.templates.stops import stop_check
from workbench.templates.support import (
    TRANSFORMERS,
    Fate,
    ShapeSupport,
    TriedConversation,
    try_conversation,
)
from workbench.templates.template import Template
from workbench.templates.verdicts import verdicts

_PLAIN_REQUEST: Json = {"messages": [{"role": "user", "content": "Hello."}]}

# Text that is never written has no line of its own, and whitespace settings hold on every line.
_SAME_ON_ANY_LINE = (
    "dropped-message",
    "dropped-field",
    "dropped-schema-field",
    "renderer-dependent",
)


@dataclass
class Survey:
    """What the conversations showed. `tried` has them by the name of their template."""

    findings: list[Finding] = field(default_factory=list)
    tried: dict[str, list[TriedConversation]] = field(default_factory=dict)

    def shapes(self, in_llama_cpp: Mapping[str, Fate]) -> list[ShapeSupport]:
        """The table of capabilities. Each row is from the template that its request would get.

        `in_llama_cpp` has what a running server showed, by the titles of the conversations.
        """
        names = [name for name in ("default", "tool_use") if name in self.tried]
        rows: dict[str, ShapeSupport] = {}
        for name in names or list(self.tried)[:1]:
            for tried in self.tried[name]:
                title, _, shape, _ = tried.conversation
                if shape and shape not in rows:
                    row = tried.support()
                    rows[shape] = replace(row, llama_cpp=in_llama_cpp.get(title, row.llama_cpp))
        return list(rows.values())


def rendering_faults(template: Template) -> list[Finding]:
    """The faults that show in a template's prompts, each with its line and a request."""
    return survey(template).findings


def survey(template: Template) -> Survey:
    """Try each of a template's sources on the conversations."""
    budget = SeriesBudget()
    result = Survey()
    if template.code is not None:
        result.findings.append(lint_finding(template.code))
        if not template.code.has_template:
            return Survey(merge_findings(result.findings, _missing_stops(template)))
    for name in template.sources:
        was_spent = budget.is_spent
        findings, result.tried[name] = _lint_named(template, name, budget)
        result.findings += [labelled(finding, name) for finding in findings]
        if was_spent:  # This source's finding has said so.
            break
    if not budget.is_spent and all(finding.severity != "error" for finding in result.findings):
        result.findings += _missing_stops(template)
    result.findings = merge_findings(result.findings)
    return result


def _missing_stops(template: Template) -> list[Finding]:
    """The turns of a model's template at whose end the model does not stop."""
    check = stop_check(template) if "default" in template.sources else None
    if check is None:
        return []
    findings = check.findings(where_rescued="warning")
    request = {**_PLAIN_REQUEST, "tools": [TOOL]} if template.capabilities.tools else _PLAIN_REQUEST
    return [replace(finding, request=private_copy(request)) for finding in findings]


def labelled(finding: Finding, name: str) -> Finding:
    """The finding as lint gives it: of one named template, and with a request of its own.

    Its subject is what has to be mended, so that all the conversations that show a fault merge.
    """
    message = finding.message
    if name != "default":
        message = f"In the {name} template: {message}"
    subject = f"{name} template"
    if finding.code not in _SAME_ON_ANY_LINE:
        subject += f", line {finding.line or 1}"
    if finding.subject and (finding.code in _SAME_ON_ANY_LINE or _has_own_cause(finding)):
        subject += f", {finding.subject}"
    return replace(finding, message=message, subject=subject, request=private_copy(finding.request))


def _has_own_cause(finding: Finding) -> bool:
    """Whether a finding's subject tells it from others of its code on the same line."""
    return finding.subject == KEPT_NULL or finding.code.startswith("engine-")


def _lint_named(
    template: Template, name: str, budget: SeriesBudget
) -> tuple[list[Finding], list[TriedConversation]]:
    """The findings for one of a template's sources, and the conversations that were tried."""
    single = Template(
        template.sources[name],
        special_tokens=template.special_tokens,
        stop_tokens=template.stop_tokens,
    )
    findings: list[Finding] = []
    all_tried: list[TriedConversation] = []
    try:
        with budget.spending():
            for tried in _try_conversations(single, name, "tool_use" in template.sources):
                fatal = None if all_tried else _fatal(tried)
                if fatal is not None:
                    return [fatal], []
                all_tried.append(tried)
                findings += verdicts(tried)
    except RenderError as error:  # It does not compile, or it passes a limit.
        broken = Finding.from_error(error, "template")
        return [*findings, replace(broken, request=_PLAIN_REQUEST, blame="template")], []
    return findings, all_tried


def _try_conversations(
    template: Template, name: str, has_tool_template: bool
) -> Iterator[TriedConversation]:
    program = template.program(tools=False)
    shared_fields = _missing_tokens(template, program)
    needs_tool_list = probe(program).needs_tool_list
    if needs_tool_list and name == "tool_use":  # That one is chosen only when there are tools.
        shared_fields["tools"] = []
    with_tools = name != "default" or not has_tool_template
    for conversation in conversations(program, with_tools=with_tools):
        request = {**shared_fields, **conversation.request}
        yield try_conversation(conversation._replace(request=request), template)
        if needs_tool_list:  # The plain chat has shown that.
            shared_fields["tools"] = []


def _fatal(plain_chat: TriedConversation) -> Finding | None:
    """The finding for a template that can't render a plain chat, if this is one."""
    program = plain_chat.template.program(tools=False)
    request, findings = plain_chat.renders[TRANSFORMERS]
    for finding in findings:
        is_failure = finding.code in ("render-error", "template-limit")
        if is_failure and not probe(program).content["user"]:
            return replace(finding, severity="error", request=request, blame="template")
    if "messages" not in program.source:
        return _no_chat_template(request)
    return None


def _missing_tokens(template: Template, program: Program) -> Json:
    """Request fields that supply the special tokens which the template reads but lacks."""
    missing = {}
    for name, text in sorted(stand_in_tokens(program).items()):
        if name in program.variables and name not in template.special_tokens:
            missing[name] = text
    if not missing:
        return {}
    return {"chat_template_kwargs": missing}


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
