"""The media stage's record."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.core.finding import Finding
from workbench.core.record import Record


@dataclass(frozen=True)
class MediaItem(Record):
    """One part as it was sent and, in the `fed_` fields, as the model got it. Previews are data URLs."""

    path: str
    modality: str
    type: str
    uuid: str | None
    description: str
    size: tuple[int, int] | None = None
    previews: list[str] = field(default_factory=list, repr=False)
    waveform: list[float] = field(default_factory=list, repr=False)
    placeholder: str | None = None
    tokens: int | None = None
    fed_size: tuple[int, int] | None = None
    fed_tiles: int | None = None
    fed_previews: list[str] = field(default_factory=list, repr=False)


@dataclass(frozen=True)
class Media(Record):
    """The items in the request's order."""

    items: list[MediaItem]
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[MediaItem]:
        return iter(self.items)

    def __getitem__(self, index: int) -> MediaItem:
        return self.items[index]
