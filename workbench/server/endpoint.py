"""The routes on which local models answer, in OpenAI's and Anthropic's protocols."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from workbench.core.errors import RequestError
from workbench.core.files import parse_json_values
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.protocol.read import as_request, validate
from workbench.protocol.request import GenerateRequest
from workbench.protocol.routes import (
    API_PATHS,
    CHAT,
    COMPLETIONS,
    COUNT_TOKENS,
    MESSAGES,
    RESPONSES,
    TOKEN_IDS,
    TracedRoute,
    api_path,
)
from workbench.server import events
from workbench.server.body import Body
from workbench.server.errors import HttpError
from workbench.server.model_cards import ModelCards
from workbench.server.prompt_batch import PromptBatch
from workbench.server.reading import read_chat, read_completion, read_turn
from workbench.server.recorder import Recording, refusal_finding
from workbench.server.served_request import CountedRequest, Event, ServedRequest
from workbench.server.services import Services
from workbench.server.stored_responses import StoredResponses
from workbench.server.writers.blocks import BlockWriter
from workbench.server.writers.messages import MessageWriter
from workbench.server.writers.responses import ResponseWriter
from workbench.tracing.trace import Trace

_METHODS = ["GET", "POST", "PUT", "DELETE"]
_MODELS = "/v1/models"


class Endpoint:
    """The routes on which the workbench's own models answer."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self.cards = ModelCards(services.settings.models)
        self._posted = {
            CHAT.path: self._chat,
            MESSAGES.path: self._message,
            COUNT_TOKENS.path: self._count_tokens,
            RESPONSES.path: self._response,
            COMPLETIONS.path: self._completion,
            TOKEN_IDS.path: self._generate,
        }
        self.routes = [Route(path, self._route, methods=_METHODS) for path in API_PATHS]

    async def _route(self, request: Request) -> Response:
        path = api_path(request.scope["path"]).rstrip("/")
        if request.method == "POST" and path in self._posted:
            return await self._posted[path](request)
        if request.method in ("GET", "HEAD") and path == _MODELS:
            return JSONResponse({"object": "list", "data": await self.cards.cards()})
        owner, _, response_id = path.rpartition("/")
        if request.method == "GET" and owner == RESPONSES.path:
            return await self._stored_response(request, response_id)
        status = 405 if path in (*self._posted, _MODELS) else 404
        known = listing(list(self._posted), most=len(self._posted))
        raise HttpError(status, f"There is no {request.method} {path}. POST to one of {known}.")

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
            chat = await asyncio.to_thread(read_chat, body)
            served = ServedRequest(self._services, recording, body, chat)
            served.submit()
        first = await served.first_event(request)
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
        first = await served.first_event(request)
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

    async def _message(self, request: Request) -> Response:
        served, _ = await self._queued_turn(request, MESSAGES, ServedRequest, "msg")
        first = await served.first_event(request)
        prompt_tokens = len(served.prepared.tokens or ())
        writer = MessageWriter(served.head, prompt_tokens, served.prepared.assets.context_length)
        return _in_blocks(served, first, writer)

    async def _count_tokens(self, request: Request) -> Response:
        served, _ = await self._queued_turn(request, COUNT_TOKENS, CountedRequest, "msg")
        await served.first_event(request)
        return JSONResponse({"input_tokens": len(served.prepared.tokens or ())})

    async def _response(self, request: Request) -> Response:
        served, body = await self._queued_turn(request, RESPONSES, ServedRequest, "resp")
        first = await served.first_event(request)
        return _in_blocks(served, first, ResponseWriter(served.head, body))

    async def _stored_response(self, request: Request, response_id: str) -> Response:
        if request.query_params.get("stream", "").lower() == "true":
            raise HttpError(400, "A stored response is only given whole. Remove stream.", "stream")
        responses = StoredResponses(self._services.history)
        return JSONResponse(await asyncio.to_thread(responses.fetch, response_id))

    async def _queued_turn(
        self, request: Request, route: TracedRoute, kind: type[ServedRequest], id_prefix: str
    ) -> tuple[ServedRequest, Json]:
        """A request to one of Anthropic's routes or to /v1/responses, and its body."""
        async with self._arrival(request) as (recording, body):
            conversion = await asyncio.to_thread(read_turn, body, route, self._services.history)
            chat = await asyncio.to_thread(as_request, conversion)
            response_id = f"{id_prefix}_{uuid.uuid4().hex}"
            served = kind(self._services, recording, conversion, chat, response_id=response_id)
            served.submit()
        return served, body

    async def _completion(self, request: Request) -> Response:
        async with self._arrival(request) as (recording, body):
            conversions = await asyncio.to_thread(read_completion, body)
            batch = PromptBatch(self._services, request, conversions)
            served = await batch.queue(recording)
        return await batch.respond(served, await served.first_event(request))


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


def _streamed(served: ServedRequest, first: Event, writer: events.ChunkWriter) -> Response:
    return events.as_response(events.stream(events.StartedRun(served, first, writer)))


def _in_blocks(served: ServedRequest, first: Event, writer: BlockWriter) -> Response:
    if isinstance(first, Trace):
        return JSONResponse(writer.whole(first))
    return events.as_response(events.named_stream(served, first, writer))
