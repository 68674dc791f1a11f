"""KV caches of recent requests, for reuse by any request that begins with the same tokens."""

import copy
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from workbench.core import limits
from workbench.core.text import common_prefix

# These replace their tensors as they grow, so a shallow copy is a safe copy. Others are updated in place.
_SHAREABLE_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")


class _Entry(NamedTuple):
    salt: str | None
    keys: list[Hashable]
    cache: Any


class PrefixCache:
    """A key is a token's id, or for a media token its id and the digest of its item."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def match(self, keys: Sequence[Hashable], salt: str | None) -> int:
        """How many tokens could be reused. The last is always computed, for its logits."""
        lengths = [
            common_prefix(each.keys, keys[:-1]) for each in self._entries if each.salt == salt
        ]
        return max(lengths, default=0)

    def take(self, keys: Sequence[Hashable], salt: str | None) -> Any:
        """A cache of exactly these tokens, or None if none can be cropped to them."""
        for entry in reversed(self._entries):
            if entry.salt == salt and entry.keys[: len(keys)] == keys:
                cache = copy.copy(entry.cache)
                cache.layers = [copy.copy(layer) for layer in cache.layers]
                try:
                    cache.crop(len(keys) - cache.get_seq_length())
                except (
                    RuntimeError
                ):  # A sliding window that has dropped the tokens we would go back to.
                    continue
                return cache
        return None

    def keep(self, keys: list[Hashable], salt: str | None, cache: Any) -> None:
        if not all(
            type(layer).__name__ in _SHAREABLE_LAYERS for layer in getattr(cache, "layers", [None])
        ):
            return
        keys = keys[: cache.get_seq_length()]
        others = [
            each
            for each in self._entries
            if each.salt != salt or each.keys != keys[: len(each.keys)]
        ]
        self._entries = [*others, _Entry(salt, keys, cache)][-limits.CACHED_PREFIXES :]
        while (
            self._entries[1:]
            and sum(len(each.keys) for each in self._entries) > limits.CACHED_TOKENS
        ):
            del self._entries[0]

    def clear(self) -> None:
        self._entries = []


def cache_bytes(cache: Any) -> int:
    tensors = (
        getattr(layer, name, None)
        for layer in getattr(cache, "layers", ())
        for name in ("keys", "values")
    )
    return sum(getattr(tensor, "nbytes", 0) for tensor in tensors)
