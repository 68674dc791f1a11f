"""What the tabs share: for everyone the services, and for each browser tab its own session."""

import json
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from pprint import pformat
from typing import Any

from workbench.core.errors import WorkbenchError
from workbench.protocol.reading import parse_requests
from workbench.server.services import Services
from workbench.templates.template import Template
from workbench.tokens.models import load_text_parts
from workbench.tokens.vocabulary import Vocabulary
from workbench.ui.components import Updates, in_background, notice
from workbench.ui.downloads import loading_progress


@dataclass
class Session:
    """`template` replaces the model's own. `revision` rises when it changes other than by typing."""

    template: str | None = None
    revision: int = 0
    running: dict[str, threading.Event] = field(default_factory=dict)

    def use_template(self, source: str | None) -> None:
        self.template, self.revision = source, self.revision + 1

    def begin(self, job: str) -> threading.Event:
        self.stop(job)
        self.running[job] = threading.Event()
        return self.running[job]

    def stop(self, job: str) -> None:
        self.running.get(job, threading.Event()).set()


def read_editor(text: str) -> Any:
    first, *others = parse_requests(text or "", "The request")
    if others:
        raise WorkbenchError(f"The editor holds {len(others) + 1} requests. Keep one, or use the Audit tab.")
    return first


def as_editor_text(request: Any) -> str:
    return json.dumps(request, indent=2, ensure_ascii=False)


def normalise(text: str) -> dict[str, str]:
    """For the editor's chat mode, which can't read a curl command or JSONL itself."""
    try:
        return {"text": as_editor_text(read_editor(text))}
    except WorkbenchError as error:
        return {"error": str(error)}


class Shared:
    """The components that every tab reads."""

    def __init__(self, services: Services, model: Any, editor: Any, session: Any) -> None:
        self.services, self.settings = services, services.settings
        self.model, self.editor, self.session = model, editor, session
        self.inputs = {model, editor, session}
        self._parts: dict[str, tuple[Template, Vocabulary]] = {}

    def request(self, values: Updates) -> Any:
        return read_editor(values[self.editor])

    def model_name(self, values: Updates) -> str:
        name = str(values[self.model] or "").strip() or self.settings.models[0]
        self.settings.require_allowed(name)
        return name

    def template(self, values: Updates) -> Template | None:
        source = values[self.session].template
        return None if source is None else Template(source, name="your template")

    def template_notice(self, values: Updates) -> str | None:
        """A result must not pass for the model's own when it isn't."""
        is_own = values[self.session].template is None
        return None if is_own else "With the template in the Template tab, not the model's own."

    def text_parts(self, values: Updates) -> tuple[Template, Vocabulary]:
        """The model's template, or the session's, and its tokenizer. Loaded once, as loading asks the Hub."""
        name, override, settings = self.model_name(values), self.template(values), self.settings
        trust = settings.trust_remote_code and name in settings.models
        if override is not None:
            return load_text_parts(name, override, trust_remote_code=trust)
        if name not in self._parts:
            own = settings.template if name == settings.models[0] else None
            self._parts = {
                **dict(list(self._parts.items())[-3:]),
                name: load_text_parts(name, own, trust_remote_code=trust),
            }
        return self._parts[name]

    def loading(self, values: Updates, status: Any) -> Iterator[Updates]:
        """Says so while a model's tokenizer is first loaded."""
        name = self.model_name(values)
        waiting = f"Loading the tokenizer and the template of {name}"
        yield from in_background(
            lambda: self.text_parts(values), threading.Event(), lambda: {status: notice(waiting + loading_progress())}
        )

    def python(self, values: Updates, *lines: str, request: bool = True) -> str:
        """A script with `request`, `model` and `template` set, followed by `lines`."""
        source = values[self.session].template
        tokens = {} if source is None else self.text_parts(values)[0].special_tokens
        names = {
            **({"request": pformat(self.request(values), sort_dicts=False, width=100)} if request else {}),
            "model": repr(self.model_name(values)),
            "template": "wb.Template.load(model)"
            if source is None
            else f"wb.Template({source!r}, special_tokens={tokens!r})",
        }
        return "\n".join(
            ["import workbench as wb", "", *(f"{name} = {value}" for name, value in names.items()), "", *lines]
        )
