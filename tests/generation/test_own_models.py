"""Models that their owner has loaded: trained, adapted, quantized or offloaded."""

import accelerate
import peft
import psutil
import pytest
import torch
import transformers

import workbench as wb
from tests.generation.architectures import built, text_model, with_lora
from tests.generation.oracle import Oracle, greedy
from tests.support import user

pytestmark = pytest.mark.model

HELLO = [user("Hello there, harbour")]


def training_step(model, tokenizer):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05, fused=True)
    ids = torch.tensor([tokenizer.encode("Brest is a harbour")])
    model(ids, labels=ids).loss.backward()
    optimizer.step()


def edit_one_row(model, tokenizer):
    model.get_input_embeddings().weight.data[tokenizer.encode("H")] = 1.0


def double_a_matrix(model, tokenizer):
    model.get_base_model().model.layers[0].self_attn.o_proj.weight.data.mul_(2)


def scale_the_adapter(model, tokenizer):
    for module in model.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.set_scale("default", 0.1)


def switch_adapters(model, tokenizer):
    model.add_adapter("other", peft.LoraConfig(init_lora_weights=False))
    model.set_adapter("other")


def steer(model, tokenizer):
    model.get_input_embeddings().register_forward_hook(lambda module, ids, vectors: vectors + 1)


@pytest.mark.parametrize(
    "change",
    [training_step, edit_one_row, double_a_matrix, scale_the_adapter, switch_adapters, steer],
)
def test_a_changed_model_reuses_nothing_from_before(change):
    model, tokenizer = built("llama")
    model = with_lora(model).eval()
    oracle = Oracle(model, tokenizer)
    pipeline = wb.Pipeline(model, tokenizer=tokenizer)
    before, again = (oracle.check(pipeline, HELLO) for _ in range(2))
    change(model, tokenizer)
    after, after_again = (oracle.check(pipeline, HELLO) for _ in range(2))
    assert after.score != pytest.approx(before.score)
    assert after.cached_tokens == 0
    assert again.cached_tokens == after_again.cached_tokens == before.prompt_tokens - 1


def test_an_adapter_that_was_loaded_by_name_can_be_turned_off(folder_of):
    pipeline = wb.Pipeline(folder_of("lora"))
    tuned = Oracle.load(folder_of("lora"))
    first = tuned.check(pipeline, HELLO)
    model = pipeline.model
    assert tuned.check(pipeline, HELLO).cached_tokens > 0  # Looking at it changes nothing.
    with model.disable_adapter():
        base = Oracle.load(folder_of("llama")).check(pipeline, HELLO)
    assert base.token_ids != first.token_ids == tuned.check(pipeline, HELLO).token_ids
    assert first.waterfall_ms["prefill"] > 0


def test_a_training_model_answers_without_dropout_and_goes_on_training():
    model, tokenizer = built("llama")
    model = with_lora(model, lora_dropout=0.5)
    expected = Oracle(model.eval(), tokenizer).answer(HELLO)[1]
    model.train()
    model.get_input_embeddings().eval()  # As a frozen part is.
    modes = [module.training for module in model.modules()]
    pipeline = wb.Pipeline(model, tokenizer=tokenizer)
    assert greedy(pipeline, HELLO).generation.token_ids == expected
    wb.profile({"messages": HELLO, "max_tokens": 3}, pipeline, runs=1, warmup=0, operators=True)
    assert [module.training for module in model.modules()] == modes


def test_a_trainer_s_use_cache_false_is_obeyed():
    model, tokenizer = built("llama")
    model.generation_config.use_cache = False
    pipeline = wb.Pipeline(model, tokenizer=tokenizer)
    assert [Oracle(model, tokenizer).check(pipeline, HELLO).cached_tokens for _ in "12"] == [0, 0]


def test_an_adapter_that_trained_new_tokens(folder_of, tmp_path):
    oracle = Oracle.load(folder_of("llama"))
    oracle.model.resize_token_embeddings(330)
    oracle.model = with_lora(oracle.model).eval()
    oracle.model.save_pretrained(tmp_path, save_embedding_layers=True)
    oracle.check(wb.Pipeline(tmp_path), HELLO)


def test_an_adapter_of_a_vision_model_s_text_part(folder_of, tmp_path):
    text_part = transformers.AutoModelForCausalLM.from_pretrained(folder_of("qwen3_5"))
    tuned = with_lora(text_part).eval()
    tuned.save_pretrained(tmp_path)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder_of("qwen3_5"))
    Oracle(tuned, tokenizer).check(wb.Pipeline(tmp_path), HELLO)


@pytest.mark.parametrize("base", ["gemma4", "deepseek_v3", "mamba_hybrid"])
def test_an_adapter_on_the_wrong_base_is_refused(base, folder_of):
    with pytest.raises(wb.WorkbenchError, match=r"for other layers.*BASE\+ADAPTER"):
        wb.Pipeline(folder_of("lora"), base=folder_of(base))


