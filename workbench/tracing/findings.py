"""All stages' findings as one list, and those that concern the request itself."""

from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from workbench.core.finding import Finding, worst_first
from workbench.protocol.request import ChatRequest

# Two stages can each see these, but they have one cause.
_ONCE = (
    "stop-token-untrained",
    "placeholder-mismatch",
    "context-length",
    "empty-mask",
    "prefix-break",
    "broken-stream",
)
_CONSTRAINTS = ("response_format", "structured_outputs", "guided_json", "guided_grammar")


def merged(*sources: Any) -> list[Finding]:
    """Each source is a record, a finding, a list of findings, or None."""
    kept: dict[Any, Finding] = {}
    for source in filter(lambda each: each is not None, sources):
        for finding in (
            [source] if isinstance(source, Finding) else getattr(source, "findings", source)
        ):
            kept.setdefault(_cause(finding), finding)
    found = list(kept.values())
    if "placeholder-mismatch" in kept:
        found = [
            each
            for each in found
            if each.code != "control-token-in-input"
            or each.path != kept["placeholder-mismatch"].path
        ]
    return worst_first(found)


def _cause(finding: Finding) -> Any:
    if finding.code in _ONCE:
        return finding.code
    return finding.code, finding.path if finding.code == "ignored-field" else finding.message


def ignored_fields(
    request: ChatRequest, template_source: str | None, *, has_media: bool, is_queued: bool
) -> list[Finding]:
    """`template_source` is None when the template stage was not reached."""
    is_forced = request.tool_choice == "required" or bool(request.named_tool)
    reads_effort = template_source is None or "reasoning_effort" in template_source
    is_ignored = {
        "max_tokens": request.max_completion_tokens
        and request.max_tokens not in (None, request.max_completion_tokens),
        "priority": request.priority and not is_queued,
        "top_logprobs": request.top_logprobs and not request.logprobs,
        "mm_processor_kwargs": request.mm_processor_kwargs and not has_media,
        "reasoning_effort": request.reasoning_effort and not reads_effort,
        "parallel_tool_calls": request.parallel_tool_calls is False and not is_forced,
        **{name: is_forced and getattr(request, name) for name in _CONSTRAINTS},
    }
    strict = [
        at
        for at, tool in enumerate(request.tools or ())
        if tool.get("function", tool).get("strict")
    ]
    names = [*_unknown_fields(request), *(name for name, is_so in is_ignored.items() if is_so)]
    if strict and not is_forced:
        names.append(f"tools[{strict[0]}].function.strict")
    return [_ignored(name) for name in names]


def _unknown_fields(request: ChatRequest) -> Iterator[str]:
    yield from (name for name, value in (request.model_extra or {}).items() if value is not None)
    for field in ("stream_options", "response_format", "structured_outputs"):
        yield from (
            f"{field}.{name}"
            for name in getattr(getattr(request, field), "model_extra", None) or ()
        )


def _ignored(name: str) -> Finding:
    known = list(ChatRequest.model_fields)
    close = [] if name in known or "." in name else get_close_matches(name, known, n=1)
    text = f"{name} is accepted, but changes nothing here." + (
        f" Did you mean {close[0]!r}?" if close else ""
    )
    return Finding("ignored-field", "info", text, "request", path=name)
