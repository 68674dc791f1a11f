"""An entry of an HTTP Archive, as browsers, mitmproxy and other proxies save them."""

import base64
import zlib
from contextlib import suppress
from dataclasses import replace

from workbench.core import limits
from workbench.core.values import Json
from workbench.protocol.logs import fields
from workbench.protocol.logs.entry import (
    LogEntry,
    LogItem,
    LogPlace,
    UnreadPart,
    is_chat_route,
    is_other_route,
)

_GZIP_START = b"\x1f\x8b"


def is_har_entry(value: Json) -> bool:
    return "startedDateTime" in value and isinstance(value.get("request"), dict)


def read_har_entry(value: Json, place: LogPlace) -> list[LogItem]:
    """The chat request in an entry. An archive has all other traffic too, which gives nothing."""
    request = value["request"]
    url = request.get("url")
    if str(request.get("method", "POST")).upper() != "POST" or is_other_route(url):
        return []
    body = fields.decoded(_text_of(request.get("postData")))
    if not fields.is_request_body(body):
        if not is_chat_route(url):
            return []
        reason = "the archive has no whole JSON body for this request. Save it with its content."
        return [UnreadPart(place, reason)]
    response = fields.as_object(value.get("response"))
    entry = LogEntry(
        body=body,
        place=place,
        status=fields.status_of(response.get("status")),
        error=str(response.get("_error") or "") or None,
        started_at=fields.seconds_of(value["startedDateTime"]),
        duration_ms=fields.number_of(value.get("time")),
    ).sent_to(url, request.get("headers"))
    content = fields.as_object(response.get("content"))
    answer = _text_of(content)
    if answer is None and content.get("text"):
        return [entry, UnreadPart(place, "its answer can't be decoded, and was left out.", False)]
    entry = fields.with_answer(entry, answer)
    receiving_ms = fields.number_of(fields.first_of(value.get("timings"), "receive"))
    if entry.is_stream and entry.duration_ms and receiving_ms and receiving_ms <= entry.duration_ms:
        entry = replace(entry, first_token_ms=entry.duration_ms - receiving_ms)
    return [entry]


def _text_of(content: object) -> str | None:
    """The text of a `postData` or a `content`, which may be base64, and under that compressed."""
    text = fields.first_of(content, "text")
    if not isinstance(text, str):
        return None
    if fields.first_of(content, "encoding", "_encoding") != "base64":
        return text
    with suppress(ValueError, zlib.error):
        data = base64.b64decode(text)
        if data.startswith(_GZIP_START):
            data = zlib.decompressobj(wbits=31).decompress(data, limits.BODY_BYTES)
        return data.decode()
    return None
