"""Parts of the request that reach the prompt in a form that the model was not trained on."""

import json
import re
from collections.abc import Iterator

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.media.parts import modality_of
from workbench.templates.adapt import decode_arguments
from workbench.templates.checks.subject import Subject
from workbench.templates.engine.program import Span
from workbench.templates.masks import MARKER

_ROLES = frozenset(["system", "developer", "user", "assistant", "tool"])


def _at(span: Span, code: str, severity: Severity, message: str) -> Finding:
    return Finding(code, severity, message, line=span.line, path=span.path, offset=span.start)


def _paths(spans: list[Span]) -> str:
    return listing([str(span.path) for span in spans], 3)


def _excerpt(subject: Subject, span: Span) -> str:
    return quote(subject.rendering.text[span.start : span.start + 40], 40)


def unknown_roles(subject: Subject) -> Iterator[Finding]:
    """Many templates print any role, although the model has seen only a few."""
    for index, message in enumerate(subject.request.messages):
        role, path = message["role"], f"messages[{index}].role"
        if (
            role not in _ROLES
            and path in subject.first_spans
            and not re.search(f"['\"]{re.escape(role)}['\"]", subject.program.source)
        ):
            text = f"{path} is {quote(role)}, which the template prints but does not know. Use user, assistant or tool."
            yield _at(subject.first_spans[path], "unknown-role", "warning", text)
            return


def python_reprs(subject: Subject) -> Iterator[Finding]:
    printed = subject.noted("repr")
    contents = [
        span
        for span in printed
        if re.fullmatch(r"messages\[\d+\](\.content(\[\d+\])?)?", span.path or "")
    ]
    if contents:
        text = f"{_paths(contents)} is printed as a Python value: {_excerpt(subject, contents[0])}."
        yield _at(contents[0], "python-repr", "error", f"{text} Give content as a string.")
    if calls := [span for span in printed if ".tool_calls" in (span.path or "")]:
        text = f"{_paths(calls)} is printed as a Python value, not as JSON: {_excerpt(subject, calls[0])}."
        yield _at(
            calls[0],
            "python-repr",
            "warning",
            f"{text} Unless the model was trained so, use `tojson` there.",
        )
    if dumped := [span for span in subject.noted("json") if _is_text_parts(subject, span)]:
        text = f"The parts of {_paths(dumped)} are printed as JSON, not as their text: {_excerpt(subject, dumped[0])}."
        yield _at(dumped[0], "dumped-content", "warning", f"{text} Give content as a string.")
    yield from _nones(subject)


def _is_text_parts(subject: Subject, span: Span) -> bool:
    return (span.path or "").endswith("].content") and f"{span.path}[0].text" in subject.shown


def _nones(subject: Subject) -> Iterator[Finding]:
    text, messages = subject.rendering.text, subject.request.messages
    if "None" not in text or "None" in subject.program.literals:
        return
    for span in subject.rendering.spans:
        if span.path is None and span.message is not None and text[span.start : span.end] == "None":
            message = messages[span.message]
            if message.get("content") is None:
                path = f"messages[{span.message}].content"
                fix = f"{path} is null, and the template prints it as 'None'. Give an empty string."
                yield _at(span._replace(path=path), "python-repr", "error", fix)
                return


def bad_arguments(subject: Subject) -> Iterator[Finding]:
    invalid, twice = list[str](), list[str]()
    for index in subject.assistants:
        for position, call in enumerate(subject.request.messages[index].get("tool_calls") or ()):
            arguments = call.get("function", call).get("arguments")
            if isinstance(arguments, str) and decode_arguments(arguments) is None:
                path = f"messages[{index}].tool_calls[{position}]{'.function' if 'function' in call else ''}.arguments"
                (twice if _is_quoted_object(arguments) else invalid).append(path)
    for code, paths, problem in (
        ("invalid-arguments", invalid, "is not a JSON object. Repair the call, or leave it out"),
        (
            "double-encoded-arguments",
            twice,
            "is JSON text inside a JSON string. Encode the arguments once",
        ),
    ):
        if paths:
            span = subject.first_spans.get(paths[0])
            text = f"{listing(paths, 3)} {problem}."
            yield Finding(
                code,
                "error",
                text,
                line=span and span.line,
                path=paths[0],
                offset=span and span.start,
            )
    quoted = [
        span
        for span in _quoted_arguments(subject)
        if span.path not in invalid and span.path not in twice
    ]
    if quoted:
        text = f"{_paths(quoted)} is JSON text already, and `tojson` encodes it again: {_excerpt(subject, quoted[0])}."
        yield _at(
            quoted[0], "double-encoded-arguments", "error", f"{text} Decode it before rendering."
        )


def _is_quoted_object(arguments: str) -> bool:
    try:
        inner = json.loads(arguments)
    except (ValueError, RecursionError):
        return False
    return isinstance(inner, str) and inner.lstrip().startswith("{")


def _quoted_arguments(subject: Subject) -> Iterator[Span]:
    """`arguments` that stand in the prompt as a JSON string, alone or within a dump of their call."""
    text, dumps = (
        subject.rendering.text,
        {path for kind, path in subject.rendering.run.notes if "json" in kind},
    )
    for path, span in subject.first_spans.items() if dumps else ():
        is_quoted = (
            path and path.endswith(".arguments") and text[span.start - 1 : span.start + 1] == '"{'
        )
        if is_quoted and str(path).startswith(tuple(dumps)):
            yield span


def escapes(subject: Subject) -> Iterator[Finding]:
    causes = {
        "ascii": "`tojson` is asked for ASCII, so the model sees \\u escapes in place of the characters of {}. "
        "They cost tokens and hide the text. Use ensure_ascii=False.",
        "html": "The text of {} is HTML-escaped (&lt;, &#34;). Jinja does that for `escape`, and for whatever is added "
        "to a `safe` value. Remove that filter, or join with ~.",
    }
    for kind, cause in causes.items():
        if spans := subject.noted(kind):
            yield _at(spans[0], "escaped-json", "warning", cause.format(_paths(spans)))


def typed_placeholders(subject: Subject) -> Iterator[Finding]:
    text = subject.rendering.text
    media = [path for _, path, part in subject.parts() if modality_of(part)]
    written = (
        text[span.start : span.end] for path in media for span in subject.placeholders.get(path, ())
    )
    markers = {marker for each in written for marker in MARKER.findall(each)}
    for span in subject.rendering.spans if markers else ():
        typed = [
            marker for marker in markers if span.path and marker in text[span.start : span.end]
        ]
        if typed:
            yield _at(
                span._replace(start=text.index(typed[0], span.start)),
                "placeholder-mismatch",
                "error",
                f"{span.path} holds the placeholder {typed[0]} as text, so the prompt has more placeholders than "
                f"the request's {len(media)} media part(s). Remove it, or spell it differently.",
            )
            return
