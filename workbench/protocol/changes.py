"""What a client changed between two requests of one conversation, and the undoing of it."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from workbench.core.text import common_prefix, differing_parts
from workbench.core.values import Json
from workbench.protocol.request import ChatRequest

Keys = tuple[str | int, ...]
ChangeKind = Literal[
    "timestamp",
    "nonce",
    "edited",
    "added",
    "removed",
    "reserialised",
    "dropped-reasoning",
    "reordered-tools",
    "other-tools",
    "inserted-messages",
    "removed-messages",
    "reordered-messages",
    "compacted",
    "other-cache",
]

REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
CACHE_SETTINGS = ("model", "cache_salt")
"""Requests that differ in one of these share no cache, whatever their prompts are."""

_PROMPT_SETTINGS = ("chat_template_kwargs", "reasoning_effort", "documents")
_OF_ALL_TOOLS = ("reordered-tools", "other-tools")
_OF_ALL_LATER_MESSAGES = (
    "inserted-messages",
    "removed-messages",
    "reordered-messages",
    "compacted",
)
_MOST_CHANGES = 200
_TIME = re.compile(r"\d:\d\d|\d{4}[-/]\d\d?[-/]\d|\d\d?/\d\d?/\d{4}|\b1[5-9]\d{8}(\d{3})?\b")
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Ju[nl]|Aug|Sep|Oct|Nov|Dec)(?:uary|ruary|ch|il|[ey]|ust|\w*ber)?"
_DATE_IN_WORDS = re.compile(
    rf"\b(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)\w*,? )?(?:{_MONTH} \d\d?|\d\d? {_MONTH}),? \d{{4}}"
)
_NONCE = re.compile(r"(?=[\w-]*\d)[\w-]{8,}|=[\da-f]{5,}\b")
_WORD_START = re.compile(r"\S*\Z")
_WORD_CHARS = 80
_DIGIT = re.compile(r"\d")
_ALIKE_SHARE = 0.7


@dataclass(frozen=True)
class FieldChange:
    """One field with two values. A value that is missing is None."""

    keys: Keys
    kind: ChangeKind
    before: Any
    after: Any

    @property
    def path(self) -> str:
        steps = (f"[{key}]" if isinstance(key, int) else f".{key}" for key in self.keys)
        return "".join(steps).removeprefix(".")

    @property
    def pattern(self) -> str:
        """What it has in common with the same change to another message or tool."""
        return " ".join([self.kind, *(key for key in self.keys if isinstance(key, str))])

    @property
    def message(self) -> int | None:
        """The index of the message that it lies in."""
        if self.keys[0] == "messages" and len(self.keys) > 1:
            return int(self.keys[1])
        return None


def changes_between(earlier: ChatRequest, request: ChatRequest) -> list[FieldChange]:
    """The differences in what a prompt is made of. Messages that were appended are none.

    >>> ask = lambda text: ChatRequest(messages=[{"role": "system", "content": text}])
    >>> [(change.path, change.kind) for change in changes_between(ask("At 9:15"), ask("At 9:16"))]
    [('messages[0].content', 'timestamp')]
    """
    changes = list(_tool_changes(earlier.tools or [], request.tools or []))
    for name in _PROMPT_SETTINGS:
        changes += _value_changes(getattr(earlier, name), getattr(request, name), (name,))
    changes += islice(_message_changes(earlier.messages, request.messages), _MOST_CHANGES)
    return changes


def whole_changes(earlier: ChatRequest, request: ChatRequest) -> list[FieldChange]:
    """Each tool and message that differs at all, as one change.

    `changes_between` passes over what few templates show: a null, a mark, or 1.0 for 1.
    """
    rearranged = [
        change
        for change in changes_between(earlier, request)
        if change.kind in (*_OF_ALL_TOOLS, *_OF_ALL_LATER_MESSAGES)
    ]
    starts = {change.keys for change in rearranged}
    found = []
    for name in ("tools", "messages"):
        pairs = zip(getattr(earlier, name) or (), getattr(request, name) or (), strict=False)
        for index, (old, new) in enumerate(pairs):
            keys = (name, index)
            if keys in starts:
                break
            if old is not new and repr(old) != repr(new):
                is_edited = any(_value_changes(old, new, keys))
                found.append(FieldChange(keys, "edited" if is_edited else "reserialised", old, new))
    return [*found, *rearranged] if found else []


def cache_change(earlier: ChatRequest, request: ChatRequest) -> FieldChange | None:
    """The setting that keeps two requests from sharing a cache, if there is one."""
    for name in CACHE_SETTINGS:
        before = getattr(earlier, name)
        after = getattr(request, name)
        if before != after:
            return FieldChange((name,), "other-cache", before, after)
    return None


def undone(
    request: ChatRequest, earlier: ChatRequest, changes: Sequence[FieldChange]
) -> ChatRequest:
    """The request as it would be without these changes."""
    fields = {name: getattr(request, name) for name in ("messages", "tools", *_PROMPT_SETTINGS)}
    for change in changes:
        if change.kind in _OF_ALL_TOOLS:
            fields["tools"] = earlier.tools
        elif change.kind in _OF_ALL_LATER_MESSAGES:
            kept = len(request.messages) if change.message is None else change.message
            messages = [*fields["messages"][:kept], *earlier.messages[kept:]]
            if messages[-1]["role"] == "assistant":
                messages.append(request.messages[-1])
            fields["messages"] = messages
        else:
            fields = _with_value(fields, change.keys, change.before)
    return request.model_copy(update={**dict.fromkeys(_PROMPT_SETTINGS), **fields})


def tool_name(tool: Json) -> str:
    """A tool's name, or for one that a server has built in, its type."""
    function = tool.get("function", tool)
    return str(function.get("name") or tool.get("type"))


