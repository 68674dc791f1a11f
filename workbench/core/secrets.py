"""Finding the keys in a request, and blanking them wherever they are repeated."""

import base64
import json
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Literal
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from workbench.core.values import Json

if TYPE_CHECKING:
    from ahocorasick_rs import BytesAhoCorasick

Place = Literal["settings", "secret", "prompt", "media"]
"""Where a value lies in a request, which decides whether it can be a key."""

BLANK = "…"
"""What stands in the place of a key."""

FILL = "*"
"""What stands for each character, where a text keeps its length."""

_SECRET_NAMES = {"token", "auth", "sig", "pwd", "jwt", "bearer", "hmac"}
_SECRET_ENDINGS = (
    "apikey",
    "apikeys",
    "auth",
    "authentication",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "secret",
    "signature",
    "accesskey",
    "accesskeyid",
    "privatekey",
    "secretkey",
    "accesstoken",
    "apitoken",
    "authtoken",
    "providerdata",  # Llama Stack's header for the keys of its providers.
)
# Most `*_token` fields are about a vocabulary, so those that hold a key are listed.
_SECRET_TOKENS = {
    *("access", "api", "app", "auth", "authorization", "bearer", "bot", "client", "csrf"),
    *("github", "hf", "hub", "huggingface", "id", "identity", "jwt", "oauth", "private"),
    *("refresh", "sas", "secret", "security", "service", "session", "vault", "xsrf"),
}
# Most `*_key` fields hold a key, so those that only name something are listed.
_HARMLESS_KEYS = {
    *("cache", "content", "dedup", "foreign", "group", "idempotency", "input", "label", "lookup"),
    *("messages", "object", "output", "partition", "primary", "prompt", "public", "routing"),
    *("shard", "socket", "sort", "text", "websocket"),
}
# Fields that become the prompt or shape the answer. A name in them is the user's data.
_PROMPT_FIELDS = {
    *("messages", "input", "system", "prompt", "documents", "tools", "functions", "tool_choice"),
    *("chat_template_kwargs", "response_format", "text", "output_config", "output_format"),
    *("guided_json", "structured_outputs", "json_schema", "logit_bias"),
}
_CALL_FIELDS = {"tool_calls", "function_call", "arguments", "parameters", "input_schema"}
_TEXT_FIELDS = {"role", "content"}
_MEDIA_WORDS = ("image", "audio", "video", "file", "document")
_PLACEHOLDERS = {
    *("anything", "lm-studio", "lmstudio", "password", "placeholder", "required", "undefined"),
    *("not-needed", "not-used", "whatever"),
}
_SHORTEST_KEY = 8
_SHORTEST_MIXED_KEY = 6  # Letters with digits are no word.
_SHORTEST_KEY_AS_USER = 16  # Beside a password, a shorter user name is just a name.

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SCHEME = re.compile(r"\s{0,8}[a-zA-Z][a-zA-Z0-9+.-]{0,15}://")
_SCHEMELESS = re.compile(r"(?!data:)[^\s?]{1,2000}\?")
# The second branch takes a password in which a slash was left unescaped, but not a port.
_USERINFO = re.compile(r"(?<=://)(?:[^/?#]*|[^/?#:@\[]*:(?!\d*[/?#])[^@]{0,200})(?=@)")
_PARAMETER = re.compile(r"(?<=[?&;#])([^?&;#=]{1,100})=([^&#]+)")
_CREDENTIAL = re.compile(r"(?:bearer|basic|token|key|api-?key) +(\S+)", re.IGNORECASE)
# What comes just before a value in JSON, a header, a query or a URL's userinfo.
_NAME_BEFORE = re.compile(rb"""([\w-]+)\]?\\*["']?\s*[:=]\s*\\*["']?(?:\w+ )?\Z""")
_FORM_PART_BEFORE = re.compile(rb'name="([\w-]+)"\r?\n\r?\n\Z')
_USERINFO_BEFORE = re.compile(rb":(?://|\\/\\/)(?:[^/\s:@]*:)?\Z")
_LOOK_BEHIND_BYTES = 80
_SHORTEST_CUT_KEY = 4
_LONGEST_QUOTE = 400


def is_secret_name(name: str) -> bool:
    """Whether a header, a query parameter or a field of this name holds a key."""
    words = [word.lower() for word in _WORD.findall(name[-100:])]
    joined = "".join(words)
    if joined in _SECRET_NAMES or joined.endswith(_SECRET_ENDINGS):
        return True
    if words[-1:] == ["key"]:
        return _HARMLESS_KEYS.isdisjoint(words[-2:])
    if words[-1:] == ["token"]:
        return words[0] == "x" or words[-2] in _SECRET_TOKENS
    return False


