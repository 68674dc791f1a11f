"""`trace`, `Pipeline` and `MediaPolicy` as released, with each of their arguments."""

import dataclasses
import json
import shutil
import threading

import pytest

import workbench as wb
from tests.released import samples, surface
from tests.released.samples import (
    ANSWER,
    QUESTION,
    REQUEST,
    SHOUTING,
    TEMPLATE,
    image_part,
    picture,
    request_with,
)
from tests.support import calls_of

pytestmark = pytest.mark.model

SIX = {"const": "Six."}
LOWERING_TOKENIZER = """
from tokenizers.normalizers import Lowercase
from transformers import PreTrainedTokenizerFast


class Lowering(PreTrainedTokenizerFast):
    def __init__(self, *arguments, **options):
        super().__init__(*arguments, **options)
        self.backend_tokenizer.normalizer = Lowercase()
"""


def test_a_trace_has_every_stage(model, tmp_path):
    deltas = []
    trace = wb.trace(request=REQUEST, model=model, on_delta=deltas.append)
    assert trace.request.messages == QUESTION
    assert trace.prompt.text.endswith(samples.QUESTION_PROMPT)
    assert trace.generation.text == ANSWER
    assert trace.generation.prompt_tokens == len(trace.tokens)
    assert trace.generation.metrics.generated_tokens.mean == 8
    assert trace.parse.format == "hermes"
    assert trace.response.choices[0].finish_reason == "tool_calls"
    assert calls_of(trace.response.choices[0].message) == [("tide", {"port": "Brest"})]
    assert trace.failure is None
    assert "".join(delta.content or "" for delta in deltas) == "One moment."
    trace.save(path=tmp_path / "trace.json")
    assert wb.Trace.load(path=tmp_path / "trace.json") == trace
    assert wb.Trace.from_saved(data=trace.to_dict(), name="mine") == trace


def test_a_trace_takes_overrides(model):
    trace = wb.trace({**REQUEST, "model": model, "n": 2}, template=SHOUTING, format="think")
    assert "TIDE?" in trace.prompt.text
    assert [choice.parse.format for choice in trace.choices] == ["think", "think"]


def test_a_trace_can_stop_early(model):
    prepared = wb.trace(REQUEST, model, generate=False)
    assert prepared.tokens.text == prepared.prompt.text
    assert prepared.generation is None
    cancel = threading.Event()
    stopped = wb.trace(REQUEST, model, cancel=cancel, on_delta=lambda _: cancel.set())
    assert stopped.generation.finish_reason == "abort"


def test_a_llama_stack_request_is_shown_in_both_forms(model):
    trace = wb.trace(samples.LLAMA_STACK_REQUEST, model, generate=False)
    assert trace.conversion.original == samples.LLAMA_STACK_REQUEST
    assert trace.conversion.converted["max_tokens"] == trace.request.max_tokens == 16


def test_what_a_traced_request_says_of_itself(model):
    named = {"type": "function", "function": {"name": "tide"}}
    body = {**REQUEST, "tool_choice": named, "stop": ".", "logprobs": True, "top_logprobs": 2}
    request = wb.trace(body, model, generate=False).request
    assert request.named_tool == "tide"
    assert request.stop_strings == ["."]
    assert request.wanted_logprobs == 2
    assert request.wants_generation_prompt
    assert list(request.tool_schemas) == ["tide"]
    assert request.model_dump() == body
    assert wb.render(request, TEMPLATE).text == wb.render(body, TEMPLATE).text


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"max_tokens": 2}, "<think>Hm."),
        ({"max_completion_tokens": 2}, "<think>Hm."),
        ({"stop": ["moment"]}, "<think>Hm.</think>One "),
        ({"temperature": 1, "top_k": 1, "top_p": 0.5, "min_p": 0.1, "seed": 1}, ANSWER),
        ({"repetition_penalty": 1.01, "frequency_penalty": 0.1, "presence_penalty": 0.1}, ANSWER),
        ({"logit_bias": {"0": 100}, "max_tokens": 2}, "!!"),
    ],
)
def test_sampling_settings(model, settings, expected):
    assert wb.trace({"messages": QUESTION, **settings}, model).generation.text == expected


