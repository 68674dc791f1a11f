"""What makes a training example, or its loss mask, wrong."""

from bisect import bisect_right
from collections.abc import Iterator

from workbench.core.errors import WorkbenchError
from workbench.core.finding import Finding
from workbench.core.text import listing, quote
from workbench.templates import masks
from workbench.templates.checks.evidence import Evidence
from workbench.templates.engine.source_map import span_at
from workbench.templates.masks import Turn

_STOP_TOKEN_REACH_CHARS = 40  # A template may end a turn from the next one.
_MOST_TRIALS = 4  # Each renders the chat again.


def extra_turn(evidence: Evidence) -> Iterator[Finding]:
    """A generation prompt after a final answer, which nobody asked for.

    A server adds it by default, and `apply_chat_template` doesn't.
    """
    variable = "add_generation_prompt"
    is_chosen = evidence.request.sets_generation_prompt or variable in evidence.chat.variables
    is_added = evidence.chat.generation_prompt and variable in evidence.program.variables
    roles = evidence.request.roles
    if is_added and not is_chosen and roles[-1] == "assistant":
        yield Finding(
            "extra-turn",
            "info",
            "The last message is the assistant's, and the prompt opens another turn after it, as a "
            "server does. For a training example, set add_generation_prompt to false; to go on "
            "with it, also set continue_final_message to true.",
            line=evidence.line_with(variable),
            path=f"messages[{len(roles) - 1}]",
        )


def missing_tags(evidence: Evidence) -> Iterator[Finding]:
    """A training example on a template for which transformers can give no mask."""
    is_training = not evidence.chat.generation_prompt and not evidence.chat.continued
    if is_training and evidence.assistants and not evidence.program.has_generation_tags:
        # With no subject, this gives way to the tokens stage's warning that nothing is trained.
        yield Finding(
            "empty-mask",
            "info",
            "The template has no {% generation %} block, so transformers' "
            "return_assistant_tokens_mask gives all zeros. The mask here is inferred. To train "
            "with transformers' mask, wrap the assistant's text in one.",
            line=evidence.line_of_message(min(evidence.assistants)),
        )


def generation_tags(evidence: Evidence) -> Iterator[Finding]:
    """Generation blocks that miss an answer, take in other text, or end before the stop token."""
    if not evidence.program.has_generation_tags or not evidence.assistants:
        return
    trained = []
    untrained = []
    for turn in masks.turns(evidence.rendering.spans, evidence.assistants):
        if turn.words_start >= turn.words_end:
            continue
        if _is_trained(evidence, turn.words_start) or _is_trained(evidence, turn.words_end - 1):
            trained.append(turn)
        else:
            untrained.append(turn)
    if untrained:
        yield _untrained_answers(evidence, untrained)
    yield from _trained_input(evidence)
    yield from _untrained_opening(evidence, trained)
    yield from _untrained_stop_token(evidence, trained)


def _is_trained(evidence: Evidence, offset: int) -> bool:
    index = bisect_right(evidence.mask, offset, key=lambda bounds: bounds[0]) - 1
    if index < 0:
        return False
    _, end = evidence.mask[index]
    return offset < end


def _untrained_answers(evidence: Evidence, turns: list[Turn]) -> Finding:
    paths = [f"messages[{turn.message}]" for turn in turns]
    return Finding(
        "empty-mask",
        "warning",
        f"No generation block covers {listing(paths)}, so nothing of it is trained. "
        "Wrap every branch.",
        line=evidence.line_with(r"\{%[-+]?\s*generation"),
        path=paths[0],
        offset=turns[0].words_start,
        blame="template",
    )


def _trained_input(evidence: Evidence) -> Iterator[Finding]:
    """The first content that is trained but is not the assistant's."""
    for span in evidence.rendering.spans:
        if not span.path or ".content" not in span.path or span.message in evidence.assistants:
            continue
        if _is_trained(evidence, span.start):
            yield Finding(
                "mask-mismatch",
                "warning",
                f"{span.path} is inside a generation block, so the model is trained to write it. "
                "Narrow the block.",
                line=span.line,
                path=span.path,
                offset=span.start,
                blame="template",
            )
            return


