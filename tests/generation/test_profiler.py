import csv
import json
import threading
import time

import pytest

import workbench as wb
from tests.servers import Script, free_port, scripted_server
from tests.support import GRANITE, codes, only, user
from workbench.measuring.stats import differs
from workbench.measuring.stopwatch import Clock, Stopwatch, totals
from workbench.protocol.response import Delta
from workbench.tracing.stream_times import Timing

REQUEST = {"messages": [user("Name a harbour.")], "max_tokens": 6, "ignore_eos": True}
LLAMA_STACK_REQUEST = {
    "messages": [user("Name a harbour.")],
    "sampling_params": {"strategy": {"type": "greedy"}, "max_tokens": 2},
}
USAGE = {"prompt_tokens": 5, "completion_tokens": 7, "total_tokens": 12}
WORDS = [(0, {"content": "a"}), (20, {"content": "b"})]
ONCE = {"runs": 1, "warmup": 0}


def tiny(**options):
    from tests.generation.tiny import tiny_pipeline

    return tiny_pipeline(**options)


def remote(script, request=REQUEST, **options):
    with scripted_server(script) as url:
        return wb.profile(request, url=url, **ONCE | options)


def test_tpot_counts_tokens_not_chunks():
    chunks = [(time_ms, Delta(content="a")) for time_ms in (100, 160, 220)]
    metrics = Timing(chunks, usage=USAGE).metrics()
    assert metrics.ttft_ms.mean == 100
    assert metrics.tpot_ms.mean == 20
    assert metrics.chunk_gap_ms.mean == 60
    assert metrics.throughput_tokens_per_s.mean == 50
    assert "tpot_ms" not in Timing(chunks[:1], usage={"completion_tokens": 1}).metrics()


def test_remote_ttft_stops_at_the_first_token_of_any_kind():
    deltas = [
        (5, {"role": "assistant", "content": ""}),
        (200, {"reasoning": "a"}),
        (800, {"content": "b"}),
    ]
    script = Script(deltas, usage=USAGE, usage_ms=1200)
    metrics = remote(script, concurrency=2).metrics
    assert 200 <= metrics.ttft_ms.mean < 800 <= metrics.first_content_ms.mean < 1200
    assert metrics.tpot_ms.mean == pytest.approx(metrics.chunk_gap_ms.mean / 6)
    assert len(metrics.ttft_ms.samples) == 2
    assert json.loads(script.requests[0][1])["model"] == "served"


