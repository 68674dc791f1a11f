"""Tuning, on a real tiny model under a clock that only the test's own rule moves."""

import json
import random
import shlex
import threading
import time
from functools import wraps
from itertools import count

import pytest
import torch
import transformers

import workbench as wb
from tests.generation.architectures import built, with_lora
from tests.support import codes, user
from workbench.cli import main
from workbench.views.terminal import as_text

pytestmark = pytest.mark.model

REQUEST = {"messages": [user("Tide?")], "max_tokens": 2, "ignore_eos": True}


class Machine:
    """Each forward pass of a Llama takes the seconds that `cost(settings)` gives."""

    def __init__(self):
        self.cost = lambda settings: 0.1
        self.compile_s = 0
        self.now_s = 0.0
        self.is_compiled = False
        self.wrong_token = lambda settings: False

    def read_clock(self):
        self.now_s += 1e-6
        return self.now_s

    def forward(self, model, output):
        settings = {
            "dtype": str(model.dtype).removeprefix("torch."),
            "attention": model.config._attn_implementation,
            "threads": torch.get_num_threads(),
            "compile": self.is_compiled,
        }
        self.now_s += self.cost(settings)
        is_second = output.logits.shape[1] == 1 and output.cache.get_seq_length() > 23
        output.logits[..., 66 if is_second and self.wrong_token(settings) else 65] = 1000
        return output

    def compile(self, function, **_):
        self.now_s += self.compile_s

        def step(*args, **kwargs):
            self.is_compiled = True
            try:
                return function(*args, **kwargs)
            finally:
                self.is_compiled = False

        return step


@pytest.fixture
def machine(monkeypatch):
    """Two cores, of which torch uses one."""
    machine = Machine()
    forward = transformers.LlamaForCausalLM.forward

    @wraps(forward)
    def timed(model, *args, **kwargs):
        return machine.forward(model, forward(model, *args, **kwargs))

    class Time:
        monotonic = machine.read_clock

    monkeypatch.setattr(transformers.LlamaForCausalLM, "forward", timed)
    monkeypatch.setattr(time, "perf_counter", machine.read_clock)
    monkeypatch.setattr("workbench.profiling.tune.time", Time)
    monkeypatch.setattr(torch, "compile", machine.compile)
    monkeypatch.setattr("workbench.generation.local.bandwidth._PROBE_BYTES", 2**20)
    monkeypatch.setattr("psutil.cpu_count", lambda logical=True: 2)
    monkeypatch.setattr("psutil.Process.cpu_affinity", lambda _: [0, 1], raising=False)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield machine
    torch.set_num_threads(threads)


def given():
    model, tokenizer = built("llama")
    return wb.Pipeline(model, tokenizer=tokenizer)


def tune(model=None, **options):
    return wb.profile(REQUEST, model or given(), tune=True, **options)


def halved_by(**fast):
    def cost(settings):
        return 0.1 / 2 ** sum(settings[name] == value for name, value in fast.items())

    return cost


def outcomes(tuning):
    """Each trial's outcome, by its own change, which is the last of its settings."""
    return {list(trial.settings.items())[-1]: trial for trial in tuning.trials}


def test_gains_add_up_and_the_advice_gives_them(machine, folder_of, tmp_path, capsys):
    machine.cost = halved_by(dtype="bfloat16", threads=2, attention="eager")
    path = tmp_path / "request.json"
    path.write_text(json.dumps(REQUEST))
    command = ["profile", str(path), "--model", str(folder_of("llama"))]
    assert main([*command, "--tune", "--save", str(tmp_path / "tuned.json")]) == 0
    printed = capsys.readouterr().out
    profile = wb.Profile.load(tmp_path / "tuned.json")
    tuning = profile.tuning
    assert tuning.verdict == "faster"
    assert tuning.settings == {"dtype": "bfloat16", "threads": 2, "attention": "eager"}
    assert tuning.gain.speedup == pytest.approx(8, rel=0.02)
    assert tuning.same_tokens is True
    assert profile.metrics.tpot_ms.mean == pytest.approx(100, rel=0.01)
    assert profile.floor is not None
    assert len(tuning.to_dataframe()) == len(tuning.trials) == 5
    assert tuning.summary in printed
    assert tuning.flags in printed

    main([*command, *shlex.split(tuning.flags), "--json"])
    flagged = json.loads(capsys.readouterr().out)
    assert flagged["metrics"]["tpot_ms"]["mean"] == pytest.approx(12.5, rel=0.02)
    names = {"wb": wb}
    exec(tuning.python, names)
    metrics = names["pipeline"].generate(REQUEST).perf_metrics
    assert metrics.tpot_ms.mean == pytest.approx(12.5, rel=0.02)


