"""The proxy loses no exchange, and no answer can freeze or bloat it."""

import gzip
import json
import os
import re
import socket
import subprocess
import sys
import threading
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import brotli
import httpx
import pytest
import zstandard

import workbench as wb
from tests.server.recording import (
    CLIENT,
    QUESTION,
    STREAM,
    Canned,
    all_traces,
    canned_server,
    completion,
    event,
    raw_answer,
)
from tests.servers import api_server, process, wait_until
from tests.support import codes, only, user
from workbench.core import limits
from workbench.server.compression import Unpacker, UnpackLimitError, slices

pytestmark = pytest.mark.slow

PROXY_ALONE = """
import sys
from workbench.server.app import Server, api_app, listen
from workbench.server.services import Services
from workbench.server.settings import Settings
listener = listen("127.0.0.1", 0)
app = api_app(Services(Settings(upstream=sys.argv[1])))
Server(app, lambda: print(listener.getsockname()[1], flush=True)).run([listener])
"""
END = event(finish_reason="stop") + b"data: [DONE]\n\n"


def raw_deflate(data):
    return zlib.compress(data, wbits=-zlib.MAX_WBITS)


def fast_brotli(data):
    return brotli.compress(data, quality=2)


PACKERS = [
    ("gzip", gzip.compress),
    ("gzip", lambda data: gzip.compress(data[:9]) + gzip.compress(data[9:])),
    ("deflate", zlib.compress),
    ("deflate", raw_deflate),
    ("br", fast_brotli),
    ("zstd", zstandard.compress),
    ("gzip, identity, BR", lambda data: fast_brotli(gzip.compress(data))),
]


@pytest.fixture
def proxied(running_proxy):
    """A function that sends one request through a proxy, and returns the bytes and the trace."""

    def send(canned, **options):
        with running_proxy(canned) as (url, services):
            _, data = raw_answer(url, **options)
        return data, services.history.open(services.history.latest)

    return send


def test_every_answered_request_outlives_a_kill(services_for):
    canned = Canned([completion()], has_length=True)
    sent = [f"{number} " + "x" * 100_000 for number in range(32)]
    with canned_server(canned) as upstream:
        command = [sys.executable, "-c", PROXY_ALONE, upstream]
        with process(command, stdout=subprocess.PIPE, text=True, env=os.environ) as app:
            url = f"http://127.0.0.1:{app.stdout.readline().strip()}"
            with ThreadPoolExecutor(8) as pool:
                list(pool.map(lambda text: raw_answer(url, json={"messages": [user(text)]}), sent))
        restarted = services_for(upstream=upstream)
        assert len(restarted.history.entries()) == len(sent)
        assert restarted.history.open(restarted.history.latest).finish_reason == "stop"
        with api_server(restarted):
            wait_until(lambda: not list(restarted.history.folder.glob("capture-*")))
    traces = [wb.Trace.load(path) for path in restarted.history.folder.glob("trace-*")]
    assert sorted(trace.request.messages[0]["content"] for trace in traces) == sorted(sent)
    assert {trace.finish_reason for trace in traces} == {"stop"}


def test_a_stream_is_on_disk_before_its_last_event_is_passed_on(services_for):
    closing = threading.Event()
    with canned_server(Canned([event("a"), END, closing], STREAM)) as upstream:
        services = services_for(upstream=upstream)
        with api_server(services) as url:
            with CLIENT.stream("POST", f"{url}/v1/chat/completions", json=QUESTION) as response:
                lines = response.iter_lines()
                assert "data: [DONE]" in lines
                (trace,) = all_traces(services)
            closing.set()
    assert codes(trace) == []


@pytest.mark.parametrize("moment", ["upload", "headers", "stream"])
def test_a_client_that_leaves_early_is_recorded(services_for, moment):
    later = threading.Event()
    canned = Canned([event("a"), later], STREAM)
    if moment == "headers":
        canned.before_headers = later
    body = json.dumps(QUESTION).encode()
    length = len(body) + (moment == "upload")
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}"
    with canned_server(canned) as upstream:
        services = services_for(upstream=upstream)
        with api_server(services) as url:
            with socket.create_connection(("127.0.0.1", httpx.URL(url).port)) as client:
                client.sendall(f"{head}\r\n\r\n".encode() + body)
                if moment == "upload":
                    CLIENT.get(f"{url}/nothing")  # By its answer, the server has read the body.
                elif moment == "headers":
                    wait_until(lambda: canned.asked)
                else:
                    wait_until(lambda: b"data:" in client.recv(10_000))
            (trace,) = wait_until(lambda: all_traces(services))
            later.set()
    assert codes(trace) == ["client-left"]
    assert "Tide?" in trace.to_json()
    assert len(trace.chunks) == (moment == "stream")


@pytest.mark.parametrize("encoding", ["gzip", "br", "zstd", "unheard-of"])
def test_an_answer_that_cannot_be_decoded_is_recorded(proxied, encoding):
    data, trace = proxied(Canned([b"\xff" * 50], {"Content-Encoding": encoding}))
    assert data == b"\xff" * 50
    assert codes(trace) == ["not-recorded"]
    assert trace.request.messages == QUESTION["messages"]


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}])
def test_a_body_that_is_no_request_is_kept_whole(proxied, headers):
    body = "not JSON " * 20_000
    _, trace = proxied(Canned([b"No."], status=400), content=body, headers=headers)
    assert trace.raw_body == body
    assert trace.findings[0].code == "server-error"
    assert len(trace.findings) == 2


