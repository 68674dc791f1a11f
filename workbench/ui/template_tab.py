"""The Template tab: edit a template beside its output, lint it, and compare it with another."""

from collections.abc import Iterator

import gradio as gr

from workbench.protocol.reading import as_request
from workbench.templates.linting import report
from workbench.templates.template import Template
from workbench.tokens.diffing import diff
from workbench.tracing.inspecting import inspect
from workbench.ui.components import Updates, on, python_box, view
from workbench.ui.session import Shared
from workbench.views.payloads import custom_payload, payload, view_data


class TemplateTab:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        with gr.Row():
            self._adapt = gr.Checkbox(True, label="Adapt the request to it", container=False, min_width=200)
            self._upload = gr.UploadButton("Open a template", size="sm", min_width=120)
            reset, check = (
                gr.Button("Use the model's", size="sm", min_width=120),
                gr.Button("Lint", size="sm", min_width=60),
            )
        with gr.Row(equal_height=True):
            hint = "Another model, or a template's path. Empty: the model's own template."
            self._other = gr.Textbox(
                "", label="Compare with", show_label=False, placeholder=hint, container=False, scale=5
            )
            compare = gr.Button("Diff", size="sm", min_width=60)
        self.status, self._report, self.view = view("template-status"), view("template-report"), view("template-view")
        self._code = python_box()
        self.inputs, self.outputs = {*shared.inputs, self._adapt}, [self.view, self._code, self._report]
        on([self.view.input], self._edit, self.inputs, self.outputs, self.status, trigger_mode="always_last")
        on([self._adapt.input], self.show, self.inputs, self.outputs, self.status)
        on([reset.click], self._reset, self.inputs, self.outputs, self.status)
        on([self._upload.upload], self._open, {*self.inputs, self._upload}, self.outputs, self.status)
        on([check.click], self._lint, self.inputs, self.outputs, self.status)
        on([compare.click, self._other.submit], self._diff, {*self.inputs, self._other}, self.outputs, self.status)

    def show(self, values: Updates) -> Iterator[Updates]:
        yield from self._shared.loading(values, self.status)
        yield self._rendered(values)

    def _rendered(self, values: Updates, *, typed: bool = False) -> Updates:
        shared, session = self._shared, values[self._shared.session]
        request, (template, vocabulary) = as_request(shared.request(values)), shared.text_parts(values)
        trace = inspect(request, template, vocabulary, adapt=values[self._adapt])
        source = trace.prompt.template_source if trace.prompt else template.source
        data = {
            "request": trace.request,
            "findings": trace.findings,
            "prompt": view_data(trace.prompt),
            "tokens": view_data(trace.tokens),
        }
        # Typed text is already in the editor. Any other text must replace what is there.
        revision = None if typed else f"{session.revision} {0 if session.template is not None else hash(source)}"
        code = shared.python(values, f"wb.render(request, template, adapt={values[self._adapt]})")
        return {
            self.view: custom_payload("Editing", data, source=session.template or source, revision=revision),
            self._code: code,
        }

    def _edit(self, values: Updates, event: gr.EventData) -> Updates:
        values[self._shared.session].template = str(event.value)
        return self._rendered(values, typed=True)

    def _reset(self, values: Updates) -> Updates:
        values[self._shared.session].use_template(None)
        return {**self._rendered(values), self._report: ""}

    def _open(self, values: Updates) -> Updates:
        values[self._shared.session].use_template(Template.load(values[self._upload]).source)
        return {**self._rendered(values), self._report: ""}

    def _lint(self, values: Updates) -> Updates:
        result = report(self._shared.text_parts(values)[0])
        return {self._report: payload(result), self._code: self._shared.python(values, "wb.lint(template)")}

    def _diff(self, values: Updates) -> Updates:
        shared = self._shared
        (template, vocabulary), other = (
            shared.text_parts(values),
            values[self._other].strip() or shared.model_name(values),
        )
        shared.settings.require_allowed(other)
        result = diff(shared.request(values), template, other, model=vocabulary, adapt=values[self._adapt])
        code = shared.python(values, f"wb.diff(request, template, {other!r}, model=model)")
        return {self._report: payload(result), self._code: code}
