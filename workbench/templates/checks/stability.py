"""Prompts that change with the day, the turn, the renderer, or what the template was not given."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, listing, quote
from workbench.templates.chat import NO_TOKEN, Chat, copy_of
from workbench.templates.checks.evidence import Evidence
from workbench.templates.engine.inputs import items
from workbench.templates.engine.program import compiled
from workbench.templates.engine.source_map import Span, span_at

KEPT_NULL = "kept null"
"""The subject of the finding of `kept_nulls`."""

_EXCERPT_CHARS = 40


def missing_tokens(evidence: Evidence) -> Iterator[Finding]:
    """Special tokens that the template reads and nothing supplied."""
    missing = []
    for name in ("bos_token", "eos_token"):
        is_supplied = evidence.chat.variables.get(name, NO_TOKEN) is not NO_TOKEN
        if name in evidence.program.variables and not is_supplied:
            missing.append(name)
    if missing:
        yield Finding(
            "undefined-variable",
            "info",
            f"The template reads {listing(missing)}, which nothing supplied, so it is empty here. "
            "Give a model, or set it in chat_template_kwargs.",
            line=evidence.line_with(missing[0]),
            subject=listing(missing),
        )


def kept_nulls(evidence: Evidence) -> Iterator[Finding]:
    """Null content that is printed as 'None' where nulls are kept. transformers 5 drops them."""
    chat = evidence.chat
    nulls = [message for message in chat.messages if "content" not in message]
    if not nulls:
        return
    kept = [copy_of(message, {"content": message.get("content")}) for message in chat.messages]
    try:
        rendering = replace(chat, messages=items(kept, "messages", None)).render(evidence.program)
    except WorkbenchError:
        return
    if rendering.text.count("None") <= evidence.rendering.text.count("None"):
        return
    offset = rendering.text.find("None", common_prefix(rendering.text, evidence.rendering.text))
    span = span_at(rendering.spans, offset)
    path = nulls[0]._path if span.message is None else f"messages[{span.message}]"
    yield Finding(
        "python-repr",
        "info",
        f"{path}.content is null, and a renderer that keeps nulls prints it as 'None'. Plain Jinja "
        "and transformers 4 do that; transformers 5, vLLM and llama.cpp take the null out first. "
        "Give an empty string, or write `content or ''`.",
        line=span.line,
        path=f"{path}.content",
        blame="template",
        subject=KEPT_NULL,
    )


def date(evidence: Evidence) -> Iterator[Finding]:
    """Today's date, if the template asked for it and wrote it."""
    dates = sorted(text for kind, text in evidence.rendering.run.notes if kind == "date")
    for today in dates:
        for span in evidence.rendering.spans:
            if span.path is None and evidence.text_of(span) == today:
                yield Finding(
                    "date-dependent",
                    "info",
                    f"The prompt holds today's date ({today}), so results, cached prefixes and "
                    "training data change from day to day. To repeat a run, fix the date in the "
                    "template or through its variables.",
                    line=evidence.line_with(r"strftime_now\("),
                    offset=span.start,
                )
                return


def prefix(evidence: Evidence) -> Iterator[Finding]:
    """A prompt that does not begin with what a server cached during the last answered turn.

    That is the turn's prompt, and then the same with its completion.
    """
    chat = evidence.chat
    now = evidence.rendering
    answer = _last_past_answer(chat)
    if answer is None or not now.spans:
        return
    try:
        asked = chat.until(answer, generation_prompt=True).render(evidence.program)
        replied = chat.until(answer + 1, generation_prompt=False).render(evidence.program)
    except WorkbenchError:
        return
    completion_end = max((end for _, end in evidence.mask_of(replied, False)), default=0)
    cached = [(asked.text, asked.spans), (replied.text[:completion_end].rstrip(), replied.spans)]
    broken = [(text, spans) for text, spans in cached if not now.text.startswith(text)]
    if broken:
        text, spans = min(broken, key=lambda earlier: common_prefix(earlier[0], now.text))
        yield _prefix_break(evidence, text, spans, chat.messages[answer]._path)


def _last_past_answer(chat: Chat) -> int | None:
    """The index of the last assistant message that has messages before and after it."""
    for index in range(len(chat.messages) - 2, 0, -1):
        if chat.messages[index]["role"] == "assistant":
            return index
    return None


def _prefix_break(
    evidence: Evidence, cached_text: str, cached_spans: list[Span], answer_path: str
) -> Finding:
    now = evidence.rendering
    offset = common_prefix(cached_text, now.text)
    span_then = span_at(cached_spans, offset)
    span_now = span_at(now.spans, offset)
    if span_then.message is not None:
        path = f"messages[{span_then.message}]"
    elif span_now.message is not None:
        path = f"messages[{span_now.message}]"
    else:
        path = answer_path
    text_then = quote(cached_text[offset:], _EXCERPT_CHARS)
    text_now = quote(now.text[offset:], _EXCERPT_CHARS)
    return Finding(
        "prefix-break",
        "info",
        f"The previous turn had {text_then} at character {offset}, in {path}, from line "
        f"{span_then.line}. This prompt has {text_now}, from line {span_now.line}. A prefix cache "
        "computes everything from there again. Some templates do this on purpose; to avoid the "
        "cost, render history as it was generated.",
        line=span_then.line,
        path=path,
        offset=offset,
        blame="template",  # Both renders were given the same history.
    )


def whitespace(evidence: Evidence) -> Iterator[Finding]:
    """Whitespace that another Jinja, or Jinja with other settings, would write differently."""
    rendering = evidence.rendering
    source = evidence.program.source
    if not rendering.spans:
        return
    last = rendering.spans[-1]
    ends_in_raw_newline = source.endswith("\n") and not source.rstrip("\n").endswith("}")
    if ends_in_raw_newline and last.line == source.count("\n"):
        message = (
            "Jinja drops the template's last newline, so the prompt ends without it. "
            "To keep it, write {{ '\\n' }}."
        )
        yield Finding("renderer-dependent", "info", message, line=last.line, offset=last.end - 1)
        return
    try:
        untrimmed = evidence.chat.render(compiled(source, trim=False))
    except WorkbenchError:
        return
    if untrimmed.text == rendering.text:
        return
    if "".join(untrimmed.text.split()) == "".join(rendering.text.split()):
        offset = common_prefix(untrimmed.text, rendering.text)
        extra_chars = len(untrimmed.text) - len(rendering.text)
        yield Finding(
            "renderer-dependent",
            "info",
            "This prompt relies on trim_blocks and lstrip_blocks, which transformers sets. Plain "
            f"Jinja would add {extra_chars} whitespace character(s). "
            "Set both, or write {%- and -%}.",
            line=span_at(untrimmed.spans, offset).line,
            offset=min(offset, len(rendering.text) - 1),
        )
