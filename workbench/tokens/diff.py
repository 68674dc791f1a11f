"""The comparison of two templates, models or tokenizers on one input, token by token."""

import os
import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import TypeGuard

from workbench.core.errors import RequestError
from workbench.core.finding import Finding, merge_findings
from workbench.core.record import Record
from workbench.protocol.read import RequestLike
from workbench.templates.load import is_jinja, is_only_template
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template, TemplateLike, as_template
from workbench.tokens.alignment import Anchor, Change, align, joined
from workbench.tokens.models import load_text_parts
from workbench.tokens.tokenize import Tokens, tokenize
from workbench.tokens.vocabulary import Vocabulary

_WORD = re.compile(r"<[^<>\s]+>|\w+|.", re.DOTALL)


@dataclass(frozen=True)
class Side(Record):
    """One side of a diff, cut into `pieces`, with the template line that wrote each.

    Without a tokenizer, the pieces are words, markers and single characters, and `ids` is None.
    `starts` has the character at which each piece starts. `partial_spellings` has the bytes, in
    hexadecimal, of each id that holds part of a character.
    """

    view = "Side"

    name: str
    tokenizer: str | None
    text: str
    pieces: list[str]
    ids: list[int] | None
    lines: list[int | None]
    findings: list[Finding]
    starts: list[int] = field(default_factory=list)
    partial_spellings: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Diff(Record):
    """Two sides and their differences. With `same_text`, only their tokens can differ.

    `other_ids` counts the tokens that both sides have, but under different ids. They are among the
    `changes`, except between unrelated vocabularies that also split differently: there nearly every
    id differs, which would hide the splits.
    """

    view = "Diff"

    left: Side
    right: Side
    changes: list[Change]
    same_text: bool
    other_ids: int = 0

    def __repr__(self) -> str:
        return f"Diff({self.left.name!r}, {self.right.name!r}, {len(self.changes)} changes)"


@dataclass(frozen=True)
class _PlacedSide:
    """A side, and its prompt if there is one."""

    side: Side
    prompt: Prompt | None

    @property
    def starts(self) -> list[int]:
        return self.side.starts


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
            sides.append(_side_of_tokens(tokens, None))
    else:
        shared_model = model or _first_model(left, right)
        for given in (left, right):
            template, vocabulary = _parts_of(given, shared_model, trust_remote_code)
            prompt = render(source, template, adapt=adapt, protocol=protocol)
            sides.append(_side_of_prompt(prompt, vocabulary))
    return _compared(*sides)


def diff_of_tokens(left: tuple[Tokens, Prompt | None], right: tuple[Tokens, Prompt | None]) -> Diff:
    """Compare two prompts that are tokenized already."""
    return _compared(_side_of_tokens(*left), _side_of_tokens(*right))


def diff_of_texts(left: str, right: str) -> Diff:
    """Compare two texts by their words, markers and single characters."""
    return _compared(_side_of_text(left), _side_of_text(right))


def _compared(*sides: _PlacedSide) -> Diff:
    left_side, right_side = (placed.side for placed in sides)
    same_text = left_side.text == right_side.text
    anchors = _shared_starts(*sides) if same_text else _message_starts(*sides)
    changes = align(left_side.pieces, right_side.pieces, anchors)
    shared = list(_shared_pieces(changes, len(left_side.pieces)))
    renumbered = _with_other_ids(left_side, right_side, shared)
    are_unrelated = 2 * len(renumbered) > len(shared)
    if not (changes and are_unrelated):
        changes = joined([*changes, *renumbered])
    return Diff(left_side, right_side, changes, same_text, len(renumbered))


def _shared_pieces(changes: list[Change], left_length: int) -> Iterator[Anchor]:
    """The index on each side of every piece that is in no change."""
    left_done = 0
    shift = 0
    for change in changes:
        yield from ((index, index + shift) for index in range(left_done, change.left[0]))
        left_done = change.left[1]
        shift = change.right[1] - left_done
    yield from ((index, index + shift) for index in range(left_done, left_length))


