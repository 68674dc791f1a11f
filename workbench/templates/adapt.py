"""What a good server does to an OpenAI request so that a given template renders it properly."""

import hashlib
import json
from collections.abc import Iterator, Mapping, Set
from itertools import takewhile
from typing import NamedTuple

from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.core.values import Json
from workbench.media.parts import modality_of
from workbench.templates.capabilities import Capabilities
from workbench.templates.chat import Chat, copy_of
from workbench.templates.engine.inputs import Fields, Items, fields, items, trace_value
from workbench.templates.engine.traced import Traced, carry, from_field
from workbench.templates.prober import Form

_SHORT_ID_CHARS = 9

# Each adaptation by its name, which is its finding's subject. `{}` stands for the paths.
_MESSAGES = {
    "developer role": "The template has no developer role, so the role of {} became system.",
    "joined system": (
        "The template has no place for more than one system message here, so {} joined the first, "
        "as in vLLM."
    ),
    "thinking switch": (
        "The template is switched by enable_thinking, so {} also set that, as in vLLM."
    ),
    "system role": "The template has no system role, so {} went in front of the next user message.",
    "joined parts": (
        "The template takes content as a string, so the parts of {} were joined with newlines."
    ),
    "wrapped text": "The template takes content as a list of parts, so {} became one text part.",
    "missing content": "The template needs content on every message, so {} got an empty one.",
    "media type": "The template spells media parts differently, so the type of {} was changed.",
    "placeholder": (
        "The template takes content as a string, so the model's placeholder was written for {}."
    ),
    "video frames": "{} went in as one image for each sampled frame.",
    "decoded arguments": (
        "The template takes arguments as an object, so the JSON text of {} was decoded."
    ),
    "encoded arguments": "The template takes arguments as JSON text, so {} was encoded.",
    "short call id": (
        "The template takes only call ids of nine characters, so {} was replaced by a hash."
    ),
    "named call id": (
        "The template writes a call's id in place of its name, so {} became functions.NAME:INDEX."
    ),
    "result name": (
        "The template writes the name of a tool's result, so {} got the name of its call."
    ),
    "split calls": (
        "The template takes one call a message, so the calls of {} became turns of their own."
    ),
    "empty list": "Templates test whether these are present, so the empty {} was left out.",
    "missing tools": "The template always loops over the tools, so {} became an empty list.",
    "flat tools": "The template reads a tool's fields without `function`, so {} was unwrapped.",
    "reasoning key": "The template reads only the key `reasoning`, so {} got that key too.",
    "tool details": (
        "The template needs every description and parameter list, so {} got empty ones."
    ),
}


class MediaLayout(NamedTuple):
    """How a model takes media parts, by their paths.

    `placeholders` holds the text that stands for a part, and `frames` the number of images as
    which a video goes in.
    """

    placeholders: Mapping[str, str]
    frames: Mapping[str, int]


_NO_MEDIA = MediaLayout({}, {})


