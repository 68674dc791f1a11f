"""Masking secrets wherever they recur: whole, escaped, encoded, in part, or cut by an excerpt.

A secret is known by its look in one place, perhaps only by the name before it. So all texts are
read first, and only then is any masked. A mask is as long as what it hides, so offsets stay true.
"""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise

from workbench.core.secrets import FILL, Blanker, is_distinctive, spellings_of
from workbench.core.values import Json
from workbench.protocol.request import ChatRequest
from workbench.redacting.detect import (
    KEY,
    Detector,
    Patterns,
    Sighting,
    is_media,
    kind_by_name,
    looks_random,
)
from workbench.redacting.escapes import Unescaped

# A string that is one of these words gives a request or an answer its shape, and is never masked.
_PROTOCOL_WORDS = frozenset(
    (
        *ChatRequest.model_fields,
        *("system", "developer", "user", "assistant", "tool", "function", "role", "content"),
        *("type", "text", "name", "description", "parameters", "arguments", "properties", "id"),
        *("tool_calls", "tool_call_id", "image_url", "url", "input", "output", "instructions"),
        *("message", "tool_use", "tool_use_id", "tool_result", "input_schema", "call_id"),
        *("function_call", "function_call_output", "input_text", "output_text", "reasoning"),
        *("thinking", "choices", "delta", "index", "object", "string", "json_schema", "schema"),
        *("openai_chat", "anthropic", "responses", "completions", "llama_stack", "template"),
    )
)
# An ellipsis may fall inside an escape, whose remains then belong to the cut.
_CUT = re.compile(r"""(?:\\+(?:u[0-9a-f]{0,3})?|%[0-9A-F]?)?(?:…|\.\.\.)(?:u[0-9a-f]{4})?|["'`]""")
_JSON_STRING_OR_MASK = re.compile(r'"(?:[^"\\]++|\\.)*+"|(\*++)')
_SHORTEST_PIECE = 4  # Of a secret at a cut.
_SHORTEST_OPENING = 6  # Of a secret in which an output ends.
_FRAGMENT_CHARS = 8
_PLAIN_FRAGMENT_CHARS = 16  # Where a stretch of a key could be a word.
_LONGEST_FINELY_CUT = 400
_LONGEST_WHOLE = 2000  # A longer secret is searched for only by its fragments.


