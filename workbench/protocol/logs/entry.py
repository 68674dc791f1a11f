"""One exchange of a log, whatever the log's format, and a part of a log that can't be read."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from workbench.core.finding import Finding
from workbench.core.secrets import blank_url, is_secret_name, secrets_in_field, secrets_in_url
from workbench.core.values import Json
from workbench.protocol.events import TimedChunk

_QUERY = re.compile(r"[?#].*", re.DOTALL)
_PROTOCOL_OF_ROUTE = {
    "/chat/completions": None,  # It is the default, and servers take other dialects there too.
    "/chat-completion": None,
    "/api/chat": None,
    "/completions": "completions",
    "/messages": "anthropic",
    "/responses": "responses",
}
# These take a body like a chat's, but are no step of a conversation.
_OTHER_ROUTES = (
    *("/count_tokens", "/input_tokens", "/render", "/tokenize", "/apply-template"),
    *("/embeddings", "/moderations", "/speech", "/rerank"),
)
_KEPT_HEADER = re.compile(
    r"anthropic-(beta|version)|openai-beta|user-agent|x-stainless-retry-count"
    r"|.*(session|conversation|thread)[-_]id"
)


@dataclass(frozen=True)
class LogPlace:
    """Where in a log something stands. `item` tells apart what shares a line, or has none."""

    source: str
    line: int | None = None
    item: str | None = None

    def __str__(self) -> str:
        line = self.line and f"line {self.line}"
        return ", ".join(part for part in (self.source, line, self.item) if part)


@dataclass(frozen=True, kw_only=True)
class LogEntry:
    """A request as it was sent, not yet validated, and what the log has of its answer."""

    body: Json
    place: LogPlace
    protocol: str | None = None
    """The dialect, where the route or a saved trace tells that it is not OpenAI's chat."""
    url: str | None = None
    headers: dict[str, str] = field(default_factory=dict)
    """Those that name the client, its session, a retry or a feature, in lower case."""
    keys: frozenset[str] = field(default=frozenset(), repr=False)
    """The keys in the headers and the URL, so that they can be masked. Never store them."""
    events: list[TimedChunk] = field(default_factory=list)
    """The data of a stream's events, or a whole body as one. Most logs have no time for each."""
    is_stream: bool = False
    status: int | None = None
    error: str | None = None
    started_at: float | None = None
    """In seconds since 1970."""
    first_token_ms: float | None = None
    duration_ms: float | None = None
    model: str | None = None
    """The model whose template and tokenizer a saved trace was made with."""

    def sent_to(self, url: object, headers: object = None) -> Self:
        """The entry with what its URL and its headers tell, if the log has them."""
        kept = {}
        keys = set(self.keys)
        for name, value in header_pairs(headers):
            if is_secret_name(name):
                keys |= secrets_in_field(value)
            elif _KEPT_HEADER.fullmatch(name):
                kept[name] = value
        if not isinstance(url, str) or not url:
            return replace(self, headers=kept, keys=frozenset(keys))
        return replace(
            self,
            url=blank_url(url),
            protocol=_protocol_of(url) or self.protocol,
            headers=kept,
            keys=frozenset(keys | secrets_in_url(url)),
        )


@dataclass(frozen=True)
class UnreadPart:
    """A part of a log that was left out or mended. `reason` quotes none of its values."""

    place: LogPlace
    reason: str
    may_be_request: bool = True
    """False for text and values that show no sign of being one."""

    def __str__(self) -> str:
        return f"{self.place}: {self.reason}"

    def to_finding(self) -> Finding:
        return Finding("unread-log-entry", "warning", str(self), "request", subject=str(self.place))


LogItem = LogEntry | UnreadPart


def is_chat_route(url: object) -> bool:
    """Whether a URL or a path is one at which chats are answered."""
    return _route_of(url).endswith(tuple(_PROTOCOL_OF_ROUTE))


def is_other_route(url: object) -> bool:
    """Whether a URL or a path is known to be for something else, such as counting tokens."""
    return _route_of(url).endswith(_OTHER_ROUTES)


def header_pairs(headers: object) -> list[tuple[str, str]]:
    """Names in lower case with their values, from a dict, from pairs or from HAR's objects."""
    rows = list(headers.items()) if isinstance(headers, Mapping) else headers
    pairs = []
    for row in rows if isinstance(rows, list) else ():
        if isinstance(row, Mapping):
            row = (row.get("name"), row.get("value"))
        if isinstance(row, list | tuple) and len(row) == 2 and isinstance(row[1], str):
            pairs.append((str(row[0]).lower(), row[1]))
    return pairs


def _route_of(url: object) -> str:
    if not isinstance(url, str):
        return ""
    return _QUERY.sub("", url).rstrip("/")


def _protocol_of(url: str) -> str | None:
    route = _route_of(url)
    for ending, protocol in _PROTOCOL_OF_ROUTE.items():
        if route.endswith(ending):
            return protocol
    return None
