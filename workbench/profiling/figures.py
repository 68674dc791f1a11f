"""matplotlib figures. They use no global state, so they are safe in a server."""

from collections.abc import Mapping, Sequence
from itertools import accumulate

from matplotlib.figure import Figure

from workbench.measuring.stats import Stat

_BLUE, _ORANGE = "#0072b2", "#d55e00"


def profile_figure(
    waterfall: Mapping[str, Stat], metrics: Mapping[str, Stat], floor_ms: float | None
) -> Figure:
    figure = Figure(figsize=(11, 3.5), layout="constrained")
    left, right = figure.subplots(1, 2)
    means = [stat.mean for stat in waterfall.values()]
    left.barh(list(waterfall), means, left=[0, *accumulate(means)][:-1], color=_BLUE)
    left.invert_yaxis()
    left.set(title="Time to first token", xlabel="ms")
    gaps = metrics.get("chunk_gap_ms") or metrics.get("tpot_ms")
    right.plot(gaps.samples if gaps else [], ".", color=_BLUE)
    if floor_ms is not None:
        right.axhline(floor_ms, color=_ORANGE, linestyle="--", label="bandwidth floor")
        right.legend()
    right.set(
        title="Between chunks" if "chunk_gap_ms" in metrics else "Between tokens",
        ylabel="ms",
        ylim=(0, None),
    )
    return figure


def bars_figure(
    labels: Sequence[str], panels: Mapping[str, Sequence[tuple[float, float]]]
) -> Figure:
    """One panel for each metric, with a mean and a margin for each label."""
    figure = Figure(figsize=(11, 1.2 + 0.4 * len(labels)), layout="constrained")
    for axes, (title, values) in zip(
        figure.subplots(1, len(panels), sharey=True, squeeze=False)[0], panels.items(), strict=True
    ):
        axes.barh(
            range(len(labels)),
            [mean for mean, _ in values],
            xerr=[spread for _, spread in values],
            color=_BLUE,
        )
        axes.set(
            title=title,
            xlabel="mean, with its 95% interval",
            yticks=range(len(labels)),
            yticklabels=labels,
        )
        axes.set_ylim(len(labels) - 0.5, -0.5)
    return figure
