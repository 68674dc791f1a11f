"""What is known of one parsed output, arranged so that checks can look things up by offset."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

from workbench.core.codes import Blame
from workbench.core.finding import Finding, Severity
from workbench.parsing.arguments import json_problem
from workbench.parsing.engine import Engine, Transition
from workbench.parsing.formats.roles import Roles, roles_of
from workbench.parsing.formats.spec import Format
from workbench.parsing.lexer import NEVER_MATCHES
from workbench.parsing.readers.base import Schemas
from workbench.parsing.sink import Call, Kind, Segment
from workbench.protocol.response import Message

# The shapes of tokens that end a turn, such as <|im_end|>, <|eot_id|> and </s>.
_STOP_TOKEN = re.compile(r"(<[|｜][^<>\s]*(end|eo[stm])[^<>\s]*[|｜]>|</s>)\Z", re.IGNORECASE)
_LONGEST_STOP_CHARS = 40


def parser_finding(
    code: str,
    severity: Severity,
    message: str,
    offset: int | None,
    *,
    subject: str,
    blame: Blame | None = None,
) -> Finding:
    """A parser finding. It needs a subject, as another choice may have the same code and offset."""
    return Finding(code, severity, message, "parser", offset=offset, blame=blame, subject=subject)


@dataclass
class OutputEvidence:
    """An engine that has finished, and the result that it gave.

    `finish_reason` is None unless the output's generation was seen.
    """

    engine: Engine
    thinking: bool | None
    text: str
    segments: list[Segment]
    message: Message
    schemas: Schemas | None
    finish_reason: str | None = None

    @property
    def format(self) -> Format:
        return self.engine.format

    @property
    def calls(self) -> list[Call]:
        """Every attempt at a call, with a name or without."""
        return self.engine.sink.calls

    @cached_property
    def roles(self) -> Roles:
        return roles_of(self.format)

    @cached_property
    def moves(self) -> list[Transition]:
        """The transitions that were taken."""
        return [transition for transition in self.engine.transitions if transition.target]

    @cached_property
    def has_stopped(self) -> bool:
        """Whether the output is known to have ended before any token limit."""
        if self.finish_reason is not None:
            return self.finish_reason == "stop"
        stop = _STOP_TOKEN.search(self.text.rstrip()[-_LONGEST_STOP_CHARS:])
        return stop is not None and stop[0] not in self.format.markers.values()

    def markers_between(self, start: int, end: int) -> Iterator[tuple[int, str]]:
        """The offset and name of each marker that is spelled in a range, taken or not."""
        for found in self._any_marker.finditer(self.text, start, end):
            yield found.start(), self._marker_names[found[0]]

    def moves_between(self, start: int, end: int) -> list[Transition]:
        """The transitions that were taken from `start` up to and including `end`."""
        first = bisect_left(self.moves, start, key=attrgetter("offset"))
        last = bisect_right(self.moves, end, key=attrgetter("offset"))
        return self.moves[first:last]

    def has_broken_json(self, call: Call) -> bool:
        return call.index is not None and self._json_problems[call.index] is not None

    def arguments_of(self, call: Call) -> str:
        """A call's arguments as the client got them. One without a name has none."""
        if call.index is None:
            return ""
        return self.message.tool_calls[call.index].function.arguments

    def meaning(self, state_name: str | None) -> str:
        """What text means in a state."""
        return self.format.states[str(state_name)].text

    def state_at(self, offset: int) -> str:
        if not self.moves:
            return self.engine.state_name
        index = bisect_right(self.moves, offset, key=attrgetter("offset")) - 1
        if index < 0:
            return self.moves[0].source
        return str(self.moves[index].target)

    def kind_at(self, offset: int) -> Kind:
        index = bisect_right(self.segments, offset, key=attrgetter("start")) - 1
        return self.segments[index].kind

    def discards_words(self, start: int, end: int) -> bool:
        """Whether more than whitespace was discarded in a range."""
        first = bisect_right(self.segments, start, key=attrgetter("end"))
        last = bisect_left(self.segments, end, key=attrgetter("start"))
        return any(
            segment.kind == "discarded" and not self.text[segment.start : segment.end].isspace()
            for segment in self.segments[first:last]
        )

    def call_at(self, offset: int) -> Call | None:
        index = bisect_right(self.calls, offset, key=attrgetter("start")) - 1
        if index >= 0 and offset < self.calls[index].end:
            return self.calls[index]
        return None

    def has_call_between(self, start: int, end: int) -> bool:
        """Whether an attempt at a call begins from `start` up to and including `end`."""
        index = bisect_left(self.calls, start, key=attrgetter("start"))
        return index < len(self.calls) and self.calls[index].start <= end

    @cached_property
    def _marker_names(self) -> dict[str, str]:
        return {text: name for name, text in self.format.markers.items()}

    @cached_property
    def _any_marker(self) -> re.Pattern[str]:
        longest_first = sorted(self._marker_names, key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or NEVER_MATCHES)

    @cached_property
    def _json_problems(self) -> list[str | None]:
        return [json_problem(call.function.arguments) for call in self.message.tool_calls]
