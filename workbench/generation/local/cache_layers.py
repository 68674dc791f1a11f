"""The layers of transformers' caches: copying them, taking them back, and their size.

A layer of full attention can go back to any position. A sliding window can go back as far as it
has kept its past. Any other layer, such as a recurrent state, is good only where it stands.
"""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import torch
from transformers import Cache
from transformers.cache_utils import (
    CacheLayerMixin,
    DummyLayer,
    DynamicLayer,
    DynamicSlidingWindowLayer,
)


@dataclass(frozen=True)
class CacheCheckpoint:
    """Copies, by index, of the layers that forget. They serve from `earliest` to `latest`."""

    layers: Mapping[int, CacheLayerMixin]
    earliest: int
    latest: int

    def up_to(self, position: int) -> "CacheCheckpoint":
        """The checkpoint for a sequence that is the same only up to this position."""
        return replace(self, latest=min(self.latest, position))


def length_of(cache: Cache) -> int:
    """The number of tokens in a cache. A recurrent layer counts them in a tensor."""
    return int(cache.get_seq_length())


def has_states(cache: Cache) -> bool:
    """Whether any layer is good only where it stands."""
    return any(map(_is_state, cache.layers))


def first_states(cache: Cache) -> list[torch.Tensor]:
    """The tensors of the first such layer that holds any."""
    for layer in filter(_is_state, cache.layers):
        tensors = list(_tensors_in(vars(layer)))
        if tensors:
            return tensors
    return []


def checkpoint_of(cache: Cache) -> CacheCheckpoint:
    """What is needed, beside the full-attention layers, to come back to where a cache is now."""
    length = length_of(cache)
    layers = {}
    earliest = 0
    for index, layer in enumerate(cache.layers):
        if not _remembers_all(layer):
            layers[index] = _copy(layer)
            earliest = max(earliest, _earliest(layer, length))
    return CacheCheckpoint(layers, earliest, length)


def restored(cache: Cache, checkpoint: CacheCheckpoint, position: int) -> Cache:
    """A private cache of the first tokens of `cache`, up to a position that the checkpoint has."""
    private = copy.copy(cache)
    private.layers = []
    for index, final_layer in enumerate(cache.layers):
        layer = _copy(checkpoint.layers.get(index, final_layer))
        if _is_window(layer):
            _crop_window(layer, position)
        elif type(layer) is DynamicLayer:
            layer.crop(position - layer.get_seq_length())
        private.layers.append(layer)
    return private


def record_windows(cache: Cache) -> None:
    """Have sliding windows keep their past, until `trim_windows`.

    During a prefill this costs nothing: a window is then a view of all the keys anyway.
    """
    for layer in filter(_is_window, cache.layers):
        layer.activate_past_recording()


def trim_windows(cache: Cache) -> None:
    """Bring sliding windows back to their size, at which decoding runs."""
    for layer in filter(_is_window, cache.layers):
        _crop_window(layer, layer.get_seq_length())


def cache_bytes(cache: Cache | None) -> int:
    """The size of a cache's keys, values and recurrent states."""
    layers = getattr(cache, "layers", ())
    return sum(tensor.nbytes for layer in layers for tensor in _tensors_in(vars(layer)))


def _tensors_in(values: Mapping[object, object]) -> Iterator[torch.Tensor]:
    for value in values.values():
        if isinstance(value, torch.Tensor) and value.ndim:  # A single number is a counter.
            yield value
        elif isinstance(value, Mapping):
            yield from _tensors_in(value)


def _remembers_all(layer: CacheLayerMixin) -> bool:
    return type(layer) in (DynamicLayer, DummyLayer)  # Their subclasses hold more than keys.


def _is_window(layer: CacheLayerMixin) -> bool:
    return type(layer) is DynamicSlidingWindowLayer


def _is_state(layer: CacheLayerMixin) -> bool:
    return not _remembers_all(layer) and not _is_window(layer)


def _copy(layer: CacheLayerMixin) -> CacheLayerMixin:
    """States change in place, so they are copied. Keys and values are replaced as they grow."""
    shared = (getattr(layer, name, None) for name in ("keys", "values"))
    return copy.deepcopy(layer, {id(tensor): tensor for tensor in shared})


def _earliest(layer: CacheLayerMixin, length: int) -> int:
    """The first position to which a layer that forgets can be taken back."""
    if not _is_window(layer):
        return length
    if not layer.is_initialized or layer.keys.shape[-2] == length:
        return 0
    spare_tokens: int = layer.keys.shape[-2] - (layer.sliding_window - 1)
    return length - spare_tokens


def _crop_window(layer: CacheLayerMixin, position: int) -> None:
    if layer.is_initialized:  # One that shares another layer's keys never is.
        layer.record_past = True  # transformers crops a full window only while it records.
        layer.crop(position - layer.get_seq_length())
    layer.record_past = False
