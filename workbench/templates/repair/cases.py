"""One conversation of the proof, and what one version of a template makes of it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from workbench.core.errors import RenderError, RenderLimitError, TemplateRefusal, WorkbenchError
from workbench.core.finding import Finding
from workbench.core.values import Json, private_copy
from workbench.protocol.read import as_request
from workbench.templates.chat import Chat
from workbench.templates.checks import LOSS_CHECKS, Check, distortions
from workbench.templates.checks.evidence import Evidence, RequestSnapshot
from workbench.templates.engine.budget import SeriesBudget
from workbench.templates.engine.program import compiled
from workbench.templates.render import chat_for
from workbench.templates.repair.outline import SourceOutline
from workbench.templates.template import Template

_DAMAGE_CHECKS = (
    *LOSS_CHECKS,
    distortions.python_reprs,
    distortions.dumped_content,
    distortions.printed_nulls,
    distortions.requoted_arguments,
)


@dataclass(frozen=True, eq=False)
class ProofCase:
    """A request, with a title that can follow 'With'.

    transformers leaves out a message's null fields. The messages in `kept_nulls` keep their null
    content, as in servers and older releases. `is_unusual` marks what few datasets hold.
    """

    title: str
    request: Json
    origin: Literal["fixed", "random", "own"] = "fixed"
    kept_nulls: frozenset[int] = frozenset()
    is_unusual: bool = False

    @cached_property
    def key(self) -> str:
        """What two cases share if a template can't tell them apart."""
        return repr((self.request, sorted(self.kept_nulls)))

    def respelled(self, request: Json) -> "ProofCase":
        """The case for another request, or this very one if the request is the same."""
        if request == self.request:
            return self
        return replace(self, request=request)


@dataclass
class CaseOutcome:
    """The render of one case, or else its error."""

    evidence: Evidence | None
    error: WorkbenchError | None = None

    @property
    def text(self) -> str | None:
        return None if self.evidence is None else self.evidence.rendering.text

    @property
    def reached(self) -> list[bool] | None:
        """A flag for each checkpoint of the program, if it ran."""
        if self.evidence is not None:
            return self.evidence.rendering.run.reached
        return self.error.reached if isinstance(self.error, RenderError) else None

    @property
    def is_refusal(self) -> bool:
        return isinstance(self.error, TemplateRefusal)

    @cached_property
    def findings(self) -> list[Finding]:
        """The error, or else what the template lost or spoilt."""
        if self.error is not None:
            return [Finding.from_error(self.error, "template")]
        return self.checked(_DAMAGE_CHECKS)

    def checked(self, checks: Iterable[Check]) -> list[Finding]:
        """What some checks find. On a failed render they find nothing."""
        if self.evidence is None:
            return []
        return [finding for check in checks for finding in check(self.evidence)]


class Bench:
    """What all the versions of one template are tried on: the cases, and the model's tokens."""

    def __init__(self, cases: list[ProofCase], template: Template) -> None:
        self.cases = cases
        self.template = template
        self.stop_tokens = list(template.stop_tokens)
        if template.special_tokens.get("eos_token"):
            self.stop_tokens.append(template.special_tokens["eos_token"])
        self._inputs: dict[str, tuple[RequestSnapshot, Chat]] = {}

    def inputs(self, case: ProofCase) -> tuple[RequestSnapshot, Chat]:
        """A case as the checks and a template take it. No template can change its input."""
        if case.key not in self._inputs:
            request = as_request(case.request, "openai_chat")
            chat = chat_for(request, self.template)
            for index, message in enumerate(chat.messages):
                if index in case.kept_nulls:
                    message.setdefault("content", None)
            self._inputs[case.key] = RequestSnapshot(request, is_plain=chat.is_plain), chat
        return self._inputs[case.key]


class TemplateTrial:
    """One version of a template on the bench. Each case is rendered once."""

    def __init__(self, source: str, bench: Bench) -> None:
        self.program = compiled(source)
        self.source = self.program.source
        self.bench = bench
        self.cases = bench.cases
        self._outcomes: dict[str, CaseOutcome] = {}
        self._budget = SeriesBudget()

    @cached_property
    def outline(self) -> SourceOutline:
        return SourceOutline(self.source)

    @property
    def probes(self) -> list[ProofCase]:
        """The cases in which mends look for faults: all but the random ones."""
        return [case for case in self.cases if case.origin != "random"]

    def outcome(self, case: ProofCase) -> CaseOutcome:
        """What this version makes of a case. One that passes a limit raises."""
        if case.key not in self._outcomes:
            # The user may give any number of conversations.
            budget = SeriesBudget() if case.origin == "own" else self._budget
            with budget.spending():
                self._outcomes[case.key] = self._render(case)
        return self._outcomes[case.key]

    def _render(self, case: ProofCase) -> CaseOutcome:
        try:
            snapshot, chat = self.bench.inputs(case)
            rendering = chat.render(self.program)
        except RenderLimitError:
            raise  # The other cases must not each wait out the limit.
        except WorkbenchError as error:
            return CaseOutcome(None, error)
        return CaseOutcome(
            Evidence(snapshot, chat, self.program, rendering, self.bench.stop_tokens)
        )

    def fault(self, case: ProofCase, finding: Finding) -> Finding:
        """A case's finding as a fault of the template, with the request that shows it."""
        return replace(
            finding,
            severity="warning" if finding.severity == "error" else finding.severity,
            message=f"With {case.title}: {finding.message}",
            request=private_copy(case.request),
        )


class Forecast(TemplateTrial):
    """What a version will give if it only respells some cases, without compiling it.

    Several respellings in a row then cost one compilation. The next real version is compared with
    the forecast, which proves them all.
    """

    def __init__(
        self, source: str, base: TemplateTrial, plain: Callable[[ProofCase], ProofCase]
    ) -> None:
        super().__init__(base.program.source, base.bench)
        self.source = source
        self._base = base
        self._plain = plain

    def _render(self, case: ProofCase) -> CaseOutcome:
        return self._base.outcome(self._plain(case))
