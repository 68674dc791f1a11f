"""A stretch of a prompt as the inputs of `model.generate`, after what a cache has already."""

import inspect
from dataclasses import dataclass
from typing import Any

import torch
from transformers import Cache

from workbench.generation.backend import ModelInputs
from workbench.generation.local.media_inputs import media_arguments
from workbench.generation.local.weights import LocalModel
from workbench.measuring.stopwatch import Stopwatch


@dataclass(frozen=True)
class PromptInputs:
    """One prompt for one model. In each method, the cache holds the first `start` tokens."""

    model: LocalModel
    inputs: ModelInputs
    stopwatch: Stopwatch

    def arguments(self, cache: Cache | None, start: int, stop: int) -> dict[str, Any]:
        """The arguments with which generating goes on from the token before `stop`."""
        ids = torch.tensor([self.inputs.ids[:stop]], device=self.model.device.handle)
        arguments: dict[str, Any] = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if cache is not None:
            arguments |= {"cache": cache, "cache_implementation": None, "use_cache": True}
        if self.inputs.media:
            with self.stopwatch.phase("preprocessing"):
                arguments |= media_arguments(self.model, self.inputs, start, stop)
        if start and "position_ids" in inspect.signature(self.model.inner.forward).parameters:
            arguments["position_ids"] = self._positions()[..., :stop]
        return arguments

    def compute(self, cache: Cache, start: int, stop: int) -> None:
        """Put the tokens up to `stop` into the cache. The token after them is thrown away."""
        self.model.weights.generate(
            **self.arguments(cache, start, stop),
            max_new_tokens=1,
            do_sample=False,
            num_beams=1,
            num_return_sequences=1,
            pad_token_id=min(self.model.eos_ids, default=0),
        )

    def _positions(self) -> torch.Tensor:
        """The positions that the prompt has without a cache.

        Given a cache, Qwen's vision models would shift them by the last request's `rope_deltas`.
        """
        device = self.model.device.handle
        ids = torch.tensor([self.inputs.ids], device=device)
        arguments: dict[str, Any] = {"attention_mask": torch.ones_like(ids)}
        tensors = self.inputs.media.tensors if self.inputs.media else {}
        for name, value in tensors.items():
            if not name.startswith("pixel_"):
                arguments[name] = torch.as_tensor(value, device=device)
        inner = self.model.inner
        positions: torch.Tensor = inner._prepare_position_ids_for_generation(ids, arguments)
        return positions
