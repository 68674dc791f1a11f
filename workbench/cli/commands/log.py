"""`workbench log`: follow an agent's run through a log, or through the history."""

from argparse import Namespace
from pathlib import Path

from workbench.agents.log import trace_log
from workbench.cli.output import emit, exit_code, write_lines
from workbench.cli.overwrites import protect
from workbench.cli.redaction import patterns_of
from workbench.core.errors import WorkbenchError
from workbench.server.history import data_folder
from workbench.tracing.log_sources import log_files
from workbench.views.terminal.logs import log_lines
from workbench.views.terminal.parts import finding_lines


def run(arguments: Namespace) -> int:
    source = _source(arguments)
    patterns = patterns_of(arguments)
    folder = Path(source).expanduser()
    if folder.is_dir():
        protect(arguments, log_files(folder), f"in the folder {source}")
    log = trace_log(
        source,
        arguments.model,
        template=arguments.template,
        protocol=arguments.protocol,
        prices=arguments.prices,
        trust_remote_code=arguments.trust_remote_code,
    )
    if patterns is not None:
        log = log.redacted(patterns)
    if arguments.step is None or arguments.json:
        return emit(log, arguments, is_strict=arguments.strict)
    lines = [*log_lines(log, arguments.step), *finding_lines(log.findings)]
    if arguments.html:
        log.to_html(arguments.html)
    write_lines(lines)
    return exit_code(log.findings, is_strict=arguments.strict)


def _source(arguments: Namespace) -> str:
    if arguments.history == (arguments.source is not None):
        raise WorkbenchError("Give either a log's file or folder, or --history.")
    if not arguments.history:
        return str(arguments.source)
    folder = data_folder() / "history"
    if not folder.is_dir() or not log_files(folder):
        raise WorkbenchError(
            f"The history in {folder} is empty. Start `workbench ui --upstream BASE_URL`, and "
            "point your agent at it."
        )
    return str(folder)
