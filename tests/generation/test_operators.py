"""The time by operator: on a CPU, from events shaped like CUDA's, and where nothing can be seen."""

import pytest
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import EventList, FunctionEvent

import workbench as wb
from tests.generation.tiny import tiny_pipeline
from tests.support import user
from workbench.generation.local.devices import Mps
from workbench.generation.local.operator_times import OperatorTimes, time_operators, times_per_step
from workbench.profiling.roofline import Floor, judge_operators

pytestmark = pytest.mark.model

REQUEST = {"messages": [user("Tide?")], "max_tokens": 6, "ignore_eos": True}
ONCE = {"runs": 1, "warmup": 0}


def event(number, name, start_us, end_us, activity):
    """An event as `_parse_kineto_results` makes it. Operators and launches are numbered apart."""
    on_device = activity in ("kernel", "gpu_memcpy", "gpu_user_annotation")
    return FunctionEvent(
        id=number,
        name=name,
        thread=1 if activity in ("cpu_op", "user_annotation") else 7,
        start_us=start_us,
        end_us=end_us,
        use_device="cuda",
        device_type=DeviceType.CUDA if on_device else DeviceType.CPU,
        is_user_annotation=activity.endswith("user_annotation"),
        stack=[],
    )


def cuda_step():
    events = EventList(
        [
            event(1, "layer: MLP", 0, 100, "user_annotation"),
            event(2, "layer: Linear", 1, 30, "user_annotation"),
            event(3, "aten::linear", 2, 29, "cpu_op"),
            event(4, "aten::mm", 3, 28, "cpu_op"),
            event(1, "cudaLaunchKernel", 5, 8, "cuda_runtime"),
            event(7, "Activity Buffer Request", 35, 48, "overhead"),
            event(2, "cuLaunchKernelEx", 40, 45, "cuda_driver"),  # Triton's, in no operator.
            event(5, "bitsandbytes::gemv_4bit", 50, 60, "cpu_op"),
            event(3, "cudaLaunchKernel", 52, 55, "cuda_runtime"),
            event(6, "aten::copy_", 110, 120, "cpu_op"),
            event(4, "cudaMemcpyAsync", 111, 119, "cuda_runtime"),
            event(1, "layer: MLP", 10, 14_010, "gpu_user_annotation"),
            event(1, "void gemv<float>(int)", 10, 2010, "kernel"),
            event(2, "_swiglu_kernel", 2010, 6010, "kernel"),
            event(3, "kgemm_4bit", 6010, 14_010, "kernel"),
            event(4, "Memcpy DtoH", 14_010, 14_510, "gpu_memcpy"),
            event(99, "launched_unseen", 15_000, 16_000, "kernel"),
        ],
        use_device="cuda",
    )
    events._build_tree()
    return events


def test_every_kernel_counts_once_under_what_launched_it():
    times = times_per_step(cuda_step(), 2, on_cuda=True)
    assert times.by_operator == {
        "aten::mm": 1,
        "_swiglu_kernel": 2,
        "bitsandbytes::gemv_4bit": 4,
        "aten::copy_": 0.25,
        "launched_unseen": 0.5,
    }
    assert times.by_layer == {
        "Linear": 1,
        "MLP": 6,
        "outside the model": 0.25,
        "not traced to a layer": 0.5,
    }
    assert times.busy_ms == 7.75


def test_a_profile_without_kernels_is_not_taken_for_an_idle_gpu():
    on_host = [event for event in cuda_step() if event.device_type == DeviceType.CPU]
    times = times_per_step(on_host, 1, on_cuda=True)
    assert judge_operators(times, 10, Floor(1, 1, 1)).bound == "unknown"


def test_the_hosts_time_is_not_reported_for_mps():
    times = time_operators(torch.nn.Identity(), Mps("mps"), run=lambda: None)
    operators = judge_operators(times, 10, Floor(1, 1, 1))
    assert (operators.by_layer, operators.by_operator, operators.bound) == ({}, {}, "unknown")
    assert "can't time this device's kernels" in operators.explanation


