"""The loading of a request's media items, and the records that say what was loaded.

Every trace imports these records, so whatever only loading needs is imported when it is needed.
"""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from workbench.core.errors import MediaError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.media.audio_video import SAMPLE_RATE, FrameChooser, FrameTiming
from workbench.media.policy import MediaPolicy, refusal
from workbench.media.tracker import Reference, Tracker

if TYPE_CHECKING:
    from workbench.media.decode import Decoded, Tensor

TensorDecoder = Callable[[object, str], Mapping[str, "Tensor"]]
"""From an embeddings part's value and its type, to its tensors by name. It needs torch."""

_REMEMBERED_ITEMS = 32
_THREADS = 8


@dataclass(frozen=True)
class MediaItem(Record):
    """One media part as it was sent and, in the `fed_` fields, as the model got it.

    Sizes are (width, height), and previews are data URLs.
    """

    view = "MediaItem"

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
    fed_token_ranges: list[tuple[int, int]] = field(default_factory=list, repr=False)
    """For each tile, its first token and the one after its last."""
    fed_cells: list[tuple[int, int] | None] = field(default_factory=list, repr=False)
    """Each tile's row and column, or None if it shows the whole image. Empty if not known."""


@dataclass(frozen=True)
class Media(Record):
    """A request's media items, in its order. It can be indexed and looped over like a list."""

    view = "Media"

    items: list[MediaItem]
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[MediaItem]:
        return iter(self.items)

    def __getitem__(self, index: int) -> MediaItem:
        return self.items[index]


@dataclass(frozen=True)
class LoadedItem:
    """A media item with its data, ready for the model's processor."""

    item: MediaItem
    data: Any
    """A list of images (one, or a video's frames), mono samples, or a dict of tensors."""
    digest: str
    """A hash of `data`, by which a prefix cache tells items apart."""
    notes: list[str]
    """What was done to the data, in words that follow "it was"."""
    timing: FrameTiming | None = None


def media_record(loaded_items: list[LoadedItem]) -> Media:
    """The record of these items, with a finding for each one that had to be converted."""
    findings = []
    for loaded in loaded_items:
        if not loaded.notes:
            continue
        path = loaded.item.path
        changes = " and ".join(loaded.notes)
        message = f"{path} was {changes}. Check that your own loader does that too."
        findings.append(Finding("media-converted", "info", message, "media", path=path))
    return Media([loaded.item for loaded in loaded_items], findings)


class _UuidKey(NamedTuple):
    """What must match for a uuid to stand for an earlier item."""

    salt: str | None
    modality: str
    is_embedding: bool
    uuid: str | None


class Loader:
    """A loader of requests' media, which remembers the latest items that came with a uuid."""

    def __init__(self, decode_tensors: TensorDecoder, sample_rate: int = SAMPLE_RATE) -> None:
        self._decode_tensors = decode_tensors
        self._sample_rate = sample_rate
        self._remembered: OrderedDict[_UuidKey, LoadedItem] = OrderedDict()

    def load(
        self,
        tracker: Tracker,
        policy: MediaPolicy,
        salt: str | None = None,
        choose_frames: FrameChooser | None = None,
    ) -> list[LoadedItem]:
        """A request's items in order, fetched concurrently.

        `salt` is the request's `cache_salt`: only requests with the same one share their uuids.
        """
        if not tracker.references:
            return []
        from concurrent.futures import ThreadPoolExecutor

        load_one = partial(self._load, policy=policy, choose_frames=choose_frames)
        with ThreadPoolExecutor(_THREADS) as pool:
            fresh = list(pool.map(load_one, tracker.references))
        return self._with_remembered(tracker, fresh, salt)

    def _load(
        self, reference: Reference, policy: MediaPolicy, choose_frames: FrameChooser | None
    ) -> LoadedItem | None:
        """One item, or None if the request gives only its uuid."""
        if reference.source is None:
            return None
        try:
            decoded = self._decode(reference, policy, choose_frames)
        except MediaError as error:
            message = f"{reference.path}: {error}."
            raise MediaError(message, path=reference.path, blame=error.blame) from error
        item = MediaItem(
            path=reference.path,
            modality=reference.modality,
            type=reference.type,
            uuid=reference.uuid,
            description=decoded.description,
            size=decoded.size,
            previews=decoded.previews,
            waveform=decoded.waveform,
        )
        return LoadedItem(item, decoded.data, decoded.digest, decoded.notes, decoded.timing)

    def _decode(
        self, reference: Reference, policy: MediaPolicy, choose_frames: FrameChooser | None
    ) -> "Decoded":
        from workbench.media.decode import decode, describe_embeddings

        if not reference.is_embedding:
            return decode(
                reference.source, reference.modality, policy, self._sample_rate, choose_frames
            )
        try:
            tensors = self._decode_tensors(reference.source, reference.type)
        except MediaError as error:
            raise refusal(str(error)) from error
        return describe_embeddings(tensors, reference.type)

    def _with_remembered(
        self, tracker: Tracker, fresh: Sequence[LoadedItem | None], salt: str | None
    ) -> list[LoadedItem]:
        """The items with each gap filled from its uuid, which may be of this very request."""
        items = []
        for reference, loaded in zip(tracker.references, fresh, strict=True):
            key = _UuidKey(salt, reference.modality, reference.is_embedding, reference.uuid)
            if loaded is None:
                loaded = self._recall(key, reference.path)
            if reference.uuid is not None:
                self._remembered[key] = loaded
                self._remembered.move_to_end(key)
            items.append(loaded)
        while len(self._remembered) > _REMEMBERED_ITEMS:
            self._remembered.popitem(last=False)
        return items

    def _recall(self, key: _UuidKey, path: str) -> LoadedItem:
        earlier = self._remembered.get(key)
        if earlier is None:
            # Nobody is blamed: the client may have sent it, and we may have forgotten it since.
            raise MediaError(
                f"{path}: no {key.modality} with the uuid {key.uuid!r} has been seen. "
                "Send its data again.",
                path=path,
            )
        return replace(earlier, item=replace(earlier.item, path=path))
