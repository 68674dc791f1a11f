import csv
import json
import time

import pytest

import workbench as wb
from tests.servers import Script, free_port, scripted_server
from tests.support import GRANITE, codes, user
from workbench.measuring.stats import differs
from workbench.measuring.stopwatch import Clock, Stopwatch, totals
from workbench.protocol.response import Delta
from workbench.tracing.stream_times import Timing

REQUEST = {"messages": [user("Name a harbour.")], "max_tokens": 6, "ignore_eos": True}
USAGE = {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 12}


def tiny(**options):
    from tests.generation.tiny import tiny_pipeline

    return tiny_pipeline(**options)


def remote(script, **options):
    with scripted_server(script) as url:
        return wb.profile(REQUEST, url=url, **{"runs": 1, "warmup": 0, **options})


def test_tpot_counts_tokens_not_chunks():
    metrics = Timing([(ms, Delta(content="a")) for ms in (100, 160, 220)], usage=USAGE).metrics()
    assert [
        metrics[name].mean
        for name in ("ttft_ms", "tpot_ms", "chunk_gap_ms", "throughput_tokens_per_s")
    ] == [
        100,
        20,
        60,
        50,
    ]
    assert (
        "tpot_ms"
        not in Timing([(100, Delta(content="a"))], usage={"completion_tokens": 1}).metrics()
    )


def test_remote_ttft_stops_at_the_first_token_of_any_kind():
    script = Script(
        [
            (5, {"role": "assistant", "content": ""}),
            (200, {"reasoning": "a"}),
            (800, {"content": "b"}),
        ],
        usage=USAGE,
        usage_ms=1200,
    )
    metrics = remote(script, concurrency=2).metrics
    assert 200 <= metrics.ttft_ms.mean < 800 <= metrics.first_content_ms.mean < 1200
    assert metrics.tpot_ms.mean == pytest.approx(metrics.chunk_gap_ms.mean / 6)
    assert (len(metrics.ttft_ms.samples), json.loads(script.requests[0][1])["model"]) == (
        2,
        "served",
    )


