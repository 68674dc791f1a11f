"""A request whose prompt has an exact number of tokens, by padding or cutting its last message."""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from workbench.core.errors import ContextLengthError, RequestError
from workbench.protocol.request import ChatRequest
from workbench.tracing.run import prepare
from workbench.tracing.setup import ModelSetup

_FILLER = " the"  # One token in nearly every vocabulary.
_ENDINGS = ("", ".", " a", "1")  # Where one character adds several tokens, these fill the gap.
_MOST_CHARS_BACK = 4


class UnreachableLength(RequestError):
    """No text in the last message gives the prompt this length."""


def with_prompt_length(request: ChatRequest, tokens: int, setup: ModelSetup) -> ChatRequest:
    """The request with a prompt of exactly so many tokens."""
    context_length = setup.assets.context_length
    if context_length is not None and tokens >= context_length:
        raise UnreachableLength(
            f"The model's context of {context_length:,} tokens has no room for such a prompt and "
            "an answer. Give a smaller length."
        )
    own_text, with_text = _last_text(request)

    @cache
    def length_with(text: str) -> int:
        return _prompt_length(with_text(text), setup)

    missing = tokens - length_with(own_text)
    text = own_text + _FILLER * missing
    if length_with(text) == tokens:
        return with_text(text)

    longest = own_text + _FILLER * tokens
    # An empty message is no sample: templates drop it, or refuse it.
    char_counts = range(1, len(longest))
    enough = 1 + bisect_left(char_counts, tokens, key=lambda count: length_with(longest[:count]))
    for count in range(enough, max(enough - _MOST_CHARS_BACK, 0), -1):
        for ending in _ENDINGS:
            text = longest[:count] + ending
            if length_with(text) == tokens:
                return with_text(text)

    nearest = length_with(longest[:enough])
    raise UnreachableLength(
        f"No text in the last message gives a prompt of {tokens:,} tokens. With this template and "
        f"the rest of the request, the nearest has {nearest:,}. Give that length, or another "
        "request."
    )


def _last_text(request: ChatRequest) -> tuple[str, Callable[[str], ChatRequest]]:
    """The last message's last text, and the function that puts another in its place."""
    *earlier, last = request.messages
    content = last.get("content") or ""

    def with_content(new: object) -> ChatRequest:
        return request.model_copy(update={"messages": [*earlier, {**last, "content": new}]})

    if isinstance(content, str):
        return content, with_content
    places = [index for index, part in enumerate(content) if part.get("type") == "text"]
    place = max(places, default=len(content))

    def with_part(text: str) -> ChatRequest:
        part = {"type": "text", "text": text}
        return with_content([*content[:place], part, *content[place + 1 :]])

    if not places:
        return "", with_part
    return content[place]["text"], with_part


def _prompt_length(request: ChatRequest, setup: ModelSetup) -> int:
    prepared = prepare(
        request, setup.assets, template=setup.template, media=setup.media, runner=setup.runner
    )
    is_only_too_long = isinstance(prepared.error, ContextLengthError)
    if prepared.error and not is_only_too_long:
        raise prepared.error
    assert prepared.inputs is not None
    return len(prepared.inputs.ids)