@pytest.mark.parametrize(
    ("busy_ms", "floor", "bound"),
    [
        (4, Floor(1, 1, 1), "launch-bound"),
        (9, Floor(1, 1, 4), "memory-bound"),
        (9, Floor(1, 1, 1), "compute-bound"),
        (9, Floor(1, 1, 1, ["Some weights are not counted."]), "unknown"),
        (9, None, "unknown"),
        (4, None, "launch-bound"),
        (None, Floor(1, 1, 6), "memory-bound"),
        (None, Floor(1, 1, 4), "unknown"),
    ],
)
def test_a_verdict_on_a_step_of_10_ms(busy_ms, floor, bound):
    assert judge_operators(OperatorTimes(busy_ms=busy_ms), 10, floor).bound == bound


@torch.library.custom_op("workbench_test::spin", mutates_args=())
def spin(states: torch.Tensor) -> torch.Tensor:
    sum(range(300_000))  # Work that calls no operator of torch's.
    return states.clone()


class Spin(torch.nn.Module):
    def forward(self, states):
        return spin(states)


def test_a_custom_operator_counts_on_the_cpu():
    pipeline = tiny_pipeline()
    pipeline.model.model.norm = Spin()
    operators = wb.profile(REQUEST, pipeline, operators=True, **ONCE).operators
    assert "workbench_test::spin" in operators.by_operator
    assert operators.by_layer["Spin"] >= operators.by_operator["workbench_test::spin"]


def test_which_cpu_time_is_work():
    events = EventList(
        [
            event(1, "aten::mm", 0, 10, "cpu_op"),
            event(2, "aten::add", 10, 30, "cpu_op"),
            event(3, "FusedNormFunction", 30, 70, "cpu_op"),
            event(4, "aten::mul", 35, 45, "cpu_op"),
            event(5, "aten::index", 100, 900, "cpu_op"),
        ]
    )
    events._build_tree()
    assert times_per_step(events, 1, on_cuda=False).busy_ms == pytest.approx(0.85)


def test_the_steps_are_counted_when_tokens_come_late(monkeypatch):
    from transformers.generation.utils import DeferredStopCheck

    class Done:
        def __init__(self, **_):
            self.record = self.synchronize = lambda: None

    monkeypatch.setattr(DeferredStopCheck, "is_supported", lambda *_, **__: True)
    monkeypatch.setattr(torch, "Event", Done)
    counts = []

    def counting(events, steps, **options):
        counts.append((steps, sum(event.name == "layer: LlamaModel" for event in events)))
        return times_per_step(events, steps, **options)

    monkeypatch.setattr("workbench.generation.local.operator_times.times_per_step", counting)
    wb.profile(REQUEST, tiny_pipeline(), operators=True, **ONCE)
    assert counts == [(4, 4)]


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_a_real_triton_kernel_counts_under_its_layer():
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # Triton looks a kernel's names up in its module.

    @triton.jit
    def double_kernel(source, target, size, block: tl.constexpr):
        places = tl.program_id(0) * block + tl.arange(0, block)
        is_inside = places < size
        tl.store(target + places, 2 * tl.load(source + places, mask=is_inside), mask=is_inside)

    class TritonDouble(torch.nn.Module):
        def forward(self, states):
            doubled = torch.empty_like(states)
            size = states.numel()
            double_kernel[(triton.cdiv(size, 128),)](states, doubled, size, block=128)
            return doubled

    pipeline = tiny_pipeline(device="cuda")
    pipeline.model.model.norm = TritonDouble()
    model = pipeline._setup.backend.model
    times = time_operators(model.weights, model.device, lambda: pipeline.generate(REQUEST))
    assert times.are_kernels
    assert times.by_layer["TritonDouble"] == times.by_operator["double_kernel"] > 0
    assert "not traced to a layer" not in times.by_layer
