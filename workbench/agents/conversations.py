"""Which request continues which. No log says so: it is read from the messages that they share.

First each request gets a parent, the earlier request that it is most like. Then, of the children
of one parent, only one stays in its conversation. The others are branches, and begin their own.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

from workbench.agents.logged import AgentRequest
from workbench.agents.turns import KnownTurn, TurnKey, turn_keys
from workbench.core.text import differing_parts
from workbench.protocol.changes import are_alike

_RECENT_REQUESTS = 32
_MOST_CANDIDATES = 64
_CANDIDATES_PER_TURN = 16
_SUMMARY_OPENING_CHARS = 300
_QUOTED_ANSWER_CHARS = 80
_SUMMARY = re.compile(
    r"^\W*summary\b|summary of.{0,40}(conversation|so far|earlier|previous)|conversation summary"
    r"|continued from a previous|(context|conversation|history) (was |has been )?compacted",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class Link:
    """A request's place. A branch has a `parent` in another conversation."""

    conversation: int
    parent: int | None
    is_retry: bool
    is_branch: bool


class _Likeness(NamedTuple):
    """How well a request fits as another's parent. Earlier fields count for more."""

    shared_turns: int
    has_same_system: bool
    has_same_model: bool
    shared_messages: int
    is_open: bool
    is_all_kept: bool
    opening_chars: int
    position: int


class _Outline:
    """What is compared of a request. System messages are apart: many agents share them."""

    def __init__(self, request: AgentRequest) -> None:
        self.model = request.chat.model
        self.system = "\n".join(turn.text for turn in request.turns if turn.is_system)
        self.turns = [turn for turn in request.turns if not turn.is_system]
        self.keys = turn_keys(self.turns)
        self.key_set = frozenset(self.keys)
        self.messages = frozenset(request.turns)
        self.answer = request.answer.turn
        self.parent: int | None = None
        self.is_retry = False
        self.children: list[int] = []
        # Whether it has an answer that no later request has taken up yet.
        self.is_open = not request.answer.is_failed

    @cached_property
    def answer_key(self) -> TurnKey | None:
        """The key that its answer has in the request that follows."""
        if self.answer is None:
            return None
        return turn_keys([*self.turns, self.answer])[-1]

    @cached_property
    def assistant_keys(self) -> frozenset[TurnKey]:
        pairs = zip(self.turns, self.keys, strict=True)
        return frozenset(key for turn, key in pairs if turn.role == "assistant")

    @property
    def opening(self) -> str:
        return self.turns[0].text if self.turns else ""


def is_newest_first(requests: Sequence[AgentRequest]) -> bool:
    """Whether a log without times runs backwards: its histories shrink, and none grows."""
    if all(request.entry.started_at is not None for request in requests):
        return False
    histories = ([turn.gist for turn in each.turns if not turn.is_system] for each in requests)
    shrinking = 0
    for first, second in pairwise(histories):
        if not first or not second or first == second:
            continue
        if second[: len(first)] == first:
            return False
        shrinking += first[: len(second)] == second
    return shrinking > 1  # One may be a user who took a turn back.


def link_requests(requests: Sequence[AgentRequest]) -> list[Link]:
    """The place of each request. Conversations are numbered in the order in which they begin."""
    outlines = list(map(_Outline, requests))
    by_gist: dict[int, list[int]] = defaultdict(list)
    for position, outline in enumerate(outlines):
        candidates = _candidates(outline, position, by_gist)
        fits = [_likeness(outline, outlines[other], other) for other in candidates]
        best = max(filter(None, fits), default=None)
        if best is not None:
            parent = outlines[best.position]
            outline.parent = best.position
            outline.is_retry = _is_repeat(outline, parent)
            parent.children.append(position)
            if not outline.assistant_keys <= parent.assistant_keys:
                parent.is_open = False
        for turn in filter(None, (*outline.turns[:1], *outline.turns[-1:], outline.answer)):
            by_gist[turn.gist].append(position)
    _has_alike_system.cache_clear()
    return _links(outlines)


def _candidates(outline: _Outline, position: int, by_gist: dict[int, list[int]]) -> set[int]:
    """The latest requests, and those that began, ended or were answered with one of its turns."""
    candidates = set(range(max(position - _RECENT_REQUESTS, 0), position))
    for turn in (*outline.turns[:1], *reversed(outline.turns)):
        candidates.update(by_gist.get(turn.gist, ())[-_CANDIDATES_PER_TURN:])
        if len(candidates) >= _RECENT_REQUESTS + _MOST_CANDIDATES:
            break
    return candidates


def _likeness(outline: _Outline, earlier: _Outline, position: int) -> _Likeness | None:
    """None if the request can't be the earlier one's next."""
    is_compaction = _is_compaction(outline, earlier)
    if not (is_compaction or _is_repeat(outline, earlier) or _goes_on(outline, earlier)):
        return None
    has_answer = earlier.answer_key in outline.key_set
    _, opening, _ = differing_parts(outline.opening, earlier.opening)
    return _Likeness(
        shared_turns=len(outline.key_set & earlier.key_set) + has_answer,
        has_same_system=_has_alike_system(outline.system, earlier.system),
        has_same_model=outline.model == earlier.model,
        shared_messages=len(outline.messages & earlier.messages),
        is_open=earlier.is_open,
        is_all_kept=_is_answered_next(outline, earlier) and not _has_summary(outline, earlier),
        opening_chars=-len(opening),
        position=position,
    )


