"""Changes to a source, and their sum as edits of the text that the user gave."""

import difflib
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from workbench.templates.engine.positions import normalise_newlines

_LINE = re.compile(r".*\n|.+")


class Splice(NamedTuple):
    """New text for the characters from `start` to `end`."""

    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Edit:
    """One replacement: `old`, from `start` to `end` in the original source, becomes `new`.

    `template` names the source, and `line` is that of `start`. Edits never overlap or touch, so
    one edit may serve several `mends`.
    """

    template: str
    mends: list[str]
    reason: str
    start: int
    end: int
    line: int
    old: str
    new: str


def applied(source: str, changes: Iterable[Splice]) -> str:
    """The source after changes that don't overlap. Insertions at one offset keep their order."""
    pieces = []
    position = 0
    for change in _in_order(changes):
        pieces += [source[position : change.start], change.text]
        position = change.end
    return "".join([*pieces, source[position:]])


def _in_order(changes: Iterable[Splice]) -> list[Splice]:
    return sorted(changes, key=lambda change: (change.start, change.end))


class _Patch(NamedTuple):
    """A change to the original, with the reason of each mend that has a part in it."""

    start: int
    end: int
    text: str
    reasons: tuple[tuple[str, str], ...]

    @property
    def growth(self) -> int:
        return len(self.text) - (self.end - self.start)


class EditLog:
    """Successive changes to one source.

    Mends see lines that end in `\\n`, as Jinja does. The edits keep the original's line ends.
    """

    def __init__(self, name: str, original: str) -> None:
        self._name = name
        self._original = original
        self._current = normalise_newlines(original)
        self._patches: list[_Patch] = []

    def add(self, changes: Iterable[Splice], mend: str, reason: str) -> None:
        """Record changes to the source as the earlier ones left it."""
        for change in reversed(_in_order(changes)):
            if self._current[change.start : change.end] != change.text:
                self._merge(change, (mend, reason))

    def _merge(self, change: Splice, reason: tuple[str, str]) -> None:
        """Make one patch of a change and of the patches that it touches."""
        earlier: list[_Patch] = []
        touched: list[_Patch] = []
        later: list[_Patch] = []
        start = change.start
        end = change.end
        growth = 0
        for patch in self._patches:
            patch_start = patch.start + growth
            patch_end = patch_start + len(patch.text)
            growth += patch.growth
            if patch_end < change.start:
                earlier.append(patch)
            elif patch_start > change.end:
                later.append(patch)
            else:
                touched.append(patch)
                start = min(start, patch_start)
                end = max(end, patch_end)
        current = self._current
        text = current[start : change.start] + change.text + current[change.end : end]
        original_start = start - sum(patch.growth for patch in earlier)
        original_end = end - sum(patch.growth for patch in (*earlier, *touched))
        reasons = dict.fromkeys([*(old for patch in touched for old in patch.reasons), reason])
        merged = _Patch(original_start, original_end, text, tuple(reasons))
        self._patches = [*earlier, merged, *later]
        self._current = applied(current, [change])

    def edits(self) -> list[Edit]:
        """The edits that turn the original into the source as it is now."""
        original = self._original
        # Where each CRLF is, once the earlier ones have shrunk to one character.
        pairs = [found.start() - index for index, found in enumerate(re.finditer("\r\n", original))]
        newline = "\r\n" if 2 * len(pairs) > original.count("\n") else "\n"
        edits = []
        for patch in self._patches:
            start = patch.start + bisect_left(pairs, patch.start)
            end = patch.end + bisect_left(pairs, patch.end)
            new = patch.text.replace("\n", newline)
            if new == original[start:end]:
                continue
            mends = list(dict.fromkeys(mend for mend, _ in patch.reasons))
            reason = " ".join(reason for _, reason in patch.reasons)
            line = normalise_newlines(original[:start]).count("\n") + 1
            edits.append(
                Edit(self._name, mends, reason, start, end, line, original[start:end], new)
            )
        return edits

    def source(self) -> str:
        """The original with its edits."""
        changes = [Splice(edit.start, edit.end, edit.new) for edit in self.edits()]
        return applied(self._original, changes)


def unified_diff(name: str, before: str, after: str) -> Iterator[str]:
    """The lines of a diff that `patch` takes."""
    lines = difflib.unified_diff(_LINE.findall(before), _LINE.findall(after), name, name, n=2)
    for line in lines:
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
