"""Captured streams, put together and checked as a client would."""

import json

import pytest

import workbench as wb
from tests.parsing.samples import LosesWhatFollows, events, piece, stream
from tests.support import calls_of, only, problems, tool, user

NAMED = {"type": "function", "function": {"name": "f"}}


def llama_stack_event(event_type, text):
    return {"event": {"event_type": event_type, "delta": {"type": "text", "text": text}}}


def test_a_good_stream_gives_its_message():
    deltas = [piece(name="f"), piece(arguments='{"a"'), piece(arguments=": 1}")]
    parse = wb.parse(stream({"reasoning_content": "Hm"}, *deltas))
    assert parse.message.reasoning == "Hm"
    assert calls_of(parse.message) == [("f", {"a": 1})]
    assert parse.findings == []


@pytest.mark.parametrize(
    ("captured", "code"),
    [
        (stream({"content": "<tool_"}, {"content": "call>"}, reason="stop"), "marker-leak"),
        (stream(piece(name="f"), piece(name="f", arguments="{}")), "invalid-delta"),
        (stream(piece(name="f", arguments="{")), "invalid-arguments"),
        (stream({"content": "a"}), "wrong-finish-reason"),
        (stream({"content": "a"}, reason=None), "broken-stream"),
    ],
)
def test_a_captured_stream_is_checked_as_a_client_would(captured, code):
    assert problems(wb.parse(captured)) == [code]


def test_a_stream_is_read_in_its_own_dialect():
    captured = events(
        llama_stack_event("start", ""),
        llama_stack_event("progress", "At six."),
        llama_stack_event("complete", ""),
    )
    parse = wb.parse(captured)
    assert parse.message.content == "At six."
    assert parse.findings == []
    assert wb.check_parser(captured, "hermes").message.content == "At six."


def test_a_stream_of_raw_text_gives_the_chunks_of_its_first_choice():
    choices = [{"index": 1, "text": "x"}, {"text": "<think>a</th"}, {"text": "ink>b"}]
    captured = events(*({"choices": [choice]} for choice in choices))
    assert wb.parse(captured, "think").message.content == "b"
    assert wb.check_parser(captured, "think").message.content == "b"
    assert wb.compare_parser(captured, "think", parser=LosesWhatFollows).ours.content == "b"


def with_request(captured, **fields):
    """A capture under the curl command that made it."""
    request = {"messages": [user("Hi")], "tools": [tool("f")], **fields}
    return f"$ curl -N localhost:8000/v1/chat/completions -d '{json.dumps(request)}'\n{captured}"


def test_stop_beside_calls_is_right_if_the_request_named_a_tool():
    captured = stream(piece(name="f", arguments="{}"), reason="stop")
    assert only(wb.parse(with_request(captured)), "wrong-finish-reason").blame == "server"
    assert wb.parse(with_request(captured, tool_choice=NAMED)).findings == []


def test_a_lost_call_is_reported_even_if_the_request_named_a_tool():
    captured = with_request(stream({"content": "a"}), tool_choice=NAMED)
    assert problems(wb.parse(captured)) == ["wrong-finish-reason"]


def test_bad_events_give_one_finding_for_each_cause():
    captured = stream({"content": 1}, {"content": 2}, {"role": "user"}, reason="stop")
    first, second = wb.parse(captured).findings
    assert first.message.startswith("Event 1 has a delta that clients reject: content")
    assert second.message.startswith("Event 3 has a delta that clients reject: role")
