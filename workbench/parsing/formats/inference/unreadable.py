"""The findings for calls that a template writes so that they can't be read back."""

import json
import re
from collections.abc import Iterator

from workbench.core.finding import Finding
from workbench.core.text import listing, quote
from workbench.core.values import Json, private_copy
from workbench.parsing.formats.inference.proof import ONE_CALL, ProofPart, Trials, read
from workbench.parsing.formats.inference.samples import Sample
from workbench.parsing.formats.spec import Format
from workbench.protocol.response import Message

_SHOWN_CHARS = 240
_SHOWN_REST_CHARS = 24
_JSON_START = re.compile(r'(\[\s*)?\{\s*"')


def unreadable_calls(
    spec: Format | None, trials: Trials, proof: list[ProofPart]
) -> Iterator[Finding]:
    """One finding for each line at which the round trip fails, on the first part that shows it."""
    failed = [part.name for part in proof if part.status == "failed"]
    if ONE_CALL in failed or spec is None:
        if ONE_CALL in trials.samples:
            yield _no_format(trials.samples[ONE_CALL])
        return
    if not failed:
        yield from _broken_json(trials)
    names_by_line: dict[int, list[str]] = {}
    for name in failed:
        sample = trials.samples[name]
        if sample.message.tool_calls:
            line = _line(sample, _first_lost_path(sample.message, read(spec, sample).message))
            names_by_line.setdefault(line, []).append(name)
    for line, names in names_by_line.items():
        yield _misread(spec, trials.samples[names[0]], names, line)


def _broken_json(trials: Trials) -> Iterator[Finding]:
    """The finding for the first simple call that begins as JSON and is none."""
    for name in (ONE_CALL, "several arguments", "several calls"):
        sample = trials.samples.get(name)
        start = _JSON_START.search(sample.text) if sample else None
        if sample is None or start is None:
            continue
        try:
            json.JSONDecoder().raw_decode(sample.text, start.start())
        except json.JSONDecodeError as error:
            message = (
                f"With {name}, the template writes {quote(sample.text, _SHOWN_CHARS)}, which "
                f"begins as JSON and is none: {error.msg.removesuffix(' at').lower()} at "
                f"{quote(sample.text[error.pos :], _SHOWN_REST_CHARS)}. We forgive more than "
                "servers do, so mend this before you rely on their flags."
            )
            yield Finding(
                "unreadable-call",
                "warning",
                message,
                line=_line(sample, ".arguments"),
                request=private_copy(sample.request),
                blame="template",
            )
            return


def _no_format(sample: Sample) -> Finding:
    message = (
        f"The template writes a call as {quote(sample.text, _SHOWN_CHARS)}, and no syntax was "
        "found that reads it back. If it does hold the name and the arguments, write a format."
    )
    line = _line(sample, "tool_calls")
    return Finding(
        "unreadable-call", "warning", message, line=line, request=private_copy(sample.request)
    )


def _misread(spec: Format, sample: Sample, names: list[str], line: int) -> Finding:
    got = read(spec, sample).message
    calls = ", ".join(f"{call.function.name} {call.function.arguments}" for call in got.tool_calls)
    outcome = quote(calls, _SHOWN_CHARS) if calls else "no call"
    if (got.content or "").strip() != (sample.message.content or ""):
        outcome += f" and the content {quote(got.content or '')}"
    message = (
        f"With {names[0]}, the template writes {quote(sample.text, _SHOWN_CHARS)}, which reads "
        f"back as {outcome}."
    )
    if len(names) > 1:
        message += f" The same goes for {listing(names[1:])}."
    # JSON and Python say how to write any value, so there the fault can't be the reader's.
    calls_syntax = spec.syntax and spec.syntax.calls
    is_standard = bool(calls_syntax and calls_syntax.style in ("json", "python"))
    is_at_fault = is_standard and _first_lost_path(sample.message, got).startswith(".arguments")
    if is_at_fault:
        message += " Write each value with `| tojson`, and a comma between arguments."
    return Finding(
        "unreadable-call",
        "warning",
        message,
        line=line,
        request=private_copy(sample.request),
        blame="template" if is_at_fault else None,
    )


def _first_lost_path(wanted: Message, got: Message) -> str:
    """A part of the path of the first field that did not come back."""
    if (got.content or "").strip() != (wanted.content or "") and wanted.content:
        return ".content"
    for index, call in enumerate(wanted.tool_calls):
        if index >= len(got.tool_calls):
            return f"tool_calls[{index}]"
        function = got.tool_calls[index].function
        if function.name != call.function.name:
            return f"tool_calls[{index}].function.name"
        arguments = _decoded(function.arguments)
        for key, value in json.loads(call.function.arguments).items():
            if arguments.get(key) != value:
                return f".arguments.{key}"
    return "tool_calls"


def _decoded(arguments: str) -> Json:
    try:
        value = json.loads(arguments)
    except ValueError:
        return {}
    return value if isinstance(value, dict) else {}


def _line(sample: Sample, path_part: str) -> int:
    """The line that wrote a field, or else the arguments, or else anything of the call."""
    for part in (path_part, ".arguments", "tool_calls", ""):
        for span in sample.spans:
            if part in (span.path or ""):
                return span.line
    return 1
