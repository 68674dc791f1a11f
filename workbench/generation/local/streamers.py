"""The kinds of streamer that users bring, each as a listener to the first choice."""

import torch
from transformers.generation.streamers import BaseStreamer

from workbench.core.errors import RequestError
from workbench.generation.choice import ChoiceUpdate
from workbench.generation.generate import Listener


def listener_for(streamer: object, prompt_ids: list[int]) -> Listener:
    """The listener for a callable, an object with `write` or `put`, or transformers' streamers."""
    if isinstance(streamer, BaseStreamer):
        return _id_listener(streamer, prompt_ids)
    write = getattr(streamer, "write", None) or getattr(streamer, "put", None) or streamer
    if not callable(write):
        raise RequestError("A streamer is a callable, or an object with write(text) or put(text).")
    is_file = hasattr(getattr(write, "__self__", streamer), "flush")

    def listen(update: ChoiceUpdate) -> bool:
        if update.choice != 0 or not update.text:
            return False
        answer = write(update.text)
        is_count = is_file and type(answer) is int  # A file returns how much it wrote.
        return bool(answer) and not is_count

    return listen


def _id_listener(streamer: BaseStreamer, prompt_ids: list[int]) -> Listener:
    """transformers' streamers take tensors, and the prompt first."""
    streamer.put(torch.tensor([prompt_ids]))

    def listen(update: ChoiceUpdate) -> None:
        if update.choice == 0 and update.token_id is not None:
            streamer.put(torch.tensor([update.token_id]))

    return listen
