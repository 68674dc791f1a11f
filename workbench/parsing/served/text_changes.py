"""Where each character of a raw output went, going by the content and reasoning that arrived."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby

from workbench.parsing.changes import ChangeKind, OutputChange
from workbench.parsing.served.alignment import Gap, gaps_between
from workbench.parsing.served.raw_output import WrittenOutput
from workbench.protocol.response import Message

TEXT_FIELDS = ("reasoning", "content")
_SPECIAL_TOKEN = re.compile(r"<[^<>\s]{1,40}>|\[[A-Z_/]{3,30}\]")
_INDENT = re.compile(r"\n*([ \t]{2,}|\t)\S")


@dataclass
class Arrival:
    """What one served text holds of the raw output."""

    offsets: set[int] = field(default_factory=set)
    """Those of the raw characters that it has."""
    strangers: list[OutputChange] = field(default_factory=list)
    """What it has besides."""

    @property
    def strange_chars(self) -> int:
        return sum(len(change.got.strip()) for change in self.strangers)


class TextChanges:
    """The fate that the format gives each raw character, against the fate that it met."""

    def __init__(self, raw: WrittenOutput, received: Message) -> None:
        self._raw = raw
        self._received = received
        self._fates = ["marker"] * len(raw.text)
        for segment in raw.parse.segments:
            self._fates[segment.start : segment.end] = [segment.kind] * (
                segment.end - segment.start
            )
        self._arrivals = {name: self._arrival(name) for name in TEXT_FIELDS}

    def field_holding(self, start: int, end: int) -> str | None:
        """The field in which most of a call's name and arguments arrived as text, if one did."""
        offsets = {at for at in range(start, end) if self._fates[at] in ("name", "arguments")}
        for name, arrival in self._arrivals.items():
            if 2 * len(offsets & arrival.offsets) > len(offsets):
                return name
        return None

    def changes(self) -> Iterator[OutputChange]:
        """What was lost from either text, and what came in it that belongs elsewhere."""
        for name in TEXT_FIELDS:
            yield from self._misplaced(name)
            yield from self._missing(name)
            yield from self._arrivals[name].strangers

    def _arrival(self, name: str) -> Arrival:
        """A served text is looked for among its own characters first: reasoning may repeat it."""
        served = (getattr(self._received, name) or "").strip()
        if not served:
            return Arrival()
        text = self._raw.text
        own = self._align(served, [at for at, fate in enumerate(self._fates) if fate == name], name)
        if not own.strange_chars:
            return own
        every_offset = list(range(len(text)))
        special = {at for found in _SPECIAL_TOKEN.finditer(text) for at in range(*found.span())}
        for offsets in (every_offset, [at for at in every_offset if at not in special]):
            source = "".join([text[at] for at in offsets])
            start = source.find(served) if name == "reasoning" else source.rfind(served)
            if start >= 0:
                return Arrival(set(offsets[start : start + len(served)]))
        anywhere = self._align(served, every_offset, name)
        return anywhere if anywhere.strange_chars < own.strange_chars else own

    def _align(self, served: str, offsets: list[int], name: str) -> Arrival:
        text = self._raw.text
        padded = "".join([text[at] for at in offsets])
        source = padded.strip()
        lead = len(padded) - len(padded.lstrip())
        offsets = offsets[lead : lead + len(source)]
        places = [*offsets, offsets[-1] + 1 if offsets else len(text)]
        arrival = Arrival(set(offsets))
        for gap in gaps_between(source, served):
            got = served[gap.copy_start : gap.copy_end]
            wrote = source[gap.start : gap.end]
            start = places[gap.start]
            replaced = offsets[gap.start : gap.end]
            is_plain = all(self._fates[at] == name for at in replaced)
            if got.strip() and wrote.strip() and is_plain:
                end = replaced[-1] + 1
                arrival.strangers.append(OutputChange("changed", name, start, end, wrote, got))
                continue
            arrival.offsets.difference_update(replaced)
            if got.strip() or self._is_added_space(gap, places, got):
                arrival.strangers.append(OutputChange("added", name, start, start, "", got))
        return arrival

    def _is_added_space(self, gap: Gap, places: list[int], got: str) -> bool:
        """Whether whitespace came inside a stretch. Between two, servers join as they like."""
        is_inside = 0 < gap.start < len(places) - 1
        is_unbroken = is_inside and places[gap.start] - places[gap.start - 1] == 1
        return bool(got) and gap.start == gap.end and is_unbroken

    def _misplaced(self, name: str) -> Iterator[OutputChange]:
        def kind_at(offset: int) -> ChangeKind | None:
            fate = self._fates[offset]
            if offset not in self._arrivals[name].offsets or fate == name:
                return None
            return "moved" if fate in TEXT_FIELDS else "leaked"

        for kind, start, end in _runs([kind_at(at) for at in range(len(self._fates))]):
            text = self._raw.text[start:end]
            if text.strip():
                yield OutputChange(kind, name, start, end, text, text)

    def _missing(self, name: str) -> Iterator[OutputChange]:
        arrived = set().union(*(arrival.offsets for arrival in self._arrivals.values()))
        own = self._arrivals[name].offsets
        kinds: list[ChangeKind | None] = [
            "lost" if fate == name and at not in arrived else None
            for at, fate in enumerate(self._fates)
        ]
        text = self._raw.text
        for _, start, end in _runs(kinds):
            if text[start:end].strip() or (start - 1 in own and end in own):
                yield OutputChange("lost", name, start, end, text[start:end], "")
            elif name == "content" and end in own and self._lost_its_indent(start, end):
                yield OutputChange("trimmed", name, start, end, text[start:end], "")

    def _lost_its_indent(self, start: int, end: int) -> bool:
        """Servers trim the newlines around markers, which is harmless. Code needs its indent."""
        wrote = _INDENT.fullmatch(self._raw.text, start, end + 1)
        return wrote is not None and not _INDENT.match(self._received.content or "")


def _runs(kinds: list[ChangeKind | None]) -> Iterator[tuple[ChangeKind, int, int]]:
    """Each stretch of one kind, with its start and its end."""
    start = 0
    for kind, run in groupby(kinds):
        end = start + len(list(run))
        if kind is not None:
            yield kind, start, end
        start = end
