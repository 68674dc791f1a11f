"""A model's parts. The weights load last, so that a bad request fails before a download."""

import os
import threading
import time
from functools import cached_property
from typing import Any

from workbench.core.errors import ModelError
from workbench.core.hub import ModelFiles, explain_failure
from workbench.generation.local.tensors import decode_tensors
from workbench.generation.prefix_cache import PrefixCache
from workbench.measuring.devices import Device, choose_device
from workbench.media.audio_video import SAMPLE_RATE
from workbench.media.load import Loader
from workbench.templates.template import Template, TemplateLike
from workbench.tokens.load import as_vocabulary
from workbench.tokens.models import template_for

_PARTS = {
    "image": ("image_processor",),
    "audio": ("feature_extractor", "audio_processor"),
}  # Of a processor.
# For models whose placeholder is more than their processor's token.
_IMAGE_TAGS = {"minicpmv": "(<image>./</image>)\n", "phi3_v": "<|image_{n}|>\n"}
_VISION_TAG = "<|vision_start|><|image_pad|><|vision_end|>"


class Model:
    def __init__(
        self,
        source: Any,
        *,
        tokenizer: Any = None,
        device: Any = "auto",
        dtype: Any = "auto",
        attention: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        """`source` is a Hub id, a folder or a transformers model. `tokenizer` may be a processor."""
        self._files = ModelFiles(source) if isinstance(source, str | os.PathLike) else None
        self._given: Any = None if self._files else source
        if self._files is None and (tokenizer is None or not hasattr(source, "generate")):
            raise ModelError(
                "Give a model id or folder, or a transformers model together with its tokenizer=."
            )
        self.name: str = (
            self._files.name if self._files else source.name_or_path or type(source).__name__
        )
        self._parts = source if tokenizer is None else tokenizer
        self._options = {"trust_remote_code": trust_remote_code}
        self._dtype, self._attention = dtype, attention
        self.vocabulary = as_vocabulary(self._parts, trust_remote_code=trust_remote_code)
        self.device: Device = choose_device(
            source.device if self._given is not None and device == "auto" else device
        )
        self.lock = threading.RLock()  # One generation at a time.
        self.cache = PrefixCache()
        self.load_ms: float | None = None

    def template(self, override: TemplateLike | None = None) -> Template:
        return (
            self._own_template
            if override is None
            else template_for(self._parts, self.vocabulary, override)
        )

    @cached_property
    def _own_template(self) -> Template:
        return template_for(self._parts, self.vocabulary)

    @cached_property
    def config(self) -> Any:
        from transformers import AutoConfig

        return self._given.config if self._files is None else self._load(AutoConfig)

    @cached_property
    def processor(self) -> Any:
        """None for a model that takes only text."""
        if hasattr(self._parts, "tokenizer"):
            return self._parts
        names = ("preprocessor_config.json", "processor_config.json")
        if self._files is None or not any(self._files.find(name) for name in names):
            return None
        from transformers import AutoProcessor

        return self._load(AutoProcessor)

    @cached_property
    def media_tokens(self) -> dict[str, str]:
        """The token that the processor expands, for each modality that it takes. Video goes in as images."""
        return {
            modality: str(token)
            for modality, parts in _PARTS.items()
            if any(hasattr(self.processor, part) for part in parts)
            and (token := getattr(self.processor, f"{modality}_token", None))
        }

    @cached_property
    def placeholders(self) -> dict[str, str]:
        tags = dict(self.media_tokens)
        if tags.get("image") == "<|image_pad|>":
            tags["image"] = _VISION_TAG
        return tags | (
            {"image": _IMAGE_TAGS[kind]} if (kind := self.config.model_type) in _IMAGE_TAGS else {}
        )

    @cached_property
    def sample_rate(self) -> int:
        extractor = next(
            filter(None, (getattr(self.processor, part, None) for part in _PARTS["audio"])), None
        )
        return int(getattr(extractor, "sampling_rate", SAMPLE_RATE))

    @cached_property
    def loader(self) -> Loader:
        return Loader(decode_tensors, self.sample_rate)

    @property
    def context_length(self) -> int | None:
        if self._files is not None:
            return self.vocabulary.context_length
        return getattr(self.config.get_text_config(), "max_position_embeddings", None)

    @property
    def is_loaded(self) -> bool:
        return "weights" in self.__dict__

    @cached_property
    def weights(self) -> Any:
        if self._files is None:
            dtype = None if self._dtype == "auto" else self._torch_dtype()
            return self._given.to(device=self.device.handle, dtype=dtype).eval()
        import transformers

        start, kind = time.perf_counter(), type(self.config)
        classes = [transformers.AutoModelForImageTextToText, transformers.AutoModelForMultimodalLM]
        fitting = [
            each for each in classes if self.processor is not None and kind in each._model_mapping
        ]
        options = {"dtype": self._torch_dtype(), "attn_implementation": self._attention}
        weights = self._load((fitting or [transformers.AutoModelForCausalLM])[0], **options)
        try:
            weights = weights.to(self.device.handle).eval()
        except RuntimeError as error:
            raise ModelError(
                f"{self.name} does not fit on {self.device.name}. Use a smaller dtype or model."
            ) from error
        self.device.synchronize()
        self.load_ms = (time.perf_counter() - start) * 1000
        return weights

    def _torch_dtype(self) -> Any:
        """`auto` is the checkpoint's, but float32 on a CPU with room for it: most emulate half precision slowly."""
        import torch

        if self._dtype == "auto":
            return (
                torch.float32
                if self.device.handle.type == "cpu" and self._fits_in_float32()
                else "auto"
            )
        dtype = getattr(torch, self._dtype, None) if isinstance(self._dtype, str) else self._dtype
        if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
            raise ModelError(
                f"The dtype {self._dtype!r} is unknown. Use auto, float32, bfloat16 or float16."
            )
        return dtype

    def _fits_in_float32(self) -> bool:
        import psutil

        index = self._files.json("model.safetensors.index.json") if self._files else {}
        return bool(
            3 * index.get("metadata", {}).get("total_size", 0) < psutil.virtual_memory().available
        )

    def _load(self, kind: Any, **options: Any) -> Any:
        assert self._files is not None
        try:
            return kind.from_pretrained(self._files.location, **self._options, **options)
        except Exception as error:
            raise explain_failure(self.name, error) from error

    @property
    def eos_ids(self) -> frozenset[int]:
        """Both the generation config's and the tokenizer's, as vLLM does."""
        listed = self.weights.generation_config.eos_token_id
        return self.vocabulary.eos_ids.union(
            [] if listed is None else listed if isinstance(listed, list) else [listed]
        )
