"""An output as tokens: a real tokenizer's, or stand-ins where there is none."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from workbench.parsing.formats.spec import Format
from workbench.parsing.lexer import NEVER_MATCHES
from workbench.tokens.vocabulary import IncrementalDecoder, TokenTable

# Up to eight letters, up to three digits, one sign, whitespace, or an underscore.
_WORD = re.compile(r" ?[^\W\d_]{1,8}|\d{1,3}| ?[^\s\w]|\s+|_")


class Chunk(NamedTuple):
    """What a parser is fed at one time."""

    text: str
    token_ids: list[int] | None


class StandInTokens:
    """A made-up tokenizer for a format or its markers. Its vocabulary grows as it meets text.

    Each marker is one token, as in a model trained on the format. Other text is split roughly as
    BPE would split it.
    """

    def __init__(self, spec: Format | Iterable[str]) -> None:
        if isinstance(spec, Format):
            markers = [text for text in spec.markers.values() if text.endswith((">", "]"))]
        else:
            markers = list(dict.fromkeys(spec))
        self.texts = list(markers)
        self.added_ids = {text: index for index, text in enumerate(markers)}
        self._ids = dict(self.added_ids)
        any_marker = "|".join(map(re.escape, markers)) or NEVER_MATCHES
        self._marker = re.compile(any_marker)

    def token_bytes(self, token_id: int) -> bytes:
        return self.texts[token_id].encode()

    def id_of(self, text: str) -> int:
        """The id of the token with this text, which is added if it is new."""
        if text not in self._ids:
            self._ids[text] = len(self.texts)
            self.texts.append(text)
        return self._ids[text]

    def split(self, text: str) -> list[str]:
        """The text of each token."""
        pieces = []
        position = 0
        for marker in self._marker.finditer(text):
            pieces += _WORD.findall(text, position, marker.start())
            pieces.append(marker[0])
            position = marker.end()
        return pieces + _WORD.findall(text, position)

    def encode(self, text: str) -> list[int]:
        return [self.id_of(piece) for piece in self.split(text)]


def text_of(chunks: Iterable[Chunk]) -> str:
    """The chunks' text, joined."""
    return "".join(chunk.text for chunk in chunks)


def token_chunks(ids: Iterable[int], table: TokenTable) -> list[Chunk]:
    """One chunk for each token. A token that holds only part of a character has no text yet."""
    decoder = IncrementalDecoder(table)
    return [Chunk(decoder.push(token_id), [token_id]) for token_id in ids]


def attach_ids(texts: Sequence[str], ids: Sequence[int], table: TokenTable) -> list[Chunk]:
    """The texts as chunks, with the ids shared out so that no text comes before its id.

    Each token goes to the chunk that holds its first character. If the ids spell another text,
    they all go to the first chunk.
    """
    if not texts:
        return []
    tokens = token_chunks(ids, table)
    if text_of(tokens) != "".join(texts):
        return [Chunk(texts[0], list(ids)), *(Chunk(text, []) for text in texts[1:])]
    chunks = []
    taken = 0
    taken_chars = 0
    chunk_end = 0
    for text in texts[:-1]:
        first = taken
        chunk_end += len(text)
        while taken_chars < chunk_end:
            taken_chars += len(tokens[taken].text)
            taken += 1
        chunks.append(Chunk(text, list(ids[first:taken])))
    chunks.append(Chunk(texts[-1], list(ids[taken:])))
    return chunks
