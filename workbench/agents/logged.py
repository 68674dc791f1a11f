"""A log's entries as requests in OpenAI's form, which share the messages that they have in common.

A log repeats its history in every request, so it grows with the square of its steps. Held this
way, it takes little more memory than its last request.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from workbench.agents.answers import LoggedAnswer, logged_answer
from workbench.agents.turns import KnownTurn
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.protocol.changes import FieldChange
from workbench.protocol.dialects import Conversion
from workbench.protocol.dialects.chains import continued, previous_id
from workbench.protocol.lenient import read_foreign
from workbench.protocol.logs.entry import LogEntry, LogItem, UnreadPart
from workbench.protocol.read import read_request, validate
from workbench.protocol.request import ChatRequest
from workbench.templates.template import Template
from workbench.tracing.served_prompt import answer_context

_REPEATED_FIELDS = ("messages", "input", "tools", "system", "instructions")
_LISTS: tuple[str, ...] = ("messages", "tools")


@dataclass(frozen=True, eq=False, kw_only=True)
class AgentRequest:
    """One request of a log, with its answer."""

    entry: LogEntry
    chat: ChatRequest
    conversion: Conversion | None
    turns: list[KnownTurn]
    answer: LoggedAnswer

    @property
    def protocol(self) -> str:
        return self.conversion.protocol if self.conversion else "openai_chat"

    def sent_path(self, path: str) -> str:
        """Where a path of `chat` is in the request as it was sent."""
        if self.conversion is None:
            return path
        return self.conversion.sent_path(path) or path

    def changed_path(self, change: FieldChange) -> str:
        """The same for a change. Of fields that were joined into one text, the one that changed."""
        pieces = self.conversion.joins.get(change.path) if self.conversion else None
        if pieces and isinstance(change.before, str) and isinstance(change.after, str):
            offset = common_prefix(change.before, change.after)
            for length, path in pieces:
                offset -= length
                if offset < 0:
                    return path
            return pieces[-1][1]
        return self.sent_path(change.path)

    def as_sent(self, finding: Finding) -> Finding:
        return self.conversion.as_sent(finding) if self.conversion else finding


@dataclass
class LogContents:
    """The entries of a log in the order of their times, and what could not be read."""

    entries: list[LogEntry] = field(default_factory=list)
    unread: list[UnreadPart] = field(default_factory=list)


class _ValuePool:
    """One copy of each distinct JSON value. The order of keys counts, as it does in a prompt."""

    def __init__(self) -> None:
        self._values: dict[str, object] = {}

    def shared(self, value: object) -> object:
        try:
            key = json.dumps(value, default=repr)
        except (ValueError, TypeError, RecursionError):
            return value
        return self._values.setdefault(key, value)

    def shared_fields(self, body: Json) -> Json:
        """The body, with its long fields made of values that earlier ones had."""
        copy = dict(body)
        for name in _REPEATED_FIELDS:
            value = body.get(name)
            if isinstance(value, list):
                copy[name] = list(map(self.shared, value))
            elif isinstance(value, str):
                copy[name] = self.shared(value)
        return copy


def gather(items: Iterable[LogItem]) -> LogContents:
    """A log's contents. If some entries have no time, all stay in the log's order."""
    pool = _ValuePool()
    contents = LogContents()
    for item in items:
        if isinstance(item, UnreadPart):
            contents.unread.append(item)
        else:
            contents.entries.append(replace(item, body=pool.shared_fields(item.body)))
    if all(entry.started_at is not None for entry in contents.entries):
        contents.entries.sort(key=lambda entry: entry.started_at or 0)
    return contents


class RequestReader:
    """What reads the entries of one log in order, so that one can continue an earlier answer."""

    def __init__(self, template: Template | None, protocol: str | None) -> None:
        self._template = template
        self._protocol = protocol
        self._pool = _ValuePool()
        self._turns: dict[int, KnownTurn] = {}
        self._by_answer_id: dict[str, AgentRequest] = {}

    def read(self, entry: LogEntry) -> AgentRequest | UnreadPart:
        try:
            chat, conversion = self._converted(entry)
        except WorkbenchError as error:
            return UnreadPart(entry.place, f"The request was left out. {error}")
        if conversion is not None and conversion.given_prompt is not None:
            return UnreadPart(entry.place, "A plain completion is no chat, so it was left out.")
        turns = list(map(self._turn, chat.messages))
        answer = logged_answer(entry, answer_context(chat, self._template, None, None))
        request = AgentRequest(
            entry=entry, chat=chat, conversion=conversion, turns=turns, answer=answer
        )
        if answer.id is not None:
            self._by_answer_id[answer.id] = request
        return request

    def _converted(self, entry: LogEntry) -> tuple[ChatRequest, Conversion | None]:
        protocol = self._protocol or entry.protocol
        body = entry.body
        if protocol in (None, "openai_chat"):
            body, _ = read_foreign(body)
        chat, conversion = read_request(body, protocol)
        if conversion is None:
            # Validation has copied each message, so those of the body are put back.
            sent = {name: body[name] for name in _LISTS if _is_plain(body, name)}
            return chat.model_copy(update=sent), None
        earlier = self._by_answer_id.get(previous_id(body) or "")
        if earlier and earlier.conversion and earlier.answer.message:
            conversion = continued(conversion, earlier.conversion, earlier.answer.message)
            chat = validate(ChatRequest, conversion.converted)
        converted = self._pool.shared_fields(conversion.converted)
        shared = {name: converted[name] for name in _LISTS if name in converted}
        conversion = replace(conversion, original=body, converted=converted)
        return chat.model_copy(update=shared), conversion

    def _turn(self, message: Json) -> KnownTurn:
        if id(message) not in self._turns:
            self._turns[id(message)] = KnownTurn(message)
        return self._turns[id(message)]


def _is_plain(body: Json, name: str) -> bool:
    """Whether a field is a list of dicts, and holds none of a client library's objects."""
    value = body.get(name)
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
