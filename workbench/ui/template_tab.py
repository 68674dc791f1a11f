"""The Template tab: edit a template beside its output, lint it, and see what the edits change."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.record import Record
from workbench.server.wording import page_findings
from workbench.templates.repair.catalogue import mendable_codes
from workbench.templates.template import Template
from workbench.tracing.diff import diff
from workbench.tracing.lint import lint_beside, lint_report
from workbench.tracing.run import Prepared
from workbench.ui.controls import button, pane, upload_button
from workbench.ui.draft import Draft, TemplateChoice
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.fix_panel import FixPanel
from workbench.ui.format_search import FIND_FORMAT, search_format
from workbench.ui.mount import slot
from workbench.ui.results import LiveResult, RequestedResult
from workbench.ui.scripts import call
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption
from workbench.views.payloads import custom_payload, shown_request, view_data


class TemplateTab:
    """The template editor with its live output, and below it the result of a button."""

    def __init__(self, panel: DraftPanel) -> None:
        self._panel = panel
        self._frame = panel.frame
        self.tab = Tab(self._frame, "Template", "Lint", "request", "template", "protocol", "adapt")
        self._fixes = FixPanel(panel, self.tab)
        with self.tab.toolbar:
            self._diff_button = button("Diff")
            self._find_button = button(FIND_FORMAT)
            self._upload = upload_button("Open a template", None, "far")
            self._reset_button = button("Use the model's")
        # The browser makes the template's field from what is typed, and from this.
        self._edited = slot("template-base")
        with self.tab.body():
            with pane("main"):
                self._live = LiveResult("template-view")
            with pane("bottom"):
                self.report = RequestedResult(
                    self.tab, "template-report", follower_id="template-view", offers_fixes=True
                )

    def wire(self) -> None:
        tab = self.tab
        fields = self._panel.fields
        self.report.wire(fields)
        self._fixes.wire(self.report)
        tab.follow(
            fields,
            self._show,
            [*self._live.outputs, self.report.banner, self._edited, tab.code],
            more_inputs=[self.report.field],
            on_error=self._live.on_error,
        )
        replaced = self._frame.replacing(self._panel.template_field)
        tab.on([self._reset_button.click], self._reset, replaced)
        tab.on([self._upload.upload], self._open, replaced, more_inputs=[self._upload])
        tab.on([tab.primary_button.click], self._lint, [self.report.field])
        tab.on([self._diff_button.click], self._diff, [self.report.field])
        tab.on([self._find_button.click], self._find_format, [self.report.field])

    def _show(self, action: Action) -> Iterator[Updates]:
        """Show the draft's template and what it makes of the request."""
        draft = self._panel.draft(action)
        action.begin_unseen()
        template = yield from self._panel.load_template(action, draft)
        prepared = self._panel.inspect(draft)
        name = _name_in_use(template, prepared)
        # The editor takes `source` only with a new revision. The answer to typing has the same
        # one, so that it can't undo what has been typed since.
        content = custom_payload(
            "Editing",
            _editing_data(prepared),
            source=template.sources[name],
            revision=f"{self.tab.template_revision(action)} {name}",
            notice=_editing_notice(draft, template, name),
            fixable=mendable_codes(),
        )
        options = {"adapt": draft.adapt_option, "protocol": draft.protocol}
        yield {
            **self._live.show(content),
            **self.report.check(action),
            self._edited: json.dumps({"name": name, "own": self._own_sources(draft)}),
            self.tab.code: self._panel.script(
                draft, call("wb.render", "request", "template", **options)
            ),
        }

    def _own_sources(self, draft: Draft) -> dict[str, str]:
        try:
            return self._panel.template(replace(draft, template_choice=None)).sources
        except WorkbenchError:  # A base model has none.
            return {}

    def _reset(self, action: Action) -> Updates:
        return self._frame.replace(action, {self._panel.template_field: ""})

    def _open(self, action: Action) -> Updates:
        path = Path(action[self._upload])
        choice = TemplateChoice.of(Template.load(path), path.name)
        return self._frame.replace(action, {self._panel.template_field: choice.to_json()})

    def _lint(self, action: Action) -> Iterator[Updates]:
        panel = self._panel
        draft = panel.draft(action)
        yield action.begin()
        url = draft.server and panel.server_url(draft.server)
        template = draft.template
        if draft.model or not url:  # A server without a reference has its own template linted.
            template = yield from panel.load_template(action, draft)

        def work() -> Record:
            if url and template is not None:
                return panel.run(action, "The template", lint_beside, template, url)
            return panel.run(action, "The template", lint_report, template, url)

        lint = yield from action.wait_for(work, lambda: notice("Linting…"))
        line = call("wb.lint", "template", url=draft.server)
        caption = Caption(
            title="Lint, on built-in conversations",
            script=panel.script(draft, line, with_request=False),
            button="Lint",
            made_from=self.report.made_from(action, [*panel.model_fields, panel.template_field]),
        )
        yield self.report.show(action, lint, caption)

    def _find_format(self, action: Action) -> Iterator[Updates]:
        _, shown = yield from search_format(action, self._panel, self.report)
        yield shown

    def _diff(self, action: Action) -> Iterator[Updates]:
        """Compare the template in use with the model's own. The Diff tab compares any two."""
        panel = self._panel
        draft = panel.draft(action)
        options = {"adapt": draft.adapt_option, "protocol": draft.protocol}
        yield action.begin()
        template = yield from panel.load_template(action, draft)

        def work() -> Record:
            return panel.run(
                action,
                "The diff",
                diff,
                draft.request,
                template,
                draft.model,
                model=panel.tokenizer(draft.model),
                trust_remote_code=panel.settings.trusts(draft.model),
                adapt=draft.adapt,
                protocol=draft.protocol,
            )

        difference = yield from action.wait_for(work, lambda: notice("Comparing…"))
        line = call("wb.diff", "request", "template", "model", **options)
        caption = Caption(
            title="Diff against the model's own",
            script=panel.script(draft, line),
            button="Diff",
            made_from=self.report.made_from(action, panel.fields),
        )
        yield self.report.show(action, difference, caption)


def _name_in_use(template: Template, prepared: Prepared) -> str:
    """Of a model's several named templates, the request chooses one."""
    names = ["default", *template.sources]
    if prepared.request.tools:
        names.insert(0, "tool_use")
    names = [name for name in names if name in template.sources]
    if prepared.prompt is not None:
        source = prepared.prompt.template_source
        names = [name for name in names if template.sources[name] == source] or names
    return names[0]


def _editing_notice(draft: Draft, template: Template, name: str) -> str | None:
    if len(template.sources) == 1:
        return draft.template_notice
    chosen = f'Of its {len(template.sources)} named templates, this request uses "{name}".'
    return f"{draft.template_notice or template.name + '.'} {chosen}"


def _editing_data(prepared: Prepared) -> dict[str, object]:
    """The data of the Editing view."""
    trace = prepared.to_trace()
    return {
        "request": shown_request(trace),
        "findings": page_findings(trace.findings),
        "prompt": view_data(trace.prompt),
        "tokens": view_data(trace.tokens),
    }
