"""`workbench lint`: find the faults of templates on built-in conversations."""

from argparse import Namespace

from workbench.cli.output import UNUSABLE_INPUT, complain, emit, exit_code, write_json
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.parsing.formats.lint import Lint, report
from workbench.templates.template import Template


def run(arguments: Namespace) -> int:
    if arguments.html and len(arguments.templates) > 1:
        raise WorkbenchError("--html shows one template. Lint one at a time.")
    reports = []
    for location in arguments.templates:
        try:
            reports.append(report(Template.load(location)))
        except WorkbenchError as error:
            complain(str(error))  # The other templates are still linted.

    if not arguments.json:
        for lint in reports:
            emit(lint, arguments)
    elif reports:
        if arguments.html:
            reports[0].to_html(arguments.html)
        write_json(_as_one(reports))

    if len(reports) < len(arguments.templates):
        return UNUSABLE_INPUT
    return max(exit_code(lint.findings, is_strict=arguments.strict) for lint in reports)


def _as_one(reports: list[Lint]) -> Json:
    """The reports as one JSON object, in which each finding names its template."""
    findings = []
    capabilities = {}
    for lint in reports:
        capabilities[lint.template] = lint.to_dict()["capabilities"]
        for finding in lint.findings:
            findings.append({**finding.to_dict(), "template": lint.template})
    return {"findings": findings, "capabilities": capabilities}
