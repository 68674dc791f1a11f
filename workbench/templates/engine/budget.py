"""What compiling, one render, and a series of renders may spend.

Sizes are checked before a value is built.
"""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from workbench.core import limits
from workbench.core.errors import RenderLimitError

_DIGITS = re.compile(r"\d+")
_MEMORY_CHECK_CHARS = 64 * limits.MB
_BYTES_PER_ITEM = 8
# The thread's CPU time at which the series of renders in progress must end.
_SERIES_END: ContextVar[float | None] = ContextVar("series_end", default=None)


class CompileBudget:
    """The work of compiling one template. Each method raises `RenderLimitError` past a limit."""

    def __init__(self) -> None:
        self._cpu_end = time.thread_time() + limits.COMPILE_SECONDS
        self._next_check = time.monotonic() + limits.COMPILE_SECONDS

    def check(self, code_chars: int) -> None:
        """Check the time, and the size of the code that has been written."""
        if code_chars > limits.COMPILED_CHARS:
            raise too_complex(f"compiles to over {limits.COMPILED_CHARS:,} characters of code")
        if time.monotonic() > self._next_check and time.thread_time() > self._cpu_end:
            raise too_complex(f"takes over {limits.COMPILE_SECONDS:.0f} s to compile")


def too_complex(reason: str) -> RenderLimitError:
    """The error for a template that passes a limit on compiling."""
    message = f"The template {reason}, which is the limit. Use loops or macros to shorten it."
    return RenderLimitError(message, blame="template")


class SeriesBudget:
    """The CPU time of a series of renders, which may each be within their own limit."""

    def __init__(self) -> None:
        self._seconds_left = limits.PROBE_SECONDS

    @property
    def is_spent(self) -> bool:
        return self._seconds_left <= 0

    @contextmanager
    def spending(self) -> Iterator[None]:
        """Count a block's time, and stop its renders when this or an outer budget runs out."""
        start = time.thread_time()
        end = min(start + self._seconds_left, _SERIES_END.get() or math.inf)
        if end <= start:
            raise RenderLimitError(f"The template was stopped: {_series_overrun()}.")
        token = _SERIES_END.set(end)
        try:
            yield
        finally:
            _SERIES_END.reset(token)
            self._seconds_left -= time.thread_time() - start


def _series_overrun() -> str:
    return (
        f"trying it on small chats ran past the limit of {limits.PROBE_SECONDS:.0f} s in all. "
        "Look for a long loop"
    )


class RenderBudget:
    """The time and memory of one render. Each method raises `RenderLimitError` past a limit."""

    def __init__(self, messages: int) -> None:
        self._seconds = limits.RENDER_SECONDS + messages * limits.RENDER_SECONDS_PER_MESSAGE
        self.deadline = time.monotonic() + self._seconds
        self._cpu_start = time.thread_time()
        self._series_end = _SERIES_END.get()
        if self._series_end is not None:
            self.deadline -= max(self._cpu_start + self._seconds - self._series_end, 0)
        self._built_since_check = 0
        self._first_rss: int | None = None

    def tick(self) -> None:
        """Check the time."""
        if time.monotonic() > self.deadline:
            self.overdue()

    def overdue(self) -> None:
        """Check the CPU time, now that the cheaper wall clock has run out.

        Only CPU time counts, so that a busy machine refuses nothing.
        """
        seconds_left = self._seconds - (time.thread_time() - self._cpu_start)
        if seconds_left <= 0:
            raise RenderLimitError(
                f"it ran past the limit of {self._seconds:.0f} s. Look for an endless loop"
            )
        if self._series_end is not None:
            seconds_left = min(seconds_left, self._series_end - time.thread_time())
            if seconds_left <= 0:
                raise RenderLimitError(_series_overrun())
        self.deadline = time.monotonic() + seconds_left

    def limit(self, chars: int, items: int = 0) -> None:
        """Check the size of one value, and the time."""
        if chars > limits.RENDER_CHARS:
            raise RenderLimitError(
                f"it builds text past the limit of {limits.RENDER_CHARS:,} characters"
            )
        if items > limits.RENDER_ITEMS:
            raise RenderLimitError(
                f"it builds a value past the limit of {limits.RENDER_ITEMS:,} items"
            )
        self.tick()

    def allot(self, chars: int, items: int = 0) -> None:
        """Check the size of one value, and count it as built."""
        if chars > limits.RENDER_CHARS or items > limits.RENDER_ITEMS:
            self.limit(chars, items)
        self._built_since_check += chars + _BYTES_PER_ITEM * items
        if self._built_since_check > _MEMORY_CHECK_CHARS:
            self._built_since_check = 0
            self._check_memory()
            self.tick()

    def _check_memory(self) -> None:
        import psutil

        rss = psutil.Process().memory_info().rss
        if self._first_rss is None:
            self._first_rss = rss
        if rss - self._first_rss > limits.RENDER_MEMORY_BYTES:
            raise RenderLimitError(
                f"it holds more than the limit of {limits.RENDER_MEMORY_BYTES // limits.MB} MB"
            )

    def allot_number(self, bits: int) -> None:
        """Check the size of an integer."""
        if bits > limits.RENDER_NUMBER_BITS:
            raise RenderLimitError(
                f"it builds a number past the limit of {limits.RENDER_NUMBER_BITS:,} bits"
            )

    def allot_widths(self, format_spec: str) -> None:
        """Check the padding that a format such as `>999` asks for."""
        widths = [int(digits[:12]) for digits in _DIGITS.findall(format_spec)]
        self.allot(sum(widths))

    def weigh(self, value: object, times: int = 1) -> None:
        """Check the size of `times` copies of a nested value.

        A shared part counts each time: `[x, x]`, nested 50 deep, is tiny until it is printed.
        """
        chars = 0
        items = 0
        pending = [value]
        while pending and items * times <= limits.RENDER_ITEMS:
            item = pending.pop()
            if isinstance(item, str | bytes):
                chars += len(item)
            elif isinstance(item, list | tuple | dict):
                items += len(item)
                if hasattr(item, "_path"):
                    continue  # The request's own values are no fault of the template's.
                pending += item.values() if isinstance(item, dict) else item
        self.allot(chars * times, items * times)
