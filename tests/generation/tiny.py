"""Models built from a config, with random weights and a byte tokenizer. They need no download."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import workbench as wb

TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<|end|>{% endfor %}<assistant>"
SIZES = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
}


def byte_tokenizer(markers=(), template=TEMPLATE, **named_tokens):
    backend = Tokenizer(
        models.BPE(
            {char: index for index, char in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))},
            [],
        )
    )
    backend.pre_tokenizer, backend.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="<|end|>", chat_template=template, **named_tokens
    )
    tokenizer.add_tokens(list(markers))
    return tokenizer


def tiny_pipeline(markers=(), device="cpu", kind="Llama", **config):
    tokenizer = byte_tokenizer(markers)
    torch.manual_seed(0)
    settings = {
        "vocab_size": len(tokenizer),
        "eos_token_id": tokenizer.eos_token_id,
        "max_position_embeddings": 2048,
    }
    model = getattr(transformers, f"{kind}ForCausalLM")(
        getattr(transformers, f"{kind}Config")(**SIZES, **settings, **config)
    )
    return wb.Pipeline(model, device, tokenizer=tokenizer)


def tiny_audio_pipeline():
    parts = "{% for p in messages[0].content %}{{ p.text if p.type == 'text' else '<|audio_bos|><|AUDIO|><|audio_eos|>' if p.type == 'audio' }}{% endfor %}"
    tokenizer = byte_tokenizer(["<|AUDIO|>", "<|audio_bos|>", "<|audio_eos|>"], parts)
    processor = transformers.Qwen2AudioProcessor(
        transformers.WhisperFeatureExtractor(feature_size=16), tokenizer, chat_template=parts
    )
    audio = {
        "num_mel_bins": 16,
        "d_model": 16,
        "encoder_layers": 1,
        "encoder_attention_heads": 2,
        "encoder_ffn_dim": 16,
    }
    text = {**SIZES, "vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    config = transformers.Qwen2AudioConfig(
        audio_config=audio,
        text_config=text,
        audio_token_index=tokenizer.convert_tokens_to_ids("<|AUDIO|>"),
    )
    return wb.Pipeline(
        transformers.Qwen2AudioForConditionalGeneration(config),
        processor=processor,
        media=wb.MediaPolicy(embeddings=True),
    )
