"""The keys of one exchange: finding them, and blanking them in what is stored."""

import base64
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from urllib.parse import unquote, urlsplit

from workbench.core.secrets import (
    BLANK,
    Blanker,
    blank,
    is_secret_name,
    secrets_in,
    secrets_in_field,
    secrets_in_url,
)
from workbench.core.urls import UPSTREAM_KEY_VARIABLE
from workbench.protocol.events import TimedChunk
from workbench.server.key_scan import keys_in_cookies, keys_in_text
from workbench.server.settings import Settings

_MOST_DECODED_ITEMS = 2_000_000
_MOST_PATTERNS = 8
_LONGEST_PATTERN_CHARS = 512
_ESCAPED_ASCII = re.compile(r"\\u00[2-7]|%[2-7]")
_CUT_ESCAPE = r"(?:\\{1,7}(?:u[0-9a-fA-F]{0,3})?|%(?:25)?[0-9a-fA-F]?)?\Z"
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')

_Channel = tuple[object, ...]


class Keys:
    """The keys to blank, in a group for each source, so that none can crowd out another's."""

    def __init__(self, *groups: Iterable[str]) -> None:
        self._groups = [frozenset(group) for group in groups]
        self._all = frozenset[str]().union(*self._groups)
        self._blanker = Blanker(self._all)

    def text(self, text: str) -> str:
        """The text with a blank for each key, whichever of its characters are escaped."""
        text = self._blanker.text(text)
        if self._all and _ESCAPED_ASCII.search(text):
            for group in self._groups:
                for pattern in _patterns(group):
                    text = pattern.sub(BLANK, text)
        return text

    def events(self, events: list[TimedChunk]) -> list[TimedChunk]:
        """The events without the keys, also where deltas spell one only when they are joined."""
        if not self._all:
            return events
        texts = [self.text(event.data) for event in events]
        channels: dict[_Channel, list[tuple[int, str]]] = defaultdict(list)
        for number, text in enumerate(texts):
            for channel, piece in _strings_of(text):
                channels[channel].append((number, piece))
        changes: dict[int, dict[str, str]] = defaultdict(dict)
        for pieces in channels.values():
            for number, piece, blanked in self._blanked_pieces(pieces):
                changes[number][piece] = blanked
        for number, changed in changes.items():
            texts[number] = _with_strings_replaced(texts[number], changed)
        return [replace(event, data=text) for event, text in zip(events, texts, strict=True)]

    def _blanked_pieces(self, pieces: list[tuple[int, str]]) -> Iterator[tuple[int, str, str]]:
        """Each piece that has a part of a key, with its event and what should replace it."""
        joined = "".join(piece for _, piece in pieces)
        masked = self._blanker.text(joined, keep_length=True)
        if masked == joined:
            return
        start = 0
        is_inside_key = False
        for number, piece in pieces:
            mask = masked[start : start + len(piece)]
            start += len(piece)
            if mask == piece:
                is_inside_key = is_inside_key and not piece
                continue
            kept = []
            for character, masked_character in zip(piece, mask, strict=True):
                if character == masked_character:
                    kept.append(character)
                elif not is_inside_key:
                    kept.append(BLANK)
                is_inside_key = character != masked_character
            yield number, piece, "".join(kept)


def operator_keys(settings: Settings) -> set[str]:
    """The keys with which the operator reaches the upstream."""
    keys = secrets_in_field(os.environ.get(UPSTREAM_KEY_VARIABLE, ""))
    keys |= settings.connection.secrets
    if settings.upstream:
        keys |= secrets_in_url(settings.upstream.strip())
        parts = urlsplit(settings.upstream.strip())
        if parts.username or parts.password:
            pair = f"{unquote(parts.username or '')}:{unquote(parts.password or '')}"
            keys.add(base64.b64encode(pair.encode()).decode())
    return keys


