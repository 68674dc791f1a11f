"""The bytes of weights that a decoding step reads, counted by watching torch's operators."""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode, is_traceable_wrapper_subclass
from torch.utils._pytree import tree_leaves

from workbench.core.text import listing
from workbench.generation.local.steps import before_each_step, generating_module

Storage = tuple[torch.device, int]
"""A block of memory, as its device and its address."""
Span = tuple[int, int]
"""Where some bytes start and end in a storage."""


@dataclass(frozen=True)
class StepReads:
    """The distinct bytes of weights that a step reads. `caveats` say what that leaves out."""

    weight_bytes: int
    caveats: list[str]


def count_step_reads(weights: torch.nn.Module, run: Callable[[], object]) -> StepReads | None:
    """The mean over the decoding steps of `run()`, which must not compile. None if it has none."""
    held = {module: list(_weights_of(module)) for module in weights.modules()}
    storages = {_storage_of(tensor) for tensors in held.values() for tensor in tensors}
    steps: list[_Step] = []

    with ExitStack() as hooks:
        watching = hooks.enter_context(ExitStack())

        def begin_step() -> None:
            steps.append(_Step(storages))
            watching.enter_context(steps[-1])

        def note_call(module: torch.nn.Module, _: object) -> None:
            if steps:
                steps[-1].called.append(module)

        hooks.enter_context(before_each_step(weights, begin_step))
        model = generating_module(weights)
        hooks.enter_context(model.register_forward_hook(lambda *_: watching.close()))
        for module in held:
            hooks.enter_context(module.register_forward_pre_hook(note_call))
        run()

    if not steps:
        return None
    sizes = [step.read_bytes() + step.offloaded_bytes(held) for step in steps]
    caveats = list(_caveats(steps[0], held))
    if getattr(model, "quantization_method", "bitsandbytes") != "bitsandbytes":
        caveats.append("The model is quantized. Weights that only its kernels see are not counted.")
    return StepReads(round(statistics.fmean(sizes)), caveats)


