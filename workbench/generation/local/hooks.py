"""Our hooks into `model.generate`. They mark phases, and never wait for work that is queued."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, ParamSpec, TypeVar

import torch

from workbench.generation.backend import Alternative, TokenLogprobs
from workbench.measuring.stopwatch import Stopwatch
from workbench.tokens.vocabulary import Vocabulary

if TYPE_CHECKING:
    from transformers import PreTrainedModel

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")

_LOWEST_LOGPROB = -9999.0  # JSON has no infinity.


@dataclass(frozen=True, slots=True)
class _SampledStep:
    """One step: the indexes of the phases that follow its sampling, and its statistics."""

    statistics_phase: int
    next_phase: int
    statistics: tuple[torch.Tensor, ...]


class StepObserver:
    """The time and the log-probabilities of each step.

    `read_logits` is the first logits processor, and `note_sampled` is called once a token is
    chosen. With `alternatives=None`, no log-probabilities are computed.
    """

    def __init__(self, stopwatch: Stopwatch, alternatives: int | None) -> None:
        self._stopwatch = stopwatch
        self._alternatives = alternatives
        self._logits: torch.Tensor | None = None
        self._steps: list[_SampledStep] = []

    def read_logits(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._stopwatch.switch("sampling")
        self._logits = scores
        return scores

    def note_sampled(self, ids: torch.Tensor) -> None:
        statistics_phase = self._stopwatch.switch("statistics")
        statistics = self._statistics(ids[:, -1:])
        next_phase = self._stopwatch.switch("forward")
        self._steps.append(_SampledStep(statistics_phase, next_phase, statistics))

    def _statistics(self, sampled_ids: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Queue the step's statistics, and their copy to the host."""
        if self._alternatives is None or self._logits is None:
            return ()
        logprobs = self._logits.log_softmax(-1).clamp_(min=_LOWEST_LOGPROB)
        top = logprobs.topk(self._alternatives)
        entropy = -torch.linalg.vecdot(logprobs.exp(), logprobs)
        tensors = (logprobs.gather(1, sampled_ids), entropy, top.indices, top.values)
        return tuple(tensor.to("cpu", non_blocking=True) for tensor in tensors)

    def time_ms(self, step: int) -> float:
        """When a step was sampled."""
        if step >= len(self._steps):  # Assisted decoding has no step for each token.
            return self._stopwatch.now_ms()
        return self._stopwatch.start_ms(self._steps[step].statistics_phase)

    def logprobs(self, step: int, row: int, vocabulary: Vocabulary) -> TokenLogprobs | None:
        """The log-probabilities of one sequence at one step."""
        if step >= len(self._steps) or not self._steps[step].statistics:
            return None
        sampled = self._steps[step]
        self._stopwatch.start_ms(sampled.next_phase)  # By then the copies have arrived.
        chosen, entropy, top_ids, top_logprobs = (tensor[row] for tensor in sampled.statistics)
        alternatives = [
            Alternative(token_id, vocabulary.token_text(token_id), logprob)
            for token_id, logprob in zip(top_ids.tolist(), top_logprobs.tolist(), strict=True)
        ]
        return TokenLogprobs(chosen.item(), entropy.item(), alternatives)


class StepStreamer:
    """The streamer that hands each step's ids, one for each sequence, to a function."""

    def __init__(self, on_step: Callable[[list[int]], None]) -> None:
        self._on_step = on_step
        self._has_seen_prompt = False

    def put(self, ids: torch.Tensor) -> None:
        if self._has_seen_prompt:
            # Assisted decoding gives several steps at once, as the columns of one row.
            for step_ids in ids.reshape(len(ids), -1).T.tolist():
                self._on_step(step_ids)
        self._has_seen_prompt = True

    def end(self) -> None:
        """Nothing is left to do, but transformers calls this."""


def timed(
    function: Callable[Arguments, Returned], stopwatch: Stopwatch, name: str
) -> Callable[Arguments, Returned]:
    """The function, with its time counted as the phase `name`."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with stopwatch.phase(name):
            return function(*args, **kwargs)

    return run


@contextmanager
def after_next_forward(
    weights: "PreTrainedModel", callback: Callable[[object], None]
) -> Iterator[None]:
    """Hand the output of the next forward pass to a function.

    The hook removes itself at once: during decoding it would break compilation.
    """

    def hear(module: object, inputs: object, output: object) -> None:
        hook.remove()
        callback(output)

    with weights.register_forward_hook(hear) as hook:
        yield


@contextmanager
def timing_prefill(weights: "PreTrainedModel", stopwatch: Stopwatch) -> Iterator[None]:
    """Split the work ahead of the first token into the encoders' and the prefill."""
    with ExitStack() as undo:

        def begin_prefill(*_: object) -> None:
            stopwatch.switch("prefill")
            hook.remove()

        hook = undo.enter_context(weights.register_forward_pre_hook(begin_prefill))
        base = weights.base_model
        encoders = (
            ("vision encoder", base, "get_image_features"),
            ("vision encoder", base, "get_video_features"),
            ("audio encoder", getattr(base, "audio_tower", None), "forward"),
        )
        for name, owner, method in encoders:
            if hasattr(owner, method) and method not in vars(owner):
                setattr(owner, method, timed(getattr(owner, method), stopwatch, name))
                undo.callback(delattr, owner, method)
        yield
