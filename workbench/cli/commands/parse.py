"""`workbench parse`: step through a model's output, or put a parser on trial."""

from __future__ import annotations

from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, TypedDict

import workbench as wb
from workbench.cli.output import emit, note
from workbench.cli.parse_input import parse_input
from workbench.core.errors import WorkbenchError
from workbench.core.files import display_name, read_json, read_text
from workbench.core.finding import worst_first
from workbench.core.progress import progress_bar
from workbench.core.values import Json
from workbench.core.write import write_atomically
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Output, in_pieces
from workbench.protocol.logs.single import logged_bodies
from workbench.protocol.read import as_request

if TYPE_CHECKING:
    from workbench.parsing.replay.check import ReplayCheck
    from workbench.tokens.vocabulary import Vocabulary


class _Context(TypedDict):
    """What every parser is told beside the output."""

    thinking: bool | None
    tools: list[Json] | None
    tokenizer: Vocabulary | None


def run(arguments: Namespace) -> int:
    tokenizer = _tokenizer(arguments)
    output, spec, thinking, tools = parse_input(arguments, _tools(arguments.tools), tokenizer)
    context = _Context(thinking=thinking, tools=tools, tokenizer=tokenizer)

    is_checking = arguments.check or arguments.export_test
    served = read_text(arguments.served) if arguments.served else None
    if arguments.parser and not is_checking:
        if served is not None:
            raise WorkbenchError("--served and --parser each compare two parses. Give one of them.")
        comparison = wb.compare_parser(
            output, spec, parser=arguments.parser, python=arguments.python, **context
        )
        return emit(comparison, arguments)
    parsed = wb.parse(in_pieces(output, spec, thinking), spec, served=served, **context)
    if not is_checking:
        return emit(parsed, arguments)
    check = _checked(output, spec, context, arguments)
    findings = worst_first([*check.findings, *parsed.findings])
    return emit(replace(check, findings=findings), arguments)


def _checked(
    output: Output, spec: Format | None, context: _Context, arguments: Namespace
) -> ReplayCheck:
    """The replay check. What it finds is written as a test if `--export-test` asks."""
    with progress_bar("Replaying") as progress:
        check = wb.check_parser(
            output,
            spec,
            parser=arguments.parser,
            python=arguments.python,
            seconds=arguments.seconds,
            progress=lambda runs: progress(runs, None),
            **context,
        )
    if arguments.export_test and check.counterexamples:
        write_atomically(arguments.export_test, check.to_pytest())
    elif arguments.export_test:
        note("The check found no difference, so no test was written.")
    return check


def _tools(path: str | None) -> list[Json] | None:
    """The tools in a file that holds a list of them, one of them, a request or a log's record."""
    if path is None:
        return None
    content = read_json(path)
    logged = logged_bodies(content, display_name(path))
    if logged:
        return as_request(logged[0]).tools
    if isinstance(content, dict):
        content = content.get("tools", [content])
    tools: list[Json] = content  # The parser checks them.
    return tools


def _tokenizer(arguments: Namespace) -> Vocabulary | None:
    if not arguments.tokenizer:
        return None
    from workbench.tokens.load import as_vocabulary

    return as_vocabulary(arguments.tokenizer, trust_remote_code=arguments.trust_remote_code)
