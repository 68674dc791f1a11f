"""Requests that hold images, samples or tensors, as plain JSON that can be saved or sent."""

import base64
import os
from collections.abc import Iterable
from typing import cast

from pydantic_core import to_jsonable_python

from workbench.core.errors import WorkbenchError
from workbench.core.record import with_whole_keys
from workbench.core.values import Json
from workbench.media.parts import MODALITIES, part_type
from workbench.protocol.request import ChatRequest


def as_json(request: ChatRequest, sample_rate: int | None = None) -> ChatRequest:
    """A private copy that holds nothing but JSON, so that a saved trace loads equal.

    `sample_rate` is that of audio which is given as bare samples.
    """
    messages = [_portable_message(message, sample_rate) for message in request.messages]
    data = request.model_copy(update={"messages": messages}).model_dump()
    return ChatRequest.model_validate(
        to_jsonable_python(with_whole_keys(data), inf_nan_mode="null", fallback=_type_name)
    )


def _type_name(value: object) -> str:
    return f"<{type(value).__name__}>"


def _portable_message(message: Json, sample_rate: int | None) -> Json:
    content = message.get("content")
    if not isinstance(content, list):
        return message
    return {**message, "content": [_portable_part(part, sample_rate) for part in content]}


def _portable_part(part: object, sample_rate: int | None) -> object:
    kind = part_type(part)
    if kind is None or kind not in MODALITIES:
        return part
    try:
        return _portable_value(part, kind, sample_rate)
    except (WorkbenchError, TypeError, ValueError, RuntimeError):
        return part  # The media stage has reported it.


def _portable_value(value: object, kind: str, sample_rate: int | None) -> object:
    """A value of a part of this kind, with any media object as the text that loads as it does."""
    if isinstance(value, dict):
        return {key: _portable_value(item, kind, sample_rate) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if kind.endswith("_embeds"):
        from workbench.generation.local.tensors import encode_tensor

        return encode_tensor(value)
    if isinstance(value, bytes):
        return _data_url(value)
    if MODALITIES[kind] == "audio":
        from workbench.media.audio_video import SAMPLE_RATE, as_wav

        return _data_url(as_wav(value, sample_rate or SAMPLE_RATE))
    if MODALITIES[kind] == "video":
        return [_image_url(frame) for frame in cast(Iterable[object], value)]
    return _image_url(value)


def _data_url(data: bytes) -> str:
    return f"data:;base64,{base64.b64encode(data).decode()}"


def _image_url(image: object) -> str:
    from workbench.media import images

    if isinstance(image, str):
        return image
    seen, _ = images.as_seen(images.as_image(image))
    return images.data_url(seen)
