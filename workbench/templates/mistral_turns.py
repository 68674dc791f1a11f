"""Where the assistant's turns lie in a prompt that mistral-common built.

Its control tokens show that exactly. Its Jinja form copies the messages before it writes them, so
that the source map alone would not tell whose turn a marker is in.
"""

import re
from collections.abc import Iterator, Set
from dataclasses import replace
from itertools import pairwise

from workbench.templates.engine.program import Rendering
from workbench.templates.engine.source_map import Span, span_at

_END_OF_ANSWER = "</s>"
_END_OF_TURN = re.compile(r"\[/INST\]|\[/TOOL_RESULTS\]|</s>")


def with_turns(rendering: Rendering, assistants: Set[int | None]) -> Rendering:
    """The rendering, in which all the text of an assistant's turn belongs to its message."""
    spans: list[Span] = []
    for turn in _turns(rendering):
        owner = next((span.message for span in turn if span.path), None)
        is_closed = rendering.text.endswith(_END_OF_ANSWER, 0, turn[-1].end)
        if owner in assistants and is_closed:
            turn = [span if span.path else span._replace(message=owner) for span in turn]
        spans += turn
    return replace(rendering, spans=spans)


def _turns(rendering: Rendering) -> Iterator[list[Span]]:
    """The spans of each turn. One that crosses a turn's end is cut there."""
    ends = [
        marker.end()
        for marker in _END_OF_TURN.finditer(rendering.text)
        if span_at(rendering.spans, marker.start()).path is None
    ]
    for start, end in pairwise([0, *ends, len(rendering.text)]):
        turn = []
        while start < end:
            span = span_at(rendering.spans, start)
            turn.append(span._replace(start=start, end=min(span.end, end)))
            start = turn[-1].end
        if turn:
            yield turn
