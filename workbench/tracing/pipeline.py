"""`Pipeline`: a local model that answers prompts, with images, a chat mode and timings."""

import copy
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from workbench.core.errors import ModelError, RequestError
from workbench.core.files import PathLike
from workbench.core.hub import with_base
from workbench.core.record import Record
from workbench.core.validation import as_switch, require_count
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.configs import apply_settings, as_list, settings_of
from workbench.generation.image_tags import content_for
from workbench.generation.local.backend import MOST_THREADS, LocalBackend
from workbench.generation.local.weights import DeviceMap, LocalModel
from workbench.generation.model_cache import load_model
from workbench.generation.summary import Generation
from workbench.measuring.stats import MetricsField
from workbench.media.policy import MediaPolicy
from workbench.protocol.read import RequestLike, as_request
from workbench.templates.template import Template, TemplateLike
from workbench.tracing.run import Prepared, complete, prepare
from workbench.tracing.setup import ModelSetup

if TYPE_CHECKING:
    import torch
    from transformers import (
        GenerationConfig,
        PreTrainedModel,
        PreTrainedTokenizerBase,
        ProcessorMixin,
    )

_NO_MODEL = "Give a model id or folder, or a transformers model together with its tokenizer=."


@dataclass(frozen=True, repr=False)
class Result(Record):
    """A pipeline's answer, with one text, score and generation for each sequence.

    A score is the sum of a sequence's log-probabilities, or a beam's length-normalised score.
    """

    view = "Result"

    texts: list[str]
    scores: list[float]
    perf_metrics: MetricsField
    cached_tokens: int
    generations: list[Generation]

    def __str__(self) -> str:
        if len(self.texts) == 1:
            return self.texts[0]
        pairs = zip(self.scores, self.texts, strict=True)
        return "\n".join(f"{score:.6f}: {text}" for score, text in pairs)

    def __repr__(self) -> str:
        return f"Result(texts={self.texts!r})"


