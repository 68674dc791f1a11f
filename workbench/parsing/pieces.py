"""An output as tokens: a real tokenizer's, or stand-ins where there is none."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.parsing.formats.spec import Format
from workbench.tokens.vocabulary import IncrementalDecoder, TokenTable


class Chunk(NamedTuple):
    text: str
    token_ids: list[int] | None


class StandInTokens:
    """Each marker is one token, as in a model trained on the format. Other text splits as BPE roughly would."""

    def __init__(self, spec: Format) -> None:
        whole = [text for text in spec.markers.values() if text[-1] in ">]"]
        self.texts: list[str] = whole
        self.added_ids = {text: index for index, text in enumerate(whole)}
        self._ids = dict(self.added_ids)
        self._markers = re.compile(
            f"({'|'.join(map(re.escape, whole))})" if whole else r"([^\s\S])"
        )

    def token_bytes(self, token_id: int) -> bytes:
        return self.texts[token_id].encode()

    def id_of(self, text: str) -> int:
        if text not in self._ids:
            self._ids[text] = len(self.texts)
            self.texts.append(text)
        return self._ids[text]

    def split(self, text: str) -> list[str]:
        parts = self._markers.split(text)
        return [
            piece
            for index, part in enumerate(parts)
            for piece in ([part] if index % 2 else words(part))
        ]

    def encode(self, text: str) -> list[int]:
        return [self.id_of(piece) for piece in self.split(text)]


def words(text: str) -> list[str]:
    return re.findall(r" ?[^\W\d_]{1,8}|\d{1,3}| ?[^\s\w]|\s+|_", text)


def token_chunks(ids: Iterable[int], table: TokenTable) -> list[Chunk]:
    """One chunk a token. A token that holds only part of a character has no text yet."""
    decoder = IncrementalDecoder(table)
    return [Chunk(decoder.push(token_id), [token_id]) for token_id in ids]


def attach_ids(texts: Sequence[str], ids: Sequence[int], table: TokenTable) -> list[Chunk]:
    """Give each token to the chunk that holds its first character, so that no text comes before its id."""
    tokens, chunks = token_chunks(ids, table), []
    if "".join(token.text for token in tokens) != "".join(texts):
        return [Chunk(text, [] if index else list(ids)) for index, text in enumerate(texts)]
    taken = decoded = end = 0
    for index, text in enumerate(texts):
        first, end = taken, end + len(text)
        while taken < len(tokens) and (decoded < end or index == len(texts) - 1):
            decoded, taken = decoded + len(tokens[taken].text), taken + 1
        chunks.append(Chunk(text, list(ids[first:taken])))
    return chunks
