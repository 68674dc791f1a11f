"""Checking one row. Its result in the report and its trace come from the same findings."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from typing import NamedTuple

from workbench.auditing.answers import AnswerReader
from workbench.auditing.duplicates import digest, media_of
from workbench.auditing.example import Recipe, TrainingExample
from workbench.auditing.given_labels import Batching, SequenceCheck
from workbench.auditing.known_chats import KnownChats
from workbench.auditing.labels import LabelledSide, label
from workbench.auditing.preferences import named_by_side, pair_findings
from workbench.auditing.row_traces import cut_to, with_mask
from workbench.auditing.shapes import Expected, LoggedRequest, RawOutput, columns_of, shape_of
from workbench.auditing.token_rows import TokenRow, token_row
from workbench.auditing.training import LOST_REASONING, SideCheck, truncation
from workbench.core.errors import RenderError, WorkbenchError
from workbench.core.finding import Finding, Severity, merge_findings
from workbench.generation.assets import ModelAssets
from workbench.parsing.formats.spec import Format
from workbench.parsing.parse import parse
from workbench.parsing.recorder import Parse
from workbench.templates.template import Template
from workbench.tokens.detached import detached
from workbench.tracing.run import Prepared, Purpose, prepare
from workbench.tracing.trace import Trace

_TRAINING_CODES = ("empty-mask", "stop-token-untrained")
_LABEL_CODES = ("double-bos", "context-length", "empty-mask")
# Plain strings may be a chat that is rendered already, so its markers belong in them.
_CHAT_CODES = ("control-token-in-input", "dropped-message", *_TRAINING_CODES)
# The other infos of a chat are about the template, and would be the same for every row.
_LISTED_INFOS = (
    "converted-request",
    "ignored-field",
    "prompt-not-prefix",
    "serving-mismatch",
    "split-example",
    "swapped-template",
    "tokenizer-code",
    "uncounted-media",
    "unknown-roles",
    "untrained-answer",
)


class RowResult(NamedTuple):
    """One row's result. `kind` is an example's, or "chat", "output" or "unreadable".

    `tokens` is None for a row that gave no prompt, and `trained_tokens` for all but training rows.
    A pair counts both sides, and `longest` is the longer one's length. `kept_tokens` reach a
    batch. `reading` is an example's form, and the part of it that is trained. Duplicates have one
    `digest`.
    """

    line: int
    kind: str
    tokens: int | None
    trained_tokens: int | None
    findings: list[Finding]
    kept_tokens: int | None = None
    longest: int | None = None
    reading: tuple[str, str] | None = None
    digest: bytes | None = None


@dataclass(frozen=True, kw_only=True)
class RowChecker:
    """All that it takes to check a row. `served_template` is the model's, if it is swapped out."""

    template: Template
    assets: ModelAssets
    format: Format | None
    thinking: bool | None
    recipe: Recipe
    protocol: str | None
    expects: Expected | None = None
    served_template: Template | None = None
    needs_answers: bool = False
    """Whether a row that is only a prompt has lost its answer."""
    batching: Batching = field(default_factory=Batching)

    def portable(self) -> "RowChecker":
        """A checker with the same results that is cheap to pickle, for the workers."""
        assets = ModelAssets(detached(self.assets.vocabulary))
        served = self.served_template and assets.template(self.served_template)
        template = assets.template(self.template)
        return replace(self, assets=assets, template=template, served_template=served)

    def check(self, line: int, row: object) -> RowResult:
        """A row's result. A row that can't be used gives a finding, and raises nothing."""
        try:
            shape = self._shape_of(row)
            if isinstance(shape, TokenRow):
                return self._check_tokens(line, shape)
            if isinstance(shape, RawOutput):
                return self._check_output(line, shape)
            if isinstance(shape, LoggedRequest):
                return self._check_request(line, shape)
            return self._check_example(line, shape)
        except WorkbenchError as error:
            return RowResult(line, "unreadable", None, None, [_unreadable(error)])

    def trace(self, row: object, side: str | None = None) -> Parse | Trace:
        """A row's whole record. A row that is neither a valid request nor an output raises.

        Of a pair, it is the record of the `side` that is named, or else of the chosen one.
        """
        shape = self._shape_of(row)
        if isinstance(shape, TokenRow):
            checks = self._sequence_checks(shape)
            named = next((check for check in checks if check.sequence.name == side), checks[0])
            trace = named.trace(self.assets.name, self._token_findings(checks))
            return cut_to(trace, self.recipe.cut)
        if isinstance(shape, RawOutput):
            parsed = self._parse(shape)
            return replace(parsed, findings=self._output_findings(shape, parsed))
        if isinstance(shape, LoggedRequest):
            inspected = self._prepare(shape, "inspection")
            own = self._request_findings(self._prepare(shape, "audit"))
            trace = _with_infos(inspected, own, self._request_findings(inspected))
            return cut_to(trace, self.recipe.cut)
        own = self._example_findings(self._label(shape, "audit"))
        sides = self._label(shape, "inspection")
        shown = next((one for one in sides if one.side.name == side), sides[0])
        trace = _with_infos(shown.prepared, own, self._side_findings(shown))
        if trace.failure is not None:
            trace = replace(trace, failure=_blaming_data(trace.failure))
        return cut_to(with_mask(trace, shown.mask), self.recipe.cut)

    def _shape_of(self, row: object) -> TokenRow | TrainingExample | LoggedRequest | RawOutput:
        columns = columns_of(row)
        tokens = token_row(columns, self.recipe.mode)
        return tokens or shape_of(columns, self.protocol, expects=self.expects)

    @cached_property
    def _reader(self) -> AnswerReader:
        return AnswerReader(self.format)

    @cached_property
    def _known_chats(self) -> KnownChats | None:
        """The short cut, unless a setting makes more of a row matter than it looks at."""
        if self.protocol not in (None, "openai_chat") or "default" not in self.template.sources:
            return None
        vocabulary = self.assets.vocabulary
        limits = [self.recipe.max_length, vocabulary.context_length]
        most_tokens = min(filter(None, limits), default=None)
        served = self.served_template or self.template
        return KnownChats(self.template, served, vocabulary, self._reader, most_tokens)

    @cached_property
    def _swap_notes(self) -> list[Finding]:
        if self.served_template is None:
            return []
        message = (
            f"The row is rendered with {self.template.name}, which TRL swaps in for "
            "assistant_only_loss. A server uses the model's own template, and the row was "
            "compared with that wherever its messages are known."
        )
        return [Finding("swapped-template", "info", message)]

    @property
    def _unmeasured_severity(self) -> Severity:
        """The severity of a row that can't be measured, which must not pass for one that fits."""
        return "info" if self.recipe.max_length is None else "warning"

    def _parse(self, output: RawOutput) -> Parse:
        return parse([output.text], self.format, thinking=self.thinking, tools=output.tools)

    def _check_output(self, line: int, output: RawOutput) -> RowResult:
        findings = self._output_findings(output, self._parse(output))
        listed = [finding for finding in findings if finding.code != "detected-format"]
        return RowResult(line, "output", None, None, listed)

    def _output_findings(self, output: RawOutput, parsed: Parse) -> list[Finding]:
        if not output.may_be_example:
            return parsed.findings
        message = (
            "The row was parsed as a model's raw output, so no template, mask or length check ran. "
            "If it is a training example, give the trainer's mode."
        )
        notice = Finding("read-as-output", self._unmeasured_severity, message, "request")
        return merge_findings(parsed.findings, [notice])

    def _prepare(self, logged: LoggedRequest, purpose: Purpose) -> Prepared:
        """A request, adapted to the template as a server does."""
        return prepare(
            logged.request,
            self.assets,
            purpose=purpose,
            protocol=self.protocol,
            template=self.served_template or self.template,
        )

    def _check_request(self, line: int, logged: LoggedRequest) -> RowResult:
        prepared = self._prepare(logged, "audit")
        listed = list(filter(_is_listed, self._request_findings(prepared)))
        if prepared.tokens is None:
            return RowResult(line, _kind_after(prepared, "chat"), None, None, listed)
        return RowResult(line, "chat", len(prepared.tokens), None, listed)

    def _request_findings(self, prepared: Prepared) -> list[Finding]:
        findings = self._stage_findings(prepared)
        return [finding for finding in findings if finding.code not in _TRAINING_CODES]

    def _stage_findings(self, prepared: Prepared) -> list[Finding]:
        if prepared.error and not isinstance(prepared.error, RenderError):
            return [_unreadable(prepared.error)]
        findings = []
        for finding in prepared.findings:
            if finding.code == "uncounted-media":
                findings.append(replace(finding, severity=self._unmeasured_severity))
            else:
                findings.append(finding)
        return findings

    def _label(self, example: TrainingExample, purpose: Purpose) -> list[LabelledSide]:
        return label(
            example,
            self.assets,
            self.template,
            self.recipe,
            purpose=purpose,
            protocol=self.protocol,
        )

    def _check_example(self, line: int, example: TrainingExample) -> RowResult:
        known = self._known_chats
        chat = known.plain_chat(example) if known else None
        clean = known.measure(chat) if known and chat else None
        if chat is not None and clean is not None:
            tokens, trained = clean
            reading = (example.form, self.recipe.part_of(example))
            key = digest(chat.rendering.text, str(trained), "")
            notes = self._swap_notes
            return RowResult(line, "chat", tokens, trained, notes, tokens, tokens, reading, key)
        sides = self._label(example, "audit")
        result = self._result_of(line, example, sides)
        if known and chat and result.tokens and result.findings == self._swap_notes:
            known.learn(chat, sides[0])
        return result

    def _result_of(
        self, line: int, example: TrainingExample, sides: list[LabelledSide]
    ) -> RowResult:
        listed = list(filter(_is_listed, self._example_findings(sides)))
        reading = (example.form, sides[0].part)
        for side in sides:
            if side.prepared.tokens is None:
                kind = _kind_after(side.prepared, example.kind)
                return RowResult(line, kind, None, None, listed, reading=reading)
        lengths = [len(side.ids) for side in sides]
        trained_tokens = None
        if example.part != "nothing":
            trained_tokens = sum(sum(side.kept_mask) for side in sides)
        return RowResult(
            line=line,
            kind=example.kind,
            tokens=sum(lengths),
            trained_tokens=trained_tokens,
            findings=listed,
            kept_tokens=sum(side.kept for side in sides),
            longest=max(lengths),
            reading=reading,
            digest=_digest_of(sides),
        )

    def _example_findings(self, sides: list[LabelledSide]) -> list[Finding]:
        if len(sides) == 1:
            return merge_findings(self._side_findings(sides[0]), self._swap_notes)
        of_sides = named_by_side(*map(self._side_findings, sides))
        return merge_findings(pair_findings(*sides), of_sides, self._swap_notes)

    def _side_findings(self, side: LabelledSide, cut: int | None = None) -> list[Finding]:
        """The stages' findings as they apply to a training row, with the audit's own."""
        findings = list(map(_blaming_data, self._stage_findings(side.prepared)))
        if side.side.is_plain:
            findings = [finding for finding in findings if finding.code not in _CHAT_CODES]
        elif side.part != "assistant":
            findings = list(filterfalse(_is_about_assistant_mask, findings))
        if side.part == "nothing" and self.needs_answers:
            text = "The row is only a prompt, so it trains nothing. Add its answer, or drop it."
            findings.append(Finding("empty-mask", "error", text, "request", blame="data"))
        served = self.served_template or self.template
        own = SideCheck(side, findings, self._reader, served, cut or self.recipe.cut).findings()
        restated = [finding for finding in own if finding.identity == LOST_REASONING]
        return merge_findings(restated, findings, own)

    def _check_tokens(self, line: int, row: TokenRow) -> RowResult:
        checks = self._sequence_checks(row)
        lengths = [len(sequence.ids) for sequence in row.sequences]
        kept_masks = [check.mask[: self.recipe.cut] for check in checks]
        numbers = [values for sequence in row.sequences for values in sequence[:2]]
        # Pieces of different examples may well be the same, and so may the ids of other images.
        is_whole = not self.batching.splits and not self.batching.has_media
        return RowResult(
            line=line,
            kind=row.kind,
            tokens=sum(lengths),
            trained_tokens=sum(map(sum, kept_masks)),
            findings=list(filter(_is_listed, self._token_findings(checks))),
            kept_tokens=sum(map(len, kept_masks)),
            longest=max(lengths),
            reading=("token ids", "labels"),
            digest=digest(*(array("q", one).tobytes() for one in numbers)) if is_whole else None,
        )

    def _sequence_checks(self, row: TokenRow) -> list[SequenceCheck]:
        vocabulary = self.assets.vocabulary
        for sequence in row.sequences:
            sequence.require_usable(vocabulary)
        return [
            SequenceCheck(
                sequence=sequence,
                rendered=rendered,
                vocabulary=vocabulary,
                template=self.template,
                reader=self._reader,
                batching=self.batching,
                means_whole=self.recipe.mode == "whole",
            )
            for sequence, rendered in zip(row.sequences, self._rendered(row), strict=True)
        ]

    def _rendered(self, row: TokenRow) -> Sequence[LabelledSide | None]:
        """For each sequence, what the template makes of the columns that it was made from."""
        with suppress(WorkbenchError):  # The ids are audited all the same.
            example = shape_of(row.source, self.protocol, expects="examples")
            if (
                isinstance(example, TrainingExample)
                and example.part != "nothing"
                and len(example.sides) == len(row.sequences)
            ):
                return label(example, self.assets, self.template, Recipe(), protocol=self.protocol)
        return [None] * len(row.sequences)

    def _token_findings(self, checks: list[SequenceCheck]) -> list[Finding]:
        findings = []
        for check in checks:
            findings += [*check.sequence.unread_masks(), *check.findings()]
            if check.source is not None:
                findings += self._source_findings(check.source, findings)
            if self.recipe.cut is not None:
                findings += truncation(check.mask, self.recipe.cut)
        sources = [check.source for check in checks if check.source is not None]
        if len(sources) > 1:
            findings += pair_findings(*sources)
        elif len(checks) > 1 and checks[0].sequence.ids == checks[1].sequence.ids:
            message = "Both sides have the same ids, so the pair teaches nothing. Drop the row."
            findings.append(Finding("identical-sides", "error", message, "tokens"))
        return merge_findings(findings, self._swap_notes)

    def _source_findings(self, source: LabelledSide, of_labels: list[Finding]) -> list[Finding]:
        """The findings of the chat that gave some ids, but for what its labels have shown."""
        shown = {finding.code for finding in of_labels if finding.code in _LABEL_CODES}
        found = self._side_findings(source, cut=source.kept)
        return [finding for finding in found if finding.code not in shown]


