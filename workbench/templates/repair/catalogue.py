"""The mends, and the choice among them that `only` makes."""

from collections.abc import Iterable

from workbench.core import codes
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import suggestion
from workbench.templates.repair.mend import Mend
from workbench.templates.repair.mends import respellings
from workbench.templates.repair.mends.date import FixedDate
from workbench.templates.repair.mends.double_bos import DoubleBos
from workbench.templates.repair.mends.escaping import Escaping
from workbench.templates.repair.mends.generation_tags import GenerationTags
from workbench.templates.repair.mends.history import KeptHistory
from workbench.templates.repair.mends.pretty import Pretty
from workbench.templates.repair.mends.refusals import Refusals
from workbench.templates.repair.mends.whitespace import Whitespace

MENDS: tuple[type[Mend], ...] = (
    Whitespace,
    Escaping,
    DoubleBos,
    FixedDate,
    KeptHistory,
    GenerationTags,
    respellings.Arguments,
    respellings.ContentString,
    respellings.ContentParts,
    respellings.NullContent,
    respellings.DeveloperRole,
    Refusals,
    Pretty,
)
"""In the order in which they are tried. What can be accepted is, before the rest is refused."""

DEFAULT = "default"


def mendable_codes() -> list[str]:
    """The codes of the findings that some mend may mend."""
    return sorted({code for mend in MENDS for code in mend.codes})


class Selection:
    """What the user asked for: finding codes, names of mends, or `default`."""

    def __init__(self, only: str | Iterable[str] | None, *, is_pretty: bool = False) -> None:
        if only is None:
            only = [] if is_pretty else [DEFAULT]
        self.words = [only] if isinstance(only, str) else list(only)
        if is_pretty:
            self.words.append(Pretty.name)
        names = [DEFAULT, *(mend.name for mend in MENDS)]
        for word in self.words:
            if not isinstance(word, str):
                raise WorkbenchError(f"only takes finding codes, not {type(word).__name__}.")
            if word not in names and word not in codes.CODES:
                hint = suggestion(word, [*mendable_codes(), *names])
                raise WorkbenchError(f"{word!r} is neither a finding's code nor a mend. {hint}")

    def mends(self) -> list[Mend]:
        """The mends that were named, and those for the named codes."""
        chosen = []
        for mend in MENDS:
            is_default = DEFAULT in self.words and not mend.is_on_request
            wanted = [code for code in mend.codes if code in self.words]
            if is_default or mend.name in self.words:
                chosen.append(mend(mend.codes))
            elif wanted:
                chosen.append(mend(wanted))
        return chosen

    def is_about(self, finding: Finding) -> bool:
        """Whether the user would want to hear that a finding of lint's is left."""
        return DEFAULT in self.words or finding.code in self.words or finding.severity == "error"

    def why_left(self, finding: Finding) -> str:
        """The reason for a finding of lint's that no chosen mend took for its own."""
        is_offered = any(mend.is_on_request and finding.code in mend.codes for mend in MENDS)
        if is_offered and finding.code not in self.words:
            return (
                "Mending it changes what the model sees, and the model may have been trained so. "
                f"Ask for it with --only {finding.code}."
            )
        if finding.code == "template-limit":
            return "The template refuses it on purpose, and it has no plain equivalent."
        if finding.severity == "info" and finding.code == "dropped-field":
            return "Many templates leave this out on purpose."
        return "No mend covers it."
