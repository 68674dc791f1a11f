"""How much of one turn a prefix cache can reuse for the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.finding import Finding, merge_findings
from workbench.core.record import Record
from workbench.core.text import common_prefix, count, quote
from workbench.core.validation import require_count
from workbench.protocol.changes import REASONING_KEYS, FieldChange, changes_between, undone
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.request import ChatRequest
from workbench.templates.engine.source_map import span_at
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template, TemplateLike
from workbench.tokens.characters import is_whole, whole_range, whole_text
from workbench.tokens.models import load_text_parts
from workbench.tokens.prefix_cause import (
    TEMPLATE_ADVICE,
    PrefixCause,
    PrefixTrial,
    advice_for,
    describe_change,
)
from workbench.tokens.vocabulary import Vocabulary

_CONTEXT_TOKENS = 12
_DIFFERING_TOKENS = 24


@dataclass(frozen=True)
class PrefixComparison(Record):
    """The tokens that a server has cached, against those of the next prompt.

    `first_difference` is None when the next prompt begins with all that was cached. Only whole
    blocks are reused. `before` and `after` hold the text of the tokens from the difference on, and
    `context` that of those ahead of it. `line` is the template line that wrote the difference.
    `partial_spellings` has the bytes, in hexadecimal, of the texts that are part of a character.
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
    partial_spellings: dict[str, str] = field(default_factory=dict)


def compare_prefix(
    request: RequestLike,
    model: object,
    *,
    previous: RequestLike | None = None,
    completion: str | Sequence[int] | None = None,
    template: TemplateLike | None = None,
    block_size: int = 16,
    protocol: str | None = None,
) -> PrefixComparison:
    """Compare the previous turn's prompt and completion with this request's prompt.

    >>> import workbench as wb
    >>> model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    >>> chat = [
    ...     {"role": "user", "content": "When is high tide?"},
    ...     {"role": "assistant", "content": "At six."},
    ...     {"role": "user", "content": "Thanks!"},
    ... ]
    >>> wb.compare_prefix(chat, model).lost_tokens
    0
    >>> edited = wb.compare_prefix(chat, model, completion="At 6.<|im_end|>")
    >>> edited.before, edited.lost_tokens
    ([' ', '6', '.', '<|im_end|>'], 4)

    The previous turn is taken from the request's own history unless you give it. Give `completion`
    as the model's raw text or ids when you have it: otherwise it is the last assistant message, as
    the template writes a final turn. `protocol` names the protocol of both requests. If one is
    converted, the findings say so.
    """
    require_count("block_size", block_size)
    chat_template, vocabulary = load_text_parts(model, template)
    chat, conversion = read_request(request, protocol)
    notes: list[Finding] = []
    if previous is None:
        earlier_chat = _previous_turn(chat)
    else:
        earlier_chat, notes = _read_previous(previous, protocol)

    asked = render(earlier_chat, chat_template)
    earlier = asked
    if completion is None:
        index = len(earlier_chat.messages)
        answer, earlier = rendered_answer(chat, index, asked, chat_template)
        cached = _cached_ids(asked, answer, vocabulary)
    else:
        cached = _cached_ids(asked, completion, vocabulary)
    prompt = render(chat, chat_template)
    if not prompt.text.startswith(asked.text):
        # A final answer may repeat the generation prompt from another line. The cache has this one.
        earlier = asked
    comparison = compare_ids(cached, earlier, prompt, vocabulary, block_size)
    findings = comparison.findings
    # Without a completion, both texts are the template's writing of the same answer.
    cause = find_cause(earlier_chat, asked, chat, prompt, chat_template)
    if cause is None and completion is None:
        cause = PrefixCause("template")
    findings = [with_cause(finding, cause) for finding in findings]
    if conversion is not None:
        findings = [*map(conversion.as_sent, findings), *conversion.findings]
    return replace(comparison, findings=merge_findings(findings, notes))


