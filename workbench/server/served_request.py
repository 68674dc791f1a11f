"""One request to the endpoint: generated on the scheduler's thread, and heard on the event loop."""

import asyncio
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from workbench.core.errors import ModelError
from workbench.core.finding import merge_findings
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.generation.choice import ChoiceUpdate
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import ChatCompletion
from workbench.server.errors import HttpError
from workbench.server.recorder import Recording, refusal_finding
from workbench.server.services import Services
from workbench.tracing.response import empty_response
from workbench.tracing.run import Prepared, complete, prepare
from workbench.tracing.served import client_left
from workbench.tracing.setup import ModelSetup
from workbench.tracing.trace import Trace

Event = ChoiceUpdate | Trace


class ServedRequest:
    """A request in the queue. Its events are updates, if it streams, and then its trace.

    `request` is what was read from `body`. `token_ids` are fed in place of the body's messages.
    """

    # These are set before the first event.
    prepared: Prepared
    head: ChatCompletion

    def __init__(
        self,
        services: Services,
        recording: Recording,
        body: Json,
        request: ChatRequest,
        *,
        protocol: str | None = None,
        token_ids: Sequence[int] | None = None,
    ) -> None:
        self.request = request
        self._recording = recording
        self._services = services
        self._body = body
        self._protocol = protocol
        self._token_ids = token_ids
        self._loop = asyncio.get_running_loop()
        self._cancel = threading.Event()
        self._events: asyncio.Queue[Event | HttpError] = asyncio.Queue()

    def submit(self) -> None:
        """Join the queue. A full one raises."""
        self._services.scheduler.submit(self._run, self.request.priority or 0)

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
        setup = self._setup()
        name = setup.assets.name
        self.head = empty_response(name)
        self.prepared = prepare(
            self._body,
            setup.assets,
            protocol=self._protocol,
            template=setup.template,
            format=self._services.settings.format_of(name),
            media=setup.media,
            token_ids=self._token_ids,
            is_queued=True,
            runner=setup.runner,
        )
        listener = self._emit if self.request.stream else None
        completed = complete(self.prepared, setup.backend, listener=listener, cancel=self._cancel)
        trace = completed.to_trace(self.head)
        if self._cancel.is_set():
            left = client_left("before the answer was whole")
            trace = replace(trace, findings=merge_findings(trace.findings, [left]))
        self._recording.finish_with(trace)
        if completed.error:
            path = trace.failure.path if trace.failure else None
            return HttpError(HttpError.of(completed.error).status, str(completed.error), path)
        if self.prepared.keys:  # Only what is stored is blanked, and not the client's own answer.
            return completed.exact_trace(self.head)
        return trace

    def _setup(self) -> ModelSetup:
        try:
            setup = self._services.setup(self.request.model)
            if self._token_ids is None:
                setup.assets.template(setup.template)  # Without one, a model can't answer a chat.
        except ModelError as error:
            message = str(error)
            settings = self._services.settings
            if not settings.is_shared:  # A shared server's refusal lists its models already.
                message += f" This server serves {listing(settings.models)}."
            raise HttpError(404, message, "model") from error
        return setup
