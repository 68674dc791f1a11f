"""KV caches of recent requests, for reuse by any request that begins with the same tokens.

Importing this loads no torch.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from workbench.core import limits
from workbench.core.text import common_prefix

if TYPE_CHECKING:
    from transformers import Cache

    from workbench.generation.local.cache_layers import CacheCheckpoint


class CachedPrefix(NamedTuple):
    """A finished request's cache, with a key for each of its tokens."""

    salt: str | None
    keys: list[Hashable]
    cache: "Cache"
    checkpoints: "list[CacheCheckpoint]"


class Match(NamedTuple):
    """The place in an entry from which a prompt can go on."""

    entry: CachedPrefix
    checkpoint: "CacheCheckpoint"
    length: int


class PrefixCache:
    """The latest KV caches of one model. Requests with different salts share none."""

    def __init__(self) -> None:
        self._entries: list[CachedPrefix] = []

    @property
    def is_empty(self) -> bool:
        return not self._entries

    def shared_length(self, keys: Sequence[Hashable], salt: str | None) -> int:
        """The length of the longest prefix that an entry has too, whether it is usable or not."""
        return max((common_prefix(entry.keys, keys) for entry in self._with(salt)), default=0)

    def find(
        self, keys: Sequence[Hashable], salt: str | None, last_cut: Callable[[int], int]
    ) -> Match | None:
        """The longest usable prefix. `last_cut` says where one of at most some length may end."""
        matches = []
        for entry in self._with(salt):
            shared = common_prefix(entry.keys, keys)
            for checkpoint in entry.checkpoints:
                length = last_cut(min(shared, checkpoint.latest))
                if length and length >= checkpoint.earliest:
                    matches.append(Match(entry, checkpoint, length))
        return max(matches, key=lambda match: match.length, default=None)

    def keep(self, new: CachedPrefix) -> None:
        """Remember an entry, in place of any that it extends."""
        # The first checkpoint stays: it is the likeliest to serve another chat.
        del new.checkpoints[1 : 1 - limits.CACHED_CHECKPOINTS]
        entries = [
            entry
            for entry in self._entries
            if entry.salt != new.salt or entry.keys != new.keys[: len(entry.keys)]
        ]
        entries.append(new)
        del entries[: -limits.CACHED_PREFIXES]
        while len(entries) > 1 and sum(len(entry.keys) for entry in entries) > limits.CACHED_TOKENS:
            del entries[0]
        self._entries = entries

    def clear(self) -> None:
        self._entries = []

    def _with(self, salt: str | None) -> list[CachedPrefix]:
        """The entries with this salt, the latest first."""
        return [entry for entry in reversed(self._entries) if entry.salt == salt]
