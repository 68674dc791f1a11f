"""The kinds of streamer that users bring, as one listener."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.core.errors import RequestError
from workbench.generation.controls import Piece


def listener_for(streamer: Any, prompt_ids: list[int]) -> Callable[[Piece], bool]:
    from transformers.generation.streamers import BaseStreamer

    if isinstance(streamer, BaseStreamer):
        return _of_ids(streamer, prompt_ids)
    write = getattr(streamer, "write", None) or getattr(streamer, "put", None) or streamer
    if not callable(write):
        raise RequestError("A streamer is a callable, or an object with write(text) or put(text).")
    is_file = hasattr(getattr(write, "__self__", streamer), "flush")

    def listen(piece: Piece) -> bool:
        answer = write(piece.text) if piece.text and piece.choice == 0 else None
        return bool(answer) and not (is_file and type(answer) is int)  # A file returns a count.

    return listen


def _of_ids(streamer: Any, prompt_ids: list[int]) -> Callable[[Piece], bool]:
    """transformers' streamers take tensors, and the prompt first."""
    streamer.put(torch.tensor([prompt_ids]))

    def listen(piece: Piece) -> bool:
        if piece.choice == 0 and piece.token_id is not None:
            streamer.put(torch.tensor([piece.token_id]))
        return False

    return listen
