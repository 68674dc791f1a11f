"""The chat templates and special tokens in a GGUF file's header. The tensors are never read."""

import mmap
import struct
from pathlib import Path

from workbench.core import limits
from workbench.core.errors import WorkbenchError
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


def is_gguf(path: Path) -> bool:
    """Whether a file begins as GGUF does, whatever its name."""
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def read_gguf(path: Path) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Templates by name, special tokens by variable, and stop tokens."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            metadata = _HeaderReader(data).metadata()
    except (struct.error, ValueError, LookupError, OverflowError, RecursionError) as error:
        raise WorkbenchError(
            f"{path} has a damaged or cut GGUF header ({error}). Download it again."
        ) from error
    templates = {}
    for key, value in metadata.items():
        if key.startswith(_TEMPLATE_KEY) and isinstance(value, str):
            name = key.removeprefix(_TEMPLATE_KEY).lstrip(".")
            templates[name or "default"] = value
    special_tokens = {}
    for variable, name in _SPECIAL_TOKENS.items():
        text = _token(metadata, name)
        if text:
            special_tokens[variable] = text
    stop_tokens = [_token(metadata, name) for name in _STOP_TOKENS]
    return templates, special_tokens, [text for text in stop_tokens if text]


def _token(metadata: Json, name: str) -> str | None:
    """The text of the special token that GGUF calls `name`."""
    vocabulary = metadata.get("tokenizer.ggml.tokens")
    if not isinstance(vocabulary, list):
        return None
    token_id = metadata.get(f"tokenizer.ggml.{name}_token_id")
    if isinstance(token_id, int) and 0 <= token_id < len(vocabulary):
        return str(vocabulary[token_id])
    return None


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
        """Every key with its value. Arrays of numbers are skipped, and given as None."""
        version = self._integer("I")
        if version not in (2, 3):
            raise ValueError(f"version {version} is not 2 or 3")
        self._integer("Q")  # The number of tensors.
        metadata = {}
        for _ in range(self._counted(self._integer("Q"))):
            key = self._string()
            metadata[key] = self._value(self._integer("I"))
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

    def _value(self, kind: int) -> object:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._scalar(_SCALARS[kind])
        item_kind = self._integer("I")
        length = self._integer("Q")
        if item_kind in _SCALARS:
            self._position += length * struct.calcsize(_SCALARS[item_kind])
            return None
        return [self._value(item_kind) for _ in range(self._counted(length))]
