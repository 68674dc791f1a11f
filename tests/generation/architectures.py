"""Today's architectures as tiny models with random weights, each saved to a folder.

They share a byte tokenizer and one template. Their sliding windows are shorter than any prompt.
"""

from functools import partial

import torch
import transformers

from tests.generation.tiny import byte_tokenizer

WINDOW = 8
SIZES = {
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 2048,
    "initializer_range": 0.2,  # So that outputs depend on the input.
}
SLIDING = {"sliding_window": WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA_4 = {
    "sliding_window": WINDOW,
    "num_hidden_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_kv_shared_layers": 2,
    "global_head_dim": 16,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 320,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 32,
    "tie_word_embeddings": False,
}
MAMBA = {"mamba_n_heads": 8, "mamba_d_state": 8, "mamba_chunk_size": 16}
MULTIMODAL_ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
VISION = {"hidden_size": 32, "intermediate_size": 32, "initializer_range": 0.2}


def tokenizer_with(image="", video="", **named_tokens):
    """The byte tokenizer, with a template that writes these placeholders."""
    template = (
        "{% for m in messages %}<{{ m.role }}>"
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        f"{{% if p.type == 'image' %}}{image}{{% elif p.type == 'video' %}}{video}"
        "{% else %}{{ p.text }}{% endif %}{% endfor %}{% endif %}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<assistant>{% endif %}"
    )
    return byte_tokenizer(template=template, pad_token="<|pad|>", **named_tokens)


def text_settings(tokenizer, **settings):
    ids = {"eos_token_id": tokenizer.eos_token_id, "pad_token_id": tokenizer.pad_token_id}
    return {**SIZES, "vocab_size": 320, "bos_token_id": None, **ids, **settings}


def text_model(kind, **settings):
    tokenizer = tokenizer_with()
    config = transformers.AutoConfig.for_model(kind, **text_settings(tokenizer, **settings))
    return transformers.AutoModelForCausalLM.from_config(config), tokenizer


def vision_model(kind, processor, text, **settings):
    text_config = text_settings(processor.tokenizer, **text)
    config = transformers.AutoConfig.for_model(
        kind, text_config=text_config, initializer_range=0.2, tie_word_embeddings=False, **settings
    )
    processor.chat_template = processor.tokenizer.chat_template
    return transformers.AutoModelForImageTextToText.from_config(config), processor


def qwen_vl(kind, text, vision):
    names = {
        "image_token": "<|image_pad|>",
        "video_token": "<|video_pad|>",
        "vision_start_token": "<|vision_start|>",
        "vision_end_token": "<|vision_end|>",
    }
    tokenizer = tokenizer_with(
        "<|vision_start|><|image_pad|><|vision_end|>",
        "<|vision_start|><|video_pad|><|vision_end|>",
        extra_special_tokens=names,
    )
    patches = {"patch_size": 8, "size": {"shortest_edge": 32 * 32, "longest_edge": 96 * 96}}
    processor_class = transformers.Qwen3VLProcessor
    video_class = transformers.Qwen3VLVideoProcessor
    if kind == "qwen2_5_vl":
        processor_class = transformers.Qwen2_5_VLProcessor
        video_class = transformers.Qwen2VLVideoProcessor
    image_processor = transformers.Qwen2VLImageProcessor(**patches)
    processor = processor_class(image_processor, tokenizer, video_class(**patches))
    tower = {**VISION, "depth": 2, "num_heads": 2, "patch_size": 8, "out_hidden_size": 64}
    return vision_model(
        kind,
        processor,
        {"rope_parameters": dict(MULTIMODAL_ROPE), **text},
        vision_config=tower | vision,
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )


def gemma_3():
    names = {
        "boi_token": "<start_of_image>",
        "eoi_token": "<end_of_image>",
        "image_token": "<image_soft_token>",
    }
    tokenizer = tokenizer_with("<start_of_image>", extra_special_tokens=names)
    image_processor = transformers.Gemma3ImageProcessor(size={"height": 32, "width": 32})
    processor = transformers.Gemma3Processor(image_processor, tokenizer, image_seq_length=4)
    tower = {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    model, processor = vision_model(
        "gemma3",
        processor,
        SLIDING,
        vision_config=VISION | tower,
        mm_tokens_per_image=4,
        boi_token_index=tokenizer.boi_token_id,
        eoi_token_index=tokenizer.eoi_token_id,
        image_token_index=tokenizer.image_token_id,
    )
    # It starts at zero, which would make all images alike.
    torch.nn.init.normal_(model.model.multi_modal_projector.mm_input_projection_weight)
    return model, processor


def gemma_4():
    names = {
        "boi_token": "<|image>",
        "eoi_token": "<image|>",
        "image_token": "<|image|>",
        "video_token": "<|video|>",
        "audio_token": "<|audio|>",
        "boa_token": "<|audio>",
        "eoa_token": "<audio|>",
    }
    tokenizer = tokenizer_with("<|image|>", "<|video|>", extra_special_tokens=names)
    patches = {"patch_size": 2, "max_soft_tokens": 70}
    processor = transformers.Gemma4Processor(
        transformers.Gemma4AudioFeatureExtractor(),
        transformers.Gemma4ImageProcessor(**patches),
        tokenizer,
        transformers.Gemma4VideoProcessor(**patches, num_frames=2),
    )
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 16}
    tower = {"num_hidden_layers": 1, "patch_size": 2, "position_embedding_size": 128, **heads}
    return vision_model(
        "gemma4",
        processor,
        {**GEMMA_4, "use_bidirectional_attention": "vision"},
        vision_config=VISION | tower,
        **{f"{name}_id": tokenizer.convert_tokens_to_ids(token) for name, token in names.items()},
    )


def mistral_3():
    tokenizer = tokenizer_with("[IMG]", extra_special_tokens=["[IMG]", "[IMG_BREAK]", "[IMG_END]"])
    image_processor = transformers.PixtralImageProcessor(size={"longest_edge": 64}, patch_size=8)
    processor = transformers.PixtralProcessor(image_processor, tokenizer, 8, spatial_merge_size=2)
    tower = {"num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}
    return vision_model(
        "mistral3",
        processor,
        {"sliding_window": None},
        vision_config=VISION | tower,
        image_token_index=processor.image_token_id,
    )


_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
_LATENT_ATTENTION = {
    "num_key_value_heads": 4,
    "q_lora_rank": 16,
    "kv_lora_rank": 16,
    "qk_nope_head_dim": 16,
    "qk_rope_head_dim": 16,
    "v_head_dim": 16,
}
_GATED_DELTA = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "rope_parameters": {**MULTIMODAL_ROPE, "partial_rotary_factor": 1.0},
}
BUILDERS = {
    "llama": partial(text_model, "llama"),
    "qwen3": partial(text_model, "qwen3"),
    "qwen3_moe": partial(text_model, "qwen3_moe", num_experts=4, **_EXPERTS),
    "qwen3_5": partial(qwen_vl, "qwen3_5", _GATED_DELTA, {"num_position_embeddings": 16}),
    "gemma3": gemma_3,
    "gemma4": gemma_4,
    "gpt_oss": partial(
        text_model, "gpt_oss", num_local_experts=4, num_experts_per_tok=2, **SLIDING
    ),
    "deepseek_v3": partial(
        text_model,
        "deepseek_v3",
        n_routed_experts=4,
        n_shared_experts=1,
        n_group=1,
        topk_group=1,
        first_k_dense_replace=1,
        **_EXPERTS,
        **_LATENT_ATTENTION,
    ),
    "mamba_hybrid": partial(
        text_model,
        "granitemoehybrid",
        layer_types=["mamba", "attention"],
        num_local_experts=0,
        shared_intermediate_size=96,
        **MAMBA,
    ),
    "qwen2_5_vl": partial(
        qwen_vl, "qwen2_5_vl", {}, {"window_size": 32, "fullatt_block_indexes": [1]}
    ),
    "qwen3_vl": partial(
        qwen_vl, "qwen3_vl", {}, {"num_position_embeddings": 16, "deepstack_visual_indexes": [0, 1]}
    ),
    "mistral3": mistral_3,
}
ARCHITECTURES = (*BUILDERS, "lora")
WITH_IMAGES = ("qwen3_5", "gemma3", "gemma4", "qwen2_5_vl", "qwen3_vl", "mistral3")
WITH_VIDEO = ("qwen3_5", "gemma4", "qwen2_5_vl", "qwen3_vl")


def built(name):
    """An architecture's model, and its tokenizer or processor."""
    torch.manual_seed(0)
    model, processor = BUILDERS[name]()
    return model.eval(), processor


def with_lora(model, **settings):
    """The model under an adapter that changes its answers."""
    import peft

    torch.manual_seed(1)
    settings = {"target_modules": ["q_proj", "k_proj", "v_proj"], **settings}
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    return peft.get_peft_model(model, config)


def saved(name, root):
    """The folder of an architecture under `root`, which is written on first use."""
    folder = root / name
    if folder.exists():
        return folder
    if name == "lora":
        base = transformers.AutoModelForCausalLM.from_pretrained(saved("llama", root))
        with_lora(base).save_pretrained(folder)
        return folder
    for part in built(name):
        part.save_pretrained(folder)
    return folder
