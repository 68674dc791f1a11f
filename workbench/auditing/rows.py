"""Checking one row. Its result in the report and its trace come from the same findings."""

from dataclasses import dataclass, replace
from itertools import compress, filterfalse
from typing import NamedTuple

from workbench.auditing.example import Recipe, TrainingExample
from workbench.auditing.labels import LabelledSide, label
from workbench.auditing.preferences import pair_findings
from workbench.auditing.shapes import Expected, LoggedRequest, RawOutput, shape_of
from workbench.auditing.training import training_findings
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
# Plain strings may be a chat that is rendered already, so its markers belong in them.
_CHAT_CODES = ("control-token-in-input", "dropped-message", *_TRAINING_CODES)
# The other infos of a chat are about the template, and would be the same for every row.
_LISTED_INFOS = ("converted-request", "ignored-field", "tokenizer-code", "uncounted-media")


class RowResult(NamedTuple):
    """One row's result. `kind` is an example's, or "chat", "output" or "unreadable".

    `tokens` is None for a row that gave no prompt, and `trained_tokens` for all but training rows.
    A pair counts both sides, and `longest` is the longer one's length. `kept_tokens` reach a
    batch. `reading` is an example's form, and the part of it that is trained.
    """

    line: int
    kind: str
    tokens: int | None
    trained_tokens: int | None
    findings: list[Finding]
    kept_tokens: int | None = None
    longest: int | None = None
    reading: tuple[str, str] | None = None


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

    def portable(self) -> "RowChecker":
        """A checker with the same results that is cheap to pickle, for the workers."""
        assets = ModelAssets(detached(self.assets.vocabulary))
        return replace(self, assets=assets, template=assets.template(self.template))

    def check(self, line: int, row: object) -> RowResult:
        """A row's result. A row that can't be used gives a finding, and raises nothing."""
        try:
            shape = shape_of(row, self.protocol, expects=self.expects)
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
        shape = shape_of(row, self.protocol, expects=self.expects)
        if isinstance(shape, RawOutput):
            parsed = self._parse(shape)
            return replace(parsed, findings=self._output_findings(shape, parsed))
        if isinstance(shape, LoggedRequest):
            inspected = self._prepare(shape, "inspection")
            own = self._request_findings(self._prepare(shape, "audit"))
            trace = _with_infos(inspected, own, self._request_findings(inspected))
            return _cut(trace, self.recipe.cut)
        own = self._example_findings(self._label(shape, "audit"))
        sides = self._label(shape, "inspection")
        shown = next((one for one in sides if one.side.name == side), sides[0])
        trace = _with_infos(shown.prepared, own, self._side_findings(shown))
        if trace.failure is not None:
            trace = replace(trace, failure=_blaming_data(trace.failure))
        return _cut(_with_mask(trace, shown), self.recipe.cut)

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
        sides = self._label(example, "audit")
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
        kept = sum(side.kept for side in sides)
        return RowResult(
            line, example.kind, sum(lengths), trained_tokens, listed, kept, max(lengths), reading
        )

    def _example_findings(self, sides: list[LabelledSide]) -> list[Finding]:
        if len(sides) == 1:
            return self._side_findings(sides[0])
        return merge_findings(pair_findings(*sides), *map(self._side_findings, sides))

    def _side_findings(self, side: LabelledSide) -> list[Finding]:
        """The stages' findings as they apply to a training row, with the audit's own."""
        findings = list(map(_blaming_data, self._stage_findings(side.prepared)))
        if side.side.is_plain:
            findings = [finding for finding in findings if finding.code not in _CHAT_CODES]
        elif side.part != "assistant":  # These are about the assistant mask, which is not used.
            findings = [finding for finding in findings if finding.code not in _TRAINING_CODES]
        if side.part != "nothing":
            findings += training_findings(side, findings, self.recipe.cut)
        return merge_findings(findings)


def _kind_after(failed: Prepared, kind: str) -> str:
    """The kind of a row that gave no tokens. One that only the template fails on is readable."""
    return kind if isinstance(failed.error, RenderError) else "unreadable"


def _with_infos(inspected: Prepared, own: list[Finding], further: list[Finding]) -> Trace:
    """A row's trace. Of the checks that an audit skips it gains only infos: the verdict stands."""
    infos = filterfalse(_is_listed, further)
    return replace(inspected.to_trace(), findings=merge_findings(own, infos))


def _with_mask(trace: Trace, side: LabelledSide) -> Trace:
    """The trace with the trainer's mask in place of the assistant's."""
    if trace.tokens is None or trace.prompt is None or side.mask == trace.tokens.assistant_mask:
        return trace
    if len(side.mask) != len(trace.tokens):  # The other side of its pair has failed.
        return trace
    spans: list[tuple[int, int]] = []
    for start, end in compress(trace.tokens.offsets, side.mask):
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(end, spans[-1][1]))
        elif start < end:
            spans.append((start, end))
    tokens = replace(trace.tokens, assistant_mask=side.mask, mask_method="labels")
    return replace(trace, tokens=tokens, prompt=replace(trace.prompt, assistant_spans=spans))


def _cut(trace: Trace, max_length: int | None) -> Trace:
    """The trace with nothing past the maximum length in its masks."""
    if max_length is None or trace.tokens is None or trace.prompt is None:
        return trace
    mask = trace.tokens.assistant_mask
    kept_mask = mask[:max_length] + [0] * len(mask[max_length:])
    tokens = replace(trace.tokens, assistant_mask=kept_mask, max_length=max_length)
    kept_chars = max((end for _, end in tokens.offsets[:max_length]), default=0)
    spans = trace.prompt.assistant_spans
    kept_spans = [(start, min(end, kept_chars)) for start, end in spans if start < kept_chars]
    return replace(trace, tokens=tokens, prompt=replace(trace.prompt, assistant_spans=kept_spans))


def _is_listed(finding: Finding) -> bool:
    return finding.severity != "info" or finding.code in _LISTED_INFOS


def _blaming_data(finding: Finding) -> Finding:
    """The finding for a training row, which no client has sent."""
    if finding.blame == "client":
        return replace(finding, blame="data")
    return finding


def _unreadable(error: WorkbenchError) -> Finding:
    return Finding("unreadable-row", "error", str(error), "request", path=error.path)
