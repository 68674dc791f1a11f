"""What vLLM and llama.cpp do to a request of text and calls before its template gets it.

The tests with real servers check both.
"""

import json

from workbench.core.values import Json
from workbench.templates.adapt import decode_arguments
from workbench.templates.capabilities import probe
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.engine.program import Program
from workbench.templates.portability.vllm_content import detected_form
from workbench.templates.prober import ArgumentForm, Form

VLLM = "vLLM"
LLAMA_CPP = "llama.cpp"


def as_vllm_converts(request: Json, program: Program, form: Form | None = None) -> Json:
    """The request as vLLM hands it over. `form` is its `--chat-template-content-format`."""
    form = form or detected_form(program)
    knows_developer = "'developer'" in program.source or '"developer"' in program.source
    messages = []
    for sent in request["messages"]:
        message = _with_forms(sent, "string" if sent["role"] == "tool" else form, "object")
        if form == "parts" and sent["role"] != "tool" and sent.get("content") is None:
            message["content"] = []
        if message["role"] == "developer" and not knows_developer:
            message["role"] = "system"
        for name in ("reasoning", "reasoning_content"):
            if name in sent:
                message["reasoning"] = message["reasoning_content"] = sent[name]
        messages.append(message)
    return {**request, "messages": messages}


def as_llama_cpp_converts(request: Json, program: Program) -> Json:
    """The request as llama.cpp hands it over. Like us, it probes a template for what it takes."""
    capabilities = probe(program)
    form: Form = "parts" if capabilities.content["user"] == ["parts"] else "string"
    argument_form: ArgumentForm = "string" if capabilities.arguments == ["string"] else "object"
    messages = []
    for sent in request["messages"]:
        message = _with_forms(sent, form, argument_form)
        if message["role"] == "developer" and "<|channel|>" not in program.source:
            message["role"] = "system"
        for name in REASONING_FIELDS:
            if name != "reasoning_content":
                message.pop(name, None)
        messages.append(message)
    if not capabilities.system_role and form == "string" and messages[0]["role"] == "system":
        system, first, *later = messages
        messages = [{**first, "content": f"{system['content']}\n{first['content']}"}, *later]
    converted = {**request, "messages": messages}
    if capabilities.needs_tool_list:  # It leaves `tools` undefined, and so a loop over it is empty.
        converted.setdefault("tools", [])
    return converted


def _with_forms(message: Json, form: Form, argument_form: ArgumentForm) -> Json:
    """A copy of a message, with its content and its calls' arguments in these forms."""
    content = message.get("content") or ""
    if form == "string" and isinstance(content, list):
        content = "\n".join(part["text"] for part in content)
    elif form == "parts" and isinstance(content, str):
        content = [{"type": "text", "text": content}]
    copy = {**message, "content": content}
    if "tool_calls" in message:
        copy["tool_calls"] = [
            _with_arguments(call, argument_form) for call in message["tool_calls"]
        ]
    return copy


def _with_arguments(call: Json, form: ArgumentForm) -> Json:
    arguments = call["function"]["arguments"]
    if form == "object" and isinstance(arguments, str):
        arguments = decode_arguments(arguments)
    elif form == "string" and not isinstance(arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, separators=(",", ":"))
    return {**call, "function": {**call["function"], "arguments": arguments}}
