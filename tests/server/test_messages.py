"""/v1/messages at our endpoint. What it writes is validated with the official client's types."""

import threading

import pydantic
import pytest

from tests.server.agents import (
    ANTHROPIC_TOOLS,
    anthropic_client,
    ask_anthropic,
    named_events,
    written_call,
)
from tests.server.recording import CLIENT, all_traces, stored_bytes
from tests.servers import wait_until
from tests.support import SMOL, codes, only, user
from workbench.core import limits
from workbench.core.errors import ModelError

pytestmark = pytest.mark.slow

REQUEST = {"model": SMOL, "max_tokens": 50, "messages": [user("Weather?")]}
WITH_TOOLS = {**REQUEST, "tools": ANTHROPIC_TOOLS}
THOUGHT = ["<think>", "Look", " it up.", "</think>"]


def valid(kind, value):
    import anthropic

    return pydantic.TypeAdapter(getattr(anthropic.types, kind)).validate_python(value)


def said(message):
    """A message's blocks without the ids of calls, which differ from one answer to the next."""
    left_out = {"id", "parsed_output"}
    return [block.model_dump(exclude=left_out, exclude_none=True) for block in message.content]


def both_ways(url, request):
    """The answer, which must be valid, and the same whether or not it is streamed."""
    whole = valid("Message", CLIENT.post(f"{url}/v1/messages", json=request).json())
    for event in named_events(f"{url}/v1/messages", request):
        if event["type"] != "ping":
            valid("RawMessageStreamEvent", event)
    streamed = ask_anthropic(anthropic_client(url), True, **request)
    assert said(streamed) == said(whole)
    for name in ("stop_reason", "stop_sequence", "usage"):
        assert getattr(streamed, name) == getattr(whole, name)
    return whole


def test_thinking_text_and_calls_are_blocks_in_their_order(scripted):
    with scripted() as (url, services, model):
        model.cached_tokens = 7
        model.plays(
            [*THOUGHT, "One", " moment.", *written_call(), *written_call('{"city": "Ålesund"}')]
        )
        message = both_ways(url, {**WITH_TOOLS, "system": "Be brief."})
    thinking, text, first, second = message.content
    assert (thinking.thinking, text.text) == ("Look it up.", "One moment.")
    assert thinking.signature
    assert [first.input, second.input] == [{"city": "Tokyo"}, {"city": "Ålesund"}]
    assert first.id != second.id
    assert message.stop_reason == "tool_use"

    trace, *others = all_traces(services)
    usage = message.usage
    assert (usage.cache_read_input_tokens, usage.output_tokens) == (7, 14)
    assert usage.input_tokens + 7 == len(trace.tokens)
    assert (trace.route, trace.response.id, len(others)) == ("POST /v1/messages", message.id, 2)
    assert "system" in {span.path for span in trace.prompt.spans}
    assert {entry["protocol"] for entry in services.history.entries()} == {"anthropic"}
    assert b"never-stored" not in stored_bytes(services)


@pytest.mark.parametrize(
    ("texts", "ending", "fields", "expected"),
    [
        (["Mild", "."], "stop", {}, ("end_turn", None)),
        ([], "stop", {}, ("end_turn", None)),
        (["Mild"], "length", {}, ("max_tokens", None)),
        (written_call()[:2], "length", {}, ("max_tokens", None)),
        (
            ["Mild; w", "et. Cold"],
            "stop",
            {"stop_sequences": [".", "wet"]},
            ("stop_sequence", "wet"),
        ),
        (written_call(), "stop", {"stop_sequences": ["kyo"]}, ("stop_sequence", "kyo")),
        (written_call(), "stop", {"tool_choice": {"type": "any"}}, ("tool_use", None)),
        (
            written_call(),
            "stop",
            {"tool_choice": {"type": "tool", "name": "get_weather"}},
            ("tool_use", None),
        ),
    ],
)
def test_stop_reasons(scripted, texts, ending, fields, expected):
    with scripted() as (url, _, model):
        model.plays(texts, ending=ending)
        message = both_ways(url, WITH_TOOLS | fields)
    assert (message.stop_reason, message.stop_sequence) == expected
    assert message.content
    assert (model.script.asked[1].constraint is not None) == ("tool_choice" in fields)


