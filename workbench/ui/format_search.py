"""Finding the format of the template in use, which the Template and Parser tabs both offer."""

from collections.abc import Generator
from typing import cast

from workbench.parsing.formats.find import FoundFormat
from workbench.server import actions
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.results import RequestedResult
from workbench.ui.workspace import Caption

FIND_FORMAT = "Find the format"
FOUND_TITLE = "The template's format"


def search_format(
    action: Action, panel: DraftPanel, report: RequestedResult
) -> Generator[Updates, None, tuple[FoundFormat, Updates]]:
    """The format of the draft's template, and the updates that show it in `report`."""
    draft = panel.draft(action)
    yield action.begin()
    template = yield from panel.load_template(action, draft)

    def work() -> FoundFormat:
        return cast(FoundFormat, panel.run(action, "The template", actions.format_of, template))

    found = yield from action.wait_for(work, lambda: notice("Finding the format…"))
    caption = Caption(
        title=FOUND_TITLE,
        script=panel.script(
            draft, "wb.find_format(template, response_template=True)", with_request=False
        ),
        button=f'"{FIND_FORMAT}"',
        made_from=report.made_from(action, [*panel.model_fields, panel.template_field]),
    )
    return found, report.show(action, found, caption)