def content_text(content: object) -> str:
    """The text of a message's content, in whichever form it is."""
    if content is None or isinstance(content, str):
        return content or ""
    if not isinstance(content, list):
        return json.dumps(content, ensure_ascii=False, default=str)
    texts = (part.get("text") if isinstance(part, dict) else part for part in content)
    return "\n".join(text for text in texts if isinstance(text, str))


def are_alike(left: str, right: str) -> bool:
    """Whether two texts differ only in a small part, or only in words with digits."""
    if left == right:
        return True
    _, left_rest, right_rest = differing_parts(left, right)
    differing = max(len(left_rest), len(right_rest))
    if differing <= (1 - _ALIKE_SHARE) * max(len(left), len(right)):
        return True
    return _words_without_digits(left) == _words_without_digits(right)


def _words_without_digits(text: str) -> list[str]:
    return [word for word in text.split() if not _DIGIT.search(word)]


def _with_value(container: Any, keys: Keys, value: object) -> Any:
    """A copy with a value at the keys. It shares all that is not on the way there."""
    key, *rest = keys
    copy = container.copy()
    if rest:
        copy[key] = _with_value(container[key], tuple(rest), value)
    elif value is None and isinstance(copy, dict):
        copy.pop(key, None)
    else:
        copy[key] = value
    return copy


def _tool_changes(before: list[Json], after: list[Json]) -> Iterator[FieldChange]:
    old_names = list(map(tool_name, before))
    new_names = list(map(tool_name, after))
    shared = common_prefix(old_names, new_names)
    for index in range(shared):
        yield from _value_changes(before[index], after[index], ("tools", index))
    if old_names == new_names:
        return
    keys: Keys = ("tools", shared) if shared < len(after) else ("tools",)
    is_reordered = sorted(old_names) == sorted(new_names)
    kind: ChangeKind = "reordered-tools" if is_reordered else "other-tools"
    yield FieldChange(keys, kind, ", ".join(old_names), ", ".join(new_names))


def _message_changes(before: list[Json], after: list[Json]) -> Iterator[FieldChange]:
    for index, old in enumerate(before):
        if index == len(after):
            yield FieldChange(("messages",), "removed-messages", old, None)
            return
        changes = list(_value_changes(old, after[index], ("messages", index)))
        if not changes:
            continue
        kind = _rearrangement(before, after, index)
        if kind is not None:  # From here on, an index no longer names the same message.
            yield FieldChange(("messages", index), kind, old, after[index])
            return
        yield from changes


