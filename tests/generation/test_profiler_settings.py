"""A row's label is what really ran, and running out of memory loses no finished run."""

import json
from functools import wraps

import pytest
import torch
import transformers

import workbench as wb
from tests.generation.architectures import built
from tests.generation.tiny import tiny_pipeline
from tests.released import samples
from tests.support import codes, only, user
from workbench.cli import main
from workbench.profiling.axes import parse_axes
from workbench.server.services import Services
from workbench.server.settings import Settings

pytestmark = pytest.mark.model

REQUEST = {"messages": [user("Name a harbour in Brittany.")], "max_tokens": 3, "ignore_eos": True}
ONCE = {"runs": 1, "warmup": 0}
MPS_IS_FULL = "MPS backend out of memory (MPS allocated: 8.9 GiB, max allowed: 9.07 GiB)."


@pytest.fixture
def compiled_steps(monkeypatch):
    """The steps that went through `torch.compile`, which here only takes note of them."""
    steps = []

    def compile(function, **_):
        def step(*args, **kwargs):
            steps.append(function)
            return function(*args, **kwargs)

        return step

    monkeypatch.setattr(torch, "compile", compile)
    return steps


def compiling_by_itself():
    """A pipeline that transformers compiles unasked, as it does on a GPU with a static cache."""
    pipeline = tiny_pipeline()
    config = pipeline.model.generation_config
    config.cache_implementation = "static"
    config.compile_config = transformers.CompileConfig()
    config.compile_config._compile_all_devices = True
    return pipeline


def test_prompt_lengths_are_exact_or_refused(smol):
    request = {**REQUEST, "max_tokens": 1}
    sweep = wb.sweep(request, smol, prompt_tokens=[8, 32, 50, 10**9], **ONCE)
    assert [(row["prompt_tokens"], row["input_tokens"]) for row in sweep.rows] == [
        (32, 32),
        (50, 50),
    ]
    too_short, too_long = sweep.findings
    assert "the nearest has 31" in too_short.message
    assert "context of 8,192 tokens" in too_long.message


@pytest.mark.parametrize("content", ["Tide at Île d'Ouessant? 潮", [samples.image_part()]])
def test_prompt_lengths_where_the_filler_is_not_one_token(content):
    model, processor = built("qwen3_vl")
    request = {"messages": [user(content)], "max_tokens": 1}
    lengths = [33, 42, 43, 44, 45, 46, 1501]
    sweep = wb.sweep(
        request, wb.Pipeline(model, processor=processor), prompt_tokens=lengths, **ONCE
    )
    assert [row["input_tokens"] for row in sweep.rows] == lengths


@pytest.mark.parametrize("axis", ["compile", "image_tiling"])
def test_switches_are_words_or_bools(axis):
    words = parse_axes([f"{axis}=on,YES,true,1,off,no,False,0"])[axis]
    assert list(map(repr, words)) == ["True"] * 4 + ["False"] * 4
    for value in ("of", 2, None, ""):
        with pytest.raises(wb.WorkbenchError, match=f"{axis} is {value!r}"):
            wb.sweep(REQUEST, "never loaded", **{axis: [value]})


@pytest.mark.parametrize("switch", ["compile", "operators", "tune"])
def test_a_profile_reads_its_switches(switch, compiled_steps):
    profile = wb.profile(REQUEST, tiny_pipeline(), **{switch: "off"}, **ONCE)
    assert (compiled_steps, profile.operators, profile.tuning) == ([], None, None)
    with pytest.raises(wb.WorkbenchError, match=f"{switch} is 'maybe'"):
        wb.profile(REQUEST, "never loaded", **{switch: "maybe"})


@pytest.mark.parametrize("make", [tiny_pipeline, compiling_by_itself])
def test_off_is_off_after_a_compiled_row(make, compiled_steps):
    counts = []
    sweep = wb.sweep(
        REQUEST,
        make(),
        compile=["on", "off"],
        progress=lambda *_: counts.append(len(compiled_steps)),
        runs=1,
    )
    assert counts == [2, 2, 4, 4]
    assert [row["compile"] for row in sweep.rows] == [True, False]
    assert all(profile.resources["kv_cache_bytes"] for profile in sweep.profiles)
    assert [profile.settings["compile"] for profile in sweep.profiles] == [True, False]


def test_a_generation_config_does_not_compile_a_profile_unasked(compiled_steps):
    pipeline = compiling_by_itself()
    profile = wb.profile(REQUEST, pipeline, operators=True, **ONCE)
    assert (compiled_steps, profile.settings["compile"]) == ([], False)
    pipeline.generate(REQUEST)
    assert len(compiled_steps) == 2


def test_a_model_that_transformers_declines_to_compile_is_not_called_compiled(compiled_steps):
    pipeline = tiny_pipeline()
    pipeline.model.hf_device_map = {"": "disk"}
    sweep = wb.sweep(REQUEST, pipeline, compile=[False, True], **ONCE)
    assert [row["compile"] for row in sweep.rows] == [False]
    assert "did not compile" in only(sweep, "model-error").message
    profile = wb.profile(REQUEST, pipeline, compile=True, **ONCE)
    assert profile.settings["compile"] is False
    assert codes(profile) == ["model-error"]
    assert compiled_steps == []


