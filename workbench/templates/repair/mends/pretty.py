"""A template laid out with one tag to a line, and indented by its nesting.

Each line break is stripped by a `-` beside it, so no setting of Jinja's can let it through.
"""

import re
from collections.abc import Iterator

from workbench.core.finding import Finding
from workbench.templates.repair.cases import TemplateTrial
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.layout import (
    CLOSE_GENERATION,
    OPEN_GENERATION,
    literal,
    strip_after,
    strip_before,
)
from workbench.templates.repair.mend import Mend, Proposal
from workbench.templates.repair.outline import SourceOutline, Tag, TextGap

_INDENT = "    "
_MOST_ESCAPED_NEWLINES = 4  # A longer text is easier to read as its author wrote it.


class Pretty(Mend):
    """Lays a template out, and changes nothing that it writes."""

    name = "pretty"
    codes = ("crowded-layout",)
    is_on_request = True

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        changes = layout_changes(trial.outline)
        if not changes:
            return []
        line = trial.source.count("\n", 0, min(change.start for change in changes)) + 1
        message = "Its tags are not each on a line of their own, indented by their nesting."
        return [Finding("crowded-layout", "info", message, line=line, subject=self.name)]

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        layout = _Layout(trial.outline)
        caveat = None
        if layout.unsettled:
            caveat = (
                "Whitespace that depends on trim_blocks or lstrip_blocks was left as it is. "
                "To lay that out too, mend renderer-dependent with it."
            )
        yield Proposal(layout.changes(), "Put each tag on a line of its own.", caveat=caveat)


def layout_changes(outline: SourceOutline) -> list[Splice]:
    """The changes that lay a source out. One that is laid out has none."""
    return _Layout(outline).changes()


class _Layout:
    """The layout of one source. `unsettled` has the gaps whose text depends on Jinja's settings."""

    def __init__(self, outline: SourceOutline) -> None:
        self._outline = outline
        self._source = outline.source
        untrimmed = SourceOutline(outline.source, trim=False)
        self.unsettled = {
            gap
            for gap, loose in zip(outline.gaps, untrimmed.gaps, strict=True)
            if outline.text_of(gap) != untrimmed.text_of(loose)
        }

    def changes(self) -> list[Splice]:
        changes: list[Splice] = []
        blocks: list[str] = []
        for gap in self._outline.gaps:
            tag = gap.right
            is_closing = tag is not None and tag.keyword.startswith("end")
            is_outdented = is_closing or (tag is not None and tag.keyword in ("elif", "else"))
            if not self._is_kept(gap, blocks):
                changes += self._laid_out(gap, len(blocks), len(blocks) - is_outdented)
            if tag is None:
                break
            changes += self._inside(tag)
            if is_closing:
                blocks.pop()
            elif tag.opens_block:
                blocks.append(tag.keyword)
        return [change for change in changes if self._old_text(change) != change.text]

    def _old_text(self, place: Splice | Tag | TextGap) -> str:
        return self._source[place.start : place.end]

    def _is_kept(self, gap: TextGap, blocks: list[str]) -> bool:
        text = self._outline.text_of(gap)
        if text and "autoescape" in blocks:  # A literal would be escaped, and raw text is not.
            return True
        return gap in self.unsettled or text.count("\n") > _MOST_ESCAPED_NEWLINES

    def _is_bare(self, tag: Tag) -> bool:
        """Whether a tag must keep its spelling, which TGI looks for."""
        return self._old_text(tag) in (OPEN_GENERATION, CLOSE_GENERATION)

    def _laid_out(self, gap: TextGap, depth: int, next_depth: int) -> Iterator[Splice]:
        """The gap as line breaks. Each line of its text becomes a literal on a line of its own."""
        left = gap.left
        right = gap.right
        rows = _rows(self._outline.text_of(gap))
        lines = [f"{_INDENT * depth}{{{{- {literal(row)} }}}}" for row in rows]
        if right is None:
            if lines:  # What follows the text is the last newline, which Jinja drops.
                yield Splice(gap.start, gap.text_end, "\n" * (left is not None) + "\n".join(lines))
            return
        if not self._is_bare(right):
            yield strip_before(right)
        elif lines:
            lines[-1] = lines[-1].removesuffix("}}") + "-}}"
        elif left is None or self._is_bare(left):  # Nothing could strip a line break here.
            return
        else:
            yield strip_after(left)
        if left is not None:
            has_blank_line = not lines and self._old_text(gap).count("\n") > 1
            lines[:0] = ["", ""] if has_blank_line else [""]
        yield Splice(gap.start, gap.end, "\n".join([*lines, _INDENT * next_depth]))

    def _inside(self, tag: Tag) -> Iterator[Splice]:
        """Spaces inside a tag's brackets, and escapes for the line breaks in its strings."""
        if not tag.tokens:
            return
        first = tag.tokens[0]
        last = tag.tokens[-1]
        if not self._source[first.start - 1].isspace():
            yield Splice(first.start, first.start, " ")
        for token in tag.tokens:
            is_short = 0 < token.text.count("\n") <= _MOST_ESCAPED_NEWLINES
            if token.kind == "string" and is_short and "\\\n" not in token.text:
                yield Splice(token.start, token.end, token.text.replace("\n", "\\n"))
        if not self._source[last.end].isspace():
            yield Splice(last.end, last.end, " ")


def _rows(text: str) -> list[str]:
    """A text cut after each run of line breaks. `splitlines` would cut at more than `\\n`."""
    return re.findall(r"[^\n]*\n+|[^\n]+", text)