@pytest.mark.parametrize(
    "constraint",
    [
        {"structured_outputs": {"choice": ['"Six."']}},
        {"structured_outputs": {"regex": r'"Six\."'}},
        {"structured_outputs": {"json": SIX}},
        {"guided_json": SIX},
        {"guided_grammar": r'root ::= "\"Six.\""'},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "six", "schema": SIX}}},
    ],
)
def test_constrained_output(model, constraint):
    trace = wb.trace({"messages": QUESTION, "max_tokens": 16, **constraint}, model)
    assert trace.parse.message.content.strip() == '"Six."'
    assert any(token.overruled for token in trace.generation.tokens)


def test_a_pipeline_from_a_folder(model):
    pipeline = wb.Pipeline(
        model=model,
        device="cpu",
        dtype="bfloat16",
        template=SHOUTING,
        attention="eager",
        trust_remote_code=True,
        lazy=True,
    )
    assert pipeline.name == model
    assert pipeline.template.source == SHOUTING
    assert pipeline.get_tokenizer() is pipeline.tokenizer
    assert pipeline.tokenizer.apply_chat_template(QUESTION, tokenize=False).startswith("<|user|>")
    assert str(pipeline.model.dtype) == "torch.bfloat16"
    assert pipeline.model.config._attn_implementation == "eager"
    pipeline.set_chat_template(template=TEMPLATE)
    assert "Tide?" in wb.trace(REQUEST, pipeline).prompt.text


def test_a_pipeline_from_objects_generates_and_streams(model):
    loaded = wb.Pipeline(model)
    pipeline = wb.Pipeline(loaded.model, tokenizer=loaded.tokenizer, reuse_cache=False)
    pieces = []
    result = pipeline.generate(prompt="Tide?", streamer=pieces.append)
    assert result.texts == [ANSWER]
    assert str(result) == "".join(pieces) == ANSWER
    assert result.scores[0] <= 0
    assert result.perf_metrics.ttft_ms.mean > 0
    assert pipeline.generate(QUESTION).cached_tokens == 0
    assert pipeline.generate("Tide?", streamer=lambda _: True).texts == ["<think>"]


def test_a_pipelines_settings(model):
    pipeline = wb.Pipeline(model)
    config = pipeline.get_generation_config()
    config.max_new_tokens = 2
    assert pipeline.generate("Tide?").texts == [ANSWER]
    pipeline.set_generation_config(config=config)
    assert pipeline.generate("Tide?").texts == ["<think>Hm."]
    assert pipeline.generate("Tide?", max_new_tokens=1).texts == ["<think>"]
    beams = {"num_beams": 2, "num_return_sequences": 2, "max_new_tokens": 2}
    assert len(pipeline.generate("Tide?", generation_config=beams).scores) == 2


def test_a_chat_keeps_its_history_and_its_cache(model):
    pipeline = wb.Pipeline(model)
    alone = pipeline.generate("Tide?").generations[0].prompt_tokens
    pipeline.start_chat(system_message="Be brief.")
    first = pipeline.generate("Tide?").generations[0].prompt_tokens
    assert first > alone
    assert pipeline.generate("Wind?").cached_tokens >= first
    pipeline.finish_chat()
    assert pipeline.generate("Tide?").generations[0].prompt_tokens == alone


def test_a_logits_processor_must_match_the_pattern(model):
    processor = {"qualname": "transformers.TemperatureLogitsWarper", "args": [0.5]}
    request = {**REQUEST, "logits_processors": [processor]}
    allowing = wb.Pipeline(model, logits_processor_pattern=r"transformers\..*")
    assert wb.trace(request, allowing).generation.text == ANSWER
    assert wb.trace(request, model).failure.code == "invalid-request"


