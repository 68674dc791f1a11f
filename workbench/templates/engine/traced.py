"""A string that knows the origin of each of its characters."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import SupportsIndex

from markupsafe import Markup, escape

Site = tuple[int, int, bool]
"""A place in the template: line, column, and whether the text stands there verbatim.

In verbatim text, later characters have later columns.
"""


@dataclass(slots=True)
class Scope:
    """The request item that was being rendered. Scopes are shared, and never changed."""

    message: int | None
    item: str | None
    generated: bool = False


NO_SCOPE = Scope(None, None)

Piece = tuple[int, Site | None, str | None, Scope | None]
"""A run of characters with one origin: length, template site, request path, scope.

A site or scope that is None is filled in when the text is written. Pieces are plain tuples
because a render makes thousands.
"""


def _keeping_origins(name: str) -> Callable[..., str]:
    """The `str` method of this name, with a result that has the origins of the whole string."""
    method = getattr(str, name)

    @wraps(method)  # The sandbox knows by its name how much a method may build.
    def traced_method(self: str, *args: object, **kwargs: object) -> str:
        return carry(method(self, *args, **kwargs), self)

    return traced_method


class Traced(str):
    """A `str` whose methods keep origins. A template can't tell it from a plain one."""

    __slots__ = ("_pieces",)
    _pieces: tuple[Piece, ...]

    def __str__(self) -> str:
        return self

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (str.__str__(self),)

    def __add__(self, other: str) -> str:
        if isinstance(other, str):
            return add(self, other)
        return str.__str__(self) + other  # Fails in Python's own words.

    def __radd__(self, other: str) -> str:
        if isinstance(other, str):
            return add(other, self)
        return NotImplemented

    def __getitem__(self, key: SupportsIndex | slice) -> str:
        text = str.__getitem__(self, key)
        indexes = range(len(self))[key]
        if isinstance(indexes, int):
            return _substring(self, text, indexes)
        if indexes.step != 1:
            return carry(text, self)
        return _substring(self, text, indexes.start)

    def __iter__(self) -> Iterator[str]:
        start = 0
        for length, site, path, scope in self._pieces:
            for offset in range(length):
                character = str.__getitem__(self, start + offset)
                yield make(character, ((1, _shifted(site, offset), path, scope),))
            start += length

    def strip(self, chars: str | None = None, /) -> str:
        text = str.strip(self, chars)
        if len(text) == len(self):
            return self
        return _substring(self, text, len(self) - len(str.lstrip(self, chars)))

    def lstrip(self, chars: str | None = None, /) -> str:
        text = str.lstrip(self, chars)
        if len(text) == len(self):
            return self
        return _substring(self, text, len(self) - len(text))

    def rstrip(self, chars: str | None = None, /) -> str:
        text = str.rstrip(self, chars)
        if len(text) == len(self):
            return self
        return _substring(self, text, 0)

    def removeprefix(self, prefix: str, /) -> str:
        text = str.removeprefix(self, prefix)
        return _substring(self, text, len(self) - len(text))

    def removesuffix(self, suffix: str, /) -> str:
        return _substring(self, str.removesuffix(self, suffix), 0)

    def split(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return _locate(self, str.split(self, sep, maxsplit), len(sep or ""))

    def rsplit(self, sep: str | None = None, maxsplit: SupportsIndex = -1) -> list[str]:
        return _locate(self, str.rsplit(self, sep, maxsplit), len(sep or ""))

    def splitlines(self, keepends: bool = False) -> list[str]:
        lines = _locate(self, str.splitlines(self, True), 0)
        if keepends:
            return lines
        return [line[: len(str.splitlines(line)[0])] for line in lines]

    def partition(self, sep: str, /) -> tuple[str, str, str]:
        before, separator, after = _locate(self, str.partition(self, sep), 0)
        return before, separator, after

    def rpartition(self, sep: str, /) -> tuple[str, str, str]:
        before, separator, after = _locate(self, str.rpartition(self, sep), 0)
        return before, separator, after

    def join(self, parts: Iterable[str], /) -> str:
        parts = list(parts)
        text = str.join(self, parts)
        pieces: list[Piece] = []
        for index, part in enumerate(parts):
            if index:
                pieces += self._pieces
            pieces += pieces_of(part)
        return make(text, tuple(pieces))

    def replace(self, old: str, new: str, /, count: SupportsIndex = -1) -> str:
        text = str.replace(self, old, new, count)
        if text == self:
            return self
        if not old:
            return carry(text, self)
        return traced(new).join(self.split(old, count))

    capitalize = _keeping_origins("capitalize")
    casefold = _keeping_origins("casefold")
    center = _keeping_origins("center")
    expandtabs = _keeping_origins("expandtabs")
    ljust = _keeping_origins("ljust")
    lower = _keeping_origins("lower")
    rjust = _keeping_origins("rjust")
    swapcase = _keeping_origins("swapcase")
    title = _keeping_origins("title")
    translate = _keeping_origins("translate")
    upper = _keeping_origins("upper")
    zfill = _keeping_origins("zfill")


class TracedMarkup(Markup):
    """What `|safe` gives. It must stay `Markup`, which escapes whatever is added to it."""

    __slots__ = ("_pieces",)
    _pieces: tuple[Piece, ...]


def disguise(kind: type, original: type) -> None:
    """Give a class the name of another, so that errors read as they do under transformers."""
    kind.__name__ = original.__name__
    kind.__module__ = original.__module__


disguise(Traced, str)
disguise(TracedMarkup, Markup)


def make(text: str, pieces: tuple[Piece, ...]) -> Traced:
    """The text with these origins. The pieces' lengths must add up to its length."""
    result = Traced(text)
    result._pieces = pieces
    return result


def from_field(text: str, path: str | None, scope: Scope | None = None) -> Traced:
    """Text that all comes from one request field, or from none."""
    if not text:
        return make(text, ())
    return make(text, ((len(text), None, path, scope),))


def pieces_of(text: str) -> tuple[Piece, ...]:
    """The origins of any string. A plain one is a single piece from nowhere."""
    pieces: tuple[Piece, ...] | None = getattr(text, "_pieces", None)
    if pieces is not None:
        return pieces
    if not text:
        return ()
    return ((len(text), None, None, None),)


def traced(text: str) -> Traced:
    """Any string as a `Traced` one."""
    if type(text) is Traced:
        return text
    return make(str.__str__(text), pieces_of(text))


def with_pieces(text: str, pieces: tuple[Piece, ...]) -> str:
    """The text with these origins. Unlike `make`, this keeps `Markup` as `Markup`."""
    if not isinstance(text, Markup):
        return make(str.__str__(text), pieces)
    markup = TracedMarkup(text)
    markup._pieces = pieces
    return markup


def add(left: str, right: str) -> str:
    """`left + right`. If either is `Markup`, the other is escaped."""
    if not isinstance(left, Markup) and not isinstance(right, Markup):
        return make(str.__add__(left, right), pieces_of(left) + pieces_of(right))
    left = escaped(left)
    right = escaped(right)
    return with_pieces(Markup(str.__add__(left, right)), pieces_of(left) + pieces_of(right))


def escaped(text: str) -> str:
    """The text HTML-escaped, unless it is `Markup` already."""
    if isinstance(text, Markup):
        return text
    return as_markup(piecewise(escape, text))


def as_markup(text: str) -> str:
    """The text marked as safe from escaping."""
    return with_pieces(Markup(str.__str__(text)), pieces_of(text))


def piecewise(convert: Callable[[str], str], text: str) -> Traced:
    """Apply a conversion that treats each character on its own, such as escaping."""
    parts: list[str] = []
    pieces: list[Piece] = []
    start = 0
    for length, site, path, scope in pieces_of(text):
        converted = convert(str.__getitem__(text, slice(start, start + length)))
        parts.append(converted)
        pieces.append((len(converted), site, path, scope))
        start += length
    return make("".join(parts), tuple(pieces))


def _shifted(site: Site | None, offset: int) -> Site | None:
    """The site of the character that is `offset` into a piece."""
    if site is None or not offset:
        return site
    line, column, is_verbatim = site
    if not is_verbatim:
        return site
    return line, column + offset, True


def _substring(whole: Traced, text: str, start: int) -> str:
    """Give `text`, which stands in `whole` at `start`, its origins."""
    if len(whole._pieces) != 1 or not text:
        return _cut(whole, [(start, start + len(text))])[0]
    # One piece needs no search. This is the usual case: `message.content | trim`.
    _, site, path, scope = whole._pieces[0]
    result = Traced(text)
    result._pieces = ((len(text), site and _shifted(site, start), path, scope),)
    return result


def _cut(text: Traced, ranges: Iterable[tuple[int, int]]) -> list[str]:
    """The slices for ascending ranges, in one pass over the pieces."""
    slices: list[str] = []
    index = 0
    piece_start = 0
    for start, end in ranges:
        pieces: list[Piece] = []
        position = start
        while position < end:
            length, site, path, scope = text._pieces[index]
            piece_end = piece_start + length
            if position < piece_end:
                taken = min(end, piece_end) - position
                pieces.append((taken, _shifted(site, position - piece_start), path, scope))
                position += taken
            else:
                index += 1
                piece_start = piece_end
        slices.append(make(str.__getitem__(text, slice(start, end)), tuple(pieces)))
    return slices


def _locate(text: Traced, parts: Iterable[str], gap: int) -> list[str]:
    """Give `parts`, which stand in `text` in order and at least `gap` apart, their origins."""
    ranges = []
    position = 0
    for part in parts:
        start = text.find(part, position)
        end = start + len(part)
        ranges.append((start, end))
        position = end + gap
    return _cut(text, ranges)


# How far on a line is looked for: an escape makes at most 12 characters of one, and padding more.
_GROWTH = 12
_SLACK_CHARS = 1000


def carry(result: str, source: str) -> str:
    """Give `result` the origins of `source`, from which an opaque operation made it.

    Lines that survive are found again. What stands in place of a line that didn't gets that
    line's origin.
    """
    if len(result) == len(source):
        return with_pieces(result, pieces_of(source))
    pieces: list[Piece] = []
    cursor = 0
    # The lines that were not found since the last one that was: their length and their origin.
    lost_chars = 0
    lost_site = lost_path = lost_scope = None
    for line, (_, site, path, scope) in _lines(source):
        reach = cursor + len(line) + _GROWTH * lost_chars + _SLACK_CHARS
        found = result.find(line, cursor, reach)
        if found < 0:
            lost_chars += len(line)
            if path is not None or lost_path is None:  # Request text outranks the template's.
                lost_site = site
                lost_path = path
                lost_scope = scope
            continue
        pieces.append((found - cursor, lost_site, lost_path, lost_scope))
        pieces.append((len(line), site, path, scope))
        cursor = found + len(line)
        lost_chars = 0
        lost_site = lost_path = lost_scope = None
    pieces.append((len(result) - cursor, lost_site, lost_path, lost_scope))
    return with_pieces(result, tuple(piece for piece in pieces if piece[0]))


def _lines(text: str) -> Iterator[tuple[str, Piece]]:
    """Each line of each piece, with that piece."""
    start = 0
    for piece in pieces_of(text):
        end = start + piece[0]
        for line in str.__getitem__(text, slice(start, end)).splitlines(keepends=True):
            yield line, piece
        start = end
