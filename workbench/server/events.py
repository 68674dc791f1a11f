"""A served request's events, as the chunks of a stream."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from starlette.responses import Response, StreamingResponse

from workbench.core.values import Json
from workbench.generation.backend import Alternative
from workbench.generation.choice import ChoiceUpdate
from workbench.protocol.request import StreamOptions
from workbench.protocol.response import ChatCompletionChunk, ChunkChoice, Delta, Logprobs, Usage
from workbench.server.errors import HttpError
from workbench.server.served_request import Event, ServedRequest
from workbench.server.writers.blocks import BlockWriter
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
        logprobs = update_logprobs(self._served, update)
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
        logprobs = update_logprobs(self._served, update)
        yield token_choice(update.choice, ids, update.finish_reason, logprobs)


def token_choice(index: int, ids: list[int], reason: str | None, logprobs: Logprobs | None) -> Json:
    """One choice of `/inference/v1/generate`, streamed or whole."""
    return {
        "index": index,
        "token_ids": ids,
        "finish_reason": reason,
        "logprobs": logprobs.model_dump() if logprobs else None,
    }


@dataclass(frozen=True)
class StartedRun:
    """A request that has left the queue, its first event, and the writer of its chunks."""

    served: ServedRequest
    first: Event
    writer: ChunkWriter


NextRun = Callable[[], Awaitable[StartedRun | None]]


async def stream(run: StartedRun, next_run: NextRun | None = None) -> AsyncIterator[str]:
    """The server-sent events. Leaving early, as when the client disconnects, stops the request.

    A request with several prompts has a run for each, which `next_run` begins.
    """
    options = run.served.request.stream_options or StreamOptions.model_construct()
    usages = []
    try:
        while True:
            generated_tokens = 0
            event = run.first
            while not isinstance(event, Trace):
                generated_tokens += event.token is not None
                usage = _running_usage(run.served, options, generated_tokens)
                for choice in run.writer.choices(event):
                    yield _framed({**run.writer.head, "choices": [choice], **usage})
                event = await run.served.next_event()
            usages.append(event.response.usage if event.response else None)
            following = await next_run() if next_run else None
            if following is None:
                break
            run = following
        if options.include_usage:
            yield _framed({**run.writer.head, "choices": [], "usage": total_usage(usages)})
    except HttpError as error:
        yield _framed(error.body.model_dump())
    finally:
        run.served.stop()
    yield "data: [DONE]\n\n"


async def named_stream(
    served: ServedRequest, first: Event, writer: BlockWriter
) -> AsyncIterator[str]:
    """As `stream`, for the protocols whose events have names, and which end without [DONE]."""
    event = first
    try:
        yield _named(writer.begin())
        while not isinstance(event, Trace):
            logprobs = update_logprobs(served, event) or Logprobs()
            if text := _named(writer.add(event.deltas, logprobs.content or ())):
                yield text
            event = await served.next_event()
        yield _named(writer.end(event))
    except HttpError as error:
        yield _named(writer.fail(error))
    finally:
        served.stop()


def as_response(events: AsyncIterator[str]) -> Response:
    """The response that sends a stream."""
    return StreamingResponse(events, media_type="text/event-stream")


def total_usage(usages: Iterable[Usage | None]) -> Json:
    """The sum of the usages of a request's prompts."""
    total: Json = {}
    for usage in filter(None, usages):
        _add_counts(total, usage.model_dump())
    return total


def _add_counts(total: Json, counts: Json) -> None:
    for name, value in counts.items():
        if isinstance(value, dict):
            _add_counts(total.setdefault(name, {}), value)
        elif value is not None:
            total[name] = total.get(name, 0) + value


def _named(events: Iterable[Json]) -> str:
    return "".join(f"event: {event['type']}\n{_framed(event)}" for event in events)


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


def update_logprobs(served: ServedRequest, update: ChoiceUpdate) -> Logprobs | None:
    """The log-probabilities of an update's token, if the request wants them."""
    wanted = served.request.wanted_logprobs
    token = update.token
    if wanted is None or token is None or token.logprobs is None:
        return None
    sampled = Alternative(token.token_id, token.text, token.logprobs.logprob)
    alternatives = token.logprobs.alternatives[:wanted]
    vocabulary = served.prepared.assets.vocabulary
    return Logprobs(content=[token_logprob(sampled, alternatives, vocabulary)])
