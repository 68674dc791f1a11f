"""Earlier turns as they were generated, so that a prefix cache holds.

A template rewrites history where it asks how late a turn is, or whether it holds reasoning. Each
such question is given a fixed answer, and the one that keeps the most is proposed, in turn.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from workbench.core.errors import RenderError, RenderLimitError
from workbench.core.finding import Finding
from workbench.templates.capabilities import probe
from workbench.templates.checks import stability
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.edits import Splice, applied
from workbench.templates.repair.mend import Mend, NoEdit, Proposal, first_of_each
from workbench.templates.repair.outline import Tag

_OPERAND = r"[\w.]+(?:\s*\|\s*length)?(?:\s*[-+]\s*\d+)?"
_PLACE = re.compile(
    r"(?<![\w.])(?:loop\.last\b(?:\s+and\s+not\s+add_generation_prompt\b)?"
    r"|not\s+\w*(?:future|later)[\w.]*"
    rf"|{_OPERAND}\s*(?:[<>]=?|[=!]=)\s*{_OPERAND})"
)
_ABOUT_PLACE = re.compile(r"last|future|later|think|(index|idx).*(index|idx|length)")
_BLOCK = re.compile(r"""(['"])</\w*think\w*>\1\s+in\s+[\w.]+(?:\[['"]\w+['"]\])?""")
_LATEST = re.compile(r"set\s+\w+\.last\w*\s*=\s*([\w.]*(?:index0?|idx))(?=\s*-?%\})")
_HAS_REASONING = re.compile(r"(?<=\s)(?:\w+\.)?(?:reasoning|thinking)(?:_content)?(?=\s*-?%\})")
_SWITCH = "enable_thinking"
_MOST_TRIED = 60  # Each answer is compiled and tried.
_MOST_ANSWERS = 8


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
        scores = _scores(trial, [(answer,) for answer in _answers(trial)], breaks)
        harmless = [answer for (answer,) in sorted(scores, key=scores.__getitem__)][:_MOST_ANSWERS]
        if min(scores.values(), default=0) >= sum(breaks.values()):  # Two may only help together.
            pairs = [pair for pair in combinations(harmless, 2) if pair[0].start != pair[1].start]
            scores = _scores(trial, pairs, breaks)
        better = [answers for answers, score in scores.items() if score < sum(breaks.values())]
        for answers in sorted(better, key=scores.__getitem__)[:_MOST_ANSWERS]:
            reason = "Write earlier turns as they were generated."
            yield Proposal(list(answers), reason, intends=_keeps_more)
        raise NoEdit(
            "No fixed answer to one of the template's tests mends it. Either the generation prompt "
            "opens a reasoning block that earlier answers are written without, or a message moves "
            "as the conversation grows."
        )


def _conversations(trial: TemplateTrial) -> list[ProofCase]:
    """The usual cases with an answer in them. With thinking off, a model writes no reasoning."""
    switches = probe(trial.program).reasoning_switches
    cases = []
    for case in trial.probes:
        messages = case.request["messages"]
        variables = case.request.get("chat_template_kwargs", {})
        if case.origin == "fixed" and any(variables.get(name) is False for name in switches):
            messages = [{key: message[key] for key in ("role", "content")} for message in messages]
        if not case.is_unusual and any(message["role"] == "assistant" for message in messages):
            cases.append(case.respelled({**case.request, "messages": messages}))
    return cases


def _answers(trial: TemplateTrial) -> list[Splice]:
    has_switch = _SWITCH in trial.program.variables
    answers = []
    for tag in trial.outline.tags:
        for question in _matches(_PLACE, trial, tag):
            if _ABOUT_PLACE.search(question[0]):
                answers += [Splice(*question.span(), answer) for answer in ("true", "false")]
        answers += [Splice(*found.span(), "false") for found in _matches(_BLOCK, trial, tag)]
        answers += [Splice(*found.span(1), "-1") for found in _matches(_LATEST, trial, tag)]
        if has_switch and tag.keyword in ("if", "elif"):
            # With thinking on, the generation prompt has opened a block, even if it stayed empty.
            for question in _matches(_HAS_REASONING, trial, tag):
                for default in ("true", "false"):
                    answer = f"({question[0]} or {_SWITCH} | default({default}))"
                    answers.append(Splice(*question.span(), answer))
    return answers[-_MOST_TRIED:]  # The loop over the messages comes last.


def _matches(pattern: re.Pattern[str], trial: TemplateTrial, tag: Tag) -> list[re.Match[str]]:
    """The matches in a tag that begin at a token, and so not inside a string."""
    starts = {token.start for token in tag.tokens}
    matches = pattern.finditer(trial.source, tag.start, tag.end)
    return [found for found in matches if found.start() in starts]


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


def _scores(
    trial: TemplateTrial, choices: Sequence[tuple[Splice, ...]], breaks: dict[ProofCase, int]
) -> dict[tuple[Splice, ...], int]:
    scores = {answers: _score(trial, answers, breaks) for answers in choices}
    return {answers: score for answers, score in scores.items() if score is not None}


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
    is_idle = True
    for case in breaks:
        if changed.outcome(case).text != trial.outcome(case).text:
            is_idle = False
            if not _keeps_more(case, trial, changed):
                return None
    if is_idle:
        return sum(breaks.values())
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
