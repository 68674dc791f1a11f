import io
import json
import re
import threading

import pytest

import workbench as wb
from tests.parsing.invented import invent
from tests.parsing.test_find_format import JSON, template
from tests.support import ROOT, calls_of, codes, only, tool, user
from workbench import examples
from workbench.parsing.formats.compiler import literals
from workbench.parsing.formats.load import shipped

ASK = [user("Count from one to ten.")]


def tiny(*args, **options):
    from tests.generation.tiny import tiny_pipeline

    return tiny_pipeline(*args, **options)


@pytest.mark.model
def test_granite_makes_both_calls_exactly_as_plain_transformers_does(granite, tmp_path):
    request, deltas = json.loads((ROOT / "data/weather.json").read_text()), []
    assert request == examples.WEATHER
    trace = wb.trace(request, granite, on_delta=deltas.append)
    inputs = granite.tokenizer.apply_chat_template(
        request["messages"], request["tools"], add_generation_prompt=True, return_tensors="pt"
    )
    assert trace.tokens.ids == inputs["input_ids"][0].tolist()
    assert (
        trace.tokens.ids + trace.generation.token_ids
        == granite.model.generate(**inputs, max_new_tokens=128, do_sample=False)[0].tolist()
    )
    choice = trace.response.choices[0]
    assert (calls_of(choice.message), choice.finish_reason) == (
        [("get_weather", {"city": "Tokyo"}), ("get_weather", {"city": "Paris"})],
        "tool_calls",
    )
    assert (deltas, trace.findings) == (trace.parse.deltas, [])
    trace.save(tmp_path / "trace.json")
    assert wb.Trace.load(tmp_path / "trace.json") == trace


@pytest.mark.model
def test_stop_strings_seeds_and_cancelling(smol):
    whole = smol.generate(ASK, max_new_tokens=12).generations[0]
    stop, pieces = whole.text[7:12], []
    stopped = smol.generate(ASK, max_new_tokens=12, stop=stop, streamer=pieces.append).generations[
        0
    ]
    assert (whole.finish_reason, stopped.finish_reason) == ("length", "stop")
    assert stopped.text == "".join(pieces) == whole.text.partition(stop)[0]
    sampled = [
        smol.generate(ASK, max_new_tokens=6, temperature=2, seed=seed).texts for seed in (1, 1, 2)
    ]
    assert sampled[0] == sampled[1] != sampled[2]
    cancel = threading.Event()
    cut = wb.trace(ASK, smol, cancel=cancel, on_delta=lambda _: cancel.set()).generation
    assert (cut.finish_reason, cut.token_ids) == ("abort", whole.token_ids[:1])


@pytest.mark.model
def test_cache_reuse_changes_nothing_but_the_time(smol):
    smol.start_chat("Be brief.")
    first, second = (
        smol.generate(text, max_new_tokens=8) for text in ("My name is Ada.", "What is my name?")
    )
    history = smol._history[:-1]
    smol.finish_chat()
    fresh, again, salted = (
        smol.generate(history, max_new_tokens=8, cache_salt=salt) for salt in (None, None, "other")
    )
    assert second.cached_tokens >= first.generations[0].prompt_tokens and "Ada" in str(second)
    assert (fresh.cached_tokens, again.cached_tokens, salted.cached_tokens) == (
        0,
        fresh.generations[0].prompt_tokens - 1,
        0,
    )
    assert second.texts == fresh.texts == again.texts


@pytest.mark.model
def test_a_prompt_longer_than_the_sliding_window_is_reused():
    pipeline = tiny(kind="Mistral", sliding_window=8)
    first, second = (pipeline.generate("a long enough prompt", max_new_tokens=4) for _ in range(2))
    assert (second.cached_tokens, second.generations[0].token_ids) == (
        first.generations[0].prompt_tokens - 1,
        first.generations[0].token_ids,
    )


