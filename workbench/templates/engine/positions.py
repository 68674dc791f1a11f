"""Columns for Jinja, which keeps only line numbers."""

import re
from collections.abc import Iterator
from itertools import chain, groupby
from typing import cast

from jinja2 import Environment, nodes
from jinja2.lexer import Token, TokenStream, ignored_tokens

from workbench.core import limits
from workbench.templates.engine.budget import too_complex
from workbench.templates.engine.traced import Piece, Site

_ESCAPE_OR_NEWLINE = re.compile(r"\\(?:x..|u....|U.{8}|N\{[^}\\]*\}|[0-7]{1,3}|.)|\n", re.DOTALL)
_ROW = re.compile(r".*\n|.+")


class Position(int):
    """A line number that also has a column.

    Jinja copies `lineno` from tokens to nodes, so the column survives parsing. `pieces` are the
    origins of a string literal's value, or of raw text.
    """

    column: int
    pieces: tuple[Piece, ...] = ()


def normalise_newlines(source: str) -> str:
    """The source with every line ended by `\\n`, as Jinja reads it."""
    return source.replace("\r\n", "\n").replace("\r", "\n")


def positioned_tokens(environment: Environment, source: str) -> TokenStream:
    """Jinja's tokens, each with a `Position` for its line number."""
    tokens = environment.lexer.wrap(_raw_tokens(environment, source))
    return TokenStream(_merge_strings(tokens), None, None)


def _raw_tokens(environment: Environment, source: str) -> Iterator[tuple[int, str, str]]:
    line = 1
    line_start = 0
    previous_start = 0
    previous_end = 0
    token_count = 0
    for _, kind, text in environment.lexer.tokeniter(source, None):
        start = source.index(text, previous_end)  # Only stripped whitespace lies between tokens.
        newlines = source.count("\n", previous_start, start)
        if newlines:
            line += newlines
            line_start = source.rindex("\n", previous_start, start) + 1
        previous_start = start
        previous_end = start + len(text)
        if kind in ignored_tokens:
            continue
        token_count += 1
        if kind in ("data", "string"):  # Each line and escape becomes a piece.
            token_count += text.count("\n")
        if kind == "string":
            token_count += text.count("\\")
        if token_count > limits.TEMPLATE_TOKENS:
            raise too_complex(f"has over {limits.TEMPLATE_TOKENS:,} Jinja tokens and lines")
        position = Position(line)
        position.column = start - line_start + 1
        if kind == "data":
            position.pieces = _text_pieces(text, line, position.column)
        elif kind == "string":
            position.pieces = _string_pieces(text[1:-1], line, position.column + 1)
        yield position, kind, text


def _text_pieces(text: str, line: int, column: int) -> tuple[Piece, ...]:
    """One piece for each line of raw text."""
    pieces: list[Piece] = []
    for row in _ROW.findall(text):
        pieces.append((len(row), (line, column, True), None, None))
        line += 1
        column = 1
    return tuple(pieces)


def _string_pieces(raw: str, line: int, column: int) -> tuple[Piece, ...]:
    """The pieces of a string literal.

    It is cut after each escape and newline, so that within a piece one character is one column.
    """
    pieces: list[Piece] = []
    ends = [match.end() for match in _ESCAPE_OR_NEWLINE.finditer(raw)]
    start = 0
    for end in [*ends, len(raw)]:
        part = raw[start:end]
        value = part.encode("ascii", "backslashreplace").decode("unicode-escape", "replace")
        if value:
            pieces.append((len(value), (line, column, True), None, None))
        if part.endswith("\n"):
            line += 1
            column = 1
        else:
            column += len(part)
        start = end
    return tuple(pieces)


def _merge_strings(tokens: Iterator[Token]) -> Iterator[Token]:
    """Give the first of adjacent string literals the pieces of all: the parser joins them there."""
    for is_string, run in groupby(tokens, key=lambda token: token.type == "string"):
        if not is_string:
            yield from run
            continue
        strings = list(run)
        positions = [cast(Position, token.lineno) for token in strings]
        positions[0].pieces = tuple(chain.from_iterable(place.pieces for place in positions))
        yield from strings


def site_of(node: nodes.Node) -> Site:
    """Where an expression or a statement begins."""
    parts = [node]
    if isinstance(node, nodes.Expr):  # An operator or a filter is placed after its operand.
        parts += node.find_all(nodes.Node)
    places = []
    for part in parts:
        if isinstance(part.lineno, Position):
            places.append((int(part.lineno), part.lineno.column))
    line, column = min(places, default=(int(node.lineno or 1), 1))
    return line, column, False
