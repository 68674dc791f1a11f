"""The sentences in which a report says how it read the rows, and where trainers differ."""

from collections.abc import Iterator

from workbench.auditing.example import Recipe
from workbench.auditing.report import Audit, RowReading
from workbench.auditing.rows import RowChecker
from workbench.auditing.shapes import REJECTED, WEIGHTED
from workbench.auditing.trl_templates import is_trl_installed, trl_training_template
from workbench.core.text import count

_TRAINED = {
    "whole": "every token is trained",
    "completion": "only the completion is trained",
    "assistant": "the assistant's turns are trained",
    "nothing": "nothing is trained, since the model is to answer it",
}
_FORMS_OF_TRL = ("messages", "prompt", "plain ", "preference pair", "token")


def reading_notes(report: Audit, checker: RowChecker) -> Iterator[str]:
    """One sentence for each form of row, and then what its reader must know about the trainer."""
    recipe = checker.recipe
    for reading in report.readings:
        yield f"{count(reading.rows, 'row')} of {reading.form}: {_treatment(reading, recipe)}."
    examples = sum(reading.rows for reading in report.readings)
    others = report.kinds.get("output", 0) + report.kinds.get("unreadable", 0)
    if report.rows - examples - others > 1:  # Logged requests.
        yield (
            "Each request was checked alone, so clean says nothing of what lies between them, such "
            "as a broken prefix cache. For that, run `workbench log` on the same file."
        )
    forms = list(dict.fromkeys(reading.form for reading in report.readings))
    converted = [form for form in forms if not form.startswith(_FORMS_OF_TRL)]
    if converted:
        yield (
            f"Rows of {', and of '.join(converted)} were converted to messages. "
            "TRL does not do that for you."
        )
    if recipe.mode != "whole" and any(form.endswith(WEIGHTED) for form in forms):
        yield "A turn with weight 0 is not counted as trained. TRL ignores weights, and trains it."
    if any(form.endswith(REJECTED) for form in forms):
        yield "KTO trains against an answer with the label false. SFTTrainer would train on it."
    if any(reading.trained == "assistant" for reading in report.readings):
        yield from _assistant_notes(checker)
    if recipe.packing is not None and recipe.max_length is not None:
        sequences = count(-(-report.kept_tokens // recipe.max_length), "sequence")
        yield f"Packed by {recipe.packing}, the rows fill at least {sequences}."
    if report.skipped_rows:
        rows = count(report.skipped_rows, "row")
        yield f"TRL skips {rows}, of which the maximum length leaves nothing to train."


def _treatment(reading: RowReading, recipe: Recipe) -> str:
    trained = _TRAINED.get(reading.trained, f"the {reading.trained} say what is trained")
    is_pair = "preference pair" in reading.form
    if is_pair:
        trained = "both sides are counted, and only their completions are trained"
    if reading.form.startswith("plain "):
        trained = f"no template is applied; {trained}"
    if is_pair or reading.trained not in ("whole", "completion"):
        return trained
    if recipe.mode == "assistant":
        return f"{trained}. They have no roles, so TRL refuses assistant_only_loss for them"
    if recipe.mode == "completion" and reading.trained == "whole":
        return f"{trained}, since they have no prompt"
    return trained


def _assistant_notes(checker: RowChecker) -> Iterator[str]:
    if checker.served_template is not None:  # The finding `swapped-template` says so.
        return
    if checker.recipe.mode is None:
        swapped = trl_training_template(checker.template)
        swap = f", and with assistant_only_loss it swaps in {swapped.name}" if swapped else ""
        yield f"By default TRL trains every token of a chat{swap}. Set the mode for its totals."
    elif not checker.template.program(tools=False).has_generation_tags:
        if is_trl_installed():
            outcome = "TRL has none to swap in for it, and so refuses assistant_only_loss"
        else:
            outcome = "TRL would swap in another, which can be audited where TRL is installed"
        yield f"The template has no generation tags, so the mask is inferred. {outcome}."
