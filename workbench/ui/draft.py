"""What the user is working on, as it stands at one moment, and the request editor's text."""

import json
from dataclasses import dataclass, field, replace
from typing import Self

from workbench.core.errors import WorkbenchError
from workbench.core.files import parse_json_values
from workbench.core.record import Record
from workbench.protocol.dialects import request_dialect
from workbench.protocol.dialects.chains import standing_alone
from workbench.protocol.dialects.openai_chat import OpenAIChat
from workbench.protocol.logs.single import logged_bodies
from workbench.protocol.read import RequestLike, parse_requests
from workbench.server.uploads import inlined, referenced
from workbench.templates.template import Template
from workbench.tracing.replay import template_of
from workbench.tracing.trace import Trace
from workbench.ui.store import fingerprint


@dataclass(frozen=True, kw_only=True)
class TemplateChoice(Record):
    """A template in place of the model's own. `static/template-field.js` edits it as JSON."""

    view = "TemplateChoice"

    name: str
    sources: dict[str, str]
    special_tokens: dict[str, str] = field(default_factory=dict)
    stop_tokens: list[str] = field(default_factory=list)
    is_edited: bool = False
    is_example: bool = False
    """An example's template goes when another model is chosen, unless it has been edited."""

    @classmethod
    def of(cls, template: Template, name: str) -> Self:
        return cls(
            name=name,
            sources=template.sources,
            special_tokens=template.special_tokens,
            stop_tokens=list(template.stop_tokens),
        )

    @classmethod
    def from_field(cls, text: str) -> Self | None:
        """The choice in the template's field, which is empty for the model's own."""
        if not text:
            return None
        try:
            return cls.from_dict(parse_json_values(text, "The template")[0])
        except ValueError as error:
            message = "The workspace's template is damaged. Press \"Use the model's\"."
            raise WorkbenchError(message) from error

    def template(self) -> Template:
        return Template(
            self.sources,
            name=self.name,
            special_tokens=self.special_tokens,
            stop_tokens=self.stop_tokens,
        )


@dataclass(frozen=True)
class Draft:
    """A model's name and a request, as the user has entered them."""

    model: str
    request_text: str
    template_choice: TemplateChoice | None = None
    protocol: str | None = None
    """The dialect in which to read the request, or None to detect it."""
    adapt: bool = True
    server: str | None = None
    """The base URL of the server that generates. `model` is then its reference, or empty."""

    @classmethod
    def of(cls, trace: Trace, fallback_model: str) -> Self:
        """The draft that makes this trace again, with the request as it was sent."""
        draft = cls._on_model(trace, fallback_model)
        if trace.server is None:
            return draft
        return replace(draft, model=trace.server.reference or "", server=trace.server.url)

    @classmethod
    def _on_model(cls, trace: Trace, fallback_model: str) -> Self:
        if trace.raw_body is not None:
            return cls(trace.model or fallback_model, trace.raw_body, _other_template(trace))
        if trace.conversion is None:
            request = trace.request.model_dump()
            protocol = OpenAIChat.name
        else:
            request, protocol = standing_alone(trace.conversion)
        detected, _ = request_dialect(request)
        return cls(
            model=trace.model or fallback_model,
            request_text=as_editor_text(request),
            template_choice=_other_template(trace),
            protocol=None if protocol == detected.name else protocol,
        )

    @property
    def request(self) -> RequestLike:
        """The request, decoded but not yet validated. Raises if the text holds none."""
        return read_editor(inlined(self.request_text))

    @property
    def requests(self) -> RequestLike:
        """The request, or a list if the text holds several, as a load for a server may."""
        requests: list[RequestLike] = parse_requests(inlined(self.request_text), "The request")
        return requests if len(requests) > 1 else requests[0]

    @property
    def template(self) -> Template | None:
        """The template in place of the model's own, if there is one."""
        if self.template_choice is None:
            return None
        return self.template_choice.template()

    @property
    def template_notice(self) -> str | None:
        """The notice that keeps another template's result from passing for the model's own."""
        choice = self.template_choice
        if choice is None:
            return None
        if choice.is_edited:
            return "Made with an edited template, not the model's own."
        return f"Made with {choice.name}, not the model's own template."

    @property
    def adapt_option(self) -> bool | None:
        """`adapt` for a script, which leaves the default out."""
        return None if self.adapt else False


def read_editor(text: str) -> RequestLike:
    """The one request in the editor's text, which may be JSON, a curl command or a log's entry."""
    requests: list[RequestLike] = parse_requests(text, "The request")
    if len(requests) > 1:
        raise WorkbenchError(
            f"The editor holds {len(requests)} requests. Keep one, or use the Audit tab."
        )
    (request,) = logged_bodies(requests[0], "The request") or requests  # It may be a saved trace.
    return request


def as_editor_text(request: RequestLike) -> str:
    return referenced(json.dumps(request, indent=2, ensure_ascii=False))


def normalise(text: str) -> dict[str, str]:
    """The editor's request as JSON under "text", or else why it can't be read under "error".

    The editor's chat mode calls this by name, since it can't read a curl command or JSONL itself.
    """
    try:
        return {"text": as_editor_text(read_editor(text))}
    except WorkbenchError as error:
        return {"error": str(error)}


def request_fingerprint(text: str) -> str:
    """What tells one request from another. One that was only reformatted is the same."""
    try:
        return fingerprint(json.dumps(read_editor(text)))
    except WorkbenchError:
        return fingerprint(text)


def _other_template(trace: Trace) -> TemplateChoice | None:
    """A trace's template, unless that is its model's own."""
    template = template_of(trace)
    if template is None:
        return None
    return TemplateChoice(name=template.name, sources=template.sources)