def test_images_in_a_pipeline(vision_model):
    import transformers

    pipeline = wb.Pipeline(
        wb.Pipeline(vision_model).model,
        processor=transformers.AutoProcessor.from_pretrained(vision_model),
        media=wb.MediaPolicy(embeddings=True),
    )
    tagged = pipeline.generate("<ov_genai_image_0>Colour?", images=[picture()], max_new_tokens=2)
    in_front = pipeline.generate("Colour?", image=picture(), max_new_tokens=2)
    part = pipeline.embed_image(image=picture(), do_resize=True)
    embedded = wb.trace(request_with(part), pipeline)
    assert part["type"] == "image_embeds"
    assert tagged.generations[0].token_ids == embedded.generation.token_ids
    assert in_front.generations[0].token_ids == embedded.generation.token_ids


def test_each_way_to_send_an_image_gives_the_same_answer(vision_model):
    pipeline = wb.Pipeline(vision_model)
    parts = [
        {"type": "image_pil", "image_pil": picture(), "uuid": "red"},
        {"type": "image", "image": picture()},
        {"type": "image_url", "image_url": None, "uuid": "red"},
    ]
    scores = [wb.trace(request_with(part), pipeline).generation.score for part in parts]
    assert scores == pytest.approx([scores[0]] * 3, abs=1e-4)


def test_each_way_to_send_a_sound():
    from tests.generation.tiny import tiny_audio_pipeline

    pipeline = tiny_audio_pipeline()
    data = samples.wav_base64()
    for part in (
        {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}},
        {"type": "audio_url", "audio_url": {"url": f"data:audio/wav;base64,{data}"}},
        {"type": "audio", "audio": f"data:audio/wav;base64,{data}"},
    ):
        (item,) = wb.trace(request_with(part), pipeline, generate=False).media
        assert item.modality == "audio"
        assert item.tokens > 0
        assert item.waveform


def test_a_models_own_code_runs_only_when_it_is_trusted(model, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)
    folder = shutil.copytree(model, tmp_path / "own_code")
    (folder / "lowering.py").write_text(LOWERING_TOKENIZER)
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    config["tokenizer_class"] = "Lowering"
    config["auto_map"] = {"AutoTokenizer": [None, "lowering.Lowering"]}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    lowered = wb.tokenize("tide", model).ids
    assert wb.tokenize("TIDE", folder, trust_remote_code=True).ids == lowered
    trusting = wb.Pipeline(folder, trust_remote_code=True)
    assert trusting.tokenizer.encode("TIDE") == lowered
    with pytest.raises(wb.WorkbenchError):
        wb.tokenize("TIDE", folder)


def test_a_media_policy(vision_model, tmp_path):
    (tmp_path / "red.png").write_bytes(samples.png_bytes())
    request = request_with(image_part("red.png"))
    policy = wb.MediaPolicy(
        trusted=False,
        folder=tmp_path,
        domains=["127.0.0.1"],
        per_request={"image": 1},
        video_frames=2,
    )
    assert policy.limit(modality="image") == 1
    assert policy.limit("audio") == 32
    media = wb.trace(request, vision_model, media=policy).media
    assert len(media) == 1
    assert list(media) == media.items
    assert media[0].size == (12, 8)
    assert media[0].tokens == 4
    closed = wb.MediaPolicy(trusted=False)
    assert wb.trace(request, vision_model, media=closed).failure.code == "media-error"
    two = request_with(image_part(), image_part())
    assert wb.trace(two, vision_model, media=policy).failure.code == "media-error"


@pytest.mark.parametrize(
    ("kind", "file"), [(wb.Trace, "trace-v1.json"), (wb.Profile, "profile-v1.json")]
)
def test_a_stored_record_can_be_built_from_its_fields(kind, file):
    record = kind.load(samples.CASES / file)
    names = [name for name, _, _ in surface.RELEASED["signatures"][kind.__name__]]
    assert kind(**{name: getattr(record, name) for name in names}) == record
    assert dataclasses.replace(record, model="other").model == "other"
