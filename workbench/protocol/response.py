"""OpenAI responses, stream chunks and errors, as vLLM's server writes them."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    computed_field,
    model_serializer,
)

from workbench.core.values import Json

FinishReason = Literal["stop", "length", "tool_calls", "abort"]


class Frozen(BaseModel):
    """A model whose fields can't be assigned to."""

    model_config = ConfigDict(frozen=True)


class Sparse(Frozen):
    """A model that is serialised without its nulls and empty lists, as a stream's deltas are."""

    @model_serializer(mode="wrap")
    def _without_empty_fields(self, serialise: SerializerFunctionWrapHandler) -> Json:
        fields = serialise(self)
        return {key: value for key, value in fields.items() if value is not None and value != []}


class Function(Frozen):
    """The tool that a call names, and its arguments as JSON text."""

    name: str
    arguments: str


class ToolCall(Frozen):
    """One whole call in an answer."""

    id: str
    type: Literal["function"] = "function"
    function: Function


class Message(Frozen):
    """The assistant's whole answer."""

    role: Literal["assistant"] = "assistant"
    content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reasoning_content(self) -> str | None:
        """`reasoning`, under the name that older clients read."""
        return self.reasoning


class FunctionDelta(Sparse):
    """More of a call's name or arguments."""

    name: str | None = None
    arguments: str | None = None


class ToolCallDelta(Sparse):
    """More of the call numbered `index`. Its id, type and name are sent once, at its start."""

    index: int
    id: str | None = None
    type: Literal["function"] | None = None
    function: FunctionDelta = FunctionDelta()


class Delta(Sparse):
    """What one chunk of a stream adds to the answer."""

    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCallDelta] = Field(default_factory=list)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reasoning_content(self) -> str | None:
        """`reasoning`, under the name that older clients read."""
        return self.reasoning


def assemble(deltas: Iterable[Delta]) -> Message:
    """The message that a client has after these deltas.

    Like OpenAI's client, this appends every string, so an id or a name sent twice is doubled.
    """
    content = []
    reasoning = []
    call_deltas: defaultdict[int, list[ToolCallDelta]] = defaultdict(list)
    for delta in deltas:
        content.append(delta.content or "")
        reasoning.append(delta.reasoning or "")
        for call in delta.tool_calls:
            call_deltas[call.index].append(call)
    return Message(
        content="".join(content) or None,
        reasoning="".join(reasoning) or None,
        tool_calls=[_assemble_call(call_deltas[index]) for index in sorted(call_deltas)],
    )


def _assemble_call(deltas: list[ToolCallDelta]) -> ToolCall:
    call_id = "".join([delta.id or "" for delta in deltas])
    name = "".join([delta.function.name or "" for delta in deltas])
    arguments = "".join([delta.function.arguments or "" for delta in deltas])
    return ToolCall(id=call_id, function=Function(name=name, arguments=arguments))


class PromptTokensDetails(Frozen):
    """How many of the prompt's tokens came from a prefix cache."""

    cached_tokens: int = 0


class CompletionTokensDetails(Frozen):
    """How many of the generated tokens were reasoning."""

    reasoning_tokens: int = 0


class Usage(Frozen):
    """A request's token counts."""

    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails | None = None
    completion_tokens_details: CompletionTokensDetails | None = None


class TopLogprob(Frozen):
    """A token that could have been chosen. `bytes` is its UTF-8, maybe part of a character."""

    token: str
    logprob: float
    bytes: list[int] | None = None


class TokenLogprob(TopLogprob):
    """A token that was chosen, and the likeliest tokens in its place."""

    top_logprobs: list[TopLogprob] = Field(default_factory=list)


class Logprobs(Frozen):
    """The log-probabilities of a choice's tokens."""

    content: list[TokenLogprob] | None = None


class Choice(Frozen):
    """One of the `n` answers in a response."""

    index: int
    message: Message
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class ChatCompletion(Frozen):
    """The body of a response that is not streamed."""

    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage | None = None


class ChunkChoice(Frozen):
    """What a chunk adds to one of the `n` answers."""

    index: int = 0
    delta: Delta = Delta()
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class ChatCompletionChunk(Frozen):
    """One event of a streamed response."""

    id: str
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: Usage | None = None


class ErrorInfo(Frozen):
    """What went wrong. `param` is the request's field at fault, if one is."""

    message: str
    type: str
    param: str | None = None
    code: int | str | None = None


class ErrorResponse(Frozen):
    """The body of an error, or the event that ends a stream with one."""

    error: ErrorInfo
