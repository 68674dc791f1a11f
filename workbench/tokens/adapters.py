"""The `Vocabulary` of a transformers tokenizer, and that of a tiktoken encoding."""

import re
import threading
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.files import read_json
from workbench.core.values import Json
from workbench.tokens.tokenizer_copy import TokenizerCopy
from workbench.tokens.tokenizer_types import TiktokenEncoding, TransformersTokenizer, is_fast
from workbench.tokens.vocabulary import Offsets, Vocabulary, context_length_of
from workbench.tokens.word_cache import WordCache, word_cache

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# transformers writes a huge `model_max_length` where there is no limit.
_NO_LIMIT = 10**9
_LONG_TEXT_CHARS = 20_000
_LOADING_ORIGINAL = threading.Lock()


def _byte_level_alphabet() -> dict[str, bytes]:
    """The byte that each character of a byte-level token stands for.

    A byte is spelled as its own code point, but BPE moves those that don't print to 256 and up.
    """
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    alphabet = {chr(byte): bytes([byte]) for byte in range(256)}
    others = sorted(set(range(256)) - set(printable))
    for index, byte in enumerate(others):
        alphabet[chr(256 + index)] = bytes([byte])
    return alphabet


_BYTE_OF_CHAR = _byte_level_alphabet()


class ModelLimits(NamedTuple):
    """What a model's config files say about where a sequence ends."""

    eos_ids: frozenset[int]
    context_length: int | None


def read_limits(origin: str) -> ModelLimits:
    """The limits of the model in a folder, or in the Hub client's cache. No network is used."""
    listed = _read_config(origin, "generation_config.json").get("eos_token_id")
    if not isinstance(listed, list):
        listed = [listed]
    eos_ids = frozenset(token_id for token_id in listed if isinstance(token_id, int))
    return ModelLimits(eos_ids, context_length_of(_read_config(origin, "config.json")))


def _read_config(origin: str, filename: str) -> Json:
    """A config file's object, or an empty one if the file is missing or unusable."""
    from huggingface_hub import try_to_load_from_cache

    if not origin:
        return {}
    try:
        path: object = Path(origin, filename)
        if not Path(origin).is_dir():
            path = try_to_load_from_cache(origin, filename)
        if not isinstance(path, str | Path):
            return {}
        config = read_json(path)
    except (WorkbenchError, ValueError):
        return {}
    if not isinstance(config, dict):
        return {}
    return config


