"""Whether the model gets the prompt that it was trained on."""

import re
from dataclasses import replace

from workbench.core.finding import Finding
from workbench.core.text import count
from workbench.core.values import Json
from workbench.probing import questions
from workbench.probing.advice import Remedy
from workbench.probing.examination import ServerExam
from workbench.probing.verdict import (
    EarlyVerdict,
    ProbeVerdict,
    adopted,
    first_sentence,
    skipped,
)
from workbench.templates.masks import MARKER
from workbench.tracing.causes.compare import PromptComparison
from workbench.tracing.causes.cuts import WITHIN_CONTEXT
from workbench.tracing.causes.ids import OTHER_MODEL

_BOS_CODES = ("double-bos", "bos-mismatch")
_DROPPED_PARTS = ("no tools", "system", "history")
_REMEDIES: dict[str, Remedy] = {
    "other-template": "template",
    "other-tokenizer": "tokenizer",
    "double-bos": "extra-bos",
    "truncated-prompt": "context",
}
_NO_REFERENCE = Finding(
    "no-reference",
    "info",
    "No reference model was given, so it is not checked that the server has the model's own "
    "template and tokenizer. Give the model that it should be serving.",
    subject="no-reference",
)


def equals_reference(request: Json, exam: ServerExam) -> ProbeVerdict:
    """The server's prompt for a request is the reference's, in text, ids and length."""
    comparison, shown = compared(exam, request)
    notes = [] if exam.reference else [_NO_REFERENCE]
    faults = [finding for finding in comparison.findings if finding.severity != "info"]
    if faults:
        return _with_faults(shown, faults, comparison).because(notes)
    reply = shown.replies[-1]
    is_refused_by_both = comparison.expected is None and exam.template is not None
    if not reply.is_answered and comparison.why_unchecked and not is_refused_by_both:
        exam.plain_reply()  # If that is refused too, the cause is not in this request.
        return exam.refusal(reply)

    expected = comparison.expected
    whose = "the reference's" if exam.reference else "what the server's own template gives"
    if comparison.findings:
        notes += [adopted(finding, "info") for finding in comparison.findings]
        reason = f"It is {whose}, but for this: {first_sentence(comparison.findings[0])}"
    elif comparison.is_same:
        has_ids = expected is not None and None not in (expected.ids, comparison.actual.ids)
        reason = f"It is {whose}, {'id for id' if has_ids else 'character for character'}."
    elif expected and expected.ids and len(expected.ids) == reply.prompt_tokens:
        length = count(len(expected.ids), "token")
        reason = f"It has the reference's length, {length}. The server does not show its text."
    else:
        reason = f"Not compared, since {comparison.why_unchecked}."
        return replace(shown, reason=reason).because(notes)
    return replace(shown, status="passed", reason=reason).because(notes)


def keeps_system(exam: ServerExam) -> ProbeVerdict:
    if exam.capabilities is not None and not exam.capabilities.system_role:
        return skipped("The template has no system role, so each server has its own way with one.")
    return equals_reference(questions.SYSTEM, exam)


def keeps_tool_result(exam: ServerExam) -> ProbeVerdict:
    return equals_reference(questions.after_call(exam.capabilities), exam)


def keeps_reasoning(exam: ServerExam) -> ProbeVerdict:
    """An earlier turn's reasoning is kept, or left out, as the reference does it."""
    can = exam.capabilities
    if can is not None and can.reasoning and can.tool_calls:
        verdict = equals_reference(questions.after_call(can, **questions.THOUGHT), exam)
        if "tool-parser" not in verdict.remedies:  # Else the server takes no tools at all.
            return verdict
    return equals_reference(questions.THOUGHT_IN_HISTORY, exam)


def has_right_bos(exam: ServerExam) -> ProbeVerdict:
    """The prompt starts with as many BOS tokens as the reference's, and never with two."""
    comparison, shown = compared(exam, questions.CAPITAL)
    faults = [finding for finding in comparison.findings if finding.code in _BOS_CODES]
    faults = faults or _repeated_first_token(exam, comparison)
    faults = faults or [found for found in comparison.findings if _is_one_token_more(found)]
    if faults:
        return _with_faults(shown, faults, comparison)
    actual = comparison.actual
    if actual.bos_count is not None:
        reason = f"The prompt starts with {count(actual.bos_count, 'BOS token')}"
        reason += ", as the reference's does." if exam.reference else "."
    elif actual.ids is not None:
        reason = "The prompt's first token is not repeated."
    elif comparison.expected and len(comparison.expected.ids or ()) == actual.counted:
        reason = "The prompt has the reference's length, so no token was added."
    else:
        return replace(shown, reason="The server does not show the prompt's ids.")
    return replace(shown, status="passed", reason=reason)


