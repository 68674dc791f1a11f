"""The experiment that shows what a model can take on top of a cached recurrent state.

transformers' Mamba-1 layers, for one, use their state for a single token, but silently start
again from zero for more.
"""

import copy

import torch
from transformers import Cache

from workbench.generation.backend import ModelInputs
from workbench.generation.local import cache_layers
from workbench.generation.local.prompt_inputs import PromptInputs
from workbench.generation.local.weights import Continuation, LocalModel
from workbench.measuring.stopwatch import Clock, Stopwatch

_TEXT = "The tide turns at noon, and the boats come in to the harbour."
_LAST_TOKENS = 2
_TOLERANCE = 0.03  # Above the rounding of bfloat16. A lost state is off by most of its size.


def continuation_of(model: LocalModel, empty_cache: Cache) -> Continuation:
    """Compare the first state that a prompt leaves in one piece, and in two."""
    ids, _ = model.assets.vocabulary.encode(_TEXT)
    prompt = PromptInputs(model, ModelInputs(_TEXT, ids), Stopwatch(Clock()))
    whole = copy.deepcopy(empty_cache)
    prompt.compute(whole, 0, len(ids))
    in_pieces = copy.deepcopy(empty_cache)
    prompt.compute(in_pieces, 0, len(ids) - _LAST_TOKENS)
    prompt.compute(in_pieces, len(ids) - _LAST_TOKENS, len(ids))
    expected = cache_layers.first_states(whole)
    found = cache_layers.first_states(in_pieces)
    if not expected:  # The model keeps its states outside the cache.
        return "nothing"
    if len(expected) == len(found) and all(map(_are_close, expected, found)):
        return "any tokens"
    return "one token"


def _are_close(expected: torch.Tensor, found: torch.Tensor) -> bool:
    if expected.shape != found.shape:
        return False
    difference = (expected.float() - found.float()).norm()
    return bool(difference <= _TOLERANCE * expected.float().norm())