def _read_previous(
    previous: RequestLike, protocol: str | None
) -> tuple[ChatRequest, list[Finding]]:
    """The previous request, and the finding that says so if it was converted."""
    chat, conversion = read_request(previous, protocol)
    if conversion is None:
        return chat, []
    notes = []
    for finding in conversion.findings:
        if finding.code == "converted-request":
            message = f"The previous request: {finding.message}"
            # A path would be taken to point into the current request.
            notes.append(replace(finding, message=message, path=None, subject="previous request"))
    return chat, notes


def find_cause(
    earlier: ChatRequest, asked: Prompt, request: ChatRequest, prompt: Prompt, template: Template
) -> PrefixCause | None:
    """Why `prompt` does not begin with the `earlier` request's, or None if it does."""
    offset = common_prefix(asked.text, prompt.text)
    if offset == len(asked.text):
        return None
    trial = PrefixTrial(
        earlier=earlier,
        request=request,
        cached_text=asked.text,
        offset=offset,
        spans=[span_at(side.spans, offset) for side in (prompt, asked) if side.spans],
        render=lambda chat: render(chat, template).text,
    )
    return trial.cause(changes_between(earlier, request))


def dropped_reasoning(
    earlier: ChatRequest, reasoning: str, request: ChatRequest, prompt: Prompt, template: Template
) -> list[Finding]:
    """The finding if the earlier answer is sent back without reasoning that the template keeps."""
    index = len(earlier.messages)
    echo = request.messages[index] if index < len(request.messages) else {}
    if echo.get("role") != "assistant" or reasoning.strip() in prompt.text:
        return []
    if any(map(echo.get, REASONING_KEYS)):
        return []
    change = FieldChange(
        ("messages", index, REASONING_KEYS[0]), "dropped-reasoning", reasoning, None
    )
    try:
        mended = render(undone(request, earlier, [change]), template)
    except WorkbenchError:
        return []
    if reasoning.strip() not in mended.text:
        return []
    loss = "A prefix cache stops at the previous answer."
    return [with_cause(Finding("prefix-break", "info", loss), PrefixCause("client", change))]


def with_cause(finding: Finding, cause: PrefixCause | None) -> Finding:
    """A finding of `compare_ids`, with who broke the prefix and what mends it."""
    if finding.code != "prefix-break":
        return finding
    if cause is None:
        advice = (
            "The answer in the history is not what the model wrote: the server's parser, the "
            "client or the template has changed it. Keep it as it was generated."
        )
        return replace(finding, message=f"{finding.message} {advice}")
    change = cause.change
    if change is None:
        return replace(finding, message=f"{finding.message} {TEMPLATE_ADVICE}", blame=cause.blame)
    message = f"{finding.message} {describe_change(change, change.path)} {advice_for(change)}"
    path = change.path if change.message is None else f"messages[{change.message}]"
    return replace(finding, message=message, blame=cause.blame, path=path, line=None)


def _previous_turn(request: ChatRequest) -> ChatRequest:
    """The request that the last answer in the history replied to."""
    for index in reversed(range(1, len(request.messages) - 1)):
        if request.messages[index]["role"] == "assistant":
            return _shortened(request, index, generation_prompt=True)
    raise RequestError(
        "The request has no earlier turn to compare with. Add an answer and another question."
    )


def _shortened(request: ChatRequest, length: int, *, generation_prompt: bool) -> ChatRequest:
    changes = {
        "messages": request.messages[:length],
        "add_generation_prompt": generation_prompt,
        "continue_final_message": False,
    }
    return request.model_copy(update=changes)


def _cached_ids(
    asked: Prompt, completion: str | Sequence[int], vocabulary: Vocabulary
) -> list[int]:
    """The ids that a turn left in the cache."""
    if isinstance(completion, str):
        completion = vocabulary.encode_inside(completion, as_plain_text=False)
    prompt_ids, _ = vocabulary.encode(asked.text)
    return prompt_ids + vocabulary.check_ids(completion)


