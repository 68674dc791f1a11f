"""The Template tab: edit a template beside its output, lint it, and compare it with another."""

from collections.abc import Iterator
from dataclasses import replace

import gradio as gr

from workbench.templates.lint import report
from workbench.templates.template import Template
from workbench.tokens.diff import diff
from workbench.tracing.run import prepare
from workbench.ui.controls import button, python_box, toolbar
from workbench.ui.events import Updates, on
from workbench.ui.mount import view
from workbench.ui.progress import while_loading
from workbench.ui.results import WITHOUT_REQUEST, LiveResult, ResultPane
from workbench.ui.shared import Shared
from workbench.views.payloads import custom_payload, json_text, payload, view_data


class TemplateTab:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        with toolbar():
            lint = button("Lint")
            self._upload = gr.UploadButton("Open a template", size="sm")
            reset = button("Use the model's")
            self._adapt = gr.Checkbox(
                True, label="Adapt the request to it", container=False, min_width=200
            )
        with toolbar():
            compare = button("Diff")
            hint = (
                "with another model, or a template's path; if empty, with the model's own template"
            )
            self._other = gr.Textbox(
                "", label="Compare with", show_label=False, placeholder=hint, container=False
            )
        self.status = view("template-status")
        self.result = ResultPane(
            shared, "template-report", leads="template-view", settings=[self._adapt, self._other]
        )
        self.live, self._code = LiveResult("template-view"), python_box()
        self.inputs, self.outputs = {*shared.inputs, self._adapt}, [*self.live.outputs, self._code]
        wiring = (self.inputs, self.outputs, self.status, self.live.failed)
        self.result.watch_after(
            on([self.live.view.input], self._edit, *wiring, trigger_mode="always_last")
        )
        on([self._adapt.change], self.show, *wiring)
        on(
            [reset.click],
            lambda values: self._use(values, None),
            shared.inputs,
            shared.outputs,
            self.status,
        )
        on(
            [self._upload.upload],
            self._open,
            {*shared.inputs, self._upload},
            shared.outputs,
            self.status,
        )
        reports = [*self.result.outputs, self._code]
        on([lint.click], self._lint, self.inputs, reports, self.status)
        on(
            [compare.click, self._other.submit],
            self._diff,
            {*self.inputs, self._other},
            reports,
            self.status,
        )
        on(
            [self.result.view.input],
            lambda _: self.result.show_unrelated(),
            {self._adapt},
            reports,
            self.status,
        )

    def show(self, values: Updates) -> Iterator[Updates]:
        yield from self._shared.loading(values, "template", self.status)
        yield self._rendered(values)

    def _rendered(self, values: Updates, *, typed: bool = False) -> Updates:
        draft = self._shared.draft(values)
        (template, _), adapt = self._shared.text_parts(draft), values[self._adapt]
        assets = self._shared.services.assets(draft.model)
        trace = prepare(
            draft.request, assets, purpose="inspection", template=template, adapt=adapt
        ).to_trace()
        data = {
            "request": json_text(trace.request),
            "findings": trace.findings,
            "prompt": view_data(trace.prompt),
            "tokens": view_data(trace.tokens),
        }
        session, source = values[self._shared.session], draft.template_source
        if (
            source is None
        ):  # The model's own changes with the model, and for named templates with the request.
            source = trace.prompt.template_source if trace.prompt else template.source
            session.own_template = (draft.model, _as_typed(source))
        # The editor takes the source only with a new revision. Typing makes none, so no answer undoes it.
        revision = (
            None
            if typed and draft.template_source
            else f"{session.revision} {hash(session.own_template)}"
        )
        content = custom_payload(
            "Editing", data, source=source, revision=revision, notice=draft.template_notice
        )
        code = self._shared.python(draft, f"wb.render(request, template, adapt={adapt})")
        return {**self.live.show(content), self._code: code}

    def _edit(self, values: Updates, event: gr.EventData) -> Updates:
        session, model, source = (
            values[self._shared.session],
            self._shared.draft(values).model,
            str(event.value),
        )
        session.template_source = None if (model, source) == session.own_template else source
        return self._rendered(values, typed=True)

    def _use(self, values: Updates, source: str | None) -> Updates:
        return self._shared.replace(
            values, replace(self._shared.draft(values), template_source=source)
        )

    def _open(self, values: Updates) -> Updates:
        return self._use(values, Template.load(values[self._upload]).source)

    def _lint(self, values: Updates) -> Iterator[Updates]:
        draft = self._shared.draft(values)
        template, _ = yield from self._shared.loading(values, "report", self.status)
        content = payload(report(template), title="Lint, on built-in conversations")
        code = self._shared.python(draft, "wb.lint(template)", request=False)
        yield {**self.result.show(content, draft, "Lint", WITHOUT_REQUEST), self._code: code}

    def _diff(self, values: Updates) -> Iterator[Updates]:
        shared, draft, adapt = self._shared, self._shared.draft(values), values[self._adapt]
        other = values[self._other].strip() or draft.model
        shared.settings.require_allowed(other)

        def work() -> str:
            template, vocabulary = shared.text_parts(draft)
            return payload(
                diff(draft.request, template, other, model=vocabulary, adapt=adapt), title="Diff"
            )

        content = yield from while_loading(
            work, values[shared.session].begin("report"), self.status, other
        )
        code = shared.python(
            draft, f"wb.diff(request, template, {other!r}, model=model, adapt={adapt})"
        )
        yield {**self.result.show(content, draft, "Diff", settings=values), self._code: code}


def _as_typed(source: str) -> str:
    """A textarea has one kind of line end."""
    return source.replace("\r\n", "\n")
