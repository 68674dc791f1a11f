"""What the user is working on, as it stands at one moment."""

import json
from dataclasses import dataclass
from typing import Any, Self

from workbench.core.errors import WorkbenchError
from workbench.protocol.read import parse_requests
from workbench.templates.template import Template
from workbench.tracing.trace import Trace


@dataclass(frozen=True)
class Draft:
    """`template_source` replaces the model's own template."""

    model: str
    request_text: str
    template_source: str | None = None

    @classmethod
    def of(cls, trace: Trace, model: str) -> Self:
        """What makes this trace again. `model` stands in if it names none."""
        prompt, source = trace.prompt, None
        if prompt and not trace.upstream and prompt.template_name != trace.model:
            source = prompt.template_source
        return cls(trace.model or model, as_editor_text(trace.request.model_dump()), source)

    @property
    def request(self) -> Any:
        return read_editor(self.request_text)

    @property
    def template(self) -> Template | None:
        return (
            None
            if self.template_source is None
            else Template(self.template_source, name="your template")
        )

    @property
    def template_notice(self) -> str | None:
        """A result must not pass for the model's own when it isn't."""
        return (
            None
            if self.template_source is None
            else "Made with an edited template, not the model's own."
        )

    def changes_since(self, earlier: "Draft") -> list[str]:
        texts = (self.request_text, earlier.request_text)
        changed = {
            "request": texts[0] != texts[1] and normalise(texts[0]) != normalise(texts[1]),
            "model": self.model != earlier.model,
            "template": self.template_source != earlier.template_source,
        }
        return [name for name, is_changed in changed.items() if is_changed]


def read_editor(text: str) -> Any:
    first, *others = parse_requests(text, "The request")
    if others:
        raise WorkbenchError(
            f"The editor holds {len(others) + 1} requests. Keep one, or use the Audit tab."
        )
    return first


def as_editor_text(request: Any) -> str:
    return json.dumps(request, indent=2, ensure_ascii=False)


def normalise(text: str) -> dict[str, str]:
    """For the editor's chat mode, which can't read a curl command or JSONL itself."""
    try:
        return {"text": as_editor_text(read_editor(text))}
    except WorkbenchError as error:
        return {"error": str(error)}
