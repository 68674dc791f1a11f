"""`workbench ui` and the app files as released: their flags, variables and HTTP routes."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import pytest

import workbench as wb
from tests.released import samples, surface
from tests.released.samples import ANSWER, CASES, QUESTION, REQUEST, image_part, request_with
from tests.servers import (
    QuietHandler,
    Script,
    http_server,
    process,
    scripted_server,
    wait_until,
    workbench_process,
)
from tests.support import ROOT, codes
from workbench.cli import main

pytestmark = pytest.mark.slow

CHAT_ROUTE = "/v1/chat/completions"
TOKEN_ROUTE = "/inference/v1/generate"
KEY = "key-of-the-workbench"
DETAILED = {**REQUEST, "logprobs": True, "top_logprobs": 1}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


@dataclass
class App:
    """A running app, with a client that has its key."""

    client: httpx.Client
    history: Path

    def post(self, route, body):
        return self.client.post(route, json=body)

    def traced(self, body):
        """Send a chat request. Return the response, and the trace that the history gained."""
        before = set(self.history.glob("trace-*.json"))
        response = self.post(CHAT_ROUTE, body)

        def new_traces():
            traces = map(wb.Trace.load, set(self.history.glob("trace-*.json")) - before)
            return [trace for trace in traces if trace.request.messages == body["messages"]]

        return response, wait_until(new_traces)[0]


@contextmanager
def running(line, folder, script=None, **variables):
    """Start `workbench ui`, or an app file, with the flags of a command line."""
    command = [sys.executable, "-m", "workbench", "ui"]
    if script:
        command = [sys.executable, str(ROOT / "apps" / script)]
    flags = shlex.split(line)[1:]
    variables["WORKBENCH_DATA_DIR"] = str(folder)
    with (
        workbench_process(*flags, command=command, **variables) as url,
        httpx.Client(
            base_url=url, headers={"Authorization": f"Bearer {KEY}"}, timeout=120
        ) as client,
    ):
        yield App(client, folder / "history")


def events_of(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    *events, last = [event.removeprefix("data: ") for event in response.text.split("\n\n")[:-1]]
    assert last == "[DONE]"
    return [json.loads(event) for event in events]


def assert_refused(response, status):
    assert response.status_code == status
    error = response.json()["error"]
    assert {"message", "type", "param", "code"} <= set(error)
    assert error["code"] == status
    surface.assert_kept("values", f"error {status}", [error["type"]])


@pytest.fixture(scope="module")
def endpoint(model, vision_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("endpoint")
    (folder / "own.jinja").write_text(samples.OWN_CALLS)  # Hermes can't be detected from it.
    (folder / "media").mkdir()
    (folder / "media/red.png").write_bytes(samples.png_bytes())
    shutil.copy(CASES / "trace-v1.json", folder)
    line = (
        f"ui {folder}/trace-v1.json --host 127.0.0.1 --port 0 --no-browser --model {model}"
        f" --template {folder}/own.jinja --format hermes --device cpu --dtype bfloat16"
        f" --allow-model {vision_model} --media-folder {folder}/media --media-domain 127.0.0.1"
        " --media-limit image=1 --enable-embeddings --logits-processor-pattern 'transformers.*'"
        " --trust-remote-code"
    )
    with running(line, folder, "workbench_app.py", WORKBENCH_API_KEY=KEY) as app:
        yield app


@pytest.mark.model
class TestEndpoint:
    """The routes of one running app, which was started with every flag."""

    def test_the_page_and_the_models(self, endpoint, model, vision_model):
        assert endpoint.client.get("/", auth=("anyone", KEY)).status_code == 200
        data = endpoint.client.get("/v1/models").json()
        surface.assert_keys_kept("GET /v1/models", data)
        assert [card["id"] for card in data["data"]] == [model, vision_model]

    def test_a_whole_answer_and_its_trace(self, endpoint):
        response, trace = endpoint.traced(DETAILED)
        data = response.json()
        surface.assert_keys_kept(f"POST {CHAT_ROUTE}", data)
        assert data["object"] == "chat.completion"
        (choice,) = data["choices"]
        assert choice["finish_reason"] == "tool_calls"
        assert choice["message"]["reasoning"] == "Hm."
        assert choice["message"]["tool_calls"][0]["function"]["name"] == "tide"
        assert data["usage"]["completion_tokens"] == 8
        assert "TIDE?" in trace.prompt.text
        assert trace.generation.dtype == "bfloat16"
        first_file = min(endpoint.history.glob("trace-*.json"))
        surface.assert_keys_kept("history summary", json.loads(first_file.read_bytes())["summary"])

    def test_a_streamed_answer(self, endpoint):
        events = events_of(endpoint.post(CHAT_ROUTE, {**DETAILED, **STREAMED}))
        surface.assert_keys_kept(f"POST {CHAT_ROUTE}, streamed", events)
        choices = [event["choices"][0] for event in events[:-1]]
        assert "".join(choice["delta"].get("content", "") for choice in choices) == "One moment."
        assert choices[-1]["finish_reason"] == "tool_calls"
        assert events[-1]["usage"]["completion_tokens"] == 8
        options = {"include_usage": True, "continuous_usage_stats": True}
        events = events_of(
            endpoint.post(CHAT_ROUTE, {**REQUEST, **STREAMED, "stream_options": options})
        )
        assert all(event["usage"]["total_tokens"] > 0 for event in events)

    def test_token_ids_whole_and_streamed(self, endpoint):
        tokenizer = samples.text_tokenizer()
        body = {
            "request_id": "mine",
            "token_ids": tokenizer.encode(samples.QUESTION_PROMPT),
            "sampling_params": {"temperature": 0, "logprobs": 1},
        }
        data = endpoint.post(TOKEN_ROUTE, body).json()
        surface.assert_keys_kept(f"POST {TOKEN_ROUTE}", data)
        assert data["request_id"] == "mine"
        assert tokenizer.decode(data["choices"][0]["token_ids"]) == ANSWER + "<|end|>"
        events = events_of(endpoint.post(TOKEN_ROUTE, {**body, **STREAMED}))
        surface.assert_keys_kept(f"POST {TOKEN_ROUTE}, streamed", events)
        streamed = []
        for event in events[:-1]:
            streamed += event["choices"][0]["token_ids"]
        assert streamed == data["choices"][0]["token_ids"]

    def test_a_llama_stack_request_and_a_logits_processor(self, endpoint, model):
        converted = endpoint.post(CHAT_ROUTE, {**samples.LLAMA_STACK_REQUEST, "model_id": model})
        assert converted.json()["choices"][0]["message"]["content"] == "One moment."
        warper = {"qualname": "transformers.TemperatureLogitsWarper", "args": [0.5]}
        assert endpoint.post(CHAT_ROUTE, {**REQUEST, "logits_processors": [warper]}).is_success

    def test_media_within_what_the_flags_allow(self, endpoint, vision_model):
        class Pictures(QuietHandler):
            """Answers any path with a picture."""

            def do_GET(self):
                self.reply(200, samples.png_bytes())

        def status_of(*parts):
            body = {**request_with(*parts), "model": vision_model}
            return endpoint.post(CHAT_ROUTE, body).status_code

        with http_server(Pictures) as url:
            assert status_of(image_part(f"{url}/red.png")) == 200
        assert status_of(image_part("red.png")) == 200
        assert status_of(wb.Pipeline(vision_model).embed_image(samples.picture())) == 200
        assert status_of(image_part(), image_part()) == 400

    def test_refusals(self, endpoint):
        client = endpoint.client
        invalid = endpoint.post(CHAT_ROUTE, {**REQUEST, "temperature": -1})
        assert_refused(invalid, 400)
        assert invalid.json()["error"]["param"] == "temperature"
        assert_refused(client.get("/v1/models", headers={"Authorization": "Bearer wrong"}), 401)
        assert_refused(client.get("/v1/models", headers={"Origin": "http://localhost:1"}), 403)
        assert_refused(endpoint.post(CHAT_ROUTE, {**REQUEST, "model": "not-offered"}), 404)
        assert_refused(client.get("/v1/nothing"), 404)
        assert_refused(client.get(CHAT_ROUTE), 405)


@pytest.mark.model
def test_the_proxy_passes_a_stream_on_and_traces_it(model, tmp_path):
    script = Script(samples.SERVED_DELTAS, usage=samples.USAGE)
    body = {"messages": QUESTION, "stream": True}
    with (
        scripted_server(script) as upstream,
        running(f"ui --upstream {upstream} --model {model}", tmp_path) as proxy,
    ):
        response, trace = proxy.traced(body)
        script.deltas = [(ms, {"content": "."}) for ms in range(0, 30_000, 50)]
        with proxy.client.stream("POST", CHAT_ROUTE, json=body) as abandoned:
            next(abandoned.iter_lines())
        wait_until(lambda: len(list(proxy.history.glob("trace-*.json"))) == 2)
    sent = [data for _, data in Script(samples.SERVED_DELTAS, usage=samples.USAGE).events()]
    assert response.text == "".join(f"data: {data}\n\n" for data in sent)
    assert script.requests[0][0]["Authorization"] == f"Bearer {KEY}"
    assert [chunk.data for chunk in trace.chunks] == sent
    assert trace.upstream == upstream
    assert trace.prompt.text == samples.QUESTION_PROMPT
    assert trace.response.choices[0].message.content == "At six."
    assert codes(trace) == ["token-count-mismatch"]
    surface.assert_keys_kept("trace from the proxy", trace.to_dict())
    assert "client-left" in codes(wb.Trace.load(max(proxy.history.glob("trace-*.json"))))


class Echo(QuietHandler):
    """Answers any request with a whole completion, and says what it was asked."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        message = {"role": "assistant", "content": "Six."}
        answer = {
            "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
            "asked": [self.command, self.path, body.decode()],
            # Backwards, since the proxy blanks the operator's key in an answer.
            "key": self.headers.get("Authorization", "")[::-1],
        }
        self.reply(200, json.dumps(answer).encode())

    do_GET = do_PUT = do_PATCH = do_DELETE = do_POST


