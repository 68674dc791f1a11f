"""Putting new tags into a source without changing one character of what it writes.

New tags get lines of their own where the author's have, and else stay in the line. Either way
they rely on neither `trim_blocks` nor `lstrip_blocks`.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from workbench.templates.repair.edits import Splice
from workbench.templates.repair.outline import SourceOutline, Tag, TextGap

# Text Generation Inference deletes exactly these texts, so they never get whitespace control.
OPEN_GENERATION = "{% generation %}"
CLOSE_GENERATION = "{% endgeneration %}"
_BARE = (OPEN_GENERATION, CLOSE_GENERATION)

Lines = Sequence[str]
"""New tags, each on a line with its indent, and with no whitespace control."""

_ESCAPES = str.maketrans({"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\t": "\\t"})


def literal(text: str) -> str:
    """A Jinja expression for a text."""
    return f"'{text.translate(_ESCAPES)}'"


def indented(lines: Lines) -> list[str]:
    return [f"    {line}" for line in lines]


def strip_before(tag: Tag) -> Splice:
    """Have a tag strip the whitespace before it."""
    return Splice(tag.start + 2, tag.start + 2 + len(tag.left_sign), "-")


def strip_after(tag: Tag) -> Splice:
    """Have a tag strip the whitespace after it."""
    return Splice(tag.end - 2 - len(tag.right_sign), tag.end - 2, "-")


def in_one_line(lines: Lines) -> str:
    return "".join(line.strip() for line in lines)


def on_own_lines(lines: Lines, indent: str) -> str:
    """The tags, each after a line break. The tag after them must strip what precedes it.

    So must the tag before them, in the other direction, if `needs_stripping_before`.
    """
    text = ""
    previous = ""
    for line in lines:
        tag = line.lstrip()
        line_break = f"\n{indent}{line.removesuffix(tag)}"
        if not tag.startswith(_BARE):
            text += f"{line_break}{tag[:2]}-{tag[2:]}"
        elif previous.endswith(_BARE):
            text += tag  # Neither can strip a line break between them.
        elif previous:
            text = f"{text[:-2]}-{text[-2:]}{line_break}{tag}"
        else:
            text += line_break + tag
        previous = tag
    return text


def needs_stripping_before(lines: Lines) -> bool:
    return lines[0].lstrip().startswith(_BARE)


def into_gap(outline: SourceOutline, gap: TextGap, cuts: Mapping[int, Lines]) -> Iterator[Splice]:
    """The changes that put tags at offsets in a gap's text, or anywhere in a gap without text."""
    if gap.writes:
        yield from _into_text(outline, gap, cuts)
        return
    lines = [line for offset in sorted(cuts) for line in cuts[offset]]
    whitespace = outline.source[gap.start : gap.end]
    left = gap.left
    right = gap.right
    if left is None or right is None or "\n" not in whitespace:
        is_stripped_from_left = left is not None and left.right_sign == "-" and right is not None
        offset = gap.end if is_stripped_from_left or left is None else gap.start
        yield Splice(offset, offset, in_one_line(lines))
        if left is not None and right is None and whitespace not in ("", "\n"):
            yield Splice(gap.start, gap.end, "\n")
        return
    if needs_stripping_before(lines):
        yield strip_after(left)
    indents = [outline.indent_at(tag.start) or "" for tag in (left, right)]
    yield Splice(gap.start, gap.start, on_own_lines(lines, max(indents, key=len)))
    yield strip_before(right)


def _into_text(outline: SourceOutline, gap: TextGap, cuts: Mapping[int, Lines]) -> Iterator[Splice]:
    source = outline.source
    offsets = sorted(cuts)
    for start, end in pairwise([gap.text_start, *offsets]):
        _, newline, last_line = source[gap.start : end].rpartition("\n")
        begins_line = bool(newline) or gap.left is None
        is_spelled_out = start in cuts and source[start:end].isspace() and source[start] == "\n"
        if begins_line and last_line.isspace() and start < end and not is_spelled_out:
            spaces = source[max(start, end - len(last_line)) : end]
            yield Splice(end - len(spaces), end, f"{{{{ {literal(spaces)} }}}}")
    for start, end in pairwise([*offsets, gap.text_end]):
        tags = in_one_line(cuts[start])
        text = source[start:end]
        if not text and gap.right is not None and gap.right.left_sign != "-":
            yield Splice(gap.end, gap.end, tags)  # After the indent that `lstrip_blocks` takes.
        elif text.startswith("\n"):  # `trim_blocks` would take it.
            whitespace = text.removesuffix(text.lstrip())
            yield Splice(start, start, f"{tags}{{{{ {literal(whitespace)} -}}}}")
        else:
            yield Splice(start, start, tags)
