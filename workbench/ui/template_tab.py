"""The Template tab: edit a template beside its output, lint it, and compare it with another."""

from collections.abc import Iterator
from dataclasses import replace

import gradio as gr

from workbench.core.record import Record
from workbench.templates.lint import report
from workbench.templates.template import Template
from workbench.tokens.diff import diff
from workbench.tracing.run import Prepared
from workbench.ui.controls import button, toolbar
from workbench.ui.events import Updates, Values, on
from workbench.ui.mount import view
from workbench.ui.results import LiveResult, RequestedResult
from workbench.ui.scripts import call, python_box
from workbench.ui.tasks import while_loading
from workbench.ui.workspace import Workspace
from workbench.views.payloads import custom_payload, payload, shown_request, view_data

_OTHER_HINT = "with another model, or a template's path; if empty, with the model's own template"


class TemplateTab:
    """The template editor with its `live` output, and above it the `result` of Lint or Diff."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._build()
        self.inputs = {*workspace.inputs, self._adapt}
        self.outputs = [*self.live.outputs, self._code]
        self._wire_editor()
        self._wire_reports()

    def _build(self) -> None:
        with toolbar():
            self._lint_button = button("Lint")
            self._upload = gr.UploadButton("Open a template", size="sm")
            self._reset_button = button("Use the model's")
            self._adapt = gr.Checkbox(
                True, label="Adapt the request to it", container=False, min_width=200
            )
        with toolbar():
            self._diff_button = button("Diff")
            self._other = gr.Textbox(
                "", label="Compare with", show_label=False, placeholder=_OTHER_HINT, container=False
            )
        self.status = view("template-status")
        self.result = RequestedResult(
            self._workspace,
            "template-report",
            follower_id="template-view",
            options=[self._adapt, self._other],
        )
        self.live = LiveResult("template-view")
        self._code = python_box()

    def _wire_editor(self) -> None:
        workspace = self._workspace
        edited = on(
            [self.live.view.input],
            self._edit,
            self.inputs,
            self.outputs,
            self.status,
            on_error=self.live.on_error,
            trigger_mode="always_last",
        )
        self.result.watch_after(edited)
        on(
            [self._adapt.change],
            self.show,
            self.inputs,
            self.outputs,
            self.status,
            on_error=self.live.on_error,
        )
        inputs = workspace.inputs
        outputs = workspace.outputs
        on([self._reset_button.click], self._reset, inputs, outputs, self.status)
        on([self._upload.upload], self._open, {*inputs, self._upload}, outputs, self.status)

    def _wire_reports(self) -> None:
        outputs = [*self.result.outputs, self._code]
        diff_triggers = [self._diff_button.click, self._other.submit]
        on([self._lint_button.click], self._lint, self.inputs, outputs, self.status)
        on(diff_triggers, self._diff, {*self.inputs, self._other}, outputs, self.status)
        on([self.result.view.input], self._close_report, {self._adapt}, outputs, self.status)

    def show(self, values: Values) -> Iterator[Updates]:
        """Show the draft's template and what it makes of the request."""
        yield from self._workspace.load_assets(values, "template", self.status)
        yield self._editor_page(values)

    def _edit(self, values: Values, event: gr.EventData) -> Updates:
        """Take the source that was typed. It counts as edited only while it differs."""
        session = values[self._workspace.session]
        model = self._workspace.draft(values).model
        source = str(event.value)
        if (model, source) == session.own_template:
            session.template_source = None
        else:
            session.template_source = source
        return self._editor_page(values, was_typed=True)

    def _editor_page(self, values: Values, *, was_typed: bool = False) -> Updates:
        workspace = self._workspace
        session = values[workspace.session]
        draft = workspace.draft(values)
        adapt = values[self._adapt]
        prepared = workspace.inspect(draft, adapt=adapt)

        source = draft.template_source
        if source is None:
            source = _source_in_use(prepared)
            # A textarea has one kind of line end.
            session.own_template = (draft.model, source.replace("\r\n", "\n"))
        # The editor takes `source` only with a new revision. The answer to typing has none, so
        # that it can't undo what has been typed since.
        revision = None
        if not (was_typed and draft.template_source):
            revision = f"{session.revision} {hash(session.own_template)}"

        content = custom_payload(
            "Editing",
            _editing_data(prepared),
            source=source,
            revision=revision,
            notice=draft.template_notice,
        )
        line = call("wb.render", "request", "template", adapt=adapt, protocol=draft.protocol)
        return {**self.live.show(content), self._code: workspace.script(draft, line)}

    def _reset(self, values: Values) -> Updates:
        return self._use_source(values, None)

    def _open(self, values: Values) -> Updates:
        return self._use_source(values, Template.load(values[self._upload]).source)

    def _use_source(self, values: Values, source: str | None) -> Updates:
        draft = replace(self._workspace.draft(values), template_source=source)
        return self._workspace.replace(values, draft)

    def _lint(self, values: Values) -> Iterator[Updates]:
        workspace = self._workspace
        draft = workspace.draft(values)
        yield from workspace.load_assets(values, "report", self.status)
        lint = workspace.run("The template", report, workspace.template(draft))
        content = payload(lint, title="Lint, on built-in conversations")
        yield {
            **self.result.show(content, draft, button="Lint", depends_on=("model", "template")),
            self._code: workspace.script(draft, "wb.lint(template)", with_request=False),
        }

    def _diff(self, values: Values) -> Iterator[Updates]:
        workspace = self._workspace
        draft = workspace.draft(values)
        options = {"adapt": values[self._adapt], "protocol": draft.protocol}
        other = values[self._other].strip() or draft.model
        workspace.settings.require_allowed(other)

        def compare() -> Record:
            # `other` stays a name, because only `diff` tells a model's from a template's path.
            return workspace.run(
                "The diff",
                diff,
                draft.request,
                workspace.template(draft),
                other,
                model=workspace.tokenizer(draft.model),
                trust_remote_code=workspace.settings.trusts(other),
                **options,
            )

        task = values[workspace.session].begin("report")
        difference = yield from while_loading(compare, task, self.status, other)
        content = payload(difference, title="Diff")
        line = call("wb.diff", "request", "template", repr(other), "model=model", **options)
        yield {
            **self.result.show(content, draft, button="Diff", options_in=values),
            self._code: workspace.script(draft, line),
        }

    def _close_report(self, values: Values) -> Updates:
        return self.result.show_unrelated()


def _source_in_use(prepared: Prepared) -> str:
    """The template's source. Of a model's several named templates, the request chooses one."""
    if prepared.prompt is None:
        return prepared.template.source
    return prepared.prompt.template_source


def _editing_data(prepared: Prepared) -> dict[str, object]:
    """The data of the Editing view."""
    trace = prepared.to_trace()
    return {
        "request": shown_request(trace),
        "findings": trace.findings,
        "prompt": view_data(trace.prompt),
        "tokens": view_data(trace.tokens),
    }
