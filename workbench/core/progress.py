"""A progress bar on standard error or in a notebook, unless the caller follows progress itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


@contextmanager
def progress_bar(
    title: str, own: Callable[[int, Any], Any] | None = None, unit: str = "run"
) -> Iterator[Callable[[int, Any], Any]]:
    """Yields `report(done, total)`. The total may be None."""
    if own is not None:
        yield own
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=unit, leave=False, delay=0.5) as bar:

        def report(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
