"""What the views take for granted in a trace, checked when a saved one is opened."""

import re
from collections.abc import Iterable

from workbench.core.record import Damage
from workbench.generation.generate import TracedChoice
from workbench.parsing.recorder import Parse
from workbench.templates.render import Prompt
from workbench.tokens.diff import Diff
from workbench.tokens.tokenize import Tokens

_TOKEN_COLUMNS = ("offsets", "assistant_mask", "spans", "lines", "paths", "items", "messages")


def check_prompt(prompt: Prompt) -> None:
    """Raise `Damage` unless the spans cover the text and name its messages."""
    _require_cover("prompt.spans", (span[:2] for span in prompt.spans), prompt.text)
    _require_within("prompt.assistant_spans", prompt.assistant_spans, prompt.text)
    _require_indexes("prompt.spans", (span.message for span in prompt.spans), len(prompt.roles))


def check_tokens(tokens: Tokens, prompt: Prompt | None) -> None:
    """Raise `Damage` unless each token has all its properties, and lies in the prompt."""
    for name in (*_TOKEN_COLUMNS, "roles"):
        if len(getattr(tokens, name)) != len(tokens.ids):
            raise Damage(f"tokens.{name}", "it should have a value for each token")
    if not tokens.spellings.keys() >= set(tokens.ids):
        raise Damage("tokens.spellings", "it should have the bytes of each id")
    try:
        for spelling in tokens.spellings.values():
            bytes.fromhex(spelling)
    except ValueError as error:
        raise Damage("tokens.spellings", "the bytes should be hexadecimal") from error
    if not set(tokens.assistant_mask) <= {0, 1}:
        raise Damage("tokens.assistant_mask", "it should hold zeros and ones")
    if len(tokens.expected_mask) not in (0, len(tokens.ids)):
        raise Damage("tokens.expected_mask", "it should have a value for each token")
    _require_within("tokens.offsets", tokens.offsets, tokens.text)
    _require_indexes("tokens.straddling", tokens.straddling, len(tokens.ids))
    _require_indexes("tokens.partial", tokens.partial, len(tokens.ids))
    if prompt is None:
        raise Damage("prompt", "a trace with tokens should have their prompt")
    if tokens.text != prompt.text:
        raise Damage("tokens.text", "it should be the prompt's text")
    _require_indexes("tokens.spans", tokens.spans, len(prompt.spans))
    _require_indexes("tokens.messages", tokens.messages, len(prompt.roles))
    if not set(tokens.lines) <= {None, *(span.line for span in prompt.spans)}:
        raise Damage("tokens.lines", "each should be the line of one of the prompt's spans")


def check_choice(choice: TracedChoice, index: int) -> None:
    """Raise `Damage` unless the parse's steps and segments fit its text and its diagram."""
    place = f"choices[{index}].parse"
    parse = choice.parse
    if not parse.steps:
        raise Damage(f"{place}.steps", "it should have at least the step that ends the output")
    starts = [(step.start, step.start) for step in parse.steps]
    _require_within(f"{place}.steps", starts, parse.text)
    segments = [(segment.start, segment.end) for segment in parse.segments]
    _require_within(f"{place}.segments", segments, parse.text)
    if not parse.diagram.states.keys() >= _named_states(parse):
        raise Damage(f"{place}.diagram", "it should have each state that a step or an edge names")


def check_diff(diff: Diff) -> None:
    """Raise `Damage` unless each piece has all its properties, and each change has its pieces."""
    for name, side in (("left", diff.left), ("right", diff.right)):
        place = f"server.diff.{name}"
        lengths = {len(side.lines), len(side.starts), len(side.ids or side.pieces)}
        if lengths != {len(side.pieces)}:
            raise Damage(place, "it should have a line, a start and an id for each piece")
        ranges = (getattr(change, name) for change in diff.changes)
        if not all(0 <= start <= end <= len(side.pieces) for start, end in ranges):
            raise Damage(place, "each change should lie within its pieces")
        if not all(
            re.fullmatch("(?:[0-9a-f]{2})*", one) for one in side.partial_spellings.values()
        ):
            raise Damage(place, "the bytes should be hexadecimal")


def _named_states(parse: Parse) -> set[str]:
    states = set()
    for source, _, target in parse.diagram.edges:
        states |= {source, target}
    for step in parse.steps:
        states |= {step.state_before, step.state_after}
        for transition in step.transitions:
            states |= {transition.source, transition.target or transition.source}
    return states


def _require_cover(place: str, ranges: Iterable[tuple[int, int]], text: str) -> None:
    position = 0
    for start, end in ranges:
        if start != position or end < start:
            raise Damage(place, "each should begin where the last one ends")
        position = end
    if position != len(text):
        raise Damage(place, "they should cover the text")


def _require_within(place: str, ranges: Iterable[tuple[int, int]], text: str) -> None:
    length = len(text)
    if not all(0 <= start <= end <= length for start, end in ranges):
        raise Damage(place, "each should lie within the text")


def _require_indexes(place: str, indexes: Iterable[int | None], count: int) -> None:
    for index in set(indexes):
        if index is not None and not 0 <= index < count:
            raise Damage(place, f"the index {index} should be from 0 to {count - 1}")
