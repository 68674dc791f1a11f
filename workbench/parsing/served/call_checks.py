"""What is wrong with the calls that a server sent.

A wrong name or wrong arguments blame nobody: a stream does not show whether the model wrote them,
or the server's parser garbled them. So each symptom names the likelier cause.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

from workbench.core.finding import Severity
from workbench.core.text import escape_half_characters, listing, quote, suggestion
from workbench.parsing.arguments import CallChecker
from workbench.parsing.served.argument_checks import check_arguments, check_free_text
from workbench.parsing.served.markers import find_markers
from workbench.parsing.served.received import Received
from workbench.parsing.served.symptom import ASK_FOR_RAW, REPORT, Symptom, call_field
from workbench.parsing.served.text_checks import check_characters, spellings
from workbench.protocol.response import ToolCall, ToolCallDelta

_NAME_IN_ID = re.compile(r"(?P<prefix>functions\.)?(?P<name>.+):\d+")
_ESCAPED_REPLACEMENT = re.compile(r"(?<!\\)\\u(?i:fffd)")
_MOST_CALLS_EXPLAINED = 50  # Each compares a name with every tool's.


def check_calls(answer: Received) -> Iterator[Symptom]:
    """At most one symptom for each call and one for its id, and then those of calls together."""
    parts_by_index: dict[int, list[ToolCallDelta]] = {}
    for delta in answer.choice.deltas:
        for part in delta.tool_calls:
            parts_by_index.setdefault(part.index, []).append(part)

    checker = CallChecker(answer.context.schemas, "response")
    sound_calls = []
    for position, index in enumerate(sorted(parts_by_index)):
        call = answer.message.tool_calls[position]
        symptom = _check_parts(parts_by_index[index], position, answer)
        if symptom is None:
            yield from _check_id(parts_by_index[index], position, answer)
            symptom = _check_name(call, position, answer)
        if symptom is None and index in answer.choice.custom_calls:
            symptom = check_free_text(call.function, position, answer)
        elif symptom is None:
            symptom = check_arguments(call.function, position, answer, checker)
        if symptom is not None:
            yield symptom
            continue
        sound_calls.append((position, call))
        arguments = _ESCAPED_REPLACEMENT.sub("\ufffd", call.function.arguments)
        for garbled in check_characters(call_field(position), arguments, answer):
            yield replace(garbled, offset=0)
    yield from _check_shared_ids(sound_calls)


def _check_parts(parts: list[ToolCallDelta], position: int, answer: Received) -> Symptom | None:
    """The symptom of one call's deltas, if clients can't join them into the right call."""
    call = answer.message.tool_calls[position]
    index = parts[0].index
    names = [part.function.name for part in parts if part.function.name]
    ids = [part.id for part in parts if part.id]
    result = ""
    if not names:
        problem = "never gets a name"
        if position:
            result = ", so it may be the rest of the call before it, under a new index"
    elif index != position:
        problem = "leaves a gap in the indexes"
    elif len(names) > 1 and _are_several_calls(parts, names, answer):
        problem = f"holds {len(names)} calls under one index"
        result = (
            f", which clients join into {quote(call.function.name)} with the arguments "
            f"{quote(call.function.arguments)}. The server's parser did not advance the index"
        )
    elif len(names) > 1 and len(ids) > 1:
        problem = f"gets an id {len(ids)} times"
        result = f", which clients join into {quote(call.id)}"
    elif len(names) > len(set(names)):
        problem = "gets its name again"
        result = f", which clients join into {quote(call.function.name)}"
    else:
        return None
    return _invalid_delta(f"Call {index} {problem}", result, call_field(position))


def _check_id(parts: list[ToolCallDelta], position: int, answer: Received) -> Iterator[Symptom]:
    """The symptom of an id that is missing or repeated. It explains no other fault of its call."""
    ids = [part.id for part in parts if part.id]
    field = f"{call_field(position)}.id"
    if not ids and not answer.choice.has_legacy_call:
        yield _invalid_delta(f"Call {position} never gets an id", "", field)
    elif len(ids) > 1:
        result = f", which clients join into {quote(''.join(ids))}"
        yield _invalid_delta(f"Call {position} gets an id {len(ids)} times", result, field)


def _invalid_delta(subject: str, result: str, field: str) -> Symptom:
    seen = f"{subject}{result}."
    return Symptom("invalid-delta", "error", seen, REPORT, field, subject, is_settled=True)


def _are_several_calls(parts: list[ToolCallDelta], names: list[str], answer: Received) -> bool:
    """Whether names under one index are those of several calls, not one's pieces or repeats."""
    arguments = "".join(part.function.arguments or "" for part in parts)
    ids = {part.id for part in parts if part.id}
    if len(ids) > 1 and re.search(r"\}\s*\{", arguments):
        return True
    tools = answer.context.schemas or {}
    return len(set(names)) > 1 and all(name in tools for name in names)