def _is_answered_next(outline: _Outline, earlier: _Outline) -> bool:
    """Whether it has all the earlier request's turns, and then an answer."""
    following = outline.turns[len(earlier.turns) :][:1]
    return earlier.key_set < outline.key_set and following[0].role == "assistant"


@lru_cache(maxsize=256)
def _has_alike_system(system: str, earlier: str) -> bool:
    return are_alike(system, earlier)


def _is_repeat(outline: _Outline, earlier: _Outline) -> bool:
    """Whether the same was asked again, as it is after an error."""
    if outline.keys != earlier.keys or outline.model != earlier.model:
        return False
    return _has_alike_system(outline.system, earlier.system)


def _goes_on(outline: _Outline, earlier: _Outline) -> bool:
    """Whether it has the earlier request's history, or enough of it, and something more."""
    if not earlier.keys:
        return False
    if earlier.key_set < outline.key_set:
        return True
    # Requests that share examples or a context, and differ in their question, have no new answer.
    if outline.assistant_keys <= earlier.assistant_keys:
        return False
    shared = len(outline.key_set & earlier.key_set)
    is_established = earlier.parent is not None
    if is_established and outline.keys[0] == earlier.keys[0]:
        return True
    if len(earlier.keys) > 1 and outline.key_set.issuperset(earlier.keys[-2:]):
        return True
    if shared > 1 and 2 * shared >= len(earlier.keys):
        return True
    if shared and earlier.answer_key in outline.key_set:
        return True
    if _is_first_answered(outline, earlier):
        return True
    return _is_alike_throughout(outline.turns, earlier.turns)


def _is_first_answered(outline: _Outline, earlier: _Outline) -> bool:
    """Whether it has the first answer to the earlier request, without a note that ended that."""
    if earlier.assistant_keys or len(outline.assistant_keys) != 1:
        return False
    asked = outline.keys.index(min(outline.assistant_keys))
    return asked > 0 and outline.keys[:asked] == earlier.keys[:asked]


def _is_alike_throughout(turns: list[KnownTurn], earlier: list[KnownTurn]) -> bool:
    """Whether the earlier turns come first, but for a nonce or the like, and then an answer."""
    if len(turns) <= len(earlier) or turns[len(earlier)].role != "assistant":
        return False
    if len(turns) > len(earlier) + 2 and turns[len(earlier) + 2].role == "assistant":
        return False  # It is more than one step ahead.
    return all(map(_is_alike_turn, turns, earlier))


def _is_alike_turn(turn: KnownTurn, earlier: KnownTurn) -> bool:
    """Whether it is the earlier turn, but for a nonce, or a reminder that was appended to that."""
    if turn.gist == earlier.gist:
        return True
    if turn.role != earlier.role or not turn.text or not earlier.text:
        return False
    return earlier.text.startswith(f"{turn.text}\n") or are_alike(earlier.text, turn.text)


def _is_compaction(outline: _Outline, earlier: _Outline) -> bool:
    """Whether it begins anew, with a summary of the earlier request's conversation."""
    if not earlier.assistant_keys or len(outline.turns) >= len(earlier.turns):
        return False
    return _has_summary(outline, earlier) and _has_alike_system(outline.system, earlier.system)


def _has_summary(outline: _Outline, earlier: _Outline) -> bool:
    """Whether one of its first turns is new, and says that it is a summary or quotes the answer."""
    answer = earlier.answer.text.strip() if earlier.answer else ""
    middle = answer[len(answer) // 4 :][:_QUOTED_ANSWER_CHARS]
    for turn in _new_opening_turns(outline, earlier):
        if len(middle) == _QUOTED_ANSWER_CHARS and turn.role == "user" and middle in turn.text:
            return True
        if _SUMMARY.search(turn.text[:_SUMMARY_OPENING_CHARS]):
            return True
    return False


def _new_opening_turns(outline: _Outline, earlier: _Outline) -> Iterator[KnownTurn]:
    for turn, key in zip(outline.turns[:2], outline.keys, strict=False):
        if key not in earlier.key_set and key != earlier.answer_key:
            yield turn


def _links(outlines: list[_Outline]) -> list[Link]:
    lengths = [1] * len(outlines)  # Of the longest chain that begins with each request.
    for position in reversed(range(len(outlines))):
        parent = outlines[position].parent
        if parent is not None:
            lengths[parent] = max(lengths[parent], lengths[position] + 1)

    def claim(child: int) -> tuple[bool, int, int]:
        return not outlines[child].is_retry, lengths[child], -child

    links: list[Link] = []
    conversations = 0
    for position, outline in enumerate(outlines):
        if outline.parent is not None:
            parent_outline = outlines[outline.parent]
            is_heir = position == max(parent_outline.children, key=claim)
            is_spare = outline.is_retry and not outline.children
            if is_heir or (is_spare and outline.system == parent_outline.system):
                conversation = links[outline.parent].conversation
                links.append(Link(conversation, outline.parent, outline.is_retry, is_branch=False))
                continue
        is_branch = outline.parent is not None
        links.append(Link(conversations, outline.parent, is_retry=False, is_branch=is_branch))
        conversations += 1
    return links
