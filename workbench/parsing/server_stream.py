"""A server's event stream, put together again as a client would do it."""

import codecs
import json
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import ValidationError

from workbench.core.finding import Finding, Severity, merge_findings
from workbench.core.text import quote
from workbench.core.values import Json
from workbench.parsing.deltas import Model
from workbench.protocol.dialects import EventReader, event_reader
from workbench.protocol.dialects.answers import ENDS_STREAM, HIDES_OUTPUT
from workbench.protocol.events import decode_event, has_half_character, storable
from workbench.protocol.known_errors import advice_for_error
from workbench.protocol.pasted import PastedAnswer
from workbench.protocol.request import ChatRequest
from workbench.protocol.response import Delta, FunctionDelta, Message, ToolCallDelta, assemble

_HEAD_KEYS = ("id", "created", "model")
_REASONING_KEYS = ("reasoning", "reasoning_content", "thinking", "reasoning_text")
_STOP_STRING_KEYS = ("stop_reason", "matched_stop")  # vLLM's and SGLang's.


@dataclass
class ServerChoice:
    """What has come for one choice: deltas from a chat, or raw `texts` from /v1/completions."""

    deltas: list[Delta] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    finish_reason: str | None = None
    stop_string: str | None = None
    """The stop string that ended it, if the server says so."""
    token_bytes: list[bytes] = field(default_factory=list)
    """Each token that its `logprobs` list."""
    custom_calls: set[int] = field(default_factory=set)
    """The indexes of the calls of type `custom`, whose input is free text."""
    has_legacy_call: bool = False
    """Whether its call came as `function_call`, which has no id."""
    is_refusal: bool = False
    has_media: bool = False
    """Whether audio or images came, on which tokens were spent."""
    call_ids: dict[int, str | None] = field(default_factory=dict)
    """The first id of each call, by its index."""

    @property
    def message(self) -> Message:
        """What the client has so far."""
        return assemble(self.deltas)

    @property
    def tokens(self) -> list[str]:
        """The text of each token in `token_bytes`. A part of a character has none yet."""
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        return [decoder.decode(token) for token in self.token_bytes]

    def index_for(self, call_id: str | None, name: str | None) -> int:
        """The index for a part of a call that has none: a new id or a name begins a new call."""
        for index, known_id in self.call_ids.items():
            if call_id and call_id == known_id:
                return index
        latest = next(reversed(self.call_ids), -1)
        if name or latest < 0 or (call_id and self.call_ids[latest]):
            return latest + 1
        return latest


