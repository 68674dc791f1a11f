"""Real trainers around a tiny model, and what their own data loaders yield."""

import os
from itertools import pairwise

from tests.support import SMOL

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

QUIET = {"report_to": "none", "use_cpu": True, "save_strategy": "no", "disable_tqdm": True}
MARKERS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]


def stand_in_tokenizer(template=None, **settings):
    """SmolLM2's tokenizer, whose pad token is its EOS. With a template, it gets Qwen3's markers."""
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(SMOL, **settings)
    if template is not None:
        tokenizer.add_tokens(MARKERS)
        tokenizer.chat_template = template
    return tokenizer


def tiny_model(tokenizer, hidden_size=16):
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=hidden_size,
        intermediate_size=2 * hidden_size,
        num_hidden_layers=1,
        num_attention_heads=2,
        tie_word_embeddings=True,
        bos_token_id=tokenizer.bos_token_id,
        eos_token_id=tokenizer.eos_token_id,
    )
    return LlamaForCausalLM(config)


def as_dataset(rows):
    from datasets import Dataset

    return Dataset.from_list(rows) if isinstance(rows, list) else rows


def sft_trainer(rows, tokenizer, folder, collator=None, **settings):
    from trl import SFTConfig, SFTTrainer

    args = SFTConfig(folder, bf16=False, **{"per_device_train_batch_size": 3, **QUIET, **settings})
    return SFTTrainer(
        tiny_model(tokenizer), args, collator, as_dataset(rows), processing_class=tokenizer
    )


def dpo_trainer(rows, tokenizer, folder, **settings):
    from trl import DPOConfig, DPOTrainer

    args = DPOConfig(folder, bf16=False, per_device_train_batch_size=3, **QUIET, **settings)
    return DPOTrainer(
        tiny_model(tokenizer),
        tiny_model(tokenizer),
        args=args,
        train_dataset=as_dataset(rows),
        processing_class=tokenizer,
    )


def plain_trainer(examples, tokenizer, folder, collator, **settings):
    from transformers import Trainer, TrainingArguments

    args = TrainingArguments(folder, **{"per_device_train_batch_size": 3, **QUIET, **settings})
    return Trainer(tiny_model(tokenizer), args, collator, examples, processing_class=tokenizer)


def padding_collator(tokenizer):
    """transformers' collator, which ignores each pad token, and so each EOS if they are one."""
    from transformers import DataCollatorForLanguageModeling

    return DataCollatorForLanguageModeling(tokenizer, mlm=False)


def loaded_sequences(trainer):
    """Each sequence of an epoch as its ids and its mask, sorted, from the trainer's own loader."""
    sequences = []
    for batch in trainer.get_train_dataloader():
        trained = batch["labels"] != -100 if "labels" in batch else batch["completion_mask"]
        ids = batch["input_ids"].flatten().tolist()
        mask = trained.flatten().int().tolist()
        if "cu_seq_lens_q" in batch:
            bounds = batch["cu_seq_lens_q"].tolist()
            ranges = list(pairwise(bounds))
            is_padding = {trainer.processing_class.pad_token_id}.issuperset
            ranges = [(start, end) for start, end in ranges if not is_padding(ids[start:end])]
        else:
            width = batch["input_ids"].shape[1]
            lengths = enumerate(batch["attention_mask"].sum(1).tolist())
            ranges = [(line * width, line * width + length) for line, length in lengths]
        sequences += [(ids[start:end], mask[start:end]) for start, end in ranges]
    return sorted(sequences)
