"""What the converters of Anthropic's and the Responses API's requests share.

Both protocols spread one turn over blocks or items. A converter gathers those into a `SentTurn`,
whose every text knows where it was sent, and `RequestConverter` writes OpenAI's messages of them.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from pydantic import BaseModel

from workbench.core import limits
from workbench.core.errors import RequestError
from workbench.core.finding import Finding, Severity
from workbench.core.text import escape_half_characters, listing, quote
from workbench.core.values import Json, private_copy
from workbench.protocol.dialects.conversion import Conversion, Pieces, joined_path


class Text(NamedTuple):
    """A string, and its path in the request as it was sent."""

    text: str
    path: str


class Part(NamedTuple):
    """An object in OpenAI's form: a part of a message's content, a call or a tool."""

    value: Json
    path: str
    moved: Mapping[str, str]
    """The paths inside it that were sent under another name, and their sent paths."""


class Loss(NamedTuple):
    """One kind of thing that no prompt can hold. `{}` in the message stands for its paths."""

    severity: Severity
    message: str


SHARED_LOSSES = {
    "tool choice": Loss(
        "info",
        "{} is not enforced, so the model may call other tools than it names, or none. "
        "Send only the tools that it may call, as functions of your own.",
    ),
    "tool notes": Loss(
        "info",
        "The model does not see {}: a function has only a name, a description and parameters. "
        "Write it into the description of each function that it is about.",
    ),
    "context editing": Loss(
        "info",
        "{} lets the server shorten a long conversation. Nothing is shortened here, so a server "
        "that obeys it may have a shorter prompt.",
    ),
}


@dataclass
class SentTurn:
    """One message in the making. `content` has a string's pieces, and `parts` a list's parts."""

    role: str
    path: str
    content: list[Text] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    reasoning: list[Text] = field(default_factory=list)
    calls: list[Part] = field(default_factory=list)
    call_id: Text | None = None
    others: Json = field(default_factory=dict)
    """Keys that are kept as they were sent."""
    role_path: str = ""
    """Empty if the role was not sent as such, but follows from the protocol."""
    content_path: str | None = None
    """Where a list of parts was sent, if that is not the `content` under `path`."""


class RequestConverter:
    """One request's conversion. A subclass fills `turns` and `tools`, and gives the settings.

    On the way it notes where each path came from, what is lost, and where vLLM's converter differs.
    """

    name: str
    losses: Mapping[str, Loss]
    turns_key = "messages"

    def __init__(self) -> None:
        self.turns: list[SentTurn] = []
        self.tools: list[Part] = []
        self.paths = {"messages": self.turns_key}
        self.left_out: list[str] = []
        self._joins: dict[str, Pieces] = {}
        self._lost_paths: dict[str, list[str]] = {}
        self._differences: dict[str, Finding] = {}

    def read(self, body: Json) -> Json:
        """Gather the turns and tools, and return the other fields in OpenAI's form."""
        raise NotImplementedError

    def convert(self, body: Json) -> Conversion:
        """The request's OpenAI form, with the way back from each of its paths."""
        try:
            original = private_copy(body)
            settings = self.read(original)
        except RecursionError as error:
            limit = f"the limit of {limits.JSON_DEPTH} levels"
            raise RequestError(f"The request is nested past {limit}. Flatten it.") from error
        converted: Json = {}
        if "model" in settings:
            converted["model"] = settings["model"]
        converted["messages"] = [
            self._message(turn, f"messages[{index}]") for index, turn in enumerate(self.turns)
        ]
        if self.tools:
            converted["tools"] = self._placed(self.tools, "tools")
        return Conversion(
            original,
            converted | settings,
            [*self._loss_findings(), *self._differences.values()],
            protocol=self.name,
            paths=self.paths,
            joins=self._joins,
            left_out=self.left_out,
        )

    # Reading what was sent

    def malformed(self, path: str, found: object, wanted: str) -> RequestError:
        """The error for a field of the wrong type."""
        path = escape_half_characters(path)
        problem = "missing" if found is None else f"of type {type(found).__name__}"
        return RequestError(
            f"{path} is {problem}. It should be {wanted}. "
            f"The request was read in the protocol {self.name}.",
            path=path,
        )

    def invalid(self, path: str, found: str, wanted: str) -> RequestError:
        """The error for a word that the protocol does not have."""
        return RequestError(f"{path} is {quote(found)}. It should be {wanted}.", path=path)

    def objects(self, items: object, path: str, wanted: str) -> Iterator[tuple[Json, str]]:
        """Each object of a list, with its path. `wanted` says what the list should be."""
        if not isinstance(items, list | tuple):
            raise self.malformed(path, items, wanted)
        for index, item in enumerate(items):
            plain = item
            if isinstance(item, BaseModel) and isinstance(items, list):
                # A part of a client library's reply. The list is our own copy.
                plain = items[index] = item.model_dump(mode="json", exclude_none=True)
            if not isinstance(plain, dict):
                raise self.malformed(f"{path}[{index}]", item, "an object")
            yield plain, f"{path}[{index}]"

    def text(self, owner: Json, key: str, path: str) -> Text:
        """A field that must be a string. `path` is its owner's."""
        value = owner.get(key)
        if not isinstance(value, str):
            raise self.malformed(f"{path}.{key}", value, "a string")
        return Text(value, f"{path}.{key}")

    def group(self, owner: Json, key: str, path: str = "") -> Json:
        """A field that is an object, if it is given."""
        value = owner.get(key)
        if value is None:
            return {}
        if not isinstance(value, dict):
            raise self.malformed(f"{path}.{key}".removeprefix("."), value, "an object")
        return value

    def as_json(self, value: object, path: str) -> Text:
        """A value as JSON text. A string is taken to be that already."""
        if isinstance(value, str):
            return Text(value, path)
        try:
            return Text(json.dumps(value, ensure_ascii=False), path)
        except (TypeError, ValueError) as error:
            raise self.malformed(path, value, "plain JSON") from error

    def other_fields(self, body: Json, read: Collection[str], unused: Collection[str]) -> Json:
        """The fields that need no conversion, such as `temperature` and a server's extras."""
        kept = {}
        for key, value in body.items():
            if value is None or key in read:
                continue
            if key in unused:
                self.left_out.append(key)
            else:
                kept[key] = value
        return kept

    def move(self, settings: Json, key: str, value: object, path: str) -> None:
        """Set one of OpenAI's fields to what was sent at `path`, if anything was."""
        if value is not None:
            settings[key] = value
            self.paths[key] = path

    def choose_tool(self, settings: Json, choice: str | Json) -> None:
        """Set `tool_choice`, unless it demands a tool that was lost."""
        if "built-in tool" in self._lost_paths and not self._can_obey(choice):
            self.lose("tool choice", "tool_choice")
        else:
            settings["tool_choice"] = choice

    def _can_obey(self, choice: str | Json) -> bool:
        if isinstance(choice, str):
            return choice != "required" or bool(self.tools)
        return choice.get("function") in [{"name": tool_name(tool)} for tool in self.tools]

    # Notes

    def lose(self, kind: str, path: str) -> None:
        """Note that what was sent at `path` is not in the prompt. `kind` is a key of `losses`."""
        self._lost_paths.setdefault(kind, []).append(path)

    def leave_out_others(self, given: Json, path: str, known: Collection[str]) -> None:
        """Note each key that says something, and that the converter has not read."""
        for key, value in given.items():
            if key not in known and value:
                self.left_out.append(f"{path}.{key}")

    def differs(self, path: str, theirs: str, ours: str) -> None:
        """Note a difference from vLLM's converter. Each kind is reported once."""
        if theirs not in self._differences:
            message = f"vLLM 0.35 would {theirs}. Here {ours}."
            self._differences[theirs] = Finding(
                "vllm-difference", "info", message, "request", path=path, subject=theirs
            )

    def _loss_findings(self) -> Iterator[Finding]:
        for kind, paths in self._lost_paths.items():
            severity, wording = self.losses[kind]
            message = wording.format(listing(paths, 3))
            yield Finding(
                "lost-in-conversion", severity, message, "request", path=paths[0], subject=kind
            )

    # Writing OpenAI's form

    def function_tool(self, function: Json, path: str, moved: Mapping[str, str]) -> Part:
        """A tool, with the keys that are given. `moved` has those that were sent elsewhere."""
        for key in ("description", "parameters"):
            if function.get(key) is None:
                theirs = f'write "{key}": null into a tool that has none'
                self.differs(path, theirs, "the tool has only the keys that were sent")
        given = {key: value for key, value in function.items() if value is not None}
        inner = {f"function.{key}": sent for key, sent in moved.items()}
        return Part({"type": "function", "function": given}, path, {"function": path, **inner})

    def _message(self, turn: SentTurn, path: str) -> Json:
        self.paths[path] = turn.path
        self.paths[f"{path}.role"] = turn.role_path
        message: Json = {"role": turn.role}
        if turn.call_id is not None:
            message["tool_call_id"] = self._joined([turn.call_id], f"{path}.tool_call_id")
        if len(turn.parts) == 1 and turn.parts[0].value.get("type") == "text":
            (part,) = turn.parts
            text = Text(part.value["text"], part.moved.get("text", f"{part.path}.text"))
            message["content"] = self._joined([text], f"{path}.content")
        elif turn.parts:
            message["content"] = self._placed(turn.parts, f"{path}.content")
            self.paths[f"{path}.content"] = turn.content_path or f"{turn.path}.content"
        elif turn.content:
            message["content"] = self._joined(turn.content, f"{path}.content")
        if turn.reasoning:
            message["reasoning"] = self._joined(turn.reasoning, f"{path}.reasoning")
            # Templates read it under any of three names.
            for alias in (f"{path}.reasoning_content", f"{path}.thinking"):
                self._joined(turn.reasoning, alias)
        if turn.calls:
            message["tool_calls"] = self._placed(turn.calls, f"{path}.tool_calls")
            self.paths[f"{path}.tool_calls"] = turn.calls[0].path
        return message | turn.others

    def _joined(self, texts: list[Text], path: str) -> str:
        if len(texts) == 1:
            self.paths[path] = texts[0].path
            return texts[0].text
        pieces = [(len(piece.text), piece.path) for piece in texts]
        self._joins[path] = pieces
        self.paths[path] = joined_path(pieces)
        return "".join(piece.text for piece in texts)

    def _placed(self, parts: list[Part], path: str) -> list[Json]:
        for index, part in enumerate(parts):
            self.paths[f"{path}[{index}]"] = part.path
            for inner, sent in part.moved.items():
                self.paths[f"{path}[{index}].{inner}"] = sent
        return [part.value for part in parts]


