"""A log measured without a tokenizer, as that of a hosted model must be.

A request is laid out as text: its tools, and then its messages. The server's own counts turn
characters into tokens. The cache is taken to hold prompts, and not what was generated.
"""

import json
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from hashlib import blake2b

from workbench.agents.breakpoints import breakpoint_offsets
from workbench.agents.logged import AgentRequest
from workbench.agents.meter import Reuse, end_of_history
from workbench.agents.turns import KnownTurn
from workbench.core.finding import Finding
from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.protocol.calls import CallPairing
from workbench.protocol.request import ChatRequest
from workbench.templates.engine.source_map import Span

# How many blocks ahead of a breakpoint Anthropic looks for what an earlier request stored.
_LOOKBACK_BLOCKS = 20


class TextPrompt:
    """A request as text. `stored` has the offsets up to which its conversation has cached it."""

    def __init__(self, request: AgentRequest, run_rate: float | None) -> None:
        self.request = request
        self.text, spans = _laid_out(request.chat)
        self.spans: Sequence[Span] = spans
        self.breakpoints = breakpoint_offsets(request, spans)
        self._run_rate = run_rate
        self.tokens = request.answer.prompt_tokens or self.tokens_between(0, len(self.text))
        self.stored = {offset: self.tokens_before(offset) for offset in self.breakpoints}

    def tokens_between(self, start: int, end: int) -> int | None:
        """An estimate, at the whole run's tokens for a character."""
        if self._run_rate is None:
            return None
        return round((end - start) * self._run_rate)

    def tokens_before(self, offset: int) -> int | None:
        """An estimate, as a share of this prompt's own tokens."""
        if self.tokens is None:
            return None
        return round(self.tokens * offset / len(self.text))


class TextMeter:
    """The `Meter` that needs nothing but the log."""

    model: str | None = None

    def __init__(self, requests: Sequence[AgentRequest]) -> None:
        counted = [request for request in requests if request.answer.prompt_tokens]
        tokens = sum(request.answer.prompt_tokens or 0 for request in counted)
        chars = sum(len(self.render(request.chat)) for request in counted)
        self._rate = tokens / chars if chars else None

    def measure(self, request: AgentRequest) -> TextPrompt:
        return TextPrompt(request, self._rate)

    def render(self, chat: ChatRequest) -> str:
        return _laid_out(chat)[0]

    def findings(self, prompt: TextPrompt, new_from: int) -> list[Finding]:
        return list(CallPairing(prompt.request.chat.messages).findings(wants_answer=True))

    def shared(self, prompt: TextPrompt, other: TextPrompt) -> Reuse:
        chars, tokens = _readable(prompt, other, common_prefix(other.text, prompt.text))
        if tokens is not None and prompt.tokens is not None:
            tokens = min(tokens, prompt.tokens)
        return Reuse(tokens=tokens, chars=chars, earlier=other.request.chat, cached_text=other.text)

    def reuse(self, prompt: TextPrompt, earlier: TextPrompt) -> Reuse:
        reuse = self.shared(prompt, earlier)
        offset = common_prefix(earlier.text, prompt.text)
        kept = {stored: tokens for stored, tokens in earlier.stored.items() if stored <= offset}
        prompt.stored |= kept
        if offset == len(earlier.text):
            return reuse
        end = min(len(earlier.text), end_of_history(prompt, earlier.request, has_answer=False))
        if prompt.breakpoints:
            end = min(end, max(earlier.stored, default=0))
        lost_tokens = None
        if reuse.tokens is not None:
            lost_tokens = max((earlier.tokens_before(end) or 0) - reuse.tokens, 0)
        lost_chars = max(end - reuse.chars, 0)
        return replace(reuse, break_offset=offset, lost_tokens=lost_tokens, lost_chars=lost_chars)


def _readable(prompt: TextPrompt, earlier: TextPrompt, shared: int) -> tuple[int, int | None]:
    """The characters and tokens of a shared prefix that the cache can give."""
    if not prompt.breakpoints:
        return shared, earlier.tokens_before(shared)
    block_ends = [span.end for span in prompt.spans if span.path]
    for offset in sorted(earlier.stored, reverse=True):
        later = [marked for marked in prompt.breakpoints if marked >= offset]
        if offset > shared or not later:
            continue
        if bisect_left(block_ends, later[0]) - bisect_left(block_ends, offset) <= _LOOKBACK_BLOCKS:
            return offset, earlier.stored[offset]
    return 0, earlier.tokens_before(0)


def _laid_out(chat: ChatRequest) -> tuple[str, list[Span]]:
    """A request's text, with a span for each block. A message's role has one without a path."""
    texts = []
    spans = []
    end = 0
    for text, path, message, item in _blocks(chat):
        texts.append(f"{text}\n")
        spans.append(Span(end, end + len(text) + 1, 0, 0, path, message, item))
        end += len(text) + 1
    return "".join(texts), spans


def _blocks(chat: ChatRequest) -> Iterator[tuple[str, str | None, int | None, str]]:
    for index, tool in enumerate(chat.tools or ()):
        yield _as_json(tool), f"tools[{index}]", None, f"tools[{index}]"
    for index, message in enumerate(chat.messages):
        item = f"messages[{index}]"
        names = (message["role"], message.get("name"), message.get("tool_call_id"))
        yield " ".join(str(name) for name in names if name), None, index, item
        for text, field in _message_blocks(KnownTurn(message)):
            yield text, f"{item}.{field}", index, item


def _message_blocks(turn: KnownTurn) -> Iterator[tuple[str, str]]:
    if turn.reasoning:
        yield turn.reasoning, "reasoning"
    content = turn.message.get("content")
    if isinstance(content, list):
        for position, part in enumerate(content):
            yield _part_text(part), f"content[{position}]"
    elif turn.text:
        yield turn.text, "content"
    for position, call in enumerate(turn.calls):
        arguments = call["arguments"]
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False, default=repr)
        yield f"{call['id']} {call['name']} {arguments}", f"tool_calls[{position}]"


def _part_text(part: object) -> str:
    """A part's text. An image stands as a digest, since its bytes say nothing of its tokens."""
    if not isinstance(part, dict):
        return str(part)
    if isinstance(part.get("text"), str):
        return str(part["text"])
    digest = blake2b(_as_json(part).encode(errors="replace"), digest_size=8).hexdigest()
    return f"[{part.get('type')} {digest}]"


def _as_json(block: Json) -> str:
    plain = {key: value for key, value in block.items() if key != "cache_control"}
    return json.dumps(plain, ensure_ascii=False, default=repr)
