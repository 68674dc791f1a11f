"""The proxy and the routes other than chat completions. Our own endpoint is its upstream."""

import itertools
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.server.agents import (
    ANTHROPIC_TOOLS,
    RESPONSES_TOOLS,
    TEMPLATE,
    anthropic_client,
    ask_anthropic,
    ask_openai,
    openai_client,
    written_call,
)
from tests.server.recording import CLIENT, STREAM, Canned, all_traces, canned_server, stored_bytes
from tests.servers import api_server
from tests.support import SMOL, assistant, calls_of, codes, only, problems, user
from workbench.server.stream_mender import StreamMender

pytestmark = pytest.mark.slow

MESSAGE = {"model": SMOL, "max_tokens": 50, "messages": [user("Weather?")]}
RESPONSE = {"model": SMOL, "input": "Weather?"}


@pytest.fixture
def proxied(scripted, services_for, monkeypatch, tmp_path):
    """The URL and the services of a proxy, the upstream's URL, and the upstream's model."""

    with scripted() as (upstream, _, model):
        monkeypatch.setenv("WORKBENCH_DATA_DIR", str(tmp_path / "proxy"))
        services = services_for(upstream=upstream, model=SMOL, template=TEMPLATE)
        with api_server(services) as url:
            yield url, services, upstream, model


@pytest.mark.parametrize(("is_streamed", "suffix"), [(False, ""), (True, "/v1")])
def test_both_protocols_get_full_traces(proxied, is_streamed, suffix):
    url, services, _, model = proxied
    model.cached_tokens = 7
    model.plays(["<think>", "Hm.", "</think>", "One moment.", *written_call()])
    clients = anthropic_client(url + suffix), openai_client(url + suffix)
    answers = [
        ask_anthropic(clients[0], is_streamed, **MESSAGE, tools=ANTHROPIC_TOOLS, system="Hi."),
        ask_openai(clients[1], is_streamed, **RESPONSE, tools=RESPONSES_TOOLS, instructions="Hi."),
    ]
    traces = all_traces(services)
    for trace, answer, prompt in zip(traces, answers, model.prompts, strict=True):
        message = trace.response.choices[0].message
        assert (message.reasoning, message.content) == ("Hm.", "One moment.")
        assert calls_of(message) == [("get_weather", {"city": "Tokyo"})]
        assert (trace.response.id, trace.finish_reason) == (answer.id, "tool_calls")
        assert (trace.prompt.text, problems(trace)) == (prompt, [])
        assert trace.generation.prompt_tokens == len(trace.tokens)
        assert trace.generation.cached_tokens == 7
        assert ("ttft_ms" in trace.generation.metrics) == is_streamed
    entries = services.history.entries()
    assert [entry["protocol"] for entry in entries] == ["responses", "anthropic"]
    assert {entry["text"] for entry in entries} == {"Weather?"}
    assert services.history.page("anthropic").total == 1
    assert b"never-stored" not in stored_bytes(services)


def test_a_chain_is_resolved_whichever_entry_is_analysed_first(proxied):
    url, services, _, model = proxied
    services.recorder.stop()
    response = None
    for step in range(4):
        earlier = {"previous_response_id": response.id} if response else {}
        response = ask_openai(openai_client(url), step % 2, model=SMOL, input=f"{step}?", **earlier)
    last = services.history.open(services.history.latest)
    assert last.prompt.text == model.prompts[-1]
    assert (problems(last), "prefix-break" in codes(last)) == ([], False)


def test_a_broken_prefix_is_placed_in_the_request_as_it_was_sent(proxied):
    url, services, _, _ = proxied
    turns = [user("Weather?"), assistant("Mild."), user("Tide?")]
    later = [turns[0], assistant("Mild!"), turns[2], assistant("Six."), user("Thanks.")]
    for messages in (turns, later):
        anthropic_client(url).messages.create(**MESSAGE | {"messages": messages}, system="Hi.")
    finding = only(all_traces(services)[1], "prefix-break")
    assert (finding.path, finding.blame) == ("messages[1]", "client")


