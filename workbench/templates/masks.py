"""Which characters the assistant wrote, for templates that don't say so with generation tags.

The source map gives each turn's stretch of the prompt. Rendering a small chat shows the header
that the template writes before the assistant's words and the marker after them. The mask runs
from the end of that header through that marker. It may start before the end of the generation
prompt, as where that opens a think block, but never after it: the model writes all that follows.
"""

import re
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program, Rendering
from workbench.templates.engine.source_map import Span
from workbench.templates.prober import SHORT_ID, Prober, stand_in_tokens

MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
"""Text that looks like a special token."""

_OPENS_REASONING = re.compile(
    r"(?<!\s)\s*+(<(?=[^<>/]*(?:think|thought|channel))[^<>]*>|\[THINK\])", re.IGNORECASE
)
_STOP_TOKEN_REACH_CHARS = 200
_HEADER_REACH_CHARS = 10_000  # Trying each start of a header is quadratic.


class TurnFrame(NamedTuple):
    """What a template writes around an assistant's words.

    `ending` is all that follows them in their turn. `terminator` is the first marker in it, or
    else just after it. A cue is all that a generation prompt puts after the previous message's
    words, up to any reasoning block: there is one for a user's message, and one for a tool's.
    """

    header: str = ""
    generation_prompt: str = ""
    terminator: str = ""
    ending: str = ""
    header_after_tool: str | None = None
    cues: tuple[str, ...] = ()


class Turn(NamedTuple):
    """The stretch of a prompt that was written for one message, as offsets.

    The message's own text runs from `words_start` to `words_end`. `previous_end` ends the last
    text that was written for anything else, and `next_start` begins the next such text.
    """

    message: int
    previous_end: int
    start: int
    words_start: int
    words_end: int
    end: int
    next_start: int


def infer(
    rendering: Rendering,
    program: Program,
    roles: Sequence[str],
    stop_tokens: Sequence[str],
    has_generation_prompt: bool,
    variables: Json | None = None,
) -> list[tuple[int, int]]:
    """The ranges that the model would have written.

    `roles` has the role of each message, and `variables` the special tokens of this render,
    unless it was made with a prober's stand-ins.
    """
    assistants = {index for index, role in enumerate(roles) if role == "assistant"}
    if not assistants:
        return []
    frame = frame_of(program) if variables is None else _with_real_tokens(program, variables)
    text = rendering.text
    prompt_start = -1
    if has_generation_prompt and frame.generation_prompt:
        prompt_start = text.rfind(frame.generation_prompt.rstrip())
    endings = [ending for ending in (*stop_tokens, frame.terminator) if ending]
    ranges: list[tuple[int, int]] = []
    unended_turn_end = -1
    for turn in turns(rendering.spans, assistants):
        follows_tool = turn.message > 0 and roles[turn.message - 1] == "tool"
        start = _answer_start(text, turn, frame, follows_tool=follows_tool)
        tail_start = max(start, turn.words_end)
        if tail_start <= prompt_start < turn.next_start:  # The generation prompt is no part of it.
            turn = turn._replace(end=min(turn.end, prompt_start), next_start=prompt_start)
        tail = text[tail_start : turn.end].rstrip()
        end = tail_start + len(tail)
        is_ended = any(ending in tail for ending in endings)
        if not is_ended:
            stop_end = _stop_token_end(text, end, turn.next_start, endings)
            is_ended = stop_end is not None
            end = stop_end or end
        if turn.previous_end == unended_turn_end and start == turn.start and ranges:
            start, _ = ranges.pop()  # The template merged two messages into one answer.
        if start < end:
            ranges.append((start, end))
            unended_turn_end = -1 if is_ended else turn.end
    return ranges


def _with_real_tokens(program: Program, variables: Json) -> TurnFrame:
    """The frame, which was found with stand-ins for the special tokens, with a render's own."""
    frame = frame_of(program)
    if "_token|>" not in "".join([frame.header, frame.header_after_tool or "", *frame.cues]):
        return frame

    def real(text: str) -> str:
        for name, stand_in in stand_in_tokens(program).items():
            text = text.replace(stand_in, str(variables.get(name, "")))
        return text

    return frame._replace(
        header=real(frame.header),
        generation_prompt=real(frame.generation_prompt),
        header_after_tool=frame.header_after_tool and real(frame.header_after_tool),
        cues=tuple(map(real, frame.cues)),
    )


