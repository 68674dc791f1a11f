"""What a good server does to an OpenAI request so that a given template renders it properly."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.media.parts import modality_of
from workbench.templates.capabilities import Capabilities
from workbench.templates.chat import Chat, copy_of
from workbench.templates.engine.inputs import Fields, Items, fields, items, trace_value
from workbench.templates.engine.traced import Traced, carry, from_field
from workbench.templates.prober import Form

_REASONS = {
    "developer": "The template has no developer role, so the role of {} became system.",
    "system": "The template has no system role, so {} went in front of the next user message.",
    "joined": "The template takes content as a string, so the parts of {} were joined with newlines.",
    "wrapped": "The template takes content as a list of parts, so {} became one text part.",
    "empty": "The template needs content on every message, so {} got an empty one.",
    "media": "The template spells media parts differently, so the type of {} was changed.",
    "placeholder": "The template takes content as a string, so the model's placeholder was written for {}.",
    "frames": "{} went in as one image for each sampled frame.",
    "decoded": "The template takes arguments as an object, so the JSON text of {} was decoded.",
    "encoded": "The template takes arguments as JSON text, so {} was encoded.",
    "short-id": "The template takes only call ids of nine characters, so {} was replaced by a hash.",
    "name-id": "The template writes a call's id in place of its name, so {} became functions.NAME:INDEX.",
    "result-name": "The template writes the name of a tool's result, so {} got the name of its call.",
    "split": "The template takes one call a message, so the calls of {} became turns of their own.",
    "none": "Templates test whether these are present, so the empty {} was left out.",
    "list": "The template always loops over the tools, so {} became an empty list.",
    "details": "The template needs every description and parameter list, so {} got empty ones.",
}


class MediaLayout(NamedTuple):
    """By a part's path: the model's placeholder for it, and how many images a video goes in as."""

    placeholders: Mapping[str, str]
    frames: Mapping[str, int]


class Adapter:
    """Changes a `Chat` in place. Moved text keeps its path, so spans still point into the request as it was sent."""

    def __init__(self, chat: Chat, can: Capabilities, layout: MediaLayout | None) -> None:
        self._chat, self._can, self._layout = chat, can, layout or MediaLayout({}, {})
        self._changed: dict[str, list[str]] = {}

    def adapt(self) -> list[Finding]:
        self._tools()
        for message in self._chat.messages:
            if message["role"] == "developer" and not self._can.developer_role:
                message["role"] = carry("system", message["role"])
                self._note("developer", message._path)
            if "tool_calls" in message:
                self._calls(message)
        self._link_results()
        if not self._can.system_role and self._can.content["user"]:
            self._fold_system()
        if self._can.tool_calls and not self._can.parallel_calls:
            self._chat.messages[:] = list(self._split_calls())
        for message in self._chat.messages:
            self._content(message)
        return [
            Finding(
                "adapted-request", "info", _REASONS[reason].format(listing(paths, 3)), path=paths[0]
            )
            for reason, paths in self._changed.items()
        ]

    def _note(self, reason: str, path: str) -> None:
        self._changed.setdefault(reason, []).append(path)

    def _tools(self) -> None:
        if self._chat.tools is None and self._can.needs_tool_list:
            self._chat.tools = items([], "tools", None)
            self._note("list", "tools")
        elif self._chat.tools == [] and not self._can.needs_tool_list:
            self._chat.tools = None
            self._note("none", "tools")
        for tool in (self._chat.tools or []) if self._can.needs_tool_details else []:
            function = tool.get("function", tool)
            schema = (
                {"type": "object"} if function.get("parameters") is None else function["parameters"]
            )
            wanted: list[tuple[Any, str, Any]] = [
                (function, "description", ""),
                (function, "parameters", schema),
            ]
            if isinstance(schema, dict):
                properties = (
                    schema["properties"] if isinstance(schema.get("properties"), dict) else {}
                )
                wanted.append((schema, "properties", {}))
                wanted += [
                    (each, "description", "")
                    for each in properties.values()
                    if isinstance(each, dict)
                ]
            missing = [
                (owner, key, value) for owner, key, value in wanted if owner.get(key) is None
            ]
            for owner, key, value in missing:
                owner[key] = value
            if missing:
                self._note("details", tool._path)

    def _calls(self, message: Fields) -> None:
        if not message["tool_calls"]:
            del message["tool_calls"]
            self._note("none", f"{message._path}.tool_calls")
            return
        for call in message["tool_calls"]:
            function = call.get("function", call)
            arguments, path = function.get("arguments"), f"{function._path}.arguments"
            if "object" in self._can.arguments and (
                arguments is None or isinstance(arguments, str)
            ):
                decoded = decode_arguments(arguments)
                if decoded is not None:
                    function["arguments"] = trace_value(decoded, path, None)
                    self._note("decoded", path)
            elif self._can.arguments == ["string"] and not isinstance(arguments, str):
                function["arguments"] = from_field(
                    json.dumps(arguments or {}, ensure_ascii=False), path
                )
                self._note("encoded", path)

    def _link_results(self) -> None:
        """Give ids the form that the template wants, in calls and results alike."""
        if self._can.call_ids == "any" and not self._can.needs_result_name:
            return
        calls: dict[str, Fields] = {}
        unanswered: list[Fields] = []
        number = 0
        for message in self._chat.messages:
            if "tool_calls" in message:
                unanswered = list(message["tool_calls"])
            for call in message.get("tool_calls", ()):
                calls[str(call.get("id"))] = call
                self._rewrite_id(call, number)
                number += 1
            if message["role"] == "tool":
                in_order = unanswered.pop(0) if unanswered else None
                named = str(message["tool_call_id"]) if "tool_call_id" in message else None
                self._link(message, in_order if named is None else calls.get(named))

    def _link(self, result: Fields, call: Fields | None) -> None:
        if call is None:
            return
        if self._can.call_ids != "any" and result.get("tool_call_id") != call["id"]:
            result["tool_call_id"] = from_field(
                str.__str__(call["id"]), f"{result._path}.tool_call_id", result._scope
            )
        if self._can.needs_result_name and "name" not in result:
            result["name"] = call.get("function", call)["name"]
            self._note("result-name", result._path)

    def _rewrite_id(self, call: Fields, number: int) -> None:
        old, name, path = (
            str(call.get("id") or ""),
            call.get("function", call)["name"],
            f"{call._path}.id",
        )
        if self._can.call_ids == "nine characters" and not (len(old) == 9 and old.isalnum()):
            call["id"] = from_field(
                hashlib.sha256((old or str(number)).encode()).hexdigest()[:9], path
            )
            self._note("short-id", path)
        elif self._can.call_ids == "name" and f"{name}:" not in old:
            call["id"] = from_field("functions.", path) + name + from_field(f":{number}", path)
            self._note("name-id", path)

    def _fold_system(self) -> None:
        kept: list[Fields] = []
        waiting: list[Fields] = []
        for message in self._chat.messages:
            if message["role"] == "system":
                waiting.append(message)
                continue
            if message["role"] == "user" and waiting:
                message["content"] = _prefixed(
                    [self._as_string(each.get("content", "")) for each in waiting], message
                )
                for each in waiting:
                    self._note("system", each._path)
                waiting = []
            kept += [*waiting, message]
            waiting = []
        self._chat.messages[:] = kept + waiting

    def _split_calls(self) -> Iterator[Fields]:
        pending = list(reversed(self._chat.messages))
        while pending:
            message = pending.pop()
            calls = message.get("tool_calls", ())
            if len(calls) < 2:
                yield message
                continue
            self._note("split", message._path)
            results = []
            while pending and pending[-1]["role"] == "tool":
                results.append(pending.pop())
            for index, call in enumerate(calls):
                bare = fields({"role": message["role"]}, message._path, message._scope)
                yield copy_of(
                    bare if index else message, tool_calls=items([call], calls._path, None)
                )
                answers = [
                    at
                    for at, each in enumerate(results)
                    if each.get("tool_call_id") in (call.get("id"), None)
                ]
                if answers:
                    yield results.pop(answers[0])
            yield from results

    def _content(self, message: Fields) -> None:
        forms = self._can.content.get(message["role"]) or self._can.content["user"]
        content, path = message.get("content"), f"{message._path}.content"
        if content is None and (self._can.needs_content or "tool_calls" not in message):
            content = message["content"] = from_field("", path)
            self._note("empty", message._path)
        if type(content) is Traced and forms == ["parts"]:
            message["content"] = items([_text_part(content, path, message)], path, message._scope)
            self._note("wrapped", path)
        elif type(content) is Items and all(
            _is_text(part) or modality_of(part) for part in content
        ):
            self._parts(message, content, forms)

    def _placeholder(self, part: Fields) -> Any:
        return self._layout.placeholders.get(part._path) or self._chat.variables.get(
            f"{modality_of(part)}_token"
        )

    def _parts(self, message: Fields, parts: Items, forms: list[Form]) -> None:
        for part in [
            part for part in parts if modality_of(part) and part._path in self._layout.frames
        ]:
            at = next(index for index, each in enumerate(parts) if each is part)
            parts[at : at + 1] = [
                fields({"type": "image"}, part._path, part._scope)
            ] * self._layout.frames[part._path]
            self._note("frames", part._path)
        unplaced = [
            part for part in parts if modality_of(part) and modality_of(part) not in self._can.media
        ]
        takes_parts = (
            "parts" in forms
            or not forms
            or any(modality_of(part) in self._can.media for part in parts)
        )
        if not takes_parts or (
            "string" in forms and unplaced and all(map(self._placeholder, unplaced))
        ):
            message["content"] = self._as_string(parts)
            self._note("joined", parts._path)
            return
        for index, part in enumerate(parts):
            wanted = self._can.media.get(modality_of(part) or "")
            if isinstance(part, str):
                parts[index] = _text_part(part, parts._path, message)
            elif wanted and part.get("type") != wanted:
                part["type"] = wanted
                self._note("media", part._path)

    def _as_string(self, content: Any) -> str:
        if isinstance(content, str):
            return content
        texts = []
        for part in content:
            if _is_text(part):
                texts.append(part if isinstance(part, str) else part["text"])
            elif modality_of(part) and isinstance(placeholder := self._placeholder(part), str):
                texts.append(from_field(placeholder, None, part._scope))
                self._note("placeholder", part._path)
        return from_field("\n", None).join(texts)


def decode_arguments(text: str | None) -> dict[str, Any] | None:
    """A call's arguments as an object, or None if the text isn't one."""
    try:
        decoded = json.loads(text) if text and text.strip() else {}
    except (ValueError, RecursionError):
        return None
    return decoded if isinstance(decoded, dict) else None


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or (isinstance(part, dict) and isinstance(part.get("text"), str))


def _text_part(text: str, path: str, message: Fields) -> Fields:
    return fields({"type": "text", "text": text}, f"{path}[0]", message._scope)


def _prefixed(texts: list[str], message: Fields) -> Any:
    prefix, content = from_field("\n\n", None).join([*texts, ""]), message.get("content", "")
    if isinstance(content, str):
        return prefix + content
    return items(
        [_text_part(prefix, content._path, message), *content], content._path, message._scope
    )