@pytest.mark.parametrize("has_adapter", [False, True])
def test_a_given_model_is_never_changed_and_its_advice_works(machine, has_adapter):
    model, tokenizer = built("llama")
    attributes = set(vars(model))
    cost = halved_by(dtype="float16", attention="eager", compile=True)

    def watched(settings):
        assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
        assert model.config._attn_implementation == "sdpa"
        return cost(settings)

    machine.cost = watched
    machine.wrong_token = lambda settings: settings["dtype"] == "float16"
    owned = with_lora(model) if has_adapter else model
    tuning = tune(wb.Pipeline(owned, tokenizer=tokenizer)).tuning
    assert tuning.settings == {"dtype": "float16", "attention": "eager", "compile": True}
    assert set(vars(model)) - {"peft_config", "generation_config"} <= attributes
    assert (tuning.same_tokens, tuning.token_change.index, tuning.flags) == (False, 1, None)
    assert "The answer changed: token 1 is 'c', not 'b'." in tuning.summary

    machine.cost = cost
    names = {"wb": wb, "model": owned, "tokenizer": tokenizer}
    exec(tuning.python, names)
    metrics = names["pipeline"].generate(REQUEST).perf_metrics
    assert metrics.tpot_ms.mean == pytest.approx(12.5, rel=0.02)


def test_a_lucky_trial_is_not_reported_as_a_gain(machine):
    lucky_passes = iter(range(2 * 4))  # Those of its warm-up and its three runs.

    def cost(settings):
        is_lucky = settings["attention"] == "eager" and next(lucky_passes, None) is not None
        return 0.05 if is_lucky else 0.1

    machine.cost = cost
    tuning = tune().tuning
    assert outcomes(tuning)["attention", "eager"].outcome == "ahead"
    assert (tuning.verdict, tuning.flags, tuning.python) == ("within noise", None, None)
    assert tuning.gain.speedup == pytest.approx(1, abs=0.01)
    assert "none is faster beyond noise" in tuning.summary


def test_a_lead_within_noise_does_not_ride_along_with_a_real_gain(machine):
    # After the warm-up, two lucky runs and an unlucky one. A run has one compiled pass.
    luck = iter([1, 0.7, 0.7, 1.1])

    def cost(settings):
        seconds = halved_by(dtype="bfloat16")(settings)
        return seconds * next(luck, 1) if settings["compile"] else seconds

    machine.cost = cost
    tuning = tune().tuning
    assert outcomes(tuning)["compile", True].outcome == "not ahead"
    assert tuning.settings == {"dtype": "bfloat16"}


def test_a_long_answer_is_cut_and_the_summary_says_so(machine):
    profile = wb.profile({"messages": [user("Tide?")]}, given(), tune=True, budget=70, runs=1)
    assert profile.metrics.generated_tokens.mean == 32
    assert "Only the answer's first 32 tokens" in profile.tuning.summary


@pytest.mark.parametrize("seed", range(2))
def test_noise_and_drift_are_no_gain(machine, seed):
    noise = random.Random(seed)
    passes = count()
    machine.cost = lambda _: 0.1 * noise.uniform(1, 1.5) * 0.99 ** next(passes)
    assert tune().tuning.verdict == "within noise"


@pytest.mark.parametrize("budget", [0.1, 1, 5, 30])
def test_the_budget_holds(machine, budget):
    machine.cost = halved_by(dtype="bfloat16")
    machine.compile_s = 100
    start_s = machine.now_s
    tuning = tune(budget=budget).tuning
    assert machine.now_s - start_s <= budget + 0.11  # A forward pass can't be interrupted.
    assert tuning.verdict == ("faster" if budget >= 5 else "nothing tried")
    assert len(tuning.trials) == 5
    compiled = tuning.trials[-1]
    assert compiled.outcome == "not tried"
    assert "budget" in compiled.reason


def test_a_compilation_that_overruns_says_so_and_keeps_the_confirmed_gain(machine):
    machine.cost = halved_by(threads=2)
    machine.compile_s = 1000
    tuning = tune().tuning
    assert (tuning.verdict, tuning.settings) == ("faster", {"threads": 2})
    assert "It ran over" in tuning.summary


def test_a_very_slow_setting_does_not_use_up_the_budget(machine):
    machine.cost = lambda settings: 30 if settings["dtype"] == "bfloat16" else 0.1
    tuning = tune().tuning
    assert outcomes(tuning)["dtype", "bfloat16"].speedup < 0.01
    assert tuning.spent_s < 140


@pytest.mark.parametrize("how", ["stopped", "interrupted"])
def test_stopping_keeps_what_was_measured(machine, how):
    cancel = threading.Event()

    def cost(settings):
        if settings["attention"] == "eager":
            if how == "interrupted":
                raise KeyboardInterrupt
            cancel.set()
        return halved_by(dtype="bfloat16")(settings)

    machine.cost = cost
    profile = tune(cancel=cancel)
    tuning = profile.tuning
    assert (tuning.ended, tuning.verdict, tuning.flags) == (how, "unconfirmed", None)
    assert [trial.outcome for trial in tuning.trials] == [
        *("ahead", "not ahead", "not ahead"),
        *("not tried", "not tried"),
    ]
    assert profile.runs == 4
    assert torch.get_num_threads() == 1