def test_remote_failures_keep_what_was_measured(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    broken = remote(Script(WORDS, breaks=True))
    assert codes(broken) == ["broken-stream"]
    assert "ttft_ms" in broken.metrics

    silent = remote(Script(WORDS))
    assert codes(silent) == ["missing-usage"]
    assert "tpot_ms" not in silent.metrics

    empty = remote(Script([], usage=USAGE))
    assert codes(empty) == ["empty-stream"]
    assert "ttft_ms" not in empty.metrics

    refused = remote(Script([], status=401))
    assert "401: Refused Bearer …" in refused.findings[0].message
    assert "very-secret" not in refused.to_json()

    unreached = wb.profile(REQUEST, url=f"http://127.0.0.1:{free_port()}")
    assert codes(unreached) == ["connection-failed"]


@pytest.mark.parametrize(("status", "blame"), [(401, "client"), (404, None), (500, "server")])
def test_a_refusal_is_one_finding_with_the_blame_that_its_status_shows(status, blame):
    result = remote(Script([], status=status), concurrency=3)
    assert only(result, "server-error").blame == blame


def test_cancelling_is_not_taken_for_a_broken_stream():
    cancel = threading.Event()
    cancel.set()
    slow = Script([(0, {"content": "a"}), (300, {"content": "b"})], usage=USAGE)
    result = remote(slow, cancel=cancel)
    assert result.findings == []
    assert result.runs == 0


def test_a_servers_profile_says_that_the_request_was_converted():
    script = Script(WORDS, usage=USAGE)
    assert "converted-request" in codes(remote(script, LLAMA_STACK_REQUEST))
    assert json.loads(script.requests[0][1])["max_tokens"] == 2
    assert codes(remote(script, LLAMA_STACK_REQUEST, protocol="openai_chat")) == []


@pytest.mark.model
def test_a_models_profile_and_sweep_say_that_the_request_was_converted():
    pipeline = tiny()
    profile = wb.profile(LLAMA_STACK_REQUEST, pipeline, **ONCE)
    assert "converted-request" in codes(profile)
    assert profile.floor is not None
    sweep = wb.sweep(REQUEST, pipeline, protocol="llama_stack", batch_size=[1, 2], **ONCE)
    assert codes(sweep).count("converted-request") == 1
    assert len(sweep.rows) == 2


@pytest.mark.model
def test_a_failure_points_into_the_request_as_it_was_sent():
    image = {"type": "image", "image": {"url": {"uri": "red.png"}}}
    request = {"messages": [user(image)]}  # The conversion puts the one part in a list.
    with pytest.raises(wb.WorkbenchError) as caught:
        wb.profile(request, tiny(), protocol="llama_stack")
    assert caught.value.path == "messages[0].content"
    sweep = wb.sweep(request, tiny(), protocol="llama_stack", batch_size=[1, 2])
    failures = [finding for finding in sweep.findings if finding.severity == "error"]
    assert [failure.path for failure in failures] == ["messages[0].content"] * 2
    assert sweep.rows == []


@pytest.mark.model
def test_transformers_serve(transformers_serve):
    request = {"messages": [user("Count to ten.")], "max_tokens": 6}
    result = wb.profile(request, GRANITE, url=transformers_serve, **ONCE)
    assert result.findings == []
    assert result.metrics.generated_tokens.mean == 6
    assert result.metrics.tpot_ms.mean > 0


class LaggingClock(Clock):
    """A device whose forward pass takes 50 ms, of which the host sees only the first."""

    def __init__(self):
        self.now = 0.0
        self.queued = 0.0

    def forward(self):
        self.now += 0.001
        self.queued = 0.049

    def synchronize(self):
        self.now += self.queued
        self.queued = 0.0


def test_the_clock_waits_for_a_device_that_works_behind_the_host(monkeypatch):
    device = LaggingClock()
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", lambda: device.now)
        stopwatch = Stopwatch(device)
        with stopwatch.phase("forward"):
            device.forward()
        assert totals(stopwatch.phases()) == pytest.approx({"forward": 50, "remainder": 0})


@pytest.mark.model
@pytest.mark.parametrize("stage", ["tokenization", "prefill", "sampling", "template"])
def test_a_planted_delay_shows_in_its_stage_alone(stage, monkeypatch):
    import torch

    from workbench.templates.chat import Chat

    pipeline = tiny()
    request = {**REQUEST, "max_tokens": 1}
    wb.trace(request, pipeline)
    owner, name = {
        "tokenization": (type(pipeline.tokenizer), "__call__"),
        "prefill": (pipeline.model.lm_head, "forward"),
        "sampling": (torch, "argmax"),
        "template": (Chat, "render"),
    }[stage]
    original = getattr(owner, name)
    real_clock = time.perf_counter
    skipped_seconds = []

    def delayed(*args, **kwargs):
        skipped_seconds.append(1000)  # The delay passes, without the wait.
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, delayed)
    monkeypatch.setattr(time, "perf_counter", lambda: real_clock() + sum(skipped_seconds))
    waterfall = wb.profile(request, pipeline, **ONCE).waterfall_ms
    assert [part for part, stat in waterfall.items() if stat.mean >= 1e6] == [stage]


@pytest.fixture(scope="module")
def smol_profile(smol):
    return wb.profile(REQUEST, smol, runs=2, operators=True)


@pytest.mark.model
def test_a_profile_adds_up(smol_profile):
    metrics = smol_profile.metrics
    waterfall = smol_profile.waterfall_ms
    assert sum(stat.mean for stat in waterfall.values()) == pytest.approx(metrics.ttft_ms.mean)
    assert waterfall.remainder.mean <= 0.03 * metrics.ttft_ms.mean
    assert len(metrics.tpot_ms.samples) == 10
    assert set(smol_profile.cold_ms) == {"load", "first_run"}
    assert "image_slices" not in metrics
    for token in smol_profile.tokens:
        assert token.logprob == token.alternatives[0].logprob
        assert token.entropy > 0


