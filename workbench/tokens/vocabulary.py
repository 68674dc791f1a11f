"""`Vocabulary`, the one interface to every kind of tokenizer, and decoding token by token."""

import codecs
from abc import ABC, abstractmethod
from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Protocol

from workbench.core.errors import RequestError
from workbench.core.files import require_whole_characters
from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.templates.chat_code import ChatCode
from workbench.tokens import size_limits

Offsets = list[tuple[int, int]]
"""For each token, the character at which it starts and the one after its last."""

_CONTEXT_LENGTH_KEYS = ("max_position_embeddings", "n_positions", "seq_length")
# How far `align` looks past text that the tokenizer dropped or changed.
_MOST_SKIPPED_BYTES = 16
_BEGINS_A_CHAR = bytes(not 0x80 <= byte < 0xC0 for byte in range(256))
_FEW_IDS = 10_000  # So few can spell no text that is too long.


class TokenTable(Protocol):
    """The little that parsing needs of a tokenizer."""

    @property
    def added_ids(self) -> dict[str, int]: ...

    def token_bytes(self, token_id: int) -> bytes: ...


class Vocabulary(ABC):
    """A tokenizer, and what its model's config files say about it.

    `load.as_vocabulary` makes one, and `adapters.py` has a subclass for each library.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.caveats: tuple[Finding, ...] = ()  # What holds for any tokens that it makes.
        self.chat_code: ChatCode | None = None
        self._bytes_by_id: dict[int, bytes] = {}

    @property
    @abstractmethod
    def tokenizer(self) -> object:
        """The library's own tokenizer. Asking for it may import transformers and torch."""

    @cached_property
    @abstractmethod
    def added(self) -> dict[int, str]:
        """The tokens that are matched whole, before any other splitting."""

    @cached_property
    @abstractmethod
    def special(self) -> frozenset[int]:
        """The ids that `skip_special_tokens` leaves out."""

    @cached_property
    @abstractmethod
    def size(self) -> int:
        """One more than the highest id."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """The tokenizer's own text for the ids, special tokens included."""

    @abstractmethod
    def _encode(self, text: str, add_special_tokens: bool) -> tuple[list[int], Offsets]: ...

    @abstractmethod
    def _encode_plain(self, text: str) -> list[int]:
        """The ids of a text in which no added token is recognised."""

    @abstractmethod
    def _spell(self, token_id: int) -> bytes:
        """The bytes of an id that is below `size`."""

    @property
    def special_tokens(self) -> dict[str, str]:
        """The text of each named token, such as `bos_token`."""
        return {}

    @cached_property
    def bos_id(self) -> int | None:
        return None

    @cached_property
    def eos_ids(self) -> frozenset[int]:
        """The ids at which generation stops."""
        return frozenset()

    @cached_property
    def context_length(self) -> int | None:
        return None

    @cached_property
    def added_ids(self) -> dict[str, int]:
        """The id of each added token's text."""
        return {text: token_id for token_id, text in self.added.items()}

    @cached_property
    def adds_bos(self) -> bool:
        """Whether `add_special_tokens` puts a BOS token first."""
        with_special, _ = self.encode("a", add_special_tokens=True)
        without, _ = self.encode("a")
        return with_special[:1] == [self.bos_id] and without[:1] != [self.bos_id]

    def encode(self, text: str, *, add_special_tokens: bool = False) -> tuple[list[int], Offsets]:
        """A text's ids, and the characters that each stands for. Too long a text is refused."""
        if not text.isascii():
            require_whole_characters(text, "The text")
        size_limits.require_encodable(text, self._count_tokens)
        return self._encode(text, add_special_tokens)

    def encode_ids(self, text: str) -> list[int]:
        """A text's ids alone, which some tokenizers make faster than with their offsets."""
        if not text.isascii():
            require_whole_characters(text, "The text")
        size_limits.require_encodable(text, self._count_tokens)
        return self._encode_ids(text)

    def _encode_ids(self, text: str) -> list[int]:
        ids, _ = self._encode(text, False)
        return ids

    def _count_tokens(self, text: str) -> int:
        ids, _ = self._encode(text, False)
        return len(ids)

    def encode_inside(self, text: str, *, as_plain_text: bool) -> list[int]:
        """The ids of text from the middle of a prompt. In plain text, no added token is matched."""

        def ids_of(part: str) -> list[int]:
            if as_plain_text:
                return self._encode_plain(part)
            return self.encode(part)[0]

        # SentencePiece puts a space ahead of a text. A newline takes it, and is cut off again.
        newline = ids_of("\n")
        ids = ids_of("\n" + text)
        if ids[: len(newline)] == newline:
            return ids[len(newline) :]
        return ids_of(text)

    def token_bytes(self, token_id: int) -> bytes:
        """What a token stands for. Ids that pad the model's vocabulary stand for nothing."""
        data = self._bytes_by_id.get(token_id)
        if data is None:
            data = b""
            if 0 <= token_id < self.size:
                data = self._spell(token_id)
            self._bytes_by_id[token_id] = data
        return data

    def token_text(self, token_id: int) -> str:
        """A token's text. Bytes that are no whole character are written as `\\xf0`."""
        return self.token_bytes(token_id).decode(errors="backslashreplace")

    def text_of(self, ids: Sequence[int]) -> str:
        """What the tokens spell. Unlike `decode`, it keeps a leading space."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def align(self, ids: Sequence[int], text: str) -> Offsets:
        """The tokens' offsets in a text, found from their bytes.

        A token that the text doesn't hold, such as an added BOS, gets no width.
        """
        data = text.encode()
        char_of_byte = _char_of_each_byte(data)
        offsets = []
        position = 0
        for token_id in ids:
            piece = self.token_bytes(token_id)
            if not data.startswith(piece, position):
                position, piece = _find_nearby(data, piece, position)
            start = char_of_byte[position]
            position += len(piece)
            end = char_of_byte[position - 1] + 1 if piece else start
            offsets.append((start, end))
        return offsets

    def check_ids(self, ids: Sequence[object]) -> list[int]:
        """The ids as a new list of integers. Anything but this tokenizer's ids is refused."""
        size_limits.require_tokens(len(ids))
        checked = []
        for index, value in enumerate(ids):
            token_id = _as_integer(value)
            if token_id is None or not 0 <= token_id < self.size:
                raise RequestError(
                    f"Token {index} is {value!r}, but the ids of {self.name} run from 0 to "
                    f"{self.size - 1}. Check that the ids come from this tokenizer."
                )
            checked.append(token_id)
        if len(checked) > _FEW_IDS:
            size_limits.require_bytes(sum(map(len, map(self.token_bytes, checked))))
        return checked


