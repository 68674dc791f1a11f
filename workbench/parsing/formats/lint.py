"""A template's faults: those that rendering shows, and those that reading it back shows."""

from dataclasses import dataclass, replace

from workbench.core.errors import RenderLimitError
from workbench.core.finding import Finding, merge_findings
from workbench.core.record import Record
from workbench.core.values import private_copy
from workbench.parsing.formats.inference.examine import examine
from workbench.templates.capabilities import Capabilities
from workbench.templates.chat_code import NO_TEMPLATE
from workbench.templates.lint import rendering_faults
from workbench.templates.template import Template, TemplateLike, as_template


@dataclass(frozen=True)
class Lint(Record):
    """A template's name, findings and capabilities.

    `capabilities` is None for a template that can't render a plain chat, or is only code.
    """

    view = "Lint"

    template: str
    findings: list[Finding]
    capabilities: Capabilities | None


def report(template: Template) -> Lint:
    """The findings of `lint`, together with the template's capabilities."""
    findings = lint(template)
    if template.source == NO_TEMPLATE or any(finding.severity == "error" for finding in findings):
        return Lint(template.name, findings, None)
    return Lint(template.name, findings, template.capabilities)


def lint(template: TemplateLike) -> list[Finding]:
    """A template's faults, each with its line and a `request` that shows it.

    >>> import workbench as wb
    >>> source = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    >>> findings = wb.lint(source)
    >>> for finding in findings:
    ...     print(finding.severity, finding.code, finding.line, finding.blame)
    warning python-repr 1 template
    warning dropped-tools 1 template
    info empty-mask 1 None
    >>> wb.render(findings[0].request, source, adapt=False).text
    "<user>[{'type': 'text', 'text': 'Words of the user.'}]"

    Only a template that can't render a plain chat gives an error. Whether the rest matter depends
    on what you send.
    """
    template = as_template(template)
    findings = rendering_faults(template)
    can_render = all(finding.severity != "error" for finding in findings)
    if not can_render or template.sources.keys().isdisjoint(("default", "tool_use")):
        return findings
    try:
        unreadable = examine(template.program(tools=True)).findings
    except RenderLimitError as error:
        unreadable = [Finding.from_error(error, "template")]
    copies = [replace(finding, request=private_copy(finding.request)) for finding in unreadable]
    return merge_findings(findings, copies)
