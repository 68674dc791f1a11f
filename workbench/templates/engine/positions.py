"""Columns for Jinja, which keeps only line numbers."""

import re
from collections.abc import Iterator

from jinja2 import Environment, nodes
from jinja2.lexer import Token, TokenStream, ignored_tokens

from workbench.templates.engine.traced import Piece, Site

_UNIT = re.compile(r"\\(?:x..|u....|U.{8}|N\{[^}]*\}|[0-7]{1,3}|.)|\n", re.DOTALL)


class Where(int):
    """A line number that rides through Jinja's parser into the nodes, with the rest of the position on its back."""

    column: int
    pieces: tuple[Piece, ...]  # Of a string literal's value, or of raw text.


def normalise_newlines(source: str) -> str:
    return source.replace("\r\n", "\n").replace("\r", "\n")


def positioned_tokens(environment: Environment, source: str) -> TokenStream:
    return TokenStream(
        _merge_strings(environment.lexer.wrap(_raw_tokens(environment, source))), None, None
    )


def _raw_tokens(environment: Environment, source: str) -> Iterator[tuple[int, str, str]]:
    position, line, line_start = 0, 1, 0
    previous = 0
    for _, kind, text in environment.lexer.tokeniter(source, None):
        start = source.index(text, position)  # Only stripped whitespace lies between two tokens.
        if newlines := source.count("\n", previous, start):
            line, line_start = line + newlines, source.rindex("\n", previous, start) + 1
        previous, position = start, start + len(text)
        if kind in ignored_tokens:
            continue
        where = Where(line)
        where.column = start - line_start + 1
        if kind == "data":
            where.pieces = _text_pieces(text, line, where.column)
        elif kind == "string":
            where.pieces = _string_pieces(text[1:-1], line, where.column + 1)
        yield where, kind, text


def _text_pieces(text: str, line: int, column: int) -> tuple[Piece, ...]:
    rows = re.findall(r".*\n|.+", text)
    return tuple(
        (len(row), (line + index, 1 if index else column, True), None, None)
        for index, row in enumerate(rows)
    )


def _string_pieces(raw: str, line: int, column: int) -> tuple[Piece, ...]:
    """Cut after each escape and newline, so that within a piece one character is one column."""
    pieces: list[Piece] = []
    start = 0
    for end in [*(unit.end() for unit in _UNIT.finditer(raw)), len(raw)]:
        part = raw[start:end]
        length = len(part.encode("ascii", "backslashreplace").decode("unicode-escape", "replace"))
        if length:
            pieces.append((length, (line, column, True), None, None))
        line, column = (line + 1, 1) if part.endswith("\n") else (line, column + len(part))
        start = end
    return tuple(pieces)


def _merge_strings(tokens: Iterator[Token]) -> Iterator[Token]:
    """The parser joins adjacent literals under the first one's position, so that one takes all their pieces."""
    first: Where | None = None
    for token in tokens:
        assert isinstance(token.lineno, Where)
        if token.type != "string":
            first = None
        elif first is None:
            first = token.lineno
        else:
            first.pieces += token.lineno.pieces
        yield token


def site_of(node: nodes.Node) -> Site:
    """Where an expression or a statement begins."""
    inside = node.find_all(nodes.Node) if isinstance(node, nodes.Expr) else ()
    places = [
        (int(each.lineno), each.lineno.column)
        for each in (node, *inside)
        if isinstance(each.lineno, Where)
    ]
    return (*min(places, default=(int(node.lineno or 1), 1)), False)
