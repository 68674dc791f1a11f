"""The checks of a preference pair: its two sides must differ in what reaches the trainer."""

from collections.abc import Iterator
from dataclasses import replace

from workbench.auditing.labels import LabelledSide
from workbench.core.finding import Finding
from workbench.core.text import common_prefix


def pair_findings(chosen: LabelledSide, rejected: LabelledSide) -> Iterator[Finding]:
    """A finding if the sides are the same tokens, which give a pair's loss no gradient."""
    if chosen.side.request["messages"] == rejected.side.request["messages"]:
        text = "chosen and rejected are the same, so the pair teaches nothing. Drop the row."
        yield Finding("identical-sides", "error", text, "request", blame="data")
        return
    if not chosen.ids:
        return
    if chosen.ids == rejected.ids:
        text = (
            "chosen and rejected differ only in what the template or the tokenizer leaves out, so "
            "the pair teaches nothing. Use a template that writes it, or drop the row."
        )
        yield Finding("identical-sides", "error", text, "tokens")
        return
    shared = common_prefix(chosen.ids, rejected.ids)
    kept = max(chosen.kept, rejected.kept)
    if 0 < kept <= shared:
        text = (
            f"chosen and rejected share their first {shared:,} tokens, so cutting them to "
            f"{kept:,} makes them the same. Raise the length to "
            f"{max(len(chosen.ids), len(rejected.ids)):,}, or drop the row."
        )
        yield Finding("identical-sides", "error", text, "tokens", token=kept)


def named_by_side(chosen: list[Finding], rejected: list[Finding]) -> Iterator[Finding]:
    """The findings of both sides. One that only a single side has says which side that is."""
    shared = {finding.message for finding in chosen} & {finding.message for finding in rejected}
    for name, findings in (("chosen", chosen), ("rejected", rejected)):
        for finding in findings:
            if finding.message in shared:
                yield finding
            else:
                yield replace(finding, message=f"On the {name} side: {finding.message}")
