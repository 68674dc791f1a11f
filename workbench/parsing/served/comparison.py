"""Every difference between a raw output and the answer that a server made of it."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from workbench.core.codes import Blame
from workbench.parsing.arguments import json_problem
from workbench.parsing.changes import OutputChange
from workbench.parsing.served.call_changes import CallPair, is_among, pair_calls
from workbench.parsing.served.early_stop import stop_of_output
from workbench.parsing.served.markers import judge_markers
from workbench.parsing.served.raw_output import WrittenOutput
from workbench.parsing.served.received import Received
from workbench.parsing.served.reencoding import decoded_again, how_reencoded
from workbench.parsing.served.symptom import ALL_CALLS, call_field
from workbench.parsing.served.text_changes import TEXT_FIELDS, TextChanges
from workbench.parsing.sink import Call
from workbench.protocol.response import Function, Message

_WORD = re.compile(r"[^\W\d_]{3,}")
_LIKE_A_STOP_STRING = re.compile(r"[A-Z]\w*:|[A-Z_]{3,}|#{2,}|-{3,}|</\w+>")
_JSON_WORDS = ("true", "false", "null")
_MOST_WORDS_SOUGHT = 300
_MOST_CHANGES = 200


@dataclass
class Differences:
    """The changes, and what is known about whole calls."""

    changes: list[OutputChange] = field(default_factory=list)
    left_as_text: dict[str, list[Call]] = field(default_factory=dict)
    """The model's calls that arrived as text, by the field that holds them."""
    unread: list[int] = field(default_factory=list)
    """The positions of the served calls that the server read in what the format takes for text."""
    mentions: list[OutputChange] = field(default_factory=list)
    """Markers that the model only spoke of. The format takes them for markup; the server didn't."""
    unseen: list[OutputChange] = field(default_factory=list)
    """What an answer lacks whose capture is not whole. It may have been sent."""


def find_differences(raw: WrittenOutput, answer: Received) -> Differences:
    """What a client got, against what the format reads in the raw output."""
    result = Differences()
    texts = TextChanges(raw, _without_prefill(raw, answer))
    written = [call.function for call in raw.parse.message.tool_calls]
    served = [call.function for call in answer.message.tool_calls]
    pairs = pair_calls(written, served)

    changes: list[OutputChange] = []
    for position, call in enumerate(raw.calls):
        if position in pairs:
            changes += _paired(raw, call, written[position], pairs[position], answer)
        elif holder := texts.field_holding(call.start, call.end):
            result.left_as_text.setdefault(holder, []).append(call)
        elif position and served and answer.context.setting("parallel_tool_calls") is False:
            continue  # Servers then keep only the first call.
        elif not any(is_among(written[position], other) for other in served):
            text = raw.text[call.start : call.end]
            lost = OutputChange("lost", call_field(position), call.start, call.end, text, "")
            changes.append(replace(lost, blame=_blame_for(call, raw, answer)))
    for position, function in enumerate(served):
        if position in pairs.values():
            continue
        if _is_in_text(function, raw):
            result.unread.append(position)
            changes += _trimmed_values(function, position, raw)
        else:
            end = len(raw.text)
            got = f"{function.name} {function.arguments}"
            changes.append(OutputChange("added", call_field(position), end, end, "", got))

    changes += _reordered(raw, pairs)

    text_changes = _with_encodings_as_one(list(texts.changes()), raw, answer)
    is_placed_rightly = not result.left_as_text and all(
        change.kind != "moved" for change in text_changes
    )
    for change in text_changes:
        if is_placed_rightly and _is_a_mention(change, answer):
            result.mentions.append(change)
        elif not _is_expected(change, raw, answer, result):
            changes.append(_blamed(change, raw, answer))
    if answer.is_broken_off or answer.stream.is_excerpt:
        unseen = [change for change in changes if change.kind == "lost"]
        result.unseen = [replace(change, blame=None) for change in unseen[:_MOST_CHANGES]]
        changes = [change for change in changes if change.kind != "lost"]
    result.changes = sorted(changes, key=lambda change: change.start)[:_MOST_CHANGES]
    return result