def _digest_of(sides: list[LabelledSide]) -> bytes | None:
    parts = []
    for side in sides:
        media = media_of(side.prepared.request.messages)
        if media is None or side.prepared.prompt is None:
            return None
        parts += [side.prepared.prompt.text, str(sum(side.mask)), media]
    return digest(*parts)


def _is_about_assistant_mask(finding: Finding) -> bool:
    """Whether a finding matters only if the template's mask is used. A missing EOS always does."""
    if finding.code == "stop-token-untrained":
        return finding.blame is not None
    return finding.code in ("empty-mask", "mask-mismatch")


def _kind_after(failed: Prepared, kind: str) -> str:
    """The kind of a row that gave no tokens. One that only the template fails on is readable."""
    return kind if isinstance(failed.error, RenderError) else "unreadable"


def _with_infos(inspected: Prepared, own: list[Finding], further: list[Finding]) -> Trace:
    """A row's trace. Of the checks that an audit skips it gains only infos: the verdict stands."""
    infos = filterfalse(_is_listed, further)
    return replace(inspected.to_trace(), findings=merge_findings(own, infos))


def _is_listed(finding: Finding) -> bool:
    return finding.severity != "info" or finding.code in _LISTED_INFOS


def _blaming_data(finding: Finding) -> Finding:
    """The finding for a training row, which no client has sent."""
    if finding.blame == "client":
        return replace(finding, blame="data")
    return finding


def _unreadable(error: WorkbenchError) -> Finding:
    return Finding("unreadable-row", "error", str(error), "request", path=error.path)
