"""Finding markers in text that may be cut anywhere: by their characters, or by their token ids."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import TypeVar

Text = TypeVar("Text", str, bytes)

Piece = tuple[str, bool]
"""A stretch of text, and whether it is a real marker."""

NEVER_MATCHES = r"[^\s\S]"


def _prefixes(texts: Iterable[Text]) -> frozenset[Text]:
    """Every way in which one of the texts can be unfinished."""
    return frozenset(text[:end] for text in texts for end in range(1, len(text)))


class Lexer:
    """A search for the markers that one state waits for.

    The leftmost wins, and of those that begin at one place, the longest.
    """

    def __init__(self, markers: Mapping[str, str]) -> None:
        self._markers = sorted(markers.items(), key=lambda item: -len(item[1]))
        self.prefixes = _prefixes(markers.values())
        self.lengths = {name: len(text) for name, text in markers.items()}
        self._longest = max(self.lengths.values(), default=0)
        first_chars = "".join(sorted({re.escape(text[0]) for text in markers.values()}))
        pattern = f"[{first_chars}]" if first_chars else NEVER_MATCHES
        self.find_candidate = re.compile(pattern).search
        self.first_chars = frozenset(text[0] for text in markers.values())

    def find(self, text: str, position: int, end: int, *, final: bool) -> tuple[int, str | None]:
        """Where the next marker begins, if that is before `end`, and its name.

        The name is None at `end`, at the text's end, or where the rest may be a marker's start.
        With `final`, no more text will come, so an unfinished marker is ordinary text.
        """
        while found := self.find_candidate(text, position, end):
            start = found.start()
            if not final and len(text) - start < self._longest and text[start:] in self.prefixes:
                return start, None
            for name, spelling in self._markers:
                if text.startswith(spelling, start):
                    return start, name
            position = start + 1
        if end < len(text):
            return end, None
        return len(text), None


class _Spellings:
    """What a gate needs to find its markers. It is slow to make, so all gates share it."""

    def __init__(self, markers: frozenset[str]) -> None:
        texts = sorted(markers, key=len, reverse=True)
        encoded = [text.encode() for text in texts]
        self.pattern = re.compile("|".join(map(re.escape, texts)))
        self.byte_pattern = re.compile(b"|".join(map(re.escape, encoded)))
        self.byte_prefixes = _prefixes(encoded)
        self.first_bytes = frozenset(text[0] for text in encoded)
        self.longest = max(map(len, encoded))


_spellings_of = lru_cache(maxsize=256)(_Spellings)


class IdGate:
    """A filter that tells a marker's own token from the same characters in ordinary tokens.

    Ids never arrive after their text. So each occurrence of a marker in the ids is noted as real
    or as spelled out, and the n-th occurrence in the text takes the n-th note. No offsets are
    compared, so the text may lag behind the ids or differ from them a little.
    """

    def __init__(self, markers: Mapping[int, str], token_bytes: Callable[[int], bytes]) -> None:
        self._markers = markers
        self._token_bytes = token_bytes
        self._spellings = _spellings_of(frozenset(markers.values()))
        self._longest = self._spellings.longest

        # For each marker, whether each occurrence that the text has yet to reach is real.
        self._notes: dict[str, deque[bool]] = {}
        self._harmless_ids: set[int] = set()  # Those in which no marker can begin.
        self._id_tail = b""  # The end of the ids' bytes, if a spelled marker may begin there.
        self._passed = ""  # The end of the text that was let through.
        self._held = ""

    @property
    def missing(self) -> list[str]:
        """The markers whose ids came and whose text has not."""
        return [marker for marker, notes in self._notes.items() if True in notes]

    def feed(self, text: str, ids: Sequence[int]) -> list[Piece] | None:
        """The text's pieces, given the ids that came with it. None if all of it is ordinary."""
        for token_id in ids:
            if token_id in self._harmless_ids and not self._id_tail:
                continue
            if token_id in self._markers:
                is_alone = len(ids) == 1 and text == self._markers[token_id]
                if is_alone and not (self._notes or self._held or self._id_tail or self._passed):
                    return [(text, True)]  # The usual way for a marker to come.
                self._notes.setdefault(self._markers[token_id], deque()).append(True)
                self._id_tail = b""
            else:
                self._note_ordinary(token_id)
        if self._notes:
            return self.split(text)
        if self._id_tail:
            self._passed = self._passed[-self._longest :] + text
        else:
            self._passed = ""  # The ids have begun no marker, and the text is never ahead of them.
        return None

    def split(self, text: str, *, final: bool = False) -> list[Piece]:
        """The text, cut at its real markers. What may be the start of one waits, unless `final`."""
        buffer = self._passed + self._held + text
        pieces: list[Piece] = []
        sent = len(self._passed)
        matched = 0
        for found in self._spellings.pattern.finditer(buffer):
            matched = found.end()
            if matched <= len(self._passed):
                continue
            is_real = self._take_note(found[0])
            if is_real and found.start() >= sent:
                pieces.append((buffer[sent : found.start()], False))
                pieces.append((found[0], True))
                sent = matched
        end = len(buffer)
        if not final:
            end = self._first_undecided(buffer, max(sent, matched))
        pieces.append((buffer[sent:end], False))
        self._passed = buffer[max(matched, end - self._longest) : end]
        self._held = buffer[end:]
        return pieces

    def _note_ordinary(self, token_id: int) -> None:
        """Note the markers that an ordinary token finishes spelling."""
        token = self._token_bytes(token_id)
        if self._spellings.first_bytes.isdisjoint(token):
            self._harmless_ids.add(token_id)
            if not self._id_tail:
                return
        data = self._id_tail + token
        matched = 0
        for found in self._spellings.byte_pattern.finditer(data):
            self._notes.setdefault(found[0].decode(), deque()).append(False)
            matched = found.end()
        self._id_tail = b""
        for start in range(max(matched, len(data) - self._longest), len(data)):
            if data[start:] in self._spellings.byte_prefixes:
                self._id_tail = data[start:]
                return

    def _take_note(self, marker: str) -> bool:
        """Whether the next occurrence of this marker is real."""
        notes = self._notes.get(marker)
        if not notes:
            return False
        if len(notes) == 1:
            del self._notes[marker]
        return notes.popleft()

    def _first_undecided(self, buffer: str, earliest: int) -> int:
        """Where the buffer's end may be the start of a real marker, or else its length."""
        expected = [marker for marker, notes in self._notes.items() if notes[0]]
        if expected:
            for start in range(max(earliest, len(buffer) - self._longest), len(buffer)):
                if any(marker.startswith(buffer[start:]) for marker in expected):
                    return start
        return len(buffer)
