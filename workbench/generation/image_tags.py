"""A prompt with image tags, as content parts."""

import re
import warnings
from collections.abc import Sequence
from typing import Any

from workbench.core.errors import MediaError

_UNIVERSAL = re.compile(r"<ov_genai_image_(\d+)>")


def content_for(
    prompt: str, images: Sequence[Any], native_tag: str | None, first_index: int
) -> str | list[Any]:
    """`first_index` is the number of images in the chat's earlier turns. `{n}` in the native tag counts from 1."""
    native = re.compile(
        re.escape(native_tag).replace(r"\{n\}", r"(\d+)") if native_tag else r"[^\s\S]"
    )
    universal_tags, native_tags = list(_UNIVERSAL.finditer(prompt)), list(native.finditer(prompt))
    if universal_tags and native_tags:
        raise MediaError(
            f"The prompt mixes {universal_tags[0][0]} with {native_tags[0][0]!r}. Use one kind of tag."
        )
    if native_tags and len(native_tags) != len(images):
        counts = f"The prompt has {len(native_tags)} {native_tags[0][0]!r} tag(s) for {len(images)} image(s)"
        raise MediaError(f"{counts}. Write one for each image, or none.")
    tags = universal_tags or native_tags
    if not tags:
        return (
            [*({"type": "image", "image": image} for image in images), _text(prompt)]
            if images
            else prompt
        )
    indexes = [
        int(tag[1]) - bool(native_tags) - first_index if tag.groups() else at
        for at, tag in enumerate(tags)
    ]
    parts: list[Any] = []
    position = 0
    for tag, index in zip(tags, indexes, strict=True):
        if index < 0:
            raise MediaError(
                f"{tag[0]} is an image of an earlier turn. This turn's are numbered from {first_index}."
            )
        if index >= len(images):
            raise MediaError(
                f"{tag[0]} has no image: this turn has {len(images)}, numbered from {first_index}."
            )
        parts += [_text(prompt[position : tag.start()]), {"type": "image", "image": images[index]}]
        position = tag.end()
    if unused := sorted(set(range(len(images))) - set(indexes)):
        warnings.warn(
            f"No tag places image {unused[0] + first_index}, so the model does not see it.",
            stacklevel=3,
        )
    return [part for part in [*parts, _text(prompt[position:])] if part.get("text") != ""]


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}
