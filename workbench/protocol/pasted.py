"""A server's answer as people paste it: a stream or a whole body, perhaps under its command."""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

from workbench.core.errors import WorkbenchError
from workbench.core.values import Json
from workbench.protocol.curl import CURL_COMMAND
from workbench.protocol.dialects import DIALECTS, EventReader, event_reader, stream_dialect
from workbench.protocol.dialects.answers import objects_at
from workbench.protocol.events import decode_start
from workbench.protocol.lenient import read_foreign
from workbench.protocol.python_repr import read_repr
from workbench.protocol.read import as_request, parse_requests
from workbench.protocol.request import ChatRequest
from workbench.protocol.sse import split_events

# The first line of what `curl -i`, `curl -v`, its progress meter or a browser's tools show.
_OTHER_PREAMBLE = re.compile(
    r"""\s*+(?:```|(?:<[ ])?HTTP/\d|(?:>[ ])?POST[ ](?:/|http)|%[ ]Total|Note:[ ]Unnecessary
    |\$[ ]\w|(?i:[\w -]{0,20}(?:response|output|result)[\w ()-]{0,20}):\s*\n
    |\*[ ]+(?:Trying|Host|Connected|processing)\b
    |(?:<[ ])?(?i:content-type|content-length|cache-control|transfer-encoding|date|server):[ ])""",
    re.VERBOSE,
)
# How the official clients print their answers and their streams' events.
_CLIENT_CLASS = (
    r"(?:ChatCompletion\w*\(|(?:Parsed|Beta)*(?:Message|Response|Completion)(?:\[\w+\])?\(id="
    r"|(?:Beta|Raw|Parsed)*(?:Message|ContentBlock|Response)\w+Event\()"
)
_ANSWER_START = re.compile(
    rf"""^[ \t]*+(?=data:[ ]?\{{|\{{\s*+["']|\[\s*+\{{|{_CLIENT_CLASS})""", re.MULTILINE
)
_NEXT_VALUE = re.compile(r"[\s,]*+(?:(?:\.\.\.|…)[\s,]*+)*+")
_PRINTED_OBJECT = re.compile(rf"{_CLIENT_CLASS}|\{{'")
_INDENTED_DATA = re.compile(r"^[ \t]+(?=data:)", re.MULTILINE)
_SPREAD_DATA = re.compile(r"^data: ?(?=\{\s*\n(?!data:))", re.MULTILINE)
# Older llama.cpp builds name the field of an error `error`, and others send it with no field.
_ERROR_FIELD = re.compile(r"^error: ?(\{.*\})[ \r]*$", re.MULTILINE)
_BARE_ERROR = re.compile(r'^(?=\{"error":)', re.MULTILINE)
_ELISION = re.compile(r"^\W{0,3}(?:\.\.\.|…)", re.MULTILINE)
_PRINTED_BYTES = re.compile(r"""^b(['"])(?:data|event): .*\1(?=[ \r]*$)""", re.MULTILINE)
_DELTA_KEYS = {"role", "content", "reasoning", "reasoning_content", "tool_calls", "refusal"}
_MOST_STARTS = 50  # Each may cost a reading of all the rest.


@dataclass(frozen=True)
class PastedAnswer:
    """The data of an answer's events, and what reads them. A whole body is one event."""

    events: list[str]
    reader: type[EventReader]
    is_stream: bool
    request: ChatRequest | None = None
    """The body of the `curl` command above it."""
    is_excerpt: bool = False
    """Whether a line of dots stands for events that were left out."""


def read_pasted(text: str, *, is_expected: bool = False) -> PastedAnswer | None:
    """The answer in a text, or None if it may as well be a model's output.

    >>> read_pasted('$ curl -s $URL\\n{"choices": [{"message": {"content": "Hi"}}]}').is_stream
    False
    >>> read_pasted('{"choices": ["tea", "coffee"]}') is None
    True

    With `is_expected`, the user has said that it is an answer, so anything may stand above it.
    """
    command = CURL_COMMAND.match(text)
    has_preamble = command is not None or _OTHER_PREAMBLE.match(text) is not None
    is_expected = is_expected or (has_preamble and not text.lstrip().startswith("```"))
    text = _PRINTED_BYTES.sub(_decoded_line, text)
    answer = _read_answer(text.lstrip(), is_expected=is_expected)
    if answer is None and (has_preamble or is_expected):
        answer = _search(text, is_expected=is_expected)
    if answer is None:
        return None
    request = _request_in(command["words"]) if command else None
    return replace(answer, request=request, is_excerpt=_ELISION.search(text) is not None)


def read_values(values: list[object], *, is_expected: bool) -> PastedAnswer | None:
    """The answer that decoded chunks, or one decoded body, make up."""
    events = [_as_body(value) if is_expected else value for value in values]
    if is_expected and len(values) > 1 and all(map(_is_delta, values)):
        events = [{"choices": [{"delta": value}]} for value in values]
        events.append(_end_of(values))
    for event in events:
        if not isinstance(event, dict) or not (is_expected or _is_surely_an_answer(event)):
            continue
        reader = event_reader(event)
        if reader is not None:
            is_stream = len(events) > 1 or _is_chunk(event)
            return PastedAnswer([json.dumps(each) for each in events], reader, is_stream)
    return None


def command_above(text: str) -> str:
    """The `curl` command with which a text begins, or ""."""
    command = CURL_COMMAND.match(text)
    return "" if command is None else command[0]


def _search(text: str, *, is_expected: bool) -> PastedAnswer | None:
    """The answer that begins on some later line."""
    for _, start in zip(range(_MOST_STARTS), _ANSWER_START.finditer(text), strict=False):
        rest = text[start.end() :]
        # A message alone is left out: the request's messages look the same.
        answer = _read_answer(rest, is_expected=False) or _read_error(rest, is_expected)
        if answer is not None:
            return answer
    return None


