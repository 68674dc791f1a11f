"""The words of a shell command.

`shlex.split` takes quadratic time for a long word, and does not know bash's `$'...'`.
"""

import re

_PIECE = re.compile(
    r"""
      (?P<gap>[ \t\r\n]++)
    | \$'(?P<with_escapes>(?:[^'\\]++|\\.)*+)'
    | (?P<bare>[^ \t\r\n'"\\$]++|\$(?!'))
    | \\(?P<escaped>.)
    | '(?P<single>[^']*+)'
    | "(?P<double>(?:[^"\\]++|\\.)*+)"
    | (?P<unclosed>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\(["\\$`])')
_ESCAPE = re.compile(
    rb"\\(?:x(?P<byte>[0-9a-fA-F]{1,2})|(?P<octal>[0-7]{1,3})"
    rb"|(?P<code>u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})|c(?P<control>.)|(?P<letter>.))",
    re.DOTALL,
)
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_ESCAPED_LETTERS = dict(zip(b"abeEfnrtv\\'\"?", b"\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


def split_words(command: str) -> list[str]:
    """The command's words, without their quotes. An unclosed quote raises `ValueError`."""
    words: list[list[str]] = [[]]
    for piece in _PIECE.finditer(command):
        kind = piece.lastgroup or "unclosed"
        if kind == "unclosed":
            raise ValueError("No closing quotation")
        if kind == "gap":
            words.append([])
        elif kind == "double":
            words[-1].append(_ESCAPE_IN_DOUBLE_QUOTES.sub(r"\1", piece[kind]))
        elif kind == "with_escapes":
            words[-1].append(_without_escapes(piece[kind]))
        else:
            words[-1].append(piece[kind])
    return ["".join(pieces) for pieces in words if pieces]


def _without_escapes(quoted: str) -> str:
    """The text of a `$'...'`. Browsers write a character as its bytes, or as UTF-16's halves."""
    data = _ESCAPE.sub(_escaped_bytes, quoted.encode(errors="surrogatepass"))
    try:
        text = data.decode(errors="surrogatepass")
    except UnicodeDecodeError:  # Firefox writes U+0080 to U+00FF as one byte.
        text = _STRAY_BYTE.sub(_as_latin, data.decode(errors="surrogateescape"))
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _as_latin(stray: re.Match[str]) -> str:
    return stray[0].encode(errors="surrogateescape").decode("latin-1")


def _escaped_bytes(escape: re.Match[bytes]) -> bytes:
    if escape["byte"]:
        return bytes([int(escape["byte"], 16)])
    if escape["octal"]:
        return bytes([int(escape["octal"], 8) % 256])
    if escape["code"]:
        return chr(min(int(escape["code"][1:], 16), 0x10FFFF)).encode(errors="surrogatepass")
    if escape["control"]:
        return bytes([escape["control"][0] % 32])
    letter = escape["letter"][0]
    return bytes([_ESCAPED_LETTERS[letter]]) if letter in _ESCAPED_LETTERS else escape[0]
