"""KV caches of recent requests, for reuse by any request that begins with the same tokens."""

import copy
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from workbench.core import limits
from workbench.core.text import common_prefix
from workbench.generation.backend import ModelInputs

if TYPE_CHECKING:
    from transformers import Cache

# These replace their tensors as they grow, so a shallow copy is safe. Others change in place.
_SHAREABLE_LAYERS = ("DynamicLayer", "DynamicSlidingWindowLayer")
# With any other input, positions may depend on the images, as Qwen2-VL's do.
_PLAIN_IMAGE_INPUTS = {"pixel_values", "pixel_attention_mask", "image_sizes"}


class _Entry(NamedTuple):
    """A KV cache, with a key for each of its tokens."""

    salt: str | None
    keys: list[Hashable]
    cache: "Cache"


class PrefixCache:
    """The latest KV caches of one model. Requests with different salts share none."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []

    def take(self, inputs: ModelInputs, salt: str | None) -> "tuple[Cache | None, int]":
        """A private cache of the longest reusable prefix, and its length in tokens."""
        keys = _keys(inputs)[:-1]  # The last token is always computed, for its logits.
        entries = [entry for entry in reversed(self._entries) if entry.salt == salt]
        shared = max((common_prefix(entry.keys, keys) for entry in entries), default=0)
        length = _reusable(inputs, shared)
        if not length:
            return None, 0
        for entry in entries:
            if entry.keys[:length] != keys[:length]:
                continue
            cache = copy.copy(entry.cache)
            cache.layers = [copy.copy(layer) for layer in cache.layers]
            try:
                cache.crop(length - cache.get_seq_length())
            except RuntimeError:  # A sliding window has dropped the tokens to go back to.
                continue
            return cache, length
        return None, 0

    def keep(
        self, inputs: ModelInputs, generated_ids: Sequence[int], salt: str | None, cache: "Cache"
    ) -> None:
        """Remember a finished request's cache, in place of any that it extends."""
        layers = getattr(cache, "layers", [None])
        if any(type(layer).__name__ not in _SHAREABLE_LAYERS for layer in layers):
            return
        keys = [*_keys(inputs), *generated_ids][: cache.get_seq_length()]
        entries = [
            entry
            for entry in self._entries
            if entry.salt != salt or entry.keys != keys[: len(entry.keys)]
        ]
        entries.append(_Entry(salt, keys, cache))
        del entries[: -limits.CACHED_PREFIXES]
        while len(entries) > 1 and sum(len(entry.keys) for entry in entries) > limits.CACHED_TOKENS:
            del entries[0]
        self._entries = entries

    def clear(self) -> None:
        self._entries = []


def _keys(inputs: ModelInputs) -> list[Hashable]:
    """What decides each token's cache entry: its id, and for a media token its item too."""
    keys: list[Hashable] = list(inputs.ids)
    media = inputs.media
    if media is None:
        return keys
    options = repr(media.options)
    for slot, positions in zip(media.slots, media.token_ranges, strict=True):
        for position in positions:
            keys[position] = (inputs.ids[position], slot.loaded.digest, options)
    return keys


def _reusable(inputs: ModelInputs, length: int) -> int:
    """The longest prefix within `length` that may come from a cache. It ends inside no item."""
    media = inputs.media
    if media is None:
        return length
    if media.is_embedded or not media.tensors.keys() <= _PLAIN_IMAGE_INPUTS:
        return 0
    for positions in media.token_ranges:
        if positions.start < length < positions.stop:
            return positions.start
    return length


def cache_bytes(cache: "Cache | None") -> int:
    """The size of a KV cache's keys and values."""
    total = 0
    for layer in getattr(cache, "layers", ()):
        for name in ("keys", "values"):
            total += getattr(getattr(layer, name, None), "nbytes", 0)
    return total
