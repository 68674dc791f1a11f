"""Earlier turns as they were generated, so that a prefix cache holds.

A template rewrites history where it asks how late a turn is, or whether it holds reasoning. Each
such question is given a fixed answer, and the fewest that keep the most are proposed.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from workbench.core.errors import RenderError, RenderLimitError
from workbench.core.finding import Finding
from workbench.templates.checks import stability
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.edits import Splice, applied
from workbench.templates.repair.mend import Mend, NoEdit, Proposal, first_of_each

_OPERAND = r"[\w.]+(?:\s*\|\s*length)?(?:\s*[-+]\s*\d+)?"
_QUESTION = re.compile(
    rf"(?<![\w.])(?:loop\.last\b|{_OPERAND}\s*(?:[<>]=?|[=!]=)\s*{_OPERAND})"
    r"""|(['"])</\w*think\w*>\1\s+in\s+[\w.]+(?:\[['"]\w+['"]\])?"""
)
_ABOUT_PLACE = re.compile(r"last|think|(index|idx).*(index|idx|length)")
_MOST_QUESTIONS = 30  # Each answer is compiled and tried.
_MOST_ANSWERS = 8
_MOST_AT_ONCE = 3


class KeptHistory(Mend):
    """Has a turn rendered later as it is rendered when it is the last."""

    name = "history"
    codes = ("prefix-break",)
    is_on_request = True
    counts_conversations = True

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        faults = []
        for case in _conversations(trial):
            for finding in trial.outcome(case).checked([stability.prefix]):
                faults.append(replace(trial.fault(case, finding), subject=case.title))
        return first_of_each(faults)

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        breaks = {case: _breaks(trial, case) for case in _conversations(trial)}
        scores: dict[tuple[Splice, ...], int] = {}
        for answer in _answers(trial):
            score = _score(trial, (answer,), breaks)
            if score is not None:
                scores[answer,] = score
        harmless = [answer for (answer,) in sorted(scores, key=scores.__getitem__)][:_MOST_ANSWERS]
        for size in range(2, _MOST_AT_ONCE + 1):
            for answers in combinations(harmless, size):
                is_apart = len({answer.start for answer in answers}) == size
                if is_apart and (score := _score(trial, answers, breaks)) is not None:
                    scores[answers] = score
        better = [answers for answers, score in scores.items() if score < sum(breaks.values())]
        for answers in sorted(better, key=scores.__getitem__)[:_MOST_ANSWERS]:
            reason = "Write earlier turns as they were generated."
            yield Proposal(list(answers), reason, intends=_keeps_more)
        raise NoEdit(
            "No fixed answer to one of the template's tests mends it. The generation prompt may "
            "open a block that this answer was sent without, or a turn may be moved or end anew."
        )


def _conversations(trial: TemplateTrial) -> list[ProofCase]:
    return [case for case in trial.probes if not case.is_unusual]


def _answers(trial: TemplateTrial) -> list[Splice]:
    answers = []
    for tag in trial.outline.tags:
        starts = {token.start for token in tag.tokens}
        for question in _QUESTION.finditer(trial.source, tag.start, tag.end):
            if question.start() in starts and _ABOUT_PLACE.search(question[0]):
                answers += [Splice(*question.span(), answer) for answer in ("true", "false")]
    return answers[-2 * _MOST_QUESTIONS :]  # The loop over the messages comes last.


def _breaks(trial: TemplateTrial, case: ProofCase) -> int:
    """How many earlier prompts, and prompts with their answers, a case's prompt does not extend."""
    evidence = trial.outcome(case).evidence
    if evidence is None:
        return 0
    cached = []
    for index in sorted(evidence.assistants - {0}):
        asked = trial.outcome(_until(case, index, generation_prompt=True))
        cached.append(asked.text or "")
        replied = trial.outcome(_until(case, index + 1, generation_prompt=False)).evidence
        if replied is not None and replied.mask and not evidence.chat.continued:
            cached.append(replied.rendering.text[: replied.mask[-1][1]].rstrip())
    return sum(not evidence.rendering.text.startswith(text) for text in cached)


def _until(case: ProofCase, end: int, *, generation_prompt: bool) -> ProofCase:
    request = {**case.request, "add_generation_prompt": generation_prompt}
    request["messages"] = request["messages"][:end]
    request.pop("continue_final_message", None)
    return case.respelled(request)


def _score(
    trial: TemplateTrial, answers: tuple[Splice, ...], breaks: dict[ProofCase, int]
) -> int | None:
    """The breaks that remain with these answers, or None if they change what they should not."""
    try:
        changed = TemplateTrial(applied(trial.source, answers), trial.bench)
    except RenderLimitError:
        raise
    except RenderError:
        return None
    for case in breaks:
        is_same = changed.outcome(case).text == trial.outcome(case).text
        if not is_same and not _keeps_more(case, trial, changed):
            return None
    return sum(_breaks(changed, case) for case in breaks)


def _keeps_more(case: ProofCase, before: TemplateTrial, after: TemplateTrial) -> bool:
    """Whether a case had a break, has no more now, and has lost nothing."""
    was = before.outcome(case).evidence
    now = after.outcome(case).evidence
    if was is None:  # What rewrote the earlier turns may have failed on them.
        return not before.outcome(case).is_refusal
    if now is None or not was.shown <= now.shown:
        return False
    is_lost = any(finding.code == "dropped-message" for finding in before.outcome(case).findings)
    spoken = [role for role in was.request.roles if role in ("user", "assistant")]
    if is_lost or spoken[:1] == ["assistant"]:
        return True  # With no question before an answer, the template mistook its place.
    breaks = _breaks(before, case)
    return breaks > 0 and _breaks(after, case) <= breaks
