"""Many prompts that share most of their text, each part of which is tokenized once.

A tokenizer cuts a text at its added tokens before it does anything else. So the ids between two
such markers depend on nothing beyond them, and can be kept for the next prompt.
"""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from workbench.core.text import common_prefix
from workbench.templates.render import Prompt
from workbench.templates.template import Template
from workbench.tokens import size_limits
from workbench.tokens.tokenize import encode_prompt
from workbench.tokens.vocabulary import Offsets, Vocabulary

_SHORTEST_MARKER = 3
_KEPT_CHARS = 32_000_000


@dataclass(frozen=True, eq=False)
class TokenPiece:
    """Some text's ids, and the character of it at which each token starts."""

    ids: Sequence[int]
    starts: Sequence[int]
    chars: int

    @classmethod
    def of(cls, ids: list[int], offsets: Offsets, chars: int) -> "TokenPiece":
        # A token that the tokenizer appends has the offsets (0, 0).
        starts = accumulate((start for start, _ in offsets), max)
        return cls(array("I", ids), array("I", starts), chars)


class PiecedTokens:
    """A prompt's tokens, as pieces that other prompts share."""

    def __init__(self, pieces: list[TokenPiece]) -> None:
        self._pieces = pieces
        self._char_starts = list(accumulate((piece.chars for piece in pieces), initial=0))
        self._token_starts = list(accumulate((len(piece.ids) for piece in pieces), initial=0))

    def __len__(self) -> int:
        return self._token_starts[-1]

    def count_before(self, offset: int) -> int:
        """How many tokens start before a character."""
        index = bisect_right(self._char_starts, offset) - 1
        if index == len(self._pieces):
            return len(self)
        inside = bisect_left(self._pieces[index].starts, offset - self._char_starts[index])
        return self._token_starts[index] + inside

    def start_of(self, token: int) -> int:
        """The character at which a token starts. After the last, the end of the text."""
        index = bisect_right(self._token_starts, token) - 1
        if index == len(self._pieces):
            return self._char_starts[-1]
        inside = self._pieces[index].starts[token - self._token_starts[index]]
        return self._char_starts[index] + inside

    def ids_from(self, token: int) -> "array[int]":
        """The ids from one on."""
        index = bisect_right(self._token_starts, token) - 1
        ids = array("I")
        for piece in self._pieces[index:]:
            ids.extend(piece.ids)
        return ids[token - self._token_starts[index] :]

    def shared_with(self, other: "PiecedTokens") -> int:
        """How many tokens both begin with."""
        same = self._token_starts[common_prefix(self._pieces, other._pieces)]
        return same + common_prefix(self.ids_from(same), other.ids_from(same))


class PieceEncoder:
    """What gives the ids of `encode_prompt`, and tokenizes only text that it has not seen."""

    def __init__(self, vocabulary: Vocabulary, template: Template) -> None:
        self._vocabulary = vocabulary
        self._markers = _marker_pattern(vocabulary, template)
        self._known: dict[tuple[str, str], TokenPiece | None] = {}
        self._known_chars = 0

    def encode(self, prompt: Prompt) -> PiecedTokens:
        """The prompt's tokens. If it can't be cut safely, it is tokenized whole."""
        size_limits.require_bytes(len(prompt.text))
        pieces = None
        if not prompt.add_special_tokens and not prompt._own_ids:
            pieces = self._pieces_of(prompt.text)
        if pieces is None:
            ids, offsets = encode_prompt(prompt, self._vocabulary)
            pieces = [TokenPiece.of(ids, offsets, len(prompt.text))]
        return PiecedTokens(pieces)

    def _pieces_of(self, text: str) -> list[TokenPiece] | None:
        if self._markers is None:
            return None
        if self._known_chars > _KEPT_CHARS:
            self._known = {}
            self._known_chars = 0
        first, *rest = self._markers.split(text)
        markers = rest[::2]
        texts = [first, *map(str.__add__, markers, rest[1::2])]
        pieces = []
        for key, opening in zip(
            zip(texts, [*markers, ""], strict=True), ["", *markers], strict=True
        ):
            if key not in self._known:
                self._known[key] = self._piece(key[0], opening, key[1])
                self._known_chars += len(key[0])
            piece = self._known[key]
            if piece is None:
                return None
            pieces.append(piece)
        return pieces

    def _piece(self, text: str, opening: str, closing: str) -> TokenPiece | None:
        """The tokens of a text that begins with one marker, and is followed by another.

        The closing one is encoded too, since it may swallow whitespace. None if either does not
        come out as its token, as a marker that must be a whole word may not.
        """
        marker_ids = self._vocabulary.added_ids
        ids, offsets = self._vocabulary.encode(text + closing)
        if opening and ids[:1] != [marker_ids[opening]]:
            return None
        if not closing:
            return TokenPiece.of(ids, offsets, len(text))
        if ids[-1:] != [marker_ids[closing]]:
            return None
        return TokenPiece.of(ids[:-1], offsets[:-1], len(text))


def _marker_pattern(vocabulary: Vocabulary, template: Template) -> re.Pattern[str] | None:
    """A pattern for the added tokens that the template writes, and that no other token contains."""
    written = "\0".join([*template.sources.values(), *template.special_tokens.values()])
    added = "\0".join(vocabulary.added_ids)
    markers = [
        text
        for text in vocabulary.added_ids
        if len(text.strip()) >= _SHORTEST_MARKER and text in written and added.count(text) == 1
    ]
    if not markers:
        return None
    return re.compile(f"({'|'.join(map(re.escape, markers))})")
