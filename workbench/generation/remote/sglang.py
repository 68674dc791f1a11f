"""SGLang's server, as its source has it in 1.0.1."""

from collections.abc import Sequence

from workbench.core.values import Json
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.exchange import Exchange, as_ids, text_at
from workbench.generation.remote.facts import RawToken, ServerPrompt
from workbench.generation.remote.logprobs import tokens_in_logprobs, with_ids
from workbench.generation.remote.openai_compatible import OpenAICompatible, OutputTokens

# Unlike `return_token_ids`, these are allowed in a stream.
_ASKS_FOR_IDS = {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True}
# On its tokenize route, these mean something else than in a chat request.
_NOT_FOR_TOKENIZE = ("add_generation_prompt", "add_special_tokens", "stream", "stream_options")


class SGLang(OpenAICompatible):
    """Its answers can end with every id, in `sglext`. It does not tell its template."""

    name = "sglang"
    owner = "sglang"
    lists_stop_token = True
    has_prompt_route = True
    context_advice = "Raise --context-length, and leave out --allow-auto-truncate"
    template_advice = "Start it without --chat-template, or with the model's own"

    def has_written(self, exchange: Exchange) -> bool:
        if exchange.first("sglext") is not None:
            return True
        return any("matched_stop" in entry for _, _, entry in exchange.entries())

    def version(self, connection: Connection) -> str | None:
        info = connection.ask("/server_info") or connection.ask("/get_server_info")
        return text_at(info, "version")

    def prompt(self, connection: Connection, body: Json) -> ServerPrompt:
        fields = {name: value for name, value in body.items() if name not in _NOT_FOR_TOKENIZE}
        ids = as_ids(connection.ask("tokenize", fields).get("tokens"))
        if ids is None:
            return ServerPrompt()
        return ServerPrompt(ids=ids, ids_source="POST /v1/tokenize")

    def detokenize(
        self, connection: Connection, model: str | None, ids: Sequence[int]
    ) -> str | None:
        return text_at(self._detokenize(connection, list(ids)), "text")

    def spellings(self, connection: Connection, body: Json, ids: Sequence[int]) -> dict[int, bytes]:
        distinct = sorted(set(ids))
        texts = self._detokenize(connection, [[token_id] for token_id in distinct]).get("text")
        if not isinstance(texts, list):
            return {}
        pairs = zip(distinct, texts, strict=False)
        return {token_id: text.encode() for token_id, text in pairs if isinstance(text, str)}

    def revealing_fields(self, body: Json) -> list[Json]:
        return [_ASKS_FOR_IDS | {"logprobs": True}, _ASKS_FOR_IDS]

    def may_tell_more_unstreamed(self) -> bool:
        """A release from before `sglext` has only logprobs, which its streams may leave out."""
        return True

    def prompt_in(self, exchange: Exchange) -> ServerPrompt:
        ids = as_ids(exchange.first("sglext", "input_ids"))
        if ids is not None:
            return ServerPrompt(ids=ids, ids_source="sglext.input_ids in the answer")
        for _, _, entry in exchange.entries():
            ids = as_ids(entry.get("prompt_token_ids"))
            if ids is not None:
                return ServerPrompt(ids=ids, ids_source="prompt_token_ids in the answer")
        return ServerPrompt()

    def tokens_in(self, exchange: Exchange) -> OutputTokens:
        source = "sglext.output_ids"
        lists = exchange.first("sglext", "output_ids")
        if not isinstance(lists, list):
            source = "response_token_ids"
            lists = [entry.get(source) for _, _, entry in exchange.entries()]
        if not any(map(as_ids, lists)):
            return super().tokens_in(exchange)
        end_ms = exchange.chunks[-1].time_ms
        spelled = tokens_in_logprobs(exchange)
        tokens = {}
        for index, ids in enumerate(lists):
            numbered = [RawToken(end_ms, token_id) for token_id in as_ids(ids) or ()]
            if numbered:
                tokens[index] = with_ids(spelled.get(index, []), numbered)
        return tokens, source

    def _detokenize(self, connection: Connection, tokens: object) -> Json:
        return connection.ask("detokenize", {"tokens": tokens, "skip_special_tokens": False})
