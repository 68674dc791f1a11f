"""Lint's comparisons with minijinja, and with a llama.cpp server."""

import re
from dataclasses import dataclass, replace
from typing import Protocol

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.templates.engine.positions import normalise_newlines
from workbench.templates.lint import Survey, labelled
from workbench.templates.portability import in_minijinja
from workbench.templates.portability.cases import engine_conversations
from workbench.templates.portability.compare import (
    Comparable,
    EngineCheck,
    EngineComparison,
    compare,
)
from workbench.templates.portability.conversions import LLAMA_CPP, as_llama_cpp_converts
from workbench.templates.portability.in_minijinja import ROUTERS, TGI, MinijinjaSetup
from workbench.templates.support import TRANSFORMERS, TriedConversation
from workbench.templates.template import Template

_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
_STATUS_RANK = ("fails", "differs", "same")
# llama.cpp gives these to every template. A request that sets them gets the same on both sides.
_LLAMA_CPP_VARIABLES: Json = {
    "enable_thinking": True,
    "date_string": "26 Jul 2024",
    "datetime": "Jul 26 2024",
}
_LLAMA_CPP_PATCH = "{%- if false %}"  # It puts this in place of a few known conditions.

EngineResults = tuple[list[EngineCheck], list[Finding]]


class LlamaCppServer(Protocol):
    """A llama.cpp server. It renders only the template with which it was started."""

    template: Template

    def render(self, request: Json) -> str:
        """The prompt. If the template fails, it raises a `RenderError` that has only the reason."""


@dataclass
class _Minijinja:
    template: Template
    setup: MinijinjaSetup
    source: str
    name: str
    used_by: str

    def render(self, request: Json) -> str:
        tokens = self.template.special_tokens
        return in_minijinja.render_request(self.source, request, tokens, self.setup)

    def aligned(self, text: str, expected: str) -> str:
        return text


@dataclass
class _LlamaCppJinja:
    server: LlamaCppServer
    name: str = LLAMA_CPP
    used_by: str = LLAMA_CPP

    def render(self, request: Json) -> str:
        return self.server.render(request)

    def aligned(self, text: str, expected: str) -> str:
        """It takes off a BOS or an EOS that its tokenizer will add."""
        tokens = self.server.template.special_tokens
        bos = tokens.get("bos_token", "")
        eos = tokens.get("eos_token", "")
        if expected.startswith(bos) and not text.startswith(bos):
            text = bos + text
        return expected if expected == text + eos else text


def in_minijinjas(survey: Survey) -> EngineResults:
    """How a template's sources fare in minijinja, as the routers and as TGI set it up."""
    if in_minijinja.installed_version() is None:
        note = "install chat-workbench[minijinja]"
        message = f"The template was not checked in minijinja. To check it, {note}."
        finding = Finding("unchecked-engine", "info", message, subject=ROUTERS.name)
        return [EngineCheck(ROUTERS.name, "not checked", None, note)], [finding]
    checks: list[EngineCheck] = []
    findings: list[Finding] = []
    for name, all_tried in survey.tried.items():
        if all_tried:
            new_checks, new_findings = _source_in_minijinjas(all_tried)
            checks += [_of_named(check, name) for check in new_checks]
            findings += [labelled(finding, name) for finding in new_findings]
    return _worst_of_each(checks), findings


