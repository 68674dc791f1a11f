"""A call that the format's states take apart: first its name, then its arguments."""

import re
from collections.abc import Collection

from workbench.parsing.formats.matcher import ONE_WORD, Matcher
from workbench.parsing.formats.spec import State
from workbench.parsing.readers.base import Handback, Reader, Schemas
from workbench.parsing.readers.elements import ElementArguments
from workbench.parsing.readers.json_text import JsonArguments
from workbench.parsing.readers.literals import LiteralArguments
from workbench.parsing.readers.tagged import TaggedArguments
from workbench.parsing.sink import DISCARDED, MARKER, NAME, Call, Sink

_HEADING = ("name", "id")
_NAME_SO_FAR = re.compile(r"""\s{0,16}+["']?[\w.:/-]{0,128}+["']?\s{0,16}+""")


class NamedCall(Reader):
    """A reader that collects the heading, and passes the arguments on to the reader that fits."""

    def __init__(
        self, sink: Sink, call: Call, state: State, schemas: Schemas, matcher: Matcher
    ) -> None:
        super().__init__(sink, call)
        self._schemas = schemas
        self._matcher = matcher
        self._heading: Heading | None = None
        if call.index is None:
            self._heading = Heading(sink, call, matcher)
        self._body = self._body_for(state)

    @property
    def is_complete(self) -> bool:
        return self.call.index is not None  # This is asked only of a call without arguments.

    def special_chars(self, state: State) -> frozenset[str] | None:
        if self._body is None or state.text in ("layout", "label", *_HEADING):
            return None
        return self._body.special_chars(state)

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        meaning = state.text
        if meaning == "layout":
            self.mark(DISCARDED, offset, offset + len(text))
        elif meaning == "label":
            self.mark(MARKER, offset, offset + len(text))
        elif meaning in _HEADING:
            if self._heading is not None:
                self._heading.feed(state, text, offset)
        elif self._body is not None:
            if self._heading is not None and text.strip():
                self.call.problem = "its arguments stand before its name, where they are not read"
            rest = self._body.feed(state, text, offset)
            self.in_string = self._body.in_string
            return rest
        return None

    def move(self, old: State, new: State, offset: int) -> None:
        if _is_heading(old) and not _is_heading(new):
            self._announce(offset, cut=False)
        if self._body is None:
            self._body = self._body_for(new)
        if self._body is not None:
            self._body.move(old, new, offset)

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        self._announce(offset, cut=cut)
        if self._body is not None:
            return self._body.close(state, offset, cut=cut)
        return super().close(state, offset, cut=cut)

    def _announce(self, offset: int, *, cut: bool) -> None:
        if self._heading is not None:
            self._heading.announce(offset, cut=cut)
            self._heading = None

    def _body_for(self, state: State) -> Reader | None:
        """The reader of the arguments, if they begin in this state."""
        if state.text == "json":
            return JsonArguments(self.sink, self.call)
        if state.text in ("key", "type", "value"):
            return TaggedArguments(self.sink, self.call, self._schemas, self._matcher)
        if state.text in ("object", "string"):
            return LiteralArguments(self.sink, self.call, python=state.python)
        if state.text == "elements":
            return ElementArguments(self.sink, self.call, self._schemas, state.tags)
        return None


class TentativeCall(NamedCall):
    """A call after an opener that prose has too, such as "Action:". It must go on with a name.

    With `names`, it must be one of those. Anything else is handed back.
    """

    def __init__(
        self,
        sink: Sink,
        call: Call,
        state: State,
        schemas: Schemas,
        matcher: Matcher,
        names: Collection[str],
    ) -> None:
        super().__init__(sink, call, state, schemas, matcher)
        self._names = names
        self._held: Handback | None = None

    def feed(self, state: State, text: str, offset: int) -> Handback | None:
        if self._heading is None or state.text != "name":
            return super().feed(state, text, offset)
        earlier = self._held or Handback("", offset)
        self._held = Handback(earlier.text + text, earlier.offset)
        is_name = _NAME_SO_FAR.fullmatch(self._held.text) is not None
        if not is_name or (self._names and not self._begins_one_of(self._names)):
            return self._held
        return super().feed(state, text, offset)

    def close(self, state: State, offset: int, *, cut: bool) -> Handback | None:
        is_in_name = self._heading is not None and state.text == "name"
        if cut and is_in_name and not self._begins_one_of(self._schemas):
            return self._held
        return super().close(state, offset, cut=cut)

    def _begins_one_of(self, names: Collection[str]) -> bool:
        start = self._held.text.strip() if self._held else None
        return start is not None and any(name.startswith(start) for name in names)


def _is_heading(state: State) -> bool:
    return state.text in _HEADING or state.in_heading


class Heading:
    """A call's name and id, which are collected and then announced together."""

    def __init__(self, sink: Sink, call: Call, matcher: Matcher) -> None:
        self._sink = sink
        self._matcher = matcher
        self._call = call
        self._texts: dict[str, list[str]] = {"name": [], "id": []}
        self._name_start: int | None = None
        self._pattern = ONE_WORD

    def feed(self, state: State, text: str, offset: int) -> None:
        """Collect text of a `name` or an `id` state."""
        if state.text == "name" and self._name_start is None:
            self._name_start = offset
            self._pattern = state.pattern or ONE_WORD
        self._texts[state.text].append(text)

    def announce(self, offset: int, *, cut: bool) -> None:
        """Announce the call if the heading, which ends at `offset`, holds a whole name."""
        raw = "".join(self._texts["name"])
        raw_id = "".join(self._texts["id"])
        heading = raw.strip()
        found = self._matcher.find(self._pattern, "match", heading, self._call.start)
        if self._name_start is None or found is None or not found["name"]:
            self._call.problem = f"its header {heading[:60]!r} gives no name"
            return
        is_whole = raw[-1].isspace() or found.end("name") < found.end() or bool(raw_id)
        if cut and not is_whole:
            return  # It may be only the start of a name.
        call_id = found.groupdict().get("id") or raw_id.strip()
        self._sink.announce(self._call, found["name"].strip(), call_id)
        start = self._name_start + len(raw) - len(raw.lstrip())
        self._sink.mark(NAME, start, start + found.end())
        if found.end() == len(heading):
            self._sink.mark(MARKER, self._call.start, offset)
