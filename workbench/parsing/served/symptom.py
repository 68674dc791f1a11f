"""What is wrong with an answer, kept apart from who may have caused it."""

from dataclasses import dataclass

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity

ASK_FOR_RAW = "The raw output tells which: ask for logprobs, or trace the request with --url."
REPORT = "Report it to the server's makers."
ALL_CALLS = "tool_calls"
"""The field of a change in the order of the calls."""


@dataclass(frozen=True)
class Symptom:
    """A finding in the making. The raw output, if there is one, settles its cause.

    `seen` says what the client got. `causes` names the likely causes, and what tells them apart.
    """

    code: str
    severity: Severity
    seen: str
    causes: str
    field: str
    """Where the client got it: "content", "reasoning", or a call such as "tool_calls[0]"."""
    subject: str
    blame: Blame | None = None
    offset: int | None = None
    """In the text of its field."""
    is_settled: bool = False
    """Whether the raw output would add nothing to `causes`."""

    @property
    def names_its_fix(self) -> bool:
        """Whether `causes` still holds once the raw output has shown the server to be at fault."""
        return self.blame == "server" and ASK_FOR_RAW not in self.causes

    def finding(self, offset: int | None = None) -> Finding:
        """The finding, at an offset in the whole text."""
        message = f"{self.seen} {self.causes}".rstrip()
        return Finding(
            self.code,
            self.severity,
            message,
            "response",
            offset=offset,
            blame=self.blame,
            subject=self.subject,
        )


def call_field(position: int) -> str:
    """The name of the field that holds a call."""
    return f"tool_calls[{position}]"
