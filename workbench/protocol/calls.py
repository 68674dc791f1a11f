"""A chat's calls, each paired with its result, and the faults that show without a template."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

from workbench.core.finding import Finding, Severity
from workbench.core.text import listing, quote
from workbench.core.values import Json
from workbench.protocol.dialects import Conversion
from workbench.protocol.request import ChatRequest

_MOST_CANDIDATES = 256
_RESULT_ROLES = frozenset({"tool", "function", "ipython", "observation", "tool_response"})
_SPEAKING_ROLES = frozenset({"system", "developer", "user", "assistant"})
# Datasets often write calls and results as text, in the model's own markers.
_WRITTEN_CALL = re.compile(r"[{<]|\w\(|^Action:", re.MULTILINE)
_WRITTEN_RESULT = re.compile(r"\s*(?:[{<\[]|(?:observation|(?:tool|function)[ _]\w+):)", re.I)


@dataclass(eq=False, slots=True)
class PairedCall:
    """A call, and the index of the message that holds its result."""

    message: int
    path: str
    id: str | None
    function: Json
    batch: int
    """Calls that were made before any of them was answered share this number."""
    result: int | None = None

    @property
    def name(self) -> str:
        return str(self.function.get("name"))

    def canonical_arguments(self) -> str:
        """The arguments, whatever their spacing and the order of their keys."""
        arguments = self.function.get("arguments") or {}
        with suppress(ValueError, TypeError, RecursionError):
            if isinstance(arguments, str):
                arguments = json.loads(arguments)
            return json.dumps(arguments, sort_keys=True)
        return str(arguments)


@dataclass(eq=False)
class _Batch:
    """Calls that were made before any of them was answered."""

    start: int
    waiting: dict[PairedCall, None] = field(default_factory=dict)
    """Those that have no result so far, in order."""
    waiting_without_id: dict[PairedCall, None] = field(default_factory=dict)
    stray_count: int = 0
    is_excused: bool = False
    """Whether their results may be there, in a form that we can't pair."""


