"""A vocabulary that other processes can use without importing transformers, which takes seconds."""

from collections.abc import Sequence

from workbench.core.files import require_whole_characters
from workbench.tokens.vocabulary import Offsets, Vocabulary


class _Detached(Vocabulary):
    def __init__(self, original: Vocabulary) -> None:
        backend = original.tokenizer.backend_tokenizer
        super().__init__(type(backend).from_str(backend.to_str()))
        self.tokenizer.no_truncation()
        self.tokenizer.no_padding()
        for name in (
            "name",
            "added",
            "special",
            "size",
            "bos_id",
            "eos_ids",
            "context_length",
            "adds_bos",
        ):
            setattr(self, name, getattr(original, name))

    def encode(self, text: str, *, add_special_tokens: bool = False) -> tuple[list[int], Offsets]:
        if not text.isascii():
            require_whole_characters(text, "The text")
        encoding = self.tokenizer.encode(text, add_special_tokens=add_special_tokens)
        return encoding.ids, encoding.offsets

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(list(ids), skip_special_tokens=False))

    def _spell(self, token_id: int) -> bytes:
        return self.decode([token_id]).encode()  # Good enough to quote in a finding.


def detached(vocabulary: Vocabulary) -> Vocabulary:
    return (
        _Detached(vocabulary) if hasattr(vocabulary.tokenizer, "backend_tokenizer") else vocabulary
    )
