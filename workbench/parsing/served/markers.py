"""The markers in a served text, and whether each stands as markup or is only spoken of."""

import re
from bisect import bisect_right
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Literal

from workbench.parsing.formats.from_output import has_other_markers
from workbench.parsing.formats.load import shipped
from workbench.parsing.formats.spec import Format
from workbench.parsing.served.context import AnswerContext
from workbench.parsing.served.prose import NEARBY_CHARS, code_spans, ends_a_passage, is_a_word

Role = Literal["think_open", "think_close", "call_open", "turn", "other"]

# Tokens that begin or end a turn or a text. No format has them, as servers drop them first.
_TURN_TOKEN = (
    r"<[|｜]_?(?i:im_(?:start|end|sep|user|assistant)|end_?of_?(?:text|turn|sentence)(?:_token)?"
    r"|(?:end|begin)[▁_]of[▁_](?:sentence|text|turn)|eo[tms](?:_id)?|(?:start|end)_header_id"
    r"|(?:start|end)_of_role|(?:role|user|assistant)_end|user|assistant|system|observation|end|return|pad)"
    r"[|｜]>"
    r"|<(?:end_of_turn|start_of_turn|eos|bos|pad|unk|/?s|turn\||\|turn|seed:[be]os|unused\d+)>"
    r"|<end_of_utterance>|<SPECIAL_\d+>|\[\|(?:endofturn|user|assistant)\|\]|\[/?INST\]|\[e~\["
)
# What only a special token or a call's tag looks like, whatever the model.
_UNMISTAKABLE = (
    r"<[|｜][^\s<>|｜]{1,60}[|｜]>|</?[|｜]\w+[|｜]\w+(?:>|(?= name=))"
    r"|<\|[\w\"]{1,40}>|<\w{1,40}\|>"
    r"|</?(?:\w{1,20}:)?(?:think|tool_?calls?|function_?calls?|tool_response)>"
)
_IS_TURN_TOKEN = re.compile(_TURN_TOKEN)
_IS_UNMISTAKABLE = re.compile(rf"{_UNMISTAKABLE}|(?i:.*(?:tool.?call|think).*)|◁.*▷")
# Of a format's punctuation, only such as `@@call` is no part of JSON, Markdown or prose.
_SIGNED_WORD = re.compile(r"""\s*[^\w\s{\[`"']+\w""")
_STUB = re.compile(r"<[^<>\s]*\Z|\[[A-Z_]{2,}\Z")
_BRACKETS = "<>[]|｜◁"
_MOST_MARKERS = 2000  # Of one field. A model that loops can write any number.


@dataclass(frozen=True, slots=True)
class SeenMarker:
    """One marker in a text."""

    start: int
    text: str
    role: Role
    is_own: bool
    """Whether it is of the format that the user named."""
    is_detected: bool = False
    """Whether it is of a rare format, which was detected only as it reads the text."""

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_unmistakable(self) -> bool:
        """Whether no code or manual has such text by chance, as they have `[ARGS]` or `</name>`."""
        if self.is_detected:
            return True
        return self.role == "turn" or _IS_UNMISTAKABLE.fullmatch(self.text) is not None


@dataclass(frozen=True)
class FieldMarkers:
    """A field's markers: those that stand where markup would, and those that are only text."""

    leaked: list[SeenMarker]
    mentioned: list[SeenMarker]
    foreign: list[SeenMarker]
    """Those that stand as markup, but that the user's format does not have."""


def find_markers(text: str, context: AnswerContext) -> list[SeenMarker]:
    """Every marker of any format, and every special token, in a text."""
    stop_tokens = context.special_stop_tokens
    rare = context.detected
    if rare is not None and rare.name in shipped():
        rare = None
    pattern, own_roles, rare_roles = _search_for(context.format, rare, stop_tokens)
    roles = ChainMap(own_roles, rare_roles, _shipped_roles())
    markers = []
    for _, found in zip(range(_MOST_MARKERS), pattern.finditer(text), strict=False):
        spelling = found[0]
        role = roles.get(spelling) or _role_by_look(spelling)
        if role == "other" and _IS_TURN_TOKEN.fullmatch(spelling):
            role = "turn"
        is_own = spelling in own_roles
        markers.append(SeenMarker(found.start(), spelling, role, is_own, spelling in rare_roles))
    return markers


