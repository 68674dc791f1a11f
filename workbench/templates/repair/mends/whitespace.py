"""Whitespace that is the same whatever `trim_blocks` and `lstrip_blocks` are set to."""

from collections.abc import Iterator
from itertools import islice

from workbench.core.finding import Finding
from workbench.templates.checks import stability
from workbench.templates.repair.cases import TemplateTrial
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.layout import literal, strip_after, strip_before
from workbench.templates.repair.mend import Mend, Proposal, found_by
from workbench.templates.repair.outline import SourceOutline, TextGap


class Whitespace(Mend):
    """Says with `-`, or with a literal, what transformers' settings now decide."""

    name = "whitespace"
    codes = ("renderer-dependent",)

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        if not any(_changes(trial.outline)):
            return []  # This saves rendering every case with other settings.
        return list(islice(found_by(stability.whitespace, trial, trial.cases), 1))

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        reason = "Make whitespace independent of trim_blocks and lstrip_blocks."
        yield Proposal(list(_changes(trial.outline)), reason)


def _changes(outline: SourceOutline) -> Iterator[Splice]:
    untrimmed = SourceOutline(outline.source, trim=False)
    for gap, loose in zip(outline.gaps, untrimmed.gaps, strict=True):
        text = outline.text_of(gap)
        loses_last_newline = gap.right is None and text.strip() and gap.text_end < gap.end
        ends_loosely = gap.right is None and outline.source.endswith("\n")
        is_settled = text == untrimmed.text_of(loose) and not ends_loosely
        if loses_last_newline:
            yield from _pinned_start(gap, loose, text)
            whitespace = text.removeprefix(text.rstrip())
            yield Splice(gap.text_end, gap.end, _output(whitespace, "-", "") if whitespace else "")
        elif is_settled:
            continue
        elif text.strip():
            yield from _pinned_start(gap, loose, text)
            yield from _pinned_end(gap, loose, text)
        elif text:
            yield Splice(gap.start, gap.start, _output(text, "", "-"))
        elif gap.right is not None:
            yield strip_before(gap.right)
        elif gap.left is not None and gap.left.right_sign != "-":
            yield strip_after(gap.left)


def _pinned_start(gap: TextGap, loose: TextGap, text: str) -> Iterator[Splice]:
    if gap.left is None or gap.text_start == loose.text_start:
        return
    whitespace = text.removesuffix(text.lstrip())
    if whitespace:
        yield Splice(gap.start, gap.start, _output(whitespace, "", "-"))
    else:
        yield strip_after(gap.left)


def _pinned_end(gap: TextGap, loose: TextGap, text: str) -> Iterator[Splice]:
    if gap.text_end != loose.text_end:
        yield Splice(gap.end, gap.end, _output(text.removeprefix(text.rstrip()), "-", ""))


def _output(text: str, left_sign: str, right_sign: str) -> str:
    return f"{{{{{left_sign} {literal(text)} {right_sign}}}}}"
