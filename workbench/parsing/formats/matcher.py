"""A format's patterns at work on one output, within one time limit for them all."""

import re
from contextlib import suppress
from functools import cache

from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.parsing.allowance import Allowance, OverLimit
from workbench.parsing.formats.load import shipped
from workbench.parsing.formats.spec import ADDRESSED_NAME, NAME_IN_ID, QUOTED_KEY, QUOTED_NAME
from workbench.parsing.patterns import Method, compile_bounded, find

ONE_WORD = re.compile(r"(?P<name>\S+)$")
"""The pattern of a `name` state that has none of its own."""

_CHARS_FOR_EACH_MATCH = 16  # Starting a match takes about as long as reading these.


@cache
def _own_patterns() -> frozenset[str]:
    """The patterns that we ship. They take linear time, so `re` can run them."""
    patterns = {ONE_WORD.pattern, NAME_IN_ID, QUOTED_NAME, QUOTED_KEY, ADDRESSED_NAME}
    for spec in shipped().values():
        patterns.update(pattern.pattern for pattern in spec.patterns())
    return frozenset(patterns)


class Matcher:
    """What runs patterns for one parse. One that is given up counts as not matching."""

    def __init__(self) -> None:
        self._allowance = Allowance()
        self._given_up: dict[str, Finding] = {}

    @property
    def findings(self) -> list[Finding]:
        """A finding for each pattern that was given up."""
        return list(self._given_up.values())

    def find(
        self, pattern: re.Pattern[str], method: Method, text: str, offset: int
    ) -> re.Match[str] | None:
        """The pattern's `match` or `search` in text that begins at `offset` in the output."""
        source = pattern.pattern
        if source in _own_patterns():
            return pattern.match(text) if method == "match" else pattern.search(text)
        if source in self._given_up:
            return None
        self._allowance.allow_for(len(text) + _CHARS_FOR_EACH_MATCH)
        with suppress(OverLimit):
            compile_bounded(source)  # The first one imports the library, which is not its fault.
        try:
            with self._allowance.spending():
                return find(source, method, text, self._allowance)
        except OverLimit as error:
            self._given_up[source] = self._finding(source, text, offset, str(error))
            return None

    def _finding(self, source: str, text: str, offset: int, reason: str) -> Finding:
        if self._given_up:
            reason += ", or another pattern did"
        message = (
            f"The format's pattern {quote(source, 200)} was stopped on {quote(text)}: it {reason}. "
            "From there on it counts as not matching. Avoid a repeat inside a repeat, as in (a+)+."
        )
        return Finding("work-limit", "error", message, "parser", offset=offset, subject=source)
