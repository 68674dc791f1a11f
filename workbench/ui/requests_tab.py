"""The Requests tab: the history of the app's runs, and of what clients have sent."""

import json
import sys
import time
from dataclasses import asdict, replace

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.server.index import EntryFilter
from workbench.server.wording import in_page_words
from workbench.tracing.trace import Trace
from workbench.ui.controls import button, drop_down, pane, row, stored_file, text_box, toolbar
from workbench.ui.draft import Draft
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.log_panel import LogPanel
from workbench.ui.mount import slot, view
from workbench.ui.run_comparison import comparison_payload
from workbench.ui.scripts import script
from workbench.ui.tab import Tab
from workbench.ui.trace_tab import TraceTab, trace_page
from workbench.views.payloads import custom_payload, payload

_CLIENT_SCRIPT = """from openai import OpenAI

client = OpenAI(base_url={url!r}, api_key={key!r})
messages = [{{"role": "user", "content": "Hello"}}]
client.chat.completions.create(model={model!r}, messages=messages)"""
_CHOOSE_FIRST = "Click a request in the list first."
_SEARCH_HINT = "Search by model, route, text, finding code or severity"
_PAGE_ENTRIES = 50
_ANY = "any"
_SEVERITIES = [
    ("Any findings", _ANY),
    ("With errors", "error"),
    ("With warnings", "warning"),
    ("With neither", "none"),
]
_SENDERS = [("Any sender", _ANY), ("Run in the app", "app"), ("Sent by clients", "clients")]
_PERIODS = [
    ("Any time", _ANY),
    ("The last hour", "hour"),
    ("The last day", "day"),
    ("The last week", "week"),
    ("Pinned", "pinned"),
]
_PERIOD_SECONDS = {"hour": 3600, "day": 86_400, "week": 604_800}