def test_the_historys_log_has_only_the_steps_of_conversations(proxied):
    url, services, _, _ = proxied
    client = openai_client(url)
    first = client.responses.create(**RESPONSE)
    client.models.list()
    anthropic_client(url).messages.count_tokens(model=SMOL, messages=[user("Weather?")])
    CLIENT.post(f"{url}/v1/completions", json={"prompt": "Once"})
    client.responses.create(**RESPONSE, previous_response_id=first.id)
    assert len(all_traces(services)) == 5
    before, after = wb.trace_log(services.history.folder, SMOL).steps
    assert after.break_path is None
    assert after.prompt_tokens > after.reusable_tokens >= before.prompt_tokens


def test_a_chain_whose_start_was_not_recorded_says_so_at_every_step(proxied):
    url, services, upstream, _ = proxied
    response = openai_client(upstream).responses.create(**RESPONSE)
    for _ in range(2):
        response = openai_client(url).responses.create(**RESPONSE, previous_response_id=response.id)
    traces = all_traces(services)
    assert [problems(trace) for trace in traces] == [["lost-in-conversion"]] * 2
    assert [len(trace.request.messages) for trace in traces] == [1, 3]


@pytest.mark.filterwarnings("ignore:deprecated")
def test_a_completion_is_traced_without_a_template(proxied):
    url, services, _, model = proxied
    model.plays(["<think>", *written_call()])
    text = openai_client(url).completions.create(model=SMOL, prompt="Once").choices[0].text
    list(openai_client(url).completions.create(model=SMOL, prompt="Once", stream=True))
    told = [(one.prompt.text, one.generation.text, problems(one)) for one in all_traces(services)]
    assert told == [("Once", text, [])] * 2


