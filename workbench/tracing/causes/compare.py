"""Their prompt against ours, and the cause of each difference."""

from dataclasses import dataclass, field

from workbench.core.errors import RenderError
from workbench.core.finding import Finding, merge_findings
from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.remote.answer import ServerAnswer
from workbench.generation.remote.server import RemoteServer
from workbench.media.parts import modality_of
from workbench.templates.template import TemplateLike
from workbench.tracing.causes.ids import bos_causes, count_causes, id_causes
from workbench.tracing.causes.sides import PromptSide, read_with, rendered_side, server_side
from workbench.tracing.causes.texts import text_causes

_NO_REFERENCE = "the server does not tell its template, and no reference model was given"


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
    try:
        if assets is not None:
            own = assets.template(template)
            expected = rendered_side(own.name, request, own, assets.vocabulary)
        elif actual.template is not None:
            expected = rendered_side(actual.template.name, request, actual.template)
        else:
            return compare_sides(None, actual)
    except RenderError as error:
        reason = f"the reference can't render the request: {str(error).rstrip('.')}"
        return PromptComparison(None, actual, why_unchecked=reason)
    return compare_sides(expected, actual)


def compare_sides(expected: PromptSide | None, actual: PromptSide) -> PromptComparison:
    """The comparison of two prompts for one request."""
    if has_media(actual.request):
        reason = "the request has media, which each engine puts into the prompt in its own way"
        return PromptComparison(expected, actual, why_unchecked=reason)
    if expected is None:
        return PromptComparison(None, actual, list(count_causes(actual, actual)), _NO_REFERENCE)
    actual = read_with(actual, expected)
    findings = list(bos_causes(expected, actual))
    has_same_ids = expected.ids is not None and expected.bare_ids == actual.bare_ids
    if actual.text is not None and actual.bare_text != expected.bare_text and not has_same_ids:
        findings += text_causes(expected, actual)
    if not any(finding.code == "truncated-prompt" for finding in findings):
        findings += id_causes(expected, actual)
        findings += count_causes(expected, actual)
    reason = None
    if actual.text is None and (actual.ids is None or expected.ids is None):
        reason = "the server does not tell its prompt"
    return PromptComparison(expected, actual, merge_findings(findings), reason)


def has_media(request: Json) -> bool:
    for message in request["messages"]:
        content = message.get("content")
        if isinstance(content, list) and any(map(modality_of, content)):
            return True
    return False
