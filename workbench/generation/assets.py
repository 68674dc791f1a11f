"""All of a model but its weights: tokenizer, template, config and processor."""

import os
import weakref
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.gguf import Header
from workbench.core.hub import ModelFiles
from workbench.core.load_errors import explain_failure
from workbench.core.repository import Repository
from workbench.media.load import Loader
from workbench.templates.chat_code import is_processor
from workbench.templates.stop_settings import KEY, StopSettings, configured_stops, stops_in
from workbench.templates.template import Template, TemplateLike
from workbench.tokens.load import as_vocabulary
from workbench.tokens.models import template_for
from workbench.tokens.vocabulary import Vocabulary

if TYPE_CHECKING:
    from transformers import PretrainedConfig, PreTrainedModel, ProcessorMixin

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_PROCESSOR_PARTS = {
    "image": ("image_processor",),
    "audio": ("feature_extractor", "audio_processor"),
    "video": ("video_processor",),
}
# Placeholders that are more than the processor's token: by that token, and by the model's type.
_WRAPPED_TOKENS = {
    "<|image_pad|>": "<|vision_start|><|image_pad|><|vision_end|>",
    "<|video_pad|>": "<|vision_start|><|video_pad|><|vision_end|>",
}
_IMAGE_TAGS = {"minicpmv": "(<image>./</image>)\n", "phi3_v": "<|image_{n}|>\n"}


class AutoClass(Protocol):
    """One of transformers' classes that load a part of a model."""

    def from_pretrained(self, location: str, /, **options: object) -> Any: ...


