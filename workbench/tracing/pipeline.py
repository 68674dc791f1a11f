"""A model that answers prompts, with images, a chat mode and timings."""

import copy
import os
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.generation.configs import apply_settings, as_list, settings_of
from workbench.generation.controls import Controls
from workbench.generation.embedding import image_embeds_part
from workbench.generation.exchange import Exchange
from workbench.generation.generate import Result
from workbench.generation.image_tags import content_for
from workbench.generation.model import Model
from workbench.generation.streamers import listener_for
from workbench.media.policy import MediaPolicy
from workbench.parsing.formats.load import FormatLike
from workbench.protocol.read import RequestLike
from workbench.protocol.request import ChatRequest
from workbench.templates.template import Template, TemplateLike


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
        options: Json = {"device": device, "dtype": dtype, "attention": attention}
        self._model = Model(model, tokenizer=parts, trust_remote_code=trust_remote_code, **options)
        self._template = None if template is None else self._model.template(template)
        self._policy, self._reuse_cache, self._pattern = (
            media,
            reuse_cache,
            logits_processor_pattern,
        )
        self._options = {**options, "media": media, "trust_remote_code": trust_remote_code}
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
        settings = settings_of(config)
        apply_settings(
            [{"role": "user", "content": ""}], settings, self._model
        )  # Refuses a bad one now.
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
        transformers' own streamers work too.
        """
        if hasattr(images, "max_new_tokens") or isinstance(images, Mapping):
            raise RequestError(
                "The second argument is the images. Pass a config as generation_config=."
            )
        given = [each for group in (images, image) for each in as_list(group)]
        settings = {
            **(self._settings if generation_config is None else settings_of(generation_config)),
            **overrides,
        }
        if isinstance(prompt, str):
            content = content_for(
                prompt, given, self._model.placeholders.get("image"), self._images_in_chat
            )
            base: Any = [*(self._history or ()), {"role": "user", "content": content}]
        elif given or self._history is not None:
            raise RequestError(
                "A whole request carries its own history and images. Give a text prompt here."
            )
        else:
            base = prompt
        request, arguments = apply_settings(base, settings, self._model)
        exchange = exchange_on(self, request, controls=Controls(generate_arguments=arguments))
        exchange.prepare()
        exchange.controls.on_piece = (
            None if streamer is None else listener_for(streamer, exchange.prompt_ids)
        )
        exchange.generate()
        if hasattr(streamer, "end"):
            streamer.end()
        first = exchange.generations[0]
        if self._history is not None:
            # After "Assistant:" the model writes the space that the template writes in history.
            ends_blank = exchange.prompt is not None and exchange.prompt.text[-1].isspace()
            reply = first.text if ends_blank else first.text.removeprefix(" ")
            self._history = [*request.messages, {"role": "assistant", "content": reply}]
            self._images_in_chat += len(given)
        texts = [each.text for each in exchange.generations]
        scores = [each.score or 0.0 for each in exchange.generations]
        return Result(texts, scores, first.metrics, first.cached_tokens, exchange.generations)

    def embed_image(self, image: Any, **processor_options: Any) -> Json:
        """An `image_embeds` content part that gives the same answer as the image."""
        return image_embeds_part(
            self._model, image, self._policy or MediaPolicy(), processor_options
        )

    def __repr__(self) -> str:
        return f"Pipeline({self.name!r}, device={str(self._model.device.handle)!r})"


def exchange_on(
    pipeline: Pipeline,
    request: ChatRequest,
    *,
    template: TemplateLike | None = None,
    format: FormatLike | None = None,
    policy: MediaPolicy | None = None,
    controls: Controls | None = None,
) -> Exchange:
    """A request on a pipeline, whose own settings fill in what isn't given. No method, as it is not public."""
    controls = controls or Controls()
    controls.reuse_cache &= pipeline._reuse_cache
    controls.processor_pattern = controls.processor_pattern or pipeline._pattern
    template = pipeline._template if template is None else template
    policy = policy or pipeline._policy
    return Exchange(
        pipeline._model, request, template=template, format=format, policy=policy, controls=controls
    )


def reloaded(pipeline: Pipeline, **changes: Any) -> Pipeline:
    """The same model with another dtype or attention."""
    return Pipeline(
        pipeline.name, **{**pipeline._options, "template": pipeline._template, **changes}
    )


def as_pipeline(model: Any) -> Pipeline:
    """A name gives a shared pipeline, so that repeated calls load the weights once."""
    if isinstance(model, Pipeline):
        return model
    return _shared(os.fspath(model) if isinstance(model, os.PathLike) else model)


@lru_cache(maxsize=2)
def _shared(name: str) -> Pipeline:
    return Pipeline(name, lazy=True)
