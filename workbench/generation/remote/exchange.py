"""One request to a server, and its answer as it came."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.protocol.dialects import event_reader
from workbench.protocol.events import TimedChunk, decode_event


class TimedEvent(NamedTuple):
    """A chunk that is a JSON object, decoded."""

    time_ms: float
    value: Json


@dataclass(frozen=True, kw_only=True)
class Exchange:
    """A body that was sent, and what came back. An unstreamed answer is one chunk."""

    body: Json
    status: int | None = None
    """None if no answer began."""
    chunks: list[TimedChunk] = field(default_factory=list)
    is_streamed: bool = False
    failure: Finding | None = None
    """Why there is no answer, or why it broke off."""
    is_abandoned: bool = False
    """Whether we hung up before the answer's end."""

    @cached_property
    def events(self) -> list[TimedEvent]:
        """The chunks that are JSON objects."""
        events = []
        for chunk in self.chunks:
            with suppress(ValueError, RecursionError):
                value = decode_event(chunk.data)
                if isinstance(value, dict):
                    events.append(TimedEvent(chunk.time_ms, value))
        return events

    def entries(self) -> Iterator[tuple[float, int, Json]]:
        """Each object in each event's `choices`, with its time and its choice's index."""
        for time_ms, event in self.events:
            for entry in objects_in(event.get("choices")):
                index = entry.get("index")
                yield time_ms, index if type(index) is int and index > 0 else 0, entry

    def first(self, *keys: str) -> object:
        """The first value that any event has under these nested keys, or None."""
        values = (value_at(event, *keys) for _, event in self.events)
        return next((value for value in values if value is not None), None)

    @property
    def block_answer_id(self) -> str:
        """The id of an answer in the Messages or the Responses protocol, or else ''."""
        found = self.first("message", "id") or self.first("response", "id")
        if self.first("type") == "message" or self.first("object") == "response":
            found = self.first("id")
        return found if isinstance(found, str) else ""

    def counted(self, name: str) -> int | None:
        """A count in the answer's last usage, such as "prompt_tokens"."""
        for usage in reversed(self._usages):
            number = value_at(usage, name)
            if type(number) is int:
                return number
        return None

    @cached_property
    def _usages(self) -> list[object]:
        """Each event's usage in OpenAI's words, whatever the protocol."""
        values = [event for _, event in self.events]
        reader_class = next(filter(None, map(event_reader, values)), None)
        chunks = map(reader_class().read_event, values) if reader_class else values
        return [chunk.get("usage") for chunk in chunks]


# A server's JSON may have any shape, so it is read only through these.


def value_at(value: object, *keys: str) -> object:
    """The value under nested keys, or None."""
    for key in keys:
        if not isinstance(value, dict):
            return None
        value = value.get(key)
    return value


def text_at(value: object, *keys: str) -> str | None:
    """The string under nested keys, or None."""
    found = value_at(value, *keys)
    return found if isinstance(found, str) else None


def count_at(value: object, *keys: str) -> int | None:
    """The whole number above 0 under nested keys, or None."""
    found = value_at(value, *keys)
    return found if type(found) is int and found > 0 else None


def objects_in(value: object) -> list[Json]:
    """The objects in what should be a list of them."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def as_ids(value: object) -> list[int] | None:
    """The value, if it is a list of token ids."""
    if isinstance(value, list) and all(type(item) is int and 0 <= item < 2**32 for item in value):
        return value
    return None