def rendered_answer(
    chat: ChatRequest, index: int, asked: Prompt, template: Template
) -> tuple[str, Prompt]:
    """A message's text as a final turn, and a rendering that begins with `asked`.

    The text is empty if the chat has no assistant message at `index`.
    """
    if index >= len(chat.messages) or chat.messages[index]["role"] != "assistant":
        return "", asked
    replied = render(_shortened(chat, index + 1, generation_prompt=False), template)
    start = end = 0
    if replied.assistant_spans:
        start, end = replied.assistant_spans[-1]
    if replied.text.startswith(asked.text):
        return replied.text[len(asked.text) : end].rstrip("\n"), replied
    return replied.text[start:end].rstrip("\n"), asked


def compare_ids(
    cached: list[int], earlier: Prompt, prompt: Prompt, vocabulary: Vocabulary, block_size: int = 16
) -> PrefixComparison:
    """Compare cached ids with a prompt's. `earlier` is the rendering that `cached` begins with.

    A finding of a break says only what is lost: `with_cause` adds the rest.
    """
    ids, offsets = vocabulary.encode(prompt.text)
    shared = common_prefix(cached, ids)
    cached_bytes = list(map(vocabulary.token_bytes, cached))
    prompt_bytes = list(map(vocabulary.token_bytes, ids))
    window = (max(shared - _CONTEXT_TOKENS, 0), shared + _DIFFERING_TOKENS)
    first, prompt_end = whole_range(prompt_bytes, *window)
    _, cached_end = whole_range(cached_bytes, *window)
    context = prompt_bytes[first:shared]
    before = cached_bytes[shared:cached_end]
    after = prompt_bytes[shared:prompt_end]
    partial = [data for data in (*context, *before, *after) if not is_whole(data)]

    comparison = PrefixComparison(
        cached_tokens=len(cached),
        prompt_tokens=len(ids),
        shared_tokens=shared,
        first_difference=None,
        lost_tokens=len(cached) - shared,
        lost_blocks=len(cached) // block_size - shared // block_size,
        block_size=block_size,
        line=None,
        context=list(map(_piece, context)),
        before=list(map(_piece, before)),
        after=list(map(_piece, after)),
        findings=[],
        partial_spellings={_piece(data): data.hex() for data in partial},
    )
    if not comparison.lost_tokens:
        return comparison

    offset = len(prompt.text) - 1
    if shared < len(ids):
        offset = offsets[shared][0]
    span = prompt.span_at(offset)
    line = span.line
    shared_chars = common_prefix(earlier.text, prompt.text)
    if shared_chars < len(earlier.text):
        line = earlier.span_at(shared_chars).line
    path = None if span.message is None else f"messages[{span.message}]"

    is_same_text = prompt.text.encode().startswith(b"".join(cached_bytes))
    cached_text = whole_text(cached_bytes, shared, cached_end)
    prompt_text = whole_text(prompt_bytes, shared, prompt_end)
    finding = _loss(comparison, cached_text, prompt_text, is_same_text)
    finding = replace(finding, line=line, path=path, offset=offset)
    return replace(comparison, first_difference=shared, line=line, findings=[finding])


def _piece(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _loss(
    comparison: PrefixComparison, cached_text: str, prompt_text: str, is_same_text: bool
) -> Finding:
    """The finding for cached tokens that can't be reused."""
    token = comparison.shared_tokens
    loss = (
        f"The cache has {quote(cached_text, 40)} at token {token:,}, "
        f"and this prompt has {quote(prompt_text, 40)}. "
        f"That loses {count(comparison.lost_tokens, 'token')}, "
        f"or {count(comparison.lost_blocks, 'block')} of {comparison.block_size}."
    )
    if is_same_text:
        message = (
            f"{loss} The text is the same, but it is split into other tokens. "
            "Send ids, not text, to keep the cache."
        )
        return Finding(
            "retokenization-drift", "info", message, "tokens", token=token, subject="cached prefix"
        )
    return Finding("prefix-break", "info", loss, "tokens", token=token)
