"""Which characters the assistant wrote, for templates that don't say so with generation tags."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.templates.engine.program import Program, Rendering, Span
from workbench.templates.prober import SHORT_ID, Prober, stand_in_tokens

# The model writes its reasoning block, even where the generation prompt opens it for the model.
_OPENS_REASONING = re.compile(
    r"\s*(<[^<>/]*(think|thought|channel)[^<>]*>|\[THINK\])", re.IGNORECASE
)
MARKER = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]+\]")
_END = Span(0, 0, 0, 0, None, -1, None)


class Frame(NamedTuple):
    """What a template writes around an assistant's words."""

    header: str = ""
    generation_prompt: str = ""
    terminator: str = ""  # The first marker in `ending`, or just after it.
    ending: str = ""
    header_after_tool: str = ""


class Turn(NamedTuple):
    message: int
    previous_end: int  # Of the last text that was written for something else.
    start: int
    words: int  # Where the message's own text begins.
    last_word: int
    end: int


@lru_cache(maxsize=128)
def frame_of(program: Program) -> Frame:
    prober = Prober(program)
    user = prober.say("user")
    tool_turn = [user, prober.calling(prober.argument_form, SHORT_ID), prober.result()]
    return _frame_after(prober, [user])._replace(
        header_after_tool=_frame_after(prober, tool_turn).header
    )


def _frame_after(prober: Prober, history: list[Json]) -> Frame:
    chat = prober.render([*history, prober.say("assistant"), history[0]])
    asking = prober.render(history, prompt=True)
    turn = next(turns(chat.spans, {len(history)}), None) if chat else None
    if chat is None or asking is None or turn is None:
        return Frame()
    lead = chat.text[turn.start : turn.words]
    words = [span for span in asking.spans if span.message == len(history) - 1 and span.path]
    tail = asking.text[words[-1].end :] if words else ""
    opened = _OPENS_REASONING.search(lead)
    header = (
        lead[: opened.start() + _newlines_before(opened[0], tail, lead[: opened.start()])]
        if opened
        else lead
    )
    prompted = _prompted_part(header, tail)
    if prompted and header[len(prompted) :].strip(" "):
        header = prompted
    ending = MARKER.search(chat.text, turn.last_word, turn.end)
    # A template may end a turn from the next one. Then it also does so after the last, unlike a role's marker.
    if ending is None and (final := prober.render([*history, prober.say("assistant")])):
        ending = MARKER.search(
            final.text, max((span.end for span in final.spans if span.path), default=0)
        )
    terminator = (
        ending[0] if ending and ending[0] not in stand_in_tokens(prober.program).values() else ""
    )
    generation_prompt = tail[tail.rfind(prompted) :] if prompted else ""
    return Frame(
        header, generation_prompt, terminator, chat.text[turn.last_word : turn.end].strip()
    )


def _newlines_before(opening: str, tail: str, header: str) -> int:
    """How much of the whitespace before a reasoning block the generation prompt writes."""
    gap = opening[: len(opening) - len(opening.lstrip())]
    return common_prefix(gap, tail.rpartition(header)[2]) if header and header in tail else len(gap)


def _prompted_part(header: str, tail: str) -> str:
    """The longest start of `header` with which the generation prompt ends, its reasoning block aside."""
    opened = _OPENS_REASONING.search(tail)
    for ending in (tail, tail[: opened.start()] if opened else tail):
        for length in range(len(header), 0, -1):
            if header[:length].strip() and ending.rstrip().endswith(header[:length].rstrip()):
                return header[:length] if header[:length] in tail else header[:length].rstrip()
    return ""


def turns(spans: Sequence[Span], wanted: set[int]) -> Iterator[Turn]:
    """Each stretch written for one of the wanted messages. Unowned template text inside it belongs to it."""
    current: int | None = None
    previous_end = start = words = last_word = end = 0
    for span_start, span_end, _, _, path, message, item in (*spans, _END):
        if message != current:
            if message is None and path is None and item is None:
                continue
            if current is not None and current in wanted:
                yield Turn(
                    current,
                    previous_end,
                    start,
                    end if words < 0 else words,
                    max(last_word, start),
                    end,
                )
            current, previous_end, start, words, last_word = message, end, span_start, -1, -1
        elif message is None and path is None:
            continue
        end = span_end
        if path is not None and not path.endswith("].role"):
            words, last_word = span_start if words < 0 else words, span_end


def infer(
    rendering: Rendering,
    program: Program,
    assistants: set[int],
    stop_tokens: Sequence[str],
    prompted: bool,
) -> list[tuple[int, int]]:
    if not assistants:
        return []
    frame, text = frame_of(program), rendering.text
    # Some templates write the generation prompt from inside their last turn.
    limit = (
        text.rfind(frame.generation_prompt.rstrip()) if prompted and frame.generation_prompt else -1
    )
    endings = [ending for ending in (*stop_tokens, frame.terminator) if ending]
    ranges = []
    for turn in turns(rendering.spans, assistants):
        start = _after_header(text, turn, frame.header)
        if start == turn.start and frame.header_after_tool:
            start = _after_header(text, turn, frame.header_after_tool)
        end = limit if max(start, turn.last_word) <= limit < turn.end else turn.end
        tail = text[max(start, turn.last_word) : end].rstrip()
        end = max(start, turn.last_word) + len(tail)
        if not any(ending in tail for ending in endings):
            end = _through_stop_token(text, end, endings)
        if start < end:
            ranges.append((start, end))
    return ranges


def _after_header(text: str, turn: Turn, header: str) -> int:
    if text.startswith(header, turn.start) and turn.start + len(header) <= turn.words:
        return turn.start + len(header)
    core = header.strip()
    found = text.find(core, turn.previous_end, turn.words) if core else -1
    if found >= 0:
        after = found + len(core)
        return after + common_prefix(text[after : turn.words], header[len(header.rstrip()) :])
    lead = text[turn.start : turn.words]
    # A turn with calls may share only the start of the usual header. It must not end inside a marker.
    shared = common_prefix(lead, header)
    for marker in MARKER.finditer(lead):
        if marker.start() < shared < marker.end():
            shared = marker.start()
    return turn.start + shared


def _through_stop_token(text: str, end: int, endings: Sequence[str]) -> int:
    following = text[end : end + 200]
    gap = len(following) - len(following.lstrip())
    return next(
        (end + gap + len(ending) for ending in endings if following.startswith(ending, gap)), end
    )
