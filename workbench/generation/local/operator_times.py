"""The time of a decoding step by layer and by operator, from `torch.profiler`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import ProfilerActivity, profile, record_function

from workbench.generation.choice import ChoiceUpdate
from workbench.generation.generate import Listener

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_LAYER_PREFIX = "layer: "


@dataclass(frozen=True)
class OperatorTimes:
    """Milliseconds for each step: those of the GPU's kernels if `are_kernels`, else the host's."""

    by_layer: dict[str, float]
    by_operator: dict[str, float]
    are_kernels: bool


def time_operators(
    weights: "PreTrainedModel", run: Callable[[Listener], object], most_steps: int
) -> OperatorTimes | None:
    """Profile the first decoding steps of `run(listener)`. None if it ends at its first token."""
    on_cuda = weights.device.type == "cuda"
    activities = [ProfilerActivity.CPU]
    if on_cuda:
        activities.append(ProfilerActivity.CUDA)
    profiler = profile(activities=activities)
    tokens = 0

    def has_enough(update: ChoiceUpdate) -> bool:
        nonlocal tokens
        if update.choice == 0 and update.token_id is not None:
            tokens += 1
            if tokens == 1:  # The prefill is over.
                profiler.start()
        return tokens > most_steps

    try:
        with _named_layers(weights):
            run(has_enough)
    finally:
        if tokens:
            profiler.stop()
    if tokens < 2:
        return None
    return _times_per_step(profiler.events() or (), tokens - 1, on_cuda=on_cuda)


@contextmanager
def _named_layers(weights: "PreTrainedModel") -> Iterator[None]:
    """Make each module's forward pass a scope in the profile, named after its class."""
    scopes: list[record_function] = []

    def enter(module: torch.nn.Module, _: object) -> None:
        scope = record_function(_LAYER_PREFIX + type(module).__name__)
        scope.__enter__()
        scopes.append(scope)

    def leave(*_: object) -> None:
        scopes.pop().__exit__(None, None, None)

    with ExitStack() as hooks:
        for module in weights.modules():
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        yield


def _times_per_step(events: Iterable[FunctionEvent], steps: int, *, on_cuda: bool) -> OperatorTimes:
    by_layer: dict[str, float] = defaultdict(float)
    by_operator: dict[str, float] = defaultdict(float)
    for event in events:
        if not event.name.startswith("aten::"):
            continue
        total_us = event.self_device_time_total if on_cuda else event.self_cpu_time_total
        step_ms = total_us / 1000 / steps
        by_operator[event.name] += step_ms
        by_layer[_innermost_layer(event)] += step_ms
    return OperatorTimes(dict(by_layer), dict(by_operator), are_kernels=on_cuda)


def _innermost_layer(event: FunctionEvent) -> str:
    scope: FunctionEvent | None = event
    while scope is not None:
        if scope.name.startswith(_LAYER_PREFIX):
            return str(scope.name).removeprefix(_LAYER_PREFIX)
        scope = scope.cpu_parent
    return "outside the model"
