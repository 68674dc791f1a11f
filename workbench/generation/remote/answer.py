"""A server's answer, with what it tells of the prompt and of the model's own output."""

from dataclasses import dataclass, field

from workbench.core.values import Json
from workbench.generation.remote.exchange import Exchange
from workbench.generation.remote.facts import ModelOutput, ServerPrompt
from workbench.generation.remote.openai_compatible import OpenAICompatible
from workbench.generation.remote.raw_output import Decoder, raw_outputs


@dataclass(frozen=True, kw_only=True)
class ServerAnswer:
    """One request's answer. `exchange.body` is the request as it went out."""

    exchange: Exchange
    engine: OpenAICompatible
    prompt: ServerPrompt
    outputs: dict[int, ModelOutput]
    """What the model wrote for each choice, by its index, where the answer tells all of it."""
    added_fields: Json = field(default_factory=dict)
    """What we added to the request, so that the answer tells more."""
    second: "ServerAnswer | None" = None
    """The answer to the same request unstreamed, if the stream could not tell the output."""


def read_answer(
    exchange: Exchange,
    engine: OpenAICompatible,
    decode: Decoder | None = None,
    added_fields: Json | None = None,
) -> ServerAnswer:
    """What an exchange tells. It asks the server nothing, unless `decode` does."""
    return ServerAnswer(
        exchange=exchange,
        engine=engine,
        prompt=engine.prompt_in(exchange),
        outputs=raw_outputs(exchange, engine, decode) if exchange.status == 200 else {},
        added_fields=added_fields or {},
    )