def _read_error(text: str, is_expected: bool) -> PastedAnswer | None:
    if is_expected and re.match(r'\{\s*"(error|detail)"', text):
        return _read_answer(text, is_expected=True)
    return None


def _read_answer(text: str, *, is_expected: bool) -> PastedAnswer | None:
    if _PRINTED_OBJECT.match(text):
        return read_values(_printed_values(text), is_expected=is_expected)
    if text.startswith(("{", "[")):
        return _read_json(text, is_expected=is_expected)
    if "data:" not in text:
        return None
    text = _with_plain_framing(text)
    dialect = stream_dialect(text)
    if dialect is None:
        return None
    return PastedAnswer(list(split_events(text)), type(dialect), is_stream=True)


def _read_json(text: str, *, is_expected: bool) -> PastedAnswer | None:
    """A body, a list of chunks, or chunks one after another. A shell's prompt may follow."""
    values: list[object] = []
    position = 0
    with suppress(ValueError, RecursionError):
        while text.startswith(("{", "["), position):
            value, end = decode_start(text, position)
            values += value if isinstance(value, list) else [value]
            position = _NEXT_VALUE.match(text, end).end()  # type: ignore[union-attr]
    answer = read_values(values, is_expected=is_expected)
    if answer is not None and text.startswith("{", position):
        # The chunks from a damaged one on are read line by line, as a client would.
        lines = [line for line in text[position:].splitlines() if line.startswith("{")]
        return replace(answer, events=answer.events + lines)
    return answer


def _printed_values(text: str) -> list[object]:
    """One printed object, or one on each line."""
    with suppress(ValueError):
        return [read_repr(text)]
    values = []
    for line in text.split("\n"):
        with suppress(ValueError):
            values.append(read_repr(line))
    return values


def _decoded_line(printed: re.Match[str]) -> str:
    """A line of a stream that Python has printed as bytes."""
    with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        line = ast.literal_eval(printed[0])
        if isinstance(line, bytes):
            return line.decode(errors="replace")
    return printed[0]


def _with_plain_framing(text: str) -> str:
    """A stream with each event's data on one line that begins with `data:`."""
    text = _INDENTED_DATA.sub("", text)
    text = _ERROR_FIELD.sub(r'data: {"error": \1}', text)
    text = _BARE_ERROR.sub("data: ", text)
    return "".join(_joined_lines(text))


def _joined_lines(text: str) -> Iterator[str]:
    """The parts of a stream whose JSON someone has indented."""
    position = 0
    for field in _SPREAD_DATA.finditer(text):
        try:
            value, end = decode_start(text, field.end())
        except (ValueError, RecursionError):
            break
        yield text[position : field.end()] + json.dumps(value)
        position = end
    yield text[position:]


def _is_surely_an_answer(event: Json) -> bool:
    """Whether JSON is more than a model might write, when it is asked for `choices` or `usage`."""
    choices = event.get("choices")
    if isinstance(choices, list) and choices and isinstance(choices[0], dict):
        holds_answer = any(isinstance(choices[0].get(key), dict) for key in ("message", "delta"))
        return holds_answer or "finish_reason" in choices[0]
    error = event.get("error")
    if event.get("type") == "error":
        is_anthropic = isinstance(error, dict) and str(error.get("type")).endswith("_error")
        return is_anthropic or "sequence_number" in event
    if _is_typed(event):
        return True
    if isinstance(error, dict):
        return {"message", "type", "code"} <= error.keys()
    if event.get("object") == "error":
        return "message" in event
    return "event" in event or ("done" in event and "model" in event)


def _is_typed(event: Json) -> bool:
    """Whether it is Anthropic's or the Responses API's, whose events and bodies name their kind."""
    return any(DIALECTS[name].recognises_event(event) for name in ("anthropic", "responses"))


def _is_chunk(event: Json) -> bool:
    if _is_typed(event):
        return event.get("type") not in (None, "message", "error")
    if "done" in event:
        return not event["done"]
    choices = event.get("choices")
    if isinstance(choices, list):
        return any(isinstance(choice, dict) and "delta" in choice for choice in choices)
    return "event" in event


def _is_delta(value: object) -> bool:
    return isinstance(value, dict) and value.keys() <= _DELTA_KEYS


def _end_of(parts: list[object]) -> Json:
    """A last chunk for deltas that were given without one, so that no fault is made up."""
    has_calls = any(isinstance(part, dict) and part.get("tool_calls") for part in parts)
    return {"choices": [{"finish_reason": "tool_calls" if has_calls else "stop"}]}


def _as_body(value: object) -> object:
    """A whole body for a part of one, as `jq` or a client library gives it."""
    if not isinstance(value, dict):
        return value
    if value.keys() == {"detail"}:
        return {"error": str(value["detail"])}
    if _is_typed(value):
        return value
    if any(block.get("type") == "tool_use" for block in objects_at(value, "content")):
        return {**value, "type": "message", "stop_reason": "tool_use"}
    if value.get("role") == "assistant":
        reason = "tool_calls" if value.get("tool_calls") else "stop"
        return {"choices": [{"message": value, "finish_reason": reason}]}
    if "finish_reason" in value and ("message" in value or "delta" in value):
        return {"choices": [value]}
    return value


def _request_in(curl_words: str) -> ChatRequest | None:
    try:
        (body,) = parse_requests("curl " + curl_words.replace("\r\n", "\n"), "The command")
        usable, _ = read_foreign(body)
        return as_request(usable)
    except (WorkbenchError, ValueError):
        return None
