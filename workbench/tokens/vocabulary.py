"""One interface to transformers', tokenizers' and tiktoken's tokenizers."""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

from workbench.core.errors import RequestError, WorkbenchError
from workbench.core.files import read_json, require_whole_characters

Offsets = list[tuple[int, int]]

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
# Byte-level BPE spells printable bytes as themselves, and the rest as the code points from 256 on.
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + index): byte for index, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE)))
}


class TokenTable(Protocol):
    """The little that parsing needs of a tokenizer."""

    @property
    def added_ids(self) -> dict[str, int]: ...

    def token_bytes(self, token_id: int) -> bytes: ...


class Vocabulary:
    """A transformers tokenizer, and what its model's config files say about it."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self.name: str = getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__
        self._bytes: dict[int, bytes] = {}

    @cached_property
    def added(self) -> dict[int, str]:
        """The tokens that are matched whole, before any other splitting."""
        return {
            index: token.content for index, token in self.tokenizer.added_tokens_decoder.items()
        }

    @cached_property
    def added_ids(self) -> dict[str, int]:
        return {text: index for index, text in self.added.items()}

    @cached_property
    def special(self) -> frozenset[int]:
        flagged = [
            index for index, token in self.tokenizer.added_tokens_decoder.items() if token.special
        ]
        return frozenset([*flagged, *self.tokenizer.all_special_ids])

    @property
    def special_tokens(self) -> dict[str, str]:
        """The text of each named token, such as `bos_token`."""
        named = getattr(self.tokenizer, "special_tokens_map", {})
        return {name: text for name, text in named.items() if isinstance(text, str)}

    @cached_property
    def size(self) -> int:
        return max(len(self.tokenizer), max(self.added, default=0) + 1)

    @cached_property
    def bos_id(self) -> int | None:
        return getattr(self.tokenizer, "bos_token_id", None)

    @cached_property
    def eos_ids(self) -> frozenset[int]:
        listed = self._config("generation_config.json").get("eos_token_id")
        ids = [
            *(listed if isinstance(listed, list) else [listed]),
            getattr(self.tokenizer, "eos_token_id", None),
        ]
        return frozenset(index for index in ids if isinstance(index, int))

    @cached_property
    def context_length(self) -> int | None:
        declared = getattr(self.tokenizer, "model_max_length", None)
        return context_length_of(self._config("config.json")) or (
            declared if declared and declared < 10**9 else None
        )

    def _config(self, filename: str) -> dict[str, Any]:
        """From the folder or the cache that the tokenizer came from. No network is used."""
        from huggingface_hub import try_to_load_from_cache

        origin = getattr(self.tokenizer, "name_or_path", "")
        with suppress(WorkbenchError, ValueError):
            path = (
                Path(origin, filename)
                if Path(origin).is_dir()
                else try_to_load_from_cache(origin, filename)
            )
            if (
                origin
                and isinstance(path, str | Path)
                and isinstance(config := read_json(path), dict)
            ):
                return config
        return {}

    @cached_property
    def adds_bos(self) -> bool:
        return (
            self.encode("a", add_special_tokens=True)[0][:1]
            == [self.bos_id]
            != self.encode("a")[0][:1]
        )

    def encode(self, text: str, *, add_special_tokens: bool = False) -> tuple[list[int], Offsets]:
        if not text.isascii():
            require_whole_characters(text, "The text")
        if getattr(self.tokenizer, "is_fast", False):
            encoding = self.tokenizer(
                text,
                add_special_tokens=add_special_tokens,
                return_attention_mask=False,
                verbose=False,
            )
            return encoding["input_ids"], encoding.encodings[0].offsets
        ids = list(self.tokenizer.encode(text, add_special_tokens=add_special_tokens))
        return ids, self.align(ids, text)

    def encode_inside(self, text: str, *, as_plain_text: bool) -> list[int]:
        """Text from the middle of a prompt. The newline takes the space that SentencePiece puts first."""
        encode = self._encode_plain if as_plain_text else lambda each: self.encode(each)[0]
        newline, ids = encode("\n"), encode("\n" + text)
        return ids[len(newline) :] if ids[: len(newline)] == newline else encode(text)

    def _encode_plain(self, text: str) -> list[int]:
        backend = getattr(self.tokenizer, "backend_tokenizer", None)
        if backend is None:
            return list(
                self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)
            )
        text = backend.normalizer.normalize_str(text) if backend.normalizer else text
        words = (
            [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
            if backend.pre_tokenizer
            else [text]
        )
        return [token.id for word in words for token in backend.model.tokenize(word)]

    def decode(self, ids: Sequence[int]) -> str:
        return str(
            self.tokenizer.decode(
                list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False
            )
        )

    def token_bytes(self, token_id: int) -> bytes:
        """What a token stands for. Ids that pad the model's vocabulary stand for nothing."""
        if token_id not in self._bytes:
            self._bytes[token_id] = self._spell(token_id) if 0 <= token_id < self.size else b""
        return self._bytes[token_id]

    def _spell(self, token_id: int) -> bytes:
        if token_id in self.added:
            return self.added[token_id].encode()
        token = self.tokenizer.convert_ids_to_tokens(token_id) or ""
        if isinstance(token, bytes):
            return token
        if self._is_byte_level:
            return b"".join(
                bytes([_BYTE_OF[char]]) if char in _BYTE_OF else char.encode() for char in token
            )
        if byte := _BYTE_TOKEN.fullmatch(token):
            return bytes.fromhex(byte[1])
        # Decoded after another token, it keeps the space that it would lose at the start.
        return str(self.tokenizer.convert_tokens_to_string(["a", token])).removeprefix("a").encode()

    @cached_property
    def _is_byte_level(self) -> bool:
        return bool(self.tokenizer.convert_tokens_to_string(["a", "Ġb"]) == "a b")

    def token_text(self, token_id: int) -> str:
        return self.token_bytes(token_id).decode(errors="backslashreplace")

    def text_of(self, ids: Sequence[int]) -> str:
        """What the tokens spell. Unlike `decode`, it keeps a leading space."""
        return b"".join(map(self.token_bytes, ids)).decode(errors="replace")

    def align(self, ids: Sequence[int], text: str) -> Offsets:
        """Character offsets from bytes. A token that the text doesn't hold, such as an added BOS, gets no width."""
        data = text.encode()
        char_of_byte = [index for index, char in enumerate(text) for _ in range(len(char.encode()))]
        char_of_byte.append(len(text))
        offsets, position = [], 0
        for token_id in ids:
            piece = self.token_bytes(token_id)
            if not data.startswith(piece, position):
                piece = piece.lstrip(b" ")
                found = data.find(piece, position, position + len(piece) + 16)
                position, piece = (found, piece) if found >= 0 else (position, b"")
            start, position = char_of_byte[position], position + len(piece)
            offsets.append((start, char_of_byte[position - 1] + 1 if piece else start))
        return offsets

    def check_ids(self, ids: Sequence[Any]) -> list[int]:
        for index, token_id in enumerate(ids):
            if not hasattr(token_id, "__index__") or not 0 <= token_id < self.size:
                raise RequestError(
                    f"Token {index} is {token_id!r}, but the ids of {self.name} run from 0 to {self.size - 1}. "
                    "Check that the ids come from this tokenizer."
                )
        return [int(token_id) for token_id in ids]


