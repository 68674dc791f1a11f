"""A model's weights, loaded when they are first needed. Importing this loads no torch."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from workbench.core.errors import ModelError
from workbench.core.finding import Finding
from workbench.generation.assets import ModelAssets
from workbench.generation.backend import ModelInputs
from workbench.generation.local.prefix_cache import PrefixCache

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedModel

    from workbench.generation.local.devices import Device
    from workbench.generation.local.encoder_output import EncoderLayout

DeviceMap = str | Mapping[str, int | str]
"""transformers' `device_map`: a strategy such as "auto", or a device for each module."""

Continuation = Literal["any tokens", "one token", "nothing"]
"""What a model can rightly compute in one pass on top of a cache."""


class LocalModel:
    """A transformers model on a device, with its assets and its cache of recent prefixes.

    The weights load last, so that a bad request fails before a download. `given` is a model that
    is loaded already. It stays where it is, unless `device` or `dtype` says otherwise.
    """

    def __init__(
        self,
        assets: ModelAssets,
        *,
        given: "PreTrainedModel | None" = None,
        device: "str | torch.device" = "auto",
        dtype: "str | torch.dtype" = "auto",
        attention: str | None = None,
        device_map: DeviceMap | None = None,
    ) -> None:
        if device_map is not None and given is not None:
            raise ModelError("This model is loaded already. Give device_map with a model's name.")
        if device_map is not None and device != "auto":
            raise ModelError("A device map chooses the devices. Give it or a device, not both.")
        self.assets = assets
        self.lock = threading.RLock()  # One generation at a time.
        self.prefix_cache = PrefixCache()
        self.load_ms: float | None = None
        self.load_findings: list[Finding] = []
        # Found by experiment, when they are first needed.
        self.encoder_layout: EncoderLayout | None = None
        self.continuation: Continuation | None = None
        self._given = given
        self._dtype = dtype
        self._attention = attention
        self._device_map = device_map
        self._weights: PreTrainedModel | None = None
        self._device_name = device
        self._device: Device | None = None
        self._is_shared = given is not None
        self._fingerprint: object = None
        if device not in ("auto", "cpu"):
            _ = self.device  # Refuses a missing one now.

    @property
    def device(self) -> "Device":
        """Where the model takes its inputs. This follows a model that its owner moves."""
        from workbench.generation.local.devices import choose_device
        from workbench.generation.local.placement import input_device

        weights = self._weights
        if weights is None and self._device_name == "auto":
            weights = self._given
        if weights is not None:
            handle = input_device(weights)
            if self._device is None or self._device.handle != handle:
                self._device = choose_device(handle)
        elif self._device is None:
            self._device = choose_device(self._device_name)
        return self._device

    @property
    def is_loaded(self) -> bool:
        return self._weights is not None

    @property
    def weights(self) -> "PreTrainedModel":
        """The transformers or PEFT model, which the first use loads."""
        if self._weights is None:
            self.load()
        return self._weights

    @property
    def inner(self) -> "PreTrainedModel":
        """The model whose forward pass `generate` calls, without PEFT's or compile's wrapper."""
        from workbench.generation.local.steps import generating_module

        return generating_module(self.weights)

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
            from workbench.generation.local.placement import placed

            self._weights = placed(self._given, self._device_name, self._dtype)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Hold the loaded model in eval mode. One that is being trained gets its modes back."""
        with self.lock:
            modules = list(self.weights.modules())
            modes = [module.training for module in modules]
            if not any(modes):
                yield
                return
            self.weights.eval()
            try:
                yield
            finally:
                # `train` also sets a module's children, which come after it in the list.
                for module, was_training in zip(modules, modes, strict=True):
                    if module.training != was_training:
                        module.train(was_training)

    def share(self) -> "PreTrainedModel":
        """The weights, for someone who may change them. From now on, reuse checks for that."""
        if not self._is_shared:
            with self.lock:
                self._is_shared = True
                if not self.prefix_cache.is_empty:
                    self.note_state()
        return self.weights

    def note_state(self) -> None:
        """Remember what the model is like, now that the prefix cache holds some of its work."""
        if self._is_shared and self._fingerprint is None:
            from workbench.generation.local.fingerprint import fingerprint

            self._fingerprint = fingerprint(self.weights)

    def forget_stale_prefixes(self) -> None:
        """Empty the prefix cache if the model has changed since it was filled."""
        if not self._is_shared:
            return
        from workbench.generation.local.fingerprint import fingerprint

        if self.prefix_cache.is_empty or fingerprint(self.weights) != self._fingerprint:
            self.prefix_cache.clear()
            self._fingerprint = None

    def variant(self, *, dtype: str | None = None, attention: str | None = None) -> "LocalModel":
        """The same model, to be loaded again from its files with another dtype or attention."""
        assets = self.assets
        if assets.files is None:
            assets = ModelAssets(assets.name, trust_remote_code=assets.trust_remote_code)
        return LocalModel(
            assets,
            device=self.device.handle if self._given is not None else self._device_name,
            dtype=dtype or self._dtype,
            attention=attention or self._attention,
            device_map=self._device_map,
        )

    def _load_from_files(self) -> "PreTrainedModel":
        from workbench.generation.local.devices import choose_device
        from workbench.generation.local.loading import WeightLoader

        device = choose_device(self._device_name)
        loader = WeightLoader(self.assets, device, self._dtype, self._attention, self._device_map)
        start = time.perf_counter()  # Importing transformers is no part of the load time.
        weights = loader.load()
        self.load_findings = loader.findings
        device.synchronize()
        self.load_ms = (time.perf_counter() - start) * 1000
        return weights


def require_known_ids(model: LocalModel, inputs: ModelInputs) -> None:
    """Refuse a token that has no embedding. On CUDA, looking it up ruins the process."""
    table = model.weights.get_input_embeddings()
    rows: int = getattr(table, "num_embeddings", None) or table.weight.shape[0]
    # Some models replace their media tokens before the lookup.
    items = inputs.media.token_ranges if inputs.media else ()
    for position, token_id in enumerate(inputs.ids):
        if token_id >= rows and not any(position in item for item in items):
            raise ModelError(
                f"The prompt has {model.assets.vocabulary.token_text(token_id)!r} (id {token_id}), "
                f"but the model has embeddings only for ids below {rows}. Call "
                "resize_token_embeddings after adding tokens, and save the embeddings too."
            )