def test_the_flags_reach_the_model(folder_of, tmp_path, compiled_steps, monkeypatch, capsys):
    seen = set()
    forward = transformers.LlamaForCausalLM.forward

    @wraps(forward)
    def noting(self, *args, **kwargs):
        seen.add((self.config._attn_implementation, torch.get_num_threads()))
        return forward(self, *args, **kwargs)

    monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", noting)
    threads_before = torch.get_num_threads()
    path = tmp_path / "request.json"
    path.write_text(json.dumps(REQUEST))
    model = str(folder_of("llama"))
    flags = ["--model", model, "--attention", "eager", "--threads", "3", "--compile", "--json"]
    main(["trace", str(path), *flags])
    capsys.readouterr()
    main(["profile", str(path), *flags, "--runs", "1", "--warmup", "0"])
    settings = json.loads(capsys.readouterr().out)["settings"]
    assert settings == {"dtype": "float32", "attention": "eager", "threads": 3, "compile": True}
    services = Services(Settings(model=model, attention="eager", threads=3, compile=True))
    wb.trace(REQUEST, services.setup(None))
    assert seen == {("eager", 3)}
    assert len(compiled_steps) == 3 * 2
    assert torch.get_num_threads() == threads_before
    assert main(["trace", str(path), "--model", model, "--threads", "0"]) == 2


def test_a_sweep_of_a_given_model_runs_that_model_and_leaves_it_alone():
    pipeline = tiny_pipeline()
    answer = pipeline.generate(REQUEST).generations[0].token_ids
    sweep = wb.sweep(REQUEST, pipeline, dtype=["float32", "bfloat16"], attention=["eager"], **ONCE)
    assert [profile.settings["dtype"] for profile in sweep.profiles] == ["float32", "bfloat16"]
    assert {profile.settings["attention"] for profile in sweep.profiles} == {"eager"}
    assert [token.id for token in sweep.profiles[0].tokens] == answer
    assert pipeline.model.dtype == torch.float32
    assert pipeline.model.config._attn_implementation == "sdpa"


def run_out_at(pipeline, forward_pass):
    """Have the model run out of memory as MPS does, from a forward pass on, counted from 0."""
    passes = iter(range(forward_pass))

    def exhaust(*_):
        if next(passes, None) is None:
            raise RuntimeError(MPS_IS_FULL)

    pipeline.model.lm_head.register_forward_pre_hook(exhaust)
    return pipeline


def run_out(*_, **__):
    raise RuntimeError(MPS_IS_FULL)


# A run has 3 passes. After three runs, the floor takes 2, and the operators 3.
@pytest.mark.parametrize(
    ("forward_pass", "runs", "has_floor"),
    [(6, 2, False), (7, 2, False), (9, 3, False), (10, 3, False), (11, 3, True), (13, 3, True)],
)
def test_out_of_memory_in_any_pass_keeps_the_finished_runs(forward_pass, runs, has_floor):
    pipeline = run_out_at(tiny_pipeline(), forward_pass)
    profile = wb.profile(REQUEST, pipeline, warmup=0, operators=True)
    assert profile.runs == runs
    assert len(profile.metrics.tpot_ms.samples) == 2 * runs
    assert (profile.floor is not None) == has_floor
    assert profile.operators is None
    assert set(codes(profile)) == {"out-of-memory"}
    assert torch._C._len_torch_dispatch_stack() == 0
    assert not torch.autograd._profiler_enabled()


def test_out_of_memory_in_the_bandwidth_probe_keeps_the_runs_and_the_operators(monkeypatch):
    monkeypatch.setattr("workbench.generation.local.bandwidth._time_read", run_out)
    profile = wb.profile(REQUEST, tiny_pipeline(), operators=True, **ONCE)
    assert (profile.runs, profile.floor) == (1, None)
    assert profile.operators.by_layer
    assert only(profile, "out-of-memory").severity == "warning"


def test_out_of_memory_outside_the_model_keeps_the_finished_runs(monkeypatch):
    def fill_up(done, _):
        if done == 2:  # A GPU reports it at its next synchronisation.
            monkeypatch.setattr("workbench.generation.local.devices.Device.synchronize", run_out)

    pipeline = tiny_pipeline()
    profile = wb.profile(REQUEST, pipeline, warmup=0, progress=fill_up)
    assert (profile.runs, codes(profile)) == (2, ["out-of-memory"])
    monkeypatch.undo()
    sweep = wb.sweep(REQUEST, pipeline, warmup=0, progress=fill_up, batch_size=[1, 2])
    assert [profile.runs for profile in sweep.profiles] == [1, 1]
    assert codes(sweep) == ["out-of-memory"] * 2


def test_out_of_memory_in_one_row_keeps_the_others():
    pipeline = tiny_pipeline()

    def exhaust(_, arguments):
        if len(arguments[0]) > 1:
            run_out()

    pipeline.model.lm_head.register_forward_pre_hook(exhaust)
    sweep = wb.sweep(REQUEST, pipeline, runs=2, batch_size=[2, 1])
    assert [(row["batch_size"], sweep.profiles[0].runs) for row in sweep.rows] == [(1, 2)]
    assert "'batch_size': 2" in only(sweep, "out-of-memory").message


def test_out_of_memory_in_loading_a_variant_keeps_the_earlier_rows(folder_of, monkeypatch):
    def fill_up(*_):
        monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", run_out)

    dtypes = ["float32", "bfloat16"]
    sweep = wb.sweep(REQUEST, folder_of("llama"), dtype=dtypes, progress=fill_up, **ONCE)
    assert [row["dtype"] for row in sweep.rows] == ["float32"]
    assert "bfloat16" in only(sweep, "out-of-memory").message
