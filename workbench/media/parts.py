"""The content parts that carry media, in vLLM's spelling and in transformers'."""

from collections.abc import Iterable
from typing import Literal

from workbench.core.values import Json

Modality = Literal["image", "audio", "video"]

MODALITIES: dict[str, Modality] = {
    "image_url": "image",
    "image_pil": "image",
    "image_embeds": "image",
    "image": "image",
    "audio_url": "audio",
    "input_audio": "audio",
    "audio_embeds": "audio",
    "audio": "audio",
    "video_url": "video",
    "video_embeds": "video",
    "video": "video",
}
"""The modality of each type of part."""


def part_type(part: object) -> str | None:
    """A part's `type`. vLLM lets it be left out, and then the key that holds the data tells."""
    if not isinstance(part, dict):
        return None
    kind = part.get("type")
    if not kind:
        return next((key for key in MODALITIES if key in part), None)
    if not isinstance(kind, str):
        return None
    return kind


def modality_of(part: object) -> Modality | None:
    """The kind of media that a part carries, or None if it carries none."""
    return MODALITIES.get(part_type(part) or "")


def has_media(messages: Iterable[Json]) -> bool:
    """Whether any message's content has a part that carries media."""
    for message in messages:
        content = message.get("content")
        if isinstance(content, list) and any(map(modality_of, content)):
            return True
    return False
