"""What a probe concludes, and the findings with which it does."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from workbench.core.finding import Finding, Severity
from workbench.core.values import Json
from workbench.probing.advice import Remedy
from workbench.probing.reply import ProbeReply
from workbench.probing.report import Status


class SentRequest(NamedTuple):
    """A route, and the body that was posted to it."""

    route: str
    body: Json


@dataclass(frozen=True)
class ProbeVerdict:
    """A status with its reason. Of the `replies` that show it, the last shows it best."""

    status: Status
    reason: str
    replies: Sequence[ProbeReply] = ()
    findings: list[Finding] = field(default_factory=list)
    remedies: list[Remedy] = field(default_factory=list)
    asked_also: Sequence[SentRequest] = ()
    """Requests that generate nothing, such as the one that shows a prompt."""

    def because(self, findings: Iterable[Finding], *remedies: Remedy | None) -> Self:
        """This verdict with its causes, and with the settings that would mend them."""
        return replace(
            self,
            findings=[*self.findings, *findings],
            remedies=[*self.remedies, *filter(None, remedies)],
        )


class EarlyVerdict(Exception):
    """Ends a probe from within one of its steps."""

    def __init__(self, verdict: ProbeVerdict) -> None:
        super().__init__(verdict.reason)
        self.verdict = verdict


def passed(reason: str, *replies: ProbeReply) -> ProbeVerdict:
    return ProbeVerdict("passed", reason, replies)


def failed(reason: str, *replies: ProbeReply) -> ProbeVerdict:
    return ProbeVerdict("failed", reason, replies)


def skipped(reason: str, *replies: ProbeReply) -> ProbeVerdict:
    return ProbeVerdict("skipped", reason, replies)


def server_fault(
    code: str, message: str, subject: str | None = None, severity: Severity = "error"
) -> Finding:
    """A fault that is shown to be the server's. Those of one code and subject are one cause."""
    return Finding(code, severity, message, "response", blame="server", subject=subject or code)


def adopted(finding: Finding, severity: Severity = "error") -> Finding:
    """A stage's finding as the doctor's own: one for each code, with no place in a request."""
    subject = finding.subject if finding.code == "changed-request" else finding.code
    return replace(finding, severity=severity, subject=subject, path=None, offset=None, token=None)


def first_sentence(finding: Finding) -> str:
    """What a finding claims, without its evidence and advice."""
    sentence, separator, _ = finding.message.partition(". ")
    return f"{sentence}." if separator else sentence
