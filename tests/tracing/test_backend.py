"""`complete` does the same for any backend. These run it on one that is only a script."""

import subprocess
import sys
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from tests.support import ROOT, calls_of, codes, tool, user
from tests.tracing.scripted import TEMPLATE, ScriptedBackend, byte_assets
from workbench.core.errors import ModelError
from workbench.generation.backend import Alternative, BackendReport, TokenEvent, TokenLogprobs
from workbench.measuring.stopwatch import Clock
from workbench.protocol.response import assemble
from workbench.tracing.run import complete, prepare

ASSETS = byte_assets()
CALL = ["<think>Hm", ".</think><tool_", 'call>{"name": "tide", "argu', 'ments": {}}</tool_call>']


def prepared(**fields):
    return prepare({"messages": [user("a")], **fields}, ASSETS, template=TEMPLATE, format="hermes")


def test_tokens_without_ids_are_parsed_timed_and_saved(tmp_path):
    updates = []
    backend = ScriptedBackend([CALL])
    trace = complete(prepared(tools=[tool("tide")]), backend, listener=updates.append).to_trace()

    message = trace.response.choices[0].message
    assert message.reasoning == "Hm."
    assert calls_of(message) == [("tide", {})]
    assert trace.response.choices[0].finish_reason == "tool_calls"
    assert assemble(delta for update in updates for delta in update.deltas) == message
    assert trace.response.usage.completion_tokens == 4

    generation = trace.generation
    assert generation.text == "".join(CALL)
    assert (generation.token_ids, generation.device) == ([], "script")
    assert generation.metrics.tpot_ms.samples == pytest.approx([20, 20, 20])
    assert generation.waterfall_ms["forward"] == pytest.approx(20)
    assert sum(generation.waterfall_ms.values()) == pytest.approx(generation.metrics.ttft_ms.mean)

    trace.save(tmp_path / "trace.json")
    assert wb.Trace.load(tmp_path / "trace.json") == trace
    assert "tide" in trace.to_html()


def test_a_backend_gets_the_prompt_and_the_constraint():
    backend = ScriptedBackend([["z"]])
    complete(prepared(structured_outputs={"regex": "z"}, temperature=0.5), backend)
    inputs, params = backend.asked
    assert inputs.text == "<user>a<|end|><assistant>"
    assert inputs.ids == [*b"<user>a", 256, *b"<assistant>"]
    assert params.request.temperature == 0.5
    assert params.constraint.grammar == {"type": "regex", "pattern": "z"}


@given(
    texts=st.lists(st.text("ab", min_size=1, max_size=3), min_size=1, max_size=8),
    stop=st.text("ab", min_size=1, max_size=4),
)
def test_a_stop_string_ends_the_output_however_it_is_cut(texts, stop):
    updates = []
    backend = ScriptedBackend([texts], ending="length")
    completed = complete(prepared(stop=stop), backend, listener=updates.append)
    generation = completed.choices[0].generation
    before, matched, _ = "".join(texts).partition(stop)
    assert generation.text == before
    assert "".join(update.text for update in updates) == before
    assert generation.finish_reason == ("stop" if matched else "length")
    assert stop not in "".join(texts[: backend.steps_run - 1])


def test_each_choice_ends_by_itself():
    backend = ScriptedBackend([["a", "!", "b"], ["c", "d", "e"]], ending="length")
    trace = complete(prepared(n=2, stop="!"), backend).to_trace()
    answers = [(choice.message.content, choice.finish_reason) for choice in trace.response.choices]
    assert answers == [("a", "stop"), ("cde", "length")]
    assert trace.generation.metrics.tpot_ms.samples == pytest.approx([10, 10, 20])


def test_the_listener_and_the_event_both_cancel():
    backend = ScriptedBackend([["a", "b", "c"]])
    stopped = complete(prepared(), backend, listener=lambda update: update.text == "b")
    assert stopped.choices[0].generation.text == "ab"
    assert stopped.choices[0].generation.finish_reason == "abort"

    cancel = threading.Event()
    cancel.set()
    unstarted = complete(prepared(), ScriptedBackend([["a"]]), cancel=cancel).to_trace()
    assert (unstarted.generation.text, unstarted.generation.finish_reason) == ("", "abort")


def test_a_failing_backend_leaves_what_came_before():
    error = ModelError("It broke.")
    partial = complete(prepared(), ScriptedBackend([["a"]], error=error)).to_trace()
    assert (partial.generation.text, partial.generation.finish_reason) == ("a", "abort")
    assert (partial.failure.code, partial.failure.stage) == ("model-error", "generation")

    empty = complete(prepared(), ScriptedBackend([[]], error=error)).to_trace()
    assert (empty.choices, empty.response, codes(empty)) == ([], None, ["model-error"])
    assert empty.prompt.text == partial.prompt.text


def test_a_request_that_failed_earlier_never_reaches_the_backend():
    backend = ScriptedBackend([["a"]])
    failed = prepare([user("a")], ASSETS, template="{{ 1 + messages }}")
    assert complete(failed, backend).to_trace().failure.stage == "template"
    assert backend.asked is None


def test_ids_and_logprobs_reach_the_response():
    class Sure:
        clock = Clock()

        def generate(self, inputs, params, receiver):
            alternatives = [Alternative(97, "a", -0.25), Alternative(None, "é", -2.0)]
            logprobs = TokenLogprobs(-0.25, alternatives=alternatives)
            now_ms = receiver.stopwatch.now_ms()
            receiver.send(TokenEvent(0, "a", now_ms, 97, logprobs, finish_reason="length"))
            return BackendReport(cached_tokens=3)

    trace = complete(prepared(logprobs=True, top_logprobs=2), Sure()).to_trace()
    (entry,) = trace.response.choices[0].logprobs.content
    assert [(top.token, top.bytes) for top in entry.top_logprobs] == [
        ("a", [97]),
        ("é", [195, 169]),
    ]
    assert (trace.generation.token_ids, trace.generation.score) == ([97], -0.25)
    assert trace.response.usage.prompt_tokens_details.cached_tokens == 3


def test_a_whole_run_on_another_backend_loads_no_torch():
    script = """
import sys
from tests.tracing.scripted import TEMPLATE, ScriptedBackend, byte_assets
from workbench.tracing.run import complete, prepare

prepared = prepare([{"role": "user", "content": "a"}], byte_assets(), template=TEMPLATE)
print(complete(prepared, ScriptedBackend([["b"]])).to_trace().generation.text)
print(sorted({"torch", "transformers", "gradio"} & set(sys.modules)))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    assert printed.split() == ["b", "[]"]
