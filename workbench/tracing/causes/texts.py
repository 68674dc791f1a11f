"""Why two prompts' texts differ: the template, a changed request, the date, or a cut."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

from workbench.core.codes import Blame
from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import common_prefix, differing_parts, listing, quote
from workbench.core.values import Json
from workbench.templates.render import Prompt, render
from workbench.templates.template import Template
from workbench.tracing.causes.cuts import cut_in_text, fits_context, most_tokens
from workbench.tracing.causes.experiments import TOOLS_REWRITTEN, Experiment, Variant, experiments
from workbench.tracing.causes.json_changes import JsonChange, in_words, json_changes
from workbench.tracing.causes.omissions import without_history
from workbench.tracing.causes.sides import PromptSide

_WORD = re.compile(r"\w+|.", re.DOTALL)
_NEEDED_PART = re.compile(
    r"messages\[\d+\]\.(content|tool_calls)|tools\[\d+\]\.function\.(name|description|parameters)"
)
_FITTING_EXPERIMENTS = ("unadapted", "system")
_QUOTED_CHARS = 50
_MOST_CHANGES = 6
_CONTEXT_CHARS = 20


def text_causes(expected: PromptSide, actual: PromptSide) -> list[Finding]:
    """The causes of a difference in the sides' texts. There is always at least one."""
    findings = []
    base = expected
    with_their_template = _with_their_template(expected, actual)
    if with_their_template is not None:
        base = _without_our_fitting(expected, actual, with_their_template)
        findings.append(other_template(expected, actual, base))
    if base.bare_text == actual.bare_text:
        return findings

    steps = _dropped_history(base, actual) or _search(base, actual)
    nearest = steps[-1][1] if steps else base
    rest = []
    if nearest.bare_text != actual.bare_text:
        rest = list(cut_in_text(nearest, actual)) or list(_other_date(nearest, actual))
        if not rest:
            # Only getting nearer proves nothing, except for tools, which are there to be read.
            steps = _search(base, actual, only=TOOLS_REWRITTEN)
            rest = [_unexplained(steps[-1][1] if steps else base, actual)]
    if base is not expected or steps:  # Their places are in a prompt that the user does not see.
        rest = [replace(finding, offset=None) for finding in rest]
    if base is not expected:
        rest = [replace(finding, line=None) for finding in rest]
    return [*findings, *_changed_request(base, actual, steps), *rest]


def _with_their_template(expected: PromptSide, actual: PromptSide) -> PromptSide | None:
    """The request through the other side's template, if that explains some of the difference."""
    if actual.template is None or expected.template is None:
        return None
    if actual.prompt is not None:
        return actual
    template = actual.template.with_tokens(expected.template.special_tokens)
    variant = Variant(expected.request, expected.adapt)
    theirs = _rendered(replace(expected, bos=actual.bos), template, variant)
    if theirs is None or theirs.bare_text == expected.bare_text:
        return None
    # A server may tell of a template that it does not use.
    if _distance(theirs.bare_text, actual.bare_text) > _distance(
        expected.bare_text, actual.bare_text
    ):
        return None
    return theirs


def _without_our_fitting(
    expected: PromptSide, actual: PromptSide, theirs: PromptSide
) -> PromptSide:
    """Their template's prompt, without the changes that we made to the request for its sake.

    A server that does not work around its wrong template has no second fault.
    """
    if _adaptations(theirs) <= _adaptations(expected):
        return theirs
    for experiment, side in _search(theirs, actual):
        if experiment.name not in _FITTING_EXPERIMENTS:
            break
        theirs = replace(side, adapt=experiment.variant.adapt)
    return theirs


def _adaptations(side: PromptSide) -> set[str | None]:
    findings = side.prompt.findings if side.prompt else []
    return {finding.subject for finding in findings if finding.code == "adapted-request"}


def _dropped_history(base: PromptSide, actual: PromptSide) -> list[tuple[Experiment, PromptSide]]:
    """The step that gives their very prompt by dropping old turns, though they had room."""
    template = base.template
    if template is None or actual.engine is None or not fits_context(most_tokens(base), actual):
        return []
    variant = Variant(base.request, base.adapt)

    def measure(request: Json) -> int | None:
        side = _rendered(base, template, replace(variant, request=request))
        return None if side is None else len(side.bare_text)

    for omission in without_history(base.request, measure, len(actual.bare_text)):
        experiment = Experiment.of_omission(omission, variant)
        side = _rendered(base, template, experiment.variant)
        if side and side.bare_text == actual.bare_text:
            return [(experiment, side)]
    return []


