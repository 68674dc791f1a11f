"""The bytes that a step reads, against sums that are worked out from each model's config."""

import pytest
import torch
import transformers

import workbench as wb
from tests.generation.architectures import GEMMA_4, built, text_model, with_lora
from tests.released import samples
from tests.support import codes, user

pytestmark = pytest.mark.model

REQUEST = {"messages": [user("Tide?")], "max_tokens": 3, "ignore_eos": True, "temperature": 0}
FLOAT = 4
WIDTH = 64
HEAD = 320 * WIDTH
ROW = WIDTH  # One token's embedding.
NORM = WIDTH
ATTENTION = WIDTH * (64 + 32 + 32 + 64)  # Queries, keys, values and the output.
HEAD_NORMS = 2 * 16
MLP = 3 * WIDTH * 96
ROUTER = 4 * WIDTH
EXPERT = 3 * WIDTH * 32


def with_ends(layers):
    return ROW + layers + NORM + HEAD


LLAMA = with_ends(2 * (ATTENTION + MLP + 2 * NORM))
QWEN3 = LLAMA + 2 * HEAD_NORMS
QWEN3_MOE = with_ends(2 * (ATTENTION + HEAD_NORMS + ROUTER + 2 * EXPERT + 2 * NORM))

_BIASES_AND_SINKS = (64 + 32 + 32 + 64) + 4
_BIASED_EXPERT = MLP + 2 * 96 + WIDTH
GPT_OSS = with_ends(
    2 * (ATTENTION + _BIASES_AND_SINKS + ROUTER + 4 + 2 * _BIASED_EXPERT + 2 * NORM)
)

_QUERIES = WIDTH * 16 + 16 + 16 * 4 * 32  # Down, its norm, and up.
_KEYS_AND_VALUES = WIDTH * (16 + 16) + 16 + 16 * 4 * 32
_LATENT = _QUERIES + _KEYS_AND_VALUES + 4 * 16 * WIDTH
# One dense layer, and one with a router, its bias, two chosen experts and a shared one.
DEEPSEEK = with_ends(2 * (_LATENT + 2 * NORM) + MLP + ROUTER + 4 + 3 * EXPERT)

# One row of the per-layer table, and the projection that is added to it, with its norm.
_PER_LAYER_INPUTS = 4 * 8 + WIDTH * 4 * 8 + 8
_PER_LAYER_GATE = 2 * WIDTH * 8 + NORM
# The last two of four layers reuse the keys and values of the first two.
_SHARING_ATTENTION = 4 * (ATTENTION + HEAD_NORMS) - 2 * (2 * WIDTH * 32 + 16)
_GEMMA_4_ROUTER = ROUTER + WIDTH + 2  # Its own scale, and those of the two chosen experts.
_GEMMA_4_LAYER = MLP + _GEMMA_4_ROUTER + 2 * EXPERT + 7 * NORM + _PER_LAYER_GATE + 1
GEMMA4 = with_ends(_PER_LAYER_INPUTS + _SHARING_ATTENTION + 4 * _GEMMA_4_LAYER)

_LAUREL = 2 * WIDTH * 8 + NORM
_ALTUP = WIDTH + 4 * 4 + 4 * 16 + 4 * WIDTH + NORM  # A scale, two sets of coefficients, a router.
_GEMMA_3N_LAYER = MLP + _LAUREL + _ALTUP + 4 * NORM + _PER_LAYER_GATE
_ALTUP_PROJECTIONS = 2 * 3 * WIDTH * WIDTH
GEMMA3N = with_ends(
    _PER_LAYER_INPUTS + _ALTUP_PROJECTIONS + _SHARING_ATTENTION + 4 * _GEMMA_3N_LAYER
)


@pytest.fixture(autouse=True)
def small_probe(monkeypatch):
    monkeypatch.setattr("workbench.generation.local.bandwidth._PROBE_BYTES", 2**20)


def profile_of(model, processor, request=REQUEST):
    return wb.profile(request, wb.Pipeline(model, processor=processor), runs=1, warmup=0)


def weight_bytes(profile):
    assert codes(profile) == []
    return profile.floor.bytes_per_token - profile.resources["kv_cache_bytes"]


@pytest.mark.parametrize(
    ("name", "floats"), [("llama", LLAMA), ("qwen3", QWEN3), ("qwen3_vl", QWEN3)]
)
def test_a_dense_step_reads_one_embedding_and_no_vision_tower(name, floats):
    request = REQUEST
    if name == "qwen3_vl":
        request = {**REQUEST, "messages": [user([samples.image_part()])]}
    profile = profile_of(*built(name), request)
    assert weight_bytes(profile) == floats * FLOAT
    assert profile.floor.caveats == []


@pytest.mark.parametrize("implementation", ["eager", "batched_mm", "grouped_mm", "fallback"])
@pytest.mark.parametrize(
    ("name", "floats"),
    [("qwen3_moe", QWEN3_MOE), ("gpt_oss", GPT_OSS), ("deepseek_v3", DEEPSEEK), ("gemma4", GEMMA4)],
)
def test_only_the_chosen_experts_count(name, floats, implementation, monkeypatch):
    model, processor = built(name)
    if implementation == "fallback":  # As on a GPU that is too old for torch's own operator.
        monkeypatch.setattr("transformers.integrations.moe._can_use_grouped_mm", lambda *_: False)
        implementation = "grouped_mm"
    model.set_experts_implementation(implementation)
    profile = profile_of(model, processor)
    assert weight_bytes(profile) == floats * FLOAT
    assert profile.floor.caveats == []


