"""Requests that hold images, samples or tensors, as plain JSON."""

import base64
import os
from typing import Any

from pydantic_core import to_jsonable_python

from workbench.core.errors import WorkbenchError
from workbench.media import embeddings, images
from workbench.media.audio_video import SAMPLE_RATE, as_wav
from workbench.media.images import as_image
from workbench.media.parts import MODALITIES, part_type
from workbench.protocol.request import ChatRequest


def portable(part: Any, sample_rate: int = SAMPLE_RATE) -> Any:
    """A content part as JSON: images, samples and tensors become the text that loads as they do."""
    kind = part_type(part)
    if kind not in MODALITIES:
        return part

    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(each) for key, each in value.items()}
        if value is None or isinstance(value, str | int | float | os.PathLike):
            return os.fspath(value) if isinstance(value, os.PathLike) else value
        if kind.endswith("_embeds"):
            return embeddings.encode_tensor(value)
        if isinstance(value, bytes) or MODALITIES[kind] == "audio":
            data = value if isinstance(value, bytes) else as_wav(value, sample_rate)
            return f"data:;base64,{base64.b64encode(data).decode()}"
        if MODALITIES[kind] == "video":
            return [
                images.data_url(images.as_seen(as_image(frame))[0])
                if not isinstance(frame, str)
                else frame
                for frame in value
            ]
        return images.data_url(images.as_seen(as_image(value))[0])

    return plain(part)


def as_json(request: ChatRequest, sample_rate: int = SAMPLE_RATE) -> ChatRequest:
    """A private copy that holds nothing but JSON, so that a saved trace loads equal."""

    def plain(part: Any) -> Any:
        try:
            return portable(part, sample_rate)
        except (
            WorkbenchError,
            TypeError,
            ValueError,
            RuntimeError,
        ):  # The media stage has reported it.
            return part

    messages = [
        {**message, "content": [plain(part) for part in content]}
        if isinstance(content := message.get("content"), list)
        else message
        for message in request.messages
    ]
    data = request.model_copy(update={"messages": messages}).model_dump()
    return ChatRequest.model_validate(
        to_jsonable_python(
            data, inf_nan_mode="null", fallback=lambda value: f"<{type(value).__name__}>"
        )
    )
