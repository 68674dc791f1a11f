"""Audio and video, decoded by PyAV.

Every request needs `SAMPLE_RATE`, so the libraries are imported only where they are used.
"""

import io
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from workbench.core import limits
from workbench.core.errors import MediaError
from workbench.media.policy import refusal

if TYPE_CHECKING:
    import numpy as np
    from av import VideoFrame
    from av.container import InputContainer
    from numpy.typing import NDArray
    from PIL import Image

SAMPLE_RATE = 16_000
"""Samples a second, where the model names no rate."""

# Playlist formats, which would open other files and URLs, are left out.
_FORMATS = "wav,mp3,flac,ogg,aac,aiff,mov,mp4,m4a,matroska,webm,avi,gif,mpegts,mpeg"
_LOUDEST_16_BIT = 32767

Frame = TypeVar("Frame")

FrameChooser = Callable[[int, float | None], Sequence[int] | None]
"""From a video's number of frames and its rate, to those that a model wants, if it can tell."""


class Sound(NamedTuple):
    """Mono samples at `rate`, from a file that was at `original_rate`."""

    samples: "NDArray[np.float32]"
    rate: int
    original_rate: int


class FrameTiming(NamedTuple):
    """Which of a video's frames were sampled, and how many it shows in a second."""

    indexes: tuple[int, ...]
    total_frames: int
    fps: float | None


class Clip(NamedTuple):
    """The frames sampled from a video, and the time of each."""

    frames: "list[Image.Image]"
    seconds: list[float]
    timing: FrameTiming
    wanted_frames: int | None
    """How many the model would have taken, if it said."""


def decode_audio(data: bytes, rate: int) -> Sound:
    """A file's first audio stream, mixed to mono and resampled to `rate`."""
    import numpy as np

    with _opened(data, "audio") as container:
        from av import AudioResampler

        stream = container.streams.audio[0]
        resampler = AudioResampler(format="fltp", rate=rate)
        frames = _within_time_limit(container.decode(stream))
        blocks = []
        sample_count = 0
        for frame in chain(frames, [None]):  # None flushes the resampler.
            for block in resampler.resample(frame):
                blocks.append(block.to_ndarray().mean(axis=0))
                sample_count += block.samples
            if sample_count > limits.AUDIO_SECONDS * rate:
                raise refusal(f"it is over the limit of {limits.AUDIO_SECONDS} s. Shorten it")
        if not sample_count:
            raise refusal("it holds no samples. Check the file")
        samples = np.concatenate(blocks).astype(np.float32)
        return Sound(samples, rate, stream.rate)


def decode_video(data: bytes, most: int, choose_frames: FrameChooser | None = None) -> Clip:
    """Up to `most` frames of a file's first video stream.

    They are the chosen ones if there are no more than that, and else evenly spaced.
    """
    import numpy as np

    total, fps = _length_and_rate(data)
    chosen = choose_frames(total, fps) if choose_frames and total else None
    if chosen and len(chosen) <= most:
        wanted = list(chosen)
    else:
        wanted = np.linspace(0, total - 1, min(most, total)).round().astype(int).tolist()
    found = {}
    with _opened(data, "video") as container:
        decoded = _within_time_limit(container.decode(container.streams.video[0]))
        for index, frame in enumerate(decoded):
            if index in wanted:
                found[index] = (_upright(frame), float(frame.time or 0))
    indexes = tuple(index for index in wanted if index in found)
    if not indexes:
        raise refusal("it holds no frames. Check the file")
    return Clip(
        frames=[found[index][0] for index in indexes],
        seconds=[found[index][1] for index in indexes],
        timing=FrameTiming(indexes, total, fps),
        wanted_frames=len(chosen) if chosen else None,
    )


def _length_and_rate(data: bytes) -> tuple[int, float | None]:
    """A video's frames in all and in a second. Many files state no count, so we make one."""
    from workbench.media.images import check_pixels

    with _opened(data, "video") as container:
        stream = container.streams.video[0]
        check_pixels(stream.width, stream.height)
        fps = float(stream.average_rate) if stream.average_rate else None
        total = sum(1 for packet in container.demux(stream) if packet.size)
    if total > limits.VIDEO_FRAMES:
        raise refusal(
            f"it has {total:,} frames, over the limit of {limits.VIDEO_FRAMES:,}. Shorten it"
        )
    return total, fps


def _upright(frame: "VideoFrame") -> "Image.Image":
    from workbench.media.images import check_pixels

    check_pixels(frame.width, frame.height)
    image: Image.Image = frame.to_image()  # type: ignore[no-untyped-call]
    if frame.rotation:
        return image.rotate(frame.rotation, expand=True)
    return image


@contextmanager
def _opened(data: bytes, kind: str) -> Iterator["InputContainer"]:
    """A file that has a stream of this kind. PyAV's errors inside the block become ours."""
    try:
        import av
    except ImportError as error:
        message = f"{kind} needs PyAV. Install the 'media' extra, or run `pip install av`"
        raise MediaError(message) from error
    options = {"format_whitelist": _FORMATS}
    try:
        with av.open(io.BytesIO(data), "r", container_options=options) as container:
            if not getattr(container.streams, kind):
                raise refusal(f"it holds no {kind}. Check the file")
            yield container
    except (av.FFmpegError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise refusal(f"it cannot be decoded as {kind}: {reason}. Check the file") from error


def _within_time_limit(frames: Iterable[Frame]) -> Iterator[Frame]:
    seconds = limits.MEDIA_SECONDS
    deadline = time.monotonic() + seconds
    for frame in frames:
        if time.monotonic() > deadline:
            raise refusal(f"it takes over the limit of {seconds:g} s to decode. Shorten it")
        yield frame


def as_wav(samples: object, rate: int) -> bytes:
    """A 16-bit WAV file of bare samples from -1 to 1, which are taken to be mono and at `rate`."""
    import wave

    import numpy as np

    try:
        levels = np.asarray(samples, dtype=np.float32).clip(-1, 1)
    except (TypeError, ValueError) as error:
        message = f"a {type(samples).__name__} is no audio. Give a URL, a path, or samples"
        raise refusal(message) from error
    pcm = (levels * _LOUDEST_16_BIT).astype("<i2")
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(pcm.itemsize)
        file.setframerate(rate)
        file.writeframes(pcm.tobytes())
    return buffer.getvalue()
