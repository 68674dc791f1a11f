"""The causes of what differs between any two sides of a diff."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from workbench.core.finding import Finding, merge_findings
from workbench.tokens.diff import PlacedSide
from workbench.tracing.causes.compare import compare_sides
from workbench.tracing.causes.json_changes import in_words, json_changes
from workbench.tracing.causes.sides import PromptSide
from workbench.tracing.causes.texts import other_template

# The fields of a request from which a prompt is made.
_PROMPT_FIELDS = (
    "messages",
    "tools",
    "tool_choice",
    "documents",
    "chat_template_kwargs",
    "reasoning_effort",
    "add_generation_prompt",
    "continue_final_message",
    "add_special_tokens",
    "truncate_prompt_tokens",
)


@dataclass(frozen=True)
class Party:
    """One side of a diff: what is known of its prompt, and the pieces that are shown."""

    side: PromptSide
    placed: PlacedSide
    baseline: PromptSide | None = None
    """For a server, the rendering of ours with which it was compared."""
    causes: list[Finding] = field(default_factory=list)
    """Why a server's prompt differs from our rendering."""
    is_saved: bool = False

    @property
    def is_rendered_here(self) -> bool:
        return self.side.engine is None and not self.is_saved


def causes_between(left: Party, right: Party) -> list[Finding]:
    """A finding for each cause. Two prompts that we rendered ourselves differ by nobody's fault."""
    if left.is_rendered_here and right.is_rendered_here:
        findings = compare_sides(left.side, right.side).findings
        return [replace(finding, severity="info", blame=None) for finding in findings]
    for ours, theirs in ((left, right), (right, left)):
        if ours.is_rendered_here and not theirs.is_saved:
            return theirs.causes
    return _between_fixed(left, right)


def _between_fixed(left: Party, right: Party) -> list[Finding]:
    """The causes between sides that can't be rendered again: two servers, or a saved trace."""
    if left.side.text is None or right.side.text is None:
        return merge_findings(_other_counts(left, right), _unshared_causes(left, right))
    expected, actual = (replace(one.side, template=None, counted=None) for one in (left, right))
    direct = compare_sides(expected, actual).findings
    known = list(_unshared_causes(left, right))
    if left.side.bare_text != right.side.bare_text:
        changed = list(_other_requests(left, right))
        known += changed
        known += _other_templates(left, right, is_only_cause=not changed)
    if known:
        direct = [finding for finding in direct if finding.code != "prompt-mismatch"]
    if not direct and left.placed.side.text == right.placed.side.text:
        # What a server counts may differ though the prompt that it shows does not.
        has_other_count = _length(left) != _length(right)
        known = [one for one in known if has_other_count or one.code == "truncated-prompt"]
    return merge_findings(known, direct)


def _length(party: Party) -> int | None:
    return party.side.counted or len(party.side.ids or ()) or None


def _other_counts(left: Party, right: Party) -> Iterator[Finding]:
    lengths = (_length(left), _length(right))
    if None not in lengths and lengths[0] != lengths[1]:
        message = (
            f"{left.side.subject} has {lengths[0]:,} prompt tokens, and {right.side.name} has "
            f"{lengths[1]:,}."
        )
        yield Finding("token-count-mismatch", "warning", message, "tokens")
        yield from _other_requests(left, right)


def _unshared_causes(left: Party, right: Party) -> Iterator[Finding]:
    """What makes only one of the sides differ from our rendering."""
    for party, other in ((left, right), (right, left)):
        shared = {_without_name(finding, other) for finding in other.causes}
        for finding in party.causes:
            if _without_name(finding, party) in shared:
                continue
            message = finding.message
            if party.is_saved:
                message = f"In {party.side.name}: {message}"
            subject = f"{party.side.name}: {finding.subject}"
            yield replace(finding, message=message, subject=subject, offset=None, token=None)


def _without_name(finding: Finding, party: Party) -> str:
    return finding.message.replace(party.side.subject, "The server")


def _other_requests(left: Party, right: Party) -> Iterator[Finding]:
    if not (left.side.request["messages"] and right.side.request["messages"]):
        return
    old, new = (
        {name: one.side.request[name] for name in _PROMPT_FIELDS if name in one.side.request}
        for one in (left, right)
    )
    changes = list(json_changes(old, new))
    if changes:
        message = f"{right.side.subject} has another request: it {in_words(changes)}."
        yield Finding("changed-request", "info", message, "request", path=changes[0].path)


def _other_templates(left: Party, right: Party, *, is_only_cause: bool) -> Iterator[Finding]:
    templates = [one.side.template for one in (left, right) if one.side.template]
    if len(templates) < 2 or templates[0].source.strip() == templates[1].source.strip():
        return
    if any(finding.code == "other-template" for finding in _unshared_causes(left, right)):
        return
    if is_only_cause:
        plain = replace(right.side, engine=None)  # Either may be the right one.
        yield replace(other_template(left.side, plain, plain), severity="info")
    else:
        message = f"{right.side.subject} also has another template than {left.side.name}."
        yield Finding("other-template", "info", message)
