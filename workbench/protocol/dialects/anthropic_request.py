"""A request to Anthropic's Messages API, converted as vLLM does, but with each loss named.

Whatever is in OpenAI's shape already is kept, since gateways' logs mix the two.
"""

from collections.abc import Iterator

from workbench.core.values import Json
from workbench.protocol.dialects.answers import object_at, objects_at
from workbench.protocol.dialects.converter import (
    SHARED_LOSSES,
    Loss,
    Part,
    RequestConverter,
    SentTurn,
    Text,
    function_call,
    image_part,
    is_chat_media,
    separated,
    text_part,
    tool_name,
)

PREVIOUS_MESSAGE = "thread.previous_message_id"
"""The path of the id of the answer that a request goes on from."""

BILLING_HEADER = "x-anthropic-billing-header"
_CONTENT = "a string or a list of blocks"
_TOOL_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
_TOOL_KEYS = ("type", "name", "description", "input_schema", "strict", "defer_loading")
_READ_FIELDS = frozenset(
    """
    cache_control messages output_config output_format stop_sequences system thinking tool_choice
    tools mcp_servers
    """.split()  # noqa: SIM905
)
_HOSTED_FIELDS = frozenset(
    """
    anthropic_beta anthropic_version betas billing_policy compaction container context_management
    diagnostics fallback_credit_token fallbacks inference_geo metadata resumption
    server_timeout_minutes service_tier speed thread user_profile_id workspace_id
    """.split()  # noqa: SIM905
)
_LOSSES = {
    **SHARED_LOSSES,
    "stored": Loss(
        "warning",
        "{} names an answer whose conversation, system text and tools only the server has, so this "
        "prompt lacks them. Send them all, as Anthropic's tool runner does with thread=False, or "
        "record the whole run through the proxy.",
    ),
    "cache_control": Loss(
        "info",
        "Cache breakpoints ({}) leave no mark in the prompt. "
        "The prefix caches of vLLM and llama.cpp need none.",
    ),
    "billing header": Loss(
        "info",
        "{} is Claude Code's billing header, which changes between requests. It is left out, as "
        "vLLM leaves it out. A server that keeps it as it is loses its prefix cache there.",
    ),
    "is_error": Loss(
        "info",
        "{} marks a result as a failure, and OpenAI's form has no such flag, so the model sees "
        "only the result's text. Say in that text that the call failed.",
    ),
    "redacted thinking": Loss(
        "info", "The reasoning in {} is encrypted, so it is not in the prompt."
    ),
    "thinking": Loss(
        "info",
        "{} asks for reasoning, but sets nothing that a template reads, so the template's default "
        "holds, with no budget. To switch it on, set chat_template_kwargs.enable_thinking.",
    ),
    "file": Loss(
        "warning",
        "The file in {} is not in the prompt: only text, and images given as data or by URL, can "
        "be converted. Send its text, or its pages as images.",
    ),
    "built-in tool": Loss(
        "warning",
        "The model is never told about {}: only Anthropic has the schema of such a tool. "
        "Declare it with a name and an input_schema of your own.",
    ),
    "server tool": Loss(
        "warning",
        "The work of a tool that Anthropic's servers ran, in {}, is not in the prompt. "
        "Send what the model needs of it as text.",
    ),
    "unknown block": Loss(
        "warning",
        "The block at {} is of a type that OpenAI's form has no place for there, so it is not in "
        "the prompt. Send what the model needs of it as text.",
    ),
}


