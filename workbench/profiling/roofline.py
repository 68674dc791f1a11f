"""Why decoding is as slow as it is: the memory-bandwidth floor, and what bounds a step."""

from collections import Counter
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.generation.local.operator_times import OperatorTimes

_MATRIX_WORDS = ("mm", "linear", "matmul", "gemv", "attention")
_MOST_LISTED = 12
_NEAR_THE_FLOOR = 2.5  # Work that takes less than this many floors is bound by memory.


@dataclass(frozen=True)
class Floor:
    """The least time for a decoding step, which must read its weights and its cache once."""

    bandwidth_bytes_per_s: float
    bytes_per_token: int
    floor_ms: float


@dataclass(frozen=True)
class Operators:
    """The milliseconds of a decoding step by layer and by operator, and what bounds the step.

    `bound` is "launch-bound", "memory-bound" or "compute-bound".
    """

    by_layer: dict[str, float]
    by_operator: dict[str, float]
    bound: str
    explanation: str


def floor_of(bytes_per_token: int, bandwidth_bytes_per_s: float) -> Floor:
    """The floor of a step that reads so many bytes."""
    floor_ms = bytes_per_token / bandwidth_bytes_per_s * 1000
    return Floor(bandwidth_bytes_per_s, bytes_per_token, floor_ms)


def judge_operators(times: "OperatorTimes", step_ms: float, floor: Floor) -> Operators:
    """The costliest layers and operators, with a verdict. `step_ms` is an unprofiled step's."""
    if times.are_kernels:
        work = "Kernels"
        busy_ms = sum(times.by_operator.values())
    else:  # On a CPU, an operator's time includes the cost of starting it.
        work = "Matrix products"
        busy_ms = sum(ms for name, ms in times.by_operator.items() if _is_matrix_product(name))

    if busy_ms < step_ms / 2:
        bound = "launch-bound"
        advice = "Most time goes to starting small operations: compile with a static cache."
    elif busy_ms < _NEAR_THE_FLOOR * floor.floor_ms:
        bound = "memory-bound"
        advice = "Most time goes to reading weights: use a smaller dtype, or a larger batch."
    else:
        bound = "compute-bound"
        advice = "The arithmetic is slower than the memory: try another dtype, or more threads."
    explanation = (
        f"{work} run for {busy_ms:.1f} ms of each {step_ms:.1f} ms step, "
        f"and the floor is {floor.floor_ms:.1f} ms. {advice}"
    )
    return Operators(_costliest(times.by_layer), _costliest(times.by_operator), bound, explanation)


def _is_matrix_product(operator: str) -> bool:
    return any(word in operator for word in _MATRIX_WORDS)


def _costliest(times_ms: dict[str, float]) -> dict[str, float]:
    return dict(Counter(times_ms).most_common(_MOST_LISTED))
