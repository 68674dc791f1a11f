"""Mutated streams and requests give a result or a `WorkbenchError`, and results can be shown."""

import json
import pickle
import random
from contextlib import suppress

import pytest

import workbench as wb
from tests.parsing.samples import HERMES, LosesWhatFollows, events, hermes_call
from workbench.parsing.formats.load import load_format, shipped
from workbench.protocol.read import read_request
from workbench.views import terminal

pytestmark = pytest.mark.slow

COUNT = 12

ODD_JSON = [
    *["null", "true", "0", "-1", "1.5", "1e999", "-1e999", "NaN", "[]", "{}", "[null]", "[[]]"],
    '""',
    '"x"',
    '"\\ud83d"',
    '{"\\udc00": "\\ud83d"}',
    '"{\\"\\\\ud83d\\": 1e999}"',
    "9" * 30,
    "9" * 400,
    "9" * 5000,
    "[" * 300 + "]" * 300,
    '{"a":' * 600 + "1" + "}" * 600,
]
SCHEMA = {"properties": {"a": {"type": "string"}}, "additionalProperties": {"type": "string"}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
CALL = {"index": 0, "id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
OWN_CALL = {"call_id": "c", "tool_name": "f", "arguments": {"a": "b"}}
HEAD = {"id": "i", "created": 1, "model": "m", "object": "chat.completion.chunk"}


def chat_event(**delta):
    return {**HEAD, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}


def stack_event(event_type, **delta):
    metrics = [{"metric": "total_tokens", "value": 3}]
    event = {"event_type": event_type, "delta": delta, "stop_reason": "end_of_turn"}
    return {"event": event, "metrics": metrics}


STREAMS = {
    "chat": [
        chat_event(role="assistant", reasoning="Hm.", content="Hi", tool_calls=[CALL]),
        {"usage": {"total_tokens": 3}, "error": {"message": "No."}},
    ],
    "completions": [{"choices": [{"index": 0, "text": "<think>a</think>b", "finish_reason": "x"}]}],
    "llama_stack": [
        stack_event("start", type="text", text="Hi"),
        stack_event("complete", type="tool_call", parse_status="succeeded", tool_call=OWN_CALL),
    ],
}
REQUESTS = [
    {
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}]},
            {"role": "assistant", "tool_calls": [CALL]},
        ],
        "tools": TOOLS,
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "response_format": {"type": "json_schema", "json_schema": {"schema": {}}},
        "temperature": 1,
        "stop": ["a"],
    },
    {
        "model_id": "m",
        "messages": [
            {"role": "user", "content": {"type": "text", "text": "Hi"}, "context": ["a"]},
            {"role": "user", "content": [{"type": "image", "image": {"url": {"uri": "a"}}}]},
            {"role": "assistant", "tool_calls": [OWN_CALL], "stop_reason": "end_of_turn"},
        ],
        "tools": [{"tool_name": "f", "parameters": {"a": {"param_type": "str", "default": "b"}}}],
        "tool_config": {"tool_choice": "f"},
        "sampling_params": {"strategy": {"type": "top_p", "top_p": 0.5}, "max_tokens": 3},
        "response_format": {"type": "grammar", "bnf": {"a": "b"}},
        "logprobs": {"top_k": 1},
    },
]


def with_hole(value):
    """Each copy of a value in which one part, or the whole, is replaced by "HOLE"."""
    yield "HOLE"
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ({**value, key: holed} for holed in with_hole(item))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], holed, *value[index + 1 :]] for holed in with_hole(item))


def mutations(value, count):
    """Seeded copies of a value as JSON text, each with one odd part."""
    texts = [json.dumps(holed) for holed in with_hole(value)]
    pairs = [(text, odd) for text in texts for odd in ODD_JSON]
    for text, odd in random.Random(0).sample(pairs, min(count, len(pairs))):
        yield text.replace('"HOLE"', odd)


def decoded_mutations(value, count):
    for text in mutations(value, count):
        with suppress(ValueError):  # Python's reader refuses a very long number.
            yield json.loads(text)


