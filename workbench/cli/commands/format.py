"""`workbench format`: find how a model writes calls and reasoning, and what reads them."""

from argparse import Namespace

import workbench as wb
from workbench.cli.output import emit, note, write_json
from workbench.core.errors import WorkbenchError
from workbench.core.write import write_atomically


def run(arguments: Namespace) -> int:
    template = wb.Template.load(arguments.template, trust_remote_code=arguments.trust_remote_code)
    found = wb.find_format(template)
    if found is None:
        return _report_none(template, arguments)
    if arguments.toml:
        write_atomically(arguments.toml, found.to_toml())
    return emit(found, arguments)


def _report_none(template: wb.Template, arguments: Namespace) -> int:
    errors = [finding for finding in wb.lint(template) if finding.severity == "error"]
    if errors:
        raise WorkbenchError(f"{template.name} can't be used: {errors[0].message}")
    message = f"{template.name} writes neither calls nor reasoning, so it needs no parser."
    if template.capabilities.tools:
        message = (
            f"{template.name} lists tools but writes no calls, so it can't show their format. "
            "Give one of the model's outputs to `workbench parse`."
        )
    if arguments.json:
        write_json(None)
    note(f"{message} Nothing was written." if arguments.toml or arguments.html else message)
    return 0
