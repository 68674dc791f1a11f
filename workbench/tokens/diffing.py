"""Two templates, models or tokenizers on one input, aligned by token."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import Any

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.text import common_prefix
from workbench.protocol.reading import RequestLike, as_request
from workbench.templates.loading import names_file
from workbench.templates.rendering import render
from workbench.templates.template import Template, as_template
from workbench.tokens.models import load_text_parts
from workbench.tokens.tokenizing import tokenize

_WORD = re.compile(r"<[^<>\s]+>|\w+|.", re.DOTALL)
_MOST_PAIRS = 4_000_000  # Alignment is quadratic. A larger changed block is shown whole.
Range = tuple[int, int, int, int]


@dataclass(frozen=True)
class Side(Record):
    """Without a tokenizer, `pieces` are words, markers and single characters, and `ids` is None."""

    name: str
    tokenizer: str | None
    text: str
    pieces: list[str]
    ids: list[int] | None
    lines: list[int | None]
    findings: list[Finding]


@dataclass(frozen=True)
class Change(Record):
    """The pieces `left[0]:left[1]` stand where the other side has `right[0]:right[1]`."""

    left: tuple[int, int]
    right: tuple[int, int]


@dataclass(frozen=True, repr=False)
class Diff(Record):
    left: Side
    right: Side
    changes: list[Change]
    same_text: bool

    def __repr__(self) -> str:
        return f"Diff({self.left.name!r}, {self.right.name!r}, {len(self.changes)} changes)"


def diff(
    source: RequestLike | str,
    left: Any,
    right: Any,
    *,
    model: Any = None,
    adapt: bool = True,
    trust_remote_code: bool = False,
) -> Diff:
    """Compare two templates or models on a request, or two tokenizers on plain text.

    A side that is only a template takes its tokenizer and special tokens from `model`, else from the other side.
    """
    if isinstance(source, str):
        sides = [_text_side(source, tokenizer, trust_remote_code) for tokenizer in (left, right)]
    else:
        shared = model or next((side for side in (left, right) if not _is_only_template(side)), None)
        sides = [_prompt_side(source, side, shared, adapt, trust_remote_code) for side in (left, right)]
    first, second = sides
    changes = [Change((a, b), (c, d)) for a, b, c, d in _changes(first.pieces, second.pieces)]
    return Diff(first, second, changes, first.text == second.text)


def _is_only_template(side: Any) -> bool:
    if isinstance(side, str) and ("{{" in side or "{%" in side):
        return True
    return isinstance(side, Template) or (isinstance(side, str | os.PathLike) and names_file(side))


def _text_side(text: str, tokenizer: Any, trust: bool) -> Side:
    tokens = tokenize(text, tokenizer, trust_remote_code=trust)
    return Side(tokens.tokenizer, tokens.tokenizer, text, tokens.pieces, tokens.ids, tokens.lines, tokens.findings)


def _prompt_side(request: RequestLike, side: Any, shared: Any, adapt: bool, trust: bool) -> Side:
    model, override = (shared, side) if _is_only_template(side) else (side, None)
    if model is None:
        prompt = render(as_request(request), as_template(side), adapt=adapt)
        words = list(_WORD.finditer(prompt.text))
        lines: list[int | None] = [prompt.span_at(word.start()).line for word in words]
        return Side(prompt.template_name, None, prompt.text, [word[0] for word in words], None, lines, prompt.findings)
    template, vocabulary = load_text_parts(model, override, trust_remote_code=trust)
    prompt = render(request, template, adapt=adapt)
    tokens = tokenize(prompt, vocabulary)
    findings = prompt.findings + tokens.findings
    return Side(template.name, tokens.tokenizer, prompt.text, tokens.pieces, tokens.ids, tokens.lines, findings)


def _changes(left: list[str], right: list[str]) -> Iterator[Range]:
    """Align whole lines first, and then the tokens within the lines that changed."""
    rows = [_rows(side) for side in (left, right)]
    starts = [[0, *accumulate(map(len, side))] for side in rows]
    for a, b, c, d in _align(rows[0], rows[1], large=True):
        at, other = starts[0][a], starts[1][c]
        for e, f, g, h in _align(left[at : starts[0][b]], right[other : starts[1][d]], large=False):
            yield at + e, at + f, other + g, other + h


def _rows(pieces: list[str]) -> list[tuple[str, ...]]:
    ends = [index + 1 for index, piece in enumerate(pieces[:-1]) if "\n" in piece]
    return [tuple(pieces[start:end]) for start, end in pairwise([0, *ends, len(pieces)])]


def _align(left: Sequence[Hashable], right: Sequence[Hashable], *, large: bool) -> Iterator[Range]:
    head = common_prefix(left, right)
    tail = common_prefix(left[head:][::-1], right[head:][::-1])
    a, b = left[head : len(left) - tail], right[head : len(right) - tail]
    is_huge = len(a) * len(b) > _MOST_PAIRS
    if is_huge and not large:
        yield head, head + len(a), head, head + len(b)
        return
    for tag, i, j, k, m in SequenceMatcher(None, a, b, autojunk=is_huge).get_opcodes():
        if tag != "equal":
            yield head + i, head + j, head + k, head + m
