"""Their prompt against ours, and the cause of each difference."""

from dataclasses import dataclass, field, replace

from workbench.core.errors import RenderError
from workbench.core.finding import Finding, merge_findings
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.remote.answer import ServerAnswer
from workbench.generation.remote.server import RemoteServer
from workbench.media.parts import has_media
from workbench.templates.template import Template, TemplateLike
from workbench.tokens.vocabulary import Vocabulary
from workbench.tracing.causes.ids import bos_causes, count_causes, id_causes, other_model
from workbench.tracing.causes.sides import PromptSide, read_with, rendered_side, server_side
from workbench.tracing.causes.texts import text_causes

CAUSE_CODES = (
    "other-template",
    "changed-request",
    "other-tokenizer",
    "double-bos",
    "bos-mismatch",
    "truncated-prompt",
    "prompt-mismatch",
    "token-count-mismatch",
)

_NO_REFERENCE = "we have no rendering of our own, which takes a reference model"


@dataclass(frozen=True)
class PromptComparison:
    """Our rendering (`expected`) and a server's prompt, with a finding for each difference."""

    expected: PromptSide | None
    actual: PromptSide
    findings: list[Finding] = field(default_factory=list)
    why_unchecked: str | None = None
    """Why the prompts themselves were not compared. Their lengths may have been."""

    @property
    def is_same(self) -> bool | None:
        """Whether the model gets the same prompt from both, or None if that is not known."""
        if self.findings:
            return False
        return None if self.why_unchecked else True


def compare_prompts(
    server: RemoteServer,
    request: Json,
    assets: ModelAssets | None = None,
    *,
    template: TemplateLike | None = None,
    answer: ServerAnswer | None = None,
) -> PromptComparison:
    """A server's prompt for an OpenAI request, against the reference's. Nothing is generated.

    Without `assets`, the reference is the server's own template as we render it. With the request's
    `answer`, the count in its usage is checked too.
    """
    actual = server_side(server, request, server.prompt(request, answer), answer)
    if assets is None:
        return compare_with_template(actual.template, None, actual)
    return compare_with_template(assets.template(template), assets.vocabulary, actual)


def compare_with_template(
    template: Template | None, vocabulary: Vocabulary | None, actual: PromptSide
) -> PromptComparison:
    """A server's prompt, against what we render of its request with a template."""
    if template is None:
        return compare_sides(None, actual)
    try:
        expected = rendered_side(
            template.name, actual.request, template, vocabulary, adapt=actual.adapt
        )
    except RenderError as error:
        reason = f"{template.name} fails on the request here ({str(error).rstrip('.')})"
        return PromptComparison(None, actual, why_unchecked=reason)
    return compare_sides(expected, actual)


def compare_sides(expected: PromptSide | None, actual: PromptSide) -> PromptComparison:
    """The comparison of two prompts for one request."""
    if has_media(actual.request["messages"]):
        reason = "the request has media, which each engine puts into the prompt in its own way"
        return PromptComparison(expected, actual, why_unchecked=reason)
    if expected is None:
        reason = (
            _why_not_told(actual) if actual.text is None and actual.ids is None else _NO_REFERENCE
        )
        return PromptComparison(None, actual, list(count_causes(actual, actual)), reason)
    if wrong_model := other_model(expected, actual):  # It explains any other difference.
        counts = count_causes(actual, actual)
        return PromptComparison(expected, actual, merge_findings([wrong_model], counts))
    if expected.bos and actual.bos and expected.bos != actual.bos:
        # One model's BOS is an ordinary part of the other's prompt.
        expected, actual = (replace(side, bos=None, bos_count=0) for side in (expected, actual))
    actual = read_with(actual, expected)
    findings = []
    has_same_ids = expected.ids is not None and expected.bare_ids == actual.bare_ids
    if actual.text is not None and actual.bare_text != expected.bare_text and not has_same_ids:
        findings += text_causes(expected, actual)
    codes = {finding.code for finding in findings}
    # Another template may well begin otherwise, and a cut may take the BOS along.
    may_lack_bos = bool(codes & {"other-template", "truncated-prompt"})
    if not may_lack_bos or (actual.bos_count or 0) > (expected.bos_count or 0):
        findings += bos_causes(expected, actual)
    if "truncated-prompt" not in codes:
        findings += id_causes(expected, actual)
        findings += count_causes(expected, actual)
    if actual.text is None and (actual.ids is None or expected.ids is None):
        return PromptComparison(expected, actual, merge_findings(findings), _why_not_told(actual))
    return PromptComparison(expected, actual, merge_findings(findings))


def _why_not_told(actual: PromptSide) -> str:
    if actual.is_refused:
        return "the server refused the request, and shows no prompt for it"
    if actual.engine is not None and actual.engine.has_prompt_route:
        return "the route at which this engine shows its prompt gave none"
    return "the server does not tell its prompt"
