"""The chat templates and special tokens in a GGUF file's header. The tensors are never read."""

import mmap
import struct
from pathlib import Path
from typing import Any

from workbench.core.errors import WorkbenchError

MAGIC = b"GGUF"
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
_STRING, _ARRAY = 8, 9
_TOKEN_KEYS = {
    "bos_token": "bos",
    "eos_token": "eos",
    "unk_token": "unknown",
    "pad_token": "padding",
}
_TEMPLATE = "tokenizer.chat_template"


class _Header:
    def __init__(self, data: mmap.mmap) -> None:
        self._data, self._position = data, len(MAGIC)
        self._order = "<" if data[4] else ">"  # The version is small, so its first byte tells.

    def _scalar(self, code: str) -> Any:
        (value,) = struct.unpack_from(self._order + code, self._data, self._position)
        self._position += struct.calcsize(code)
        return value

    def _string(self) -> str:
        length = self._scalar("Q")
        self._position += length
        if self._position > len(self._data):
            raise ValueError("a string runs past the end")
        return self._data[self._position - length : self._position].decode(errors="replace")

    def _value(self, kind: int) -> Any:
        if kind == _STRING:
            return self._string()
        if kind != _ARRAY:
            return self._scalar(_SCALARS[kind])
        element, length = self._scalar("I"), self._scalar("Q")
        if element in _SCALARS:
            self._position += length * struct.calcsize(_SCALARS[element])
            return None
        return [self._value(element) for _ in range(length)]

    def metadata(self) -> dict[str, Any]:
        if (version := self._scalar("I")) not in (2, 3):
            raise ValueError(f"version {version} is not 2 or 3")
        self._scalar("Q")  # The number of tensors.
        return {self._string(): self._value(self._scalar("I")) for _ in range(self._scalar("Q"))}


def read_gguf(path: Path) -> tuple[dict[str, str], dict[str, str], list[str]]:
    """Templates by name, special tokens by variable, and stop tokens."""
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            metadata = _Header(data).metadata()
    except (struct.error, ValueError, LookupError, OverflowError, RecursionError) as error:
        raise WorkbenchError(
            f"{path} has a damaged or cut GGUF header ({error}). Download it again."
        ) from error
    vocabulary = metadata.get("tokenizer.ggml.tokens") or []

    def token(name: str) -> str | None:
        index = metadata.get(f"tokenizer.ggml.{name}_token_id")
        return (
            str(vocabulary[index])
            if isinstance(index, int) and 0 <= index < len(vocabulary)
            else None
        )

    templates = {
        key.removeprefix(_TEMPLATE).lstrip(".") or "default": value
        for key, value in metadata.items()
        if key.startswith(_TEMPLATE) and isinstance(value, str)
    }
    special = {variable: text for variable, name in _TOKEN_KEYS.items() if (text := token(name))}
    return templates, special, [text for name in ("eos", "eot", "eom") if (text := token(name))]
