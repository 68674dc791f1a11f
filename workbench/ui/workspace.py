"""The left side of the page: the model, the request and its protocol, which every tab reads."""

from collections.abc import Callable, Generator
from pprint import pformat

import gradio as gr

from workbench import examples
from workbench.core.isolation import Budget
from workbench.core.record import Record
from workbench.core.secrets import blank_request
from workbench.generation.assets import ModelAssets
from workbench.protocol.dialects import DIALECTS
from workbench.server import actions
from workbench.server.actions import NamedTokenizer
from workbench.server.services import Services
from workbench.server.uploads import with_file_names
from workbench.templates.template import Template
from workbench.tracing.run import Prepared, prepare
from workbench.ui.controls import wire_stop
from workbench.ui.draft import Draft, normalise, read_editor
from workbench.ui.events import QUIET, Updates, Values
from workbench.ui.mount import request_editor
from workbench.ui.scripts import script
from workbench.ui.session import TEMPLATE, Session
from workbench.ui.tasks import while_loading
from workbench.ui.undo import UndoButtons

_DETECT = "detect"


class Workspace:
    """The components that hold the draft, and the way from a draft to its model and its prompt.

    A handler that reads the draft takes `inputs`, and one that replaces it has `outputs`.
    `changes` are the events on which the draft may have changed.
    """

    def __init__(self, services: Services, first_draft: Draft) -> None:
        self.services = services
        self.settings = services.settings
        self._build(first_draft)
        self.fields = [self.model, self._protocol, self._editor]
        self.inputs = {*self.fields, self.session}
        self.outputs = [*self.fields, *self.undo.outputs]
        self.changes = [
            self._editor.input,
            self._protocol.change,
            self.model.change,
            self.undo.revision.change,
        ]
        wire_stop(self._stop_button, self.session)
        self._editor.clear(self._remember_removal, self.session, self.undo.outputs, **QUIET)

    def _build(self, draft: Draft) -> None:
        self.model = gr.Dropdown(
            self._offered_models(), value=draft.model, label="Model", allow_custom_value=True
        )
        self.session = gr.State(Session(draft.template_source))
        with gr.Row(elem_id="actions"):
            self.run_button = gr.Button("Run", variant="primary", min_width=80, scale=2)
            self._stop_button = gr.Button("Stop", min_width=50)
            self.undo = UndoButtons(self.session)
        # Each choice carries the label, which saves the line that a label above would take.
        self._protocol = gr.Dropdown(
            [(f"Protocol: {name}", name) for name in (_DETECT, *DIALECTS)],
            value=draft.protocol or _DETECT,
            label="Protocol",
            container=False,
            filterable=False,
        )
        self._editor = request_editor(draft.request_text, normalise)

    def _offered_models(self) -> list[str]:
        if self.settings.is_shared:
            return self.settings.models
        return list(dict.fromkeys([*self.settings.models, *examples.MODELS]))

    def _remember_removal(self, session: Session, event: gr.EventData) -> Updates:
        """Push an undo step. The editor has removed something, and sent the text that it had."""
        return self.undo.remember(session, {self._editor: str(event.value)})

    def draft(self, values: Values) -> Draft:
        """The draft as it stands. An empty Model box means the operator's model."""
        model = str(values[self.model] or "").strip()
        protocol = values[self._protocol]
        return Draft(
            model=model or self.settings.models[0],
            request_text=values[self._editor] or "",
            template_source=values[self.session].template_source,
            protocol=None if protocol == _DETECT else protocol,
        )

    def replace(self, values: Values, draft: Draft) -> Updates:
        """Put another draft in the page. Undo brings the present one back."""
        step = {
            self.model: draft.model,
            self._protocol: draft.protocol or _DETECT,
            self._editor: draft.request_text,
            TEMPLATE: draft.template_source,
        }
        return self.undo.replace(values, step)

    def assets(self, draft: Draft) -> ModelAssets:
        """The draft's model, without its weights."""
        return self.services.assets(draft.model)

    def template(self, draft: Draft) -> Template:
        """The edited template, else the operator's, else the model's own."""
        return self.assets(draft).template(self._template_override(draft))

    def _template_override(self, draft: Draft) -> Template | None:
        return draft.template or self.services.template(draft.model)

    def inspect(self, draft: Draft, *, adapt: bool = True) -> Prepared:
        """The draft's prompt, tokens and findings. No media are fetched."""
        return prepare(
            draft.request,
            self.assets(draft),
            purpose="inspection",
            protocol=draft.protocol,
            template=self._template_override(draft),
            adapt=adapt,
            runner=self.services.workers,
        )

    def tokenizer(self, model: str) -> NamedTokenizer:
        """A model's tokenizer as an argument for `run`."""
        self.settings.require_allowed(model)
        return NamedTokenizer(model, self.settings.trusts(model))

    def run(
        self, subject: str, function: Callable[..., Record], *arguments: object, **options: object
    ) -> Record:
        """The result of a library function, called in a worker. Errors call it `subject`."""
        return self.services.workers.run(
            actions.call, function, arguments, options, budget=Budget(subject=subject)
        )

    def load_assets(
        self, values: Values, task_name: str, status: gr.HTML
    ) -> Generator[Updates, None, None]:
        """Load the model's tokenizer and template, with progress. After this, both are cached."""
        draft = self.draft(values)
        task = values[self.session].begin(task_name)
        yield from while_loading(lambda: self.template(draft), task, status, draft.model)

    def script(self, draft: Draft, *lines: str, with_request: bool = True) -> str:
        """A script that sets `request`, `model` and `template`, and goes on with `lines`.

        A script is made to be passed on, so the request's keys are blanked in it.
        """
        assignments = [f"model = {draft.model!r}", f"template = {self._template_code(draft)}"]
        if with_request:
            request = read_editor(with_file_names(draft.request_text))
            request_code = pformat(blank_request(request), sort_dicts=False, width=100)
            assignments.insert(0, f"request = {request_code}")
        return script(*assignments, "", *lines)

    def _template_code(self, draft: Draft) -> str:
        if draft.template_source is not None:
            return f"wb.Template({draft.template_source!r}).on_model(model)"
        operators_path = self.settings.template_of(draft.model)
        if operators_path:
            return f"wb.Template.load({operators_path!r}).on_model(model)"
        return "wb.Template.load(model)"
