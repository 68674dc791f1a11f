import gc
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import httpx
import openai
import psutil
import pydantic
import pytest

import workbench as wb
from tests.server.recording import CLIENT, all_traces, stored_bytes
from tests.servers import api_server, wait_until
from tests.support import GRANITE, calls_of, codes, user
from workbench import examples
from workbench.core import limits
from workbench.core.hub import ModelFiles
from workbench.core.secrets import BLANK
from workbench.server.scheduler import Scheduler
from workbench.server.settings import Settings


def client_of(url):
    return openai.OpenAI(base_url=f"{url}/v1", api_key="sk-never-stored", max_retries=0)


def latest(services):
    return services.history.open(wait_until(lambda: services.history.latest))


@pytest.fixture
def tiny(services_for, tmp_path_factory):
    from tests.generation.tiny import tiny_pipeline

    folder = tmp_path_factory.mktemp("model")
    pipeline = tiny_pipeline()
    pipeline.model.save_pretrained(folder)
    pipeline.tokenizer.save_pretrained(folder)
    services = services_for(model=str(folder))
    with api_server(services) as url:
        yield url, services


@pytest.mark.model
def test_the_official_client_completes_a_tool_loop(services_for):
    class Answer(pydantic.BaseModel):
        capital: Literal["Paris", "Rome"]

    services, options = (
        services_for(model=GRANITE),
        {"model": GRANITE, "tools": examples.WEATHER["tools"], "max_tokens": 40},
    )
    with api_server(services) as url:
        client = client_of(url)

        def both(messages):
            whole = client.chat.completions.create(messages=messages, **options)
            with client.chat.completions.stream(
                messages=messages, stream_options={"include_usage": True}, **options
            ) as events:
                streamed = events.get_final_completion()
            views = [
                (
                    each.choices[0].message.content or None,
                    each.choices[0].finish_reason,
                    each.usage.total_tokens,
                )
                for each in (whole, streamed)
            ]
            assert views[0] == views[1] and streamed.usage.prompt_tokens_details.cached_tokens
            return whole.choices[0].message, streamed.choices[0].message

        question = [user("What is the weather in Tokyo?")]
        call, streamed = both(question)
        assert calls_of(call) == calls_of(streamed) == [("get_weather", {"city": "Tokyo"})]
        answer, _ = both(
            [
                *question,
                call,
                {"role": "tool", "tool_call_id": call.tool_calls[0].id, "content": "18 degrees"},
            ]
        )
        assert "18" in answer.content
        parsed = client.chat.completions.parse(
            model=GRANITE, messages=[user("The capital of France?")], response_format=Answer
        )
        assert parsed.choices[0].message.parsed == Answer(capital="Paris")
        assert [(card.id, card.max_model_len) for card in client.models.list()] == [
            (GRANITE, 32768)
        ]
    assert not any(
        b"never-stored" in path.read_bytes() for path in services.history.folder.iterdir()
    )


@pytest.mark.model
def test_errors_raise_the_right_classes(tiny):
    create = client_of(tiny[0]).chat.completions.create
    image = {"type": "image_url", "image_url": {"url": "file:///a.png"}}
    for kind, param, options in (
        (openai.NotFoundError, "model", {"model": "/no/such/folder"}),
        (openai.BadRequestError, "temperature", {"temperature": -1}),
        (openai.BadRequestError, "messages", {"messages": [user("a" * 3000)], "stream": True}),
        (openai.BadRequestError, "messages[0].content[0]", {"messages": [user([image])]}),
        (
            openai.BadRequestError,
            "logits_processors",
            {"extra_body": {"logits_processors": ["os.getcwd"]}},
        ),
    ):
        with pytest.raises(kind) as caught:
            create(**{"model": "", "messages": [user("a")], **options})
        assert caught.value.param == param
    assert httpx.post(f"{tiny[0]}/v1/chat/completions", content=b"{").json()["error"]["code"] == 400


