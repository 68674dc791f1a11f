"""One server, and all that can be asked of it whatever its engine."""

import random
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial

from workbench.core.values import Json
from workbench.generation.remote.answer import ServerAnswer, read_answer
from workbench.generation.remote.connection import (
    CHAT_ROUTE,
    ChunkListener,
    Connection,
    ServerFailure,
)
from workbench.generation.remote.engines import detect_engine, engine_of_answer
from workbench.generation.remote.exchange import Exchange, objects_in, text_at
from workbench.generation.remote.facts import ServerPrompt, ServerTemplate
from workbench.generation.remote.openai_compatible import OpenAICompatible

# What a server may answer to a field that it does not know or allow.
_REFUSALS = (400, 422, 500, 501)
_STREAM_FIELDS = ("stream", "stream_options")
_WITH_USAGE = {"stream_options": {"include_usage": True}}


class RemoteServer:
    """Questions to the server on a connection. What does not change is asked only once.

    A question about a server that can't be reached raises `ServerFailure`. `model` is always a
    name that the server knows.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._templates: dict[str | None, ServerTemplate | None] = {}

    @cached_property
    def cards(self) -> list[Json]:
        """The entries of /v1/models."""
        return objects_in(self.connection.ask("models").get("data"))

    @cached_property
    def engine(self) -> OpenAICompatible:
        """What it runs. The `name` of an engine that is not known is None."""
        return detect_engine(self.connection, self.cards)

    @cached_property
    def version(self) -> str | None:
        return self.engine.version(self.connection)

    def served_name(self, requested: object = None) -> str | None:
        """The name that a request gives, or else the first in /v1/models."""
        if isinstance(requested, str) and requested:
            return requested
        return text_at(self.cards[0], "id") if self.cards else None

    def addressed(self, body: Json) -> Json:
        """The request with a model's name in it."""
        name = self.served_name(body.get("model"))
        return body if name is None else {**body, "model": name}

    def context_length(self, model: str | None) -> int | None:
        """The most tokens that one request's prompt and output may have."""
        card = next((card for card in self.cards if card.get("id") == model), {})
        return self.engine.context_length(self.connection, model, card)

    def template(self, model: str | None) -> ServerTemplate | None:
        if model not in self._templates:
            self._templates[model] = self.engine.template(self.connection, model)
        return self._templates[model]

    def prompt(self, body: Json, answer: ServerAnswer | None = None) -> ServerPrompt:
        """The prompt for a request, without generating. What its `answer` has told comes first."""
        body = self.addressed(body)
        prompt = answer.prompt if answer else ServerPrompt()
        if prompt.text is None or prompt.ids is None:
            prompt = prompt.filled_from(self.engine.prompt(self.connection, body))
        return self.with_text(prompt, body.get("model"))

    def with_text(self, prompt: ServerPrompt, model: str | None) -> ServerPrompt:
        """The prompt, with the text of its ids if it has no other."""
        if prompt.text is not None or prompt.ids is None:
            return prompt
        text = self._decoded(self.served_name(model), prompt.ids)
        source = None if text is None else "its ids, which the server decoded"
        return replace(prompt, text=text, text_source=source, is_decoded=text is not None)

    def spellings(self, body: Json, ids: Sequence[int]) -> dict[int, bytes]:
        """The bytes of each id in a request's prompt, as far as the server still tells them."""
        with suppress(ServerFailure):
            return self.engine.spellings(self.connection, self.addressed(body), ids)
        return {}

    def answer(
        self, body: Json, listener: ChunkListener | None = None, *, may_ask_twice: bool = True
    ) -> ServerAnswer:
        """Have the server generate, with the fields that make it tell what the model wrote.

        If a stream can't tell that, the request is sent once more, unstreamed.
        """
        body = self.addressed(body)
        is_streamed = body.get("stream") is True
        can_repeat = may_ask_twice and is_streamed and self.engine.may_tell_more_unstreamed()
        always: Json = _WITH_USAGE if is_streamed else {}
        if can_repeat and body.get("temperature") != 0:
            always = always | {"seed": random.randrange(2**31)}  # So that both sample alike.
        exchange = self._send_revealing(body, always, listener)
        first = self.read(exchange, body)
        if not can_repeat or first.outputs or exchange.failure or exchange.is_abandoned:
            return first
        whole = {name: value for name, value in body.items() if name not in _STREAM_FIELDS}
        seed = {"seed": exchange.body["seed"]} if "seed" in exchange.body else {}
        return replace(first, second=self.read(self._send_revealing(whole, seed, None), whole))

    def read(self, exchange: Exchange, body: Json) -> ServerAnswer:
        """What an exchange tells. `body` is its request without the fields that we added."""
        engine = self.engine if self.engine.name else engine_of_answer(exchange)
        added = {name: value for name, value in exchange.body.items() if body.get(name) != value}
        decode = partial(self._decoded, body.get("model"))
        return read_answer(exchange, engine, decode, added)

    def _send_revealing(self, body: Json, always: Json, listener: ChunkListener | None) -> Exchange:
        """The answer with the most added fields that the server accepts. None replaces a field."""
        choices = [fields | always for fields in self.engine.revealing_fields(body)]
        attempts: list[Json] = []
        for fields in [*choices, always, {}]:
            added = {name: value for name, value in fields.items() if not _is_set(body, name)}
            if added not in attempts:
                attempts.append(added)
        for added in attempts:
            exchange = self.connection.send(CHAT_ROUTE, body | added, listener)
            if exchange.status not in _REFUSALS:
                break
        return exchange

    def _decoded(self, model: str | None, ids: Sequence[int]) -> str | None:
        """The text of ids. A server that has just gone must not cost its answer."""
        with suppress(ServerFailure):
            return self.engine.detokenize(self.connection, model, ids)
        return None


def _is_set(body: Json, name: str) -> bool:
    """Whether a request has a field. `logprobs: false` only spells out the default."""
    return body.get(name) is not None and body[name] is not False
