"""A server's event stream, put together again as a client would do it."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from workbench.core.finding import Finding, merge_findings, worst_first
from workbench.core.text import quote
from workbench.core.values import Json
from workbench.parsing.deltas import Model
from workbench.parsing.readers.base import Schemas
from workbench.parsing.recorder import Diagram, Parse, Step
from workbench.parsing.sink import Kind, Segment
from workbench.parsing.stream_checks import check_calls, check_ending, check_leaks
from workbench.protocol.dialects import Dialect
from workbench.protocol.dialects.openai_chat import OpenAIChat
from workbench.protocol.events import decode_event, storable
from workbench.protocol.response import Delta, FunctionDelta, ToolCallDelta, assemble
from workbench.protocol.sse import split_events

_HEAD_KEYS = ("id", "created", "model")

# A server's parser is hidden, so its states are named after the field that was sent last.
_STATES = {
    "start": "discard",
    "reasoning": "reasoning",
    "content": "content",
    "tool_calls": "json",
    "done": "ended",
}
_EDGES = (
    ("start", "", "reasoning"),
    ("start", "", "content"),
    ("start", "", "tool_calls"),
    ("reasoning", "", "content"),
    ("reasoning", "", "tool_calls"),
    ("content", "", "tool_calls"),
    ("content", "", "done"),
    ("tool_calls", "", "done"),
)


@dataclass
class ServerChoice:
    """What has come for one choice: deltas from a chat, or raw `texts` from /v1/completions."""

    deltas: list[Delta] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    finish_reason: str | None = None


class Reassembly:
    """What a client holds after each event of one stream, which by default is OpenAI's.

    `head` has the stream's id, time and model. A whole response counts as a stream of one event.
    """

    def __init__(self, dialect: Dialect | None = None) -> None:
        self.choices: dict[int, ServerChoice] = {}
        self.first_index = 0  # The lowest of any choice.
        self.head: Json = {}
        self.usage: Json | None = None
        self._dialect = dialect or OpenAIChat()
        self._event_number = 0
        self._problems: list[Finding] = []

    @property
    def problems(self) -> dict[Hashable, Finding]:
        """The findings about events that were errors or could not be read, by identity."""
        return {finding.identity: finding for finding in merge_findings(self._problems)}

    @property
    def raw_output(self) -> list[str]:
        """The first choice's chunks of raw text. A chat stream has none."""
        return self.choices.get(self.first_index, ServerChoice()).texts

    def add(self, data: str) -> Delta | None:
        """Take one event's data, and return its delta for the first choice, if it has one."""
        self._event_number += 1
        if data.strip() == "[DONE]":
            return None
        try:
            event = decode_event(data)
            if isinstance(event, dict):
                return self._add_chunk(self._dialect.read_event(event))
        except (ValueError, RecursionError):
            pass
        self._note("broken-stream", f"is not a JSON chunk: {quote(data)}", None)
        return None

    def _add_chunk(self, chunk: Json) -> Delta | None:
        """Take an event in OpenAI's shape. A part that can't be read costs only that part."""
        error = chunk.get("error")
        if error:
            reason = str(error.get("message") if isinstance(error, dict) else error)
            self._note("server-error", f"is an error: {reason}", reason[:400])
        if not self.head:
            self.head = storable({key: chunk[key] for key in _HEAD_KEYS if chunk.get(key)})
        if isinstance(chunk.get("usage"), dict):
            self.usage = storable(chunk["usage"])
        first_delta = None
        for entry in self._objects(chunk, "choices"):
            index = self._choice_index(entry)
            delta = self._add_to_choice(index, entry)
            if delta is not None and index == 0:
                first_delta = delta
        return first_delta

    def record(
        self, index: int, schemas: Schemas | None, *, has_named_tool: bool | None = False
    ) -> Parse:
        """One choice as a `Parse`. The first choice also gets the problems of the whole stream.

        `has_named_tool` says whether the request's `tool_choice` named a tool, which makes "stop"
        the right finish reason beside calls. Where the request is not known, it and `schemas` are
        None.
        """
        choice = self.choices.get(index, ServerChoice())
        steps, segments = _steps_and_segments(choice.deltas)
        text = "".join(step.text for step in steps)
        message = assemble(choice.deltas)
        reason = choice.finish_reason

        findings: list[Finding] = []
        if index == self.first_index:
            findings += self.problems.values()
        findings += check_leaks(message, text)
        findings += check_calls(choice.deltas, reason, message, schemas)
        findings += check_ending(
            reason, message, is_broken=bool(self._problems), has_named_tool=has_named_tool
        )
        return Parse(
            format="server stream",
            thinking=None,
            text=text,
            message=message,
            steps=steps,
            segments=segments,
            findings=worst_first(findings),
            diagram=Diagram(dict(_STATES), list(_EDGES), {}),
        )

    def _objects(self, parent: Json, key: str) -> list[Json]:
        """The objects in a field that should be a list of them."""
        items = parent.get(key) or []
        if not isinstance(items, list):
            items = [None]
        objects = [item for item in items if isinstance(item, dict)]
        if len(objects) < len(items):
            self._note("broken-stream", f"is not a JSON chunk: {key} is no list of objects", None)
        return objects

    def _choice_index(self, entry: Json) -> int:
        """A choice's index. One that can't be an index is reported, and taken as 0."""
        with suppress(ValueError, TypeError, OverflowError):
            index = int(entry.get("index") or 0)
            if index >= 0:
                return index
        self._note_rejected("index: A choice's index should be a whole number, from 0 up")
        return 0

    def _add_to_choice(self, index: int, entry: Json) -> Delta | None:
        if index not in self.choices:
            if not self.choices or index < self.first_index:
                self.first_index = index
            self.choices[index] = ServerChoice()
        choice = self.choices[index]
        if entry.get("finish_reason"):
            choice.finish_reason = str(entry["finish_reason"])
        if isinstance(entry.get("text"), str):
            choice.texts.append(entry["text"])
            return None
        raw = entry.get("delta") or entry.get("message")
        if not raw:
            return None
        if not isinstance(raw, dict):
            self._note("broken-stream", "is not a JSON chunk: its delta is no object", None)
            return None
        delta = self._read_delta(raw, is_whole_message="message" in entry)
        choice.deltas.append(delta)
        return delta

    def _read_delta(self, raw: Json, *, is_whole_message: bool) -> Delta:
        """A server's delta, or its whole message as one delta. Unknown keys are left out."""
        calls = []
        for position, raw_call in enumerate(self._objects(raw, "tool_calls")):
            call = {**raw_call, "function": raw_call.get("function") or {}}
            if isinstance(call["function"], dict):
                call["function"] = self._valid_part(FunctionDelta, call["function"])
            if is_whole_message:
                call["index"] = position
            with suppress(ValidationError):  # With no index, it belongs to no call.
                calls.append(self._valid_part(ToolCallDelta, call))
        values = {
            "role": raw.get("role") or None,
            "content": raw.get("content"),
            "reasoning": raw.get("reasoning") or raw.get("reasoning_content"),
            "tool_calls": calls,
        }
        return self._valid_part(Delta, values)

    def _valid_part(self, model: type[Model], values: Json) -> Model:
        """The values as a model, without those that clients reject, which are reported."""
        try:
            return model.model_validate(values)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)
        self._note_rejected(f"{problems[0]['loc'][-1]}: {problems[0]['msg']}")
        rejected = {problem["loc"][0] for problem in problems}
        return model.model_validate({key: values[key] for key in values.keys() - rejected})

    def _note_rejected(self, reason: str) -> None:
        self._note("invalid-delta", f"has a delta that clients reject: {reason}", reason)

    def _note(self, code: str, what: str, subject: str | None) -> None:
        message = f"Event {self._event_number} {what[:400]}. Check the server's log."
        self._problems.append(Finding(code, "error", message, "response", subject=subject))


