"""/v1/completions at our endpoint."""

import pytest

from tests.server.agents import openai_client, written_call
from tests.server.recording import CLIENT, all_traces
from tests.support import SMOL, problems
from workbench.generation.backend import Alternative, TokenLogprobs

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:deprecated")]


def both_ways(url, **request):
    """The completion, whose texts and usage a stream must add up to."""
    from openai.types import Completion

    sent = CLIENT.post(f"{url}/v1/completions", json={"model": SMOL, **request})
    whole = Completion.model_validate(sent.json())
    options = {"stream": True, "stream_options": {"include_usage": True}}
    chunks = list(openai_client(url).completions.create(model=SMOL, **request, **options))
    parts = [choice for chunk in chunks for choice in chunk.choices]
    for choice in whole.choices:
        own = [part for part in parts if part.index == choice.index]
        assert "".join(part.text for part in own) == choice.text
        assert own[-1].finish_reason == choice.finish_reason
    assert chunks[-1].usage == whole.usage
    assert len({chunk.id for chunk in chunks}) == 1
    return whole


def test_neither_a_template_nor_a_parser_touches_the_text(scripted):
    prompt = "<|im_start|>user\nWeather?<|im_end|>\n"
    written = ["<think>Hm.</think>", *written_call()]
    with scripted() as (url, services, model):
        model.plays([*written, " STOP", "more"])
        completion = both_ways(url, prompt=prompt, stop=" STOP")
    assert model.prompts == [prompt] * 2
    assert model.script.asked[1].request.max_tokens == 16
    (choice,) = completion.choices
    assert (choice.text, choice.finish_reason) == ("".join(written), "stop")
    trace = all_traces(services)[0]
    assert (trace.route, trace.prompt.spans[0].path) == ("POST /v1/completions", "prompt")
    assert completion.usage.prompt_tokens == len(trace.tokens)


def test_each_of_several_prompts_has_its_choices_and_its_entry(scripted):
    with scripted() as (url, services, model):
        model.plays(["+a"], ["+b"], ending="length")
        ids = services.assets(SMOL).vocabulary.encode("two words")[0]
        completion = both_ways(url, prompt=["one", ids], n=2, echo=True)
    assert [(choice.index, choice.text) for choice in completion.choices] == list(
        enumerate(["one+a", "one+b", "two words+a", "two words+b"])
    )
    assert (completion.usage.prompt_tokens, completion.usage.completion_tokens) == (3, 4)
    traces = all_traces(services)
    assert [trace.prompt.text for trace in traces] == ["one", "two words"] * 2
    assert [problems(trace) for trace in traces] == [[]] * 4


def test_logprobs_come_in_columns(scripted):
    with scripted() as (url, services, model):
        (token_id,), _ = services.assets(SMOL).vocabulary.encode(" two")
        likelier = Alternative(None, " one", -0.1)
        model.token_fields = {"token_id": token_id, "logprobs": TokenLogprobs(-3, None, [likelier])}
        model.plays([" two", " two"])
        (choice,) = both_ways(url, prompt="Count:", logprobs=1).choices
    assert choice.logprobs.model_dump() == {
        "tokens": [" two", " two"],
        "token_logprobs": [-3, -3],
        "top_logprobs": [{" one": -0.1, " two": -3}] * 2,
        "text_offset": [0, 4],
    }


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"prompt": None}, "prompt"),
        ({"prompt": []}, "prompt"),
        ({"prompt": ""}, "prompt"),
        ({"prompt": ["a", {}]}, "prompt[1]"),
        ({"prompt": ["a"] * 200}, "prompt"),
        ({"suffix": "z"}, "suffix"),
        ({"echo": True, "logprobs": 0}, "echo"),
        ({"logprobs": 99}, "logprobs"),
    ],
)
def test_a_refusal_names_its_field(scripted, fields, param):
    with scripted() as (url, _, model):
        response = CLIENT.post(f"{url}/v1/completions", json={"prompt": "a", **fields})
    assert (response.status_code, response.json()["error"]["param"]) == (400, param)
    assert model.prompts == []
