"""The Doctor tab: probe the server in the Model box, against its reference if there is one."""

from collections.abc import Iterator

from workbench.core.errors import WorkbenchError
from workbench.core.secrets import blank_url
from workbench.probing.doctor import DEFAULT_BUDGET, doctor
from workbench.probing.report import Checkup
from workbench.ui.controls import number_box, pane, text_box, toolbar
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.results import RequestedResult
from workbench.ui.scripts import call, script
from workbench.ui.tab import Tab
from workbench.ui.workspace import Caption

_HOW = "Type a server's base URL, such as http://127.0.0.1:8000/v1, in the Model box"
_EMPTY = f"{_HOW}, and its model in the Reference box. Examine tells whether it is set up rightly."


class DoctorTab:
    """The server's form, and the last report."""

    def __init__(self, panel: DraftPanel) -> None:
        self._panel = panel
        field = panel.frame.field
        self.tab = Tab(panel.frame, "Doctor", "Examine")
        with self.tab.body():
            with toolbar():
                self._name = field("doctor_name", text_box("Served name", "the first it lists"))
                self._only = field("doctor_only", text_box("Only", "all; or calls prefix-cache"))
                self._budget = field("doctor_budget", number_box("Token budget", DEFAULT_BUDGET))
            with pane("main"):
                self._result = RequestedResult(self.tab, "doctor-view", hint=_EMPTY)
        self._fields = [*panel.model_fields, self._name, self._only, self._budget]

    def wire(self) -> None:
        tab = self.tab
        result = self._result
        result.wire(self._fields)
        tab.follow(self._fields, result.check, [result.banner], more_inputs=[result.field])
        tab.on([tab.primary_button.click], self._run, [result.field])

    def _run(self, action: Action) -> Iterator[Updates]:
        panel = self._panel
        draft = panel.draft(action)
        if draft.server is None:
            raise WorkbenchError(f"The doctor examines a server. {_HOW}.")
        url = panel.server_url(draft.server)
        connection = panel.settings.connection
        model = draft.model or None
        served_name = action[self._name].strip() or None
        only = action[self._only].split() or None
        budget = action[self._budget]
        if budget is None:
            budget = DEFAULT_BUDGET
        yield action.begin()
        status = "Asking the server what it is…"

        def count_probes(done: int, total: int) -> None:
            nonlocal status
            status = f"{done} of {total} probes done"

        def work() -> Checkup:
            return doctor(
                url,
                panel.services.assets(model) if model else None,
                served_name=served_name,
                only=only,
                budget=budget,
                progress=count_probes,
                cancel=action.task.cancel,
                headers=connection.headers,
                ca_file=connection.ca_file,
                timeout=connection.timeout,
            )

        record = yield from action.wait_for(work, lambda: notice(status))
        options = {"model": model, "served_name": served_name, "only": only, "budget": budget}
        caption = Caption(
            script=script(call("wb.doctor", repr(blank_url(url)), **options)),
            button="Examine",
            made_from=self._result.made_from(action, self._fields),
        )
        yield self._result.show(action, record, caption)
