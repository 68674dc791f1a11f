"""Origins for text that code outside the engine made: found again by comparing and searching."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate
from json import dumps
from typing import NamedTuple

from workbench.protocol.messages import message_index
from workbench.templates.engine.program import Rendering
from workbench.templates.engine.source_map import Span
from workbench.templates.engine.traced import NO_SCOPE, Piece, Scope, make, pieces_of
from workbench.templates.masks import MARKER

_WORD = re.compile(rf"{MARKER.pattern}|\w+|.", re.DOTALL)
_MOST_CANDIDATES = 50


class Leaf(NamedTuple):
    """A text of the request, and where it is from."""

    text: str
    path: str
    scope: Scope | None


def leaves_of(value: object, keys: Iterable[str] | None = None) -> Iterator[Leaf]:
    """The texts in a traced value that are worth a search, or only those under `keys`."""
    if isinstance(value, str):
        start = 0
        for length, _, path, scope in pieces_of(value):
            text = str.__getitem__(value, slice(start, start + length))
            if path is not None and text.strip() and _is_wanted(path, keys):
                yield Leaf(text, path, scope)
            start += length
    elif isinstance(value, dict | list):
        for item in dict.values(value) if isinstance(value, dict) else value:
            yield from leaves_of(item, keys)


def _is_wanted(path: str, keys: Iterable[str] | None) -> bool:
    key = path.rpartition(".")[2]
    if keys is None:
        return key not in ("role", "type")
    return key in keys


def with_origins(text: str, leaves: Iterable[Leaf], scope: Scope | None = None) -> str:
    """The text, traced to the leaves that it holds. The rest of it gets `scope`."""
    pieces: list[Piece] = []
    cursor = 0
    for start, end, leaf in sorted(_search(text, leaves, bytearray(len(text)))):
        pieces.append((start - cursor, None, None, scope))
        pieces.append((end - start, None, leaf.path, leaf.scope))
        cursor = end
    pieces.append((len(text) - cursor, None, None, scope))
    return make(text, tuple(piece for piece in pieces if piece[0]))


def relocated(rendering: Rendering, text: str, leaves: Iterable[Leaf]) -> Rendering:
    """A rendering's origins, moved to a text that differs from it."""
    spans, ranges = relocated_spans(
        rendering.text, rendering.spans, rendering.generated, text, leaves
    )
    return Rendering(text, spans, ranges, rendering.run)


def relocated_spans(
    old_text: str,
    old_spans: list[Span],
    old_ranges: list[tuple[int, int]],
    text: str,
    leaves: Iterable[Leaf],
) -> tuple[list[Span], list[tuple[int, int]]]:
    """A text's spans and other ranges, moved to a text that differs from it.

    A request's text keeps its span if all of it is still in place, and is otherwise searched for.
    Text from neither the template nor the request gets the line of the text before it.
    """
    blocks = _shared_blocks(old_text, text)
    taken = bytearray(len(text))
    spans = []
    literals = []
    lost_paths = set()
    for span in old_spans:
        moved = [span._replace(start=start, end=end) for start, end in _moved(span[:2], blocks)]
        if span.path is None or span.path.endswith(".role"):
            literals += moved
        elif len(moved) == 1 and moved[0].end - moved[0].start == span.end - span.start:
            spans.append(moved[0])
            _take(taken, moved[0].start, moved[0].end)
        else:
            lost_paths.add(span.path)
    kept_paths = {span.path for span in spans} - lost_paths
    lines = {span.path: span.line for span in old_spans}
    missing = [leaf for leaf in leaves if leaf.path not in kept_paths]
    for start, end, leaf in _search(text, missing, taken):
        item = (leaf.scope or NO_SCOPE).item
        line = lines.get(leaf.path, 1)
        spans.append(Span(start, end, line, 1, leaf.path, message_index(leaf.path), item))
    for span in literals:
        for free in re.finditer(b"\0+", taken[span.start : span.end]):
            spans.append(
                span._replace(start=span.start + free.start(), end=span.start + free.end())
            )
    generated = [_moved(bounds, blocks) for bounds in old_ranges]
    ranges = [(parts[0][0], parts[-1][1]) for parts in generated if parts]
    return _without_gaps(sorted(spans), len(text)), ranges