class TransformersVocabulary(Vocabulary):
    """A transformers tokenizer, or a copy of one that works without transformers.

    A copy comes with `load_original`. That is called when `tokenizer` is first asked for, and
    from then on the original does the work, so that a user's changes to it count.
    """

    def __init__(
        self,
        tokenizer: TransformersTokenizer | TokenizerCopy,
        limits: ModelLimits | None = None,
        load_original: Callable[[], TransformersTokenizer] | None = None,
    ) -> None:
        super().__init__(getattr(tokenizer, "name_or_path", "") or type(tokenizer).__name__)
        self.in_use = tokenizer
        self._limits = limits
        self._load_original = load_original

    @property
    def tokenizer(self) -> TransformersTokenizer | TokenizerCopy:
        with _LOADING_ORIGINAL:
            if self._load_original is not None:
                self.in_use = self._load_original()
                self._load_original = None
                self._forget_tables()
        return self.in_use

    def _forget_tables(self) -> None:
        """Drop what was read from the copy, so that it is read again from the original."""
        self._bytes_by_id = {}
        for name in list(vars(self)):
            if isinstance(getattr(type(self), name, None), cached_property):
                delattr(self, name)

    @property
    def limits(self) -> ModelLimits:
        """Those given, or else those of the model that the tokenizer was loaded from."""
        if self._limits is None:
            self._limits = read_limits(getattr(self.in_use, "name_or_path", ""))
        return self._limits

    @cached_property
    def added(self) -> dict[int, str]:
        tokens = self.in_use.added_tokens_decoder
        return {token_id: token.content for token_id, token in tokens.items()}

    @cached_property
    def special(self) -> frozenset[int]:
        tokens = self.in_use.added_tokens_decoder
        flagged = [token_id for token_id, token in tokens.items() if token.special]
        return frozenset([*flagged, *self.in_use.all_special_ids])

    @property
    def special_tokens(self) -> dict[str, str]:
        named = getattr(self.in_use, "special_tokens_map", {})
        return {name: text for name, text in named.items() if isinstance(text, str)}

    @cached_property
    def size(self) -> int:
        return max(len(self.in_use), max(self.added, default=0) + 1)

    @cached_property
    def bos_id(self) -> int | None:
        return getattr(self.in_use, "bos_token_id", None)

    @cached_property
    def eos_ids(self) -> frozenset[int]:
        own = getattr(self.in_use, "eos_token_id", None)
        if isinstance(own, int):
            return self.limits.eos_ids | {own}
        return self.limits.eos_ids

    @cached_property
    def context_length(self) -> int | None:
        if self.limits.context_length:
            return self.limits.context_length
        declared: int | None = getattr(self.in_use, "model_max_length", None)
        if declared and declared < _NO_LIMIT:
            return declared
        return None

    def decode(self, ids: Sequence[int]) -> str:
        return self.in_use.decode(
            list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False
        )

    def _encode(self, text: str, add_special_tokens: bool) -> tuple[list[int], Offsets]:
        tokenizer = self.in_use
        if isinstance(tokenizer, TokenizerCopy):
            backend = tokenizer.backend_tokenizer
            if len(text) < _LONG_TEXT_CHARS:
                encoding = backend.encode(text, add_special_tokens=add_special_tokens)
            else:  # `encode` would hold the GIL, and so stop every other thread.
                (encoding,) = backend.encode_batch([text], add_special_tokens=add_special_tokens)
            return encoding.ids, encoding.offsets
        if is_fast(tokenizer):
            batch = tokenizer(
                text,
                add_special_tokens=add_special_tokens,
                return_attention_mask=False,
                verbose=False,
            )
            return batch["input_ids"], batch.encodings[0].offsets
        ids = list(tokenizer.encode(text, add_special_tokens=add_special_tokens))
        return ids, self.align(ids, text)

    @cached_property
    def _word_cache(self) -> WordCache | None:
        """It is only for a copy, which nobody changes."""
        if not isinstance(self.in_use, TokenizerCopy):
            return None
        return word_cache(self.in_use.backend_tokenizer)

    def _encode_ids(self, text: str) -> list[int]:
        if not isinstance(self.in_use, TokenizerCopy):
            return super()._encode_ids(text)
        if self._word_cache is not None:
            return self._word_cache.encode(text)
        backend = self.in_use.backend_tokenizer
        (encoding,) = backend.encode_batch_fast([text], add_special_tokens=False)
        ids: list[int] = encoding.ids
        return ids

    def _encode_plain(self, text: str) -> list[int]:
        tokenizer = self.in_use
        if not isinstance(tokenizer, TokenizerCopy) and not hasattr(tokenizer, "backend_tokenizer"):
            return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
        # `split_special_tokens` would still match the added tokens that are not flagged special.
        backend = tokenizer.backend_tokenizer
        if backend.normalizer:
            text = backend.normalizer.normalize_str(text)
        words = [text]
        if backend.pre_tokenizer:
            words = [word for word, _ in backend.pre_tokenizer.pre_tokenize_str(text)]
        ids = []
        for word in words:
            ids += [token.id for token in backend.model.tokenize(word)]
        return ids

    def _spell(self, token_id: int) -> bytes:
        if token_id in self.added:
            return self.added[token_id].encode()
        token = self.in_use.convert_ids_to_tokens(token_id) or ""
        if isinstance(token, bytes):
            return token
        if self._is_byte_level:
            return b"".join(_BYTE_OF_CHAR.get(char) or char.encode() for char in token)
        byte_token = _BYTE_TOKEN.fullmatch(token)
        if byte_token:
            return bytes.fromhex(byte_token[1])
        # Decoded after another token, it keeps the space that it would lose at the start.
        return self.in_use.convert_tokens_to_string(["a", token]).removeprefix("a").encode()

    @cached_property
    def _is_byte_level(self) -> bool:
        """Whether tokens spell bytes, as the two of "é" are spelled here."""
        return self.in_use.convert_tokens_to_string(["Ã", "©"]) == "é"


class TiktokenVocabulary(Vocabulary):
    """A tiktoken encoding. It has no BOS, EOS or context length."""

    def __init__(self, encoding: TiktokenEncoding) -> None:
        super().__init__(encoding.name)
        self._encoding = encoding

    @property
    def tokenizer(self) -> TiktokenEncoding:
        return self._encoding

    @cached_property
    def added(self) -> dict[int, str]:
        encoding = self._encoding
        return {encoding.encode_single_token(text): text for text in encoding.special_tokens_set}

    @cached_property
    def special(self) -> frozenset[int]:
        return frozenset(self.added)

    @cached_property
    def size(self) -> int:
        return self._encoding.n_vocab

    def decode(self, ids: Sequence[int]) -> str:
        return self.text_of(ids)

    def _encode(self, text: str, add_special_tokens: bool) -> tuple[list[int], Offsets]:
        ids = self._encoding.encode(text, allowed_special="all")
        return ids, self.align(ids, text)

    def _encode_plain(self, text: str) -> list[int]:
        return self._encoding.encode_ordinary(text)

    def _spell(self, token_id: int) -> bytes:
        try:
            return self._encoding.decode_single_token_bytes(token_id)
        except KeyError:  # A gap between the ordinary ids and the special ones.
            return b""
