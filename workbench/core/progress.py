"""A progress bar on standard error or in a notebook, unless the caller follows progress itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# The total is a number, or None where it is not known. Callers' functions take one or the other.
ProgressReport = Callable[[int, Any], object]


@contextmanager
def progress_bar(
    title: str, own: ProgressReport | None = None, unit: str = "run"
) -> Iterator[ProgressReport]:
    """A function `report(done, total)`: the caller's `own`, or else one that draws a bar."""
    if own is not None:
        yield own
        return
    from tqdm.auto import tqdm

    with tqdm(desc=title, unit=unit, leave=False, delay=0.5) as bar:

        def report(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
