"""The parts of other libraries' tokenizers that we use."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal, Protocol, TypeGuard

if TYPE_CHECKING:
    from tokenizers import AddedToken, Encoding, Tokenizer


class TokenizerTables(Protocol):
    """What a transformers tokenizer knows of its tokens. A `TokenizerCopy` knows the same."""

    @property
    def added_tokens_decoder(self) -> Mapping[int, "AddedToken"]: ...

    @property
    def all_special_ids(self) -> list[int]: ...

    def __len__(self) -> int: ...

    def convert_ids_to_tokens(self, token_id: int, /) -> str | bytes | None: ...

    def convert_tokens_to_string(self, tokens: list[str], /) -> str: ...

    def decode(
        self, ids: list[int], /, *, skip_special_tokens: bool, clean_up_tokenization_spaces: bool
    ) -> str: ...


class BatchEncoding(Protocol):
    """What calling a fast tokenizer returns."""

    @property
    def encodings(self) -> list["Encoding"]: ...

    def __getitem__(self, key: Literal["input_ids"], /) -> list[int]: ...


class TransformersTokenizer(TokenizerTables, Protocol):
    """Any of transformers' tokenizers."""

    eos_token: str | None

    def __hash__(self) -> int: ...

    def encode(
        self, text: str, /, *, add_special_tokens: bool, split_special_tokens: bool = ...
    ) -> list[int]: ...


class FastTokenizer(TransformersTokenizer, Protocol):
    """A transformers tokenizer that is backed by the `tokenizers` library."""

    name_or_path: str
    bos_token_id: int | None
    eos_token_id: int | None
    model_max_length: int
    special_tokens_map: dict[str, str]
    split_special_tokens: bool
    backend_tokenizer: "Tokenizer"

    def __call__(
        self, text: str, /, *, add_special_tokens: bool, return_attention_mask: bool, verbose: bool
    ) -> BatchEncoding: ...


class TiktokenEncoding(Protocol):
    """tiktoken's `Encoding`."""

    name: str
    n_vocab: int
    special_tokens_set: set[str]

    def __hash__(self) -> int: ...

    def encode(self, text: str, /, *, allowed_special: Literal["all"]) -> list[int]: ...

    def encode_ordinary(self, text: str, /) -> list[int]: ...

    def encode_single_token(self, text: str, /) -> int: ...

    def decode_single_token_bytes(self, token_id: int, /) -> bytes: ...


def is_transformers(value: object) -> TypeGuard[TransformersTokenizer]:
    return hasattr(value, "added_tokens_decoder")


def is_fast(value: object) -> TypeGuard[FastTokenizer]:
    return bool(getattr(value, "is_fast", False))


def is_tiktoken(value: object) -> TypeGuard[TiktokenEncoding]:
    return hasattr(value, "decode_single_token_bytes")
