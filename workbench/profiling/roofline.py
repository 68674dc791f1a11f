"""Why decoding is as slow as it is: the memory-bandwidth floor, and what bounds a step."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from workbench.core.record import UNLESS_EMPTY

if TYPE_CHECKING:
    from workbench.generation.local.operator_times import OperatorTimes

_MOST_LISTED = 12
_NEAR_THE_FLOOR = 2.5  # Work that takes less than this many floors is bound by memory.
_ADVICE = {
    "launch-bound": "Most time goes to starting small operations: compile with a static cache.",
    "memory-bound": "Most time goes to reading weights: use a smaller dtype, or a larger batch.",
    "compute-bound": (
        "The arithmetic is slower than the memory: try another dtype, or more threads."
    ),
    "unknown": "That does not say what bounds it. Tuning tries the settings that may help.",
}


@dataclass(frozen=True)
class Floor:
    """The least time for a decoding step, which must read its weights and its cache once.

    `caveats` say what could not be counted.
    """

    bandwidth_bytes_per_s: float
    bytes_per_token: int
    floor_ms: float
    caveats: Annotated[list[str], UNLESS_EMPTY] = field(default_factory=list)


@dataclass(frozen=True)
class Operators:
    """The milliseconds of a decoding step by layer and by operator, and what bounds the step.

    `bound` is "launch-bound", "memory-bound", "compute-bound" or "unknown". The tables are empty
    on a device whose work `torch.profiler` can't see.
    """

    by_layer: dict[str, float]
    by_operator: dict[str, float]
    bound: str
    explanation: str


def floor_of(bytes_per_token: int, bandwidth_bytes_per_s: float, caveats: list[str]) -> Floor:
    """The floor of a step that reads so many bytes."""
    floor_ms = bytes_per_token / bandwidth_bytes_per_s * 1000
    return Floor(bandwidth_bytes_per_s, bytes_per_token, floor_ms, caveats)


def judge_operators(times: "OperatorTimes", step_ms: float, floor: Floor | None) -> Operators:
    """The costliest layers and operators, with a verdict. `step_ms` is an unprofiled step's."""
    bound = _bound(times.busy_ms, step_ms, floor)
    if times.busy_ms is None:
        evidence = (
            "torch's profiler can't time this device's kernels, so there are no times by layer. "
            f"A step takes {step_ms:.1f} ms"
        )
    else:
        work = "Kernels" if times.are_kernels else "Matrix products and other long operators"
        evidence = f"{work} run for {times.busy_ms:.1f} ms of each {step_ms:.1f} ms step"
    if floor is None:
        evidence += ", and the floor is not known."
    elif floor.caveats:
        evidence += f", and the floor of {floor.floor_ms:.1f} ms is not certain."
    else:
        evidence += f", and the floor is {floor.floor_ms:.1f} ms."
    explanation = f"{evidence} {_ADVICE[bound]}"
    return Operators(_costliest(times.by_layer), _costliest(times.by_operator), bound, explanation)


def _bound(busy_ms: float | None, step_ms: float, floor: Floor | None) -> str:
    if floor is not None and floor.floor_ms >= step_ms / 2:
        return "memory-bound"  # Reading takes most of the step, whatever the operators say.
    if busy_ms is None:
        return "unknown"
    if busy_ms < step_ms / 2:
        return "launch-bound"
    if floor is None:
        return "unknown"
    if busy_ms < _NEAR_THE_FLOOR * floor.floor_ms:
        return "memory-bound"
    if floor.caveats:  # Under a floor that is too low, reading would pass for arithmetic.
        return "unknown"
    return "compute-bound"


def _costliest(times_ms: dict[str, float]) -> dict[str, float]:
    return dict(Counter(times_ms).most_common(_MOST_LISTED))
