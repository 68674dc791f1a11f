"""Small model folders that the tests of names and files share."""

import json

import transformers

from tests.generation.tiny import SIZES, byte_tokenizer

CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def edit_json(path, **changes):
    write_json(path, json.loads(path.read_text()) | changes)


def model_folder(folder, template=CHATML, markers=("<|start|>",)):
    """A Llama's config and byte tokenizer, with no weights."""
    tokenizer = byte_tokenizer(markers, template)
    tokenizer.save_pretrained(folder)
    config = transformers.LlamaConfig(
        **SIZES, vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id
    )
    config.save_pretrained(folder)
    return folder


def adapter_folder(folder, base):
    config = {"peft_type": "LORA", "base_model_name_or_path": base and str(base)}
    write_json(folder / "adapter_config.json", config)
    return folder