@pytest.mark.model
def test_a_profile_knows_what_a_step_reads(smol_profile, smol):
    cached_tokens = smol_profile.metrics.input_tokens.mean + 5
    # Layers, keys and values, heads, a head's size, and a float's bytes.
    cache_bytes = cached_tokens * 30 * 2 * 3 * 64 * 4
    weight_bytes = sum(parameter.nbytes for parameter in smol.model.parameters())
    assert smol_profile.resources["kv_cache_bytes"] == cache_bytes
    assert smol_profile.floor.bytes_per_token == weight_bytes + cache_bytes
    assert next(iter(smol_profile.operators.by_layer)) == "Linear"


@pytest.mark.model
def test_a_profile_exports(smol_profile, tmp_path):
    smol_profile.figure().savefig(tmp_path / "a.png")

    smol_profile.save(tmp_path / "a.json")
    assert wb.Profile.load(tmp_path / "a.json") == smol_profile

    smol_profile.to_csv(tmp_path / "a.csv")
    rows = csv.DictReader((tmp_path / "a.csv").read_text("utf-8-sig").splitlines())
    assert float(next(rows)["mean"]) == smol_profile.metrics.ttft_ms.mean

    smol_profile.to_chrome_trace(tmp_path / "chrome.json")
    events = json.loads((tmp_path / "chrome.json").read_text())["traceEvents"]
    assert {"prefill", "forward"} <= {event["name"] for event in events}

    differences = smol_profile.compare(smol_profile).differences
    assert {difference.verdict for difference in differences} == {"within noise"}


def test_noise_is_told_from_a_difference():
    assert differs([10, 11, 12], [11, 12, 13]) == "within noise"
    assert differs([10, 11, 12], [20, 21, 22]) == "higher"
    assert differs([10, 11, 12], [5]) == "too few runs"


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
    dtypes = [profile.settings["dtype"] for profile in result.profiles]
    assert dtypes == ["float32", "float32", "bfloat16", "bfloat16"]
    assert {profile.settings["attention"] for profile in result.profiles} == {"eager"}
    assert [profile.metrics.generated_tokens.mean for profile in result.profiles] == [6, 12, 6, 12]
    assert "nonsense" in result.findings[0].message
    assert len(result.figure().axes) == 2
    padded = wb.sweep(REQUEST, pipeline, runs=1, prompt_tokens=[200])
    assert padded.to_dataframe().input_tokens[0] >= 200


@pytest.mark.model
def test_running_out_of_memory_gives_advice_and_keeps_what_was_measured():
    import torch

    pipeline = tiny()
    steps = iter(range(3))

    def exhaust(*_):
        if next(steps, None) is None:
            raise torch.OutOfMemoryError

    pipeline.model.lm_head.register_forward_pre_hook(exhaust)
    result = wb.profile(REQUEST, pipeline)
    assert codes(result) == ["out-of-memory"]
    assert len(result.tokens) == 3
    assert "Lower max_tokens" in result.findings[0].message


@pytest.fixture
def cuda():
    import torch

    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    return tiny(device="cuda")


@pytest.mark.gpu
@pytest.mark.model
def test_cuda_events_add_no_synchronisation_for_each_token(cuda, monkeypatch):
    import torch

    synchronize = torch.cuda.synchronize
    waits = []

    def counted(*args):
        waits[-1] += 1
        synchronize(*args)

    monkeypatch.setattr(torch.cuda, "synchronize", counted)
    for length in (4, 32):
        waits.append(0)
        cuda.generate("a", max_new_tokens=length, ignore_eos=True)
    assert waits[0] == waits[1]


@pytest.mark.gpu
@pytest.mark.model
def test_cuda_memory_operators_and_graphs(cuda):
    eager = wb.profile(REQUEST, cuda, operators=True)
    compiled = wb.profile(REQUEST, cuda, compile=True, warmup=2)
    resources = eager.resources
    assert resources["reserved_bytes"] >= resources["peak_allocated_bytes"]
    assert resources["peak_allocated_bytes"] >= resources["kv_cache_bytes"] > 0
    assert eager.operators.bound == "launch-bound"
    assert [token.id for token in compiled.tokens] == [token.id for token in eager.tokens]
