"""A server under load: many requests, a sweep of concurrency, and streams whose times mislead."""

import json
import threading
import time
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field

import pytest

import workbench as wb
from tests.servers import QuietHandler, Script, http_server
from tests.support import codes, only, text, tool, user
from workbench.cli import main
from workbench.protocol.response import Delta
from workbench.tracing.stream_times import Timing

REQUEST = {"messages": [user("Name a harbour.")], "model": "m"}
REQUESTS = [{"messages": [user(port)], "model": "m"} for port in ("Brest", "Cork", "Vigo")]
USAGE = {"prompt_tokens": 20, "completion_tokens": 5, "total_tokens": 25}
ONCE = {"runs": 1, "warmup": 0}


@dataclass
class SlotServer:
    """Works on `slots` requests at a time, each for five tokens of `token_ms`. The rest queue."""

    slots: int = 2
    token_ms: float = 1
    usage: dict = field(default_factory=lambda: USAGE)
    gzip_flush: int | None = None
    bodies: list = field(default_factory=list)
    paths: list = field(default_factory=list)

    def pieces(self):
        deltas = [(self.token_ms * count, {"content": "wave "}) for count in range(1, 6)]
        packer = zlib.compressobj(wbits=31)
        for ms, data in Script(deltas, usage=self.usage).events():
            event = f"data: {data}\n\n".encode()
            if self.gzip_flush is not None:
                event = packer.compress(event) + packer.flush(self.gzip_flush)
            yield ms, event
        if self.gzip_flush is not None:
            yield 0, packer.flush()

    @contextmanager
    def running(self):
        server = self
        free_slots = threading.Semaphore(self.slots)

        class Handler(QuietHandler):
            is_used = False

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if self.is_used:  # As llama.cpp now and then drops a kept connection.
                    self.close_connection = True
                    return
                self.is_used = True
                server.bodies.append(body)
                server.paths.append(self.path)
                if body["messages"][0]["content"] == "Atlantis":
                    self.reply(400, b'{"error": {"message": "No such port."}}')
                    return
                self.send_response(200)
                self.send_header("Content-Type", "text/event-stream")
                self.send_header("Transfer-Encoding", "chunked")
                if server.gzip_flush is not None:
                    self.send_header("Content-Encoding", "gzip")
                self.end_headers()
                with free_slots:
                    start = time.perf_counter()
                    for ms, piece in server.pieces():
                        time.sleep(max(start + ms / 1000 - time.perf_counter(), 0))
                        if piece:
                            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
                self.wfile.write(b"0\r\n\r\n")

        with http_server(Handler) as url:
            yield f"{url}/v1"


def profiled(server, request=REQUEST, **options):
    with server.running() as url:
        return wb.profile(request, url=url, **ONCE | options)


def first_contents(server):
    return [body["messages"][0]["content"] for body in server.bodies]


@pytest.mark.slow
def test_a_sweeps_totals_agree_with_the_servers_known_rates(tmp_path):
    # A slot answers in 0.8 s: 1.25 requests, 6.25 output tokens and 31.25 in all each second.
    with SlotServer(slots=2, token_ms=160).running() as url:
        result = wb.sweep(REQUEST, url=url, concurrency=[1, 2, 4], **ONCE)
    assert result.findings == []
    for row, busy_slots in zip(result.rows, [1, 2, 2], strict=True):
        assert row["requests_per_s"] == pytest.approx(1.25 * busy_slots, rel=0.15)
        assert row["output_tokens_per_s"] == pytest.approx(6.25 * busy_slots, rel=0.15)
        assert row["total_tokens_per_s"] == pytest.approx(31.25 * busy_slots, rel=0.15)
        assert row["tpot_ms"] == pytest.approx(160, rel=0.15)
    # Of four requests, two wait for the other two.
    assert result.rows[2]["ttft_ms"] == pytest.approx(160 + 800 / 2, rel=0.2)
    assert result.profiles[2].metrics.requests_in_flight.mean == pytest.approx(3, rel=0.15)
    assert len(result.figure().axes) == 3
    result.save(tmp_path / "sweep.json")
    assert wb.Profile.load(tmp_path / "sweep.json") == result


