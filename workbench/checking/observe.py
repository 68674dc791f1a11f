"""What a template, a model or a server makes of a case. A server generates one token."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from workbench.checking.cases import Case
from workbench.checking.snapshot import CaseSnapshot, as_lines, as_rows, finding_lines
from workbench.core.errors import RenderError, RenderLimitError
from workbench.core.finding import Finding
from workbench.generation.assets import ModelAssets
from workbench.generation.remote.connection import CHAT_ROUTE, ServerFailure
from workbench.generation.remote.own_protocol import Inquiry, SentBody
from workbench.generation.remote.server import RemoteServer
from workbench.templates.engine.functions import clock_stopped_at
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template
from workbench.tracing.run import prepare

SNAPSHOT_TIME = datetime(2025, 1, 15, 12, 0)
"""What a template's clock shows. Stored snapshots hold it, so it must never change."""

_REFUSALS = (400, 422, 500)
_LENGTH_FIELDS = ("stream", "stream_options", "max_completion_tokens", "min_tokens", "n")


@dataclass(frozen=True)
class Observation:
    """A case's snapshot, and what explains a change in it."""

    case: CaseSnapshot
    findings: list[Finding]
    prompt: Prompt | None = None
    fixed_text: str | None = None
    """Set if the prompt's clock ran. A date that is in this text did not come from the clock."""


def from_template(case: Case, template: Template, protocol: str | None) -> Observation:
    """The prompt and the findings. There are no ids without a tokenizer."""
    with clock_stopped_at(SNAPSHOT_TIME):
        try:
            prompt = render(case.sent, template, protocol=protocol)
        except RenderError as error:
            _raise_if_unusable(error, template, case)
            return _local(case, None, None, [Finding.from_error(error, "template")], template)
        return _local(case, prompt, None, prompt.findings, template)


def from_model(
    case: Case, assets: ModelAssets, template: Template, protocol: str | None
) -> Observation:
    """The prompt, its ids, and the findings of both stages."""
    with clock_stopped_at(SNAPSHOT_TIME):
        prepared = prepare(
            case.sent, assets, purpose="inspection", protocol=protocol, template=template
        )
        if isinstance(prepared.error, RenderError):
            _raise_if_unusable(prepared.error, template, case)
        ids = None if prepared.tokens is None else prepared.tokens.ids
        return _local(case, prepared.prompt, ids, prepared.findings, template)


def from_server(case: Case, server: RemoteServer) -> Observation:
    """The server's own prompt and ids, and its count of them for a real chat request.

    The count is kept if it is all that the server tells, or if the ids are not as many: a gateway
    may change chat requests, and leave the route that tells the prompt alone.
    """
    body = server.addressed(case.chat.model_dump(mode="json"))
    inquiry = Inquiry(server, body, SentBody.of(case.conversion))
    prompt = inquiry.prompt()
    findings: list[Finding] = []
    counted = None
    if prompt.text is None and prompt.ids is None:
        counted, findings = _counted(inquiry)
    elif prompt.ids is not None and _is_only_text(case):
        with suppress(ServerFailure):  # It may only render, or give no usage.
            counted, findings = _counted(inquiry)
    inquiry.confirmed(prompt, counted)  # Both are kept: a change in either is one to report.
    if prompt.ids is not None and counted in (0, len(prompt.ids)):
        counted = None
    findings += inquiry.notes
    snapshot = CaseSnapshot(
        name=case.name,
        prompt=None if prompt.text is None else as_lines(prompt.text),
        ids=None if prompt.ids is None else as_rows(prompt.ids),
        prompt_tokens=counted,
        findings=finding_lines(findings),
    )
    template = server.template(body.get("model"))
    fixed_text = _fixed_text(case, template.text if template else "")
    return Observation(snapshot, findings, None, fixed_text)


def _is_only_text(case: Case) -> bool:
    """Whether a case has no media, whose tokens a server counts but may not list."""
    contents = [message.get("content") for message in case.chat.messages]
    parts = [part for content in contents if isinstance(content, list) for part in content]
    return all(not isinstance(part, dict) or part.get("type") == "text" for part in parts)


def _counted(inquiry: Inquiry) -> tuple[int | None, list[Finding]]:
    """The server's count of prompt tokens, or its refusal of this request."""
    exchange = inquiry.short_exchange()
    if exchange is None:
        body = inquiry.chat_body
        short = {name: value for name, value in body.items() if name not in _LENGTH_FIELDS}
        exchange = inquiry.server.connection.send(CHAT_ROUTE, short | {"max_tokens": 1})
    if exchange.failure and exchange.status in _REFUSALS:
        return None, [exchange.failure]
    if exchange.failure:
        raise ServerFailure(exchange.failure)
    counted = exchange.counted("prompt_tokens")
    if counted is None:
        message = (
            "The server tells neither its prompt, its ids nor their number, so there is nothing "
            "to check. Check its model with --model."
        )
        raise ServerFailure(Finding("missing-usage", "error", message, "response"))
    return counted, []


def _local(
    case: Case,
    prompt: Prompt | None,
    ids: list[int] | None,
    findings: list[Finding],
    template: Template,
) -> Observation:
    snapshot = CaseSnapshot(
        name=case.name,
        prompt=None if prompt is None else as_lines(prompt.text),
        ids=None if ids is None else as_rows(ids),
        findings=finding_lines(findings),
    )
    fixed_text = None
    if template.code is not None:  # A tokenizer's own code reads the real clock.
        fixed_text = _fixed_text(case, prompt.template_source if prompt else "")
    return Observation(snapshot, findings, prompt, fixed_text)


def _fixed_text(case: Case, template_source: str) -> str:
    return f"{case.chat.model_dump_json()}\n{template_source}"


def _raise_if_unusable(error: RenderError, template: Template, case: Case) -> None:
    """A template that refuses a case gives a finding. One that is no Jinja can't be checked."""
    if isinstance(error, RenderLimitError):
        raise error
    template.program(tools=bool(case.chat.tools))
