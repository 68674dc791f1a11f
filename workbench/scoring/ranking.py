"""`Ranking`: a dataset's rows, with those first that a model predicts worst."""

import math
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

from workbench.auditing.intake import RowId
from workbench.core.errors import ModelError, WorkbenchError
from workbench.core.finding import Finding, merge_findings
from workbench.core.isolation import Cancelled
from workbench.core.progress import ProgressReport
from workbench.core.record import Record
from workbench.core.text import count
from workbench.scoring import checks
from workbench.scoring.given import GivenRow, GivenRows
from workbench.scoring.scorer import Scorer
from workbench.scoring.scores import Scores
from workbench.scoring.sequence import ScoredSequence
from workbench.tokens.characters import whole_text

if TYPE_CHECKING:
    from pandas import DataFrame

RowScorer = Callable[[int], Scores]

_CONTEXT_TOKENS = 6


@dataclass(frozen=True, kw_only=True, slots=True)
class RankedRow:
    """One row's scores. Of a preference pair they are the chosen answer's, but `rejected_loss`.

    The trained token with the highest loss is `worst_text`. It follows `worst_after`, where the
    model expects `expected`.
    """

    line: int
    id: RowId | None
    loss: float
    trained_tokens: int
    stop_probability: float | None
    worst_loss: float
    worst_after: str
    worst_text: str
    expected: str
    against_loss: float | None = None
    rejected_loss: float | None = None


@dataclass(frozen=True, kw_only=True, repr=False)
class Ranking(Record):
    """A dataset's `rows`, highest loss first. `unscored` says why any other row has no scores.

    `loss` is the mean over all trained tokens, as a trainer's is, and `stop_probability` the median
    over the rows. `complete` is false if scoring was stopped.
    """

    view = "Ranking"

    source: str
    model: str
    against: str | None
    loss: float
    against_loss: float | None
    stop_probability: float | None
    rows: list[RankedRow]
    unscored: dict[int, str]
    complete: bool
    findings: list[Finding]

    def scores(self, line: int) -> Scores:
        """Score one row again, token by token."""
        score_row: RowScorer | None = vars(self).get("_score_row")
        if score_row is None:
            raise WorkbenchError("This ranking no longer has its dataset. Score the row itself.")
        return score_row(line)

    def to_dataframe(self) -> "DataFrame":
        """A table with one row for each scored row, highest loss first."""
        import pandas as pd

        names = [field.name for field in fields(RankedRow)]
        table = pd.DataFrame({name: [getattr(row, name) for row in self.rows] for name in names})
        return table.dropna(axis="columns", how="all").set_index("line")

    def __repr__(self) -> str:
        return f"Ranking({count(len(self.rows), 'row')}, loss {self.loss:.3f})"


class RankingBuilder:
    """Scores rows one at a time, and keeps only a summary of each."""

    def __init__(self, scorer: Scorer, given: GivenRows) -> None:
        self._scorer = scorer
        self._given = given
        self._source = given.name
        self._rows: list[RankedRow] = []
        self._unscored: dict[int, str] = {}
        self._against: str | None = None
        self._against_tokens = 0
        self._against_sum = 0.0
        self._has_other_tokens = False
        self._has_chats = False

    def rank(self, report: ProgressReport) -> Ranking:
        """The ranking of the rows. After Ctrl-C or a cancellation, it has those so far."""
        is_complete = True
        try:
            for done, row in enumerate(self._given, 1):
                self._add(row)
                report(done, None)
        except (KeyboardInterrupt, Cancelled):
            if not self._rows:
                raise
            is_complete = False
        if not self._rows:
            raise WorkbenchError(self._why_empty())
        ranking = self._ranking(is_complete)
        vars(ranking)["_score_row"] = self._score_row  # It is no field, so it is not serialised.
        return ranking

    def _score_row(self, line: int) -> Scores:
        return self._scorer.scores(self._given.row_at(line))

    def _add(self, row: GivenRow) -> None:
        try:
            chosen, *rejected = self._scorer.maker.sequences(row.value)
            scores = self._scorer.compared(row.value, chosen, 0, {})
            rejected_loss = self._scorer.alone(rejected[0]).loss if rejected else None
        except WorkbenchError as error:
            if type(error) is ModelError:  # It would be the same for every row.
                raise
            self._unscored[row.line] = str(error)
            return
        self._note(chosen, scores)
        self._rows.append(_summary(row, scores, rejected_loss))

    def _note(self, sequence: ScoredSequence, scores: Scores) -> None:
        self._has_chats |= sequence.request is not None
        if scores.against is not None:
            self._against = scores.against.model
            self._against_tokens += sum(scores.against.mask)
            self._against_sum += scores.against.loss * sum(scores.against.mask)
            self._has_other_tokens |= scores.changes is None

    def _ranking(self, is_complete: bool) -> Ranking:
        rows = sorted(self._rows, key=lambda row: -row.loss)
        summed = math.fsum(row.loss * row.trained_tokens for row in rows)
        stops = [row.stop_probability for row in rows if row.stop_probability is not None]
        stop_probability = statistics.median(stops) if stops else None
        return Ranking(
            source=self._source,
            model=self._scorer.maker.setup.assets.name,
            against=self._against,
            loss=summed / sum(row.trained_tokens for row in rows),
            against_loss=self._against_sum / self._against_tokens if self._against else None,
            stop_probability=stop_probability,
            rows=rows,
            unscored=self._unscored,
            complete=is_complete,
            findings=merge_findings(self._findings(stop_probability)),
        )

    def _findings(self, stop_probability: float | None) -> Iterator[Finding]:
        if self._unscored:
            line, reason = next(iter(self._unscored.items()))
            text = f"{count(len(self._unscored), 'row')} could not be scored. Row {line}: {reason}"
            yield Finding("unscored-rows", "warning", text, "request")
        misset = self._scorer.maker.stop_findings if self._has_chats else []
        yield from misset
        has_stop_token = all(finding.severity == "info" for finding in misset)
        if has_stop_token and stop_probability is not None and stop_probability < checks.UNLIKELY:
            text = (
                "Where a row's last answer ends, the model stops with a median probability of "
                f"{checks.percent(stop_probability)}. It may just expect longer answers. "
                f"{checks.STOP_ADVICE}"
            )
            yield Finding("unlikely-stop", "warning", text, "generation")
        if self._has_other_tokens:
            yield checks.other_tokens(self._scorer.maker.setup.assets.name, str(self._against))

    def _why_empty(self) -> str:
        if not self._unscored:
            return f"{self._source} has no rows. Check that it is the right one."
        line, reason = next(iter(self._unscored.items()))
        return f"No row of {self._source} can be scored. Row {line}: {reason}"


def _summary(row: GivenRow, scores: Scores, rejected_loss: float | None) -> RankedRow:
    worst = scores.worst_token
    spelled = [bytes.fromhex(scores.spellings[token_id]) for token_id in scores.ids]
    return RankedRow(
        line=row.line,
        id=row.id,
        loss=scores.loss,
        trained_tokens=sum(scores.mask),
        stop_probability=scores.stop_probability,
        worst_loss=-(scores.logprobs[worst] or 0.0),
        worst_after=whole_text(spelled, max(worst - _CONTEXT_TOKENS, 0), worst),
        worst_text=whole_text(spelled, worst, worst + 1),
        expected=scores.alternatives[worst][0].text,
        against_loss=scores.against.loss if scores.against else None,
        rejected_loss=rejected_loss,
    )
