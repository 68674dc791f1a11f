"""Finding secrets in a text by their look: keys, tokens, passwords, addresses and users' patterns.

Kingfisher's rules know the keys of some hundred services. They are made to spare a reviewer false
alarms, so they pass over a key that is cut short, lacks its other half or looks made up. The
looser patterns here take those too. Only its scanner is used, which never uses the network.
"""

import base64
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from workbench.core import limits
from workbench.core.errors import WorkbenchError
from workbench.core.secrets import is_secret_name, secrets_in_url

if TYPE_CHECKING:
    import regex
    from kingfisher_sdk import Scanner

Patterns = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]

KEY = "key or token"
PASSWORD = "password"
ADDRESS = "e-mail address"

_LETTER = r"A-Za-z0-9\u00c0-\u052f"
_SHAPES = {
    "private key": re.compile(
        r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----\s*+"
        r"((?:[\w-]+: [^\n]*+\s*+)*+[A-Za-z0-9+/=]{16,}+"
        r"(?:[ \t\r]*+\n[ \t\r\n]{0,40}+(?:\d{1,6}\s)?[A-Za-z0-9+/=]++)*+)"
    ),
    KEY: re.compile(
        r"""(?<![A-Za-z0-9])(
          (?:sk|rk|xai|nvapi|pplx|glpat|tvly|xox[a-z]|xapp)[-_](?=[\w-]{0,40}?[\dA-Z])[\w-]{12,}+
        | sk-[a-z]{16,}+[\w-]*+
        | (?:hf|gsk|r8|gh[opsur]|github_pat|npm|whsec|lsv2)_(?=\w{0,40}?[\dA-Z])\w{16,}+
        | (?:AKIA|ASIA)[A-Z0-9]{16,}+ | AIza[\w-]{20,}+ | ya29\.[\w-]{16,}+
        | (?<![\w-])eyJ[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+
        )""",
        re.VERBOSE | re.ASCII,
    ),
    # Commands that take a password after a single letter, and a .netrc file.
    PASSWORD: re.compile(
        r"""(?: \b(?:mysql|mariadb)[\w-]*+(?:[ ][^\s|;&]++){0,12}?[ ]-p
          | \b(?:sshpass|docker[ ]login|mongo(?:sh|dump)?)(?:[ ][^\s|;&]++){0,12}?[ ]-p[ ]?
          | \bredis-cli(?:[ ][^\s|;&]++){0,12}?[ ]-a[ ]
          | \b(?:machine\s++\S++|default)\s++login\s++\S++\s++password\s++
        )["']?+((?![$%<{*])[^\s"';|]{4,}+)""",
        re.VERBOSE,
    ),
    ADDRESS: re.compile(
        rf"(?<![{_LETTER}_.+-])[._+-]*+"
        rf"([{_LETTER}_.+-]++(?:'[{_LETTER}_.+-]++)?@(?:[{_LETTER}-]++\.)+[A-Za-z]{{2,}}+)"
    ),
}
_AFTER_SCHEME = re.compile(r"\b(?:[Bb]earer|BEARER|Basic|Token) +([\w.~+/=-]{8,}+)", re.ASCII)
_URL = re.compile(r"""(?<![\w+.-])[\w+.-]{2,20}://[^\s"'<>`]{1,4000}+""")
_NAMED_VALUE = re.compile(
    r"""
    (?<![\w-])(?=[\w-]{0,60}?(?i:key|token|secret|pass|pwd|auth|cookie|credential|jwt))
    (?P<name>[\w-]{3,80}+)
    (?:["'\]]{0,2}[ \t]*+(?::=|=>|[:=])[ \t]*+ | >\s*+ | [ ]is:?[ ] | (?P<flag>[ ]))
    (?="(?P<double>[^"\n]{1,4000})" | ['`](?P<single>[^'`\n]{1,4000})['`]
      | (?P<bare>[^\s"'`,;<>]{1,4000}+))
    """,
    re.VERBOSE | re.ASCII,
)
_PASSWORD_NAME = re.compile(r"(?i)(?:pass(?:word|wd|phrase)?|pwd)s?$")
_SURE_NAME = re.compile(r"(?i)(?:api.?key|secret|secret.?key|access.?key|.token|cookie)s?$")
# A reference to a secret, or a description of one.
_NO_VALUE = re.compile(
    r"""[$%<{\[(*…]|[\w.]+[(\[]|(?:os|self|process|env|config|settings|args)\.|.*\*{4}|x{4}
    | (?:str|string|text|none|null|true|false|required|optional|undefined|empty|redacted)\W*$
    | (?:[a-z_ '-]*[ _-])?(?:password|passphrase|key|token|secret)(?:[ _-][a-z_ '.-]*)?$""",
    re.VERBOSE | re.IGNORECASE,
)
_PLAIN_WORD = re.compile(r"[A-Za-z_.-]+[:?]?")
_MIXED_CASE = re.compile(r"[a-z][A-Z].*[a-z][A-Z]|[a-z][A-Z]{2}")
_BASE64 = re.compile(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{20,}+={0,2}")
_MEDIA_URL = re.compile(r"data:(?:image|audio|video)/(?!svg)[\w.+-]+;base64,[A-Za-z0-9+/=]*+\Z")
_RULE_FAMILY = re.compile(r".*[./]")
_SHORTEST_VALUE = 4


class Sighting(NamedTuple):
    """A stretch of a text that is a secret."""

    start: int
    end: int
    kind: str


class Detector:
    """Finds secrets of the known kinds, and the matches of a user's regular expressions."""

    def __init__(self, patterns: Patterns = ()) -> None:
        if isinstance(patterns, str | re.Pattern) or not isinstance(patterns, Iterable):
            patterns = [patterns]
        self._patterns = [_compiled(pattern, number) for number, pattern in enumerate(patterns, 1)]

    @property
    def own_kinds(self) -> list[str]:
        """What the user's patterns are called. A pattern may be the secret, so it is not shown."""
        return [f"pattern {number}" for number in range(1, len(self._patterns) + 1)]

    def find(self, text: str) -> list[Sighting]:
        """The secrets in a text that has no escapes."""
        if is_media(text):
            return []
        return [*self._plain_secrets(text), *self._encoded_secrets(text)]

    def find_own(self, text: str) -> Iterator[Sighting]:
        """The matches of the user's patterns."""
        seconds = limits.MATCH_SECONDS + limits.MATCH_SECONDS_PER_MB * len(text) / limits.MB
        for kind, pattern in zip(self.own_kinds, self._patterns, strict=True):
            try:
                matches = list(pattern.finditer(text, timeout=seconds))
            except TimeoutError as error:
                message = f"Redaction's {kind} takes too long to match. Write a simpler one."
                raise WorkbenchError(message) from error
            for match in matches:
                if match[0].strip():
                    yield Sighting(match.start(), match.end(), kind)

    def _plain_secrets(self, text: str) -> Iterator[Sighting]:
        yield from self.find_own(text)
        yield from _known_keys(text)
        yield from _in_urls(text)
        for kind, shape in _SHAPES.items():
            yield from (Sighting(*match.span(1), kind) for match in shape.finditer(text))
        for match in _AFTER_SCHEME.finditer(text):
            if looks_random(match[1]):
                yield Sighting(match.start(1), match.start(1) + len(match[1].rstrip(".")), KEY)
        yield from _named_values(text)

    def _encoded_secrets(self, text: str) -> Iterator[Sighting]:
        """Each run of base64 that is text with a secret in it."""
        for run in _BASE64.finditer(text):
            with suppress(ValueError):
                decoded = base64.b64decode(run[0] + "==").decode()
                for inner in self._plain_secrets(decoded):
                    yield Sighting(*run.span(), inner.kind)
                    break


def is_media(text: str) -> bool:
    """Whether a text is a picture or a sound, which masks would only break."""
    return _MEDIA_URL.match(text) is not None


def kind_by_name(name: str, value: str) -> str | None:
    """The kind of secret that a field of this name holds, unless its value is plainly none."""
    if len(value) < _SHORTEST_VALUE or _NO_VALUE.match(value):
        return None
    if _PASSWORD_NAME.search(name) and (is_secret_name(name) or name.upper().endswith("_PASS")):
        return PASSWORD
    if not is_secret_name(name) and not (name.isupper() and name.endswith("_TOKEN")):
        return KEY if name.lower().endswith("token") and _is_long_and_random(value) else None
    if " " in value and not (name.lower().endswith("cookie") and "=" in value):
        return None  # A sentence, or a scheme and a key, which is found by that scheme.
    if _SURE_NAME.search(name) and len(value) >= 2 * _SHORTEST_VALUE:
        return KEY
    return KEY if _is_long_and_random(value) else None


def looks_random(text: str) -> bool:
    """Whether a text is no word: it mixes letters with digits, or capitals with small letters."""
    has_both = any(map(str.isdigit, text)) and any(map(str.isalpha, text))
    return has_both or _MIXED_CASE.search(text[:200]) is not None


def _is_long_and_random(value: str) -> bool:
    return len(value) >= 3 * _SHORTEST_VALUE and looks_random(value)


def _named_values(text: str) -> Iterator[Sighting]:
    """Values after a secret's name, as in `API_KEY=...`, JSON, YAML, XML, flags and prose."""
    position = 0
    while match := _NAMED_VALUE.search(text, position):
        position = match.end()
        group = match.lastgroup or "bare"
        value = match[group]
        name = match["name"]
        if match["flag"] and not name.startswith("--"):
            continue
        if group == "bare":
            value = value.rstrip(".)]}")
            is_setting = name.isupper() and match[0].endswith("=")
            if not is_setting and _PLAIN_WORD.fullmatch(value) and not looks_random(value):
                continue  # A variable's name, a type or the next word of a sentence.
        kind = kind_by_name(name.lstrip("-"), value)
        if kind is not None:
            position = match.start(group) + len(value)
            yield Sighting(match.start(group), position, kind)


def _in_urls(text: str) -> Iterator[Sighting]:
    for url in _URL.finditer(text) if "://" in text else ():
        for secret in secrets_in_url(url[0]):
            # A user's name alone, as in ssh://git@host, is no secret.
            is_password = f":{secret}@" in url[0] and ":" not in secret
            if (is_password or looks_random(secret)) and not _NO_VALUE.match(secret):
                for match in re.finditer(rf"(?<=[:=/]){re.escape(secret)}", url[0]):
                    start = url.start() + match.start()
                    yield Sighting(start, start + len(secret), PASSWORD if is_password else KEY)


def _known_keys(text: str) -> Iterator[Sighting]:
    if len(text) < 2 * _SHORTEST_VALUE:
        return
    # Each character becomes one byte, so that the scanner's offsets are the text's.
    data = text.replace("\0", " ").encode("ascii", errors="replace")
    for found in _scanner().scan(data):
        if found.visible:  # The others are what a key goes with, such as a host's name.
            place = found.location
            rule = _RULE_FAMILY.sub("", found.rule_id)
            yield Sighting(place["start_offset"], place["end_offset"], f"{KEY} ({rule})")


@cache
def _scanner() -> "Scanner":
    """The rules take seconds to compile. Kingfisher then keeps them in the user's cache folder."""
    from kingfisher_sdk import Scanner

    return Scanner(base64=False)


def _compiled(pattern: object, number: int) -> "regex.Pattern[str]":
    import regex

    flags = 0
    if isinstance(pattern, re.Pattern):
        for flag in re.RegexFlag(pattern.flags):
            flags |= getattr(regex, flag.name or "", 0)
        pattern = pattern.pattern
    if not isinstance(pattern, str) or not pattern:
        raise WorkbenchError(f"Redaction's pattern {number} should be a regular expression's text.")
    try:
        return regex.compile(pattern, flags)
    except (regex.error, RecursionError, OverflowError) as error:
        raise WorkbenchError(
            f"Redaction's pattern {number} is no regular expression: {error}. To mask plain text, "
            "put a backslash before each of its marks, such as ( and +."
        ) from error
