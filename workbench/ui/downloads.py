"""How far the Hub's downloads and transformers' loading have come."""

from contextlib import suppress

from tqdm import tqdm


def loading_progress() -> str:
    """Both report through tqdm, whose open bars we read."""
    with suppress(RuntimeError):  # A bar opened or closed meanwhile.
        for bar in list(getattr(tqdm, "_instances", ())):
            if getattr(bar, "total", None):
                return f": {bar.n / bar.total:.0%}" + (f" of {bar.total / 1e6:,.0f} MB" if bar.unit == "B" else "")
    return "…"
