"""The workspaces on disk, with their results and datasets.

A workspace's file holds its inputs, and names its results. A result or a dataset never changes, and
its name is the hash of its content, so only someone who has it or its workspace can name it.
"""

import hashlib
import os
import re
import secrets
import shutil
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.record import Stored
from workbench.core.write import replacing, write_atomically

Inputs = dict[str, str | bool | int | float | None]
"""The values of the page's controls, by their names."""

_ID = re.compile(r"[0-9a-f]{32}")
_ID_CHARS = 32
_FILES_PER_WORKSPACE = 10  # On average. Each write lists the folder.
_STATE_SUFFIX = ".workspace.json"
_CONTENT_SUFFIX = ".content"


@dataclass(frozen=True)
class WorkspaceState(Stored):
    """What an address holds. Only its `owner` can change it, and only from its last `revision`."""

    view = "WorkspaceState"
    kind = "workspace-state"
    version = 1

    owner: str
    revision: int
    values: Inputs


def fingerprint(text: str) -> str:
    """A short hash, from which the text can't be found."""
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:_ID_CHARS]


class WorkspaceStore:
    """The files of one folder, which is kept within its limits."""

    def __init__(
        self,
        folder: Path,
        cap_bytes: int = limits.WORKSPACE_BYTES,
        most_workspaces: int = limits.WORKSPACES,
    ) -> None:
        self.folder = folder
        self._cap_bytes = cap_bytes
        self._most_workspaces = most_workspaces
        self._lock = threading.Lock()

    def load(self, address: str) -> WorkspaceState | None:
        """The workspace at an address, or None if there is none. This counts as using it."""
        if not _ID.fullmatch(address):
            return None
        path = self._path(address, _STATE_SUFFIX)
        if not path.is_file():
            return None
        with suppress(OSError):
            os.utime(path)
        return WorkspaceState.load(path)

    def save(self, address: str, owner: str, revision: int, values: Inputs) -> tuple[str, int]:
        """Store the values that were made from this revision, and return their address and theirs.

        If they would overwrite another owner's work, or a later revision, they get a new address.
        """
        with self._lock:
            current = self.load(address)
            if current is not None and current.values == values:
                return address, current.revision
            if current is not None and (current.owner, current.revision) != (owner, revision):
                address = secrets.token_hex(_ID_CHARS // 2)
            path = self._path(address, _STATE_SUFFIX)
            self.made_folder()
            WorkspaceState(owner, revision + 1, values).save(path)
            self._evict(spared=path)
        return address, revision + 1

    def add_text(self, text: str) -> str:
        """Store a text, and return its id."""
        content_id = fingerprint(text)
        path = self._path(content_id, _CONTENT_SUFFIX)
        self.made_folder()
        write_atomically(path, text)
        self._evict(spared=path)
        return content_id

    def add_file(self, source: Path) -> str:
        """Store a copy of a file, and return its id."""
        with source.open("rb") as original:
            content_id = hashlib.file_digest(original, "sha256").hexdigest()[:_ID_CHARS]
            path = self._path(content_id, _CONTENT_SUFFIX)
            self.made_folder()
            original.seek(0)
            with replacing(path) as copy:
                shutil.copyfileobj(original, copy)
        self._evict(spared=path)
        return content_id

    def content(self, content_id: str, if_gone: str) -> Path:
        """The file that has this id. `if_gone` is the error's message if there is none."""
        if _ID.fullmatch(content_id):
            path = self._path(content_id, _CONTENT_SUFFIX)
            if path.is_file():
                return path
        raise WorkbenchError(if_gone)

    def made_folder(self) -> Path:
        """The folder, which only the user can read."""
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            message = (
                f"Cannot write {self.folder}: {error.strerror}. Check the folder and the disk."
            )
            raise WorkbenchError(message) from error
        return self.folder

    def _path(self, name: str, suffix: str) -> Path:
        if not _ID.fullmatch(name):
            raise WorkbenchError("That is not the address of a workspace.")
        return self.folder / f"{name}{suffix}"

    def _evict(self, spared: Path) -> None:
        """Delete what is over the limits: first what no workspace names, then the longest idle."""
        sizes = self._sizes_oldest_first()
        states = [path for path in sizes if path.name.endswith(_STATE_SUFFIX)]
        total_bytes = sum(sizes.values())

        def delete(path: Path) -> None:
            nonlocal total_bytes
            if path != spared and path in sizes:
                total_bytes -= sizes.pop(path)
                path.unlink(missing_ok=True)

        def fits() -> bool:
            most_files = self._most_workspaces * _FILES_PER_WORKSPACE
            return total_bytes <= self._cap_bytes and len(sizes) <= most_files

        for state in states[: -self._most_workspaces]:
            delete(state)
        if fits():
            return
        # Content goes with the last workspace that names it. A newer one replaces an older here.
        users = {content: state for state in states for content in self._named_by(state)}
        unnamed = [path for path in sizes if path.suffix == _CONTENT_SUFFIX and path not in users]
        for path in unnamed + [state for state in states if state != spared]:
            if fits():
                return
            for owned in [path, *(content for content, user in users.items() if user == path)]:
                delete(owned)

    def _sizes_oldest_first(self) -> dict[Path, int]:
        found = []
        for entry in os.scandir(self.folder):
            if _ID.match(entry.name) and entry.name.endswith((_STATE_SUFFIX, _CONTENT_SUFFIX)):
                with suppress(FileNotFoundError):
                    status = entry.stat()
                    found.append((status.st_mtime_ns, entry.path, status.st_size))
        return {Path(path): size for _, path, size in sorted(found)}

    def _named_by(self, state: Path) -> list[Path]:
        try:
            text = state.read_text("utf-8", errors="replace")
        except OSError:
            return []
        return [self._path(content_id, _CONTENT_SUFFIX) for content_id in _ID.findall(text)]
