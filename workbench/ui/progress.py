"""How far the Hub's downloads and transformers' loading have come."""

from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from tqdm import tqdm

from workbench.ui.events import Outcome, Task, Updates, in_background, notice


def loading_progress() -> str:
    """Both report through tqdm, whose open bars we read."""
    with suppress(RuntimeError):  # A bar opened or closed meanwhile.
        for bar in list(getattr(tqdm, "_instances", ())):
            if getattr(bar, "total", None):
                return f": {bar.n / bar.total:.0%}" + (
                    f" of {bar.total / 1e6:,.0f} MB" if bar.unit == "B" else ""
                )
    return "…"


def while_loading(
    work: Callable[[], Outcome], task: Task, status: Any, model: str
) -> Generator[Updates, None, Outcome]:
    """For work that is quick once it has a model's small files."""

    def progress() -> str:
        return notice(f"Loading the tokenizer and the template of {model}{loading_progress()}")

    return in_background(work, task, status, progress, is_deaf=lambda: True)
