"""Why a call does not end as it should: the output was cut off, or a marker is missing.

Raising `max_tokens` mends only the first, so it is never advised for an output that is whole.
"""

import json
import re

from workbench.core.codes import Blame
from workbench.core.finding import Finding
from workbench.core.text import quote
from workbench.parsing.checks.evidence import OutputEvidence, parser_finding
from workbench.parsing.formats.roles import marker_needed
from workbench.parsing.sink import Call

MARKUP_PARTS = ("name", "id", "key", "type", "layout")
"""The parts of a call that hold no data, so that no marker belongs in their text."""

_BRACKETS = re.compile(r"[()\[\]{}]")
_OPENING_BRACKET = {")": "(", "]": "[", "}": "{"}
_BEFORE_A_VALUE = (":", "=", ",", "[", "{", "(")


def advice_for_cut(evidence: OutputEvidence) -> str:
    """What to do about an output that ends too soon."""
    if evidence.has_stopped:
        return "No token limit ended it: the model stopped early, or a stop string matched."
    return "Raise max_tokens."


def advice_for_open_end(evidence: OutputEvidence) -> str:
    """What to do about an output that is whole but for a last marker."""
    if evidence.has_stopped:
        return "No token limit ended it: the model left that out, or it is a stop string or token."
    if evidence.finish_reason == "length":
        return "Raise max_tokens."
    return "The model left that out, a stop string took it, or the output was cut off just there."


def swallowed_markers(evidence: OutputEvidence, call: Call) -> list[tuple[int, str]]:
    """The offset and name of each marker that ended up as text in a call."""
    spelled = evidence.markers_between(call.start, call.end)
    return [(offset, name) for offset, name in spelled if evidence.kind_at(offset) != "marker"]


def missing_marker(evidence: OutputEvidence, call: Call) -> Finding | None:
    """The finding for a broken call that ran past a marker, if an earlier one explains that."""
    swallowed = swallowed_markers(evidence, call)
    if call.is_cut and not _shows_its_end(evidence, swallowed):
        return None
    unpaired = _unpaired_quote(evidence, call)
    if unpaired is not None:
        return unpaired
    if call.ends_in_string and evidence.meaning(evidence.state_at(call.end - 1)) == "elements":
        text = (
            f"In the call to {call.name}, {call.problem}, so that value runs on. It is kept as far "
            "as it goes. Constrain the call with tool_choice, or retry."
        )
        subject = f"{call.name}: {call.problem}"
        return parser_finding("malformed-call", "error", text, call.start, subject=subject)
    if not swallowed or call.ends_in_string:
        return None

    spec = evidence.format
    # A marker in a value may be only its text, so one elsewhere says more.
    misplaced = [
        item for item in swallowed if evidence.meaning(evidence.state_at(item[0])) in MARKUP_PARTS
    ]
    offset, marker = (misplaced or swallowed)[0]
    needed = marker_needed(spec, evidence.state_at(offset), marker)
    if needed is None:
        return None
    missing = shown(needed)
    where = f"The call to {call.name}" if call.name else "A call's header"
    result = "It is kept as far as it goes." if call.name else "There is no call."
    text = (
        f"{where} runs on past {spec.markers[marker]}, since no {missing} comes before that. "
        f"{result} If the format is right, constrain the call with tool_choice."
    )
    subject = f"no {missing} in {call.name or 'a header'}"
    return parser_finding("malformed-call", "error", text, call.start, subject=subject)


def unfinished_call(evidence: OutputEvidence, call: Call) -> Finding:
    """The finding for a call that is still open at the end of the output."""
    if call.index is None:
        return _nameless(evidence, call)
    return (
        _open_string(evidence, call)
        or _whole_arguments(evidence, call)
        or _unbalanced(evidence, call)
        or _cut_arguments(evidence, call)
    )


def shown(spelling: str) -> str:
    """A marker or punctuation for a message. One of only whitespace is quoted."""
    return spelling.strip() or repr(spelling)


def _shows_its_end(evidence: OutputEvidence, swallowed: list[tuple[int, str]]) -> bool:
    """Whether a call that is open at the output's end holds a marker that would have ended it."""
    if evidence.has_stopped:
        return True
    enders = [name for _, name in swallowed if name in evidence.roles.call_enders]
    if evidence.finish_reason == "length":
        return _ends_in(evidence, enders)  # Further back, a marker may be a value's text.
    return bool(enders)


def _ends_in(evidence: OutputEvidence, markers: list[str]) -> bool:
    spellings = tuple(evidence.format.markers[name] for name in markers)
    return evidence.text.rstrip().endswith(spellings)


def _unpaired_quote(evidence: OutputEvidence, call: Call) -> Finding | None:
    """The finding for a string that lacks one of the markers that quote it."""
    moves = evidence.moves_between(call.start, call.end)
    openings = [move for move in moves if evidence.meaning(move.target) == "string"]
    if not openings or openings[0].marker is None:
        return None
    marker = evidence.format.spellings[openings[0].marker]
    parts = evidence.text[call.start : call.end].split(marker)
    which = _missing_quote(parts)
    if which is None:
        return None
    text = (
        f"A string in the call to {call.name} lacks its {which} {marker}, so the rest of the "
        "call is read inside out. Constrain the call with tool_choice, or retry."
    )
    subject = f"no {marker} in {call.name}"
    return parser_finding(
        "malformed-call", "error", text, call.start, subject=subject, blame="model"
    )


def _missing_quote(parts: list[str]) -> str | None:
    """Which quote is the first to be missing. `parts` are outside and inside strings by turns."""
    for index in range(1, len(parts), 2):
        if parts[index - 1].rstrip().endswith(_BEFORE_A_VALUE):
            continue
        # This quote follows a bare word, which is a string's text.
        if index > 1 and parts[index - 2].rstrip().endswith(_BEFORE_A_VALUE):
            return "closing"  # The string before it ran on to this one's opening quote.
        return "opening"
    if len(parts) % 2 == 0:
        return "closing"
    return None