def _rendered(side: PromptSide, template: Template, variant: Variant) -> PromptSide | None:
    """The side as it would be with this template and request, or None if that fails."""
    try:
        prompt = render(variant.request, template, adapt=variant.adapt, protocol="openai_chat")
    except WorkbenchError:
        return None
    return replace(
        side,
        request=variant.request,
        text=prompt.text + variant.suffix,
        ids=None,
        prompt=prompt,
        template=template,
    )


def _distance(left: str, right: str) -> int:
    """The number of pairs of neighbouring words that only one of the texts has."""
    if left == right:
        return 0
    head, left_part, right_part = differing_parts(left, right)
    start = max(head - _CONTEXT_CHARS, 0)
    pairs: Counter[tuple[str, str]] = Counter()
    pairs.update(pairwise(_WORD.findall(left, start, head + len(left_part) + _CONTEXT_CHARS)))
    pairs.subtract(pairwise(_WORD.findall(right, start, head + len(right_part) + _CONTEXT_CHARS)))
    return 1 + sum(map(abs, pairs.values()))


def _search(
    base: PromptSide, actual: PromptSide, only: str | None = None
) -> list[tuple[Experiment, PromptSide]]:
    """Changes to the request that each bring our prompt nearest to theirs, and those prompts."""
    if base.template is None or actual.engine is None:
        return []
    steps: list[tuple[Experiment, PromptSide]] = []
    variant = Variant(base.request, base.adapt)
    least = _distance(base.bare_text, actual.bare_text)
    while least and len(steps) < _MOST_CHANGES:
        best = None
        for experiment in experiments(variant, actual.bare_text):
            is_doubtful = experiment.is_like_a_template and actual.template is None
            if is_doubtful or only not in (None, experiment.name):
                continue
            side = _rendered(base, base.template, experiment.variant)
            distance = _distance(side.bare_text, actual.bare_text) if side else least
            if side and distance < least:
                least = distance
                best = (experiment, side)
            if not least:
                break
        if best is None:
            break
        steps.append(best)
        variant = best[0].variant
    return steps


def _changed_request(
    base: PromptSide, actual: PromptSide, steps: list[tuple[Experiment, PromptSide]]
) -> Iterator[Finding]:
    caveat = ""
    if actual.template is None:
        caveat = "It does not tell its template, which could have the same effect."
    before = base
    tool_changes: list[JsonChange] = []
    told = []
    for experiment, after in steps:
        if experiment.name == TOOLS_REWRITTEN:
            tool_changes += json_changes(before.request["tools"], after.request["tools"], "tools")
        else:
            told.append(experiment)
        before = after
    if tool_changes:
        what = in_words(tool_changes)
        advice = "For the same prompt in training, write the tools as it does."
        variant = steps[-1][0].variant
        told.append(
            Experiment(TOOLS_REWRITTEN, variant, what, tool_changes[0].path, advice, "info")
        )
    for one in told:
        sentences = [f"{actual.subject} changes the request: it {one.what}.", caveat, one.advice]
        message = " ".join(filter(None, sentences))
        yield Finding(
            "changed-request",
            one.severity,
            message,
            path=one.path,
            blame="server",
            subject=one.name,
        )


def _other_date(nearest: PromptSide, actual: PromptSide) -> Iterator[Finding]:
    """The finding if all of the difference lies in one date that the template wrote."""
    if nearest.prompt is None:
        return
    start, ours, theirs = differing_parts(nearest.bare_text, actual.bare_text)
    span = nearest.span_at(start)
    is_dated = any(finding.code == "date-dependent" for finding in nearest.prompt.findings)
    if (
        not is_dated
        or span is None
        or span.path
        or nearest.text_offset(start) + len(ours) > span.end
    ):
        return
    written = nearest.prompt.text[span.start : span.end]
    if re.search(r"\d{4}", written) and max(len(written), len(theirs)) <= _QUOTED_CHARS:
        message = (
            f"The template writes today's date, which is {quote(written)} here. "
            f"{actual.subject} has another, as its clock or time zone differs."
        )
        yield Finding("date-dependent", "info", message, line=span.line)


