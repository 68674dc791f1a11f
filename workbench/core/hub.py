"""A model's small files, from a folder or the Hugging Face Hub, and what to say when they can't be had."""

import os
import re
import stat
from pathlib import Path
from typing import Any, NamedTuple

from workbench.core.errors import ModelError
from workbench.core.files import PathLike, read_json

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")


class FileStamp(NamedTuple):
    """What tells one state of a file from the next, without reading it."""

    name: str
    size: int
    inode: int
    modified_ns: int
    changed_ns: int


def _stamps(folder: Path) -> list[FileStamp]:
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
    def __init__(self, model: PathLike) -> None:
        self.name = os.fspath(model)
        folder = Path(model).expanduser()
        self.folder = folder if self.name and os.path.isdir(folder) else None  # noqa: PTH112 (never raises)
        if self.folder is None and not _HUB_ID.fullmatch(self.name):
            raise ModelError(
                f"{self.name!r} is neither a folder nor a Hub id such as 'owner/model'. Check the path."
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
        return (*_stamps(self.folder), *_stamps(self.folder / "additional_chat_templates"))

    def find(self, filename: str) -> Path | None:
        if self.folder is not None:
            return self.folder / filename if (self.folder / filename).is_file() else None
        from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        cached = try_to_load_from_cache(self.name, filename)
        try:
            return Path(hf_hub_download(self.name, filename))
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            # Offline, a cached model's absent files can't be told from unreachable ones.
            if isinstance(error, errors.LocalEntryNotFoundError) and (
                cached is not None or self._is_cached()
            ):
                return None
            raise explain_failure(self.name, error) from error

    def _is_cached(self) -> bool:
        from huggingface_hub import try_to_load_from_cache

        return isinstance(try_to_load_from_cache(self.name, "tokenizer_config.json"), str)

    def json(self, filename: str) -> dict[str, Any]:
        path = self.find(filename)
        data = read_json(path) if path else {}
        if not isinstance(data, dict):
            raise ModelError(
                f"{filename} of {self.name} should hold a JSON object. Restore the file."
            )
        return data

    def list(self, folder: str) -> list[str]:
        """The names of the files in one subfolder."""
        if self.folder is not None:
            return sorted(path.name for path in (self.folder / folder).glob("*"))
        from huggingface_hub import list_repo_tree

        try:
            return sorted(Path(entry.path).name for entry in list_repo_tree(self.name, folder))
        except Exception:  # No such folder, or no network: what the cache holds is all there is.
            config = self.find("tokenizer_config.json")
            return (
                sorted(path.name for path in (config.parent / folder).glob("*")) if config else []
            )


def explain_failure(model: str, error: BaseException) -> ModelError:
    """The Hub client's and transformers' long errors, as one cause and its fix."""
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in causes:
        causes.append(cause)
        cause = cause.__cause__ or cause.__context__
    kinds = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    if "GatedRepoError" in kinds:
        return ModelError(
            f"{model} is gated. Accept its terms on its Hub page, then run `hf auth login`."
        )
    if "RepositoryNotFoundError" in kinds or statuses & {401, 403, 404}:
        return ModelError(
            f"Model {model!r} was not found: it is no folder here, and the Hub does not offer it. "
            "Check the spelling; for a private model, run `hf auth login`."
        )
    if kinds & {
        "LocalEntryNotFoundError",
        "OfflineModeIsEnabled",
        "TransportError",
        "ConnectionError",
    }:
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
