"""A server's answer is read however it was pasted, and whatever odd field it has."""

import json
import textwrap

import pytest
from openai.types.chat import ChatCompletion

import workbench as wb
from tests.parsing.answers import BREST, TIDE, TOOLS, answer, body, under_curl
from tests.parsing.samples import LosesWhatFollows, events, stream
from tests.support import call, calls_of, problems

STREAM = answer("Café.", calls=[("tide", BREST)]).replace("\r", "")
MESSAGE = {"content": "Café.", "tool_calls": [call("tide", BREST)]}
BODY = body(MESSAGE, "tool_calls", id="a", created=1, model="m")
HEADERS = "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
CHUNKS = [json.loads(line[6:]) for line in STREAM.split("\n") if line.startswith("data: {")]
OLLAMA_CALL = {"function": {"name": "tide", "arguments": {"port": "Brest"}}}
OLLAMA = [
    {"model": "m", "message": {"content": "Café.", "tool_calls": [OLLAMA_CALL]}, "done": False},
    {"model": "m", "message": {"content": ""}, "done": True, "done_reason": "stop"},
]
FORMS = {
    "body": json.dumps(BODY),
    "indented body": json.dumps(BODY, indent=2),
    "body under curl": under_curl(json.dumps(BODY)),
    "body under headers": HEADERS + json.dumps(BODY),
    "body under a label": f"Response:\n```json\n{json.dumps(BODY, indent=2)}\n```",
    "body before a prompt": json.dumps(BODY) + "me@host:~$ ",
    "decoded body": BODY,
    "client's object": ChatCompletion.model_validate(BODY),
    "printed object": repr(ChatCompletion.model_validate(BODY)),
    "stream under curl": under_curl(STREAM),
    "stream under curl, with CRLF": under_curl(STREAM).replace("\n", "\r\n"),
    "stream under curl -i": under_curl(HEADERS + STREAM),
    "stream under curl -v": "*   Trying 127.0.0.1:8000...\n> POST /v1\n< HTTP/1.1 200\n<\n"
    + STREAM,
    "stream under bare headers": "content-type: text/event-stream\ndate: today\n\n" + STREAM,
    "indented stream": textwrap.indent(STREAM, "    "),
    "printed bytes": "$ python ask.py\n" + "\n".join(map(repr, STREAM.encode().split(b"\n\n"))),
    "chunks, one a line": "\n".join(map(json.dumps, CHUNKS)),
    "decoded chunks": CHUNKS,
    "decoded deltas": [chunk["choices"][0]["delta"] for chunk in CHUNKS],
    "Ollama's own": "\n".join(map(json.dumps, OLLAMA)),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_message(form):
    parse = wb.parse(FORMS[form], tools=TOOLS)
    assert (parse.message.content, parse.findings) == ("Café.", [])
    assert calls_of(parse.message) == [("tide", {"port": "Brest"})]
    assert wb.parse("Café." + TIDE, "hermes", served=FORMS[form]).served.changes == []


@pytest.mark.parametrize(
    "text",
    [
        '{"choices": ["tea", "coffee"]}',
        '{"error": "No such port"}',
        "curl -s is silent.",
        "$ ls\na",
    ],
)
def test_what_a_model_may_write_stays_its_output(text):
    assert wb.parse(text, "think").message.content == text


def test_the_tools_are_taken_from_the_command_above():
    assert problems(wb.parse(under_curl(answer(calls=[("wave", "{}")])))) == ["unknown-tool"]


def test_calls_without_an_index_are_told_apart():
    parts = [
        {"id": "a", "function": {"name": "tide", "arguments": '{"port": '}},
        {"function": {"arguments": '"Brest"}'}},
        {"id": "b", "function": {"name": "ping", "arguments": "{}"}},
    ]
    parse = wb.parse(stream(*({"tool_calls": [part]} for part in parts)), tools=TOOLS)
    assert calls_of(parse.message) == [("tide", {"port": "Brest"}), ("ping", {})]
    assert [(found.code, found.severity) for found in parse.findings] == [
        ("invalid-delta", "warning")
    ]


def test_a_custom_call_keeps_its_free_text():
    part = {"index": 0, "id": "a", "type": "custom", "custom": {"name": "sh", "input": "ls"}}
    parse = wb.parse(stream({"tool_calls": [part]}))
    function = parse.message.tool_calls[0].function
    assert (function.name, function.arguments, parse.findings) == ("sh", "ls", [])


def test_a_marker_leaks_from_a_custom_call_too():
    part = {"index": 0, "id": "a", "custom": {"name": "sh", "input": "ls<|call|>"}}
    assert problems(wb.parse(stream({"tool_calls": [part]}))) == ["marker-leak"]


@pytest.mark.parametrize(
    "fields",
    [
        {"content": "Six.", "function_call": {"name": None, "arguments": ""}},
        {"content": "Six.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm. " * 30}]},
        {"content": None, "audio": {"id": "a", "data": "AAAA", "transcript": "Six."}},
    ],
    ids=lambda fields: list(fields)[1],
)
def test_an_odd_field_raises_no_alarm(fields):
    usage = {"completion_tokens": 60 if "function_call" not in fields else 3}
    assert wb.parse(body(fields, usage=usage), tools=TOOLS).findings == []


def test_a_legacy_function_call_is_a_call():
    deltas = [{"function_call": {"name": "tide"}}, {"function_call": {"arguments": BREST}}]
    parse = wb.parse(stream(*deltas, reason="function_call"), tools=TOOLS)
    assert (calls_of(parse.message), parse.findings) == ([("tide", {"port": "Brest"})], [])


def test_content_in_parts_and_a_refusal_are_kept():
    thought = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    deltas = [{"content": [thought, {"type": "text", "text": "No"}]}, {"refusal": ", sorry."}]
    parse = wb.parse(stream(*deltas, reason="stop"))
    assert (parse.message.reasoning, parse.message.content) == ("Hm.", "No, sorry.")
    assert parse.findings == []


@pytest.mark.parametrize(
    "captured",
    [
        answer("<think>Hm.</think>At six."),
        answer("At six.", reasoning="Hm.", raw="<think>Hm.</think>At six."),
        events({"choices": [{"text": "<think>Hm.</think>At six.", "finish_reason": "stop"}]}),
    ],
    ids=["leaked", "logprobs", "completion"],
)
def test_the_replay_check_takes_the_raw_or_leaked_text_of_a_stream(captured):
    check = wb.check_parser(captured, "think", parser=LosesWhatFollows)
    assert (check.message.reasoning, check.message.content) == ("Hm.", "At six.")
    assert not check.passed


def test_a_stream_with_only_calls_has_nothing_to_replay():
    with pytest.raises(wb.WorkbenchError, match="logprobs"):
        wb.check_parser(answer(calls=[("tide", BREST)]), "hermes")
