"""An answer as a row of blocks, which is how the Messages and Responses protocols both see it."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Literal

from pydantic_core import from_json

from workbench.core.values import Json
from workbench.generation.generate import TracedChoice
from workbench.protocol.response import ChatCompletion, Delta, TokenLogprob, Usage
from workbench.server.errors import HttpError
from workbench.tracing.trace import Trace

BlockKind = Literal["reasoning", "text", "call"]


@dataclass
class AnswerBlock:
    """A stretch of reasoning or of text, or one call, whose `pieces` are its arguments."""

    kind: BlockKind
    index: int
    call_id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    logprobs: list[TokenLogprob] = field(default_factory=list)
    is_cut: bool = False
    """Whether the answer was stopped inside it."""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass(frozen=True)
class Ending:
    """How an answer ended."""

    choice: TracedChoice
    usage: Usage

    @property
    def is_cut(self) -> bool:
        return self.choice.generation.finish_reason != "stop"

    @property
    def cached_tokens(self) -> int:
        return self.choice.generation.cached_tokens


class BlockWriter(ABC):
    """Turns one answer's deltas into a protocol's events. `head` has the answer's id and model."""

    def __init__(self, head: ChatCompletion) -> None:
        self._head = head
        self._blocks: list[AnswerBlock] = []
        self._unsent_logprobs: list[TokenLogprob] = []

    @abstractmethod
    def begin(self) -> Iterator[Json]:
        """The events ahead of the first token's."""

    def add(self, deltas: Iterable[Delta], logprobs: Iterable[TokenLogprob] = ()) -> Iterator[Json]:
        """The events for what one token has released."""
        self._unsent_logprobs += logprobs
        for delta in deltas:
            if delta.reasoning:
                yield from self._write("reasoning", delta.reasoning)
            if delta.content:
                yield from self._write("text", delta.content)
            for call in delta.tool_calls:
                if call.id or call.function.name:
                    yield from self._start("call", call.id or "", call.function.name or "")
                if call.function.arguments:
                    yield from self._write("call", call.function.arguments)

    def end(self, trace: Trace) -> Iterator[Json]:
        """The last events."""
        ending = _ending_of(trace)
        if not self._blocks:  # Clients take the first block for granted.
            yield from self._start("text")
        self._blocks[-1].is_cut = ending.is_cut
        yield from self._closed(self._blocks[-1])
        yield from self._finished(ending)

    @abstractmethod
    def fail(self, error: HttpError) -> Iterator[Json]:
        """The events that end a stream with an error."""

    def whole(self, trace: Trace) -> Json:
        """The answer unstreamed. It is made of the same deltas, so the two can't differ."""
        ending = _ending_of(trace)
        logprobs = trace.response.choices[0].logprobs if trace.response else None
        tokens = (logprobs and logprobs.content) or []
        for step, token in zip_longest(ending.choice.parse.steps, tokens):
            list(self.add(step.deltas if step else (), [token] if token else ()))
        list(self.end(trace))
        return self._body(ending)

    def _start(self, kind: BlockKind, call_id: str = "", name: str = "") -> Iterator[Json]:
        if self._blocks:
            yield from self._closed(self._blocks[-1])
        self._blocks.append(AnswerBlock(kind, len(self._blocks), call_id, name))
        yield from self._opened(self._blocks[-1])

    def _write(self, kind: BlockKind, piece: str) -> Iterator[Json]:
        if not self._blocks or self._blocks[-1].kind != kind:
            yield from self._start(kind)
        block = self._blocks[-1]
        logprobs = self._unsent_logprobs
        self._unsent_logprobs = []
        block.pieces.append(piece)
        block.logprobs += logprobs
        yield from self._extended(block, piece, logprobs)

    @abstractmethod
    def _opened(self, block: AnswerBlock) -> Iterator[Json]: ...

    @abstractmethod
    def _extended(
        self, block: AnswerBlock, piece: str, logprobs: list[TokenLogprob]
    ) -> Iterator[Json]: ...

    @abstractmethod
    def _closed(self, block: AnswerBlock) -> Iterator[Json]: ...

    @abstractmethod
    def _finished(self, ending: Ending) -> Iterator[Json]: ...

    @abstractmethod
    def _body(self, ending: Ending) -> Json: ...


def arguments_object(arguments: str) -> Json:
    """A call's arguments, for a protocol in which they are an object. No other text is lost.

    >>> arguments_object('{"port": "Brest"}'), arguments_object('{"port": Brest')
    ({'port': 'Brest'}, {'INVALID_JSON': '{"port": Brest'})
    """
    if not arguments.strip():
        return {}
    with suppress(ValueError):
        value = from_json(arguments.encode())  # Anthropic's client has this parser too.
        json.dumps(value, allow_nan=False)
        if isinstance(value, dict):
            return value
    return {"INVALID_JSON": arguments}


def _ending_of(trace: Trace) -> Ending:
    if trace.response is None or trace.response.usage is None:
        raise ValueError("Only a request that was answered can be written.")
    return Ending(trace.choices[0], trace.response.usage)
