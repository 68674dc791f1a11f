"""A server's deltas as a `Parse`, so that they can be stepped through as our parser's are."""

from collections.abc import Iterator, Sequence

from workbench.parsing.recorder import Diagram, Parse, Step
from workbench.parsing.served.symptom import call_field
from workbench.parsing.sink import Kind, Segment
from workbench.protocol.response import Delta, assemble

SERVER_STREAM = "server stream"
"""What such a parse has as its `format`."""

# A server's parser is hidden, so its states are named after the field that was sent last.
_STATES = {
    "start": "discard",
    "reasoning": "reasoning",
    "content": "content",
    "tool_calls": "json",
    "done": "ended",
}
_EDGES = (
    ("start", "", "reasoning"),
    ("start", "", "content"),
    ("start", "", "tool_calls"),
    ("reasoning", "", "content"),
    ("reasoning", "", "tool_calls"),
    ("content", "", "tool_calls"),
    ("content", "", "done"),
    ("tool_calls", "", "done"),
)


def parse_of_deltas(deltas: Sequence[Delta]) -> Parse:
    """A parse with no findings, whose text is all that the deltas hold, in the order sent."""
    steps, segments = _steps_and_segments(deltas)
    return Parse(
        format=SERVER_STREAM,
        thinking=None,
        text="".join(step.text for step in steps),
        message=assemble(deltas),
        steps=steps,
        segments=segments,
        findings=[],
        diagram=Diagram(dict(_STATES), list(_EDGES), {}),
    )


def offset_in_text(deltas: Sequence[Delta], field: str, offset: int) -> int | None:
    """Where a character of one field stands in the text of `parse_of_deltas`."""
    indexes = sorted({call.index for delta in deltas for call in delta.tool_calls})
    fields = {index: call_field(position) for position, index in enumerate(indexes)}
    start = 0
    for delta in deltas:
        for call_index, kind, text in _texts_of(delta):
            if field == (kind if call_index is None else fields[call_index]):
                if offset < len(text):
                    return start + offset
                offset -= len(text)
            start += len(text)
    return None


def _texts_of(delta: Delta) -> Iterator[tuple[int | None, Kind, str]]:
    """Each piece of text in a delta, after its call's index and the kind of its field."""
    if delta.reasoning:
        yield None, "reasoning", delta.reasoning
    if delta.content:
        yield None, "content", delta.content
    for call in delta.tool_calls:
        if call.function.name:
            yield call.index, "name", call.function.name
        if call.function.arguments:
            yield call.index, "arguments", call.function.arguments


def _steps_and_segments(deltas: Sequence[Delta]) -> tuple[list[Step], list[Segment]]:
    """A step for each delta, and the segments of the text that they make together."""
    steps = []
    segments: list[Segment] = []
    state = "start"
    offset = 0
    for delta in deltas:
        state_before = state
        step_start = offset
        step_text = ""
        for _, kind, text in _texts_of(delta):
            segment_start = offset
            if segments and segments[-1].kind == kind:
                segment_start = segments.pop().start
            offset += len(text)
            segments.append(Segment(segment_start, offset, kind))
            step_text += text
            state = kind if kind in _STATES else "tool_calls"
        steps.append(_step(step_start, step_text, state_before, state, [delta]))
    steps.append(_step(offset, "", state, "done", []))
    return steps, segments


def _step(start: int, text: str, state_before: str, state_after: str, deltas: list[Delta]) -> Step:
    """A step of which only the result is known."""
    return Step(
        start=start,
        text=text,
        token_ids=None,
        state_before=state_before,
        state_after=state_after,
        transitions=[],
        held="",
        events=[],
        deltas=deltas,
    )