def _rearrangement(before: list[Json], after: list[Json], index: int) -> ChangeKind | None:
    """How another message came to stand at an index, or None if the message was only edited."""
    old = before[index]
    new = after[index]
    is_same_role = old["role"] == new["role"]
    following = before[index + 1 : index + 3]
    if is_same_role and following and following == after[index + 1 : index + 1 + len(following)]:
        return None
    if new in before[index + 1 :]:
        is_moved = old in after[index + 1 : len(before)] and old not in before[index + 1 :]
        return "reordered-messages" if is_moved else "removed-messages"
    is_shorter = len(after) < len(before)
    if not is_shorter and old in after[index + 1 : -1]:
        return "inserted-messages"
    if is_same_role and (not is_shorter or old["role"] in ("system", "developer")):
        return None
    if is_same_role and are_alike(content_text(old.get("content")), _text_or_nothing(new)):
        return None
    return "compacted" if is_shorter else "removed-messages"


def _text_or_nothing(message: Json) -> str:
    """A message's text. Where it has none, a text that no other is like."""
    return content_text(message.get("content")) or "\0"


def _value_changes(before: object, after: object, keys: Keys) -> Iterator[FieldChange]:
    if before is after:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        yield from _object_changes(before, after, keys)
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for index, (old, new) in enumerate(zip(before, after, strict=True)):
            yield from _value_changes(old, new, (*keys, index))
    elif before != after and not _is_same_content(before, after, keys):
        yield FieldChange(keys, _kind_of(before, after, keys), before, after)


def _object_changes(before: Json, after: Json, keys: Keys) -> Iterator[FieldChange]:
    # The order of keys matters only where a template writes an object as JSON.
    is_written = keys[0] == "tools" or "arguments" in keys
    old_order = [key for key in before if key in after]
    if is_written and old_order != [key for key in after if key in before]:
        yield FieldChange(keys, "reserialised" if before == after else "edited", before, after)
        return
    for key in {**before, **after}:
        if key != "cache_control":  # Clients move it at every step, and no prompt has it.
            yield from _value_changes(before.get(key), after.get(key), (*keys, key))


def _is_same_content(before: object, after: object, keys: Keys) -> bool:
    """Whether both are one text: as a string, as its only part, or as nothing."""
    return keys[-1] == "content" and _as_string(before) == _as_string(after)


def _as_string(content: object) -> object:
    if isinstance(content, list) and len(content) == 1 and isinstance(content[0], dict):
        return content[0].get("text", content)
    return content or ""


def _kind_of(before: object, after: object, keys: Keys) -> ChangeKind:
    if not after and keys[-1] in REASONING_KEYS and keys[0] == "messages":
        return "dropped-reasoning"
    if before is None:
        return "added"
    if after is None:
        return "removed"
    if _decoded(before) == _decoded(after):
        return "reserialised"
    old = _as_string(before)
    new = _as_string(after)
    if isinstance(old, str) and isinstance(new, str):
        return _kind_of_edit(old, new)
    return "edited"


def _decoded(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def _kind_of_edit(before: str, after: str) -> ChangeKind:
    """What the first word that differs looks like."""
    offset = common_prefix(before, after)
    words = [_word_at(text, offset) for text in (before, after)]
    is_date = _is_in_date(before, offset) and _is_in_date(after, offset)
    if is_date or all(_TIME.search(word) for word in words):
        return "timestamp"
    if all(_NONCE.search(word) for word in words) and len(before) == len(after):
        return "nonce"
    return "edited"


def _is_in_date(text: str, offset: int) -> bool:
    dates = _DATE_IN_WORDS.finditer(text, max(offset - _WORD_CHARS, 0), offset + _WORD_CHARS)
    return any(date.start() <= offset < date.end() for date in dates)


def _word_at(text: str, offset: int) -> str:
    start = _WORD_START.search(text[max(offset - _WORD_CHARS, 0) : offset])
    ending = re.split(r"\s", text[offset : offset + _WORD_CHARS], maxsplit=1)[0]
    return (start[0] if start else "") + ending