@pytest.mark.parametrize("bits", ["load_in_4bit", "load_in_8bit"])
def test_a_quantized_model_runs_loaded_or_from_its_folder(bits, tmp_path):
    model, tokenizer = text_model("llama", intermediate_size=128)  # Whole blocks of 64.
    model.save_pretrained(tmp_path / "plain")
    config = transformers.BitsAndBytesConfig(**{bits: True})
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "plain", quantization_config=config, device_map="cpu"
    )
    for saved in (model, tokenizer):
        saved.save_pretrained(tmp_path)
    oracle = Oracle(model, tokenizer)
    pipeline = wb.Pipeline(model, "cpu", tokenizer=tokenizer)
    oracle.check(pipeline, HELLO)
    assert greedy(pipeline, HELLO).generation.cached_tokens > 0
    oracle.check(wb.Pipeline(tmp_path, "cpu"), HELLO)
    with pytest.raises(wb.WorkbenchError, match="Leave dtype out"):
        wb.Pipeline(model, dtype="bfloat16", tokenizer=tokenizer)


def test_a_gptq_model_is_not_cast():
    """Its kernels need a GPU, so only transformers' refusal to cast such a model is real here."""
    model, tokenizer = built("llama")
    model.quantization_method = transformers.utils.quantization_config.QuantizationMethod.GPTQ
    with pytest.raises(ValueError, match="GPTQ"):
        model.to(device="cpu", dtype=None)
    Oracle(model, tokenizer).check(wb.Pipeline(model, "cpu", tokenizer=tokenizer), HELLO)


ON_DISK = {"model.embed_tokens": "disk", "model.layers.0": "disk", "model.layers.1": "cpu"}
ON_DISK |= {"model.norm": "cpu", "model.rotary_emb": "cpu", "lm_head": "cpu"}


@pytest.mark.parametrize("how", ["given", "by name", "all of it"])
def test_an_offloaded_model_stays_offloaded(how, folder_of):
    folder = folder_of("llama")
    oracle = Oracle.load(folder)
    if how == "by name":
        pipeline = wb.Pipeline(folder, device_map=ON_DISK)
    elif how == "given":
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map=ON_DISK)
        pipeline = wb.Pipeline(model, tokenizer=oracle.processor)
    else:
        model = accelerate.cpu_offload(Oracle.load(folder).model, torch.device("cpu"))
        pipeline = wb.Pipeline(model, tokenizer=oracle.processor)
    assert [oracle.check(pipeline, HELLO).cached_tokens > 0 for _ in "12"] == [False, True]
    profile = wb.profile({"messages": HELLO, "max_tokens": 3}, pipeline, runs=1, warmup=0)
    assert profile.runs == 1
    assert pipeline.model.get_input_embeddings().weight.is_meta
    with pytest.raises(wb.WorkbenchError, match="offloaded, so its dtype can't be changed"):
        wb.Pipeline(pipeline.model, dtype="bfloat16", tokenizer=oracle.processor)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_a_model_split_over_devices_stays_split(folder_of):
    last = torch.cuda.device_count() - 1 or "cpu"
    device_map = dict.fromkeys(ON_DISK, 0) | {"model.layers.1": last}
    folder = folder_of("llama")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, device_map=device_map)
    devices = [parameter.device for parameter in model.parameters()]
    oracle = Oracle.load(folder, "cuda")
    oracle.check(wb.Pipeline(model, tokenizer=oracle.processor), HELLO)
    assert [parameter.device for parameter in model.parameters()] == devices


def test_a_given_model_is_moved_or_cast_only_on_request(monkeypatch):
    model, tokenizer = built("llama")
    with monkeypatch.context() as patch:
        patch.setattr(model, "to", lambda **_: pytest.fail("It was moved."), raising=False)
        greedy(wb.Pipeline(model, tokenizer=tokenizer), HELLO)
        greedy(wb.Pipeline(model, "cpu", "float32", tokenizer=tokenizer), HELLO)
    assert wb.Pipeline(model, dtype="bfloat16", tokenizer=tokenizer).model.dtype == torch.bfloat16


def test_a_device_map_excludes_a_device_and_a_loaded_model(folder_of):
    with pytest.raises(wb.WorkbenchError, match="not both"):
        wb.Pipeline(folder_of("llama"), "cpu", device_map="auto")
    model, tokenizer = built("llama")
    with pytest.raises(wb.WorkbenchError, match="loaded already"):
        wb.Pipeline(model, tokenizer=tokenizer, device_map="auto")


@pytest.mark.parametrize("shard_size", ["50GB", "50KB"])
@pytest.mark.parametrize(("times_the_file", "dtype"), [(2.5, "bfloat16"), (4, "float32")])
def test_float32_only_when_memory_allows(shard_size, times_the_file, dtype, tmp_path, monkeypatch):
    model, tokenizer = built("llama")
    model.bfloat16().save_pretrained(tmp_path, max_shard_size=shard_size)
    tokenizer.save_pretrained(tmp_path)
    free_bytes = times_the_file * 2 * model.num_parameters()
    memory = psutil.virtual_memory()._replace(available=free_bytes)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert greedy(wb.Pipeline(tmp_path, "cpu"), HELLO).generation.dtype == dtype
