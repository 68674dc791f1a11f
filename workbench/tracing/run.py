"""`trace`: run every stage, and keep what each one gives."""

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.generation.controls import Controls, Piece
from workbench.media.audio_video import SAMPLE_RATE
from workbench.media.policy import MediaPolicy
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.protocol.dialects import Conversion
from workbench.protocol.read import RequestLike, read_request
from workbench.protocol.response import ChatCompletion, Delta
from workbench.templates.template import TemplateLike
from workbench.tracing import findings
from workbench.tracing.portable import as_json
from workbench.tracing.response import empty_response, respond
from workbench.tracing.trace import Trace, TracedChoice

if TYPE_CHECKING:
    from workbench.generation.exchange import Exchange

DEFAULT_MODEL = "ibm-granite/granite-4.0-350m"


def trace(
    request: RequestLike,
    model: Any = None,
    *,
    template: TemplateLike | None = None,
    format: FormatLike | None = None,
    media: MediaPolicy | None = None,
    generate: bool = True,
    on_delta: Callable[[Delta], Any] | None = None,
    cancel: threading.Event | None = None,
) -> Trace:
    """Follow a request through every stage on a model: a Hub id, a folder or a `Pipeline`.

    An unusable request, model, template file or format raises. A stage that fails does not: the trace keeps the
    earlier stages, with the error as a finding. `on_delta` gets the first choice's deltas as they come. With
    `generate=False` it stops after the tokens, and loads no weights.
    """
    from workbench.tracing.pipeline import as_pipeline, exchange_on

    def listen(piece: Piece) -> bool:
        answers = (
            [on_delta(delta) for delta in piece.deltas] if on_delta and piece.choice == 0 else []
        )
        return any(answer is True for answer in answers)

    chat, conversion = read_request(request)
    spec = None if format is None else load_format(format)
    pipeline = as_pipeline(model or chat.model or DEFAULT_MODEL)
    controls = Controls(listen, cancel or threading.Event())
    exchange = exchange_on(
        pipeline, chat, template=template, format=spec, policy=media, controls=controls
    )
    tracer = Tracer(exchange, conversion)
    if tracer.prepare() and generate:
        tracer.generate()
    return tracer.record()


class Tracer:
    def __init__(
        self, exchange: "Exchange", conversion: Conversion | None = None, *, is_queued: bool = False
    ) -> None:
        self.exchange, self._conversion, self._is_queued = exchange, conversion, is_queued
        self.head: ChatCompletion = empty_response(exchange.model.name)
        self.error: WorkbenchError | None = None

    def prepare(self) -> bool:
        return self._attempt(self.exchange.prepare)

    def generate(self) -> bool:
        return self._attempt(self.exchange.generate)

    def _attempt(self, stages: Callable[[], None]) -> bool:
        try:
            stages()
        except WorkbenchError as error:
            self.error = error
        return self.error is None

    def record(self) -> Trace:
        exchange, request = self.exchange, self.exchange.request
        failure = Finding.from_error(self.error, exchange.stage) if self.error else None
        media, prompt, tokens = exchange.media, exchange.prompt, exchange.tokens
        choices = [
            TracedChoice(*pair) for pair in zip(exchange.generations, exchange.parses, strict=True)
        ]
        source = prompt.template_source if prompt else None
        unused = findings.ignored_fields(
            request, source, has_media=bool(media), is_queued=self._is_queued
        )
        prepared = [failure, self._conversion, media, prompt, unused, tokens, exchange.findings]
        return Trace(
            model=exchange.model.name,
            request=as_json(request, exchange.model.sample_rate if media else SAMPLE_RATE),
            conversion=self._conversion,
            media=media,
            prompt=prompt,
            tokens=tokens,
            choices=choices,
            response=respond(self.head, request, choices, exchange.model.vocabulary)
            if choices
            else None,
            findings=findings.merged(*prepared, *exchange.generations, *exchange.parses),
            failure=failure,
        )