def _check_name(call: ToolCall, position: int, answer: Received) -> Symptom | None:
    name = call.function.name
    field = call_field(position)
    schemas = answer.context.schemas
    is_tool = schemas is not None and name in schemas
    markers = find_markers(f"{name} {call.id}", answer.context)
    if is_tool:
        markers = [marker for marker in markers if marker.start > len(name)]
    if markers:
        place = "name" if markers[0].start < len(name) else "id"
        value = name if place == "name" else call.id
        seen = f"{spellings(markers)} leaked into a call's {place}, {quote(value)}."
        causes = (
            f"The server's parser is on, but did not end the {place} there. The model may have "
            f"put the marker out of its usual order. {ASK_FOR_RAW}"
        )
        subject = f"{spellings(markers)} in a {place}"
        return Symptom("marker-leak", "error", seen, causes, field, subject, "server", 0)

    in_id = _NAME_IN_ID.fullmatch(call.id.strip())
    if in_id and in_id["name"] != name and (in_id["prefix"] or in_id["name"] in (schemas or {})):
        seen = f"A call's name is {quote(name)}, but its id {quote(call.id)} disagrees."
        causes = (
            "This format's name is taken from the id, so the server's parser probably cut the "
            f"name or mixed two calls up. {REPORT}"
        )
        severity: Severity = "warning" if is_tool else "error"
        return Symptom("unknown-tool", severity, seen, causes, field, name[:80], None, 0)
    if schemas is None or is_tool:
        return None
    seen = f"A call to {quote(name, 80)} arrived, which is not among the tools."
    causes = _why_no_tool(name, list(schemas) if position < _MOST_CALLS_EXPLAINED else None)
    return Symptom("unknown-tool", "error", seen, causes, field, name[:80], None, 0)


def _why_no_tool(name: str, tools: list[str] | None) -> str:
    if tools is None:
        return ""
    if not tools:
        return "The request has none, so the server's parser may have taken plain JSON for a call."
    longer = [tool for tool in tools if tool.startswith(name) or tool.endswith(name)]
    if longer:
        likeliest = f"It is a part of {quote(longer[0])}, so the server probably cut the name"
    elif inside := [tool for tool in tools if tool and tool in name]:
        likeliest = (
            f"It holds {listing(list(map(quote, inside)))}, so the server's parser probably left "
            "a part of the call's syntax, or another call, in the name"
        )
    else:
        return (
            "Either the model made the name up, or the server's parser took plain JSON or text "
            f"for a call, or cut the name. {escape_half_characters(suggestion(name[:80], tools))} "
            f"{ASK_FOR_RAW}"
        )
    return f"{likeliest}; or else the model wrote it so. {ASK_FOR_RAW}"


def _check_shared_ids(calls: list[tuple[int, ToolCall]]) -> Iterator[Symptom]:
    seen_ids = set()
    for position, call in calls:
        if call.id and call.id in seen_ids:
            seen = f"Two calls have the id {quote(call.id)}, so their results can't be told apart."
            field = f"{call_field(position)}.id"
            subject = "two calls with one id"
            yield Symptom("invalid-delta", "warning", seen, REPORT, field, subject, is_settled=True)
            return
        seen_ids.add(call.id)
