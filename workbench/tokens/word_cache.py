"""A text's ids from those of its words, which a dataset repeats. They are the tokenizer's own.

Byte-level tokenizers cut a text by a pattern, and encode each piece alone. With the usual patterns,
no piece holds a space that follows a visible character, and none depends on what lies beyond such a
space. So the text can be cut there beforehand. Any other tokenizer gets no cache.
"""

import json
import re
from itertools import chain
from typing import TYPE_CHECKING, cast

from workbench.core.values import Json
from workbench.tokens.gguf_splits import NUMBER_PATTERNS, WORD_PATTERNS

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Some versions of Unicode count U+180E as whitespace, and Python does not.
_SPACE_AFTER_A_WORD = re.compile(r" (?<=[^\s\u180e] )")
_MOST_WORDS = 100_000
_MOST_WORD_CHARS = 24


class WordCache:
    """The ids of words that follow a space. Get one from `word_cache`."""

    def __init__(self, backend: "Tokenizer") -> None:
        self._backend = backend
        self._ids_by_word: dict[str, list[int]] = {}

    def encode(self, text: str) -> list[int]:
        """The ids of a text, with no special tokens added."""
        first, *words = _SPACE_AFTER_A_WORD.split(text)
        known = list(map(self._ids_by_word.get, words))
        missing = [index for index, ids in enumerate(known) if ids is None]
        pieces = [first, *(" " + words[index] for index in missing)]
        of_first, *encodings = self._backend.encode_batch_fast(pieces, add_special_tokens=False)
        if len(self._ids_by_word) > _MOST_WORDS:
            self._ids_by_word = {}
        for index, encoding in zip(missing, encodings, strict=True):
            known[index] = ids = encoding.ids
            if len(words[index]) <= _MOST_WORD_CHARS:
                self._ids_by_word[words[index]] = ids
        return list(chain(of_first.ids, *cast(list[list[int]], known)))


def word_cache(backend: "Tokenizer") -> WordCache | None:
    """A cache for a backend, or None unless its settings show that one is exact."""
    if type(backend.model).__name__ != "BPE" or backend.model.dropout:
        return None
    for token in backend.get_added_tokens_decoder().values():
        if token.rstrip or token.single_word or " " in token.content:
            return None
    if any(step["type"] != "NFC" for step in _steps(backend.normalizer, "normalizers")):
        return None
    steps = _steps(backend.pre_tokenizer, "pretokenizers")
    if not all(map(_is_known, steps)) or not any(map(_cuts_words, steps)):
        return None
    # A step after the byte-level one would see other characters in place of spaces.
    if any(step["type"] == "ByteLevel" for step in steps[:-1]):
        return None
    return WordCache(backend)


def _steps(component: object, key: str) -> list[Json]:
    """The settings of a normalizer or a pre-tokenizer, or of each in a sequence of them."""
    if component is None:
        return []
    settings = json.loads(cast(bytes, component.__getstate__()))
    return list(settings.get(key, [settings]))


def _is_known(step: Json) -> bool:
    if step["type"] == "ByteLevel":
        return not step["add_prefix_space"]
    if step["type"] != "Split":
        return bool(step["type"] == "Digits")
    keeps_matches = (step["behavior"], step["invert"]) == ("Isolated", False)
    if _cuts_words(step):  # These match every character, so removing the rest removes nothing.
        return keeps_matches or (step["behavior"], step["invert"]) == ("Removed", True)
    return keeps_matches and step["pattern"].get("Regex") in NUMBER_PATTERNS


def _cuts_words(step: Json) -> bool:
    if step["type"] == "Split":
        return step["pattern"].get("Regex") in WORD_PATTERNS
    return bool(step["type"] == "ByteLevel" and step["use_regex"])
