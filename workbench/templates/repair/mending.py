"""Mending one source: each mend in turn, for as long as one of its proposals passes the proof."""

from collections.abc import Callable, Sequence

from workbench.core.errors import RenderError, RenderLimitError
from workbench.core.finding import Finding
from workbench.templates.repair.cases import Forecast, ProofCase, TemplateTrial
from workbench.templates.repair.edits import EditLog, applied
from workbench.templates.repair.engines import compare_engines
from workbench.templates.repair.mend import Mend, NoEdit, Proposal
from workbench.templates.repair.proof import Objection, SourceProof, Verdict, judge

Lint = Callable[[str], list[Finding]]
"""Lint's findings for a version of the source."""

_MOST_ROUNDS = 6


class Mending:
    """One source on its way from the `original` to the `current` version.

    To save time, respellings are proved together, and lint and the other engines judge only the
    last version. With `is_careful` each edit gets the whole proof, which tells which one fails it.
    """

    def __init__(
        self, name: str, source: str, original: TemplateTrial, lint: Lint, *, is_careful: bool
    ) -> None:
        self.name = name
        self.log = EditLog(name, source)
        self.original = original
        self.current = original
        self.reasons: dict[Mend, str] = {}
        self.first_faults: dict[Mend, list[Finding]] = {}
        self.caveats: list[str] = []
        self._lint = lint
        self._is_careful = is_careful
        self._verdicts: dict[ProofCase, Verdict] = {}
        self._masked: list[ProofCase] = []
        self._faults: dict[tuple[Mend, TemplateTrial], list[Finding]] = {}
        self._tried_on: dict[Mend, TemplateTrial] = {}

    def run(self, mends: Sequence[Mend]) -> None:
        """Mend until nothing more passes, so that a second fix finds nothing to do."""
        for _ in range(_MOST_ROUNDS):
            start = self.current
            for mend in mends:
                for _ in range(_MOST_ROUNDS):
                    if self._tried_on.get(mend) is self.current or not self.faults(
                        mend, self.current
                    ):
                        break
                    self._tried_on[mend] = self.current
                    self._try(mend)
            if self.current is start:
                break
            self._settle()
        if not self._is_careful and self.current is not self.original:
            self._check_whole(self.original, self.current, self._verdicts)

    def _settle(self) -> None:
        """Hold a forecast against what its source really gives."""
        if isinstance(self.current, Forecast):
            real = TemplateTrial(self.current.source, self.current.bench)
            judge(Proposal([], ""), self.current, real)
            self.current = real

    def faults(self, mend: Mend, trial: TemplateTrial) -> list[Finding]:
        """A mend's faults in a version, of the codes that were asked for."""
        if (mend, trial) not in self._faults:
            self._faults[mend, trial] = mend.faults(trial)
        return [fault for fault in self._faults[mend, trial] if fault.code in mend.wanted]

    def tally(self) -> SourceProof:
        verdicts: dict[ProofCase, Verdict] = {}
        for case in self.original.cases:
            was = self.original.outcome(case).text
            now = self.current.outcome(case).text
            if was == now:
                verdicts[case] = "failing" if now is None else "unchanged"
            else:
                verdicts[case] = self._verdicts[case]
        masks = sum(verdicts[case] in ("unchanged", "changed") for case in self._masked)
        return SourceProof(self.name, self.current, verdicts, masks)

    def _try(self, mend: Mend) -> None:
        """Take the first proposal that passes, or else keep the first objection."""
        objections = []
        try:
            for proposal in mend.proposals(self.current):
                try:
                    self._take(mend, proposal)
                except Objection as objection:
                    objections.append(f"The edit failed the proof. {objection}")
                else:
                    return
        except NoEdit as no_edit:
            objections.append(str(no_edit))
        self.reasons[mend] = next(iter(objections), "No edit was found.")

    def _take(self, mend: Mend, proposal: Proposal) -> None:
        before = self.current
        after = self._version(proposal)
        verdicts = judge(proposal, before, after)
        self._require_progress(mend, before, after)
        if self._is_careful:
            self._check_whole(before, after, verdicts)
        self.first_faults.setdefault(mend, self.faults(mend, before))
        self.current = after
        self.log.add(proposal.changes, mend.name, proposal.reason)
        self._verdicts.update(verdicts)
        if proposal.mask is not None:
            self._masked = list(filter(proposal.mask, after.cases))
        if proposal.caveat:
            self.caveats.append(proposal.caveat)

    def _version(self, proposal: Proposal) -> TemplateTrial:
        source = applied(self.current.source, proposal.changes)
        if proposal.plain is not None and not self._is_careful:
            return Forecast(source, self.current, proposal.plain)
        try:
            return TemplateTrial(source, self.current.bench)
        except RenderError as error:
            raise Objection(str(error)) from error

    def _require_progress(self, mend: Mend, before: TemplateTrial, after: TemplateTrial) -> None:
        old = self.faults(mend, before)
        self.faults(mend, after)
        new = self._faults[mend, after]
        old_codes = {fault.code for fault in self._faults[mend, before]}
        for fault in new:
            if fault.code not in old_codes:
                raise Objection(f"It brings {fault.code}. {fault.message}")
        remaining = {(fault.code, fault.subject): fault for fault in new}
        if all((fault.code, fault.subject) in remaining for fault in old):
            fault = remaining[old[0].code, old[0].subject]
            raise Objection(f"The finding stays. {fault.message}")

    def _check_whole(
        self, before: TemplateTrial, after: TemplateTrial, verdicts: dict[ProofCase, Verdict]
    ) -> None:
        known = {finding.code for finding in self._lint(before.source)}
        if "refused" in verdicts.values():
            known.add("template-limit")
        for finding in self._lint(after.source):
            if finding.code not in known:
                raise Objection(f"It brings {finding.code}. {finding.message}")
        compare_engines(before, after, verdicts)


def mended(
    name: str, source: str, original: TemplateTrial, mends: Sequence[Mend], lint: Lint
) -> Mending:
    """A source with every edit that passes the whole proof."""
    try:
        quick = Mending(name, source, original, lint, is_careful=False)
        quick.run(mends)
    except RenderLimitError:
        raise  # The careful way would only wait out the limit again.
    except (Objection, RenderError):
        pass
    else:
        return quick
    careful = Mending(name, source, original, lint, is_careful=True)
    careful.run(mends)
    return careful
