"""Prompts that change with the day, the turn, the renderer, or what the template was not given."""

from collections.abc import Iterator

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, listing, quote
from workbench.templates.chat import NO_TOKEN
from workbench.templates.checks.subject import Subject
from workbench.templates.engine.program import compiled, span_at


def missing_tokens(subject: Subject) -> Iterator[Finding]:
    names = [name for name in ("bos_token", "eos_token") if name in subject.program.variables]
    if missing := [
        name for name in names if subject.chat.variables.get(name, NO_TOKEN) is NO_TOKEN
    ]:
        yield Finding(
            "undefined-variable",
            "info",
            f"The template reads {listing(missing)}, which nothing supplied, so it is empty here. "
            "Give a model, or set it in chat_template_kwargs.",
            line=subject.line_with(missing[0]),
        )


def date(subject: Subject) -> Iterator[Finding]:
    text = subject.rendering.text
    for kind, today in sorted(subject.rendering.run.notes):
        written = (
            span
            for span in subject.rendering.spans
            if span.path is None and text[span.start : span.end] == today
        )
        if kind == "date" and (span := next(written, None)):
            yield Finding(
                "date-dependent",
                "info",
                f"The prompt holds today's date ({today}), so results, cached prefixes and training data change from "
                "day to day. To repeat a run, fix the date in the template or through its variables.",
                line=subject.line_with("strftime_now\\("),
                offset=span.start,
            )
            return


def prefix(subject: Subject) -> Iterator[Finding]:
    """Whether the last answered turn is still there as the server cached it: its prompt, then its completion."""
    chat, now = subject.chat, subject.rendering
    answered = [
        index
        for index, message in enumerate(chat.messages[:-1])
        if index and message["role"] == "assistant"
    ]
    if not answered:
        return
    try:
        asked = chat.until(answered[-1], generation_prompt=True).render(subject.program)
        replied = chat.until(answered[-1] + 1, generation_prompt=False).render(subject.program)
    except WorkbenchError:
        return
    completed = max((end for _, end in subject.mask_of(replied, False)), default=0)
    earlier = [(asked, asked.text), (replied, replied.text[:completed].rstrip())]
    breaks = [
        (common_prefix(text, now.text), before, text)
        for before, text in earlier
        if not now.text.startswith(text)
    ]
    if breaks and now.spans:
        offset, before, text = min(breaks, key=lambda each: each[0])
        span, span_now = span_at(before.spans, offset), span_at(now.spans, offset)
        message = span.message if span.message is not None else span_now.message
        path = chat.messages[answered[-1]]._path if message is None else f"messages[{message}]"
        yield Finding(
            "prefix-break",
            "info",
            f"The previous turn had {quote(text[offset:], 40)} at character {offset}, in {path}, from line "
            f"{span.line}. This prompt has {quote(now.text[offset:], 40)}, from line {span_now.line}. A prefix cache "
            "computes everything from there again. Some templates do this on purpose; to avoid the cost, render "
            "history as it was generated.",
            line=span.line,
            path=path,
            offset=offset,
        )


def whitespace(subject: Subject) -> Iterator[Finding]:
    rendering, source = subject.rendering, subject.program.source
    if not rendering.spans:
        return
    last = rendering.spans[-1]
    if (
        source.endswith("\n")
        and last.line == source.count("\n")
        and not source.rstrip("\n").endswith("}")
    ):
        text = "Jinja drops the template's last newline, so the prompt ends without it. To keep it, write {{ '\\n' }}."
        yield Finding("renderer-dependent", "info", text, line=last.line, offset=last.end - 1)
        return
    try:
        plain = subject.chat.render(compiled(source, trim=False))
    except WorkbenchError:
        return
    if plain.text != rendering.text and "".join(plain.text.split()) == "".join(
        rendering.text.split()
    ):
        offset = common_prefix(plain.text, rendering.text)
        yield Finding(
            "renderer-dependent",
            "info",
            "This prompt relies on trim_blocks and lstrip_blocks, which transformers sets. Plain Jinja would add "
            f"{len(plain.text) - len(rendering.text)} whitespace character(s). Set both, or write {{%- and -%}}.",
            line=span_at(plain.spans, offset).line,
            offset=min(offset, len(rendering.text) - 1),
        )
