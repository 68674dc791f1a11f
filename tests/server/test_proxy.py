import json

import httpx
import pytest

from tests.servers import Script, api_server, free_port, scripted_server, wait_until
from tests.support import GRANITE, SMOL, assistant, codes, only, problems, user
from workbench import examples


def through(url, services, body):
    before = services.history.latest
    response = httpx.post(
        f"{url}/v1/chat/completions",
        content=json.dumps(body, indent=3),
        headers={"Authorization": "Bearer sk-never-stored", "Content-Type": "application/json"},
        timeout=300,
    )
    wait_until(lambda: services.history.latest != before)
    return response, services.history.open(services.history.latest)


def test_bytes_pass_unchanged_and_chunks_keep_their_times(services_for):
    call = {
        "tool_calls": [
            {"index": 0, "id": "c", "function": {"name": "get_weather", "arguments": '{"city": '}}
        ]
    }
    script, body = (
        Script([(0, {"content": "é"}), (100, call)]),
        {**examples.WEATHER, "stream": True, "odd": 1},
    )
    with (
        scripted_server(script) as upstream,
        api_server(services := services_for(upstream=upstream)) as url,
    ):
        response, trace = through(url, services, body)
        assert httpx.get(f"{url}/v1/models").content == b'{"data": [{"id": "served"}]}'
        script.status = 401
        refused, failed = through(url, services, body)
    assert response.text == "".join(f"data: {data}\n\n" for _, data in script.events())
    assert (script.requests[0][1], script.requests[0][0]["Authorization"]) == (
        json.dumps(body, indent=3).encode(),
        "Bearer sk-never-stored",
    )
    assert trace.chunks[1].time_ms >= 100 and problems(trace) == [
        "invalid-arguments",
        "wrong-finish-reason",
    ]
    assert (refused.status_code, codes(failed), "never-stored" in failed.to_json()) == (
        401,
        ["server-error"],
        False,
    )


def test_an_upstream_that_is_down(services_for):
    with api_server(services := services_for(upstream=f"http://127.0.0.1:{free_port()}")) as url:
        response, trace = through(url, services, {"messages": [user("a")]})
    assert (response.status_code, codes(trace)) == (502, ["server-error"])


@pytest.mark.parametrize("model", [None, pytest.param(SMOL, marks=pytest.mark.model)])
def test_a_prefix_broken_since_the_previous_request(services_for, model):
    script = Script(
        [(0, {"content": "b"})],
        usage={"prompt_tokens": 3, "completion_tokens": 1, "total_tokens": 4},
    )
    turns = [user("a"), assistant("b"), user("c"), assistant("b"), user("d")]
    chats = [
        [{"role": "system", "content": f"It is {hour}."}, *turns[:length]]
        for hour, length in ((6, 1), (6, 3), (7, 5))
    ]
    with (
        scripted_server(script) as upstream,
        api_server(services := services_for(upstream=upstream, model=model)) as url,
    ):
        _, kept, changed = (
            through(url, services, {"messages": chat, "stream": True})[1] for chat in chats
        )
    assert codes(kept) == (["token-count-mismatch"] if model else [])
    assert only(changed, "prefix-break").path == "messages[0]"


@pytest.mark.model
def test_transformers_serve_leaks_granites_call_into_content(services_for, transformers_serve):
    body = {
        **examples.WEATHER,
        "messages": [user("What is the weather in Tokyo?")],
        "model": GRANITE,
        "stream": True,
    }
    body["stream_options"] = {"include_usage": True}
    with api_server(services := services_for(upstream=transformers_serve, model=GRANITE)) as url:
        response, trace = through(url, services, body)
    assert response.text == "".join(f"data: {chunk.data}\n\n" for chunk in trace.chunks)
    assert "<tool_call>" in only(trace, "marker-leak").message
    assert (problems(trace), len(trace.tokens)) == (
        ["marker-leak"],
        trace.response.usage.prompt_tokens,
    )


@pytest.mark.parametrize(
    "setting",
    [
        {"tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}},
        {"top_p": 0},
        {"max_tokens": -1},
    ],
    ids=lambda setting: next(iter(setting)),
)
def test_a_request_that_our_endpoint_would_refuse_keeps_its_trace(services_for, setting):
    usage = {"prompt_tokens": 9, "completion_tokens": 2, "total_tokens": 11}
    usage["prompt_tokens_details"] = {"cached_tokens": None}
    body = {**examples.WEATHER, "stream": True, **setting}
    with (
        scripted_server(Script([(0, {"content": "Sunny."})], usage=usage)) as upstream,
        api_server(services := services_for(upstream=upstream)) as url,
    ):
        _, trace = through(url, services, body)
    assert trace.request.messages == body["messages"]
    assert json.loads(trace.raw_body) == body
    assert (only(trace, "unread-field").path, problems(trace)) == (*setting, [])
    assert trace.response.choices[0].message.content == "Sunny."
    assert trace.response.usage.total_tokens == 11