class ModelAssets:
    """What preparing a request needs of a model. Only the tokenizer is loaded at once.

    `source` is a Hub id, a folder, a tokenizer or a processor. For a model that is loaded already,
    give its `name` and `config` beside its tokenizer. `tokenizer` replaces a named model's own.
    """

    def __init__(
        self,
        source: object,
        *,
        tokenizer: object = None,
        name: str | None = None,
        config: "PretrainedConfig | None" = None,
        trust_remote_code: bool = False,
    ) -> None:
        if source is None:
            raise ModelError("Tokens need a tokenizer. Give a model.")
        self.files = ModelFiles(source) if isinstance(source, str | os.PathLike) else None
        self.trust_remote_code = trust_remote_code
        self._text_source = source if tokenizer is None else tokenizer
        self._given_config = config
        self._last_template: Template | None = None
        self._loaded_model: weakref.ref[PreTrainedModel] | None = None
        self.vocabulary = as_vocabulary(self._text_source, trust_remote_code=trust_remote_code)
        self.name: str = name or (self.files or self.vocabulary).name

    def template(self, override: TemplateLike | None = None) -> Template:
        """The model's template, or another in its place, with the model's special tokens."""
        if override is None:
            template = self._own_template
        elif override is self._last_template:  # It has them. An audit gives it for every row.
            template = override
        else:
            template = template_for(self._text_source, self.vocabulary, override)
            template.stops = self._stops_in_files
            template.is_replacement = not self._is_own(template)
            self._last_template = template
        return self._with_live_stops(template)

    def template_if_any(self, override: TemplateLike | None = None) -> Template | None:
        """As `template`, but None for a model that has none, as a base model may."""
        try:
            return self.template(override)
        except ModelError as error:
            if override is not None or "has no chat template" not in str(error):
                raise
        return None

    def follow(self, model: "PreTrainedModel") -> None:
        """Take the stop tokens from a loaded model from now on, as its owner may change them."""
        self._loaded_model = weakref.ref(model)

    @cached_property
    def _own_template(self) -> Template:
        template = template_for(self._text_source, self.vocabulary)
        template.stops = self._stops_in_files
        return template

    def _is_own(self, template: Template) -> bool:
        if isinstance(self._text_source, Vocabulary):  # Asking it would import transformers.
            return False
        try:
            return template.sources == self._own_template.sources
        except WorkbenchError:  # It has none.
            return False

    @cached_property
    def _stops_in_files(self) -> StopSettings | None:
        configured = None if self.files is None else configured_stops(self.files)
        return configured and self._with_tokenizer(configured)

    def _with_live_stops(self, template: Template) -> Template:
        """The template with the loaded model's stop settings, if those are not its files'."""
        model = None if self._loaded_model is None else self._loaded_model()
        if model is None:
            return template
        live = stops_in(vars(model.generation_config), KEY, "the model's generation_config")
        in_files = self._stops_in_files
        if in_files and (in_files.listed_ids, in_files.strings) == (live.listed_ids, live.strings):
            return template
        template = template.with_tokens({})
        template.stops = self._with_tokenizer(live)
        return template

    def _with_tokenizer(self, stops: StopSettings) -> StopSettings:
        vocabulary = self.vocabulary
        eos_ids = {vocabulary.token_text(token_id): token_id for token_id in vocabulary.eos_ids}
        return replace(
            stops,
            further_ids=vocabulary.eos_ids,
            tokenizer_eos=vocabulary.special_tokens.get("eos_token"),
            marker_ids=eos_ids | vocabulary.added_ids,
        )

    @property
    def context_length(self) -> int | None:
        if self._given_config is None:
            return self.vocabulary.context_length
        return getattr(self._given_config.get_text_config(), "max_position_embeddings", None)

    @cached_property
    def config(self) -> "PretrainedConfig":
        if self._given_config is not None:
            return self._given_config
        from transformers import AutoConfig

        return self.load(AutoConfig)

    @cached_property
    def processor(self) -> "ProcessorMixin | None":
        """What turns media into the model's inputs, or None for a model that takes only text."""
        if is_processor(self._text_source):
            return self._text_source
        if self.files is None or not any(map(self.files.find, _PROCESSOR_FILES)):
            return None
        from transformers import AutoProcessor

        return self._load_from(self.files.processor_source, AutoProcessor)

    @cached_property
    def media_tokens(self) -> dict[str, str]:
        """The token that the processor expands, for each modality that the model takes."""
        tokens: dict[str, str] = {}
        for modality, parts in _PROCESSOR_PARTS.items():
            token = getattr(self.processor, f"{modality}_token", None)
            is_own = token and str(token) not in tokens.values()  # Video may share the images'.
            if is_own and any(hasattr(self.processor, part) for part in parts):
                tokens[modality] = str(token)
        return tokens

    @cached_property
    def placeholders(self) -> dict[str, str]:
        """What stands for an item in a prompt, by modality."""
        tags = {
            modality: _WRAPPED_TOKENS.get(token, token)
            for modality, token in self.media_tokens.items()
        }
        if self.config.model_type in _IMAGE_TAGS:
            tags["image"] = _IMAGE_TAGS[self.config.model_type]
        return {"video": tags.get("image", "")} | tags

    def fed_as(self, modality: str) -> str:
        """The modality in which an item goes in. Without a video processor, frames are images."""
        if modality == "video" and "video" not in self.media_tokens:
            return "image"
        return modality

    @cached_property
    def image_token_id(self) -> int:
        """The token that takes a row of embeddings. Gemma 3's placeholder is another one."""
        token_id: int | None = getattr(self.config, "image_token_id", None)
        if token_id is None:
            return self.vocabulary.added_ids.get(self.media_tokens["image"], -1)
        return token_id

    @cached_property
    def sample_rate(self) -> int:
        """The rate at which the model takes audio."""
        from workbench.media.audio_video import SAMPLE_RATE

        for part in _PROCESSOR_PARTS["audio"]:
            extractor = getattr(self.processor, part, None)
            if extractor is not None:
                return int(getattr(extractor, "sampling_rate", SAMPLE_RATE))
        return SAMPLE_RATE

    @cached_property
    def loader(self) -> Loader:
        """The loader of this model's media, which remembers items by their uuids."""
        return Loader(_decode_tensors, self.sample_rate)

    def load(self, auto_class: AutoClass, **options: object) -> Any:
        """The config or the weights. For an adapter they are its base's, without the adapter."""
        if self.files is None:
            raise ModelError(f"{self.name} is only a tokenizer. Give the model's id or folder.")
        if self.files.gguf is not None:
            return self._load_gguf(self.files.gguf, auto_class, **options)
        return self._load_from(self.files.base, auto_class, **options)

    def _load_gguf(self, header: Header, auto_class: AutoClass, **options: object) -> Any:
        instead = "Trace it with --no-generate, or serve it with llama.cpp and use `ui --upstream`."
        if header.is_split:
            raise ModelError(
                f"{self.name} is split into shards, whose weights transformers can't load. "
                f"Join them with `llama-gguf-split --merge`. {instead}"
            )
        folder = Repository(str(header.path.absolute().parent))
        try:
            return self._load_from(folder, auto_class, gguf_file=header.path.name, **options)
        except ModelError as error:
            raise ModelError(f"{error} {instead}") from error

    def _load_from(self, source: Repository, auto_class: AutoClass, **options: object) -> Any:
        try:
            return auto_class.from_pretrained(
                source.location,
                revision=source.revision,
                trust_remote_code=self.trust_remote_code,
                **options,
            )
        except Exception as error:
            raise explain_failure(self.name, error) from error


def _decode_tensors(value: object, name: str) -> Mapping[str, Any]:
    from workbench.generation.local.tensors import decode_tensors

    return decode_tensors(value, name)
