"""Traces of served requests, kept as files in the user's data folder."""

import json
import logging
import os
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from platformdirs import user_data_path

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.core.write import write_atomically
from workbench.tracing.trace import Trace

FOLDER_VARIABLE = "WORKBENCH_DATA_DIR"
_LISTED = 100
_STALE_DRAFT_SECONDS = 600
_SUMMARY_BYTES = 10_000


class History:
    """The recorded requests. Each file is a saved trace whose first line also holds a summary."""

    def __init__(self, folder: Path | None = None, cap_bytes: int = limits.HISTORY_BYTES) -> None:
        data_folder = os.environ.get(FOLDER_VARIABLE) or user_data_path("chat-workbench")
        self.folder = folder or Path(data_folder, "history")
        self._cap_bytes = cap_bytes
        self._lock = threading.Lock()
        self._sizes: dict[str, int] = {}  # By file name, the oldest first.
        with suppress(OSError):
            for path in sorted(self.folder.glob("trace-*.json")):
                self._sizes[path.name] = path.stat().st_size
            for draft in self.folder.glob(".*.partial"):  # Left by a kill in mid-write.
                if time.time() - draft.stat().st_mtime > _STALE_DRAFT_SECONDS:
                    draft.unlink()

    @property
    def latest(self) -> str:
        """The newest entry's name, or "" if there is none."""
        with self._lock:
            return next(reversed(self._sizes), "")

    def add(self, trace: Trace) -> None:
        """Record a trace. This never raises: a full disk must not fail a request."""
        fields = trace.to_json().removeprefix("{")
        text = f'{{"summary": {json.dumps(_summary(trace))},\n{fields}\n'
        try:
            self._write(text.encode(errors="replace"))
        except (OSError, WorkbenchError) as error:
            logging.getLogger(__name__).warning("A request was not recorded: %s", error)

    def entries(self) -> list[Json]:
        """The latest summaries, each with its `name`, the newest first."""
        with self._lock:
            names = list(self._sizes)[-_LISTED:]
        entries = []
        for name in reversed(names):
            with suppress(OSError, ValueError, KeyError, TypeError):  # Removed, or not ours.
                entries.append({**self._read_summary(name), "name": name})
        return entries

    def open(self, name: str) -> Trace:
        if name not in self._sizes:
            raise WorkbenchError("That request is no longer in the history.")
        return Trace.load(self.folder / name)

    def _write(self, data: bytes) -> None:
        if len(data) > self._cap_bytes:
            raise WorkbenchError("it is larger than the whole history may be")
        with self._lock:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            excess_bytes = sum(self._sizes.values()) + len(data) - self._cap_bytes
            while excess_bytes > 0:
                oldest = next(iter(self._sizes))
                excess_bytes -= self._sizes.pop(oldest)
                (self.folder / oldest).unlink(missing_ok=True)
            name = f"trace-{time.time_ns()}.json"
            write_atomically(self.folder / name, data)
            self._sizes[name] = len(data)

    def _read_summary(self, name: str) -> Json:
        with (self.folder / name).open("rb") as file:
            first_line = file.readline(_SUMMARY_BYTES)
        summary: Json = json.loads(first_line.rstrip(b",\n") + b"}")["summary"]
        return summary


def _summary(trace: Trace) -> Json:
    content = trace.request.messages[-1].get("content")
    parts = content if isinstance(content, list) else [content]
    return {
        "time": time.time(),
        "model": trace.model[:100],
        "text": " ".join(map(_part_text, parts))[:100],
        "finish_reason": trace.finish_reason,
        "findings": Counter(finding.severity for finding in trace.findings),
    }


def _part_text(part: object) -> str:
    if isinstance(part, dict):
        return str(part.get("text") or f"[{part.get('type')}]")
    return str(part or "")
