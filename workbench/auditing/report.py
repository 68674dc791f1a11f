"""The audit's report."""

from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench.auditing.rows import Checked
from workbench.core.errors import WorkbenchError
from workbench.core.finding import SEVERITY_RANK, Severity
from workbench.core.record import Record

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

_LINES, _EXAMPLES, _BINS = 100, 5, 40


@dataclass
class Cause:
    """`lines` are the first rows that have it. `examples` maps a few of them to their messages."""

    code: str
    severity: Severity
    count: int = 0
    lines: list[int] = field(default_factory=list)
    examples: dict[int, str] = field(default_factory=dict)

    @property
    def message(self) -> str:
        return next(iter(self.examples.values()))


@dataclass(frozen=True)
class Histogram:
    """`counts[i]` is for the values from `i * width` up to the next."""

    width: int
    counts: list[int]


@dataclass(frozen=True, repr=False)
class Audit(Record):
    """`rates` is the share of raw outputs that have each code. `complete` is false after an interruption.

    `tokens` and `lengths` count whole rows. `kept_tokens` and the trained figures count what `max_length` leaves.
    """

    view = "Audit"

    source: str
    model: str
    rows: int
    kinds: dict[str, int]
    clean_rows: int
    complete: bool
    findings: list[Cause]
    tokens: int
    kept_tokens: int
    trained_tokens: int
    lengths: Histogram
    trained_percent: Histogram
    rates: dict[str, float]

    def trace(self, line: int) -> Any:
        """One row as a `Trace` up to its tokens, or as a `Parse` if it is a raw output. No weights are loaded."""
        if "_open_row" not in self.__dict__:
            raise WorkbenchError(
                "This report is no longer tied to its dataset. Run the audit again."
            )
        return self.__dict__["_open_row"](line)

    def to_dataframe(self) -> "DataFrame":
        import pandas as pd

        names = ["code", "severity", "count", "lines", "message"]
        return pd.DataFrame(
            [[getattr(cause, name) for name in names] for cause in self.findings], columns=names
        )

    def figure(self) -> "Figure":
        from matplotlib.figure import Figure

        figure = Figure(figsize=(11, 3), layout="constrained")
        panels = (
            (self.lengths, "tokens in a row"),
            (self.trained_percent, "% of a row that is trained"),
        )
        for axes, (bins, label) in zip(figure.subplots(1, 2), panels, strict=True):
            axes.bar(
                [index * bins.width for index in range(len(bins.counts))],
                bins.counts,
                bins.width,
                align="edge",
            )
            axes.set(xlabel=label, ylabel="rows")
        return figure

    def __repr__(self) -> str:
        return f"Audit({self.rows:,} rows, {self.clean_rows:,} clean, {len(self.findings)} causes)"


class Tally:
    """Its size doesn't grow with the number of rows."""

    def __init__(self, max_length: int | None) -> None:
        self._max_length = max_length
        self.rows = self._clean = self._trained = 0
        self._kinds: Counter[str] = Counter()
        self._lengths: Counter[int] = Counter()
        self._percents: Counter[int] = Counter()
        self._in_outputs: Counter[str] = Counter()
        self._causes: dict[tuple[str, str], Cause] = {}

    def add(self, row: Checked) -> None:
        self.rows += 1
        self._kinds[row.kind] += 1
        self._clean += all(finding.severity == "info" for finding in row.findings)
        if row.tokens is not None:
            self._lengths[row.tokens] += 1
        if row.tokens and row.trained is not None:
            self._trained += row.trained
            self._percents[min(100 * row.trained // self._kept(row.tokens), 99)] += 1
        if row.kind == "output":
            parsing = [finding for finding in row.findings if finding.stage != "request"]
            self._in_outputs.update(
                {finding.code for finding in parsing if finding.severity != "info"}
            )
        for key, finding in {(each.code, each.severity): each for each in row.findings}.items():
            cause = self._causes.setdefault(key, Cause(*key))
            cause.count += 1
            if cause.count <= _LINES:
                cause.lines.append(row.line)
                if (
                    len(cause.examples) < _EXAMPLES
                    and finding.message not in cause.examples.values()
                ):
                    cause.examples[row.line] = finding.message

    def _kept(self, length: int) -> int:
        return min(length, self._max_length or length)

    def report(self, source: str, model: str, *, complete: bool) -> Audit:
        return Audit(
            source=source,
            model=model,
            rows=self.rows,
            kinds=dict(self._kinds),
            clean_rows=self._clean,
            complete=complete,
            findings=sorted(
                self._causes.values(),
                key=lambda cause: (SEVERITY_RANK[cause.severity], -cause.count),
            ),
            tokens=sum(length * rows for length, rows in self._lengths.items()),
            kept_tokens=sum(self._kept(length) * rows for length, rows in self._lengths.items()),
            trained_tokens=self._trained,
            lengths=_binned(self._lengths, max(self._lengths, default=0) // _BINS + 1),
            trained_percent=_binned(self._percents, 5),
            rates={
                code: count / self._kinds["output"]
                for code, count in sorted(self._in_outputs.items())
            },
        )


def _binned(values: Counter[int], width: int) -> Histogram:
    counts = [0] * (max(values, default=-1) // width + 1)
    for value, rows in values.items():
        counts[value // width] += rows
    return Histogram(width, counts)
