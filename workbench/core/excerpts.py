"""Short excerpts of users' text. None is cut inside a word, so redaction sees each secret whole."""

import re

from workbench.core.text import common_prefix

# What keys, addresses and URLs are made of.
_WORD = re.compile(r"[A-Za-z0-9_.@+/=:%~-]+")
_LONGEST_WORD = 120
_CHARS_AHEAD = 30


def excerpt(text: str, offset: int = 0, chars: int = 70) -> str:
    """About `chars` characters from `offset` on, after a few that lead up to it.

    >>> excerpt("The tide turns at six, and again at midnight.", chars=12)
    'The tide turns…'
    >>> excerpt("A picture: " + "iVBOR" * 100)
    'A picture: [500 characters]'
    """
    start = max(offset - _CHARS_AHEAD, 0)
    end = min(offset + chars, len(text))
    if start and _WORD.match(text, start, start + 1):
        start -= _word_length(text[start - 1 :: -1])
    if end and _WORD.match(text, end - 1, end):
        end += _word_length(text, end)
    shown = _WORD.sub(_unless_long, text[start:end])
    opening = "…" if start else ""
    closing = "…" if end < len(text) else ""
    return opening + shown + closing


def differing_excerpts(before: str, after: str) -> tuple[str, str]:
    """Both texts around their first difference."""
    offset = common_prefix(before, after)
    return excerpt(before, offset), excerpt(after, offset)


def _word_length(text: str, start: int = 0) -> int:
    word = _WORD.match(text, start)
    return len(word[0]) if word else 0


def _unless_long(word: re.Match[str]) -> str:
    if len(word[0]) > _LONGEST_WORD:
        return f"[{len(word[0]):,} characters]"
    return word[0]
