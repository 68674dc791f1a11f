"""A prompt's way into the KV cache: what is reused, what is computed, and what is kept."""

from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from transformers import Cache

from workbench.generation.backend import ModelInputs
from workbench.generation.local import cache_layers
from workbench.generation.local.cache_layers import CacheCheckpoint
from workbench.generation.local.continuation import continuation_of
from workbench.generation.local.media_inputs import can_be_split
from workbench.generation.local.prefix_cache import CachedPrefix
from workbench.generation.local.prompt_inputs import PromptInputs
from workbench.generation.local.weights import Continuation, LocalModel
from workbench.measuring.stopwatch import WAITING, Stopwatch

if TYPE_CHECKING:
    from transformers import PretrainedConfig

# The next turn often rewrites a prompt's last tokens, such as an opened `<think>`.
_REWRITTEN_TOKENS = 16
_TOKENS_WORTH_A_PASS = 16


class Prefill:
    """The inputs of one `model.generate`, less what the prefix cache has of them.

    `cache` is an empty one for the run, or None to leave that to transformers.
    """

    def __init__(
        self,
        model: LocalModel,
        inputs: ModelInputs,
        stopwatch: Stopwatch,
        cache: Cache | None,
        *,
        may_reuse: bool,
        salt: str | None,
    ) -> None:
        self.cached_tokens = 0
        self.used_cache: Cache | None = None
        self._model = model
        self._inputs = inputs
        self._prompt = PromptInputs(model, inputs, stopwatch)
        self._cache = cache
        self._salt = salt
        self._longest = _longest_reusable(model.inner.config.get_text_config(decoder=True))
        self._continuation: Continuation = "nothing"
        if may_reuse and cache is not None and self._is_reusable():
            model.forget_stale_prefixes()  # Now, before our own hooks are on the model.
            self._continuation = _continuation(model, cache, stopwatch)
        self._reuses = self._continuation != "nothing"
        self._keys = _keys(inputs) if self._reuses else []
        self._checkpoints: list[CacheCheckpoint] = []
        self._is_recording = False

    def arguments(self) -> dict[str, Any]:
        """The arguments for the tokens that are left. Some of the others may be computed now."""
        end = len(self._inputs.ids)
        if not self._reuses:
            return self._prompt.arguments(self._cache, 0, end)
        cache = self._take()
        if not cache_layers.has_states(cache):
            cache_layers.record_windows(cache)
            self._is_recording = True
            return self._prompt.arguments(cache, self.cached_tokens, end)
        start = self.cached_tokens
        for stop in self._checkpoint_positions():
            self._prompt.compute(cache, start, stop)
            self._checkpoints.append(cache_layers.checkpoint_of(cache))
            start = stop
        return self._prompt.arguments(cache, start, end)

    def after_forward(self, output: object) -> None:
        """Keep the past of the sliding windows, once the prompt has gone through the model."""
        self.used_cache = getattr(output, "cache", None)
        if self._is_recording and self._cache is not None:
            self._is_recording = False
            self._checkpoints.append(cache_layers.checkpoint_of(self._cache))
            cache_layers.trim_windows(self._cache)

    def keep(self, generated_ids: Sequence[int]) -> None:
        """Hand the cache of a run that ended well to the prefix cache."""
        if not self._reuses or self._cache is None or self._cache is not self.used_cache:
            return
        length = cache_layers.length_of(self._cache)
        if self._longest is not None and length > self._longest:
            return
        keys = [*self._keys, *generated_ids][:length]
        checkpoints = [*self._checkpoints, cache_layers.checkpoint_of(self._cache)]
        self._model.prefix_cache.keep(CachedPrefix(self._salt, keys, self._cache, checkpoints))
        self._model.note_state()

    def _is_reusable(self) -> bool:
        if self._longest is not None and len(self._inputs.ids) > self._longest:
            return False
        if self._inputs.media is not None and not can_be_split(self._inputs.media):
            return False
        # An activated LoRA starts at its last invocation, so later tokens decide earlier keys.
        adapters = getattr(self._model.weights, "peft_config", {}).values()
        return not any(getattr(adapter, "alora_invocation_tokens", None) for adapter in adapters)

    def _take(self) -> Cache:
        """The run's cache, which holds the longest prefix that can be had."""
        # The last token is always computed, for its logits.
        match = self._model.prefix_cache.find(self._keys[:-1], self._salt, self._last_cut)
        if match is not None:
            self.cached_tokens = match.length
            self._cache = cache_layers.restored(match.entry.cache, match.checkpoint, match.length)
            self._checkpoints = [
                checkpoint.up_to(match.length)
                for checkpoint in match.entry.checkpoints
                if checkpoint.earliest <= match.length
            ]
        assert self._cache is not None
        return self._cache

    def _last_cut(self, position: int) -> int:
        """The last position up to this one from which the prompt can go on. 0 always is one."""
        if self._continuation == "one token" and position < len(self._keys) - 1:
            return 0
        item = self._item_around(position)
        return position if item is None else item.start

    def _item_around(self, position: int) -> range | None:
        items = self._inputs.media.token_ranges if self._inputs.media else ()
        return next((item for item in items if item.start < position < item.stop), None)

    def _checkpoint_positions(self) -> Iterator[int]:
        """Where to pause and copy a recurrent state, since it can't be taken back afterwards."""
        end = len(self._keys)
        tail = max(end - _REWRITTEN_TOKENS, end // 2)
        if self._continuation == "one token":
            tail = end - 1
        item = self._item_around(tail)
        if item is not None:
            tail = item.stop if item.stop < end else self._last_cut(item.start)
        # Where this prompt leaves an earlier one, as after a system prompt, the next may too.
        branch = self._last_cut(self._model.prefix_cache.shared_length(self._keys, self._salt))
        if self.cached_tokens + _TOKENS_WORTH_A_PASS <= branch < tail:
            yield branch
        if self.cached_tokens < tail:
            yield tail


def _continuation(model: LocalModel, empty_cache: Cache, stopwatch: Stopwatch) -> Continuation:
    if not cache_layers.has_states(empty_cache):
        return "any tokens"
    if model.continuation is None:
        with stopwatch.phase(WAITING):  # It is paid once.
            model.continuation = continuation_of(model, empty_cache)
    return model.continuation


def _keys(inputs: ModelInputs) -> list[Hashable]:
    """What decides each token's cache entry: its id, and for a media token its item too."""
    keys: list[Hashable] = list(inputs.ids)
    media = inputs.media
    if media is None:
        return keys
    options = repr(media.options)
    for slot, positions in zip(media.slots, media.token_ranges, strict=True):
        for position in positions:
            keys[position] = (inputs.ids[position], slot.loaded.digest, options)
    return keys


def _longest_reusable(config: "PretrainedConfig") -> int | None:
    """The length past which LongRoPE turns every key, the earliest too, by other frequencies."""
    parameters = getattr(config, "rope_parameters", None) or {}
    for rope in (parameters, *parameters.values()):  # They may be given for each type of layer.
        if isinstance(rope, dict) and rope.get("rope_type") == "longrope":
            return int(rope["original_max_position_embeddings"])
    return None
