"""What the two ways of measuring a log have in common: by a tokenizer, and by text alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeVar

from workbench.agents.logged import AgentRequest
from workbench.agents.turns import turn_keys
from workbench.core.finding import Finding
from workbench.protocol.request import ChatRequest
from workbench.templates.engine.source_map import Span


class MeasuredPrompt(Protocol):
    """A request as one text, with the origin of each part of it."""

    request: AgentRequest
    text: str
    spans: Sequence[Span]
    tokens: int | None

    def tokens_between(self, start: int, end: int) -> int | None:
        """The tokens of a range of the text."""


@dataclass(frozen=True, kw_only=True)
class Reuse:
    """How much of a prompt a cache has, and what it would have more if nothing had changed.

    `cached_text` is what the `earlier` request left in the cache. The prompt departs from it at
    `break_offset`, unless that is None.
    """

    tokens: int | None
    chars: int
    earlier: ChatRequest
    cached_text: str
    break_offset: int | None = None
    lost_tokens: int | None = None
    lost_chars: int = 0


Measured = TypeVar("Measured", bound=MeasuredPrompt)


class Meter(Protocol[Measured]):
    """A way to size prompts, and a model of the cache that holds them."""

    model: str | None

    def measure(self, request: AgentRequest) -> Measured:
        """The request's prompt. This raises if there can be none."""

    def render(self, chat: ChatRequest) -> str:
        """The text of any request's prompt."""

    def findings(self, prompt: Measured, new_from: int) -> list[Finding]:
        """The prompt's faults. Its text from `new_from` on is new in its conversation."""

    def reuse(self, prompt: Measured, earlier: Measured) -> Reuse:
        """What the prompt can take from the request that it follows."""

    def shared(self, prompt: Measured, other: Measured) -> Reuse:
        """What it can take from the prompt of another conversation."""


def first_new_turn(request: AgentRequest, earlier: AgentRequest) -> int:
    """The index after the last of a request's messages that the earlier request had too."""
    turns = request.turns
    known = set(turn_keys(earlier.turns))
    kept = [index for index, key in enumerate(turn_keys(turns)) if key in known]
    first_new = kept[-1] + 1 if kept else 0
    # A message that was edited in its place is history too.
    while first_new < len(earlier.turns) <= len(turns):
        if turns[first_new].role != earlier.turns[first_new].role:
            break
        first_new += 1
    return first_new


def end_of_history(prompt: MeasuredPrompt, earlier: AgentRequest, *, has_answer: bool) -> int:
    """The offset in a prompt after the last message that the earlier request had too.

    With `has_answer`, the assistant's message that follows there counts as well.
    """
    turns = prompt.request.turns
    first_new = first_new_turn(prompt.request, earlier)
    if has_answer and first_new < len(turns) and turns[first_new].role == "assistant":
        first_new += 1
    later = (span for span in prompt.spans if (span.message or 0) >= first_new)
    return next((span.start for span in later if span.message is not None), len(prompt.text))