SHOWN = set()


def assert_usable(result):
    json.loads(result.to_json().encode(), parse_constant=pytest.fail)
    # Drawing is slow, so it is done once for each kind of result.
    kind = (type(result), frozenset(finding.code for finding in result.findings))
    if kind not in SHOWN:
        SHOWN.add(kind)
        assert result.to_html().encode()
        assert terminal.as_text(result).encode()
    assert pickle.loads(pickle.dumps(result)).to_json() == result.to_json()


def run_all(output, tools):
    actions = [
        lambda: wb.parse(output, "hermes", tools=tools),
        lambda: wb.compare_parser(output, "hermes", tools=tools, parser=LosesWhatFollows),
        lambda: wb.check_parser(output, "hermes", tools=tools, seconds=0.002),
    ]
    for action in actions:
        try:
            result = action()
        except wb.WorkbenchError as error:
            assert str(error).encode()
        else:
            assert_usable(result)


@pytest.mark.parametrize("name", STREAMS)
def test_an_odd_event_loses_no_other_event(name):
    first = STREAMS[name][0]
    for event in STREAMS[name]:
        for mutated in mutations(event, COUNT):
            captured = f"{events(first)}data: {mutated}\n\n{events(first)}"
            run_all(captured, TOOLS)
            content = wb.parse(captured, "hermes").message.content
            assert content.count("b" if name == "completions" else "Hi") >= 2, mutated[:300]


def test_odd_tools_and_arguments():
    for tools in decoded_mutations(TOOLS, COUNT):
        run_all(hermes_call("f", {"a": 1}) + hermes_call("g", {}), tools)
    for odd in ODD_JSON:
        run_all(f'<tool_call>{{"name": "f", "arguments": {{"\\ud83d": {odd}}}}}</tool_call>', TOOLS)


@pytest.mark.parametrize("body", REQUESTS, ids=["openai_chat", "llama_stack"])
def test_an_odd_request_is_read_or_refused(body):
    refused = 0
    for mutated in decoded_mutations(body, 10 * COUNT):
        try:
            read_request(mutated)
        except wb.WorkbenchError as error:
            assert str(error).encode()
            refused += 1
    assert refused


def test_an_odd_field_loses_no_other_field():
    call = {**CALL, "type": 7, "function": {"name": "f", "arguments": ["x"]}}
    event = chat_event(role="user", reasoning=5, content="Hi", tool_calls=[None, call])
    event["choices"].insert(0, "odd")
    captured = events(event).replace('"index": 0, "delta"', '"index": 1e999, "delta"')
    result = wb.parse(captured)
    assert result.message.content == "Hi"
    assert result.message.tool_calls[0].function.name == "f"
    assert {"invalid-delta", "broken-stream"} <= {finding.code for finding in result.findings}


def test_an_infinite_index_and_half_a_character_in_an_error_are_findings():
    infinite = wb.parse('data: {"choices":[{"index":1e999}]}\n\n')
    assert infinite.findings[0].code == "invalid-delta"
    assert b"server-error" in wb.parse('data: {"error":"\\ud83d"}').to_json().encode()


def test_a_shipped_format_is_unpickled_as_itself():
    for spec in shipped().values():
        assert pickle.loads(pickle.dumps(spec)) is spec


def test_a_users_format_survives_pickling():
    spec = load_format(shipped()["harmony"].source.replace("analysis", "thought"))
    copy = pickle.loads(pickle.dumps(spec))
    assert copy == spec
    assert wb.parse("<|channel|>thought<|message|>Hm.", copy).message.reasoning == "Hm."


def test_results_survive_pickling():
    check = wb.check_parser("<think>a</think>b", "think", parser=LosesWhatFollows)
    comparison = wb.compare_parser(HERMES, "hermes", parser=LosesWhatFollows)
    for result in (wb.parse(list(HERMES), "hermes"), check, comparison):
        assert pickle.loads(pickle.dumps(result)) == result
    assert check.counterexamples
    assert pickle.loads(pickle.dumps(check)).to_pytest() == check.to_pytest()
