"""One call of `model.generate`, whose tokens go to a receiver as they are sampled."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from transformers import Cache, DynamicCache, LogitsProcessorList, StoppingCriteriaList

from workbench.core import limits
from workbench.core.errors import ModelError, OutOfMemory, RequestError, WorkbenchError
from workbench.generation.backend import (
    BackendReport,
    GenerationParams,
    ModelInputs,
    Receiver,
    TokenEvent,
)
from workbench.generation.local import sampling
from workbench.generation.local.cache_layers import cache_bytes
from workbench.generation.local.constraints import GrammarMask
from workbench.generation.local.devices import is_out_of_memory
from workbench.generation.local.hooks import (
    StepObserver,
    StepStreamer,
    after_next_forward,
    timed,
    timing_prefill,
)
from workbench.generation.local.prefill import Prefill
from workbench.generation.local.weights import require_known_ids
from workbench.measuring.stopwatch import REMAINDER
from workbench.tokens.vocabulary import IncrementalDecoder

if TYPE_CHECKING:
    from workbench.generation.local.backend import LocalBackend

_ALTERNATIVES = 5
_DYNAMIC_CACHES = (None, "dynamic", "hybrid")  # transformers reads "hybrid" as "dynamic".
_ASSISTANTS = ("prompt_lookup_num_tokens", "assistant_early_exit", "use_mtp")


class Decoder:
    """One run of a local model. Making it checks the settings, and `run` generates.

    `model.generate` is always ended by a stopping criterion, never by an exception: on MPS, and
    on CUDA when compiled, it runs one step ahead and has to undo that step in the cache.
    """

    def __init__(
        self,
        backend: "LocalBackend",
        inputs: ModelInputs,
        params: GenerationParams,
        receiver: Receiver,
    ) -> None:
        request = params.request
        model = backend.model
        defaults = model.weights.generation_config
        self._model = model
        self._vocabulary = model.assets.vocabulary
        self._inputs = inputs
        self._request = request
        self._receiver = receiver
        self._stopwatch = receiver.stopwatch

        rows = request.n or 1
        self._reuses_cache = backend.reuse_cache and rows == 1
        self._generated: list[list[int]] = [[] for _ in range(rows)]
        self._detokenizers = [IncrementalDecoder(self._vocabulary) for _ in range(rows)]
        self._cached_tokens = 0
        self._cache_bytes = 0
        self._beam_scores: list[float] | None = None

        head = model.weights.get_output_embeddings()
        # A quantized weight is packed, so its shape does not tell.
        self._logits_size: int = getattr(head, "out_features", None) or head.weight.shape[0]
        self._stop_ids = frozenset(self._vocabulary.check_ids(request.stop_token_ids or ()))
        if not request.ignore_eos:
            self._stop_ids |= model.eos_ids
        self._max_tokens = self._token_budget()
        self._arguments = sampling.generate_arguments(request, defaults, backend.generate_arguments)
        self._is_beam_search = (self._setting("num_beams") or 1) > 1
        self._is_assisted = any(map(self._setting, _ASSISTANTS))
        if self._is_beam_search and (params.constraint or params.is_streamed):
            raise RequestError(
                "Beam search can neither stream nor be constrained. Set num_beams=1."
            )

        alternatives = max(_ALTERNATIVES, request.wanted_logprobs or 0)
        has_plain_steps = not (self._is_beam_search or self._is_assisted)
        self._observer = StepObserver(self._stopwatch, alternatives if has_plain_steps else None)
        self._sends_when_sampled = False
        self._grammar_mask: GrammarMask | None = None
        self._processors = self._logits_processors(params, backend.processor_pattern)

    def run(self) -> BackendReport:
        """Generate. An error is reported, not raised, since tokens may have come before it."""
        error = None
        if not self._receiver.is_done:
            error = self._attempt()
        return BackendReport(
            device=self._model.device.name,
            dtype=self._model.dtype_name,
            cached_tokens=self._cached_tokens,
            cache_bytes=self._cache_bytes,
            load_ms=self._model.load_ms,
            scores=self._beam_scores,
            findings=self._model.load_findings,
            error=error,
        )

    def _setting(self, name: str) -> Any:
        """A setting of `model.generate`: the request's, or else the model's."""
        default = getattr(self._model.weights.generation_config, name, None)
        return self._arguments.get(name, default)

    def _token_budget(self) -> int:
        wanted: int = (
            self._request.max_completion_tokens
            or self._request.max_tokens
            or self._model.weights.generation_config.max_new_tokens
            or limits.NEW_TOKENS
        )
        context_length = self._model.assets.context_length
        if context_length is None:
            return wanted
        return min(wanted, context_length - len(self._inputs.ids))

    def _logits_processors(
        self, params: GenerationParams, processor_pattern: str | None
    ) -> list[sampling.LogitsProcessor]:
        """The observer first, so that it sees the model's own logits, and the grammar last."""
        prompt_length = len(self._inputs.ids)
        defaults = self._model.weights.generation_config
        processors: list[sampling.LogitsProcessor] = [self._observer.read_logits]
        processors += sampling.processors(
            self._request, defaults, prompt_length, self._stop_ids, self._logits_size
        )
        named = sampling.named_processors(self._request.logits_processors, processor_pattern)
        processors += [sampling.for_each_row(function, prompt_length) for function in named]
        if params.banned_ids:
            processors.append(sampling.ban(params.banned_ids))
        if params.constraint:
            with self._stopwatch.phase("grammar"):
                self._grammar_mask = GrammarMask(
                    params.constraint, self._vocabulary, self._logits_size, self._stop_ids
                )
            processors.append(timed(self._grammar_mask.apply, self._stopwatch, "grammar"))
        return processors

    def _attempt(self) -> WorkbenchError | None:
        """Generate, and return what went wrong in words for the user."""
        failure: WorkbenchError
        try:
            with self._seeded():
                self._generate()
        except WorkbenchError as error:
            return error
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                self._model.prefix_cache.clear()
                return self._out_of_memory()  # With no cause, whose traceback holds the tensors.
            failure = ModelError(f"Generation failed in the model: {str(error)[:300]}")
            failure.__cause__ = error
            return failure
        except ValueError as error:
            reason = str(error)[:300]
            failure = RequestError(f"transformers refused the generation settings: {reason}")
            failure.__cause__ = error
            return failure
        return None

    def _generate(self) -> None:
        require_known_ids(self._model, self._inputs)
        prefill = Prefill(
            self._model,
            self._inputs,
            self._stopwatch,
            self._own_cache(),
            may_reuse=self._reuses_cache and not self._is_assisted,
            salt=self._request.cache_salt,
        )
        with timing_prefill(self._model.inner, self._stopwatch):
            arguments = self._generate_arguments() | prefill.arguments()
            self._cached_tokens = prefill.cached_tokens
            with after_next_forward(self._model.inner, prefill.after_forward):
                self._decode(arguments)
        self._stopwatch.switch(REMAINDER)
        self._cache_bytes = cache_bytes(prefill.used_cache)
        prefill.keep(self._generated[0])

    def _decode(self, arguments: dict[str, Any]) -> None:
        # Only a cache that transformers makes can be a static one, with which it compiles.
        may_run_ahead = "cache" not in arguments and self._model.device.runs_ahead
        if self._is_beam_search:
            self._search_beams(arguments)
        elif may_run_ahead or self._is_assisted:
            self._model.weights.generate(**arguments, streamer=StepStreamer(self._send_step))
        else:
            self._sends_when_sampled = True
            self._model.weights.generate(**arguments)

    def _generate_arguments(self) -> dict[str, Any]:
        arguments: dict[str, Any] = {
            "max_new_tokens": self._max_tokens,
            # transformers warns without an EOS, so it gets an id that is never sampled.
            "eos_token_id": sorted(self._stop_ids) or [self._logits_size],
            "pad_token_id": min(self._model.eos_ids, default=0),
            "logits_processor": LogitsProcessorList(self._processors),
            "stopping_criteria": StoppingCriteriaList([self._after_sampling]),
        }
        return arguments | self._arguments

    def _own_cache(self) -> Cache | None:
        """An empty KV cache that can be kept afterwards. None leaves the cache to transformers."""
        if self._is_beam_search or self._setting("use_cache") is False:
            return None
        if self._setting("cache_implementation") not in _DYNAMIC_CACHES:
            return None
        adapter = getattr(self._model.weights, "active_peft_config", None)
        if adapter is not None and adapter.is_prompt_learning:  # It puts tokens in front.
            return None
        inner = self._model.inner
        if not inner._supports_default_dynamic_cache():
            return None
        return DynamicCache(config=inner.config.get_text_config(decoder=True))

    def _after_sampling(self, ids: torch.Tensor, scores: object, **_: object) -> torch.Tensor:
        """The stopping criterion. A streamer hears a token too late to stop at it."""
        if not self._is_assisted:
            self._observer.note_sampled(ids)
        if self._sends_when_sampled:
            self._send_step(ids[:, -1].tolist())
        return ids.new_full((len(ids),), self._receiver.is_done, dtype=torch.bool)

    def _send_step(self, token_ids: list[int]) -> None:
        if not self._receiver.is_done:  # Otherwise this is the step that ran ahead.
            self._stopwatch.switch("detokenization")
            for row, token_id in zip(range(len(self._generated)), token_ids, strict=True):
                self._send(row, token_id)
        self._stopwatch.switch(REMAINDER if self._receiver.is_done else "forward")

    def _search_beams(self, arguments: dict[str, Any]) -> None:
        """The best beams are known only at the end, so their tokens are sent then."""
        output = self._model.weights.generate(
            **arguments, return_dict_in_generate=True, output_scores=True
        )
        self._stopwatch.switch("detokenization")
        self._beam_scores = output.sequences_scores.tolist()
        for row, token_ids in enumerate(output.sequences[:, len(self._inputs.ids) :].tolist()):
            for token_id in token_ids:
                self._send(row, token_id)

    def _send(self, row: int, token_id: int) -> None:
        if not self._receiver.wants(row):
            return  # It is padding, or comes after a stop string.
        generated = self._generated[row]
        step = len(generated)
        generated.append(token_id)
        finish_reason = None
        if token_id in self._stop_ids:
            text = ""
            finish_reason = "stop"
        else:
            text = self._detokenizers[row].push(token_id)
            if len(generated) >= self._max_tokens:
                finish_reason = "length"
        self._stopwatch.switch("statistics")
        event = TokenEvent(
            choice=row,
            text=text,
            time_ms=self._observer.time_ms(step),
            token_id=token_id,
            logprobs=self._observer.logprobs(step, row, self._vocabulary),
            finish_reason=finish_reason,
            overruled=self._grammar_mask is not None and self._grammar_mask.overruled[step][row],
        )
        self._stopwatch.switch("detokenization")
        self._receiver.send(event)

    @contextmanager
    def _seeded(self) -> Iterator[None]:
        """Apply the request's seed without disturbing the caller's own random numbers."""
        if self._request.seed is None:
            yield
            return
        device = self._model.device.handle
        if device.type == "cpu":
            forked = torch.random.fork_rng([])
        else:
            forked = torch.random.fork_rng([device.index or 0], device_type=device.type)
        with forked:
            torch.manual_seed(self._request.seed)
            yield

    def _out_of_memory(self) -> OutOfMemory:
        generated = max(map(len, self._generated))
        if generated:
            when = f"after {generated} generated tokens"
            advice = "Lower max_tokens or n"
        else:
            when = f"on the prompt of {len(self._inputs.ids):,} tokens"
            advice = "Shorten the prompt, turn image tiling off"
        return OutOfMemory(
            f"{self._model.device.name} ran out of memory {when}. "
            f"{advice}, or load the model in a smaller dtype."
        )
