"""The recorded requests: files in the user's data folder, with one index.

An exchange is first written as `capture-N.json`. Its analysis replaces that with `trace-N.json`,
which is the entry's name from the start. An empty `trace-N.pin` beside it pins it.
"""

import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
from platformdirs import user_data_path

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.core.write import write_atomically
from workbench.server.analysis import analyse, damaged, unanalysed
from workbench.server.entry import (
    Entry,
    read_summary,
    response_key,
    trace_entry,
    trace_summary,
    with_whole_characters,
)
from workbench.server.index import Entries, EntryFilter, Index, IndexRow, State
from workbench.tracing.trace import Trace

FOLDER_VARIABLE = "WORKBENCH_DATA_DIR"
_PAGE_ENTRIES = 100
_SEARCHED_WORDS = 20
_MOST_ATTEMPTS = 3
_STALE_DRAFT_SECONDS = 600
_POLL_SECONDS = 0.05
_RECORDED_NAME = re.compile(r"trace-\d+\.json")
_GONE = "That request is no longer in the history."
_EVERY_ENTRY = EntryFilter()

Analyse = Callable[[bytes, bytes | None], Entry]
"""A function from a capture's file, and the previous entry's, to the entry that replaces it."""


@dataclass(frozen=True, kw_only=True)
class HistoryPage:
    """Some summaries, the newest first, of `total` that match."""

    entries: list[Json]
    offset: int
    total: int
    evicted: int
    """How many entries the size cap has deleted."""
    evicted_time: float | None


def data_folder() -> Path:
    """Where the app keeps the history and the workspaces."""
    return Path(os.environ.get(FOLDER_VARIABLE) or user_data_path("chat-workbench"))


def _analyse_here(captured: bytes, previous: bytes | None) -> Entry:
    return analyse(captured, previous, (), None)