def secrets_in(value: object) -> set[str]:
    """The keys in a decoded request: its secret fields, and the credentials in its URLs.

    A tool's schema, a call's arguments and the text of messages are the prompt, and hold none.
    """
    if isinstance(value, list | tuple):
        value = {"messages": value}
    secrets: set[str] = set()
    for text, is_url in _sensitive_texts(value):
        if is_url:
            secrets |= secrets_in_url(text)
        else:
            secrets |= secrets_in_field(text)
    return secrets


def secrets_in_field(value: str) -> set[str]:
    """The key in the value of a secret header or field, without a scheme such as 'Bearer'."""
    value = value.strip()
    credential = _CREDENTIAL.fullmatch(value)
    if credential:
        return {credential[1]}
    return {value} - {"", BLANK}


def secrets_in_url(url: str) -> set[str]:
    """The credentials before a URL's host, and the values of its secret query parameters."""
    secrets = set()
    userinfo = _USERINFO.search(url)
    if userinfo:
        user, _, password = userinfo[0].partition(":")
        secrets |= {userinfo[0], password}
        if not password or len(user) >= _SHORTEST_KEY_AS_USER:
            secrets.add(user)
        secrets |= {unquote(secret) for secret in secrets}
    for name, value in _PARAMETER.findall(url):
        if is_secret_name(unquote(name)):
            secrets |= {value, unquote(value), unquote_plus(value)}
    return secrets - {"", BLANK}


def prompt_parts(request: object) -> object:
    """The parts of a decoded request from which its prompt is rendered."""
    if not isinstance(request, dict):
        return request
    return {name: request.get(name) for name in (*_PROMPT_FIELDS, "instructions", "chat_template")}


def blank(text: str, secrets: Iterable[str]) -> str:
    """The text with `BLANK` in place of each key. For many texts, make one `Blanker`."""
    return Blanker(secrets).text(text)


def blank_request(request: object) -> object:
    """A decoded request, or a list of messages, without its keys."""
    secrets = secrets_in(request)
    if not secrets:
        return request
    if isinstance(request, dict):
        return Blanker(secrets).request(request)
    return Blanker(secrets).request({"messages": request})["messages"]


def blank_url(url: str) -> str:
    """The URL with `BLANK` in place of its credentials and its secret query values."""
    url = _USERINFO.sub(BLANK, url, count=1)
    return _PARAMETER.sub(_blanked_parameter, url)


class Blanker:
    """Blanks a set of keys, in one pass over each text however many keys there are.

    A key is also found JSON-escaped, URL-encoded and as HTTP's basic credentials. A placeholder
    such as "EMPTY" may be an ordinary word, so it goes only as a secret field's or a URL's value.
    """

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted(set(secrets) - {""}, key=is_distinctive)
        distinctive = {}
        for secret in self._secrets:
            for spelling in spellings_of(secret):
                distinctive[_utf8(spelling)] = is_distinctive(secret)
        self._is_distinctive = list(distinctive.values())
        self._searcher = _searcher(distinctive)

    def text(self, text: str, *, keep_length: bool = False) -> str:
        """The text without the keys. With `keep_length`, offsets into it stay true."""
        if self._searcher is None:
            return text
        data = _utf8(text)
        pieces = []
        position = 0
        for index, start, end in self._searcher.find_matches_as_indexes(data):
            if not self._is_distinctive[index] and not _is_a_secret_value(data, start, end):
                continue
            pieces.append(_from_utf8(data[position:start]))
            if keep_length:
                pieces.append(FILL * len(_from_utf8(data[start:end])))
            else:
                pieces.append(BLANK)
            position = end
        if not pieces:
            return text
        return "".join(pieces) + _from_utf8(data[position:])

    def message(self, message: str) -> str:
        """A message without the keys, nor the start of one at which a quotation was cut off."""
        *cut_parts, last_part = self.text(message).split("…")
        return "…".join([*map(self._without_cut_key, cut_parts), last_part])

    def pieces(self, pieces: Sequence[str]) -> list[str]:
        """A streamed text's pieces, each as long as it was, without the keys that span them."""
        whole = self.text("".join(pieces), keep_length=True)
        bounds = accumulate(map(len, pieces), initial=0)
        return [whole[start:end] for start, end in pairwise(bounds)]

    def request(self, request: Json) -> Json:
        """A copy of a request without the keys. Its messages' texts keep their lengths."""
        return self._fields(request, "settings")

    def json(self, value: object, *, keep_length: bool = False) -> object:
        """A copy of a JSON value, with the keys blanked in every string."""
        if isinstance(value, str):
            return self.text(value, keep_length=keep_length)
        if isinstance(value, list | tuple):
            return [self.json(item, keep_length=keep_length) for item in value]
        if isinstance(value, dict):
            return {name: self.json(item, keep_length=keep_length) for name, item in value.items()}
        return value

    def _fields(self, fields: Json, place: Place | None) -> Json:
        return {
            name: self._value(value, _place_of(str(name), fields, place))
            for name, value in fields.items()
        }

    def _value(self, value: object, place: Place | None) -> object:
        if isinstance(value, dict):
            return self._fields(value, place)
        if isinstance(value, list | tuple):
            return [self._value(item, place) for item in value]
        if not isinstance(value, str) or not value:
            return value
        if place == "secret":
            return BLANK
        if _is_url(value, place):
            value = blank_url(value)
        return self.text(value, keep_length=True)

    def _without_cut_key(self, text: str) -> str:
        for secret in self._secrets:
            start = text.find(secret[:_SHORTEST_CUT_KEY], -min(len(secret), _LONGEST_QUOTE))
            if start >= 0 and is_distinctive(secret) and secret.startswith(text[start:]):
                text = text[:start]
        return text


