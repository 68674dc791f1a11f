"""What one render may spend. Sizes are checked before a value is built."""

import re
import time
from typing import Any

from workbench.core import limits
from workbench.core.errors import RenderLimitError

_DIGITS = re.compile(r"\d+")
_MEMORY_CHECK_CHARS = 64 * limits.MB


class Budget:
    def __init__(self, messages: int) -> None:
        self._seconds = limits.RENDER_SECONDS + messages * limits.RENDER_SECONDS_PER_MESSAGE
        self.deadline = time.monotonic() + self._seconds
        self._cpu_start = time.thread_time()
        self._built = 0
        self._first_rss: int | None = None

    def overdue(self) -> None:
        """The cheap wall clock ran out. Only CPU time counts, so that a busy machine refuses nothing."""
        left = self._seconds - (time.thread_time() - self._cpu_start)
        if left <= 0:
            raise RenderLimitError(
                f"it ran past the limit of {self._seconds:.0f} s. Look for an endless loop"
            )
        self.deadline = time.monotonic() + left

    def tick(self) -> None:
        if time.monotonic() > self.deadline:
            self.overdue()

    def limit(self, chars: int, items: int = 0) -> None:
        """Refuse a value of this size."""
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
        """Refuse a value of this size, or count it as built."""
        if chars > limits.RENDER_CHARS or items > limits.RENDER_ITEMS:
            self.limit(chars, items)
        self._built += chars + 8 * items
        if self._built > _MEMORY_CHECK_CHARS:
            self._built = 0
            self._check_memory()
            self.tick()

    def _check_memory(self) -> None:
        import psutil

        rss = psutil.Process().memory_info().rss
        self._first_rss = self._first_rss or rss
        if rss - self._first_rss > limits.RENDER_MEMORY_BYTES:
            raise RenderLimitError(
                f"it holds more than the limit of {limits.RENDER_MEMORY_BYTES // limits.MB} MB"
            )

    def allot_number(self, bits: int) -> None:
        if bits > limits.RENDER_NUMBER_BITS:
            raise RenderLimitError(
                f"it builds a number past the limit of {limits.RENDER_NUMBER_BITS:,} bits"
            )

    def allot_widths(self, format_spec: str) -> None:
        self.allot(sum(int(digits[:12]) for digits in _DIGITS.findall(format_spec)))

    def weigh(self, value: Any, times: int = 1) -> None:
        """Count shared parts each time: `[x, x]`, nested 50 deep, is tiny until it is compared or printed."""
        chars, count, pending = 0, 0, [value]
        while pending and count * times <= limits.RENDER_ITEMS:
            item = pending.pop()
            if isinstance(item, str | bytes):
                chars += len(item)
            elif isinstance(item, list | tuple | dict):
                count += len(item)
                if not hasattr(
                    item, "_path"
                ):  # The request's own values are no fault of the template's.
                    pending += item.values() if isinstance(item, dict) else item
        self.allot(chars * times, count * times)
