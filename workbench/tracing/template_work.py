"""All that a run asks of its template, as one function, so that a worker process can do it."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from workbench.core.finding import Finding
from workbench.parsing.formats.detect import format_for
from workbench.parsing.formats.spec import Format
from workbench.protocol.dialects import Conversion
from workbench.protocol.request import ChatRequest
from workbench.templates.adapt import MediaLayout
from workbench.templates.capabilities import probe
from workbench.templates.checks import Check
from workbench.templates.render import Prompt, PromptBuilder
from workbench.templates.stops import StopCheck, stop_check
from workbench.templates.template import Template


@dataclass(frozen=True, kw_only=True, slots=True)
class TemplateWork:
    """A request, and how to render it."""

    request: ChatRequest
    conversion: Conversion | None
    template: Template
    adapt: bool
    checks: tuple[Check, ...]
    layout: MediaLayout | None
    is_answered: bool
    """Whether there will be an output, whose format must then be known."""
    named_format: Format | None


@dataclass(frozen=True, slots=True)
class OutputPlan:
    """How the answer will be read. `findings` say if the format is a guess, or it may not stop."""

    format: Format
    findings: list[Finding]
    may_think: bool
    stop_check: StopCheck | None = None

    def overruns(self, outputs: Iterable[str]) -> list[Finding]:
        """A finding for each end of a turn that one of the outputs went past."""
        if self.stop_check is None:
            return []
        return [finding for output in outputs for finding in self.stop_check.overruns(output)]


@dataclass(frozen=True, slots=True)
class Rendered:
    """The work's outcome. `render_ms` leaves out probing the template, which is paid once."""

    prompt: Prompt
    render_ms: float
    output_plan: OutputPlan | None


def run_template(work: TemplateWork) -> Rendered:
    """Render the request, and find out from the template how its answer is written."""
    request = work.request
    output_plan = None
    if work.is_answered:
        spec, findings = format_for(request, work.template, work.named_format)
        capabilities = probe(work.template.program(tools=bool(request.tools)))
        stops = stop_check(work.template, request)
        if stops is not None:
            findings = [*findings, *stops.findings(where_rescued="info")]
        output_plan = OutputPlan(spec, findings, capabilities.reasoning, stops)
    start = time.perf_counter()
    builder = PromptBuilder(
        request,
        work.template,
        adapt=work.adapt,
        checks=work.checks,
        layout=work.layout,
        conversion=work.conversion,
    )
    prompt = builder.prompt()
    return Rendered(prompt, (time.perf_counter() - start) * 1000, output_plan)


def unchecked_prompt(request: ChatRequest, template: Template, *, adapt: bool) -> Prompt:
    """The prompt alone, for a part of a request that has been prepared and checked as a whole."""
    return PromptBuilder(request, template, adapt=adapt, checks=()).prompt()


def adapted_prompt(request: ChatRequest, template: Template, checks: tuple[Check, ...]) -> Prompt:
    """The prompt alone, for a step of a log, which shares its tokens with the other steps."""
    return PromptBuilder(request, template, adapt=True, checks=checks).prompt()
