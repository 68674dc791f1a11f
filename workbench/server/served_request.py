"""One served request: generated on the scheduler's thread, and heard on the event loop."""

import asyncio
import logging
import threading
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from workbench.core.errors import ModelError
from workbench.generation.controls import Controls, Piece
from workbench.protocol.dialects import Conversion
from workbench.protocol.request import ChatRequest
from workbench.server.errors import HttpError
from workbench.server.services import Services
from workbench.templates.template import Template
from workbench.tokens.load import as_vocabulary
from workbench.tracing.run import Tracer
from workbench.tracing.trace import Trace

if TYPE_CHECKING:
    from workbench.tracing.pipeline import Pipeline

_VERBATIM = Template("{{ messages[0].content }}", name="token ids")


class ServedRequest:
    """Its events are pieces, if the request streams, and then a trace or an error."""

    tracer: Tracer

    def __init__(
        self,
        services: Services,
        request: ChatRequest,
        conversion: Conversion | None = None,
        ids: list[int] | None = None,
    ) -> None:
        self._services, self.request, self._conversion, self._ids = (
            services,
            request,
            conversion,
            ids,
        )
        self._loop, self._cancel = asyncio.get_running_loop(), threading.Event()
        self._events: asyncio.Queue[Piece | Trace | HttpError] = asyncio.Queue()
        services.scheduler.submit(self._run, request.priority or 0)

    async def next(self) -> Piece | Trace:
        event = await self._events.get()
        if isinstance(event, HttpError):
            raise event
        return event

    def stop(self) -> None:
        self._cancel.set()
        self._services.scheduler.withdraw(self._run)

    def _tell(self, event: Any) -> None:
        with suppress(RuntimeError):  # The server is shutting down.
            self._loop.call_soon_threadsafe(self._events.put_nowait, event)

    def _run(self) -> None:
        try:
            trace = self._traced(self._pipeline())
            self._services.history.add(trace)
            self._tell(HttpError.of(self.tracer.error) if self.tracer.error else trace)
        except Exception as error:
            if (failure := HttpError.of(error)).status == 500:
                logging.getLogger(__name__).exception("A request failed")
            self._tell(failure)

    def _pipeline(self) -> "Pipeline":
        try:
            pipeline = self._services.pipelines.get(self.request.model)
            _ = self._ids or pipeline.template  # A model without one can't answer a chat.
        except ModelError as error:
            raise HttpError(404, str(error), "model") from error
        return pipeline

    def _traced(self, pipeline: "Pipeline") -> Trace:
        from workbench.tracing.pipeline import exchange_on

        settings, request, template = self._services.settings, self.request, None
        if self._ids is not None:
            vocabulary = as_vocabulary(pipeline.tokenizer)
            text = vocabulary.text_of(vocabulary.check_ids(self._ids))
            request = request.model_copy(update={"messages": [{"role": "user", "content": text}]})
            template = _VERBATIM
        exchange = exchange_on(
            pipeline,
            request,
            template=template,
            format=settings.format_of(pipeline.name),
            policy=settings.media,
            controls=Controls(self._tell if request.stream else None, self._cancel),
        )
        exchange.given_ids = self._ids
        self.tracer = Tracer(exchange, self._conversion, is_queued=True)
        if self.tracer.prepare():
            self.tracer.generate()
        trace = self.tracer.record()
        if self._ids is None:
            return trace
        return replace(
            trace,
            findings=[each for each in trace.findings if each.code != "control-token-in-input"],
        )
