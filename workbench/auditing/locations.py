"""The files that a dataset's name stands for: a file, a folder, a glob or a Hub id."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.auditing.splits import DATA_SUFFIXES, chosen_split, files_by_split, is_data_file
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, display_name
from workbench.core.load_errors import is_refusal, is_unreachable, kinds_of
from workbench.core.text import listing
from workbench.core.values import Json

_HUB_ID = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>\w[\w./-]*))?")
_GLOB_SIGN = re.compile(r"[*?\[]")
_CARD = "README.md"


class DataFile(NamedTuple):
    """A file of rows. `name` is what the report calls it, and `path` is '-' for standard input."""

    name: str
    path: PathLike


class Located(NamedTuple):
    """A dataset's files in their order, and what the report should say of that choice."""

    files: list[DataFile]
    notes: list[str]


def locate(names: Sequence[PathLike], split: str | None, subset: str | None) -> Located:
    """The files of some names, each file once. Those of a Hub id are downloaded."""
    files: dict[str, DataFile] = {}
    notes = []
    for name in names:
        located = _locate(name, split, subset)
        for file in located.files:
            # Two of the Hub's files with one content are links to one blob.
            files.setdefault(os.path.abspath(file.path), file)  # noqa: PTH100
        notes += located.notes
    return Located(list(files.values()), notes)


def local_files(name: str) -> list[str | Path]:
    """The files here that a name may stand for, whichever split is read."""
    path = _expanded(name)
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return [path / file for file in _data_files_in(path)]
    if _is_glob(name):
        return [*_glob(path)]
    return [name]


def _locate(name: PathLike, split: str | None, subset: str | None) -> Located:
    if name != "-" and os.path.isdir(_expanded(name)):  # noqa: PTH112
        return _in_folder(_expanded(name), display_name(name), split, subset)
    hub_id = _hub_id(name)
    if hub_id is not None:
        return _on_hub(hub_id["id"], hub_id["revision"], split, subset)
    if split is not None or subset is not None:
        raise WorkbenchError(
            f"{display_name(name)} has no splits or subsets. Those are for a folder or a Hub id."
        )
    if not _is_glob(name):
        return Located([DataFile(display_name(name), name)], [])
    paths = _glob(_expanded(name))
    if not paths:
        raise WorkbenchError(f"No file matches {display_name(name)}. Check the pattern.")
    return Located([DataFile(str(path), path) for path in paths], [])


def _expanded(name: PathLike) -> Path:
    return Path(os.path.expanduser(name))  # noqa: PTH111 (never raises)


def _is_glob(name: PathLike) -> bool:
    return bool(_GLOB_SIGN.search(os.fspath(name))) and not os.path.lexists(_expanded(name))


def _glob(pattern: Path) -> list[Path]:
    matches = glob.glob(str(pattern), recursive=True)  # noqa: PTH207 (it may be absolute)
    return [path for path in map(Path, sorted(matches)) if path.is_file()]


def _hub_id(name: PathLike) -> re.Match[str] | None:
    """The parts of a Hub id. What looks like a mistyped path here is not sent to the Hub."""
    if not isinstance(name, str) or name.lower().removesuffix(".gz").endswith(DATA_SUFFIXES):
        return None
    match = _HUB_ID.fullmatch(name)
    if match is None or os.path.lexists(match["owner"]):
        return None
    return match


def _data_files_in(folder: Path) -> list[str]:
    names = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    return sorted(filter(is_data_file, names))


def _in_folder(folder: Path, name: str, split: str | None, subset: str | None) -> Located:
    """All of a folder's data files, unless a split or a subset is named."""
    names = _require_files(_data_files_in(folder), name)
    notes: list[str] = []
    if split is not None or subset is not None:
        names, notes = _of_split(names, _configs_in(folder / _CARD), split, subset, name)
    elif len(splits := files_by_split(names, [], None, name)) > 1:
        notes = [
            f"The splits {listing(list(splits))} were read as one dataset. "
            "Choose a split to keep them apart."
        ]
    return Located([DataFile(file, folder / file) for file in names], notes)


def _require_files(names: list[str], dataset: str) -> list[str]:
    if not names:
        raise WorkbenchError(
            f"{dataset} has no JSONL, JSON, Parquet, Arrow, CSV or TSV file. Check the name."
        )
    return names


def _of_split(
    names: list[str], configs: list[Json], split: str | None, subset: str | None, dataset: str
) -> tuple[list[str], list[str]]:
    """A split's files, and a note that names it."""
    splits = files_by_split(names, configs, subset, dataset)
    chosen = chosen_split(list(splits), split, dataset)
    note = f"The split {chosen} was read."
    others = [name for name in splits if name != chosen]
    if others:
        note = f"The split {chosen} was read, and not {listing(others)}."
    return _require_files(splits[chosen], f"The split {chosen} of {dataset}"), [note]


def _configs_in(card: Path) -> list[Json]:
    from huggingface_hub import metadata_load

    if not card.is_file():
        return []
    try:
        configs = (metadata_load(card) or {}).get("configs")
    except Exception as error:  # YAML's errors have no base in common with the others.
        raise WorkbenchError(f"The head of {card} is no valid YAML. Repair it.") from error
    if not isinstance(configs, list):
        return []
    return [config for config in configs if isinstance(config, dict)]


def _on_hub(hub_id: str, revision: str | None, split: str | None, subset: str | None) -> Located:
    from huggingface_hub import constants, dataset_info, hf_hub_download

    def download(name: str) -> Path:
        return Path(hf_hub_download(hub_id, name, repo_type="dataset", revision=info.sha))

    try:
        info = dataset_info(hub_id, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT)
        listed = sorted(file.rfilename for file in info.siblings or ())
        names = _require_files(list(filter(is_data_file, listed)), hub_id)
        configs = _configs_in(download(_CARD)) if _CARD in listed else []
        names, notes = _of_split(names, configs, split, subset, hub_id)
        return Located([DataFile(name, download(name)) for name in names], notes)
    except WorkbenchError:
        raise
    except Exception as error:
        raise _hub_failure(hub_id, revision, error) from error


def _hub_failure(hub_id: str, revision: str | None, error: Exception) -> WorkbenchError:
    kinds = kinds_of(error)
    if "GatedRepoError" in kinds:
        reason = "is gated. Accept its terms on its Hub page, then run `hf auth login`."
    elif "RevisionNotFoundError" in kinds:
        reason = f"has no revision {revision!r}. Give one that its Hub page lists."
    elif is_refusal(error):
        reason = (
            "is no file or folder here, and the Hub does not offer such a dataset. "
            "Check the spelling; for a private one, run `hf auth login`."
        )
    elif is_unreachable(error):
        reason = (
            "is no file or folder here, and the Hub cannot be reached. "
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, or give a local folder."
        )
    else:
        reason = f"could not be downloaded from the Hub: {error}"
    return WorkbenchError(f"{hub_id} {reason}")