def judge_markers(text: str, context: AnswerContext, *, has_calls: bool) -> FieldMarkers:
    """The markers in content or reasoning, sorted by what their places say.

    `has_calls` says that the server parsed a call, whose remains may then be in the text.
    """
    markers = find_markers(text, context)
    if not markers:
        return FieldMarkers([], [], [])
    placed = _standing_as_markup(text, markers)
    has_company = has_calls or any(marker.is_unmistakable for marker in placed)
    markup = [marker for marker in placed if _is_markup(marker, text, has_company=has_company)]
    foreign = []
    if context.format is not None:
        foreign = [marker for marker in markup if _is_foreign(marker)]
    leaked = set(markup) - set(foreign)
    judged = leaked | set(foreign)
    mentioned = [
        marker
        for marker in markers
        if marker not in judged and (marker.is_unmistakable or marker.is_own)
    ]
    return FieldMarkers([marker for marker in markup if marker in leaked], mentioned, foreign)


def trailing_stop_token(text: str, context: AnswerContext, arrived: str) -> str:
    """The stop token that ends a raw output, or "". Servers drop it before they parse.

    A special token of no format is taken for one, unless it is in the text that `arrived`.
    """
    tail = text[-NEARBY_CHARS:]
    markers = find_markers(tail, context)
    if not markers or markers[-1].end < len(tail):
        return ""
    last = markers[-1]
    if arrived.rstrip().endswith(last.text) and not _ends_in_leak(arrived.rstrip(), context):
        return ""  # It is the answer's own text, as HTML's `</s>` is.
    if last.role == "turn" or last.text in context.special_stop_tokens:
        return last.text
    is_of_no_format = not last.is_own and not has_other_markers(last.text, shipped()["think"])
    is_special = last.role == "other" and last.text.startswith(("<|", "<｜"))
    if is_special and is_of_no_format and last.text not in arrived:
        return last.text
    return ""


def _ends_in_leak(text: str, context: AnswerContext) -> bool:
    leaked = judge_markers(text, context, has_calls=False).leaked
    return bool(leaked) and leaked[-1].end == len(text)


def marker_stub(text: str, context: AnswerContext) -> str:
    """The first part of a marker with which a text ends, or "". A parser let it out too early."""
    found = _STUB.search(text[-NEARBY_CHARS:].rstrip())
    if found is None:
        return ""
    stub = found[0]
    own = context.format.markers.values() if context.format else ()
    is_known = any(marker.startswith(stub) for marker in (*own, *_shipped_roles()))
    return stub if is_known or stub[1:2] in ("|", "｜") else ""


def closing_tag(opening: str) -> str:
    """`</name` for a marker that begins `<name`."""
    name = re.match(r"<?([\w:]*)", opening)
    return f"</{name[1] if name else ''}"


def _is_foreign(marker: SeenMarker) -> bool:
    """Whether a marker that is not the user's format's is known to be another's."""
    is_known = marker.is_detected or marker.text in _shipped_roles()
    return is_known and not marker.is_own and marker.role != "turn"


def _is_markup(marker: SeenMarker, text: str, *, has_company: bool) -> bool:
    """Whether a marker that is no part of a sentence can't be there by chance."""
    if marker.text in ("<s>", "</s>"):  # Also HTML's.
        return not ("<s>" in text and "</s>" in text)
    if marker.is_unmistakable:
        return True
    if marker.is_own:
        is_attached = bool(text[marker.start - 1 : marker.start].strip())
        is_alone = text.strip() == marker.text
        return marker.role != "other" or is_attached or is_alone or has_company
    return has_company


def _standing_as_markup(text: str, markers: list[SeenMarker]) -> list[SeenMarker]:
    """The markers that are neither in code, nor words of a sentence."""
    code_edges = [edge for span in code_spans(text) for edge in span]
    has_open_fence = text.count("```") % 2 == 1
    first_char = len(text) - len(text.lstrip())
    placed: list[SeenMarker] = []
    spoken_of: set[str] = set()  # The closing tags of those that were.
    for run in _runs(text, markers):
        is_in_code = bisect_right(code_edges, run[0].start) % 2 == 1
        if has_open_fence and not text[run[-1].end :].strip():
            is_in_code = False
        if not is_in_code and len(run) == 1 and _ends_a_part(text, run[0]):
            if markers[0].role == "think_open" and markers[0].start == first_char and not placed:
                placed.append(markers[0])
            placed += run
            continue
        is_text = is_in_code or is_a_word(text, run[0].start, run[-1].end)
        for marker in run:
            partner = next((tag for tag in spoken_of if marker.text.startswith(tag)), None)
            closes_mention = partner is not None and _shares_a_line(text, marker, partner)
            if is_text or closes_mention or _opens_thought_midway(marker, text, placed):
                if not marker.text.startswith("</"):
                    spoken_of.add(closing_tag(marker.text))
            else:
                placed.append(marker)
    return placed