@pytest.mark.parametrize(
    ("path", "body", "answer"),
    [
        ("messages/count_tokens", MESSAGE, {"input_tokens": 99}),
        (
            "messages",
            MESSAGE,
            {
                "type": "message",
                "role": "assistant",
                "content": [{"type": "text", "text": "Mild."}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": 9, "cache_read_input_tokens": 90, "output_tokens": 2},
            },
        ),
    ],
)
def test_the_servers_count_is_checked_against_ours(running_proxy, path, body, answer):
    canned = Canned([json.dumps(answer).encode()])
    with running_proxy(canned, model=SMOL) as (url, services):
        assert CLIENT.post(f"{url}/v1/{path}", json={**body, "top_p": 0}).json() == answer
        (trace,) = all_traces(services)
    assert "counted 99 " in only(trace, "token-count-mismatch").message
    assert only(trace, "unread-field").path == "top_p"


def test_another_route_is_listed_without_its_bodies(running_proxy):
    canned = Canned([b'{"value": "a new secret"}'], status=201)
    with running_proxy(canned) as (url, services):
        path = "/v1/files/sk-in-the-path-1?purpose=tides"
        headers = {"x-api-key": "sk-in-the-path-1"}
        assert CLIENT.post(url + path, content=b"my diary", headers=headers).status_code == 201
        CLIENT.post(f"{url}/embeddings", json={"input": "my diary"})
        traces = all_traces(services)
    assert [asked[0] for asked in canned.asked] == [path, "/v1/embeddings"]
    assert [trace.route for trace in traces] == ["POST /v1/files/…", "POST /v1/embeddings"]
    assert "answered 201" in only(traces[0], "passed-on").message
    entry = services.history.page("embeddings").entries[0]
    assert (entry["text"], entry["status"]) == ("POST /v1/embeddings", 201)
    for text in (b"diary", b"secret", b"tides", b"in-the-path"):
        assert text not in stored_bytes(services)


def test_an_upstream_may_be_given_as_anthropics_client_takes_it(services_for):
    canned = Canned([b"{}"])
    with canned_server(canned) as upstream:
        services = services_for(upstream=upstream.replace("/v1", "/anthropic"))
        with api_server(services) as url:
            CLIENT.post(f"{url}/v1/messages?beta=true", json=MESSAGE)
    assert canned.asked[0][0] == "/anthropic/v1/messages?beta=true"


def test_a_shared_proxy_swaps_its_key_in_x_api_key(running_proxy, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-operators-3")
    canned = Canned([b"{}"])
    with running_proxy(canned, key="open sesame") as (url, _):
        CLIENT.post(f"{url}/v1/messages", json=MESSAGE, headers={"x-api-key": "open sesame"})
    ((_, headers, _),) = canned.asked
    assert headers.get_all("x-api-key") == ["sk-operators-3"]
    assert "sesame" not in str(headers)


def sse(*events, line_end="\n"):
    lines = [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]
    return "".join(lines).replace("\n", line_end).encode()


@pytest.mark.parametrize(
    ("path", "last"), [("messages", "message_stop"), ("responses", "response.completed")]
)
def test_an_exchange_is_stored_before_the_client_has_its_last_event(running_proxy, path, last):
    event = sse({"type": last, "padding": "x" * 200})
    may_close = threading.Event()
    with running_proxy(Canned([event[:9], event[9:], may_close], STREAM)) as (url, services):
        with CLIENT.stream("POST", f"{url}/v1/{path}", json=MESSAGE) as response:
            lines = response.iter_lines()
            while next(lines):
                pass
            assert len(services.history.entries()) == 1
        may_close.set()


CALL = {"type": "function_call", "call_id": "fc_1", "name": "get_weather", "arguments": "{}"}
TEXT = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
PART = {"type": "output_text", "text": "Mild"}
WITHOUT_INDEXES = [  # As llama.cpp writes them.
    {"type": "response.created", "response": {"id": "resp_1"}},
    {"type": "response.output_item.added", "item": TEXT},
    {"type": "response.content_part.added", "item_id": "msg_1", "part": {**PART, "text": ""}},
    {"type": "response.output_text.delta", "item_id": "msg_1", "delta": "Mild"},
    {"type": "response.output_item.added", "item": {**CALL, "arguments": ""}},
    {"type": "response.function_call_arguments.delta", "item_id": "fc_1", "delta": "{}"},
    {"type": "response.output_item.done", "item": {**TEXT, "content": [PART]}},
    {"type": "response.output_item.done", "item": CALL},
    {
        "type": "response.completed",
        "response": {"id": "resp_1", "output": [{**TEXT, "content": [PART]}, CALL]},
    },
]


def test_missing_indexes_are_added_only_for_the_client_that_needs_them(running_proxy):
    stream = sse(*WITHOUT_INDEXES)
    with running_proxy(Canned([stream], STREAM, has_length=True)) as (url, services):
        assert ask_openai(openai_client(url), True, **RESPONSE).output_text == "Mild"
        assert CLIENT.post(f"{url}/v1/responses", json=RESPONSE).content == stream
        mended, plain = all_traces(services)
    assert only(mended, "mended-stream").blame == "server"
    assert "mended-stream" not in codes(plain)
    assert [json.loads(chunk.data) for chunk in mended.chunks] == WITHOUT_INDEXES


@given(st.lists(st.integers(0, 1500), max_size=8), st.sampled_from(["\n", "\r\n"]))
def test_mending_does_not_depend_on_chunks_and_leaves_a_sound_stream_alone(cuts, line_end):
    def mended(data):
        mender = StreamMender()
        bounds = [0, *sorted(cuts), None]
        pieces = [mender.feed(data[start:end]) for start, end in itertools.pairwise(bounds)]
        return b"".join(pieces) + mender.held, mender.has_mended

    once, has_mended = mended(sse(*WITHOUT_INDEXES, line_end=line_end))
    events = [json.loads(line[6:]) for line in once.splitlines() if line.startswith(b"data")]
    assert has_mended
    assert [event.get("output_index") for event in events] == [None, 0, 0, 0, 1, 1, 0, 1, None]
    assert [event["content_index"] for event in events if "content_index" in event] == [0, 0]
    assert mended(once) == (once, False)