class Adapter:
    """Fits a `Chat` to a template, in place. Moved text keeps the path that it came with."""

    def __init__(self, chat: Chat, capabilities: Capabilities, layout: MediaLayout | None) -> None:
        self._chat = chat
        self._capabilities = capabilities
        self._layout = layout or _NO_MEDIA
        self._changed_paths: dict[str, list[str]] = {}

    def adapt(self, roles: Set[str]) -> list[Finding]:
        """Make the changes, and return a finding for each kind. `roles` are those in the chat."""
        self._fit_tools()
        # Most chats need nothing, and their roles tell so without a pass over the messages.
        if not self._chat.is_plain or not all(map(self._takes_plain_text, roles)):
            self._fit_messages()
        return self.findings

    def switch_thinking(self, effort: str) -> None:
        """Let `reasoning_effort` switch a template that reads `enable_thinking`."""
        if "enable_thinking" not in self._chat.variables:
            self._chat.variables["enable_thinking"] = effort != "none"
            self._note("thinking switch", "reasoning_effort")

    def join_system_messages(self, separator: str, *, end: int | None = None) -> None:
        """Make one first message of the system messages, or of those before `end`."""
        messages = self._chat.messages
        systems = [message for message in messages[:end] if message["role"] == "system"]
        if not systems or (len(systems) == 1 and systems[0] is messages[0]):
            return
        for system in systems:
            if system is not messages[0]:
                self._note("joined system", system._path)
        texts = [self._as_string(system.get("content") or "") for system in systems]
        first = copy_of(systems[0], {"content": from_field(separator, None).join(texts)})
        self._fit_content(first)
        joined = set(map(id, systems))
        messages[:] = [first, *(message for message in messages if id(message) not in joined)]

    @property
    def findings(self) -> list[Finding]:
        """A finding for each kind of change so far."""
        findings = []
        for name, paths in self._changed_paths.items():
            message = _MESSAGES[name].format(listing(paths, 3))
            findings.append(
                Finding("adapted-request", "info", message, path=paths[0], subject=name)
            )
        return findings

    def _note(self, name: str, path: str) -> None:
        self._changed_paths.setdefault(name, []).append(path)

    def _forms(self, role: str) -> list[Form]:
        """The forms of content that work for a role. An unknown role is treated as the user."""
        return self._capabilities.content.get(role) or self._capabilities.content["user"]

    def _takes_plain_text(self, role: str) -> bool:
        if role == "developer" and not self._capabilities.developer_role:
            return False
        if role == "system" and not self._capabilities.system_role:
            return False
        return self._forms(role) != ["parts"]

    def _fit_messages(self) -> None:
        capabilities = self._capabilities
        messages = self._chat.messages
        for message in messages:
            if message["role"] == "developer" and not capabilities.developer_role:
                message["role"] = carry("system", message["role"])
                self._note("developer role", message._path)
            if "tool_calls" in message:
                self._fit_calls(message)
            if capabilities.needs_reasoning_key:
                self._fit_reasoning(message)
        if "developer role" in self._changed_paths and capabilities.system_role:
            leading = list(takewhile(lambda message: message["role"] == "system", messages))
            self.join_system_messages("\n\n", end=len(leading))
        if capabilities.call_ids != "any" or capabilities.needs_result_name:
            self._link_results()
        if not capabilities.system_role and capabilities.content["user"]:
            messages[:] = list(self._without_system_messages())
        if capabilities.tool_calls and not capabilities.parallel_calls:
            messages[:] = list(self._with_single_calls())
        for message in messages:
            self._fit_content(message)

    def _fit_reasoning(self, message: Fields) -> None:
        if "reasoning_content" in message and "reasoning" not in message:
            message["reasoning"] = message["reasoning_content"]
            self._note("reasoning key", message._path)

    # Tools

    def _fit_tools(self) -> None:
        needs_list = self._capabilities.needs_tool_list
        if self._chat.tools is None and needs_list:
            self._chat.tools = items([], "tools", None)
            self._note("missing tools", "tools")
        elif self._chat.tools == [] and not needs_list:
            self._chat.tools = None
            self._note("empty list", "tools")
        if self._chat.tools and self._capabilities.needs_tool_details:
            for tool in self._chat.tools:
                self._fill_details(tool)
        if self._chat.tools and self._capabilities.needs_flat_tools:
            self._chat.tools[:] = map(self._unwrapped, self._chat.tools)

    def _unwrapped(self, tool: Fields) -> Fields:
        function = tool.get("function")
        if not isinstance(function, Fields):
            return tool
        self._note("flat tools", tool._path)
        return fields(dict.items(function), tool._path, tool._scope)

    def _fill_details(self, tool: Fields) -> None:
        """Give a tool empty descriptions and parameters where it has none."""
        function = tool.get("function", tool)
        self._fill(tool, function, "description", "")
        self._fill(tool, function, "parameters", {"type": "object"})
        schema = function["parameters"]
        if not isinstance(schema, dict):
            return
        self._fill(tool, schema, "properties", {})
        if isinstance(schema["properties"], dict):
            for parameter in schema["properties"].values():
                if isinstance(parameter, dict):
                    self._fill(tool, parameter, "description", "")

    def _fill(self, tool: Fields, owner: Json, key: str, default: object) -> None:
        if owner.get(key) is not None:
            return
        owner[key] = default
        if self._changed_paths.get("tool details", [])[-1:] != [tool._path]:
            self._note("tool details", tool._path)

    # Calls and their results

    def _fit_calls(self, message: Fields) -> None:
        if not message["tool_calls"]:
            del message["tool_calls"]
            self._note("empty list", f"{message._path}.tool_calls")
            return
        for call in message["tool_calls"]:
            self._fit_arguments(call.get("function", call))

    def _fit_arguments(self, function: Fields) -> None:
        forms = self._capabilities.arguments
        arguments = function.get("arguments")
        path = f"{function._path}.arguments"
        if "object" in forms and isinstance(arguments, str | None):
            decoded = decode_arguments(arguments)
            if decoded is not None:
                function["arguments"] = trace_value(decoded, path, None)
                self._note("decoded arguments", path)
        elif forms == ["string"] and not isinstance(arguments, str):
            encoded = json.dumps(arguments or {}, ensure_ascii=False)
            function["arguments"] = from_field(encoded, path)
            self._note("encoded arguments", path)

    def _link_results(self) -> None:
        """Give calls the ids that the template wants, and results the id and name of their call."""
        calls_by_sent_id: dict[str, Fields] = {}
        unanswered: list[Fields] = []
        number = 0
        for message in self._chat.messages:
            if "tool_calls" in message:
                unanswered = list(message["tool_calls"])
                for call in unanswered:
                    calls_by_sent_id[str(call.get("id"))] = call
                    self._fit_id(call, number)
                    number += 1
            if message["role"] != "tool":
                continue
            answered = unanswered.pop(0) if unanswered else None
            if "tool_call_id" in message:
                answered = calls_by_sent_id.get(str(message["tool_call_id"]))
            if answered is not None:
                self._link(message, answered)

    def _link(self, result: Fields, call: Fields) -> None:
        if self._capabilities.call_ids != "any" and result.get("tool_call_id") != call["id"]:
            path = f"{result._path}.tool_call_id"
            result["tool_call_id"] = from_field(str.__str__(call["id"]), path, result._scope)
        if self._capabilities.needs_result_name and "name" not in result:
            result["name"] = call.get("function", call)["name"]
            self._note("result name", result._path)

    def _fit_id(self, call: Fields, number: int) -> None:
        """Rewrite the id of the chat's `number`th call, if the template can't use it."""
        sent_id = str(call.get("id") or "")
        name = call.get("function", call)["name"]
        path = f"{call._path}.id"
        is_short = len(sent_id) == _SHORT_ID_CHARS and sent_id.isalnum()
        if self._capabilities.call_ids == "nine characters" and not is_short:
            digest = hashlib.sha256((sent_id or str(number)).encode()).hexdigest()
            call["id"] = from_field(digest[:_SHORT_ID_CHARS], path)
            self._note("short call id", path)
        elif self._capabilities.call_ids == "name" and f"{name}:" not in sent_id:
            call["id"] = from_field("functions.", path) + name + from_field(f":{number}", path)
            self._note("named call id", path)

    def _with_single_calls(self) -> Iterator[Fields]:
        """The messages, with each of several calls in a turn of its own, before its result."""
        pending = list(reversed(self._chat.messages))
        while pending:
            message = pending.pop()
            calls = message.get("tool_calls", ())
            if len(calls) < 2:
                yield message
                continue
            self._note("split calls", message._path)
            results = []
            while pending and pending[-1]["role"] == "tool":
                results.append(pending.pop())
            turn = message  # Only the first turn keeps the content.
            for call in calls:
                yield copy_of(turn, {"tool_calls": items([call], calls._path, None)})
                turn = fields({"role": message["role"]}, message._path, message._scope)
                for index, result in enumerate(results):
                    if result.get("tool_call_id") in (call.get("id"), None):
                        yield results.pop(index)
                        break
            yield from results

    # Content

    def _without_system_messages(self) -> Iterator[Fields]:
        """The messages, with system text moved into the user message that follows it."""
        waiting: list[Fields] = []
        for message in self._chat.messages:
            if message["role"] == "system":
                waiting.append(message)
                continue
            if message["role"] == "user" and waiting:
                texts = [self._as_string(system.get("content", "")) for system in waiting]
                message["content"] = _with_prefix(message, texts)
                for system in waiting:
                    self._note("system role", system._path)
            else:
                yield from waiting
            waiting = []
            yield message
        yield from waiting

    def _fit_content(self, message: Fields) -> None:
        forms = self._forms(message["role"])
        path = f"{message._path}.content"
        needs_content = self._capabilities.needs_content or "tool_calls" not in message
        if message.get("content") is None and needs_content:
            message["content"] = from_field("", path)
            self._note("missing content", message._path)
        content = message.get("content")
        if type(content) is Traced and forms == ["parts"]:
            message["content"] = items([_text_part(content, path, message)], path, message._scope)
            self._note("wrapped text", path)
        elif type(content) is Items and all(map(_is_text_or_media, content)):
            self._expand_videos(content)
            if self._needs_string(content, forms):
                message["content"] = self._as_string(content)
                self._note("joined parts", content._path)
            else:
                self._fit_parts(message, content)

    def _expand_videos(self, parts: Items) -> None:
        """Replace each video that goes in as frames with that many images."""
        expanded = []
        for part in parts:
            if modality_of(part) and part._path in self._layout.frames:
                image = fields({"type": "image"}, part._path, part._scope)
                expanded += [image] * self._layout.frames[part._path]
                self._note("video frames", part._path)
            else:
                expanded.append(part)
        parts[:] = expanded

    def _needs_string(self, parts: Items, forms: list[Form]) -> bool:
        """Whether the template can't read the parts, or we must write their placeholders."""
        media = [part for part in parts if modality_of(part)]
        unplaced = [part for part in media if modality_of(part) not in self._capabilities.media]
        places_some = len(unplaced) < len(media)
        if forms == ["string"] and not places_some:
            return True
        return "string" in forms and bool(unplaced) and all(map(self._placeholder, unplaced))

    def _fit_parts(self, message: Fields, parts: Items) -> None:
        for index, part in enumerate(parts):
            if isinstance(part, str):
                parts[index] = _text_part(part, parts._path, message)
                continue
            wanted_type = self._capabilities.media.get(modality_of(part) or "")
            if wanted_type and part.get("type") != wanted_type:
                part["type"] = wanted_type
                self._note("media type", part._path)

    def _placeholder(self, part: Fields) -> object:
        """The model's text for a media part, if it is known."""
        from_layout = self._layout.placeholders.get(part._path)
        return from_layout or self._chat.variables.get(f"{modality_of(part)}_token")

    def _as_string(self, content: str | Items) -> str:
        """The content's texts and placeholders, one to a line."""
        if isinstance(content, str):
            return content
        texts = []
        for part in content:
            if isinstance(part, str):
                texts.append(part)
            elif _has_text(part):
                texts.append(part["text"])
            elif modality_of(part):
                placeholder = self._placeholder(part)
                if isinstance(placeholder, str):
                    texts.append(from_field(placeholder, None, part._scope))
                    self._note("placeholder", part._path)
        return from_field("\n", None).join(texts)


def decode_arguments(text: str | None) -> Json | None:
    """A call's arguments as an object, or None if the text isn't one. No text is an empty one."""
    if not text or not text.strip():
        return {}
    try:
        decoded = json.loads(text)
    except (ValueError, RecursionError):
        return None
    if not isinstance(decoded, dict):
        return None
    return decoded


def _has_text(part: object) -> bool:
    return isinstance(part, dict) and isinstance(part.get("text"), str)


def _is_text_or_media(part: object) -> bool:
    return isinstance(part, str) or _has_text(part) or modality_of(part) is not None


def _text_part(text: str, content_path: str, message: Fields) -> Fields:
    return fields({"type": "text", "text": text}, f"{content_path}[0]", message._scope)


def _with_prefix(message: Fields, texts: list[str]) -> str | Items:
    """A message's content after the texts, each of which is followed by a blank line."""
    prefix = from_field("\n\n", None).join([*texts, ""])
    content = message.get("content", "")
    if isinstance(content, str):
        return prefix + content
    parts = [_text_part(prefix, content._path, message), *content]
    return items(parts, content._path, message._scope)
