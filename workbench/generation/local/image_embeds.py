"""An image, run through the model's vision encoder."""

from workbench.core.values import Json
from workbench.generation.backend import ModelInputs
from workbench.generation.local.encoder_output import rows_of
from workbench.generation.local.media_inputs import encode_images, media_arguments
from workbench.generation.local.processor import expand_media
from workbench.generation.local.tensors import encode_tensor
from workbench.generation.local.weights import LocalModel
from workbench.generation.placeholders import Slot, require_modalities
from workbench.media.policy import MediaPolicy
from workbench.media.tracker import Tracker


def image_embeds_part(
    model: LocalModel, image: object, policy: MediaPolicy, processor_options: Json
) -> Json:
    """The `image_embeds` content part that stands for an image."""
    assets = model.assets
    require_modalities(assets, {"image": "The item"})
    message = {"role": "user", "content": [{"type": "image", "image": image}]}
    (loaded,) = assets.loader.load(Tracker([message], policy), policy)
    picture = loaded.data[0]
    token = assets.media_tokens["image"]
    slot = Slot(0, len(token), "image", loaded, picture)
    expansion = expand_media(assets, token, [slot], processor_options)
    inputs = ModelInputs(token, expansion.ids, expansion.media)
    output = encode_images(model, media_arguments(model, inputs, 0, len(inputs.ids)))
    tensors = {
        "image_embeds": encode_tensor(rows_of(output)),
        "image_size": encode_tensor(picture.size),
    }
    return {"type": "image_embeds", "image_embeds": tensors}