class _Block(NamedTuple):
    """Text that two strings share: its bounds in the first, and how far it moved."""

    start: int
    end: int
    shift: int


def _shared_blocks(old: str, new: str) -> list[_Block]:
    from rapidfuzz.distance import Levenshtein

    old_words = _WORD.findall(old)
    new_words = _WORD.findall(new)
    old_starts = [0, *accumulate(map(len, old_words))]
    new_starts = [0, *accumulate(map(len, new_words))]
    blocks = []
    for step in Levenshtein.opcodes(old_words, new_words):
        if step.tag == "equal":
            start = old_starts[step.src_start]
            shift = new_starts[step.dest_start] - start
            blocks.append(_Block(start, old_starts[step.src_end], shift))
    return blocks


def _moved(bounds: tuple[int, int], blocks: list[_Block]) -> list[tuple[int, int]]:
    """Where the parts of a range of the old text lie in the new one."""
    start, end = bounds
    parts = []
    index = bisect_right(blocks, start, key=lambda block: block.end)
    while index < len(blocks) and blocks[index].start < end:
        block = blocks[index]
        parts.append((max(start, block.start) + block.shift, min(end, block.end) + block.shift))
        index += 1
    return parts


def _take(taken: bytearray, start: int, end: int) -> None:
    taken[start:end] = b"\1" * (end - start)


def _search(text: str, leaves: Iterable[Leaf], taken: bytearray) -> Iterator[tuple[int, int, Leaf]]:
    """The place of each leaf that is in a free part of the text, which it then takes.

    Of several places, it is the nearest to the first text that was found of the same tool, and else
    the next after the last leaf.
    """
    inside_markers = bytearray(len(text) + 1)
    for marker in MARKER.finditer(text):
        _take(inside_markers, marker.start() + 1, marker.end())
    cursor = 0
    tool_places: dict[str, int] = {}
    for leaf in leaves:
        item = leaf.path.partition(".")[0]
        cursor = tool_places.get(item, cursor)
        places = _places(text, leaf.text, cursor, taken, inside_markers)
        if item in tool_places or not places:
            places += _places(text, leaf.text, 0, taken, inside_markers)
        if not places:
            continue
        start, end = min(places, key=lambda place: abs(place[0] - cursor))
        _take(taken, start, end)
        yield start, end, leaf
        cursor = end
        if item.startswith("tools"):
            tool_places.setdefault(item, end)


def _places(
    text: str, wanted: str, begin: int, taken: bytearray, inside_markers: bytearray
) -> list[tuple[int, int]]:
    """The first free places of a text, as it is, trimmed or in JSON. None splits a word."""
    spellings = (
        wanted,
        wanted.strip(),
        dumps(wanted, ensure_ascii=False)[1:-1],
        dumps(wanted)[1:-1],
    )
    for spelling in dict.fromkeys(spellings):
        places: list[tuple[int, int]] = []
        start = text.find(spelling, begin)
        while start >= 0 and len(places) < _MOST_CANDIDATES:
            end = start + len(spelling)
            cuts = any(inside_markers[edge] or _is_in_word(text, edge) for edge in (start, end))
            if not cuts and taken.find(1, start, end) < 0:
                places.append((start, end))
            start = text.find(spelling, start + 1)
        if places:
            return places
    return []


def _is_in_word(text: str, offset: int) -> bool:
    pair = text[max(offset - 1, 0) : offset + 1]
    return len(pair) == 2 and pair.isascii() and pair.replace("_", "a").isalnum()


def _without_gaps(spans: list[Span], length: int) -> list[Span]:
    """The spans, with one for each stretch that none covers. Within a message, it is of that."""
    filled = []
    last = Span(0, 0, 1, 1, None, None, None)
    for span in [*spans, Span(length, length, 1, 1, None, None, None)]:
        if span.start > last.end:
            message = last.message if last.message == span.message else None
            item = last.item if last.item == span.item else None
            filled.append(Span(last.end, span.start, last.line, last.column, None, message, item))
        filled.append(span)
        last = span
    return filled[:-1]
