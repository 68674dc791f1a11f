"""The SQLite index of the history, which every app on one data folder shares.

The files are the truth. The index holds nothing that matters which they can't give again, so it
is never synced to disk, and one that is damaged is thrown away.
"""

import json
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

from workbench.core.errors import WorkbenchError
from workbench.core.values import Json

SCHEMA_VERSION = 1

State = Literal["open", "waiting", "analysing", "analysed"]
"""An entry is "open" until its answer is recorded, and then waits to be analysed."""

Outcome = TypeVar("Outcome")

_LOCK_WAIT_S = 30
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_VISITOR = "json_extract(summary, '$.visitor')"
_FAULTS = (
    "ifnull(json_extract(summary, '$.findings.error'), json_extract(summary, '$.findings.warning'))"
)
_SCHEMA = (
    """CREATE TABLE entries (
        name TEXT PRIMARY KEY,
        time REAL NOT NULL,
        state TEXT NOT NULL,
        owner TEXT,                           -- The process that is recording or analysing it.
        attempts INTEGER NOT NULL DEFAULT 0,  -- Analyses that were begun.
        size_bytes INTEGER NOT NULL,
        is_kept INTEGER NOT NULL,             -- Pinned, or a copy that a user made.
        is_searchable INTEGER NOT NULL,
        conversation TEXT,
        message_count INTEGER,
        summary TEXT NOT NULL,
        searched TEXT NOT NULL
    )""",
    "CREATE INDEX by_time ON entries (time, name, state)",
    "CREATE INDEX by_state ON entries (state, is_searchable, time)",
    "CREATE INDEX by_size ON entries (is_kept, size_bytes)",
    "CREATE INDEX by_conversation ON entries (conversation)",
    "CREATE TABLE totals (revision INTEGER, evicted INTEGER, evicted_time REAL)",
    "INSERT INTO totals VALUES (random() / 2, 0, NULL)",  # A rebuilt index has a new revision.
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)


@dataclass(frozen=True, kw_only=True)
class IndexRow:
    """What the index is told of one entry. `searched` is None until its file has been read."""

    name: str
    state: State
    size_bytes: int
    is_kept: bool
    summary: Json
    searched: str | None = None


@dataclass(frozen=True, kw_only=True)
class EntryFilter:
    """Which entries to list. Each field that is set narrows the list."""

    severity: str | None = None
    """The entries have a finding of this severity. With "none", no error and no warning."""
    is_from_app: bool | None = None
    """Whether they were run in the app, and not sent by a client."""
    is_kept: bool | None = None
    since_time: float | None = None
    visitor: str | None = None
    """The list leaves out the runs that other visitors made in the app."""

    def conditions(self) -> dict[str, object]:
        """SQL conditions, each with the value of its one parameter."""
        conditions: dict[str, object] = {
            f"({_VISITOR} IS NOT NULL) = ?": self.is_from_app,
            "is_kept = ?": self.is_kept,
            "time >= ?": self.since_time,
            f"ifnull({_VISITOR} = ?, 1)": self.visitor,
        }
        if self.severity == "none":
            conditions[f"state = 'analysed' AND ({_FAULTS} IS NOT NULL) = ?"] = False
        else:
            conditions["json_extract(summary, '$.findings.' || ?) > 0"] = self.severity
        return {sql: value for sql, value in conditions.items() if value is not None}