@pytest.mark.parametrize("body", [{"messages": [user("cut \ud83d")]}, {"model": "\udc00"}])
def test_a_request_with_half_of_a_character_can_be_opened(proxied, body):
    _, trace = proxied(Canned([completion("\ud83d")]), content=json.dumps(body))
    assert trace.raw_body == json.dumps(body)


def test_a_stored_summary_with_half_of_a_character_can_be_opened(running_proxy):
    with running_proxy(Canned([completion()])) as (url, services):
        raw_answer(url)
    (trace,) = all_traces(services)
    stored = (services.history.folder / services.history.latest).read_text()
    path = services.history.folder / "trace-1.json"
    path.write_text(stored.replace("Tide?", "cut \\ud83d", 1))
    assert wb.Trace.load(path).request == trace.request
    assert {entry["text"] for entry in services.history.entries()} == {"Tide?", "cut \ufffd"}


def test_an_unreadable_body_is_not_listed_under_the_operator_s_model(running_proxy):
    with running_proxy(Canned([b"No."], status=400), model="the/operator-s") as (url, services):
        raw_answer(url, content="not JSON")
    all_traces(services)
    assert [entry["model"] for entry in services.history.entries()] == [""]


def test_a_compressed_request_passes_unchanged_and_is_traced(proxied):
    canned = Canned([completion()])
    body = gzip.compress(json.dumps(QUESTION).encode())
    _, trace = proxied(canned, content=body, headers={"Content-Encoding": "gzip"})
    assert canned.asked[0][2] == body
    assert trace.request.messages == QUESTION["messages"]


@pytest.mark.parametrize(("encoding", "pack"), PACKERS)
@pytest.mark.parametrize("chunk_bytes", [1, 10**6])
def test_unpacking_gives_the_content_however_it_is_cut(encoding, pack, chunk_bytes):
    content = completion("tide " * 40_000)
    chunks = list(slices(pack(content), chunk_bytes))
    unpacker = Unpacker(encoding, len(content))
    assert b"".join(piece for chunk in chunks for piece in unpacker.feed(chunk)) == content


@pytest.mark.parametrize(("encoding", "pack"), PACKERS)
def test_a_bomb_is_not_unpacked_past_the_limit(encoding, pack):
    bomb = pack(bytes(16 * limits.MB))
    tracemalloc.start()
    try:
        with pytest.raises(UnpackLimitError):
            list(Unpacker(encoding, 100_000).feed(bomb))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10 * limits.MB


def test_a_layer_that_unpacks_to_nothing_is_limited_too():
    with pytest.raises(UnpackLimitError):
        list(Unpacker("gzip, gzip", 10_000).feed(gzip.compress(gzip.compress(b"") * 1000)))


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
@pytest.mark.parametrize("answer", [completion("a" * 50_000), event("a") * 1000 + END], ids=len)
def test_an_answer_past_the_limit_is_passed_on_and_said_to_be_cut(
    proxied, monkeypatch, encoding, answer
):
    monkeypatch.setattr(limits, "BODY_BYTES", 10_000)
    sent = gzip.compress(answer) if encoding == "gzip" else answer
    data, trace = proxied(Canned([sent], {"Content-Encoding": encoding}))
    assert data == sent
    assert codes(trace) == ["not-recorded"]
    assert "over the limit" in trace.findings[0].message
    assert 0 < sum(len(chunk.data) for chunk in trace.chunks) <= 10_000


@pytest.mark.parametrize("filler", [event("a"), b":\n"], ids=["events", "comments"])
def test_only_so_many_events_are_kept(proxied, monkeypatch, filler):
    monkeypatch.setattr(limits, "ANSWER_EVENTS", 20)
    _, trace = proxied(Canned([event("a"), *[filler] * 300, END], STREAM))
    assert codes(trace) == ["not-recorded"]
    assert len(trace.chunks) <= 20


@pytest.mark.parametrize("keep_alive", [b"\n", b" ", b"\r\n", b": ping\n\n"])
def test_keep_alives_may_lead_a_stream(proxied, keep_alive):
    _, trace = proxied(Canned([keep_alive * 20_000, event("Six."), END], STREAM))
    assert trace.response.choices[0].message.content == "Six."
    assert codes(trace) == []


def test_keep_alives_may_lead_a_whole_answer(proxied):
    _, trace = proxied(Canned([b"\n"] * 40 + [completion()]))
    assert trace.response.choices[0].message.content == "Six."


def test_choices_cost_by_their_number_and_not_by_their_index(proxied):
    events = b"".join(event("a", 10**15 + index, "stop") for index in range(200))
    _, trace = proxied(Canned([events], STREAM))
    assert len(trace.choices) == limits.ANSWER_CHOICES
    assert re.search(r"limit of \d+ choices", only(trace, "not-recorded").message)


def test_a_history_that_cannot_be_written_fails_no_request(services_for, tmp_path, caplog):
    (tmp_path / "history").write_text("A file is in the folder's place.")
    with (
        canned_server(Canned([completion()])) as upstream,
        api_server(services_for(upstream=upstream)) as url,
    ):
        assert raw_answer(url)[1] == completion()
    assert "A request was not recorded" in caplog.text
