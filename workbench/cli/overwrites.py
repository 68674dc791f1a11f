"""The check that a command can write its outputs, and that none of them replaces an input.

Files are told apart by device and inode, so no link or other spelling of a path hides one.
"""

import os
import shutil
import stat
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from workbench.cli.flags import FileFlag, Role
from workbench.core.errors import WorkbenchError
from workbench.core.hub import ModelFiles
from workbench.core.repository import Repository

_RESULT_SUFFIXES = (".html", ".csv", ".parquet")
_SAVED_RECORD_START = b'{"schema_version"'


class FileId(NamedTuple):
    """What all the names of one file share."""

    device: int
    inode: int


def check_outputs(arguments: Namespace) -> None:
    """Refuse an output that can't be written, is another output, or is the file of an input flag.

    `main` calls this before any work is done.
    """
    written_by: dict[FileId | Path, str] = {}
    for flag, name in _outputs(arguments):
        if flag.may_be_folder and os.path.isdir(name):  # noqa: PTH112 (never raises)
            continue  # The command checks each file that it puts there.
        target = _writable_path(name)
        if target.exists() and not target.is_file():
            continue  # A device or a pipe, such as /dev/stdout, has no content to lose.
        file = _file_id(target) or target
        if file in written_by:
            raise WorkbenchError(
                f"{written_by[file]} and {flag.name} would both write {name}. Choose two names."
            )
        written_by[file] = flag.name
    for flag, value in _given(arguments):
        if flag.role != "output":
            protect(arguments, files_of(value, flag.role), f"given as {flag.name}")


def protect(arguments: Namespace, inputs: Iterable[str | Path], origin: str) -> None:
    """Refuse an output that is one of these inputs. `origin` says why the command has them.

    `inputs` is consumed only if an output exists already, so it may be slow to produce.
    """
    replaced = {}
    for _, name in _outputs(arguments):
        file = _file_id(Path(name))
        if file is not None:
            replaced[file] = name
    if not replaced:
        return
    for path in inputs:
        file = _file_id(path)
        if file is not None and file in replaced:
            raise WorkbenchError(
                f"Writing {replaced[file]} would overwrite an input ({origin}). "
                "Choose another name."
            )


def files_of(value: str, role: Role) -> Iterator[str | Path]:
    """The files that may be read for an input flag's value. Not all of them need exist."""
    if role == "model":
        yield from _model_files(value)
    elif role == "parser":
        yield from _parser_files(value)
    elif role == "program":
        yield shutil.which(value) or value
    else:
        yield value


def _given(arguments: Namespace) -> Iterator[tuple[FileFlag, str]]:
    """Each value of the flags that name files, with its flag."""
    for flag in arguments.file_flags:
        values = getattr(arguments, flag.dest) or []
        if isinstance(values, str):
            values = [values]
        for value in values:
            yield flag, value


def _outputs(arguments: Namespace) -> list[tuple[FileFlag, str]]:
    return [(flag, name) for flag, name in _given(arguments) if flag.role == "output"]


def _writable_path(name: str) -> Path:
    """The path that writing to `name` reaches, with its links followed."""
    try:
        path = Path(name).expanduser()
        if path.is_fifo() or path.is_socket():
            return path  # A link to one, such as /dev/stdout, may lead to no path.
        target = path.resolve()
        is_possible = target.parent.is_dir() and not target.is_dir()
    except (OSError, RuntimeError, ValueError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise WorkbenchError(f"Cannot write {name}: {reason}. Check the path.") from error
    if not is_possible:
        raise WorkbenchError(
            f"Cannot write {name}: it is a folder, or its folder does not exist. Check the path."
        )
    return target


def _file_id(path: str | Path) -> FileId | None:
    """The identity of a regular file. Anything else, and what does not exist, has none."""
    try:
        status = _status(path)
    except (OSError, RuntimeError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return FileId(status.st_dev, status.st_ino)


def _status(path: str | Path) -> os.stat_result:
    if path == "-":  # Only text equals this. An output named '-' is a `Path`, and a plain file.
        return os.fstat(sys.stdin.fileno())
    return Path(path).expanduser().stat()


def _model_files(location: str) -> Iterator[str | Path]:
    """The files of a model or a template, whether it is a file, a folder or a Hub id."""
    yield location
    path = Path(os.path.expanduser(location))  # noqa: PTH111 (never raises)
    if path.name == "tokenizer_config.json":
        yield path.with_name("chat_template.jinja")  # It is read with the config.
    if _file_id(location) is not None:
        return
    for part in _parts_of(location):
        for folder in [part.folder] if part.folder else _hub_snapshots(part.location):
            yield from _folder_files(folder)


def _parts_of(model: str) -> Iterator[Repository]:
    """The folders and Hub ids behind a model's name. A bad name is for the command to report."""
    with suppress(WorkbenchError):
        files = ModelFiles(model)
        yield from files.named_parts
        yield files.base


def _hub_snapshots(hub_id: str) -> list[Path]:
    """The folders in which the Hub's client has cached a model's revisions."""
    from huggingface_hub.constants import HF_HUB_CACHE

    snapshots = Path(HF_HUB_CACHE, f"models--{hub_id.replace('/', '--')}", "snapshots")
    try:
        return list(snapshots.iterdir())
    except (OSError, ValueError):
        return []


def _folder_files(folder: Path) -> Iterator[Path]:
    """A model folder's files. Our own results are left out, so that a command can be repeated."""
    for path in (*folder.glob("*"), *folder.glob("additional_chat_templates/*")):
        if path.is_file() and not _is_result(path):
            yield path


def _is_result(path: Path) -> bool:
    """Whether a file is a page, a table or a saved record. No model is loaded from those."""
    if path.suffix in _RESULT_SUFFIXES:
        return True
    try:
        with path.open("rb") as file:
            return file.read(len(_SAVED_RECORD_START)) == _SAVED_RECORD_START
    except OSError:
        return False


def _parser_files(parser: str) -> Iterator[str | Path]:
    """The files behind `transformers:MODEL`, `file.py:Class` or `module:Class`."""
    project, _, detail = parser.partition(":")
    module, _, _ = parser.rpartition(":")
    if project in ("vllm", "sglang"):
        return
    if project == "transformers":
        yield from _model_files(detail)
    elif module.endswith(".py"):
        yield module
    else:
        try:
            spec = find_spec(module)
        except Exception:  # It runs the user's package. Loading the parser will report the error.
            return
        if spec is not None and spec.origin is not None:
            yield spec.origin
