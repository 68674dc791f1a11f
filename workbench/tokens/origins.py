"""Which span of a prompt each token comes from."""

from bisect import bisect_right
from functools import cached_property

from workbench.templates.engine.program import Span
from workbench.tokens.vocabulary import Offsets, Vocabulary


class TokenOrigins:
    """Tokens laid over a prompt's spans. Plain text has no spans, and its tokens no origin."""

    def __init__(
        self, spans: list[Span], ids: list[int], offsets: Offsets, vocabulary: Vocabulary
    ) -> None:
        self._spans = spans
        self._ids = ids
        self._offsets = offsets
        self._vocabulary = vocabulary

    @cached_property
    def span_indices(self) -> list[int | None]:
        """The index of the span in which each token begins. None if the tokenizer added it."""
        if not self._spans:
            return [None] * len(self._ids)
        starts = [span.start for span in self._spans]
        return [bisect_right(starts, start) - 1 if end else None for start, end in self._offsets]

    @cached_property
    def straddling(self) -> list[int]:
        """The positions of tokens whose characters have different request paths."""
        positions = []
        for position, index in enumerate(self.span_indices):
            if index is None or self._offsets[position][1] <= self._spans[index].end:
                continue
            paths = {span.path for span in self._spans_under(position)}
            if len(paths) > 1:
                positions.append(position)
        return positions

    @cached_property
    def owners(self) -> list[Span | None]:
        """The span that each token is counted under."""
        owners = [None if index is None else self._spans[index] for index in self.span_indices]
        # A token that begins with the template's space, and goes on into the request's text, is
        # the request's.
        for position in self.straddling:
            owners[position] = next(span for span in self._spans_under(position) if span.path)
        for position in range(self._preamble_length(owners)):
            span = owners[position]
            if span is not None:
                owners[position] = span._replace(message=None, item=None)
        return owners

    def _spans_under(self, position: int) -> list[Span]:
        """The spans that hold a token's characters."""
        first = self.span_indices[position]
        if first is None:
            return []
        token_end = self._offsets[position][1]
        last = first
        while self._spans[last].end < token_end:
            last += 1
        return self._spans[first : last + 1]

    def _preamble_length(self, owners: list[Span | None]) -> int:
        """The number of tokens in turns that end ahead of all that the request says.

        A default system prompt is such a turn. Templates often write it from inside their loop,
        but it is no part of the first message.
        """
        first_own = next((index for index, span in enumerate(owners) if _is_requests(span)), 0)
        length = 0
        for position in range(first_own):
            if self._ids[position] in self._vocabulary.eos_ids:
                length = position + 1
        while 0 < length < first_own and self._vocabulary.token_bytes(self._ids[length]).isspace():
            length += 1
        return length


def _is_requests(span: Span | None) -> bool:
    """Whether a span holds the request's text, or stands for one of its content parts."""
    if span is None:
        return False
    return bool(span.path) or ".content[" in (span.item or "")
