"""`score`: how well a model predicts a conversation, or each row of a dataset."""

import threading
from collections.abc import Callable, Mapping
from typing import Literal, cast

from workbench.auditing.columns import checked_columns, renamed
from workbench.auditing.example import Mode, Recipe
from workbench.auditing.sources import Dataset
from workbench.core.progress import progress_bar
from workbench.core.values import Json
from workbench.media.policy import MediaPolicy
from workbench.protocol.dialects import named_dialect
from workbench.scoring.given import GivenRows, Scorable, as_row, is_conversation
from workbench.scoring.ranking import Ranking, RankingBuilder
from workbench.scoring.scorer import BASE, Scorer
from workbench.scoring.scores import Scores
from workbench.scoring.sequence import SequenceMaker
from workbench.templates.template import TemplateLike
from workbench.tracing.pipeline import ModelLike, setup_of


def score(
    request: Scorable,
    model: ModelLike,
    against: ModelLike | Literal["base"] | None = None,
    *,
    template: TemplateLike | None = None,
    mode: Mode | None = None,
    max_length: int | None = None,
    columns: Mapping[str, str] | None = None,
    id_column: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    row: int | None = None,
    protocol: str | None = None,
    media: MediaPolicy | None = None,
    progress: Callable[[int, None], object] | None = None,
    cancel: threading.Event | None = None,
) -> Scores | Ranking:
    """Feed a model a conversation with its answers, and give the loss of each token and turn.

    >>> import workbench as wb
    >>> model = "HuggingFaceTB/SmolLM2-135M-Instruct"
    >>> def chat(city):
    ...     question = {"role": "user", "content": "What is the capital of France?"}
    ...     return [question, {"role": "assistant", "content": f"The capital of France is {city}."}]
    >>> scores = wb.score(chat("Brest"), model)
    >>> scores.pieces[scores.worst_token], scores.alternatives[scores.worst_token][0].text
    (' B', ' Paris')

    `request` may be a dataset's row, or a trace, whose own reply is then scored. Given a whole
    dataset, as `audit` takes one, the result ranks its rows with the highest loss first:

    >>> [row.line for row in wb.score([chat("Paris"), chat("Brest")], model).rows]
    [2, 1]

    `model` is a Hub id, a folder, an adapter or a `Pipeline`. `against` is a second one to compare
    with, or "base" for the same model with its adapter turned off. `mode` and `max_length` are the
    trainer's, as in `audit`, and decide which tokens count in the loss. `columns`, `id_column`,
    `split` and `subset` are as there too, and `row` chooses one of a dataset's rows.
    """
    recipe = Recipe(mode, max_length)
    if protocol is not None:
        named_dialect(protocol)
    given: Json | GivenRows
    if is_conversation(request):
        given = as_row(request, "The trace")
        if columns:
            given = renamed(given, checked_columns(columns))
    else:
        dataset = cast(Dataset, request)
        rows = GivenRows(dataset, columns=columns, id_column=id_column, split=split, subset=subset)
        given = rows.row_at(row) if row is not None else rows.only_conversation() or rows
    setup = setup_of(model).overridden(template, media)
    compared = None
    if against is not None:
        compared = BASE if against == BASE else setup_of(against)
    scorer = Scorer(SequenceMaker(setup, recipe, protocol), compared, cancel)
    if isinstance(given, dict):
        return scorer.scores(given)
    with progress_bar("Scoring", progress, "row") as report:
        return RankingBuilder(scorer, given).rank(report)
