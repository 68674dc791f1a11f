"""The profiler's matplotlib figures. They use no global state, so they are safe in a server."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from workbench.measuring.stats import Stat

_BLUE = "#0072b2"
_ORANGE = "#d55e00"


def profile_figure(
    waterfall: Mapping[str, Stat], metrics: Mapping[str, Stat], floor_ms: float | None
) -> Figure:
    """The parts of the time to the first token, beside the gaps between later tokens."""
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    _draw_waterfall(left, waterfall)
    _draw_gaps(right, metrics, floor_ms)
    return figure


def bars_figure(
    labels: Sequence[str], panels: Mapping[str, Sequence[tuple[float, float]]]
) -> Figure:
    """A panel for each metric, with a bar for each label. A bar is a mean and its margin."""
    figure = Figure(figsize=(11, 1.2 + 0.4 * len(labels)), layout="constrained")
    (panel_axes,) = figure.subplots(1, len(panels), sharey=True, squeeze=False)
    positions = range(len(labels))
    for axes, (title, bars) in zip(panel_axes, panels.items(), strict=True):
        means = [mean for mean, _ in bars]
        margins = [margin for _, margin in bars]
        axes.barh(positions, means, xerr=margins, color=_BLUE)
        axes.set(title=title, xlabel="mean, with its 95% interval")
        axes.set(yticks=positions, yticklabels=labels)
        axes.set_ylim(len(labels) - 0.5, -0.5)  # The first label is at the top.
    return figure


def _draw_waterfall(axes: Axes, waterfall: Mapping[str, Stat]) -> None:
    lengths_ms = [stat.mean for stat in waterfall.values()]
    starts_ms = [0, *accumulate(lengths_ms)][:-1]
    axes.barh(list(waterfall), lengths_ms, left=starts_ms, color=_BLUE)
    axes.invert_yaxis()
    axes.set(title="Time to first token", xlabel="ms")


def _draw_gaps(axes: Axes, metrics: Mapping[str, Stat], floor_ms: float | None) -> None:
    title = "Between tokens"
    gaps = metrics.get("tpot_ms")
    if "chunk_gap_ms" in metrics:  # A server's chunk may hold several tokens.
        title = "Between chunks"
        gaps = metrics["chunk_gap_ms"]
    axes.plot(gaps.samples if gaps else [], ".", color=_BLUE)
    if floor_ms is not None:
        axes.axhline(floor_ms, color=_ORANGE, linestyle="--", label="bandwidth floor")
        axes.legend()
    axes.set(title=title, ylabel="ms", ylim=(0, None))
