"""What a protocol must provide, so that every later stage can work on OpenAI's shapes alone."""

from typing import Protocol

from workbench.core.values import Json
from workbench.protocol.dialects.conversion import Conversion


class EventReader(Protocol):
    """One protocol's way of writing answers. Its constructor takes no arguments."""

    title: str
    """What messages call it."""

    def recognises_event(self, event: Json) -> bool:
        """Whether one decoded event of a stream is this protocol's."""

    def read_event(self, event: Json) -> Json:
        """One decoded event as a chunk of OpenAI's. An event of another shape is left as it is.

        A reader may remember earlier events, to number the calls. So read each stream with an
        object of its own, as `stream_dialect` returns it.
        """


class Dialect(EventReader, Protocol):
    """One protocol's way of writing requests and answers."""

    name: str
    """What users give as `protocol`."""
    route: str | None
    """Where servers of open models take it, under their base URL. None if they don't."""

    def request_evidence(self, body: Json) -> str | None:
        """What shows that a request is in this protocol, in words that follow "it has"; or None.

        Only what no OpenAI request, log or chat dataset has counts. This is asked of every
        request before validation, so it must be quick and must not raise.
        """

    def convert_request(self, body: Json) -> Conversion | None:
        """The request's conversion to OpenAI's form, or None if it needs none."""
