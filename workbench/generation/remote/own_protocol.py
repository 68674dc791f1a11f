"""Asking a server about a request in the protocol in which that was written.

A server converts other protocols by itself, and may do so otherwise than we do. So it gets the
request as it was sent. Wherever it has to be asked with our conversion instead, a note says so.
"""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

from workbench.core.finding import Finding
from workbench.core.values import Json
from workbench.generation.remote.answer import ServerAnswer, read_answer
from workbench.generation.remote.connection import CHAT_ROUTE, ChunkListener
from workbench.generation.remote.exchange import Exchange
from workbench.generation.remote.facts import ServerPrompt
from workbench.generation.remote.server import RemoteServer
from workbench.protocol.dialects import DIALECTS, Conversion
from workbench.protocol.dialects.chains import previous_id

_NO_SUCH_ROUTE = (404, 405, 501)
_LENGTH_FIELDS = (
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "min_tokens",
    "n",
    "stream",
    "stream_options",
)


class SentBody(NamedTuple):
    """A body in a protocol other than chat completions, and the route that takes it."""

    protocol: str
    route: str
    body: Json

    @classmethod
    def of(cls, conversion: Conversion | None) -> Self | None:
        """What was converted. None if servers have no route for it."""
        if conversion is None:
            return None
        route = DIALECTS[conversion.protocol].route
        if route is None:
            return None
        return cls(conversion.protocol, route, conversion.original)


def sent_as_chat(sent: SentBody, reason: str) -> Finding:
    """The note for a request that a server got in our conversion of it."""
    message = (
        f"{reason}, so the server got this request as converted here, at /{CHAT_ROUTE}. "
        f"What its own /{sent.route} would make of it is not checked."
    )
    return Finding("asked-as-chat", "info", message, "generation", subject="answer")


@dataclass
class Inquiry:
    """The questions about one request. `chat_body` is its OpenAI form, and `sent` any other."""

    server: RemoteServer
    chat_body: Json
    sent: SentBody | None
    notes: list[Finding] = field(default_factory=list)
    _is_chat_prompt: bool = False
    """Whether the server told its prompt only for the chat form of another protocol's request."""

    def prompt(self, answer: ServerAnswer | None = None) -> ServerPrompt:
        """The prompt, without generating. What its `answer` has told comes first."""
        server = self.server
        if self.sent is None:
            return server.prompt(self.chat_body, answer)
        body = server.addressed(self.sent.body)
        told = server.engine.prompt_at(server.connection, self.sent.route, body)
        if told is not None:
            return server.with_text(told, body.get("model"))
        told = server.prompt(self.chat_body)
        self._is_chat_prompt = told.text is not None or told.ids is not None
        return told

    def answer(self, listener: ChunkListener | None = None) -> ServerAnswer:
        """Have the server generate."""
        exchange = None if self.sent is None else self._send(self.sent, self.sent.body, listener)
        if exchange is None:
            return self.server.answer(self.chat_body, listener)
        return read_answer(exchange, self.server.engine)

    def short_exchange(self) -> Exchange | None:
        """One token in the request's own protocol, for its usage. None if it must go as a chat."""
        if self.sent is None:
            return None
        limit = "max_output_tokens" if self.sent.protocol == "responses" else "max_tokens"
        short = {key: value for key, value in self.sent.body.items() if key not in _LENGTH_FIELDS}
        thinking = short.get("thinking")
        if isinstance(thinking, dict) and "budget_tokens" in thinking:
            del short["thinking"]  # Servers refuse a budget that is over the limit.
        return self._send(self.sent, short | {limit: 1}, None)

    def confirmed(self, told: ServerPrompt, counted: int | None) -> ServerPrompt:
        """The prompt, unless it was for the chat form and the real request had another length."""
        if self.sent is None or not self._is_chat_prompt:
            return told
        outcome = "Its own conversion may give another"
        if counted and told.ids is not None and counted != len(told.ids):
            outcome = (
                f"That one has {len(told.ids):,} tokens, but it counts {counted:,} at "
                f"/{self.sent.route}. So it converts otherwise, and its real prompt is not known"
            )
            told = ServerPrompt()
        elif counted and told.ids is not None:
            outcome = f"At /{self.sent.route} it counts as many tokens"
        message = (
            "The server shows its prompt only for chat completions, so it was asked for that of "
            f"the request as converted here. {outcome}."
        )
        self.notes.append(Finding("asked-as-chat", "info", message, subject="prompt"))
        return told

    def _send(self, sent: SentBody, body: Json, listener: ChunkListener | None) -> Exchange | None:
        """The exchange at the request's own route, or None if a chat request must do."""
        exchange = self.server.connection.send(sent.route, self.server.addressed(body), listener)
        is_chat = sent.protocol != "completions" and previous_id(body) is None
        if exchange.status in _NO_SUCH_ROUTE and is_chat:
            self.notes.append(sent_as_chat(sent, f"/{sent.route} answered {exchange.status}"))
            self._is_chat_prompt = False
            self.sent = None
            return None
        return exchange
