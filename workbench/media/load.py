"""From references to pixels, samples and tensors."""

import asyncio
import hashlib
import os
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from PIL import Image

from workbench.core.errors import MediaError
from workbench.core.finding import Finding
from workbench.core.record import Record
from workbench.media import audio_video, images
from workbench.media.audio_video import SAMPLE_RATE, as_wav
from workbench.media.fetch import fetch
from workbench.media.images import as_image
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Reference, Tracker


@dataclass(frozen=True)
class MediaItem(Record):
    """One part as it was sent and, in the `fed_` fields, as the model got it. Previews are data URLs."""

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


@dataclass(frozen=True)
class Media(Record):
    """The items in the request's order."""

    view = "Media"

    items: list[MediaItem]
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator[MediaItem]:
        return iter(self.items)

    def __getitem__(self, index: int) -> MediaItem:
        return self.items[index]


# From an embeddings part's value and its type, to its tensors by name. It needs torch.
TensorDecoder = Callable[[object, str], Mapping[str, Any]]

_REMEMBERED = 32
_PREVIEW_PIXELS = 320
_WAVEFORM_POINTS = 200


@dataclass(frozen=True)
class LoadedItem:
    """`data` is a list of images (one, or a video's frames), mono samples, or a dict of tensors."""

    item: MediaItem
    data: Any
    digest: str
    notes: list[str]


class Loader:
    """Loads requests' media, and remembers the latest items that came with a uuid."""

    def __init__(self, decode_tensors: TensorDecoder, sample_rate: int = SAMPLE_RATE) -> None:
        self._decode_tensors = decode_tensors
        self._rate = sample_rate
        self._seen: OrderedDict[tuple[str | None, str, str], LoadedItem] = OrderedDict()

    def load(
        self, tracker: Tracker, policy: MediaPolicy, salt: str | None = None
    ) -> list[LoadedItem]:
        with ThreadPoolExecutor(8) as pool:
            fresh = list(
                pool.map(lambda reference: self._one(reference, policy), tracker.references)
            )
        return self._with_remembered(tracker, fresh, salt)

    async def load_async(
        self, tracker: Tracker, policy: MediaPolicy, salt: str | None = None
    ) -> list[LoadedItem]:
        fresh = await asyncio.gather(
            *(asyncio.to_thread(self._one, each, policy) for each in tracker.references)
        )
        return self._with_remembered(tracker, list(fresh), salt)

    def _with_remembered(
        self, tracker: Tracker, fresh: list[LoadedItem | None], salt: str | None
    ) -> list[LoadedItem]:
        result = []
        for reference, loaded in zip(tracker.references, fresh, strict=True):
            key = (salt, reference.modality + "+" * reference.is_embedding, reference.uuid or "")
            if loaded is None and (earlier := self._seen.get(key)):
                loaded = replace(earlier, item=replace(earlier.item, path=reference.path))
            if loaded is None:
                message = f"{reference.path}: no {reference.modality} with the uuid {reference.uuid!r} has been seen."
                raise MediaError(f"{message} Send its data again.", path=reference.path)
            if reference.uuid is not None:
                self._seen[key] = loaded
                self._seen.move_to_end(key)
            result.append(loaded)
        while len(self._seen) > _REMEMBERED:
            self._seen.popitem(last=False)
        return result

    def _one(self, reference: Reference, policy: MediaPolicy) -> LoadedItem | None:
        source = reference.source
        if source is None:
            return None
        item = MediaItem(reference.path, reference.modality, reference.type, reference.uuid, "")
        try:
            if reference.is_embedding:
                return _embedded(item, self._decode_tensors(source, reference.type))
            source = (
                fetch(os.fspath(source), policy)
                if isinstance(source, str | os.PathLike)
                else source
            )
            if reference.modality == "audio":
                return _audio(item, source, self._rate)
            return (
                _image(item, source)
                if reference.modality == "image"
                else _video(item, source, policy)
            )
        except MediaError as error:
            raise MediaError(f"{reference.path}: {error}.", path=reference.path) from error


def _digest(*blocks: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(block).digest() for block in blocks)).hexdigest()


def _pictures(
    item: MediaItem, description: str, pictures: list[Image.Image], notes: list[str]
) -> LoadedItem:
    previews = [images.data_url(each, longest=_PREVIEW_PIXELS) for each in pictures]
    digest = _digest(*(f"{each.size}".encode() + each.tobytes() for each in pictures))
    return LoadedItem(
        replace(item, description=description, size=pictures[0].size, previews=previews),
        pictures,
        digest,
        notes,
    )


def _image(item: MediaItem, source: Any) -> LoadedItem:
    sent = as_image(source)
    seen, notes = images.as_seen(sent)
    return _pictures(
        item, f"{sent.format or 'image'}, {sent.width}×{sent.height}, {sent.mode}", [seen], notes
    )


def _video(item: MediaItem, source: Any, policy: MediaPolicy) -> LoadedItem:
    if not isinstance(source, bytes):
        given = list(source) if np.iterable(source) else [source]
        if not 0 < len(given) <= policy.limit("image"):
            raise MediaError(f"it lists {len(given)} frames. Give 1 to {policy.limit('image')}")
        frames = [
            images.as_seen(as_image(fetch(each, policy) if isinstance(each, str) else each))[0]
            for each in given
        ]
        return _pictures(item, f"{len(frames)} frames", frames, [])
    clip = audio_video.decode_video(source, policy.video_frames)
    times = ", ".join(f"{second:.1f}" for second in clip.seconds)
    return _pictures(
        item, f"{len(clip.frames)} of {clip.total_frames} frames, at {times} s", clip.frames, []
    )


def _audio(item: MediaItem, source: Any, rate: int) -> LoadedItem:
    samples, _, original = audio_video.decode_audio(
        source if isinstance(source, bytes) else as_wav(source, rate), rate
    )
    peaks = [
        round(float(np.abs(block).max()), 3)
        for block in np.array_split(samples, min(_WAVEFORM_POINTS, len(samples)))
    ]
    notes = [f"resampled from {original:,} to {rate:,} Hz"] if original != rate else []
    shown = replace(
        item, description=f"{len(samples) / rate:.2f} s at {original:,} Hz", waveform=peaks
    )
    return LoadedItem(shown, samples, _digest(samples.tobytes()), notes)


def _embedded(item: MediaItem, tensors: Mapping[str, Any]) -> LoadedItem:
    digest = _digest(
        *(
            f"{key}{each.shape}".encode() + each.double().numpy().tobytes()
            for key, each in tensors.items()
        )
    )
    return LoadedItem(
        replace(item, description=f"embeddings {list(tensors[item.type].shape)}"),
        tensors,
        digest,
        [],
    )


def media_record(loaded: list[LoadedItem]) -> Media:
    findings = [
        Finding(
            "media-converted",
            "info",
            f"{each.item.path} was {' and '.join(each.notes)}. Check that your own loader does that too.",
            "media",
            path=each.item.path,
        )
        for each in loaded
        if each.notes
    ]
    return Media([each.item for each in loaded], findings)
