"""A GGUF file's header, with its templates and its tokenizer. The tensors are never read."""

import mmap
import re
import struct
from functools import lru_cache
from pathlib import Path
from typing import Any

from workbench.core import limits
from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.repository import FileStamp, file_stamp
from workbench.core.values import Json

MAGIC = b"GGUF"

# GGUF's value types. The scalar ones map to `struct`'s format characters.
_SCALARS = {
    0: "B",
    1: "b",
    2: "H",
    3: "h",
    4: "I",
    5: "i",
    6: "f",
    7: "?",
    10: "Q",
    11: "q",
    12: "d",
}
_STRING = 8
_ARRAY = 9

_TEMPLATE_KEY = "tokenizer.chat_template"
_SPECIAL_TOKENS = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "pad_token": "padding",
}
_STOP_TOKENS = ("eos", "eot", "eom")
_TOKENIZER = "tokenizer.ggml."
_NUMBER_LISTS = (f"{_TOKENIZER}token_type", f"{_TOKENIZER}scores")
_SHARD_NUMBER = re.compile(r"-\d{5}(?=-of-\d{5}\.\w+$)")

# The types of token that are matched whole, before any other splitting.
UNKNOWN_TOKEN = 2
CONTROL_TOKEN = 3
USER_DEFINED_TOKEN = 4


def is_gguf(path: Path) -> bool:
    """Whether a file begins as GGUF does, whatever its name."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def not_gguf(name: str) -> ModelError:
    """The error for a .gguf file that holds something else."""
    return ModelError(
        f"{name} does not begin with {MAGIC.decode()}, so it is no GGUF file. Download it again."
    )


class Header:
    """The metadata of a GGUF model. `path` is the file that holds them."""

    def __init__(self, path: Path, metadata: Json) -> None:
        self.path = path
        self.metadata = metadata

    def tokenizer_value(self, name: str, default: object = None) -> Any:
        return self.metadata.get(_TOKENIZER + name, default)

    @property
    def architecture(self) -> str:
        return str(self.metadata.get("general.architecture"))

    @property
    def is_split(self) -> bool:
        return self.metadata.get("split.count") not in (None, 0, 1)

    @property
    def context_length(self) -> int | None:
        length = self.metadata.get(f"{self.architecture}.context_length")
        return length if isinstance(length, int) else None

    @property
    def templates(self) -> dict[str, str]:
        """The chat templates, by name."""
        templates = {}
        for key, value in self.metadata.items():
            if key.startswith(_TEMPLATE_KEY) and isinstance(value, str):
                name = key.removeprefix(_TEMPLATE_KEY).lstrip(".")
                templates[name or "default"] = value
        return templates

    @property
    def tokens(self) -> list[str]:
        """Each id's text."""
        tokens = self.tokenizer_value("tokens")
        return tokens if isinstance(tokens, list) else []

    @property
    def added_types(self) -> dict[int, int]:
        """The type of each id that is matched whole."""
        whole = (UNKNOWN_TOKEN, CONTROL_TOKEN, USER_DEFINED_TOKEN)
        kinds = self.tokenizer_value("token_type")
        if not isinstance(kinds, list):
            kinds = []
        numbered = enumerate(kinds[: len(self.tokens)])
        added = {token_id: kind for token_id, kind in numbered if kind in whole}
        return dict.fromkeys(self.stop_ids, CONTROL_TOKEN) | added

    @property
    def special_tokens(self) -> dict[str, str]:
        """The special tokens, by the variable that a template reads."""
        tokens = {}
        for variable, name in _SPECIAL_TOKENS.items():
            token_id = self.token_id(name)
            if token_id is not None:
                tokens[variable] = str(self.tokens[token_id])
        return tokens

    @property
    def stop_ids(self) -> list[int]:
        return [token_id for token_id in map(self.token_id, _STOP_TOKENS) if token_id is not None]

    def token_id(self, name: str) -> int | None:
        """The id of the special token that GGUF calls `name`."""
        token_id = self.tokenizer_value(f"{name}_token_id")
        if isinstance(token_id, int) and 0 <= token_id < len(self.tokens):
            return token_id
        return None


def read_header(path: Path) -> Header:
    """The header of a file's model. Of a model that is split, only the first shard has it."""
    header = _read(path, file_stamp(path))
    if not header.metadata.get("split.no"):
        return header
    first = path.with_name(_SHARD_NUMBER.sub("-00001", path.name))
    if first == path or not is_gguf(first):
        wanted = "the one named …-00001-of-…" if first == path else first.name
        raise ModelError(
            f"{path} is a later shard of a split model. Only the first shard has the template and "
            f"the tokenizer, and it is not beside this one. Give {wanted}."
        )
    return _read(first, file_stamp(first))


@lru_cache(maxsize=2)
def _read(path: Path, stamp: FileStamp | None) -> Header:
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return Header(path, _HeaderReader(data).metadata())
    except (struct.error, ValueError, LookupError, OverflowError, RecursionError) as error:
        raise WorkbenchError(
            f"{path} has a damaged or cut GGUF header ({error}). Download it again."
        ) from error


class _HeaderReader:
    """Reads a header's values in order."""

    def __init__(self, data: mmap.mmap) -> None:
        self._data = data
        self._position = len(MAGIC)
        self._values = 0
        self._text_bytes = 0
        # The version comes next and is small, so its first byte tells the byte order.
        self._byte_order = "<" if data[self._position] else ">"

    def metadata(self) -> Json:
        """Every key with its value. Arrays of numbers are None, except the tokenizer's."""
        version = self._integer("I")
        if version not in (2, 3):
            raise ValueError(f"version {version} is not 2 or 3")
        self._integer("Q")  # The number of tensors.
        metadata = {}
        for _ in range(self._counted(self._integer("Q"))):
            key = self._string()
            metadata[key] = self._value(self._integer("I"), key in _NUMBER_LISTS)
        return metadata

    def _counted(self, length: int) -> int:
        """`length`, if so many more values may be read. Zeros read as endless empty strings."""
        self._values += length
        if self._values > limits.GGUF_VALUES:
            raise ValueError(f"it lists more than the limit of {limits.GGUF_VALUES:,} values")
        return length

    def _scalar(self, code: str) -> float:
        value: float = struct.unpack_from(self._byte_order + code, self._data, self._position)[0]
        self._position += struct.calcsize(code)
        return value

    def _integer(self, code: str) -> int:
        return int(self._scalar(code))

    def _string(self) -> str:
        length = self._integer("Q")
        start = self._position
        self._position += length
        if self._position > len(self._data):
            raise ValueError("a string runs past the end")
        self._text_bytes += length
        if self._text_bytes > limits.FILE_BYTES:
            raise ValueError(f"its text is over the limit of {limits.FILE_BYTES // limits.MB} MB")
        return self._data[start : self._position].decode(errors="replace")

    def _value(self, kind: int, with_numbers: bool = False) -> object:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._scalar(_SCALARS[kind])
        item_kind = self._integer("I")
        length = self._integer("Q")
        if item_kind in _SCALARS:
            start = self._position
            self._position += length * struct.calcsize(_SCALARS[item_kind])
            if not with_numbers:
                return None
            layout = f"{self._byte_order}{self._counted(length)}{_SCALARS[item_kind]}"
            return list(struct.unpack_from(layout, self._data, start))
        return [self._value(item_kind) for _ in range(self._counted(length))]
