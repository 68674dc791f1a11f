"""Sorting rows into those to keep and those to drop. Each goes to exactly one of two files."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

from workbench.auditing.forms import Form
from workbench.auditing.intake import TakenRow
from workbench.auditing.locations import DataFile
from workbench.auditing.row_files import Reasons, RowFile, form_for, row_file
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.finding import Finding
from workbench.core.text import count


@dataclass(frozen=True)
class Sorted:
    """The files of the kept and the dropped rows, and their counts. `last_line` is the last row's.

    A file that was not asked for is None, and its rows are only counted.
    """

    keep: str | None
    drop: str | None
    kept_rows: int = 0
    dropped_rows: int = 0
    last_line: int = 0


class RowSorter:
    """Keeps each row that has no error and no warning, and drops the others with their reasons."""

    def __init__(self, names: Sorted, kept: RowFile | None, dropped: RowFile | None) -> None:
        self._names = names
        self._kept = kept
        self._dropped = dropped
        self._kept_rows = 0
        self._dropped_rows = 0
        self._last_line = 0
        self._blameless_rows = 0

    def add(self, row: TakenRow, findings: list[Finding]) -> None:
        faults = [finding for finding in findings if finding.severity != "info"]
        self._last_line = row.source.line
        if not faults:
            self._kept_rows += 1
            if self._kept is not None:
                self._kept.add(row, None)
            return
        self._dropped_rows += 1
        self._blameless_rows += all(finding.blame == "template" for finding in faults)
        if self._dropped is not None:
            reasons = [f"{finding.code}: {finding.message}" for finding in faults]
            self._dropped.add(row, Reasons(row.source.line, reasons))

    def notes(self) -> Iterator[str]:
        """A word of warning if rows were dropped through no fault of their own."""
        if self._blameless_rows:
            yield (
                f"The template alone is at fault in {count(self._blameless_rows, 'dropped row')}. "
                "So as not to lose such rows, mend it, and audit again with the mended one."
            )

    def summary(self) -> Sorted:
        return replace(
            self._names,
            kept_rows=self._kept_rows,
            dropped_rows=self._dropped_rows,
            last_line=self._last_line,
        )


@contextmanager
def row_sorter(
    keep: PathLike | None,
    drop: PathLike | None,
    forms: Mapping[str, Form | None],
    repaired_columns: Collection[str],
) -> Iterator[RowSorter]:
    """A sorter into two files, for rows from sources of these `forms`. An error leaves neither."""
    with ExitStack() as stack:
        kept = dropped = None
        if keep is not None:
            form = form_for(keep, forms)
            file = row_file(keep, form, has_reasons=False, json_columns=repaired_columns)
            kept = stack.enter_context(file)
        if drop is not None:
            dropped = stack.enter_context(row_file(drop, form_for(drop, forms), has_reasons=True))
        yield RowSorter(Sorted(_name(keep), _name(drop)), kept, dropped)


def refuse_overwriting(inputs: list[DataFile], outputs: Mapping[str, PathLike | None]) -> None:
    """Refuse an output that is one of the dataset's files, or another output, by whatever name."""
    given = {option: path for option, path in outputs.items() if path is not None}
    for option, path in given.items():
        if not isinstance(path, str | os.PathLike):
            raise WorkbenchError(f"{option} is {path!r}. Give a file's path.")
        for file in inputs:
            if file.path != "-" and _is_same_file(file.path, path):
                raise WorkbenchError(
                    f"The results would overwrite the dataset {file.name}. Choose another file."
                )
    for first, second in combinations(given, 2):
        if _is_same_file(given[first], given[second]) and not Path(given[first]).is_char_device():
            raise WorkbenchError(
                f"{first} and {second} would both write {given[first]}. Choose two names."
            )


def _is_same_file(first: PathLike, second: PathLike) -> bool:
    with suppress(OSError, ValueError, RuntimeError):
        paths = [Path(path).expanduser() for path in (first, second)]
        return paths[0].resolve() == paths[1].resolve() or paths[0].samefile(paths[1])
    return False


def _name(path: PathLike | None) -> str | None:
    return None if path is None else os.fspath(path)
