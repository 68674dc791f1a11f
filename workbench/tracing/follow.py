"""`trace`: follow one request through every stage, and keep what each one gives."""

import threading
from collections.abc import Callable
from functools import partial

from workbench.generation.choice import ChoiceUpdate
from workbench.media.policy import MediaPolicy
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.protocol.read import RequestLike, as_request
from workbench.protocol.response import Delta
from workbench.templates.template import TemplateLike
from workbench.tracing.pipeline import ModelLike, setup_of
from workbench.tracing.run import complete, prepare
from workbench.tracing.setup import DEFAULT_MODEL
from workbench.tracing.trace import Trace


def trace(
    request: RequestLike,
    model: ModelLike | None = None,
    *,
    protocol: str | None = None,
    template: TemplateLike | None = None,
    format: FormatLike | None = None,
    media: MediaPolicy | None = None,
    adapt: bool = True,
    generate: bool = True,
    on_delta: Callable[[Delta], object] | None = None,
    cancel: threading.Event | None = None,
) -> Trace:
    """The trace of a request on a model: a Hub id, a folder or a `Pipeline`.

    >>> import workbench as wb
    >>> question = {"role": "user", "content": "What is the capital of France?"}
    >>> request = {"messages": [question], "max_tokens": 7}
    >>> trace = wb.trace(request, "HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> trace.prompt.span_at(trace.prompt.text.index("France")).path
    'messages[0].content'
    >>> trace.generation.text
    'The capital of France is Paris.'

    An unusable request, model, template file or format raises. A stage that fails does not: the
    trace keeps the earlier stages, with the error as a finding. `on_delta` gets the first choice's
    deltas as they come, and stops the run by returning True. With `generate=False` the trace ends
    after the tokens, and no weights are loaded. `adapt` is as in `render`.
    """
    # These fail, if they are unusable, before a model is downloaded.
    named_model = as_request(request, protocol).model
    spec = None if format is None else load_format(format)

    setup = setup_of(model or named_model or DEFAULT_MODEL).overridden(template, media)
    prepared = prepare(
        request,
        setup.assets,
        protocol=protocol,
        template=setup.template,
        format=spec,
        media=setup.media,
        adapt=adapt,
        runner=setup.runner,
    )
    if not generate:
        return prepared.to_trace()
    listener = None if on_delta is None else partial(_hand_on_deltas, on_delta)
    return complete(prepared, setup.backend, listener=listener, cancel=cancel).to_trace()


def _hand_on_deltas(on_delta: Callable[[Delta], object], update: ChoiceUpdate) -> bool:
    if update.choice != 0:
        return False
    answers = [on_delta(delta) for delta in update.deltas]
    # Only True itself stops the run, since a function such as `file.write` returns a count.
    return any(answer is True for answer in answers)
