"""The protocols in which requests and streams are written, and how to tell which one is in use.

To add a protocol, write a `Dialect` in a file of its own, and list it in `_ALL`.
"""

from collections.abc import Mapping

from workbench.core.errors import WorkbenchError
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.protocol.dialects.anthropic import Anthropic
from workbench.protocol.dialects.completions import Completions
from workbench.protocol.dialects.conversion import Conversion
from workbench.protocol.dialects.interface import Dialect, EventReader
from workbench.protocol.dialects.llama_stack import LlamaStack
from workbench.protocol.dialects.ollama_answers import OllamaAnswers
from workbench.protocol.dialects.openai_chat import OpenAIChat
from workbench.protocol.dialects.responses import Responses
from workbench.protocol.events import decode_event
from workbench.protocol.sse import looks_like_sse, split_events

__all__ = [
    "DIALECTS",
    "Conversion",
    "Dialect",
    "EventReader",
    "event_reader",
    "named_dialect",
    "request_dialect",
    "stream_dialect",
]

_DEFAULT: Dialect = OpenAIChat()
_ALL: tuple[Dialect, ...] = (
    _DEFAULT,
    LlamaStack(),
    Anthropic(),
    Responses(),
    Completions(),
)
# OpenAI's reader is last, since it takes any event that has a usage or an error.
_READERS = (*_ALL[1:], _DEFAULT)
# No dialect takes one of these as evidence beside `messages`.
_NEUTRAL_KEYS = frozenset(
    ("messages", "model", "max_tokens", "stream", "add_generation_prompt", "chat_template_kwargs")
)
DIALECTS: Mapping[str, Dialect] = {dialect.name: dialect for dialect in _ALL}


def named_dialect(protocol: object) -> Dialect:
    """The dialect that a user's `protocol` argument names."""
    if isinstance(protocol, str) and protocol in DIALECTS:
        return DIALECTS[protocol]
    choices = listing(list(DIALECTS), most=len(DIALECTS))
    raise WorkbenchError(f"The protocol {protocol!r} is unknown. Choose from {choices}.")


def request_dialect(body: Json) -> tuple[Dialect, str | None]:
    """The dialect that a request is written in, and the evidence. With none, it is OpenAI's."""
    if _is_plain_chat(body):
        return _DEFAULT, None
    for dialect in _ALL:
        evidence = dialect.request_evidence(body)
        if evidence is not None:
            return dialect, evidence
    return _DEFAULT, None


def _is_plain_chat(body: Json) -> bool:
    """Whether a request has only roles and texts. One pass shows that no dialect need be asked."""
    messages = body.get("messages")
    if type(messages) is not list or not _NEUTRAL_KEYS.issuperset(body):
        return False
    for message in messages:
        if type(message) is not dict or len(message) != 2 or "role" not in message:
            return False
        if type(message.get("content")) is not str:
            return False
    return True


def event_reader(event: Json) -> type[EventReader] | None:
    """The class that reads answers with such an event, if the protocol is one that we know."""
    readers: tuple[EventReader, ...] = (*_READERS, OllamaAnswers())
    for reader in readers:
        if reader.recognises_event(event):
            return type(reader)
    return None


def stream_dialect(text: str) -> Dialect | None:
    """The dialect whose events a captured text holds, or None if it is no stream that we know.

    One event is enough, so a stream may have damaged ones. The result is a new object, ready to
    read this stream's events in order.
    """
    if not looks_like_sse(text):
        return None
    for data in split_events(text):
        try:
            event = decode_event(data)
        except (ValueError, RecursionError):
            continue
        for dialect in _READERS:
            if isinstance(event, dict) and dialect.recognises_event(event):
                return type(dialect)()
    return None
