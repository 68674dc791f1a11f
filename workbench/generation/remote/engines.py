"""Which engine a server runs."""

from workbench.core.values import Json
from workbench.generation.remote.connection import Connection
from workbench.generation.remote.exchange import Exchange
from workbench.generation.remote.llama_cpp import LlamaCpp
from workbench.generation.remote.ollama import Ollama
from workbench.generation.remote.openai_compatible import OpenAICompatible
from workbench.generation.remote.sglang import SGLang
from workbench.generation.remote.vllm import Vllm

ENGINES = (Vllm(), SGLang(), Ollama(), LlamaCpp())
UNKNOWN_ENGINE = OpenAICompatible()


def detect_engine(connection: Connection, cards: list[Json]) -> OpenAICompatible:
    """The engine that /v1/models names as the owner, or else whose own route answers."""
    owners = [card.get("owned_by") for card in cards]
    for engine in ENGINES:
        if engine.owner is not None and engine.owner in owners:
            return engine
    return next((engine for engine in ENGINES if engine.is_at(connection)), UNKNOWN_ENGINE)


def engine_named(name: str | None) -> OpenAICompatible:
    return next((engine for engine in ENGINES if engine.name == name), UNKNOWN_ENGINE)


def engine_of_answer(exchange: Exchange) -> OpenAICompatible:
    """The engine that an answer's own fields give away."""
    return next((engine for engine in ENGINES if engine.has_written(exchange)), UNKNOWN_ENGINE)
