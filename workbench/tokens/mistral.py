"""The `Vocabulary` of transformers' `MistralCommonBackend`, which has no added tokens."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from workbench.tokens.adapters import ModelLimits
from workbench.tokens.vocabulary import Offsets, Vocabulary

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")


class MistralVocabulary(Vocabulary):
    """mistral-common's tokens. It never reads a control token in text, but a template needs that.

    So `encode` matches control tokens whole, like any other vocabulary's. A chat's ids come from
    mistral-common itself, with the prompt.
    """

    def __init__(self, tokenizer: Any, limits: ModelLimits) -> None:
        super().__init__(tokenizer.name_or_path or type(tokenizer).__name__)
        self._tokenizer = tokenizer
        self._limits = limits

    @property
    def tokenizer(self) -> Any:
        return self._tokenizer

    @property
    def _pieces(self) -> Any:
        """mistral-common's tokenizer of plain text."""
        return self._tokenizer.tokenizer.instruct_tokenizer.tokenizer

    @cached_property
    def added(self) -> dict[int, str]:
        ids = self._tokenizer.all_special_ids
        return dict(zip(ids, self._tokenizer.convert_ids_to_tokens(ids), strict=True))

    @cached_property
    def special(self) -> frozenset[int]:
        return frozenset(self.added)

    @property
    def special_tokens(self) -> dict[str, str]:
        return dict(self._tokenizer.special_tokens_map)

    @cached_property
    def size(self) -> int:
        return len(self._tokenizer)

    @cached_property
    def bos_id(self) -> int | None:
        return int(self._pieces.bos_id)

    @cached_property
    def eos_ids(self) -> frozenset[int]:
        return self._limits.eos_ids | {self._pieces.eos_id}

    @cached_property
    def context_length(self) -> int | None:
        return self._limits.context_length

    def decode(self, ids: Sequence[int]) -> str:
        return self.text_of(ids)

    @cached_property
    def _control_token(self) -> re.Pattern[str]:
        longest_first = sorted(self.added_ids, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, longest_first))})")

    def _encode(self, text: str, add_special_tokens: bool) -> tuple[list[int], Offsets]:
        ids = []
        for index, part in enumerate(self._control_token.split(text)):
            ids += [self.added_ids[part]] if index % 2 else self._encode_plain(part)
        offsets = self.align(ids, text)
        if add_special_tokens:
            return [self._pieces.bos_id, *ids], [(0, 0), *offsets]
        return ids, offsets

    def _encode_plain(self, text: str) -> list[int]:
        return list(self._pieces.encode(text, bos=False, eos=False))

    def _spell(self, token_id: int) -> bytes:
        if token_id in self.added:
            return self.added[token_id].encode()
        if hasattr(self._pieces, "id_to_byte_piece"):
            return bytes(self._pieces.id_to_byte_piece(token_id))
        piece: str = self._pieces.id_to_piece(token_id)  # It is a SentencePiece model.
        byte_token = _BYTE_TOKEN.fullmatch(piece)
        if byte_token:
            return bytes.fromhex(byte_token[1])
        return piece.replace("▁", " ").encode()
