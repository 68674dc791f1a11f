"""A served request's events, as the chunks of a stream."""

import json
from collections.abc import AsyncIterator, Iterator
from typing import Protocol

from workbench.core.values import Json
from workbench.generation.backend import Alternative
from workbench.generation.choice import ChoiceUpdate
from workbench.protocol.request import StreamOptions
from workbench.protocol.response import ChatCompletionChunk, ChunkChoice, Delta, Logprobs, Usage
from workbench.server.errors import HttpError
from workbench.server.served_request import Event, ServedRequest
from workbench.tracing.response import finish_reason, token_logprob
from workbench.tracing.trace import Trace


class ChunkWriter(Protocol):
    """The shape of one route's chunks."""

    head: Json
    """The fields that every chunk repeats."""

    def choices(self, update: ChoiceUpdate) -> Iterator[Json]:
        """One entry of `choices` for each chunk that an update makes."""


class ChatChunks:
    """The chunks of `/v1/chat/completions`."""

    def __init__(self, served: ServedRequest) -> None:
        head = served.head
        empty = ChatCompletionChunk(id=head.id, created=head.created, model=head.model, choices=[])
        self.head = empty.model_dump(exclude_none=True)
        self._served = served
        self._begun: set[int] = set()
        self._with_calls: set[int] = set()

    def choices(self, update: ChoiceUpdate) -> Iterator[Json]:
        index = update.choice
        if index not in self._begun:
            self._begun.add(index)
            yield ChunkChoice(index=index, delta=Delta(role="assistant")).model_dump()
        logprobs = _logprobs(self._served, update)
        deltas = update.deltas
        if logprobs and not deltas:  # A token that is held back still has its logprobs sent.
            deltas = [Delta()]
        for delta in deltas:
            if delta.tool_calls:
                self._with_calls.add(index)
            yield ChunkChoice(index=index, delta=delta, logprobs=logprobs).model_dump()
            logprobs = None
        if update.finish_reason:
            has_calls = index in self._with_calls
            reason = finish_reason(update.finish_reason, self._served.request, has_calls=has_calls)
            yield ChunkChoice(index=index, finish_reason=reason).model_dump()


class TokenChunks:
    """The chunks of `/inference/v1/generate`."""

    def __init__(self, served: ServedRequest, head: Json) -> None:
        self.head = head
        self._served = served

    def choices(self, update: ChoiceUpdate) -> Iterator[Json]:
        ids = [] if update.token_id is None else [update.token_id]
        logprobs = _logprobs(self._served, update)
        yield token_choice(update.choice, ids, update.finish_reason, logprobs)


def token_choice(index: int, ids: list[int], reason: str | None, logprobs: Logprobs | None) -> Json:
    """One choice of `/inference/v1/generate`, streamed or whole."""
    return {
        "index": index,
        "token_ids": ids,
        "finish_reason": reason,
        "logprobs": logprobs.model_dump() if logprobs else None,
    }


async def stream(served: ServedRequest, first: Event, writer: ChunkWriter) -> AsyncIterator[str]:
    """The server-sent events. Leaving early, as when the client disconnects, stops the request."""
    options = served.request.stream_options or StreamOptions.model_construct()
    generated_tokens = 0
    event = first
    try:
        while not isinstance(event, Trace):
            generated_tokens += event.token is not None
            usage = _running_usage(served, options, generated_tokens)
            for choice in writer.choices(event):
                yield _framed({**writer.head, "choices": [choice], **usage})
            event = await served.next_event()
        if options.include_usage and event.response and event.response.usage:
            yield _framed(
                {**writer.head, "choices": [], "usage": event.response.usage.model_dump()}
            )
    except HttpError as error:
        yield _framed(error.body.model_dump())
    finally:
        served.stop()
    yield "data: [DONE]\n\n"


def _framed(data: Json) -> str:
    return f"data: {json.dumps(data)}\n\n"  # ASCII, since some clients split lines at U+2028.


def _running_usage(served: ServedRequest, options: StreamOptions, generated_tokens: int) -> Json:
    """The `usage` field of a chunk ahead of the last, if the request wants one."""
    if not options.include_usage:
        return {}
    inputs = served.prepared.inputs
    if not options.continuous_usage_stats or inputs is None:
        return {"usage": None}
    usage = Usage(
        prompt_tokens=len(inputs.ids),
        completion_tokens=generated_tokens,
        total_tokens=len(inputs.ids) + generated_tokens,
    )
    return {"usage": usage.model_dump(exclude_none=True)}


def _logprobs(served: ServedRequest, update: ChoiceUpdate) -> Logprobs | None:
    wanted = served.request.wanted_logprobs
    token = update.token
    if wanted is None or token is None or token.logprobs is None:
        return None
    sampled = Alternative(token.token_id, token.text, token.logprobs.logprob)
    alternatives = token.logprobs.alternatives[:wanted]
    vocabulary = served.prepared.assets.vocabulary
    return Logprobs(content=[token_logprob(sampled, alternatives, vocabulary)])
