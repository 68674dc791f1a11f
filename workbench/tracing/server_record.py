"""What the server that answered a request has told of it: a trace's `server`."""

from dataclasses import dataclass, field

from workbench.core.record import Record
from workbench.core.values import Json
from workbench.tokens.diff import Diff


@dataclass(frozen=True)
class SecondRequest:
    """The request sent again unstreamed, because its stream could not tell the raw output."""

    added_fields: Json
    response: str
    """The answer's body, as it came."""
    is_same_output: bool
    """Whether the model wrote the same both times, as far as the two answers show."""


@dataclass(frozen=True, repr=False, kw_only=True)
class ServerRecord(Record):
    """The server's own prompt, ids and raw output. Each is None where it can't tell.

    `sources` says where each of the three came from, under its name. The output is the first
    choice's, without its stop token. `added_fields` went into the request so that the answer tells
    more.
    """

    view = "ServerRecord"

    url: str
    engine: str | None = None
    """One of "vllm", "llama.cpp", "sglang" and "ollama", or None."""
    version: str | None = None
    context_length: int | None = None
    template: str | None = None
    """Its Jinja text."""
    prompt_text: str | None = None
    prompt_ids: list[int] | None = None
    raw_output: str | None = None
    output_ids: list[int] | None = None
    sources: dict[str, str] = field(default_factory=dict)
    added_fields: Json = field(default_factory=dict)
    second_request: SecondRequest | None = None
    reference: str | None = None
    """The model whose prompt the trace has. Without one, the trace has the server's prompt."""
    is_same_prompt: bool | None = None
    """Whether its prompt is the one that we render, or None if that could not be checked."""
    diff: Diff | None = None
    """Our prompt on the left and the server's on the right, if they differ."""

    def __repr__(self) -> str:
        return f"ServerRecord({self.url!r}, engine={self.engine!r})"
