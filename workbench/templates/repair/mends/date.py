"""A date that stays the same."""

from collections.abc import Iterator

from jinja2 import nodes

from workbench.core.finding import Finding
from workbench.templates.checks import stability
from workbench.templates.engine.functions import now
from workbench.templates.engine.positions import site_of
from workbench.templates.repair.cases import TemplateTrial
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.layout import literal
from workbench.templates.repair.mend import Mend, NoEdit, Proposal, first_of_each, found_by


class FixedDate(Mend):
    """Writes today's date in place of each call of `strftime_now`, so today's prompts stay."""

    name = "date"
    codes = ("date-dependent",)
    is_on_request = True

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        faults = first_of_each(found_by(stability.date, trial, trial.probes))
        if faults:
            return faults
        # The template may take the date apart, or write it only for some variable.
        for change in _changes(trial):
            message = "The template reads today's date, so its prompts may change from day to day."
            line = trial.source.count("\n", 0, change.start) + 1
            return [Finding("date-dependent", "info", message, line=line)]
        return []

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        changes = list(_changes(trial))
        if changes:
            yield Proposal(changes, f"Fix the date at {now():%Y-%m-%d}.")
        raise NoEdit("The date's format is worked out while rendering.")


def _changes(trial: TemplateTrial) -> Iterator[Splice]:
    formats = {
        _place(call.args[0]): call.args[0].value
        for call in trial.program.tree.find_all(nodes.Call)
        if call.args and isinstance(call.args[0], nodes.Const)
    }
    for tag in trial.outline.tags:
        for index, token in enumerate(tag.tokens[:-3]):
            opening, argument, closing = tag.tokens[index + 1 : index + 4]
            if token.text + opening.text + closing.text != "strftime_now()":
                continue
            line = trial.source.count("\n", 0, argument.start) + 1
            column = argument.start - trial.source.rfind("\n", 0, argument.start)
            spelling = formats.get((line, column))
            if isinstance(spelling, str):
                yield Splice(token.start, closing.end, literal(now().strftime(spelling)))


def _place(node: nodes.Node) -> tuple[int, int]:
    line, column, _ = site_of(node)
    return line, column
