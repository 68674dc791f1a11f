"""Arguments in tags that are named after their keys: `<port>Brest</port><days>2</days>`."""

import re
from collections.abc import Iterator
from json.encoder import encode_basestring

from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import ESCAPED_IN_JSON, Handback, Reader, Schemas
from workbench.parsing.readers.schema_types import members, typed_json, types_of
from workbench.parsing.sink import MARKER, Call, Sink

_MOST_KEY_CHARS = 256
_MOST_DEPTH = 32


class _Tags:
    """The spelling of the two tags."""

    def __init__(self, opening: str, closing: str) -> None:
        self._opening = opening
        self._closing = closing
        before, after = map(re.escape, opening.split("{key}"))
        self.next_opening = re.compile(rf"{before}([^\s<>/]{{1,{_MOST_KEY_CHARS}}}?){after}")
        self.special_chars = ESCAPED_IN_JSON | {closing[0]}
        self.longest = len(opening) + _MOST_KEY_CHARS

    def of(self, key: str) -> tuple[str, str]:
        return self._opening.replace("{key}", key), self._closing.replace("{key}", key)

    def children(self, text: str) -> list[tuple[str, str]] | None:
        """The key and text of each element, or None if there is anything else in the text."""
        children = []
        position = 0
        while found := self.next_opening.search(text, position):
            if text[position : found.start()].strip():
                return None
            end = next(self._ends(found[1], text, found.end()), None)
            if end is None:
                return None
            children.append((found[1], text[found.end() : end.start()]))
            position = end.end()
        return None if text[position:].strip() else children

    def _ends(self, key: str, text: str, position: int) -> Iterator[re.Match[str]]:
        """The closing tags that belong to no inner element of the same name."""
        opening, closing = self.of(key)
        depth = 0
        for tag in re.compile(f"{re.escape(opening)}|{re.escape(closing)}").finditer(
            text, position
        ):
            depth += 1 if tag[0] == opening else -1
            if depth < 0:
                yield tag


class ElementArguments(Reader):
    """A reader that writes elements as a JSON object.

    A value that the schema says is a string streams. Any other is converted when it ends. It may be
    JSON, or elements again: those of an array all have one name, such as `item`.
    """

    def __init__(self, sink: Sink, call: Call, schemas: Schemas, tags: tuple[str, str]) -> None:
        super().__init__(sink, call)
        self._root = schemas.get(call.name, {})
        self._tags = _Tags(*tags)
        self._waiting = ""  # The end of the text, in which a tag may begin.
        self._key: str | None = None
        self._schemas: list[object] = []
        self._is_string = False
        self._depth = 0  # Of inner elements that have the key's name too.
        self._value: list[str] = []
        self._value_start = 0

    @property
    def is_complete(self) -> bool:
        return self._key is None

    def special_chars(self, state: State) -> frozenset[str] | None:
        if self._key is not None and self._is_string and not self._waiting:
            return self._tags.special_chars
        return None

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        offset -= len(self._waiting)
        text = self._waiting + text
        position = 0
        while True:
            if self._key is None:
                following = self._read_opening(text, position, offset)
            else:
                following = self._read_value(self._key, text, position, offset)
            if following == position:
                break
            position = following
        self._waiting = text[position:]
        self.in_string = self._key is not None
        return None

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        if self._key is not None:
            self._take(self._waiting, offset - len(self._waiting))
            self.call.problem = f"{self._tags.of(self._key)[1]} is missing"
            self._end_value(offset)
        if self.call.has_arguments:
            self.sink.arguments(self.call, "}")
        was_whole = self.call.problem is None
        return super().close(state, offset, cut=cut and not (was_whole and state.may_end))

    def _read_opening(self, text: str, position: int, offset: int) -> int:
        """Read up to the end of the next opening tag. Returns the new position."""
        found = self._tags.next_opening.search(text, position)
        if found is None:
            return max(position, len(text) - self._tags.longest)
        self._key = found[1]
        self._schemas = members([self._root], self._key, self._root)
        self._is_string = types_of(self._schemas, self._root) == {"string"}
        self._value = []
        self._value_start = offset + found.end()
        lead = ", " if self.call.has_arguments else "{"
        quote = '"' if self._is_string else ""
        json_text = f"{lead}{encode_basestring(self._key)}: {quote}"
        self.write(json_text, offset + found.start(1), offset + found.end(1))
        self.mark(MARKER, offset + found.start(), offset + found.end())
        return found.end()

    def _read_value(self, key: str, text: str, position: int, offset: int) -> int:
        """Read up to the next tag of this key, or to what may begin one."""
        opening, closing = self._tags.of(key)
        tags = (closing,) if self._is_string else (opening, closing)
        places = [(start, tag) for tag in tags if (start := text.find(tag, position)) >= 0]
        if not places:
            end = _unfinished_start(text, position, tags)
            self._take(text[position:end], offset + position)
            return end
        start, tag = min(places)
        end = start + len(tag)
        if tag == opening or self._depth:
            self._depth += 1 if tag == opening else -1
            self._take(text[position:end], offset + position)
        else:
            self._take(text[position:start], offset + position)
            self._end_value(offset + start)
            self.mark(MARKER, offset + start, offset + end)
        return end

    def _take(self, text: str, offset: int) -> None:
        if self._is_string:
            self.write(encode_basestring(text)[1:-1], offset, offset + len(text))
        else:
            self._value.append(text)

    def _end_value(self, offset: int) -> None:
        self._key = None
        if self._is_string:
            self.sink.arguments(self.call, '"')
        else:
            json_text = self._json("".join(self._value), self._schemas, 0)
            self.write(json_text, self._value_start, offset)

    def _json(self, text: str, schemas: list[object], depth: int) -> str:
        """The JSON for the text of one element."""
        root = self._root
        types = types_of(schemas, root)
        may_nest = not types or not types.isdisjoint({"array", "object"})
        children = self._tags.children(text) if may_nest and depth < _MOST_DEPTH else None
        if children is None or (not children and (not types or "string" in types)):
            return typed_json(text, types)
        is_array = "array" in types
        if is_array == ("object" in types):
            is_array = all(key == "item" for key, _ in children)
        values = [
            self._json(child, members(schemas, None if is_array else key, root), depth + 1)
            for key, child in children
        ]
        if is_array:
            return f"[{', '.join(values)}]"
        keys = [encode_basestring(key) for key, _ in children]
        return f"{{{', '.join(map('{}: {}'.format, keys, values))}}}"


def _unfinished_start(text: str, position: int, tags: tuple[str, ...]) -> int:
    """Where the end of the text may begin one of the tags, or else its length."""
    for start in range(max(position, len(text) - max(map(len, tags))), len(text)):
        if any(tag.startswith(text[start:]) for tag in tags):
            return start
    return len(text)
