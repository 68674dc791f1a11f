"""Loading a model's weights from its files: the class, the dtype, the devices and the adapter."""

import copy
from typing import TYPE_CHECKING, Any

import torch
import transformers

from workbench.core.errors import ModelError
from workbench.generation.assets import ModelAssets
from workbench.generation.local.devices import Device, is_out_of_memory
from workbench.generation.local.memory import free_bytes
from workbench.generation.local.placement import torch_dtype
from workbench.generation.local.weights import DeviceMap

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# Four bytes for each parameter, and half as much again for the file's pages and for generating.
_FLOAT32_BYTES_A_PARAMETER = 6


class WeightLoader:
    """The loader of one model with one set of settings."""

    def __init__(
        self,
        assets: ModelAssets,
        device: Device,
        dtype: str | torch.dtype,
        attention: str | None,
        device_map: DeviceMap | None,
    ) -> None:
        self._assets = assets
        self._device = device
        self._attention = attention
        self._device_map = device_map
        self._auto_class = _auto_class(assets)
        self._is_quantized = getattr(assets.config, "quantization_config", None) is not None
        self._dtype = self._auto_dtype() if dtype == "auto" else torch_dtype(dtype)

    def load(self) -> "PreTrainedModel":
        """The model in eval mode, on its devices."""
        weights = self._load_adapted()
        if self._device_map is not None or self._is_quantized:
            return weights.eval()
        try:
            return weights.to(self._device.handle).eval()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise ModelError(
                f"{self._assets.name} does not fit on {self._device.name}. "
                "Use a smaller dtype or model, or the device map 'auto'."
            ) from error

    def _load_adapted(self) -> "PreTrainedModel":
        files = self._assets.files
        if files is None or files.adapter is None:
            return self._load_as(self._auto_class)
        from workbench.generation.local.adapters import AdapterMisfit, with_adapter

        text_class = transformers.AutoModelForCausalLM
        has_text_class = type(self._assets.config) in text_class._model_mapping
        try:
            return with_adapter(self._load_as(self._auto_class), files.adapter, files.base.name)
        except AdapterMisfit:
            if self._auto_class is text_class or not has_text_class:
                raise
        # A vision model is often tuned as its text part alone, whose modules have other names.
        return with_adapter(self._load_as(text_class), files.adapter, files.base.name)

    def _load_as(self, auto_class: Any) -> "PreTrainedModel":
        options: dict[str, object] = {"dtype": self._dtype, "attn_implementation": self._attention}
        if self._device_map is not None:
            options["device_map"] = self._device_map
        elif self._is_quantized:  # Most such weights can't be moved once they are loaded.
            options["device_map"] = self._device.handle
        return self._assets.load(auto_class, **options)

    def _auto_dtype(self) -> str | torch.dtype:
        """The checkpoint's dtype, but float32 on a CPU with room for it.

        Most CPUs emulate half precision slowly.
        """
        if self._device.handle.type != "cpu" or self._is_quantized:
            return "auto"
        parameters = self._parameter_count()
        if parameters is None:
            return "auto"
        if parameters * _FLOAT32_BYTES_A_PARAMETER < free_bytes(self._device):
            return torch.float32
        return "auto"

    def _parameter_count(self) -> int | None:
        """The count from the config alone, so it holds however the weights are stored."""
        config = copy.deepcopy(self._assets.config)  # Building a model writes to its config.
        try:
            with torch.device("meta"):
                empty = self._auto_class.from_config(
                    config, trust_remote_code=self._assets.trust_remote_code
                )
        except Exception:  # Loading meets the same fault, and explains it.
            return None
        return int(empty.num_parameters())


def _auto_class(assets: ModelAssets) -> Any:
    """The class that loads the model with all that it can take as input."""
    config_class = type(assets.config)
    is_text_model = config_class in transformers.AutoModelForCausalLM._model_mapping
    if assets.processor is not None or not is_text_model:
        multimodal = (
            transformers.AutoModelForImageTextToText,
            transformers.AutoModelForMultimodalLM,
        )
        for auto_class in multimodal:
            if config_class in auto_class._model_mapping:
                return auto_class
    return transformers.AutoModelForCausalLM
