"""Traces that need no model: of the text stages alone, and of a request that can't be read."""

from workbench.core.errors import RenderError, WorkbenchError
from workbench.core.finding import Finding
from workbench.protocol.read import RequestLike, read_request, validate
from workbench.protocol.request import ChatRequest
from workbench.templates.render import render
from workbench.templates.template import Template
from workbench.tokens.tokenize import tokenize
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.findings import merged
from workbench.tracing.portable import as_json
from workbench.tracing.trace import Trace

_KEPT_BYTES = 100_000


def inspect(
    request: RequestLike, template: Template, vocabulary: Vocabulary | None, *, adapt: bool = True
) -> Trace:
    chat, conversion = read_request(request)
    prompt = tokens = failure = None
    try:
        prompt = render(chat, template, adapt=adapt)
        tokens = None if vocabulary is None else tokenize(prompt, vocabulary)
    except RenderError as error:
        failure = Finding.from_error(error, "template")
    return Trace(
        model=vocabulary.name if vocabulary else template.name,
        request=as_json(chat),
        conversion=conversion,
        prompt=prompt,
        tokens=tokens,
        findings=merged(failure, conversion, prompt, tokens),
        failure=failure,
    )


def unreadable(body: bytes, error: WorkbenchError) -> Trace:
    """A body that is no request, kept as the text of one message."""
    text = body[:_KEPT_BYTES].decode(errors="replace")
    request = validate(ChatRequest, {"messages": [{"role": "unreadable", "content": text}]})
    return Trace(model="", request=request, findings=[Finding.from_error(error, "request")])
