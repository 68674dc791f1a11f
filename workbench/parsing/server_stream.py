"""A server's event stream, reassembled as a client would."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from workbench.core.finding import Finding, worst_first
from workbench.core.text import quote
from workbench.parsing import stream_checks
from workbench.parsing.readers.base import Schemas
from workbench.parsing.recorder import Diagram, Parse, Step
from workbench.parsing.sink import Kind, Segment
from workbench.protocol.response import Delta, assemble
from workbench.protocol.sse import EventSplitter

_STATES = {
    "start": "discard",
    "reasoning": "reasoning",
    "content": "content",
    "tool_calls": "json",
    "done": "ended",
}
_EDGES = [
    ("start", "reasoning"),
    ("start", "content"),
    ("start", "tool_calls"),
    ("reasoning", "content"),
]
_EDGES += [
    ("reasoning", "tool_calls"),
    ("content", "tool_calls"),
    ("content", "done"),
    ("tool_calls", "done"),
]


@dataclass
class ServerChoice:
    deltas: list[Delta] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)  # Raw output, from /v1/completions.
    finish_reason: str | None = None


class Reassembly:
    """What a client holds after each event."""

    def __init__(self) -> None:
        self.choices: dict[int, ServerChoice] = {}
        self.head: dict[str, Any] = {}
        self.usage: dict[str, Any] | None = None
        self.problems: dict[str, Finding] = {}
        self._events = 0

    def add(self, data: str) -> Delta | None:
        """Returns the first choice's delta, if the event has one."""
        self._events += 1
        if data.strip() == "[DONE]":
            return None
        try:
            return self.add_chunk(json.loads(data))
        except ValidationError as error:
            problem = error.errors()[0]
            self._problem(
                "invalid-delta",
                f"has a delta that clients reject: {problem['loc'][-1]}: {problem['msg']}",
            )
        except (ValueError, AttributeError, TypeError, RecursionError):
            self._problem("broken-stream", f"is not a JSON chunk: {quote(data)}")
        return None

    def add_chunk(self, chunk: dict[str, Any]) -> Delta | None:
        if error := chunk.get("error"):
            self._problem(
                "server-error",
                f"is an error: {error.get('message') if isinstance(error, dict) else error}",
            )
        self.head = self.head or {
            key: chunk[key] for key in ("id", "created", "model") if chunk.get(key)
        }
        self.usage = chunk["usage"] if isinstance(chunk.get("usage"), dict) else self.usage
        first = None
        for entry in chunk.get("choices") or ():
            choice = self.choices.setdefault(int(entry.get("index") or 0), ServerChoice())
            choice.finish_reason = str(entry.get("finish_reason") or "") or choice.finish_reason
            if isinstance(entry.get("text"), str):
                choice.texts.append(entry["text"])
            elif raw := entry.get("delta") or entry.get("message"):
                choice.deltas.append(_delta(raw, is_whole="message" in entry))
                first = first if entry.get("index") else choice.deltas[-1]
        return first

    def _problem(self, code: str, text: str) -> None:
        message = f"Event {self._events} {text[:400]}. Check the server's log."
        self.problems.setdefault(code, Finding(code, "error", message, "response"))

    def record(self, index: int, schemas: Schemas | None) -> Parse:
        choice = self.choices.get(index, ServerChoice())
        steps, segments = _steps(choice.deltas)
        message, text = assemble(choice.deltas), "".join(step.text for step in steps)
        findings = [*(self.problems.values() if index == min(self.choices, default=0) else ())]
        findings += stream_checks.leaks(message, text)
        findings += stream_checks.calls(choice.deltas, choice.finish_reason, message, schemas)
        findings += stream_checks.ending(
            choice.finish_reason, message, is_broken=bool(self.problems)
        )
        diagram = Diagram(_STATES, [(source, "", target) for source, target in _EDGES], {})
        return Parse(
            "server stream", None, text, message, steps, segments, worst_first(findings), diagram
        )


def _delta(raw: dict[str, Any], *, is_whole: bool) -> Delta:
    calls = [
        {**call, **({"index": index} if is_whole else {}), "function": call.get("function") or {}}
        for index, call in enumerate(raw.get("tool_calls") or ())
    ]
    reasoning = raw.get("reasoning") or raw.get("reasoning_content")
    values = {
        "role": raw.get("role") or None,
        "content": raw.get("content"),
        "reasoning": reasoning,
        "tool_calls": calls,
    }
    whole = json.loads(
        json.dumps(values, ensure_ascii=False).encode(errors="replace")
    )  # No half characters.
    return Delta.model_validate(whole)


def _steps(deltas: Sequence[Delta]) -> tuple[list[Step], list[Segment]]:
    steps: list[Step] = []
    segments: list[Segment] = []
    state, offset = "start", 0
    for delta in deltas:
        parts: list[tuple[Kind, str | None]] = [
            ("reasoning", delta.reasoning),
            ("content", delta.content),
        ]
        for call in delta.tool_calls:
            parts += [("name", call.function.name), ("arguments", call.function.arguments)]
        before, start = state, offset
        for kind, text in parts:
            if text:
                joins = segments and segments[-1].kind == kind
                segments.append(
                    Segment(segments.pop().start if joins else offset, offset + len(text), kind)
                )
                state, offset = kind if kind in _STATES else "tool_calls", offset + len(text)
        steps.append(
            Step(
                start,
                "".join(text or "" for _, text in parts),
                None,
                before,
                state,
                [],
                "",
                [],
                [delta],
            )
        )
    return [*steps, Step(offset, "", None, state, "done", [], "", [], [])], segments


def reassemble(text: str) -> Reassembly:
    splitter, stream = EventSplitter(), Reassembly()
    for data in (*splitter.feed(text.encode()), *splitter.finish()):
        stream.add(data)
    return stream