@pytest.mark.model
def test_choices_logprobs_usage_and_token_ids(tiny):
    url, services = tiny
    options = {
        "model": "",
        "messages": [user("a")],
        "n": 2,
        "seed": 1,
        "max_tokens": 5,
        "logprobs": True,
        "top_logprobs": 3,
        "user": "x",
    }
    whole = client_of(url).chat.completions.create(**options)
    assert (codes(latest(services)).count("ignored-field"), len(latest(services).choices)) == (1, 2)
    chunks = list(
        client_of(url).chat.completions.create(
            **options,
            stream=True,
            stream_options={"include_usage": True, "continuous_usage_stats": True},
        )
    )
    streamed = [
        token
        for chunk in chunks
        for each in chunk.choices
        if each.index == 1 and each.logprobs
        for token in each.logprobs.content
    ]
    assert streamed == whole.choices[1].logprobs.content and len(streamed[0].top_logprobs) == 3
    assert (chunks[0].usage.completion_tokens, chunks[-1].usage.completion_tokens) == (
        1,
        whole.usage.completion_tokens,
    )
    body = {
        "request_id": "r",
        "token_ids": [5, 6, 7],
        "sampling_params": {"max_tokens": 2, "logit_bias": {"9": 100}},
        "features": {},
    }
    reply = httpx.post(f"{url}/inference/v1/generate", json=body).json()
    assert (
        reply["request_id"],
        reply["choices"][0]["token_ids"],
        reply["usage"]["prompt_tokens"],
    ) == ("r", [9, 9], 3)
    assert latest(services).tokens.ids == [5, 6, 7] and "features" in [
        finding.path for finding in latest(services).findings
    ]


@pytest.mark.model
def test_many_clients_each_get_their_own_answer_and_memory_stays_flat(tiny):
    url, services = tiny

    def ask(number):
        body = {
            "messages": [user(str(number))],
            "logit_bias": {str(32 + number % 26): 100},
            "max_tokens": 4,
        }
        with httpx.Client(timeout=120, verify=False) as client:
            if number % 4 == 3:  # Leaves after the first chunk of a long answer.
                with client.stream(
                    "POST",
                    f"{url}/v1/chat/completions",
                    json={**body, "max_tokens": 2000, "stream": True},
                ) as response:
                    return response.status_code
            response = client.post(f"{url}/v1/chat/completions", json=body)
        assert (
            response.status_code == 429
            or response.json()["choices"][0]["message"]["content"] == chr(65 + number % 26) * 4
        )
        return response.status_code

    with ThreadPoolExecutor(32) as pool:
        assert 200 in (statuses := set(pool.map(ask, range(32)))) and statuses <= {200, 429}
    wait_until(lambda: len(services.history.entries()) == 32)
    traces = [services.history.open(entry["name"]) for entry in services.history.entries()]
    answered = [trace for trace in traces if codes(trace) != ["queue-full"]]
    assert {trace.finish_reason for trace in answered} <= {"length", "abort"}
    assert all(len(trace.generation.tokens) < 2000 for trace in answered)
    for trace in answered:
        assert ("client-left" in codes(trace)) == (trace.request.stream is True)
    sizes = []
    for count in (20, 200):
        assert {ask(4 * number) for number in range(count)} == {200}
        gc.collect()
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[1] - sizes[0] < 15 * 2**20


def test_the_queue_is_bounded_and_runs_by_priority(monkeypatch):
    monkeypatch.setattr(limits, "WAITING_REQUESTS", 3)
    scheduler, started, release, order = Scheduler(), threading.Event(), threading.Event(), []
    scheduler.submit(lambda: started.set() or release.wait(), 0)
    started.wait()
    for name, priority in (("late", 5), ("first", -1), ("last", 5)):
        scheduler.submit(lambda name=name: order.append(name), priority)
    with pytest.raises(Exception, match="waiting already") as caught:
        scheduler.submit(print, 0)
    release.set()
    wait_until(lambda: len(order) == 3)
    assert (order, caught.value.status) == (["first", "late", "last"], 429)


def test_a_web_page_cannot_drive_it(services_for, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 100)
    with api_server(services_for()) as url:

        def status(content=b"{}", **headers):
            return httpx.post(
                f"{url}/v1/chat/completions", content=content, headers=headers
            ).status_code

        assert [
            status(),
            status(Origin=url),
            status(Origin="http://page.example"),
            status(Host="page.example"),
        ] == [
            400,
            400,
            403,
            403,
        ]
        assert [status(b" " * 200), status(iter([b" " * 80] * 2))] == [413, 413]


def test_another_address_needs_a_key_and_limits_the_models(services_for):
    with pytest.raises(wb.WorkbenchError, match="needs a key"):
        Settings(host="0.0.0.0")
    with api_server(services_for(key="open sesame")) as url:
        body = {"model": "someone/else", "messages": [user("a")]}
        assert httpx.get(f"{url}/").status_code == 401
        assert httpx.get(f"{url}/v1/nothing", auth=("anyone", "open sesame")).status_code == 404
        refused = httpx.post(
            f"{url}/v1/chat/completions", json=body, headers={"Authorization": "Bearer open sesame"}
        )
        assert "is not offered here" in refused.json()["error"]["message"]