class Reassembly:
    """What a client holds after each event of one stream. By default, its events tell its protocol.

    `head` has the stream's id, time and model. A whole response counts as a stream of one event.
    """

    def __init__(self, reader: EventReader | None = None) -> None:
        self.choices: dict[int, ServerChoice] = {}
        self.first_index = 0  # The lowest of any choice.
        self.head: Json = {}
        self.usage: Json | None = None
        self.is_closed = False  # Whether `[DONE]` or a whole message has come.
        self.is_unstreamed = False
        self.hides_output = False  # Whether tokens were spent on what the client does not get.
        self.is_excerpt = False  # Whether the user left events out.
        self.request: ChatRequest | None = None  # That of the `curl` command above a capture.
        self._reader = reader
        self._event_number = 0
        self._problems: list[Finding] = []

    @property
    def problems(self) -> dict[Hashable, Finding]:
        """The findings about events that were errors or could not be read, by identity."""
        return {finding.identity: finding for finding in merge_findings(self._problems)}

    @property
    def raw_output(self) -> list[str]:
        """The first choice's chunks of raw text. A chat stream has none."""
        return self.choice(self.first_index).texts

    def choice(self, index: int) -> ServerChoice:
        """One of the choices, which is empty if nothing has come for it."""
        return self.choices.get(index, ServerChoice())

    def add(self, data: str) -> Delta | None:
        """Take one event's data, and return its delta for the first choice, if it has one."""
        self._event_number += 1
        if data.strip() == "[DONE]":
            self.is_closed = True
            return None
        try:
            event = decode_event(data)
            if has_half_character(data):
                what = "has half of a character, shown here as '?': a UTF-16 pair was split"
                self._note("garbled-text", what, "half of a character", "warning")
            if isinstance(event, dict):
                return self._add_chunk(self._as_chunk(event))
        except (ValueError, RecursionError):
            pass
        self._note("broken-stream", f"is not a JSON chunk: {quote(data)}", None)
        return None

    def _as_chunk(self, event: Json) -> Json:
        if self._reader is None:
            reader = event_reader(event)
            if reader is None or event.get("error"):  # Any protocol's server may send this error.
                return event if reader is None else reader().read_event(event)
            self._reader = reader()
        return self._reader.read_event(event)

    def _add_chunk(self, chunk: Json) -> Delta | None:
        """Take an event in OpenAI's shape. A part that can't be read costs only that part."""
        error = chunk.get("error")
        if error:
            reason = str(error.get("message", error) if isinstance(error, dict) else error)
            self._note("server-error", f"is an error: {reason.rstrip('.')}", reason[:400])
        if chunk.get(ENDS_STREAM) is True:
            self.is_closed = True
        if chunk.get(HIDES_OUTPUT) is True:
            self.hides_output = True
        if not self.head:
            self.head = storable({key: chunk[key] for key in _HEAD_KEYS if chunk.get(key)})
        if isinstance(chunk.get("usage"), dict):
            self.usage = _without_nulls(storable(chunk["usage"]))
        first_delta = None
        for entry in self._objects(chunk, "choices"):
            index = self._choice_index(entry)
            delta = self._add_to_choice(index, entry)
            if delta is not None and index == 0:
                first_delta = delta
        return first_delta

    def _objects(self, parent: Json, key: str) -> list[Json]:
        """The objects in a field that should be a list of them."""
        items = parent.get(key) or []
        if not isinstance(items, list):
            items = [items]
            if isinstance(items[0], dict):
                self._note_rejected(f"{key}: It should be a list, not one object")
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
            for key in _STOP_STRING_KEYS:
                if isinstance(entry.get(key), str) and entry[key]:
                    choice.stop_string = entry[key]
        if entry.get("logprobs"):
            choice.token_bytes += _listed_tokens(entry["logprobs"])
        raw = entry.get("delta") or entry.get("message")
        if not raw:
            if isinstance(entry.get("text"), str):
                choice.texts.append(entry["text"])
            return None
        if not isinstance(raw, dict):
            self._note("broken-stream", "is not a JSON chunk: its delta is no object", None)
            return None
        is_whole_message = not entry.get("delta")
        self.is_closed = self.is_closed or is_whole_message
        self.is_unstreamed = self.is_unstreamed or is_whole_message
        delta = self._read_delta(raw, choice, is_whole_message=is_whole_message)
        choice.deltas.append(delta)
        return delta

    def _read_delta(self, raw: Json, choice: ServerChoice, *, is_whole_message: bool) -> Delta:
        """A server's delta, or its whole message as one delta. Unknown keys are left out."""
        content = raw.get("content")
        reasoning = next(filter(None, map(raw.get, _REASONING_KEYS)), None)
        if isinstance(content, list):
            content, thoughts = _texts_of_parts(content)
            reasoning = reasoning or thoughts or None
        reasoning = reasoning or _text_of_details(raw.get("reasoning_details"))
        choice.has_media = choice.has_media or bool(raw.get("audio") or raw.get("images"))
        refusal = raw.get("refusal")
        if refusal and isinstance(refusal, str) and isinstance(content, str | None):
            content = (content or "") + refusal
            choice.is_refusal = True

        calls = []
        for position, call in enumerate(self._objects(raw, "tool_calls")):
            if is_whole_message:
                call = {**call, "index": position}
            calls.append(self._read_call(call, choice))
        legacy_call = raw.get("function_call")
        if isinstance(legacy_call, dict) and not any(legacy_call.values()):
            legacy_call = None
        # Some servers send each call in both forms.
        if legacy_call and (choice.has_legacy_call or not choice.call_ids):
            choice.has_legacy_call = True
            calls.append(self._read_call({"index": 0, "function": legacy_call}, choice))
        values = {
            "role": raw.get("role") or None,
            "content": content,
            "reasoning": reasoning,
            "tool_calls": calls,
        }
        return self._valid_part(Delta, values)

    def _read_call(self, raw: Json, choice: ServerChoice) -> ToolCallDelta:
        """A part of a call. Whatever its shape, its name and its arguments are kept."""
        call = {"id": raw.get("id"), "type": raw.get("type") or None}
        function = raw.get("function") or {}
        custom = raw.get("custom")
        if isinstance(custom, dict):
            function = {"name": custom.get("name"), "arguments": custom.get("input")}
        is_custom = isinstance(custom, dict) or call["type"] == "custom"
        if is_custom:
            call["type"] = None
        if isinstance(function, dict):
            function = self._read_function(function)

        part = self._valid_part(ToolCallDelta, {**call, "function": function, "index": 0})
        index = raw.get("index")
        if not isinstance(index, int):
            index = choice.index_for(part.id, part.function.name)
            self._note_missing_index()
        if is_custom:
            choice.custom_calls.add(index)
        choice.call_ids[index] = choice.call_ids.get(index) or part.id
        return part.model_copy(update={"index": index}) if index else part

    def _read_function(self, function: Json) -> FunctionDelta:
        arguments = function.get("arguments")
        if isinstance(arguments, dict | list):
            self._note_rejected("arguments: They should be JSON text, and came decoded")
            function = {**function, "arguments": json.dumps(arguments, ensure_ascii=False)}
        return self._valid_part(FunctionDelta, function)

    def _valid_part(self, model: type[Model], values: Json) -> Model:
        """The values as a model, without those that clients reject, which are reported."""
        try:
            return model.model_validate(values)
        except ValidationError as error:
            problems = error.errors(include_url=False, include_input=False)
        self._note_rejected(f"{problems[0]['loc'][-1]}: {problems[0]['msg']}")
        rejected = {problem["loc"][0] for problem in problems}
        return model.model_validate({key: values[key] for key in values.keys() - rejected})

    def _note_missing_index(self) -> None:
        what = (
            "has a call with no index. Here, calls are told apart by their ids and names, but "
            "clients that join the parts by index fail on it"
        )
        self._note("invalid-delta", what, "a call with no index", "warning")

    def _note_rejected(self, reason: str) -> None:
        self._note("invalid-delta", f"has a delta that clients reject: {reason}", reason)

    def _note(
        self, code: str, what: str, subject: str | None, severity: Severity = "error"
    ) -> None:
        advice = "Check the server's log."
        if code == "server-error":
            advice = advice_for_error(what) or advice
        if code in ("invalid-delta", "garbled-text"):
            advice = "Report it to the server's makers."
        message = f"Event {self._event_number} {what[:400]}. {advice}"
        self._problems.append(Finding(code, severity, message, "response", subject=subject))