def client_keys(headers: Iterable[tuple[str, str]], query: str) -> set[str]:
    """The keys in a request's headers and in its query."""
    keys = secrets_in_url(f"?{query}")
    for name, value in headers:
        if name == "cookie":
            keys |= keys_in_cookies(value)
        elif is_secret_name(name):
            keys |= keys_in_header(value)
    return keys


def keys_in_header(value: str) -> set[str]:
    """The keys in a secret header: its token, and what basic credentials or JSON hold."""
    keys = secrets_in_field(value) | keys_in_text(value)
    scheme, _, token = value.strip().partition(" ")
    if token:
        keys.add(token.strip())
    if scheme.lower() == "basic":
        try:
            pair = base64.b64decode(token).decode(errors="replace")
        except ValueError:
            return keys
        keys |= secrets_in_url(f"://{pair}@") | {pair.partition(":")[2]}
    return keys - {""}


def body_keys(text: str, sent: object) -> set[str]:
    """The keys in a body. `sent` is the decoded `text`, or None if it was not decoded."""
    if isinstance(sent, dict):
        return secrets_in(sent)
    return secrets_in(sent) | keys_in_text(text)


def is_distinctive(key: str) -> bool:
    """Whether a key is blanked wherever it stands, as a placeholder such as "EMPTY" is not."""
    return blank(key, [key]) != key


def spelling_pattern(key: str, *, allow_cut: bool = False) -> str:
    """A pattern for a key, any character of which may be JSON-escaped or URL-encoded.

    With `allow_cut`, it also matches any beginning of a key at the end of the text.
    """
    spellings = [_character_pattern(character) for character in key]
    if allow_cut:
        spellings = [f"{spelling}|{_CUT_ESCAPE}" for spelling in spellings]
    return "".join(f"(?:{spelling})" for spelling in spellings)


def _character_pattern(character: str) -> str:
    data = character.encode(errors="replace")
    forms = [
        re.escape(character),
        rf"\\{{1,7}}u(?i:{ord(character):04x})",
        "".join(f"%(?:25)?(?i:{byte:02x})" for byte in data),
    ]
    if character in '/"\\':
        forms.append(rf"\\{{1,7}}{re.escape(character)}")
    if character == " ":
        forms.append(r"\+")
    return "|".join(forms)


@lru_cache(maxsize=64)
def _patterns(keys: frozenset[str]) -> list[re.Pattern[str]]:
    """Patterns for odd mixtures of escapes. Each costs a pass over the text, so they are few."""
    usable = [key for key in keys if len(key) <= _LONGEST_PATTERN_CHARS and "\\\\" not in key]
    longest = sorted(usable, key=len, reverse=True)[:_MOST_PATTERNS]
    return [re.compile(spelling_pattern(key)) for key in longest if is_distinctive(key)]


def decoded_if_small(text: str) -> object:
    """A text's JSON value. None if it is no JSON, or has enough items to stall the app."""
    if text.count(",") + text.count("[") > _MOST_DECODED_ITEMS:
        return None
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _strings_of(text: str) -> Iterator[tuple[_Channel, str]]:
    """Each string in an event, with the field to which a client would append it."""
    waiting: list[tuple[_Channel, object]] = [((), decoded_if_small(text))]
    while waiting:
        channel, value = waiting.pop()
        if isinstance(value, str):
            yield channel, value
        elif isinstance(value, list):
            waiting += [(channel, item) for item in reversed(value)]
        elif isinstance(value, dict):
            index = value.get("index")
            place = index if isinstance(index, int) else 0
            waiting += [((*channel, place, name), item) for name, item in value.items()]


def _with_strings_replaced(text: str, changes: dict[str, str]) -> str:
    """A JSON text with some of its strings changed, and all else as it was written."""

    def changed(string: re.Match[str]) -> str:
        value = json.loads(string[0])
        is_name = text.startswith(":", string.end())
        if is_name or value not in changes:
            return string[0]
        return json.dumps(changes[value])

    return _JSON_STRING.sub(changed, text)
