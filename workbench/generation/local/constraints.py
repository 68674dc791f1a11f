"""Masking logits with xgrammar, from the moment that reasoning ends."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

import torch

from workbench.core import limits
from workbench.core.errors import RequestError
from workbench.generation.grammars import OutputConstraint
from workbench.parsing.stream_parser import StreamParser
from workbench.tokens.vocabulary import IncrementalDecoder, Vocabulary

if TYPE_CHECKING:
    from xgrammar import CompiledGrammar, GrammarCompiler

_LOG_PREFIX = re.compile(r"\[[\d:]+\] \S+:\d+: ")  # xgrammar's time, file and line.
_BITS_IN_A_WORD = 32


class GrammarMask:
    """The logits processor that allows only what a constraint does."""

    def __init__(
        self,
        constraint: OutputConstraint,
        vocabulary: Vocabulary,
        logits_size: int,
        stop_ids: frozenset[int],
    ) -> None:
        self.overruled: list[list[bool]] = []
        """For each step and sequence, whether the likeliest token was forbidden."""
        self._constraint = constraint
        self._vocabulary = vocabulary
        self._compiled = _compile(constraint, vocabulary, logits_size, stop_ids)
        self._sequences: list[_ConstrainedSequence] = []
        # Where the prompt leaves it to the model, the first token may open reasoning.
        self._reasoning_opener: int | None = None
        spec = constraint.output_format
        if spec.thinking and constraint.may_think and constraint.thinking is None:
            self._reasoning_opener = vocabulary.added_ids.get(spec.spellings[spec.thinking.open])

    def apply(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        is_first_step = not self._sequences
        if is_first_step:
            self._sequences = [self._new_sequence() for _ in scores]
        else:
            for sequence, token_id in zip(self._sequences, ids[:, -1].tolist(), strict=True):
                sequence.accept(token_id)
        rows = [sequence.allowed(scores.shape[1]) for sequence in self._sequences]
        allowed = torch.stack(rows).to(scores.device)
        if is_first_step and self._reasoning_opener is not None:
            allowed[:, self._reasoning_opener] = True
        allows_likeliest = allowed.gather(1, scores.argmax(1, keepdim=True))
        self.overruled.append((~allows_likeliest).flatten().tolist())
        masked = scores.masked_fill(~allowed, -torch.inf)
        if not masked.isfinite().any(1).all():
            field = self._constraint.field
            message = f"{field} leaves no token that the other settings allow. Lower min_tokens."
            raise RequestError(message, path=field)
        return masked

    def _new_sequence(self) -> "_ConstrainedSequence":
        return _ConstrainedSequence(
            self._compiled,
            self._constraint,
            self._vocabulary,
            may_open_reasoning=self._reasoning_opener is not None,
        )


class _ConstrainedSequence:
    """One sequence's place in the grammar. Until the grammar applies, a parser follows it."""

    def __init__(
        self,
        compiled: "CompiledGrammar",
        constraint: OutputConstraint,
        vocabulary: Vocabulary,
        *,
        may_open_reasoning: bool,
    ) -> None:
        import xgrammar

        self._matcher = xgrammar.GrammarMatcher(compiled)
        self._bitmask = xgrammar.allocate_token_bitmask(1, compiled.tokenizer_info.vocab_size)
        self._is_call = constraint.is_call
        self._detokenizer = IncrementalDecoder(vocabulary)
        self._parser: StreamParser | None = StreamParser(
            constraint.output_format, thinking=constraint.thinking, tokenizer=vocabulary
        )
        if not self._is_free and not may_open_reasoning:
            self._parser = None

    @property
    def _is_free(self) -> bool:
        """Whether the model is still writing what comes before the constrained text."""
        if self._parser is None:
            return False
        if self._parser.meaning == "header":
            return not self._is_call
        return self._parser.meaning == "reasoning"

    def accept(self, token_id: int) -> None:
        """Move past the token that was sampled."""
        if self._parser is not None:
            was_free = self._is_free
            self._parser.feed(self._detokenizer.push(token_id), [token_id])
            if self._is_free:
                return
            closed_reasoning = was_free and self._parser.meaning == "content"
            self._parser = None
            if closed_reasoning:  # That token is no part of the constrained text.
                return
        if not self._matcher.is_terminated():
            self._matcher.accept_token(token_id)

    def allowed(self, size: int) -> torch.Tensor:
        """For each token, whether it may come next."""
        if self._is_free or self._matcher.is_terminated():
            return torch.ones(size, dtype=torch.bool)
        self._matcher.fill_next_token_bitmask(self._bitmask)
        shifts = torch.arange(_BITS_IN_A_WORD, dtype=torch.int32)
        bits: torch.Tensor = (self._bitmask[0, :, None] >> shifts) & 1
        return bits.flatten()[:size].bool()


def _compile(
    constraint: OutputConstraint, vocabulary: Vocabulary, size: int, stop_ids: frozenset[int]
) -> "CompiledGrammar":
    field = constraint.field
    tag = {"type": "structural_tag", "format": constraint.grammar}
    try:
        return _compiler(vocabulary, size, stop_ids).compile_structural_tag(tag)
    except ImportError as error:
        fix = "Install the 'constraints' extra, or run `pip install xgrammar`."
        raise RequestError(f"{field} needs xgrammar. {fix}", path=field) from error
    except Exception as error:
        reason = _LOG_PREFIX.sub("", str(error)).strip()[:300]
        raise RequestError(f"{field} cannot be compiled: {reason}", path=field) from error


@lru_cache(maxsize=2)
def _compiler(vocabulary: Vocabulary, size: int, stop_ids: frozenset[int]) -> "GrammarCompiler":
    import xgrammar

    spellings = [vocabulary.token_bytes(token_id) for token_id in range(size)]
    for token_id in stop_ids:
        if token_id < size:
            spellings[token_id] = b""  # It may end the grammar, but not be text within it.
    tokens = xgrammar.TokenizerInfo(
        spellings, xgrammar.VocabType.RAW, vocab_size=size, stop_token_ids=sorted(stop_ids)
    )
    return xgrammar.GrammarCompiler(tokens, cache_limit_bytes=256 * limits.MB)
