"""The branches of `model.generate` that other devices take, forced on a CPU, and its caches."""

from itertools import count
from unittest.mock import Mock

import pytest
import torch
from transformers.generation.utils import DeferredStopCheck

import workbench as wb
from tests.generation.architectures import WINDOW, built
from tests.generation.oracle import Oracle, assert_same, greedy
from tests.support import user
from workbench.generation.local.devices import Device

pytestmark = pytest.mark.model

HELLO = [user("Hello there, harbour")]


@pytest.fixture
def deferred(monkeypatch):
    """Have transformers check for the end one step late, as on MPS. It lists the runs that did."""
    supported_on = DeferredStopCheck.is_supported
    finish = DeferredStopCheck.finish
    finished = []
    mps = type("Mps", (), {"type": "mps"})
    monkeypatch.setattr(
        DeferredStopCheck,
        "is_supported",
        staticmethod(lambda device, *args, **kwargs: supported_on(mps, *args, **kwargs)),
    )
    monkeypatch.setattr(
        DeferredStopCheck, "finish", lambda self: finished.append(1) or finish(self)
    )
    monkeypatch.setattr(torch, "Event", lambda **_: Mock())  # A CPU has no events, and needs none.
    return finished


def pipeline_of(name, **generation_config):
    model, processor = built(name)
    model.generation_config.update(**generation_config)
    return wb.Pipeline(model, processor=processor), Oracle(*built(name))


def count_forwards(pipeline):
    calls = []
    pipeline.model.get_output_embeddings().register_forward_hook(lambda *_: calls.append(1))
    return calls


@pytest.mark.parametrize("length", [1, 2, 3, 12])
@pytest.mark.parametrize("ending", ["length", "stop token", "cancel"])
def test_a_deferred_stop_leaves_a_sliding_window_whole(ending, length, deferred, folder_of):
    pipeline = wb.Pipeline(folder_of("gpt_oss"))
    oracle = Oracle.load(folder_of("gpt_oss"))
    expected = oracle.answer(HELLO, length)[1]
    deferred.clear()
    if ending == "length":
        ids = greedy(pipeline, HELLO, max_tokens=length).generation.token_ids
    elif ending == "stop token":
        expected = expected[: expected.index(expected[-1]) + 1]
        trace = greedy(pipeline, HELLO, max_tokens=20, stop_token_ids=expected[-1:])
        ids = trace.generation.token_ids
    else:
        ids = cancelled_after(pipeline, length)
    assert (ids, deferred) == (expected, [1])
    assert oracle.check(pipeline, HELLO).cached_tokens > WINDOW
    assert oracle.check(pipeline, [*HELLO, user("And?")]).cached_tokens > WINDOW


def cancelled_after(pipeline, length):
    from workbench.tracing.pipeline import setup_of
    from workbench.tracing.run import complete, prepare

    setup = setup_of(pipeline)
    heard = []
    prepared = prepare({"messages": HELLO, "temperature": 0, "max_tokens": 20}, setup.assets)
    completed = complete(
        prepared, setup.backend, listener=lambda update: heard.append(1) or len(heard) >= length
    )
    return completed.choices[0].generation.token_ids


@pytest.mark.parametrize("runs_ahead", [False, True])
def test_under_a_deferred_stop_each_token_has_its_own_time(runs_ahead, deferred, monkeypatch):
    """A clock that counts forward passes shows which pass each token was timed at."""
    monkeypatch.setattr(Device, "runs_ahead", runs_ahead)  # With a static cache, as compiled CUDA.
    pipeline, oracle = pipeline_of("llama", cache_implementation="static" if runs_ahead else None)
    forwards = count_forwards(pipeline)
    ticks = count()
    monkeypatch.setattr(Device, "mark", lambda self: len(forwards) + next(ticks) / 1e6)
    trace = greedy(pipeline, HELLO)
    assert deferred == [1]
    assert_same(trace, oracle.answer(HELLO))
    tokens = trace.generation.tokens
    passes = [round((token.time_ms - tokens[0].time_ms) / 1000) for token in tokens]
    assert passes == [0, 1, 2, 3, 4]
    assert [round(token.phases_ms["forward"] / 1000) for token in tokens[1:]] == [1, 1, 1, 1]


def test_a_stop_string_costs_no_further_step():
    pipeline, _ = pipeline_of("llama")
    only_a = {str(pipeline.tokenizer.convert_tokens_to_ids("a")): 100}
    forwards = count_forwards(pipeline)
    generation = greedy(pipeline, HELLO, logit_bias=only_a, stop="aaa").generation
    assert (generation.finish_reason, len(generation.token_ids), len(forwards)) == ("stop", 3, 3)


@pytest.mark.parametrize("kind", ["hybrid", "dynamic"])
def test_a_dynamic_cache_by_another_name_is_reused(kind):
    pipeline, oracle = pipeline_of("gpt_oss", cache_implementation=kind)
    assert [oracle.check(pipeline, HELLO).cached_tokens > 0 for _ in "12"] == [False, True]


def test_the_cache_s_size_counts_recurrent_states():
    pipeline, _ = pipeline_of("mamba_hybrid")
    request = {"messages": HELLO, "max_tokens": 3, "ignore_eos": True}
    profile = wb.profile(request, pipeline, runs=1, warmup=0)
    tokens = profile.metrics.input_tokens.mean + 2
    keys_and_values = 2 * tokens * 2 * 16  # Two heads of 16.
    recurrent = 8 * 16 * 8  # Heads, their size, and the state's size.
    convolution = (128 + 2 * 8) * 4
    assert profile.resources["kv_cache_bytes"] == 4 * (keys_and_values + recurrent + convolution)


def test_prompt_lookup_gives_the_same_tokens():
    pipeline, oracle = pipeline_of("llama")
    expected = oracle.answer(HELLO, 12)[1]
    only_a = {str(pipeline.tokenizer.convert_tokens_to_ids("a")): 100}
    result = pipeline.generate(HELLO, max_new_tokens=12, prompt_lookup_num_tokens=3)
    assert result.generations[0].token_ids == expected
    repeated = pipeline.generate(
        "aaaaaa", max_tokens=9, prompt_lookup_num_tokens=3, logit_bias=only_a
    )
    assert repeated.texts == ["a" * 9]


def test_running_out_of_memory_on_mps_is_named(monkeypatch):
    pipeline, _ = pipeline_of("llama")

    def fail(*_):
        raise RuntimeError("MPS backend out of memory (MPS allocated: 18.0 GiB, max allowed: 18.1)")

    pipeline.model.get_output_embeddings().register_forward_hook(fail)
    assert wb.trace(HELLO, pipeline).failure.code == "out-of-memory"
