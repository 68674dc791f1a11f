"""A model's weights, loaded when they are first needed. Importing this loads no torch."""

import threading
import time
from typing import TYPE_CHECKING

from workbench.core.errors import ModelError
from workbench.generation.assets import AutoClass, ModelAssets
from workbench.generation.local.prefix_cache import PrefixCache

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel

    from workbench.generation.local.devices import Device


class LocalModel:
    """A transformers model on a device, with its assets and its cache of recent prefixes.

    The weights load last, so that a bad request fails before a download. `given` is a model that
    is loaded already.
    """

    def __init__(
        self,
        assets: ModelAssets,
        *,
        given: "PreTrainedModel | None" = None,
        device: "str | torch.device" = "auto",
        dtype: "str | torch.dtype" = "auto",
        attention: str | None = None,
    ) -> None:
        self.assets = assets
        self.lock = threading.RLock()  # One generation at a time.
        self.prefix_cache = PrefixCache()
        self.load_ms: float | None = None
        self._given = given
        self._dtype = dtype
        self._attention = attention
        self._weights: PreTrainedModel | None = None
        self._device_name = device
        self._device: Device | None = None
        if given is not None and device == "auto":
            self._device_name = given.device
        if device not in ("auto", "cpu"):
            _ = self.device  # Refuses a missing one now.

    @property
    def device(self) -> "Device":
        if self._device is None:
            from workbench.generation.local.devices import choose_device

            self._device = choose_device(self._device_name)
        return self._device

    @property
    def is_loaded(self) -> bool:
        return self._weights is not None

    @property
    def weights(self) -> "PreTrainedModel":
        """The transformers model, which the first use loads."""
        if self._weights is None:
            self.load()
        return self._weights

    @property
    def dtype_name(self) -> str:
        return str(self.weights.dtype).removeprefix("torch.")

    @property
    def eos_ids(self) -> frozenset[int]:
        """The ids that end an answer: the generation config's and the tokenizer's, as in vLLM."""
        listed = self.weights.generation_config.eos_token_id
        if listed is None:
            listed = []
        elif not isinstance(listed, list):
            listed = [listed]
        return self.assets.vocabulary.eos_ids.union(listed)

    def load(self) -> None:
        """Put the weights on the device, unless they are there."""
        with self.lock:
            if self._weights is not None:
                return
            if self._given is None:
                self._weights = self._load_from_files()
                return
            dtype = None if self._dtype == "auto" else self._torch_dtype()
            self._weights = self._given.to(device=self.device.handle, dtype=dtype).eval()

    def variant(self, *, dtype: str | None = None, attention: str | None = None) -> "LocalModel":
        """The same model, to be loaded again from its files with another dtype or attention."""
        assets = self.assets
        if assets.files is None:
            assets = ModelAssets(assets.name, trust_remote_code=assets.trust_remote_code)
        return LocalModel(
            assets,
            device=self._device_name,
            dtype=dtype or self._dtype,
            attention=attention or self._attention,
        )

    def _load_from_files(self) -> "PreTrainedModel":
        device = self.device
        auto_class = self._auto_class()  # Importing transformers is no part of the load time.
        start = time.perf_counter()
        weights = self.assets.load(
            auto_class, dtype=self._torch_dtype(), attn_implementation=self._attention
        )
        try:
            weights = weights.to(device.handle).eval()
        except RuntimeError as error:
            raise ModelError(
                f"{self.assets.name} does not fit on {device.name}. Use a smaller dtype or model."
            ) from error
        device.synchronize()
        self.load_ms = (time.perf_counter() - start) * 1000
        return weights

    def _auto_class(self) -> AutoClass:
        import transformers

        config_class = type(self.assets.config)
        chosen: AutoClass = transformers.AutoModelForCausalLM
        if self.assets.processor is not None:
            multimodal = (
                transformers.AutoModelForImageTextToText,
                transformers.AutoModelForMultimodalLM,
            )
            fitting = (kind for kind in multimodal if config_class in kind._model_mapping)
            chosen = next(fitting, chosen)
        return chosen

    def _torch_dtype(self) -> "str | torch.dtype":
        """The dtype to load in.

        `auto` is the checkpoint's, but float32 on a CPU with room for it: most CPUs emulate half
        precision slowly.
        """
        import torch

        if self._dtype == "auto":
            if self.device.handle.type == "cpu" and self._fits_in_float32():
                return torch.float32
            return "auto"
        dtype: object = self._dtype
        if isinstance(dtype, str):
            dtype = getattr(torch, dtype, None)
        if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
            raise ModelError(
                f"The dtype {self._dtype!r} is unknown. Use auto, float32, bfloat16 or float16."
            )
        return dtype

    def _fits_in_float32(self) -> bool:
        import psutil

        if self.assets.files is None:
            return True
        index = self.assets.files.json("model.safetensors.index.json")
        checkpoint_bytes: int = index.get("metadata", {}).get("total_size", 0)
        return 3 * checkpoint_bytes < psutil.virtual_memory().available
