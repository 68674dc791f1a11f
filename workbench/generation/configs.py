"""transformers' and OpenVINO GenAI's generation configs, as a chat request's settings."""

import copy
from collections.abc import Mapping
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.text import suggestion
from workbench.core.values import Json
from workbench.generation.local.weights import LocalModel
from workbench.protocol.read import as_request
from workbench.protocol.request import ChatRequest

# Their names for what a chat request has too.
_SYNONYMS = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_return_sequences": "n",
    "stop_strings": "stop",
    "rng_seed": "seed",
}
# Settings that the backend decides for itself.
_MANAGED = (
    "bos_token_id",
    "pad_token_id",
    "transformers_version",
    "max_length",
    "return_dict_in_generate",
)


def as_list(value: object) -> list[Any]:
    """None as no items, a list or a tuple as its items, and anything else as one."""
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def settings_of(config: object) -> Json:
    """A copy of the settings that a config object or a dict has set."""
    if isinstance(config, Mapping):
        values = config
    elif hasattr(config, "__dict__"):
        values = vars(config)
    else:
        kind = type(config).__name__
        raise RequestError(f"A generation config is an object or a dict, not {kind}.")
    return {
        name: copy.deepcopy(value)
        for name, value in values.items()
        if value is not None and not name.startswith("_")
    }


def apply_settings(
    request: ChatRequest, settings: Json, model: LocalModel
) -> tuple[ChatRequest, Json]:
    """The request with these settings, and the rest of them as arguments for `model.generate`."""
    from transformers import GenerationConfig

    known = [*ChatRequest.model_fields, *_SYNONYMS, *vars(GenerationConfig())]
    fields = {name: getattr(request, name) for name in request.model_fields_set}
    arguments = {}
    for name, value in settings.items():
        if name not in known:
            raise RequestError(f"{name!r} is no generation setting. {suggestion(name, known)}")
        if isinstance(value, set):
            value = sorted(value)
        field = _SYNONYMS.get(name, name)
        if name == "eos_token_id":
            further_stops = sorted(set(as_list(value)) - model.eos_ids)
            if further_stops:
                fields["stop_token_ids"] = further_stops
        elif field in ChatRequest.model_fields:
            fields[field] = value
        elif name not in _MANAGED and value is not None:
            arguments[name] = value
    return as_request(fields, "openai_chat"), arguments
