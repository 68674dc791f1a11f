"""Ollama, through its OpenAI-compatible routes and its own."""

import re

from workbench.core.values import Json
from workbench.generation.remote.connection import CHAT_ROUTE, Connection
from workbench.generation.remote.exchange import Exchange, count_at, objects_in, text_at
from workbench.generation.remote.facts import ServerPrompt, ServerTemplate
from workbench.generation.remote.openai_compatible import OpenAICompatible

_NUM_CTX = re.compile(r"^num_ctx\s+(\d{1,9})\s*$", re.MULTILINE)


class Ollama(OpenAICompatible):
    """It renders on request, but has no route for ids. Its `logprobs` spell the output."""

    name = "ollama"
    context_advice = "Raise OLLAMA_CONTEXT_LENGTH, or num_ctx in the Modelfile"
    template_advice = "Correct TEMPLATE in the Modelfile"

    def is_at(self, connection: Connection) -> bool:
        return self.version(connection) is not None

    def has_written(self, exchange: Exchange) -> bool:
        return exchange.first("system_fingerprint") == "fp_ollama"

    def version(self, connection: Connection) -> str | None:
        return text_at(connection.ask("/api/version"), "version")

    def context_length(self, connection: Connection, model: str | None, card: Json) -> int | None:
        """A loaded model's. The length in /api/show's `model_info` is only the most it could be."""
        names = (model, f"{model}:latest")
        for loaded in objects_in(connection.ask("/api/ps").get("models")):
            if loaded.get("name") in names and count_at(loaded, "context_length"):
                return count_at(loaded, "context_length")
        setting = _NUM_CTX.search(text_at(self._show(connection, model), "parameters") or "")
        return int(setting[1]) if setting else None

    def template(self, connection: Connection, model: str | None) -> ServerTemplate | None:
        """Most of its templates are written in Go's language, which we can't run."""
        text = text_at(self._show(connection, model), "template")
        if text is None or "{%" not in text:
            return None
        return ServerTemplate(text=text, special_tokens={}, source="POST /api/show")

    def prompt(self, connection: Connection, body: Json) -> ServerPrompt:
        # A release that does not know the switch generates, so it is held to one token.
        fields = {"_debug_render_only": True, "stream": False, "max_tokens": 1}
        answer = connection.ask(CHAT_ROUTE, body | fields)
        text = text_at(answer, "_debug_info", "rendered_template")
        if text is None:
            return ServerPrompt()
        return ServerPrompt(text=text, text_source="a request with _debug_render_only")

    def may_tell_more_unstreamed(self) -> bool:
        return True

    def _show(self, connection: Connection, model: str | None) -> Json:
        return connection.ask("/api/show", {"model": model})
