"""transformers' and OpenVINO GenAI's generation configs, as a chat request's settings."""

import copy
from collections.abc import Mapping
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.text import suggestion
from workbench.core.values import Json
from workbench.generation.model import Model
from workbench.protocol.read import RequestLike, as_request
from workbench.protocol.request import ChatRequest

# transformers' and OpenVINO GenAI's names for what a chat request has too.
_SYNONYMS = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_return_sequences": "n",
    "stop_strings": "stop",
    "rng_seed": "seed",
}
_MANAGED = (
    "bos_token_id",
    "pad_token_id",
    "transformers_version",
    "max_length",
    "return_dict_in_generate",
)


def as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def settings_of(config: Any) -> Json:
    if not isinstance(config, Mapping) and not hasattr(config, "__dict__"):
        raise RequestError(
            f"A generation config is an object or a dict, not {type(config).__name__}."
        )
    values = config if isinstance(config, Mapping) else vars(config)
    return {
        name: copy.deepcopy(value)
        for name, value in values.items()
        if value is not None and name[0] != "_"
    }


def apply_settings(base: RequestLike, settings: Json, model: Model) -> tuple[ChatRequest, Json]:
    """The request with these settings, and the rest of them as arguments that only `model.generate` knows."""
    from transformers import GenerationConfig

    request = as_request(base)
    fields = {name: getattr(request, name) for name in request.model_fields_set}
    known = [*ChatRequest.model_fields, *_SYNONYMS, *vars(GenerationConfig())]
    arguments = {}
    for name, value in settings.items():
        if name not in known:
            raise RequestError(f"{name!r} is no generation setting. {suggestion(name, known)}")
        value = sorted(value) if isinstance(value, set) else value
        if name == "eos_token_id":
            if other_stops := sorted(set(as_list(value)) - model.eos_ids):
                fields["stop_token_ids"] = other_stops
        elif _SYNONYMS.get(name, name) in ChatRequest.model_fields:
            fields[_SYNONYMS.get(name, name)] = value
        elif name not in _MANAGED and value is not None:
            arguments[name] = value
    return as_request(fields), arguments
