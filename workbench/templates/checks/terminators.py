"""Turns that lack the marker which ends a turn, or have it twice.

Not every format ends every turn: in some, the next role's marker does. So a turn is judged only
where the template's other turns show that it should have one.
"""

import re
from collections.abc import Iterator
from itertools import pairwise, takewhile, zip_longest
from typing import NamedTuple

from workbench.core.finding import Finding
from workbench.templates.checks.evidence import Evidence
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program, Rendering
from workbench.templates.engine.source_map import Span, span_at
from workbench.templates.masks import MARKER, frame_of
from workbench.templates.prober import Prober, stand_in_tokens

# The formats that have these end the turns of all roles with them.
_OF_ALL_ROLES = frozenset(
    [
        *("<|im_end|>", "<|eot_id|>", "<|eot|>", "<|end|>", "<end_of_turn>", "<turn|>"),
        *("<|END_OF_TURN_TOKEN|>", "<end_of_utterance>"),
    ]
)
# Where no turn at all is ended, only the marker that begins one tells what is missing.
_BY_OPENER = {
    "<|im_start|>": "<|im_end|>",
    "<|start_header_id|>": "<|eot_id|>",
    "<|header_start|>": "<|eot|>",
    "<start_of_turn>": "<end_of_turn>",
    "<|start_of_role|>": "<|end_of_text|>",
    "<|START_OF_TURN_TOKEN|>": "<|END_OF_TURN_TOKEN|>",
}
_ENDS_A_TURN = re.compile(
    r"(?<![a-z])eo[mst](?![a-z])|end.?of.?(text|turn|sentence|message)|</s>|<\|(return|call)\|>",
    re.IGNORECASE,
)
_OF_A_CALL = re.compile('^</|tool|function|action|"', re.IGNORECASE)
_STARTS_A_TURN = re.compile("start|begin|turn", re.IGNORECASE)


class _Gap(NamedTuple):
    """The template's text after the last words of a message, up to the next message's."""

    last_words: Span
    message: int
    next_message: int | None
    text: str
    lead: str
    """The template's text before the message's first words."""


class _Punctuation(NamedTuple):
    """The markers with which a template ends a plain answer, and begins turns."""

    terminators: tuple[str, ...] = ()
    openers: tuple[str, ...] = ()
    ends_all_roles: bool = False


def terminators(evidence: Evidence) -> Iterator[Finding]:
    """The first turn without its terminator, and the first with two."""
    punctuation = _with_tokens(_punctuation(evidence.program), evidence)
    if not punctuation.terminators:
        return
    gaps = list(_gaps(evidence.rendering))
    for gap in gaps:
        if _lacks_terminator(evidence, gap, punctuation):
            yield _unterminated(evidence, gap, punctuation.terminators[-1])
            break
    endings = {*punctuation.terminators, *_OF_ALL_ROLES, *filter(None, evidence.stop_tokens)}
    doubled = re.compile(rf"({'|'.join(map(re.escape, sorted(endings)))})\s*(\1)")
    yield from _in_own_turns(evidence, punctuation, doubled)
    for gap in gaps:
        found = doubled.search(gap.text)
        # The ends of messages that say nothing may follow one another.
        if found and (gap.next_message or len(evidence.request.roles)) == gap.message + 1:
            yield _doubled(evidence, gap, found)
            break


def _in_own_turns(
    evidence: Evidence, punctuation: _Punctuation, doubled: re.Pattern[str]
) -> Iterator[Finding]:
    """The same faults in the turns before the first message: a default system text, or tools."""
    spans = evidence.rendering.spans
    lead = takewhile(lambda span: not span.path or span.message is None, spans)
    text = "".join(
        "_" * (span.end - span.start) if span.path else evidence.text_of(span) for span in lead
    )
    if found := doubled.search(text):
        message = f"{found[1]} ends a turn that the template adds twice. Write it once."
        line = span_at(spans, found.start(2)).line
        yield Finding("doubled-terminator", "warning", message, line=line, offset=found.start(2))
    opener = next((marker for marker in punctuation.openers if marker in _BY_OPENER), None)
    if opener is None:
        return
    for start, end in pairwise(found.start() for found in re.finditer(re.escape(opener), text)):
        turn = text[start + len(opener) : end]
        endings = (*punctuation.terminators, *filter(_is_ending, MARKER.findall(turn)))
        if turn.strip() and not any(ending in turn for ending in endings):
            message = (
                f"No {punctuation.terminators[-1]} ends a turn that the template adds, so the next "
                "turn begins inside it. Write it there too, once."
            )
            line = span_at(spans, end - 1).line
            yield Finding("unterminated-turn", "warning", message, line=line, offset=end - 1)
            return


def _gaps(rendering: Rendering) -> Iterator[_Gap]:
    """The gap after each run of one message's words."""
    words = [span for span in rendering.spans if span.path and not span.path.endswith("].role")]
    lead = rendering.text[: words[0].start] if words else ""
    for span, following in zip_longest(words, words[1:]):
        if following is None:
            if span.message is not None:
                yield _Gap(span, span.message, None, rendering.text[span.end :], lead)
        elif following.message != span.message:
            text = rendering.text[span.end : following.start]
            if span.message is not None and following.message is not None:
                yield _Gap(span, span.message, following.message, text, lead)
            lead = text


def _is_ending(marker: str) -> bool:
    return marker in _OF_ALL_ROLES or _ENDS_A_TURN.search(marker) is not None


