"""Running a user's code that may draw random numbers, without a trace in their generators."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


class OwnRandomness:
    """The states of Python's, numpy's and torch's global generators, kept apart from the user's."""

    def __init__(self, seed: int) -> None:
        self._python = random.Random(seed).getstate()
        self._numpy = np.random.RandomState(seed % 2**32).get_state()
        self._torch = torch.Generator().manual_seed(seed).get_state()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """A block that draws from these states. After it, the user's are as they were."""
        devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
        self._swap()
        try:
            with _kept_on(list(devices)):
                yield
        finally:
            self._swap()

    def _swap(self) -> None:
        python = random.getstate()
        numpy = np.random.get_state()
        of_torch = torch.get_rng_state()
        random.setstate(self._python)
        np.random.set_state(self._numpy)
        torch.set_rng_state(self._torch)
        self._python = python
        self._numpy = numpy
        self._torch = of_torch


@contextmanager
def _kept_on(devices: list[int]) -> Iterator[None]:
    states = [torch.cuda.get_rng_state(device) for device in devices]
    try:
        yield
    finally:
        for device, state in zip(devices, states, strict=True):
            torch.cuda.set_rng_state(state, device)
