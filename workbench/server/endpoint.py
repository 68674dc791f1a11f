"""The OpenAI-compatible routes."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from workbench.core.errors import RequestError
from workbench.core.files import parse_json_values
from workbench.core.values import Json
from workbench.protocol.read import as_request, validate
from workbench.protocol.request import GenerateRequest
from workbench.server import events
from workbench.server.body import Body
from workbench.server.connections import unless_disconnected
from workbench.server.errors import HttpError
from workbench.server.model_cards import ModelCards
from workbench.server.recorder import Recording, refusal_finding
from workbench.server.served_request import Event, ServedRequest
from workbench.server.services import Services
from workbench.tracing.trace import Trace


class Endpoint:
    """The routes on which the workbench's own models answer."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.cards = ModelCards(services.settings.models)
        self.routes = [
            Route("/v1/chat/completions", self._chat, methods=["POST"]),
            Route("/v1/models", self._models),
            Route("/inference/v1/generate", self._generate, methods=["POST"]),
            Route("/v1/{rest:path}", self._unknown, methods=["GET", "POST", "PUT", "DELETE"]),
        ]

    @asynccontextmanager
    async def _arrival(self, request: Request) -> AsyncIterator[tuple[Recording, Json]]:
        """A request's recording and its JSON. An error before it is queued is recorded with it."""
        body = await Body.receive(request)
        recording = self._services.recorder.begin(request, body)
        try:
            yield recording, await asyncio.to_thread(_json_of, body)
        except Exception as error:
            await recording.finish(failure=refusal_finding(error))
            raise

    async def _chat(self, request: Request) -> Response:
        async with self._arrival(request) as (recording, body):
            chat = await asyncio.to_thread(as_request, body)
            served = ServedRequest(self._services, recording, body, chat)
            served.submit()
        first = await _first_event(request, served)
        if isinstance(first, Trace) and first.response:
            return JSONResponse(first.response.model_dump())
        return _streamed(served, first, events.ChatChunks(served))

    async def _generate(self, request: Request) -> Response:
        async with self._arrival(request) as (recording, sent):
            given = await asyncio.to_thread(validate, GenerateRequest, sent)
            body = _as_chat(given)
            protocol = "openai_chat"
            chat = as_request(body, protocol)
            served = ServedRequest(
                self._services, recording, body, chat, protocol=protocol, token_ids=given.token_ids
            )
            served.submit()
        first = await _first_event(request, served)
        head = {"request_id": given.request_id or uuid.uuid4().hex}
        if not isinstance(first, Trace) or not first.response or not first.response.usage:
            return _streamed(served, first, events.TokenChunks(served, head))
        choices = []
        for choice, answer in zip(first.choices, first.response.choices, strict=True):
            ids = choice.generation.token_ids
            reason = choice.generation.finish_reason
            choices.append(events.token_choice(answer.index, ids, reason, answer.logprobs))
        usage = first.response.usage.model_dump()
        return JSONResponse({**head, "choices": choices, "usage": usage})

    async def _models(self, request: Request) -> Response:
        return JSONResponse({"object": "list", "data": await self.cards.cards()})

    async def _unknown(self, request: Request) -> Response:
        path = request.url.path
        status = 405 if path in ("/v1/chat/completions", "/v1/models") else 404
        message = f"There is no {request.method} {path}. Use POST /v1/chat/completions."
        raise HttpError(status, message)


def _json_of(body: Body) -> Json:
    text, error = body.text()
    if error is not None:
        raise error
    value, *others = parse_json_values(text, "The body")
    if others or not isinstance(value, dict):
        raise RequestError("The body should be one JSON object.")
    return value


def _as_chat(given: GenerateRequest) -> Json:
    """A token-level request's settings as a chat request, whose message the ids will replace."""
    params = given.sampling_params
    return {
        **given.model_dump(exclude={"token_ids", "sampling_params", "request_id"}),
        **params.model_dump(),
        "logprobs": params.wanted_logprobs is not None,
        "top_logprobs": params.wanted_logprobs,
        "messages": [{"role": "user"}],
    }


async def _first_event(request: Request, served: ServedRequest) -> Event:
    """Wait for a queued request. Headers wait too, so that an early error has its own status."""
    event = await unless_disconnected(request, served.next_event())
    if event is None:
        served.stop()
        raise HttpError(499, "The client has gone.")
    return event


def _streamed(served: ServedRequest, first: Event, writer: events.ChunkWriter) -> Response:
    return StreamingResponse(events.stream(served, first, writer), media_type="text/event-stream")
