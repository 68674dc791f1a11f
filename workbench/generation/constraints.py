"""Masking logits with xgrammar, from the moment that reasoning ends."""

import re
from functools import lru_cache
from typing import Any

import torch

from workbench.core.errors import RequestError
from workbench.generation.grammars import Grammar
from workbench.parsing.formats.spec import Format
from workbench.parsing.stream_parser import StreamParser
from workbench.tokens.vocabulary import IncrementalDecoder, Vocabulary


@lru_cache(maxsize=2)
def _compiler(vocabulary: Vocabulary, size: int, stop_ids: frozenset[int]) -> Any:
    import xgrammar

    pieces = [
        b"" if token_id in stop_ids else vocabulary.token_bytes(token_id)
        for token_id in range(size)
    ]
    tokens = xgrammar.TokenizerInfo(
        pieces, xgrammar.VocabType.RAW, vocab_size=size, stop_token_ids=sorted(stop_ids)
    )
    return xgrammar.GrammarCompiler(tokens, cache_limit_bytes=256 * 2**20)


class _Row:
    def __init__(self, matcher: Any, vocabulary: Vocabulary, parser: StreamParser | None) -> None:
        self.matcher, self.parser, self.decoder = matcher, parser, IncrementalDecoder(vocabulary)


class Constraint:
    """A logits processor. `overruled` has, for each step and sequence, whether it forbade the likeliest token."""

    def __init__(
        self,
        grammar: Grammar,
        vocabulary: Vocabulary,
        size: int,
        stop_ids: frozenset[int],
        spec: Format,
        thinking: bool | None,
        may_think: bool,
    ) -> None:
        try:
            import xgrammar
        except ImportError as error:
            fix = "Install the 'constraints' extra, or run `pip install xgrammar`."
            raise RequestError(
                f"{grammar.field} needs xgrammar. {fix}", path=grammar.field
            ) from error
        try:
            tag = {"type": "structural_tag", "format": grammar.format}
            self._compiled = _compiler(vocabulary, size, stop_ids).compile_structural_tag(tag)
        except Exception as error:
            reason = re.sub(r"\[[\d:]+\] \S+:\d+: ", "", str(error)).strip()[:300]
            raise RequestError(
                f"{grammar.field} cannot be compiled: {reason}", path=grammar.field
            ) from error
        self._xgrammar, self._grammar, self._vocabulary = xgrammar, grammar, vocabulary
        self._spec, self._thinking = spec, thinking
        opening = spec.spellings[spec.thinking.open] if spec.thinking else ""
        # Where the prompt leaves it to the model, the first token may open reasoning.
        self._opener = vocabulary.added_ids.get(opening) if may_think and thinking is None else None
        self._mask = xgrammar.allocate_token_bitmask(1, size)
        self._rows: list[_Row] = []
        self.overruled: list[list[bool]] = []

    def __call__(self, ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        is_first = not self._rows
        if is_first:
            self._rows = [self._start() for _ in scores]
        else:
            for row, token_id in zip(self._rows, ids[:, -1].tolist(), strict=True):
                self._accept(row, token_id)
        allowed = torch.stack([self._allowed(row, scores.shape[1]) for row in self._rows]).to(
            scores.device
        )
        if is_first and self._opener is not None:
            allowed[:, self._opener] = True
        self.overruled.append(
            (~allowed.gather(1, scores.argmax(1, keepdim=True))).flatten().tolist()
        )
        masked = scores.masked_fill(~allowed, -torch.inf)
        if not masked.isfinite().any(1).all():
            message = f"{self._grammar.field} leaves no token that the other settings allow. Lower min_tokens."
            raise RequestError(message, path=self._grammar.field)
        return masked

    def _start(self) -> _Row:
        parser = StreamParser(self._spec, thinking=self._thinking, tokenizer=self._vocabulary)
        row = _Row(self._xgrammar.GrammarMatcher(self._compiled), self._vocabulary, parser)
        row.parser = parser if self._is_free(row) or self._opener is not None else None
        return row

    def _is_free(self, row: _Row) -> bool:
        meaning = row.parser and row.parser.meaning
        return meaning == "reasoning" or (meaning == "header" and not self._grammar.is_call)

    def _accept(self, row: _Row, token_id: int) -> None:
        if row.parser is not None:
            was_free = self._is_free(row)
            row.parser.feed(row.decoder.push(token_id), [token_id])
            if self._is_free(row):
                return
            is_content, row.parser = row.parser.meaning == "content", None
            if was_free and is_content:
                return  # That token closed reasoning, and is no part of the constrained text.
        if not row.matcher.is_terminated():
            row.matcher.accept_token(token_id)

    def _allowed(self, row: _Row, size: int) -> torch.Tensor:
        if self._is_free(row) or row.matcher.is_terminated():
            return torch.ones(size, dtype=torch.bool)
        row.matcher.fill_next_token_bitmask(self._mask)
        bits: torch.Tensor = (self._mask[0, :, None] >> torch.arange(32, dtype=torch.int32)) & 1
        return bits.flatten()[:size].bool()
