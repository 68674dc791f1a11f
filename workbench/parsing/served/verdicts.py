"""Who is at fault, once the raw output is known: the findings of a comparison.

A symptom in a field that the server changed is the server's. One in a field that arrived as the
model wrote it is the model's. A change with no symptom gets a finding of its own.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing
from workbench.parsing.arguments import CallChecker
from workbench.parsing.changes import OutputChange
from workbench.parsing.formats.spec import Format
from workbench.parsing.served.advice import reasoning_parser_flags, tool_parser_flags
from workbench.parsing.served.change_words import (
    CODE_BY_KIND,
    DEED_BY_KIND,
    described,
    is_whole_call,
    top_field,
)
from workbench.parsing.served.comparison import Differences
from workbench.parsing.served.early_stop import EarlyStop, stop_of_output
from workbench.parsing.served.markers import find_markers
from workbench.parsing.served.raw_output import WrittenOutput, suspects_token_limit
from workbench.parsing.served.received import Received
from workbench.parsing.served.reencoding import how_reencoded
from workbench.parsing.served.structure_checks import STRUCTURE
from workbench.parsing.served.symptom import ALL_CALLS, REPORT, Symptom, call_field
from workbench.parsing.served.text_changes import TEXT_FIELDS

_CALL_FAULTS = ("invalid-arguments", "unknown-tool", "malformed-call", "truncated-call")
_ABOUT_ALL_FIELDS = ("lost-output", "empty-stream", "wrong-finish-reason")
_SPECIAL_TOKENS = re.compile(r"(?:\s*<[|｜][^\s<>]+>)+\s*")
# What reads the remains of a call need not be what reads the call.
_WHICH_FORMAT = re.compile(r" (?:The format \S+|No known format) reads it\.$")
_CONSTRAIN = "Constrain the output with tool_choice, or retry."
_ENDS_INSIDE = "The output ends inside a call, and no token limit was reached."
_CHECK_TEMPLATE = "Check that the server's template and sampling settings are this model's."


@dataclass(frozen=True)
class Verdict:
    """A finding whose offset counts in the raw output, and the symptom that it explains."""

    finding: Finding
    symptom: Symptom | None = None


@dataclass(frozen=True)
class Judge:
    """What weighs an answer's symptoms against its differences from the raw output."""

    raw: WrittenOutput
    answer: Received
    differences: Differences

    def verdicts(self, symptoms: list[Symptom]) -> list[Verdict]:
        """One for each cause."""
        verdicts: list[Verdict] = []
        unexplained = list(self.differences.changes)
        for symptom in symptoms:
            causes = [change for change in self.differences.changes if _causes(change, symptom)]
            fresh = [change for change in causes if change in unexplained]
            unexplained = [change for change in unexplained if change not in causes]
            is_servers = any(change.blame == "server" for change in causes)
            if symptom.subject == STRUCTURE and self._is_content_changed:
                continue  # The model may have kept to its grammar.
            if symptom.code == "truncated-call" and self._are_calls_whole(symptom):
                unexplained += fresh
            elif symptom.is_settled:
                offset = causes[0].start if causes else None
                verdicts.append(Verdict(symptom.finding(offset), symptom))
            elif self._stop and self._is_of_last_attempt(symptom) and not is_servers:
                verdicts.append(Verdict(self._stopped(symptom, self._stop), symptom))
            elif fresh:
                verdicts.append(Verdict(self._changed(symptom, fresh), symptom))
            elif not causes:
                verdicts.append(Verdict(self._unchanged(symptom), symptom))
        verdicts += map(Verdict, self._without_symptom(unexplained))
        verdicts += map(Verdict, self._faults_of_the_output(verdicts))
        verdicts += map(Verdict, self._unread_calls(symptoms))
        return verdicts

    @property
    def _is_content_changed(self) -> bool:
        return any(change.field == "content" for change in self.differences.changes)

    @cached_property
    def _stop(self) -> EarlyStop | None:
        """What ended the output inside a call, if neither the model nor a token limit did."""
        if not self.raw.ends_inside_call:
            return None
        return stop_of_output(self.answer, self.raw.ending)

    def _is_of_last_attempt(self, symptom: Symptom) -> bool:
        """Whether a symptom is what the client sees of the call in which the output ends."""
        if symptom.code == "invalid-arguments":
            return symptom.field == call_field(len(self.answer.message.tool_calls) - 1)
        is_of_a_call = symptom.code in ("marker-leak", "call-in-content", *_ABOUT_ALL_FIELDS)
        return is_of_a_call and len(self.raw.attempts) == 1 and not self.answer.message.tool_calls

    def _stopped(self, symptom: Symptom, stop: EarlyStop) -> Finding:
        start = self.raw.attempts[-1].start
        stopped = replace(symptom, code="truncated-call", severity="error", seen=_ENDS_INSIDE)
        return replace(stopped, causes=stop.causes, blame=stop.blame).finding(start)

    def _are_calls_whole(self, symptom: Symptom) -> bool:
        """Whether max_tokens, which a symptom suspects, came only after the model's last call."""
        is_parsed = symptom.field not in TEXT_FIELDS
        attempts = self.raw.attempts
        return is_parsed and bool(attempts) and not any(call.is_cut for call in attempts)

    # A symptom, and the changes that cause it.

    def _changed(self, symptom: Symptom, changes: list[OutputChange]) -> Finding:
        first = next((change for change in changes if change.blame == "server"), changes[0])
        seen = symptom.seen
        if symptom.code == "empty-stream":
            symptom = replace(symptom, code="lost-output", severity="error")
        if first.blame != "server":
            causes = self._excuse(first, symptom)
        elif symptom.field in self.differences.left_as_text:
            seen = _WHICH_FORMAT.sub(
                lambda _: f" The format {self.raw.format.name} reads it.", seen
            )
            causes = self._why_left_as_text(symptom)
        else:
            shown = [change for change in changes if change.blame == "server"]
            advice = symptom.causes if symptom.names_its_fix else self._advice(first)
            causes = f"The server did it: {described(shown, self.raw)}. {advice}"
        blame = first.blame or symptom.blame
        if first.blame is None and blame == "server":
            blame = None
        return replace(symptom, seen=seen, causes=causes, blame=blame).finding(first.start)

    def _why_left_as_text(self, symptom: Symptom) -> str:
        flags = tool_parser_flags(self.raw.format)
        served = getattr(self.answer, symptom.field)
        start = self.differences.left_as_text[symptom.field][0].start
        dropped = [
            marker
            for marker in self.raw.format.markers.values()
            if marker in self.raw.text[max(start - len(marker), 0) :] and marker not in served
        ]
        if symptom.field == "reasoning":
            return (
                "The model wrote it outside its reasoning, so the server's reasoning parser "
                f"missed the close: {reasoning_parser_flags(self.raw.format)}."
            )
        if dropped:
            return (
                f"The model wrote it rightly, with {listing(dropped)}, which the server dropped. "
                "Its tool parser is off, so that special tokens are stripped, or is the wrong "
                f"one: {flags}. If that one is on, it failed on this call. {REPORT}"
            )
        if symptom.names_its_fix:
            return f"The model wrote it rightly. {symptom.causes}"
        return (
            "The model wrote it rightly. The server's tool parser is off, is the wrong one, or "
            f"failed on this call: {flags}."
        )

    def _excuse(self, change: OutputChange, symptom: Symptom | None) -> str:
        """Why a change is not the server's fault."""
        if change.blame == "model":
            fault = self._fault_near(change)
            what = "" if fault is None else f" {fault.message}"
            return f"The model wrote the call wrongly, so the server could not read it.{what}"
        if change.kind == "moved":
            return (
                "The raw output has no think markers. If the prompt opens a think block, the "
                "model never closed it; if not, the server's reasoning parser took the answer for "
                "reasoning. Give `thinking` to tell which."
            )
        if change.kind == "lost" and change.field == "content":
            return (
                "If it is among the request's stop strings, that is right; if not, the server lost "
                "it. Paste the answer under its curl command to tell."
            )
        if self.raw.other_format is not None:
            return self._why_other_format(self.raw.other_format)
        if self.answer.is_broken_off:
            return "The stream ends inside the call."
        if self.answer.is_cut:
            limit = self.answer.limit
            return f"{limit.title} cut the call short, so it could not be read. {limit.advice}"
        if self._stop is not None:
            return f"{_ENDS_INSIDE} {self._stop.causes}"
        if symptom is not None and symptom.code in ("marker-leak", "call-in-content"):
            return symptom.causes
        return "The model wrote a call, but the request allows none, so the server parsed none."

    def _why_other_format(self, other: Format) -> str:
        return (
            f"The model wrote it in {other.name}, not in {self.raw.format.name}. If {other.name} "
            f"is the model's own format, {tool_parser_flags(other)}. If not, check that the "
            "server's template is this model's."
        )

    def _fault_near(self, change: OutputChange) -> Finding | None:
        faults = [
            self._with_true_ending(finding)
            for finding in self.raw.parse.findings
            if finding.severity != "info" and finding.offset is not None
        ]
        return min(faults, key=lambda fault: abs((fault.offset or 0) - change.start), default=None)

    def _advice(self, change: OutputChange) -> str:
        if change.kind == "moved":
            flags = reasoning_parser_flags(self.raw.format)
            if self.answer.reasoning.strip():
                return (
                    "Its reasoning parser is on, and parted the text in the wrong place. Check "
                    f"that it is this model's: {flags}. If it is, {REPORT.lower()}"
                )
            return f"Its reasoning parser is off, or is the wrong one: {flags}."
        if encoding := how_reencoded(change.wrote, change.got):
            return encoding
        if "\ufffd" in change.got:
            return f"It decoded the bytes of one character apart. {REPORT}"
        if _is_stripped_token(change):
            return "Servers drop special tokens. To keep them, send skip_special_tokens as false."
        if change.kind == "lost" and change.field == "content":
            if change.end >= len(self.raw.parse.text.rstrip()) and self.answer.content:
                return f"A stop string of its own does that, or else its parser. {REPORT}"
            if find_markers(change.wrote, self.answer.context):
                return f"It strips special tokens, or its parser took them for markup. {REPORT}"
        return (
            "Check that its parser is this model's, and try the request with and without "
            f"streaming. If the fault stays, {REPORT.lower()}"
        )

    # A symptom in a field that arrived as the model wrote it.

    def _unchanged(self, symptom: Symptom) -> Finding:
        if symptom.field in map(call_field, self.differences.unread):
            return self._of_unread_call(symptom)
        if symptom.code in ("call-in-content", "marker-leak") and symptom.field == "content":
            return self._written_as_text(symptom)
        if symptom.code in _ABOUT_ALL_FIELDS and not self.answer.is_cut:
            seen = "No answer arrived, and the raw output has none either."
            if self.answer.content.strip():
                return replace(
                    symptom,
                    severity="info",
                    causes="The raw output has none of them, so it may not be whole.",
                ).finding()
            causes = f"The model stopped without answering. {_CHECK_TEMPLATE}"
            code = "empty-stream"
            return Symptom(code, "warning", seen, causes, "content", "nothing", "model").finding()
        if symptom.code == "lost-output" and self.raw.ends_inside_call:
            limit = self.answer.limit
            causes = f"{limit.title} was reached at the start of a call. {limit.advice}"
            return replace(
                symptom, code="truncated-call", causes=causes, blame=limit.blame
            ).finding()
        if symptom.code in _ABOUT_ALL_FIELDS:
            return symptom.finding()
        advice = _CONSTRAIN if symptom.code in _CALL_FAULTS else _CHECK_TEMPLATE
        causes = f"The raw output has the same, so the model wrote it so. {advice}"
        if symptom.code == "misplaced-text":
            causes = f"The model never closed its reasoning. {_CHECK_TEMPLATE}"
        offset = self._offset_of(symptom.field)
        return replace(symptom, causes=causes, blame="model").finding(offset)

    def _written_as_text(self, symptom: Symptom) -> Finding:
        """The finding for a call or a marker that the format, too, reads as content."""
        if symptom.blame == "client" or symptom.severity == "info":
            return symptom.finding()
        if self.raw.other_format is not None:
            causes = self._why_other_format(self.raw.other_format)
            return replace(symptom, causes=causes, blame=None).finding()
        if self.answer.context.format is None:
            causes = (
                "The server passed on what the model wrote. If that is the model's own syntax, "
                f"the server's parser is off or is the wrong one: {tool_parser_flags(None)}. "
                "If not, the model strayed from it. Name the format, or the template, to tell."
            )
            return replace(symptom, causes=causes, blame=None).finding()
        causes = (
            f"The raw output has the same, and the format {self.raw.format.name} reads it as text "
            f"too, so the model strayed from its syntax. {_CHECK_TEMPLATE} If they are, check the "
            "format."
        )
        return replace(symptom, causes=causes, blame="model").finding()

    def _of_unread_call(self, symptom: Symptom) -> Finding:
        if symptom.code != "unknown-tool" or self.raw.calls:
            return symptom.finding()
        causes = (
            f"The raw output has no call in the format {self.raw.format.name}, so the server's "
            "parser took plain JSON or text for a call. Check that it is this model's parser, or "
            "send tool_choice as 'none' when you ask for JSON."
        )
        return replace(symptom, causes=causes, blame="server").finding(0)

    def _offset_of(self, field: str) -> int | None:
        starts = {call_field(position): call.start for position, call in enumerate(self.raw.calls)}
        return starts.get(field)

    # Changes that leave no symptom, and faults of the raw output itself.

    def _without_symptom(self, changes: list[OutputChange]) -> Iterator[Finding]:
        groups: dict[tuple[str, str], list[OutputChange]] = {}
        for change in changes:
            groups.setdefault((top_field(change), change.kind), []).append(change)
        for (field, kind), group in groups.items():
            first = group[0]
            seen = described(group, self.raw)
            if first.blame == "server":
                message = f"The server {DEED_BY_KIND[kind]}: {seen}. {self._advice(first)}"
            else:
                message = f"{seen[0].upper()}{seen[1:]}. {self._excuse(first, None)}"
            severity = self._severity(first)
            if severity == "info":
                message = f"The server mended a call that did not fit its tool: {seen}."
            yield Finding(
                CODE_BY_KIND[kind],
                severity,
                message,
                "response",
                offset=first.start,
                blame=first.blame,
                subject=f"{kind} in {field}",
            )

    def _severity(self, change: OutputChange) -> Severity:
        if change.field == ALL_CALLS:
            return "warning"
        if change.field in TEXT_FIELDS:
            is_slight = change.field == "reasoning" or not (change.wrote + change.got).strip()
            may_be_right = change.blame is None and change.kind == "lost"
            is_slight = is_slight or may_be_right or _is_stripped_token(change)
            return "warning" if is_slight and change.kind != "moved" else "error"
        if change.kind != "lost" and self._was_mended(change):
            return "info"
        return "error"

    def _was_mended(self, change: OutputChange) -> bool:
        """Whether a call that the model wrote wrongly arrived right."""
        checker = CallChecker(self.answer.context.schemas, "response")
        written = zip(self.raw.calls, self.raw.parse.message.tool_calls, strict=False)
        was_wrong = any(
            place.start <= change.start <= place.end and checker.check(call.function)
            for place, call in written
        )
        return was_wrong and any(
            call_field(position) == top_field(change) and not checker.check(call.function)
            for position, call in enumerate(self.answer.message.tool_calls)
        )

    def _faults_of_the_output(self, verdicts: list[Verdict]) -> Iterator[Finding]:
        """The findings of the raw output's own parse that no verdict has said already."""
        said = [verdict.finding for verdict in verdicts if verdict.finding.blame != "server"]
        codes = {finding.code for finding in said}
        codes |= {verdict.finding.code for verdict in verdicts} & {"truncated-call"}
        has_model_fault = any(finding.blame == "model" for finding in said)
        is_misread = bool(said) and self.raw.other_format is not None
        for finding in map(self._with_true_ending, self.raw.parse.findings):
            is_said = finding.code in codes or any(finding.message in old.message for old in said)
            is_about_text = finding.code == "marker-leak" and "in the call" not in str(
                finding.subject
            )
            is_of_calls = finding.code in _CALL_FAULTS or finding in self.raw.syntax_faults
            is_same_call = (has_model_fault or is_misread) and is_of_calls
            is_of_mention = finding.offset is not None and any(
                mention.start <= finding.offset <= mention.end
                for mention in self.differences.mentions
            )
            if not (is_said or is_about_text or is_same_call or is_of_mention):
                yield finding

    def _with_true_ending(self, finding: Finding) -> Finding:
        """A finding of the raw output's parse, with what really ended a call that has no end."""
        if not suspects_token_limit(finding) or self.answer.choice.finish_reason is None:
            return finding
        if self.answer.is_cut:
            limit = self.answer.limit
            message = f"The output reached {limit.name} inside a call. {limit.advice}"
            return replace(finding, message=message, blame=limit.blame)
        if self._stop is not None:
            message = f"{_ENDS_INSIDE} {self._stop.causes}"
            return replace(finding, message=message, blame=self._stop.blame)
        message = f"{_ENDS_INSIDE} The model's own stop token ended it. {_CONSTRAIN}"
        return replace(finding, message=message, blame="model")

    def _unread_calls(self, symptoms: list[Symptom]) -> Iterator[Finding]:
        unread = set(map(call_field, self.differences.unread))
        unread -= {symptom.field for symptom in symptoms}
        unread -= set(map(top_field, self.differences.changes))
        if unread and not self.answer.context.forces_call:
            message = (
                f"The server read a call where the format {self.raw.format.name} reads none, so "
                "its values were not compared. Check the format. Under a forced tool_choice, some "
                "servers make the model write bare JSON."
            )
            yield Finding("not-compared", "warning", message, "response", subject="a call")