class CallPairing:
    """The calls of a chat in order, and the indexes of the results that answer none."""

    def __init__(self, messages: list[Json]) -> None:
        self.messages = messages
        self.calls: list[PairedCall] = []
        self.strays: dict[int, _Batch] = {}
        """Each such result, with the calls before it."""
        self._late: list[tuple[PairedCall, int]] = []
        """Each call whose result came after a later answer, and that answer's index."""
        self._by_id: dict[str, list[PairedCall]] = {}
        self._batch = _Batch(-1)
        self._batches = {-1: self._batch}
        self._has_written_call = False
        role = None
        for index, message in enumerate(messages):
            if message["role"] == "assistant" and role != "assistant":
                self._batch = self._batches[index] = _Batch(index)
            role = message["role"]
            if role in _RESULT_ROLES:
                self._add_result(index, message)
            elif role not in _SPEAKING_ROLES or _may_hold_results(message, self._batch):
                self._batch.is_excused = True
            if role == "assistant" or message.get("tool_calls"):
                self._add_calls(index, message)

    def _add_calls(self, index: int, message: Json) -> None:
        path = f"messages[{index}]"
        given = enumerate(message.get("tool_calls") or ())
        calls = {f"{path}.tool_calls[{position}]": call for position, call in given}
        if not calls and isinstance(message.get("function_call"), dict):
            calls = {f"{path}.function_call": message["function_call"]}
        self._has_written_call = not calls and _may_hold_call(message)
        batch = self._batch
        for call_path, call in calls.items():
            call_id = _id_in(call, "id")
            paired = PairedCall(index, call_path, call_id, call.get("function", call), batch.start)
            self.calls.append(paired)
            batch.waiting[paired] = None
            if call_id is None:
                batch.waiting_without_id[paired] = None
            else:
                self._by_id.setdefault(call_id, []).append(paired)

    def _add_result(self, index: int, message: Json) -> None:
        call_id = _id_in(message, "tool_call_id")
        if call_id is None and _may_hold_several(message.get("content")):
            self._batch.is_excused = True
        call = self._call_with(call_id) or self._next_call(message, has_id=call_id is not None)
        if call is not None:
            call.result = index
            batch = self._batches[call.batch]
            if batch is not self._batch and not batch.is_excused:
                self._late.append((call, self._batch.start))
            del batch.waiting[call]
            batch.waiting_without_id.pop(call, None)
        elif not self._has_written_call:
            self.strays[index] = self._batch
            self._batch.stray_count += 1

    def _call_with(self, call_id: str | None) -> PairedCall | None:
        """The call with this id that awaits a result. Some clients give many calls one id."""
        namesakes = self._by_id.get(call_id or "", [])[-_MOST_CANDIDATES:]
        waiting = [call for call in namesakes if call.result is None]
        return next((call for call in waiting if call.batch == waiting[-1].batch), None)

    def _next_call(self, result: Json, *, has_id: bool) -> PairedCall | None:
        """The call that a result answers by its name or its place, where one of them has no id."""
        pool = self._batch.waiting_without_id if has_id else self._batch.waiting
        waiting = list(islice(pool, _MOST_CANDIDATES))
        named = [call for call in waiting if call.name == result.get("name")]
        return next(iter(named or waiting), None)

    # Findings

    def findings(self, *, wants_answer: bool) -> Iterator[Finding]:
        """The chat's faults. Without `wants_answer`, its last calls may still await results."""
        if self.strays:
            yield self._stray_results()
        is_calling = bool(self.calls) and self.calls[-1].message == len(self.messages) - 1
        may_wait = not wants_answer and (is_calling or self.messages[-1]["role"] in _RESULT_ROLES)
        unanswered: list[PairedCall] = []
        for batch in self._batches.values():
            if batch.waiting and not batch.is_excused and not (may_wait and batch is self._batch):
                # A result with a wrong id, and the call that it was meant for, are one fault.
                unanswered += islice(batch.waiting, batch.stray_count, None)
        if unanswered:
            yield _no_result(unanswered)
        if self._late:
            yield _late_result(*self._late[0])
        yield from self._repeats()

    def _stray_results(self) -> Finding:
        index, *other_indexes = self.strays
        call_id = _id_in(self.messages[index], "tool_call_id")
        path = f"messages[{index}]"
        earlier = [call for call in self._by_id.get(call_id or "", ()) if call.message < index]
        unanswered = list(self.strays[index].waiting)
        if earlier:
            problem = f"is a second result for {earlier[-1].path}"
        elif call_id is None:
            problem = "is a result, but no call before it awaits one"
        else:
            problem = f"answers the call {quote(call_id)}, which no message before it makes"
        advice = "Put its call before it, or remove it"
        if unanswered and unanswered[0].id is not None:
            problem += f", and {unanswered[0].path} has no result"
            advice = f"If they belong together, give it the id {quote(unanswered[0].id, 200)}"
        elif earlier:
            advice = "Join the two, or remove one"
        message = f"{path} {problem}. {advice}."
        if other_indexes:
            others = [f"messages[{other}]" for other in other_indexes]
            message += f" No call awaits {listing(others, 3)} either."
        return Finding("orphan-result", "warning", message, "request", path=path)

    def _repeats(self) -> Iterator[Finding]:
        """Calls that were made before, and that brought nothing new. Polling is no repeat."""
        by_name: dict[str, list[tuple[int, PairedCall]]] = {}
        for position, call in enumerate(self.calls):
            by_name.setdefault(call.name, []).append((position, call))
        repeats: list[tuple[PairedCall, PairedCall, bool]] = []
        for namesakes in by_name.values():
            latest: dict[str, tuple[int, PairedCall]] = {}
            for position, call in namesakes if len(namesakes) > 1 else ():
                arguments = call.canonical_arguments()
                if arguments in latest:
                    earlier_position, earlier = latest[arguments]
                    is_in_a_row = self._is_in_a_row(earlier, call, position - earlier_position)
                    if self._is_wasted(earlier, call, is_in_a_row=is_in_a_row):
                        repeats.append((earlier, call, is_in_a_row))
                latest[arguments] = (position, call)
        if repeats:
            repeats.sort(key=lambda repeat: (not repeat[2], repeat[1].message))
            yield _repeated(*repeats[0], others=[call.path for _, call, _ in repeats[1:]])

    def _is_in_a_row(self, earlier: PairedCall, call: PairedCall, distance: int) -> bool:
        """Whether nothing happened between two calls that could be a reason to call again."""
        if earlier.batch == call.batch:
            return True
        between = self.messages[earlier.message + 1 : call.message] if distance == 1 else None
        return between is not None and all(message["role"] != "user" for message in between)

    def _is_wasted(self, earlier: PairedCall, call: PairedCall, *, is_in_a_row: bool) -> bool:
        if earlier.result is None or call.result is None:
            return is_in_a_row and earlier.batch == call.batch
        first, second = self.messages[earlier.result], self.messages[call.result]
        return bool(first.get("content") == second.get("content"))


