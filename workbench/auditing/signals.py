"""Ctrl-C and SIGTERM, put off until an audit can stop without losing a row."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import ParamSpec, TypeVar

Parameters = ParamSpec("Parameters")
Value = TypeVar("Value")

_Handler = Callable[[int, FrameType | None], object] | signal.Handlers

_DEFAULT_HANDLERS: dict[int, _Handler] = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
}


class StopSignal:
    """The first signal to stop. It becomes a `KeyboardInterrupt` only in `check` and `allow`."""

    def __init__(self) -> None:
        self.number: int | None = None
        self.is_allowed = False
        self._pid = os.getpid()

    def check(self) -> None:
        """Raise `KeyboardInterrupt` if a signal has come."""
        if self.number is not None:
            raise KeyboardInterrupt

    def allow(
        self,
        function: Callable[Parameters, Value],
        *args: Parameters.args,
        **kwargs: Parameters.kwargs,
    ) -> Value:
        """Call a function that may be broken off at any point."""
        try:
            self.is_allowed = True
            self.check()
            return function(*args, **kwargs)
        finally:
            self.is_allowed = False

    def handle(self, number: int, _frame: FrameType | None) -> None:
        """The signal handler."""
        if os.getpid() != self._pid:  # A forked child, such as a data loader's, has inherited it.
            signal.signal(number, _DEFAULT_HANDLERS[number])
            signal.raise_signal(number)
            return
        if self.number is None:
            self.number = number
        if self.is_allowed:
            self.is_allowed = False  # A second signal must not break off the clearing up.
            raise KeyboardInterrupt


_active: StopSignal | None = None


@contextmanager
def deferred_signals() -> Iterator[StopSignal]:
    """A block in which SIGINT and SIGTERM are only noted. Nested blocks share one `StopSignal`.

    A handler of the caller's is left in place, and off the main thread nothing changes.
    """
    global _active
    if threading.current_thread() is not threading.main_thread():
        yield StopSignal()
        return
    if _active is not None:
        _active.is_allowed = False
        yield _active
        return
    stop = _active = StopSignal()
    try:
        for number, default in _DEFAULT_HANDLERS.items():
            if signal.getsignal(number) == default:
                signal.signal(number, stop.handle)
        yield stop
    finally:
        _active = None
        for number, default in _DEFAULT_HANDLERS.items():
            if signal.getsignal(number) == stop.handle:
                signal.signal(number, default)