class Pipeline:
    """A loaded model that answers prompts. It can stand for the model in `trace` and `profile`.

    >>> import workbench as wb
    >>> pipeline = wb.Pipeline("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> pipeline.generate("What is the capital of France?", max_new_tokens=7)
    Result(texts=['The capital of France is Paris.'])

    `model` is a Hub id or a folder, or a transformers model with its `tokenizer` or `processor`.
    On a CPU, `dtype="auto"` is float32 when memory allows. The KV cache of a common prefix is
    reused across turns and requests, unless `reuse_cache` is false. `logits_processor_pattern`
    says which processors a request may name. With `lazy`, the weights load when first needed.

    `base` is another base model for a LoRA adapter, and `device_map` is transformers'. A model
    that is loaded already stays on its devices, and in its training mode.

    `threads` is the number of CPU threads. `compile` turns a static cache and `torch.compile` on
    or off, and a static cache is never reused. `wb.profile(..., tune=True)` finds the fastest.
    """

    def __init__(
        self,
        model: "PathLike | PreTrainedModel",
        device: "str | torch.device" = "auto",
        dtype: "str | torch.dtype" = "auto",
        *,
        base: PathLike | None = None,
        tokenizer: "PreTrainedTokenizerBase | None" = None,
        processor: "ProcessorMixin | None" = None,
        template: TemplateLike | None = None,
        attention: str | None = None,
        threads: int | None = None,
        compile: bool | None = None,
        device_map: DeviceMap | None = None,
        media: MediaPolicy | None = None,
        reuse_cache: bool = True,
        logits_processor_pattern: str | None = None,
        trust_remote_code: bool = False,
        lazy: bool = False,
    ) -> None:
        if threads is not None:
            require_count("threads", threads, most=MOST_THREADS)
        if compile is not None:
            compile = as_switch("compile", compile)
        if processor is not None:
            tokenizer = processor
        given = None
        if isinstance(model, str | os.PathLike):
            name = with_base(model, base)
            assets = ModelAssets(name, tokenizer=tokenizer, trust_remote_code=trust_remote_code)
        elif base is not None:
            raise ModelError("base= is for an adapter's id or folder, not for a loaded model.")
        elif tokenizer is not None and hasattr(model, "generate"):
            given = model
            name = model.name_or_path or type(model).__name__
            assets = ModelAssets(
                tokenizer, name=name, config=model.config, trust_remote_code=trust_remote_code
            )
            assets.follow(model)
        else:
            raise ModelError(_NO_MODEL)
        self._model = LocalModel(
            assets,
            given=given,
            device=device,
            dtype=dtype,
            attention=attention,
            device_map=device_map,
        )
        backend = LocalBackend(
            self._model, reuse_cache, logits_processor_pattern, threads=threads, compile=compile
        )
        self._setup = ModelSetup(backend, media=media)
        self._settings: Json = {}
        self._history: list[Json] | None = None
        self._images_in_chat = 0
        if template is not None:
            self.set_chat_template(template)
        if not lazy:
            self._model.load()

    @property
    def name(self) -> str:
        return self._model.assets.name

    @property
    def model(self) -> "PreTrainedModel":
        """The transformers model, or for an adapter the PEFT model. You may train or change it."""
        weights = self._model.share()
        self._model.assets.follow(weights)  # Its generation config may be changed too.
        return weights

    @property
    def tokenizer(self) -> "PreTrainedTokenizerBase":
        """The transformers tokenizer."""
        return self._model.assets.vocabulary.tokenizer

    @property
    def template(self) -> Template:
        """The chat template in use."""
        return self._model.assets.template(self._setup.template)

    def get_tokenizer(self) -> "PreTrainedTokenizerBase":
        """`tokenizer`, under OpenVINO GenAI's name."""
        return self.tokenizer

    def set_chat_template(self, template: TemplateLike) -> None:
        """Use another template from now on."""
        self._setup = replace(self._setup, template=self._model.assets.template(template))

    def get_generation_config(self) -> "GenerationConfig":
        """A copy of the settings, to change and hand to `set_generation_config` or `generate`."""
        config = copy.deepcopy(self._model.weights.generation_config)
        vars(config).update(copy.deepcopy(self._settings))
        return config

    def set_generation_config(self, config: "GenerationConfig | Json") -> None:
        """Use these settings from now on."""
        settings = settings_of(config)
        empty_request = as_request([{"role": "user", "content": ""}])
        apply_settings(empty_request, settings, self._model)  # Refuses a bad one now.
        self._settings = settings

    def start_chat(self, system_message: str = "") -> None:
        """Remember each turn from now on, until `finish_chat`."""
        self._history = []
        if system_message:
            self._history.append({"role": "system", "content": system_message})
        self._images_in_chat = 0

    def finish_chat(self) -> None:
        """Forget the chat, and free its KV cache."""
        self._history = None
        self._images_in_chat = 0
        self._model.prefix_cache.clear()

    def generate(
        self,
        prompt: str | RequestLike,
        images: object = None,
        generation_config: "GenerationConfig | Json | None" = None,
        streamer: Any = None,
        *,
        image: object = None,
        protocol: str | None = None,
        **overrides: object,
    ) -> Result:
        """Answer a prompt, or a whole chat request.

        The prompt may place images with `<ov_genai_image_i>` or the model's own tag; else they go
        in front. `streamer` is a callable, or has `write` or `put`. It gets the first sequence's
        text, and stops it by returning true. transformers' own streamers work too.
        """
        from workbench.generation.local.streamers import listener_for

        if hasattr(images, "max_new_tokens") or isinstance(images, Mapping):
            raise RequestError(
                "The second argument is the images. Pass a config as generation_config=."
            )
        all_images = [*as_list(images), *as_list(image)]
        settings = self._settings if generation_config is None else settings_of(generation_config)
        request = as_request(self._request_for(prompt, all_images), protocol)
        request, arguments = apply_settings(request, settings | overrides, self._model)

        setup = self._setup
        prepared = prepare(request, setup.assets, template=setup.template, media=setup.media)
        listener = None
        if streamer is not None and prepared.inputs is not None and not prepared.error:
            listener = listener_for(streamer, prepared.inputs.ids)
        backend = replace(setup.backend, generate_arguments=arguments)
        completed = complete(prepared, backend, listener=listener)
        if completed.error:
            raise completed.error
        if hasattr(streamer, "end"):
            streamer.end()

        generations = [choice.generation for choice in completed.choices]
        first = generations[0]
        if self._history is not None:
            self._remember_turn(prepared, first.text)
            self._images_in_chat += len(all_images)
        texts = [generation.text for generation in generations]
        scores = [generation.score or 0.0 for generation in generations]
        return Result(texts, scores, first.metrics, first.cached_tokens, generations)

    def embed_image(self, image: object, **processor_options: object) -> Json:
        """An `image_embeds` content part that gives the same answer as the image."""
        from workbench.generation.local.image_embeds import image_embeds_part

        policy = self._setup.media or MediaPolicy()
        return image_embeds_part(self._model, image, policy, processor_options)

    def _request_for(self, prompt: str | RequestLike, images: list[object]) -> RequestLike:
        if not isinstance(prompt, str):
            if images or self._history is not None:
                raise RequestError(
                    "A whole request carries its own history and images. Give a text prompt here."
                )
            return prompt
        native_tag = self._model.assets.placeholders.get("image")
        content = content_for(prompt, images, native_tag, self._images_in_chat)
        return [*(self._history or ()), {"role": "user", "content": content}]

    def _remember_turn(self, prepared: Prepared, reply: str) -> None:
        # After "Assistant:" the model writes the space that the template writes in history.
        if prepared.prompt is not None and not prepared.prompt.text[-1].isspace():
            reply = reply.removeprefix(" ")
        self._history = [*prepared.request.messages, {"role": "assistant", "content": reply}]

    def __repr__(self) -> str:
        return f"Pipeline({self.name!r}, device={str(self._model.device.handle)!r})"


ModelLike = PathLike | Pipeline | ModelSetup
"""What a `model` argument takes where there is generating to do."""


def setup_of(model: ModelLike) -> ModelSetup:
    """A model's setup. A name's weights are loaded once, however often it is given."""
    if isinstance(model, ModelSetup):
        return model
    if isinstance(model, Pipeline):
        return model._setup
    if not isinstance(model, str | os.PathLike):
        raise ModelError(
            f"A {type(model).__name__} is no model. Give a Hub id, a folder, or a Pipeline, "
            "which takes a transformers model together with its tokenizer=."
        )
    return ModelSetup(LocalBackend(load_model(model)))