def _with_other_ids(left: Side, right: Side, shared: list[Anchor]) -> list[Change]:
    """A change for each shared piece whose ids differ."""
    if left.ids is None or right.ids is None:
        return []
    return [
        Change((left_index, left_index + 1), (right_index, right_index + 1))
        for left_index, right_index in shared
        if left.ids[left_index] != right.ids[right_index]
    ]


def _is_only_template(side: object) -> TypeGuard[TemplateLike]:
    if isinstance(side, Template) or is_jinja(side):
        return True
    return isinstance(side, str | os.PathLike) and is_only_template(side)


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


def _side_of_prompt(prompt: Prompt, vocabulary: Vocabulary | None) -> _PlacedSide:
    if vocabulary is not None:
        return _side_of_tokens(tokenize(prompt, vocabulary), prompt)
    words = _side_of_text(prompt.text).side
    span_starts = [span.start for span in prompt.spans]
    lines = [prompt.spans[bisect_right(span_starts, start) - 1].line for start in words.starts]
    side = replace(words, name=prompt.template_name, lines=[*lines], findings=prompt.findings)
    return _PlacedSide(side, prompt)


def _side_of_text(text: str) -> _PlacedSide:
    words = _WORD.findall(text)
    side = Side(
        name="text",
        tokenizer=None,
        text=text,
        pieces=words,
        ids=None,
        lines=[None] * len(words),
        findings=[],
        starts=[0, *accumulate(map(len, words))][:-1],
    )
    return _PlacedSide(side, None)


def _side_of_tokens(tokens: Tokens, prompt: Prompt | None) -> _PlacedSide:
    name = tokens.tokenizer
    findings = tokens.findings
    if prompt is not None:
        name = prompt.template_name
        findings = merge_findings(prompt.findings, tokens.findings)
    partial_ids = sorted({tokens.ids[position] for position in tokens.partial})
    side = Side(
        name=name,
        tokenizer=tokens.tokenizer,
        text=tokens.text,
        pieces=tokens.pieces,
        ids=tokens.ids,
        lines=tokens.lines,
        findings=findings,
        starts=[start for start, _ in tokens.offsets],
        partial_spellings={token_id: tokens.spellings[token_id] for token_id in partial_ids},
    )
    return _PlacedSide(side, prompt)


def _shared_starts(left: _PlacedSide, right: _PlacedSide) -> Iterator[Anchor]:
    """The pieces that start at the same character of the same text."""
    right_index = 0
    last_start = 0
    for left_index, start in enumerate(left.starts):
        while right_index < len(right.starts) and right.starts[right_index] < start:
            right_index += 1
        if right_index == len(right.starts):
            return
        # The tokens of one character's bytes share a start.
        if start > last_start and right.starts[right_index] == start:
            yield left_index, right_index
            last_start = start


def _message_starts(left: _PlacedSide, right: _PlacedSide) -> Iterator[Anchor]:
    """The pieces at which the same message's text starts."""
    left_pieces = _first_pieces(left)
    right_pieces = _first_pieces(right)
    anchors = [
        (index, right_pieces[path]) for path, index in left_pieces.items() if path in right_pieces
    ]
    end = (len(left.starts), len(right.starts))
    last = (0, 0)
    for anchor, following in pairwise([*anchors, end]):
        # A template may move a message, as Mistral's puts the system prompt in the last turn.
        if _is_before(last, anchor) and _is_before(anchor, following):
            yield anchor
            last = anchor


def _is_before(first: Anchor, second: Anchor) -> bool:
    return first[0] <= second[0] and first[1] <= second[1]


def _first_pieces(placed: _PlacedSide) -> dict[str, int]:
    """The piece at which each message's content starts, by its path in the request."""
    pieces: dict[str, int] = {}
    for span in placed.prompt.spans if placed.prompt else ():
        if span.message is None or span.path is None or span.path in pieces:
            continue
        if ".content" in span.path:
            pieces[span.path] = max(bisect_right(placed.starts, span.start) - 1, 0)
    return pieces