def text_part(text: Text, path: str) -> Part:
    """A text part, for the block at `path`."""
    return Part({"type": "text", "text": text.text}, path, {"text": text.path})


def image_part(url: Text, path: str) -> Part:
    """An image part, for the block at `path`."""
    value = {"type": "image_url", "image_url": {"url": url.text}}
    return Part(value, path, {"image_url": url.path, "image_url.url": url.path})


def is_chat_media(part: Json) -> bool:
    """Whether a part carries media as chat completions have it, and so needs no conversion."""
    return str(part.get("type")).startswith(("image", "audio", "video", "input_audio"))


def function_call(call_id: Text, name: Text, arguments: Text, path: str) -> Part:
    """A call, for the block or item at `path`."""
    function = {"name": name.text, "arguments": arguments.text}
    moved = {
        "id": call_id.path,
        "function": path,
        "function.name": name.path,
        "function.arguments": arguments.path,
    }
    return Part({"id": call_id.text, "type": "function", "function": function}, path, moved)


def tool_name(tool: Part) -> object:
    """The name of a converted tool."""
    function = tool.value.get("function")
    return function.get("name") if isinstance(function, dict) else None


def separated(texts: list[Text], separator: Text) -> list[Text]:
    """The texts with the separator between each two."""
    return [piece for text in texts for piece in (separator, text)][1:]