class AnthropicConverter(RequestConverter):
    """One conversion of a body for `/v1/messages`, or for its `count_tokens`."""

    name = "anthropic"
    losses = _LOSSES

    def read(self, body: Json) -> Json:
        for tool, path in self.objects(body.get("tools") or (), "tools", "a list of tools"):
            self._add_tool(tool, path)
        if self.group(body, "thread").get("type") == "continue":
            self.lose("stored", self.text(body["thread"], "previous_message_id", "thread").path)
        if body.get("mcp_servers"):
            self.lose("built-in tool", "mcp_servers")
        if body.get("system"):
            self._add_system(body["system"], "system", "system")
        for message, path in self.objects(body.get("messages"), "messages", "a list of messages"):
            self._add_message(message, path)
        if body.get("cache_control"):
            self.lose("cache_control", "cache_control")
        edits = objects_at(object_at(body, "context_management"), "edits")
        if any(edit.get("keep") not in ("all", {"type": "all"}) for edit in edits):
            self.lose("context editing", "context_management")
        if body.get("compaction"):
            self.lose("context editing", "compaction")
        settings = self.other_fields(body, _READ_FIELDS, _HOSTED_FIELDS)
        self.move(settings, "stop", body.get("stop_sequences"), "stop_sequences")
        self._read_tool_choice(body, settings)
        self._read_output_config(body, settings)
        self._read_thinking(body, settings)
        self._read_prefill(settings)
        return settings

    # Messages

    def _blocks(self, content: object, path: str) -> Iterator[tuple[str, Json, str]]:
        """Each block's type, the block and its path."""
        for block, block_path in self.objects(content, path, _CONTENT):
            if block.get("cache_control"):
                self.lose("cache_control", f"{block_path}.cache_control")
            yield self.text(block, "type", block_path).text, block, block_path

    def _block_text(self, block: Json, path: str) -> Text:
        if block.get("citations"):
            self.left_out.append(f"{path}.citations")
        return self.text(block, "text", path)

    def _add_system(self, content: object, path: str, content_path: str) -> None:
        """Add a system message, whose blocks are joined with nothing between them."""
        turn = SentTurn("system", path, role_path="" if path == "system" else f"{path}.role")
        for text in self._system_texts(content, content_path):
            # The top-level string is spared: the real system text would go with the header.
            if text.text.startswith(BILLING_HEADER) and text.path != "system":
                self.lose("billing header", text.path)
            elif text.text:
                turn.content.append(text)
        if turn.content:
            self.turns.append(turn)

    def _system_texts(self, content: object, path: str) -> Iterator[Text]:
        if isinstance(content, str):
            yield Text(content, path)
            return
        for kind, block, block_path in self._blocks(content, path):
            if kind == "text":
                yield self._block_text(block, block_path)
            elif kind in ("tool_addition", "tool_removal"):
                self._change_tools(kind, self.group(block, "tool", block_path), block_path)
            else:
                self.lose("unknown block", block_path)

    def _add_message(self, message: Json, path: str) -> None:
        role = self.text(message, "role", path).text
        content = message.get("content")
        if role == "system":
            self._add_system(content, path, f"{path}.content")
            return
        turn = SentTurn(role, path, role_path=f"{path}.role")
        for key, value in message.items():
            if key not in ("role", "content") and value is not None:
                turn.others[key] = value
        if isinstance(content, str):
            turn.content.append(Text(content, f"{path}.content"))
        elif content is not None or not turn.others:
            for kind, block, block_path in self._blocks(content, f"{path}.content"):
                self._add_block(turn, kind, block, block_path)
        if role != "user" or turn.content or turn.parts:  # Or else it held only results.
            self.turns.append(turn)

    def _add_block(self, turn: SentTurn, kind: str, block: Json, path: str) -> None:
        if kind == "tool_use":
            arguments = self.as_json(block.get("input") or {}, f"{path}.input")
            name = self.text(block, "name", path)
            turn.calls.append(function_call(self.text(block, "id", path), name, arguments, path))
        elif kind == "tool_result":
            self._add_result(turn, block, path)
        elif kind == "thinking":
            turn.reasoning.append(self.text(block, "thinking", path))
            self.leave_out_others(block, path, ("type", "thinking", "cache_control"))
        elif kind == "redacted_thinking":
            self.lose("redacted thinking", path)
        else:
            parts = self._parts(kind, block, path)
            turn.parts += [part for part in parts if part.value.get("text") != ""]

    def _parts(self, kind: str, block: Json, path: str) -> Iterator[Part]:
        """The text and the images of one block."""
        if kind == "text":
            yield text_part(self._block_text(block, path), path)
        elif kind == "image" and block.get("source") is not None:
            yield from self._image(self.group(block, "source", path), path)
        elif kind in ("document", "search_result"):
            theirs = f"refuse a {kind} block, or drop one that is in a result"
            self.differs(path, theirs, "its text is kept")
            yield from self._document(block, path)
        elif is_chat_media(block):
            yield Part(block, path, {})
        elif kind.endswith(("_tool_use", "_tool_result")):
            self.lose("server tool", path)
        else:
            self.lose("unknown block", path)

    def _image(self, source: Json, path: str) -> Iterator[Part]:
        if source.get("type") == "file":
            self.lose("file", path)
        elif source.get("type") == "url":
            yield image_part(self.text(source, "url", f"{path}.source"), path)
        else:
            data = self.text(source, "data", f"{path}.source")
            media_type = source.get("media_type") or "image/jpeg"
            yield image_part(Text(f"data:{media_type};base64,{data.text}", data.path), path)

    def _document(self, block: Json, path: str) -> Iterator[Part]:
        """A document or a search result: its title and its context, and then what it holds."""
        for key in ("title", "context"):
            if block.get(key):
                yield text_part(self.text(block, key, path), f"{path}.{key}")
        owner = block
        owner_path = path
        if block["type"] == "document":
            owner = self.group(block, "source", path)
            owner_path = f"{path}.source"
        elif block.get("source"):
            yield text_part(self.text(block, "source", path), f"{path}.source")
        if owner.get("type") == "text":
            yield text_part(self.text(owner, "data", owner_path), path)
        elif owner.get("content") is None:
            self.lose("file", path)
        elif isinstance(owner["content"], str):
            yield text_part(self.text(owner, "content", owner_path), path)
        else:
            for inner in self._blocks(owner["content"], f"{owner_path}.content"):
                yield from self._parts(*inner)

    def _add_result(self, turn: SentTurn, block: Json, path: str) -> None:
        """Add a tool's message. Its images follow in a user's, where every template takes them."""
        if turn.role != "user":
            theirs = "write a result outside a user's message as text, after 'Tool result:'"
            self.differs(path, theirs, "it is a tool's message")
        if block.get("is_error"):
            self.lose("is_error", f"{path}.is_error")
        result = SentTurn("tool", path, call_id=self.text(block, "tool_use_id", path))
        self.turns.append(result)
        content = block.get("content") or ""
        content_path = f"{path}.content"
        if isinstance(content, str):
            result.content.append(Text(content, content_path))
            return
        parts: list[Part] = []
        for kind, inner, inner_path in self._blocks(content, content_path):
            if kind == "tool_reference":
                result.parts.append(self._tool_reference(inner, inner_path))
            else:
                parts += self._parts(kind, inner, inner_path)
        text_parts = [part for part in parts if part.value["type"] == "text"]
        if result.parts:
            result.parts += text_parts
        else:
            texts = [Text(part.value["text"], part.moved["text"]) for part in text_parts]
            result.content = separated(texts, Text("\n", content_path)) or [Text("", content_path)]
        media = [part for part in parts if part.value["type"] != "text"]
        if media:
            self.turns.append(SentTurn("user", path, parts=media))

    def _tool_reference(self, block: Json, path: str) -> Part:
        """A tool that a search has found. A template that knows no such part writes its name."""
        name = self.text(block, "tool_name" if block.get("tool_name") else "name", path)
        value = {"type": "tool_reference", "name": name.text, "text": name.text}
        return Part(value, path, {"name": name.path, "text": name.path})

    # Tools

    def _add_tool(self, tool: Json, path: str) -> None:
        if tool.get("cache_control"):
            self.lose("cache_control", f"{path}.cache_control")
        if tool.get("function") is not None or tool.get("parameters") is not None:
            self.tools.append(Part(tool, path, {}))
            return
        if tool.get("type") not in (None, "custom"):
            self.lose("built-in tool", path)
            return
        schema = self.group(tool, "input_schema", path)
        if schema.get("type") is None:
            schema = {**schema, "type": "object"}
        function = {
            "name": self.text(tool, "name", path).text,
            "description": tool.get("description"),
            "parameters": schema,
            "strict": tool.get("strict"),
            "defer_loading": tool.get("defer_loading"),
        }
        self.leave_out_others(tool, path, (*_TOOL_KEYS, "cache_control", "input_examples"))
        if tool.get("input_examples"):
            self.lose("tool notes", f"{path}.input_examples")
        moved = {"parameters": f"{path}.input_schema"}
        self.tools.append(self.function_tool(function, path, moved))

    def _change_tools(self, kind: str, change: Json, path: str) -> None:
        """Apply a change in mid-conversation. A template has one list: that of the last turn."""
        definition = self.group(change, "definition", f"{path}.tool")
        name = (definition or change).get("name")
        names = list(map(tool_name, self.tools))
        if definition:
            self._add_tool(definition, f"{path}.tool.definition")
            if name in names and len(self.tools) > len(names):
                self.tools[names.index(name)] = self.tools.pop()
        elif name is None or name not in names:
            self.left_out.append(path)
        elif kind == "tool_removal":
            del self.tools[names.index(name)]
        else:
            tool = self.tools[names.index(name)]
            function = {k: v for k, v in tool.value["function"].items() if k != "defer_loading"}
            self.tools[names.index(name)] = tool._replace(value=tool.value | {"function": function})

    def _read_tool_choice(self, body: Json, settings: Json) -> None:
        choice = body.get("tool_choice")
        if not isinstance(choice, dict) or choice.get("function") is not None:
            self.move(settings, "tool_choice", choice, "tool_choice")
            return
        kind = self.text(choice, "type", "tool_choice").text
        if kind == "tool":
            name = self.text(choice, "name", "tool_choice")
            self.choose_tool(settings, {"type": "function", "function": {"name": name.text}})
        elif kind in _TOOL_CHOICES:
            self.choose_tool(settings, _TOOL_CHOICES[kind])
        else:
            raise self.invalid("tool_choice.type", kind, "auto, any, tool or none")
        if choice.get("disable_parallel_tool_use"):
            path = "tool_choice.disable_parallel_tool_use"
            self.move(settings, "parallel_tool_calls", False, path)

    # Settings

    def _read_output_config(self, body: Json, settings: Json) -> None:
        config = self.group(body, "output_config")
        self.leave_out_others(config, "output_config", ("effort", "format"))
        self.move(settings, "reasoning_effort", config.get("effort"), "output_config.effort")
        path = "output_config.format"
        form = self.group(config, "format", "output_config")
        if not form:
            path = "output_format"  # Its name while it was in beta.
            form = self.group(body, path)
        if form:
            schema = {"name": "json_schema", "schema": form.get("schema")}
            response_format = {"type": "json_schema", "json_schema": schema}
            self.move(settings, "response_format", response_format, path)
            self.paths["response_format.json_schema"] = path

    def _read_thinking(self, body: Json, settings: Json) -> None:
        thinking = self.group(body, "thinking")
        if thinking.get("type") in ("disabled", "between_tools"):
            self.move(settings, "reasoning_effort", "none", "thinking")
        elif thinking and "reasoning_effort" not in settings:
            self.lose("thinking", "thinking")
        else:
            self.leave_out_others(thinking, "thinking", ("type",))

    def _read_prefill(self, settings: Json) -> None:
        """In this protocol, the model goes on with a final message of the assistant's."""
        if "add_generation_prompt" in settings or "continue_final_message" in settings:
            return
        if not self.turns or self.turns[-1].role != "assistant":
            return
        last = self.turns[-1]
        has_text = any(piece.text for piece in last.content) or bool(last.parts)
        if has_text and not last.calls and "tool_calls" not in last.others:
            self.move(settings, "continue_final_message", True, last.path)
            theirs = "end the assistant's final message, and open a new one"
            self.differs(last.path, theirs, "it is continued, as Anthropic and llama.cpp do")
