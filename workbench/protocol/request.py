"""OpenAI chat requests, with vLLM's extras."""

from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from workbench.core.values import Json
from workbench.protocol.messages import check_messages, check_tools

_MOST_LOGPROBS = 20


class Lenient(BaseModel):
    """A model that keeps unknown fields, and serialises only the fields that were sent."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)

    @model_serializer(mode="wrap")
    def _only_sent(self, serialise: SerializerFunctionWrapHandler) -> Json:
        unsent = type(self).model_fields.keys() - self.model_fields_set
        return {key: value for key, value in serialise(self).items() if key not in unsent}


class StreamOptions(Lenient):
    """When a stream reports its token counts: at its end, or with every chunk."""

    include_usage: bool | None = False
    continuous_usage_stats: bool | None = False


class ResponseFormat(Lenient):
    """The form that the answer must have. Its `type` says which other fields it needs."""

    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: Json | None = None
    structures: list[Json] | None = None
    triggers: list[str] | None = None
    format: Json | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.type == "json_schema":
            schema = (self.json_schema or {}).get("schema")
            if not isinstance(schema, dict):
                raise ValueError("type 'json_schema' needs a JSON Schema in json_schema.schema")
        if self.type == "structural_tag":
            has_structures = self.structures is not None and self.triggers is not None
            if self.format is None and not has_structures:
                raise ValueError(
                    "type 'structural_tag' needs either 'format', or 'structures' and 'triggers'"
                )
        return self


class StructuredOutputs(Lenient):
    """vLLM's constraints on the answer."""

    json_: Json | str | None = Field(None, alias="json")  # `json` is a method of pydantic's.
    json_object: bool | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    structural_tag: Json | str | None = None

    @model_serializer(mode="plain")
    def _only_sent(self) -> Json:  # type: ignore[override]
        return {name.rstrip("_"): getattr(self, name) for name in sorted(self.model_fields_set)}


def _as_list(stop: str | list[str] | None) -> list[str]:
    if isinstance(stop, str):
        return [stop]
    return stop or []


def _no_empty_stop(stop: str | list[str]) -> str | list[str]:
    if "" in _as_list(stop):
        raise ValueError("a stop string cannot be empty")
    return stop


class SamplingParams(Lenient):
    """How tokens are chosen, and when to stop. The model's own settings fill in what is unset."""

    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    min_tokens: int | None = Field(None, ge=0)
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1)
    min_p: float | None = Field(None, ge=0, le=1)
    repetition_penalty: float | None = Field(None, gt=0)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    logit_bias: dict[str, float] | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**64)
    n: int | None = Field(None, ge=1, le=128)
    stop: Annotated[str | list[str], AfterValidator(_no_empty_stop)] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool | None = None
    structured_outputs: StructuredOutputs | None = None
    logits_processors: list[str | Json] | None = None

    @property
    def wanted_logprobs(self) -> int | None:
        """How many alternatives the client wants with each token, or None for no logprobs."""
        given = (self.model_extra or {}).get("logprobs")
        if type(given) is not int or given < 0:
            return None
        return min(given, _MOST_LOGPROBS)

    @property
    def stop_strings(self) -> list[str]:
        """`stop` as a list."""
        return _as_list(self.stop)


class ChatRequest(SamplingParams):
    """A request to `/v1/chat/completions`. Every other protocol's requests are converted to it.

    `messages` and `tools` stay plain JSON: a template sees their key order and their unknown keys.
    """

    messages: Annotated[list[Json], AfterValidator(check_messages)]
    model: str | None = None
    tools: Annotated[list[Json], AfterValidator(check_tools)] | None = None
    tool_choice: Literal["none", "auto", "required"] | Json | None = None
    parallel_tool_calls: bool | None = None
    documents: list[Json] | None = None
    response_format: ResponseFormat | None = None
    guided_json: Json | str | None = None
    guided_grammar: str | None = None
    logprobs: bool | None = None
    top_logprobs: int | None = Field(None, ge=0, le=_MOST_LOGPROBS)
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    priority: int | None = None
    cache_salt: str | None = None
    reasoning_effort: str | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | str | None = None
    add_special_tokens: bool | None = None
    chat_template_kwargs: Json | None = None
    mm_processor_kwargs: Json | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.add_generation_prompt and self.continue_final_message:
            raise ValueError(
                "add_generation_prompt and continue_final_message exclude each other: set only one"
            )
        if self.tool_choice == "required" and not self.tools:
            raise ValueError("tool_choice 'required' needs tools")
        if isinstance(self.tool_choice, dict) and self.named_tool not in self.tool_schemas:
            raise ValueError(
                'tool_choice should be {"type": "function", "function": {"name": ...}} '
                "with the name of a given tool"
            )
        return self

    @property
    def wants_generation_prompt(self) -> bool:
        """Whether the prompt opens an answer. As in vLLM, it does unless the request says not."""
        if self.add_generation_prompt is None:
            return not self.continue_final_message
        return self.add_generation_prompt

    @property
    def wanted_logprobs(self) -> int | None:
        if not self.logprobs:
            return None
        return self.top_logprobs or 0

    @property
    def named_tool(self) -> str | None:
        """The tool that `tool_choice` forces, if it names one."""
        if not isinstance(self.tool_choice, dict):
            return None
        function = self.tool_choice.get("function")
        if not isinstance(function, dict):
            return None
        return str(function.get("name"))

    @property
    def tool_schemas(self) -> dict[str, Json]:
        """Each tool's parameter schema, by the tool's name."""
        return tool_schemas(self.tools)


class GenerateRequest(Lenient):
    """vLLM's token-level request, to `/inference/v1/generate`."""

    token_ids: list[int] = Field(min_length=1)
    sampling_params: SamplingParams = SamplingParams.model_construct()
    request_id: str | None = None
    model: str | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    cache_salt: str | None = None
    priority: int | None = None


def tool_schemas(tools: list[Json] | None) -> dict[str, Json]:
    """Each tool's parameter schema, by the tool's name. A tool that has none gets `{}`."""
    schemas = {}
    for tool in tools or ():
        function = tool.get("function", tool)
        name = function.get("name")
        if not isinstance(name, str):
            continue
        parameters = function.get("parameters")
        if not isinstance(parameters, dict):
            parameters = {}
        schemas[name] = parameters
    return schemas
