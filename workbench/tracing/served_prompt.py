"""A trace's prompt and tokens, and its `server`, from the comparison of two prompts."""

from dataclasses import replace

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, merge_findings
from workbench.generation.remote.facts import ServerPrompt
from workbench.generation.remote.server import RemoteServer
from workbench.parsing.formats.detect import format_for, thinking_of
from workbench.parsing.formats.spec import Format
from workbench.parsing.served.context import AnswerContext
from workbench.protocol.dialects import Conversion
from workbench.protocol.request import ChatRequest
from workbench.templates.render import Prompt
from workbench.templates.template import Template
from workbench.tokens.diff import compared
from workbench.tokens.tokenize import Tokens
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.causes.compare import PromptComparison
from workbench.tracing.causes.sides import PromptSide, rendered_side
from workbench.tracing.portable import as_json
from workbench.tracing.run import Prepared
from workbench.tracing.server_record import ServerRecord
from workbench.tracing.told_prompt import ToldVocabulary, diff_side, prompt_of, tokens_of
from workbench.tracing.trace import Trace


def reference_side(prepared: Prepared, *, adapt: bool = True) -> PromptSide | None:
    """The reference's prompt, if it has got as far as its tokens."""
    if prepared.prompt is None or prepared.tokens is None:
        return None
    return rendered_side(
        prepared.template.name,
        as_json(prepared.request).model_dump(),
        prepared.template,
        prepared.assets.vocabulary,
        adapt=adapt,
        prompt=None if prepared.conversion else prepared.prompt,  # Its paths are another form's.
        ids=prepared.tokens.ids,
    )


def server_record(url: str, told: ServerPrompt, side: PromptSide) -> ServerRecord:
    """What a server has told before any output."""
    sources = {"prompt_text": told.text_source, "prompt_ids": told.ids_source}
    return ServerRecord(
        url=url,
        engine=side.engine.name if side.engine else None,
        context_length=side.context_length,
        template=side.template.source if side.template else None,
        prompt_text=told.text,
        prompt_ids=told.ids,
        sources={name: source for name, source in sources.items() if source},
    )


def shared_vocabulary(comparison: PromptComparison) -> Vocabulary | None:
    """The reference's tokenizer, unless the server is shown to have another."""
    if comparison.expected is None:
        return None
    if any(finding.code == "other-tokenizer" for finding in comparison.findings):
        return None
    return comparison.expected.vocabulary


def their_prompt(
    comparison: PromptComparison, server: RemoteServer | None
) -> tuple[Prompt | None, Tokens | None]:
    """The server's prompt and tokens as records. It is asked to spell ids that we can't."""
    actual = comparison.actual
    prompt = prompt_of(actual, comparison.expected)
    if prompt is None or actual.ids is None:
        return prompt, None
    vocabulary = shared_vocabulary(comparison)
    if vocabulary is None and server is not None:
        spellings = server.spellings(actual.request, actual.ids)
        vocabulary = ToldVocabulary(server.connection.url, spellings) if spellings else None
    return prompt, tokens_of(actual, prompt, vocabulary)


def with_prompts(
    trace: Trace, record: ServerRecord, comparison: PromptComparison, server: RemoteServer | None
) -> tuple[Trace, Prompt | None]:
    """The trace with its `server`, and the prompt that the model got, as far as that is known.

    A trace that has no prompt of a reference gets the server's. It gains the causes too.
    """
    trace = replace(trace, findings=merge_findings(_causes(trace, comparison), trace.findings))
    record = replace(record, is_same_prompt=comparison.is_same)
    if trace.prompt is not None and comparison.is_same:
        return replace(trace, server=record), trace.prompt
    prompt, tokens = their_prompt(comparison, server)
    expected = comparison.expected
    if prompt and expected and expected.prompt:
        ours = diff_side(expected.name, trace.prompt or expected.prompt, trace.tokens)
        diff = compared(ours, diff_side("the server", prompt, tokens))
        if diff.changes and (comparison.findings or comparison.why_unchecked):
            left, right = (replace(side, findings=[]) for side in (diff.left, diff.right))
            record = replace(record, diff=replace(diff, left=left, right=right))
    if trace.prompt is None and prompt is not None:
        shown = _as_sent(prompt, trace)
        tokens = tokens and _tokens_as_sent(tokens, trace)
        findings = merge_findings(trace.findings, shown.findings)
        trace = replace(trace, prompt=shown, tokens=tokens, findings=findings)
        record = replace(record, reference=None)
    return replace(trace, server=record), prompt or trace.prompt


def _causes(trace: Trace, comparison: PromptComparison) -> list[Finding]:
    found = comparison.findings
    if trace.conversion is not None:
        found = list(map(trace.conversion.as_sent, found))
    if trace.prompt is None:  # Their places are in our rendering, and it will show the server's.
        found = [replace(finding, offset=None, token=None) for finding in found]
    return found


def _as_sent(prompt: Prompt, trace: Trace) -> Prompt:
    """The prompt, with paths into the request as it was sent."""
    conversion = trace.conversion
    if conversion is None:
        return prompt
    spans = [
        span._replace(path=_sent(span.path, conversion), item=conversion.sent_item(span.item))
        for span in prompt.spans
    ]
    return replace(prompt, spans=spans, findings=list(map(conversion.as_sent, prompt.findings)))


def _tokens_as_sent(tokens: Tokens, trace: Trace) -> Tokens:
    conversion = trace.conversion
    if conversion is None:
        return tokens
    paths = {path: _sent(path, conversion) for path in set(tokens.paths)}
    items = {item: conversion.sent_item(item) for item in set(tokens.items)}
    return replace(
        tokens,
        paths=[paths[path] for path in tokens.paths],
        items=[items[item] for item in tokens.items],
        findings=list(map(conversion.as_sent, tokens.findings)),
    )


def _sent(path: str | None, conversion: Conversion) -> str | None:
    return (path and conversion.sent_path(path)) or None


def answer_context(
    request: ChatRequest, template: Template | None, prompt: Prompt | None, named: Format | None
) -> AnswerContext:
    """What the model's template and the prompt that it got say about the answer."""
    spec = named
    if spec is None and template is not None:
        spec = _known_format(request, template)
    thinking = thinking_of(prompt, request, spec) if spec and prompt else None
    stop_tokens = template.stop_tokens if template else ()
    return AnswerContext(request, format=spec, thinking=thinking, stop_tokens=stop_tokens)


def _known_format(request: ChatRequest, template: Template) -> Format | None:
    """The format that the template itself writes. A guess would blame the wrong party."""
    try:
        spec, doubts = format_for(request, template, None)
        writes_calls = template.capabilities.tool_calls
    except WorkbenchError:
        return None
    if doubts or (request.tools and not writes_calls):
        return None
    return spec
