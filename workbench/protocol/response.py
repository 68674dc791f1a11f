"""OpenAI responses, stream chunks and errors, as vLLM's server writes them."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, computed_field, model_serializer

FinishReason = Literal["stop", "length", "tool_calls", "abort"]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Sparse(Frozen):
    """Leaves out what is empty, as stream deltas do."""

    @model_serializer(mode="wrap")
    def _without_gaps(self, serialise: Any) -> dict[str, Any]:
        return {
            key: value
            for key, value in serialise(self).items()
            if value is not None and value != []
        }


class Function(Frozen):
    name: str
    arguments: str


class ToolCall(Frozen):
    id: str
    type: Literal["function"] = "function"
    function: Function


class Message(Frozen):
    role: Literal["assistant"] = "assistant"
    content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCall] = Field(default_factory=list)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reasoning_content(self) -> str | None:
        return self.reasoning


class FunctionDelta(Sparse):
    name: str | None = None
    arguments: str | None = None


class ToolCallDelta(Sparse):
    index: int
    id: str | None = None
    type: Literal["function"] | None = None
    function: FunctionDelta = FunctionDelta()


class Delta(Sparse):
    role: Literal["assistant"] | None = None
    content: str | None = None
    reasoning: str | None = None
    tool_calls: list[ToolCallDelta] = Field(default_factory=list)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def reasoning_content(self) -> str | None:
        return self.reasoning


def assemble(deltas: Iterable[Delta]) -> Message:
    """The message that a client has after these deltas. Like OpenAI's client, it appends every repeated string."""
    content, reasoning = [], []
    calls: dict[int, tuple[list[str], list[str], list[str]]] = {}
    for delta in deltas:
        content.append(delta.content or "")
        reasoning.append(delta.reasoning or "")
        for call in delta.tool_calls:
            ids, names, arguments = calls.setdefault(call.index, ([], [], []))
            ids.append(call.id or "")
            names.append(call.function.name or "")
            arguments.append(call.function.arguments or "")
    return Message(
        content="".join(content) or None,
        reasoning="".join(reasoning) or None,
        tool_calls=[
            ToolCall(
                id="".join(ids),
                function=Function(name="".join(names), arguments="".join(arguments)),
            )
            for _, (ids, names, arguments) in sorted(calls.items())
        ],
    )


class PromptTokensDetails(Frozen):
    cached_tokens: int = 0


class CompletionTokensDetails(Frozen):
    reasoning_tokens: int = 0


class Usage(Frozen):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: PromptTokensDetails | None = None
    completion_tokens_details: CompletionTokensDetails | None = None


class TopLogprob(Frozen):
    token: str
    logprob: float
    bytes: list[int] | None = None


class TokenLogprob(TopLogprob):
    top_logprobs: list[TopLogprob] = Field(default_factory=list)


class Logprobs(Frozen):
    content: list[TokenLogprob] | None = None


class Choice(Frozen):
    index: int
    message: Message
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class ChatCompletion(Frozen):
    id: str
    object: Literal["chat.completion"] = "chat.completion"
    created: int
    model: str
    choices: list[Choice]
    usage: Usage | None = None


class ChunkChoice(Frozen):
    index: int = 0
    delta: Delta = Delta()
    logprobs: Logprobs | None = None
    finish_reason: str | None = None


class ChatCompletionChunk(Frozen):
    id: str
    object: Literal["chat.completion.chunk"] = "chat.completion.chunk"
    created: int
    model: str
    choices: list[ChunkChoice]
    usage: Usage | None = None


class ErrorInfo(Frozen):
    message: str
    type: str
    param: str | None = None
    code: int | str | None = None


class ErrorResponse(Frozen):
    error: ErrorInfo
