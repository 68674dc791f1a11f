"""What a model predicts at each place of a given sequence, a slice of logits at a time."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from workbench.core.errors import ModelError, OutOfMemory
from workbench.core.isolation import Cancelled
from workbench.generation.backend import ModelInputs
from workbench.generation.local.devices import is_out_of_memory
from workbench.generation.local.media_inputs import media_arguments
from workbench.generation.local.weights import LocalModel, require_known_ids

SLICE_TOKENS = 128
"""The most positions whose logits exist at once."""

_ALTERNATIVES = 5


@dataclass
class Predictions:
    """A model's view of a sequence. Item `i` of each list is about the token after position `i`.

    So `logprobs` and `ranks` have one item less than the sequence, and the others also say what
    would follow its end. `watched` has the log-probabilities of chosen ids at every position.
    """

    logprobs: list[float] = field(default_factory=list)
    ranks: list[int] = field(default_factory=list)
    top_ids: list[list[int]] = field(default_factory=list)
    top_logprobs: list[list[float]] = field(default_factory=list)
    watched: dict[int, list[float]] = field(default_factory=dict)


def predict(
    model: LocalModel,
    inputs: ModelInputs,
    watched_ids: Sequence[int] = (),
    cancel: threading.Event | None = None,
) -> Predictions:
    """Feed a model a whole sequence, as a trainer does, and read its predictions."""
    predictions = Predictions(watched={token_id: [] for token_id in watched_ids})
    try:
        with model.running(), torch.no_grad():
            require_known_ids(model, inputs)
            for start, logits in _logits_in_slices(model, inputs):
                if cancel is not None and cancel.is_set():
                    raise Cancelled
                _read(logits, inputs.ids[start + 1 : start + 1 + len(logits)], predictions)
        return predictions
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise ModelError(f"Scoring failed in the model: {str(error)[:300]}") from error
    # Raised out here, since the first error's traceback holds the tensors.
    raise OutOfMemory(
        f"{model.device.name} ran out of memory on {len(inputs.ids):,} tokens. "
        "Give a maximum length, or load the model in a smaller dtype."
    )


@contextmanager
def without_adapter(model: LocalModel) -> Iterator[None]:
    """Turn a model's adapter off. Afterwards the same weights are trainable as before."""
    with model.lock:
        weights = model.weights
        trainable = {parameter: parameter.requires_grad for parameter in weights.parameters()}
        try:
            if hasattr(weights, "disable_adapter"):  # PEFT's wrapper.
                with weights.disable_adapter():
                    yield
            else:  # transformers' own `add_adapter`.
                weights.disable_adapters()
                try:
                    yield
                finally:
                    weights.enable_adapters()
        finally:
            for parameter, is_trainable in trainable.items():
                parameter.requires_grad_(is_trainable)


def has_adapter(model: LocalModel) -> bool:
    """Whether a model has an adapter that can be turned off."""
    return bool(getattr(model.weights, "peft_config", None))


def _logits_in_slices(model: LocalModel, inputs: ModelInputs) -> Iterator[tuple[int, torch.Tensor]]:
    """Each slice's first position, and its logits.

    One pass gives the hidden states of the whole sequence. Models scale or cap their logits after
    the head, each in its own way, so the head is not called directly: for each later slice the
    model runs on one token, and its head is handed that slice in place of the token's state.
    """
    length = len(inputs.ids)
    slices: list[torch.Tensor] = []
    current = 0

    def hand_over_slice(_head: object, arguments: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor]:
        if not slices:  # An adapter may have put virtual tokens in front.
            slices.extend(arguments[0][:, -length:].split(SLICE_TOKENS, dim=1))
        return (slices[current],)

    whole = _arguments(model, inputs)
    one_token = _arguments(model, ModelInputs("", inputs.ids[-1:]))
    with model.inner.get_output_embeddings().register_forward_pre_hook(hand_over_slice):
        logits = model.weights(**whole).logits[0]
        if not slices:  # The model uses its head's weights without calling it.
            yield 0, logits[-length:]
            return
        yield 0, logits
        for current in range(1, len(slices)):
            yield current * SLICE_TOKENS, model.weights(**one_token).logits[0]


def _arguments(model: LocalModel, inputs: ModelInputs) -> dict[str, Any]:
    ids = torch.tensor([inputs.ids], device=model.device.handle)
    arguments = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "use_cache": False}
    arguments |= media_arguments(model, inputs, 0, len(inputs.ids))
    if "inputs_embeds" in arguments:
        del arguments["input_ids"]
    return arguments


def _read(logits: torch.Tensor, next_ids: list[int], predictions: Predictions) -> None:
    """Add one slice to the predictions. The last slice has one row more than `next_ids`."""
    logprobs = logits.float().log_softmax(-1)
    if logprobs.isnan().any():
        raise ModelError(
            "The model's logits are not numbers. Load it in float32 or bfloat16; "
            "if they stay so, its weights are damaged, as after a run that diverged."
        )
    logprobs.clamp_(min=torch.finfo(torch.float16).min)  # JSON has no infinity.
    known = logprobs[: len(next_ids)]
    targets = torch.tensor(next_ids, device=logits.device, dtype=torch.long)
    # A media placeholder can be a token that the model has no output for.
    has_output = targets < logprobs.shape[-1]
    chosen = known.gather(-1, (targets * has_output)[:, None])
    chosen[~has_output] = torch.finfo(torch.float16).min
    top = logprobs.topk(min(_ALTERNATIVES, logprobs.shape[-1]))
    predictions.logprobs += chosen[:, 0].tolist()
    predictions.ranks += ((known > chosen).sum(-1) + 1).tolist()
    predictions.top_ids += top.indices.tolist()
    predictions.top_logprobs += top.values.tolist()
    for token_id, column in predictions.watched.items():
        if token_id < logprobs.shape[-1]:
            column += logprobs[:, token_id].tolist()
        else:
            column += [-float("inf")] * len(logprobs)
