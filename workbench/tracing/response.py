"""Generations and parses as an OpenAI response."""

import time
import uuid
from collections.abc import Iterable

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
from workbench.tracing.trace import TracedChoice


def empty_response(model: str) -> ChatCompletion:
    """The id and the time, which a stream needs before there is anything else."""
    return ChatCompletion(
        id=f"chatcmpl-{uuid.uuid4().hex}", created=int(time.time()), model=model, choices=[]
    )


def finish_reason(reason: str, request: ChatRequest, *, has_calls: bool) -> str:
    """With a named tool it stays "stop", as at OpenAI and in vLLM."""
    return "tool_calls" if reason == "stop" and has_calls and not request.named_tool else reason


def token_logprob(
    vocabulary: Vocabulary,
    token_id: int,
    logprob: float,
    top: Iterable[tuple[int, float]],
    most: int,
) -> TokenLogprob:
    def entry(each: int, value: float) -> TopLogprob:
        data = vocabulary.token_bytes(each)
        return TopLogprob(token=data.decode(errors="replace"), logprob=value, bytes=list(data))

    return TokenLogprob(
        **dict(entry(token_id, logprob)), top_logprobs=[entry(*pair) for pair in list(top)[:most]]
    )


def usage(choices: list[TracedChoice]) -> Usage:
    first, generated = (
        choices[0].generation,
        sum(len(each.generation.token_ids) for each in choices),
    )
    reasoning = sum(each.parse.reasoning_tokens for each in choices)
    return Usage(
        prompt_tokens=first.prompt_tokens,
        completion_tokens=generated,
        total_tokens=first.prompt_tokens + generated,
        prompt_tokens_details=PromptTokensDetails(cached_tokens=first.cached_tokens),
        completion_tokens_details=CompletionTokensDetails(reasoning_tokens=reasoning),
    )


def respond(
    head: ChatCompletion, request: ChatRequest, choices: list[TracedChoice], vocabulary: Vocabulary
) -> ChatCompletion:
    def logprobs(choice: TracedChoice, most: int) -> Logprobs:
        return Logprobs(
            content=[
                token_logprob(
                    vocabulary,
                    token.id,
                    token.logprob,
                    [(a.id, a.logprob) for a in token.alternatives],
                    most,
                )
                for token in choice.generation.tokens
                if token.id is not None and token.logprob is not None
            ]
        )

    answers = [
        Choice(
            index=index,
            message=each.parse.message,
            logprobs=None
            if request.wanted_logprobs is None
            else logprobs(each, request.wanted_logprobs),
            finish_reason=finish_reason(
                each.generation.finish_reason,
                request,
                has_calls=bool(each.parse.message.tool_calls),
            ),
        )
        for index, each in enumerate(choices)
    ]
    return head.model_copy(update={"choices": answers, "usage": usage(choices)})
