"""One item's data as the model takes it, with what the views show of it."""

import hashlib
import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np
from PIL import Image

from workbench.media import audio_video, images
from workbench.media.audio_video import FrameChooser, FrameTiming
from workbench.media.fetch import fetch
from workbench.media.parts import Modality
from workbench.media.policy import MediaPolicy, refusal

_PREVIEW_PIXELS = 320
_WAVEFORM_POINTS = 200


class Tensor(Protocol):
    """What we use of a torch tensor."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def double(self) -> Self: ...

    def numpy(self) -> np.ndarray: ...


@dataclass(frozen=True)
class Decoded:
    """An item's data, under the field names of `LoadedItem` and `MediaItem`."""

    data: object
    digest: str
    description: str
    notes: list[str] = field(default_factory=list)
    size: tuple[int, int] | None = None
    previews: list[str] = field(default_factory=list)
    waveform: list[float] = field(default_factory=list)
    timing: FrameTiming | None = None


def decode(
    source: object,
    modality: Modality,
    policy: MediaPolicy,
    sample_rate: int,
    choose_frames: FrameChooser | None = None,
) -> Decoded:
    """The image, sound or video that a URL, a path, bytes or an object in memory stands for."""
    if isinstance(source, str | os.PathLike):
        source = fetch(os.fspath(source), policy)
    if modality == "image":
        return _image(source)
    if modality == "audio":
        return _audio(source, sample_rate)
    if isinstance(source, bytes):
        return _video_file(source, policy, choose_frames)
    return _listed_frames(source, policy)


def describe_embeddings(tensors: Mapping[str, Tensor], main_name: str) -> Decoded:
    """An embeddings part's tensors, described by the shape of the one that is called main."""
    blocks = (
        f"{name}{tensor.shape}".encode() + tensor.double().numpy().tobytes()
        for name, tensor in tensors.items()
    )
    return Decoded(tensors, _digest(blocks), f"embeddings {list(tensors[main_name].shape)}")


def _image(source: object) -> Decoded:
    sent = images.as_image(source)
    seen, notes = images.as_seen(sent)
    description = f"{sent.format or 'image'}, {sent.width}×{sent.height}, {sent.mode}"
    return _pictures([seen], description, notes)


def _video_file(data: bytes, policy: MediaPolicy, choose_frames: FrameChooser | None) -> Decoded:
    clip = audio_video.decode_video(data, policy.video_frames, choose_frames)
    times = ", ".join(f"{second:.1f}" for second in clip.seconds)
    description = f"{len(clip.frames)} of {clip.timing.total_frames} frames, at {times} s"
    notes = []
    if clip.wanted_frames and clip.wanted_frames > policy.video_frames:
        notes.append(
            f"cut to the media policy's {policy.video_frames} video_frames, "
            f"though the model's video processor takes {clip.wanted_frames}"
        )
    decoded = _pictures(clip.frames, description, notes)
    # A model's positions may depend on when the frames were.
    digest = _digest([decoded.digest.encode(), repr(clip.timing).encode()])
    return replace(decoded, digest=digest, timing=clip.timing)


def _listed_frames(source: object, policy: MediaPolicy) -> Decoded:
    """A video that is given as its frames, each in any form that an image may have."""
    listed = [source]
    if np.iterable(source):
        listed = list(source)
    most = policy.limit("image")
    if not 0 < len(listed) <= most:
        raise refusal(f"it lists {len(listed)} frames. Give 1 to {most}")
    frames = []
    started = time.monotonic()
    for frame in listed:
        if isinstance(frame, str):
            frame = fetch(frame, policy, started)
        seen, _ = images.as_seen(images.as_image(frame))
        frames.append(seen)
    return _pictures(frames, f"{len(frames)} frames", [])


def _pictures(pictures: list[Image.Image], description: str, notes: list[str]) -> Decoded:
    previews = [images.data_url(picture, longest=_PREVIEW_PIXELS) for picture in pictures]
    digest = _digest(f"{picture.size}".encode() + picture.tobytes() for picture in pictures)
    return Decoded(pictures, digest, description, notes, size=pictures[0].size, previews=previews)


def _audio(source: object, rate: int) -> Decoded:
    if not isinstance(source, bytes):
        source = audio_video.as_wav(source, rate)
    sound = audio_video.decode_audio(source, rate)
    samples = sound.samples
    notes = []
    if sound.original_rate != rate:
        notes.append(f"resampled from {sound.original_rate:,} to {rate:,} Hz")
    stretches = np.array_split(samples, min(_WAVEFORM_POINTS, len(samples)))
    peaks = [round(float(np.abs(stretch).max()), 3) for stretch in stretches]
    description = f"{len(samples) / rate:.2f} s at {sound.original_rate:,} Hz"
    return Decoded(samples, _digest([samples.tobytes()]), description, notes, waveform=peaks)


def _digest(blocks: Iterable[bytes]) -> str:
    """A hash of the blocks that also depends on where one ends and the next begins."""
    hashes = [hashlib.sha256(block).digest() for block in blocks]
    return hashlib.sha256(b"".join(hashes)).hexdigest()
