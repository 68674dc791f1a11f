"""A request to `/v1/completions`, which may hold several prompts."""

import asyncio
import json
import uuid

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from workbench.core.values import Json
from workbench.protocol.dialects import Conversion
from workbench.protocol.read import as_request
from workbench.server import events
from workbench.server.body import Body
from workbench.server.errors import HttpError
from workbench.server.recorder import Recording, refusal_finding
from workbench.server.served_request import Event, ServedRequest
from workbench.server.services import Services
from workbench.server.writers.completions import CompletionWriter
from workbench.tracing.served import client_left
from workbench.tracing.trace import Trace


class PromptBatch:
    """The prompts run one after the other, each as a request in the queue and in the history."""

    def __init__(self, services: Services, client: Request, prompts: list[Conversion]) -> None:
        self._services = services
        self._client = client
        self._prompts = prompts
        self._index = 0
        self._response_id = f"cmpl-{uuid.uuid4().hex}"

    async def queue(self, recording: Recording) -> ServedRequest:
        """Queue the prompt whose turn it is."""
        conversion = self._prompts[self._index]
        chat = await asyncio.to_thread(as_request, conversion)
        served = ServedRequest(
            self._services, recording, conversion, chat, response_id=self._response_id
        )
        served.submit()
        return served

    async def respond(self, served: ServedRequest, first: Event) -> Response:
        """The answer to all the prompts, given the first event of the first one."""
        if not isinstance(first, Trace):
            run = events.StartedRun(served, first, self._writer(served))
            return events.as_response(events.stream(run, self._next_run))
        head = self._writer(served).head
        choices: list[Json] = []
        usages = []
        event: Event = first
        while isinstance(event, Trace):
            choices += self._writer(served).whole_choices(event)
            usages.append(event.response.usage if event.response else None)
            following = await self._queue_next()
            if following is None:
                break
            served = following
            event = await served.first_event(self._client)
        return JSONResponse({**head, "choices": choices, "usage": events.total_usage(usages)})

    async def _next_run(self) -> events.StartedRun | None:
        served = await self._queue_next()
        if served is None:
            return None
        try:
            first = await served.next_event()
        except asyncio.CancelledError:  # The client has left.
            served.stop()
            raise
        return events.StartedRun(served, first, self._writer(served))

    async def _queue_next(self) -> ServedRequest | None:
        self._index += 1
        if self._index == len(self._prompts):
            return None
        body = Body(json.dumps(self._prompts[self._index].original).encode(), "")
        recording = self._services.recorder.begin(self._client, body)
        try:
            return await self.queue(recording)
        except HttpError as error:
            await recording.finish(failure=refusal_finding(error))
            raise
        except asyncio.CancelledError:
            recording.finish_soon(failure=client_left("while its request was queued"))
            raise

    def _writer(self, served: ServedRequest) -> CompletionWriter:
        has_echo = bool(self._prompts[self._index].original.get("echo"))
        return CompletionWriter(served, self._index, has_echo=has_echo)
