"""Which of a dataset's files hold a split: by its card's `configs`, or else by their names."""

import re
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from workbench.core.errors import WorkbenchError
from workbench.core.text import listing
from workbench.core.values import Json

DATA_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".csv", ".tsv")

_METADATA_FILES = frozenset(
    ("config.json", "dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json")
)
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}")
_WORD = re.compile(r"[a-z]+")


def is_data_file(name: str) -> bool:
    """Whether a path within a dataset's folder is one of a file of rows."""
    path = PurePosixPath(name)
    if path.name in _METADATA_FILES or any(part.startswith((".", "__")) for part in path.parts):
        return False
    return name.lower().removesuffix(".gz").endswith(DATA_SUFFIXES)


def files_by_split(
    names: list[str], configs: list[Json], subset: str | None, dataset: str
) -> dict[str, list[str]]:
    """The data files of each split. `configs` are the subsets that the dataset's card lists."""
    config = _chosen_config(configs, subset, dataset)
    folder = str(config.get("data_dir") or "").strip("/")
    prefix = f"{folder}/" if folder else ""
    names = [name for name in names if name.startswith(prefix)]
    if not config.get("data_files"):
        return _by_name(names, prefix)
    return {
        split: [name for name in names if _matches(name.removeprefix(prefix), patterns)]
        for split, patterns in _patterns_by_split(config["data_files"]).items()
    }


def chosen_split(splits: list[str], split: str | None, dataset: str) -> str:
    """The split that is named, or else the only one, or else the one to train on."""
    if split is None and len(splits) == 1:
        return splits[0]
    if (split or "train") not in splits:
        raise WorkbenchError(
            f"{dataset} has no split {split or 'train'!r}. "
            f"Choose the split among {listing(splits, 12)}."
        )
    return split or "train"


def _chosen_config(configs: list[Json], subset: str | None, dataset: str) -> Json:
    by_name = {str(config.get("config_name")): config for config in configs}
    if subset is None:
        defaults = [c for name, c in by_name.items() if c.get("default") or name == "default"]
        if defaults or len(configs) < 2:
            return next(iter(defaults or configs), {})
        raise WorkbenchError(
            f"{dataset} has several subsets. Choose the subset among {listing(list(by_name), 12)}."
        )
    if subset not in by_name:
        present = listing(list(by_name), 12) or "none"
        raise WorkbenchError(f"{dataset} has no subset {subset!r}. Its card lists {present}.")
    return by_name[subset]


def _patterns_by_split(data_files: object) -> dict[str, list[str]]:
    patterns: dict[str, list[str]] = {}
    for entry in data_files if isinstance(data_files, list) else [data_files]:
        if not isinstance(entry, dict):
            entry = {"split": "train", "path": entry}
        paths = entry.get("path")
        listed = paths if isinstance(paths, list) else [paths]
        patterns.setdefault(str(entry.get("split")), []).extend(map(str, listed))
    return patterns


def _matches(name: str, patterns: list[str]) -> bool:
    parts = PurePosixPath(name).parts
    return any(_matches_parts(parts, PurePosixPath(pattern).parts) for pattern in patterns)


def _matches_parts(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    """Whether a path fits a glob, in which only `**` reaches across folders."""
    if not pattern or not parts:
        return not parts and not pattern
    if pattern[0] == "**":
        return any(_matches_parts(parts[skip:], pattern[1:]) for skip in range(len(parts) + 1))
    return fnmatchcase(parts[0], pattern[0]) and _matches_parts(parts[1:], pattern[1:])


def _by_name(names: list[str], prefix: str) -> dict[str, list[str]]:
    """The files of each split that their paths name. If none does, all are for training."""
    splits: dict[str, list[str]] = {}
    for name in names:
        split = _split_in(name.removeprefix(prefix))
        if split is not None:
            splits.setdefault(split, []).append(name)
    return splits or {"train": names}


def _split_in(name: str) -> str | None:
    path = PurePosixPath(name)
    shard = _SHARD.match(path.name)
    if shard and str(path.parent) == "data":
        return shard[1]
    words = _WORD.findall(name.lower())
    return next((_SPLIT_OF_WORD[word] for word in words if word in _SPLIT_OF_WORD), None)
