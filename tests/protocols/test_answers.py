"""Answers and streams in Anthropic's protocol and the Responses API, as people paste them."""

import json
import random

import pytest

import workbench as wb
from tests.protocols.bodies import (
    SAME_CHATS,
    function_call,
    reasoning,
    said,
    text,
    thinking,
    tool_use,
)
from tests.protocols.test_requests import places_in
from tests.support import problems
from workbench.parsing.server_stream import Reassembly, reassemble
from workbench.protocol.pasted import read_pasted

RAW = (
    "<think>Look it up.</think>I'll look.<tool_call>\n"
    '{"name": "get_tide", "arguments": {"port": "Brest"}}\n</tool_call>'
)
CACHE = {"cache_read_input_tokens": 80, "cache_creation_input_tokens": 15}
MESSAGE = {
    "id": "a_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [thinking("Look it up."), text("I'll look."), tool_use("c1", "Brest")],
    "stop_reason": "tool_use",
    "stop_sequence": None,
    "usage": {"input_tokens": 5, "output_tokens": 30, **CACHE},
}
RESPONSE = {
    "id": "a_1",
    "object": "response",
    "created_at": 1.0,
    "model": "m",
    "status": "completed",
    "error": None,
    "output": [reasoning("Look it up."), said("I'll look."), function_call("c1", "Brest")],
    "usage": {
        "input_tokens": 100,
        "input_tokens_details": {"cached_tokens": 80, "cache_write_tokens": 15},
        "output_tokens": 30,
        "total_tokens": 130,
    },
}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": index},
    ]


def json_delta(piece):
    return {"type": "input_json_delta", "partial_json": piece}


def item(index, whole, emptied, kind, *pieces):
    place = {"output_index": index}
    return [
        {"type": "response.output_item.added", **place, "item": whole | emptied},
        *({"type": f"response.{kind}.delta", **place, "delta": piece} for piece in pieces),
        {"type": f"response.{kind}.done", **place},
        {"type": "response.output_item.done", **place, "item": whole},
    ]


BEGUN = MESSAGE | {"content": [], "stop_reason": None}
MESSAGE_EVENTS = [
    {
        "type": "message_start",
        "message": BEGUN | {"usage": MESSAGE["usage"] | {"output_tokens": 1}},
    },
    {"type": "ping"},
    *block(0, thinking(""), {"type": "thinking_delta", "thinking": "Look it up."}),
    *block(1, {"type": "server_tool_use", "id": "s", "name": "web_search"}, json_delta("{}")),
    *block(2, text(""), text("I'll", "text_delta"), text(" look.", "text_delta")),
    *block(3, tool_use("c1", "") | {"input": {}}, *map(json_delta, ["", '{"port": ', '"Brest"}'])),
    {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 30}},
    {"type": "message_stop"},
]
THOUGHT, SAID, CALL = RESPONSE["output"]
RESPONSE_EVENTS = [
    {"type": "response.created", "response": RESPONSE | {"output": [], "usage": None}},
    *item(0, THOUGHT, {"content": []}, "reasoning_text", "Look ", "it up."),
    *item(1, SAID, {"content": []}, "output_text", "I'll", " look."),
    *item(2, CALL, {"arguments": ""}, "function_call_arguments", '{"port": ', '"Brest"}'),
    {"type": "response.completed", "response": RESPONSE},
]


