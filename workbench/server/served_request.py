"""One request to the endpoint: generated on the scheduler's thread, and heard on the event loop."""

import asyncio
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from starlette.requests import Request

from workbench.core.errors import ContextLengthError, ModelError, WorkbenchError
from workbench.core.finding import merge_findings
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.choice import ChoiceUpdate
from workbench.protocol.dialects import Conversion
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion
from workbench.protocol.routes import MESSAGES, RESPONSES
from workbench.server.connections import unless_disconnected
from workbench.server.errors import HttpError
from workbench.server.recorder import Recording, refusal_finding
from workbench.server.services import Services
from workbench.tracing.response import empty_response
from workbench.tracing.run import Prepared, complete, prepare
from workbench.tracing.served import client_left
from workbench.tracing.served_routes import token_count
from workbench.tracing.trace import Trace

Event = ChoiceUpdate | Trace


class ServedRequest:
    """A request in the queue. Its events are updates, if it streams, and then its trace.

    `request` is what was read from `body`. `token_ids` are fed in place of the body's messages.
    Without a `response_id`, the answer has a chat completion's.
    """

    # These are set before the first event.
    prepared: Prepared
    head: ChatCompletion

    def __init__(
        self,
        services: Services,
        recording: Recording,
        body: Json | Conversion,
        request: ChatRequest,
        *,
        protocol: str | None = None,
        token_ids: Sequence[int] | None = None,
        response_id: str | None = None,
    ) -> None:
        self.request = request
        self._recording = recording
        self._services = services
        self._model = services.settings.model_named(request.model)
        self._body = body
        self._protocol = protocol
        self._token_ids = token_ids
        self._response_id = response_id
        self._loop = asyncio.get_running_loop()
        self._cancel = threading.Event()
        self._events: asyncio.Queue[Event | HttpError] = asyncio.Queue()

    def submit(self) -> None:
        """Join the queue. A full one raises."""
        self._services.scheduler.submit(self._run, self.request.priority or 0)

    async def first_event(self, client: Request) -> Event:
        """Wait in the queue. Headers wait too, so that an early error has its own status."""
        event = await unless_disconnected(client, self.next_event())
        if event is None:
            self.stop()
            raise HttpError(499, "The client has gone.")
        return event

    async def next_event(self) -> Event:
        """The next event. If the run has failed, its error is raised."""
        event = await self._events.get()
        if isinstance(event, HttpError):
            raise event
        return event

    def stop(self) -> None:
        """Leave the queue, or stop generating."""
        self._cancel.set()
        if self._services.scheduler.withdraw(self._run):
            self._recording.finish_soon(failure=client_left("while its request was queued"))

    def _emit(self, event: Event | HttpError) -> None:
        with suppress(RuntimeError):  # The server is shutting down.
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    def _run(self) -> None:
        try:
            self._emit(self._answer())
        except Exception as error:
            failure = HttpError.of(error)
            if failure.status == 500:
                self._recording.log_failure("A request failed")
            written = self._recording.finish_soon(failure=refusal_finding(error))
            if written is not None:
                written.result()
            self._emit(failure)

    def _answer(self) -> Trace | HttpError:
        with self._model_or_404():
            setup = self._services.setup(self._model)
            self._require_template(setup.assets)
        self._prepare(setup.assets)
        listener = self._emit if self.request.stream else None
        completed = complete(self.prepared, setup.backend, listener=listener, cancel=self._cancel)
        trace = completed.to_trace(self.head)
        if self._cancel.is_set():
            left = client_left("before the answer was whole")
            trace = replace(trace, findings=merge_findings(trace.findings, [left]))
        self._recording.finish_with(trace)
        if completed.error:
            return _refusal(completed.error, trace)
        if self.prepared.keys:  # Only what is stored is blanked, and not the client's own answer.
            return completed.exact_trace(self.head)
        return trace

    def _prepare(self, assets: ModelAssets) -> None:
        settings = self._services.settings
        self.head = empty_response(assets.name)
        if self._response_id is not None:
            self.head = self.head.model_copy(update={"id": self._response_id})
        self.prepared = prepare(
            self._body,
            assets,
            protocol=self._protocol,
            template=self._services.template(self._model),
            format=settings.format_of(assets.name),
            media=settings.media,
            token_ids=self._token_ids,
            is_queued=True,
            runner=self._services.workers,
        )

    def _require_template(self, assets: ModelAssets) -> None:
        """Without one, a model can't answer a chat."""
        is_verbatim = isinstance(self._body, Conversion) and self._body.given_prompt is not None
        if self._token_ids is None and not is_verbatim:
            assets.template(self._services.template(self._model))

    @contextmanager
    def _model_or_404(self) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            message = str(error)
            settings = self._services.settings
            if not settings.is_shared:  # A shared server's refusal lists its models already.
                message += f" This server serves {listing(settings.models)}."
            raise HttpError(404, message, "model") from error


class CountedRequest(ServedRequest):
    """A request that only counts its prompt's tokens. It needs no weights, and is next in line."""

    def submit(self) -> None:
        self._services.scheduler.submit(self._run, -sys.maxsize)

    def _answer(self) -> Trace | HttpError:
        with self._model_or_404():
            assets = self._services.assets(self._model)
            self._require_template(assets)
        self._prepare(assets)
        trace = self.prepared.to_trace()
        if trace.tokens is None:
            self._recording.finish_with(trace)
            return _refusal(self.prepared.error, trace)
        # A prompt that is too long is counted all the same: finding that out is the purpose.
        findings = merge_findings(trace.findings, [token_count(len(trace.tokens))])
        trace = replace(trace, failure=None, findings=findings)
        self._recording.finish_with(trace)
        return trace


def _refusal(error: WorkbenchError | None, trace: Trace) -> HttpError:
    """What a client is told of the error that ended a stage."""
    status = HttpError.of(error).status if error else 500
    path = trace.failure.path if trace.failure else None
    if isinstance(error, ContextLengthError) and trace.conversion is not None:
        # Agents know by these words that they must compact their conversation.
        if trace.conversion.protocol == MESSAGES.protocol:
            return HttpError(status, f"prompt is too long. {error}", path)
        if trace.conversion.protocol == RESPONSES.protocol:
            return HttpError(status, str(error), path, "context_length_exceeded")
    return HttpError(status, str(error), path)
