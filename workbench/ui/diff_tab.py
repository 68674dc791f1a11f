"""The Diff tab: the request through any two templates or models, token by token."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gradio as gr

from workbench.core.errors import WorkbenchError
from workbench.core.record import Record
from workbench.core.secrets import blank_url
from workbench.core.urls import is_server_url
from workbench.core.values import Json
from workbench.protocol.read import RequestLike
from workbench.templates.load import from_text
from workbench.templates.template import Template
from workbench.tracing.diff import diff
from workbench.ui.controls import column, drop_down, pane, row, text_box, toolbar, upload_button
from workbench.ui.draft import Draft
from workbench.ui.draft_panel import DraftPanel, template_code
from workbench.ui.events import Action, Updates
from workbench.ui.mount import code_editor
from workbench.ui.results import RequestedResult
from workbench.ui.scripts import call
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption

# These are stored in workspaces, and static/page.css shows a side's boxes by them.
_IN_USE = "in-use"
_OWN = "own"
_SERVER = "server"
_NAMED = "named"
_PASTED = "pasted"
_SOURCES = [
    ("The template in use", _IN_USE),
    ("The model's own template", _OWN),
    ("The server in the Model box", _SERVER),
    ("Another model or a path", _NAMED),
    ("A pasted template", _PASTED),
]
_HINT = "Choose two sides and press Compare, to see the request through each."


class _Argument(NamedTuple):
    """A side as `diff` takes it, and as a script gives it."""

    value: Template | str
    code: str


class _SideForm:
    """The controls that choose one side. `label` is "Left" or "Right"."""

    def __init__(self, panel: DraftPanel, label: str, first_source: str) -> None:
        self._panel = panel
        self._label = label
        name = f"diff_{label.lower()}"
        field = panel.frame.field
        with column("diff-side", element_id=name):
            with toolbar():
                source = drop_down(f"{label} side", _SOURCES, first_source, "labelled", "wide")
                self._source = field(name, source)
                self._upload = upload_button("Upload")
            location = text_box(
                f"{label} model or path",
                "A Hub id, a folder, a file or a server's URL",
                is_labelled=False,
            )
            self.location = field(f"{name}_location", location)
            text = code_editor(
                "",
                language="jinja",
                label=f"{label} template",
                file_name=f"{label.lower()}.jinja",
                placeholder="Jinja, or a tokenizer_config.json",
            )
            self._text = field(f"{name}_text", text)
        self.fields = [self._source, self.location, self._text]

    def wire(self, tab: Tab) -> None:
        replaced = tab.frame.replacing(self._source, self._text)
        tab.on([self._upload.upload], self._open, replaced, more_inputs=[self._upload])

    def argument(self, action: Action, draft: Draft) -> _Argument:
        source = action[self._source]
        if source == _SERVER:
            if draft.server is None:
                raise WorkbenchError("The Model box names no server. Type its base URL there.")
            return self._server(draft.server)
        if source == _IN_USE and not draft.model and draft.template:
            return _Argument(draft.template, "template")
        if source == _IN_USE:
            return _Argument(self._panel.template(draft), "template")
        if source == _OWN:
            return _Argument(self._panel.tokenizer(draft.model).model, "model")
        if source == _PASTED:
            template = self._pasted(action)
            return _Argument(template, template_code(template))
        # It stays a name, because only `diff` tells a model's from a template's path.
        location = action[self.location].strip()
        if not location:
            raise WorkbenchError(f"Type the {self._label.lower()} side's model or path in its box.")
        if is_server_url(location):
            return self._server(location)
        self._panel.settings.require_allowed(location)
        return _Argument(location, repr(location))

    def _server(self, url: str) -> _Argument:
        return _Argument(self._panel.server_url(url), repr(blank_url(url)))

    def _pasted(self, action: Action) -> Template:
        name = f"The {self._label.lower()} template"
        sources, special_tokens, _ = from_text(action[self._text], name)
        if not sources:
            raise WorkbenchError(f"{name} is JSON without a chat_template. Paste one that has it.")
        return Template(sources, name=name, special_tokens=special_tokens)

    def _open(self, action: Action) -> Updates:
        """Paste a file's template. If it has more than one text, that is done as a config."""
        template = Template.load(Path(action[self._upload]))
        text = template.source
        if template.special_tokens or list(template.sources) != ["default"]:
            config = {**template.special_tokens, "chat_template": template.sources}
            text = json.dumps(config, indent=2, ensure_ascii=False)
        changes: dict[gr.Component, object] = {self._source: _PASTED, self._text: text}
        return self._panel.frame.replace(action, changes)


class DiffTab:
    """The two sides' controls, and the last diff."""

    def __init__(self, panel: DraftPanel) -> None:
        self._panel = panel
        self.tab = Tab(panel.frame, "Diff", "Compare", "request", "template", "protocol", "adapt")
        with self.tab.body():
            with row("diff-sides"):
                self._sides = [_SideForm(panel, "Left", _OWN), _SideForm(panel, "Right", _IN_USE)]
            with pane("main"):
                self._result = RequestedResult(self.tab, "diff-view", hint=_HINT)
        self._fields = [*panel.fields, *self._sides[0].fields, *self._sides[1].fields]

    def wire(self) -> None:
        tab = self.tab
        result = self._result
        result.wire(self._fields)
        tab.follow(self._fields, result.check, [result.banner], more_inputs=[result.field])
        triggers = [tab.primary_button.click, *(side.location.submit for side in self._sides)]
        tab.on(triggers, self._compare, [result.field])
        for side in self._sides:
            side.wire(tab)

    def _compare(self, action: Action) -> Iterator[Updates]:
        panel = self._panel
        draft = panel.draft(action)
        request = draft.request

        def work() -> tuple[Record, list[_Argument]]:
            sides = [side.argument(action, draft) for side in self._sides]
            values = [side.value for side in sides]
            return self._difference(action, draft, request, values), sides

        yield action.begin()
        difference, sides = yield from action.load(work, "each side")
        codes = [side.code for side in sides]
        options = {"adapt": draft.adapt_option, "protocol": draft.protocol}
        line = call("wb.diff", "request", *codes, "model=model", **options)
        caption = Caption(
            script=panel.script(draft, line),
            button="Compare",
            made_from=self._result.made_from(action, self._fields),
        )
        yield self._result.show(action, difference, caption)

    def _difference(
        self, action: Action, draft: Draft, request: RequestLike, sides: list[Template | str]
    ) -> Record:
        panel = self._panel
        names = [side for side in sides if isinstance(side, str) and not is_server_url(side)]
        options: Json = {
            "model": panel.tokenizer(draft.model) if draft.model else None,
            "trust_remote_code": all(map(panel.settings.trusts, names)),
            "adapt": draft.adapt,
            "protocol": draft.protocol,
        }
        if not any(map(is_server_url, sides)):
            return panel.run(action, "The diff", diff, request, *sides, **options)
        # A server may take longer than a worker is given. Stop hangs up on it.
        options |= panel.settings.connection.as_arguments()
        options |= {"model": draft.model or None, "cancel": action.task.cancel}
        return diff(request, sides[0], sides[1], **options)
