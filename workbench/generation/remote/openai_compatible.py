"""Any OpenAI-compatible server. Each engine's module says what it offers beyond this."""

from collections.abc import Sequence
from typing import ClassVar

from workbench.core.values import Json
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.exchange import Exchange, count_at
from workbench.generation.remote.facts import ModelOutput, RawToken, ServerPrompt, ServerTemplate
from workbench.generation.remote.logprobs import tokens_in_logprobs

OutputTokens = tuple[dict[int, list[RawToken]], str]
"""Each choice's tokens by its index, and the fields of the answer that told them."""


class OpenAICompatible:
    """What can be asked of a server. A method gives None, or nothing, for what it can't tell.

    `card` is the model's entry in /v1/models, and `model` is the name that the server knows.
    """

    name: ClassVar[str | None] = None
    owner: ClassVar[str | None] = None
    """What it writes as `owned_by` in /v1/models."""
    lists_stop_token: ClassVar[bool] = False
    """Whether its count of tokens has the stop token, so that a list of them all ends in it."""
    has_prompt_route: ClassVar[bool] = False
    """Whether it tells a prompt by another route than the one that generates."""
    context_advice: ClassVar[str] = "Raise the server's context length"
    template_advice: ClassVar[str] = "Give the server the model's own template"

    def is_at(self, connection: Connection) -> bool:
        """Whether the server answers a route that only this engine has."""
        return False

    def has_written(self, exchange: Exchange) -> bool:
        """Whether an answer has a field that only this engine writes."""
        return False

    def version(self, connection: Connection) -> str | None:
        return None

    def context_length(self, connection: Connection, model: str | None, card: Json) -> int | None:
        """The most tokens that one request's prompt and output may have."""
        return count_at(card, "max_model_len") or count_at(card, "context_length")

    def template(self, connection: Connection, model: str | None) -> ServerTemplate | None:
        return None

    def prompt(self, connection: Connection, body: Json) -> ServerPrompt:
        """The prompt for a chat request, without generating."""
        return ServerPrompt()

    def prompt_at(self, connection: Connection, route: str, body: Json) -> ServerPrompt | None:
        """The prompt for a body at another protocol's route. None if only a chat's can be told."""
        return ServerPrompt() if route == "completions" else None

    def detokenize(
        self, connection: Connection, model: str | None, ids: Sequence[int]
    ) -> str | None:
        """The text of these ids, with special tokens."""
        return None

    def spellings(self, connection: Connection, body: Json, ids: Sequence[int]) -> dict[int, bytes]:
        """The bytes of each id in the prompt of this request."""
        return {}

    def revealing_fields(self, body: Json) -> list[Json]:
        """Fields to add to a request so that its answer tells more. The best choice is first."""
        return [{"logprobs": True}]

    def may_tell_more_unstreamed(self) -> bool:
        """Whether an unstreamed answer can have the raw output where a streamed one lacks it."""
        return False

    def prompt_in(self, exchange: Exchange) -> ServerPrompt:
        """The prompt, as far as the answer itself has it."""
        return ServerPrompt()

    def tokens_in(self, exchange: Exchange) -> OutputTokens:
        """The output's tokens, as far as the answer itself has them."""
        return tokens_in_logprobs(exchange), "logprobs"

    def whole_outputs_in(self, exchange: Exchange) -> dict[int, ModelOutput]:
        """Each choice's output by its index, where the answer has it as one text."""
        return {}
