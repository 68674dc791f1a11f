"""`workbench score`: a conversation's loss token by token, or a dataset's rows by their loss."""

from argparse import Namespace

from workbench.auditing.columns import parse_columns
from workbench.auditing.locations import local_files
from workbench.cli.output import INTERRUPTED, emit
from workbench.cli.overwrites import protect
from workbench.cli.running import lazy_pipeline
from workbench.core.write import write_csv
from workbench.scoring.ranking import Ranking
from workbench.scoring.score import score
from workbench.scoring.scorer import BASE
from workbench.tracing.pipeline import ModelLike


def run(arguments: Namespace) -> int:
    protect(arguments, local_files(arguments.request), "a file of REQUEST")
    against: ModelLike | None = arguments.against
    if against not in (None, BASE):
        against = lazy_pipeline(arguments, arguments.against)
    result = score(
        arguments.request,
        lazy_pipeline(arguments, arguments.model),
        against,
        mode=arguments.mode,
        max_length=arguments.max_length,
        columns=parse_columns(arguments.column or ()),
        id_column=arguments.id_column,
        split=arguments.split,
        subset=arguments.subset,
        row=arguments.row,
        protocol=arguments.protocol,
    )
    if arguments.csv:
        table = result.to_dataframe().reset_index()
        cells = table.astype(object).where(table.notna(), "")
        write_csv(arguments.csv, [table.columns, *cells.itertuples(index=False)])
    code = emit(result, arguments, is_strict=arguments.strict)
    if isinstance(result, Ranking) and not result.complete:
        return INTERRUPTED
    return code
