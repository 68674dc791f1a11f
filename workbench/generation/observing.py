"""Our hooks into `model.generate`. They mark phases and queue statistics, and never wait for the device."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any, cast

import torch

from workbench.generation.controls import Probabilities
from workbench.measuring.stopwatch import Stopwatch

_LOWEST_LOGPROB = -9999.0  # JSON has no infinity.


class Stopped(Exception):
    """Leaves `generate` at once. A stopping criterion would be heard one forward pass later."""


class Observer:
    """`first` is the first logits processor, `sampled` a stopping criterion, and the object itself the streamer."""

    def __init__(
        self, watch: Stopwatch, top: int | None, on_tokens: Callable[[list[int]], None]
    ) -> None:
        self._watch, self._top, self._on_tokens = watch, top, on_tokens
        self.sampled_at: list[
            int
        ] = []  # For each step, the index of the phase that begins when it is sampled.
        self.handled_at: list[
            int
        ] = []  # And of the one that begins when its tokens have been dealt with.
        self.should_stop: Callable[[], bool] = lambda: False
        self._logits: Any = None
        self._queued: list[tuple[torch.Tensor, ...]] = []
        self._has_prompt = False

    def first(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._watch.switch("sampling")
        self._logits = scores
        return scores

    def sampled(self, ids: torch.Tensor, scores: Any, **_: Any) -> torch.Tensor:
        self.sampled_at.append(self._watch.switch("statistics"))
        if self._top is not None:
            logprobs = self._logits.log_softmax(-1).clamp_(min=_LOWEST_LOGPROB)
            top = logprobs.topk(self._top)
            entropy = -torch.linalg.vecdot(logprobs.exp(), logprobs)
            self._queued.append((logprobs.gather(1, ids[:, -1:]), entropy, top.indices, top.values))
        self._watch.switch("forward")
        return ids.new_full((len(ids),), self.should_stop(), dtype=torch.bool)

    def put(self, tokens: torch.Tensor) -> None:
        if not self._has_prompt:
            self._has_prompt = True
            return
        try:
            self._on_tokens(tokens.flatten().tolist())
        finally:
            self.handled_at.append(self._watch.switch("forward"))

    def end(self) -> None:
        """Part of the streamer's interface."""

    def probabilities(self, step: int, row: int) -> Probabilities | None:
        """Reading waits for the device, so it is done afterwards unless a client wants logprobs as they come."""
        if step >= len(self._queued):
            return None
        chosen, entropy, ids, values = (tensor[row].tolist() for tensor in self._queued[step])
        return Probabilities(chosen[0], cast(float, entropy), list(zip(ids, values, strict=True)))


def timed(function: Callable[..., Any], watch: Stopwatch, name: str) -> Callable[..., Any]:
    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        with watch.phase(name):
            return function(*args, **kwargs)

    return run


@contextmanager
def watching_prefill(weights: Any, watch: Stopwatch) -> Iterator[None]:
    """Split the work ahead of the first token. No hook is left for decoding, where it would break compilation."""
    with ExitStack() as undo:

        def begin(*_: Any) -> None:
            watch.switch("prefill")
            once.remove()

        once = undo.enter_context(weights.register_forward_pre_hook(begin))
        base = weights.base_model
        encoders = {
            "vision encoder": (base, "get_image_features"),
            "audio encoder": (getattr(base, "audio_tower", None), "forward"),
        }
        for name, (owner, method) in encoders.items():
            if hasattr(owner, method) and method not in vars(owner):
                setattr(owner, method, timed(getattr(owner, method), watch, name))
                undo.callback(delattr, owner, method)
        yield
