"""Small parts of a message that never arrive: some of a text, one argument, or a rare field."""

import re
from collections import defaultdict
from collections.abc import Iterator

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.core.values import Json
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.checks.evidence import Evidence
from workbench.templates.masks import MARKER

_SWITCH = re.compile(r"/\w+")  # Such as /no_think.
_ENDS_A_THOUGHT = re.compile(r"</[^<>]*think[^<>]*>|\[/THINK\]|<channel\|>")
_ADVICE_BY_FIELD = {
    "function_call": "Give the call in tool_calls",
    **dict.fromkeys(("thought", "thoughts", "think", "rationale"), "Name it reasoning_content"),
    "refusal": "Give its text as the content",
    "name": "If the model should tell the speakers apart, begin each content with the name",
}


def cut_texts(evidence: Evidence) -> Iterator[Finding]:
    """The first text of each kind of which some words arrive, and others do not."""
    pieces: dict[str | None, list[str]] = defaultdict(list)
    text = evidence.rendering.text
    for span in evidence.rendering.spans:
        pieces[span.path].append(text[span.start : span.end])
    messages = evidence.request.messages
    reported = set()
    for index, message in enumerate(messages):
        for path, value in _texts(message, f"messages[{index}]"):
            if path not in pieces or pieces[path] == [value]:
                continue
            lost = _lost_words(value, pieces[path], evidence.program.source)
            if not lost:
                continue
            is_past = index < len(messages) - 1 or evidence.chat.generation_prompt
            finding = _cut_text(evidence, path, lost, message["role"], is_past)
            if finding.subject not in reported:
                reported.add(finding.subject)
                yield finding


def _texts(message: Json, path: str) -> Iterator[tuple[str, str]]:
    for name in ("content", *REASONING_FIELDS):
        value = message.get(name)
        if isinstance(value, str):
            yield f"{path}.{name}", value
        elif isinstance(value, list):
            for position, part in enumerate(value):
                if isinstance(part, dict) and isinstance(part.get("text"), str):
                    yield f"{path}.{name}[{position}].text", part["text"]


def _lost_words(value: str, pieces: list[str], source: str) -> str:
    """The first stretch of a text that did not arrive, unless the template only reads it."""
    if sum(map(_visible_chars, pieces)) >= _visible_chars(value):  # Escapes only add some.
        return ""
    # From the end, since a short answer may also stand in the reasoning that was cut before it.
    gaps = []
    end = len(value)
    for piece in reversed(pieces):
        start = value.rfind(piece, 0, end)
        if start >= 0:
            gaps.append(value[start + len(piece) : end])
            end = start
    if value.startswith(pieces[0]) and len(pieces) == 1:
        gaps = [value[len(pieces[0]) :]]
    else:
        gaps.append(value[:end])
    return next((gap.strip() for gap in reversed(gaps) if _has_words(gap, source)), "")


def _visible_chars(text: str) -> int:
    return sum(map(len, text.split()))


def _has_words(gap: str, source: str) -> bool:
    """Whether text is more than the markers and switches that the template names."""
    for word in (*MARKER.findall(gap), *_SWITCH.findall(gap)):
        if word in source or word.replace("<", "</") in source:
            gap = gap.replace(word, "")
    return bool(gap.strip())


def _cut_text(evidence: Evidence, path: str, lost: str, role: str, is_past: bool) -> Finding:
    subject = "part of a text"
    severity: Severity = "warning"
    advice = "Take out what makes it cut there, or use a template that writes the whole text."
    if role == "assistant" and _ENDS_A_THOUGHT.search(lost):
        subject = "reasoning"
        advice = "To train reasoning, use a template that keeps it."
        if is_past:
            subject = "earlier reasoning"
            severity = "info"
            advice = "Many models are trained without the reasoning of earlier turns."
    span = evidence.first_spans[path]
    return Finding(
        "dropped-field",
        severity,
        f"The template cuts {quote(lost)} out of {path}, so it never reaches the prompt. {advice}",
        line=span.line,
        path=path,
        offset=span.start,
        blame=None if severity == "info" else "template",
        subject=subject,
    )


def unread_fields(evidence: Evidence) -> Iterator[Finding]:
    """Fields of OpenAI's messages that few templates write. A name counts if users have several."""
    if evidence.chat.is_plain:
        return
    messages = evidence.request.messages
    names = {str(one["name"]) for one in messages if one["role"] == "user" and one.get("name")}
    for field, advice in _ADVICE_BY_FIELD.items():
        role = "user" if field == "name" else "assistant"
        for index, message in enumerate(messages):
            path = f"messages[{index}].{field}"
            is_said = message["role"] == role and message.get(field)
            if not is_said or path in evidence.shown or (field == "name" and len(names) < 2):
                continue
            yield Finding(
                "dropped-field",
                "warning",
                f"{path} never reaches the prompt: the template does not read it. {advice}.",
                line=evidence.line_of_message(index),
                path=path,
                subject=field,
            )
            break


def cut_arguments(evidence: Evidence) -> Iterator[Finding]:
    """Values that are missing from a call whose other arguments arrive."""
    lost = []
    for index in sorted(evidence.assistants):
        for position, call in enumerate(evidence.request.messages[index].get("tool_calls") or ()):
            path = f"messages[{index}].tool_calls[{position}]"
            path += ".function.arguments" if "function" in call else ".arguments"
            arguments = call.get("function", call).get("arguments")
            if isinstance(arguments, dict) and path in evidence.shown:
                lost += [
                    (index, leaf)
                    for leaf, value in _leaves(arguments, path)
                    if leaf not in evidence.shown and not _is_written(evidence, index, value)
                ]
    if lost:
        index, path = lost[0]
        yield Finding(
            "dropped-field",
            "error",
            f"{listing([leaf for _, leaf in lost], 3)} never reaches the prompt: the template "
            "writes the call without it. Rename the argument, or use a template that writes it.",
            line=evidence.line_of_message(index),
            path=path,
            blame="template",
            subject="one argument",
        )


def _leaves(value: object, path: str) -> Iterator[tuple[str, object]]:
    """The strings and numbers in a value. The source map does not follow true, false and null."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{path}.{key}")
    elif isinstance(value, list):
        for position, item in enumerate(value):
            yield from _leaves(item, f"{path}[{position}]")
    elif isinstance(value, str | int | float) and not isinstance(value, bool):
        yield path, value


def _is_written(evidence: Evidence, message: int, value: object) -> bool:
    """Whether a value is blank, or stands in its turn although it has lost its origin."""
    spans = [span for span in evidence.rendering.spans if span.message == message]
    own = "".join(evidence.text_of(span) for span in spans if span.path is None)
    return str(value).strip() in own
