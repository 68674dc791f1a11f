"""Each architecture, from a folder, against plain transformers."""

import random

import pytest
import torch
import transformers

import workbench as wb
from tests.generation.architectures import ARCHITECTURES, MAMBA, WITH_IMAGES, WITH_VIDEO, text_model
from tests.generation.oracle import Oracle, assert_same, greedy
from tests.pictures import circle, film, part
from tests.support import assistant, only, text, user

pytestmark = pytest.mark.model

NEEDS_CUDA = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]
DEVICES = ["cpu", pytest.param("cuda", marks=NEEDS_CUDA)]
SYSTEM = {"role": "system", "content": [text("You name harbours, and nothing else.")]}
PICTURES = [circle("red"), circle("blue"), circle("red").resize((64, 120))]
FRAMES = [circle(colour) for colour in ("red", "green", "blue", "black", "red", "yellow")]


def said(words):
    return user([text(words)])


def image(picture):
    return {"type": "image", "image": picture}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_is_traced_and_profiled_as_transformers_runs_it(name, device, folder_of):
    oracle = Oracle.load(folder_of(name), device)
    reusing = wb.Pipeline(folder_of(name), device)
    plain = wb.Pipeline(folder_of(name), device, reuse_cache=False)
    hello = [SYSTEM, user("Hello")]
    next_turn = [*hello, assistant("Brest."), user("Another?")]
    chats = [hello, hello, next_turn, [SYSTEM, user("Go on")], [SYSTEM, user("Which one is it?")]]
    if name not in WITH_IMAGES:
        chats = [[{**SYSTEM, "content": SYSTEM["content"][0]["text"]}, *chat[1:]] for chat in chats]

    reused = [oracle.check(reusing, chat).cached_tokens for chat in chats]
    assert [oracle.check(plain, chat).cached_tokens for chat in chats[:3]] == [0, 0, 0]
    assert reused[0] == 0
    assert min(reused[1], reused[2], reused[4]) > 40  # More than the system prompt.

    request = {"messages": hello, "temperature": 0, "max_tokens": 4, "ignore_eos": True}
    profile = wb.profile(request, reusing, runs=1, warmup=0)
    assert profile.metrics.generated_tokens.mean == 4
    assert profile.waterfall_ms["prefill"].mean > 0
    assert profile.floor.bytes_per_token > profile.resources["kv_cache_bytes"] > 0


def random_chats(seed, with_images):
    """Chats that repeat, go on from, and branch off the earlier ones."""
    rng = random.Random(seed)
    chats = [[]]
    for _ in range(10):
        earlier = rng.choice(chats)
        if earlier and rng.random() < 0.2:
            chats.append(earlier)
            continue
        kept = earlier[: rng.randrange(len(earlier) + 1)]
        words = "".join(rng.choices(["sea ", "salt ", "ship "], k=rng.randint(1, 8)))
        parts = [text(words)]
        for _ in range(rng.choice([0, 1, 1, 2]) if with_images else 0):
            parts.insert(rng.randint(0, len(parts)), image(rng.choice(PICTURES)))
        chats.append([*kept, user(parts if with_images else words)])
    return chats[1:]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_any_sequence_of_requests_gives_the_same_tokens_with_reuse(name, folder_of):
    oracle = Oracle.load(folder_of(name))
    pipeline = wb.Pipeline(folder_of(name))
    chats = random_chats(ARCHITECTURES.index(name), name in WITH_IMAGES)
    assert sum(oracle.check(pipeline, chat).cached_tokens for chat in chats) > 0


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_prompt_that_goes_on_from_an_answer_reuses_all_of_it(name, folder_of):
    pipeline = wb.Pipeline(folder_of(name))
    letters = {str(pipeline.tokenizer.convert_tokens_to_ids(letter)): 100 for letter in "abcdefgh"}
    first = greedy(pipeline, [user("Hello")], logit_bias=letters).generation
    chat = [user("Hello"), assistant(first.text), user("And?")]
    second = Oracle.load(folder_of(name)).check(pipeline, chat)
    assert second.cached_tokens == first.prompt_tokens + len(first.token_ids) - 1


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", WITH_IMAGES)
def test_text_is_the_same_after_an_image_and_an_image_is_reused(name, device, folder_of):
    oracle = Oracle.load(folder_of(name), device)
    pipeline = wb.Pipeline(folder_of(name), device)
    look = [user([image(PICTURES[0]), text("What is this round thing?")])]
    more = [*look, assistant([text("A sun.")]), user([image(PICTURES[2]), text("And this?")])]
    _, seen, hello, again, second_image = (
        oracle.check(pipeline, chat)
        for chat in ([said("Hello")], look, [said("Hello")], look, more)
    )
    assert hello.cached_tokens > 0
    assert again.cached_tokens >= seen.prompt_tokens - 16
    assert second_image.cached_tokens >= seen.prompt_tokens - 16
    assert seen.waterfall_ms["vision encoder"] > 0
    assert "vision encoder" not in again.waterfall_ms


