"""Audio and video, decoded by PyAV."""

import io
import time
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from workbench.core import limits
from workbench.core.errors import MediaError
from workbench.media.images import check_pixels

SAMPLE_RATE = 16_000  # Where the model names none.
# Playlist formats, which would open other files and URLs, are left out.
_OPTIONS = {
    "format_whitelist": "wav,mp3,flac,ogg,aac,aiff,mov,mp4,m4a,matroska,webm,avi,gif,mpegts,mpeg"
}


class Sound(NamedTuple):
    samples: NDArray[np.float32]  # Mono.
    rate: int
    original_rate: int


class Clip(NamedTuple):
    frames: list[Image.Image]
    seconds: list[float]
    total_frames: int


@contextmanager
def _opened(data: bytes, kind: str) -> Iterator[tuple[Any, Iterator[Any]]]:
    try:
        import av
    except ImportError as error:
        raise MediaError(
            f"{kind} needs PyAV. Install the 'media' extra, or run `pip install av`"
        ) from error
    deadline = time.monotonic() + limits.MEDIA_SECONDS

    def frames(container: Any, stream: Any) -> Iterator[Any]:
        for frame in container.decode(stream):
            if time.monotonic() > deadline:
                raise MediaError(
                    f"it takes over the limit of {limits.MEDIA_SECONDS:g} s to decode. Shorten it"
                )
            yield frame

    try:
        with av.open(io.BytesIO(data), "r", container_options=_OPTIONS) as container:
            streams = getattr(container.streams, kind)
            if not streams:
                raise MediaError(f"it holds no {kind}. Check the file")
            yield streams[0], frames(container, streams[0])
    except (av.FFmpegError, ValueError) as error:
        raise MediaError(
            f"it cannot be decoded as {kind}: {getattr(error, 'strerror', error)}. Check the file"
        ) from error


def decode_audio(data: bytes, rate: int) -> Sound:
    with _opened(data, "audio") as (stream, frames):
        from av import AudioResampler

        resampler, blocks, length = AudioResampler(format="fltp", rate=rate), [], 0
        for frame in _then_none(frames):
            for block in resampler.resample(frame):
                blocks.append(block.to_ndarray().mean(axis=0))
                length += block.samples
            if length > limits.AUDIO_SECONDS * rate:
                raise MediaError(f"it is over the limit of {limits.AUDIO_SECONDS} s. Shorten it")
        if not length:
            raise MediaError("it holds no samples. Check the file")
        return Sound(np.concatenate(blocks).astype(np.float32), rate, stream.rate)


def _then_none(frames: Iterator[Any]) -> Iterator[Any]:
    yield from frames
    yield None  # Flushes the resampler.


def decode_video(data: bytes, most: int) -> Clip:
    """Up to `most` frames, evenly spaced from the first to the last."""
    with _opened(data, "video") as (stream, _):
        check_pixels(stream.width, stream.height)
        total = sum(1 for packet in stream.container.demux(stream) if packet.size)
    if total > limits.VIDEO_FRAMES:
        raise MediaError(
            f"it has {total:,} frames, over the limit of {limits.VIDEO_FRAMES:,}. Shorten it"
        )
    wanted = set(np.linspace(0, total - 1, min(most, total)).round().astype(int).tolist())
    with _opened(data, "video") as (_, frames):
        chosen = [
            (_upright(frame), frame.time or 0.0)
            for index, frame in enumerate(frames)
            if index in wanted
        ]
    if not chosen:
        raise MediaError("it holds no frames. Check the file")
    return Clip([image for image, _ in chosen], [float(second) for _, second in chosen], total)


def _upright(frame: Any) -> Image.Image:
    check_pixels(frame.width, frame.height)
    image: Image.Image = frame.to_image()
    return image.rotate(frame.rotation, expand=True) if frame.rotation else image


def as_wav(samples: Any, rate: int) -> bytes:
    """Bare samples are taken to be mono, and at the model's rate."""
    buffer = io.BytesIO()
    try:
        pcm = (np.asarray(samples, dtype=np.float32).clip(-1, 1) * 32767).astype("<i2")
    except (TypeError, ValueError) as error:
        raise MediaError(
            f"a {type(samples).__name__} is no audio. Give a URL, a path, or samples"
        ) from error
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, rate, 0, "NONE", ""))
        file.writeframes(pcm.tobytes())
    return buffer.getvalue()
