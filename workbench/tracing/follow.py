"""`trace`: follow one request through every stage, and keep what each one gives."""

import threading
from collections.abc import Callable, Mapping
from functools import partial

from workbench.core.files import PathLike
from workbench.core.urls import is_server_url
from workbench.generation.choice import ChoiceUpdate
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.options import ConnectionOptions
from workbench.generation.remote.server import RemoteServer
from workbench.media.policy import MediaPolicy
from workbench.parsing.formats.load import FormatLike, load_format
from workbench.protocol.logs.single import as_sent
from workbench.protocol.read import RequestLike, as_request
from workbench.protocol.response import Delta
from workbench.templates.template import TemplateLike
from workbench.tracing.on_server import OutgoingRequest, trace_on_server
from workbench.tracing.pipeline import ModelLike, setup_of
from workbench.tracing.replay import model_of, template_of, with_changes
from workbench.tracing.run import complete, prepare
from workbench.tracing.setup import DEFAULT_MODEL
from workbench.tracing.trace import Trace


def trace(
    request: RequestLike | Trace,
    model: ModelLike | None = None,
    *,
    url: str | None = None,
    set: Mapping[str, object] | None = None,
    protocol: str | None = None,
    template: TemplateLike | None = None,
    format: FormatLike | None = None,
    media: MediaPolicy | None = None,
    adapt: bool = True,
    generate: bool = True,
    on_delta: Callable[[Delta], object] | None = None,
    cancel: threading.Event | None = None,
    headers: Mapping[str, str] | None = None,
    ca_file: PathLike | None = None,
    timeout: float | None = None,
) -> Trace:
    """The trace of a request on a model: a Hub id, a folder or a `Pipeline`; or on a server.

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

    With `url`, that server generates, and `model` is the reference with which its prompt is
    compared. Its key is taken from OPENAI_API_KEY. `headers` are sent along, `ca_file` names the
    authority that signed its certificate, and `timeout` is the seconds that it may stay silent.

    `request` may be an earlier trace, which is then replayed. `set` changes the request first, as
    in `{"temperature": 0, "messages[0].content": "Hi"}`, and None there removes a field.
    """
    # These fail, if they are unusable, before a model is downloaded.
    options = ConnectionOptions.of(headers, ca_file, timeout)
    spec = None if format is None else load_format(format)
    if url is None and is_server_url(model):
        url, model = str(model), None
    if isinstance(request, dict) and request.get("kind") == Trace.kind:
        request = Trace.from_saved(request, "The request")
    if isinstance(request, Trace) and model is None:
        model = model_of(request, url)
        template = template or template_of(request)
    request, protocol = as_sent(request, protocol)
    if set is not None:
        request = with_changes(request, set)

    if url is not None:
        OutgoingRequest.of(request, protocol)
        with Connection(url, options, cancel) as connection:
            reference = None if model is None else setup_of(model).overridden(template, None)
            return trace_on_server(
                RemoteServer(connection),
                request,
                reference.assets if reference else None,
                protocol=protocol,
                template=reference.template if reference else template,
                format=spec,
                adapt=adapt,
                generate=generate,
                on_delta=on_delta,
            )

    options.refuse_without_server()
    named_model = as_request(request, protocol).model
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
