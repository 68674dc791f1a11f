"""The words of a shell command. `shlex.split` gives the same, in quadratic time for a long word."""

import re

_PIECE = re.compile(
    r"""
      (?P<gap>[ \t\r\n]++)
    | (?P<bare>[^ \t\r\n'"\\]++)
    | \\(?P<escaped>.)
    | '(?P<single>[^']*+)'
    | "(?P<double>(?:[^"\\]++|\\.)*+)"
    | (?P<unclosed>.)
    """,
    re.VERBOSE | re.DOTALL,
)
_ESCAPE_IN_DOUBLE_QUOTES = re.compile(r'\\(["\\])')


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
        else:
            words[-1].append(piece[kind])
    return ["".join(pieces) for pieces in words if pieces]
