"""One call of `model.generate`, from ids to finished choices."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from workbench.core import limits
from workbench.core.errors import ContextLengthError, ModelError, OutOfMemory, RequestError
from workbench.generation import sampling
from workbench.generation.choice import Choice
from workbench.generation.constraints import Constraint
from workbench.generation.controls import Controls, Piece
from workbench.generation.feeding import Feed, media_inputs
from workbench.generation.model import Model
from workbench.generation.observing import Observer, Stopped, timed, watching_prefill
from workbench.generation.prefix_cache import cache_bytes
from workbench.measuring.stopwatch import REMAINDER, Stopwatch
from workbench.parsing.recorder import RecordingParser
from workbench.protocol.request import SamplingParams

_ALTERNATIVES = 5


def require_room(model: Model, length: int) -> None:
    if model.context_length is not None and length >= model.context_length:
        sizes = f"The prompt has {length:,} tokens, and the context length of {model.name} is {model.context_length:,}"
        raise ContextLengthError(
            f"{sizes}, so there is no room for an answer. Shorten the messages or tools.",
            path="messages",
        )
    if not length:
        raise RequestError(
            "The prompt is empty. Check the messages and the template.", path="messages"
        )


class Decoding:
    def __init__(
        self, model: Model, feed: Feed, params: SamplingParams, controls: Controls, watch: Stopwatch
    ) -> None:
        self.model, self.feed, self.params, self.watch, self._controls = (
            model,
            feed,
            params,
            watch,
            controls,
        )
        defaults = model.weights.generation_config
        self.stop_ids = frozenset(
            [*(() if params.ignore_eos else model.eos_ids), *(params.stop_token_ids or ())]
        )
        wanted = (
            params.max_completion_tokens
            or params.max_tokens
            or defaults.max_new_tokens
            or limits.NEW_TOKENS
        )
        self.max_tokens = min(wanted, (model.context_length or 2**62) - len(feed.ids))
        self._arguments = sampling.generate_arguments(params, defaults, controls.generate_arguments)
        self.is_beam_search = (self._arguments.get("num_beams") or defaults.num_beams or 1) > 1
        self.size = model.weights.get_output_embeddings().weight.shape[0]
        model.vocabulary.check_ids(params.stop_token_ids or ())
        self.processors = list(
            sampling.processors(params, defaults, len(feed.ids), self.stop_ids, self.size)
        )
        for function in sampling.named_processors(
            params.logits_processors, controls.processor_pattern
        ):
            self.processors.append(sampling.per_row(function, len(feed.ids)))
        self.constraint: Constraint | None = None
        top = max(_ALTERNATIVES, params.wanted_logprobs or 0)
        self.observer = Observer(watch, None if self.is_beam_search else top, self._on_tokens)
        self.observer.should_stop = controls.cancel.is_set
        self.choices: list[Choice] = []
        self.beam_scores: list[float] = []
        self.cached_tokens = self.cache_bytes = 0

    def run(self, make_parser: Callable[[], RecordingParser], salt: str | None) -> None:
        """After an error, the choices hold what was generated up to it."""
        if self.is_beam_search and (self.constraint or self._controls.on_piece):
            raise RequestError(
                "Beam search can neither stream nor be constrained. Set num_beams=1."
            )
        vocabulary, stops = self.model.vocabulary, self.params.stop_strings
        self.choices = [
            Choice(vocabulary, self.stop_ids, stops, self.max_tokens, make_parser())
            for _ in range(self.params.n or 1)
        ]
        try:
            if not self._controls.cancel.is_set():
                with self._seeded(), watching_prefill(self.model.weights, self.watch):
                    self._generate(salt)
        except (RuntimeError, MemoryError) as error:
            if not isinstance(
                error, torch.OutOfMemoryError | MemoryError
            ) and "allocate memory" not in str(error):
                raise ModelError(f"Generation failed in the model: {str(error)[:300]}") from error
            self.model.cache.clear()
            raise OutOfMemory(
                self._memory_advice()
            ) from None  # The traceback would keep the tensors alive.
        except ValueError as error:
            raise RequestError(
                f"transformers refused the generation settings: {str(error)[:300]}"
            ) from error
        finally:
            self.watch.switch(REMAINDER)
            for index, choice in enumerate(self.choices):
                if choice.finish_reason is None:
                    self._tell(Piece(index, None, *choice.abort(), "abort"))

    def _generate(self, salt: str | None) -> None:
        from transformers import LogitsProcessorList, StoppingCriteriaList

        model, ids = self.model, torch.tensor([self.feed.ids], device=self.model.device.handle)
        keys = self.feed.keys()
        cache = self._cache(keys, salt)
        with self.watch.phase("preprocessing" if self.feed.slots else self.watch.current):
            inputs = media_inputs(model, self.feed, self.cached_tokens)
        constraint = (
            [timed(self.constraint.__call__, self.watch, "grammar")] if self.constraint else []
        )
        arguments = {
            "max_new_tokens": self.max_tokens,
            "eos_token_id": sorted(self.stop_ids) or [self.size],  # An id that is never sampled.
            "pad_token_id": min(model.eos_ids, default=0),
            "logits_processor": LogitsProcessorList(
                [self.observer.first, *self.processors, *constraint]
            ),
            "stopping_criteria": StoppingCriteriaList([self.observer.sampled]),
            **({} if cache is None else {"cache": cache}),
            **self._arguments,
        }
        inputs |= {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if self.is_beam_search:
            self._take_beams(
                model.weights.generate(
                    **inputs, **arguments, return_dict_in_generate=True, output_scores=True
                )
            )
            return
        with suppress(Stopped):
            model.weights.generate(**inputs, **arguments, streamer=self.observer)
        self.watch.switch(REMAINDER)
        self.cache_bytes = cache_bytes(cache)
        if cache is not None and self._controls.reuse_cache and len(self.choices) == 1:
            model.cache.keep([*keys, *self.choices[0].ids], salt, cache)

    def _cache(self, keys: list[Any], salt: str | None) -> Any:
        """Ours, so that we can measure and keep it. None leaves it to transformers."""
        from transformers import DynamicCache

        weights, arguments = self.model.weights, self._arguments
        is_dynamic = not (
            arguments.get("cache_implementation") or weights.generation_config.cache_implementation
        )
        if self.is_beam_search or not is_dynamic or arguments.get("use_cache") is False:
            return None
        if not weights._supports_default_dynamic_cache():
            return None
        if self._controls.reuse_cache and len(self.choices) == 1:
            length = self.feed.reusable(self.model.cache.match(keys, salt))
            if length and (cache := self.model.cache.take(keys[:length], salt)) is not None:
                self.cached_tokens = length
                return cache
        return DynamicCache(config=weights.config.get_text_config(decoder=True))

    def _on_tokens(self, tokens: list[int]) -> None:
        for index, (choice, token_id) in enumerate(zip(self.choices, tokens, strict=True)):
            if choice.finish_reason is None:
                text, deltas = choice.push(token_id, self.watch)
                self.watch.switch("streaming")
                wanted = self.params.wanted_logprobs is not None and self._controls.on_piece
                odds = self.observer.probabilities(len(choice.ids) - 1, index) if wanted else None
                self._tell(
                    Piece(
                        index, token_id, text, deltas, choice.finish_reason, odds, choice.states[-1]
                    )
                )
        if self._controls.cancel.is_set() or all(choice.finish_reason for choice in self.choices):
            raise Stopped

    def _tell(self, piece: Piece) -> None:
        if self._controls.on_piece is not None and self._controls.on_piece(piece):
            self._controls.cancel.set()

    def _take_beams(self, output: Any) -> None:
        self.beam_scores = output.sequences_scores.tolist()
        for choice, row in zip(
            self.choices, output.sequences[:, len(self.feed.ids) :].tolist(), strict=True
        ):
            for token_id in row:
                if choice.finish_reason is None:
                    choice.push(token_id, self.watch)

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """Without disturbing the caller's own random numbers."""
        device = self.model.device.handle
        devices = [] if device.type == "cpu" else [device.index or 0]
        kind = "cuda" if device.type == "cpu" else device.type
        with torch.random.fork_rng(devices, enabled=self.params.seed is not None, device_type=kind):
            if self.params.seed is not None:
                torch.manual_seed(self.params.seed)
            yield

    def _memory_advice(self) -> str:
        done = max((len(choice.ids) for choice in self.choices), default=0)
        when = (
            f"after {done} generated tokens"
            if done
            else f"on the prompt of {len(self.feed.ids):,} tokens"
        )
        first = "Lower max_tokens or n" if done else "Shorten the prompt, turn image tiling off"
        return f"{self.model.device.name} ran out of memory {when}. {first}, or load the model in a smaller dtype."