class SecretMasker(Blanker):
    """Learns the secrets in texts, and then masks them. It does for a `Blanker` anywhere."""

    def __init__(self, patterns: Patterns = ()) -> None:
        self.detector = Detector(patterns)
        self.kinds: dict[str, str] = {}
        """Each secret that was found, without escapes, and its kind."""
        self.kept_words = set(_PROTOCOL_WORDS)
        self._parts: dict[str, str] = {}
        self._seen: dict[str, list[Sighting]] = {}
        self._index: _SecretIndex | None = None

    def learn(self, text: str, *, is_excerpt: bool = False) -> None:
        """Look for secrets in a text. One that an excerpt has cut is not counted as another."""
        if text in self._seen:
            return
        plain = Unescaped(text)
        found = [_in_source(plain, sighting) for sighting in self.detector.find(plain.text)]
        if plain.text != text:  # A user's pattern may be written for either.
            found += self.detector.find_own(text)
        self._seen[text] = found
        for start, end, kind in _outermost(found):
            if is_excerpt and any(Unescaped(text[start:end]).text in one for one in self.kinds):
                continue
            self.learn_secret(text[start:end], kind)

    def learn_field(self, name: str, text: str) -> None:
        """Look for secrets in a field's text, which may be one because of the field's name."""
        self.learn(text)
        kind = None if self._seen[text] else kind_by_name(name, text)
        if kind is not None:
            self.learn_secret(text, kind)

    def learn_keys(self, keys: Iterable[str]) -> None:
        """Take keys that are known to be some. A placeholder such as "EMPTY" is none."""
        for key in filter(is_distinctive, keys):
            self.learn_secret(key, KEY)

    def learn_secret(self, secret: str, kind: str) -> None:
        plain = Unescaped(secret).text.rstrip("\\")
        if plain.strip(FILL).strip() and plain not in self.kinds:
            self.kinds[plain] = kind
            self._index = None

    def learn_parts(self, text: str, cuts: Sequence[int]) -> None:
        """Take the parts of each secret that a text has from several fields, joined at `cuts`."""
        self.learn(text)
        parts = {}
        for start, end, kind in self.sightings(text):
            inner = cuts[bisect_right(cuts, start) : bisect_right(cuts, end - 1)]
            for part_start, part_end in pairwise([start, *inner, end] if inner else ()):
                if part_end - part_start >= _SHORTEST_PIECE:
                    parts[Unescaped(text[part_start:part_end]).text] = kind
        self._add_parts(parts)

    def learn_opening(self, output: str) -> None:
        """Take the start of a secret with which an output ends, because it was cut off there."""
        plain = Unescaped(output).text
        for start, end, kind in self._searched().openings(plain):
            if end - start >= _SHORTEST_OPENING:
                self._add_parts({plain[start:end]: kind})

    def sightings(self, text: str, *, is_excerpt: bool = False) -> list[Sighting]:
        """The stretches of a text that are masked, in order. None overlaps another."""
        if not self.kinds or text in self.kept_words or is_media(text):
            return []
        index = self._searched()
        known = index.known.get((text, is_excerpt))
        if known is not None:
            return known
        found = [*self._seen.get(text, ()), *index.find(text, is_excerpt=is_excerpt)]
        plain = Unescaped(text)
        if plain.text != text:
            unescaped = index.find(plain.text, is_excerpt=is_excerpt)
            found += [_in_source(plain, sighting) for sighting in unescaped]
        index.known[text, is_excerpt] = merged = _merged(found)
        return merged

    def text(self, text: str, *, keep_length: bool = True) -> str:
        return _masked(text, self.sightings(text))

    def message(self, message: str) -> str:
        """A text that quotes others, without the pieces of secrets at which it has cut them."""
        return _masked(message, self.sightings(message, is_excerpt=True))

    def request(self, request: Json) -> Json:
        """The request as it is, since `walk.masked` comes to it too."""
        return request

    def json(self, value: object, *, keep_length: bool = True) -> object:
        if isinstance(value, str):
            return self.json_text(value)
        return super().json(value, keep_length=True)

    def json_text(self, text: str) -> str:
        """Masked JSON text that is still JSON: a number among the secrets becomes a row of ones."""
        masked = self.text(text)
        if masked == text or not text.lstrip().startswith(("{", "[")):
            return masked

        def as_number(match: re.Match[str]) -> str:
            was_number = match[1] and text[match.start() : match.end()].isdigit()
            return "1" * len(match[0]) if was_number else match[0]

        return _JSON_STRING_OR_MASK.sub(as_number, masked)

    def _add_parts(self, parts: dict[str, str]) -> None:
        if parts.keys() - self._parts.keys():
            self._parts |= parts
            self._index = None

    def _searched(self) -> "_SecretIndex":
        if self._index is None:
            kinds = self._parts | self.kinds
            # A title has its white space collapsed.
            spaced = {" ".join(secret.split()): kind for secret, kind in kinds.items()}
            self._index = _SecretIndex(spaced | kinds)
        return self._index