def test_gemma_3n_reads_one_row_of_its_per_layer_embeddings():
    settings = {name: GEMMA_4[name] for name in GEMMA_4 if "expert" not in name}
    model, tokenizer = text_model(
        "gemma3n_text", **settings, laurel_rank=8, activation_sparsity_pattern=[0.0] * 4
    )
    assert weight_bytes(profile_of(model, tokenizer)) == GEMMA3N * FLOAT


def test_tied_weights_count_once():
    model, tokenizer = text_model("llama", tie_word_embeddings=True)
    assert weight_bytes(profile_of(model, tokenizer)) == (LLAMA - ROW) * FLOAT


def test_an_adapter_counts_while_it_is_on():
    model, tokenizer = built("llama")
    adapted = with_lora(model, r=4)
    lora = 2 * 4 * ((WIDTH + 64) + 2 * (WIDTH + 32))
    assert weight_bytes(profile_of(adapted, tokenizer)) == (LLAMA + lora) * FLOAT
    with adapted.disable_adapter():
        assert weight_bytes(profile_of(adapted, tokenizer)) == LLAMA * FLOAT


def test_a_batch_reads_each_distinct_row_and_expert_once():
    model, tokenizer = built("qwen3_moe")
    assert weight_bytes(profile_of(model, tokenizer, {**REQUEST, "n": 3})) == QWEN3_MOE * FLOAT

    distinct = []  # The floats that each call needs, by the ids that it is given.

    def note_tokens(_, arguments):
        distinct.append(len(arguments[0].unique()) * ROW)

    def note_experts(_, arguments):
        distinct.append(len(arguments[1].unique()) * EXPERT)

    model.model.embed_tokens.register_forward_pre_hook(note_tokens)
    for layer in model.model.layers:
        layer.mlp.experts.register_forward_pre_hook(note_experts)
    sampled = {**REQUEST, "n": 4, "temperature": 5, "seed": 0, "max_tokens": 2}
    profile = profile_of(model, tokenizer, sampled)
    one_row = ROW + 2 * 2 * EXPERT
    assert sum(distinct[-3:]) > one_row
    assert weight_bytes(profile) == (QWEN3_MOE - one_row + sum(distinct[-3:])) * FLOAT


def test_a_prefill_in_chunks_is_no_step():
    model, tokenizer = built("llama")
    model.generation_config.prefill_chunk_size = 7
    assert weight_bytes(profile_of(model, tokenizer)) == LLAMA * FLOAT


def test_offloaded_weights_count_whole_and_the_floor_says_so(folder_of, tmp_path):
    places = {f"model.{name}": "cpu" for name in ("embed_tokens", "layers.0", "norm", "rotary_emb")}
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder_of("llama"),
        device_map={**places, "lm_head": "cpu", "model.layers.1": "disk"},
        offload_folder=tmp_path,
    )
    profile = profile_of(model, built("llama")[1])
    assert weight_bytes(profile) == LLAMA * FLOAT
    (caveat,) = profile.floor.caveats
    assert "0.1 MB of these weights are offloaded" in caveat


def test_quantized_weights_count_as_they_are_stored(folder_of):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        folder_of("llama"),
        quantization_config=transformers.BitsAndBytesConfig(load_in_8bit=True),
        device_map="cpu",
        dtype=torch.float32,
    )
    quantized = 2 * (ATTENTION + MLP)
    scales = 2 * ((64 + 32 + 32 + 64) + (96 + 96 + 64))  # One for each row.
    profile = profile_of(model, built("llama")[1])
    assert weight_bytes(profile) == (LLAMA - quantized + scales) * FLOAT + quantized


def test_weights_of_four_bits_count_with_their_scales(tmp_path):
    model, tokenizer = text_model("llama", intermediate_size=128)  # Whole blocks of 64.
    model.save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path,
        quantization_config=transformers.BitsAndBytesConfig(load_in_4bit=True),
        device_map="cpu",
    )
    quantized = 2 * (ATTENTION + 3 * WIDTH * 128)
    packed_bytes = with_ends(2 * 2 * NORM) * FLOAT + quantized // 2
    scale_bytes = weight_bytes(profile_of(model, tokenizer)) - packed_bytes
    # Each block has a scale, which some CPUs keep in half precision.
    assert scale_bytes / (quantized // 64) in (2, 4)


class Foreign(torch.nn.Module):
    """A layer whose arithmetic torch does not see, as with a Triton kernel."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(WIDTH))
        self.outside_torch = self.weight.detach().numpy()

    def forward(self, states):
        return torch.from_numpy(states.numpy() * self.outside_torch)


def test_the_floor_names_weights_that_it_could_not_watch():
    model, tokenizer = built("llama")
    model.model.norm = Foreign()
    profile = profile_of(model, tokenizer)
    assert weight_bytes(profile) == (LLAMA - NORM) * FLOAT
    (caveat,) = profile.floor.caveats
    assert "Foreign" in caveat


def test_counting_leaves_the_model_and_its_cache_as_they_were():
    model, tokenizer = built("llama")
    pipeline = wb.Pipeline(model, tokenizer=tokenizer)
    pipeline.generate(REQUEST)
    before = pipeline.generate(REQUEST)
    attributes = set(vars(model))
    profile = wb.profile(REQUEST, pipeline, runs=2, operators=True)
    assert len(profile.metrics.tpot_ms.samples) == 4
    assert set(vars(model)) == attributes
    assert not any(layer._forward_pre_hooks or layer._forward_hooks for layer in model.modules())
    assert torch._C._len_torch_dispatch_stack() == 0
    after = pipeline.generate(REQUEST)
    assert after.texts == before.texts
    assert after.cached_tokens == before.cached_tokens > 0
