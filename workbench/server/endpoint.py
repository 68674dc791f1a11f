"""The OpenAI-compatible routes."""

import asyncio
import time
import uuid

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import decode, parse_json_values
from workbench.core.hub import ModelFiles
from workbench.core.values import Json
from workbench.protocol.read import validate
from workbench.protocol.request import GenerateRequest
from workbench.server import events
from workbench.server.connections import unless_disconnected
from workbench.server.errors import HttpError
from workbench.server.served_request import Event, ServedRequest
from workbench.server.services import Services
from workbench.tokens.vocabulary import context_length_of
from workbench.tracing.served import unreadable
from workbench.tracing.trace import Trace


class Endpoint:
    """The routes on which the workbench's own models answer."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._started = int(time.time())
        self.routes = [
            Route("/v1/chat/completions", self._chat, methods=["POST"]),
            Route("/v1/models", self._models),
            Route("/inference/v1/generate", self._generate, methods=["POST"]),
            Route("/v1/{rest:path}", self._unknown, methods=["GET", "POST", "PUT", "DELETE"]),
        ]

    async def _chat(self, request: Request) -> Response:
        try:
            served = ServedRequest(self._services, await _json_body(request))
        except WorkbenchError as error:
            trace = unreadable(await request.body(), error)
            await asyncio.to_thread(self._services.history.add, trace)
            raise
        first = await _first_event(request, served)
        if isinstance(first, Trace) and first.response:
            return JSONResponse(first.response.model_dump())
        return _streamed(served, first, events.ChatChunks(served))

    async def _generate(self, request: Request) -> Response:
        given = validate(GenerateRequest, await _json_body(request))
        served = ServedRequest(
            self._services, _as_chat(given), protocol="openai_chat", token_ids=given.token_ids
        )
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

    def _models(self, request: Request) -> Response:
        cards = [self._model_card(name) for name in self._services.settings.models]
        return JSONResponse({"object": "list", "data": cards})

    def _model_card(self, name: str) -> Json:
        try:
            context_length = context_length_of(ModelFiles(name).json("config.json"))
        except WorkbenchError:
            context_length = None
        return {
            "id": name,
            "object": "model",
            "created": self._started,
            "owned_by": "chat-workbench",
            "parent": None,
            "root": name,
            "max_model_len": context_length,
            "permission": [],
        }

    async def _unknown(self, request: Request) -> Response:
        path = request.url.path
        status = 405 if path in ("/v1/chat/completions", "/v1/models") else 404
        message = f"There is no {request.method} {path}. Use POST /v1/chat/completions."
        raise HttpError(status, message)


async def _json_body(request: Request) -> Json:
    body, *others = parse_json_values(decode(await request.body(), "The body"), "The body")
    if others or not isinstance(body, dict):
        raise RequestError("The body should be one JSON object.")
    return body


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
    """Queue the request and wait. Headers wait too, so that an early error has its own status."""
    served.submit()
    event = await unless_disconnected(request, served.next_event())
    if event is None:
        served.stop()
        raise HttpError(499, "The client has gone.")
    return event


def _streamed(served: ServedRequest, first: Event, writer: events.ChunkWriter) -> Response:
    return StreamingResponse(events.stream(served, first, writer), media_type="text/event-stream")
