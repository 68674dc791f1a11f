"""A trace of the text stages alone, from a template and perhaps a tokenizer. It needs no model."""

from workbench.core.errors import RenderError
from workbench.core.finding import Finding
from workbench.media.portable import as_json
from workbench.protocol.reading import RequestLike, read_request
from workbench.templates.rendering import render
from workbench.templates.template import Template
from workbench.tokens.tokenizing import tokenize
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.findings import merged
from workbench.tracing.record import Trace


def inspect(request: RequestLike, template: Template, vocabulary: Vocabulary | None, *, adapt: bool = True) -> Trace:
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
