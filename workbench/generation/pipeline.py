"""A model that answers prompts, with images, a chat mode and timings."""

import copy
import os
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

import torch

from workbench.core.errors import RequestError
from workbench.core.text import suggestion
from workbench.generation import feeding
from workbench.generation.controls import Controls, Piece
from workbench.generation.exchange import Exchange
from workbench.generation.image_tags import content_for
from workbench.generation.model import Model
from workbench.generation.record import Result
from workbench.media.embeddings import encode_tensor
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Tracker
from workbench.protocol.reading import RequestLike, as_request
from workbench.protocol.request import ChatRequest, Json
from workbench.templates.template import Template, TemplateLike

# transformers' and OpenVINO GenAI's names for what a chat request has too.
_SYNONYMS = {
    "max_new_tokens": "max_tokens",
    "min_new_tokens": "min_tokens",
    "num_return_sequences": "n",
    "stop_strings": "stop",
    "rng_seed": "seed",
}
_MANAGED = ("bos_token_id", "pad_token_id", "transformers_version", "max_length", "return_dict_in_generate")


class Pipeline:
    """`model` is a Hub id or a folder, or a transformers model with its `tokenizer` or `processor`.

    On a CPU, `dtype="auto"` is float32 when memory allows. The KV cache of a common prefix is reused across turns and
    requests unless `reuse_cache` is false. `logits_processor_pattern` says which processors a request may name.
    """

    def __init__(
        self,
        model: Any,
        device: str = "auto",
        dtype: Any = "auto",
        *,
        tokenizer: Any = None,
        processor: Any = None,
        template: TemplateLike | None = None,
        attention: str | None = None,
        media: MediaPolicy | None = None,
        reuse_cache: bool = True,
        logits_processor_pattern: str | None = None,
        trust_remote_code: bool = False,
        lazy: bool = False,
    ) -> None:
        """With `lazy`, the weights load when they are first needed."""
        parts = tokenizer if processor is None else processor
        options = {"attention": attention, "trust_remote_code": trust_remote_code}
        self._model = Model(model, tokenizer=parts, device=device, dtype=dtype, **options)  # type: ignore[arg-type]
        self._template = None if template is None else self._model.template(template)
        self._policy, self._reuse_cache, self._pattern = media, reuse_cache, logits_processor_pattern
        self._options: Json = {"device": device, "dtype": dtype, "media": media, **options}
        self._settings: Json = {}
        self._history: list[Json] | None = None
        self._images_in_chat = 0
        if not lazy:
            self._model.weights  # noqa: B018

    @property
    def name(self) -> str:
        return self._model.name

    @property
    def model(self) -> Any:
        """The transformers model."""
        return self._model.weights

    @property
    def tokenizer(self) -> Any:
        return self._model.vocabulary.tokenizer

    @property
    def template(self) -> Template:
        return self._template or self._model.template()

    def get_tokenizer(self) -> Any:
        return self.tokenizer

    def set_chat_template(self, template: TemplateLike) -> None:
        self._template = self._model.template(template)

    def get_generation_config(self) -> Any:
        """A copy: change it, and hand it to `set_generation_config` or `generate`."""
        config = copy.deepcopy(self.model.generation_config)
        vars(config).update(copy.deepcopy(self._settings))
        return config

    def set_generation_config(self, config: Any) -> None:
        settings = _settings_of(config)
        self._split([{"role": "user", "content": ""}], settings)
        self._settings = settings

    def start_chat(self, system_message: str = "") -> None:
        self._history = [{"role": "system", "content": system_message}] if system_message else []
        self._images_in_chat = 0

    def finish_chat(self) -> None:
        self._history, self._images_in_chat = None, 0
        self._model.cache.clear()

    def generate(
        self,
        prompt: str | RequestLike,
        images: Any = None,
        generation_config: Any = None,
        streamer: Any = None,
        *,
        image: Any = None,
        **overrides: Any,
    ) -> Result:
        """Answer a prompt, or a whole chat request.

        The prompt may place images with `<ov_genai_image_i>` or the model's own tag; else they go in front. `streamer`
        is a callable, or has `write` or `put`; it gets the first sequence's text, and stops it by returning true.
        """
        given = [each for group in (images, image) for each in _as_list(group)]
        settings = {**(self._settings if generation_config is None else _settings_of(generation_config)), **overrides}
        if isinstance(prompt, str):
            content = content_for(prompt, given, self._model.placeholders.get("image"), self._images_in_chat)
            base: Any = [*(self._history or ()), {"role": "user", "content": content}]
        elif given or self._history is not None:
            raise RequestError("A whole request carries its own history and images. Give a text prompt here.")
        else:
            base = prompt
        request, arguments = self._split(base, settings)
        exchange = self._exchange(request, controls=Controls(_listener(streamer), generate_arguments=arguments))
        exchange.prepare()
        exchange.generate()
        if hasattr(streamer, "end"):
            streamer.end()
        first = exchange.generations[0]
        if self._history is not None:
            # After "Assistant:" the model writes the space that the template writes in history.
            reply = first.text if exchange.prompt.text[-1].isspace() else first.text.removeprefix(" ")
            self._history = [*request.messages, {"role": "assistant", "content": reply}]
            self._images_in_chat += len(given)
        texts, scores = (
            [each.text for each in exchange.generations],
            [each.score or 0.0 for each in exchange.generations],
        )
        return Result(texts, scores, first.metrics, first.cached_tokens, exchange.generations)

    def _split(self, base: RequestLike, settings: Json) -> tuple[ChatRequest, Json]:
        """Into a request, and the arguments that only `model.generate` knows."""
        from transformers import GenerationConfig

        request = as_request(base)
        fields = {name: getattr(request, name) for name in request.model_fields_set}
        arguments, known = {}, [*ChatRequest.model_fields, *_SYNONYMS, *vars(GenerationConfig())]
        for name, value in settings.items():
            if name not in known:
                raise RequestError(f"{name!r} is no generation setting. {suggestion(name, known)}")
            value = sorted(value) if isinstance(value, set) else value
            if name == "eos_token_id":
                fields["stop_token_ids"] = sorted(set(_as_list(value)) - self._model.eos_ids) or fields.get(
                    "stop_token_ids"
                )
            elif _SYNONYMS.get(name, name) in ChatRequest.model_fields:
                fields[_SYNONYMS.get(name, name)] = value
            elif name not in _MANAGED and value is not None:
                arguments[name] = value
        return as_request(fields), arguments

    def _reloaded(self, **changes: Any) -> "Pipeline":
        """The same model with another dtype or attention."""
        return Pipeline(self.name, **{**self._options, "template": self._template, "lazy": False, **changes})

    def _decode(self, ids: list[int]) -> str:
        vocabulary = self._model.vocabulary
        return b"".join(map(vocabulary.token_bytes, vocabulary.check_ids(ids))).decode(errors="replace")

    def embed_image(self, image: Any, **processor_options: Any) -> Json:
        """An `image_embeds` content part that gives the same answer as the image."""
        model, policy = self._model, self._policy or MediaPolicy()
        feeding.require_modalities(model, {"image": "The item"})
        (loaded,) = model.loader.load(
            Tracker([{"role": "user", "content": [{"type": "image", "image": image}]}], policy), policy
        )
        token = model.media_tokens["image"]
        feed = feeding.process(
            model, token, [feeding.Slot(0, len(token), "image", loaded, loaded.data[0])], processor_options
        )
        with model.lock, torch.no_grad():
            features = model.weights.get_image_features(**feeding.media_inputs(model, feed, 0)).pooler_output
        tensors = {"image_embeds": torch.cat(list(features)), "image_size": torch.tensor(loaded.data[0].size)}
        return {"type": "image_embeds", "image_embeds": {name: encode_tensor(each) for name, each in tensors.items()}}

    def _exchange(
        self,
        request: ChatRequest,
        *,
        template: TemplateLike | None = None,
        format: Any = None,
        policy: MediaPolicy | None = None,
        controls: Controls | None = None,
    ) -> Exchange:
        """How tracing, profiling and the server run a request on this pipeline."""
        controls = controls or Controls()
        controls.reuse_cache &= self._reuse_cache
        controls.processor_pattern = controls.processor_pattern or self._pattern
        chosen = self._template if template is None else template
        return Exchange(
            self._model, request, template=chosen, format=format, policy=policy or self._policy, controls=controls
        )

    def __repr__(self) -> str:
        return f"Pipeline({self.name!r}, device={str(self._model.device.handle)!r})"


