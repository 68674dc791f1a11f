"""Where a request's `cache_control` marks stand in its text, and what they leave uncached."""

from collections.abc import Iterator, Sequence

from workbench.agents.logged import AgentRequest
from workbench.agents.report import LogStep
from workbench.core.finding import Finding
from workbench.protocol.dialects import Conversion
from workbench.protocol.paths import is_within
from workbench.templates.engine.source_map import Span

_MOST_BREAKPOINTS = 16  # Anthropic takes four.
_UNCACHED_SHARE = 0.25
_HOLDERS = ("tools", "system", "messages", "content", "tool_calls")


def breakpoint_offsets(request: AgentRequest, spans: Sequence[Span]) -> list[int]:
    """The offset at the end of each marked block, in order. A mark on the request is at its end."""
    offsets = set()
    for path in list(_marked_paths(request.entry.body, ""))[-_MOST_BREAKPOINTS:]:
        if not path:
            offsets.add(spans[-1].end)
        elif request.conversion is None:
            offsets.add(_end_of(path, spans))
        else:
            offsets.add(max(_converted_ends(path, request.conversion, spans), default=0))
    return sorted(offsets - {0})


def uncached_history(
    requests: Sequence[AgentRequest], steps: Sequence[LogStep]
) -> Iterator[Finding]:
    """The finding if requests repeat much that no breakpoint has had stored."""
    held = [step for step in steps if step.previous is not None and step.break_path is None]
    held = [step for step in held if not steps[step.previous or 0].is_failed]
    marked = [step for step in held if _has_mark(requests[step.index])]
    repeated = sum(steps[step.previous or 0].prompt_chars or 0 for step in marked)
    uncached = repeated - sum(step.reusable_chars or 0 for step in marked)
    advice = "Put cache_control on the last block of each request."
    if uncached > _UNCACHED_SHARE * repeated:
        message = (
            f"{uncached / repeated:.0%} of what the requests repeat lies beyond the reach of their "
            f"cache breakpoints, so it is computed again at every step. {advice}"
        )
        yield Finding("uncached-history", "warning", message, "request")
    is_anthropic = any(step.protocol == "anthropic" for step in held)
    if is_anthropic and not marked and not any(step.cached_tokens for step in steps):
        message = (
            "No request has a cache breakpoint, and the log shows no reuse. Anthropic's servers "
            f"cache nothing without one, though vLLM and llama.cpp do. {advice}"
        )
        yield Finding("uncached-history", "warning", message, "request")


def _has_mark(request: AgentRequest) -> bool:
    return next(_marked_paths(request.entry.body, ""), None) is not None


def _marked_paths(value: object, path: str) -> Iterator[str]:
    if not isinstance(value, dict):
        return
    if value.get("cache_control"):
        yield path
    for name in _HOLDERS:
        blocks = value.get(name)
        if isinstance(blocks, list):
            for index, block in enumerate(blocks):
                yield from _marked_paths(block, f"{path}.{name}[{index}]".removeprefix("."))


def _end_of(path: str, spans: Sequence[Span]) -> int:
    """The end of the last span that is of a field, or of its parent. 0 if there is none."""
    for span in reversed(spans):
        if span.path and (is_within(span.path, path) or is_within(path, span.path)):
            return span.end
    return 0


def _converted_ends(path: str, conversion: Conversion, spans: Sequence[Span]) -> Iterator[int]:
    """The end of each piece of text that a block was converted to."""
    for converted, pieces in conversion.joins.items():
        marked = [index for index, (_, sent) in enumerate(pieces) if is_within(sent, path)]
        if marked:
            rest = sum(length for length, _ in pieces[marked[-1] + 1 :])
            # A span ends with a newline of ours, which lies after the rest.
            yield _end_of(converted, spans) - rest - bool(rest)
    for converted, sent in conversion.paths.items():
        if is_within(sent, path):
            yield _end_of(converted, spans)