def other_template(expected: PromptSide, actual: PromptSide, theirs: PromptSide) -> Finding:
    """The finding for a template that is known to differ. `theirs` is what it renders."""
    cause = f"uses another template than {expected.name}"
    ours = expected.prompt
    if ours and theirs.prompt and ours.template_source == theirs.prompt.template_source:
        cause = f"has the template of {expected.name}, but gives it other special tokens"
    advice = f" {actual.engine.template_advice}." if actual.engine else ""
    lost = _lost_parts(expected, theirs)
    loss = f" The model never reads {listing(lost, 3)}." if lost else ""
    message = f"{actual.subject} {cause}. {_first_difference(expected, theirs)}{loss}{advice}"
    finding = _at_first_difference("other-template", message, expected, theirs, actual.blame)
    return replace(finding, severity="error") if lost else finding


def _lost_parts(expected: PromptSide, theirs: PromptSide) -> list[str]:
    """The paths of the texts, calls and tools' fields that only our template writes."""
    if expected.prompt is None or theirs.prompt is None:
        return []
    kept = set(_parts_in(theirs.prompt))
    return [path for path in dict.fromkeys(_parts_in(expected.prompt)) if path not in kept]


def _parts_in(prompt: Prompt) -> Iterator[str]:
    for span in prompt.spans:
        if span.end > span.start and (part := _NEEDED_PART.match(span.path or "")):
            yield part[0]


def _unexplained(nearest: PromptSide, actual: PromptSide) -> Finding:
    """The finding for a difference that no experiment reproduces."""
    place = _first_difference(nearest, actual)
    span = nearest.span_at(_parting(nearest, actual))
    if actual.engine is None or nearest.template is None:
        message = f"The prompts differ, and too little is known to say why. {place}"
    elif actual.template is not None:
        message = (
            f"{actual.subject} makes another prompt than its own template gives here. {place} "
            "It changes the request, runs Jinja differently, or does not use that template."
        )
    elif span and span.path and not span.path.endswith(".role"):
        message = (
            f"{actual.subject} writes {span.path} differently. {place} It changes the request or "
            "has another template, which it does not tell. Compare the templates."
        )
    else:
        message = (
            f"{actual.subject} probably uses another template than {nearest.name}: no change to "
            f"the request that servers are known to make gives its prompt. {place} "
            f"{actual.engine.template_advice}."
        )
        return _at_first_difference("other-template", message, nearest, actual, actual.blame)
    return _at_first_difference("prompt-mismatch", message, nearest, actual, None)


def _parting(expected: PromptSide, actual: PromptSide) -> int:
    """The offset at which the bare texts part, moved back to the start of a word or marker."""
    offset = common_prefix(expected.bare_text, actual.bare_text)
    recent = expected.bare_text[max(offset - _CONTEXT_CHARS, 0) : offset]
    begun = re.search(r"(<[^<>\s]*|\w+)\Z", recent)
    span = expected.span_at(offset)
    earliest = span.start - expected.text_offset(0) if span else 0
    return min(max(offset - len(begun[0] if begun else ""), earliest), offset)


def _first_difference(expected: PromptSide, actual: PromptSide) -> str:
    offset = _parting(expected, actual)
    ours, theirs = (_going_on(side, offset) for side in (expected, actual))
    our_span, their_span = (side.span_at(offset) for side in (expected, actual))
    if our_span:
        ours += f" (line {our_span.line})"
    if their_span:
        theirs += f" (line {their_span.line} of its template)"
    return f"Where the prompts first part, it has {theirs} in place of {ours}."


def _going_on(side: PromptSide, offset: int) -> str:
    text = side.bare_text[offset : offset + _QUOTED_CHARS + 1]
    return quote(text, _QUOTED_CHARS) if text else "the prompt's end"


def _at_first_difference(
    code: str, message: str, expected: PromptSide, actual: PromptSide, blame: Blame | None
) -> Finding:
    offset = _parting(expected, actual)
    span = expected.span_at(offset)
    if span is None:
        return Finding(code, "warning", message, blame=blame)
    offset = min(expected.text_offset(offset), span.end - 1)
    return Finding(code, "warning", message, "template", span.line, span.path, offset, blame=blame)
