"""From a log's pieces to its entries, where one exchange is spread over several lines.

An answer may follow its request. And a debug log tells of one request several times, as it passes
through LiteLLM's proxy, LiteLLM itself and an SDK: the last of these is what the server got.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum

from workbench.core.errors import WorkbenchError
from workbench.protocol.curl import read_curl
from workbench.protocol.logs import fields
from workbench.protocol.logs.cursor import TextCursor
from workbench.protocol.logs.entry import LogEntry, LogItem, LogPlace, UnreadPart, is_other_route
from workbench.protocol.logs.litellm import is_litellm_record, without_own_fields
from workbench.protocol.logs.pieces import (
    CommandPiece,
    LogPiece,
    TextPiece,
    ValuePiece,
    pieces_in,
)
from workbench.protocol.logs.shapes import items_of, no_request

_HELD_ENTRIES = 16

_LOGGER_LINE = re.compile(
    r"\W{0,2}(?:\d{4}-\d\d-\d\d[ T])?\d\d:\d\d:\d\d|.{0,80}\b(?:DEBUG|INFO|WARNING|ERROR)\b"
    r"|Request to litellm:|POST Request Sent|RAW RESPONSE:|HTTP/\d|< HTTP/\d"
    r"|.{0,80}\blevel=\w|(?:[\d.]+ [DIWE] )?(?:srv|slot|que) +\w+:"  # Logfmt, and llama.cpp.
)
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?")
_FRAMING = re.compile(r"(?:event|id|retry):|data: ?\[DONE\]|```|#|[\]}),;'\s]*\Z")
_REQUEST_SIGN = re.compile(r"""Request options:|curl -X POST|["']messages\\?["']\s*:|messages=\[""")
_STATUS = re.compile(r'HTTP Response: POST (?:(?P<url>\S+) ")?(?P<status>\d{3})\b')
_NO_ANSWER = re.compile(r"Encountered (?:httpx2?\.TimeoutException|Exception)\b")
_SENT_URL = re.compile(r"curl -X POST \\\s+(\S+)")
_HIDDEN_BODY = re.compile(r"Building HTTP request: method=POST|payload too large to log")
_HIDDEN_REASON = (
    "this library, in this version, logs requests without their bodies. Record them with "
    "`workbench ui --upstream URL`."
)
_OVERLAP_REASON = "requests overlap from here on, so their answers can't be told apart."


class Teller(IntEnum):
    """Who tells of a request in a debug log. A later one is nearer to the server."""

    LITELLM_PROXY = 1
    LITELLM_CALL = 2
    LITELLM_RECORD = 3
    LITELLM_SENDING = 4
    SDK = 5


@dataclass
class _HeldEntry:
    entry: LogEntry
    tellers: set[Teller] = field(default_factory=set)
    is_waiting: bool = True
    is_overlapped: bool = False


def assemble(pieces: Iterable[LogPiece | LogEntry]) -> Iterator[LogItem]:
    """The entries that the pieces make up, and the parts that make up none, in their order."""
    assembler = _Assembler()
    for piece in pieces:
        assembler.add(piece)
        yield from assembler.release(_HELD_ENTRIES)
    yield from assembler.release(0)


class _Assembler:
    """Holds the latest entries back, since later lines may add to them."""

    def __init__(self) -> None:
        self._held: deque[_HeldEntry | UnreadPart] = deque()
        self._answered: _HeldEntry | None = None
        self._said: set[str] = set()
        self._last_text = ""
        self._is_in_record = False  # Whether a line of text goes on with a logger's last one.
        self._is_in_stream = False
        self._text_start: LogPlace | None = None
        self._loose_messages: list[object] | None = None

    def release(self, keep: int) -> Iterator[LogItem]:
        while len(self._held) > keep:
            item = self._held.popleft()
            yield item.entry if isinstance(item, _HeldEntry) else item

    def add(self, piece: LogPiece | LogEntry) -> None:
        if not isinstance(piece, TextPiece):
            self._text_start = None
        if isinstance(piece, UnreadPart):
            self._held.append(piece)
        elif isinstance(piece, LogEntry):
            self._hold(piece)
        elif isinstance(piece, CommandPiece):
            self._add_command(piece)
        elif isinstance(piece, TextPiece):
            self._add_text(piece)
        else:
            self._add_value(piece)
            self._last_text = ""

    def _add_command(self, piece: CommandPiece) -> None:
        self._is_in_record = False
        try:
            command = read_curl(piece.words)
        except WorkbenchError as error:
            self._held.append(UnreadPart(piece.place, str(error)))
            return
        body = fields.decoded(command.body)
        if is_other_route(command.url):
            return
        if not fields.is_request_body(body):
            reason = "the curl command's body is not the JSON of a chat request."
            self._held.append(UnreadPart(piece.place, reason))
            return
        self._hold(LogEntry(body=body, place=piece.place).sent_to(command.url, command.headers))

    def _add_text(self, piece: TextPiece) -> None:
        self._read_words(piece.text, piece.place)
        is_call = piece.fault is not None and ".create(" in piece.text and not self._is_in_record
        has_sign = _REQUEST_SIGN.search(piece.text) is not None
        if is_call or (has_sign and (piece.fault or not self._is_in_record)):
            reason = piece.fault or "this looks like a part of a request whose start is missing."
            self._held.append(UnreadPart(piece.place, reason))
            self._text_start = None
        elif not self._is_in_record and not _FRAMING.match(piece.text):
            self._name_text(piece.place)
        self._last_text = piece.text

    def _name_text(self, place: LogPlace) -> None:
        """Name a line that is only text. Lines in a row are named once."""
        reason = "this is neither JSON, a Python value, a curl command nor a logger's line."
        if self._text_start is None:
            self._text_start = place
        else:
            self._held.pop()
            reason += f" Nor is the text up to line {place.line}."
        self._held.append(UnreadPart(self._text_start, reason, may_be_request=False))

    def _read_words(self, text: str, place: LogPlace) -> None:
        """Take what a logger's own words tell of an exchange."""
        if not _LOGGER_LINE.match(text) and not _STATUS.match(text):
            return
        self._is_in_record = True
        self._text_start = None
        if _HIDDEN_BODY.search(text):
            self._say_once(UnreadPart(place, _HIDDEN_REASON))
        status = _STATUS.search(text)
        has_failed = _NO_ANSWER.search(text) is not None
        if not has_failed and (status is None or is_other_route(status["url"])):
            return
        held = self._waiting_entry(place) if self._waiting() else None
        if held is None:
            return
        if status is None:
            held.entry = replace(held.entry, error="The request got no answer.")
        else:
            held.entry = replace(held.entry, status=int(status["status"]))

    def _add_value(self, piece: ValuePiece) -> None:
        value = piece.value
        words = piece.lead or self._last_text
        self._read_words(piece.lead, piece.place)
        was_in_stream = self._is_in_stream
        self._is_in_stream = False
        is_amid_text = bool(piece.lead) and self._is_in_record
        if fields.is_message(value) and not piece.lead:
            self._add_message(piece)
        elif fields.is_answer(value) or (was_in_stream and piece.lead == "data:"):
            if not is_amid_text or words.endswith(("data:", "esponse:", "RESPONSE:")):
                self._add_answer(piece, was_in_stream=was_in_stream)
        elif (teller := _teller_of(value, words)) is not None:
            self._add_told(piece, teller, words)
        elif not (is_amid_text and self._is_litellm_chatter(piece)):
            self._add_record(piece, is_amid_text=is_amid_text)

    def _is_litellm_chatter(self, piece: ValuePiece) -> bool:
        """Whether LiteLLM is printing a request, or its messages, once more on its way."""
        if "LiteLLM" in piece.lead:
            return True
        return any(Teller.SDK not in held.tellers and held.tellers for held in self._entries())

    def _add_record(self, piece: ValuePiece, *, is_amid_text: bool) -> None:
        items = items_of(piece.value, piece.place)
        if items is not None:
            self._is_in_record = is_amid_text
            for item in items:
                self._hold(_with_moment(item, piece.lead))
        elif (message := fields.logged_message(piece.value)) is not None:
            for inner in pieces_in(TextCursor(iter([message])), ""):
                self._is_in_record = True
                self.add(replace(inner, place=piece.place))
        elif not is_amid_text:
            self._held.append(no_request(piece.value, piece.place))

    def _add_message(self, piece: ValuePiece) -> None:
        """Single messages, one after another, are one request."""
        if self._loose_messages is None:
            messages: list[object] = []
            self._hold(LogEntry(body={"messages": messages}, place=piece.place))
            self._loose_messages = messages
        self._loose_messages.append(piece.value)

    def _add_told(self, piece: ValuePiece, teller: Teller, words: str) -> None:
        value = piece.value
        if url := _SENT_URL.match(words):
            body = dict(fields.as_object(value))
            value = {"url": url[1], "extra_json": body.pop("extra_body", None), "body": body}
        elif teller in (Teller.LITELLM_PROXY, Teller.LITELLM_CALL):
            value = without_own_fields(fields.as_object(value))
        for item in items_of(value, piece.place) or ():
            item = _with_moment(item, words)
            if isinstance(item, UnreadPart) or not self._merge(item, teller):
                self._hold(item, teller)

    def _merge(self, entry: LogEntry, teller: Teller) -> bool:
        """Add to the entry of which others have told already, if there is one."""
        for held in self._entries():
            if teller in held.tellers or not held.tellers:
                continue
            if teller != Teller.LITELLM_RECORD and teller < max(held.tellers):
                continue
            if _last_words(held.entry) != _last_words(entry):
                continue
            nearer, other = held.entry, entry
            if teller > max(held.tellers):
                nearer, other = entry, held.entry
            lacking = [name for name, value in vars(nearer).items() if not value]
            known = {name: getattr(other, name) for name in lacking if name != "protocol"}
            held.entry = replace(nearer, **known)
            held.tellers.add(teller)
            return True
        return False

    def _add_answer(self, piece: ValuePiece, *, was_in_stream: bool) -> None:
        is_event = piece.lead.endswith("data:") or "chunk" in str(_kind_of(piece.value))
        self._is_in_stream = is_event
        goes_on = is_event and was_in_stream
        if not goes_on and self._waiting():
            self._waiting_entry(piece.place)
        elif not goes_on and not self._is_in_record:
            self._answered = None
            reason = "this is an answer, and no request stands before it."
            self._held.append(UnreadPart(piece.place, reason, may_be_request=False))
        held = self._answered
        if held is None:
            return
        answered = fields.with_answer(held.entry, [piece.value] if is_event else piece.value)
        if goes_on:
            held.entry.events.extend(answered.events)
        else:
            held.entry = answered

    def _waiting_entry(self, place: LogPlace) -> _HeldEntry | None:
        """The entry that an answer belongs to, unless several were waiting for one."""
        first, *others = self._waiting()
        first.is_waiting = False
        for held in others:
            held.is_overlapped = True
        self._answered = first
        if others or first.is_overlapped:
            self._say_once(UnreadPart(place, _OVERLAP_REASON, may_be_request=False))
            self._answered = None
        return self._answered

    def _hold(self, item: LogItem, teller: Teller | None = None) -> None:
        self._loose_messages = None
        self._is_in_stream = False
        if isinstance(item, UnreadPart):
            self._held.append(item)
            return
        is_waiting = not (item.events or item.status or item.error)
        self._held.append(_HeldEntry(item, {teller} if teller else set(), is_waiting))

    def _say_once(self, part: UnreadPart) -> None:
        if part.reason not in self._said:
            self._said.add(part.reason)
            self._held.append(part)

    def _entries(self) -> list[_HeldEntry]:
        return [held for held in self._held if isinstance(held, _HeldEntry)]

    def _waiting(self) -> list[_HeldEntry]:
        return [held for held in self._entries() if held.is_waiting]


def _teller_of(value: object, words: str) -> Teller | None:
    if "Request options:" in words:
        return Teller.SDK
    if words.startswith("curl -X POST"):
        return Teller.LITELLM_SENDING
    if words.endswith("litellm."):
        return Teller.LITELLM_CALL
    if "Request received by LiteLLM:" in words:
        return Teller.LITELLM_PROXY
    if isinstance(value, dict) and is_litellm_record(value):
        return Teller.LITELLM_RECORD
    return None


def _kind_of(value: object) -> object:
    return fields.first_of(value, "object")


def _with_moment(item: LogItem, words: str) -> LogItem:
    moment = _MOMENT.search(words)
    if moment is None or isinstance(item, UnreadPart) or item.started_at is not None:
        return item
    return replace(item, started_at=fields.seconds_of(moment[0]))


def _last_words(entry: LogEntry) -> str:
    """The longest text in a request's last turn, which no conversion for a provider changes."""
    turns = fields.first_of(entry.body, "messages", "input")
    waiting = [turns[-1] if isinstance(turns, list) and turns else turns]
    texts = [""]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, list):
            waiting += value[-1:]
        elif isinstance(value, dict):
            waiting += [value.get(name) for name in ("content", "text", "output")]
    return max(texts, key=len)