def test_remote_failures_keep_what_was_measured(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    words = [(0, {"content": "a"}), (20, {"content": "b"})]
    broken, silent, empty, refused = (
        remote(each)
        for each in (
            Script(words, breaks=True),
            Script(words),
            Script([], usage=USAGE),
            Script([], status=401),
        )
    )
    assert (codes(broken), "ttft_ms" in broken.metrics) == (["broken-stream"], True)
    assert (codes(silent), "tpot_ms" in silent.metrics) == (["missing-usage"], False)
    assert (codes(empty), "ttft_ms" in empty.metrics) == (["empty-stream"], False)
    assert (
        "401: Refused Bearer …" in refused.findings[0].message
        and "very-secret" not in refused.to_json()
    )
    assert codes(wb.profile(REQUEST, url=f"http://127.0.0.1:{free_port()}")) == [
        "connection-failed"
    ]


@pytest.mark.model
def test_transformers_serve(transformers_serve):
    request = {"messages": [user("Count to ten.")], "max_tokens": 6}
    result = wb.profile(request, GRANITE, url=transformers_serve, runs=1, warmup=0)
    assert (
        result.findings,
        result.metrics.generated_tokens.mean,
        result.metrics.tpot_ms.mean > 0,
    ) == ([], 6, True)


def test_the_clock_waits_for_a_device_that_works_behind_the_host(monkeypatch):
    class Lagging(Clock):
        now = queued = 0.0

        def forward(self):
            self.now, self.queued = self.now + 0.001, 0.049

        def synchronize(self):
            self.now, self.queued = self.now + self.queued, 0.0

    device = Lagging()
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", lambda: device.now)
        watch = Stopwatch(device)
        with watch.phase("forward"):
            device.forward()
        assert totals(watch.phases()) == pytest.approx({"forward": 50, "remainder": 0})


@pytest.mark.model
@pytest.mark.parametrize("stage", ["tokenization", "prefill", "sampling", "template"])
def test_a_planted_delay_shows_in_its_stage_alone(stage, monkeypatch):
    import torch

    from workbench.templates.chat import Chat

    pipeline, request = tiny(), {**REQUEST, "max_tokens": 1}
    wb.trace(request, pipeline)
    owner, name = {
        "tokenization": (type(pipeline.tokenizer), "__call__"),
        "prefill": (pipeline.model.lm_head, "forward"),
        "sampling": (torch, "argmax"),
        "template": (Chat, "render"),
    }[stage]
    original, clock, skipped = getattr(owner, name), time.perf_counter, []
    monkeypatch.setattr(
        owner, name, lambda *args, **kwargs: skipped.append(1000) or original(*args, **kwargs)
    )
    monkeypatch.setattr(
        time, "perf_counter", lambda: clock() + sum(skipped)
    )  # The delay passes, without the wait.
    waterfall = wb.profile(request, pipeline, runs=1, warmup=0).waterfall_ms
    assert [part for part, stat in waterfall.items() if stat.mean >= 1e6] == [stage]


@pytest.mark.model
def test_a_profile_adds_up_and_exports(smol, tmp_path):
    result = wb.profile(REQUEST, smol, runs=2, operators=True)
    ttft = result.metrics.ttft_ms.mean
    assert sum(stat.mean for stat in result.waterfall_ms.values()) == pytest.approx(ttft)
    assert result.waterfall_ms.remainder.mean <= 0.03 * ttft
    assert (
        len(result.metrics.tpot_ms.samples),
        set(result.cold_ms),
        "image_slices" in result.metrics,
    ) == (
        10,
        {"load", "first_run"},
        False,
    )
    assert (
        result.resources["kv_cache_bytes"]
        == (result.metrics.input_tokens.mean + 5) * 30 * 2 * 3 * 64 * 4
    )
    assert (
        result.floor.bytes_per_token
        == sum(each.nbytes for each in smol.model.parameters()) + result.resources["kv_cache_bytes"]
    )
    assert next(iter(result.operators.by_layer)) == "Linear"
    assert all(
        token.logprob == token.alternatives[0].logprob and token.entropy > 0
        for token in result.tokens
    )
    for method, name in (
        (result.save, "a.json"),
        (result.to_csv, "a.csv"),
        (result.to_chrome_trace, "chrome.json"),
        (result.figure().savefig, "a.png"),
    ):
        method(tmp_path / name)
    assert wb.Profile.load(tmp_path / "a.json") == result
    assert (
        float(next(csv.DictReader((tmp_path / "a.csv").open(encoding="utf-8-sig")))["mean"]) == ttft
    )
    assert {"prefill", "forward"} <= {
        event["name"] for event in json.loads((tmp_path / "chrome.json").read_text())["traceEvents"]
    }
    assert {each.verdict for each in result.compare(result).differences} == {"within noise"}


def test_noise_is_told_from_a_difference():
    assert [differs([10, 11, 12], after) for after in ([11, 12, 13], [20, 21, 22], [5])] == [
        "within noise",
        "higher",
        "too few runs",
    ]


@pytest.mark.model
def test_sweeps(tmp_path):
    pipeline = tiny()
    pipeline.model.save_pretrained(tmp_path)
    pipeline.tokenizer.save_pretrained(tmp_path)
    result = wb.sweep(
        REQUEST,
        tmp_path,
        runs=2,
        dtype=["float32", "bfloat16", "nonsense"],
        attention=["eager"],
        threads=[1],
        batch_size=[1, 2],
    )
    assert [
        (each.settings["dtype"], each.settings["attention"], each.metrics.generated_tokens.mean)
        for each in result.profiles
    ] == [(dtype, "eager", count) for dtype in ("float32", "bfloat16") for count in (6, 12)]
    assert "nonsense" in result.findings[0].message and len(result.figure().axes) == 2
    assert (
        wb.sweep(REQUEST, pipeline, runs=1, prompt_tokens=[200]).to_dataframe().input_tokens[0]
        >= 200
    )


@pytest.mark.model
def test_running_out_of_memory_gives_advice_and_keeps_what_was_measured():
    import torch

    pipeline, steps = tiny(), iter(range(3))

    def exhaust(*_):
        if next(steps, None) is None:
            raise torch.OutOfMemoryError

    pipeline.model.lm_head.register_forward_pre_hook(exhaust)
    result = wb.profile(REQUEST, pipeline)
    assert (codes(result), len(result.tokens)) == (["out-of-memory"], 3)
    assert "Lower max_tokens" in result.findings[0].message


@pytest.fixture
def cuda():
    import torch

    return tiny(device="cuda") if torch.cuda.is_available() else pytest.skip("no CUDA device")


@pytest.mark.gpu
@pytest.mark.model
def test_cuda_events_add_no_synchronisation_for_each_token(cuda, monkeypatch):
    import torch

    waits, original, counts = [], torch.cuda.synchronize, []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda *args: waits.append(1) or original(*args))
    for length in (4, 32):
        waits.clear()
        cuda.generate("a", max_new_tokens=length, ignore_eos=True)
        counts.append(len(waits))
    assert counts[0] == counts[1]


@pytest.mark.gpu
@pytest.mark.model
def test_cuda_memory_operators_and_graphs(cuda):
    eager, compiled = (
        wb.profile(REQUEST, cuda, operators=True),
        wb.profile(REQUEST, cuda, compile=True, warmup=2),
    )
    assert (
        eager.resources["reserved_bytes"]
        >= eager.resources["peak_allocated_bytes"]
        >= eager.resources["kv_cache_bytes"]
        > 0
    )
    assert eager.operators.bound == "launch-bound"
    assert [token.id for token in compiled.tokens] == [token.id for token in eager.tokens]
