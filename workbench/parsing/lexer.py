"""Finding markers in text that may be cut anywhere: by their characters, or by their token ids."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

Text = TypeVar("Text", str, bytes)


def _prefixes(texts: Iterable[Text]) -> frozenset[Text]:
    return frozenset(text[:end] for text in texts for end in range(1, len(text)))


class Lexer:
    """The markers that one state waits for. None begins with another, so the leftmost match is final."""

    def __init__(self, markers: Mapping[str, str]) -> None:
        self._markers = list(markers.items())
        self._prefixes = _prefixes(markers.values())
        self._longest = max(map(len, markers.values()), default=0)
        firsts = "".join(sorted({re.escape(text[0]) for text in markers.values()}))
        self.candidate = re.compile(f"[{firsts}]" if firsts else r"[^\s\S]").search

    def find(self, text: str, position: int, *, final: bool) -> tuple[int, str | None]:
        """Where the next marker begins, and its name. No name means that it may begin there, or that the text ends."""
        while found := self.candidate(text, position):
            start = found.start()
            for name, spelling in self._markers:
                if text.startswith(spelling, start):
                    return start, name
            if not final and len(text) - start < self._longest and text[start:] in self._prefixes:
                return start, None
            position = start + 1
        return len(text), None


class IdGate:
    """Tells a marker's own token from the same characters spelled in ordinary tokens.

    Ids never arrive after their text. So we note each occurrence of a marker in the ids, as real or spelled, and the
    n-th occurrence in the text takes the n-th note. No offsets are compared, so the text may lag or differ a little.
    """

    def __init__(self, markers: Mapping[int, str], token_bytes: Callable[[int], bytes]) -> None:
        self._markers, self._token_bytes = markers, token_bytes
        texts = sorted(markers.values(), key=len, reverse=True)
        encoded = [text.encode() for text in texts]
        self._pattern = re.compile("|".join(map(re.escape, texts)))
        self._byte_pattern = re.compile(b"|".join(map(re.escape, encoded)))
        self._byte_prefixes = _prefixes(encoded)
        self._first_bytes = frozenset(text[0] for text in encoded)
        self._longest = max(map(len, encoded))
        self._notes: dict[str, deque[bool]] = {}
        self._harmless: set[int] = set()
        self._id_tail = b""
        self._passed = self.held = ""

    def feed(self, text: str, ids: Sequence[int]) -> list[tuple[str, bool]] | None:
        """As `split`, or None if all of the text is ordinary."""
        if self._id_tail or not self._harmless.issuperset(ids):
            for token_id in ids:
                if token_id in self._markers:
                    self._notes.setdefault(self._markers[token_id], deque()).append(True)
                    self._id_tail = b""
                else:
                    self._note_ordinary(token_id)
        if self._notes:
            return self.split(text)
        self._passed = self._passed[-self._longest :] + text
        return None

    def _note_ordinary(self, token_id: int) -> None:
        piece = self._token_bytes(token_id)
        if self._first_bytes.isdisjoint(piece):
            self._harmless.add(token_id)
            if not self._id_tail:
                return
        data, end = self._id_tail + piece, 0
        for found in self._byte_pattern.finditer(data):
            self._notes.setdefault(found[0].decode(), deque()).append(False)
            end = found.end()
        starts = range(max(end, len(data) - self._longest), len(data))
        self._id_tail = next(
            (data[start:] for start in starts if data[start:] in self._byte_prefixes), b""
        )

    def split(self, text: str, *, final: bool = False) -> list[tuple[str, bool]]:
        """Pieces of text, each with whether it is a real marker."""
        sent = len(self._passed)
        buffer, pieces, matched = self._passed + self.held + text, [], 0
        for found in self._pattern.finditer(buffer):
            matched = found.end()
            if matched > len(self._passed) and self._take(found[0]) and found.start() >= sent:
                pieces += [(buffer[sent : found.start()], False), (found[0], True)]
                sent = matched
        end = len(buffer) if final else self._undecided_from(buffer, max(sent, matched))
        pieces.append((buffer[sent:end], False))
        self._passed, self.held = buffer[max(matched, end - self._longest) : end], buffer[end:]
        return pieces

    def _take(self, marker: str) -> bool:
        notes = self._notes.get(marker)
        if notes and len(notes) == 1:
            del self._notes[marker]
        return notes.popleft() if notes else False

    def _undecided_from(self, buffer: str, earliest: int) -> int:
        expected = [marker for marker, notes in self._notes.items() if notes[0]]
        starts = range(max(earliest, len(buffer) - self._longest), len(buffer)) if expected else ()
        return next(
            (at for at in starts if any(each.startswith(buffer[at:]) for each in expected)),
            len(buffer),
        )

    @property
    def missing(self) -> list[str]:
        """Markers whose ids came and whose text has not."""
        return [marker for marker, notes in self._notes.items() if True in notes]
