"""What a worker does with a batch of rows."""

import os
import pickle
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from workbench.auditing.shapes import Chat, RawOutput, shape_of
from workbench.core.errors import RenderError, WorkbenchError
from workbench.core.finding import Finding
from workbench.parsing.format import Format
from workbench.parsing.parsing import parse
from workbench.protocol.reading import as_request
from workbench.protocol.request import ChatRequest
from workbench.templates.checks import ROW_CHECKS
from workbench.templates.rendering import Job
from workbench.templates.template import Template
from workbench.tokens.tokenizing import Tokenization
from workbench.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class Setup:
    template: Template
    vocabulary: Vocabulary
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
            found = parse([shape.text], setup.format, thinking=setup.thinking, tools=shape.tools).findings
            return Checked(line, "output", None, None, [each for each in found if each.code != "detected-format"])
        return _check_chat(setup, line, shape)
    except RenderError as error:
        finding = Finding("render-error", "error", str(error), line=error.line, path=error.path)
        return Checked(line, "chat", None, None, [finding])
    except WorkbenchError as error:
        finding = Finding("unreadable-row", "error", str(error), "request", path=error.path)
        return Checked(line, "unreadable", None, None, [finding])


def _check_chat(setup: Setup, line: int, chat: Chat) -> Checked:
    request = as_request(chat.request)
    job = Job(request, setup.template, adapt=not chat.is_training, checks=ROW_CHECKS)
    prompt = job.prompt()
    tokens = Tokenization(prompt.text, *setup.vocabulary.encode(prompt.text), setup.vocabulary, prompt)
    findings = {each.code: each for each in reversed([*job.findings, *tokens.findings]) if each.severity != "info"}
    mask = tokens.assistant_mask
    if chat.is_training:
        is_explained = "dropped-message" in findings or "unknown-role" in findings
        for finding in _training(request, mask, setup.max_length, is_explained=is_explained):
            findings.setdefault(finding.code, finding)
    else:
        findings = {code: each for code, each in findings.items() if code not in ("empty-mask", "stop-token-untrained")}
    return Checked(
        line, "chat", len(mask), sum(mask[: setup.max_length]) if chat.is_training else None, list(findings.values())
    )


def _training(
    request: ChatRequest, mask: list[int], max_length: int | None, *, is_explained: bool
) -> Iterator[Finding]:
    roles = [message["role"] for message in request.messages]
    if "assistant" not in roles and not is_explained:
        yield Finding(
            "empty-mask", "warning", "The row has no assistant turn, so it trains nothing. Add one.", "tokens"
        )
    elif max_length is not None and (lost := sum(mask[max_length:])):
        cut = f"Cutting {len(mask):,} tokens to {max_length:,} loses {lost:,} of the {sum(mask):,} trained ones"
        yield Finding(
            "truncated-answer", "warning", f"{cut}. Raise the length, or drop the row.", "tokens", token=max_length
        )
