"""The audit's report, and the tally that adds rows up to one."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated

from workbench.auditing.intake import Intake, RowId, TakenRow
from workbench.auditing.rows import RowResult
from workbench.auditing.sorting import Sorted
from workbench.core.codes import Blame
from workbench.core.errors import WorkbenchError
from workbench.core.finding import SEVERITY_RANK, Finding, Severity
from workbench.core.record import UNLESS_EMPTY, Record
from workbench.parsing.recorder import Parse
from workbench.tracing.trace import Trace

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

RowOpener = Callable[[int, str | None], Parse | Trace]

_MOST_LINES = 100
_MOST_EXAMPLES = 5
_LENGTH_BINS = 40
_PERCENT_BIN_WIDTH = 5


@dataclass
class Cause:
    """The rows that have a finding of one code and severity.

    `lines` are the first of them, and `examples` maps a few to their messages. `blame` is None
    unless all their findings agree on it. `ids` are the user's own for these lines, and `places`
    their files and lines there, if the dataset has ids and several files.
    """

    code: str
    severity: Severity
    count: int = 0
    lines: list[int] = field(default_factory=list)
    examples: dict[int, str] = field(default_factory=dict)
    blame: Blame | None = None
    ids: Annotated[list[RowId | None], UNLESS_EMPTY] = field(default_factory=list, compare=False)
    places: Annotated[list[str], UNLESS_EMPTY] = field(default_factory=list, compare=False)

    @property
    def message(self) -> str:
        """The first row's message."""
        return next(iter(self.examples.values()))


@dataclass(frozen=True)
class RowReading:
    """The rows of one form, of which one part is `trained`, such as their "completion"."""

    form: str
    trained: str
    rows: int


@dataclass(frozen=True)
class Histogram:
    """Counts in bins of one width: `counts[i]` is for the values from `i * width` on."""

    width: int
    counts: list[int]


@dataclass(frozen=True, repr=False)
class Audit(Record):
    """What is wrong in a dataset, by cause, and how long its rows are.

    `tokens` and `lengths` count whole rows, while `kept_tokens` and the trained figures count what
    `max_length` leaves. `rates` is the share of raw outputs that have each code. `complete` is
    false after an interruption. `readings` and `notes` say how the rows were read, `repairs` which
    were changed first, and `sorted` where they were written. Two reports of the same findings and
    totals are equal, whatever form their rows had.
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
    max_length: int | None = None
    mode: Annotated[str | None, UNLESS_EMPTY] = None
    packing: Annotated[str | None, UNLESS_EMPTY] = None
    skipped_rows: Annotated[int, UNLESS_EMPTY] = 0
    repairs: Annotated[list[Cause], UNLESS_EMPTY] = field(default_factory=list)
    sorted: Annotated[Sorted | None, UNLESS_EMPTY] = None
    id_column: Annotated[str | None, UNLESS_EMPTY] = field(default=None, compare=False)
    files: Annotated[list[str], UNLESS_EMPTY] = field(default_factory=list, compare=False)
    readings: Annotated[list[RowReading], UNLESS_EMPTY] = field(default_factory=list, compare=False)
    notes: Annotated[list[str], UNLESS_EMPTY] = field(default_factory=list, compare=False)

    def trace(self, line: int, side: str | None = None) -> Parse | Trace:
        """One row as a `Trace` up to its tokens, or as a `Parse` if it is a raw output.

        It has the row's findings, and the infos that the report leaves out. No weights are loaded.
        Of a preference pair it shows the chosen side, unless `side` is "rejected".
        """
        if side not in (None, "chosen", "rejected"):
            raise WorkbenchError(f"side is {side!r}. Give 'chosen' or 'rejected'.")
        open_row: RowOpener | None = vars(self).get("_open_row")
        if open_row is None:
            raise WorkbenchError(
                "This report is no longer tied to its dataset. Run the audit again."
            )
        return open_row(line, side)

    def to_dataframe(self) -> "DataFrame":
        """A table with a row for each cause."""
        import pandas as pd

        rows = [
            [cause.code, cause.severity, cause.count, cause.lines, cause.message, cause.blame]
            for cause in self.findings
        ]
        columns = ["code", "severity", "count", "lines", "message", "blame"]
        frame = pd.DataFrame(rows, columns=columns)
        if self.id_column is not None:
            frame["ids"] = pd.Series([cause.ids for cause in self.findings], dtype=object)
        return frame

    def figure(self) -> "Figure":
        """A matplotlib figure of the two histograms."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(11, 3), layout="constrained")
        left, right = figure.subplots(1, 2)
        _draw_histogram(left, self.lengths, "tokens in a row")
        if self.max_length is not None and self.kept_tokens < self.tokens:
            left.axvline(self.max_length, color="C3", label=f"max length {self.max_length:,}")
            left.legend()
        _draw_histogram(right, self.trained_percent, "% of a row that is trained")
        return figure

    def __repr__(self) -> str:
        return f"Audit({self.rows:,} rows, {self.clean_rows:,} clean, {len(self.findings)} causes)"


def tie_to_dataset(report: Audit, open_row: RowOpener) -> None:
    """Give a report the function behind its `trace`. It is no field, so it is not serialised."""
    vars(report)["_open_row"] = open_row