def _is_stripped_token(change: OutputChange) -> bool:
    is_lost_text = change.kind == "lost" and change.field in TEXT_FIELDS
    return is_lost_text and _SPECIAL_TOKENS.fullmatch(change.wrote) is not None


def _causes(change: OutputChange, symptom: Symptom) -> bool:
    """Whether a change may be what made a symptom."""
    if symptom.severity == "info" and symptom.is_settled:
        return symptom.code == "garbled-text" and "\ufffd" in change.got
    if symptom.code == "wrong-finish-reason":
        return not symptom.is_settled and change.kind == "lost" and is_whole_call(change)
    if symptom.code in _ABOUT_ALL_FIELDS:
        return change.kind in ("lost", "moved")
    if symptom.code == "truncated-call" and change.blame is None:
        return True
    if top_field(change) != symptom.field:
        return False
    if symptom.field not in TEXT_FIELDS:
        is_lost_call = change.kind == "lost" and is_whole_call(change)
        is_name = change.field.endswith("].name")
        return not is_lost_call and (
            symptom.code != "unknown-tool" or is_name or is_whole_call(change)
        )
    if symptom.code == "garbled-text":
        return change.kind in ("changed", "added")
    if symptom.code == "marker-missing":
        return True
    return change.kind in ("leaked", "moved")
