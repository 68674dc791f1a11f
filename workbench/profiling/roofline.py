"""Why decoding is as slow as it is: the memory-bandwidth floor, and time by layer and operator."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from workbench.generation.choice import ChoiceUpdate
from workbench.generation.local.devices import Device
from workbench.profiling.report import Floor, Operators

_PROBE_BYTES = 512 * 2**20  # Past any processor cache.
_LAYER = "layer: "
_MATRIX_WORK = ("mm", "linear", "matmul", "gemv", "attention")
_SHOWN = 12


def bandwidth(device: Device) -> float:
    """Bytes a second: the best of several reads of one large tensor."""
    data, best = torch.ones(_PROBE_BYTES // 4, device=device.handle), float("inf")
    for _ in range(6):
        start = device.mark()
        data.sum()
        end = device.mark()
        device.synchronize()
        best = min(best, device.elapsed_ms(start, end))
    return _PROBE_BYTES / best * 1000


def floor_of(weights: Any, device: Device, cache_bytes: int) -> Floor:
    """A step reads the decoder's weights, the output head and the cache, but of the embedding table only one row."""
    config, table = weights.config.get_text_config(), weights.get_input_embeddings().weight
    experts = getattr(config, "num_local_experts", None) or getattr(config, "num_experts", None)
    active = getattr(config, "num_experts_per_tok", 1) / experts if experts else 1
    decoder = weights.get_decoder().named_parameters()
    head = weights.get_output_embeddings().weight
    own = [(name, each) for name, each in decoder if each is not table and each is not head]
    total = (
        sum(each.nbytes * (active if ".experts." in name else 1) for name, each in own)
        + head.nbytes
        + cache_bytes
    )
    rate = bandwidth(device)
    return Floor(rate, int(total), total / rate * 1000)


@contextmanager
def _named_layers(weights: Any) -> Iterator[None]:
    scopes: list[Any] = []

    def enter(module: Any, _: Any) -> None:
        scopes.append(record_function(_LAYER + type(module).__name__).__enter__())

    def leave(*_: Any) -> None:
        scopes.pop().__exit__(None, None, None)

    with ExitStack() as undo:
        for module in weights.modules():
            undo.enter_context(module.register_forward_pre_hook(enter))
            undo.enter_context(module.register_forward_hook(leave))
        yield


def operators_of(
    weights: Any,
    run: Callable[[Callable[[ChoiceUpdate], bool]], Any],
    steps: int,
    tpot_ms: float,
    floor: Floor,
) -> Operators | None:
    """Profile up to `steps` decoding steps of one more run. `run` takes the listener for its tokens."""
    on_cuda = weights.device.type == "cuda"
    profiler = profile(
        activities=[ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if on_cuda else [])]
    )
    seen = 0

    def listen(piece: ChoiceUpdate) -> bool:
        nonlocal seen
        if piece.choice == 0 and piece.token_id is not None:
            seen += 1
            if seen == 1:
                profiler.start()
        return seen > steps

    try:
        with _named_layers(weights):
            run(listen)
    finally:
        if seen:
            profiler.stop()
    if seen < 2:
        return None
    layers: Counter[str] = Counter()
    operators: Counter[str] = Counter()
    for event in profiler.events() or ():
        if event.name.startswith("aten::"):
            ms = (
                (event.self_device_time_total if on_cuda else event.self_cpu_time_total)
                / 1000
                / (seen - 1)
            )
            operators[event.name] += ms
            layers[_layer_of(event)] += ms
    matrix_ms = sum(
        ms for name, ms in operators.items() if any(word in name for word in _MATRIX_WORK)
    )
    verdict = _verdict(
        sum(operators.values()) if on_cuda else matrix_ms, tpot_ms, floor.floor_ms, on_cuda=on_cuda
    )
    return Operators(
        dict(layers.most_common(_SHOWN)), dict(operators.most_common(_SHOWN)), *verdict
    )


def _layer_of(event: Any) -> str:
    while event is not None and not event.name.startswith(_LAYER):
        event = event.cpu_parent
    return str(event.name.removeprefix(_LAYER)) if event else "outside the model"


def _verdict(busy_ms: float, tpot_ms: float, floor_ms: float, *, on_cuda: bool) -> tuple[str, str]:
    work = "Kernels run" if on_cuda else "Matrix products run"
    facts = f"{work} for {busy_ms:.1f} ms of each {tpot_ms:.1f} ms step, and the floor is {floor_ms:.1f} ms."
    if busy_ms < tpot_ms / 2:
        return (
            "launch-bound",
            f"{facts} Most time goes to starting small operations: compile with a static cache.",
        )
    if busy_ms < 2.5 * floor_ms:
        return (
            "memory-bound",
            f"{facts} Most time goes to reading weights: use a smaller dtype, or a larger batch.",
        )
    return (
        "compute-bound",
        f"{facts} The arithmetic is slower than the memory: try another dtype, or more threads.",
    )
