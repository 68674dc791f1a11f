"""Telling an event stream from text, and reading each protocol's events."""

import json
import time

import pytest

from workbench.protocol.dialects import stream_dialect
from workbench.protocol.response import Delta, assemble
from workbench.protocol.sse import looks_like_sse

CHUNK = {"choices": [{"index": 0, "delta": {"content": "Hi"}}]}
DAMAGED = 'data: {"choices": [{"del\n\n'


def stream(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events)


def stack_event(event_type, delta, **more):
    return {"event": {"event_type": event_type, "delta": delta, **more}}


def stack_text(event_type, text, **more):
    return stack_event(event_type, {"type": "text", "text": text}, **more)


def stack_call(call, status):
    return stack_event("progress", {"type": "tool_call", "tool_call": call, "parse_status": status})


def read_all(*events):
    """The message and the last chunk of a stream of these events."""
    dialect = stream_dialect(stream(*events))
    chunks = [dialect.read_event(event) for event in events]
    deltas = [Delta.model_validate(chunk["choices"][0]["delta"]) for chunk in chunks]
    return assemble(deltas), chunks[-1]


@pytest.mark.parametrize(
    "head",
    [
        "",
        "\n \n  ",
        ": ping\nevent: message\nid: 1\nretry: 5\n",
        "HTTP/1.1 200 OK\r\nServer: a\r\n\r\n",
        "HTTP/1.1 200 OK\nServer: a\n",
    ],
)
def test_headers_comments_and_fields_may_precede_the_first_event(head):
    assert looks_like_sse(head + stream(CHUNK))


@pytest.mark.parametrize("head", ["Here is one:\n", "HTTP/1.1 200 OK\r\n\r\nHere is one:\n"])
def test_text_may_not_precede_the_first_event(head):
    assert not looks_like_sse(head + stream(CHUNK))


def test_leading_blank_lines_take_no_time():
    start = time.process_time()
    assert not looks_like_sse("\n" * 26 + "Hello")
    assert time.process_time() - start < 0.5


@pytest.mark.parametrize(
    "text",
    [
        stream(CHUNK),
        stream({"choices": [{"text": "Hi"}]}),
        stream({"choices": []}),
        stream({"usage": {"prompt_tokens": 3}}),
        stream({"error": {"message": "Overloaded"}}),
        DAMAGED + stream(CHUNK),
        stream(CHUNK) + DAMAGED,
        stream({"ping": 1}, CHUNK),
    ],
    ids=["chat", "completion", "empty", "usage", "error", "damaged first", "damaged last", "ping"],
)
def test_openai_streams_are_recognised(text):
    dialect = stream_dialect(text)
    assert dialect.name == "openai_chat"
    assert dialect.read_event(CHUNK) == CHUNK


@pytest.mark.parametrize(
    "event",
    [{"a": 1}, {"choices": ["tea", "coffee"]}, {"usage": "daily"}, {"event": {"name": "launch"}}],
)
def test_other_json_after_the_word_data_is_no_stream(event):
    assert stream_dialect(stream(event)) is None


def test_llama_stacks_text_becomes_content():
    last_event = stack_text("complete", "", stop_reason="out_of_tokens")
    last_event["metrics"] = [{"metric": "prompt_tokens", "value": 7}]
    message, last = read_all(stack_text("start", ""), stack_text("progress", "Hi"), last_event)
    assert message.content == "Hi"
    assert last["choices"][0]["finish_reason"] == "length"
    assert last["usage"] == {"prompt_tokens": 7}


def test_llama_stacks_calls_are_numbered_in_order():
    message, last = read_all(
        stack_call("[f(a=1), g()]", "in_progress"),
        stack_call({"call_id": "1", "tool_name": "f", "arguments": {"a": 1}}, "succeeded"),
        stack_call({"call_id": "2", "tool_name": "g", "arguments": {}}, "succeeded"),
        stack_text("complete", "", stop_reason="end_of_turn"),
    )
    functions = [(call.function.name, call.function.arguments) for call in message.tool_calls]
    assert functions == [("f", '{"a": 1}'), ("g", "{}")]
    assert message.content is None
    assert last["choices"][0]["finish_reason"] == "tool_calls"


def test_one_streams_calls_do_not_count_in_the_next():
    read_all(stack_call({"call_id": "1", "tool_name": "f"}, "succeeded"))
    _, last = read_all(stack_text("complete", "Hi", stop_reason="end_of_turn"))
    assert last["choices"][0]["finish_reason"] == "stop"


def test_a_call_that_llama_stack_could_not_parse_is_kept_as_text():
    message, _ = read_all(stack_call("[f(a=", "failed"))
    assert message.content == "[f(a="


def test_an_error_in_a_llama_stack_stream_stays_an_error():
    error = {"error": {"message": "Overloaded"}}
    dialect = stream_dialect(stream(stack_text("start", ""), error))
    assert dialect.name == "llama_stack"
    assert dialect.read_event(error) == error
