"""Parts of the request that reach the prompt in a form that the model was not trained on."""

import json
import re
from collections.abc import Iterator

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.media.parts import modality_of
from workbench.templates.adapt import decode_arguments
from workbench.templates.checks.evidence import Evidence
from workbench.templates.engine.run import NoteKind
from workbench.templates.engine.source_map import Span
from workbench.templates.masks import MARKER

_ROLES = frozenset(["system", "developer", "user", "assistant", "tool"])
_MESSAGE_OR_CONTENT = re.compile(r"messages\[\d+\](\.content(\[\d+\])?)?")
_EXCERPT_CHARS = 40
_ESCAPES: dict[NoteKind, str] = {
    "ascii": (
        "`tojson` is asked for ASCII, so the model sees \\u escapes in place of the characters of "
        "{}. They cost tokens and hide the text. Use ensure_ascii=False."
    ),
    "html": (
        "The text of {} is HTML-escaped (&lt;, &#34;). Jinja does that for `escape`, and for "
        "whatever is added to a `safe` value. Remove that filter, or join with ~."
    ),
}


def _finding_at(
    span: Span,
    code: str,
    severity: Severity,
    message: str,
    blame: Blame | None,
    subject: str | None = None,
) -> Finding:
    return Finding(
        code,
        severity,
        message,
        line=span.line,
        path=span.path,
        offset=span.start,
        blame=blame,
        subject=subject,
    )


def _paths(spans: list[Span]) -> str:
    return listing([str(span.path) for span in spans], 3)


def _excerpt(evidence: Evidence, span: Span) -> str:
    """The prompt from a span's start on, in quotes."""
    text = evidence.rendering.text[span.start : span.start + _EXCERPT_CHARS]
    return quote(text, _EXCERPT_CHARS)


def unknown_roles(evidence: Evidence) -> Iterator[Finding]:
    """A role that the template prints but never names. The model has seen only a few."""
    known = set(_ROLES)
    for index, role in enumerate(evidence.request.roles):
        if role in known:
            continue
        path = f"messages[{index}].role"
        if path not in evidence.first_spans:
            continue
        known.add(role)
        if not any(f"{mark}{role}{mark}" in evidence.program.source for mark in "'\""):
            message = (
                f"{path} is {quote(role)}, which the template prints but does not know. "
                "Use user, assistant or tool."
            )
            span = evidence.first_spans[path]
            yield _finding_at(span, "unknown-role", "warning", message, "client")
            return


def python_reprs(evidence: Evidence) -> Iterator[Finding]:
    """Content or calls that are printed as Python lists and dicts."""
    printed = evidence.noted("repr")
    if not printed:
        return
    contents = [span for span in printed if _MESSAGE_OR_CONTENT.fullmatch(span.path or "")]
    if contents:
        message = (
            f"{_paths(contents)} is printed as a Python value: {_excerpt(evidence, contents[0])}. "
            "Give content as a string."
        )
        yield _finding_at(contents[0], "python-repr", "error", message, "template", "content")
    calls = [span for span in printed if ".tool_calls" in (span.path or "")]
    if calls:
        message = (
            f"{_paths(calls)} is printed as a Python value, not as JSON: "
            f"{_excerpt(evidence, calls[0])}. Unless the model was trained so, use `tojson` there."
        )
        yield _finding_at(calls[0], "python-repr", "warning", message, None, "calls")


def dumped_content(evidence: Evidence) -> Iterator[Finding]:
    """A list of text parts that is printed as JSON."""
    dumped = []
    for span in evidence.noted("json"):
        is_content = str(span.path).endswith("].content")
        if is_content and f"{span.path}[0].text" in evidence.shown:
            dumped.append(span)
    if dumped:
        message = (
            f"The parts of {_paths(dumped)} are printed as JSON, not as their text: "
            f"{_excerpt(evidence, dumped[0])}. Give content as a string."
        )
        yield _finding_at(dumped[0], "dumped-content", "warning", message, "template")


def printed_nulls(evidence: Evidence) -> Iterator[Finding]:
    """Null content that is printed as 'None'."""
    if "None" not in evidence.rendering.text or "None" in evidence.program.literals:
        return
    for span in evidence.rendering.spans:
        if span.path is not None or span.message is None or evidence.text_of(span) != "None":
            continue
        if evidence.request.messages[span.message].get("content") is None:
            path = f"messages[{span.message}].content"
            message = f"{path} is null, and the template prints it as 'None'. Give an empty string."
            place = span._replace(path=path)
            yield _finding_at(place, "python-repr", "error", message, "template", "null content")
            return