class Entries:
    """The queries of one transaction."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._execute = connection.execute

    def put(self, row: IndexRow) -> None:
        """Add an entry, or replace it."""
        summary = row.summary
        turns = summary.get("turns") or [None]
        searched = [str(summary["model"]), row.searched or str(summary["text"])]
        searched += [str(summary[key]) for key in ("route", "protocol") if key in summary]
        searched += summary.get("codes", [])
        searched += summary["findings"]
        values = (
            row.name,
            summary["time"],
            row.state,
            summary.get("owner") if row.state == "open" else None,
            row.size_bytes,
            row.is_kept,
            row.searched is not None,
            turns[-1],
            summary.get("message_count"),
            json.dumps(summary),
            _folded("\n".join(searched)),
        )
        self._execute("REPLACE INTO entries VALUES (?, ?, ?, ?, 0, ?, ?, ?, ?, ?, ?, ?)", values)

    def remove(self, name: str) -> None:
        self._execute("DELETE FROM entries WHERE name = ?", [name])

    def keep(self, name: str, is_kept: bool) -> None:
        self._execute("UPDATE entries SET is_kept = ? WHERE name = ?", (is_kept, name))

    def states(self) -> dict[str, State]:
        return dict(self._execute("SELECT name, state FROM entries").fetchall())

    def state_of(self, name: str) -> State | None:
        row = self._execute("SELECT state FROM entries WHERE name = ?", [name]).fetchone()
        return row[0] if row else None

    def summary_of(self, name: str) -> Json | None:
        row = self._execute("SELECT summary FROM entries WHERE name = ?", [name]).fetchone()
        return json.loads(row[0]) if row else None

    def count_after(self, words: Sequence[str], wanted: EntryFilter, time: float) -> int:
        """How many of the entries that `page` lists are newer than this time."""
        condition, values = _condition(words, wanted)
        query = f"SELECT count(*) FROM entries WHERE {condition} AND time > ?"
        return int(self._execute(query, [*values, time]).fetchone()[0])

    def page(
        self, words: Sequence[str], wanted: EntryFilter, offset: int, count: int
    ) -> tuple[list[Json], int]:
        """Summaries of entries that have all the words, newest first, and how many there are."""
        condition, values = _condition(words, wanted)
        (total,) = self._execute(
            f"SELECT count(*) FROM entries WHERE {condition}", values
        ).fetchone()
        rows = self._execute(
            f"SELECT name, state, is_kept, summary FROM entries WHERE {condition} "
            "ORDER BY time DESC, name DESC LIMIT ? OFFSET ?",
            [*values, count, offset],
        )
        entries = []
        for name, state, is_kept, summary in rows:
            status = {"name": name, "is_analysed": state == "analysed", "is_kept": bool(is_kept)}
            entries.append(json.loads(summary) | status)
        return entries, total

    def oldest_waiting(self) -> str | None:
        return self._name("WHERE state = 'waiting' ORDER BY time")

    def unsearchable(self) -> str | None:
        """An entry of which only the summary has been read."""
        return self._name("WHERE state = 'analysed' AND is_searchable = 0")

    def previous(self, summary: Json) -> str | None:
        """The request that this one continues, or else its conversation's latest earlier one."""
        if "continues" in summary:
            return self.answered_with(summary["continues"], summary["time"])
        turns = summary.get("turns", [])
        marks = ", ".join("?" * len(turns))
        return self._name(
            f"WHERE conversation IN ({marks}) AND message_count < ? AND time < ? "
            "ORDER BY time DESC",
            [*turns, summary.get("message_count"), summary["time"]],
        )

    def answered_with(self, response_key: str, before_time: float) -> str | None:
        """The latest entry before a time whose answer is this response."""
        return self._name(
            "INDEXED BY by_time WHERE time < ? AND json_extract(summary, '$.response') = ? "
            "ORDER BY time DESC",
            [before_time, response_key],
        )

    def waiting_before(self, summary: Json) -> list[str]:
        """The responses that a request goes on from and that lack their traces, oldest first."""
        names = []
        while "continues" in summary:
            name = self.previous(summary)
            if name is None or self.state_of(name) == "analysed":
                break
            names.append(name)
            summary = self.summary_of(name) or {}
        return names[::-1]

    def claim(self, name: str, owner: str) -> int | None:
        """Take a waiting entry, and return which attempt this is. None if it is not waiting."""
        claimed = self._execute(
            "UPDATE entries SET state = 'analysing', owner = ?, attempts = attempts + 1 "
            "WHERE name = ? AND state = 'waiting'",
            (owner, name),
        )
        if not claimed.rowcount:
            return None
        row = self._execute("SELECT attempts FROM entries WHERE name = ?", [name]).fetchone()
        return int(row[0])

    def owned(self) -> list[tuple[str, str]]:
        """The entries that a process is recording or analysing, each with that process."""
        query = "SELECT name, owner FROM entries WHERE state IN ('open', 'analysing')"
        return self._execute(query).fetchall()

    def release(self, name: str) -> None:
        """Let an entry wait again."""
        self._execute(
            "UPDATE entries SET state = 'waiting', owner = NULL "
            "WHERE name = ? AND state != 'analysed'",
            [name],
        )

    def past_cap(self, cap_bytes: int) -> list[str]:
        """The oldest recorded entries, without which the others fit. The newest always stays."""
        total_query = "SELECT total(size_bytes) FROM entries WHERE is_kept = 0"
        (total_bytes,) = self._execute(total_query).fetchone()
        if total_bytes <= cap_bytes:
            return []
        rows = self._execute(
            "SELECT name, size_bytes FROM entries INDEXED BY by_time "
            "WHERE is_kept = 0 AND state != 'open' AND time < (SELECT max(time) FROM entries) "
            "ORDER BY time, name"
        )
        names = []
        for name, size_bytes in rows:
            if total_bytes <= cap_bytes:
                break
            names.append(name)
            total_bytes -= size_bytes
        rows.close()
        return names

    def count_eviction(self, now: float) -> None:
        self._execute("UPDATE totals SET evicted = evicted + 1, evicted_time = ?", [now])

    def totals(self) -> tuple[int, int, float | None]:
        """The revision, how many entries the cap has evicted, and when it last did."""
        revision, evicted, evicted_time = self._execute("SELECT * FROM totals").fetchone()
        return revision, evicted, evicted_time

    def _name(self, clauses: str, values: Sequence[object] = ()) -> str | None:
        row = self._execute(f"SELECT name FROM entries {clauses} LIMIT 1", values).fetchone()
        return row[0] if row else None


