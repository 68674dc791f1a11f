"""One choice of a server's answer as a `Parse`: by itself, or against the raw output."""

import re
from dataclasses import replace
from typing import Literal

from workbench.core import limits
from workbench.core.finding import Finding, merge_findings
from workbench.parsing.changes import ServedComparison
from workbench.parsing.pieces import Chunk
from workbench.parsing.recorder import Parse
from workbench.parsing.served.call_checks import check_calls
from workbench.parsing.served.comparison import Differences, find_differences, strange_share
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.served.ending_checks import check_early_end, check_ending, check_omissions
from workbench.parsing.served.raw_output import WrittenOutput, read_raw
from workbench.parsing.served.received import Received
from workbench.parsing.served.steps import offset_in_text, parse_of_deltas
from workbench.parsing.served.symptom import Symptom
from workbench.parsing.served.text_checks import check_texts
from workbench.parsing.served.verdicts import Judge
from workbench.parsing.server_stream import Reassembly
from workbench.tokens.vocabulary import TokenTable

# Once one of these says where the answer went, its being missing is no second fault.
_EXPLAIN_OMISSIONS = (
    "marker-leak",
    "marker-missing",
    "call-in-content",
    "call-in-reasoning",
    "truncated-call",
    "wrong-finish-reason",
)
_SIGNS_OF_UNDECODED = ("\ufffd", "Ġ", "Ċ", "▁", "token_id:", "bytes:\\x")
_MOST_STRANGE_SHARE = 0.5  # Of the words that arrived. A server does not make words up.


def parse_answer(stream: Reassembly, index: int, context: AnswerContext) -> Parse:
    """What the client got. If its logprobs spell the raw output, they say who is at fault."""
    answer = Received(stream, stream.choice(index), context)
    symptoms = _symptoms(answer)
    findings = [_placed(symptom.finding(), symptom, answer) for symptom in symptoms]
    comparison = None
    tokens = answer.choice.tokens
    if any(tokens):
        raw = read_raw([Chunk("".join(tokens), None)], answer, None)
        differences = find_differences(raw, answer)
        doubt = _doubt_about_logprobs(raw, answer, differences)
        if doubt is None:
            verdicts = Judge(raw, answer, differences).verdicts(symptoms)
            findings = [
                _placed(verdict.finding, verdict.symptom, answer)
                for verdict in verdicts
                if differences.changes or verdict.finding.code != "detected-format"
            ]
            comparison = _comparison(raw, "logprobs", answer, differences)
        else:
            findings.append(_not_compared("info", doubt))
    findings = merge_findings(_stream_problems(stream, index), findings)
    return replace(parse_of_deltas(answer.choice.deltas), findings=findings, served=comparison)


def parse_against(
    chunks: list[Chunk],
    stream: Reassembly,
    index: int,
    context: AnswerContext,
    table: TokenTable | None = None,
    *,
    is_certain: bool = True,
) -> Parse:
    """The parse of the raw output, with what the server changed in it and who is at fault.

    Without `is_certain`, the output may be of another generation than the answer, and is compared
    only if it has every word that arrived.
    """
    answer = Received(stream, stream.choice(index), context)
    symptoms = _symptoms(answer)
    raw = read_raw(chunks, answer, table)
    problems = _stream_problems(stream, index)
    if strange_share(raw, answer) > (_MOST_STRANGE_SHARE if is_certain else 0):
        doubt = (
            "The answer has words that the raw output lacks, so they seem to be of different "
            "generations. Capture both from one request, or set temperature to 0."
        )
        note = _not_compared("warning" if is_certain else "info", doubt)
        alone = [symptom.finding() for symptom in symptoms]
        findings = merge_findings(problems, [note], alone, raw.parse.findings)
        return replace(raw.parse, findings=findings)
    differences = find_differences(raw, answer)
    verdicts = Judge(raw, answer, differences).verdicts(symptoms)
    findings = merge_findings(problems, [verdict.finding for verdict in verdicts])
    comparison = _comparison(raw, "given", answer, differences)
    return replace(raw.parse, findings=findings, served=comparison)