def strange_share(raw: WrittenOutput, answer: Received) -> float:
    """The share of the words that arrived which the raw output does not have."""
    texts = [answer.reasoning, answer.content]
    texts += [_decoded(call.function.arguments) for call in answer.message.tool_calls]
    arguments = [_decoded(call.function.arguments) for call in raw.parse.message.tool_calls]
    known = " ".join([raw.text, answer.prefill, *arguments, *_JSON_WORDS])
    # Words run together where a server drops the markers or the spaces between them.
    known += "".join(re.findall(r"\w", re.sub(r"<[^<>\s]{1,40}>", "", raw.text)))
    share = _share_not_in(known, texts)
    return share and min(share, _share_not_in(known, list(map(decoded_again, texts))))


def _share_not_in(known: str, texts: list[str]) -> float:
    words = list(dict.fromkeys(_WORD.findall(" ".join(texts))))[:_MOST_WORDS_SOUGHT]
    return sum(word not in known for word in words) / max(len(words), 1)


def _reordered(raw: WrittenOutput, pairs: dict[int, int]) -> Iterator[OutputChange]:
    """One change for calls that arrived in another order. It numbers them as they were written."""
    written = sorted(pairs)
    arrived = sorted(pairs, key=pairs.__getitem__)
    if arrived != written:
        wrote, got = (", ".join(f"call {at + 1}" for at in order) for order in (written, arrived))
        yield OutputChange("changed", ALL_CALLS, raw.calls[0].start, raw.calls[-1].end, wrote, got)


def _with_encodings_as_one(
    changes: list[OutputChange], raw: WrittenOutput, answer: Received
) -> list[OutputChange]:
    """The changes in texts, with a single one for a text that only has another encoding."""
    for name in TEXT_FIELDS:
        own = [change for change in changes if change.field == name]
        wrote = (getattr(raw.parse.message, name) or "").strip()
        got = getattr(answer, name).strip(" \t\r\n")  # Misread bytes may look like spaces.
        if own and how_reencoded(wrote, got):
            parts = [segment for segment in raw.parse.segments if segment.kind == name]
            whole = OutputChange("changed", name, parts[0].start, parts[-1].end, wrote, got)
            changes = [whole, *(change for change in changes if change.field != name)]
    return changes


def _without_prefill(raw: WrittenOutput, answer: Received) -> Message:
    prefill = answer.prefill
    if not prefill or (raw.parse.message.content or "").startswith(prefill):
        return answer.message
    return answer.message.model_copy(update={"content": answer.content.removeprefix(prefill)})


def _is_a_mention(change: OutputChange, answer: Received) -> bool:
    if change.kind != "leaked":
        return False
    text = getattr(answer, change.field)
    markers = judge_markers(text, answer.context, has_calls=bool(answer.message.tool_calls))
    is_mentioned = any(marker.text in change.wrote for marker in markers.mentioned)
    return is_mentioned and not markers.leaked and not markers.foreign


def _decoded(arguments: str) -> str:
    """The text of arguments without JSON's escapes, which would seem to be letters."""
    if json_problem(arguments) is None:
        arguments = json.dumps(json.loads(arguments), ensure_ascii=False)
    return re.sub(r"\\+(u\w{4}|.)", " ", arguments)


def _paired(
    raw: WrittenOutput, call: Call, written: Function, position: int, answer: Received
) -> Iterator[OutputChange]:
    served = answer.message.tool_calls[position].function
    schema = (answer.context.schemas or {}).get(written.name)
    pair = CallPair(raw, call, written, served, call_field(position), schema)
    for change in pair.changes():
        if call.is_cut and change.kind == "lost" and change.field.endswith("].arguments"):
            wrote = _without_our_closers(change.wrote, raw.text[call.start : call.end].rstrip())
            if not wrote:
                continue
            change = replace(change, wrote=wrote)
        is_broken = call.is_cut or json_problem(written.arguments) is not None
        blame = _blame_for(call, raw, answer) if is_broken else "server"
        yield replace(change, blame=blame)


def _without_our_closers(tail: str, call_text: str) -> str:
    """The end of a cut call's arguments, without what our own parser added to close them."""
    while tail.endswith(('"', "}", "]", "{")) and tail not in call_text[-2 * len(tail) :]:
        tail = tail[:-1]
    return tail


