"""The decoding steps of a generation, told apart from its prefill while it runs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch
from transformers import PreTrainedModel


def generating_module(weights: torch.nn.Module) -> PreTrainedModel:
    """The model whose `generate` does the work. An adapter's wrapper only hands the call on."""
    return next(module for module in weights.modules() if isinstance(module, PreTrainedModel))


@contextmanager
def before_each_step(weights: torch.nn.Module, on_step: Callable[[], None]) -> Iterator[None]:
    """Call a function ahead of each forward pass of one generation, except the prefill's.

    Tokens can't mark the steps: on some devices, transformers streams them one step late.
    """
    model = generating_module(weights)
    is_chunked = bool(model.generation_config.prefill_chunk_size)
    has_begun = False

    def before_pass(_module: object, _args: object, inputs: Mapping[str, object]) -> None:
        nonlocal has_begun
        ids = inputs.get("input_ids")
        is_one_token = isinstance(ids, torch.Tensor) and ids.shape[-1] == 1
        if has_begun and (is_one_token or not is_chunked):
            on_step()
        has_begun = True

    with model.register_forward_pre_hook(before_pass, with_kwargs=True, prepend=True):
        yield
