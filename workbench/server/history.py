"""Traces of served requests, kept as files in the user's data folder."""

import json
import logging
import os
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_data_path

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.write import write_atomically
from workbench.tracing.trace import Trace

FOLDER_VARIABLE = "WORKBENCH_DATA_DIR"
_PATTERN, _LISTED, _STALE_SECONDS = "trace-*.json", 100, 600


class History:
    """Each file is an ordinary saved trace, whose first line also holds a summary for the list."""

    def __init__(self, folder: Path | None = None, cap_bytes: int = limits.HISTORY_BYTES) -> None:
        self.folder = (
            folder
            or Path(os.environ.get(FOLDER_VARIABLE) or user_data_path("chat-workbench")) / "history"
        )
        self._cap, self._lock = cap_bytes, threading.Lock()
        self._sizes: dict[str, int] = {}
        with suppress(OSError):
            self._sizes = {
                path.name: path.stat().st_size for path in sorted(self.folder.glob(_PATTERN))
            }
            for draft in self.folder.glob(".*.partial"):  # Left by a kill in mid-write.
                if time.time() - draft.stat().st_mtime > _STALE_SECONDS:
                    draft.unlink()

    @property
    def latest(self) -> str:
        with self._lock:
            return next(reversed(self._sizes), "")

    def add(self, trace: Trace) -> None:
        """Never raises: a full disk must not fail a request."""
        data = f'{{"summary": {json.dumps(_summary(trace))},\n{trace.to_json()[1:]}\n'.encode(
            errors="replace"
        )
        try:
            if len(data) > self._cap:
                raise WorkbenchError("it is larger than the whole history may be")
            with self._lock:
                self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                excess = sum(self._sizes.values()) + len(data) - self._cap
                while excess > 0:
                    oldest = next(iter(self._sizes))
                    excess -= self._sizes.pop(oldest)
                    (self.folder / oldest).unlink(missing_ok=True)
                name = f"trace-{time.time_ns()}.json"
                write_atomically(self.folder / name, data)
                self._sizes[name] = len(data)
        except (OSError, WorkbenchError) as error:
            logging.getLogger(__name__).warning("A request was not recorded: %s", error)

    def entries(self) -> list[dict[str, Any]]:
        """The newest first."""
        with self._lock:
            names = list(self._sizes)[: -_LISTED - 1 : -1]
        found = []
        for name in names:
            with (
                suppress(OSError, ValueError, KeyError, TypeError),
                (self.folder / name).open("rb") as file,
            ):
                found.append(
                    {
                        **json.loads(file.readline(10_000).rstrip(b",\n") + b"}")["summary"],
                        "name": name,
                    }
                )
        return found

    def open(self, name: str) -> Trace:
        if name not in self._sizes:
            raise WorkbenchError("That request is no longer in the history.")
        return Trace.load(self.folder / name)


def _summary(trace: Trace) -> dict[str, Any]:
    content = trace.request.messages[-1].get("content")
    parts = content if isinstance(content, list) else [content]
    text = " ".join(
        str(part.get("text") or f"[{part.get('type')}]" if isinstance(part, dict) else part or "")
        for part in parts
    )
    return {
        "time": time.time(),
        "model": trace.model[:100],
        "text": text[:100],
        "finish_reason": trace.response.choices[0].finish_reason
        if trace.response and trace.response.choices
        else None,
        "findings": Counter(finding.severity for finding in trace.findings),
    }
