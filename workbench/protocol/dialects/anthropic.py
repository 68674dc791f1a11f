"""Anthropic's Messages API: telling its requests from others."""

from workbench.core.values import Json
from workbench.protocol.dialects.answers import object_at, objects_at
from workbench.protocol.dialects.anthropic_answers import AnthropicAnswers
from workbench.protocol.dialects.anthropic_request import AnthropicConverter
from workbench.protocol.dialects.conversion import Conversion

_OWN_BLOCKS = {
    "tool_use": "id",
    "tool_result": "tool_use_id",
    "server_tool_use": "id",
    "thinking": "signature",  # Mistral's models take parts of this type too, without one.
    "redacted_thinking": "data",
    "image": "source",
    "document": "source",
    "search_result": "source",
}
"""Types of blocks, and the key without which such a block may be another protocol's."""
_OPENAI_FIELDS = (
    "max_completion_tokens",
    "response_format",
    "stream_options",
    "frequency_penalty",
    "presence_penalty",
    "functions",
    "stop",
    "n",
)
_OPENAI_PARTS = ("image_url", "input_audio", "audio_url", "video_url", "file")


class Anthropic(AnthropicAnswers):
    """The `Dialect` of `/v1/messages`."""

    name = "anthropic"
    route: str | None = "messages"

    def request_evidence(self, body: Json) -> str | None:
        """A shape that only Anthropic has, or one of its fields in a request with none of OpenAI's.

        `cache_control`, `thinking` and `top_k` prove nothing: gateways take them in OpenAI's
        requests. Nor does a null, as `datasets` pads each row with the other rows' keys.
        """
        messages = body.get("messages")
        if not isinstance(messages, list | tuple):
            return None
        evidence = _own_tool(body) or _own_block(messages)
        if evidence is not None:
            return evidence
        evidence = _own_field(body)
        if evidence is not None and _has_openai_shape(body):
            return None
        return evidence

    def convert_request(self, body: Json) -> Conversion:
        """The request as vLLM converts it, with each loss named."""
        return AnthropicConverter().convert(body)


def _own_tool(body: Json) -> str | None:
    tools = body.get("tools")
    if type(tools) is not list:
        return None
    for index, tool in enumerate(tools):
        if type(tool) is dict and "input_schema" in tool and _is_own_tool(tool):
            return f"tools[{index}].input_schema"
    return None


def _is_own_tool(tool: Json) -> bool:
    is_openai = tool.get("function") is not None or tool.get("parameters") is not None
    return isinstance(tool["input_schema"], dict) and not is_openai


def _own_block(messages: list[object] | tuple[object, ...]) -> str | None:
    """This visits every message of every request, so the loops call no helper."""
    for message in messages:
        if type(message) is not dict or type(message.get("content")) is not list:
            continue
        if message.get("role") == "tool":  # Its content may be any JSON, such as an MCP result.
            continue
        for block in message["content"]:
            kind = block.get("type") if type(block) is dict else None
            if type(kind) is not str or kind not in _OWN_BLOCKS:
                continue
            proof = block.get(_OWN_BLOCKS[kind])
            if proof is not None and (kind not in ("image", "document") or type(proof) is dict):
                return f"a block of type {kind}"
    return None


def _own_field(body: Json) -> str | None:
    system = body.get("system")
    if system and isinstance(system, str | list):
        return "a top-level system"
    for key in ("anthropic_version", "stop_sequences", "output_config"):
        if body.get(key):
            return key
    if object_at(body, "output_format").get("type") == "json_schema":
        return "output_format"
    if object_at(body, "thread").get("type") in ("create", "continue"):
        return "a thread"
    choice = body.get("tool_choice")
    if isinstance(choice, dict) and choice.get("type") in ("auto", "any", "tool", "none"):
        return f"{choice['type']!r} as tool_choice.type"
    if body.get("tools"):
        for index, tool in enumerate(objects_at(body, "tools")):
            version = str(tool.get("type")).rpartition("_")[2]
            if len(version) == 8 and version.isdigit():  # As in web_search_20250305.
                return f"a dated type in tools[{index}]"
    return None


def _has_openai_shape(body: Json) -> bool:
    """Whether a request has something that Anthropic's API would refuse, and OpenAI's takes."""
    if any(body.get(key) for key in _OPENAI_FIELDS) or isinstance(body.get("tool_choice"), str):
        return True
    if any(object_at(tool, "function") for tool in objects_at(body, "tools")):
        return True
    for index, message in enumerate(objects_at(body, "messages")):
        roles = ("user", "assistant", "system") if index else ("user", "assistant")
        if message.get("role") not in roles or message.get("tool_calls"):
            return True
        if any(part.get("type") in _OPENAI_PARTS for part in objects_at(message, "content")):
            return True
    return False