def _runs(text: str, markers: list[SeenMarker]) -> Iterator[list[SeenMarker]]:
    """The markers in groups, within which only spaces part them."""
    run = [markers[0]]
    for marker in markers[1:]:
        if text[run[-1].end : marker.start].strip(" "):
            yield run
            run = []
        run.append(marker)
    yield run


def _ends_a_part(text: str, marker: SeenMarker) -> bool:
    """Whether a marker after a space ends the reasoning or the turn, and with it a sentence."""
    is_last = not text[marker.end :].strip() and marker.text != "<unk>"
    may_end = marker.role == "think_close" or (marker.role == "turn" and is_last)
    return may_end and ends_a_passage(text, marker.start, marker.end)


def _shares_a_line(text: str, closer: SeenMarker, tag: str) -> bool:
    """Whether a closing tag has its opening tag before it in its line."""
    line = text[max(closer.start - 4 * NEARBY_CHARS, 0) : closer.start].rpartition("\n")[2]
    return tag.replace("/", "") in line and tag not in line.rpartition(tag.replace("/", ""))[2]


def _opens_thought_midway(marker: SeenMarker, text: str, placed: list[SeenMarker]) -> bool:
    """Whether a think marker opens within a line of text, where no format has it."""
    if marker.role != "think_open" or placed:
        return False
    line = text[max(marker.start - NEARBY_CHARS, 0) : marker.start].rpartition("\n")[2]
    return bool(line.strip())


@lru_cache(maxsize=32)
def _search_for(
    own: Format | None, rare: Format | None, stop_tokens: tuple[str, ...]
) -> tuple[re.Pattern[str], dict[str, Role], dict[str, Role]]:
    """The pattern of all markers, and the roles of this model's and of the rare format's."""
    own_roles = _roles(own) if own else {}
    own_roles |= dict.fromkeys(set(stop_tokens) - own_roles.keys(), "turn")
    rare_roles = _roles(rare) if rare else {}
    spellings = sorted({*own_roles, *rare_roles, *_shipped_roles()}, key=len, reverse=True)
    pattern = "|".join([*map(re.escape, spellings), _TURN_TOKEN, _UNMISTAKABLE])
    return re.compile(pattern), own_roles, rare_roles


@cache
def _shipped_roles() -> dict[str, Role]:
    """The markers of the shipped formats, but for those that are plain words or signs."""
    roles: dict[str, Role] = {}
    for spec in shipped().values():
        for text, role in _roles(spec).items():
            if any(bracket in text for bracket in _BRACKETS) and roles.get(text) in (None, "other"):
                roles[text] = role
    return roles


def _roles(spec: Format) -> dict[str, Role]:
    text_states = [name for name, state in spec.states.items() if state.text == "content"]
    roles: dict[str, Role] = {}
    for name, spelling in spec.spellings.items():
        role: Role = "other"
        if name in spec.think_markers:
            role = "think_open" if name == spec.think_markers[0] else "think_close"
        elif any(spec.opens_call(name, state) for state in text_states):
            role = "call_open"
        is_marker = name in spec.markers or (role != "other" and _SIGNED_WORD.match(spelling))
        if is_marker and len(spelling.strip()) > 2:
            roles[spelling.strip()] = role
    return roles


def _role_by_look(spelling: str) -> Role:
    """The role of a marker that no format has."""
    if _IS_TURN_TOKEN.fullmatch(spelling):
        return "turn"
    is_closing = re.search(r"(?i)/|end", spelling) is not None
    if re.search(r"(?i)think|thought", spelling):
        return "think_close" if is_closing else "think_open"
    if re.search(r"(?i)call|action", spelling) and not is_closing:
        return "call_open"
    return "other"