def _source_in_minijinjas(all_tried: list[TriedConversation]) -> EngineResults:
    template = all_tried[0].template
    conversations = engine_conversations(all_tried, TRANSFORMERS)
    cases = [Comparable(each.title, each.request, [each.request]) for each in conversations]
    # `with` is the nearest block that minijinja has. It lets the other lines be compared.
    untagged = template.source
    if template.program(tools=False).has_generation_tags:
        untagged = _GENERATION_TAG.sub(r"\1with\2", template.source)
    used_by = "Rust routers, such as vLLM's Rust front end and SGLang's gateway"
    routers = _Minijinja(template, ROUTERS, untagged, ROUTERS.name, used_by)
    check, findings, _ = compare(routers, template, cases, "warning")
    tgi = _Minijinja(template, TGI, template.source, "minijinja as in TGI", "TGI")
    tgi_check, tgi_findings, _ = compare(tgi, template, cases, "info")
    # TGI's JSON and whitespace differ on most templates, so only its row says that.
    failed_lines = {finding.line for finding in findings if finding.code == "engine-error"}
    # Tags are for training, so they are no fault. The row says what they mean for serving.
    source = normalise_newlines(template.source)
    tag = _GENERATION_TAG.search(source)
    if tag is not None and untagged != template.source:
        failed_lines.add(tgi_check.line if "generation" in tgi_check.note else None)
        if check.status != "fails":
            line = source.count("\n", 0, tag.start()) + 1
            note = f"it has no generation tags; a copy without them: {check.status}, {check.note}"
            check = EngineCheck(check.engine, "fails", line, note)
    for finding in tgi_findings:
        if finding.code == "engine-error" and finding.line not in failed_lines:
            findings.append(finding)
    return [check, tgi_check], findings


def _of_named(check: EngineCheck, name: str) -> EngineCheck:
    if name == "default":
        return check
    return replace(check, note=f"in the {name} template: {check.note}")


def _worst_of_each(checks: list[EngineCheck]) -> list[EngineCheck]:
    """One row for each engine."""
    rows: dict[str, EngineCheck] = {}
    for check in checks:
        earlier = rows.get(check.engine, check)
        rows[check.engine] = min(earlier, check, key=lambda row: _STATUS_RANK.index(row.status))
    return list(rows.values())


def in_llama_cpp(survey: Survey, server: LlamaCppServer | None) -> EngineComparison:
    """How the source that a server runs fares there."""
    if server is None:
        check = EngineCheck(LLAMA_CPP, "not checked", None, "no server was given")
        return EngineComparison(check, [], {})
    for name, all_tried in survey.tried.items():
        if all_tried and _is_served(all_tried[0].template.source, server.template.source):
            check, findings, wrong = _source_in_llama_cpp(all_tried, server)
            findings = [labelled(finding, name) for finding in findings]
            return EngineComparison(_of_named(check, name), findings, wrong)
    message = (
        "The template was not checked in llama.cpp: the server runs another, and renders only its "
        "own. Start it with --jinja and this one as --chat-template-file. Any model will do."
    )
    finding = Finding("unchecked-engine", "warning", message, subject=LLAMA_CPP)
    check = EngineCheck(LLAMA_CPP, "not checked", None, "the server has another template")
    return EngineComparison(check, [finding], {})


def _is_served(source: str, served: str) -> bool:
    lines = normalise_newlines(source).rstrip("\n").split("\n")
    served_lines = normalise_newlines(served).rstrip("\n").split("\n")
    if len(lines) != len(served_lines):
        return False
    pairs = zip(lines, served_lines, strict=True)
    return all(ours == theirs or _LLAMA_CPP_PATCH in theirs for ours, theirs in pairs)


def _source_in_llama_cpp(
    all_tried: list[TriedConversation], server: LlamaCppServer
) -> EngineComparison:
    own = all_tried[0].template
    template = Template(own.source, special_tokens=server.template.special_tokens)
    program = template.program(tools=False)
    cases = []
    for conversation in engine_conversations(all_tried, LLAMA_CPP):
        given = conversation.request.get("chat_template_kwargs", {})
        variables = {**_LLAMA_CPP_VARIABLES, **own.special_tokens, **given}
        variables |= template.special_tokens  # Its model's, which it may have to take off.
        request = {**conversation.request, "chat_template_kwargs": variables}
        forms = [as_llama_cpp_converts(request, program), request]
        case = Comparable(conversation.title, request, forms)
        if conversation.kind == "spelling" and forms[0]["messages"] != request["messages"]:
            advice = "It may not have converted this form. If so, have the template take it"
            case = case._replace(advice=advice)
        cases.append(case)
    return compare(_LlamaCppJinja(server), template, cases, "warning")
