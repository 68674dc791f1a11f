"""A request to OpenAI's Responses API, converted as vLLM does, but with each loss named."""

import json
from collections.abc import Iterator

from workbench.core.values import Json, private_copy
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
)

CUSTOM_INPUT_KEY = "input"
"""A custom tool takes free text. The model sees it as a function with this one argument."""
BUILT_IN_CALLS = {
    "tool_search_call": "arguments",
    "local_shell_call": "action",
    "shell_call": "action",
    "apply_patch_call": "operation",
    "computer_call": "action",
}
"""The calls of built-in tools that the client runs, and the key that holds their arguments."""

# These two are in vLLM's words, since they are a part of the prompt that it would make.
_CUSTOM_PARAMETERS = {
    "type": "object",
    "properties": {
        CUSTOM_INPUT_KEY: {
            "type": "string",
            "description": "The freeform text payload for this tool.",
        }
    },
    "required": [CUSTOM_INPUT_KEY],
    "additionalProperties": False,
}
_TOOL_SEARCH = {
    "name": "tool_search",
    "description": "Search for tools that are not loaded yet and load the matching ones.",
    "parameters": {
        "type": "object",
        "properties": {
            "query": {"type": "string", "description": "What to search the available tools for."}
        },
        "required": ["query"],
    },
}
_FUNCTION_KEYS = ("name", "description", "parameters", "strict", "defer_loading")
_RESULTS = ("function_call_output", "custom_tool_call_output")
_BUILT_IN_RESULTS = tuple(f"{kind}_output" for kind in BUILT_IN_CALLS)
_TEXT_PARTS = ("input_text", "output_text", "text", "reasoning_text", "summary_text")
_SYSTEM_ROLES = ("system", "developer")
_STORED_FIELDS = ("previous_response_id", "conversation", "prompt")
_READ_FIELDS = frozenset(
    """
    include input instructions max_output_tokens reasoning text tool_choice tools top_logprobs
    """.split()  # noqa: SIM905
).union(_STORED_FIELDS)
_HOSTED_FIELDS = frozenset(
    """
    access_programs background background_options client_metadata context_management max_tool_calls
    messages metadata moderation prompt_cache_key prompt_cache_options prompt_cache_retention
    safety_identifier service_tier storage_routing store stream_options truncation user
    """.split()  # noqa: SIM905
)
REQUEST_FIELDS = _READ_FIELDS | _HOSTED_FIELDS
"""The fields that chat completions lack or spell otherwise."""

_LOSSES = {
    **SHARED_LOSSES,
    "stored": Loss(
        "warning",
        "{} names what only the server has stored, so this prompt lacks that, and the server's is "
        "longer. Put the items that it stands for in `input`. The proxy finds a previous "
        "response by itself, if it has recorded that.",
    ),
    "encrypted reasoning": Loss(
        "info",
        "The reasoning in {} is encrypted, so the prompt has at most its summary. "
        "vLLM refuses such an item.",
    ),
    "file": Loss(
        "warning",
        "The file in {} is not in the prompt: only text, and images given by URL or as a data "
        "URL, can be converted. Send its text, or its pages as images.",
    ),
    "built-in tool": Loss(
        "warning",
        "The model is never told about {}: only OpenAI has the schema of such a tool. "
        "Declare it as a function of your own.",
    ),
    "grammar": Loss(
        "warning",
        "The grammar in {} neither reaches the prompt nor binds the answer. vLLM refuses such a "
        "tool. Describe the syntax in the tool's description.",
    ),
    "server tool": Loss(
        "warning",
        "The work of a tool that OpenAI's servers ran, in {}, is not in the prompt. "
        "Send what the model needs of it as text.",
    ),
    "unknown item": Loss(
        "warning",
        "{} is of a type that chat messages have no place for, so it is not in the prompt. "
        "Send what the model needs of it as text.",
    ),
}


def flat_name(namespace: object, name: str) -> str:
    """The name by which the model knows a function, which may be in a namespace."""
    return f"{namespace}__{name}" if namespace else name


def is_reference(item: object) -> bool:
    """Whether an item of `input` only names one that the server has stored."""
    if not isinstance(item, dict):
        return False
    if item.get("type") is None:
        return item.get("role") is None and item.get("id") is not None
    return bool(item["type"] == "item_reference")