def turns(spans: Sequence[Span], wanted: Set[int]) -> Iterator[Turn]:
    """Each stretch written for one of the wanted messages.

    In `<|im_start|>assistant\\nBrest.<|im_end|>\\n`, the turn is all of it, and its words are
    `Brest.`: the first to the last character of the request's own text, the role aside. Until that
    is seen, `words_start` is -1. Template text that belongs to no item counts for the turn that
    surrounds it, so it neither ends a turn nor moves its end. Nor is it a turn where a later
    message looks back, as when a tool's result repeats the name of its call.
    """
    current: int | None = None
    previous: int | None = None
    previous_end = start = words_start = words_end = end = 0
    text_end = spans[-1].end if spans else 0
    after_last = Span(text_end, text_end, 0, 0, None, -1, None)  # Of no real message: it ends any.
    for span_start, span_end, _, _, path, message, item in (*spans, after_last):
        if message != current:
            if message is None and path is None and item is None:
                continue
            is_aside = message == previous and _is_later(message, current)
            if current is not None and current in wanted and not is_aside:
                if words_start < 0:
                    words_start = end
                words_end = max(words_end, start)
                yield Turn(current, previous_end, start, words_start, words_end, end, span_start)
            previous = current
            current = message
            previous_end = end
            start = span_start
            words_start = words_end = -1
        elif message is None and path is None:
            continue
        end = span_end
        if path is not None and not path.endswith("].role"):
            if words_start < 0:
                words_start = span_start
            words_end = span_end


def _is_later(message: int | None, other: int | None) -> bool:
    return message is not None and other is not None and message > other


def _answer_start(text: str, turn: Turn, frame: TurnFrame, *, follows_tool: bool) -> int:
    """The offset from which the model would have written a turn."""
    start = turn.start
    if not follows_tool or frame.header_after_tool != "":
        start = _after_header(text, turn, frame.header)
    if start == turn.start and frame.header_after_tool:
        start = _after_header(text, turn, frame.header_after_tool)
    if turn.previous_end == turn.start:
        return start
    # The source map can't say whose the text before this turn is. Past the cue, it is the model's.
    for cue in frame.cues:
        found = text.rfind(cue, max(turn.previous_end - len(cue), 0), turn.start)
        if found >= 0:
            return min(start, found + len(cue))
    return start


def _after_header(text: str, turn: Turn, header: str) -> int:
    """The offset at which a turn's header ends."""
    if text.startswith(header, turn.start) and turn.start + len(header) <= turn.words_start:
        return turn.start + len(header)
    core = header.strip()
    found = text.find(core, turn.previous_end, turn.words_start)
    if core and found >= 0:
        core_end = found + len(core)
        whitespace = header[len(header.rstrip()) :]
        return core_end + common_prefix(text[core_end : turn.words_start], whitespace)
    # A turn with calls may share only the start of the usual header.
    lead = text[turn.start : turn.words_start]
    shared = common_prefix(lead, header)
    for marker in MARKER.finditer(lead):
        if marker.start() < shared < marker.end():  # A header never ends inside a marker.
            shared = marker.start()
    return turn.start + shared


def _stop_token_end(text: str, end: int, next_start: int, endings: Sequence[str]) -> int | None:
    """The end of the stop token that follows `end`, if there is one.

    Only whitespace may stand before it, or else text that was written for no other message.
    """
    following = text[end : end + _STOP_TOKEN_REACH_CHARS]
    gap = len(following) - len(following.lstrip())
    for ending in endings:
        if following.startswith(ending, gap):
            return end + gap + len(ending)
    reach = min(next_start, end + _STOP_TOKEN_REACH_CHARS)
    places = [(text.find(ending, end, reach), len(ending)) for ending in endings]
    return min((found + length for found, length in places if found >= 0), default=None)


