"""A request's sampling settings, as arguments and logits processors for `model.generate`."""

import inspect
import pkgutil
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import torch
from transformers import GenerationConfig, RepetitionPenaltyLogitsProcessor

from workbench.core.errors import RequestError
from workbench.core.values import Json
from workbench.protocol.request import SamplingParams

LogitsProcessor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]
"""A function from a batch's ids and scores to new scores, as transformers calls it."""

RowProcessor = Callable[..., torch.Tensor]
"""vLLM's kind: `(output_ids, logits)` or `(prompt_ids, output_ids, logits)`, for one sequence."""

_LOWEST_TEMPERATURE = 1e-5
_LARGEST_BIAS = 100


def generate_arguments(
    params: SamplingParams, defaults: GenerationConfig, extra: Mapping[str, Any]
) -> dict[str, Any]:
    """The arguments that choose how to sample. What is unset comes from the model's `defaults`."""
    asked = {
        name: getattr(params, name)
        for name in ("temperature", "top_p", "top_k", "min_p")
        if getattr(params, name) is not None
    }
    rows = params.n or 1
    is_batch = rows > 1 and (extra.get("num_beams") or 1) == 1
    samples = extra.get("do_sample", bool(asked or is_batch or defaults.do_sample))
    if asked.get("temperature", 1) < _LOWEST_TEMPERATURE:
        samples = False
    arguments = {
        **extra,
        "do_sample": samples,
        "num_return_sequences": rows,
        # Our own processor applies the penalty, after the raw probabilities have been read.
        "repetition_penalty": 1.0,
    }
    if samples:
        top_k = asked.get("top_k", defaults.top_k or 0)  # Left unset, transformers would use 50.
        return arguments | asked | {"top_k": max(top_k, 0)}
    if is_batch:  # transformers decodes greedily for one sequence only.
        return arguments | {"do_sample": True, "top_k": 1}
    return arguments


def processors(
    params: SamplingParams,
    defaults: GenerationConfig,
    prompt_length: int,
    stop_ids: frozenset[int],
    logits_size: int,
) -> Iterator[LogitsProcessor]:
    """The processors for a request's penalties, bias and least length."""
    penalty = params.repetition_penalty or defaults.repetition_penalty or 1.0
    if penalty != 1.0:
        yield RepetitionPenaltyLogitsProcessor(float(penalty))
    if params.frequency_penalty or params.presence_penalty:
        yield _openai_penalties(params, prompt_length)
    if params.logit_bias:
        amounts = {
            _token_id(key, logits_size): max(-_LARGEST_BIAS, min(_LARGEST_BIAS, amount))
            for key, amount in params.logit_bias.items()
        }
        yield _bias(amounts)
    if params.min_tokens and stop_ids:
        yield _until_length(ban(stop_ids), prompt_length + params.min_tokens)


def ban(token_ids: Collection[int]) -> LogitsProcessor:
    """A processor under which these tokens are never sampled."""
    return _bias(dict.fromkeys(token_ids, -torch.inf))


def _token_id(key: str, size: int) -> int:
    if not key.isdecimal() or int(key) >= size:
        raise RequestError(
            f"logit_bias has the key {key!r}. Keys are token ids from 0 to {size - 1}.",
            path="logit_bias",
        )
    return int(key)


def _bias(amounts: Mapping[int, float]) -> LogitsProcessor:
    offsets: torch.Tensor | None = None

    def apply(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        nonlocal offsets
        if offsets is None:  # Only now are the device and the dtype known.
            offsets = scores.new_zeros(scores.shape[1])
            offsets[list(amounts)] = scores.new_tensor(list(amounts.values()))
        return scores + offsets

    return apply


def _until_length(processor: LogitsProcessor, length: int) -> LogitsProcessor:
    def apply(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if ids.shape[1] >= length:
            return scores
        return processor(ids, scores)

    return apply


def _openai_penalties(params: SamplingParams, prompt_length: int) -> LogitsProcessor:
    frequency = params.frequency_penalty or 0.0
    presence = params.presence_penalty or 0.0

    def apply(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        generated = ids[:, prompt_length:]
        ones = torch.ones_like(generated, dtype=scores.dtype)
        counts = torch.zeros_like(scores).scatter_add_(1, generated, ones)
        return scores - frequency * counts - presence * (counts > 0)

    return apply


def named_processors(entries: list[str | Json] | None, pattern: str | None) -> list[RowProcessor]:
    """A request's `logits_processors`. None is imported until all match the operator's pattern."""
    specs = [{"qualname": entry} if isinstance(entry, str) else entry for entry in entries or ()]
    for spec in specs:
        name = spec.get("qualname")
        if pattern is None:
            raise _refusal(name, "no pattern was given")
        if not re.match(pattern, str(name)):
            raise _refusal(name, "it does not match the allowed pattern")
    return [_import_processor(spec) for spec in specs]


def _refusal(name: object, reason: str) -> RequestError:
    return RequestError(
        f"logits_processors: {name!r} is refused: {reason}. "
        "The operator can allow it with --logits-processor-pattern.",
        path="logits_processors",
    )


def _import_processor(spec: Json) -> RowProcessor:
    module, _, name = spec["qualname"].rpartition(".")
    try:
        found = pkgutil.resolve_name(f"{module}:{name}")
        if "args" in spec or "kwargs" in spec or inspect.isclass(found):
            found = found(*spec.get("args") or (), **spec.get("kwargs") or {})
        inspect.signature(found)  # Refuses what can't be called.
    except Exception as error:
        raise RequestError(
            f"logits_processors: cannot load {spec['qualname']}: {error}", path="logits_processors"
        ) from error
    processor: RowProcessor = found
    return processor


def for_each_row(function: RowProcessor, prompt_length: int) -> LogitsProcessor:
    """A processor of vLLM's kind as one of transformers'."""
    wants_prompt = len(inspect.signature(function).parameters) == 3

    def apply(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        rows = []
        for row_ids, logits in zip(ids.tolist(), scores, strict=True):
            history = [row_ids[prompt_length:]]
            if wants_prompt:
                history.insert(0, row_ids[:prompt_length])
            try:
                rows.append(function(*history, logits.clone()).reshape(logits.shape))
            except Exception as error:
                message = f"A logits processor failed: {error!r}"
                raise RequestError(message, path="logits_processors") from error
        return torch.stack(rows)

    return apply