def _untrained_opening(evidence: Evidence, turns: list[Turn]) -> Iterator[Finding]:
    """The first turn whose generation block starts after the model would have begun to write."""
    text = evidence.rendering.text
    header = masks.frame_of(evidence.program).header
    tried: set[str] = set()
    for turn in turns:
        start = _trained_from(evidence, turn.start)
        lead = text[turn.start : start]
        if not lead.strip() or lead == header or lead in tried or len(tried) == _MOST_TRIALS:
            continue
        tried.add(lead)
        prompt_end = _generation_prompt_end(evidence, turn)
        if prompt_end is None or not text[prompt_end:start].strip():
            continue
        advice = _how_to_move(evidence, prompt_end, "after {% generation %}")
        yield Finding(
            "mask-mismatch",
            "warning",
            f"{quote(text[prompt_end:start])} follows the generation prompt in "
            f"messages[{turn.message}] but stands outside the generation block, so the model "
            f"never learns to write it. {advice}",
            line=span_at(evidence.rendering.spans, prompt_end).line,
            path=f"messages[{turn.message}]",
            offset=prompt_end,
            blame="template",
        )
        return


def _how_to_move(evidence: Evidence, offset: int, place: str) -> str:
    """The advice for text that belongs in a generation block. Other roles may need it too."""
    spans = evidence.rendering.spans
    own = span_at(spans, offset)
    is_shared = any(
        (span.line, span.column) == (own.line, own.column)
        and span.message not in evidence.assistants
        for span in spans
    )
    if not is_shared:
        return f"Move it {place}."
    return (
        f"Line {own.line} also writes it for other roles, which must keep it. Write it {place} for "
        "the assistant, and have that line write it only for the others."
    )


def _trained_from(evidence: Evidence, offset: int) -> int:
    """The first trained offset from this one on. There must be one."""
    index = bisect_right(evidence.mask, offset, key=lambda bounds: bounds[1])
    return max(offset, evidence.mask[index][0])


def _generation_prompt_end(evidence: Evidence, turn: Turn) -> int | None:
    """Where the prompt that asks for a turn ends, if there is one and this text begins with it."""
    header = masks.frame_of(evidence.program).header
    if "add_generation_prompt" not in evidence.program.variables and header.strip():
        return None  # It has no generation prompt, so nothing says who writes its header.
    chat = evidence.chat
    paths = [message._path for message in chat.messages]
    position = paths.index(f"messages[{turn.message}]")
    try:
        asking = chat.until(position, generation_prompt=True).render(evidence.program).text
    except WorkbenchError:
        return None
    if not evidence.rendering.text.startswith(asking):
        return None
    return len(asking)


def _next_words(evidence: Evidence, turn: Turn, most_chars: int) -> int:
    """Where the next message's words begin, or else the offset so far after a turn's words."""
    spans = evidence.rendering.spans
    limit = turn.words_end + most_chars
    for index in range(bisect_right(spans, turn.words_end, key=lambda span: span.end), len(spans)):
        span = spans[index]
        if span.start >= limit or (span.path and ".content" in span.path):
            return min(span.start, limit)
    return limit


def _untrained_stop_token(evidence: Evidence, turns: list[Turn]) -> Iterator[Finding]:
    """The first turn that is followed by stop tokens, none of which is trained."""
    terminator = masks.frame_of(evidence.program).terminator
    endings = [ending for ending in (*evidence.stop_tokens, terminator) if ending]
    for turn in turns:
        reach = max(turn.end, _next_words(evidence, turn, _STOP_TOKEN_REACH_CHARS))
        stops = []
        for ending in endings:
            offset = evidence.rendering.text.find(ending, turn.words_end, reach)
            if offset >= 0:
                stops.append((offset, ending))
        if not stops or any(_is_trained(evidence, offset) for offset, _ in stops):
            continue
        offset, ending = min(stops)
        advice = _how_to_move(evidence, offset, "before {% endgeneration %}")
        yield Finding(
            "stop-token-untrained",
            "warning",
            f"{ending} ends messages[{turn.message}] but stands outside the generation block, so "
            f"the model never learns to stop. {advice}",
            line=span_at(evidence.rendering.spans, offset).line,
            path=f"messages[{turn.message}]",
            offset=offset,
            blame="template",
        )
        return
