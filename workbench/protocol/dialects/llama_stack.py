"""Llama Stack 0.2 chat requests, converted as its vLLM provider does, without the losses."""

import base64
import binascii
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.values import Json
from workbench.protocol.messages import SCHEMA_TYPES

_BUILT_IN = ("brave_search", "wolfram_alpha", "photogen", "code_interpreter")
_CONVERTED = {
    "model",
    "model_id",
    "messages",
    "tools",
    "tool_config",
    "tool_choice",
    "tool_prompt_format",
}
_CONVERTED |= {"sampling_params", "response_format", "logprobs", "stream"}


@dataclass(frozen=True)
class Conversion(Record):
    """`findings` say where Llama Stack's own converter would have done otherwise."""

    view = "Conversion"

    original: Json
    converted: Json
    findings: list[Finding]


def is_llama_stack(data: Mapping[str, Any]) -> bool:
    if "sampling_params" in data or "tool_config" in data or "model_id" in data:
        return True
    tools, messages = data.get("tools"), data.get("messages")
    if type(tools) is list and tools and type(tools[0]) is dict and "tool_name" in tools[0]:
        return True
    for message in messages if type(messages) is list else ():
        if type(message) is dict and (
            "context" in message or "call_id" in message or "stop_reason" in message
        ):
            return "tool_call_id" not in message and not any(
                "function" in each for each in _calls(message)
            )
    return False


