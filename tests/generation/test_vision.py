import pytest

import workbench as wb
from tests.pictures import WHOLE, circle, film, part, tone
from tests.support import VLM, codes, only, problems, text, user
from workbench.generation.image_tags import content_for

QUESTION = text("What colour is the circle?")


def ask(pipeline, *parts, generate=True, **more):
    return wb.trace(
        {"messages": [user(list(parts))], "max_tokens": 6, "mm_processor_kwargs": WHOLE, **more},
        pipeline,
        generate=generate,
    )


@pytest.mark.model
def test_a_red_circle_by_pixels_and_by_embeddings(vlm, tmp_path):
    from transformers import AutoProcessor

    trace = ask(vlm, {"type": "image_pil", "image_pil": circle("red")}, QUESTION)
    messages = [user([{"type": "image", "image": circle("red")}, QUESTION])]
    own = AutoProcessor.from_pretrained(VLM).apply_chat_template(
        messages, add_generation_prompt=True, tokenize=True, processor_kwargs=WHOLE
    )
    assert ("red" in trace.generation.text.lower(), trace.tokens.ids, problems(trace)) == (
        True,
        list(own[0]),
        [],
    )
    assert trace.tokens.items.count("messages[0].content[0]") == trace.media[0].tokens == 67
    waterfall = trace.generation.waterfall_ms
    assert (
        waterfall["vision encoder"] > 0
        and waterfall["remainder"] <= 0.03 * trace.generation.metrics.ttft_ms.mean
    )
    trace.save(tmp_path / "trace.json")
    assert wb.Trace.load(tmp_path / "trace.json") == trace
    embedded = ask(vlm, vlm.embed_image(circle("red"), **WHOLE), QUESTION, mm_processor_kwargs=None)
    assert embedded.generation.token_ids == trace.generation.token_ids
    other = ask(vlm, part(circle("blue")), QUESTION)
    assert "blue" in other.generation.text.lower() and other.generation.cached_tokens < 5


@pytest.mark.model
def test_order_tiles_and_typed_placeholders(vlm):
    trace = ask(
        vlm,
        text("old:"),
        part(circle("red")),
        text("new:"),
        part(circle("blue")),
        generate=False,
        mm_processor_kwargs=None,
    )
    assert "old:<image>new:<image>" in trace.prompt.text
    assert [item for item in dict.fromkeys(trace.tokens.items) if item and "content" in item] == [
        f"messages[0].content[{at}]" for at in range(4)
    ]
    assert [(item.fed_tiles, item.fed_size) for item in trace.media] == [(13, (512, 512))] * 2
    typed = ask(vlm, text("what is an <image> tag?"), part(circle("red")))
    assert (codes(typed, "error"), typed.failure.path) == (
        ["placeholder-mismatch"],
        "messages[0].content[0].text",
    )
    assert "takes only text and image" in ask(vlm, part(tone(0.1), "audio_url")).failure.message


@pytest.mark.model
def test_a_chat_remembers_its_images_and_reuses_their_cache(vlm):
    options = {"max_new_tokens": 6, "mm_processor_kwargs": WHOLE}
    vlm.start_chat()
    vlm.generate("<ov_genai_image_0>What shape is this?", image=circle("green"), **options)
    second = vlm.generate("What colour is it?", **options)
    third = vlm.generate("And <ov_genai_image_1>?", images=[circle("red")], **options)
    history = vlm._history[:-1]
    vlm.finish_chat()
    assert (
        "green" in str(second).lower()
        and second.cached_tokens > 67
        and third.cached_tokens > second.cached_tokens
    )
    assert vlm.generate(history, **options).texts == third.texts


@pytest.mark.model
def test_video_frames(vlm):
    trace = ask(vlm, part(film([circle("red")] * 2), "video_url"), QUESTION)
    assert ("red" in trace.generation.text.lower(), trace.media[0].fed_tiles, problems(trace)) == (
        True,
        2,
        [],
    )


@pytest.mark.model
def test_audio_goes_to_a_model_whose_processor_takes_it():
    import torch

    from tests.generation.tiny import tiny_audio_pipeline, tiny_pipeline

    pipeline = tiny_audio_pipeline()
    short, long = (
        ask(pipeline, part(tone(seconds), "audio_url"), text("?"), mm_processor_kwargs=None)
        for seconds in (1, 2)
    )
    assert (short.failure, short.media[0].tokens, long.media[0].tokens) == (None, 25, 50)
    assert short.generation.waterfall_ms["audio encoder"] > 0
    embedded = ask(pipeline, {"type": "audio_embeds", "audio_embeds": torch.ones(7, 32)}, text("?"))
    assert (embedded.media[0].tokens, len(embedded.generation.token_ids)) == (7, 6)
    assert (
        "takes only text" in only(ask(tiny_pipeline(), part(circle("red"))), "media-error").message
    )


@pytest.mark.parametrize(
    ("prompt", "tag", "order"),
    [("a", "<image>", "XYa"), ("a<ov_genai_image_1>b<ov_genai_image_0>", "<image>", "aYbX"), ("<image>a<image>", "<image>", "XaY"),
     ("<|image_2|>\na<|image_1|>\n", "<|image_{n}|>\n", "YaX")],
)  # fmt: skip
def test_image_tags(prompt, tag, order):
    assert (
        "".join(each.get("text") or each["image"] for each in content_for(prompt, "XY", tag, 0))
        == order
    )


@pytest.mark.parametrize(
    ("prompt", "message"),
    [("<image><ov_genai_image_1>", "mixes"), ("<ov_genai_image_2>", "has no image"), ("<ov_genai_image_0>", "earlier turn"), ("<image><image>", "2 '<image>' tag")],
)  # fmt: skip
def test_image_tag_errors(prompt, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        content_for(prompt, "X", "<image>", 1)