class RequestsTab:
    """The history's list, and the trace that was clicked in it, or the two that are compared."""

    def __init__(self, panel: DraftPanel, trace_tab: TraceTab) -> None:
        self._panel = panel
        self._trace_tab = trace_tab
        self._frame = panel.frame
        self._history = panel.services.history
        self.tab = Tab(self._frame, "Requests", "Put this request in the editor", "template")
        with self.tab.toolbar:
            self._save_button = button("Save", "far")
            self._export_button = button("Export HTML")
        # The name of the open entry, or the two that are compared, with a space between them.
        self._opened = self._frame.field("recorded", slot("recorded"), is_local=True)
        self.choice = self._frame.screen_slot("recorded-choice", "0")
        self._place = self._frame.screen_slot("list-place")  # The search, and a page of it.
        self._listed = slot("listed")  # What the list that is on screen was made from.
        with self.tab.body():
            self._build_filters()
            self.log = LogPanel(self.tab, panel, self._listed_names)
            self.log.build_view()
            self._build_views()

    def _build_filters(self) -> None:
        field = self._frame.field
        with toolbar():
            search = text_box("Search requests", _SEARCH_HINT, is_labelled=False)
            self._search = field("search", search)
            self._severity = field("search_severity", drop_down("Severity", _SEVERITIES, _ANY))
            self._sender = field("search_sender", drop_down("Sender", _SENDERS, _ANY))
            self._period = field("search_period", drop_down("Period", _PERIODS, _ANY))
        self._filters = [self._search, self._severity, self._sender, self._period]

    def _build_views(self) -> None:
        opens = {"open": "recorded", "close": "recorded", "choice": "recorded-choice"}
        with row("panes"):
            with pane("left", "list-pane"):
                self._list = view("requests-list", fills=True, slots=opens)
            with pane("main"):
                self._view = view("requests-view", fills=True, slots=opens)

    def wire(self) -> None:
        tab = self.tab
        visitor = self._frame.visitor_slot
        listed = [self._list, self._listed]
        tab.follow(
            [*self._filters, self._opened, *self.log.fields, self.log.result.field],
            self._refresh,
            [*listed, tab.code, self.log.result.banner],
            more_inputs=[self._place, self._listed, visitor],
            polls=True,
        )
        self.log.wire(self._opened)
        tab.on_change(
            self._opened, self._draw, [visitor], [self._view], {self._view: ""}, clears_status=True
        )
        tab.on([self._list.input], self._act, [*listed, self._place, self._opened])
        tab.on([tab.primary_button.click], self._take, self._trace_tab.replaced)
        tab.share(self._save_button, self._require_open, stored_file)
        tab.share(self._export_button, self._require_open, trace_page)

    def open_trace(self, action: Action) -> Trace | None:
        """The trace on screen, if one is open."""
        names = action[self._opened].split()
        if len(names) != 1:
            return None
        self._summary(action, names[0])
        return self._history.open(names[0])

    def _require_open(self, action: Action) -> Trace:
        trace = self.open_trace(action)
        if trace is None:
            raise WorkbenchError(_CHOOSE_FIRST)
        return trace

    def _visitor(self, action: Action) -> str | None:
        """Who is kept from the others' runs. An app that is not shared has only its operator."""
        return self._frame.visitor(action) if self._panel.settings.is_shared else None

    def _summary(self, action: Action, name: str) -> Json:
        """An entry's summary. This raises unless the visitor may see the entry."""
        return self._history.summary(name, self._visitor(action))

    def _wanted(self, action: Action) -> EntryFilter:
        severity = action[self._severity]
        period = action[self._period]
        since_time = None
        if period in _PERIOD_SECONDS:
            since_time = time.time() - _PERIOD_SECONDS[period]
        return EntryFilter(
            severity=None if severity == _ANY else severity,
            is_from_app={"app": True, "clients": False}.get(action[self._sender]),
            is_kept=period == "pinned" or None,
            since_time=since_time,
            visitor=self._visitor(action),
        )

    def _listed_names(self, action: Action) -> list[str]:
        """Every entry that matches the search and the filters."""
        search = action[self._search] or ""
        page = self._history.page(search, 0, sys.maxsize, wanted=self._wanted(action))
        return [entry["name"] for entry in page.entries]

    def _query(self, action: Action) -> list[str]:
        return [action[control] or "" for control in self._filters]

    def _state(self, action: Action) -> str:
        """A text that changes whenever the list may have."""
        shown = [self._query(action), action[self._place], action[self._opened]]
        result = self.log.result
        of_log = [action[result.field], result.made_from(action, self.log.fields)]
        return json.dumps([self._history.revision, *shown, *of_log])

    def _refresh(self, action: Action) -> Updates:
        try:
            if self._state(action) == action[self._listed]:
                return {}
            updates = self._page(action) | self.log.result.check(action)
            of_log = "" if action[self._opened] else self.log.shown_script(action)
            return updates | {self.tab.code: of_log or self._script(action)}
        except WorkbenchError as error:
            return {self._list: notice(str(error)), self._listed: ""}

    def _page(self, action: Action) -> Updates:
        state = self._state(action)
        search = action[self._search] or ""
        wanted = self._wanted(action)
        place = json.loads(action[self._place] or "{}")
        if place.get("query") != self._query(action):  # A new search begins at its newest.
            place = {}
        page = self._history.page(
            search,
            place.get("offset", 0),
            _PAGE_ENTRIES,
            wanted=wanted,
            anchor_time=place.get("time"),
        )
        if page.total and not page.entries:  # This page has been evicted or deleted.
            page = self._history.page(search, 0, _PAGE_ENTRIES, wanted=wanted)
        for entry in page.entries:
            entry["is_from_app"] = entry.pop("visitor", None) is not None
        data = asdict(page) | {
            "query": self._query(action),
            "is_narrowed": self._query(action) != ["", _ANY, _ANY, _ANY],
            "opened": action[self._opened].split(),
            "page_entries": _PAGE_ENTRIES,
            "cap_mb": self._history.cap_bytes // limits.MB,
        }
        return {self._list: custom_payload("History", data), self._listed: state}

    def _script(self, action: Action) -> str:
        """The code that opens what is on screen, or else that of a client."""
        settings = self._panel.settings
        names = action[self._opened].split()
        if not names:
            headers = action.request.headers
            url = f"{headers.get('origin') or 'http://' + headers['host']}/v1"
            key = "the app's key" if settings.is_shared else "unused"
            return _CLIENT_SCRIPT.format(url=url, key=key, model=settings.models[0])
        if settings.is_shared:  # A visitor has only the file that Save gives.
            return script("wb.Trace.load('trace.json')")
        return script(*(f"wb.Trace.load({str(self._history.folder / name)!r})" for name in names))

    def _act(self, action: Action) -> Updates:
        """Do what was clicked in the list."""
        kind = action.event.action
        value = action.event.value
        updates: Updates = {}
        if kind == "page":
            place = json.dumps({**value, "query": self._query(action)})
            action.values[self._place] = updates[self._place] = place
        elif kind == "delete":
            self._delete(action, value)
            if set(value) & set(action[self._opened].split()):
                action.values[self._opened] = updates[self._opened] = ""
        else:
            self._summary(action, value)
            self._history.pin(value, kind == "pin")
        return updates | self._page(action)

    def _delete(self, action: Action, names: list[str]) -> None:
        if self._panel.settings.is_shared:
            summaries = [self._summary(action, name) for name in names]
            if not all("visitor" in summary for summary in summaries):
                raise WorkbenchError(
                    "On a shared app you can delete only your own runs. Untick clients' requests."
                )
        for name in names:
            self._history.delete(name)

    def _draw(self, action: Action) -> Updates:
        names = action[self._opened].split()
        if not names:
            return {self._view: ""}
        runs = sorted((self._summary(action, name)["time"], name) for name in names)
        traces = [self._history.open(name) for _, name in runs]
        if len(traces) == 1:
            return {self._view: payload(in_page_words(traces[0]), title="The request's trace")}
        return {self._view: comparison_payload((traces[0], traces[1]), (runs[0][0], runs[1][0]))}

    def _take(self, action: Action) -> Updates:
        """Open the trace in the Trace tab, with its request as it was sent."""
        trace = self._require_open(action)
        if any(finding.code == "passed-on" for finding in trace.findings):
            raise WorkbenchError("This request was only passed on, so its body was not kept.")
        current = self._panel.draft(action)
        taken = Draft.of(trace, current.model)
        choice = current.template_choice
        is_from_client = "visitor" not in self._summary(action, action[self._opened])
        if is_from_client and choice is not None and not choice.is_example:
            # The user tries a client's request on the template that they are working on.
            taken = replace(taken, template_choice=choice)
        if trace.upstream and is_from_client:  # It is tried on the model that is on screen.
            taken = replace(taken, model=current.model, server=current.server)
        return self._trace_tab.bring(
            action, trace, taken, "From the history.", self._script(action)
        )