class _Step(TorchDispatchMode):
    """While it is entered, it notes which bytes of some storages each operator reads."""

    supports_higher_order_operators = True  # Flex attention is one.

    def __init__(self, storages: set[Storage]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._storages = storages
        self.spans: dict[Storage, list[Span]] = defaultdict(list)
        self.called: list[torch.nn.Module] = []

    def __torch_dispatch__(
        self,
        operator: Any,
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        inputs = _tensors_in((args, kwargs))
        if any(map(is_traceable_wrapper_subclass, inputs)):
            return NotImplemented  # A quantized tensor then calls operators on its own parts.
        result = operator(*args, **kwargs)
        for tensor in inputs:
            storage = _storage_of(tensor)
            if storage not in self._storages or tensor.is_meta:
                continue
            is_view = any(_storage_of(output) == storage for output in _tensors_in(result))
            if not is_view:
                for part in _parts_read(operator.name(), tensor, args, kwargs):
                    self.spans[storage] += _spans_of(part)
        return result

    def read_bytes(self) -> int:
        return sum(map(_covered_bytes, self.spans.values()))

    def offloaded_bytes(self, held: Mapping[torch.nn.Module, list[torch.Tensor]]) -> int:
        """An offloaded layer holds placeholders, and fetches its weights whole when it runs."""
        fetched = {tensor for module in self.called for tensor in held[module] if tensor.is_meta}
        return sum(tensor.nbytes for tensor in fetched)

    def has_missed(self, tensors: list[torch.Tensor]) -> bool:
        """Whether a layer has weights, of which none was seen to be read."""
        if not tensors:
            return False
        return not any(tensor.is_meta or self._has_read(tensor) for tensor in tensors)

    def _has_read(self, tensor: torch.Tensor) -> bool:
        first_byte = int(tensor.storage_offset()) * tensor.element_size()
        spans = self.spans.get(_storage_of(tensor), ())
        return any(start < first_byte + tensor.nbytes and end > first_byte for start, end in spans)


def _weights_of(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    """A module's own tensors that a checkpoint holds. Those of its children are not among them."""
    tensors: list[object] = list(module.parameters(recurse=False))
    for name, buffer in module.named_buffers(recurse=False):
        if name not in module._non_persistent_buffers_set:
            tensors.append(buffer)
    # bitsandbytes keeps its scales beside the parameters.
    quantization = getattr(getattr(module, "weight", None), "quant_state", None)
    for state in (quantization, getattr(quantization, "state2", None)):
        tensors.append(getattr(state, "absmax", None))
    tensors.append(getattr(getattr(module, "state", None), "SCB", None))
    for tensor in _tensors_in(tensors):
        yield from _plain_parts(tensor)


def _plain_parts(tensor: torch.Tensor) -> Iterator[torch.Tensor]:
    if not is_traceable_wrapper_subclass(tensor):
        yield tensor
        return
    names, _ = tensor.__tensor_flatten__()
    for part in _tensors_in([getattr(tensor, name) for name in names]):
        yield from _plain_parts(part)


def _tensors_in(values: object) -> list[torch.Tensor]:
    """The dense tensors in nested lists and dicts."""
    leaves = tree_leaves(values)
    return [
        leaf for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided
    ]


def _storage_of(tensor: torch.Tensor) -> Storage:
    return tensor.device, tensor.untyped_storage().data_ptr()


def _parts_read(
    operator: str, tensor: torch.Tensor, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> list[torch.Tensor]:
    """Views of what an operator reads of one of its inputs. Most read all of it."""
    name = operator.partition("::")[2].partition(".")[0]
    if name.startswith(("new_", "sym_")) or name.endswith("_like"):
        return []  # These read only its shape.
    if tensor is args[0]:
        if name == "embedding":
            return _indexed(tensor, [args[1]])
        if name == "index":
            return _indexed(tensor, args[1])
        if name == "index_select":
            return _indexed(tensor.movedim(args[1], 0), [args[2]])
    elif "grouped_mm" in name and tensor.ndim == 3:
        return _chosen_experts(tensor, _tensors_in((args, kwargs)))
    return [tensor]


def _indexed(tensor: torch.Tensor, indexes: Sequence[torch.Tensor | None]) -> list[torch.Tensor]:
    """The slices that `tensor[*indexes]` copies. None leaves a dimension whole."""
    given = {dim: index for dim, index in enumerate(indexes) if index is not None}
    if any(index.dtype == torch.bool for index in given.values()):
        return [tensor]
    tensor = tensor.movedim(tuple(given), tuple(range(len(given))))
    columns = [index.flatten().tolist() for index in torch.broadcast_tensors(*given.values())]
    return [tensor[position] for position in set(zip(*columns, strict=True))]


def _chosen_experts(experts: torch.Tensor, inputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """The experts of a grouped product that get any token. Its offsets end each expert's rows."""
    for offsets in inputs:
        if offsets.shape == experts.shape[:1] and not offsets.is_floating_point():
            ends = offsets.tolist()
            starts = [0, *ends]
            return [experts[index] for index, end in enumerate(ends) if end > starts[index]]
    return [experts]


def _spans_of(view: torch.Tensor) -> list[Span]:
    """The bytes of its storage that a view covers, however it is sliced or transposed."""
    if not view.numel():
        return []
    run_length = 1
    jumps = []
    for stride, size in sorted(zip(view.stride(), view.shape, strict=True)):
        if stride == run_length:
            run_length *= size
        elif stride:
            jumps.append(range(0, size * stride, stride))
    width = view.element_size()
    starts = [int(view.storage_offset()) + sum(jump) for jump in product(*jumps)]
    return [(start * width, (start + run_length) * width) for start in starts]


def _covered_bytes(spans: list[Span]) -> int:
    total = 0
    reached = 0
    for start, end in sorted(spans):
        total += max(end - max(start, reached), 0)
        reached = max(reached, end)
    return total


def _caveats(step: _Step, held: Mapping[torch.nn.Module, list[torch.Tensor]]) -> Iterator[str]:
    offloaded_bytes = step.offloaded_bytes(held)
    if offloaded_bytes:
        yield (
            f"{offloaded_bytes / 1e6:,.1f} MB of these weights are offloaded. Fetching them is "
            "slower than reading the device's memory, so the real floor is higher."
        )
    if len({device for device, _ in step.spans}) > 1:
        yield "The weights are on several devices, and the bandwidth is that of the first."
    unseen = {type(module).__name__ for module in step.called if step.has_missed(held[module])}
    if unseen:
        yield (
            f"No torch operator read the weights of {listing(sorted(unseen))}, so they are not "
            "counted. If a custom kernel reads them, the real floor is higher."
        )
