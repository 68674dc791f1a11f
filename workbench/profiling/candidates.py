"""The settings that a device and a model have, and how a user asks for each."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

import psutil
from transformers.utils import is_flash_attn_2_available

from workbench.core.values import Json
from workbench.generation.local.devices import choose_device
from workbench.generation.local.steps import generating_module
from workbench.generation.local.weights import LocalModel
from workbench.profiling.axes import AxisValue
from workbench.tracing.setup import ModelSetup

# Rough, and meant to be on the high side, also for a CPU with two cores.
_COMPILE_BASE_S = 30.0
_COMPILE_LAYER_S = 2.0


class Candidate(NamedTuple):
    """One setting's other value. `obstacle` says why it can't be tried here."""

    name: str
    value: AxisValue
    obstacle: str | None = None


def candidates_of(model: LocalModel, present: Json) -> list[Candidate]:
    """Each value that differs from the present one, with what usually gains most first."""
    every = [
        *_dtypes(model),
        *_thread_counts(model),
        *_attentions(model),
        Candidate("compile", not present["compile"]),
    ]
    return [candidate for candidate in every if candidate.value != present[candidate.name]]


def compile_seconds(model: LocalModel) -> float:
    """A guess at the time to compile a step, which can't be interrupted."""
    config = generating_module(model.weights).config.get_text_config()
    layers: int = getattr(config, "num_hidden_layers", 0)
    return _COMPILE_BASE_S + _COMPILE_LAYER_S * layers


def as_flags(changes: Json) -> str:
    """The flags to add to `workbench trace`, `profile` or `ui`."""
    words = []
    for name, value in changes.items():
        if name != "compile":
            words += [f"--{name}", str(value)]
        elif value:
            words.append("--compile")
        else:
            words.append("--no-compile")
    return shlex.join(words)


def as_python(changes: Json, setup: ModelSetup, present: Json) -> str:
    """The code for a pipeline that has these changes, and the settings that were chosen before."""
    model = setup.backend.model
    is_given = model.assets.files is None
    options: Json = {}
    if not is_given:
        if model.device.handle != choose_device("auto").handle:
            options["device"] = str(model.device.handle)
        options["dtype"] = present["dtype"]
        if present["attention"] != "sdpa":
            options["attention"] = present["attention"]
        if model.assets.trust_remote_code:
            options["trust_remote_code"] = True
    for name in ("threads", "compile"):
        if getattr(setup.backend, name) is not None:
            options[name] = getattr(setup.backend, name)
    options |= changes

    lines = []
    arguments = [repr(model.assets.name)]
    if is_given:
        arguments = ["model", "tokenizer=tokenizer"]
        if model.assets.processor is not None:
            arguments = ["model", "processor=processor"]
        if "attention" in options:
            lines.append(f"model.set_attn_implementation({options.pop('attention')!r})")
    arguments += [f"{name}={value!r}" for name, value in options.items()]
    lines.append(f"pipeline = wb.Pipeline({', '.join(arguments)})")
    return "\n".join(lines)


def _dtypes(model: LocalModel) -> Iterator[Candidate]:
    kind = model.device.handle.type
    obstacle = None
    if model.device.emulates_bfloat16:
        obstacle = "This GPU only emulates it."
    yield Candidate("dtype", "bfloat16", obstacle)
    yield Candidate("dtype", "float16")
    if kind == "cpu":
        yield Candidate("dtype", "float32")


def _thread_counts(model: LocalModel) -> Iterator[Candidate]:
    """Every processor, one for each core, and half as many. This process may have only some."""
    usable = psutil.cpu_count() or 1
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):  # macOS has none.
        usable = len(process.cpu_affinity())
    if model.device.handle.type != "cpu":
        yield Candidate("threads", 1, "The GPU does the work, so the CPU's threads are not varied.")
        return
    cores = min(psutil.cpu_count(logical=False) or usable, usable)
    for count in dict.fromkeys((cores, usable, max(cores // 2, 1))):
        yield Candidate("threads", count)


def _attentions(model: LocalModel) -> Iterator[Candidate]:
    generating = generating_module(model.weights)
    unsupported = "The model does not have it."
    yield Candidate("attention", "sdpa", None if generating._supports_sdpa else unsupported)
    yield Candidate("attention", "eager")
    if model.device.handle.type != "cuda":
        return
    obstacle = None
    if not generating._supports_flash_attn:
        obstacle = unsupported
    elif not is_flash_attn_2_available():
        obstacle = "The flash-attn package is not installed."
    yield Candidate("attention", "flash_attention_2", obstacle)
