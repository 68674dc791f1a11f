"""A Llama Stack 0.2 request, converted as its vLLM provider does, but without the losses.

Whatever is in OpenAI's shape already, and any key of a message that we don't know, is kept.
"""

import base64
import io
import json
from collections.abc import Collection
from itertools import groupby
from typing import Any, NamedTuple

from workbench.core import limits
from workbench.core.errors import RequestError
from workbench.core.finding import Finding, merge_findings
from workbench.core.text import escape_half_characters
from workbench.core.values import Json, private_copy
from workbench.protocol.dialects.conversion import Conversion, Pieces, joined_path
from workbench.protocol.messages import SCHEMA_TYPES

SAMPLING_KEYS = frozenset({"strategy", "max_tokens", "stop", "repetition_penalty"})
TOOL_CONFIG_KEYS = frozenset({"tool_choice", "tool_prompt_format", "system_message_behavior"})

_BUILT_IN_TOOLS = ("brave_search", "wolfram_alpha", "photogen", "code_interpreter")
_STRATEGY_KEYS = ("temperature", "top_p", "top_k")
_MESSAGE_KEYS = ("role", "content", "context", "tool_calls", "call_id", "stop_reason")
_CALL_KEYS = ("call_id", "tool_name", "arguments", "arguments_json")
_TOOL_KEYS = ("tool_name", "description", "parameters")
_PARAMETER_KEYS = ("param_type", "description", "required", "default")
_REQUEST_KEYS = (
    "model",
    "model_id",
    "messages",
    "tools",
    "tool_config",
    "tool_choice",
    "tool_prompt_format",
    "sampling_params",
    "response_format",
    "logprobs",
    "stream",
)


def is_own_tool(tool: Json) -> bool:
    """Whether a tool, or a call of one, is named in Llama Stack's way and not in OpenAI's."""
    return tool.get("tool_name") is not None and not _has_openai_name(tool)


def _has_openai_name(tool: Json) -> bool:
    return tool.get("function") is not None or tool.get("name") is not None


def is_own_image(part: Json) -> bool:
    """Whether a part is Llama Stack's image. transformers' holds the picture or a URL directly."""
    image = part.get("image")
    if part.get("type") != "image" or not isinstance(image, dict):
        return False
    return isinstance(image.get("url"), dict) or isinstance(image.get("data"), str)


def convert(body: Json, protocol: str) -> Conversion:
    """The request's OpenAI form, with the way back from each of its paths."""
    try:
        original = private_copy(body)
        scratch = private_copy(body)  # The converted request keeps parts of this one.
    except RecursionError as error:
        message = f"The request is nested past the limit of {limits.JSON_DEPTH} levels. Flatten it."
        raise RequestError(message) from error
    converter = _Converter()
    try:
        converted = converter.request(scratch)
    except KeyError as error:
        raise _malformed(converter.place, f"has no {error}") from error
    except (TypeError, AttributeError, ValueError) as error:
        raise _malformed(converter.place, "has a value of the wrong type") from error
    return Conversion(
        original,
        converted,
        merge_findings(converter.findings),
        protocol=protocol,
        paths=converter.paths,
        joins=converter.joins,
        left_out=converter.left_out,
    )


def convert_call(call: Json) -> Json:
    """A call in OpenAI's form, whose arguments are JSON text."""
    arguments = call.get("arguments_json") or call.get("arguments") or {}
    if not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": call.get("tool_name"), "arguments": arguments}
    return {"id": call.get("call_id"), "type": "function", "function": function}


def _malformed(path: str, problem: str) -> RequestError:
    path = escape_half_characters(path)
    return RequestError(
        f"This was read as a Llama Stack request, but {path or 'it'} {problem}. "
        'Correct the request, or give protocol="openai_chat".',
        path=path or None,
    )


class _Part(NamedTuple):
    """A converted part of a message's content, and where it was sent."""

    value: Json
    path: str
    text_pieces: Pieces
    """Where its text was sent. Empty for other kinds of part."""
    moved: dict[str, str]
    """The paths inside it that have another name than they were sent with, and their sent paths."""


