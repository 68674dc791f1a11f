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
from workbench.core.text import differing_parts
from workbench.protocol.read import RequestLike, as_request
from workbench.templates.load import is_jinja, names_file
from workbench.templates.render import render
from workbench.templates.template import Template, as_template
from workbench.tokens.models import load_text_parts
from workbench.tokens.tokenize import tokenize

_WORD = re.compile(r"<[^<>\s]+>|\w+|.", re.DOTALL)
_MOST_PAIRS = 4_000_000  # Alignment is quadratic. A larger changed block is shown whole.


@dataclass(frozen=True)
class Side(Record):
    """Without a tokenizer, `pieces` are words, markers and single characters, and `ids` is None."""

    view = "Side"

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

    view = "Change"

    left: tuple[int, int]
    right: tuple[int, int]


@dataclass(frozen=True, repr=False)
class Diff(Record):
    view = "Diff"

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
        shared = model or next(
            (side for side in (left, right) if not _is_only_template(side)), None
        )
        sides = [
            _prompt_side(source, side, shared, adapt, trust_remote_code) for side in (left, right)
        ]
    first, second = sides
    return Diff(
        first, second, list(_changes(first.pieces, second.pieces)), first.text == second.text
    )


def _is_only_template(side: Any) -> bool:
    return (
        isinstance(side, Template)
        or is_jinja(side)
        or (isinstance(side, str | os.PathLike) and names_file(side))
    )


def _text_side(text: str, tokenizer: Any, trust: bool) -> Side:
    tokens = tokenize(text, tokenizer, trust_remote_code=trust)
    return Side(
        tokens.tokenizer,
        tokens.tokenizer,
        text,
        tokens.pieces,
        tokens.ids,
        tokens.lines,
        tokens.findings,
    )


def _prompt_side(request: RequestLike, side: Any, shared: Any, adapt: bool, trust: bool) -> Side:
    model, override = (shared, side) if _is_only_template(side) else (side, None)
    if model is None:
        prompt = render(as_request(request), as_template(side), adapt=adapt)
        words = list(_WORD.finditer(prompt.text))
        lines: list[int | None] = [prompt.span_at(word.start()).line for word in words]
        return Side(
            prompt.template_name,
            None,
            prompt.text,
            [word[0] for word in words],
            None,
            lines,
            prompt.findings,
        )
    template, vocabulary = load_text_parts(model, override, trust_remote_code=trust)
    prompt = render(request, template, adapt=adapt)
    tokens = tokenize(prompt, vocabulary)
    findings = prompt.findings + tokens.findings
    return Side(
        template.name,
        tokens.tokenizer,
        prompt.text,
        tokens.pieces,
        tokens.ids,
        tokens.lines,
        findings,
    )


def _changes(left: list[str], right: list[str]) -> Iterator[Change]:
    """Align whole lines first, and then the tokens within the lines that changed."""
    left_rows, right_rows = _rows(left), _rows(right)
    left_starts, right_starts = (
        [0, *accumulate(map(len, rows))] for rows in (left_rows, right_rows)
    )
    for rows in _align(left_rows, right_rows, large=True):
        left_start, left_end = (left_starts[row] for row in rows.left)
        right_start, right_end = (right_starts[row] for row in rows.right)
        for change in _align(left[left_start:left_end], right[right_start:right_end], large=False):
            yield _shifted(change, left_start, right_start)


def _shifted(change: Change, left: int, right: int) -> Change:
    return Change(
        (change.left[0] + left, change.left[1] + left),
        (change.right[0] + right, change.right[1] + right),
    )


def _rows(pieces: list[str]) -> list[tuple[str, ...]]:
    ends = [index + 1 for index, piece in enumerate(pieces[:-1]) if "\n" in piece]
    return [tuple(pieces[start:end]) for start, end in pairwise([0, *ends, len(pieces)])]


def _align(left: Sequence[Hashable], right: Sequence[Hashable], *, large: bool) -> Iterator[Change]:
    head, left, right = differing_parts(left, right)
    is_huge = len(left) * len(right) > _MOST_PAIRS
    if is_huge and not large:
        yield _shifted(Change((0, len(left)), (0, len(right))), head, head)
        return
    matcher = SequenceMatcher(None, left, right, autojunk=is_huge)
    for tag, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        if tag != "equal":
            yield _shifted(Change((left_start, left_end), (right_start, right_end)), head, head)
