"""A video's way into the model's video processor: which frames it takes, and when they were."""

from collections.abc import Sequence

import numpy as np
from transformers.video_utils import VideoMetadata

from workbench.core.values import Json
from workbench.generation.assets import ModelAssets
from workbench.generation.placeholders import Slot

_SAMPLING_OPTIONS = ("fps", "num_frames")


def wanted_frames(
    assets: ModelAssets, options: Json, total_frames: int, fps: float | None
) -> Sequence[int] | None:
    """The frames that the video processor takes of a file. None if it can't choose from so few."""
    assert assets.processor is not None
    processor = assets.processor.video_processor
    own_options = options.get("videos_kwargs", options)
    asked = {name: own_options[name] for name in _SAMPLING_OPTIONS if own_options.get(name)}
    if not own_options.get("do_sample_frames", bool(asked) or processor.do_sample_frames):
        return range(total_frames)
    try:
        return list(map(int, processor.sample_frames(_metadata(total_frames, fps), **asked)))
    except (ValueError, TypeError):
        return None


def with_videos(options: Json, slots: list[Slot]) -> Json:
    """The processor's options for these videos, whose frames have been sampled already."""
    videos = [np.stack(slot.data) for slot in slots]
    settings = {"video_metadata": list(map(_metadata_of, slots)), "do_sample_frames": False}
    if "videos_kwargs" in options:  # transformers then reads no video option outside it.
        settings = {"videos_kwargs": options["videos_kwargs"] | settings}
    return options | settings | {"videos": videos}


def _metadata_of(slot: Slot) -> VideoMetadata:
    """A video's timing. A list of frames has none, so the processor assumes its own."""
    timing = slot.loaded.timing
    if timing is None:
        metadata = _metadata(len(slot.data), None)
        metadata.frames_indices = list(range(len(slot.data)))
    else:
        metadata = _metadata(timing.total_frames, timing.fps)
        metadata.frames_indices = list(timing.indexes)
    metadata.width, metadata.height = slot.data[0].size
    return metadata


def _metadata(total_frames: int, fps: float | None) -> VideoMetadata:
    duration = total_frames / fps if fps else None
    return VideoMetadata(total_num_frames=total_frames, fps=fps, duration=duration)
