"""Requests that refer to earlier answers: by `previous_response_id`, a thread, or an item's id."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

from workbench.core.finding import Finding
from workbench.core.text import count, listing
from workbench.core.values import Json, private_copy
from workbench.protocol.dialects.answers import object_at
from workbench.protocol.dialects.anthropic import Anthropic
from workbench.protocol.dialects.anthropic_request import PREVIOUS_MESSAGE
from workbench.protocol.dialects.conversion import Conversion
from workbench.protocol.dialects.openai_chat import OpenAIChat
from workbench.protocol.dialects.responses import Responses
from workbench.protocol.dialects.responses_request import CUSTOM_INPUT_KEY, is_reference
from workbench.protocol.dialects.responses_tools import custom_input, declared_tools
from workbench.protocol.paths import follow
from workbench.protocol.response import Message, ToolCall

PREVIOUS_ID = "previous_response_id"

_MESSAGE_INDEX = re.compile(r"(?<=^messages\[)\d+")
_Value = TypeVar("_Value")


def previous_id(body: Json) -> str | None:
    """The id of the answer that a request goes on from."""
    given = body.get(PREVIOUS_ID)
    thread = object_at(body, "thread")
    if thread.get("type") == "continue":
        given = thread.get("previous_message_id")
    return str(given) if given else None


def previous_path(conversion: Conversion) -> str:
    """Where a request in this protocol names the answer that it goes on from."""
    return PREVIOUS_MESSAGE if conversion.protocol == Anthropic.name else PREVIOUS_ID


def continued(conversion: Conversion, previous: Conversion, answer: Message) -> Conversion:
    """The conversion with an earlier request's messages and its answer before its own.

    They were not sent, so their spans and findings point at the id that names them.
    """
    sent = conversion.original
    link = previous_path(conversion)
    if link == PREVIOUS_MESSAGE:
        own = _in_thread(sent, previous)
        earlier = previous.converted["messages"]
        if _instruction_count(own) and earlier[0]["role"] == "system":
            earlier = earlier[1:]
        earlier = [*earlier, _as_sent_back(answer, {})]
        carried = "with its system text and tools"
    else:
        alone = {**sent, PREVIOUS_ID: None, "input": sent.get("input") or []}
        own = Responses().convert_request(alone)
        earlier = previous.converted["messages"][_instruction_count(previous) :]
        earlier = [*earlier, _as_sent_back(answer, declared_tools(previous.original))]
        carried = "without its instructions"
    start = _instruction_count(own)
    own.converted["messages"][start:start] = private_copy(earlier)
    paths = _shifted(own.paths, start, len(earlier))
    paths |= {f"messages[{start + index}]": link for index in range(len(earlier))}
    text = (
        f"This request goes on from an earlier response. Its prompt has "
        f"{count(len(earlier), 'message')} from the record of that one, {carried}."
    )
    note = Finding("continued-response", "info", text, "request", path=link)
    notices = [finding for finding in conversion.findings if finding.code == "converted-request"]
    return replace(
        own,
        original=sent,
        findings=[*notices, note, *own.findings],
        paths=paths,
        joins=_shifted(own.joins, start, len(earlier)),
    )


def _in_thread(sent: Json, previous: Conversion) -> Conversion:
    """A request's own messages, with the tools of its thread, which those messages may change."""
    if sent.get("tools"):
        return Anthropic().convert_request({**sent, "thread": None})
    tools = previous.converted.get("tools")
    own = Anthropic().convert_request({**sent, "thread": None, "tools": tools})
    kept = [path for path, source in own.paths.items() if source.startswith("tools[")]
    return replace(own, paths=own.paths | dict.fromkeys(["tools", *kept], PREVIOUS_MESSAGE))


def as_referred_to(conversion: Conversion, sent: Json) -> Conversion:
    """A conversion that had stored items, as that of the request which only referred to them."""
    paths = [f"input[{index}]" for index, item in enumerate(sent["input"]) if is_reference(item)]
    text = f"The record of an earlier response filled in {listing(paths, 3)}."
    note = Finding("continued-response", "info", text, "request", path=paths[0], subject="items")
    joins = {
        joined: [(length, follow(sent, path)[0]) for length, path in pieces]
        for joined, pieces in conversion.joins.items()
    }
    findings = [*conversion.findings, note]
    return replace(conversion, original=private_copy(sent), findings=findings, joins=joins)


def stored_elsewhere(conversion: Conversion | None) -> Finding | None:
    """The finding that a prompt lacks something which only a server has stored, if it does."""
    for finding in conversion.findings if conversion else ():
        if finding.code == "lost-in-conversion" and finding.subject == "stored":
            return finding
    return None


def standing_alone(conversion: Conversion) -> tuple[Json, str]:
    """A body that gives this conversion's prompt without any history, and its protocol."""
    if any(finding.code == "continued-response" for finding in conversion.findings):
        return conversion.converted, OpenAIChat.name
    return conversion.original, conversion.protocol


def _instruction_count(conversion: Conversion) -> int:
    return int(conversion.paths.get("messages[0]") in ("instructions", "system"))


def _shifted(by_path: Mapping[str, _Value], start: int, by: int) -> dict[str, _Value]:
    """The mapping, with the messages from `start` on moved back."""

    def moved(index: re.Match[str]) -> str:
        return index[0] if int(index[0]) < start else str(int(index[0]) + by)

    return {_MESSAGE_INDEX.sub(moved, path): value for path, value in by_path.items()}


def _as_sent_back(answer: Message, tools: Mapping[str, Json]) -> Json:
    """An answer as the message that its items convert to, when a client sends them back."""
    message: Json = {"role": "assistant"}
    if answer.content or not (answer.reasoning or answer.tool_calls):
        message["content"] = answer.content or ""
    if answer.reasoning:
        message["reasoning"] = answer.reasoning
    if answer.tool_calls:
        message["tool_calls"] = [_call(call, tools) for call in answer.tool_calls]
    return message


def _call(call: ToolCall, tools: Mapping[str, Json]) -> Json:
    written = call.model_dump()
    if tools.get(call.function.name, {}).get("type") == "custom":
        arguments = {CUSTOM_INPUT_KEY: custom_input(call.function.arguments)}
        written["function"]["arguments"] = json.dumps(arguments, ensure_ascii=False)
    return written
