"""The controls that the tabs share: the model, the template, the protocol and the request."""

from collections.abc import Callable, Generator
from pprint import pformat

import gradio as gr

from workbench import examples
from workbench.core.errors import WorkbenchError
from workbench.core.isolation import Budget
from workbench.core.record import Record
from workbench.core.secrets import blank_request
from workbench.core.urls import api_base, is_server_url, without_secrets
from workbench.generation.assets import ModelAssets
from workbench.protocol.dialects import DIALECTS
from workbench.protocol.read import parse_requests
from workbench.server import actions
from workbench.server.actions import NamedTokenizer
from workbench.server.services import Services
from workbench.server.uploads import with_file_names
from workbench.templates.template import Template
from workbench.tracing.run import Prepared, prepare
from workbench.ui.controls import check_box, drop_down, text_box
from workbench.ui.draft import Draft, TemplateChoice, normalise
from workbench.ui.events import Action, Updates
from workbench.ui.frame import Frame
from workbench.ui.mount import component, model_box, request_editor, slot
from workbench.ui.scripts import call, script

_DETECT = "detect"


class DraftPanel:
    """The fields that hold the draft, and the way from a draft to its model and its prompt.

    They are put in `bar` and, for the request, in `side`.
    """

    def __init__(
        self, frame: Frame, services: Services, draft: Draft, bar: gr.Row, side: gr.Column
    ) -> None:
        self.frame = frame
        self.services = services
        self.settings = services.settings
        with bar:
            self._build_bar(draft)
        with side:
            self.request = frame.field("request", request_editor(draft.request_text, normalise))
        self.model_fields = [self.model, self.reference]
        self.fields = [*self.model_fields, self.template_field, self.protocol, self.adapt]
        self.fields.append(self.request)

    def _build_bar(self, draft: Draft) -> None:
        field = self.frame.field
        component("hostRequestToggle", classes="for-request")
        name = draft.server or draft.model
        self.model = field("model", model_box(name, offered=self._offered_models()))
        reference = text_box("Reference", "The server's model (optional)", "for-server")
        reference.value = draft.model if draft.server else ""
        self.reference = field("reference", reference)
        component("hostTemplateChip", element_id="template-chip", classes="for-template")
        self.template_field = field("template", slot("template", _field_text(draft)))
        # Each choice carries the label, which is shorter than a label beside the box.
        choices = [(f"Protocol: {name}", name) for name in (_DETECT, *DIALECTS)]
        protocol = drop_down("Protocol", choices, draft.protocol or _DETECT, "for-protocol")
        self.protocol = field("protocol", protocol)
        self.adapt = field("adapt", check_box("Adapt the request", True, "for-adapt"))

    def _offered_models(self) -> list[str]:
        if self.settings.is_shared:
            return self.settings.models
        upstream = self.settings.upstream
        servers = [without_secrets(api_base(upstream))] if upstream else []
        return list(dict.fromkeys([*self.settings.models, *servers, *examples.MODELS]))

    def model_name(self, action: Action) -> str:
        """The model on screen, or a server's reference. An empty box means the operator's."""
        if is_server_url(action[self.model]):
            return str(action[self.reference] or "").strip()
        return str(action[self.model] or "").strip() or self.settings.models[0]

    def draft(self, action: Action) -> Draft:
        """The draft on screen."""
        protocol = action[self.protocol]
        return Draft(
            model=self.model_name(action),
            request_text=action[self.request] or "",
            template_choice=TemplateChoice.from_field(action[self.template_field]),
            protocol=None if protocol == _DETECT else protocol,
            adapt=action[self.adapt],
            server=action[self.model].strip() if is_server_url(action[self.model]) else None,
        )

    def server_url(self, url: str) -> str:
        """The URL at which to ask a server. The upstream's is shown without its keys and query."""
        self.settings.require_local("Asking a server")
        upstream = self.settings.upstream
        if upstream and url == without_secrets(api_base(upstream)):
            return upstream
        return url

    def values_of(self, draft: Draft) -> dict[gr.Component, str | bool]:
        """The values of `fields` that put this draft on screen."""
        return {
            self.model: draft.server or draft.model,
            self.reference: draft.model if draft.server else "",
            self.template_field: _field_text(draft),
            self.protocol: draft.protocol or _DETECT,
            self.adapt: draft.adapt,
            self.request: draft.request_text,
        }

    def assets(self, draft: Draft) -> ModelAssets:
        """The draft's model, without its weights."""
        return self.services.assets(_required(draft.model))

    def template(self, draft: Draft) -> Template:
        """The draft's template, else the operator's, else the model's own."""
        return self.assets(draft).template(self._template_override(draft))

    def template_if_any(self, draft: Draft) -> Template | None:
        """As `template`, for work that a model without one can do too."""
        return self.assets(draft).template_if_any(self._template_override(draft))

    def _template_override(self, draft: Draft) -> Template | None:
        return draft.template or self.services.template(draft.model)

    def inspect(self, draft: Draft) -> Prepared:
        """The draft's prompt, tokens and findings. No media are fetched."""
        return prepare(
            draft.request,
            self.assets(draft),
            purpose="inspection",
            protocol=draft.protocol,
            template=self._template_override(draft),
            adapt=draft.adapt,
            runner=self.services.workers,
        )

    def tokenizer(self, model: str) -> NamedTokenizer:
        """A model's tokenizer as an argument for `run`."""
        self.settings.require_allowed(_required(model))
        return NamedTokenizer(model, self.settings.trusts(model))

    def run(
        self,
        action: Action,
        subject: str,
        function: Callable[..., Record],
        *arguments: object,
        **options: object,
    ) -> Record:
        """The result of a library function, in a worker that Stop kills. Errors say `subject`."""
        return self.services.workers.run(
            actions.call,
            function,
            arguments,
            options,
            budget=Budget(subject=subject),
            cancel=action.task.cancel,
        )

    def load_template(self, action: Action, draft: Draft) -> Generator[Updates, None, Template]:
        """`template`, with progress. After this, the model's tokenizer is cached too."""
        return action.load(lambda: self.template(draft), draft.model)

    def script(
        self, draft: Draft, *lines: str, with_request: bool = True, needs_template: bool = True
    ) -> str:
        """A script that sets `request`, `model` and `template`, and goes on with `lines`.

        A script is made to be passed on, so the request's keys are blanked in it.
        """
        has_template = needs_template or self.template_if_any(draft) is not None
        assignments = [
            f"model = {draft.model or None!r}",
            f"template = {self._template_code(draft) if has_template else None}",
        ]
        if with_request:
            requests = parse_requests(with_file_names(draft.request_text), "The request")
            blanked = list(map(blank_request, requests))
            request = blanked if len(blanked) > 1 else blanked[0]  # Several are a server's load.
            assignments.insert(0, f"request = {pformat(request, sort_dicts=False, width=100)}")
        return script(*assignments, "", *lines)

    def _template_code(self, draft: Draft) -> str:
        if not draft.model:
            return template_code(draft.template) if draft.template else "None"
        if draft.template is not None:
            return f"{template_code(draft.template)}.on_model(model)"
        operators_path = self.settings.template_of(draft.model)
        if operators_path:
            return f"wb.Template.load({operators_path!r}).on_model(model)"
        return "wb.Template.load(model)"


def template_code(template: Template) -> str:
    """The code that makes this template."""
    source = template.source if list(template.sources) == ["default"] else template.sources
    return call(
        "wb.Template",
        repr(source),
        special_tokens=template.special_tokens or None,
        stop_tokens=template.stop_tokens or None,
    )


def _required(model: str) -> str:
    if not model:
        raise WorkbenchError(
            "This needs a tokenizer and a template, and the Model box names a server. "
            "Type its model's Hub id or folder in the Reference box."
        )
    return model


def _field_text(draft: Draft) -> str:
    return "" if draft.template_choice is None else draft.template_choice.to_json()