@program_cache
def _punctuation(program: Program) -> _Punctuation:
    prober = Prober(program)
    user = prober.message("user")
    rendering = prober.render([user, prober.message("assistant"), user])
    gaps = list(_gaps(rendering)) if rendering else []
    if [gap.message for gap in gaps] != [0, 1, 2]:
        return _Punctuation()
    after_user, after_answer, _ = (MARKER.findall(gap.text) for gap in gaps)
    frame = frame_of(program)
    # A template for training may write the user's marker at the end of an answer.
    own = set(MARKER.findall(frame.ending) or [frame.terminator])
    own -= set(MARKER.findall(gaps[0].lead)[-1:])
    closers = [marker for marker in after_answer if marker in own or _is_ending(marker)]
    user_opener = [marker for marker in after_answer if marker not in closers][:1]
    answer_opener = [marker for marker in MARKER.findall(frame.header) if marker not in closers][:1]
    openers = (*user_opener, *answer_opener)
    if not closers:  # If answers have none, the user's turns tell what is missing.
        closers = list(filter(_is_ending, after_user))
    if not closers and after_user[:1] == ["[/INST]"]:
        closers = ["</s>"]
    if not closers:
        closers = [_BY_OPENER[marker] for marker in user_opener if marker in _BY_OPENER]
    is_bracketed = user_opener == answer_opener and any(map(_STARTS_A_TURN.search, openers))
    ends_all_roles = is_bracketed or not _OF_ALL_ROLES.isdisjoint(closers)
    ends_all_roles = ends_all_roles or _ends_system_turn(prober, closers)
    return _Punctuation(tuple(closers), openers, ends_all_roles)


def _ends_system_turn(prober: Prober, closers: list[str]) -> bool:
    rendering = prober.render([prober.message("system"), prober.message("user")])
    gap = next(_gaps(rendering), None) if rendering else None
    return gap is not None and gap.message == 0 and gap.text.lstrip().startswith(tuple(closers))


def _with_tokens(punctuation: _Punctuation, evidence: Evidence) -> _Punctuation:
    """The punctuation with this render's special tokens. Without them, nothing can be judged."""
    names = {text: name for name, text in stand_in_tokens(evidence.program).items()}

    def real(markers: tuple[str, ...]) -> tuple[str, ...]:
        variables = evidence.chat.variables
        texts = [variables.get(names[text]) if text in names else text for text in markers]
        return tuple(str(text) for text in texts if text)

    terminators = real(punctuation.terminators)
    if len(terminators) < len(punctuation.terminators):
        return _Punctuation()
    return punctuation._replace(terminators=terminators, openers=real(punctuation.openers))


def _lacks_terminator(evidence: Evidence, gap: _Gap, punctuation: _Punctuation) -> bool:
    endings = (*punctuation.terminators, *filter(None, evidence.stop_tokens))
    if any(ending in gap.text for ending in endings):
        return False
    if any(map(_is_ending, MARKER.findall(gap.text))):
        return False
    roles = evidence.request.roles
    role = roles[gap.message]
    opens_another = any(opener in gap.text for opener in punctuation.openers)
    if role != "assistant":
        is_opened = any(opener in gap.lead for opener in punctuation.openers) or role == "user"
        return punctuation.ends_all_roles and is_opened and opens_another
    has_calls = bool(evidence.request.messages[gap.message].get("tool_calls"))
    is_unanswered = roles[gap.message + 1 : gap.message + 2] not in ([], ["tool"])
    if has_calls and (is_unanswered or _has_own_ending(gap, punctuation)):
        return False
    if gap.next_message is not None:
        return opens_another or roles[gap.message + 1 : gap.next_message + 1] == ["user"]
    chat = evidence.chat
    if gap.message < len(roles) - 1 or chat.continued:
        return False
    # A template may leave a last answer open for the model, and a call open for its result.
    may_go_on = has_calls or chat.generation_prompt or chat.variables.get("continue_final_message")
    return opens_another or not may_go_on


def _has_own_ending(gap: _Gap, punctuation: _Punctuation) -> bool:
    """Whether a turn's calls are followed by a marker that is no part of a call."""
    markers = MARKER.findall(gap.text)
    before_opener = list(takewhile(lambda marker: marker not in punctuation.openers, markers))
    return bool(before_opener) and not _OF_A_CALL.search(before_opener[-1])


def _unterminated(evidence: Evidence, gap: _Gap, terminator: str) -> Finding:
    role = evidence.request.roles[gap.message]
    effect = "So the next turn begins inside this one"
    if role == "assistant":
        effect = "A model that is trained on this never learns to stop"
    return Finding(
        "unterminated-turn",
        "warning",
        f"No {terminator} ends messages[{gap.message}] (role {role!r}). {effect}. "
        "Have this branch write it too, once.",
        line=gap.last_words.line,
        path=f"messages[{gap.message}]",
        offset=gap.last_words.end - 1,
    )


def _doubled(evidence: Evidence, gap: _Gap, found: re.Match[str]) -> Finding:
    spans = evidence.rendering.spans
    offset = gap.last_words.end + found.start(2)
    first = span_at(spans, gap.last_words.end + found.start(1))
    second = span_at(spans, offset)
    return Finding(
        "doubled-terminator",
        "warning",
        f"{found[1]} ends messages[{gap.message}] twice: from line {first.line}, and again from "
        f"line {second.line}. The model writes it once. Leave out the second for this turn only, "
        "since other turns may have no other.",
        line=second.line,
        path=f"messages[{gap.message}]",
        offset=offset,
    )