class History:
    """The recorded requests of every app on one data folder. Its methods wait for the disk."""

    def __init__(
        self,
        folder: Path | None = None,
        cap_bytes: int | None = None,
        analyse: Analyse = _analyse_here,
    ) -> None:
        self.folder = folder or data_folder() / "history"
        self.cap_bytes = limits.HISTORY_BYTES if cap_bytes is None else cap_bytes
        self.owner = _process_name(psutil.Process())
        """What the index calls this process."""
        self._analyse = analyse
        self._index = Index(self.folder, self._follow_folder)
        self._naming = threading.Lock()
        self._last_ns = 0
        self._abandonments = 0
        self._has_warned_of_cap = False

    @property
    def latest(self) -> str:
        """The newest entry's name, or "" if there is none."""
        entries = self.page(count=1).entries
        return entries[0]["name"] if entries else ""

    @property
    def revision(self) -> int:
        """A number that changes whenever the list may have."""
        return self._index.transact(lambda entries: entries.totals()[0])

    def entries(self) -> list[Json]:
        """The latest summaries, each with its `name`, the newest first."""
        return self.page().entries

    def page(
        self,
        search: str = "",
        offset: int = 0,
        count: int = _PAGE_ENTRIES,
        *,
        wanted: EntryFilter = _EVERY_ENTRY,
        anchor_time: float | None = None,
    ) -> HistoryPage:
        """The entries with every word of `search` in their model, text, codes or severities.

        With an `anchor_time`, `offset` counts from the entry of that time, so that a page stays as
        it is while new entries arrive.
        """
        words = search.split()[:_SEARCHED_WORDS]
        self.refresh()
        while words and self.read_next():
            pass

        def read(entries: Entries) -> HistoryPage:
            start = offset
            if anchor_time is not None:
                start = max(0, offset + entries.count_after(words, wanted, anchor_time))
            found, total = entries.page(words, wanted, start, count)
            _, evicted, evicted_time = entries.totals()
            return HistoryPage(
                entries=[with_whole_characters(summary) for summary in found],
                offset=start,
                total=total,
                evicted=evicted,
                evicted_time=evicted_time,
            )

        return self._index.transact(read)

    def open(self, name: str) -> Trace:
        """An entry's trace. One that is still waiting is analysed now."""
        self.refresh()
        if not self._await_analysis(name):
            raise WorkbenchError(_GONE)
        return Trace.load(self.folder / name)

    def open_response(self, response_id: str) -> Trace | None:
        """The trace of the Messages or Responses request whose answer has this id, if any."""
        self.refresh()
        key = response_key(response_id)
        name = self._index.transact(lambda entries: entries.answered_with(key, math.inf))
        if name is None or not self._await_analysis(name):
            return None
        return Trace.load(self.folder / name)

    def link_into(self, folder: Path, names: Iterable[str]) -> Path:
        """Give a folder on the same disk a link to each entry as it is now, and return it."""
        for name in names:
            # In this order, because a capture is removed only when its trace is there.
            for path in (self._capture_path(name), self.folder / name):
                with suppress(FileNotFoundError):
                    (folder / name).hardlink_to(path)
                    break
        return folder

    def pin(self, name: str, is_pinned: bool = True) -> None:
        """Keep an entry whatever the cap, or let the cap evict it again."""

        def mark(entries: Entries) -> None:
            self._follow_folder(entries)
            if entries.state_of(name) is None:
                raise WorkbenchError(_GONE)
            if is_pinned:
                self._pin_path(name).touch()
            else:
                self._pin_path(name).unlink(missing_ok=True)
            entries.keep(name, self._is_kept(name))

        self._index.transact(mark)

    def delete(self, name: str) -> None:
        """Remove an entry and its files, whether or not it is pinned."""

        def remove(entries: Entries) -> None:
            if entries.state_of(name) is None:
                return
            entries.remove(name)
            for path in (self.folder / name, self._capture_path(name), self._pin_path(name)):
                path.unlink(missing_ok=True)

        self._index.transact(remove)

    def summary(self, name: str, visitor: str | None = None) -> Json:
        """An entry's summary. To a `visitor`, another visitor's run is not there."""
        self.refresh()
        summary = self._index.transact(lambda entries: entries.summary_of(name))
        if summary is None or visitor not in (None, summary.get("visitor", visitor)):
            raise WorkbenchError(_GONE)
        return summary

    def new_name(self) -> tuple[str, float]:
        """A name for an entry that begins now, and the time."""
        with self._naming:
            self._last_ns = max(time.time_ns(), self._last_ns + 1000)
            return f"trace-{self._last_ns}.json", self._last_ns / 1e9

    def add(self, trace: Trace, visitor: str | None = None) -> None:
        """Record a trace, which a `visitor` may have run in the app.

        This never raises: a full disk must not fail a request.
        """
        name, now = self.new_name()
        summary: Json = {"time": now}
        if visitor is not None:
            summary["visitor"] = visitor
        try:
            self.store(name, "analysed", trace_entry(trace, summary))
        except WorkbenchError as error:
            logging.getLogger(__name__).warning("A request was not recorded: %s", error)

    def store(self, name: str, state: State, entry: Entry) -> None:
        """Write an entry in place of what it was, and evict what no longer fits."""
        self._write(name, state, entry)
        self._index.transact(lambda entries: self._list(entries, name, state, entry))

    def refresh(self) -> None:
        """Notice files that others added or removed, and work that a dead app left."""
        self._index.transact(self._follow_folder)

    def analyse_next(self) -> bool:
        """Analyse the oldest entry that waits. False if there is none."""
        name = self._index.transact(Entries.oldest_waiting)
        if name is None:
            return False
        self._analyse_entry(name)
        return True

    def abandon_analyses(self) -> None:
        """Discard the analyses under way. When the app stops, its workers may be killed first."""
        self._abandonments += 1

    def release(self, name: str) -> None:
        """Let an entry be analysed as it stands, unless it has been."""
        self._index.transact(lambda entries: entries.release(name))

    def read_next(self) -> bool:
        """Make one more entry searchable that was listed by its summary. False if all are."""
        name = self._index.transact(Entries.unsearchable)
        if name is None:
            return False
        summary = read_summary(self.folder / name)
        searched = ""
        if summary is not None:
            with suppress(WorkbenchError):  # A damaged file says so when it is opened.
                summary, searched = trace_summary(Trace.load(self.folder / name), summary)

        def update(entries: Entries) -> None:
            entries.remove(name)
            self._list_file(entries, name, summary, searched)

        self._index.transact(update)
        return True

    def _await_analysis(self, name: str) -> bool:
        """See to it that an entry has its trace. False if it is gone, or still being recorded."""
        while True:
            state = self._index.transact(lambda entries: entries.state_of(name))
            if state in (None, "open", "analysed"):
                return state == "analysed"
            if not self._analyse_entry(name):  # Another thread or app is at it.
                time.sleep(_POLL_SECONDS)
                self._index.transact(_release_orphans)

    def _analyse_entry(self, name: str) -> bool:
        """Analyse an entry, and return True, unless it is not waiting."""
        attempt = self._index.transact(lambda entries: entries.claim(name, self.owner))
        if attempt is None:
            return False
        abandonments = self._abandonments
        try:
            entry = self._analysed(name, attempt)
            if abandonments == self._abandonments:
                self._write(name, "analysed", entry)
                self._index.transact(lambda entries: self._replace_capture(entries, name, entry))
        finally:
            self.release(name)
        return True

    def _analysed(self, name: str, attempt: int) -> Entry:
        path = self._capture_path(name)
        summary = read_summary(path) or {"time": time.time()}
        captured = _bytes_of(path) or b""
        try:
            if attempt > _MOST_ATTEMPTS:
                failure = f"{_MOST_ATTEMPTS} analyses of it were begun, and none was finished."
                return unanalysed(captured, failure)
            for earlier in self._index.transact(lambda entries: entries.waiting_before(summary)):
                self._await_analysis(earlier)
            previous = self._index.transact(lambda entries: entries.previous(summary))
            return self._analyse(captured, self._bytes_of_entry(previous))
        except WorkbenchError as error:
            return damaged(captured, summary, error)

    def _bytes_of_entry(self, name: str | None) -> bytes | None:
        if name is None:
            return None
        # In this order, because a capture is removed only when its trace is there.
        return _bytes_of(self._capture_path(name)) or _bytes_of(self.folder / name)

    def _write(self, name: str, state: State, entry: Entry) -> None:
        with suppress(OSError):  # Writing reports it.
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        path = self.folder / name if state == "analysed" else self._capture_path(name)
        write_atomically(path, entry.data)

    def _replace_capture(self, entries: Entries, name: str, entry: Entry) -> None:
        if entries.state_of(name) is None:  # It was evicted meanwhile.
            (self.folder / name).unlink(missing_ok=True)
        else:
            self._list(entries, name, "analysed", entry)

    def _list(self, entries: Entries, name: str, state: State, entry: Entry) -> None:
        if state == "analysed":
            self._capture_path(name).unlink(missing_ok=True)
        elif entries.state_of(name) in ("analysing", "analysed"):
            return  # The file was seen in the folder, and taken up at once.
        row = IndexRow(
            name=name,
            state=state,
            size_bytes=len(entry.data),
            is_kept=self._is_kept(name),
            summary=entry.summary,
            searched=entry.searched,
        )
        entries.put(row)
        if state != "open":
            self._evict(entries)

    def _evict(self, entries: Entries) -> None:
        for name in entries.past_cap(self.cap_bytes):
            path = self.folder / name
            if self._is_kept(name):
                entries.keep(name, True)
                continue
            entries.remove(name)
            if path.exists() and read_summary(path) is None:
                continue  # A user has saved a file of their own under its name.
            path.unlink(missing_ok=True)
            self._capture_path(name).unlink(missing_ok=True)
            entries.count_eviction(time.time())
            self._warn_of_cap()

    def _warn_of_cap(self) -> None:
        if not self._has_warned_of_cap:
            self._has_warned_of_cap = True
            logging.getLogger(__name__).warning(
                "The history is at its cap of %d MB, so the oldest recorded requests are evicted. "
                "Pin those that you want to keep.",
                self.cap_bytes // limits.MB,
            )

    def _follow_folder(self, entries: Entries) -> None:
        """Make the index agree with the files."""
        traces = set()
        captures = set()
        for filename in os.listdir(self.folder):  # noqa: PTH208 (several times as fast)
            if filename.endswith(".partial"):
                _remove_stale_draft(self.folder / filename)
            elif filename.startswith("trace-") and filename.endswith(".json"):
                traces.add(filename)
            elif filename.startswith("capture-") and filename.endswith(".json"):
                captures.add(filename.replace("capture-", "trace-", 1))
        states = entries.states()
        for name in states.keys() - traces - captures:
            entries.remove(name)
        for name in traces:
            if states.get(name) != "analysed":
                self._list_file(entries, name, read_summary(self.folder / name))
        for name in captures - states.keys() - traces:
            self._list_capture(entries, name)
        _release_orphans(entries)

    def _list_file(
        self, entries: Entries, name: str, summary: Json | None, searched: str | None = None
    ) -> None:
        if summary is not None:
            self._put(entries, name, "analysed", summary, searched)
            self._capture_path(name).unlink(missing_ok=True)

    def _list_capture(self, entries: Entries, name: str) -> None:
        summary = read_summary(self._capture_path(name))
        if summary is not None and _RECORDED_NAME.fullmatch(name):
            self._put(entries, name, "open" if "owner" in summary else "waiting", summary, None)

    def _put(
        self, entries: Entries, name: str, state: State, summary: Json, searched: str | None
    ) -> None:
        path = self.folder / name if state == "analysed" else self._capture_path(name)
        with suppress(FileNotFoundError):
            row = IndexRow(
                name=name,
                state=state,
                size_bytes=path.stat().st_size,
                is_kept=self._is_kept(name),
                summary=summary,
                searched=searched,
            )
            entries.put(row)

    def _is_kept(self, name: str) -> bool:
        """Whether an entry is pinned, or has a name that only a user can have given it."""
        return not _RECORDED_NAME.fullmatch(name) or self._pin_path(name).exists()

    def _capture_path(self, name: str) -> Path:
        return self.folder / name.replace("trace-", "capture-", 1)

    def _pin_path(self, name: str) -> Path:
        return (self.folder / name).with_suffix(".pin")


def _bytes_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


def _remove_stale_draft(path: Path) -> None:
    """Remove what a kill in mid-write has left."""
    with suppress(OSError):
        is_stale = time.time() - path.stat().st_mtime > _STALE_DRAFT_SECONDS
        if is_stale and re.fullmatch(r"\.[0-9a-f]{32}\.partial", path.name):
            path.unlink()


def _release_orphans(entries: Entries) -> None:
    owned = entries.owned()
    dead = {owner for owner in {owner for _, owner in owned} if not _is_running(owner)}
    for name, owner in owned:
        if owner in dead:
            entries.release(name)


def _process_name(process: psutil.Process) -> str:
    """A process's id, and its start, which tells it from a later one with that id."""
    return f"{process.pid}:{process.create_time()}"


def _is_running(owner: str) -> bool:
    try:
        process = psutil.Process(int(owner.partition(":")[0]))
        return _process_name(process) == owner and process.status() != psutil.STATUS_ZOMBIE
    except (psutil.Error, ValueError):
        return False
