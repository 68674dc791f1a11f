"""The comparison of two templates, models or tokenizers on one input, token by token."""

import os
import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import TypeGuard

from workbench.core.errors import RequestError
from workbench.core.finding import Finding, merge_findings
from workbench.core.record import Record
from workbench.core.text import differing_parts
from workbench.protocol.read import RequestLike
from workbench.templates.load import is_jinja, names_file
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template, TemplateLike, as_template
from workbench.tokens.models import load_text_parts
from workbench.tokens.tokenize import Tokens, tokenize
from workbench.tokens.vocabulary import Vocabulary

_WORD = re.compile(r"<[^<>\s]+>|\w+|.", re.DOTALL)
_MOST_PAIRS = 4_000_000  # Alignment is quadratic. A larger changed block is shown whole.


@dataclass(frozen=True)
class Side(Record):
    """One side of a diff, cut into `pieces`, with the template line that wrote each.

    Without a tokenizer, the pieces are words, markers and single characters, and `ids` is None.
    """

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
    """One difference: the pieces `left[0]:left[1]` stand in place of `right[0]:right[1]`."""

    view = "Change"

    left: tuple[int, int]
    right: tuple[int, int]


@dataclass(frozen=True, repr=False)
class Diff(Record):
    """Two sides and their differences. With `same_text`, only their tokens can differ."""

    view = "Diff"

    left: Side
    right: Side
    changes: list[Change]
    same_text: bool

    def __repr__(self) -> str:
        return f"Diff({self.left.name!r}, {self.right.name!r}, {len(self.changes)} changes)"


def diff(
    source: RequestLike | str,
    left: object,
    right: object,
    *,
    model: object = None,
    adapt: bool = True,
    protocol: str | None = None,
    trust_remote_code: bool = False,
) -> Diff:
    """Compare two templates or models on a request, or two tokenizers on plain text.

    >>> import workbench as wb
    >>> chat = [{"role": "user", "content": "Hi"}]
    >>> old = "User: {{ messages[0].content }}"
    >>> new = "Human: {{ messages[0].content }}"
    >>> result = wb.diff(chat, old, new, model="HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> result.left.pieces, result.right.pieces
    (['User', ':', ' Hi'], ['Human', ':', ' Hi'])
    >>> result.changes
    [Change(left=(0, 1), right=(0, 1))]

    A side that is only a template takes its tokenizer and special tokens from `model`, or else
    from the other side. `protocol` names the request's protocol. If the request is converted, each
    side's findings say so.
    """
    sides = []
    if isinstance(source, str):
        if protocol is not None:
            raise RequestError("Plain text has no protocol. Give a request, or leave it out.")
        for tokenizer in (left, right):
            tokens = tokenize(source, tokenizer, trust_remote_code=trust_remote_code)
            sides.append(_side_of_tokens(tokens.tokenizer, tokens, tokens.findings))
    else:
        shared_model = model or _first_model(left, right)
        for given in (left, right):
            template, vocabulary = _parts_of(given, shared_model, trust_remote_code)
            prompt = render(source, template, adapt=adapt, protocol=protocol)
            sides.append(_side_of_prompt(prompt, vocabulary))
    left_side, right_side = sides
    changes = list(_changes(left_side.pieces, right_side.pieces))
    return Diff(left_side, right_side, changes, same_text=left_side.text == right_side.text)


def _is_only_template(side: object) -> TypeGuard[TemplateLike]:
    if isinstance(side, Template) or is_jinja(side):
        return True
    return isinstance(side, str | os.PathLike) and names_file(side)


def _first_model(*sides: object) -> object:
    """The first side that has a tokenizer, or None."""
    return next((side for side in sides if not _is_only_template(side)), None)


def _parts_of(
    side: object, shared_model: object, trust_remote_code: bool
) -> tuple[Template, Vocabulary | None]:
    """A side's template, and its own or the shared vocabulary if there is one."""
    if not _is_only_template(side):
        return load_text_parts(side, trust_remote_code=trust_remote_code)
    if shared_model is None:
        return as_template(side), None
    return load_text_parts(shared_model, side, trust_remote_code=trust_remote_code)


def _side_of_prompt(prompt: Prompt, vocabulary: Vocabulary | None) -> Side:
    if vocabulary is not None:
        tokens = tokenize(prompt, vocabulary)
        findings = merge_findings(prompt.findings, tokens.findings)
        return _side_of_tokens(prompt.template_name, tokens, findings)
    words = list(_WORD.finditer(prompt.text))
    return Side(
        name=prompt.template_name,
        tokenizer=None,
        text=prompt.text,
        pieces=[word[0] for word in words],
        ids=None,
        lines=[prompt.span_at(word.start()).line for word in words],
        findings=prompt.findings,
    )


def _side_of_tokens(name: str, tokens: Tokens, findings: list[Finding]) -> Side:
    return Side(
        name=name,
        tokenizer=tokens.tokenizer,
        text=tokens.text,
        pieces=tokens.pieces,
        ids=tokens.ids,
        lines=tokens.lines,
        findings=findings,
    )


def _changes(left: list[str], right: list[str]) -> Iterator[Change]:
    """The differences, found first between whole rows, and then within the rows that changed."""
    left_rows = _rows(left)
    right_rows = _rows(right)
    left_starts = [0, *accumulate(map(len, left_rows))]
    right_starts = [0, *accumulate(map(len, right_rows))]
    for changed_rows in _align(left_rows, right_rows, even_if_huge=True):
        left_start, left_end = (left_starts[row] for row in changed_rows.left)
        right_start, right_end = (right_starts[row] for row in changed_rows.right)
        left_block = left[left_start:left_end]
        right_block = right[right_start:right_end]
        for change in _align(left_block, right_block, even_if_huge=False):
            yield _shifted(change, left_start, right_start)


def _rows(pieces: list[str]) -> list[tuple[str, ...]]:
    """The pieces, cut after each one that holds a newline."""
    ends = [index + 1 for index, piece in enumerate(pieces[:-1]) if "\n" in piece]
    return [tuple(pieces[start:end]) for start, end in pairwise([0, *ends, len(pieces)])]


def _align(
    left: Sequence[Hashable], right: Sequence[Hashable], *, even_if_huge: bool
) -> Iterator[Change]:
    """The differences of two sequences. A huge one is aligned roughly, or else is one change."""
    shared, left, right = differing_parts(left, right)
    is_huge = len(left) * len(right) > _MOST_PAIRS
    if is_huge and not even_if_huge:
        yield _shifted(Change((0, len(left)), (0, len(right))), shared, shared)
        return
    matcher = SequenceMatcher(None, left, right, autojunk=is_huge)
    for tag, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        if tag != "equal":
            change = Change((left_start, left_end), (right_start, right_end))
            yield _shifted(change, shared, shared)


def _shifted(change: Change, left_by: int, right_by: int) -> Change:
    return Change(
        (change.left[0] + left_by, change.left[1] + left_by),
        (change.right[0] + right_by, change.right[1] + right_by),
    )
