"""A text prompt with image tags, as a message's content."""

import re
import warnings
from collections.abc import Sequence

from workbench.core.errors import MediaError
from workbench.core.values import Json

_NUMBER = r"(\d{1,100})"  # `int` refuses thousands of digits.
_UNIVERSAL_TAG = re.compile(f"<ov_genai_image_{_NUMBER}>")


def content_for(
    prompt: str, images: Sequence[object], native_tag: str | None, earlier_images: int
) -> str | list[Json]:
    """The content in which each image stands at its tag. Without tags, images go in front.

    Tags number images through the whole chat, of which `earlier_images` came in earlier turns.
    Universal tags count from 0, and `{n}` in the model's `native_tag` from 1.
    """
    tags = _find_tags(prompt, len(images), native_tag, earlier_images)
    if not tags and not images:
        return prompt
    if not tags:
        return [*map(_image, images), _text(prompt)]
    parts = []
    position = 0
    for tag, index in tags:
        if index < 0:
            raise MediaError(
                f"{tag[0]} is an image of an earlier turn. "
                f"This turn's are numbered from {earlier_images}."
            )
        if index >= len(images):
            raise MediaError(
                f"{tag[0]} has no image: this turn has {len(images)}, "
                f"numbered from {earlier_images}."
            )
        parts += [_text(prompt[position : tag.start()]), _image(images[index])]
        position = tag.end()
    parts.append(_text(prompt[position:]))
    unused = set(range(len(images))) - {index for _, index in tags}
    if unused:
        number = min(unused) + earlier_images
        warnings.warn(f"No tag places image {number}, so the model does not see it.", stacklevel=4)
    return [part for part in parts if part.get("text") != ""]


def _find_tags(
    prompt: str, image_count: int, native_tag: str | None, earlier_images: int
) -> list[tuple[re.Match[str], int]]:
    """Each tag, with the index of its image among this turn's."""
    universal = list(_UNIVERSAL_TAG.finditer(prompt))
    native = []
    if native_tag:
        native = list(re.finditer(re.escape(native_tag).replace(r"\{n\}", _NUMBER), prompt))
    if not native:
        return [(tag, int(tag[1]) - earlier_images) for tag in universal]
    if universal:
        raise MediaError(
            f"The prompt mixes {universal[0][0]} with {native[0][0]!r}. Use one kind of tag."
        )
    if len(native) != image_count:
        raise MediaError(
            f"The prompt has {len(native)} {native[0][0]!r} tag(s) for {image_count} image(s). "
            "Write one for each image, or none."
        )
    if native[0].groups():
        return [(tag, int(tag[1]) - 1 - earlier_images) for tag in native]
    return [(tag, index) for index, tag in enumerate(native)]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _image(image: object) -> Json:
    return {"type": "image", "image": image}
