"""The content parts that carry media, in vLLM's spelling and in transformers'."""

from typing import Any, Literal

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


def part_type(part: Any) -> str | None:
    """A part's `type`. vLLM lets it be left out, and then its one key tells."""
    if not isinstance(part, dict):
        return None
    kind = part.get("type") or next((key for key in MODALITIES if key in part), None)
    return kind if isinstance(kind, str) else None


def modality_of(part: Any) -> Modality | None:
    return MODALITIES.get(part_type(part) or "")