def _is_json(arguments: str) -> bool:
    """Whether a call's arguments can be decoded. None at all count as an empty object."""
    try:
        json.loads(arguments.strip() or "{}")
    except (ValueError, RecursionError):
        return False
    return True


class ResponsesConverter(RequestConverter):
    """One conversion of a body for `/v1/responses`."""

    name = "responses"
    losses = _LOSSES
    turns_key = "input"

    def read(self, body: Json) -> Json:
        self.tools += self._tools(body.get("tools") or (), "tools")
        stored = [key for key in _STORED_FIELDS if body.get(key)]
        for key in stored:
            self.lose("stored", key)
        self._add_instructions(body.get("instructions"))
        items = body.get("input")
        if isinstance(items, str):
            self.turns.append(SentTurn("user", "input", [Text(items, "input")]))
        elif items is not None or not stored:
            for item, path in self.objects(items, "input", "a string or a list of items"):
                self._add_item(item, path)
        if stored and not self.turns:
            self.turns.append(SentTurn("user", stored[0], [Text("", stored[0])]))
        if body.get("context_management"):
            self.lose("context editing", "context_management")
        if body.get("truncation") == "auto":
            self.lose("context editing", "truncation")
        settings = self.other_fields(body, _READ_FIELDS, _HOSTED_FIELDS)
        self.move(settings, "max_tokens", body.get("max_output_tokens"), "max_output_tokens")
        self._read_tool_choice(body.get("tool_choice"), settings)
        self._read_text_config(self.group(body, "text"), settings)
        self._read_logprobs(body, settings)
        reasoning = self.group(body, "reasoning")
        self.move(settings, "reasoning_effort", reasoning.get("effort"), "reasoning.effort")
        self.leave_out_others(reasoning, "reasoning", ("effort",))
        self._read_unfinished(items, settings)
        return settings

    # Items

    def _add_instructions(self, instructions: object) -> None:
        if not instructions:
            return
        if not isinstance(instructions, str):
            raise self.malformed("instructions", instructions, "a string")
        self.turns.append(SentTurn("system", "instructions", [Text(instructions, "instructions")]))

    def _add_item(self, item: Json, path: str) -> None:
        kind = "message"
        if item.get("type") is not None:
            kind = self.text(item, "type", path).text
        if is_reference(item) or kind == "compaction":
            self.lose("stored", path)
        elif kind == "message":
            self._add_message(item, path)
        elif kind == "reasoning":
            self._add_reasoning(item, path)
        elif kind in ("function_call", "custom_tool_call", *BUILT_IN_CALLS):
            call = self._call(kind, item, path)
            (self._open_answer() or self._new_answer(path)).calls.append(call)
        elif kind in (*_RESULTS, *_BUILT_IN_RESULTS, "tool_search_output"):
            self._add_result(kind, item, path)
        elif kind == "additional_tools":
            self.tools += self._tools(item.get("tools") or (), f"{path}.tools")
        elif kind.endswith("_call") or kind.startswith("mcp_"):
            self.lose("server tool", path)
        else:
            self.lose("unknown item", path)

    def _open_answer(self) -> SentTurn | None:
        """The assistant's turn, if it is the latest. One answer is spread over several items."""
        if self.turns and self.turns[-1].role == "assistant":
            return self.turns[-1]
        return None

    def _new_answer(self, path: str) -> SentTurn:
        self.turns.append(SentTurn("assistant", path))
        return self.turns[-1]

    def _add_message(self, item: Json, path: str) -> None:
        role = self.text(item, "role", path).text
        if role == "developer" and any(turn.role not in _SYSTEM_ROLES for turn in self.turns[-1:]):
            theirs = "move a later developer message to the front, if the template lacks that role"
            self.differs(path, theirs, "it stays in its place wherever the template allows")
        turn = self._open_answer()
        if role != "assistant" or turn is None or turn.content or turn.parts:
            turn = SentTurn(role, path)
            self.turns.append(turn)
        turn.role_path = f"{path}.role"
        self._fill(turn, item.get("content"), f"{path}.content")
        if role == "assistant" and len(turn.parts) > 1:
            theirs = "keep only the first part of an assistant's message"
            self.differs(turn.parts[1].path, theirs, "all are kept")
        self.leave_out_others(item, path, ("type", "id", "status", "role", "content"))

    def _fill(self, turn: SentTurn, content: object, path: str) -> None:
        """Give a turn its content, which is a string or a list of parts."""
        if isinstance(content, str):
            turn.content = [Text(content, path)]
            return
        turn.content_path = path
        if content is not None or turn.role != "assistant":
            turn.parts = list(self._parts(content, path))
        if not turn.parts:
            turn.content = [Text("", path)]

    def _parts(self, content: object, content_path: str) -> Iterator[Part]:
        for part, path in self.objects(content, content_path, "a string or a list of parts"):
            kind = part.get("type")
            if kind in _TEXT_PARTS:
                self.leave_out_others(part, path, ("type", "text", "logprobs"))
                yield text_part(self.text(part, "text", path), path)
            elif kind == "refusal":
                self.differs(path, "fail on a refusal in the history", "its text is kept")
                yield text_part(self.text(part, "refusal", path), path)
            elif kind in ("input_image", "computer_screenshot") and part.get("image_url"):
                if part.get("detail") not in (None, "auto"):
                    self.left_out.append(f"{path}.detail")
                yield image_part(self.text(part, "image_url", path), path)
            elif kind in ("input_image", "computer_screenshot", "input_file"):
                self.lose("file", path)
            elif is_chat_media(part):
                yield Part(part, path, {})
            else:
                self.lose("unknown item", path)

    def _add_reasoning(self, item: Json, path: str) -> None:
        if item.get("encrypted_content"):
            self.lose("encrypted reasoning", f"{path}.encrypted_content")
        key = "content" if item.get("content") else "summary"
        if key == "content" and item.get("summary"):
            self.left_out.append(f"{path}.summary")
        parts = self.objects(item.get(key) or (), f"{path}.{key}", "a list of parts")
        texts = [self.text(part, "text", part_path) for part, part_path in parts]
        if not texts:
            return
        if len(texts) > 1:
            theirs = "keep only the first part of a reasoning item"
            self.differs(texts[1].path, theirs, "all are kept, with blank lines between")
        turn = self._open_answer()
        if turn is None or turn.reasoning:
            turn = self._new_answer(path)
        turn.reasoning = separated(texts, Text("\n\n", f"{path}.{key}"))

    def _call(self, kind: str, item: Json, path: str) -> Part:
        call_id = self._call_id(item, path)
        if kind in BUILT_IN_CALLS:
            if kind != "tool_search_call":
                self.differs(path, f"refuse a {kind}", "it is a call of a function")
            key = BUILT_IN_CALLS[kind]
            name = Text(kind.removesuffix("_call"), f"{path}.type")
            arguments = self.as_json(item.get(key) or {}, f"{path}.{key}")
            return function_call(call_id, name, arguments, path)
        name = self.text(item, "name", path)
        name = Text(flat_name(item.get("namespace"), name.text), name.path)
        if kind == "custom_tool_call":
            arguments = self.as_json({CUSTOM_INPUT_KEY: item.get("input") or ""}, f"{path}.input")
        else:
            arguments = self.as_json(item.get("arguments") or "", f"{path}.arguments")
            if not _is_json(arguments.text):
                theirs = "write {} in place of arguments that are no JSON"
                self.differs(arguments.path, theirs, "their text is kept")
        return function_call(call_id, name, arguments, path)

    def _call_id(self, item: Json, path: str) -> Text:
        """The id that links a call and its result. Some built-in tools have only their `id`."""
        is_built_in = item["type"] not in ("function_call", "custom_tool_call", *_RESULTS)
        if is_built_in and not item.get("call_id"):
            return Text(str(item.get("id") or ""), f"{path}.id")
        return self.text(item, "call_id", path)

    def _add_result(self, kind: str, item: Json, path: str) -> None:
        turn = SentTurn("tool", path, call_id=self._call_id(item, path))
        self.turns.append(turn)
        output = item.get("output")
        output_path = f"{path}.output"
        if kind == "tool_search_output":
            if not item.get("call_id"):
                turn.call_id = None  # It answers the search before it.
            turn.content = [self._found_tools(item.get("tools") or (), f"{path}.tools")]
        elif kind == "computer_call_output":
            screenshot = self.group(item, "output", path)
            turn.content = [Text("", output_path)]
            if screenshot.get("image_url"):
                url = self.text(screenshot, "image_url", output_path)
                turn.parts = [image_part(url, output_path)]
            else:
                self.lose("file", output_path)
        elif kind in _RESULTS and not isinstance(output, dict):
            self._fill(turn, output, output_path)
        else:
            turn.content = [self.as_json(output or "", output_path)]

    def _found_tools(self, tools: object, path: str) -> Text:
        """The result of a search for tools: a line of JSON for each."""
        lines = []
        for tool in self._tools(tools, path):
            function = tool.value["function"]
            schema = {key: function[key] for key in ("name", "parameters") if key in function}
            schema["type"] = "function"
            if "description" in function:
                schema["description"] = function["description"]
            lines.append(json.dumps(schema, ensure_ascii=False, default=str))
        return Text("\n".join(lines), path)

    # Tools

    def _tools(self, tools: object, tools_path: str, namespace: str = "") -> Iterator[Part]:
        for tool, path in self.objects(tools, tools_path, "a list of tools"):
            kind = tool.get("type") or "function"
            if isinstance(tool.get("function"), dict):  # As chat completions have it.
                yield Part(tool, path, {})
            elif kind == "namespace":
                self.leave_out_others(tool, path, ("type", "name", "description", "tools"))
                if tool.get("description"):
                    self.lose("tool notes", f"{path}.description")
                name = self.text(tool, "name", path).text
                yield from self._tools(tool.get("tools"), f"{path}.tools", name)
            elif kind in ("function", "custom"):
                yield self._function(tool, path, namespace)
            elif kind == "tool_search" and tool.get("execution") == "client":
                function = {key: tool.get(key) or value for key, value in _TOOL_SEARCH.items()}
                yield self.function_tool(function, path, {})
            else:
                self.lose("built-in tool", path)

    def _function(self, tool: Json, path: str, namespace: str) -> Part:
        name = flat_name(namespace, self.text(tool, "name", path).text)
        self.leave_out_others(tool, path, ("type", "format", *_FUNCTION_KEYS))
        if tool.get("type") != "custom":
            function = {key: tool.get(key) for key in _FUNCTION_KEYS}
            return self.function_tool(function | {"name": name}, path, {})
        if namespace:
            self.differs(path, "drop a custom tool that is in a namespace", "it is kept")
        if self.group(tool, "format", path).get("type") == "grammar":
            self.lose("grammar", f"{path}.format")
        function = {"name": name, "description": tool.get("description")}
        function["parameters"] = private_copy(_CUSTOM_PARAMETERS)
        return self.function_tool(function, path, {})

    def _read_tool_choice(self, choice: object, settings: Json) -> None:
        if isinstance(choice, str):
            self.choose_tool(settings, choice)
        elif not isinstance(choice, dict) or choice.get("function") is not None:
            self.move(settings, "tool_choice", choice, "tool_choice")
        elif choice.get("type") in ("function", "custom"):
            name = flat_name(choice.get("namespace"), self.text(choice, "name", "tool_choice").text)
            self.choose_tool(settings, {"type": "function", "function": {"name": name}})
        elif choice.get("type") == "allowed_tools":
            self.choose_tool(settings, "required" if choice.get("mode") == "required" else "auto")
            self.lose("tool choice", "tool_choice.tools")
        else:
            self.lose("tool choice", "tool_choice")

    # Settings

    def _read_text_config(self, config: Json, settings: Json) -> None:
        self.leave_out_others(config, "text", ("format",))
        form = self.group(config, "format", "text")
        if form.get("type") in (None, "text"):
            return
        response_format = {"type": form["type"]}
        if form["type"] == "json_schema":
            response_format["json_schema"] = {k: v for k, v in form.items() if k != "type"}
            self.paths["response_format.json_schema"] = "text.format"
        self.move(settings, "response_format", response_format, "text.format")

    def _read_logprobs(self, body: Json, settings: Json) -> None:
        included = body.get("include") or []
        if not isinstance(included, list):
            raise self.malformed("include", included, "a list of strings")
        for index, name in enumerate(included):
            if name == "message.output_text.logprobs":
                self.move(settings, "logprobs", True, f"include[{index}]")
            else:
                self.left_out.append(f"include[{index}]")
        self.move(settings, "top_logprobs", body.get("top_logprobs") or None, "top_logprobs")

    def _read_unfinished(self, items: object, settings: Json) -> None:
        """The model goes on with a final message of the assistant's that is marked unfinished."""
        if not isinstance(items, list) or not items or "add_generation_prompt" in settings:
            return
        last = items[-1]
        if last.get("role") == "assistant" and last.get("status") in ("in_progress", "incomplete"):
            self.move(settings, "continue_final_message", True, f"input[{len(items) - 1}].status")
