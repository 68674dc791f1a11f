"""An image's embeddings as one tensor, and back in the form of the model's own encoder.

Qwen3-VL's encoder also gives features for the first few layers. As in vLLM, they follow the main
embeddings in each row.
"""

from dataclasses import dataclass

import torch
from transformers.utils import ModelOutput


@dataclass(frozen=True)
class EncoderLayout:
    """The form of an encoder's output. `width` is that of one level of features."""

    output_class: type[ModelOutput]
    width: int
    extra_levels: int
    is_one_tensor: bool
    """Whether all images come in one tensor, rather than a list with a tensor for each."""

    @classmethod
    def of(cls, output: ModelOutput) -> "EncoderLayout":
        """The layout of what an encoder gave."""
        pooled = output["pooler_output"]
        extra_levels = len(output.get("deepstack_features") or ())
        is_one_tensor = isinstance(pooled, torch.Tensor)
        return cls(type(output), pooled[0].shape[-1], extra_levels, is_one_tensor)

    @property
    def row_size(self) -> int:
        """The numbers that stand for one image token."""
        return self.width * (1 + self.extra_levels)

    def output_for(self, images: list[torch.Tensor]) -> ModelOutput:
        """What the encoder would give for images with these rows."""
        by_image = [rows.split(self.width, dim=-1) for rows in images]
        main, *extra = (list(level) for level in zip(*by_image, strict=True))
        fields: dict[str, object] = {"pooler_output": main}
        if self.is_one_tensor:
            fields["pooler_output"] = torch.cat(main).unsqueeze(0)
        if extra:
            fields["deepstack_features"] = extra
        return self.output_class(**fields)


def rows_of(output: ModelOutput) -> torch.Tensor:
    """An encoder's output as one tensor, with a row for each image token."""
    levels = [output["pooler_output"], *(output.get("deepstack_features") or ())]
    columns = [torch.cat([part.reshape(-1, part.shape[-1]) for part in level]) for level in levels]
    return torch.cat(columns, dim=-1)