class _SecretIndex:
    """Finds a set of secrets, their other spellings and their fragments in one pass over a text."""

    def __init__(self, kinds: dict[str, str]) -> None:
        from ahocorasick_rs import AhoCorasick, Implementation

        self.known: dict[tuple[str, bool], list[Sighting]] = {}
        needles: dict[str, tuple[str, bool]] = {}
        self._by_head: dict[str, list[tuple[str, str]]] = {}
        self._by_tail: dict[str, list[tuple[str, str]]] = {}
        for secret, kind in kinds.items():
            secret = _encodable(secret)
            needles |= dict.fromkeys(_fragments(secret, kind), (kind, False))
            if len(secret) > _LONGEST_WHOLE:
                continue
            needles |= dict.fromkeys(spellings_of(secret), (kind, not is_distinctive(secret)))
            self._by_head.setdefault(secret[:_SHORTEST_PIECE], []).append((secret, kind))
            self._by_tail.setdefault(secret[-_SHORTEST_PIECE:], []).append((secret, kind))
        self._needles = list(needles.values())
        self._searcher = AhoCorasick(list(needles), implementation=Implementation.NoncontiguousNFA)
        self._kinds = list(kinds.values())
        self._joined = "\0".join(kinds)
        self._starts = list(accumulate((len(secret) + 1 for secret in kinds), initial=0))
        self._longest = min(max(map(len, kinds), default=0), _LONGEST_WHOLE)

    def find(self, text: str, *, is_excerpt: bool) -> Iterator[Sighting]:
        text = _encodable(text)
        for number, start, end in self._searcher.find_matches_as_indexes(text, overlapping=True):
            kind, is_word = self._needles[number]
            if not is_word or _stands_alone(text, start, end):
                yield Sighting(start, end, kind)
        if is_excerpt:
            yield from self._at_cuts(text)

    def openings(self, text: str) -> Iterator[Sighting]:
        """Each end of the text that is the start of a secret."""
        for start in range(max(0, len(text) - self._longest), len(text) - _SHORTEST_PIECE + 1):
            for secret, kind in self._by_head.get(text[start : start + _SHORTEST_PIECE], ()):
                if secret.startswith(text[start:]):
                    yield Sighting(start, len(text), kind)

    def _closings(self, text: str) -> Iterator[Sighting]:
        for end in range(_SHORTEST_PIECE, min(len(text), self._longest) + 1):
            for secret, kind in self._by_tail.get(text[end - _SHORTEST_PIECE : end], ()):
                if secret.endswith(text[:end]):
                    yield Sighting(0, end, kind)

    def _at_cuts(self, text: str) -> Iterator[Sighting]:
        """The pieces of secrets that touch a quotation mark, an ellipsis or an end of the text."""
        bounds = [0, *(bound for cut in _CUT.finditer(text) for bound in cut.span()), len(text)]
        for start, end in zip(bounds[::2], bounds[1::2], strict=True):
            piece = text[start:end]
            inside = self._joined.find(piece) if len(piece) >= _SHORTEST_PIECE else -1
            if inside >= 0:
                yield Sighting(start, end, self._kinds[bisect_right(self._starts, inside) - 1])
                continue
            for found in (*self.openings(piece), *self._closings(piece)):
                yield Sighting(start + found.start, start + found.end, found.kind)


def _fragments(secret: str, kind: str) -> Iterator[str]:
    """Stretches of a key by which a part of it is known, also where a model has misspelt it."""
    is_key = "key" in kind and len(secret) >= _PLAIN_FRAGMENT_CHARS
    if not is_key and len(secret) <= _LONGEST_WHOLE:
        return
    step = 1 if len(secret) <= _LONGEST_FINELY_CUT else _FRAGMENT_CHARS // 2
    for start in range(0, len(secret) - _FRAGMENT_CHARS + 1, step):
        fragment = secret[start : start + _FRAGMENT_CHARS]
        if not looks_random(fragment):
            start = min(start, len(secret) - _PLAIN_FRAGMENT_CHARS)
            fragment = secret[start : start + _PLAIN_FRAGMENT_CHARS]
        yield fragment
    yield secret[-_PLAIN_FRAGMENT_CHARS:]


def _stands_alone(text: str, start: int, end: int) -> bool:
    """Whether a short secret is no part of a longer word. Some scripts have no spaces to tell."""
    neighbours = text[max(0, start - 1) : start] + text[end : end + 1]
    return not any(neighbour.isascii() and neighbour.isalnum() for neighbour in neighbours)


def _encodable(text: str) -> str:
    """The text with "?" for each half of a character, which the searcher can't take."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def _in_source(plain: Unescaped, sighting: Sighting) -> Sighting:
    return Sighting(*plain.source_range(sighting.start, sighting.end), sighting.kind)


def _outermost(found: list[Sighting]) -> Iterator[Sighting]:
    """The sightings that lie in no other. Of equal ones, the first."""
    end = 0
    for sighting in sorted(found, key=lambda sighting: (sighting.start, -sighting.end)):
        if sighting.end > end:
            end = sighting.end
            yield sighting


def _merged(found: list[Sighting]) -> list[Sighting]:
    merged: list[Sighting] = []
    for sighting in _outermost(found):
        if merged and sighting.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=sighting.end)
        else:
            merged.append(sighting)
    return merged


def _masked(text: str, sightings: list[Sighting]) -> str:
    pieces = []
    done = 0
    for start, end, _ in sightings:
        pieces += [text[done:start], FILL * (end - start)]
        done = end
    return "".join([*pieces, text[done:]]) if pieces else text
