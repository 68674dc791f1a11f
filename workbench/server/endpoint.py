"""The OpenAI-compatible routes."""

import asyncio
import time
import uuid
from collections.abc import Iterator
from typing import Any

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import decode, parse_json_values
from workbench.core.hub import ModelFiles
from workbench.core.values import Json
from workbench.generation.controls import Piece
from workbench.protocol.read import read_request, validate
from workbench.protocol.request import ChatRequest, GenerateRequest
from workbench.server import events
from workbench.server.connections import unless_disconnected
from workbench.server.errors import HttpError
from workbench.server.served_request import ServedRequest
from workbench.server.services import Services
from workbench.tokens.vocabulary import context_length_of
from workbench.tracing.inspecting import unreadable
from workbench.tracing.trace import Trace


async def json_body(request: Request) -> Json:
    body, *others = parse_json_values(decode(await request.body(), "The body"), "The body")
    if others or not isinstance(body, dict):
        raise RequestError("The body should be one JSON object.")
    return body


class Endpoint:
    def __init__(self, services: Services) -> None:
        self._services, self._started = services, int(time.time())
        self.routes = [
            Route("/v1/chat/completions", self._chat, methods=["POST"]),
            Route("/v1/models", self._models),
            Route("/inference/v1/generate", self._generate, methods=["POST"]),
            Route("/v1/{rest:path}", self._unknown, methods=["GET", "POST", "PUT", "DELETE"]),
        ]

    async def _first(self, request: Request, job: ServedRequest) -> Piece | Trace:
        """Headers wait for it, so that an error ahead of the first token has its own status."""
        event: Piece | Trace | None = await unless_disconnected(request, job.next())
        if event is None:
            job.stop()
            raise HttpError(499, "The client has gone.")
        return event

    async def _chat(self, request: Request) -> Response:
        try:
            chat, conversion = read_request(await json_body(request))
        except WorkbenchError as error:
            await asyncio.to_thread(
                self._services.history.add, unreadable(await request.body(), error)
            )
            raise
        job = ServedRequest(self._services, chat, conversion)
        first = await self._first(request, job)
        if isinstance(first, Trace) and first.response:
            return JSONResponse(first.response.model_dump())
        stream = events.stream(job, first, events.chat_head(job), events.chat_choices(job))
        return StreamingResponse(stream, media_type="text/event-stream")

    async def _generate(self, request: Request) -> Response:
        given = validate(GenerateRequest, await json_body(request))
        params = given.sampling_params
        fields = (
            given.model_dump(exclude={"token_ids", "sampling_params", "request_id"})
            | params.model_dump()
        )
        fields |= {
            "logprobs": params.wanted_logprobs is not None,
            "top_logprobs": params.wanted_logprobs,
        }
        job = ServedRequest(
            self._services,
            validate(ChatRequest, {**fields, "messages": [{"role": "user"}]}),
            ids=given.token_ids,
        )
        first, head = (
            await self._first(request, job),
            {"request_id": given.request_id or uuid.uuid4().hex},
        )

        def choices(piece: Piece) -> Iterator[Json]:
            ids, logprobs = (
                [] if piece.token_id is None else [piece.token_id],
                events.logprobs_of(job, piece),
            )
            yield _token_choice(piece.choice, ids, piece.finish_reason, logprobs)

        if not isinstance(first, Trace) or not first.response or not first.response.usage:
            return StreamingResponse(
                events.stream(job, first, head, choices), media_type="text/event-stream"
            )
        answers = [
            _token_choice(
                answer.index,
                each.generation.token_ids,
                each.generation.finish_reason,
                answer.logprobs,
            )
            for each, answer in zip(first.choices, first.response.choices, strict=True)
        ]
        return JSONResponse(
            {**head, "choices": answers, "usage": first.response.usage.model_dump()}
        )

    def _models(self, request: Request) -> Response:
        common = {
            "object": "model",
            "created": self._started,
            "owned_by": "chat-workbench",
            "parent": None,
        }
        cards = [
            {
                "id": name,
                **common,
                "root": name,
                "max_model_len": _context_length(name),
                "permission": [],
            }
            for name in self._services.settings.models
        ]
        return JSONResponse({"object": "list", "data": cards})

    async def _unknown(self, request: Request) -> Response:
        status = 405 if request.url.path in ("/v1/chat/completions", "/v1/models") else 404
        raise HttpError(
            status,
            f"There is no {request.method} {request.url.path}. Use POST /v1/chat/completions.",
        )


def _token_choice(index: int, ids: list[int], reason: str | None, logprobs: Any) -> Json:
    return {
        "index": index,
        "token_ids": ids,
        "finish_reason": reason,
        "logprobs": logprobs and logprobs.model_dump(),
    }


def _context_length(model: str) -> int | None:
    try:
        return context_length_of(ModelFiles(model).json("config.json"))
    except WorkbenchError:
        return None
