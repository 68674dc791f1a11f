"""Finding keys in text that is no JSON object: a broken or odd body, or a header of cookies."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import unquote, unquote_plus

from workbench.core.secrets import is_secret_name, secrets_in_field, secrets_in_url

# Every repeat is bounded or possessive, so that a scan takes time in proportion to the text.
_NAME = re.compile(r"""(?<![\w-])([\w-]{1,100}+)\]?\\{0,15}+["']?\s{0,20}+[:=]""")
_GAP = r"(?:\s|\\{1,8}+[nrt]){0,80}+"
_LIST_START = re.compile(rf"{_GAP}\[")
_COMMA = re.compile(rf"{_GAP},")
_VALUE = re.compile(
    rf"""{_GAP}(?:
        (?P<quote>\\{{0,15}}+["'])
        (?P<quoted>(?:(?!(?P=quote))(?:\\.|[^\\\n])){{0,8192}}+)(?P=quote)?
        | (?i:(?:bearer|basic|token)\ )?(?P<bare>(?:[^\s,;&"'\\{{}}\[\]()]|\\++/){{1,8192}}+)
    )""",
    re.VERBOSE,
)
_FORM_PART = re.compile(
    r"""form-data;\ ?name="?([^"\s;]{1,100}+)[^\r\n]{0,200}+
    (?:\r?\n[^\r\n]{1,200}+){0,4}+  # The part's other headers.
    \r?\n\r?\n([^\r\n]{1,8192}+)""",
    re.VERBOSE | re.IGNORECASE,
)
_URL = re.compile(r"""://[^\s"']++""")
_ENCODED_PUNCTUATION = re.compile(r"%(?:3[aAdD]|5[dD])")
_NO_VALUES = {"null", "None", "true", "True", "false", "False"}
_MOST_ESCAPINGS = 4

_SESSION_NAME = re.compile(
    r"(?:sess(?:ion)?(?:[_.-]?id)?|sid|token|[cx]srf|jwt|login|ticket)\Z", re.IGNORECASE
)
_KEY_START = re.compile(r"sk-|hf_|eyJ|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-")  # Also JWTs, UUIDs.
_LONG_RUN = re.compile(r"[A-Za-z0-9]{12,}")
_SHORTEST_RUN_OF_LETTERS = 24  # Longer than a word.

_is_secret_name = lru_cache(maxsize=1024)(is_secret_name)


def keys_in_text(text: str) -> set[str]:
    """The values of whatever looks like a secret field, and the credentials in URLs.

    A field may be quoted or not, escaped several times, or in a form of either encoding.
    """
    keys = _keys_as_written(text)
    if _ENCODED_PUNCTUATION.search(text):  # A form's value may itself hold fields.
        keys |= _keys_as_written(unquote_plus(text))
    return keys


def keys_in_cookies(header: str) -> set[str]:
    """The values of the cookies whose name or shape is that of a credential."""
    keys = set()
    for cookie in header.split(";"):
        name, _, value = cookie.strip().partition("=")
        value = value.strip('"')
        if is_secret_name(name) or _SESSION_NAME.search(name) or _looks_random(unquote(value)):
            keys |= {value, unquote(value)}
    return keys - {""}


def _keys_as_written(text: str) -> set[str]:
    keys = set()
    for value in set(_secret_values(text)) - _NO_VALUES:
        for reading in _readings(value):
            keys |= secrets_in_field(reading)
    for part in _FORM_PART.finditer(text):
        if _is_secret_name(part[1]):
            keys |= secrets_in_field(part[2])
    for url in _URL.finditer(text.replace("\\/", "/")):
        keys |= secrets_in_url(url[0].rstrip("\\"))
    return keys


def _secret_values(text: str) -> Iterator[str]:
    """The value after each secret name, or each value of the list after it."""
    position = 0
    for name in _NAME.finditer(text):
        if name.end() <= position or not _is_secret_name(name[1]):
            continue
        list_start = _LIST_START.match(text, name.end())
        position = (list_start or name).end()
        while value := _VALUE.match(text, position):
            yield value["quoted"] or value["bare"] or ""
            position = value.end()
            comma = _COMMA.match(text, position)
            if list_start is None or comma is None:
                break
            position = comma.end()


def _readings(value: str) -> set[str]:
    """A value as it is written, and with its escapes undone, as an upstream may repeat it."""
    readings = {value, unquote(value), unquote_plus(value)}
    for _ in range(_MOST_ESCAPINGS):
        if "\\" not in value:
            break
        try:
            value = json.loads(f'"{value}"')
        except ValueError:
            break
        readings.add(value)
    return readings


def _looks_random(value: str) -> bool:
    """Whether a value is shaped like a generated key, and not like words, a date or a number."""
    if _KEY_START.match(value):
        return True
    for run in _LONG_RUN.findall(value):
        is_mixed = not run.isalpha() and not run.isdigit()
        if is_mixed or len(run) >= _SHORTEST_RUN_OF_LETTERS:
            return True
    return False
