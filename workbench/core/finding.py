"""The one type in which every stage reports what went wrong, and the merging of duplicates."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

from workbench.core import codes
from workbench.core.codes import Blame
from workbench.core.errors import TemplateRefusal, WorkbenchError
from workbench.core.record import Record

Severity = Literal["error", "warning", "info"]
Stage = Literal["request", "media", "template", "tokens", "generation", "parser", "response"]
SEVERITY_RANK = {"error": 0, "warning": 1, "info": 2}


@dataclass(frozen=True)
class Finding(Record):
    """One cause of trouble, with its fix, its place and who is at fault.

    >>> import workbench as wb
    >>> tool = {"type": "function", "function": {"name": "get_tide"}}
    >>> request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [tool]}
    >>> (finding,) = wb.render(request, "{{ messages[0].content }}").findings
    >>> finding.code, finding.severity, finding.blame, finding.location
    ('dropped-tools', 'error', 'template', 'line 1, tools[0]')

    `line` is a template line, and `path` a field of the request as it was sent. `offset` (in
    characters) and `token` count in the prompt up to the tokens stage, and in the output after
    it. `request` reproduces a lint finding. `blame` is None where nobody is at fault, or where
    the evidence does not say who is. `subject` names what the finding is about, where its place
    does not tell it from others of its code.
    """

    view = "Finding"

    code: str
    severity: Severity
    message: str
    stage: Stage = "template"
    line: int | None = None
    path: str | None = None
    offset: int | None = None
    token: int | None = None
    request: dict[str, Any] | None = None
    blame: Blame | None = None
    subject: str | None = None

    def __post_init__(self) -> None:
        if self.blame is None:
            object.__setattr__(self, "blame", codes.look_up(self.code).blame)

    @classmethod
    def from_error(cls, error: WorkbenchError, stage: Stage) -> "Finding":
        """The finding for an error that ended a stage."""
        message = str(error)
        if isinstance(error, TemplateRefusal):
            message += " This is a limit of the template, not a fault in it."
        return cls(
            error.code, "error", message, stage, line=error.line, path=error.path, blame=error.blame
        )

    @property
    def identity(self) -> tuple[str, Hashable]:
        """What two findings share when they have one cause: the code, and the subject or place."""
        if self.subject is not None or codes.look_up(self.code).once:
            return self.code, self.subject
        for name in ("line", "path", "offset", "token"):
            place = getattr(self, name)
            if place is not None:
                return self.code, (name, place)
        return self.code, self.message  # With neither, only an exact copy is a duplicate.

    @property
    def location(self) -> str:
        """The place in words, such as 'line 3, messages[0].content'."""
        places = {
            "line {}": self.line,
            "{}": self.path,
            "token {}": self.token,
            "character {}": self.offset,
        }
        return ", ".join(form.format(value) for form, value in places.items() if value is not None)

    def __str__(self) -> str:
        if not self.location:
            return f"{self.severity} {self.code}: {self.message}"
        return f"{self.severity} {self.code} ({self.location}): {self.message}"


@dataclass(frozen=True)
class Report(Record):
    """Findings that belong to no other record."""

    view = "Report"

    findings: list[Finding]


class Findings(list[Finding]):
    """A list of findings that displays itself in a notebook."""

    def _repr_html_(self) -> str | None:
        return Report(list(self))._repr_html_()


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Errors, then warnings, then the rest, each in the order given."""
    return Findings(sorted(findings, key=lambda finding: SEVERITY_RANK[finding.severity]))


def merge_findings(*groups: Iterable[Finding]) -> list[Finding]:
    """One finding for each cause, worst first. Every duplicate is merged here.

    Of findings with one identity, the most severe is kept, and of equally severe ones the first.
    A finding that is only the symptom of another is left out.
    """
    kept: dict[Hashable, Finding] = {}
    symptoms: set[tuple[str, str | None]] = set()
    for group in groups:
        for finding in group:
            identity = finding.identity
            earlier = kept.setdefault(identity, finding)
            if SEVERITY_RANK[finding.severity] < SEVERITY_RANK[earlier.severity]:
                kept[identity] = finding
            for symptom in codes.look_up(finding.code).explains:
                symptoms.add((symptom, finding.path))
    if not kept:
        return Findings()
    return worst_first(
        finding for finding in kept.values() if (finding.code, finding.path) not in symptoms
    )