class _Converter:
    """One request's conversion. Each method returns the OpenAI form of the field it is named for.

    On the way it notes where each path came from, what is left out, and where we differ from
    Llama Stack's own converter.
    """

    def __init__(self) -> None:
        self.findings: list[Finding] = []
        self.paths: dict[str, str] = {}
        self.joins: dict[str, Pieces] = {}
        self.left_out: list[str] = []
        self.place = ""
        """The path that is being converted, for errors."""

    def request(self, body: Json) -> Json:
        result = self._model(body)
        result["messages"] = [
            self._message(message, f"messages[{index}]")
            for index, message in enumerate(body["messages"])
        ]
        self.place = "tools"
        result["tools"] = [
            self._tool(tool, f"tools[{index}]")
            for index, tool in enumerate(body.get("tools") or ())
        ]
        result["tool_choice"] = self._tool_choice(body)
        result["stream"] = bool(body.get("stream"))
        result |= self._sampling(body)
        result |= self._response_format(body.get("response_format"))
        result |= self._logprobs(body.get("logprobs"))
        for key, value in body.items():
            if key not in _REQUEST_KEYS:
                result[key] = value
                self.paths.pop(key, None)
        return result

    def _differs(self, path: str, theirs: str, ours: str) -> None:
        """Note a difference from Llama Stack's converter. Each kind is reported once."""
        message = f"Llama Stack 0.2 would {theirs}. Here {ours}."
        self.findings.append(
            Finding("llama-stack-difference", "info", message, "request", path=path, subject=theirs)
        )

    def _leave_out_others(self, given: Json, path: str, known: Collection[str]) -> None:
        for key, value in given.items():
            if key not in known and value is not None:
                self.left_out.append(f"{path}.{key}")

    def _model(self, body: Json) -> Json:
        if body.get("model") and body.get("model_id"):
            self.left_out.append("model_id")
        for key in ("model", "model_id"):
            if body.get(key):
                self.paths["model"] = key
                return {"model": body[key]}
        return {}

    def _message(self, message: Json, path: str) -> Json:
        self.place = path
        result = {"role": message["role"], "content": self._content(message, path)}
        if message.get("tool_calls"):
            result["tool_calls"] = [
                self._call(call, f"{path}.tool_calls[{index}]")
                for index, call in enumerate(message["tool_calls"])
            ]
        for key, value in message.items():
            if key not in _MESSAGE_KEYS:
                result[key] = value
        if message.get("call_id") and result.get("tool_call_id"):
            self.left_out.append(f"{path}.call_id")
        elif message.get("call_id"):
            result["tool_call_id"] = message["call_id"]
            self.paths[f"{path}.tool_call_id"] = f"{path}.call_id"
            self._differs(
                f"{path}.call_id", "drop a tool response's call_id", "it is kept as tool_call_id"
            )
        if message.get("stop_reason") is not None:
            self.left_out.append(f"{path}.stop_reason")
        return result

    def _content(self, message: Json, path: str) -> object:
        """The message's content as a list of parts, with its context after a blank line."""
        content = message.get("content")
        context = message.get("context")
        if message["role"] == "tool" and context is None and not _is_content(content):
            return content  # transformers lets a tool's result be any JSON.
        content = content or ""
        parts = _parts(content, f"{path}.content")
        both_are_text = isinstance(content, str) and isinstance(context, str)
        if context and not both_are_text:
            self._differs(
                f"{path}.context", "crash on context beside list content", "it follows a blank line"
            )
        if context or both_are_text:
            blank_line = _text_part("\n\n", path, path)
            _extend_joining_text(parts, [blank_line, *_parts(context, f"{path}.context")])
        for index, part in enumerate(parts):
            self._note_part(part, f"{path}.content[{index}]")
        return [part.value for part in parts]

    def _note_part(self, part: _Part, path: str) -> None:
        self.paths[path] = part.path
        if part.text_pieces:
            self.paths[f"{path}.text"] = joined_path(part.text_pieces)
        if len(part.text_pieces) > 1:
            self.joins[f"{path}.text"] = part.text_pieces
        for inner_path, sent_path in part.moved.items():
            self.paths[f"{path}.{inner_path}"] = sent_path

    def _call(self, call: Json, path: str) -> Json:
        self.place = path
        if _has_openai_name(call):
            return call
        for key in ("call_id", "tool_name"):
            if key not in call:
                raise KeyError(key)
        arguments_key = "arguments_json" if call.get("arguments_json") else "arguments"
        self.paths[f"{path}.id"] = f"{path}.call_id"
        self.paths[f"{path}.function"] = path
        self.paths[f"{path}.function.name"] = f"{path}.tool_name"
        self.paths[f"{path}.function.arguments"] = f"{path}.{arguments_key}"
        self._leave_out_others(call, path, _CALL_KEYS)
        return convert_call(call)

    def _tool(self, tool: Json, path: str) -> Json:
        self.place = path
        if _has_openai_name(tool):
            return tool
        name = tool["tool_name"]
        if name in _BUILT_IN_TOOLS:
            raise RequestError(
                f"{path} is Llama Stack's built-in tool {name}, which has no OpenAI form. "
                "Declare it as a function under another name.",
                path=path,
            )
        self.paths[f"{path}.function"] = path
        self.paths[f"{path}.function.name"] = f"{path}.tool_name"
        self._leave_out_others(tool, path, _TOOL_KEYS)
        function = {
            "name": name,
            "description": tool.get("description"),
            "parameters": self._parameters(tool.get("parameters"), path),
        }
        return {"type": "function", "function": function}

    def _parameters(self, parameters: Json | None, tool_path: str) -> Json | None:
        if parameters is None:
            return None
        sent = f"{tool_path}.parameters"
        schema = f"{tool_path}.function.parameters"
        for keyword in ("type", "properties", "required"):
            self.paths[f"{schema}.{keyword}"] = sent
        properties = {}
        required: list[str] = []
        for name, parameter in parameters.items():
            self.place = f"{sent}.{name}"
            properties[name] = self._parameter(parameter, f"{sent}.{name}")
            for keyword in ("type", "items"):
                self.paths[f"{schema}.properties.{name}.{keyword}"] = f"{sent}.{name}.param_type"
            if parameter.get("required", True):
                self.paths[f"{schema}.required[{len(required)}]"] = f"{sent}.{name}"
                required.append(name)
        return {"type": "object", "properties": properties, "required": required}

    def _parameter(self, parameter: Json, path: str) -> Json:
        written_type = parameter["param_type"]
        outer, _, inner = written_type.lower().removesuffix("]").partition("[")
        schema: Json = {"type": SCHEMA_TYPES.get(outer, outer)}
        if schema["type"] == "array" and inner:
            schema["items"] = {"type": SCHEMA_TYPES.get(inner, inner)}
        if schema["type"] != written_type:
            theirs = "pass on Python's type names, which are not JSON Schema"
            self._differs(path, theirs, "they are translated")
        if parameter.get("description") is not None:
            schema["description"] = parameter["description"]
        if parameter.get("default") is not None:
            self._differs(path, "drop a parameter's default", "it is kept")
            schema["default"] = parameter["default"]
        self._leave_out_others(parameter, path, _PARAMETER_KEYS)
        return schema

    def _tool_choice(self, body: Json) -> object:
        self.place = "tool_config"
        config = body.get("tool_config") or {}
        self._leave_out_prompt_settings(body, config)
        if config:
            choice = config.get("tool_choice")
            path = "tool_config.tool_choice"
        else:
            choice = body.get("tool_choice")
            path = "tool_choice"
        self.paths["tool_choice"] = path
        if not body.get("tools"):
            return "none"
        if not choice:
            return "auto"
        if choice in ("auto", "none") or isinstance(choice, dict):
            return choice
        self._differs(path, f"turn the tool choice {choice!r} into 'none'", "it is kept")
        if choice == "required":
            return choice
        return {"type": "function", "function": {"name": choice}}

    def _leave_out_prompt_settings(self, body: Json, config: Json) -> None:
        """Note the settings for Llama Stack's own prompt, which a chat template replaces."""
        harmless = ["tool_choice"]
        if config.get("system_message_behavior") == "append":  # The default.
            harmless.append("system_message_behavior")
        self._leave_out_others(config, "tool_config", harmless)
        if body.get("tool_prompt_format") is not None:
            self.left_out.append("tool_prompt_format")
        if config and body.get("tool_choice") is not None:
            self.left_out.append("tool_choice")

    def _sampling(self, body: Json) -> Json:
        self.place = "sampling_params"
        if body.get("sampling_params", {}) is None:
            self._differs(self.place, "crash on null sampling_params", "its defaults apply")
        given = body.get("sampling_params") or {}
        self._leave_out_others(given, "sampling_params", SAMPLING_KEYS)
        result = self._strategy(given.get("strategy") or {"type": "greedy"})
        if given.get("max_tokens"):  # 0 means that it is not set.
            result["max_tokens"] = given["max_tokens"]
        if given.get("stop") is not None:
            result["stop"] = given["stop"]
        if given.get("repetition_penalty") not in (None, 1):
            result["repetition_penalty"] = given["repetition_penalty"]
        for key in result:
            self.paths.setdefault(key, f"sampling_params.{key}")
        return result

    def _strategy(self, strategy: Json) -> Json:
        self.place = "sampling_params.strategy"
        if strategy["type"] not in ("greedy", "top_p", "top_k"):
            raise RequestError(
                f"The sampling strategy {strategy['type']!r} is unknown. "
                "Use greedy, top_p or top_k.",
                path=f"{self.place}.type",
            )
        if strategy["type"] == "greedy":
            strategy = {**strategy, "temperature": 0.0}
        result = {key: strategy[key] for key in _STRATEGY_KEYS if strategy.get(key) is not None}
        for key in result:
            self.paths[key] = f"{self.place}.{key}"
        self._leave_out_others(strategy, self.place, ("type", *_STRATEGY_KEYS))
        return result

    def _response_format(self, given: Json | None) -> Json:
        self.place = "response_format"
        if given is None:
            return {}
        if _is_openai_format(given):
            return {"response_format": given}
        if given["type"] == "json_schema":
            self.paths["guided_json"] = "response_format.json_schema"
            return {"guided_json": given["json_schema"]}
        if given["type"] != "grammar":
            raise RequestError(
                f"The response format {given['type']!r} is unknown. Use json_schema or grammar.",
                path="response_format.type",
            )
        theirs = "leave the grammar as a dict, which engines reject"
        self._differs(self.place, theirs, "it becomes `name ::= rule` lines")
        self.paths["guided_grammar"] = "response_format.bnf"
        rules = [f"{name} ::= {rule}" for name, rule in given["bnf"].items()]
        return {"guided_grammar": "\n".join(rules)}

    def _logprobs(self, given: Json | bool | None) -> Json:
        self.place = "logprobs"
        if given is None:
            return {}
        if isinstance(given, bool):
            return {"logprobs": given}
        theirs = "write logprobs as a number, which is not OpenAI's form"
        self._differs(self.place, theirs, "top_logprobs holds it")
        self.paths["top_logprobs"] = "logprobs.top_k"
        return {"logprobs": True, "top_logprobs": given.get("top_k") or 0}


