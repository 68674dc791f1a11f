"""A template's prompts in another Jinja engine, beside those of transformers."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol

from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal, WorkbenchError
from workbench.core.finding import Finding, Severity
from workbench.core.text import common_prefix, count, quote
from workbench.core.values import Json
from workbench.protocol.read import as_request
from workbench.templates.engine.program import Rendering
from workbench.templates.engine.source_map import span_at
from workbench.templates.render import chat_for
from workbench.templates.template import Template

_EXCERPT_CHARS = 40
_DATE_PART = re.compile(
    r"\d+|\b(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec|Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*"
)


@dataclass(frozen=True)
class EngineCheck:
    """How a template fared in one engine. `line` and `note` are about the first problem."""

    engine: str
    status: Literal["same", "differs", "fails", "not checked"]
    line: int | None
    note: str


class Comparable(NamedTuple):
    """A request to send to an engine, and the forms of it that its template may be given."""

    title: str
    request: Json
    forms: list[Json]
    advice: str = "Write that line with what both engines do alike"


class EngineComparison(NamedTuple):
    """The verdict on an engine, its findings, and the titles of the requests that went wrong."""

    check: EngineCheck
    findings: list[Finding]
    wrong: dict[str, Literal["differs", "fails"]]


class OtherJinja(Protocol):
    """An engine that renders one template."""

    name: str
    used_by: str
    """Where its faults show, in words that follow 'This happens in'."""

    def render(self, request: Json) -> str:
        """The prompt. If the template fails, it raises a `RenderError` that has only the reason."""

    def aligned(self, text: str, expected: str) -> str:
        """Its prompt, with whatever it is known to leave for the tokenizer put back."""


def compare(
    engine: OtherJinja, template: Template, cases: Iterable[Comparable], severity: Severity
) -> EngineComparison:
    """Render each request on both sides. Each line that fails or differs gets one finding."""
    wrong: dict[str, Literal["differs", "fails"]] = {}
    problems: dict[tuple[str, int | None], tuple[Finding, str]] = {}
    compared = 0
    for case in cases:
        expected = list(_renderings(template, case.forms))
        if not expected:
            continue
        compared += 1
        is_stopped = False
        try:
            problem = _difference(engine, engine.render(case.request), expected)
        except RenderError as error:
            problem = _failure(engine, error, template)
            is_stopped = isinstance(error, RenderLimitError)
        if problem is not None:
            finding, note = problem
            wrong[case.title] = "fails" if finding.code == "engine-error" else "differs"
            message = (
                f"With {case.title}: {finding.message} {case.advice}. "
                f"This happens in {engine.used_by}."
            )
            finding = replace(finding, severity=severity, message=message, request=case.request)
            problems.setdefault((finding.code, finding.line), (finding, note))
        if is_stopped:  # The other requests must not each wait out the limit.
            break
    findings = [finding for finding, _ in problems.values()]
    if not problems:
        check = EngineCheck(engine.name, "same", None, f"on {count(compared, 'request')}")
        return EngineComparison(check, [], wrong)
    worst, note = min(problems.values(), key=lambda problem: problem[0].code != "engine-error")
    check = EngineCheck(engine.name, "differs", worst.line, note)
    if worst.code == "engine-error":
        check = replace(check, status="fails")
    return EngineComparison(check, findings, wrong)


def _renderings(template: Template, requests: list[Json]) -> Iterator[Rendering]:
    for request in requests:
        try:
            yield chat_for(as_request(request), template).render(template.program(tools=False))
        except RenderLimitError:
            raise
        except WorkbenchError:
            continue


def _failure(engine: OtherJinja, error: RenderError, template: Template) -> tuple[Finding, str]:
    reason = str(error).rstrip(".")
    line = error.line
    if isinstance(error, TemplateRefusal):
        line = line or _line_of(template.source, reason[:20], "raise_exception")
        reason = f'the template refuses it there with "{reason}"'
    line = line or _line_of(template.source, "tojson", "strftime_now")  # Functions give no line.
    message = f"transformers renders it, but {engine.name} fails at line {line}: {reason}."
    return Finding("engine-error", "warning", message, line=line, subject=engine.name), reason


def _line_of(source: str, *texts: str) -> int:
    """The line with the first of the texts that the source has."""
    offset = next((source.index(text) for text in texts if text in source), 0)
    return source.count("\n", 0, offset) + 1


def _difference(
    engine: OtherJinja, text: str, candidates: list[Rendering]
) -> tuple[Finding, str] | None:
    texts = [engine.aligned(text, candidate.text) for candidate in candidates]
    if any(map(_equals_but_for_dates, texts, candidates)):
        return None
    text = texts[0]
    expected = candidates[0]
    offset = common_prefix(text, expected.text)
    line = span_at(expected.spans, offset).line if expected.spans else 1
    theirs = quote(text[offset:], _EXCERPT_CHARS)
    ours = quote(expected.text[offset:], _EXCERPT_CHARS)
    note = f"{theirs} where transformers has {ours}"
    message = f"At character {offset}, {engine.name} writes {note}, from line {line}."
    finding = Finding(
        "engine-differs", "warning", message, line=line, offset=offset, subject=engine.name
    )
    return finding, note


def _equals_but_for_dates(text: str, expected: Rendering) -> bool:
    """Whether a prompt is the expected one. Another engine has its own clock and time zone."""
    if any(kind == "date" for kind, _ in expected.run.notes):
        return _DATE_PART.sub("", text) == _DATE_PART.sub("", expected.text)
    return text == expected.text
