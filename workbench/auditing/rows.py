"""What a worker does with a batch of rows."""

import os
import pickle
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.auditing.shapes import ChatRow, RawOutput, shape_of
from workbench.core.errors import RenderError, WorkbenchError
from workbench.core.finding import Finding, Severity
from workbench.core.text import quote
from workbench.generation.assets import ModelAssets
from workbench.parsing.arguments import schema_problem
from workbench.parsing.formats.spec import Format
from workbench.parsing.parse import parse
from workbench.protocol.request import ChatRequest
from workbench.templates.adapt import decode_arguments
from workbench.templates.template import Template
from workbench.tracing.run import prepare

_ABOUT_TRAINING = ("empty-mask", "stop-token-untrained")


@dataclass(frozen=True)
class Setup:
    template: Template
    assets: ModelAssets
    format: Format | None
    thinking: bool | None
    max_length: int | None

    def packed(self) -> bytes:
        """It travels with every batch, so that any executor works, and a worker that is replaced needs nothing."""
        return zlib.compress(pickle.dumps(self), 1)


class Checked(NamedTuple):
    """`tokens` is None for a row that gave no prompt."""

    line: int
    kind: str
    tokens: int | None
    trained: int | None
    findings: list[Finding]


@lru_cache(maxsize=1)
def _unpacked(packed: bytes) -> Setup:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")
    setup: Setup = pickle.loads(zlib.decompress(packed))  # Made by `packed`, in this run.
    return setup


def check_batch(packed: bytes, rows: list[tuple[int, Any]]) -> list[Checked]:
    setup = _unpacked(packed)
    return [check_row(setup, line, row) for line, row in rows]


def check_row(setup: Setup, line: int, row: Any) -> Checked:
    try:
        shape = shape_of(row)
        if isinstance(shape, RawOutput):
            return _check_output(setup, line, shape)
        return _check_chat(setup, line, shape)
    except RenderError as error:
        finding = Finding("render-error", "error", str(error), line=error.line, path=error.path)
        return Checked(line, "chat", None, None, [finding])
    except WorkbenchError as error:
        finding = Finding("unreadable-row", "error", str(error), "request", path=error.path)
        return Checked(line, "unreadable", None, None, [finding])


def _check_output(setup: Setup, line: int, output: RawOutput) -> Checked:
    found = parse([output.text], setup.format, thinking=setup.thinking, tools=output.tools).findings
    findings = [each for each in found if each.code != "detected-format"]
    if output.may_be_example:
        text = (
            "The row was parsed as a model's raw output, so no template, mask or length check ran. If it is a "
            "training example, give it as messages, or as prompt and completion."
        )
        findings.append(Finding("read-as-output", _unchecked_length(setup), text, "request"))
    return Checked(line, "output", None, None, findings)


def _unchecked_length(setup: Setup) -> Severity:
    """A row that can't be measured must not pass for one that fits."""
    return "info" if setup.max_length is None else "warning"


def _check_chat(setup: Setup, line: int, chat: ChatRow) -> Checked:
    prepared = prepare(
        chat.request,
        setup.assets,
        purpose="audit",
        template=setup.template,
        adapt=not chat.is_training,
    )
    if prepared.error:
        raise prepared.error
    assert prepared.tokens is not None
    request = prepared.request
    mask, findings = prepared.tokens.assistant_mask, dict[str, Finding]()
    for finding in prepared.findings:
        if finding.code == "uncounted-media":
            findings[finding.code] = replace(finding, severity=_unchecked_length(setup))
        elif finding.severity != "info" and (
            chat.is_training or finding.code not in _ABOUT_TRAINING
        ):
            findings.setdefault(finding.code, finding)
    if not chat.is_training:
        return Checked(line, "chat", len(mask), None, list(findings.values()))
    is_explained = not findings.keys().isdisjoint(
        ("dropped-message", "dropped-field", "unknown-role")
    )
    for finding in (
        *(() if is_explained else _no_answer(request)),
        *_cut(mask, setup.max_length),
        *_calls(request),
    ):
        findings.setdefault(finding.code, finding)
    return Checked(line, "chat", len(mask), sum(mask[: setup.max_length]), list(findings.values()))


def _no_answer(request: ChatRequest) -> Iterator[Finding]:
    answers = {
        at: message for at, message in enumerate(request.messages) if message["role"] == "assistant"
    }
    if not answers:
        text = "The row has no assistant turn, so it trains nothing. Add one."
        yield Finding("empty-mask", "warning", text, "tokens")
    for index, message in answers.items():
        said = (
            value.strip() if isinstance(value, str) else value
            for key, value in message.items()
            if key != "role"
        )
        if not any(said):
            text = f"messages[{index}] is empty, so it teaches the model to say nothing. Fill it, or drop the row."
            yield Finding("empty-answer", "warning", text, "request", path=f"messages[{index}]")


def _cut(mask: list[int], max_length: int | None) -> Iterator[Finding]:
    if max_length is not None and (lost := sum(mask[max_length:])):
        cut = f"Cutting {len(mask):,} tokens to {max_length:,} loses {lost:,} of the {sum(mask):,} trained ones"
        text = f"{cut}. Raise the length, or drop the row."
        yield Finding("truncated-answer", "warning", text, "tokens", token=max_length)


def _calls(request: ChatRequest) -> Iterator[Finding]:
    """Calls that don't fit the row's own tools. The template checks report arguments that are no object."""
    schemas = request.tool_schemas
    for index, message in enumerate(request.messages if schemas else ()):
        for position, call in enumerate(message.get("tool_calls") or ()):
            function, path = call.get("function", call), f"messages[{index}].tool_calls[{position}]"
            arguments = function.get("arguments")
            if isinstance(
                arguments, dict
            ):  # Parquet gives every row each key that any row has, as null.
                arguments = {key: value for key, value in arguments.items() if value is not None}
            else:
                arguments = decode_arguments(str(arguments or ""))
            if function["name"] not in schemas:
                text = f"{path} calls {quote(function['name'])}, which is not among the row's tools. Add it."
                yield Finding("unknown-tool", "warning", text, "request", path=path)
            elif arguments is not None and (
                problem := schema_problem(arguments, schemas[function["name"]])
            ):
                text = f"The arguments of {path} {problem}. Repair the call."
                yield Finding("invalid-arguments", "warning", text, "request", path=path)
