"""The one type in which every stage reports what went wrong."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from workbench.core.errors import TemplateRefusal, WorkbenchError
from workbench.core.record import Record

Severity = Literal["error", "warning", "info"]
Stage = Literal["request", "media", "template", "tokens", "generation", "parser", "response"]
SEVERITY_RANK = {"error": 0, "warning": 1, "info": 2}


@dataclass(frozen=True)
class Finding(Record):
    """One cause, with its fix and its place.

    `line` is a template line and `path` a request field. `offset` (in characters) and `token` count in the prompt
    up to the tokens stage, and in the output after it. `request` reproduces a lint finding.
    """

    code: str
    severity: Severity
    message: str
    stage: Stage = "template"
    line: int | None = None
    path: str | None = None
    offset: int | None = None
    token: int | None = None
    request: dict[str, Any] | None = None

    @classmethod
    def from_error(cls, error: WorkbenchError, stage: Stage) -> "Finding":
        on_purpose = isinstance(error, TemplateRefusal)
        message = (
            f"{error} This is a limit of the template, not a fault in it."
            if on_purpose
            else str(error)
        )
        return cls(error.code, "error", message, stage, line=error.line, path=error.path)

    @property
    def location(self) -> str:
        places = {
            "line {}": self.line,
            "{}": self.path,
            "token {}": self.token,
            "character {}": self.offset,
        }
        return ", ".join(form.format(value) for form, value in places.items() if value is not None)

    def __str__(self) -> str:
        place = f" ({self.location})" if self.location else ""
        return f"{self.severity} {self.code}{place}: {self.message}"


@dataclass(frozen=True)
class Report(Record):
    """Findings with no record of their own."""

    findings: list[Finding]


class Findings(list[Finding]):
    """A list that displays itself in a notebook."""

    def _repr_html_(self) -> str | None:
        return Report(list(self))._repr_html_()


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return Findings(sorted(findings, key=lambda finding: SEVERITY_RANK[finding.severity]))