def _sensitive_texts(request: object) -> Iterator[tuple[str, bool]]:
    """Each string that is a key or a URL which may hold one, and whether it is a URL."""
    # A stack in place of recursion, since a request that was refused may nest without limit.
    waiting: list[tuple[object, Place]] = [(request, "settings")]
    while waiting:
        value, place = waiting.pop()
        if isinstance(value, str):
            if place == "secret":
                yield value, False
            elif _is_url(value, place):
                yield value, True
        elif isinstance(value, list | tuple):
            waiting += [(item, place) for item in value]
        elif isinstance(value, dict):
            for name, item in value.items():
                if item is None or (name in _TEXT_FIELDS and type(item) is str):
                    continue  # Most of a request, so the look at its place is saved.
                inner = _place_of(str(name), value, place)
                if inner is not None:
                    waiting.append((item, inner))


def _is_url(value: str, place: Place | None) -> bool:
    if place == "media" and _SCHEMELESS.match(value):
        return True
    return place in ("settings", "media") and bool(_SCHEME.match(value))


def _place_of(name: str, parent: Json, place: Place | None) -> Place | None:
    """What kind of place a field is, given its parent's kind. None if it can hold no key."""
    if place in (None, "secret"):
        return place
    kind = str(parent.get("type", ""))
    if place == "settings" or kind == "mcp":  # Such a tool has the address and key of a server.
        if name in _PROMPT_FIELDS:
            return "prompt"
        return "secret" if is_secret_name(name) else "settings"
    if name in _CALL_FIELDS or name == "text" or kind == "tool_use":
        return None
    if name == "uri" or name.startswith(_MEDIA_WORDS):
        return "media"
    if any(word in kind for word in _MEDIA_WORDS):
        return "media"
    return place


def _blanked_parameter(parameter: re.Match[str]) -> str:
    if is_secret_name(unquote(parameter[1])):
        return f"{parameter[1]}={BLANK}"
    return parameter[0]


def is_distinctive(secret: str) -> bool:
    """Whether a key is unlikely to be in a text by chance."""
    if len(secret) >= _SHORTEST_KEY:
        return secret.lower() not in _PLACEHOLDERS
    has_digits = any(map(str.isdigit, secret))
    has_letters = any(map(str.isalpha, secret))
    return len(secret) >= _SHORTEST_MIXED_KEY and has_digits and has_letters


def spellings_of(secret: str) -> set[str]:
    """A key as it is, and as JSON, a URL and HTTP's basic credentials write it."""
    data = _utf8(secret)
    spellings = {secret, quote(data), quote(data, safe=""), quote_plus(data)}
    for ensure_ascii in (True, False):
        escaped = json.dumps(secret, ensure_ascii=ensure_ascii)[1:-1]
        spellings |= {escaped, escaped.replace("/", "\\/"), json.dumps(escaped)[1:-1]}
    if ":" in secret:
        spellings.add(base64.b64encode(data).decode())
    return spellings


def _searcher(spellings: Collection[bytes]) -> "BytesAhoCorasick | None":
    if not spellings:
        return None
    from ahocorasick_rs import BytesAhoCorasick, Implementation, MatchKind

    # A DFA would take a kilobyte for each byte of a key.
    return BytesAhoCorasick(
        spellings, MatchKind.LeftmostLongest, implementation=Implementation.NoncontiguousNFA
    )


def _is_a_secret_value(data: bytes, start: int, end: int) -> bool:
    """Whether this stretch of a text is the whole value of a secret field, or a URL's userinfo."""
    after = data[end : end + 1]
    if after.isalnum() or data[start - 1 : start].isalnum():
        return False
    before = data[max(0, start - _LOOK_BEHIND_BYTES) : start]
    if after in (b"@", b":") and _USERINFO_BEFORE.search(before):
        return True
    if before.endswith(b"Bearer "):
        return True
    if b":" not in before and b"=" not in before:
        return False
    name = _NAME_BEFORE.search(before) or _FORM_PART_BEFORE.search(before)
    return name is not None and is_secret_name(name[1].decode())


def _utf8(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _from_utf8(data: bytes) -> str:
    return data.decode(errors="surrogatepass")