def _calls(message: Json) -> list[Json]:
    calls = message.get("tool_calls")
    return [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []


def convert(data: Mapping[str, Any]) -> Conversion:
    converter = _Converter()
    try:
        converted = converter.request(data)
    except (KeyError, TypeError, AttributeError) as error:
        problem = (
            f"has no {error}" if isinstance(error, KeyError) else "has a value of the wrong type"
        )
        message = f"This looks like a Llama Stack request, but {converter.at} {problem}. Correct the request."
        raise RequestError(message, path=converter.at) from error
    return Conversion(dict(data), converted, list(converter.findings.values()))


class _Converter:
    def __init__(self) -> None:
        self.findings: dict[str, Finding] = {}
        self.at = "the request"

    def _differs(self, path: str, theirs: str, ours: str) -> None:
        message = f"Llama Stack 0.2 would {theirs}. Here {ours}."
        self.findings.setdefault(
            theirs, Finding("llama-stack-difference", "info", message, "request", path=path)
        )

    def request(self, data: Mapping[str, Any]) -> Json:
        model = data.get("model") or data.get("model_id")
        result: Json = {"model": model} if model else {}
        result["messages"] = [
            self._message(each, f"messages[{at}]") for at, each in enumerate(data["messages"])
        ]
        result["tools"] = [
            self._tool(each, f"tools[{at}]") for at, each in enumerate(data.get("tools") or ())
        ]
        result["tool_choice"] = self._tool_choice(data, bool(result["tools"]))
        result["stream"] = bool(data.get("stream"))
        result |= (
            self._sampling(data)
            | self._format(data.get("response_format"))
            | self._logprobs(data.get("logprobs"))
        )
        return result | {key: value for key, value in data.items() if key not in _CONVERTED}

    def _message(self, message: Json, path: str) -> Json:
        self.at = path
        content, context = message.get("content") or "", message.get("context")
        if isinstance(content, str) and isinstance(context, str):
            parts = self._parts(f"{content}\n\n{context}", path)
        else:
            parts = self._parts(content, path)
            if context:
                self._differs(
                    f"{path}.context",
                    "crash on context beside list content",
                    "it follows a blank line",
                )
                parts = _after_blank_line(parts, self._parts(context, path))
        result: Json = {"role": message["role"], "content": parts}
        if message.get("tool_calls"):
            result["tool_calls"] = [_call(call) for call in message["tool_calls"]]
        if message.get("call_id"):
            self._differs(
                f"{path}.call_id", "drop a tool response's call_id", "it is kept as tool_call_id"
            )
            result["tool_call_id"] = message["call_id"]
        return result

    def _parts(self, content: Any, path: str) -> list[Json]:
        parts = []
        for item in content if isinstance(content, list) else [content]:
            if isinstance(item, str) or item["type"] == "text":
                parts.append(
                    {"type": "text", "text": item if isinstance(item, str) else item["text"]}
                )
            elif item["type"] == "image":
                url = item["image"].get("url") or _data_url(item["image"]["data"], path)
                parts.append(
                    {
                        "type": "image_url",
                        "image_url": {"url": url if isinstance(url, str) else url["uri"]},
                    }
                )
            else:
                parts.append(item)
        return parts

    def _tool(self, tool: Json, path: str) -> Json:
        self.at = path
        if tool["tool_name"] in _BUILT_IN:
            message = f"{path} is Llama Stack's built-in tool {tool['tool_name']}, which has no OpenAI form."
            raise RequestError(f"{message} Declare it as a function under another name.", path=path)
        schema = None
        if (parameters := tool.get("parameters")) is not None:
            properties = {
                name: self._parameter(each, f"{path}.parameters.{name}")
                for name, each in parameters.items()
            }
            required = [name for name, each in parameters.items() if each.get("required", True)]
            schema = {"type": "object", "properties": properties, "required": required}
        function = {
            "name": tool["tool_name"],
            "description": tool.get("description"),
            "parameters": schema,
        }
        return {"type": "function", "function": function}

    def _parameter(self, parameter: Json, path: str) -> Json:
        written = parameter["param_type"]
        outer, _, inner = written.lower().removesuffix("]").partition("[")
        schema: Json = {"type": SCHEMA_TYPES.get(outer, outer)}
        if schema["type"] == "array" and inner:
            schema["items"] = {"type": SCHEMA_TYPES.get(inner, inner)}
        if schema["type"] != written:
            self._differs(
                path,
                "pass on Python's type names, which are not JSON Schema",
                "they are translated",
            )
        if parameter.get("description") is not None:
            schema["description"] = parameter["description"]
        if parameter.get("default") is not None:
            self._differs(path, "drop a parameter's default", "it is kept")
            schema["default"] = parameter["default"]
        return schema

    def _tool_choice(self, data: Mapping[str, Any], has_tools: bool) -> Any:
        self.at = "tool_config"
        choice = (data.get("tool_config") or data).get("tool_choice") or "auto"
        if not has_tools or choice in ("auto", "none"):
            return choice if has_tools else "none"
        self._differs(
            "tool_config.tool_choice", f"turn the tool choice {choice!r} into 'none'", "it is kept"
        )
        return (
            choice if choice == "required" else {"type": "function", "function": {"name": choice}}
        )

    def _sampling(self, data: Mapping[str, Any]) -> Json:
        self.at = "sampling_params"
        if data.get("sampling_params", {}) is None:
            self._differs(self.at, "crash on null sampling_params", "its defaults apply")
        given = data.get("sampling_params") or {}
        strategy = given.get("strategy") or {"type": "greedy"}
        if strategy["type"] not in ("greedy", "top_p", "top_k"):
            raise RequestError(
                f"The sampling strategy {strategy['type']!r} is unknown. Use greedy, top_p or top_k."
            )
        values = {key: strategy.get(key) for key in ("temperature", "top_p", "top_k")}
        values["temperature"] = 0.0 if strategy["type"] == "greedy" else values["temperature"]
        values |= {"max_tokens": given.get("max_tokens") or None, "stop": given.get("stop")}
        values["repetition_penalty"] = (
            None if given.get("repetition_penalty") == 1 else given.get("repetition_penalty")
        )
        return {key: value for key, value in values.items() if value is not None}

    def _format(self, given: Json | None) -> Json:
        self.at = "response_format"
        if given is None:
            return {}
        if given["type"] == "json_schema":
            return {"guided_json": given["json_schema"]}
        if given["type"] != "grammar":
            raise RequestError(
                f"The response format {given['type']!r} is unknown. Use json_schema or grammar."
            )
        self._differs(
            self.at,
            "leave the grammar as a dict, which engines reject",
            "it becomes `name ::= rule` lines",
        )
        return {
            "guided_grammar": "\n".join(f"{name} ::= {rule}" for name, rule in given["bnf"].items())
        }

    def _logprobs(self, given: Json | None) -> Json:
        self.at = "logprobs"
        if given is None:
            return {}
        self._differs(
            self.at,
            "write logprobs as a number, which is not OpenAI's form",
            "top_logprobs holds it",
        )
        return {"logprobs": True, "top_logprobs": given.get("top_k") or 0}


def _after_blank_line(parts: list[Json], context: list[Json]) -> list[Json]:
    merged: list[Json] = parts[:]
    for part in [{"type": "text", "text": "\n\n"}, *context]:
        joins = merged and merged[-1]["type"] == part["type"] == "text"
        merged.append(
            {"type": "text", "text": merged.pop()["text"] + part["text"]} if joins else part
        )
    return merged


def _call(call: Json) -> Json:
    arguments = call.get("arguments_json") or call.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return {
        "id": call["call_id"],
        "type": "function",
        "function": {"name": call["tool_name"], "arguments": text},
    }


def _data_url(data: str, path: str) -> str:
    from PIL import Image

    try:
        kind = Image.open(io.BytesIO(base64.b64decode(data))).format
    except (OSError, binascii.Error, Image.DecompressionBombError) as error:
        raise RequestError(
            f"{path} holds image data that is no base64 image. Send PNG or JPEG.", path=path
        ) from error
    return f"data:image/{kind};base64,{data}"
