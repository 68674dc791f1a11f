"""Text as it was sent, without ASCII or HTML escapes."""

import html
import re
from collections.abc import Iterator
from itertools import pairwise

from workbench.core.finding import Finding
from workbench.templates.checks import distortions
from workbench.templates.repair.cases import ProofCase, TemplateTrial
from workbench.templates.repair.edits import Splice
from workbench.templates.repair.mend import Mend, NoEdit, Proposal, first_of_each, found_by
from workbench.templates.repair.outline import Tag

_ASCII_ESCAPES = re.compile(r"(?:\\u[0-9a-f]{4})+")


class Escaping(Mend):
    """Turns `ensure_ascii` off, and removes `escape`, and `safe` where it escapes what is added."""

    name = "escaping"
    codes = ("escaped-json",)
    is_on_request = True

    def faults(self, trial: TemplateTrial) -> list[Finding]:
        return first_of_each(found_by(distortions.escapes, trial, trial.cases))

    def proposals(self, trial: TemplateTrial) -> Iterator[Proposal]:
        tags = trial.outline.tags
        sums = [tag for tag in tags if any(token.text == "+" for token in tag.tokens)]
        escapes = list(_filters(tags, "e", "escape", "forceescape"))
        html_reason = "Write text without HTML escapes."
        for changes, reason in (
            (list(_ascii_switches(tags)), "Write JSON without ASCII escapes."),
            ([*escapes, *_filters(sums, "safe")], html_reason),
            ([*escapes, *_filters(tags, "safe")], html_reason),
        ):
            if changes:
                yield Proposal(changes, reason, intends=_only_unescapes)
        raise NoEdit("The filter that escapes it was not found.")


def _ascii_switches(tags: list[Tag]) -> Iterator[Splice]:
    for tag in tags:
        for name, sign, value in zip(tag.tokens, tag.tokens[1:], tag.tokens[2:], strict=False):
            is_switch = name.text + sign.text in ("ensure_ascii=", "tojson(")
            if is_switch and value.text in ("true", "True"):
                yield Splice(value.start, value.end, "false" if value.text == "true" else "False")


def _filters(tags: list[Tag], *names: str) -> Iterator[Splice]:
    """The changes that remove these filters. They also made a string of any other value."""
    for tag in tags:
        for index, (bar, name) in enumerate(pairwise(tag.tokens)):
            if bar.text != "|" or name.text not in names:
                continue
            operand = tag.tokens[index - 1]
            if operand.kind == "string" or operand.text == "tojson":
                yield Splice(operand.end, name.end, "")
            else:
                yield Splice(name.start, name.end, "string")


def _only_unescapes(case: ProofCase, before: TemplateTrial, after: TemplateTrial) -> bool:
    was = before.outcome(case).text
    now = after.outcome(case).text
    return was is not None and now is not None and _unescaped(was) == _unescaped(now)


def _unescaped(text: str) -> str:
    def decoded(escapes: re.Match[str]) -> str:
        return bytes.fromhex(escapes[0].replace("\\u", "")).decode("utf-16-be", "replace")

    return _ASCII_ESCAPES.sub(decoded, html.unescape(text))
