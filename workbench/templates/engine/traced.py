"""A string that knows the origin of each of its characters."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from typing import Any, NamedTuple, SupportsIndex

from markupsafe import Markup, escape

# Line, column, and whether the text stands there verbatim, so that its later characters have later columns.
Site = tuple[int, int, bool]


class Scope(NamedTuple):
    """The request item that was being rendered."""

    message: int | None
    item: str | None
    generated: bool = False


# A run of characters: length, template site, request path, scope. Output fills in a site or scope that is None.
Piece = tuple[int, Site | None, str | None, Scope | None]


def _same_origin(name: str) -> Callable[..., Any]:
    method = getattr(str, name)

    @wraps(method)  # The sandbox knows by its name how much a method may build.
    def traced_method(self: str, *args: Any, **kwargs: Any) -> str:
        return carry(method(self, *args, **kwargs), self)

    return traced_method


class Traced(str):
    """Behaves as `str` in every way that a template can observe. Results keep their origins."""

    __slots__ = ("_pieces",)
    _pieces: tuple[Piece, ...]

    def __str__(self) -> str:
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str.__str__(self),)

    def __add__(self, other: Any) -> Any:
        return add(self, other) if isinstance(other, str) else str.__str__(self) + other

    def __radd__(self, other: Any) -> Any:
        return add(other, self) if isinstance(other, str) else NotImplemented

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        text = str.__getitem__(self, key)
        indexes = range(len(self))[key]
        if isinstance(indexes, int):
            indexes = range(indexes, indexes + 1)
        if indexes.step != 1:
            return carry(text, self)
        return cut(self, [(indexes.start, indexes.start + len(text))])[0]

    def __iter__(self) -> Iterator[str]:
        start = 0
        for length, site, path, scope in self._pieces:
            for offset in range(length):
                yield make(
                    str.__getitem__(self, start + offset),
                    ((1, _shifted(site, offset), path, scope),),
                )
            start += length

    def strip(self, chars: str | None = None, /) -> str:
        kept = len(str.strip(self, chars))
        if kept == len(self):
            return self
        start = len(self) - len(str.lstrip(self, chars))
        return self[start : start + kept]

    def lstrip(self, chars: str | None = None, /) -> str:
        start = len(self) - len(str.lstrip(self, chars))
        return self[start:] if start else self

    def rstrip(self, chars: str | None = None, /) -> str:
        end = len(str.rstrip(self, chars))
        return self[:end] if end < len(self) else self

    def removeprefix(self, prefix: str, /) -> str:
        return self[len(self) - len(str.removeprefix(self, prefix)) :]

    def removesuffix(self, suffix: str, /) -> str:
        return self[: len(str.removesuffix(self, suffix))]

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return _locate(self, str.split(self, sep, maxsplit), len(sep or ""))

    def rsplit(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return _locate(self, str.rsplit(self, sep, maxsplit), len(sep or ""))

    def splitlines(self, keepends: bool = False) -> list[str]:
        lines = _locate(self, str.splitlines(self, True), 0)
        return lines if keepends else [line[: len(str.splitlines(line)[0])] for line in lines]

    def partition(self, sep: str, /) -> Any:
        return tuple(_locate(self, list(str.partition(self, sep)), 0))

    def rpartition(self, sep: str, /) -> Any:
        return tuple(_locate(self, list(str.rpartition(self, sep)), 0))

    def join(self, parts: Iterable[str], /) -> str:
        parts = list(parts)
        text = str.join(self, parts)
        pieces: list[Piece] = []
        for index, part in enumerate(parts):
            pieces += self._pieces + pieces_of(part) if index else pieces_of(part)
        return make(text, tuple(pieces))

    def replace(self, old: str, new: str, /, count: SupportsIndex = -1) -> str:
        text = str.replace(self, old, new, count)
        if text == self:
            return self
        return traced(new).join(self.split(old, count)) if old else carry(text, self)

    upper, lower, casefold, swapcase = map(_same_origin, ("upper", "lower", "casefold", "swapcase"))
    title, capitalize, translate = map(_same_origin, ("title", "capitalize", "translate"))
    center, ljust, rjust, zfill, expandtabs = map(
        _same_origin, ("center", "ljust", "rjust", "zfill", "expandtabs")
    )


class TracedMarkup(Markup):
    """What `|safe` gives. It must stay `Markup`, which escapes whatever is added to it."""

    __slots__ = ("_pieces",)
    _pieces: tuple[Piece, ...]


def disguise(kind: type, original: type) -> None:
    """Error messages name types, and should read as they do under transformers."""
    kind.__name__, kind.__module__ = original.__name__, original.__module__


disguise(Traced, str)
disguise(TracedMarkup, Markup)


def make(text: str, pieces: tuple[Piece, ...]) -> Traced:
    result = Traced(text)
    result._pieces = pieces
    return result


def from_field(text: str, path: str | None, scope: Scope | None = None) -> Traced:
    return make(text, ((len(text), None, path, scope),) if text else ())


def pieces_of(text: str) -> tuple[Piece, ...]:
    try:
        return text._pieces  # type: ignore[attr-defined, no-any-return]
    except AttributeError:
        return ((len(text), None, None, None),) if text else ()


def traced(text: str) -> Traced:
    return text if type(text) is Traced else make(str.__str__(text), pieces_of(text))


def with_pieces(text: str, pieces: tuple[Piece, ...]) -> str:
    result = TracedMarkup(text) if isinstance(text, Markup) else Traced(str.__str__(text))
    result._pieces = pieces
    return result


def add(left: str, right: str) -> str:
    if not isinstance(left, Markup) and not isinstance(right, Markup):
        return make(str.__add__(left, right), pieces_of(left) + pieces_of(right))
    left, right = escaped(left), escaped(right)
    return with_pieces(Markup(str.__add__(left, right)), pieces_of(left) + pieces_of(right))


def escaped(text: str) -> str:
    return text if isinstance(text, Markup) else as_markup(piecewise(escape, text))


def as_markup(text: str) -> str:
    return with_pieces(Markup(str.__str__(text)), pieces_of(text))


def piecewise(convert: Callable[[str], str], text: str) -> Traced:
    """Apply a conversion that treats each character on its own, such as escaping."""
    parts, pieces, start = [], [], 0
    for length, site, path, scope in pieces_of(text):
        parts.append(convert(str.__getitem__(text, slice(start, start + length))))
        pieces.append((len(parts[-1]), site, path, scope))
        start += length
    return make("".join(parts), tuple(pieces))


def _shifted(site: Site | None, offset: int) -> Site | None:
    return (site[0], site[1] + offset, True) if offset and site and site[2] else site


def cut(text: Traced, ranges: Iterable[tuple[int, int]]) -> list[str]:
    """The slices for ascending ranges, in one pass over the pieces."""
    source, index, piece_start = text._pieces, 0, 0
    slices: list[str] = []
    for start, end in ranges:
        pieces, position = [], start
        while position < end:
            length, site, path, scope = source[index]
            if position < piece_start + length:
                taken = min(end, piece_start + length) - position
                pieces.append((taken, _shifted(site, position - piece_start), path, scope))
                position += taken
            else:
                index, piece_start = index + 1, piece_start + length
        slices.append(make(str.__getitem__(text, slice(start, end)), tuple(pieces)))
    return slices


def _locate(text: Traced, parts: list[str], gap: int) -> list[str]:
    """Give `parts`, which stand in `text` in order and at least `gap` apart, their origins."""
    ranges, position = [], 0
    for part in parts:
        start = text.find(part, position)
        ranges.append((start, start + len(part)))
        position = start + len(part) + gap
    return cut(text, ranges)


def carry(result: str, source: str) -> str:
    """Give `result` the origins of the text that it was made from by an operation that we can't see into.

    Lines that survive are found again. What stands in place of a line that didn't gets that line's origin.
    """
    if len(result) == len(source):
        return with_pieces(result, pieces_of(source))
    pieces: list[Piece] = []
    changed: Piece = (0, None, None, None)
    start = cursor = 0
    for length, site, path, scope in pieces_of(source):
        for line in str.__getitem__(source, slice(start, start + length)).splitlines(keepends=True):
            found = result.find(line, cursor, cursor + len(line) + 12 * changed[0] + 1000)
            if found < 0:
                keep_first = changed[2] is not None and path is None
                changed = (
                    changed[0] + len(line),
                    *(changed[1:] if keep_first else (site, path, scope)),
                )
                continue
            pieces += [(found - cursor, *changed[1:]), (len(line), site, path, scope)]
            cursor, changed = found + len(line), (0, None, None, None)
        start += length
    pieces.append((len(result) - cursor, *changed[1:]))
    return with_pieces(result, tuple(piece for piece in pieces if piece[0]))