def test_the_proxy_passes_on_every_route_with_its_own_key(tmp_path):
    keys = {"WORKBENCH_API_KEY": KEY, "OPENAI_API_KEY": "key-of-the-upstream"}
    with (
        http_server(Echo) as upstream,
        running(f"ui --upstream {upstream}/v1", tmp_path, **keys) as proxy,
    ):
        response, trace = proxy.traced({"messages": QUESTION})
        for method in ("GET", "POST", "PUT", "PATCH", "DELETE"):
            for path in ("/v1/models?a=1", TOKEN_ROUTE):
                asked = proxy.client.request(method, path, content="body").json()["asked"]
                assert asked == [method, path, "body"]
    assert response.json()["key"][::-1] == "Bearer key-of-the-upstream"
    assert trace.response.choices[0].message.content == "Six."


def test_the_parser_app_has_a_page_at_the_default_address_and_no_api():
    _, *flags = shlex.split("ui --parser-only --no-browser")
    command = [sys.executable, ROOT / "apps/parser_app.py", *flags]
    with process(command, stdout=subprocess.PIPE, text=True) as app:
        address = re.search(r"http://127\.0\.0\.1:(\d+)", app.stdout.readline())
        assert 7860 <= int(address[1]) < 7960
        assert httpx.get(address[0], timeout=60).status_code == 200
        assert not httpx.post(address[0] + CHAT_ROUTE, json=REQUEST).is_success


def test_a_host_beyond_loopback_needs_a_key(monkeypatch):
    monkeypatch.delenv("WORKBENCH_API_KEY", raising=False)
    assert main(["ui", "--host", "0.0.0.0", "--no-browser"]) == 2


@pytest.mark.parametrize("script", ["workbench_app.py", "parser_app.py"])
def test_on_a_space_an_app_file_needs_a_key(script, monkeypatch, capsys):
    monkeypatch.delenv("WORKBENCH_API_KEY", raising=False)
    monkeypatch.setenv("SPACE_ID", "owner/space")
    monkeypatch.setattr(sys, "argv", [script])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(ROOT / "apps" / script), run_name="__main__")
    assert stop.value.code == 2
    assert "WORKBENCH_API_KEY" in capsys.readouterr().err