def test_each_run_sends_every_request_once_and_no_connection_twice():
    server = SlotServer()
    result = profiled(server, REQUESTS, runs=2, warmup=1)
    assert first_contents(server) == ["Brest", *["Brest", "Cork", "Vigo"] * 2]
    assert result.findings == []
    assert result.settings == {"concurrency": 1, "requests": 3}
    assert len(result.metrics.ttft_ms.samples) == 6
    assert len(result.metrics.requests_per_s.samples) == len(result.run_means["ttft_ms"]) == 2


def test_too_few_requests_are_repeated():
    server = SlotServer()
    profiled(server, REQUESTS[:2], concurrency=3)
    assert sorted(first_contents(server)) == ["Brest", "Brest", "Cork"]


def test_a_refused_request_is_named_and_counts_for_nothing():
    requests = [{"messages": [user("Atlantis")], "model": "m"}, *REQUESTS]
    result = profiled(SlotServer(), requests, runs=2, warmup=1)
    message = only(result, "server-error").message
    assert "3 of the 9 requests sent, first request 1." in message
    assert result.runs == 6
    metrics = result.metrics
    assert metrics.output_tokens_per_s.mean == pytest.approx(5 * metrics.requests_per_s.mean)


@pytest.mark.parametrize(
    ("usage", "code"), [(None, "missing-usage"), (USAGE | {"completion_tokens": 0}, "wrong-usage")]
)
def test_without_true_usage_only_requests_are_totalled(usage, code):
    result = profiled(SlotServer(usage=usage))
    assert codes(result) == [code]
    assert "requests_per_s" in result.metrics
    assert "output_tokens_per_s" not in result.metrics


@pytest.mark.parametrize("content", ["Tide?", [text("Tide?")]])
def test_unique_prefixes_differ_in_the_first_message_and_the_first_tool(content):
    server = SlotServer()
    request = {"messages": [user(content)], "tools": [tool("tide")], "model": "m"}
    as_given = json.dumps(request)
    for _ in range(2):
        profiled(server, request, runs=2, unique_prefixes=True)
    starts = {json.dumps(sent) for sent in first_contents(server)}
    descriptions = {body["tools"][0]["function"]["description"] for body in server.bodies}
    assert len(starts) == len(descriptions) == 4
    assert all("Tide?" in start for start in starts)
    assert json.dumps(request) == as_given


def test_a_cached_prefix_is_given_as_a_share():
    server = SlotServer(usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 15}})
    assert "75%" in only(profiled(server), "cached-prefill").message
    with server.running() as url:
        assert codes(wb.sweep(REQUEST, url=url, concurrency=[1, 2], **ONCE)) == ["cached-prefill"]


def test_the_urls_query_is_sent():
    server = SlotServer()
    with server.running() as url:
        wb.profile(REQUEST, url=f"{url}/chat/completions?api-version=2024-10-21", **ONCE)
    assert server.paths == ["/v1/chat/completions?api-version=2024-10-21"]


