"""The requests, template and tiny models on which the released surface is tried."""

import base64
import io
import json
import wave
from itertools import pairwise

from tests.support import ROOT, assistant, tool, user

CASES = ROOT / "tests/cases"

TEMPLATE = """\
{%- if tools -%}
  {{- '<|system|>' ~ tools | tojson ~ '<|end|>' -}}
{%- endif -%}
{%- for turn in messages -%}
  {{- '<|' ~ turn.role ~ '|>' ~ turn.content -}}
  {%- for call in turn.tool_calls -%}
    {{- '<tool_call>' ~ call.function | tojson ~ '</tool_call>' -}}
  {%- endfor -%}
  {{- '<|end|>' -}}
{%- endfor -%}
{{- '<|assistant|>' if add_generation_prompt -}}
"""
SHOUTING = TEMPLATE.replace("turn.content", "turn.content | upper")
OWN_CALLS = SHOUTING.replace("<tool_call>", "[[").replace("</tool_call>", "]]")
UNREADABLE_CALLS = OWN_CALLS.replace("call.function | tojson", "call.function.name")
VISION_TEMPLATE = """\
{%- for turn in messages -%}
  {{- '<|' ~ turn.role ~ '|>' -}}
  {%- for part in turn.content -%}
    {{- '<image>' if part.type == 'image' else part.text -}}
  {%- endfor -%}
  {{- '<|end|>' -}}
{%- endfor -%}
{{- '<|assistant|>' if add_generation_prompt -}}
"""

ROLES = ["<|system|>", "<|user|>", "<|assistant|>", "<|tool|>"]
CALL = '{"name": "tide", "arguments": {"port": "Brest"}}'
ANSWER_TOKENS = ["<think>", "Hm.", "</think>", "One moment.", "<tool_call>", CALL, "</tool_call>"]
ANSWER = "".join(ANSWER_TOKENS)

TOOLS = [tool("tide", port="string")]
QUESTION = [user("Tide?")]
QUESTION_PROMPT = "<|user|>Tide?<|end|><|assistant|>"
REQUEST = {"messages": QUESTION, "tools": TOOLS, "temperature": 0, "max_tokens": 16}
CHAT = [user("Tide?"), assistant("Six."), user("Wind?")]
EXAMPLE = {"messages": CHAT[:2], "add_generation_prompt": False}
LLAMA_STACK_REQUEST = {
    "model_id": "tiny",
    "messages": [
        user("Tide?"),
        assistant("Six.", stop_reason="end_of_turn"),
        {"role": "user", "content": "Wind?", "context": "It is calm."},
    ],
    "sampling_params": {"strategy": {"type": "top_k", "top_k": 1}, "max_tokens": 16},
    "tools": [{"tool_name": "wind", "parameters": {"days": {"param_type": "int", "default": 0}}}],
}
DATASET = [
    {"messages": CHAT[:2]},
    {"messages": [user("Tide?"), assistant("At six, and again at seven.")]},
    {"output": "Six.</tool_call>"},
]

USAGE = {"prompt_tokens": 3, "completion_tokens": 2, "total_tokens": 5}
SERVED_DELTAS = [(0, {"content": "At "}), (5, {"content": "six."})]


class Careless:
    """A parser of a user's own. It finds `<think>` only if one chunk holds it whole."""

    def feed(self, text, token_ids):
        return [{"content": text.replace("<think>", "")}]

    def finish(self):
        return []


def text_tokenizer():
    from tests.generation.tiny import byte_tokenizer

    tokenizer = byte_tokenizer(ANSWER_TOKENS, TEMPLATE)
    tokenizer.add_tokens(ROLES, special_tokens=True)
    return tokenizer


def save_text_model(folder):
    """Save a tiny Llama that answers each chat with `ANSWER`.

    Its layers add nothing, so a token depends only on the one before it. The output head maps each
    token of the answer to the next.
    """
    import torch
    import transformers

    from tests.generation.tiny import SIZES

    tokenizer = text_tokenizer()
    config = transformers.LlamaConfig(
        **SIZES,
        vocab_size=len(tokenizer),
        eos_token_id=tokenizer.eos_token_id,
        max_position_embeddings=1024,
    )
    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(config).requires_grad_(False)
    for layer in model.model.layers:
        layer.self_attn.o_proj.weight.zero_()
        layer.mlp.down_proj.weight.zero_()
    chain = tokenizer.convert_tokens_to_ids(["<|assistant|>", *ANSWER_TOKENS, "<|end|>"])
    for previous, following in pairwise(chain):
        model.lm_head.weight[following] = 30 * model.model.embed_tokens.weight[previous]
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_vision_model(folder):
    """Save a tiny LLaVA with random weights. An image becomes four tokens."""
    import torch
    import transformers

    from tests.generation.tiny import SIZES, byte_tokenizer

    tokenizer = byte_tokenizer([], VISION_TEMPLATE)
    tokenizer.add_tokens([*ROLES, "<image>"], special_tokens=True)
    processor = transformers.LlavaProcessor(
        transformers.CLIPImageProcessor(size={"shortest_edge": 8}, crop_size=8),
        tokenizer,
        patch_size=4,
        num_additional_image_tokens=1,
        vision_feature_select_strategy="default",
        chat_template=VISION_TEMPLATE,
    )
    config = transformers.LlavaConfig(
        text_config=transformers.LlamaConfig(**SIZES, vocab_size=len(tokenizer)),
        vision_config=transformers.CLIPVisionConfig(**SIZES, image_size=8, patch_size=4),
        image_token_index=tokenizer.convert_tokens_to_ids("<image>"),
        image_seq_length=4,
    )
    torch.manual_seed(0)
    transformers.LlavaForConditionalGeneration(config).save_pretrained(folder)
    processor.save_pretrained(folder)


def picture(colour="red"):
    from PIL import Image

    return Image.new("RGB", (12, 8), colour)


def png_bytes():
    """Return a half-transparent picture, which must be converted before a model can take it."""
    image = picture()
    image.putalpha(128)
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()


def wav_base64():
    """Return half a second of a buzz."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setnchannels(1)
        sound.setsampwidth(2)
        sound.setframerate(16_000)
        sound.writeframes(bytes(range(200)) * 80)
    return base64.b64encode(buffer.getvalue()).decode()


def request_with(*parts):
    content = [*parts, {"type": "text", "text": "Colour?"}]
    return {"messages": [user(content)], "max_tokens": 2, "temperature": 0}


def image_part(url=None):
    url = url or "data:image/png;base64," + base64.b64encode(png_bytes()).decode()
    return {"type": "image_url", "image_url": {"url": url}}


def event_stream(*deltas, finish_reason="stop"):
    """Return a server's stream as `curl -N` captures it."""
    choices = [{"index": 0, "delta": delta} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": finish_reason})
    events = [json.dumps({"object": "chat.completion.chunk", "choices": [one]}) for one in choices]
    return "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"])
