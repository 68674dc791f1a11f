"""A template's report: what rendering it shows, here and in other engines, and reading it back."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from workbench.core.errors import RenderLimitError
from workbench.core.finding import Finding, merge_findings
from workbench.core.record import Record
from workbench.core.values import private_copy
from workbench.parsing.formats.inference.examine import examine
from workbench.templates.capabilities import Capabilities
from workbench.templates.chat_code import NO_TEMPLATE
from workbench.templates.engine.budget import SeriesBudget
from workbench.templates.lint import survey
from workbench.templates.portability.compare import EngineCheck
from workbench.templates.portability.engines import LlamaCppServer, in_llama_cpp, in_minijinjas
from workbench.templates.support import ShapeSupport
from workbench.templates.template import Template

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Lint(Record):
    """A template's name, findings and capabilities.

    `capabilities` is None for a template that can't render a plain chat, or is only code. `shapes`
    says what becomes of each shape of request, and `engines` how it fares in other Jinjas.
    """

    view = "Lint"

    template: str
    findings: list[Finding]
    capabilities: Capabilities | None
    shapes: list[ShapeSupport] = field(default_factory=list)
    engines: list[EngineCheck] = field(default_factory=list)

    def to_dataframe(self) -> "pd.DataFrame":
        """The table of capabilities: a row for each shape of request."""
        import pandas as pd

        return pd.DataFrame(self.to_dict()["shapes"])


def report(template: Template, llama_cpp: LlamaCppServer | None = None) -> Lint:
    """Lint a template. Only one that can't render a plain chat gives an error."""
    surveyed = survey(template)
    findings = surveyed.findings
    if template.source == NO_TEMPLATE or any(finding.severity == "error" for finding in findings):
        return Lint(template.name, findings, None)
    try:
        with SeriesBudget().spending():
            minijinja_checks, of_minijinja = in_minijinjas(surveyed)
            llama_cpp_check, of_llama_cpp, wrong = in_llama_cpp(surveyed, llama_cpp)
        unreadable = _unreadable_calls(template)
    except RenderLimitError as error:
        stopped = Finding.from_error(error, "template")
        return Lint(template.name, merge_findings(findings, [stopped]), None)
    has_choice = not template.sources.keys().isdisjoint(("default", "tool_use"))
    return Lint(
        template.name,
        merge_findings(findings, unreadable, of_minijinja, of_llama_cpp),
        template.capabilities if has_choice else None,
        surveyed.shapes(wrong),
        [*minijinja_checks, llama_cpp_check],
    )


def _unreadable_calls(template: Template) -> list[Finding]:
    if template.sources.keys().isdisjoint(("default", "tool_use")):
        return []
    findings = examine(template.program(tools=True)).findings
    return [replace(finding, request=private_copy(finding.request)) for finding in findings]