def _is_openai_format(response_format: Json) -> bool:
    """Whether a response format wraps its schema as OpenAI's do. Llama Stack's is the schema."""
    wrapper = response_format.get("json_schema")
    if not isinstance(wrapper, dict):
        return False
    return isinstance(wrapper.get("schema"), dict)


def _is_content(value: object) -> bool:
    """Whether a value is text, a part, or a list of those."""
    if isinstance(value, list):
        return all(isinstance(item, str) or _is_part(item) for item in value)
    return value is None or isinstance(value, str) or _is_part(value)


def _is_part(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") in ("text", "image", "image_url")


def _parts(content: object, path: str) -> list[_Part]:
    if not isinstance(content, list):
        return [_part(content, path)]
    return [_part(item, f"{path}[{index}]") for index, item in enumerate(content)]


def _part(item: Any, path: str) -> _Part:
    if isinstance(item, str):
        return _text_part(item, path, path)
    if item["type"] == "text":
        if not isinstance(item["text"], str):
            raise _malformed(f"{path}.text", "is not a string")
        return _text_part(item["text"], path, f"{path}.text", item)
    if item["type"] == "image" and isinstance(item.get("image"), dict):
        return _image_part(item["image"], path)
    return _Part(item, path, [], {})


def _text_part(text: str, path: str, text_path: str, given: Json | None = None) -> _Part:
    value = {"type": "text", "text": text, **(given or {})}
    return _Part(value, path, [(len(text), text_path)], {})


def _image_part(image: Json, path: str) -> _Part:
    url = image.get("url")
    url_path = f"{path}.image.url.uri"
    if not url:
        url_path = f"{path}.image.data"
        url = _data_url(image["data"], url_path)
    elif not isinstance(url, str):
        url = url["uri"]
    moved = {"image_url": f"{path}.image", "image_url.url": url_path}
    return _Part({"type": "image_url", "image_url": {"url": url}}, path, [], moved)


def _extend_joining_text(parts: list[_Part], more: list[_Part]) -> None:
    """Add parts to a list. Text that follows text becomes one part with it."""
    if parts:
        more = [parts.pop(), *more]
    for is_text, run in groupby(more, key=lambda part: bool(part.text_pieces)):
        neighbours = list(run)
        if is_text and len(neighbours) > 1:
            parts.append(_joined(neighbours))
        else:
            parts += neighbours


def _joined(texts: list[_Part]) -> _Part:
    """Text parts as one. Where they share another key, the first one's value is kept."""
    value: Json = {}
    pieces: Pieces = []
    for part in reversed(texts):
        value |= part.value
    for part in texts:
        pieces += part.text_pieces
    value["text"] = "".join(part.value["text"] for part in texts)
    return _Part(value, joined_path(pieces), pieces, {})


def _data_url(data: str, path: str) -> str:
    """A data URL for base64 image data, whose type is read from the image itself."""
    from PIL import Image

    try:
        kind = Image.open(io.BytesIO(base64.b64decode(data))).format
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        message = f"{path} holds image data that is no base64 image. Send PNG or JPEG."
        raise RequestError(message, path=path) from error
    return f"data:image/{kind};base64,{data}"
