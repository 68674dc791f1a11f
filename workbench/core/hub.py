"""A model's small files, from a folder or the Hugging Face Hub, and why they can't be had."""

import os
import re
import stat
import time
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from workbench.core.errors import ModelError
from workbench.core.files import PathLike, read_json
from workbench.core.values import Json

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
# Long enough for one command to ask once, and short enough for a notebook to see a new commit.
_LISTING_LIFETIME_S = 10
_UNREACHABLE = frozenset(
    {"LocalEntryNotFoundError", "OfflineModeIsEnabled", "TransportError", "ConnectionError"}
)


class FileStamp(NamedTuple):
    """What tells one state of a file from the next, without reading it."""

    name: str
    size: int
    inode: int
    modified_ns: int
    changed_ns: int


def file_stamps(folder: Path) -> list[FileStamp]:
    """The stamps of the files directly in a folder. A link stands for its target."""
    stamps = []
    for path in folder.glob("*"):
        try:
            status = path.stat()
        except OSError:  # A broken link, or a file that was just removed.
            continue
        if stat.S_ISREG(status.st_mode):
            times_ns = (status.st_mtime_ns, status.st_ctime_ns)
            stamps.append(FileStamp(path.name, status.st_size, status.st_ino, *times_ns))
    return sorted(stamps)


class ModelFiles:
    """The files of a model that is named by a folder or a Hub id.

    The Hub is asked once for a model's latest commit and its list of files. After that, a file
    that is cached or absent costs no round trip.
    """

    def __init__(self, model: PathLike) -> None:
        self.name = os.fspath(model)
        self.folder: Path | None = None
        path = Path(model).expanduser()
        if self.name and os.path.isdir(path):  # noqa: PTH112 (never raises)
            self.folder = path
        elif not _HUB_ID.fullmatch(self.name):
            raise ModelError(
                f"{self.name!r} is neither a folder nor a Hub id such as 'owner/model'. "
                "Check the path."
            )

    @property
    def location(self) -> str:
        """What to hand to `from_pretrained`."""
        return str(self.folder or self.name)

    @property
    def stamp(self) -> tuple[FileStamp, ...]:
        """A value that changes when a folder's files do. For a Hub id it is constant."""
        if self.folder is None:
            return ()
        templates = self.folder / "additional_chat_templates"
        return (*file_stamps(self.folder), *file_stamps(templates))

    def find(self, filename: str) -> Path | None:
        """The path of one file, which is downloaded if need be. None if the model lacks it."""
        if self.folder is None:
            return _download(self.name, filename)
        path = self.folder / filename
        return path if path.is_file() else None

    def json(self, filename: str) -> Json:
        """The object in a JSON file, or an empty one if the model lacks the file."""
        path = self.find(filename)
        if path is None:
            return {}
        data = read_json(path)
        if not isinstance(data, dict):
            raise ModelError(
                f"{filename} of {self.name} should hold a JSON object. Restore the file."
            )
        return data

    def list(self, folder: str) -> list[str]:
        """The names of the files in one subfolder."""
        if self.folder is not None:
            return _names_in(self.folder / folder)
        filenames = _listing_of(self.name).filenames
        if filenames is not None:
            paths = map(PurePosixPath, filenames)
            return sorted(path.name for path in paths if path.parent == PurePosixPath(folder))
        # Without a listing, what the cache holds is all that is known.
        config = self.find("tokenizer_config.json")
        if config is None:
            return []
        return _names_in(config.parent / folder)


def _names_in(folder: Path) -> list[str]:
    return sorted(path.name for path in folder.glob("*"))


@dataclass(frozen=True)
class _Listing:
    """A Hub model's latest commit and its files. Both are None if the Hub did not tell."""

    commit: str | None = None
    filenames: frozenset[str] | None = None
    is_offline: bool = False
    asked_at_s: float = field(default_factory=time.monotonic)


_listings: dict[str, _Listing] = {}


def _listing_of(model: str) -> _Listing:
    """The Hub's recent answer about a model, or else a new one."""
    listing = _listings.get(model)
    if listing is None or time.monotonic() - listing.asked_at_s > _LISTING_LIFETIME_S:
        listing = _ask_hub(model)
        _listings[model] = listing
    return listing


def _ask_hub(model: str) -> _Listing:
    from huggingface_hub import constants, model_info, resolve_revision

    try:
        info = model_info(model, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        if info.sha != _cached_commit(model):
            # Downloading by commit does not record where `main` points, which offline use needs.
            resolve_revision(model)
    except Exception as error:
        # Some mirrors serve only files. If the Hub refuses those too, that error is reported.
        is_unreachable = not _UNREACHABLE.isdisjoint(_kinds_of(error))
        return _Listing(is_offline=is_unreachable and _is_cached(model))
    if info.siblings is None:
        return _Listing(info.sha)
    return _Listing(info.sha, frozenset(file.rfilename for file in info.siblings))


def _cached_commit(model: str) -> str | None:
    """The commit that the Hub client's cache has down as a model's latest."""
    from huggingface_hub import errors, resolve_revision

    try:
        return resolve_revision(model, local_files_only=True).resolved
    except errors.RevisionResolutionError:
        return None


def _is_cached(model: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    return isinstance(try_to_load_from_cache(model, "tokenizer_config.json"), str)


def _download(model: str, filename: str) -> Path | None:
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    listing = _listing_of(model)
    if listing.filenames is not None and filename not in listing.filenames:
        return None
    try:
        path = hf_hub_download(
            model, filename, revision=listing.commit, local_files_only=listing.is_offline
        )
    except errors.RemoteEntryNotFoundError:
        return None
    except errors.LocalEntryNotFoundError as error:
        # Without a listing, a cached model's absent files can't be told from unreachable ones.
        is_known_absent = try_to_load_from_cache(model, filename) is not None
        if listing.filenames is None and (is_known_absent or _is_cached(model)):
            return None
        raise explain_failure(model, error) from error
    except Exception as error:
        raise explain_failure(model, error) from error
    return Path(path)


def _causes_of(error: BaseException) -> list[BaseException]:
    """An error, and those that led to it."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    return causes


def _kinds_of(error: BaseException) -> set[str]:
    """The names of the classes, and base classes, of an error and its causes."""
    kinds: set[str] = set()
    for cause in _causes_of(error):
        kinds.update(kind.__name__ for kind in type(cause).__mro__)
    return kinds


def explain_failure(model: str, error: BaseException) -> ModelError:
    """The Hub client's and transformers' long errors, as one cause and its fix."""
    kinds = _kinds_of(error)
    responses = [getattr(cause, "response", None) for cause in _causes_of(error)]
    statuses = {getattr(response, "status_code", None) for response in responses}
    if "GatedRepoError" in kinds:
        return ModelError(
            f"{model} is gated. Accept its terms on its Hub page, then run `hf auth login`."
        )
    if "RepositoryNotFoundError" in kinds or statuses & {401, 403, 404}:
        return ModelError(
            f"Model {model!r} was not found: it is no folder here, and the Hub does not offer it. "
            "Check the spelling; for a private model, run `hf auth login`."
        )
    if kinds & _UNREACHABLE:
        return ModelError(
            f"{model} is not in the cache, and the Hub cannot be reached. "
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, or give a local folder."
        )
    if "trust_remote_code" in str(error):
        return ModelError(
            f"{model} runs its own Python code. If you trust it, pass --trust-remote-code."
        )
    reason = str(error).strip().partition("\n")[0][:300]
    return ModelError(
        f"Cannot load {model}: {reason} Check that it is a complete model in transformers' format."
    )