@pytest.mark.parametrize("name", WITH_IMAGES)
def test_embeddings_give_the_answer_of_their_images(name, folder_of):
    maker, taker = (
        wb.Pipeline(folder_of(name), media=wb.MediaPolicy(embeddings=True)) for _ in range(2)
    )
    pictures = PICTURES[1:]
    embedded = [user([*map(maker.embed_image, pictures), text("Alike?")])]
    answer = Oracle.load(folder_of(name)).answer([user([*map(image, pictures), text("Alike?")])])
    assert_same(greedy(maker, embedded), answer)
    assert_same(greedy(taker, embedded), answer)  # It has never run its encoder.


def test_embeddings_without_the_deeper_features_are_refused(folder_of):
    pipeline = wb.Pipeline(folder_of("qwen3_vl"), media=wb.MediaPolicy(embeddings=True))
    tensors = {"image_embeds": torch.ones(4, 64), "image_grid_thw": torch.tensor([1, 4, 4])}
    trace = wb.trace([user([{"type": "image_embeds", "image_embeds": tensors}])], pipeline)
    assert "the model takes rows of 192 numbers" in trace.failure.message


def test_gemma_s_tiles_are_counted_by_its_soft_tokens(folder_of):
    trace = greedy(folder_of("gemma3"), [user([image(PICTURES[0]), image(PICTURES[1])])])
    assert [(item.fed_tiles, item.fed_size) for item in trace.media] == [(1, (32, 32))] * 2


@pytest.mark.parametrize("options", [{}, {"num_frames": 4, "fps": None, "do_sample_frames": True}])
@pytest.mark.parametrize("name", WITH_VIDEO)
def test_a_video_goes_through_the_video_processor(name, options, folder_of, tmp_path):
    path = tmp_path / "film.mp4"
    path.write_bytes(film(FRAMES))
    frames, metadata = transformers.video_utils.load_video(str(path), backend="pyav")
    answer = Oracle.load(folder_of(name)).answer(
        [user([{"type": "video", "video": frames}, text("What happens?")])],
        processor_kwargs={"video_metadata": [metadata], **options},
    )
    pipeline = wb.Pipeline(folder_of(name))
    chat = [user([part(path.read_bytes(), "video_url"), text("What happens?")])]
    first, second = (greedy(pipeline, chat, mm_processor_kwargs=options) for _ in range(2))
    assert_same(first, answer)
    assert_same(second, answer)
    assert second.generation.cached_tokens > first.media[0].tokens > 0
    assert [finding.code for finding in first.findings if finding.stage == "media"] == []


def test_a_video_that_is_cut_short_says_so(folder_of):
    pipeline = wb.Pipeline(folder_of("qwen2_5_vl"), media=wb.MediaPolicy(video_frames=2))
    trace = greedy(pipeline, [user([part(film(FRAMES), "video_url")])])
    assert "2 video_frames, though the model's video processor takes 6" in (
        only(trace, "media-converted").message
    )


def test_a_video_given_as_frames_beside_an_image(folder_of):
    chat = [user([{"type": "video", "video": FRAMES[:4]}, image(PICTURES[1]), text("Same?")])]
    answer = Oracle.load(folder_of("qwen3_vl")).answer(
        chat, processor_kwargs={"do_sample_frames": False}
    )
    assert_same(greedy(folder_of("qwen3_vl"), chat), answer)


def test_long_rope_never_mixes_its_two_sets_of_frequencies():
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [9.0] * 8}
    model, tokenizer = text_model("phi3", rope_parameters=rope, original_max_position_embeddings=48)
    oracle = Oracle(model.eval(), tokenizer)
    pipeline = wb.Pipeline(model, tokenizer=tokenizer)
    short, long = [user("Hello")], [user("Hello, and welcome to the harbour of Brest")]
    reused = [oracle.check(pipeline, chat).cached_tokens for chat in (short, short, long, short)]
    assert reused == [0, 22, 0, 0]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("kind", "continues"), [("jamba", False), ("bamba", True)])
def test_a_state_is_reused_only_as_far_as_the_model_goes_on_from_it(kind, continues, dtype):
    """transformers' Mamba-1 layers drop their state if they are given several tokens."""
    attention = {"attn_layer_period": 2, "attn_layer_offset": 1, "attn_layer_indices": [1]}
    model, tokenizer = text_model(kind, num_experts=1, **attention, **MAMBA)
    pipeline = wb.Pipeline(model.to(dtype).eval(), tokenizer=tokenizer)
    hello = [user("Hello, and welcome")]
    chats = [hello, hello, [*hello, user("And?")]]
    if dtype == torch.float32:
        generations = [Oracle(model, tokenizer).check(pipeline, chat) for chat in chats]
    else:
        generations = [greedy(pipeline, chat).generation for chat in chats]
    assert [generation.cached_tokens > 0 for generation in generations] == [False, True, continues]


def test_a_model_that_keeps_its_state_on_its_modules_reuses_nothing():
    model, tokenizer = text_model("recurrent_gemma", num_hidden_layers=3, lru_width=64)
    oracle = Oracle(model.eval(), tokenizer)
    pipeline = wb.Pipeline(model, tokenizer=tokenizer)
    assert [oracle.check(pipeline, [user("Hello")]).cached_tokens for _ in "12"] == [0, 0]