@pytest.mark.parametrize("arguments", ['{"city": Tokyo}', '{"degrees": NaN}', '{"degrees": 1e999}'])
def test_arguments_that_are_no_json_reach_the_client_as_text(scripted, arguments):
    with scripted() as (url, _, model):
        model.plays(written_call(arguments))
        (call,) = both_ways(url, WITH_TOOLS).content
    assert call.input == {"INVALID_JSON": arguments}


def test_counting_gives_the_prompts_length_and_generates_nothing(scripted):
    counted = {key: WITH_TOOLS[key] for key in ("model", "messages", "tools")}
    with scripted() as (url, services, model):
        client = anthropic_client(url)
        count = client.messages.count_tokens(**counted).input_tokens
        too_long = client.messages.count_tokens(model=SMOL, messages=[user("a " * 9000)])
        assert model.prompts == []
        assert client.messages.create(**WITH_TOOLS).usage.input_tokens == count
    assert too_long.input_tokens > 9000
    trace = all_traces(services)[0]
    assert (trace.route, trace.response) == ("POST /v1/messages/count_tokens", None)
    assert f"{count} tokens" in only(trace, "token-count").message


def test_a_base_url_may_end_in_v1(scripted):
    with scripted() as (url, services, _):
        assert anthropic_client(f"{url}/v1").messages.create(**REQUEST).content[0].text == "Fine."
    assert all_traces(services)[0].route == "POST /v1/messages"


def refusal(response):
    return response.status_code, valid("ErrorResponse", response.json()).error.type


def test_errors_have_anthropics_shape_and_are_recorded(scripted, monkeypatch):
    key = {"x-api-key": "open sesame"}
    with scripted(key="open sesame") as (url, services, _):

        def post(body, headers=key, path="/v1/messages"):
            return CLIENT.post(url + path, json=body, headers=headers)

        assert post(REQUEST).status_code == 200
        assert post(REQUEST, {**key, "Authorization": "Bearer another"}).status_code == 200
        assert refusal(post(REQUEST, {"x-api-key": "wrong"})) == (401, "authentication_error")
        assert refusal(post(REQUEST, {**key, "Origin": "null"})) == (403, "permission_error")
        assert refusal(post(REQUEST, path="/v1/messages/batches")) == (404, "not_found_error")
        assert refusal(post({**REQUEST, "model": "claude"})) == (404, "not_found_error")
        assert refusal(post({**REQUEST, "n": 2})) == (400, "invalid_request_error")
        wrong = post({**REQUEST, "stop_sequences": [""]})
        assert refusal(wrong) == (400, "invalid_request_error")
        assert "stop_sequences" in wrong.json()["error"]["message"]
        monkeypatch.setattr(limits, "WAITING_REQUESTS", 0)
        assert refusal(post(REQUEST)) == (429, "rate_limit_error")
        monkeypatch.setattr(limits, "BODY_BYTES", 10)
        too_large = post(REQUEST)  # The client has no type for this error, which the API has.
        assert too_large.status_code == 413
        assert too_large.json()["error"]["type"] == "request_too_large"
        failures = [trace.failure and trace.failure.code for trace in all_traces(services)]
    assert failures == [None, None, "model-error", *["invalid-request"] * 2, "queue-full"]
    assert b"sesame" not in stored_bytes(services)


def test_a_failure_in_mid_stream_is_an_error_event(scripted):
    import anthropic

    with scripted() as (url, _, model):
        model.plays(["Mild"], error=ModelError("Out of memory."))
        assert refusal(CLIENT.post(f"{url}/v1/messages", json=REQUEST)) == (500, "api_error")
        with pytest.raises(anthropic.APIStatusError, match="Out of memory"):
            ask_anthropic(anthropic_client(url), True, **REQUEST)


def test_a_client_that_leaves_stops_its_generation(scripted):
    class Endless(list):
        def __iter__(self):
            while not threading.Event().wait(0.01):
                yield "la"

    with scripted() as (url, services, model):
        model.plays(Endless())
        with anthropic_client(url).messages.stream(**REQUEST) as stream:
            next(stream.text_stream)
        (trace,) = wait_until(lambda: all_traces(services))
    assert "client-left" in codes(trace)
