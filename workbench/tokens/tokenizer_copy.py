"""An exact copy of a transformers tokenizer that needs only the `tokenizers` library.

Importing transformers takes seconds, and loads torch. Most of its tokenizers only pass calls on
to a backend, which is plain data. The backend is copied as transformers built it, because that
can differ from the model's `tokenizer.json`.
"""

import json
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import TYPE_CHECKING, Self

from workbench.tokens.tokenizer_types import FastTokenizer, is_fast

if TYPE_CHECKING:
    from tokenizers import AddedToken, Tokenizer

# What lies between `Vocabulary` and the backend. A class that has its own does work in Python.
_PASSING_ON = (
    "__call__",
    "__len__",
    "_convert_encoding",
    "_decode",
    "_encode_plus",
    "_get_padding_truncation_strategies",
    "_switch_to_input_mode",
    "added_tokens_decoder",
    "backend_tokenizer",
    "convert_ids_to_tokens",
    "convert_tokens_to_string",
    "decode",
    "encode",
    "set_truncation_and_padding",
)
_SAMPLE = " High  tide's at 06:45,\r\n\tÉté ｆｉ 潮 🌊 "


@dataclass(frozen=True, eq=False)
class TokenizerCopy:
    """A backend as JSON, and the tokenizer's own settings. Members have transformers' names."""

    backend_json: str = field(repr=False)
    name_or_path: str
    all_special_ids: list[int]
    special_tokens_map: dict[str, str]
    bos_token_id: int | None
    eos_token_id: int | None
    model_max_length: int
    split_special_tokens: bool

    @cached_property
    def backend_tokenizer(self) -> "Tokenizer":
        """The backend, set up as transformers sets it up for a call with no options."""
        from tokenizers import Tokenizer
        from tokenizers.models import Unigram

        backend = Tokenizer.from_str(self.backend_json)
        if isinstance(backend.model, Unigram):
            # `from_str` misreads the last bit of some scores, which breaks ties between two
            # splits the other way. Python reads them exactly.
            model = json.loads(self.backend_json)["model"]
            scores = [(piece, score) for piece, score in model["vocab"]]
            backend.model = Unigram(scores, model["unk_id"], model["byte_fallback"])
        backend.no_truncation()
        backend.no_padding()
        backend.encode_special_tokens = self.split_special_tokens
        return backend

    @property
    def added_tokens_decoder(self) -> dict[int, "AddedToken"]:
        return dict(self.backend_tokenizer.get_added_tokens_decoder())

    def __len__(self) -> int:
        return self.backend_tokenizer.get_vocab_size(with_added_tokens=True)

    def convert_ids_to_tokens(self, token_id: int) -> str | None:
        return self.backend_tokenizer.id_to_token(token_id)

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        decoder = self.backend_tokenizer.decoder
        if decoder is None:
            return " ".join(tokens)
        return str(decoder.decode(tokens))

    def decode(
        self, ids: list[int], *, skip_special_tokens: bool, clean_up_tokenization_spaces: bool
    ) -> str:
        """The backend's text. Spaces are never cleaned up."""
        return self.backend_tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def __getstate__(self) -> dict[str, object]:
        """The fields alone. The backend is built again where it is needed."""
        return {member.name: getattr(self, member.name) for member in fields(self)}

    def to_bytes(self) -> bytes:
        """A line of JSON with the settings, and then the backend's JSON."""
        settings = self.__getstate__()
        del settings["backend_json"]
        return f"{json.dumps(settings)}\n{self.backend_json}".encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The copy that gave this `to_bytes()`."""
        settings, _, backend_json = data.partition(b"\n")
        return cls(backend_json.decode(), **json.loads(settings))


def copy_of(tokenizer: object) -> TokenizerCopy | None:
    """A copy of a transformers tokenizer, or None if a copy might give other results."""
    if not is_fast(tokenizer) or _works_in_python(tokenizer):
        return None
    try:
        copy = TokenizerCopy(
            backend_json=tokenizer.backend_tokenizer.to_str(),
            name_or_path=str(tokenizer.name_or_path) or type(tokenizer).__name__,
            all_special_ids=list(tokenizer.all_special_ids),
            special_tokens_map=dict(tokenizer.special_tokens_map),
            bos_token_id=tokenizer.bos_token_id,
            eos_token_id=tokenizer.eos_token_id,
            model_max_length=tokenizer.model_max_length,
            split_special_tokens=tokenizer.split_special_tokens,
        )
        if not _agree(tokenizer, copy):
            return None
    except Exception:  # `tokenizers` raises no narrower class for a part written in Python.
        return None
    return copy


def _works_in_python(tokenizer: FastTokenizer) -> bool:
    """Whether the tokenizer's class, or the object itself, changes encoding or decoding."""
    from transformers import TokenizersBackend

    for name in _PASSING_ON:
        if getattr(type(tokenizer), name, None) is not getattr(TokenizersBackend, name, None):
            return True
    patched = {*vars(tokenizer), *getattr(tokenizer.backend_tokenizer, "__dict__", ())}
    return not patched.isdisjoint(_PASSING_ON)


def _agree(tokenizer: FastTokenizer, copy: TokenizerCopy) -> bool:
    """Whether the copy has the same added tokens, and encodes a sample with them alike.

    Reading a backend numbers and normalizes its added tokens anew, which can change them.
    """
    added = tokenizer.added_tokens_decoder
    if copy.added_tokens_decoder != added:
        return False
    text = _SAMPLE + " a".join(token.content for token in added.values())
    batch = tokenizer(text, add_special_tokens=True, return_attention_mask=False, verbose=False)
    encoding = copy.backend_tokenizer.encode(text, add_special_tokens=True)
    return encoding.ids == batch["input_ids"] and encoding.offsets == batch.encodings[0].offsets
