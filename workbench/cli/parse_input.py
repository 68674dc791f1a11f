"""What `workbench parse` is given: an output, and the format in which to read it."""

from __future__ import annotations

import json
from argparse import Namespace
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import workbench as wb
from workbench.cli.output import note
from workbench.core.errors import WorkbenchError
from workbench.core.files import display_name, read_text
from workbench.core.values import Json
from workbench.parsing.formats.load import load_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.output import Output, read_output
from workbench.parsing.recorder import Parse

if TYPE_CHECKING:
    from workbench.parsing.formats.find import FoundFormat


class ParseInput(NamedTuple):
    """An output and its setting. Without a format, it is detected from the output."""

    output: Output
    format: Format | None
    thinking: bool | None
    tools: list[Json] | None


def parse_input(arguments: Namespace, tools: list[Json] | None, tokenizer: object) -> ParseInput:
    """The input. Flags count first, then what a saved parse carries, then the model's template."""
    if arguments.format and arguments.template:
        raise WorkbenchError("--format and --template both give the format. Give one.")
    spec = load_format(arguments.format) if arguments.format else None
    text = read_text(arguments.output)
    given = None if arguments.text else _saved(text, display_name(arguments.output))
    if given is None:
        output, how_read = read_output(text, as_text=arguments.text)
        if how_read:
            note(f"{how_read} To read it as plain text, add --text.")
        given = ParseInput(output, None, None, None)
    thinking = given.thinking if arguments.thinking is None else arguments.thinking
    given = ParseInput(given.output, spec or given.format, thinking, tools or given.tools)
    if arguments.template:
        return _with_template(given, arguments, tokenizer)
    if given.format is None and arguments.tokenizer:
        return _with_model(given, arguments, tokenizer)
    return given


def _saved(text: str, name: str) -> ParseInput | None:
    """The chunks and the setting of a parse or a trace that was saved as JSON."""
    if '"diagram"' not in text and '"schema_version"' not in text:
        return None
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):
        return None
    tools = None
    if isinstance(data, dict) and data.get("kind") == "trace":
        trace = wb.Trace.from_saved(data, name)
        if trace.parse is None:
            raise WorkbenchError(f"{name} is a trace without an output, so there is none to parse.")
        parse = trace.parse
        tools = trace.request.tools
    else:
        try:
            parse = Parse.from_dict(data)
            tools = json.loads(parse.tools_json or "null")
        except (ValueError, RecursionError):
            return None
    note("Replaying a saved parse. To read the file as plain text, add --text.")
    chunks = [step.text for step in parse.steps[:-1]]
    return ParseInput(chunks, load_format(parse), parse.thinking, tools)


def _with_template(given: ParseInput, arguments: Namespace, tokenizer: object) -> ParseInput:
    template = wb.Template.load(arguments.template, trust_remote_code=arguments.trust_remote_code)
    found = wb.find_format(template)
    if found is None:
        note(f"{template.name} writes neither calls nor reasoning, so the format is detected.")
        return given._replace(format=None)
    for finding in found.findings:
        if finding.severity == "error":
            raise WorkbenchError(f"{template.name}, line {finding.line}: {finding.message}")
    return _with_found(given, found, tokenizer)


def _with_model(given: ParseInput, arguments: Namespace, tokenizer: object) -> ParseInput:
    """Use the model's format, unless detection finds calls or reasoning that it does not."""
    found = None
    with suppress(WorkbenchError):  # A tokenizer need not have a template, or a sound one.
        found = wb.find_format(arguments.tokenizer, trust_remote_code=arguments.trust_remote_code)
    if found is None:
        return given
    own = _with_found(given, found, tokenizer)
    by_model = _parsed(own, tokenizer).message
    detected = _parsed(given, tokenizer).message
    finds_more = detected.tool_calls or (detected.reasoning and not by_model.reasoning)
    if finds_more and not by_model.tool_calls:
        note(f"The model's format, {found.name}, does not fit this output, so one is detected.")
        return given
    return own


def _with_found(given: ParseInput, found: FoundFormat, tokenizer: object) -> ParseInput:
    """The input in a template's format, and in reasoning if its prompt has opened that."""
    given = given._replace(format=load_format(found))
    if given.thinking is None and found.opens_reasoning:
        parse = wb.parse(given.output, found, tokenizer=tokenizer)
        if parse.thinking:
            note("The template's prompt opens reasoning, so the output is read as starting in it.")
            return given._replace(thinking=True)
        for finding in parse.findings:
            if finding.code == "detected-format":
                note(finding.message)
    return given


def _parsed(given: ParseInput, tokenizer: object) -> Parse:
    return wb.parse(
        given.output, given.format, thinking=given.thinking, tools=given.tools, tokenizer=tokenizer
    )
