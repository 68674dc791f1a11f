"""The Audit tab's scores: a dataset's rows ranked by their loss, and one of them token by token."""

from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import cast

from workbench.auditing.example import Mode, Recipe
from workbench.scoring.given import GivenRows
from workbench.scoring.ranking import Ranking, RankingBuilder
from workbench.scoring.scorer import Scorer
from workbench.scoring.scores import Scores
from workbench.ui.audit_job import AuditJob, dataset_of
from workbench.ui.draft_panel import DraftPanel
from workbench.ui.events import Action, Updates, notice
from workbench.ui.scoring import scorer_for, scoring_progress
from workbench.ui.scripts import call
from workbench.ui.workspace import Caption

_AUDIT_ONLY = ("packing", "repair")


def rank_dataset(
    action: Action, panel: DraftPanel, job: AuditJob
) -> Generator[Updates, None, tuple[Ranking, Caption]]:
    """Score each row of the job's dataset, with progress. Stop keeps the rows so far."""
    rows_done = 0

    def count_rows(done: int, _total: None) -> None:
        nonlocal rows_done
        rows_done = done

    def work() -> Ranking:
        with dataset_of(job, panel.frame) as dataset:
            builder = RankingBuilder(_scorer(action, panel, job), _rows(dataset, job))
            return replace(builder.rank(count_rows), source=job.name)

    def progress() -> str:
        return notice(f"{rows_done:,} rows scored") if rows_done else scoring_progress()

    ranking = yield from action.wait_for(work, progress)
    caption = Caption(
        notice=job.draft.template_notice,
        script=_script(panel, job, None),
        button="Rank by loss",
        details={"job": job.to_json()},
    )
    return ranking, caption


def score_ranked_row(
    action: Action, panel: DraftPanel, job: AuditJob, line: int
) -> Generator[Updates, None, tuple[Scores, Caption]]:
    """Score one row of a ranked dataset again."""

    def work() -> Scores:
        with dataset_of(job, panel.frame) as dataset:
            return _scorer(action, panel, job).scores(_rows(dataset, job).row_at(line))

    scores = yield from action.wait_for(work, scoring_progress)
    return scores, Caption(title=f"Row {line}", script=_script(panel, job, line))


def _scorer(action: Action, panel: DraftPanel, job: AuditJob) -> Scorer:
    recipe = Recipe(cast(Mode | None, job.options.mode), job.max_length)
    return scorer_for(panel, job.draft, None, action.task.cancel, recipe)


def _rows(dataset: str | Path, job: AuditJob) -> GivenRows:
    options = job.options
    return GivenRows(
        dataset,
        columns=options.columns,
        id_column=options.id_column,
        split=options.split,
        subset=options.subset,
    )


def _script(panel: DraftPanel, job: AuditJob, row: int | None) -> str:
    options = {name: value for name, value in job.arguments.items() if name not in _AUDIT_ONLY}
    line = call("wb.score", repr(job.name), "model", "template=template", **options, row=row)
    return panel.script(job.draft, line, with_request=False, needs_template=False)
