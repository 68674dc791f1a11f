"""Putting a PEFT adapter, such as a LoRA, on its base model."""

from typing import TYPE_CHECKING

import peft

from workbench.core.errors import ModelError
from workbench.core.load_errors import explain_failure
from workbench.core.repository import Repository
from workbench.generation.local.placement import input_device

if TYPE_CHECKING:
    from transformers import PreTrainedModel

# PEFT's words for weights that have no place in the model, and for those of another size.
_NO_PLACE = ("adapter keys", "Target module")
_OTHER_SIZE = "size mismatch"


class AdapterMisfit(ModelError):
    """An adapter's weights are named after modules that this class of model lacks."""


def with_adapter(base: "PreTrainedModel", adapter: Repository, base_name: str) -> "PreTrainedModel":
    """The base under the adapter, unmerged. PEFT would only warn of weights that it leaves out."""
    advice = "Name the base that it was trained on, as BASE+ADAPTER."
    try:
        _fit_vocabulary(base, adapter)
        return peft.PeftModel.from_pretrained(
            base,
            adapter.location,
            revision=adapter.revision,
            torch_device=str(input_device(base)),
            strict_adapter_check="error",
        )
    except Exception as error:
        if any(words in str(error) for words in _NO_PLACE):
            problem = f"The weights of {adapter.name} are for other layers than {base_name} has."
            raise AdapterMisfit(f"{problem} {advice}") from error
        if _OTHER_SIZE in str(error):
            problem = f"The weights of {adapter.name} have other sizes than those of {base_name}."
            raise ModelError(f"{problem} {advice}") from error
        raise explain_failure(adapter.name, error) from error


def _fit_vocabulary(base: "PreTrainedModel", adapter: Repository) -> None:
    """Resize the embeddings to the adapter's copy, which PEFT saves when tokens were added."""
    table = base.get_input_embeddings()
    name = next(name for name, module in base.named_modules() if module is table)
    own_name = name.rpartition(".")[2]
    endings = (f".{own_name}.weight", f".{own_name}.base_layer.weight")
    saved = peft.load_peft_weights(adapter.location, device="cpu", revision=adapter.revision)
    for key, tensor in saved.items():
        if key.endswith(endings) and len(tensor) != len(table.weight):
            base.resize_token_embeddings(len(tensor), mean_resizing=False)
            return
