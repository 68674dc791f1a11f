"""The settings that mend each fault, in each engine's own words."""

from typing import Literal

from workbench.generation.remote.openai_compatible import OpenAICompatible
from workbench.parsing.formats.find import find_format
from workbench.parsing.formats.spec import Format
from workbench.parsing.serving.flags import ServerFlags, server_flags
from workbench.templates.template import Template

Remedy = Literal[
    "template",
    "extra-bos",
    "missing-bos",
    "tokenizer",
    "model",
    "dropped-part",
    "tool-parser",
    "reasoning-parser",
    "constraint",
    "stop-token",
    "suppressed-stop",
    "wrong-eos",
    "added-stop",
    "output-cap",
    "encoding",
    "special-tokens",
    "prefix-cache",
    "cache-report",
    "context",
    "early-cut",
    "silent-cut",
]

_ADD_BOS = "--override-kv tokenizer.ggml.add_bos_token=bool:"

# By remedy, and then by engine. None stands for every other engine.
_CHANGES: dict[Remedy, dict[str | None, str]] = {
    "extra-bos": {
        "llama.cpp": f"Start it with {_ADD_BOS}false, and with the model's own template",
        "ollama": "Remove the BOS token from TEMPLATE in the Modelfile",
        None: "Use the model's own template, and don't let the server or a gateway set "
        "add_special_tokens",
    },
    "missing-bos": {
        "llama.cpp": f"Start it with {_ADD_BOS}true",
        None: "Use the model's own template, which writes the BOS token",
    },
    "tokenizer": {
        "vllm": "Check the model's path, and leave out --tokenizer",
        "sglang": "Check --model-path, and leave out --tokenizer-path",
        None: "Check that it loads this model. If it does, convert the model's file again",
    },
    "model": {
        None: "Load the model that it should be serving, or give the one that it serves as the "
        "reference",
    },
    "dropped-part": {
        None: "Let no gateway remove tools or messages from a request. To find it, run the doctor "
        "on the engine's own address",
    },
    "tool-parser": {
        "vllm": "Start it with --enable-auto-tool-choice, and the model's --tool-call-parser",
        "sglang": "Start it with the model's --tool-call-parser",
        "llama.cpp": "Start it with --jinja and the model's own template, and without "
        "--skip-chat-parsing",
        "ollama": "Use a Modelfile whose TEMPLATE writes .Tools and .ToolCalls, or that names the "
        "model's PARSER",
        None: "Turn on the server's tool parser for this model, or use a server that has one",
    },
    "reasoning-parser": {
        "vllm": "Start it with the model's --reasoning-parser",
        "sglang": "Start it with the model's --reasoning-parser",
        "llama.cpp": "Start it with --jinja and --reasoning-format deepseek, and without "
        "--skip-chat-parsing",
        "ollama": "Use a Modelfile whose TEMPLATE writes .Thinking, or that names the model's "
        "PARSER",
        None: "Turn on the server's reasoning parser for this model",
    },
    "constraint": {
        "llama.cpp": "Start it without --skip-chat-parsing, which also turns its grammars off, and "
        "let no gateway drop response_format or tool_choice",
        None: "Let no gateway drop response_format or tool_choice. If none does, the server lacks "
        "the feature, so check its answers in the client",
    },
    "stop-token": {
        "llama.cpp": "Start it without --ignore-eos, and with --override-kv "
        "tokenizer.ggml.eot_token_id=int:ID, where ID is that of the token that ends a turn",
        "ollama": "Add PARAMETER stop to the Modelfile, with the token that ends a turn",
        None: "List the token that ends a turn under eos_token_id in the model's "
        "generation_config.json, and let no gateway set ignore_eos",
    },
    "suppressed-stop": {
        "llama.cpp": "Start it without --ignore-eos and --logit-bias, and let no gateway set "
        "ignore_eos or logit_bias",
        None: "Remove ignore_eos, min_tokens and logit_bias from the defaults of the server, and "
        "of any gateway before it",
    },
    "wrong-eos": {
        "llama.cpp": "Remove any --override-kv of tokenizer.ggml.eos_token_id. If the GGUF file "
        "itself is wrong, add --override-kv tokenizer.ggml.eos_token_id=int:ID, where ID is that "
        "of the model's EOS token",
        None: "Restore the model's own eos_token in its tokenizer_config.json",
    },
    "added-stop": {
        "llama.cpp": "Start it without --reverse-prompt (-r) and any --override-kv of a token's "
        "id, and let no gateway add stop",
        "ollama": "Remove that PARAMETER stop from the Modelfile, and let no gateway add stop",
        None: "Let no gateway add stop, and check eos_token_id in the model's "
        "generation_config.json",
    },
    "output-cap": {
        "llama.cpp": "Start it without --n-predict (-n), and let no gateway lower max_tokens",
        "vllm": "Remove max_new_tokens from --override-generation-config and from the model's "
        "generation_config.json, and let no gateway lower max_tokens",
        None: "Raise the limit on output tokens, in the server and in any gateway before it",
    },
    "encoding": {
        None: "Have the server and any gateway read and write bodies as UTF-8, and leave their "
        "characters as they are",
    },
    "special-tokens": {
        "llama.cpp": "Start it without --special",
        None: "Let neither the server nor a gateway turn skip_special_tokens off",
    },
    "prefix-cache": {
        "vllm": "Start it with --enable-prefix-caching",
        "sglang": "Start it without --disable-radix-cache",
        "llama.cpp": "Start it with --cache-prompt, not --no-cache-prompt, and let no gateway set "
        "cache_prompt to false",
        None: "Turn on the server's prefix cache, and keep each conversation on one replica",
    },
    "early-cut": {
        None: "The server has room for more than it read, so remove what shortens requests: a "
        "gateway's limit, or a default such as truncate_prompt_tokens",
    },
    "silent-cut": {
        "llama.cpp": "Start it with --no-context-shift, and let no gateway shorten requests",
        "sglang": "Start it without --allow-auto-truncate, and let no gateway shorten requests",
        "ollama": "Ollama cuts any prompt that does not fit. Set OLLAMA_CONTEXT_LENGTH, or num_ctx "
        "in the Modelfile, to hold your longest conversation, and to at least 8192",
        None: "Let neither a gateway nor a default such as truncate_prompt_tokens shorten requests",
    },
    "cache-report": {
        "vllm": "To see cache hits, start it with --enable-prompt-tokens-details",
        "sglang": "To see cache hits, start it with --enable-cache-report",
    },
}


def change_for(
    remedy: Remedy, engine: OpenAICompatible, template: Template | None, spec: Format | None
) -> str | None:
    """What to change on this engine, as a sentence. `spec` is the format that the model wrote."""
    if remedy == "template":
        return f"{engine.template_advice}."
    if remedy == "context":
        return f"{engine.context_advice}."
    if remedy in ("tool-parser", "reasoning-parser"):
        for flags in _parser_flags(template, spec):
            named = flags.tool_flags if remedy == "tool-parser" else flags.reasoning_flags
            if flags.server == engine.name and named:
                return f"Start it with {named}. {flags.note}".strip()
    changes = _CHANGES[remedy]
    change = changes.get(engine.name) or changes.get(None)
    return change and f"{change}."


def _parser_flags(template: Template | None, spec: Format | None) -> list[ServerFlags]:
    """The parsers that read what the template writes, or else those that the format names."""
    found = find_format(template) if template else None
    if found is not None and (spec is None or spec.name == found.name):
        return found.servers
    return server_flags(spec) if spec else []
