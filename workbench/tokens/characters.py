"""The text of tokens that hold only a part of a character, written so that a person can read it."""

from collections.abc import Sequence

_MOST_FOLLOWING_BYTES = 3  # In a character of UTF-8, after its first.


def is_whole(data: bytes) -> bool:
    """Whether the bytes are whole UTF-8 characters."""
    return data.decode(errors="ignore").encode() == data


def whole_range(tokens: Sequence[bytes], start: int, end: int) -> tuple[int, int]:
    """A range of tokens, widened to those with which its first and last share a character."""
    first = start
    while first > max(start - _MOST_FOLLOWING_BYTES, 0) and _continues(tokens, first):
        first -= 1
    after = end
    while after < end + _MOST_FOLLOWING_BYTES and _continues(tokens, after):
        after += 1
    return first, after


def whole_text(tokens: Sequence[bytes], start: int, end: int) -> str:
    r"""The text of a range of tokens, with all of each character that they have a part of.

    >>> whole_text([b"in \xe6\x9d", b"\xb1\xe4", b"\xba\xac", b"!"], 1, 2)
    '東京'

    Bytes that make no character even with their neighbours are written as `\xf0`.
    """
    if start >= end:
        return ""
    first, after = whole_range(tokens, start, end)
    data = b"".join(tokens[first:after])
    byte_start = sum(map(len, tokens[first:start]))
    byte_end = len(data) - sum(map(len, tokens[end:after]))
    while 0 < byte_start < len(data) and _is_following(data[byte_start]):
        byte_start -= 1
    while byte_end < len(data) and _is_following(data[byte_end]):
        byte_end += 1
    return data[byte_start:byte_end].decode(errors="backslashreplace")


def quoted_token(tokens: Sequence[bytes], index: int) -> str:
    r"""One token's text in quotes, marked if the token has only a part of it.

    >>> [quoted_token([b"\xe6\x9d", b"\xb1", b"!"], index) for index in range(3)]
    ["'東' (part)", "'東' (part)", "'!'"]
    """
    if is_whole(tokens[index]):
        return repr(tokens[index].decode())
    return f"{whole_text(tokens, index, index + 1)!r} (part)"


def _continues(tokens: Sequence[bytes], index: int) -> bool:
    """Whether there is a token at `index` that begins inside a character."""
    return index < len(tokens) and bool(tokens[index]) and _is_following(tokens[index][0])


def _is_following(byte: int) -> bool:
    return byte & 0xC0 == 0x80
