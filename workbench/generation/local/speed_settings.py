"""The settings of torch and transformers that decide how fast a model runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from workbench.generation.local.steps import generating_module

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# At its own limit of 8, torch stops compiling and only logs that. Each row of a sweep needs one.
_MOST_COMPILATIONS = 256


def thread_count() -> int:
    """The number of CPU threads that torch uses now."""
    return torch.get_num_threads()


@contextmanager
def using_threads(count: int | None) -> Iterator[None]:
    """Run a block with so many CPU threads. None leaves their number as it is."""
    if count is None:
        yield
        return
    count_before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(count_before)


def attention_name(weights: "PreTrainedModel") -> str | None:
    """The attention that a model was loaded with, such as "sdpa"."""
    name: str | None = weights.config._attn_implementation
    return name


def compile_arguments(compile: bool | None) -> dict[str, object]:
    """The arguments that make `model.generate` compile its step, or keep it from doing so.

    With None there are none. On a GPU, transformers then compiles whenever the cache is static.
    """
    from transformers import CompileConfig

    if compile is None:
        return {}
    if not compile:
        return {"disable_compile": True}
    config = CompileConfig()  # On CUDA, it records graphs.
    config._compile_all_devices = True  # Otherwise transformers skips compiling on a CPU.
    return {"cache_implementation": "static", "compile_config": config, "disable_compile": False}


@dataclass
class CompileWatch:
    """Whether a generation has used a compiled step."""

    has_compiled: bool = False


@contextmanager
def watching_compile(weights: "PreTrainedModel") -> Iterator[CompileWatch]:
    """Find out whether transformers compiles. It may do so unasked, or decline when it is asked."""
    from torch._dynamo import config as dynamo_config

    model = generating_module(weights)
    get_compiled_call = model.get_compiled_call
    watch = CompileWatch()

    def noting(compile_config: object) -> object:
        call = get_compiled_call(compile_config)
        watch.has_compiled = call != model.__call__
        return call

    model.get_compiled_call = noting
    try:
        with dynamo_config.patch(recompile_limit=_MOST_COMPILATIONS):
            yield watch
    finally:
        del model.get_compiled_call