def reassemble(answer: PastedAnswer) -> Reassembly:
    """What a client holds at the end of an answer."""
    stream = Reassembly(answer.reader())
    stream.is_excerpt = answer.is_excerpt
    stream.request = answer.request
    for data in answer.events:
        stream.add(data)
    return stream


def _without_nulls(usage: Json) -> Json:
    """The counts that the server knows. Some write null for the others."""
    return {
        key: _without_nulls(value) if isinstance(value, dict) else value
        for key, value in usage.items()
        if value is not None
    }


def _listed_tokens(logprobs: object) -> list[bytes]:
    """The UTF-8 of each token in a choice's `logprobs`."""
    entries = logprobs.get("content") if isinstance(logprobs, dict) else None
    if not isinstance(entries, list):
        return []
    return [_token_bytes(entry) for entry in entries if isinstance(entry, dict)]


def _token_bytes(entry: Json) -> bytes:
    if isinstance(entry.get("bytes"), list) and entry["bytes"]:
        with suppress(TypeError, ValueError):
            return bytes(entry["bytes"])
    return str(entry.get("token") or "").encode()


def _text_of_details(details: object) -> str | None:
    """The reasoning in `reasoning_details`, as OpenRouter and MiniMax send it."""
    if not isinstance(details, list):
        return None
    texts = [part.get("text") or part.get("summary") for part in details if isinstance(part, dict)]
    return "".join(text for text in texts if isinstance(text, str)) or None


def _texts_of_parts(parts: list[object]) -> tuple[str, str]:
    """The content and the reasoning in a list of parts, as Mistral's models send them."""
    content = []
    reasoning = []
    for part in parts:
        if not isinstance(part, dict):
            content.append(str(part))
        elif part.get("type") in ("thinking", "reasoning"):
            thought = part.get("thinking") or part.get("reasoning") or part.get("text") or ""
            if isinstance(thought, list):
                thought, _ = _texts_of_parts(thought)
            reasoning.append(str(thought))
        else:
            content.append(str(part.get("text") or part.get("refusal") or ""))
    return "".join(content), "".join(reasoning)