CHAT = "/v1/chat/completions"
TOKENS = "/inference/v1/generate"
LONG_TEXT = "tide " * 30_000


@pytest.mark.parametrize("route", [CHAT, TOKENS])
@pytest.mark.parametrize(
    ("body", "kept"),
    [
        (b'{"messages":  "hi"}', '{"messages":  "hi"}'),
        (b'{"messages": [\r\n"' + LONG_TEXT.encode(), '{"messages": [\r\n"' + LONG_TEXT),
        (b'{"a": "\xff"}', '{"a": "\\xff"}'),
        (b"", ""),
    ],
    ids=["invalid", "cut", "not UTF-8", "empty"],
)
def test_a_request_that_cannot_be_read_is_kept_as_it_was_sent(services_for, route, body, kept):
    services = services_for()
    with api_server(services) as url:
        assert CLIENT.post(url + route, content=body).status_code == 400
    trace = latest(services)
    assert codes(trace) == ["invalid-request"]
    assert trace.raw_body == kept
    assert "unreadable" not in trace.to_json()


@pytest.mark.parametrize(
    ("route", "body"),
    [(CHAT, {"messages": [user("a")]}), (TOKENS, {"token_ids": [1, 2], "sampling_params": {}})],
)
def test_a_request_that_is_turned_away_or_given_up_is_recorded(
    services_for, monkeypatch, route, body
):
    monkeypatch.setattr(limits, "WAITING_REQUESTS", 1)
    services = services_for()
    sent = json.dumps({**body, "model": "/no/such/folder"})
    release = threading.Event()
    with api_server(services) as url:
        assert CLIENT.post(url + route, content=sent).status_code == 404
        started = threading.Event()
        services.scheduler.submit(lambda: started.set() or release.wait(), 0)
        started.wait()
        with pytest.raises(httpx.ReadTimeout):
            CLIENT.post(url + route, content=sent, timeout=httpx.Timeout(60, read=0.1))
        wait_until(lambda: len(services.history.entries()) == 2)
        services.scheduler.submit(lambda: None, 0)
        assert CLIENT.post(url + route, content=sent).status_code == 429
        release.set()
    traces = all_traces(services)
    assert [codes(trace) for trace in traces] == [["model-error"], ["client-left"], ["queue-full"]]
    assert [trace.raw_body for trace in traces] == [sent] * 3


def test_a_compressed_body_is_unpacked_up_to_the_limit(services_for, monkeypatch):
    monkeypatch.setattr(limits, "BODY_BYTES", 10_000)
    services = services_for()
    headers = {"Content-Encoding": "gzip"}
    body = json.dumps({"model": "/no/such/folder", "messages": [user("a")]})
    with api_server(services) as url:
        for text, status in ((body, 404), (body + " " * 10**6, 413)):
            response = CLIENT.post(
                url + CHAT, content=gzip.compress(text.encode()), headers=headers
            )
            assert response.status_code == status
    assert [trace.raw_body for trace in all_traces(services)] == [body, body.ljust(10_000)]


def test_the_list_of_models_does_not_wait_for_their_files(services_for, monkeypatch):
    release = threading.Event()
    reads = []

    def slow_config(files, filename):
        reads.append(filename)
        release.wait()
        return {"max_position_embeddings": 512}

    monkeypatch.setattr(ModelFiles, "json", slow_config)
    with api_server(services_for()) as url:

        def context_length():
            return CLIENT.get(f"{url}/v1/models").json()["data"][0]["max_model_len"]

        assert context_length() is None
        release.set()
        assert wait_until(context_length) == 512
    assert reads == ["config.json"]


@pytest.mark.model
def test_a_key_in_the_prompt_is_in_no_token(tiny):
    url, services = tiny
    body = {"messages": [user("Is sk-never-stored valid?")], "max_tokens": 2, "logprobs": True}
    answer = client_of(url).chat.completions.create(model="", **body)
    trace = latest(services)
    assert trace.request.messages == [user(f"Is {BLANK} valid?")]
    assert "never-stored" not in services.assets(trace.model).vocabulary.text_of(trace.tokens.ids)
    assert trace.response.id == answer.id
    assert "not-recorded" in codes(trace)
    assert b"never-stored" not in stored_bytes(services)