def call_faults(request: ChatRequest, conversion: Conversion | None) -> list[Finding]:
    """The faults of a request's calls, for when there is no template. Paths are in `request`."""
    findings = CallPairing(request.messages).findings(wants_answer=asks_for_answer(request))
    lacks_turns = conversion is not None and conversion.lacks_turns
    return [finding for finding in findings if not lacks_turns or finding.code != "orphan-result"]


def asks_for_answer(request: ChatRequest) -> bool:
    """Whether a request is surely for a server. Bare messages may be a training example."""
    if request.add_generation_prompt is not None:
        return request.add_generation_prompt
    signs = (request.model, request.max_tokens, request.max_completion_tokens, request.stream)
    return any(signs) or request.messages[-1]["role"] != "assistant"


def _id_in(owner: Json, key: str) -> str | None:
    value = owner.get(key)
    return None if value is None or value == "" else str(value)


def _may_hold_call(message: Json) -> bool:
    content = message.get("content")
    if isinstance(content, list):
        parts = [part.get("text", "{") if isinstance(part, dict) else part for part in content]
        content = "".join(map(str, parts))
    return isinstance(content, str) and _WRITTEN_CALL.search(content) is not None


def _may_hold_results(message: Json, batch: _Batch) -> bool:
    """Whether a message that is no tool's may hold results, as text or in Gemma's way."""
    if message.get("tool_responses"):
        return True
    content = message.get("content")
    if message["role"] != "user" or not batch.waiting or not isinstance(content, str):
        return False
    is_written = bool(batch.waiting_without_id) and _WRITTEN_RESULT.match(content) is not None
    return is_written or "<tool_res" in content


def _may_hold_several(content: object) -> bool:
    if isinstance(content, str):
        return content.lstrip().startswith(("[", "<")) or "}\n{" in content
    return isinstance(content, list | dict)


def _no_result(calls: list[PairedCall]) -> Finding:
    first = calls[0]
    named = listing([f"{call.path} ({quote(call.name)})" for call in calls], 3)
    advice = "Add a result for each call, even one that failed or was cancelled, or remove the call"
    message = f"No result answers {named}, so the model must go on without one. {advice}."
    return Finding("unanswered-call", "warning", message, "request", path=first.path)


def _late_result(call: PairedCall, answer_index: int) -> Finding:
    message = (
        f"{call.path} ({quote(call.name)}) gets its result only in messages[{call.result}], after "
        f"the assistant has gone on without it in messages[{answer_index}]. Move the result to "
        "directly after the message with its call."
    )
    return Finding("unanswered-call", "warning", message, "request", path=call.path, subject="late")


def _repeated(
    earlier: PairedCall, call: PairedCall, is_in_a_row: bool, *, others: list[str]
) -> Finding:
    message = f"{call.path} calls {quote(call.name)} with the same arguments as {earlier.path}"
    if call.result is not None and earlier.result is not None:
        message += ", and gets the same result"
    if not is_in_a_row:
        advice = "Unless it checks for a change, it only costs tokens"
    elif earlier.batch == call.batch:
        advice = "Remove one of them. If the model wrote it once, check how its stream is joined"
    else:
        advice = (
            "Nothing happened in between, so the model may be in a loop. Check that the result "
            "says what to do next, or have the client stop such repeats"
        )
    message += f". {advice}."
    if others:
        message += f" Other repeats: {listing(others, 3)}."
    severity: Severity = "warning" if is_in_a_row else "info"
    return Finding("repeated-call", severity, message, "request", path=call.path)