def _nameless(evidence: OutputEvidence, call: Call) -> Finding:
    swallowed = swallowed_markers(evidence, call)
    if swallowed:
        marker = evidence.format.markers[swallowed[0][1]]
        subject = f"a header, past {marker}"
        text = f"A call's header runs to the end of the output, past {marker}, so there is no call."
    else:
        subject = "a call's name"
        text = "The output ends in a call that has no whole name yet, so there is no call. "
        if _has_brackets_that_close(evidence.text[call.start :]):
            text += "Its brackets are closed, so it was not cut off: check the format."
        else:
            text += advice_for_cut(evidence)
    return parser_finding("truncated-call", "error", text, call.start, subject=subject)


def _open_string(evidence: OutputEvidence, call: Call) -> Finding | None:
    """The finding for a string whose closing quote is missing in a call that is otherwise whole."""
    if not call.ends_in_string:
        return None
    swallowed = swallowed_markers(evidence, call)
    blame: Blame | None = "model"
    if swallowed and _shows_its_end(evidence, swallowed):
        marker = evidence.format.markers[swallowed[-1][1]]
        subject = f"a string in {call.name}, past {marker}"
        text = (
            f"A string in the call to {call.name} is never closed, so it swallowed {marker} and "
            "ran to the end. The model dropped a quote; parse with token ids to end the call at "
            "its marker."
        )
    elif evidence.finish_reason != "length" and _has_brackets_that_close(_calls_text(evidence)):
        blame = None
        subject = f"a string in {call.name}"
        text = (
            f"A string in the call to {call.name} is never closed, and swallowed the brackets "
            "that end the call. A quote is missing: constrain the call with tool_choice, or retry."
        )
    else:
        return None
    return parser_finding("truncated-call", "error", text, call.start, subject=subject, blame=blame)


def _whole_arguments(evidence: OutputEvidence, call: Call) -> Finding | None:
    """The finding for a call whose arguments have come to their end, while the call has not."""
    if evidence.meaning(evidence.engine.state_name) in ("name", "key", "type", "value"):
        return None
    arguments = evidence.arguments_of(call)
    try:
        _, end = json.JSONDecoder().raw_decode(arguments)
    except (ValueError, RecursionError):
        return None
    closing = _closing_marker(evidence)
    rest = arguments[end:].strip()
    if rest and not closing.startswith(rest):
        text = (
            f"The arguments of {call.name} are whole, but {quote(rest)} follows in place of "
            f"{closing or 'the end of the call'}, and became a part of them. Check the format."
        )
        subject = f"text after the arguments of {call.name}"
        return parser_finding("malformed-call", "error", text, call.start, subject=subject)
    closers = [evidence.format.markers[name] for name in evidence.roles.closer_of.values()]
    written = evidence.text.rstrip().removesuffix(rest).rstrip()
    if not written.endswith(("}", ")", "]", "`", *closers)):
        return None  # We closed these arguments ourselves, and more might have come.
    text = f"The output ends before the call to {call.name} is closed"
    if closing:
        text += f" by {closing}"
    text += f". {advice_for_open_end(evidence)}"
    subject = f"the end of {call.name}"
    return parser_finding("truncated-call", "warning", text, call.start, subject=subject)


def _unbalanced(evidence: OutputEvidence, call: Call) -> Finding | None:
    """The finding for a call that ends in its outermost bracket, with an inner one left open."""
    raw = _calls_text(evidence).strip()
    first = _BRACKETS.search(raw)
    is_list = first is not None and first[0] == "[" and raw.endswith("]")
    if not is_list or call.ends_in_string or raw.count("[") != raw.count("]"):
        return None
    text = (
        f"The list of calls is closed, but a bracket in the call to {call.name} is not. "
        "Constrain the call with tool_choice, or retry."
    )
    subject = f"a bracket in {call.name}"
    return parser_finding("malformed-call", "error", text, call.start, subject=subject)


def _cut_arguments(evidence: OutputEvidence, call: Call) -> Finding:
    text = (
        f"The output ends inside the call to {call.name}, which is kept as far as it goes. "
        f"{advice_for_cut(evidence)}"
    )
    subject = f"the arguments of {call.name}"
    return parser_finding("truncated-call", "error", text, call.start, subject=subject)


def _closing_marker(evidence: OutputEvidence) -> str:
    """The marker that the last state waits for to end its call. A call may need none."""
    spec = evidence.format
    state = spec.states[evidence.engine.state_name]
    enders = [name for name in state.on if name in evidence.roles.call_enders]
    if state.may_end or not enders:
        return ""
    return spec.markers[enders[0]]


def _calls_text(evidence: OutputEvidence) -> str:
    """The output since the last transition: in a list of calls, that is the whole list."""
    if not evidence.moves:
        return evidence.text
    last = evidence.moves[-1]
    rest = evidence.text[last.offset :]
    if last.marker in evidence.format.markers:
        return rest.removeprefix(evidence.format.markers[last.marker])
    return rest


def _has_brackets_that_close(text: str) -> bool:
    """Whether the text ends in the bracket that closes its first. Quotes count for nothing."""
    if not text.rstrip().endswith(tuple(_OPENING_BRACKET)):
        return False
    open_brackets = []
    for bracket in _BRACKETS.findall(text):
        if bracket not in _OPENING_BRACKET:
            open_brackets.append(bracket)
        elif not open_brackets or open_brackets.pop() != _OPENING_BRACKET[bracket]:
            return False
    return not open_brackets
