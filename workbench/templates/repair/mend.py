"""What a mend is: it finds faults, and proposes changes that the proof then judges."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import ClassVar

from workbench.core.finding import Finding
from workbench.templates.checks import Check
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.edits import Splice


class NoEdit(Exception):
    """Why a mend has nothing to propose, as a sentence."""


@dataclass(frozen=True)
class Proposal:
    """Changes to a source, and what they are meant to change in its prompts: by default, nothing.

    `plain` gives the equivalent of a case in a newly accepted shape, or else the case itself.
    `intends(case, before, after)` says whether another difference is the intended one.
    `mask` gives the ranges that generation tags must cover in a case, or None if any will do.
    `caveat` goes into the proof's notes.
    """

    changes: list[Splice]
    reason: str
    plain: Callable[[ProofCase], ProofCase] | None = None
    intends: Callable[[ProofCase, TemplateTrial, TemplateTrial], bool] | None = None
    mask: Callable[[ProofCase], list[tuple[int, int]] | None] | None = None
    caveat: str | None = None


class Mend(ABC):
    """One kind of repair. `codes` are those of the findings that it may mend."""

    name: ClassVar[str]
    codes: ClassVar[tuple[str, ...]]
    is_on_request: ClassVar[bool] = False
    """Whether it changes what the model sees, so that the user has to ask for it."""
    counts_conversations: ClassVar[bool] = False
    """Whether it has a fault for each conversation that shows one, to tell partial progress."""

    def __init__(self, wanted: Collection[str]) -> None:
        self.wanted = wanted  # Those of its codes that the user asked for.

    @abstractmethod
    def faults(self, trial: TemplateTrial) -> list[Finding]:
        """What there is to mend. A fault keeps its code and subject from version to version."""

    @abstractmethod
    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        """Ways to mend some or all of the faults, best first. It may raise `NoEdit`."""


def first_of_each(faults: Iterable[Finding]) -> list[Finding]:
    """The first fault of each code and subject."""
    firsts: dict[tuple[str, str | None], Finding] = {}
    for fault in faults:
        firsts.setdefault((fault.code, fault.subject), fault)
    return list(firsts.values())


def found_by(check: Check, trial: TemplateTrial, cases: Iterable[ProofCase]) -> Iterator[Finding]:
    """What one check finds in some cases, as faults."""
    for case in cases:
        for finding in trial.outcome(case).checked([check]):
            yield trial.fault(case, finding)
