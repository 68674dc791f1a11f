"""What the user is working on, as it stands at one moment, and the request editor's text."""

import json
from dataclasses import dataclass
from typing import Self

from workbench.core.errors import WorkbenchError
from workbench.protocol.dialects import request_dialect
from workbench.protocol.dialects.openai_chat import OpenAIChat
from workbench.protocol.read import RequestLike, parse_requests
from workbench.server.uploads import inlined, referenced
from workbench.templates.template import Template
from workbench.tracing.trace import Trace


@dataclass(frozen=True)
class Draft:
    """A model's name and a request, as the user has entered them."""

    model: str
    request_text: str
    template_source: str | None = None
    """An edited template, in place of the model's own."""
    protocol: str | None = None
    """The dialect in which to read the request, or None to detect it."""

    @classmethod
    def of(cls, trace: Trace, fallback_model: str) -> Self:
        """The draft that makes this trace again, with the request as it was sent."""
        if trace.raw_body is not None:
            return cls(trace.model or fallback_model, trace.raw_body, _other_template(trace))
        if trace.conversion is None:
            request = trace.request.model_dump()
            protocol = OpenAIChat.name
        else:
            request = trace.conversion.original
            protocol = trace.conversion.protocol
        detected, _ = request_dialect(request)
        return cls(
            model=trace.model or fallback_model,
            request_text=as_editor_text(request),
            template_source=_other_template(trace),
            protocol=None if protocol == detected.name else protocol,
        )

    @property
    def request(self) -> RequestLike:
        """The request, decoded but not yet validated. Raises if the text holds none."""
        return read_editor(inlined(self.request_text))

    @property
    def template(self) -> Template | None:
        """The edited template, if there is one."""
        if self.template_source is None:
            return None
        return Template(self.template_source, name="your template")

    @property
    def template_notice(self) -> str | None:
        """The notice that keeps an edited template's result from passing for the model's own."""
        if self.template_source is None:
            return None
        return "Made with an edited template, not the model's own."

    def changes_since(self, earlier: "Draft") -> list[str]:
        """The names of the parts that differ. A request that was only reformatted is the same."""
        changes = []
        if not _is_same_request(self.request_text, earlier.request_text):
            changes.append("request")
        if self.protocol != earlier.protocol:
            changes.append("protocol")
        if self.model != earlier.model:
            changes.append("model")
        if self.template_source != earlier.template_source:
            changes.append("template")
        return changes


def read_editor(text: str) -> RequestLike:
    """The one request in the editor's text, which may be JSON, JSONL or a curl command."""
    requests: list[RequestLike] = parse_requests(text, "The request")
    if len(requests) > 1:
        raise WorkbenchError(
            f"The editor holds {len(requests)} requests. Keep one, or use the Audit tab."
        )
    return requests[0]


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


def _is_same_request(text: str, other_text: str) -> bool:
    return text == other_text or normalise(text) == normalise(other_text)


def _other_template(trace: Trace) -> str | None:
    """The source of a local trace's template, unless that is its model's own."""
    prompt = trace.prompt
    if prompt is None or trace.upstream or prompt.template_name == trace.model:
        return None
    return prompt.template_source
