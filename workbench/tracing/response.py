"""The response stage: choices as an OpenAI chat completion."""

import time
import uuid
from collections.abc import Sequence

from workbench.generation.backend import Alternative
from workbench.generation.generate import TracedChoice
from workbench.generation.summary import Generation
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import (
    ChatCompletion,
    Choice,
    CompletionTokensDetails,
    Logprobs,
    PromptTokensDetails,
    TokenLogprob,
    TopLogprob,
    Usage,
)
from workbench.tokens.vocabulary import Vocabulary


def empty_response(model: str) -> ChatCompletion:
    """A response with only its id and time, which a stream needs before there is anything else."""
    return ChatCompletion(
        id=f"chatcmpl-{uuid.uuid4().hex}", created=int(time.time()), model=model, choices=[]
    )


def build_response(
    head: ChatCompletion, request: ChatRequest, choices: list[TracedChoice], vocabulary: Vocabulary
) -> ChatCompletion:
    """`head`, filled in with the choices and their usage."""
    answers = []
    for index, choice in enumerate(choices):
        message = choice.parse.message
        reason = finish_reason(
            choice.generation.finish_reason, request, has_calls=bool(message.tool_calls)
        )
        logprobs = _logprobs(choice.generation, request.wanted_logprobs, vocabulary)
        answers.append(
            Choice(index=index, message=message, logprobs=logprobs, finish_reason=reason)
        )
    return head.model_copy(update={"choices": answers, "usage": _usage(choices)})


def finish_reason(reason: str, request: ChatRequest, *, has_calls: bool) -> str:
    """The reason that a client is told. With a named tool it stays "stop", as at OpenAI."""
    if reason == "stop" and has_calls and not request.named_tool:
        return "tool_calls"
    return reason


def token_logprob(
    sampled: Alternative, alternatives: Sequence[Alternative], vocabulary: Vocabulary
) -> TokenLogprob:
    """One token's entry in a response's `logprobs`."""
    top = [_top_logprob(alternative, vocabulary) for alternative in alternatives]
    return TokenLogprob(**dict(_top_logprob(sampled, vocabulary)), top_logprobs=top)


def _top_logprob(token: Alternative, vocabulary: Vocabulary) -> TopLogprob:
    data = token.text.encode() if token.id is None else vocabulary.token_bytes(token.id)
    return TopLogprob(token=data.decode(errors="replace"), logprob=token.logprob, bytes=list(data))


def _logprobs(
    generation: Generation, wanted: int | None, vocabulary: Vocabulary
) -> Logprobs | None:
    if wanted is None:
        return None
    content = []
    for token in generation.tokens:
        if token.logprob is not None:
            sampled = Alternative(token.id, token.text, token.logprob)
            content.append(token_logprob(sampled, token.alternatives[:wanted], vocabulary))
    return Logprobs(content=content)


def _usage(choices: list[TracedChoice]) -> Usage:
    first = choices[0].generation
    generated = sum(len(choice.generation.tokens) for choice in choices)
    reasoning = sum(choice.parse.reasoning_tokens for choice in choices)
    return Usage(
        prompt_tokens=first.prompt_tokens,
        completion_tokens=generated,
        total_tokens=first.prompt_tokens + generated,
        prompt_tokens_details=PromptTokensDetails(cached_tokens=first.cached_tokens),
        completion_tokens_details=CompletionTokensDetails(reasoning_tokens=reasoning),
    )