def has_known_markers(exam: ServerExam) -> ProbeVerdict:
    """The template's markers are tokens of the model. Those of another model's template are not."""
    comparison, shown = compared(exam, questions.HISTORY)
    actual = comparison.actual
    markers = list(dict.fromkeys(MARKER.findall(actual.text or "")))
    spellings = exam.server.engine.spellings(exam.connection, actual.request, actual.ids or [])
    if not markers or not spellings:
        reason = "The prompt has no markers." if spellings else "The server does not show tokens."
        return replace(shown, reason=reason)
    tokens = {spelling.decode(errors="replace").strip() for spelling in spellings.values()}
    split = [marker for marker in markers if marker not in tokens]
    if not split:
        return replace(shown, status="passed", reason="Each marker in the prompt is one token.")
    our_text = comparison.expected.text if comparison.expected else None
    is_ours_too = exam.reference is not None and split[0] in (our_text or "")
    if is_ours_too and exam.reference and split[0] not in exam.reference.vocabulary.added_ids:
        reason = f"{split[0]} is no token, but neither is it one for the reference."
        return replace(shown, status="passed", reason=reason)
    faults = [finding for finding in comparison.findings if finding.severity != "info"]
    if faults:
        return _with_faults(shown, faults, comparison)
    # Some models were trained on role markers that are plain text, but all need a token to stop at.
    answer_end = re.search(rf"Brest\.\s*({MARKER.pattern})", actual.text or "")
    if answer_end is None or answer_end[1] not in split:
        reason = f"{split[0]} is no token. Only a reference model can tell whether that is right."
        return replace(shown, reason=reason)
    message = (
        f"The server's template ends a turn with {answer_end[1]}, which is no token of this model, "
        "so it is probably another model's template. A reference model would confirm it."
    )
    finding = Finding("other-template", "error", message, blame="server")
    return _with_faults(shown, [finding], comparison)


def compared(exam: ServerExam, request: Json) -> tuple[PromptComparison, ProbeVerdict]:
    """A request's two prompts, and a verdict to fill in, which has the requests that show them.

    One token is generated too, since only `usage` tells of what is changed on the way to the model.
    """
    reply = exam.attempt(request, 1)
    if exam.is_gone:
        raise EarlyVerdict(exam.refusal(reply))
    start = len(exam.connection.answered)
    comparison = exam.compare(reply)
    showing = [
        sent
        for sent in exam.connection.answered[start:]
        if "messages" in sent.body or sent.route.endswith("/tokenize")
    ]
    return comparison, replace(skipped("", reply), asked_also=showing)


def _with_faults(
    shown: ProbeVerdict, faults: list[Finding], comparison: PromptComparison
) -> ProbeVerdict:
    verdict = replace(shown, status="failed", reason=first_sentence(faults[0]))
    remedies = [_remedy(finding, comparison) for finding in faults]
    return verdict.because(map(adopted, faults), *remedies)


def _remedy(finding: Finding, comparison: PromptComparison) -> Remedy | None:
    if _is_one_token_more(finding):
        return "extra-bos"
    if finding.code == "truncated-prompt" and finding.subject == WITHIN_CONTEXT:
        return "early-cut"
    if finding.code == "other-tokenizer" and finding.subject == OTHER_MODEL:
        return "model"
    is_dropped = finding.subject in _DROPPED_PARTS and finding.severity == "error"
    if finding.code == "changed-request" and is_dropped:
        return "dropped-part"
    if finding.code != "bos-mismatch" or comparison.expected is None:
        return _REMEDIES.get(finding.code)
    is_missing = (comparison.actual.bos_count or 0) < (comparison.expected.bos_count or 0)
    return "missing-bos" if is_missing else "extra-bos"


def _is_one_token_more(finding: Finding) -> bool:
    return finding.code == "token-count-mismatch" and "BOS" in finding.message


def _repeated_first_token(exam: ServerExam, comparison: PromptComparison) -> list[Finding]:
    """The finding for two BOS tokens that the server's own template accounts for, or none does."""
    ids = comparison.actual.ids or []
    expected = comparison.expected
    if len(ids) < 2 or ids[0] != ids[1] or (expected and (expected.ids or [])[:2] == ids[:2]):
        return []
    first = exam.server.engine.detokenize(exam.connection, exam.model, ids[:1]) or ""
    if not MARKER.fullmatch(first):
        return []
    message = (
        f"The server gives the model {first} twice at the start. Its template writes both, or "
        "writes one while the tokenizer adds another. Remove one of them."
    )
    return [Finding("double-bos", "error", message, "tokens", blame="server")]