def test_ctrl_c_prints_and_saves_and_exits_with_130(machine, folder_of, tmp_path, capsys):
    def cost(settings):
        if settings["threads"] == 2:
            raise KeyboardInterrupt
        return 0.1

    machine.cost = cost
    path = tmp_path / "request.json"
    path.write_text(json.dumps(REQUEST))
    saved = tmp_path / "tuned.json"
    flags = ["--model", str(folder_of("llama")), "--tune", "--save", str(saved)]
    assert main(["profile", str(path), *flags]) == 130
    assert "interrupted" in capsys.readouterr().out
    assert wb.Profile.load(saved).tuning.trials[0].times is not None


def test_a_failing_setting_is_a_row_with_its_reason(machine):
    def cost(settings):
        if settings["dtype"] == "bfloat16":
            raise RuntimeError("MPS backend out of memory (MPS allocated: 8.9 GiB)")
        if settings["compile"]:
            raise KeyError("no C++ compiler")
        return halved_by(threads=2)(settings)

    machine.cost = cost
    profile = tune()
    trials = outcomes(profile.tuning)
    assert trials["dtype", "bfloat16"].outcome == trials["compile", True].outcome == "failed"
    assert "ran out of memory" in trials["dtype", "bfloat16"].reason
    assert "no C++ compiler" in as_text(profile)
    assert (profile.tuning.verdict, profile.findings) == ("faster", [])


def test_a_winner_that_fails_in_its_fresh_runs_is_not_advised(machine):
    passes = count()

    def cost(settings):
        if settings["attention"] == "eager" and next(passes) >= 2 * 8:
            raise torch.OutOfMemoryError
        return halved_by(attention="eager")(settings)

    machine.cost = cost
    tuning = tune().tuning
    assert tuning.python is None
    assert any("In its fresh runs" in str(trial.reason) for trial in tuning.trials)


def test_no_second_copy_is_made_without_room_for_it(machine, monkeypatch, tmp_path, folder_of):
    (tmp_path / "memory.max").write_text("1001000\n")
    (tmp_path / "memory.stat").write_text("anon 1000000\nfile 5\n")
    monkeypatch.setattr("workbench.generation.local.memory._CONTROL_GROUP", tmp_path)
    sweep = wb.sweep(REQUEST, wb.Pipeline(folder_of("llama")), dtype=["bfloat16"])
    assert (sweep.rows, codes(sweep)) == ([], ["out-of-memory"])
    trials = outcomes(tune().tuning)
    assert trials["dtype", "bfloat16"].outcome == "not tried"
    assert "A second copy of the weights needs" in trials["dtype", "bfloat16"].reason
    assert trials["attention", "eager"].times is not None


def test_a_quantized_model_keeps_its_dtype(machine, folder_of):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder_of("llama"),
        quantization_config=transformers.BitsAndBytesConfig(load_in_8bit=True),
        device_map="cpu",
    )
    trials = outcomes(tune(wb.Pipeline(model, tokenizer=built("llama")[1]), runs=1).tuning)
    assert "quantized" in trials["dtype", "bfloat16"].reason
    assert trials["attention", "eager"].same_tokens


def test_an_answer_under_a_grammar_is_tuned_explained_and_swept(machine):
    request = {"messages": [user("Tide?")], "structured_outputs": {"choice": ["b"]}}
    machine.cost = halved_by(threads=2)
    profile = wb.profile(request, given(), tune=True)
    assert (profile.tuning.settings, profile.findings) == ({"threads": 2}, [])
    assert profile.floor is not None
    assert len(wb.sweep(request, given(), runs=1, threads=[1]).rows) == 1


def test_a_model_that_compiles_by_itself_is_tried_without(machine):
    pipeline = given()
    config = pipeline.model.generation_config
    config.cache_implementation = "static"
    config.compile_config = transformers.CompileConfig()
    config.compile_config._compile_all_devices = True
    machine.cost = lambda settings: 0.3 if settings["compile"] else 0.1
    profile = tune(pipeline)
    assert profile.settings["compile"] is True
    assert profile.tuning.settings == {"compile": False}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"tune": True, "budget": 0}, "budget is 0"),
        ({"tune": True, "budget": float("nan")}, "budget is nan"),
        ({"tune": True, "budget": "60"}, "budget is '60'"),
        ({"budget": 60}, "Add tune"),
        ({"tune": True, "operators": True}, "operators or tune"),
        ({"tune": True, "url": "http://127.0.0.1:1/v1"}, "only from outside"),
    ],
)
def test_what_cannot_be_tuned_is_refused(options, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        wb.profile(REQUEST, "never loaded", **options)


@pytest.mark.browser
def test_the_page_shows_the_result(machine, page, folder_of, tmp_path):
    from playwright.sync_api import expect

    machine.cost = halved_by(threads=2)
    profile = tune(folder_of("llama"), budget=20)
    profile.to_html(tmp_path / "tuned.html")
    page.goto((tmp_path / "tuned.html").as_uri())
    card = page.get_by_label("Tuning")
    expect(card).to_contain_text(profile.tuning.summary)
    expect(card).to_contain_text("--threads 2")
    expect(card).to_contain_text("Compiling can't be interrupted")
