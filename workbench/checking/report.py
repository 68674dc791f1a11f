"""The result of checking every case against a snapshot."""

from dataclasses import dataclass, replace
from typing import Literal

from workbench.checking.differences import describe_changes
from workbench.checking.observe import Observation
from workbench.checking.snapshot import Snapshot, Source
from workbench.core.finding import Finding, worst_first
from workbench.core.record import Record
from workbench.core.text import count, listing, quote

CaseStatus = Literal["same", "changed", "new", "removed"]


@dataclass(frozen=True)
class CheckedCase:
    """One case. `diff` has the lines that show its change, and `findings` are today's."""

    name: str
    status: CaseStatus
    diff: list[str]
    findings: list[Finding]


@dataclass(frozen=True)
class SnapshotCheck(Record):
    """How each case compares with the snapshot in a file, and whether that was then written."""

    view = "SnapshotCheck"

    snapshot: str
    source: Source
    cases: list[CheckedCase]
    is_updated: bool
    findings: list[Finding]


def compare(
    old: Snapshot | None, observations: list[Observation], source: Source
) -> list[CheckedCase]:
    """Each case against the one with its name, and then those that only the snapshot has."""
    stored = {case.name: case for case in old.cases} if old else {}
    cases = []
    for now in observations:
        earlier = stored.pop(now.case.name, None)
        if old is None or earlier is None:
            cases.append(CheckedCase(now.case.name, "new", [], now.findings))
            continue
        diff = describe_changes(earlier, now, is_same_source=old.source == source)
        cases.append(CheckedCase(now.case.name, "changed" if diff else "same", diff, now.findings))
    return cases + [CheckedCase(name, "removed", [], []) for name in stored]


def updated(
    old: Snapshot | None, observations: list[Observation], cases: list[CheckedCase], source: Source
) -> Snapshot:
    """Today's snapshot. A case in which only the date has changed stays as it was."""
    kept = {}
    if old is not None and old.source == source:
        same = {case.name for case in cases if case.status == "same"}
        kept = {case.name: case for case in old.cases if case.name in same}
    return Snapshot(
        source=source, cases=[kept.get(now.case.name, now.case) for now in observations]
    )


def how_to_accept(old: Snapshot | None, observations: list[Observation], source: Source) -> str:
    """The advice for an intended change. It never trades a snapshot for one that holds less."""
    if old is not None and old.source != source:
        return f"If that is intended, change the snapshot's {old.source} too, and update from that."
    had_prompts = old is not None and not any(case.is_only_counted for case in old.cases)
    if had_prompts and any(now.case.is_only_counted for now in observations):
        return "If that is intended, update the snapshot from a server that tells its prompts."
    return "If that is intended, run the command with --update."


def failures(cases: list[CheckedCase], advice: str) -> list[Finding]:
    """A finding for the cases that changed, one for those that are new, and one for those gone."""
    problems = {
        "changed": "no longer as in the snapshot",
        "new": "not in the snapshot",
        "removed": "only in the snapshot",
    }
    findings = []
    for status, problem in problems.items():
        names = [quote(case.name) for case in cases if case.status == status]
        if names:
            verb = "is" if len(names) == 1 else "are"
            message = f"{count(len(names), 'case')} {verb} {problem}: {listing(names)}. {advice}"
            findings.append(Finding("snapshot-changed", "error", message, subject=status))
    return findings


def findings_of_cases(cases: list[CheckedCase]) -> list[Finding]:
    """The cases' own errors and warnings, each of which names its case."""
    return worst_first(
        replace(finding, message=f"In {quote(case.name)}: {finding.message}")
        for case in cases
        for finding in case.findings
        if finding.severity != "info"
    )


def unchecked(
    old: Snapshot | None, observations: list[Observation], source: Source
) -> list[Finding]:
    """The findings that say what the check could not look at."""
    findings = []
    if old is not None and old.source != source:
        message = (
            f"The snapshot is of a {old.source}, and this is a {source}. So only the prompts and "
            "ids that both have were compared, and no findings."
        )
        findings.append(Finding("partly-checked", "info", message, subject="source"))
    cases = [now.case for now in observations]
    if miscounted := next((case for case in cases if case.unlisted_tokens), None):
        message = (
            f"For {quote(miscounted.name)} the server lists {len(miscounted.token_ids or ()):,} "
            f"ids, but counts {miscounted.prompt_tokens:,} tokens in a chat request. So the model "
            "does not get the prompt that was checked: a gateway changes chat requests, or the "
            "server cuts them. Trace the case with --url."
        )
        findings.append(Finding("partly-checked", "warning", message, subject="route"))
    if any(case.is_only_counted for case in cases):
        message = (
            "The server tells neither its prompt nor its ids, so only their number is checked. "
            "An edit may leave that as it is, and a date in the prompt may change it."
        )
        findings.append(Finding("partly-checked", "warning", message, subject="count"))
    elif any(case.prompt is None and case.ids is not None for case in cases):
        message = "The server tells only its ids, so a date among them counts as a change."
        findings.append(Finding("partly-checked", "info", message, subject="text"))
    elif any(case.ids is None and case.prompt is not None for case in cases):
        reason = "A template has no ids" if source == "template" else "The server tells no ids"
        message = f"{reason}, so they are not checked. --model checks them."
        findings.append(Finding("partly-checked", "info", message, subject="ids"))
    return findings