def _char_of_each_byte(data: bytes) -> Sequence[int]:
    """For each byte of UTF-8, and for the place after the last, the index of its character."""
    if data.isascii():
        return range(len(data) + 1)
    beginnings = data[1:].translate(_BEGINS_A_CHAR) + b"\x01"
    return array("I", accumulate(beginnings, initial=0))


def _as_integer(value: object) -> int | None:
    """Python's, numpy's or torch's integer as an `int`, and None for anything else."""
    if not hasattr(value, "__index__"):
        return None
    try:
        return int(value.__index__())
    except TypeError:  # A tensor of floats, or of several numbers.
        return None


def _find_nearby(data: bytes, piece: bytes, position: int) -> tuple[int, bytes]:
    """Where a piece lies soon after `position`, without its leading spaces, or an empty piece."""
    piece = piece.lstrip(b" ")
    found = data.find(piece, position, position + len(piece) + _MOST_SKIPPED_BYTES)
    if found < 0:
        return position, b""
    return found, piece


class IncrementalDecoder:
    """Text for one token at a time. The bytes of a character are held until it is whole."""

    def __init__(self, vocabulary: TokenTable) -> None:
        self._bytes_of = vocabulary.token_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token_id: int) -> str:
        """The characters that this token completes."""
        return self._decoder.decode(self._bytes_of(token_id))


def context_length_of(config: Json) -> int | None:
    """The context length in a model's `config.json`."""
    for section in (config.get("text_config") or {}, config):
        for key in _CONTEXT_LENGTH_KEYS:
            length = section.get(key)
            if isinstance(length, int):
                return length
    return None
