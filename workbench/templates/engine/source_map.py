"""The prompt's spans, and the writing of them from traced text."""

from bisect import bisect_right
from collections.abc import Sequence
from typing import NamedTuple

from workbench.protocol.messages import message_index
from workbench.templates.engine.budget import RenderBudget
from workbench.templates.engine.traced import NO_SCOPE, Scope, Site, Traced

UNCHECKED_CHARS = 1_000_000
"""A prompt shorter than this is within every limit on size."""

new_tuple = tuple.__new__
"""`new_tuple(Span, values)` is `Span(*values)`, in half the time."""


class Span(NamedTuple):
    """Characters with one origin.

    `line` and `column` say where the template wrote them. `path` is the request field that they
    are, or None for the template's own text. `message` and `item` (a message, a content part or a
    tool) say what was being rendered.
    """

    start: int
    end: int
    line: int
    column: int
    path: str | None
    message: int | None
    item: str | None


def span_at(spans: Sequence[Span], offset: int) -> Span:
    """The span that holds the character at `offset`, or else the nearest one."""
    index = bisect_right(spans, offset, key=lambda span: span.start) - 1
    return spans[max(index, 0)]


class SourceMap:
    """The output of a render so far: its texts, their spans, and the ranges in generation tags."""

    __slots__ = ("end", "generated", "spans", "texts")

    def __init__(self) -> None:
        self.texts: list[str] = []
        self.spans: list[Span] = []
        self.generated: list[tuple[int, int]] = []
        self.end = 0

    @property
    def last_site(self) -> Site:
        """Where the latest text was written."""
        if not self.spans:
            return 1, 1, False
        last = self.spans[-1]
        return last.line, last.column, False

    def write(self, text: Traced, site: Site, scope: Scope | None, budget: RenderBudget) -> None:
        """Add text. Pieces that have no site or scope of their own get these."""
        self.texts.append(text)
        self.end = self.place(text, self.end, site, scope or NO_SCOPE, budget)

    def place(
        self, text: Traced, start: int, site: Site, scope: Scope, budget: RenderBudget
    ) -> int:
        """Add the spans of text that begins at `start`, and return its end."""
        for length, own_site, path, own_scope in text._pieces:
            line, column, _ = own_site or site
            owner = own_scope or scope
            message = message_index(path) if owner is NO_SCOPE else owner.message
            end = start + length
            self.spans.append(
                new_tuple(Span, (start, end, line, column, path, message, owner.item))
            )
            if owner.generated:
                self._mark_generated(start, end)
            start = end
        if start > UNCHECKED_CHARS:
            budget.limit(start, len(self.spans))
        return start

    def _mark_generated(self, start: int, end: int) -> None:
        if self.generated and self.generated[-1][1] == start:
            start, _ = self.generated.pop()
        self.generated.append((start, end))
