"""`workbench format`: find how a model writes calls and reasoning, and what reads them."""

import json
from argparse import Namespace

import workbench as wb
from workbench.cli.output import emit, note, write_json
from workbench.core.errors import WorkbenchError
from workbench.core.write import write_atomically


def run(arguments: Namespace) -> int:
    template = wb.Template.load(arguments.template, trust_remote_code=arguments.trust_remote_code)
    found = wb.find_format(
        template, python=arguments.python, response_template=bool(arguments.response_template)
    )
    if found is None:
        return _report_none(template, arguments)
    if arguments.toml:
        write_atomically(arguments.toml, found.to_toml())
    if arguments.response_template and found.response_template is None:
        emit(found, arguments)
        raise WorkbenchError(f"No response_template was written. {found.response_template_note}")
    if arguments.response_template:
        text = json.dumps(found.response_template, indent=2, ensure_ascii=False)
        write_atomically(arguments.response_template, text + "\n")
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
    has_files = arguments.toml or arguments.response_template or arguments.html
    note(f"{message} Nothing was written." if has_files else message)
    return 0