class Index:
    """The index's file. `fill` puts the folder's entries into a new one."""

    def __init__(self, folder: Path, fill: Callable[[Entries], None]) -> None:
        # With the version in its name, two releases on one folder don't undo each other's work.
        self.path = folder / f"index-v{SCHEMA_VERSION}.sqlite3"
        self._fill = fill
        self._lock = threading.Lock()  # Between threads, it is quicker than SQLite's polling.

    def transact(self, work: Callable[[Entries], Outcome]) -> Outcome:
        """Run `work` while no other app can. It runs again if the index had to be rebuilt."""
        with self._lock:
            try:
                try:
                    return self._transact(work)
                except (sqlite3.DatabaseError, ValueError) as error:
                    if not self._is_lost(error):
                        raise
                self.path.unlink(missing_ok=True)
                self.path.with_name(f"{self.path.name}-journal").unlink(missing_ok=True)
                return self._transact(work)
            except (sqlite3.Error, OSError) as error:
                message = f"The history in {self.path.parent} can't be used: {error}."
                raise WorkbenchError(f"{message} Check the folder and the disk.") from error

    def _is_lost(self, error: Exception) -> bool:
        """Whether the file is damaged or gone, rather than locked or on a full disk."""
        code = getattr(error, "sqlite_errorcode", None)
        if code is None:  # What was read could not be decoded.
            return True
        return code & 0xFF in _DAMAGE_CODES or code == sqlite3.SQLITE_READONLY_DBMOVED

    def _transact(self, work: Callable[[Entries], Outcome]) -> Outcome:
        self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A connection that stayed open would go on writing to a file that has been deleted.
        with closing(sqlite3.connect(self.path, _LOCK_WAIT_S, isolation_level=None)) as connection:
            connection.execute("PRAGMA synchronous = OFF")
            connection.execute("BEGIN IMMEDIATE")
            entries = Entries(connection)
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version != SCHEMA_VERSION:
                for statement in _SCHEMA:  # This fails on another schema, as on damage.
                    connection.execute(statement)
                self._fill(entries)
            outcome = work(entries)
            if connection.total_changes:
                connection.execute("UPDATE totals SET revision = revision + 1")
            connection.execute("COMMIT")
            return outcome


def _condition(words: Sequence[str], wanted: EntryFilter) -> tuple[str, list[object]]:
    """The SQL condition for a search, and the values of its parameters."""
    filters = wanted.conditions()
    conditions = ["state != 'open'", *filters, *["instr(searched, ?)"] * len(words)]
    return " AND ".join(conditions), [*filters.values(), *map(_folded, words)]


def _folded(text: str) -> str:
    """Text as it is compared: without case, and without half characters, which SQLite refuses."""
    return text.casefold().encode(errors="replace").decode()
