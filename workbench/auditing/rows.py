"""Checking one row. Its result in the report and its trace come from the same findings."""

from dataclasses import dataclass, replace
from itertools import filterfalse
from typing import NamedTuple

from workbench.auditing.shapes import ChatRow, RawOutput, shape_of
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
# The other infos of a chat are about the template, and would be the same for every row.
_LISTED_INFOS = ("converted-request", "ignored-field", "tokenizer-code", "uncounted-media")


class RowResult(NamedTuple):
    """One row's result. `kind` is "chat", "output" or "unreadable".

    `tokens` is None for a row that gave no prompt, and `trained_tokens` for all but training rows.
    """

    line: int
    kind: str
    tokens: int | None
    trained_tokens: int | None
    findings: list[Finding]


@dataclass(frozen=True, kw_only=True)
class RowChecker:
    """All that it takes to check a row."""

    template: Template
    assets: ModelAssets
    format: Format | None
    thinking: bool | None
    max_length: int | None
    protocol: str | None

    def portable(self) -> "RowChecker":
        """A checker with the same results that is cheap to pickle, for the workers."""
        assets = ModelAssets(detached(self.assets.vocabulary))
        return replace(self, assets=assets, template=assets.template(self.template))

    def check(self, line: int, row: object) -> RowResult:
        """A row's result. A row that can't be used gives a finding, and raises nothing."""
        try:
            shape = shape_of(row, self.protocol)
            if isinstance(shape, RawOutput):
                return self._check_output(line, shape)
            return self._check_chat(line, shape)
        except WorkbenchError as error:
            return RowResult(line, "unreadable", None, None, [_unreadable(error)])

    def trace(self, row: object) -> Parse | Trace:
        """A row's whole record. A row that is neither a valid request nor an output raises."""
        shape = shape_of(row, self.protocol)
        if isinstance(shape, RawOutput):
            parsed = self._parse(shape)
            return replace(parsed, findings=self._output_findings(shape, parsed))
        own = self._chat_findings(shape, self._prepare(shape, "audit"))
        inspected = self._prepare(shape, "inspection")
        # Of the checks that an audit skips, only infos are added, so the row's verdict stands.
        infos = filterfalse(_is_listed, self._chat_findings(shape, inspected))
        failure = inspected.failure
        if failure is not None and shape.is_training:
            failure = _blaming_data(failure)
        trace = replace(inspected.to_trace(), findings=merge_findings(own, infos), failure=failure)
        return _cut(trace, self.max_length)

    @property
    def _unmeasured_severity(self) -> Severity:
        """The severity of a row that can't be measured, which must not pass for one that fits."""
        return "info" if self.max_length is None else "warning"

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
            "If it is a training example, give it as messages, or as prompt and completion."
        )
        notice = Finding("read-as-output", self._unmeasured_severity, message, "request")
        return merge_findings(parsed.findings, [notice])

    def _prepare(self, chat: ChatRow, purpose: Purpose) -> Prepared:
        """The row as a trainer renders it, or adapted to the template as a server does."""
        prepared = self._run_stages(chat, purpose, adapt=not chat.is_training)
        if chat.is_training and prepared.conversion is not None:
            # Its forms, such as lists of parts, are now the conversion's and not the dataset's.
            return self._run_stages(chat, purpose, adapt=True)
        return prepared

    def _run_stages(self, chat: ChatRow, purpose: Purpose, *, adapt: bool) -> Prepared:
        return prepare(
            chat.request,
            self.assets,
            purpose=purpose,
            protocol=self.protocol,
            template=self.template,
            adapt=adapt,
        )

    def _check_chat(self, line: int, chat: ChatRow) -> RowResult:
        prepared = self._prepare(chat, "audit")
        listed = list(filter(_is_listed, self._chat_findings(chat, prepared)))
        if prepared.tokens is None:
            kind = "chat" if isinstance(prepared.error, RenderError) else "unreadable"
            return RowResult(line, kind, None, None, listed)
        trained_tokens = None
        if chat.is_training:
            trained_tokens = sum(prepared.tokens.assistant_mask[: self.max_length])
        return RowResult(line, "chat", len(prepared.tokens), trained_tokens, listed)

    def _chat_findings(self, chat: ChatRow, prepared: Prepared) -> list[Finding]:
        """The stages' findings as they apply to this kind of row, with the audit's own."""
        if prepared.error and not isinstance(prepared.error, RenderError):
            return [_unreadable(prepared.error)]
        findings = []
        for finding in prepared.findings:
            if finding.code == "uncounted-media":
                findings.append(replace(finding, severity=self._unmeasured_severity))
            elif chat.is_training:
                findings.append(_blaming_data(finding))
            elif finding.code not in _TRAINING_CODES:
                findings.append(finding)
        if chat.is_training:
            findings += training_findings(prepared, findings, self.max_length)
        return merge_findings(findings)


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
