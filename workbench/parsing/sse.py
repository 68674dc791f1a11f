"""A server's event stream, reassembled and checked as a client would."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from workbench.core.finding import Finding, Severity, worst_first
from workbench.core.text import listing, quote
from workbench.parsing.arguments import check_call
from workbench.parsing.events import EventSplitter
from workbench.parsing.format_files import shipped
from workbench.parsing.readers.base import Schemas
from workbench.parsing.record import Diagram, Kind, Parse, Segment, Step
from workbench.protocol.response import Delta, Message, assemble

_STATES = {"start": "discard", "reasoning": "reasoning", "content": "content", "tool_calls": "json", "done": "ended"}
_EDGES = [("start", "reasoning"), ("start", "content"), ("start", "tool_calls"), ("reasoning", "content")]
_EDGES += [("reasoning", "tool_calls"), ("content", "tool_calls"), ("content", "done"), ("tool_calls", "done")]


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
            self._problem("invalid-delta", f"has a delta that clients reject: {problem['loc'][-1]}: {problem['msg']}")
        except (ValueError, AttributeError, TypeError, RecursionError):
            self._problem("broken-stream", f"is not a JSON chunk: {quote(data)}")
        return None

    def add_chunk(self, chunk: dict[str, Any]) -> Delta | None:
        if error := chunk.get("error"):
            self._problem("server-error", f"is an error: {error.get('message') if isinstance(error, dict) else error}")
        self.head = self.head or {key: chunk[key] for key in ("id", "created", "model") if chunk.get(key)}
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
        findings += [*_leaks(message, text), *_calls(choice, message, schemas)]
        findings += _finish_reason(choice.finish_reason, message, is_broken=bool(self.problems))
        diagram = Diagram(_STATES, [(source, "", target) for source, target in _EDGES], {})
        return Parse("server stream", None, text, message, steps, segments, worst_first(findings), diagram)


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
    whole = json.loads(json.dumps(values, ensure_ascii=False).encode(errors="replace"))  # No half characters.
    return Delta.model_validate(whole)


def _steps(deltas: Sequence[Delta]) -> tuple[list[Step], list[Segment]]:
    steps: list[Step] = []
    segments: list[Segment] = []
    state, offset = "start", 0
    for delta in deltas:
        parts: list[tuple[Kind, str | None]] = [("reasoning", delta.reasoning), ("content", delta.content)]
        for call in delta.tool_calls:
            parts += [("name", call.function.name), ("arguments", call.function.arguments)]
        before, start = state, offset
        for kind, text in parts:
            if text:
                joins = segments and segments[-1].kind == kind
                segments.append(Segment(segments.pop().start if joins else offset, offset + len(text), kind))
                state, offset = kind if kind in _STATES else "tool_calls", offset + len(text)
        steps.append(Step(start, "".join(text or "" for _, text in parts), None, before, state, [], "", [], [delta]))
    return [*steps, Step(offset, "", None, state, "done", [], "", [], [])], segments


def _finding(code: str, severity: Severity, text: str, offset: int | None = None) -> Finding:
    return Finding(code, severity, text, "response", offset=offset)


def _leaks(message: Message, text: str) -> Iterator[Finding]:
    for name, said in (("content", message.content), ("reasoning", message.reasoning)):
        markers = {marker for spec in shipped().values() for marker in spec.markers.values() if marker in (said or "")}
        if markers:
            ordered = sorted(markers, key=(said or "").index)
            advice = "The server did not parse the output: start it with the model's tool-call and reasoning parsers."
            leak = f"{listing(ordered)} reached the client as {name}. {advice}"
            yield _finding(
                "marker-leak", "error" if name == "content" else "warning", leak, max(text.find(ordered[0]), 0)
            )


def _calls(choice: ServerChoice, message: Message, schemas: Schemas | None) -> Iterator[Finding]:
    pieces: dict[int, list[Any]] = {}
    for piece in (piece for delta in choice.deltas for piece in delta.tool_calls):
        pieces.setdefault(piece.index, []).append(piece)
    for position, ((index, parts), call) in enumerate(zip(sorted(pieces.items()), message.tool_calls, strict=True)):
        names, ids = (
            [part.function.name for part in parts if part.function.name],
            [part.id for part in parts if part.id],
        )
        problem = (
            (index != position and "leaves a gap in the indexes")
            or (not names and "never gets a name")
            or (not ids and "never gets an id")
            or (len(ids) > 1 and f"gets an id {len(ids)} times, which clients join into {quote(call.id)}")
            or (len(names) > len(set(names)) and f"gets its name again, which clients join into {call.function.name!r}")
        )
        if problem:
            yield _finding("invalid-delta", "error", f"Call {index} {problem}. Report it to the server's makers.")
        elif found := check_call(call.function, schemas, None, "response"):
            is_cut = choice.finish_reason == "length" and position == len(pieces) - 1 and found.code != "unknown-tool"
            cut = f"The stream reached max_tokens inside the call to {call.function.name}. Raise it."
            yield _finding("truncated-call", "error", cut) if is_cut else found


def _finish_reason(reason: str | None, message: Message, *, is_broken: bool) -> Iterator[Finding]:
    if reason is None and not is_broken:
        yield _finding("broken-stream", "error", "The stream ends with no finish_reason, so it was cut off. Retry it.")
    elif reason == "tool_calls" and not message.tool_calls:
        text = "finish_reason is 'tool_calls', but no call arrived. The server's parser lost it."
        yield _finding("wrong-finish-reason", "error", text)
    elif reason == "stop" and message.tool_calls:
        text = "Calls arrived, but finish_reason is 'stop'. Clients that wait for 'tool_calls' will not run them."
        yield _finding("wrong-finish-reason", "warning", f"{text} That is right only when tool_choice names a tool.")


def reassemble(text: str) -> Reassembly:
    splitter, stream = EventSplitter(), Reassembly()
    for data in (*splitter.feed(text.encode()), *splitter.finish()):
        stream.add(data)
    return stream
