"""Putting a PEFT adapter, such as a LoRA, on its base model."""

from typing import TYPE_CHECKING

import peft

from workbench.core.errors import ModelError
from workbench.core.load_errors import explain_failure
from workbench.core.repository import Repository
from workbench.generation.assets import ModelAssets
from workbench.generation.local.placement import input_device

if TYPE_CHECKING:
    from transformers import PreTrainedModel

_WEIGHT_FILES = ("adapter_model.safetensors", "adapter_model.bin")
# PEFT's words for a layer that it can't adapt or find, and for weights of another size.
_NO_PLACE = "Target module"
_OTHER_SIZE = "size mismatch"
# Beside a module that it trains whole, PEFT saves these copies, which it never loads.
_SPARE_COPIES = (".original_module.", ".modules_to_save.")
_ADVICE = "Name the base that it was trained on, as BASE+ADAPTER."


class AdapterMisfit(ModelError):
    """An adapter's weights are named after modules that this class of model lacks."""


def with_adapter(
    base: "PreTrainedModel", assets: ModelAssets, adapter: Repository
) -> "PreTrainedModel":
    """The base under the adapter, unmerged. PEFT would only warn of weights that it leaves out."""
    _require_loadable(base, adapter)
    base_name = base.name_or_path
    misfit = AdapterMisfit(
        f"The weights of {adapter.name} are for other layers than {base_name} has. {_ADVICE}"
    )
    options = {
        "revision": adapter.revision,
        "torch_device": str(input_device(base)),
        "strict_adapter_check": "ignore",
    }
    try:
        _fit_vocabulary(base, adapter, assets.vocabulary.size)
        model = peft.PeftModel.from_pretrained(base, adapter.location, **options)
        # Only this call tells which weights found their place.
        report = model.load_adapter(adapter.location, model.active_adapter, **options)
    except Exception as error:
        if _NO_PLACE in str(error):
            raise misfit from error
        if _OTHER_SIZE in str(error):
            problem = f"The weights of {adapter.name} have other sizes than those of {base_name}."
            raise ModelError(f"{problem} {_ADVICE}") from error
        raise explain_failure(adapter.name, error) from error
    if report.missing_keys or not all(map(_is_spare, report.unexpected_keys)):
        raise misfit
    return model


def _is_spare(key: str) -> bool:
    return any(part in key for part in _SPARE_COPIES)


def _require_loadable(base: "PreTrainedModel", adapter: Repository) -> None:
    if "disk" in getattr(base, "hf_device_map", {}).values():
        # PEFT would save the offloaded weights under new names, at times over the base's own file.
        raise ModelError(
            f"{adapter.name} can't be put on a base that is partly offloaded to disk. "
            "Use a smaller dtype, or merge the adapter into its base first."
        )
    if not any(map(adapter.find, _WEIGHT_FILES)):
        raise ModelError(f"{adapter.name} has no {_WEIGHT_FILES[0]}. Save or download it again.")


def _fit_vocabulary(base: "PreTrainedModel", adapter: Repository, token_count: int) -> None:
    """Resize the embeddings to what they were in training, if the adapter shows that."""
    tables = (base.get_input_embeddings(), base.get_output_embeddings())
    rows = len(tables[0].weight)
    names = [name.rpartition(".")[2] for name, module in base.named_modules() if module in tables]
    endings = tuple(f".{name}{layer}.weight" for name in names for layer in ("", ".base_layer"))
    saved = peft.load_peft_weights(adapter.location, device="cpu", revision=adapter.revision)
    sizes = [len(tensor) for key, tensor in saved.items() if key.endswith(endings)]
    if not sizes and any("trainable_tokens" in key for key in saved):
        sizes = [max(rows, token_count)]  # It holds only the rows of its own tokens.
    if sizes and sizes[0] != rows:
        base.resize_token_embeddings(sizes[0], mean_resizing=False)
