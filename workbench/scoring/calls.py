"""The probability that a model starts a tool call in a turn.

The template shows how a call starts. The turn is rendered with a call and without one, and the
call's opening is what the first has from where they part: up to a marker, or else the tool's name.
"""

import math
from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from workbench.core.errors import WorkbenchError
from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.generation.backend import ModelInputs
from workbench.protocol.read import as_request
from workbench.scoring.sequence import ScoredSequence, SequenceMaker
from workbench.templates.chat import REASONING_FIELDS
from workbench.templates.prober import SHORT_ID

if TYPE_CHECKING:
    from workbench.generation.local.teacher_forcing import Predictions

MOST_FURTHER_PASSES = 8
_ANY_WORDS = "Yes."


class CallOpening(NamedTuple):
    """A turn's sequence up to the end of a call's opening, which begins at `start`."""

    inputs: ModelInputs
    start: int

    @property
    def ids(self) -> list[int]:
        return self.inputs.ids[self.start :]


def call_openings(sequence: ScoredSequence, maker: SequenceMaker) -> dict[int, CallOpening]:
    """The opening for each answer's message, if there are tools and the template writes calls."""
    request = sequence.request
    tools = [] if request is None else list(as_request(request).tool_schemas)
    if request is None or not tools:
        return {}
    render = partial(maker.of_request, is_served=sequence.is_served)
    added = maker.setup.assets.vocabulary.added
    openings = {}
    for answer in sequence.answers:
        if answer.message is None:
            continue
        opening = _opening(request, answer.message, tools[0], render, added)
        is_whole = answer.positions.stop <= len(sequence.inputs.ids)
        if opening is not None and (is_whole or opening.start <= len(sequence.inputs.ids)):
            openings[answer.message] = opening
    return openings


def call_probabilities(
    openings: dict[int, CallOpening],
    ids: list[int],
    predictions: "Predictions",
    predict: Callable[[ModelInputs], "Predictions"],
) -> dict[int, float]:
    """The probability of each opening. Of those that need a pass of their own, the last get one."""
    probabilities = {}
    further_passes = 0
    for message, opening in reversed(openings.items()):
        *before, last_id = opening.inputs.ids
        logprobs = predictions.logprobs[opening.start - 1 : len(before) - 1]
        if ids[: len(before)] == before:
            logprobs.append(predictions.watched[last_id][len(before) - 1])
        elif further_passes < MOST_FURTHER_PASSES:
            further_passes += 1
            logprobs = predict(opening.inputs).logprobs[opening.start - 1 :]
        else:
            continue
        probabilities[message] = math.exp(sum(logprobs))
    return probabilities


def _opening(
    request: Json,
    message: int,
    tool: str,
    render: Callable[[Json], ScoredSequence],
    added: Container[int],
) -> CallOpening | None:
    messages = as_request(request).messages
    turn = messages[message]
    spoken = {key: value for key, value in turn.items() if key != "tool_calls"}
    spoken["content"] = turn.get("content") or _ANY_WORDS
    calling = turn
    if not turn.get("tool_calls"):
        call = {"id": SHORT_ID, "type": "function", "function": {"name": tool, "arguments": {}}}
        calling = {**turn, "content": _inline_reasoning(turn), "tool_calls": [call]}
    try:
        with_call, without = (
            render({**request, "messages": [*messages[:message], last]})
            for last in (calling, spoken)
        )
    except WorkbenchError:  # The template refuses such a turn.
        return None

    tokens = with_call.tokens
    calls_path = f"messages[{message}].tool_calls"
    in_call = [place for place, path in enumerate(tokens.paths) if calls_path in (path or "")]
    start = common_prefix(tokens.ids, without.tokens.ids)
    if not in_call or not 0 < start <= in_call[0]:
        return None
    bare = [_without_reasoning(one) for one in messages]
    if bare != messages and any(map(_is_reasoning, tokens.paths[start : in_call[0]])):
        # The template keeps reasoning only around calls, so the two part before this one opens.
        opening = _opening({**request, "messages": bare}, message, tool, render, added)
        return opening and _placed(opening.ids, with_call.inputs, in_call[0])
    markers = (place + 1 for place in range(start, in_call[0]) if tokens.ids[place] in added)
    end = next(markers, max(in_call[0], start + 1))
    return CallOpening(replace(with_call.inputs, ids=tokens.ids[:end]), start)


def _is_reasoning(path: str | None) -> bool:
    return path is not None and path.rpartition(".")[2] in REASONING_FIELDS


def _without_reasoning(turn: Json) -> Json:
    return {key: value for key, value in turn.items() if key not in REASONING_FIELDS}


def _placed(ids: list[int], inputs: ModelInputs, latest: int) -> CallOpening | None:
    """An opening of these ids, at the last place up to `latest` where a sequence has them."""
    for start in range(latest, 0, -1):
        if inputs.ids[start : start + len(ids)] == ids:
            return CallOpening(replace(inputs, ids=inputs.ids[: start + len(ids)]), start)
    return None


def _inline_reasoning(turn: Json) -> str:
    """The think block that a turn's content begins with. A call would come after it."""
    content = turn.get("content")
    if not isinstance(content, str) or "</think>" not in content:
        return ""
    reasoning, closing, words = content.partition("</think>")
    return reasoning + closing + words.removesuffix(words.lstrip())
