"""The inside of a worker process: calls come in on standard input, and messages go out.

`report` and `loading` may be called from any code. Outside a worker they do nothing.
"""

import os
import pickle
import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import BinaryIO

from workbench.core.errors import WorkbenchError

_NICENESS = 5  # The server comes first.


@dataclass
class _Parent:
    """The process that started this worker."""

    calls: BinaryIO
    messages: BinaryIO
    budget_seconds: float = 0.0
    loading_depth: int = 0

    def send(self, kind: str, value: object) -> None:
        self.messages.write(pickle.dumps((kind, value)))
        self.messages.flush()


_parent: _Parent | None = None


def report(*values: object) -> object:
    """Tell the caller of progress, and return its answer. The call's budget starts afresh."""
    if _parent is None:
        return None
    _parent.send("progress", values)
    _set_last_resort(_parent.budget_seconds)
    return pickle.load(_parent.calls)


@contextmanager
def loading() -> Iterator[None]:
    """A block that downloads or imports, and so does not count against the call's budget."""
    parent = _parent
    if parent is None:
        yield
        return
    parent.loading_depth += 1
    parent.send("loading", True)
    _set_last_resort(0)
    try:
        yield
    finally:
        parent.loading_depth -= 1
        if not parent.loading_depth:
            parent.send("loading", False)
            _set_last_resort(parent.budget_seconds)


def _set_last_resort(budget_seconds: float) -> None:
    """Have the kernel end this process well past its budget, in case the parent has been killed."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_PROF, 2 * budget_seconds)


def serve() -> None:
    """Answer calls until the parent has gone."""
    global _parent
    # What users' code prints or reads must not touch the messages.
    _parent = _Parent(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle.
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    try:
        while True:
            call, _parent.budget_seconds = pickle.load(_parent.calls)
            _answer(_parent, call)
            _set_last_resort(0)
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)


def _answer(parent: _Parent, call: bytes) -> None:
    try:
        with loading():
            function, args = pickle.loads(call)
        parent.send("returned", function(*args))
    except WorkbenchError as error:
        parent.send("raised", error)
    except BrokenPipeError:
        raise
    except Exception as error:  # A fault of ours. It may not pickle, so its text goes instead.
        parent.send("raised", RuntimeError("".join(traceback.format_exception(error))))


if __name__ == "__main__":
    # Other modules import this one by its name, and must see the same state.
    from workbench.core import worker

    worker.serve()
