"""`workbench lint`: find the faults of templates on built-in conversations."""

from argparse import Namespace

from workbench.cli.output import UNUSABLE_INPUT, complain, emit, exit_code, write_json
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.parsing.formats.lint import Lint
from workbench.templates.template import Template
from workbench.tracing.lint import lint_report


def run(arguments: Namespace) -> int:
    if arguments.html and len(arguments.templates) > 1:
        raise WorkbenchError("--html shows one template. Lint one at a time.")
    locations = arguments.templates or [None]  # With only --url, the server's own.
    reports = []
    for location in locations:
        try:
            template = None if location is None else Template.load(location)
            reports.append(_report(template, arguments))
        except WorkbenchError as error:
            complain(str(error))  # The other templates are still linted.

    if not arguments.json:
        for lint in reports:
            emit(lint, arguments)
    elif reports:
        if arguments.html:
            reports[0].to_html(arguments.html)
        write_json(_as_one(reports))

    if len(reports) < len(locations):
        return UNUSABLE_INPUT
    return max(exit_code(lint.findings, is_strict=arguments.strict) for lint in reports)


def _report(template: Template | None, arguments: Namespace) -> Lint:
    if not (arguments.url or arguments.header or arguments.ca_file or arguments.timeout):
        return lint_report(template)
    from workbench.cli.connection import options_of  # Without a server, lint must start quickly.

    return lint_report(template, arguments.url, **options_of(arguments))


def _as_one(reports: list[Lint]) -> Json:
    """The reports as one JSON object, in which each finding names its template."""
    findings = []
    tables: Json = {"capabilities": {}, "shapes": {}, "engines": {}}
    for lint in reports:
        data = lint.to_dict()
        for name, by_template in tables.items():
            by_template[lint.template] = data[name]
        findings += [{**finding, "template": lint.template} for finding in data["findings"]]
    return {"findings": findings, **tables}
