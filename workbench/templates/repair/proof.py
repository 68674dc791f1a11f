"""The proof: every case is rendered before and after an edit, and the two are compared."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from workbench.core.text import common_prefix, count, quote
from workbench.templates.checks import ROW_CHECKS
from workbench.templates.repair.cases import CaseOutcome, ProofCase, TemplateTrial
from workbench.templates.repair.mend import Proposal
from workbench.templates.repair.mends.respellings import damage

Verdict = Literal["unchanged", "accepted", "refused", "changed", "failing"]

_EXCERPT_CHARS = 30
_LIMIT = "This is evidence, not a theorem: it covers only these conversations."


class Objection(Exception):
    """Why an edit fails the proof, as a sentence."""


@dataclass(frozen=True)
class Unreached:
    """A branch of a mended source that no conversation took."""

    template: str
    line: int
    column: int
    kind: str


@dataclass(frozen=True)
class Proof:
    """What the `conversations` gave before and after the edits. `own` of them were the user's.

    Each is counted once: it is `unchanged` byte for byte, is newly `accepted` with the bytes of
    its plain equivalent, is now `refused` where it lost something, was `changed` on request, or is
    `failing` both times. In `masks` of them, the new tags give the inferred mask. `engines` are
    the other Jinjas that were compared, and `notes` say what was not checked.
    """

    conversations: int = 0
    own: int = 0
    unchanged: int = 0
    accepted: int = 0
    refused: int = 0
    changed: int = 0
    failing: int = 0
    masks: int = 0
    branches: int = 0
    unreached: list[Unreached] = field(default_factory=list)
    engines: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    summary: str = "Nothing could be rendered, so nothing is proved."

    def __str__(self) -> str:
        return self.summary


class SourceProof(NamedTuple):
    """The proof's result for one source."""

    name: str
    trial: TemplateTrial
    verdicts: Mapping[ProofCase, Verdict]
    masks: int


def proof_of(tallies: Iterable[SourceProof], engines: list[str], notes: list[str]) -> Proof:
    """The proof of a template, from that of each of its sources."""
    counts: Counter[str] = Counter()
    unreached = []
    for name, trial, verdicts, masks in tallies:
        branches = _branches(trial)
        counts.update(verdicts.values())
        counts.update(conversations=len(verdicts), masks=masks, branches=len(branches))
        counts.update(own=sum(case.origin == "own" for case in verdicts))
        unreached += [Unreached(name, *place) for place, ran in branches if not ran]
    if not counts:
        return Proof(notes=notes)
    summary = _summary(counts, len(unreached))
    return Proof(**counts, unreached=unreached, engines=engines, notes=notes, summary=summary)


def _branches(trial: TemplateTrial) -> list[tuple[tuple[int, int, str], bool]]:
    """Each branch, and whether a case took it."""
    reached = filter(None, (trial.outcome(case).reached for case in trial.cases))
    merged = [any(flags) for flags in zip(*reached, strict=True)]
    return [(branch[:3], branch.ran) for branch in trial.program.branches_reached(merged)]


def _summary(counts: Counter[str], unreached: int) -> str:
    phrases = {
        "unchanged": "give the same bytes",
        "accepted": "are newly accepted, with the bytes of their plain equivalent",
        "refused": "are refused where they lost something",
        "changed": "changed as was asked",
        "failing": "fail as they did",
    }
    results = "; ".join(f"{counts[key]} {text}" for key, text in phrases.items() if counts[key])
    sentences = [f"Of {count(counts['conversations'], 'conversation')}, {results}."]
    if counts["masks"]:
        sentences.append(f"In {counts['masks']}, the tags give the inferred mask.")
    sentences.append(f"{unreached} of {counts['branches']} branches were never reached.")
    return " ".join([*sentences, _LIMIT])


def judge(
    proposal: Proposal, before: TemplateTrial, after: TemplateTrial
) -> dict[ProofCase, Verdict]:
    """The cases that an edit changes, and how. One that it must not change is an `Objection`."""
    verdicts = {}
    for case in before.cases:
        verdict = _verdict(proposal, case, before, after)
        if verdict is not None:
            verdicts[case] = verdict
    return verdicts


def _verdict(
    proposal: Proposal, case: ProofCase, before: TemplateTrial, after: TemplateTrial
) -> Verdict | None:
    was = before.outcome(case)
    now = after.outcome(case)
    wanted = was
    if proposal.plain is not None and (plain := proposal.plain(case)) is not case and damage(was):
        wanted = before.outcome(plain)
    if now.text == wanted.text:
        _require_mask(proposal, case, wanted, now)
        if now.text == was.text:
            _require_no_new_finding(case, was, now)
            return None
        if now.text is None:
            return "refused"  # As its plain equivalent is.
        _require_no_new_finding(case, wanted, now)
        return "accepted"
    if proposal.intends is None or not proposal.intends(case, before, after):
        raise Objection(f"With {case.title}, the edit {difference(wanted.text, now.text)}.")
    if now.is_refusal:
        return "refused"
    if was.error is None:
        _require_no_new_finding(case, was, now)
    return "changed"


def difference(was: str | None, now: str | None) -> str:
    """What an edit did to a prompt, in words that follow 'the edit'. None is a failure."""
    if now is None:
        return "makes the template fail"
    if was is None:
        return "lets through a request that failed"
    offset = common_prefix(was, now)
    return f"gives {quote(now[offset:], _EXCERPT_CHARS)} for {quote(was[offset:], _EXCERPT_CHARS)}"


def _require_mask(proposal: Proposal, case: ProofCase, was: CaseOutcome, now: CaseOutcome) -> None:
    if was.evidence is None or now.evidence is None:
        return
    wanted = None
    if proposal.mask is not None:
        wanted = proposal.mask(case)
    elif was.evidence.program.has_generation_tags:
        wanted = was.evidence.mask
    if wanted is not None and now.evidence.mask != wanted:
        raise Objection(f"With {case.title}, the edit gives another mask than it should.")


def _require_no_new_finding(case: ProofCase, was: CaseOutcome, now: CaseOutcome) -> None:
    if case.origin == "random":
        return  # The checks cost more than the render, and these only mix what the others show.
    is_same = was.evidence is None or (now.evidence and now.evidence.chat is was.evidence.chat)
    if was.text == now.text and is_same:
        return  # The same request gave the same bytes. Each mend checks its own findings.
    for finding in now.checked(ROW_CHECKS):
        if all(finding.code != old.code for old in was.checked(ROW_CHECKS)):
            raise Objection(f"With {case.title}, the edit brings {finding.code}: {finding.message}")