def test_the_command_takes_a_file_of_requests_and_a_sweep(tmp_path, capsys):
    file = tmp_path / "requests.jsonl"
    file.write_text("\n".join(map(json.dumps, REQUESTS)))
    server = SlotServer()
    with server.running() as url:
        command = ["profile", str(file), "--url", url, "--runs", "1", "--warmup", "0"]
        assert main([*command, "--sweep", "concurrency=1,2", "--unique-prefixes"]) == 0
        assert "requests_per_s" in capsys.readouterr().out
        assert len(set(first_contents(server))) == 6

        assert main([*command, "--row", "2"]) == 0
        assert first_contents(server)[6:] == ["Cork"]

        file.write_text(json.dumps(REQUEST) + '\n{"messages": 3}')
        assert main(command) == 2
        assert "request 2: messages" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("attempt", "words"),
    [
        (lambda: wb.profile(REQUESTS, "m"), "load for a server"),
        (lambda: wb.profile(REQUEST, "m", unique_prefixes=True), "for a server"),
        (lambda: wb.sweep(REQUEST, "m", concurrency=[1]), "needs a server"),
        (lambda: wb.sweep(REQUEST, url="http://127.0.0.1", threads=[1]), "only concurrency"),
        (lambda: wb.sweep(REQUEST, url="http://127.0.0.1", concurrency=[2000]), "up to 1,024"),
    ],
)
def test_what_does_not_go_together_is_refused(attempt, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        attempt()


ANSWER = [(1000 + 100 * index, Delta(content="wave ")) for index in range(5)]
SUMMARY = [(400, Delta(reasoning="Thinking of tides."))]
THOUGHTS = [(500 + 100 * index, Delta(reasoning="hm ")) for index in range(5)]


def details(reasoning_tokens):
    return {"completion_tokens_details": {"reasoning_tokens": reasoning_tokens}}


@pytest.mark.parametrize(
    ("chunks", "usage", "generated", "caveats"),
    [
        (ANSWER, {"completion_tokens": 1001, **details(996)}, 1001, ["hidden-tokens"]),
        (ANSWER, {"completion_tokens": 1001, "reasoning_tokens": 996}, 1001, ["hidden-tokens"]),
        (ANSWER, {"completion_tokens": 5, **details(996)}, 1001, ["hidden-tokens"]),
        (SUMMARY + ANSWER, {"completion_tokens": 1001, **details(996)}, 1001, ["hidden-tokens"]),
        (THOUGHTS + ANSWER, {"completion_tokens": 10, **details(5)}, 10, []),
    ],
    ids=["hidden", "SGLang's field", "counted apart", "summarised", "streamed"],
)
def test_reasoning_tokens_do_not_inflate_the_rate(chunks, usage, generated, caveats):
    timing = Timing(chunks, usage=usage)
    assert timing.metrics().throughput_tokens_per_s.mean == pytest.approx(10)
    assert timing.metrics().generated_tokens.mean == generated
    assert codes(timing.caveats()) == caveats


def test_more_tokens_than_the_stream_can_hold_give_no_rate():
    timing = Timing(ANSWER, usage={"completion_tokens": 1001})
    assert "tpot_ms" not in timing.metrics()
    assert codes(timing.caveats(), "warning") == ["hidden-tokens"]


@pytest.mark.parametrize("counted", [0, 1, -1])
def test_fewer_tokens_than_the_stream_takes_give_no_rate(counted):
    timing = Timing(ANSWER, usage={"prompt_tokens": 0, "completion_tokens": counted})
    assert not {"tpot_ms", "generated_tokens", "input_tokens"} & set(timing.metrics())
    assert codes(timing.caveats(), "warning") == ["wrong-usage"]


def test_a_prompt_of_no_tokens_is_not_believed():
    timing = Timing(ANSWER, usage={"prompt_tokens": 0, "completion_tokens": 5})
    assert timing.metrics().tpot_ms.mean == 100
    assert "input_tokens" not in timing.metrics()
    assert codes(timing.caveats()) == ["wrong-usage"]


def test_other_choices_tokens_do_not_inflate_the_rate():
    assert Timing(ANSWER, usage={"completion_tokens": 15}, choices=3).metrics().tpot_ms.mean == 100


def test_tokens_of_the_first_read_are_not_timed():
    in_two_blocks = [(time_ms, Delta(content="a")) for time_ms in [400] * 4 + [800] * 4]
    assert Timing(in_two_blocks, usage={"completion_tokens": 8}).metrics().tpot_ms.mean == 100


def test_a_stream_that_compression_holds_back_has_no_tpot():
    result = profiled(SlotServer(token_ms=10, gzip_flush=zlib.Z_NO_FLUSH))
    assert codes(result) == ["buffered-stream"]
    assert "tpot_ms" not in result.metrics
