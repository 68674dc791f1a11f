"""All stages' findings as one list, and those that concern the request itself."""

from collections.abc import Iterable, Iterator
from typing import Any

from workbench.core.finding import Finding, worst_first
from workbench.core.text import suggestion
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


def merged(*sources: Any) -> list[Finding]:
    """Each source is a record, a list of findings, or None."""
    kept: dict[Any, Finding] = {}
    for source in sources:
        for finding in getattr(source, "findings", source) or ():
            kept.setdefault(finding.code if finding.code in _ONCE else (finding.code, finding.message), finding)
    found = list(kept.values())
    if "placeholder-mismatch" in kept:
        found = [
            each
            for each in found
            if each.code != "control-token-in-input" or each.path != kept["placeholder-mismatch"].path
        ]
    return worst_first(found)


def ignored(names: Iterable[str]) -> Iterator[Finding]:
    for name in names:
        hint = suggestion(name, list(ChatRequest.model_fields))
        is_typo = hint.startswith("Did") and name not in ChatRequest.model_fields and "." not in name
        text = f"{name} is accepted, but changes nothing here." + (f" {hint}" if is_typo else "")
        yield Finding("ignored-field", "info", text, "request", path=name)


def ignored_fields(request: ChatRequest, template_source: str, *, has_media: bool, is_queued: bool) -> list[Finding]:
    names = [name for name, value in (request.model_extra or {}).items() if value is not None]
    for field in ("stream_options", "response_format", "structured_outputs"):
        names += [f"{field}.{name}" for name in getattr(getattr(request, field), "model_extra", None) or ()]
    is_forced = request.tool_choice == "required" or bool(request.named_tool)
    unused = {
        "priority": not is_queued,
        "top_logprobs": not request.logprobs,
        "mm_processor_kwargs": not has_media,
        "reasoning_effort": "reasoning_effort" not in template_source,
        "parallel_tool_calls": request.parallel_tool_calls is False and not is_forced,
        **dict.fromkeys(("response_format", "structured_outputs", "guided_json", "guided_grammar"), is_forced),
    }
    names += [name for name, is_unused in unused.items() if is_unused and getattr(request, name) not in (None, 0, {})]
    names += ["parallel_tool_calls"] if unused["parallel_tool_calls"] else []
    strict = [at for at, tool in enumerate(request.tools or ()) if tool.get("function", tool).get("strict")]
    names += [f"tools[{strict[0]}].function.strict"] if strict and not is_forced else []
    return list(ignored(names))
