"""The pieces of a source between which a tag can go, and the putting of tags there.

`{{ '<|im_start|>' + role + '\\n' }}` is three units, and a literal can be cut further. Only what
writes straight into the prompt counts: inside a macro or a `set` block, transformers would put the
mask in the wrong place.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

from workbench.templates.repair import layout
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.layout import Lines
from workbench.templates.repair.outline import Block, Node, SourceOutline, Tag, TextGap, Token

_CHARACTER = re.compile(r"\\(?:x..|u....|U.{8}|N\{[^}]*\}|[0-7]{1,3}|.)|.", re.DOTALL)
# What binds more loosely than `+`, or changes its meaning.
_LOOSE = frozenset("if else and or not in is == != < > <= >= - ,".split())  # noqa: SIM905
_ESCAPING = frozenset(["safe", "escape", "e", "forceescape"])


class Cut(NamedTuple):
    """A place for a tag: in a gap, or in an output at an operator or inside a literal."""

    owner: TextGap | Tag
    offset: int


@dataclass(eq=False)
class SourceUnit:
    """Raw text, a term of an output, a statement, or a whole block.

    If it always writes the same text, `inner_cuts` has the cut before each character but the
    first. An `if` or a `for` has the units of its `bodies`.
    """

    node: Node
    before: Cut
    after: Cut
    can_write: bool
    inner_cuts: list[Cut] | None = None
    bodies: list[list["SourceUnit"]] = field(default_factory=list)

    def part(self, start: int, end: int) -> "SourceUnit":
        """The unit for some of a literal's characters."""
        cuts = [self.before, *(self.inner_cuts or ()), self.after]
        return SourceUnit(self.node, cuts[start], cuts[end], True)


def units_of(body: list[Node], *, splits_outputs: bool) -> list[SourceUnit]:
    """The units of a body, in order."""
    units = []
    for index, node in enumerate(body):
        if isinstance(node, TextGap):
            if node.writes:
                cuts = [Cut(node, offset) for offset in range(node.text_start, node.text_end + 1)]
                units.append(SourceUnit(node, cuts[0], cuts[-1], True, cuts[1:-1]))
            continue
        left, right = body[index - 1], body[index + 1]
        assert isinstance(left, TextGap)
        assert isinstance(right, TextGap)
        before = Cut(left, left.text_end)
        after = Cut(right, right.text_start)
        if isinstance(node, Block):
            units.append(_block_unit(node, before, after, splits_outputs))
        elif node.kind == "output" and splits_outputs:
            units += _term_units(node, before, after)
        else:
            units.append(SourceUnit(node, before, after, _can_write(node)))
    return units


def _block_unit(block: Block, before: Cut, after: Cut, splits_outputs: bool) -> SourceUnit:
    is_recursive = block.tags[0].tokens[-1].text == "recursive"
    if block.keyword not in ("if", "for", "with") or is_recursive:
        return SourceUnit(block, before, after, block.keyword not in ("macro", "set"))
    bodies = [units_of(body, splits_outputs=splits_outputs) for body in block.bodies]
    can_write = any(unit.can_write for body in bodies for unit in body)
    return SourceUnit(block, before, after, can_write, bodies=bodies)


def _can_write(tag: Tag) -> bool:
    if tag.kind == "output":
        return tag.tokens[0].text != "raise_exception"
    return tag.kind == "raw" or tag.keyword == "print"


def _terms(tag: Tag) -> list[list[Token]]:
    """The operands of an output that only joins texts. Any other output is one term."""
    outermost = {token.text for token in tag.tokens if token.depth == 0}
    filters = {name.text for bar, name in pairwise(tag.tokens) if bar.text == "|"}
    if outermost & _LOOSE or filters & _ESCAPING or {"+", "~"} <= outermost:
        return [tag.tokens]
    terms: list[list[Token]] = [[]]
    for token in tag.tokens:
        if token.depth == 0 and token.text in ("+", "~"):
            terms.append([])
        else:
            terms[-1].append(token)
    return terms if all(terms) else [tag.tokens]


def _is_literal(term: list[Token]) -> bool:
    return len(term) == 1 and term[0].kind == "string"


def _term_units(tag: Tag, before: Cut, after: Cut) -> Iterator[SourceUnit]:
    terms = _terms(tag)
    cuts = [before, *(Cut(tag, term[-1].end) for term in terms[:-1]), after]
    for term, (start, end) in zip(terms, pairwise(cuts), strict=True):
        inner_cuts = _literal_cuts(tag, term[0]) if _is_literal(term) else None
        yield SourceUnit(tag, start, end, _can_write(tag), inner_cuts)


def _literal_cuts(tag: Tag, string: Token) -> list[Cut] | None:
    """The cuts between a literal's characters, or None if an escape in it is not one character."""
    cuts = []
    for spelling in _CHARACTER.finditer(string.text, 1, len(string.text) - 1):
        if len(spelling[0]) == 2 and spelling[0][1] not in "\\'\"abfnrtv01234567":
            return None
        cuts.append(Cut(tag, string.start + spelling.start()))
    return cuts[1:]


def insertions(outline: SourceOutline, tags: Mapping[Cut, Lines]) -> list[Splice]:
    """The changes that put tags at cuts."""
    by_owner: dict[TextGap | Tag, dict[int, Lines]] = {}
    for cut, lines in tags.items():
        by_owner.setdefault(cut.owner, {})[cut.offset] = lines
    changes: list[Splice] = []
    for owner, cuts in by_owner.items():
        if isinstance(owner, TextGap):
            changes += layout.into_gap(outline, owner, cuts)
        else:
            changes += _into_output(outline, owner, cuts)
    return changes


def _into_output(outline: SourceOutline, tag: Tag, cuts: Mapping[int, Lines]) -> Iterator[Splice]:
    """Make several outputs of one."""
    terms = _terms(tag)
    is_sum = any(token.text == "+" and token.depth == 0 for token in tag.tokens)
    has_own_line = "\n" in outline.source[max(tag.start - 80, 0) : tag.start]
    indent = outline.indent_at(tag.start) if has_own_line else None
    for index, term in enumerate(terms):
        start = term[0].start
        end = term[-1].end
        is_first = index == 0 or terms[index - 1][-1].end in cuts
        is_last = index == len(terms) - 1 or end in cuts
        if is_sum and is_first and is_last and not _is_literal(term):
            # Alone it would print a list or null, on which the sum fails.
            yield Splice(start, start, "'' + ")
        for offset in cuts:
            if start < offset < end:
                quote = term[0].text[0]
                yield Splice(offset, offset, quote + _joint(cuts[offset], indent) + quote)
        if end in cuts:
            yield Splice(end, terms[index + 1][0].start, _joint(cuts[end], indent))


def _joint(lines: Lines, indent: str | None) -> str:
    """What ends one output, and after the new tags begins the next."""
    if indent is None:
        return f" }}}}{layout.in_one_line(lines)}{{{{ "
    sign = "-" if layout.needs_stripping_before(lines) else ""
    return f" {sign}}}}}{layout.on_own_lines(lines, indent)}\n{indent}{{{{- "
