"""Findings about request fields that change nothing."""

from collections.abc import Iterator
from difflib import get_close_matches
from functools import lru_cache

from workbench.core.finding import Finding
from workbench.generation.grammars import forces_a_call
from workbench.protocol.request import ChatRequest

_TYPO_RATIO = 0.8
_CONSTRAINTS = ("response_format", "structured_outputs", "guided_json", "guided_grammar")
# Real fields of OpenAI, vLLM, SGLang or llama.cpp. They are no typos, however near to ours.
_USED_ELSEWHERE = frozenset(
    """
    audio bad_words best_of cache_prompt chat_template echo function_call functions grammar
    guided_choice guided_regex include_reasoning include_stop_str_in_output json_schema
    length_penalty media_io_kwargs metadata modalities n_probs prediction prompt_cache_key
    prompt_logprobs reasoning reasoning_format repeat_penalty request_id return_token_ids
    safety_identifier service_tier skip_special_tokens spaces_between_special_tokens stop_regex
    store truncate_prompt_tokens typical_p user verbosity web_search_options
    """.split()  # noqa: SIM905
)


def misspelt(request: ChatRequest) -> list[Finding]:
    """Unknown fields that are nearly known ones. Another server may well read the other ones."""
    findings = []
    for name in _unknown_fields(request):
        meant = meant_field(name)
        if meant:
            text = f"{name} is no request field, so it changes nothing. Did you mean {meant!r}?"
            findings.append(
                Finding("ignored-field", "info", text, "request", path=name, blame="client")
            )
    return findings


def here(
    request: ChatRequest, template_source: str | None, *, has_media: bool, is_queued: bool
) -> list[Finding]:
    """Every field that changes nothing when the workbench itself answers the request.

    `template_source` is None when the template stage was not reached.
    """
    names = [name for name in _unknown_fields(request) if not meant_field(name)]
    names += _unused_fields(request)
    if request.priority and not is_queued:
        names.append("priority")
    if request.mm_processor_kwargs and not has_media:
        names.append("mm_processor_kwargs")
    reads_effort = template_source is None or any(
        name in template_source for name in ("reasoning_effort", "enable_thinking")
    )
    if request.reasoning_effort and not reads_effort:
        names.append("reasoning_effort")
    findings = misspelt(request)
    for name in names:
        text = f"{name} is accepted, but changes nothing here."
        findings.append(Finding("ignored-field", "info", text, "request", path=name))
    return findings


@lru_cache(maxsize=256)  # An audit asks for the same names in every row.
def meant_field(name: str) -> str | None:
    """The request field that a name is a misspelling of."""
    if name in _USED_ELSEWHERE or name in ChatRequest.model_fields or "." in name:
        return None
    close = get_close_matches(name.lower(), ChatRequest.model_fields, 1, _TYPO_RATIO)
    return close[0] if close else None


def _unknown_fields(request: ChatRequest) -> Iterator[str]:
    for name, value in (request.model_extra or {}).items():
        if value is not None:
            yield name
    for field in ("stream_options", "response_format", "structured_outputs"):
        group = getattr(request, field)
        if group is not None:
            yield from (f"{field}.{name}" for name in group.model_extra or ())


def _unused_fields(request: ChatRequest) -> Iterator[str]:
    """Known fields that the request's other fields leave without effect."""
    limit = request.max_completion_tokens
    if limit and request.max_tokens not in (None, limit):
        yield "max_tokens"
    if request.top_logprobs and not request.logprobs:
        yield "top_logprobs"
    if forces_a_call(request):
        yield from (name for name in _CONSTRAINTS if getattr(request, name))
        return
    if request.parallel_tool_calls is False:
        yield "parallel_tool_calls"
    for index, tool in enumerate(request.tools or ()):
        if tool.get("function", tool).get("strict"):
            yield f"tools[{index}].function.strict"
            return