@pytest.mark.model
def test_configs_sequences_and_scores():
    pipeline = tiny()
    config = pipeline.get_generation_config()
    config.max_new_tokens = 3
    assert pipeline.get_generation_config().max_new_tokens is None
    pipeline.set_generation_config(config)
    lengths = [
        len(pipeline.generate("a", **options).generations[0].token_ids)
        for options in ({}, {"generation_config": {"max_new_tokens": 2}}, {"max_new_tokens": 4})
    ]
    assert lengths == [3, 2, 4]
    beams, samples = (
        pipeline.generate("a", num_beams=3, num_return_sequences=2),
        pipeline.generate("a", n=3, seed=0),
    )
    assert beams.scores[0] > beams.scores[1] and str(beams).startswith(f"{beams.scores[0]:.6f}: ")
    assert len(set(samples.scores)) == 3 and len(samples.perf_metrics.tpot_ms.samples) == 6
    pipeline.set_chat_template("{{ messages[0].content }}")
    assert pipeline.generate("abc").generations[0].prompt_tokens == len(
        pipeline.get_tokenizer().encode("abc")
    )
    with pytest.raises(wb.WorkbenchError, match="Did you mean 'temperature'"):
        pipeline.generate("a", temprature=1)


@pytest.mark.model
def test_bias_penalties_and_named_processors():
    pipeline, biased = tiny(), {"max_tokens": 5, "logit_bias": {"70": 3}}

    def ids(**options):
        return pipeline.generate("a", **options).generations[0].token_ids

    assert ids(**biased) == [70] * 5
    assert ids(**biased, frequency_penalty=2).count(70) == 2
    forced = {
        "max_tokens": 2,
        "logits_processors": [{"qualname": f"{__name__}.Forces", "args": [71]}],
    }
    with pytest.raises(wb.WorkbenchError, match="no pattern"):
        ids(**forced)
    pipeline = wb.Pipeline(
        pipeline.model, tokenizer=pipeline.tokenizer, logits_processor_pattern=r"tests\."
    )
    assert ids(**forced) == [71, 71]
    with pytest.raises(wb.WorkbenchError, match="does not match"):
        ids(logits_processors=["os.getcwd"])


class Forces:
    def __init__(self, token_id):
        self.token_id = token_id

    def __call__(self, output_ids, logits):
        logits[self.token_id] = 100
        return logits


@pytest.mark.model
def test_a_failed_stage_leaves_the_earlier_ones():
    long = wb.trace({"messages": [user("a" * 3000)], "temprature": 1}, tiny())
    assert (long.failure.code, long.generation, len(long.tokens) > 3000) == (
        "context-length",
        None,
        True,
    )
    assert codes(long) == ["context-length", "ignored-field"]
    broken = wb.trace(ASK, tiny(), template="{{ 1 + messages }}")
    assert (broken.failure.line, broken.prompt, broken.request.messages) == (1, None, ASK)


SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": [7]}},
    "required": ["a"],
    "additionalProperties": False,
}
TAG = {
    "type": "tag",
    "begin": "<r>",
    "content": {"type": "const_string", "value": "x"},
    "end": "</r>",
}


@pytest.mark.model
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "x", "schema": SCHEMA},
                }
            },
            '{"a":7}',
        ),
        ({"guided_json": json.dumps(SCHEMA)}, '{"a":7}'),
        ({"structured_outputs": {"json": SCHEMA}}, '{"a":7}'),
        ({"guided_grammar": 'root ::= "yes"'}, "yes"),
        ({"structured_outputs": {"regex": "z{3}"}}, "zzz"),
        ({"structured_outputs": {"choice": ["only"]}}, "only"),
        ({"response_format": {"type": "structural_tag", "format": TAG}}, "<r>x</r>"),
        ({"response_format": {"type": "json_object"}, "logit_bias": {"92": 50}}, "{}"),
    ],
)
def test_constraints(fields, expected):
    trace = wb.trace({"messages": ASK, "max_tokens": 80, **fields}, tiny())
    assert ("".join(trace.generation.text.split()), trace.generation.finish_reason) == (
        expected,
        "stop",
    )
    assert any(token.overruled for token in trace.generation.tokens)