def _blame_for(call: Call, raw: WrittenOutput, answer: Received) -> Blame | None:
    """Who answers for a call that did not arrive as it was written."""
    if call.is_cut and (answer.is_cut or answer.is_broken_off):
        return None
    if call.is_cut and raw.ends_inside_call and stop_of_output(answer, raw.ending):
        return None
    if answer.context.schemas == {} or answer.context.setting("tool_choice") == "none":
        return None
    if raw.other_format is not None:
        return None
    tools = answer.context.schemas
    is_no_tool = tools is not None and call.name not in tools
    return "model" if is_no_tool or raw.is_faulty(call) else "server"


def _blamed(change: OutputChange, raw: WrittenOutput, answer: Received) -> OutputChange:
    """A change in a text, with the blame of the call that it is a part of."""
    if change.kind == "moved" and change.field == "reasoning" and raw.parse.thinking is None:
        has_thought = bool(raw.parse.message.reasoning) or raw.has_think_markers
        return change if has_thought else replace(change, blame=None)
    if change.kind == "lost" and _may_be_stop_string(change, raw, answer):
        return replace(change, blame=None)
    if change.kind != "leaked":
        return change
    blames = [
        _blame_for(call, raw, answer)
        for call in raw.attempts
        if call.start < change.end and change.start < call.end
    ]
    is_of_a_call = not any(word in change.wrote.lower() for word in ("think", "thought"))
    if not blames and not raw.calls and raw.syntax_faults and is_of_a_call:
        is_cut = answer.is_cut or answer.is_broken_off
        blames = [None if is_cut or raw.other_format else "model"]
    if change.start >= len(raw.parse.text):  # That is the stop token.
        return change
    others = [blame for blame in blames if blame != "server"]
    return replace(change, blame=others[0]) if others else change


def _may_be_stop_string(change: OutputChange, raw: WrittenOutput, answer: Received) -> bool:
    """Whether the lost end of a text looks like a stop string of a request that we lack."""
    if answer.context.request is not None or answer.choice.finish_reason != "stop":
        return False
    is_last = change.field == "content" and change.end >= len(raw.parse.text.rstrip())
    return is_last and _LIKE_A_STOP_STRING.fullmatch(change.wrote.strip()) is not None


def _is_expected(
    change: OutputChange, raw: WrittenOutput, answer: Received, found: Differences
) -> bool:
    """Whether a text is missing for a good reason."""
    if change.kind != "lost":
        return False
    if change.field == "reasoning":
        return answer.context.setting("include_reasoning") is False
    is_cut_marker = answer.is_cut and any(
        marker.startswith(change.wrote.strip()) for marker in raw.format.markers.values()
    )
    return bool(found.unread) or (is_cut_marker and change.end == len(raw.parse.text))


def _is_in_text(function: Function, raw: WrittenOutput) -> bool:
    """Whether a served call's words are in a part of the output that is no call of the format."""
    outside = list(raw.text)
    for call in raw.calls:
        outside[call.start : call.end] = " " * (call.end - call.start)
    text = "".join(outside)
    words = [
        word for word in _WORD.findall(_decoded(function.arguments)) if word not in _JSON_WORDS
    ]
    is_named = bool(function.name) and function.name in text
    return is_named or any(word in text for word in words) or not raw.calls


def _trimmed_values(
    function: Function, position: int, raw: WrittenOutput
) -> Iterator[OutputChange]:
    """The values that lost an indent. With no format for a call, no other loss can be told."""
    if json_problem(function.arguments) is not None:
        return
    for key, value in json.loads(function.arguments).items():
        if not isinstance(value, str) or not value or value != value.lstrip():
            continue
        start = raw.text.find(value)
        before = raw.text[: max(start, 0)]
        lead = before.rstrip(" \t")
        if len(before) - len(lead) > 1 and lead[-1:] in ("", ">", "\n"):
            end = start + len(value)
            if not raw.text[end:].strip():
                end = len(raw.text)
            path = f"{call_field(position)}.arguments.{key}"
            yield OutputChange("trimmed", path, len(lead), end, raw.text[len(lead) : end], value)
