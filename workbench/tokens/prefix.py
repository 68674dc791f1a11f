"""How much of one turn a prefix cache can reuse for the next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.text import common_prefix, count, quote
from workbench.core.validation import require_count
from workbench.protocol.read import RequestLike, as_request
from workbench.protocol.request import ChatRequest
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template, TemplateLike
from workbench.tokens.models import load_text_parts
from workbench.tokens.vocabulary import Vocabulary


@dataclass(frozen=True)
class PrefixComparison(Record):
    """`first_difference` is None when the next prompt begins with all that was cached.

    Only whole blocks are reused. `before` and `after` hold the text of the tokens from the difference on, and
    `context` that of those ahead of it. `line` is the template line that wrote the difference.
    """

    view = "PrefixComparison"

    cached_tokens: int
    prompt_tokens: int
    shared_tokens: int
    first_difference: int | None
    lost_tokens: int
    lost_blocks: int
    block_size: int
    line: int | None
    context: list[str]
    before: list[str]
    after: list[str]
    findings: list[Finding]


def compare_prefix(
    request: RequestLike,
    model: Any,
    *,
    previous: RequestLike | None = None,
    completion: str | Sequence[int] | None = None,
    template: TemplateLike | None = None,
    block_size: int = 16,
) -> PrefixComparison:
    """Compare the previous turn's prompt plus completion with this request's prompt.

    The previous turn is taken from the request's own history unless you give it. Give `completion` as the model's raw
    text or ids when you have it: otherwise it is the last assistant message, as the template writes a final turn.
    """
    require_count("block_size", block_size)
    chosen, vocabulary = load_text_parts(model, template)
    now = as_request(request)
    earlier = _previous_turn(now) if previous is None else as_request(previous)
    asked, prompt = render(earlier, chosen), render(now, chosen)
    replied = asked
    if completion is None:
        replied, completion = _rendered_completion(now, len(earlier.messages), asked, chosen)
    tail = (
        vocabulary.encode_inside(completion, as_plain_text=False)
        if isinstance(completion, str)
        else completion
    )
    cached = [*vocabulary.encode(asked.text)[0], *vocabulary.check_ids(tail)]
    return compare_ids(
        cached,
        replied if replied.text.startswith(asked.text) else asked,
        prompt,
        vocabulary,
        block_size,
    )


def _previous_turn(request: ChatRequest) -> ChatRequest:
    answered = [
        at
        for at, message in enumerate(request.messages[:-1])
        if at and message["role"] == "assistant"
    ]
    if not answered:
        raise RequestError(
            "The request has no earlier turn to compare with. Add an answer and another question."
        )
    return _shortened(request, answered[-1], generation_prompt=True)


def _shortened(request: ChatRequest, length: int, *, generation_prompt: bool) -> ChatRequest:
    changes = {"add_generation_prompt": generation_prompt, "continue_final_message": False}
    return request.model_copy(update={"messages": request.messages[:length], **changes})


def _rendered_completion(
    request: ChatRequest, index: int, asked: Prompt, template: Template
) -> tuple[Prompt, str]:
    if [message["role"] for message in request.messages[index : index + 1]] != ["assistant"]:
        return asked, ""
    replied = render(_shortened(request, index + 1, generation_prompt=False), template)
    start, end = replied.assistant_spans[-1] if replied.assistant_spans else (0, 0)
    return replied, replied.text[
        len(asked.text) if replied.text.startswith(asked.text) else start : end
    ].rstrip("\n")


def compare_ids(
    cached: list[int], earlier: Prompt, prompt: Prompt, vocabulary: Vocabulary, block_size: int = 16
) -> PrefixComparison:
    """`earlier` is the rendering that `cached` begins with."""
    ids, offsets = vocabulary.encode(prompt.text)
    shared = common_prefix(cached, ids)
    lost, lost_blocks = len(cached) - shared, len(cached) // block_size - shared // block_size
    context, before, after = (
        [vocabulary.token_text(each) for each in part]
        for part in (
            ids[max(shared - 12, 0) : shared],
            cached[shared : shared + 24],
            ids[shared : shared + 24],
        )
    )
    line, findings = None, []
    if lost:
        offset = offsets[shared][0] if shared < len(ids) else len(prompt.text) - 1
        span = prompt.span_at(offset)
        differs_at = common_prefix(earlier.text, prompt.text)
        line = earlier.span_at(differs_at).line if differs_at < len(earlier.text) else span.line
        is_same_text = prompt.text.encode().startswith(
            b"".join(map(vocabulary.token_bytes, cached))
        )
        cause = (
            "The text is the same, but it is split into other tokens. Send ids, not text, to keep the cache."
            if is_same_text
            else "Some templates do this on purpose; to avoid the cost, keep history as it was generated."
        )
        message = (
            f"The cache has {quote(''.join(before), 40)} at token {shared:,}, and this prompt has "
            f"{quote(''.join(after), 40)}. That loses {count(lost, 'token')}, or {count(lost_blocks, 'block')} of "
            f"{block_size}. {cause}"
        )
        code = "retokenization-drift" if is_same_text else "prefix-break"
        path = None if span.message is None else f"messages[{span.message}]"
        findings.append(Finding(code, "info", message, "tokens", line, path, offset, shared))
    return PrefixComparison(
        cached_tokens=len(cached),
        prompt_tokens=len(ids),
        shared_tokens=shared,
        first_difference=shared if lost else None,
        lost_tokens=lost,
        lost_blocks=lost_blocks,
        block_size=block_size,
        line=line,
        context=context,
        before=before,
        after=after,
        findings=findings,
    )
