"""The comparison of two prompts, token by token. `tracing/diff.py` makes the prompts."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Annotated

from workbench.core.finding import Finding, merge_findings
from workbench.core.record import UNLESS_EMPTY, Record
from workbench.templates.render import Prompt
from workbench.tokens.alignment import Anchor, Change, align, joined
from workbench.tokens.tokenize import Tokens, tokenize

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

    `findings` give the causes of the differences. With `is_unchecked`, a side has not told its
    prompt, so that there are no `changes` says nothing.
    """

    view = "Diff"

    left: Side
    right: Side
    changes: list[Change]
    same_text: bool
    other_ids: int = 0
    findings: Annotated[list[Finding], UNLESS_EMPTY] = field(default_factory=list)
    is_unchecked: Annotated[bool, UNLESS_EMPTY] = False

    def __repr__(self) -> str:
        return f"Diff({self.left.name!r}, {self.right.name!r}, {len(self.changes)} changes)"


@dataclass(frozen=True)
class PlacedSide:
    """A side, and its prompt if there is one."""

    side: Side
    prompt: Prompt | None

    @property
    def starts(self) -> list[int]:
        return self.side.starts


def diff_of_tokenizers(
    text: str, left: object, right: object, *, trust_remote_code: bool = False
) -> Diff:
    """Compare two tokenizers on plain text."""
    tokens = (tokenize(text, one, trust_remote_code=trust_remote_code) for one in (left, right))
    return compared(*(side_of_tokens(one, None) for one in tokens))


def diff_of_tokens(left: tuple[Tokens, Prompt | None], right: tuple[Tokens, Prompt | None]) -> Diff:
    """Compare two prompts that are tokenized already."""
    return compared(side_of_tokens(*left), side_of_tokens(*right))


def diff_of_texts(left: str, right: str) -> Diff:
    """Compare two texts by their words, markers and single characters."""
    return compared(side_of_text(left), side_of_text(right))


def compared(*sides: PlacedSide) -> Diff:
    """The diff of two sides: by their tokens if both have any, and else by their words."""
    if any(placed.side.ids is None for placed in sides):
        sides = tuple(map(_in_words, sides))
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


def side_of_prompt(prompt: Prompt) -> PlacedSide:
    """A prompt by its words, markers and single characters."""
    words = side_of_text(prompt.text).side
    span_starts = [span.start for span in prompt.spans]
    lines = [prompt.spans[bisect_right(span_starts, start) - 1].line for start in words.starts]
    side = replace(words, name=prompt.template_name, lines=[*lines], findings=prompt.findings)
    return PlacedSide(side, prompt)


def _in_words(placed: PlacedSide) -> PlacedSide:
    """A side without its tokens, to stand beside one that has none."""
    side = placed.side
    if side.ids is None:
        return placed
    words = side_of_text(side.text).side
    lines = [side.lines[max(bisect_right(side.starts, start) - 1, 0)] for start in words.starts]
    findings = [replace(finding, token=None) for finding in side.findings]
    return replace(placed, side=replace(words, name=side.name, lines=lines, findings=findings))


def side_of_text(text: str) -> PlacedSide:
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
    return PlacedSide(side, None)


def side_of_tokens(tokens: Tokens, prompt: Prompt | None) -> PlacedSide:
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
    return PlacedSide(side, prompt)


def _shared_starts(left: PlacedSide, right: PlacedSide) -> Iterator[Anchor]:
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


def _message_starts(left: PlacedSide, right: PlacedSide) -> Iterator[Anchor]:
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


def _first_pieces(placed: PlacedSide) -> dict[str, int]:
    """The piece at which each message's content starts, by its path in the request."""
    pieces: dict[str, int] = {}
    for span in placed.prompt.spans if placed.prompt else ():
        if span.message is None or span.path is None or span.path in pieces:
            continue
        if ".content" in span.path:
            pieces[span.path] = max(bisect_right(placed.starts, span.start) - 1, 0)
    return pieces
