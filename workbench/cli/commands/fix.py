"""`workbench fix`: mend a template, and show the edits with their proof."""

import shlex
from argparse import Namespace
from pathlib import Path

import workbench as wb
from workbench.cli.output import exit_code, write_json, write_lines
from workbench.cli.overwrites import check_outputs
from workbench.core.errors import WorkbenchError
from workbench.core.gguf import is_gguf
from workbench.templates.repair.saving import write_files
from workbench.views.terminal import describe
from workbench.views.terminal.fixes import saving_lines


def run(arguments: Namespace) -> int:
    if arguments.template == arguments.requests == "-":
        raise WorkbenchError("Only one of TEMPLATE and --requests can be standard input.")
    template = wb.Template.load(arguments.template)
    if arguments.model:
        template = template.on_model(arguments.model)
    only = [word.strip() for words in arguments.only for word in words.split(",")]
    fix = wb.fix(template, only or None, requests=arguments.requests, pretty=arguments.pretty)

    files = fix.files(arguments.output) if arguments.output else {}
    _protect_inputs(arguments, list(files))
    write_files(files)
    written = list(map(str, files))
    command = _server_command(arguments.template, written)
    if arguments.html:
        fix.to_html(arguments.html)
    if arguments.json:
        write_json({**fix.to_dict(), "written": written, "server_command": command})
    else:
        write_lines([*describe(fix), *saving_lines(fix, written, command)])
    return exit_code(fix.left, is_strict=arguments.strict)


def _protect_inputs(arguments: Namespace, paths: list[Path]) -> None:
    """Check the files that lie beside `--output` as `main` has checked that one."""
    for path in paths:
        if path.parent.is_dir():
            check_outputs(Namespace(**{**vars(arguments), "output": str(path)}))


def _server_command(location: str, written: list[str]) -> str | None:
    """How to serve a GGUF file with the template that was written, since it keeps its own."""
    if not written or not is_gguf(Path(location).expanduser()):
        return None
    return shlex.join(
        ["llama-server", "-m", location, "--jinja", "--chat-template-file", written[0]]
    )
