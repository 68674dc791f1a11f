"""One set of files: a folder, or a Hugging Face Hub repository at a revision."""

import os
import re
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple, Self

from workbench.core.errors import ModelError
from workbench.core.files import read_json
from workbench.core.load_errors import (
    explain_failure,
    is_refusal,
    is_unreachable,
    kinds_of,
    unknown_revision,
)
from workbench.core.values import Json

TEMPLATE_FOLDER = "additional_chat_templates"

_HUB_NAME = re.compile(r"(?P<id>\w[\w.-]*(/\w[\w.-]*)?)(@(?P<revision>\w[\w.-]*(/\w[\w.-]*)*))?")
# Long enough for one command to ask once, and short enough for a notebook to see a new commit.
_LISTING_LIFETIME_S = 10
# Whatever has been used before has one of these in the cache.
_TELLING_FILES = ("tokenizer_config.json", "adapter_config.json", "tekken.json")


class FileStamp(NamedTuple):
    """What tells one state of a file from the next, without reading it."""

    name: str
    size: int
    inode: int
    modified_ns: int
    changed_ns: int


def file_stamps(folder: Path) -> list[FileStamp]:
    """The stamps of the files directly in a folder. A link stands for its target."""
    return sorted(filter(None, map(file_stamp, folder.glob("*"))))


def file_stamp(path: Path) -> FileStamp | None:
    """A file's stamp, or None for anything else."""
    try:
        status = path.stat()
    except OSError:  # A broken link, or a file that was just removed.
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    times_ns = (status.st_mtime_ns, status.st_ctime_ns)
    return FileStamp(path.name, status.st_size, status.st_ino, *times_ns)


@dataclass(frozen=True)
class Repository:
    """A folder or a Hub repository. `location` and `revision` are for `from_pretrained`.

    The Hub is asked once for the revision's commit and its list of files. After that, a file that
    is cached or absent costs no round trip.
    """

    location: str
    revision: str | None = None
    folder: Path | None = None
    is_one_file: bool = False
    """Whether `location` is a file that holds a whole model. The files beside it do not count."""

    @classmethod
    def named(cls, name: str) -> Self | None:
        """The folder or file, or else the `owner/model@revision`, that a name stands for."""
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (never raises)
        if name and os.path.isdir(path):  # noqa: PTH112 (never raises)
            return cls(str(path), folder=path)
        if os.path.isfile(path):  # noqa: PTH113 (never raises)
            return cls(str(path), is_one_file=True)
        match = _HUB_NAME.fullmatch(name)
        if match is None or os.path.isdir(match["id"]):  # noqa: PTH112
            return None  # transformers would take the folder, and ignore the revision.
        return cls(match["id"], match["revision"])

    @property
    def name(self) -> str:
        if self.revision is None:
            return self.location
        return f"{self.location}@{self.revision}"

    @property
    def stamp(self) -> tuple[FileStamp, ...]:
        """A value that changes when a folder's files do. For a Hub id it is constant."""
        if self.is_one_file:
            return tuple(filter(None, [file_stamp(Path(self.location))]))
        if self.folder is None:
            return ()
        return (*file_stamps(self.folder), *file_stamps(self.folder / TEMPLATE_FOLDER))

    def find(self, filename: str) -> Path | None:
        """The path of one file, which is downloaded if need be. None if there is no such file."""
        if self.is_one_file:
            return None
        if self.folder is None:
            return _download(self, filename)
        path = self.folder / filename
        return path if path.is_file() else None

    def json(self, filename: str) -> Json:
        """The object in a JSON file, or an empty one if there is no such file."""
        path = self.find(filename)
        if path is None:
            return {}
        data = read_json(path)
        if not isinstance(data, dict):
            raise ModelError(
                f"{filename} of {self.name} should hold a JSON object. Restore the file."
            )
        return data

    def list(self, folder: str = "") -> list[str]:
        """The names of the files in one subfolder, or at the top."""
        if self.is_one_file:
            return []
        if self.folder is not None:
            return _names_in(self.folder / folder)
        filenames = _listing_of(self).filenames
        if filenames is not None:
            paths = map(PurePosixPath, filenames)
            return sorted(path.name for path in paths if path.parent == PurePosixPath(folder))
        # Without a listing, what the cache holds is all that is known.
        known = next(filter(None, map(self.find, _TELLING_FILES)), None)
        if known is None:
            return []
        return _names_in(known.parent / folder)


def _names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("*"))


@dataclass(frozen=True)
class _Listing:
    """A revision's commit and its files. Both are None if the Hub did not tell."""

    commit: str | None = None
    filenames: frozenset[str] | None = None
    is_offline: bool = False
    asked_at_s: float = field(default_factory=time.monotonic)


_listings: dict[Repository, _Listing] = {}


def _listing_of(model: Repository) -> _Listing:
    """The Hub's recent answer about a model, or else a new one."""
    listing = _listings.get(model)
    if listing is None or time.monotonic() - listing.asked_at_s > _LISTING_LIFETIME_S:
        listing = _ask_hub(model)
        _listings[model] = listing
    return listing


def _ask_hub(model: Repository) -> _Listing:
    from huggingface_hub import constants, model_info, resolve_revision

    timeout_s = constants.HF_HUB_ETAG_TIMEOUT
    try:
        info = model_info(model.location, revision=model.revision, timeout=timeout_s)
        if info.sha != _cached_commit(model):
            # Downloading by commit does not record where a branch points, which offline use needs.
            resolve_revision(model.location, revision=model.revision)
    except Exception as error:
        if _is_unknown_revision(model, error):
            raise unknown_revision(model.name) from error
        # Some mirrors serve only files. If the Hub refuses those too, that error is reported.
        return _Listing(is_offline=is_unreachable(error) and _is_cached(model))
    if info.siblings is None:
        return _Listing(info.sha)
    return _Listing(info.sha, frozenset(file.rfilename for file in info.siblings))


def _is_unknown_revision(model: Repository, error: Exception) -> bool:
    """Whether the Hub has the model but not this revision. A mirror may say only "not found"."""
    if model.revision is None:
        return False
    if "RevisionNotFoundError" in kinds_of(error):
        return True
    return is_refusal(error) and _listing_of(Repository(model.location)).commit is not None


def _cached_commit(model: Repository) -> str | None:
    """The commit that the Hub client's cache has down for a revision."""
    from huggingface_hub import errors, resolve_revision

    try:
        cached = resolve_revision(model.location, revision=model.revision, local_files_only=True)
    except errors.RevisionResolutionError:
        return None
    return cached.resolved


def _is_cached(model: Repository) -> bool:
    return any(isinstance(_from_cache(model, filename), str) for filename in _TELLING_FILES)


def _from_cache(model: Repository, filename: str) -> object:
    """A cached file's path, None if nothing is known, or another object if it is known absent."""
    from huggingface_hub import try_to_load_from_cache

    return try_to_load_from_cache(model.location, filename, revision=model.revision)


def _download(model: Repository, filename: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download

    listing = _listing_of(model)
    if listing.filenames is not None and filename not in listing.filenames:
        return None
    try:
        path = hf_hub_download(
            model.location,
            filename,
            revision=listing.commit or model.revision,
            local_files_only=listing.is_offline,
        )
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        # Without a listing, a cached model's absent files can't be told from unreachable ones.
        is_known_absent = _from_cache(model, filename) is not None
        if listing.filenames is None and (is_known_absent or _is_cached(model)):
            return None
        raise explain_failure(model.name, error) from error
    except Exception as error:
        raise explain_failure(model.name, error) from error
    return Path(path)