def bad_arguments(evidence: Evidence) -> Iterator[Finding]:
    """Calls in the request whose arguments are not the JSON text of an object."""
    invalid = []
    encoded_twice = []
    for path, arguments in _undecodable_arguments(evidence):
        if _is_quoted_object(arguments):
            encoded_twice.append(path)
        else:
            invalid.append(path)
    if invalid:
        problem = "is not a JSON object. Repair the call, or leave it out"
        yield _arguments_finding(evidence, "invalid-arguments", invalid, problem)
    if encoded_twice:
        problem = "is JSON text inside a JSON string. Encode the arguments once"
        yield _arguments_finding(evidence, "double-encoded-arguments", encoded_twice, problem)


def _undecodable_arguments(evidence: Evidence) -> Iterator[tuple[str, str]]:
    """The path and text of each `arguments` that does not decode to an object."""
    for index in sorted(evidence.assistants):
        calls = evidence.request.messages[index].get("tool_calls") or ()
        for position, call in enumerate(calls):
            arguments = call.get("function", call).get("arguments")
            if not isinstance(arguments, str) or decode_arguments(arguments) is not None:
                continue
            path = f"messages[{index}].tool_calls[{position}]"
            if "function" in call:
                path += ".function"
            yield f"{path}.arguments", arguments


def _is_quoted_object(arguments: str) -> bool:
    try:
        inner = json.loads(arguments)
    except (ValueError, RecursionError):
        return False
    return isinstance(inner, str) and inner.lstrip().startswith("{")


def _arguments_finding(evidence: Evidence, code: str, paths: list[str], problem: str) -> Finding:
    message = f"{listing(paths, 3)} {problem}."
    subject = "arguments in the request"
    span = evidence.first_spans.get(paths[0])
    if span is None:
        return Finding(code, "error", message, path=paths[0], blame="client", subject=subject)
    return _finding_at(span, code, "error", message, "client", subject)


def requoted_arguments(evidence: Evidence) -> Iterator[Finding]:
    """Sound JSON text that `tojson` quotes again, alone or within a dump of its call."""
    dumped = tuple(path for kind, path in evidence.rendering.run.notes if "json" in kind)
    if not dumped:
        return
    unsound = {path for path, _ in _undecodable_arguments(evidence)}
    quoted = []
    for path, span in evidence.first_spans.items():
        if path is None or not path.endswith(".arguments") or path in unsound:
            continue
        text = evidence.rendering.text
        is_quoted = text.startswith("{", span.start) and text.endswith(
            ('"', "&#34;"), 0, span.start
        )
        if is_quoted and path.startswith(dumped):
            quoted.append(span)
    if quoted:
        message = (
            f"{_paths(quoted)} is JSON text already, and `tojson` encodes it again: "
            f"{_excerpt(evidence, quoted[0])}. Decode it before rendering."
        )
        code = "double-encoded-arguments"
        yield _finding_at(quoted[0], code, "error", message, "template", "tojson")


def escapes(evidence: Evidence) -> Iterator[Finding]:
    """Request text that the template escapes for ASCII or HTML."""
    for kind, explanation in _ESCAPES.items():
        spans = evidence.noted(kind)
        if spans:
            message = explanation.format(_paths(spans))
            yield _finding_at(spans[0], "escaped-json", "warning", message, "template", kind)


def typed_placeholders(evidence: Evidence) -> Iterator[Finding]:
    """Request text that spells a placeholder which the template also writes for a media part."""
    media_paths = [path for _, path, part in evidence.parts() if modality_of(part)]
    markers: set[str] = set()
    for path in media_paths:
        for span in evidence.placeholders.get(path, ()):
            markers.update(MARKER.findall(evidence.text_of(span)))
    if not markers:
        return
    for span in evidence.rendering.spans:
        typed = sorted(marker for marker in markers if marker in evidence.text_of(span))
        if span.path and typed:
            message = (
                f"{span.path} holds the placeholder {typed[0]} as text, so the prompt has more "
                f"placeholders than the request's {len(media_paths)} media part(s). "
                "Remove it, or spell it differently."
            )
            place = span._replace(start=evidence.rendering.text.index(typed[0], span.start))
            yield _finding_at(place, "placeholder-mismatch", "error", message, "client")
            return
