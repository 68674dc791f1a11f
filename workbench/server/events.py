"""A job's events as the chunks of a stream."""

import json
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from workbench.core.values import Json
from workbench.generation.controls import Piece
from workbench.protocol.request import StreamOptions
from workbench.protocol.response import ChatCompletionChunk, ChunkChoice, Delta, Logprobs, Usage
from workbench.server.errors import HttpError
from workbench.server.served_request import ServedRequest
from workbench.tracing.response import finish_reason, token_logprob
from workbench.tracing.trace import Trace


def _event(data: Any) -> str:
    return f"data: {json.dumps(data)}\n\n"  # ASCII, since some clients split lines at U+2028.


async def stream(
    job: ServedRequest, event: Piece | Trace, head: Json, choices: Callable[[Piece], Iterator[Json]]
) -> AsyncIterator[str]:
    """Leaving early, as when the client disconnects, stops the job."""
    options, generated = job.request.stream_options or StreamOptions.model_construct(), 0
    try:
        while not isinstance(event, Trace):
            generated += event.token_id is not None
            prompt = len(job.tracer.exchange.prompt_ids)
            so_far = Usage(
                prompt_tokens=prompt, completion_tokens=generated, total_tokens=prompt + generated
            )
            usage = so_far.model_dump(exclude_none=True) if options.continuous_usage_stats else None
            for choice in choices(event):
                yield _event(
                    {
                        **head,
                        "choices": [choice],
                        **({"usage": usage} if options.include_usage else {}),
                    }
                )
            event = await job.next()
        if options.include_usage and event.response and event.response.usage:
            yield _event({**head, "choices": [], "usage": event.response.usage.model_dump()})
    except HttpError as error:
        yield _event(error.body.model_dump())
    finally:
        job.stop()
    yield "data: [DONE]\n\n"


def logprobs_of(job: ServedRequest, piece: Piece) -> Logprobs | None:
    odds, most = piece.probabilities, job.request.wanted_logprobs
    if odds is None or most is None or piece.token_id is None:
        return None
    return Logprobs(
        content=[
            token_logprob(
                job.tracer.exchange.model.vocabulary, piece.token_id, odds.logprob, odds.top, most
            )
        ]
    )


def chat_head(job: ServedRequest) -> Json:
    head = job.tracer.head
    return ChatCompletionChunk(
        id=head.id, created=head.created, model=head.model, choices=[]
    ).model_dump(exclude_none=True)


def chat_choices(job: ServedRequest) -> Callable[[Piece], Iterator[Json]]:
    has_calls: dict[int, bool] = {}

    def choices(piece: Piece) -> Iterator[Json]:
        index, logprobs = piece.choice, logprobs_of(job, piece)
        if index not in has_calls:
            yield ChunkChoice(index=index, delta=Delta(role="assistant")).model_dump()
        has_calls[index] = has_calls.get(index, False) or any(
            delta.tool_calls for delta in piece.deltas
        )
        for position, delta in enumerate(piece.deltas or [Delta()] * bool(logprobs)):
            yield ChunkChoice(
                index=index, delta=delta, logprobs=None if position else logprobs
            ).model_dump()
        if piece.finish_reason:
            reason = finish_reason(piece.finish_reason, job.request, has_calls=has_calls[index])
            yield ChunkChoice(index=index, finish_reason=reason).model_dump()

    return choices
