"""A trace or a log's record as one conversation, which ends in the answer that it was given."""

from collections.abc import Mapping
from typing import Any

from workbench.auditing.shapes import columns_of
from workbench.parsing.server_stream import Reassembly
from workbench.protocol.logs.entry import LogEntry, LogPlace
from workbench.protocol.logs.shapes import items_of
from workbench.protocol.next_turn import with_reply
from workbench.protocol.read import read_request
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import Message
from workbench.tracing.trace import Trace


class ServedChat(dict[str, Any]):
    """A request in OpenAI's form that a server got, and so fitted to the template."""


def answered_columns(row: object, name: str, protocol: str | None = None) -> Mapping[str, object]:
    """A row's columns, or the `ServedChat` that it records. Errors call it `name`."""
    if isinstance(row, Trace):
        choices = row.response.choices if row.response else []
        return _served(row.request, choices[0].message if choices else None)
    columns = columns_of(row)
    if columns.get("kind") == Trace.kind:
        return answered_columns(Trace.from_saved(columns, name), name)
    match items_of(dict(columns), LogPlace(name)):
        case [LogEntry() as entry] if reply := _logged_reply(entry):
            request, _ = read_request(entry.body, protocol or entry.protocol)
            return _served(request, reply)
    return columns


def _logged_reply(entry: LogEntry) -> Message | None:
    stream = Reassembly()
    for event in entry.events:
        stream.add(event.data)
    choice = stream.choice(stream.first_index)
    return choice.message if choice.deltas else None


def _served(request: ChatRequest, reply: Message | None) -> ServedChat:
    fields = request.model_dump(exclude_none=True)
    if reply is None:
        return ServedChat(fields)
    fields = with_reply(fields, reply)
    blanks = len(reply.tool_calls) or 1
    return ServedChat(fields, messages=fields["messages"][:-blanks])
