"""Tokenizer copies, kept in the user's cache folder from one run to the next.

The cache only saves time: an entry that can't be read or written is treated as missing.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from platformdirs import user_cache_path

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.repository import file_stamps
from workbench.core.write import write_atomically

MOST_BYTES = 256 * limits.MB
MOST_ENTRIES = 64

_FORMAT_VERSION = 1  # Raise it when `TokenizerCopy`, or the rule for what is copied, changes.
_SUFFIX = ".tokenizer"
# The last two decide, by being installed, which class transformers picks or can convert.
_BUILDERS = ("transformers", "tokenizers", "sentencepiece", "mistral-common")
# Files that no tokenizer's ids depend on. Many arrive in a Hub snapshot after the tokenizer's.
_UNRELATED_FILE = re.compile(
    r"chat_template\..*|.*processor_config\.json"
    r"|.*\.(safetensors|bin|pt|pth|gguf|onnx|index\.json|md|html|jsonl|csv|log)"
)


def cache_folder() -> Path:
    """Where the entries are. WORKBENCH_CACHE_DIR takes the place of the user's cache folder."""
    root = os.environ.get("WORKBENCH_CACHE_DIR") or user_cache_path("chat-workbench")
    return Path(root).expanduser() / "tokenizers"


def key_for(location: str, folder: Path) -> str:
    """A name that changes with anything that the built tokenizer depends on.

    `folder` holds the model's files, and its path names the commit of a Hub model. `location`
    counts too, because transformers picks some tokenizers' classes by the model's name.
    """
    stamps = [stamp for stamp in file_stamps(folder) if not _UNRELATED_FILE.fullmatch(stamp.name)]
    versions = [_installed_version(package) for package in _BUILDERS]
    parts = [_FORMAT_VERSION, versions, location, str(folder), stamps]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@cache
def _installed_version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def sealed(content: bytes) -> bytes:
    """The content after a line with its checksum."""
    return _checksum(content) + b"\n" + content


def unsealed(data: bytes) -> bytes | None:
    """The content that was sealed, or None if it is damaged."""
    checksum, _, content = data.partition(b"\n")
    if checksum != _checksum(content):
        return None
    return content


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()


def read(key: str) -> bytes | None:
    """The content of an entry, or None if there is no sound one."""
    path = cache_folder() / f"{key}{_SUFFIX}"
    try:
        data = path.read_bytes()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # Marks it as recently used.
    return unsealed(data)


def write(key: str, content: bytes) -> None:
    """Keep an entry if the folder allows. Other processes see all of it or none."""
    folder = cache_folder()
    with suppress(OSError, WorkbenchError):
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / f"{key}{_SUFFIX}", sealed(content))
        _trim(folder)


def _trim(folder: Path) -> None:
    """Remove the least recently used entries, and drafts left by a crash, down to the limits."""
    own = [stamp for stamp in file_stamps(folder) if stamp.name.endswith((_SUFFIX, ".partial"))]
    own.sort(key=lambda stamp: stamp.modified_ns, reverse=True)
    total_bytes = 0
    for index, stamp in enumerate(own):
        total_bytes += stamp.size
        if index >= MOST_ENTRIES or total_bytes > MOST_BYTES:
            (folder / stamp.name).unlink(missing_ok=True)
