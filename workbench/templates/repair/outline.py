"""A template's source as tags and the gaps between them, with offsets.

Jinja's syntax tree says neither where a node ends nor which whitespace was stripped, and an edit
needs both. The source must compile, and its lines must end in `\\n`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, NamedTuple

from jinja2 import Environment

TagKind = Literal["output", "statement", "comment", "raw"]

_KINDS: dict[str, TagKind] = {
    "variable_begin": "output",
    "block_begin": "statement",
    "comment_begin": "comment",
    "raw_begin": "raw",
}
_ENDS = ("variable_end", "block_end", "comment_end", "raw_end")
_OPENERS = ("if", "for", "macro", "call", "filter", "with", "block", "autoescape", "generation")


class Token(NamedTuple):
    """A name, a literal or an operator in a tag. `depth` counts the brackets around it."""

    kind: str
    text: str
    start: int
    depth: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(eq=False)
class Tag:
    """One `{{ }}`, `{% %}` or `{# #}`, or a whole raw block.

    `left_sign` and `right_sign` are its whitespace control: `-`, `+` or nothing.
    """

    kind: TagKind
    start: int
    end: int
    left_sign: str
    right_sign: str
    tokens: list[Token]

    @property
    def keyword(self) -> str:
        """A statement's first word. Other tags have none."""
        return self.tokens[0].text if self.kind == "statement" else ""

    @property
    def opens_block(self) -> bool:
        if self.keyword == "set":
            return not any(token.text == "=" and token.depth == 0 for token in self.tokens)
        return self.keyword in _OPENERS


@dataclass(eq=False)
class TextGap:
    """All between two tags, which may be nothing. Only `text_start` to `text_end` is written."""

    start: int
    end: int
    text_start: int
    text_end: int
    left: Tag | None
    right: Tag | None = None

    @property
    def writes(self) -> bool:
        return self.text_start < self.text_end


@dataclass(eq=False)
class Block:
    """A statement with bodies. Body `n` lies between `tags[n]` and `tags[n + 1]`."""

    tags: list[Tag]
    bodies: list[list["Node"]] = field(default_factory=list)

    @property
    def keyword(self) -> str:
        return self.tags[0].keyword


Node = TextGap | Tag | Block


class SourceOutline:
    """A source's `tags`, its `gaps`, and their nesting in `body`.

    Gap `n` stands before tag `n`. A body begins and ends with a gap, and every other node is one.
    """

    def __init__(self, source: str, *, trim: bool = True) -> None:
        self.source = source
        self.tags: list[Tag] = []
        self.gaps = [TextGap(0, len(source), 0, 0, None)]
        self._read(trim)
        self.body = self._nest()

    def _read(self, trim: bool) -> None:
        tag = None
        depth = 0
        for kind, text, start in _located_tokens(self.source, trim):
            if tag is None and kind == "data":
                self.gaps[-1].text_start = start
                self.gaps[-1].text_end = start + len(text)
            elif tag is None:
                tag = Tag(_KINDS[kind], start, start, _sign(text[2:3]), "", [])
            elif kind in _ENDS:
                self._close(tag, start + len(text.rstrip()))
                tag = None
            elif tag.kind in ("output", "statement") and kind != "whitespace":
                if text in (")", "]", "}"):
                    depth -= 1
                tag.tokens.append(Token(kind, text, start, depth))
                if text in ("(", "[", "{"):
                    depth += 1

    def _close(self, tag: Tag, end: int) -> None:
        tag.end = end
        if end - tag.start > len("{#-#}"):
            tag.right_sign = _sign(self.source[end - 3])
        self.tags.append(tag)
        self.gaps[-1].end = tag.start
        self.gaps[-1].right = tag
        self.gaps.append(TextGap(end, len(self.source), end, end, tag))

    def _nest(self) -> list[Node]:
        top: list[Node] = [self.gaps[0]]
        blocks: list[Block] = []
        for tag, gap in zip(self.tags, self.gaps[1:], strict=True):
            body = blocks[-1].bodies[-1] if blocks else top
            if tag.opens_block:
                blocks.append(Block([tag], [[]]))
                body.append(blocks[-1])
            elif tag.keyword in ("elif", "else"):
                blocks[-1].tags.append(tag)
                blocks[-1].bodies.append([])
            elif tag.keyword.startswith("end"):
                blocks.pop().tags.append(tag)
            else:
                body.append(tag)
            body = blocks[-1].bodies[-1] if blocks else top
            body.append(gap)
        return top

    def text_of(self, gap: TextGap) -> str:
        """What a gap writes."""
        return self.source[gap.text_start : gap.text_end]

    def indent_at(self, offset: int) -> str | None:
        """The whitespace from the start of the line to `offset`, or None if more stands there."""
        lead = self.source[self.source.rfind("\n", 0, offset) + 1 : offset]
        return None if lead.strip() else lead


def tags_in(node: Node) -> Iterator[Tag]:
    """All the tags of a node, in the order of the source."""
    if isinstance(node, Tag):
        yield node
    elif isinstance(node, Block):
        for tag, body in zip(node.tags, [*node.bodies, []], strict=True):
            yield tag
            for child in body:
                yield from tags_in(child)


def _sign(character: str) -> str:
    return character if character in ("-", "+") else ""


@cache
def _environment(trim: bool) -> Environment:
    return Environment(trim_blocks=trim, lstrip_blocks=trim)


def _located_tokens(source: str, trim: bool) -> Iterator[tuple[str, str, int]]:
    end = 0
    for _, kind, text in _environment(trim).lex(source):
        if text:
            start = source.index(text, end)  # Only stripped whitespace lies between tokens.
            end = start + len(text)
            yield kind, text, start
