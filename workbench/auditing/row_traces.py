"""An opened row, with the mask that a trainer gives it in place of the template's."""

from dataclasses import replace
from itertools import compress

from workbench.tracing.trace import Trace


def with_mask(trace: Trace, mask: list[int]) -> Trace:
    """The trace with the trainer's mask in place of the assistant's."""
    if trace.tokens is None or trace.prompt is None or mask == trace.tokens.assistant_mask:
        return trace
    if len(mask) != len(trace.tokens):  # The other side of its pair has failed.
        return trace
    spans: list[tuple[int, int]] = []
    for start, end in compress(trace.tokens.offsets, mask):
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        elif start < end:
            spans.append((start, end))
    tokens = replace(trace.tokens, assistant_mask=mask, mask_method="labels")
    return replace(trace, tokens=tokens, prompt=replace(trace.prompt, assistant_spans=spans))


def cut_to(trace: Trace, max_length: int | None) -> Trace:
    """The trace with nothing past the maximum length in its masks."""
    if max_length is None or trace.tokens is None or trace.prompt is None:
        return trace
    mask = trace.tokens.assistant_mask
    kept_mask = mask[:max_length] + [0] * len(mask[max_length:])
    tokens = replace(trace.tokens, assistant_mask=kept_mask, max_length=max_length)
    kept_chars = max((end for _, end in tokens.offsets[:max_length]), default=0)
    spans = trace.prompt.assistant_spans
    kept_spans = [(start, min(end, kept_chars)) for start, end in spans if start < kept_chars]
    return replace(trace, tokens=tokens, prompt=replace(trace.prompt, assistant_spans=kept_spans))
