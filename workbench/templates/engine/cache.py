"""Caches of compiled templates and of what is known about them, with one limit on their size."""

import threading
from collections.abc import Callable
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from workbench.core import limits

if TYPE_CHECKING:
    from functools import _lru_cache_wrapper

Value = TypeVar("Value")

_ENTRIES = 128
_lock = threading.Lock()
_clearers: list[Callable[[], None]] = []
_held_chars = 0


def program_cache(function: Callable[..., Value]) -> "_lru_cache_wrapper[Value]":
    """`lru_cache` for a function that takes or returns a `Program`, and so keeps it alive."""
    cached = lru_cache(maxsize=_ENTRIES)(function)
    _clearers.append(cached.cache_clear)
    return cached


def make_room(chars: int) -> None:
    """Count a new program's size, and empty all the caches if it does not fit.

    Emptying them all is crude, but it is rare, and it leaves a cache hit as quick as it can be.
    """
    global _held_chars
    with _lock:
        _held_chars += chars
        if _held_chars > limits.CACHED_TEMPLATE_CHARS:
            _held_chars = chars
            for clear in _clearers:
                clear()