class Tally:
    """Adds up rows' results, in memory that does not grow with their number."""

    def __init__(self, max_length: int | None) -> None:
        self.rows = 0
        self._max_length = max_length
        self._clean_rows = 0
        self._tokens = 0
        self._kept_tokens = 0
        self._trained_tokens = 0
        self._skipped_rows = 0
        self._rows_by_reading: Counter[tuple[str, str]] = Counter()
        self._rows_by_kind: Counter[str] = Counter()
        self._rows_by_length: Counter[int] = Counter()
        self._rows_by_trained_percent: Counter[int] = Counter()
        self._outputs_by_code: Counter[str] = Counter()
        self._causes: dict[tuple[str, Severity], Cause] = {}
        self._repairs: dict[str, Cause] = {}

    def add(self, row: RowResult) -> None:
        """Count one more row."""
        self.rows += 1
        self._rows_by_kind[row.kind] += 1
        if row.reading is not None and row.kind != "unreadable":
            self._rows_by_reading[row.reading] += 1
        if row.tokens is not None:
            self._add_tokens(row, row.tokens)

        faults = [finding for finding in row.findings if finding.severity != "info"]
        if not faults:
            self._clean_rows += 1
        if row.kind == "output":
            parser_codes = {finding.code for finding in faults if finding.stage != "request"}
            self._outputs_by_code.update(parser_codes)
        if row.findings:
            self._add_to_causes(row)

    def add_origin(self, row: TakenRow, intake: Intake) -> None:
        """Note the repairs of the row that was just added, and its id wherever it is listed."""
        source = row.source
        for repair in row.repairs:
            cause = self._repairs.setdefault(repair.code, Cause(repair.code, "info"))
            _count_row(cause, source.line, repair)
        for cause in (*self._causes.values(), *self._repairs.values()):
            if cause.lines[-1] != source.line:
                continue
            if intake.id_column is not None:
                cause.ids.append(intake.id_of(source))
            if source.file is not None:
                cause.places.append(f"{source.file}:{source.file_line}")

    def report(self, source: str, model: str, *, complete: bool) -> Audit:
        """The report of the rows so far."""
        lengths = self._rows_by_length
        outputs = self._rows_by_kind["output"]
        return Audit(
            source=source,
            model=model,
            rows=self.rows,
            kinds=dict(self._rows_by_kind),
            clean_rows=self._clean_rows,
            complete=complete,
            findings=sorted(self._causes.values(), key=_worst_and_commonest_first),
            tokens=self._tokens,
            kept_tokens=self._kept_tokens,
            trained_tokens=self._trained_tokens,
            lengths=_histogram(lengths, max(lengths, default=0) // _LENGTH_BINS + 1),
            trained_percent=_histogram(self._rows_by_trained_percent, _PERCENT_BIN_WIDTH),
            rates={code: rows / outputs for code, rows in sorted(self._outputs_by_code.items())},
            max_length=self._max_length,
            skipped_rows=self._skipped_rows,
            repairs=list(self._repairs.values()),
            readings=[RowReading(*key, rows) for key, rows in self._rows_by_reading.most_common()],
        )

    def _add_tokens(self, row: RowResult, tokens: int) -> None:
        kept = row.kept_tokens
        if kept is None:
            kept = min(tokens, self._max_length or tokens)
        self._tokens += tokens
        self._kept_tokens += kept
        self._rows_by_length[row.longest or tokens] += 1
        if tokens and not kept:
            self._skipped_rows += 1
        if tokens and row.trained_tokens is not None:
            self._trained_tokens += row.trained_tokens
            percent = 100 * row.trained_tokens // max(kept, 1)
            self._rows_by_trained_percent[min(percent, 99)] += 1  # 100% goes in the last bin.

    def _add_to_causes(self, row: RowResult) -> None:
        """Count a row once for each cause, however many findings of that cause it has."""
        counted = set()
        for finding in row.findings:
            key = (finding.code, finding.severity)
            if key not in self._causes:
                self._causes[key] = Cause(finding.code, finding.severity, blame=finding.blame)
            cause = self._causes[key]
            if cause.blame != finding.blame:
                cause.blame = None
            if key not in counted:
                counted.add(key)
                _count_row(cause, row.line, finding)


def _count_row(cause: Cause, line: int, finding: Finding) -> None:
    cause.count += 1
    if cause.count > _MOST_LINES:
        return
    cause.lines.append(line)
    if len(cause.examples) < _MOST_EXAMPLES and finding.message not in cause.examples.values():
        cause.examples[line] = finding.message


def _worst_and_commonest_first(cause: Cause) -> tuple[int, int]:
    return SEVERITY_RANK[cause.severity], -cause.count


def _histogram(rows_by_value: Counter[int], width: int) -> Histogram:
    counts = [0] * (max(rows_by_value, default=-1) // width + 1)
    for value, rows in rows_by_value.items():
        counts[value // width] += rows
    return Histogram(width, counts)


def _draw_histogram(axes: "Axes", histogram: Histogram, label: str) -> None:
    starts = [index * histogram.width for index in range(len(histogram.counts))]
    axes.bar(starts, histogram.counts, histogram.width, align="edge")
    axes.set(xlabel=label, ylabel="rows")
