"""What makes a training example, or its loss mask, wrong."""

from bisect import bisect_right
from collections.abc import Iterator

from workbench.core.finding import Finding
from workbench.core.text import listing
from workbench.templates import masks
from workbench.templates.checks.subject import Subject
from workbench.templates.engine.program import span_at


def extra_turn(subject: Subject) -> Iterator[Finding]:
    """A server adds the generation prompt by default, and `apply_chat_template` doesn't."""
    request, last = subject.request, len(subject.request.messages) - 1
    is_default = (
        request.add_generation_prompt is None
        and "add_generation_prompt" not in subject.chat.variables
    )
    is_added = (
        is_default
        and subject.chat.generation_prompt
        and "add_generation_prompt" in subject.program.variables
    )
    if is_added and last in subject.assistants:
        yield Finding(
            "extra-turn",
            "info",
            "The last message is the assistant's, and the prompt opens another turn after it, as a server does. For a "
            "training example, set add_generation_prompt to false; to go on with it, set continue_final_message.",
            line=subject.line_with("add_generation_prompt"),
            path=f"messages[{last}]",
        )


def missing_tags(subject: Subject) -> Iterator[Finding]:
    is_training = (
        subject.assistants and not subject.chat.generation_prompt and not subject.chat.continued
    )
    if is_training and not subject.program.has_generation_tags:
        yield Finding(
            "empty-mask",
            "info",
            "The template has no {% generation %} block, so transformers' return_assistant_tokens_mask gives all "
            "zeros. The mask here is inferred. To train with transformers' mask, wrap the assistant's text in one.",
            line=subject.line_of_message(min(subject.assistants)),
        )


def generation_tags(subject: Subject) -> Iterator[Finding]:
    if not subject.program.has_generation_tags or not subject.assistants:
        return
    marked, text = subject.mask, subject.rendering.text
    line = subject.line_with(r"\{%[-+]?\s*generation")

    def is_marked(offset: int) -> bool:
        index = bisect_right(marked, (offset, len(text) + 1)) - 1
        return index >= 0 and offset < marked[index][1]

    turns = [
        turn
        for turn in masks.turns(subject.rendering.spans, subject.assistants)
        if turn.words < turn.last_word
    ]
    if unmarked := [
        turn for turn in turns if not is_marked(turn.words) and not is_marked(turn.last_word - 1)
    ]:
        paths = [f"messages[{turn.message}]" for turn in unmarked]
        message = f"No generation block covers {listing(paths)}, so nothing of it is trained. Wrap every branch."
        yield Finding(
            "empty-mask", "warning", message, line=line, path=paths[0], offset=unmarked[0].words
        )
    for span in subject.rendering.spans:
        if (
            span.path
            and ".content" in span.path
            and span.message not in subject.assistants
            and is_marked(span.start)
        ):
            message = f"{span.path} is inside a generation block, so the model is trained to write it. Narrow the block."
            yield Finding(
                "mask-mismatch",
                "warning",
                message,
                line=span.line,
                path=span.path,
                offset=span.start,
            )
            break
    endings = [
        ending
        for ending in (*subject.stop_tokens, masks.frame_of(subject.program).terminator)
        if ending
    ]
    for turn in [turn for turn in turns if turn not in unmarked]:
        tail = text[turn.last_word : max(turn.end, turn.last_word + 40)]
        stops = [
            (turn.last_word + tail.index(ending), ending) for ending in endings if ending in tail
        ]
        if stops and not any(is_marked(offset) for offset, _ in stops):
            offset, ending = min(stops)
            yield Finding(
                "stop-token-untrained",
                "warning",
                f"{ending} ends messages[{turn.message}] but stands outside the generation block, so the model never "
                "learns to stop. Move it before {% endgeneration %}.",
                line=span_at(subject.rendering.spans, offset).line,
                path=f"messages[{turn.message}]",
                offset=offset,
            )
            return
