"""An image, run through the model's vision encoder."""

from typing import Any

import torch

from workbench.core.values import Json
from workbench.generation import feeding
from workbench.generation.local.tensors import encode_tensor
from workbench.generation.model import Model
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Tracker


def image_embeds_part(
    model: Model, image: Any, policy: MediaPolicy, processor_options: Json
) -> Json:
    feeding.require_modalities(model, {"image": "The item"})
    tracker = Tracker([{"role": "user", "content": [{"type": "image", "image": image}]}], policy)
    (loaded,) = model.loader.load(tracker, policy)
    picture, token = loaded.data[0], model.media_tokens["image"]
    feed = feeding.process(
        model, token, [feeding.Slot(0, len(token), "image", loaded, picture)], processor_options
    )
    with model.lock, torch.no_grad():
        features = model.weights.get_image_features(
            **feeding.media_inputs(model, feed, 0)
        ).pooler_output
    tensors = {"image_embeds": torch.cat(list(features)), "image_size": torch.tensor(picture.size)}
    return {
        "type": "image_embeds",
        "image_embeds": {name: encode_tensor(each) for name, each in tensors.items()},
    }