@pytest.mark.model
def test_a_legacy_structural_tag_constrains_what_follows_its_trigger():
    pipeline = tiny(["<f>"])
    structure = {
        "type": "structural_tag",
        "triggers": ["<f>"],
        "structures": [{"begin": "<f>", "schema": SCHEMA, "end": "</f>"}],
    }
    text = pipeline.generate(
        "a", max_tokens=60, response_format=structure, logit_bias={"257": 50}
    ).texts[0]
    assert "".join(text.split()).startswith('<f>{"a":7}</f>')


@pytest.mark.model
@pytest.mark.parametrize("name", [name for name, spec in shipped().items() if spec.writing])
def test_a_named_tool_is_called_in_each_formats_own_way(name):
    pipeline = tiny([text for text in shipped()[name].markers.values() if text[-1] in ">]"])
    tools = [tool("other"), {"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
    request = {
        "messages": ASK,
        "tools": tools,
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "max_tokens": 300,
    }
    assert calls_of(wb.trace(request, pipeline, format=name).parse.message) == [("f", {"a": 7})]


@pytest.mark.model
def test_the_constraint_starts_when_reasoning_ends():
    pipeline = tiny(["<think>", "</think>"])
    request = {
        "messages": ASK,
        "structured_outputs": {"choice": ["yes"]},
        "logit_bias": {"70": 3, "258": 2},
        "frequency_penalty": 0.5,
    }
    trace = wb.trace(request, pipeline, template="{{ messages[0].content }}<think>")
    reasoning = trace.parse.message.reasoning
    assert (set(reasoning), trace.parse.message.content) == ({"g"}, "yes")
    assert trace.response.usage.completion_tokens_details.reasoning_tokens == len(reasoning)
    assert (
        "cannot be compiled"
        in only(
            wb.trace({"messages": ASK, "guided_grammar": "root ::= ("}, pipeline), "invalid-request"
        ).message
    )


@pytest.mark.model
def test_transformers_streamers_and_a_files_write_method(smol):
    from transformers import TextIteratorStreamer

    theirs, file = TextIteratorStreamer(smol.tokenizer, skip_prompt=True), io.StringIO()
    first, second = (
        smol.generate(ASK, max_new_tokens=5, streamer=each) for each in (theirs, file.write)
    )
    assert "".join(theirs) == file.getvalue() == str(first) == str(second)
    assert len(second.generations[0].token_ids) == 5


def forced_call(source, markers=()):
    port = {"enum": ["Brest"]}
    schema = {**SCHEMA, "properties": {"a": {"enum": [7]}, "port": port}, "required": ["a", "port"]}
    request = {
        "messages": ASK,
        "tools": [{"type": "function", "function": {"name": "f", "parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "max_tokens": 500,
    }
    trace = wb.trace(request, tiny(markers), template=source)
    assert calls_of(trace.parse.message) == [("f", {"a": 7, "port": "Brest"})], trace.parse.text
    assert trace.parse.findings == []
    return trace


@pytest.mark.model
@pytest.mark.parametrize("seed", [seed for seed in range(32) if not invent(seed).has_reasoning])
def test_a_call_is_forced_in_an_inferred_format(seed):
    source = invent(seed).source.replace("{{ tools | tojson }}", "{{ tools[0].function.name }}")
    markers = wb.find_format(source).diagram.markers.values()
    trace = forced_call(source, [text for text in markers if re.fullmatch(literals.TAG, text)])
    assert trace.parse.format == "inferred"


@pytest.mark.model
def test_a_call_is_forced_as_the_template_writes_it_where_one_format_reads_several_ways():
    call = "[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }}[ARGS]" + JSON
    trace = forced_call(template(call).replace("| tojson if", "| length if"))
    assert trace.parse.format == "mistral"
    assert re.match(r"\[TOOL_CALLS\]f\[CALL_ID\]\w{9}\[ARGS\]\{", trace.parse.text)
