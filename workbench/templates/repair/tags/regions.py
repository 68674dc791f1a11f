"""A run of units that gets a generation block, and the tags that go around it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.text import common_prefix
from workbench.templates.repair.layout import CLOSE_GENERATION, OPEN_GENERATION, indented, literal
from workbench.templates.repair.tags.units import Cut

ALWAYS = "always"
NEVER = "never"

_TEXT = "turn_text"
_MOST_HEADERS = 3

Ranges = tuple[tuple[int, int], ...]


class Trim(NamedTuple):
    """How to find the answer in a turn's text while rendering, where the source can't be cut.

    The answer begins after the first of `headers` that starts the text, or with `searches` after
    the first place that has it. It ends with the text, less an `ending` or trailing whitespace.
    """

    headers: tuple[str, ...]
    searches: bool
    strips: bool
    ending: str = ""

    def apply(self, text: str) -> Ranges:
        start = 0
        for header in self.headers:
            if text.startswith(header) or (self.searches and header in text):
                start = text.index(header) + len(header)
                break
        answer = text[start:].removesuffix(self.ending)
        if self.strips:
            answer = answer.rstrip()
        return ((start, start + len(answer)),) if answer else ()

    def lines(self, tokens: Mapping[str, str]) -> list[str]:
        """The same in Jinja, writing all of the text."""
        start = "0"
        for header in reversed(self.headers):
            text = spelled(header, tokens)
            if self.searches:
                found = f"({_TEXT}.split({text})[0] ~ {text}) | length if {text} in {_TEXT}"
            else:
                found = f"{text} | length if {_TEXT}.startswith({text})"
            start = f"{found} else {start}" if start == "0" else f"{found} else ({start})"
        lines = [f"{{% set answer_start = {start} %}}"]
        lines.append(f"{{% set answer = {_TEXT}[answer_start:] %}}")
        if self.ending:
            ending = spelled(self.ending, tokens)
            shorter = f"answer[:answer | length - {ending} | length]"
            lines.append(f"{{% set answer = {shorter} if answer.endswith({ending}) else answer %}}")
        if self.strips:
            lines.append("{% set answer = answer.rstrip() %}")
        return [
            *lines,
            f"{{{{ {_TEXT}[:answer_start] }}}}",
            f"{OPEN_GENERATION}{{{{ answer }}}}{CLOSE_GENERATION}",
            f"{{{{ {_TEXT}[answer_start + answer | length:] }}}}",
        ]


def spelled(text: str, tokens: Mapping[str, str]) -> str:
    """An expression for a text, with a variable for each special token that came from one."""
    for name, token in tokens.items():
        if token and token in text:
            before, _, after = text.partition(token)
            parts = [before and spelled(before, tokens), name, after and spelled(after, tokens)]
            return f"({' ~ '.join(filter(None, parts))})"
    return literal(text)


def fitting_trim(turns: Sequence[tuple[str, Ranges]]) -> Trim | None:
    """The simplest trim that gives these ranges of these texts, if one does."""
    for trim in _trims(turns):
        if all(trim.apply(text) == ranges for text, ranges in turns):
            return trim
    return None


def _trims(turns: Sequence[tuple[str, Ranges]]) -> Iterator[Trim]:
    headers = {text[: ranges[0][0]] for text, ranges in turns if ranges}
    endings = {text[ranges[-1][1] :] for text, ranges in turns if ranges}
    longest_first = tuple(sorted(headers - {""}, key=lambda header: (-len(header), header)))
    shared_end = next(iter(longest_first), "")
    for header in longest_first:
        shared_end = header[len(header) - common_prefix(header[::-1], shared_end[::-1]) :]
    starts = []
    if len(longest_first) <= _MOST_HEADERS:
        starts.append((longest_first, False))
    if shared_end.strip():
        # With a header in every turn, the first place that has it can't be in the answer.
        starts.insert(
            0 if len(longest_first) > 1 and "" not in headers else 1, ((shared_end,), True)
        )
    for found, searches in starts:
        yield Trim(found, searches, strips=False)
        yield Trim(found, searches, strips=True)
        for ending in sorted(endings - {""})[:_MOST_HEADERS]:
            yield Trim(found, searches, strips=False, ending=ending)
            yield Trim(found, searches, strips=True, ending=ending)


@dataclass(frozen=True)
class Region:
    """The source from one cut to another, which is trained `ALWAYS` or under a Jinja condition."""

    start: Cut
    end: Cut
    condition: str
    trim: Trim | None = None

    def tags(self, tokens: Mapping[str, str]) -> tuple[list[str], list[str]]:
        """The lines that go before it, and after it."""
        if self.condition == ALWAYS and self.trim is None:
            return [OPEN_GENERATION], [CLOSE_GENERATION]
        # A tag can't be opened in one branch and closed in another, so the text is kept first.
        whole = f"{{{{ {_TEXT} }}}}"
        lines = [f"{OPEN_GENERATION}{whole}{CLOSE_GENERATION}"]
        if self.trim is not None:
            lines = self.trim.lines(tokens)
        if self.condition != ALWAYS:
            otherwise = ["{% else %}", *indented([whole]), "{% endif %}"]
            lines = [f"{{% if {self.condition} %}}", *indented(lines), *otherwise]
        return [f"{{% set {_TEXT} %}}"], ["{% endset %}", *lines]
