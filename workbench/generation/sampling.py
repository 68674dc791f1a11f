"""A request's sampling settings, as arguments and logits processors for `model.generate`."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch

from workbench.core.errors import RequestError
from workbench.protocol.request import SamplingParams

Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


def generate_arguments(
    params: SamplingParams, defaults: Any, extra: dict[str, Any]
) -> dict[str, Any]:
    """What the request leaves unset comes from the model's generation config."""
    asked = {name: getattr(params, name) for name in ("temperature", "top_p", "top_k", "min_p")}
    asked = {name: value for name, value in asked.items() if value is not None}
    rows, beams = params.n or 1, extra.get("num_beams") or 1
    implied = bool(asked) or (rows > 1 and beams == 1) or bool(defaults.do_sample)
    samples = extra.get("do_sample", implied) and asked.get("temperature", 1) >= 1e-5
    # Our own processors apply the penalty, after the raw probabilities have been read.
    arguments = {
        **extra,
        "do_sample": samples,
        "num_return_sequences": rows,
        "repetition_penalty": 1.0,
    }
    if samples:  # Left alone, transformers would keep only the top 50.
        return arguments | asked | {"top_k": max(asked.get("top_k", defaults.top_k or 0), 0)}
    if rows > 1 and beams == 1:  # Greedy, which transformers does for one sequence only.
        return arguments | {"do_sample": True, "top_k": 1}
    return arguments


def processors(
    params: SamplingParams,
    defaults: Any,
    prompt_length: int,
    stop_ids: frozenset[int],
    vocabulary_size: int,
) -> Iterator[Processor]:
    from transformers import RepetitionPenaltyLogitsProcessor

    if (penalty := params.repetition_penalty or defaults.repetition_penalty or 1.0) != 1.0:
        yield RepetitionPenaltyLogitsProcessor(float(penalty))
    if params.frequency_penalty or params.presence_penalty:
        yield _openai_penalties(
            params.frequency_penalty or 0.0, params.presence_penalty or 0.0, prompt_length
        )
    if params.logit_bias:
        yield bias(
            {
                _token_id(key, vocabulary_size): max(-100, min(100, value))
                for key, value in params.logit_bias.items()
            }
        )
    if params.min_tokens and stop_ids:
        ban, least = bias(dict.fromkeys(stop_ids, -torch.inf)), prompt_length + params.min_tokens
        yield lambda ids, scores: ban(ids, scores) if ids.shape[1] < least else scores


def _token_id(key: str, size: int) -> int:
    if not key.isdecimal() or int(key) >= size:
        raise RequestError(
            f"logit_bias has the key {key!r}. Keys are token ids from 0 to {size - 1}.",
            path="logit_bias",
        )
    return int(key)


def bias(amounts: dict[int, float]) -> Processor:
    offsets: list[torch.Tensor] = []

    def apply(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if not offsets:
            offsets.append(scores.new_zeros(scores.shape[1]))
            offsets[0][list(amounts)] = scores.new_tensor(list(amounts.values()))
        return scores + offsets[0]

    return apply


def _openai_penalties(frequency: float, presence: float, prompt_length: int) -> Processor:
    def apply(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        generated = ids[:, prompt_length:]
        counts = torch.zeros_like(scores).scatter_add_(
            1, generated, torch.ones_like(generated, dtype=scores.dtype)
        )
        return scores - frequency * counts - presence * (counts > 0)

    return apply


def named_processors(entries: list[Any] | None, pattern: str | None) -> list[Callable[..., Any]]:
    """A request's `logits_processors`. Every name is checked against the operator's pattern before any is imported."""
    specs = [{"qualname": entry} if isinstance(entry, str) else entry for entry in entries or ()]
    for spec in specs:
        if pattern is None or not re.match(pattern, str(spec.get("qualname"))):
            reason = (
                "no pattern was given"
                if pattern is None
                else "it does not match the allowed pattern"
            )
            fix = "The operator can allow it with --logits-processor-pattern."
            raise RequestError(
                f"logits_processors: {spec.get('qualname')!r} is refused: {reason}. {fix}",
                path="logits_processors",
            )
    return [_resolve(spec) for spec in specs]


def _resolve(spec: dict[str, Any]) -> Callable[..., Any]:
    module, _, name = spec["qualname"].rpartition(".")
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
        is_factory = "args" in spec or "kwargs" in spec or inspect.isclass(found)
        processor: Callable[..., Any] = (
            found(*spec.get("args") or (), **spec.get("kwargs") or {}) if is_factory else found
        )
        inspect.signature(processor)
    except Exception as error:
        raise RequestError(
            f"logits_processors: cannot load {spec['qualname']}: {error}", path="logits_processors"
        ) from error
    return processor


def per_row(function: Callable[..., Any], prompt_length: int) -> Processor:
    """vLLM's convention: `(output_ids, logits)` or `(prompt_ids, output_ids, logits)`, one sequence at a time."""
    wants_prompt = len(inspect.signature(function).parameters) == 3

    def apply(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = []
        for row, logits in zip(ids.tolist(), scores, strict=True):
            history = [row[:prompt_length], row[prompt_length:]]
            try:
                rows.append(
                    function(*history[0 if wants_prompt else 1 :], logits.clone()).reshape(
                        logits.shape
                    )
                )
            except Exception as error:
                raise RequestError(
                    f"A logits processor failed: {error!r}", path="logits_processors"
                ) from error
        return torch.stack(rows)

    return apply
