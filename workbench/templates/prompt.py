"""The template stage's record."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from workbench.core.finding import Finding
from workbench.core.record import AS_OBJECT, Record
from workbench.templates.engine.program import Branch, Span


@dataclass(frozen=True, repr=False)
class Prompt(Record):
    """A rendered prompt. `spans` cover `text` exactly. `roles` holds the role of each message of the request."""

    text: str
    spans: list[Annotated[Span, AS_OBJECT]]
    assistant_spans: list[tuple[int, int]]
    mask_method: Literal["generation tags", "inferred"]
    findings: list[Finding]
    roles: list[str]
    template_name: str
    template_source: str
    lines_run: list[int]
    branches: list[Annotated[Branch, AS_OBJECT]]
    add_special_tokens: bool
    continued: bool

    def span_at(self, offset: int) -> Span:
        """The span that holds the character at `offset`."""
        if not 0 <= offset < len(self.text):
            raise IndexError(f"offset {offset} is outside the prompt, which has {len(self.text)} characters")
        return span_at(self.spans, offset)

    def __repr__(self) -> str:
        return f"Prompt({len(self.text):,} characters, {len(self.spans):,} spans)"


def span_at(spans: Sequence[Span], offset: int) -> Span:
    return spans[max(bisect_right(spans, offset, key=lambda span: span.start) - 1, 0)]
