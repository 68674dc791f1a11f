"""Rows that repeat an earlier one. Their digests are kept on disk, so memory does not grow."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import TYPE_CHECKING

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding, merge_findings
from workbench.core.values import Json
from workbench.media.parts import modality_of

if TYPE_CHECKING:
    from workbench.auditing.rows import RowResult

_DIGEST_BYTES = 16


def digest(*parts: str | bytes) -> bytes:
    """What two rows share only if all their parts are the same."""
    hasher = blake2b(digest_size=_DIGEST_BYTES)
    for part in parts:
        data = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(len(data).to_bytes(8) + data)
    return hasher.digest()


def media_of(messages: list[Json]) -> str | None:
    """A chat's media as text, or None if they lie elsewhere, so that rows can't be compared."""
    media: list[Json] = []
    for message in messages:
        if isinstance(message.get("content"), list):
            media += filter(modality_of, message["content"])
    if not media:
        return ""
    if not all(_value_count(part) > 1 for part in media):
        return None
    try:
        return json.dumps(media)
    except (TypeError, ValueError):
        return None


def _value_count(part: Json) -> int:
    return sum(value is not None for value in part.values())


class Duplicates:
    """Finds the duplicates among one audit's rows, which it must be given in order."""

    def __init__(self) -> None:
        # With no name, SQLite keeps a small cache, and spills into a file that it deletes itself.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(
            "PRAGMA journal_mode = OFF;"
            "CREATE TABLE firsts (digest BLOB PRIMARY KEY, line INTEGER) WITHOUT ROWID;"
            "CREATE TABLE repeats (line INTEGER PRIMARY KEY, first INTEGER);"
        )
        self._lock = threading.Lock()

    def __del__(self) -> None:
        self._database.close()

    def marked(self, results: Iterable["RowResult"]) -> Iterator["RowResult"]:
        """The results, with a finding in each that repeats an earlier one."""
        for result in results:
            first = self._first_of(result)
            if first is None:
                yield result
            else:
                yield result._replace(findings=merge_findings(result.findings, [_repeat(first)]))

    def findings_of(self, line: int) -> list[Finding]:
        """The finding that `marked` gave a row, if any."""
        with self._lock:
            found = self._database.execute("SELECT first FROM repeats WHERE line = ?", (line,))
            return [_repeat(first) for (first,) in found]

    def _first_of(self, result: "RowResult") -> int | None:
        if result.digest is None:
            return None
        line = result.line
        row_digest = result.digest
        if result.findings:  # A sound row must not be dropped for a faulty one that is, too.
            row_digest = digest(row_digest, *(finding.code for finding in result.findings))
        execute = self._database.execute
        try:
            if execute("INSERT OR IGNORE INTO firsts VALUES (?, ?)", (row_digest, line)).rowcount:
                return None
            (first,) = execute("SELECT line FROM firsts WHERE digest = ?", (row_digest,)).fetchone()
            execute("INSERT OR REPLACE INTO repeats VALUES (?, ?)", (line, first))
        except sqlite3.OperationalError as error:
            raise WorkbenchError(
                f"The list of rows, by which duplicates are found, can't be written: {error}. "
                "Make room in the temporary folder, or set SQLITE_TMPDIR to another."
            ) from error
        return int(first)


def _repeat(first_line: int) -> Finding:
    message = (
        f"The row gives the same tokens and labels as row {first_line:,}, so that one counts "
        "again. Drop this one, unless you mean to weigh it."
    )
    return Finding("duplicate-row", "warning", message, "request")