@program_cache
def frame_of(program: Program) -> TurnFrame:
    """What a template writes around an assistant's words."""
    prober = Prober(program)
    user = prober.message("user")
    call = prober.call_message(prober.argument_form, SHORT_ID)
    after_user = _frame_after(prober, [user]) or TurnFrame()
    after_tool = _frame_after(prober, [user, call, prober.result_message()])
    if after_tool is None:
        return after_user
    cues = after_user.cues + after_tool.cues
    return after_user._replace(header_after_tool=after_tool.header, cues=cues)


def _frame_after(prober: Prober, history: list[Json]) -> TurnFrame | None:
    """The frame of an answer to `history`, which begins with a user message."""
    answered = prober.render([*history, prober.message("assistant"), history[0]])
    asking = prober.render(history, generation_prompt=True)
    if answered is None or asking is None:
        return None
    turn = next(turns(answered.spans, {len(history)}), None)
    if turn is None:
        return None
    tail = _after_words(asking, len(history) - 1)
    header = _before_reasoning(answered.text[turn.start : turn.words_start], tail)
    prompted = _prompted_part(header, tail)
    generation_prompt = ""
    if prompted:
        generation_prompt = tail[tail.rfind(prompted) :]
        header = prompted  # The model writes the rest of it, even if that is one space.
    elif not header.strip() or _prompts_nothing(prober, history, asking):
        header = ""
    terminator = _terminator(prober, history, answered.text[turn.words_end : turn.end])
    ending = answered.text[turn.words_end : turn.end].strip()
    cue = _before_reasoning(tail, tail)
    cues = (cue,) if cue.strip() else ()
    return TurnFrame(header, generation_prompt, terminator, ending, cues=cues)


def _prompts_nothing(prober: Prober, history: list[Json], asking: Rendering) -> bool:
    """Whether a template that has a generation prompt writes none after this history."""
    if "add_generation_prompt" not in prober.program.variables:
        return False
    unprompted = prober.render(history)
    return unprompted is not None and unprompted.text == asking.text


def _after_words(rendering: Rendering, message: int) -> str:
    """All that follows a message's own text."""
    for span in reversed(rendering.spans):
        if span.message == message and span.path:
            return rendering.text[span.end :]
    return ""


def _before_reasoning(lead: str, tail: str) -> str:
    """The part of `lead`, the text before an answer's words, that comes before reasoning opens.

    The model writes its reasoning block, even where the generation prompt opens it for the model.
    Of the whitespace before the block, as much is kept as the generation prompt in `tail` writes.
    """
    opening = _OPENS_REASONING.search(lead)
    if opening is None:
        return lead
    header = lead[: opening.start()]
    gap = lead[opening.start() : opening.start(1)]
    if header and header in tail:
        _, _, after_header = tail.rpartition(header)
        gap = gap[: common_prefix(gap, after_header)]
    return header + gap


def _prompted_part(header: str, tail: str) -> str:
    """The longest start of `header` with which `tail` ends, its reasoning block aside."""
    endings = [tail]
    opening = _OPENS_REASONING.search(tail)
    if opening:
        endings.append(tail[: opening.start()])
    for ending in endings:
        stripped_ending = ending.rstrip()
        for length in range(min(len(header), _HEADER_REACH_CHARS), 0, -1):
            part = header[:length]
            if not part.strip() or not stripped_ending.endswith(part.rstrip()):
                continue
            if part in tail:
                return part
            return part.rstrip()
    return ""


def _terminator(prober: Prober, history: list[Json], ending: str) -> str:
    """The marker that ends an answer, unless it is one of the model's special tokens."""
    marker = MARKER.search(ending)
    if marker is None:
        # A template may end a turn from the next one. Unlike the next role's marker, that marker
        # then also follows a final answer.
        final = prober.render([*history, prober.message("assistant")])
        if final is not None:
            words_end = max((span.end for span in final.spans if span.path), default=0)
            marker = MARKER.search(final.text, words_end)
    if marker is None or marker[0] in stand_in_tokens(prober.program).values():
        return ""
    return marker[0]