def reassemble(text: str, dialect: Dialect) -> Reassembly:
    """What a client holds at the end of a captured stream."""
    stream = Reassembly(dialect)
    for data in split_events(text):
        stream.add(data)
    return stream


def _texts_of(delta: Delta) -> Iterator[tuple[Kind, str]]:
    """Each piece of text in a delta, with the kind of field that it is for."""
    if delta.reasoning:
        yield "reasoning", delta.reasoning
    if delta.content:
        yield "content", delta.content
    for call in delta.tool_calls:
        if call.function.name:
            yield "name", call.function.name
        if call.function.arguments:
            yield "arguments", call.function.arguments


def _steps_and_segments(deltas: Sequence[Delta]) -> tuple[list[Step], list[Segment]]:
    """A step for each delta, and the segments of the text that they make together."""
    steps = []
    segments: list[Segment] = []
    state = "start"
    offset = 0
    for delta in deltas:
        state_before = state
        step_start = offset
        step_text = ""
        for kind, text in _texts_of(delta):
            segment_start = offset
            if segments and segments[-1].kind == kind:
                segment_start = segments.pop().start
            offset += len(text)
            segments.append(Segment(segment_start, offset, kind))
            step_text += text
            state = kind if kind in _STATES else "tool_calls"
        steps.append(_step(step_start, step_text, state_before, state, [delta]))
    steps.append(_step(offset, "", state, "done", []))
    return steps, segments


def _step(start: int, text: str, state_before: str, state_after: str, deltas: list[Delta]) -> Step:
    """A step of which only the result is known."""
    return Step(
        start=start,
        text=text,
        token_ids=None,
        state_before=state_before,
        state_after=state_after,
        transitions=[],
        held="",
        events=[],
        deltas=deltas,
    )