def with_other_choices(first: Parse, stream: Reassembly, context: AnswerContext) -> Parse:
    """The first choice's parse, with the findings of the others, each of which names its choice."""
    others = [
        replace(
            finding,
            message=f"In choice {index}: {finding.message}",
            offset=None,
            subject=f"choice {index}: {finding.subject}",
        )
        for index in sorted(stream.choices)[1 : limits.ANSWER_CHOICES]
        for finding in parse_answer(stream, index, context).findings
    ]
    return replace(first, findings=merge_findings(first.findings, others))


def _symptoms(answer: Received) -> list[Symptom]:
    """All that the answer alone shows to be wrong."""
    symptoms = [*check_texts(answer), *check_calls(answer), *check_ending(answer)]
    if not any(
        symptom.code in _EXPLAIN_OMISSIONS and symptom.severity != "info" for symptom in symptoms
    ):
        symptoms += check_omissions(answer)
    return [*symptoms, *check_early_end(answer, symptoms)]


def _stream_problems(stream: Reassembly, index: int) -> list[Finding]:
    """The findings about the stream as a whole, which go with its first choice."""
    if index != stream.first_index:
        return []
    return list(stream.problems.values())


def _placed(finding: Finding, symptom: Symptom | None, answer: Received) -> Finding:
    """The finding, at its symptom's place in the text that the client got."""
    offset = None
    if symptom is not None and symptom.offset is not None:
        offset = offset_in_text(answer.choice.deltas, symptom.field, symptom.offset)
    return replace(finding, offset=offset)


def _doubt_about_logprobs(raw: WrittenOutput, answer: Received, found: Differences) -> str | None:
    """Why the logprobs may not be the whole raw output. Many servers list only some tokens."""
    listed = len(answer.choice.token_bytes)
    generated = answer.generated_tokens
    arrived = answer.message.model_dump_json()
    plain = re.sub("<｜[^>]*>", "", raw.text)  # DeepSeek's markers have "▁" of their own.
    is_undecoded = any(sign in plain and sign not in arrived for sign in _SIGNS_OF_UNDECODED)
    if is_undecoded or strange_share(raw, answer) > _MOST_STRANGE_SHARE:
        return "The logprobs do not spell the text that arrived, so the two were not compared."
    lists_stop_token = raw.parse.text != raw.text or not answer.choice.token_bytes[-1]
    if generated is not None and listed + (not lists_stop_token) >= generated:
        return None
    # Missing tokens can make the server seem to add text or to move it, but not to lose any.
    is_only_loss = not any(
        change.kind in ("added", "moved", "changed") or change.blame == "model"
        for change in found.changes
    )
    has_faults = any(finding.severity != "info" for finding in raw.parse.findings)
    is_short = generated is not None or answer.stream.is_excerpt
    is_unread = bool(found.unread) and not found.changes
    is_unread = is_unread or bool(answer.reasoning.strip() and not raw.parse.message.reasoning)
    if is_only_loss and not is_unread and not (is_short and (has_faults or not found.changes)):
        return None
    listed_part = "may not list every token"
    if generated is not None:
        listed_part = f"list only {listed:,} of {generated:,} tokens"
    doubt = f"The logprobs {listed_part}, so they were not compared with what arrived."
    if answer.stream.is_unstreamed:
        return doubt
    return f"{doubt} Ask for them without streaming."


def _not_compared(severity: Literal["warning", "info"], reason: str) -> Finding:
    return Finding("not-compared", severity, reason, "response", subject="the raw output")


def _comparison(
    raw: WrittenOutput, source: Literal["given", "logprobs"], answer: Received, found: Differences
) -> ServedComparison:
    expected = raw.parse.message
    changes = sorted([*found.changes, *found.unseen], key=lambda change: change.start)
    return ServedComparison(raw.text, source, raw.format.name, expected, answer.message, changes)
