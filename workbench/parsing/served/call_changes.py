"""How a call that arrived differs from the call that the model wrote."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.core.text import common_prefix, escape_half_characters
from workbench.core.values import Json
from workbench.parsing.arguments import json_problem
from workbench.parsing.changes import ChangeKind, OutputChange
from workbench.parsing.readers.schema_types import parameter_types
from workbench.parsing.served.alignment import gaps_between
from workbench.parsing.served.raw_output import WrittenOutput
from workbench.parsing.sink import Call
from workbench.protocol.response import Function

_LAYOUT_OR_STRING = re.compile(r'\s+|("(?:[^"\\]|\\.)*+"?)', re.DOTALL)
_MOST_PAIRED_CALLS = 200  # Each is compared with every other. Later ones are paired in order.
_MOST_DEPTH = 20


def pair_calls(written: list[Function], served: list[Function]) -> dict[int, int]:
    """For each written call that arrived, the position at which it did.

    Equal calls are paired first, then those with one name, and last those that are alike at all.
    """
    if max(len(written), len(served)) > _MOST_PAIRED_CALLS:
        return {position: position for position in range(min(len(written), len(served)))}
    left = [(call.name, _canonical(call.arguments)) for call in written]
    right = [(call.name, _canonical(call.arguments)) for call in served]
    scores = []
    for ours, (name, arguments) in enumerate(left):
        for theirs, (other_name, other_arguments) in enumerate(right):
            is_equal = arguments == other_arguments
            if is_equal or name in other_name or other_name in name:
                shared = common_prefix(arguments, other_arguments)
                scores.append((name == other_name, is_equal, shared, -ours, -theirs))
    pairs: dict[int, int] = {}
    for *_, minus_ours, minus_theirs in sorted(scores, reverse=True):
        if -minus_ours not in pairs and -minus_theirs not in pairs.values():
            pairs[-minus_ours] = -minus_theirs
    return pairs


def is_among(written: Function, served: Function) -> bool:
    """Whether a call's arguments are a later part of another's, as when both get one index."""
    return _without_layout(written.arguments) in _without_layout(served.arguments)[1:]


@dataclass(frozen=True)
class CallPair:
    """A call in the raw output, and the call that the client got for it."""

    raw: WrittenOutput
    call: Call
    written: Function
    served: Function
    field: str
    schema: Json | None

    def changes(self) -> Iterator[OutputChange]:
        """The differences in the name and the values. Spacing and escapes in JSON are none."""
        if self.written.name != self.served.name:
            yield from self._text_changes("name", self.written.name, self.served.name)
        wrote = self.written.arguments
        got = self.served.arguments
        if json_problem(wrote) is None and json_problem(got) is None:
            yield from self._object_changes("arguments", json.loads(wrote), json.loads(got), 0)
        elif _without_layout(wrote) != _without_layout(got):
            yield self._broken_arguments(wrote, got)

    def _broken_arguments(self, wrote: str, got: str) -> OutputChange:
        forms = [wrote]
        if json_problem(wrote) is None:
            forms += [json.dumps(json.loads(wrote), ensure_ascii=flag) for flag in (False, True)]
        short = _without_layout(got)
        for form in forms:
            if _without_layout(form).startswith(short):
                lost = form[_length_with_layout(form, len(short)) :]
                return self._change("lost", "arguments", lost, "", is_tail=True)
            if _without_layout(form).endswith(short):
                kept_from = len(_without_layout(form)) - len(short)
                return self._change(
                    "lost", "arguments", form[: _length_with_layout(form, kept_from)], ""
                )
            if short.startswith(_without_layout(form)):
                surplus = got[_length_with_layout(got, len(_without_layout(form))) :]
                return self._addition("arguments", surplus)
        return self._change("changed", "arguments", wrote, got)

    def _object_changes(
        self, path: str, wrote: Json, got: Json, depth: int
    ) -> Iterator[OutputChange]:
        for key, value in wrote.items():
            if key not in got:
                yield self._change("lost", f"{path}.{key}", _as_json(value), "")
            elif depth or not self._is_type_unknown(key, value, got[key]):
                yield from self._value_changes(f"{path}.{key}", value, got[key], depth + 1)
        for key, value in got.items():
            if key not in wrote:
                yield self._change("added", f"{path}.{key}", "", _as_json(value))

    def _value_changes(
        self, path: str, wrote: object, got: object, depth: int
    ) -> Iterator[OutputChange]:
        if isinstance(wrote, dict) and isinstance(got, dict) and depth < _MOST_DEPTH:
            yield from self._object_changes(path, wrote, got, depth)
        elif isinstance(wrote, str) and isinstance(got, str):
            yield from self._text_changes(path, wrote, got)
        elif json_type(wrote) != json_type(got):
            yield self._change("retyped", path, _as_json(wrote), _as_json(got))
        elif isinstance(wrote, list) and isinstance(got, list) and len(wrote) == len(got):
            for position, items in enumerate(zip(wrote, got, strict=True)):
                if depth < _MOST_DEPTH:
                    yield from self._value_changes(f"{path}[{position}]", *items, depth + 1)
        elif wrote != got:
            yield self._change("changed", path, _as_json(wrote), _as_json(got))

    def _text_changes(self, path: str, wrote: str, got: str) -> Iterator[OutputChange]:
        if wrote == got:
            return
        if wrote.strip() == got.strip() and got in wrote:
            yield self._change("trimmed", path, wrote, got)
            return
        gaps = gaps_between(wrote, got)
        if all(gap.start == gap.end for gap in gaps) and got in self._call_text:
            yield self._change("leaked", path, wrote, got, located=got)
        elif len(gaps) == 1 and gaps[0].copy_start == gaps[0].copy_end:
            start, _ = self._place_of(wrote)
            lost = wrote[gaps[0].start : gaps[0].end]
            if self.raw.text.startswith(wrote, start):
                start += gaps[0].start
                yield OutputChange(
                    "lost", f"{self.field}.{path}", start, start + len(lost), lost, ""
                )
            else:
                yield self._change("lost", path, lost, "")
        else:
            yield self._change("changed", path, wrote, got)

    def _is_type_unknown(self, key: str, wrote: object, got: object) -> bool:
        """Whether two values are the same text, which neither the format nor a schema types."""
        if not self.raw.has_untyped_values or parameter_types(self.schema or {}, key):
            return False
        return json_type(wrote) != json_type(got) and _as_word(wrote) == _as_word(got)

    def _addition(self, path: str, surplus: str) -> OutputChange:
        """More text than the arguments have, which may be the markup or the call after them."""
        start = self.raw.text.find(surplus.strip(), self._place_of(self.written.arguments)[1])
        if start < 0:
            return self._change("added", path, "", surplus)
        end = start + len(surplus.strip())
        return OutputChange("leaked", f"{self.field}.{path}", start, end, surplus, surplus)

    def _change(
        self,
        kind: ChangeKind,
        path: str,
        wrote: str,
        got: str,
        *,
        located: str | None = None,
        is_tail: bool = False,
    ) -> OutputChange:
        start, end = self._place_of(located or wrote, self._start_of(path), is_tail=is_tail)
        texts = map(escape_half_characters, (f"{self.field}.{path}", wrote, got))
        field, wrote, got = texts
        return OutputChange(kind, field, start, end, wrote, got)

    def _start_of(self, path: str) -> int:
        """Where the value at a path may begin: after the keys that lead to it."""
        position = self.call.start
        if path != "name":
            position = self._after(self.written.name, position)
        for key in re.findall(r"\.([^.\[]+)", path):
            position = self._after(key, position)
        return position

    def _after(self, word: str, position: int) -> int:
        found = self.raw.text.find(word, position, self.call.end)
        return position if found < 0 else found + len(word)

    def _place_of(
        self, text: str, after: int | None = None, *, is_tail: bool = False
    ) -> tuple[int, int]:
        """Where the call spells a text, plainly or as JSON does. At worst, it is the whole call."""
        if not text:
            return self.call.end, self.call.end
        find = self.raw.text.rfind if is_tail else self.raw.text.find
        end = self._end_of_arguments if is_tail else self.call.end
        escaped = [json.dumps(text, ensure_ascii=flag)[1:-1] for flag in (False, True)]
        for spelling in (text, *escaped, text.strip('"')):
            for start in (after or self.call.start, self.call.start):
                found = find(spelling, start, end)
                if found >= 0:
                    return found, found + len(spelling)
        return self.call.start, self.call.end

    @property
    def _end_of_arguments(self) -> int:
        ends = [
            segment.end
            for segment in self.raw.parse.segments
            if segment.kind == "arguments" and self.call.start <= segment.start < self.call.end
        ]
        return max(ends, default=self.call.end)

    @property
    def _call_text(self) -> str:
        return self.raw.text[self.call.start :]


def json_type(value: object) -> str:
    """What JSON calls the type of a decoded value."""
    names = {bool: "boolean", str: "string", list: "array", dict: "object", type(None): "null"}
    return names.get(type(value), "number")


def _as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _as_word(value: object) -> str:
    """A value's text, without what Python and JSON spell differently."""
    text = value if isinstance(value, str) else _as_json(value)
    return re.sub(r"""[\s"']""", "", text).lower().replace("none", "null")


def _canonical(arguments: str) -> str:
    if json_problem(arguments) is None:
        arguments = _as_json(json.loads(arguments))
    return _without_layout(arguments)


def _without_layout(arguments: str) -> str:
    """JSON text, whole or not, without the whitespace outside its strings."""
    return _LAYOUT_OR_STRING.sub(lambda found: found[1] or "", arguments)


def _length_with_layout(arguments: str, length: int) -> int:
    """How many characters of JSON text make up so many of `_without_layout`'s."""
    for found in _LAYOUT_OR_STRING.finditer(arguments):
        if found.start() >= length:
            break
        if found[1] is None:
            length += len(found[0])
    return length
