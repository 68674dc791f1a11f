"""Writes SmolLM2 or granite-4.0-350m as a Q8_0 GGUF file that llama.cpp's server can load.

    python -m tests.peers.make_gguf ibm-granite/granite-4.0-350m granite.gguf

conda-forge's llama.cpp has no converter. This one knows these two dense models and no others.
"""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

LAYER_NAMES = {
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
    "shared_mlp.output_linear": "ffn_down",
}


def write_config(writer, config, is_granite):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    if is_granite:
        writer.add_attention_scale(config["attention_multiplier"])
        writer.add_embedding_scale(config["embedding_multiplier"])
        writer.add_residual_scale(config["residual_multiplier"])
        writer.add_logit_scale(config["logits_scaling"])


def write_tokenizer(writer, folder, config, is_granite):
    tokenizer = json.loads((folder / "tokenizer.json").read_text("utf-8"))
    tokens = [""] * config["vocab_size"]
    types = [gguf.TokenType.NORMAL] * config["vocab_size"]
    for text, token_id in tokenizer["model"]["vocab"].items():
        tokens[token_id] = text
    for added in tokenizer["added_tokens"]:
        tokens[added["id"]] = added["content"]
        types[added["id"]] = (
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        )
    merges = [
        pair if isinstance(pair, str) else " ".join(pair) for pair in tokenizer["model"]["merges"]
    ]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("dbrx" if is_granite else "smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(types)
    writer.add_token_merges(merges)
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    template = folder / "chat_template.jinja"
    if template.exists():
        writer.add_chat_template(template.read_text("utf-8"))
    else:
        writer.add_chat_template(
            json.loads((folder / "tokenizer_config.json").read_text("utf-8"))["chat_template"]
        )


def interleave_halves(weight, heads):
    """transformers rotates each head's two halves; llama.cpp rotates neighbouring pairs."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def renamed_weights(folder, config):
    heads = {"attn_q": config["num_attention_heads"], "attn_k": config["num_key_value_heads"]}
    for key, tensor in load_file(folder / "model.safetensors").items():
        weight = tensor.float().numpy()
        if key == "model.embed_tokens.weight":
            yield "token_embd", weight
        elif key == "model.norm.weight":
            yield "output_norm", weight
        elif key.startswith("model.layers."):
            layer, part = key.removeprefix("model.layers.").removesuffix(".weight").split(".", 1)
            if part == "shared_mlp.input_linear":
                gate, up = np.split(weight, 2)
                yield f"blk.{layer}.ffn_gate", gate
                yield f"blk.{layer}.ffn_up", up
                continue
            name = LAYER_NAMES[part]
            if name in heads:
                weight = interleave_halves(weight, heads[name])
            yield f"blk.{layer}.{name}", weight


def main(model, path):
    folder = Path(
        snapshot_download(model, allow_patterns=["*.json", "*.jinja", "model.safetensors"])
    )
    config = json.loads((folder / "config.json").read_text("utf-8"))
    is_granite = "granite" in config["model_type"]
    unfinished = Path(path).with_suffix(".part")  # So that make never takes half a file as done.
    unfinished.parent.mkdir(parents=True, exist_ok=True)
    writer = gguf.GGUFWriter(unfinished, "granite" if is_granite else "llama")
    writer.add_name(model)
    write_config(writer, config, is_granite)
    write_tokenizer(writer, folder, config, is_granite)
    q8 = gguf.GGMLQuantizationType.Q8_0
    for name, weight in renamed_weights(folder, config):
        if weight.ndim == 1:
            writer.add_tensor(f"{name}.weight", weight)
        else:
            blocks = gguf.quants.quantize(np.ascontiguousarray(weight), q8)
            writer.add_tensor(f"{name}.weight", blocks, raw_dtype=q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.replace(path)


if __name__ == "__main__":
    main(*sys.argv[1:])
