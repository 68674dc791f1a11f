"""The time of a decoding step by layer and by operator, from `torch.profiler`."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch._C._autograd import DeviceType
from torch._library.custom_ops import OPDEFS
from torch.autograd.profiler_util import FunctionEvent
from torch.profiler import ProfilerActivity, profile, record_function

from workbench.generation.local.devices import Device
from workbench.generation.local.steps import before_each_step

_LAYER_PREFIX = "layer: "
_OUTSIDE = "outside the model"
_UNKNOWN_LAYER = "not traced to a layer"
_MATRIX_PRODUCT = re.compile(r"mm$|mm_|mv$|linear|matmul|attention|convolution")
_RUNTIME_CALL = re.compile(r"(cuda|cu|hip)[A-Z]\w*")  # Triton calls the driver's cuLaunchKernel.
_LONG_CALL_US = 100  # Starting an operator takes a few microseconds.


@dataclass(frozen=True)
class OperatorTimes:
    """Milliseconds for each step: those of the GPU's kernels if `are_kernels`, else the CPU's.

    `busy_ms` is the part that is work, and not the cost of starting it. It is None, and the tables
    are empty, where the profiler can't see the device's work.
    """

    by_layer: dict[str, float] = field(default_factory=dict)
    by_operator: dict[str, float] = field(default_factory=dict)
    busy_ms: float | None = None
    are_kernels: bool = False


class _Cost(NamedTuple):
    layer: str
    operator: str
    time_us: float
    is_work: bool


def time_operators(
    weights: torch.nn.Module, device: Device, run: Callable[[], object]
) -> OperatorTimes | None:
    """Profile the decoding steps of `run()`, which must not compile. None if it has none."""
    if device.handle.type not in ("cpu", "cuda"):
        # The profiler would time only the host's queueing, and its waits wherever they fall.
        return OperatorTimes()
    on_cuda = device.handle.type == "cuda"
    activities = [ProfilerActivity.CPU]
    if on_cuda:
        activities.append(ProfilerActivity.CUDA)
    profiler = profile(activities=activities)
    steps = 0

    with ExitStack() as stack:

        def begin_step() -> None:
            nonlocal steps
            if not steps:
                device.synchronize()  # No kernel of the prefill may be left.
                stack.enter_context(profiler)
            steps += 1

        with before_each_step(weights, begin_step), _named_layers(weights), _named_operators():
            run()
    if not steps:
        return None
    return times_per_step(profiler.events() or (), steps, on_cuda=on_cuda)


def times_per_step(events: Sequence[FunctionEvent], steps: int, *, on_cuda: bool) -> OperatorTimes:
    """The profiler's events of so many steps, added up."""
    costs = list(_kernel_costs(events) if on_cuda else _cpu_costs(events))
    if not costs:  # Without CUPTI, or without the right to use it, no kernel is recorded.
        return OperatorTimes()
    by_layer: dict[str, float] = defaultdict(float)
    by_operator: dict[str, float] = defaultdict(float)
    busy_ms = 0.0
    for cost in costs:
        step_ms = cost.time_us / 1000 / steps
        by_layer[cost.layer] += step_ms
        by_operator[cost.operator] += step_ms
        if cost.is_work:
            busy_ms += step_ms
    return OperatorTimes(dict(by_layer), dict(by_operator), busy_ms, are_kernels=on_cuda)


@contextmanager
def _named_layers(weights: torch.nn.Module) -> Iterator[None]:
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
        try:
            yield
        finally:
            while scopes:  # An error left them open.
                leave()


@contextmanager
def _named_operators() -> Iterator[None]:
    """Send custom operators through torch's dispatcher, where the profiler records them.

    Since torch 2.14, those that are written in Python take a short cut past it.
    """
    with ExitStack() as undo:
        for definition in list(OPDEFS.values()):
            operator = definition._opoverload
            if getattr(operator, "_pyobj_dispatcher", None) is not None:
                operator._enable_pyobj_dispatch(False)
                undo.callback(operator._enable_pyobj_dispatch, True)
        yield


def _cpu_costs(events: Iterable[FunctionEvent]) -> Iterator[_Cost]:
    """Each operator's own time, which on a CPU includes the cost of starting it."""
    for event in filter(_is_operator, events):
        callers = list(_outwards(event))
        time_us = event.self_cpu_time_total
        is_work = time_us >= _LONG_CALL_US or any(map(_does_arithmetic, callers))
        yield _Cost(_innermost_layer(callers), event.name, time_us, is_work)


def _kernel_costs(events: Sequence[FunctionEvent]) -> Iterator[_Cost]:
    """Each kernel's time, under the operator that launched it, or else under its own name.

    torch ties a kernel only to an operator, and one from Triton or an extension may have none.
    But every kernel shares its id with the call that launched it, whose time gives its place.
    """
    on_host = [event for event in events if event.device_type == DeviceType.CPU]
    launches = {event.id: event for event in on_host if _RUNTIME_CALL.fullmatch(event.name)}
    scopes = [event for event in on_host if _is_operator(event) or _is_layer(event)]
    scopes.sort(key=lambda event: (event.time_range.start, -event.time_range.end))
    for kernel in events:
        # Each layer's scope has a copy on the device, which spans its kernels and their gaps.
        if kernel.device_type != DeviceType.CUDA or kernel.is_user_annotation:
            continue
        time_us = kernel.time_range.elapsed_us()
        if kernel.id not in launches:
            yield _Cost(_UNKNOWN_LAYER, kernel.name, time_us, is_work=True)
            continue
        callers = _open_at(launches[kernel.id].time_range.start, scopes)
        name = kernel.name
        if callers and _is_operator(callers[0]):
            name = callers[0].name
        yield _Cost(_innermost_layer(callers), name, time_us, is_work=True)


def _open_at(time_us: float, scopes: Sequence[FunctionEvent]) -> list[FunctionEvent]:
    """The events that were under way at a time, the innermost first."""
    begun = bisect_right(scopes, time_us, key=lambda event: event.time_range.start)
    if not begun:
        return []
    return [event for event in _outwards(scopes[begun - 1]) if event.time_range.end > time_us]


def _outwards(event: FunctionEvent | None) -> Iterator[FunctionEvent]:
    while event is not None:
        yield event
        event = event.cpu_parent


def _innermost_layer(callers: Iterable[FunctionEvent]) -> str:
    for event in filter(_is_layer, callers):
        return str(event.name).removeprefix(_LAYER_PREFIX)
    return _OUTSIDE


def _is_layer(event: FunctionEvent) -> bool:
    return bool(event.name.startswith(_LAYER_PREFIX))


def _is_operator(event: FunctionEvent) -> bool:
    """Whether it is torch's operator, a custom one or an autograd function."""
    if event.is_user_annotation or _RUNTIME_CALL.fullmatch(event.name):
        return False
    return " " not in event.name  # The profiler's own costs have names like "Command Buffer Full".


def _does_arithmetic(event: FunctionEvent) -> bool:
    """Whether it is a matrix product, or a custom operator, which often stands for one."""
    if not _is_operator(event):
        return False
    return not event.name.startswith("aten::") or bool(_MATRIX_PRODUCT.search(event.name))
