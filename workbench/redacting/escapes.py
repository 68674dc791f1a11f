"""A text without its escapes, so that a secret is the same however often it was quoted."""

import re
from bisect import bisect_right

_ESCAPE = re.compile(
    r"""
      (?P<bytes>(?:\\++x[0-9a-fA-F]{2})++|(?:%(?:25)?[0-9a-fA-F]{2})++)
    | \\++u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\++u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})
    | \\++u(?P<code>[0-9a-fA-F]{4})
    | \\++(?P<letter>[nrt"'/]?)
    | &(?P<entity>amp|lt|gt|quot|\#3[49]|\#64);
    """,
    re.VERBOSE,
)
_BYTE = re.compile(r"\\++x..|%(?:25(?=[0-9a-fA-F]{2}))?..")
_LETTERS = {"n": "\n", "r": "\r", "t": "\t", "": "\\"}
_ENTITIES = {"amp": "&", "lt": "<", "gt": ">", "quot": '"', "#34": '"', "#39": "'", "#64": "@"}


class Unescaped:
    r"""A text with the escapes of JSON, Python, URLs and HTML undone, at any depth of quoting.

    >>> plain = Unescaped(r'{"to": "\\"ann%40sea.org\\n"}')
    >>> plain.text[9:20], plain.source_range(9, 20)
    ('ann@sea.org', (11, 24))
    """

    def __init__(self, source: str) -> None:
        self._starts = [0]
        self._source_starts = [0]
        pieces = []
        done = 0
        length = 0
        for escape in _ESCAPE.finditer(source):
            pieces.append(source[done : escape.start()])
            length += escape.start() - done
            done = escape.start()
            for character, source_chars in _characters(escape):
                pieces.append(character)
                length += 1
                done += source_chars
                self._starts.append(length)
                self._source_starts.append(done)
        self.text = "".join([*pieces, source[done:]]) if pieces else source

    def source_range(self, start: int, end: int) -> tuple[int, int]:
        """Where a stretch of `text` stands in the source, with all of its escapes."""
        return self._source_offset(start), self._source_offset(end)

    def _source_offset(self, offset: int) -> int:
        index = bisect_right(self._starts, offset) - 1
        return self._source_starts[index] + offset - self._starts[index]


def _characters(escape: re.Match[str]) -> list[tuple[str, int]]:
    """Each character that an escape stands for, and how much of the escape spells it."""
    if escape["bytes"]:
        return _decoded_bytes(_BYTE.findall(escape[0]))
    if escape["high"]:
        character = bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
    elif escape["code"]:
        character = chr(int(escape["code"], 16))
    elif escape["entity"]:
        character = _ENTITIES[escape["entity"]]
    else:
        character = _LETTERS.get(escape["letter"], escape["letter"])
    return [(character, len(escape[0]))]


def _decoded_bytes(spellings: list[str]) -> list[tuple[str, int]]:
    data = bytes.fromhex("".join(spelling[-2:] for spelling in spellings))
    characters = []
    done = 0
    for character in data.decode(errors="surrogateescape"):
        size = len(character.encode(errors="surrogateescape"))
        characters.append((character, sum(map(len, spellings[done : done + size]))))
        done += size
    return characters
