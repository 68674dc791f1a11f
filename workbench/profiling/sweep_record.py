"""A sweep's record."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.core.files import PathLike
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.core.writing import write_csv
from workbench.profiling.record import Profile
from workbench.protocol.messages import Json

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame


METRICS = ("ttft_ms", "tpot_ms")


@dataclass(frozen=True)
class Sweep(Record):
    """`rows` has, for each combination, its means, their 95% margins, and how they stand to the first row's."""

    model: str
    axes: list[str]
    rows: list[Json]
    profiles: list[Profile]
    findings: list[Finding]

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows)

    def to_csv(self, path: PathLike) -> None:
        names = list(dict.fromkeys(name for row in self.rows for name in row))
        write_csv(path, [names, *([row.get(name) for name in names] for row in self.rows)])

    def figure(self) -> "Figure":
        from workbench.profiling.figures import bars_figure

        labels = [", ".join(f"{axis}={row[axis]}" for axis in self.axes) for row in self.rows]
        panels = {name: [(row.get(name, 0), row.get(f"{name}_margin") or 0) for row in self.rows] for name in METRICS}
        return bars_figure(labels, panels)
