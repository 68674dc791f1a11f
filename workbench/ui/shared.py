"""The model, the request and the template, which every tab reads."""

from collections.abc import Generator
from pprint import pformat
from typing import Any

import gradio as gr

from workbench.server.services import Services
from workbench.templates.template import Template
from workbench.tokens.vocabulary import Vocabulary
from workbench.ui.draft import Draft
from workbench.ui.events import QUIET, Updates
from workbench.ui.progress import while_loading
from workbench.ui.session import Session
from workbench.ui.undo import TEMPLATE, Undoing

TextParts = tuple[Template, Vocabulary]


class Shared:
    def __init__(
        self, services: Services, model: Any, editor: Any, session: Any, undoing: Undoing
    ) -> None:
        self.services, self.settings = services, services.settings
        self.model, self.editor, self.session, self.undoing = model, editor, session, undoing
        self.inputs = {model, editor, session}
        self.outputs = [model, editor, *undoing.outputs]
        self.changes = [editor.input, model.change, undoing.revision.change]
        editor.clear(self._remember, session, undoing.outputs, **QUIET)

    def draft(self, values: Updates) -> Draft:
        name = str(values[self.model] or "").strip() or self.settings.models[0]
        return Draft(name, values[self.editor] or "", values[self.session].template_source)

    def replace(self, values: Updates, draft: Draft) -> Updates:
        """What was there can be brought back with Undo."""
        step = {
            self.model: draft.model,
            self.editor: draft.request_text,
            TEMPLATE: draft.template_source,
        }
        return self.undoing.replace(values, step)

    def _remember(self, session: Session, event: gr.EventData) -> Updates:
        """The editor has removed something, and sends the text that it had before."""
        return self.undoing.remember(session, {self.editor: str(event.value)})

    def text_parts(self, draft: Draft) -> TextParts:
        assets = self.services.assets(draft.model)
        template = assets.template(draft.template or self.services.template(draft.model))
        return template, assets.vocabulary

    def loading(
        self, values: Updates, task_name: str, status: Any
    ) -> Generator[Updates, None, TextParts]:
        """`text_parts`, with progress while a model's tokenizer is first loaded."""
        draft, task = self.draft(values), values[self.session].begin(task_name)
        return while_loading(lambda: self.text_parts(draft), task, status, draft.model)

    def python(self, draft: Draft, *lines: str, request: bool = True) -> str:
        """A script with `request`, `model` and `template` set, followed by `lines`."""
        template = "wb.Template.load(model)"
        if draft.template_source is not None:
            template = f"wb.Template({draft.template_source!r}).on_model(model)"
        elif path := self.settings.template_of(draft.model):
            template = f"wb.Template.load({path!r}).on_model(model)"
        names = (
            [f"request = {pformat(draft.request, sort_dicts=False, width=100)}"] if request else []
        )
        return script(*names, f"model = {draft.model!r}", f"template = {template}", "", *lines)


def script(*lines: str) -> str:
    return "\n".join(["import workbench as wb", "", *lines])
