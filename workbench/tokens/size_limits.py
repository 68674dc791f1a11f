"""The refusal of a text that is too long to tokenize, which takes hundreds of bytes a token."""

import unicodedata
from collections.abc import Callable

from workbench.core import limits
from workbench.core.errors import ContextLengthError

_MOST_BYTES_PER_CHAR = 33  # U+FDFA, once a tokenizer has normalized it.
_CHUNK_CHARS = 50_000


def require_encodable(text: str, count_tokens: Callable[[str], int]) -> None:
    """Refuse a text over the limit on bytes or on tokens. The memory that this takes is bounded.

    A token has at least one byte, so chunks are counted only until the rest is sure to fit. A
    chunk's edge may split a token, so the count can be high by one or two for each.
    """
    if len(text) * _MOST_BYTES_PER_CHAR <= min(limits.PROMPT_TOKENS, limits.PROMPT_BYTES):
        return
    require_bytes(len(text))  # This saves encoding a text that is far too long.
    require_bytes(len(text.encode()))
    chunks = [text[start : start + _CHUNK_CHARS] for start in range(0, len(text), _CHUNK_CHARS)]
    sizes = list(map(_most_bytes, chunks))
    uncounted_bytes = sum(sizes)
    require_bytes(uncounted_bytes)
    tokens = 0
    for chunk, size in zip(chunks, sizes, strict=True):
        if tokens + uncounted_bytes <= limits.PROMPT_TOKENS:
            return
        tokens += count_tokens(chunk)
        uncounted_bytes -= size
        require_tokens(tokens)


def require_bytes(size: int) -> None:
    """Refuse a prompt of this many bytes, if that is over the limit."""
    if size > limits.PROMPT_BYTES:
        limit = f"{limits.PROMPT_BYTES // limits.MB} MB"
        raise ContextLengthError(f"The prompt is over the limit of {limit} of text. Shorten it.")


def require_tokens(count: int) -> None:
    """Refuse a prompt of this many tokens, if that is over the limit."""
    if count > limits.PROMPT_TOKENS:
        limit = f"{limits.PROMPT_TOKENS:,} tokens"
        raise ContextLengthError(f"The prompt is over the limit of {limit}. Shorten it.")


def _most_bytes(text: str) -> int:
    """The text's size, as it is or as a tokenizer may normalize it."""
    if text.isascii():
        return len(text)
    return max(len(text.encode()), len(unicodedata.normalize("NFKC", text).encode()))
