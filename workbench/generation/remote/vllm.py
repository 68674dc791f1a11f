"""vLLM's OpenAI-compatible server, and its front end alone (`vllm launch render`)."""

import re
from collections.abc import Sequence
from dataclasses import replace

from workbench.core.values import Json
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.exchange import Exchange, as_ids, text_at
from workbench.generation.remote.facts import RawToken, ServerPrompt, ServerTemplate
from workbench.generation.remote.logprobs import tokens_in_logprobs, with_ids
from workbench.generation.remote.openai_compatible import OpenAICompatible, OutputTokens
from workbench.generation.remote.vocabulary_entries import spellings_of

_ASKS_FOR_IDS = {"return_token_ids": True, "return_prompt_text": True}
_OWN_ID = re.compile(r"(?:chatcmpl-|resp_)[0-9a-f]{16}")


class Vllm(OpenAICompatible):
    """Its answers can carry the prompt and every id, streamed or not."""

    name = "vllm"
    owner = "vllm"
    lists_stop_token = True
    has_prompt_route = True
    context_advice = "Raise --max-model-len, and leave out truncate_prompt_tokens"
    template_advice = "Start it without --chat-template, or with the model's own"

    def has_written(self, exchange: Exchange) -> bool:
        fingerprint = exchange.first("system_fingerprint")
        if isinstance(fingerprint, str) and fingerprint.startswith("vllm"):
            return True
        if _OWN_ID.fullmatch(exchange.block_answer_id):
            return True
        return any("stop_reason" in entry for _, _, entry in exchange.entries())

    def version(self, connection: Connection) -> str | None:
        return text_at(connection.ask("/version"), "version")

    def template(self, connection: Connection, model: str | None) -> ServerTemplate | None:
        """It has this route only with --enable-tokenizer-info-endpoint."""
        info = connection.ask("/tokenizer_info")
        text = text_at(info, "chat_template")
        if not text:
            return None
        special_tokens = {
            name: value
            for name, value in info.items()
            if name.endswith("_token") and isinstance(value, str)
        }
        source = "GET /tokenizer_info"
        return ServerTemplate(text=text, special_tokens=special_tokens, source=source)

    def prompt(self, connection: Connection, body: Json) -> ServerPrompt:
        # Only `render` takes the way of a chat request: `tokenize` knows nothing of tool_choice.
        source = "POST /v1/chat/completions/render"
        ids = as_ids(connection.ask("chat/completions/render", body).get("token_ids"))
        if ids is None:
            source = "POST /tokenize"
            ids = as_ids(connection.ask("/tokenize", body).get("tokens"))
        if ids is None:
            return ServerPrompt()
        return ServerPrompt(ids=ids, ids_source=source)

    def prompt_at(self, connection: Connection, route: str, body: Json) -> ServerPrompt | None:
        if route == "completions":
            return ServerPrompt()
        if route == "messages":
            body = {"max_tokens": 1, **body}  # A body for `count_tokens` has none.
        exchange = connection.send(f"{route}/render", body)
        if exchange.status in (None, 404, 405):  # Older releases lack these routes.
            return None
        ids = as_ids(exchange.first("token_ids"))
        return ServerPrompt(ids=ids, ids_source=None if ids is None else f"POST /v1/{route}/render")

    def detokenize(
        self, connection: Connection, model: str | None, ids: Sequence[int]
    ) -> str | None:
        answer = connection.ask("/detokenize", {"model": model, "tokens": list(ids)})
        return text_at(answer, "prompt")

    def spellings(self, connection: Connection, body: Json, ids: Sequence[int]) -> dict[int, bytes]:
        model = body.get("model")
        text = self.detokenize(connection, model, ids)
        if text is None:
            return {}
        fields = {"model": model, "prompt": text, "add_special_tokens": False}
        answer = connection.ask("/tokenize", fields | {"return_token_strs": True})
        entries = answer.get("token_strs")
        if not isinstance(entries, list) or not all(isinstance(one, str) for one in entries):
            return {}
        return spellings_of(dict(zip(as_ids(answer.get("tokens")) or [], entries, strict=False)))

    def revealing_fields(self, body: Json) -> list[Json]:
        # Some deployments refuse logprobs, which only add each token's text and probability.
        return [_ASKS_FOR_IDS | {"logprobs": True}, _ASKS_FOR_IDS]

    def prompt_in(self, exchange: Exchange) -> ServerPrompt:
        text = exchange.first("prompt_text")
        ids = as_ids(exchange.first("prompt_token_ids"))
        prompt = ServerPrompt()
        if isinstance(text, str):
            prompt = ServerPrompt(text=text, text_source="prompt_text in the answer")
        if ids is None:
            return prompt
        return replace(prompt, ids=ids, ids_source="prompt_token_ids in the answer")

    def tokens_in(self, exchange: Exchange) -> OutputTokens:
        numbered: dict[int, list[RawToken]] = {}
        for time_ms, index, entry in exchange.entries():
            for token_id in as_ids(entry.get("token_ids")) or ():
                numbered.setdefault(index, []).append(RawToken(time_ms, token_id))
        if not numbered:
            return super().tokens_in(exchange)
        spelled = tokens_in_logprobs(exchange)
        tokens = {index: with_ids(spelled.get(index, []), ids) for index, ids in numbered.items()}
        return tokens, "token_ids"