class TiktokenVocabulary(Vocabulary):
    def __init__(self, encoding: Any) -> None:
        super().__init__(encoding)
        self.name, self.size = encoding.name, encoding.n_vocab
        self.added = {
            encoding.encode_single_token(text): text for text in encoding.special_tokens_set
        }
        self.special = frozenset(self.added)

    def encode(self, text: str, *, add_special_tokens: bool = False) -> tuple[list[int], Offsets]:
        require_whole_characters(text, "The text")
        ids = self.tokenizer.encode(text, allowed_special="all")
        return ids, self.align(ids, text)

    def _encode_plain(self, text: str) -> list[int]:
        return list(self.tokenizer.encode_ordinary(text))

    def decode(self, ids: Sequence[int]) -> str:
        return self.text_of(ids)

    def _spell(self, token_id: int) -> bytes:
        try:
            return bytes(self.tokenizer.decode_single_token_bytes(token_id))
        except KeyError:
            return b""


class IncrementalDecoder:
    """Text for one token at a time. The bytes of a character are held until it is whole."""

    def __init__(self, vocabulary: TokenTable) -> None:
        self._bytes_of = vocabulary.token_bytes
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")

    def push(self, token_id: int) -> str:
        return self._decoder.decode(self._bytes_of(token_id))


def context_length_of(config: dict[str, Any]) -> int | None:
    sources, keys = (
        (config.get("text_config") or {}, config),
        ("max_position_embeddings", "n_positions", "seq_length"),
    )
    return next(
        (source[key] for source in sources for key in keys if isinstance(source.get(key), int)),
        None,
    )
