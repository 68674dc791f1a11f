"""Mending the template in the app: a fix is proposed in the Template tab, and then accepted."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.isolation import Budget
from workbench.protocol.read import RequestLike, as_request
from workbench.templates.repair.fix import Fix, fix
from workbench.ui.controls import button
from workbench.ui.draft import Draft, TemplateChoice
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.mount import slot
from workbench.ui.results import RequestedResult
from workbench.ui.scripts import call
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption

_FIX_ALL = "Fix all"
_LAY_OUT = "Lay out"
_BUDGET = Budget(limits.FIX_WORK_SECONDS, "The fix")


class FixPanel:
    """The toolbar's buttons, and what the Fix button of a finding in any tab does."""

    def __init__(self, panel: DraftPanel, tab: Tab) -> None:
        self._panel = panel
        self._frame = panel.frame
        self._tab = tab
        with tab.toolbar:
            self._fix_button = button(_FIX_ALL)
            self._lay_out_button = button(_LAY_OUT)
        self._wanted_code = slot("fix")  # A finding's button sends its code here.

    def wire(self, report: RequestedResult) -> None:
        """Show fixes in `report`."""
        self._report = report
        tab = self._tab
        shown = [report.field, self._frame.open_tab]
        tab.on([self._fix_button.click], self._fix_all, shown)
        tab.on([self._lay_out_button.click], self._lay_out, shown)
        tab.on([self._wanted_code.input], self._fix_one, shown, more_inputs=[self._wanted_code])
        replaced = self._frame.replacing(self._panel.template_field, report.field)
        tab.on([report.view.input], self._accept, replaced)

    def _fix_all(self, action: Action) -> Iterator[Updates]:
        yield from self._propose(action, "Fix of all that needs no asking", _FIX_ALL)

    def _lay_out(self, action: Action) -> Iterator[Updates]:
        yield from self._propose(action, "Layout, one tag to a line", _LAY_OUT, is_pretty=True)

    def _fix_one(self, action: Action) -> Iterator[Updates]:
        code = str(action[self._wanted_code])
        yield {self._frame.open_tab: self._tab.name}
        yield from self._propose(action, f"Fix of {code}", "its Fix again", only=[code])

    def _propose(
        self,
        action: Action,
        title: str,
        label: str,
        *,
        only: list[str] | None = None,
        is_pretty: bool = False,
    ) -> Iterator[Updates]:
        panel = self._panel
        draft = panel.draft(action)
        yield action.begin()
        template = yield from panel.load_template(action, draft)
        requests = _own_requests(draft)
        mend = partial(fix, requests=requests, pretty=is_pretty)

        def work() -> Fix:
            workers = panel.services.workers
            return workers.run(mend, template, only, budget=_BUDGET, cancel=action.task.cancel)

        result = yield from action.wait_for(work, lambda: notice("Mending and proving…"))
        arguments = ["template", "requests=[request]"] if requests else ["template"]
        line = call("wb.fix", *arguments, only=only, pretty=is_pretty or None)
        caption = Caption(
            title=title,
            script=panel.script(draft, line, with_request=bool(requests)),
            button=label,
            made_from=self._report.made_from(action, [*panel.model_fields, panel.template_field]),
        )
        yield self._report.show(action, result, caption)

    def _accept(self, action: Action) -> Updates:
        """Put the mended template in the editor. Undo brings back the old one, and the diff."""
        shown = self._report.shown(action)
        if action.event.action != "accept" or shown is None or not isinstance(shown.record, Fix):
            return {}
        if self._report.changes(action, shown.caption):
            raise WorkbenchError(
                "The template has changed since this fix was made, and accepting it would undo "
                f"that. Press {shown.caption.button}."
            )
        draft = self._panel.draft(action)
        choice = draft.template_choice or TemplateChoice(name="your template", sources={})
        mended = replace(choice, sources=shown.record.sources, is_edited=True, is_example=False)
        changes = {self._panel.template_field: mended.to_json(), self._report.field: ""}
        return self._frame.replace(action, changes)


def _own_requests(draft: Draft) -> list[RequestLike]:
    """The request on screen, for the proof. One that can't be read does not hold a fix up."""
    with suppress(WorkbenchError):
        return [as_request(draft.request, draft.protocol)]
    return []
