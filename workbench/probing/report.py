"""The doctor's report on a deployment."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.values import Json

if TYPE_CHECKING:
    from pandas import DataFrame

Status = Literal["passed", "failed", "skipped"]
STATUSES: tuple[Status, ...] = ("passed", "failed", "skipped")

_COLUMNS = ("name", "group", "status", "reason", "codes", "raw_output", "curl")


@dataclass(frozen=True, kw_only=True)
class ProbeResult:
    """What one probe found. A probe that the model was too weak for is skipped, not failed."""

    name: str
    group: str
    status: Status
    reason: str
    codes: list[str] = field(default_factory=list)
    """The codes of the findings that explain it."""
    request: Json | None = None
    """The chat request that shows it. None if the probe sent nothing."""
    curl: str | None = None
    """The commands that send it, one a line, after any that must come first. They hold no key."""
    raw_output: str | None = None
    """What the model wrote for that request, if the server tells."""


@dataclass(frozen=True, repr=False, kw_only=True)
class Checkup(Record):
    """A deployment's probes, the causes of those that failed, and the settings to change.

    `model` is the name that the server knows, and `reference` what its prompts were compared with.
    `tokens` counts the prompts and outputs. `complete` is false if the run was stopped.
    """

    view = "Checkup"

    url: str
    engine: str | None
    version: str | None
    model: str | None
    reference: str | None
    checks: list[ProbeResult]
    findings: list[Finding]
    changes: list[str]
    tokens: int
    complete: bool = True

    @property
    def summary(self) -> str:
        """The counts in words, such as '25 passed, 1 failed, 4 skipped'."""
        statuses = [check.status for check in self.checks]
        return ", ".join(f"{statuses.count(status)} {status}" for status in STATUSES)

    def to_dataframe(self) -> "DataFrame":
        """The probes as a table."""
        import pandas as pd

        rows = [[getattr(check, name) for name in _COLUMNS] for check in self.checks]
        return pd.DataFrame(rows, columns=_COLUMNS)

    def __repr__(self) -> str:
        return f"Checkup({self.url}: {self.summary})"
