"""llama.cpp's `llama-server`."""

import re
from collections.abc import Sequence

from workbench.core.values import Json
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.exchange import (
    Exchange,
    as_ids,
    count_at,
    objects_in,
    text_at,
    value_at,
)
from workbench.generation.remote.facts import ModelOutput, RawToken, ServerPrompt, ServerTemplate
from workbench.generation.remote.openai_compatible import OpenAICompatible

# Hosted APIs' ids have another length, or are hexadecimal.
_OWN_ID = re.compile(r"(?:chatcmpl-|resp_)(?=.*[A-Z])[A-Za-z0-9]{32}")


class LlamaCpp(OpenAICompatible):
    """It renders and tokenizes on request, and its `logprobs` spell the output with its ids."""

    name = "llama.cpp"
    owner = "llamacpp"
    lists_stop_token = True
    has_prompt_route = True
    context_advice = "Raise --ctx-size, or lower --parallel"
    template_advice = "Start it with --jinja, and the model's own template as --chat-template-file"

    def is_at(self, connection: Connection) -> bool:
        return "default_generation_settings" in connection.ask("/props")

    def has_written(self, exchange: Exchange) -> bool:
        if _OWN_ID.fullmatch(exchange.block_answer_id):
            return True
        return exchange.first("timings", "predicted_n") is not None

    def version(self, connection: Connection) -> str | None:
        return text_at(connection.ask("/props"), "build_info")

    def context_length(self, connection: Connection, model: str | None, card: Json) -> int | None:
        return count_at(connection.ask("/props"), "default_generation_settings", "n_ctx")

    def template(self, connection: Connection, model: str | None) -> ServerTemplate | None:
        properties = connection.ask("/props")
        text = text_at(properties, "chat_template")
        if not text:
            return None
        tokens = {name: text_at(properties, name) for name in ("bos_token", "eos_token")}
        special_tokens = {name: token for name, token in tokens.items() if token}
        return ServerTemplate(text=text, special_tokens=special_tokens, source="GET /props")

    def prompt(self, connection: Connection, body: Json) -> ServerPrompt:
        # With tools and `stream`, it would refuse the request's logprobs even here.
        rendered = connection.ask("/apply-template", {**body, "stream": False})
        text = text_at(rendered, "prompt")
        if text is None:
            return ServerPrompt()
        ids = as_ids(self._tokenize(connection, body, text).get("tokens"))
        return ServerPrompt(
            text=text,
            text_source="POST /apply-template",
            ids=ids,
            ids_source=None if ids is None else "POST /tokenize",
        )

    def detokenize(
        self, connection: Connection, model: str | None, ids: Sequence[int]
    ) -> str | None:
        answer = connection.ask("/detokenize", {"model": model, "tokens": list(ids)})
        return text_at(answer, "content")

    def spellings(self, connection: Connection, body: Json, ids: Sequence[int]) -> dict[int, bytes]:
        text = self.prompt(connection, body).text or ""
        answer = self._tokenize(connection, body, text, with_pieces=True)
        spellings = {}
        for token in objects_in(answer.get("tokens")):
            piece = token.get("piece")
            octets = as_ids(piece)  # Part of a character comes as a list of bytes.
            if not as_ids([token.get("id")]):
                continue
            if isinstance(piece, str):
                spellings[token["id"]] = piece.encode()
            elif octets and max(octets) < 256:
                spellings[token["id"]] = bytes(octets)
        return spellings

    def revealing_fields(self, body: Json) -> list[Json]:
        if body.get("stream") and body.get("tools"):  # It refuses logprobs for these.
            return []
        return [{"logprobs": True, "top_logprobs": 1}]

    def may_tell_more_unstreamed(self) -> bool:
        return True

    def prompt_in(self, exchange: Exchange) -> ServerPrompt:
        for _, event in exchange.events:
            text = value_at(event, "__verbose", "prompt")
            if isinstance(text, str):
                return ServerPrompt(text=text, text_source="__verbose in the answer")
        return ServerPrompt()

    def whole_outputs_in(self, exchange: Exchange) -> dict[int, ModelOutput]:
        """It has this only unstreamed, and only if it was started with --verbose."""
        text = exchange.first("__verbose", "content")
        if exchange.is_streamed or not isinstance(text, str) or not text:
            return {}
        token = RawToken(exchange.chunks[-1].time_ms, spelling=text.encode(errors="replace"))
        source = "__verbose in the answer"
        output = ModelOutput(
            text=text, tokens=[token], pieces=[text], ids=None, stop_token=None, source=source
        )
        return {0: output}

    def _tokenize(self, connection: Connection, body: Json, text: str, **options: bool) -> Json:
        """The ids as a chat request gets them: with the BOS, if the model's file asks for one."""
        fields = {"model": body.get("model"), "content": text, "add_special": True}
        return connection.ask("/tokenize", fields | options)