def sse(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def without(events, *endings):
    return [event for event in events if not event["type"].endswith(endings)]


CAPTURES = {
    "a message": json.dumps(MESSAGE, indent=2),
    "its stream": sse(MESSAGE_EVENTS),
    "its stream, with headers": f"HTTP/1.1 200 OK\nserver: x\n\n{sse(MESSAGE_EVENTS)}",
    "its stream, as bytes": "\n".join(
        repr(line.encode()) for line in sse(MESSAGE_EVENTS).split("\n") if line
    ),
    "its events as lines": "\n".join(map(json.dumps, MESSAGE_EVENTS)),
    "a message as a dict": repr(MESSAGE),
    "a response": json.dumps(RESPONSE),
    "a response's stream": sse(RESPONSE_EVENTS),
    "a stream of whole items": sse(without(RESPONSE_EVENTS, "delta")),
    "a stream of only the end": sse(RESPONSE_EVENTS[-1:]),
}


def check_whole(stream):
    message = stream.choice(0).message
    assert (message.reasoning, message.content) == ("Look it up.", "I'll look.")
    (call,) = message.tool_calls
    assert (call.id, call.function.name) == ("c1", "get_tide")
    assert call.function.arguments == '{"port": "Brest"}'
    assert (stream.choice(0).finish_reason, stream.head["id"]) == ("tool_calls", "a_1")
    assert stream.usage == {
        "prompt_tokens": 100,
        "completion_tokens": 30,
        "total_tokens": 130,
        "prompt_tokens_details": {"cached_tokens": 80, "created_cache_tokens": 15},
    }
    assert stream.is_closed
    assert not stream.problems


@pytest.mark.parametrize("name", CAPTURES)
def test_every_form_of_one_answer_reads_alike(name):
    check_whole(reassemble(read_pasted(CAPTURES[name])))


@pytest.mark.slow
def test_the_official_clients_objects_are_read_as_they_print():
    from anthropic.types import Message
    from openai.types.responses import Response

    for answer in (Message.construct(**MESSAGE), Response.construct(**RESPONSE)):
        check_whole(reassemble(read_pasted(repr(answer))))
        assert problems(wb.parse(RAW, "hermes", served=answer)) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a message", "its stream", "a response", "a response's stream"])
def test_an_answer_is_compared_with_the_raw_output(name):
    assert problems(wb.parse(CAPTURES[name])) == []
    assert problems(wb.parse(RAW, "hermes", served=CAPTURES[name])) == []
    assert problems(wb.parse(RAW.replace("Brest", "Sète"), "hermes", served=CAPTURES[name]))


def test_the_command_above_a_capture_gives_the_tools():
    body = json.dumps(SAME_CHATS["tools"].anthropic | {"max_tokens": 0})
    pasted = read_pasted(f"$ curl localhost/v1/messages -d '{body}'\n{sse(MESSAGE_EVENTS)}")
    assert list(pasted.request.tool_schemas) == ["get_tide", "get_wind"]


@pytest.mark.parametrize(
    ("answer", "finish_reason", "stop_string"),
    [
        (MESSAGE | {"stop_reason": "max_tokens"}, "length", None),
        (MESSAGE | {"stop_reason": "stop_sequence", "stop_sequence": "END"}, "stop", "END"),
        (MESSAGE | {"stop_reason": "refusal"}, "content_filter", None),
        (RESPONSE | {"status": "incomplete"}, "length", None),
        (RESPONSE | {"output": [SAID]}, "stop", None),
    ],
)
def test_stop_reasons(answer, finish_reason, stop_string):
    choice = reassemble(read_pasted(json.dumps(answer))).choice(0)
    assert (choice.finish_reason, choice.stop_string) == (finish_reason, stop_string)


OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}}
FAILED = RESPONSE | {"status": "failed", "output": [], "error": {"code": "x", "message": "Busy"}}


@pytest.mark.parametrize(
    "capture",
    [
        json.dumps(OVERLOADED),
        sse([*MESSAGE_EVENTS[:3], OVERLOADED]),
        json.dumps(FAILED),
        sse([RESPONSE_EVENTS[0], {"type": "response.failed", "response": FAILED}]),
        sse([RESPONSE_EVENTS[0], {"type": "error", "message": "Busy", "sequence_number": 1}]),
    ],
)
def test_each_protocols_errors_are_the_servers(capture):
    (finding,) = reassemble(read_pasted(capture)).problems.values()
    assert finding.code == "server-error"
    assert "Busy" in finding.message


def test_a_call_with_no_deltas_has_the_input_that_it_began_with():
    events = [*block(0, tool_use("c1", "Brest")), *block(1, tool_use("c2", "") | {"input": {}})]
    calls = reassemble(read_pasted(sse(events))).choice(0).message.tool_calls
    assert [call.function.arguments for call in calls] == ['{"port": "Brest"}', "{}"]


@pytest.mark.slow
def test_a_cut_stream_is_reported_and_hidden_thinking_is_not():
    assert "broken-stream" in problems(wb.parse(sse(MESSAGE_EVENTS[:9])))
    usage = {"input_tokens": 5, "output_tokens": 900}
    answer = MESSAGE | {"stop_reason": "end_turn", "usage": usage}
    tools = SAME_CHATS["tools"].openai_chat["tools"]
    summarised = answer | {"content": MESSAGE["content"][:2]}
    assert problems(wb.parse(json.dumps(summarised), tools=tools)) == []
    swallowed = answer | {"content": MESSAGE["content"][1:2]}
    assert problems(wb.parse(json.dumps(swallowed), tools=tools)) == ["lost-output"]


@pytest.mark.slow
def test_one_odd_field_costs_at_most_its_own_event():
    chance = random.Random(0)
    for sound in [MESSAGE_EVENTS, RESPONSE_EVENTS] * 400:
        events = json.loads(json.dumps(sound))
        spoiled = chance.choice(events)
        owner, key = chance.choice(list(places_in(spoiled)))
        owner[key] = chance.choice([None, 7, "x", True, [], [7], [{}], {}, {"type": []}])
        stream = Reassembly()
        for event in events:
            stream.add(json.dumps(event))
        message = stream.choice(0).message
        assert message.reasoning or message.content
        assert stream.is_closed or spoiled is events[-1]