def as_pipeline(model: Any) -> Pipeline:
    """A name gives a shared pipeline, so that repeated calls load the weights once."""
    return (
        model if isinstance(model, Pipeline) else _shared(os.fspath(model) if isinstance(model, os.PathLike) else model)
    )


@lru_cache(maxsize=2)
def _shared(name: str) -> Pipeline:
    return Pipeline(name, lazy=True)


def _as_list(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _settings_of(config: Any) -> Json:
    if not isinstance(config, Mapping) and not hasattr(config, "__dict__"):
        raise RequestError(f"A generation config is an object or a dict, not {type(config).__name__}.")
    values = config if isinstance(config, Mapping) else vars(config)
    return {name: copy.deepcopy(value) for name, value in values.items() if value is not None and name[0] != "_"}


def _listener(streamer: Any) -> Callable[[Piece], Any] | None:
    if streamer is None:
        return None
    write = getattr(streamer, "write", None) or getattr(streamer, "put", None) or streamer
    if not callable(write):
        raise RequestError("A streamer is a callable, or an object with write(text) or put(text).")

    def listen(piece: Piece) -> bool:
        answer = write(piece.text) if piece.text and piece.choice == 0 else None
        return bool(answer) and not (hasattr(streamer, "flush") and type(answer) is int)  # A file returns a count.

    return listen
