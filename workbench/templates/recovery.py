"""The turns of a chat that is only text, found by the markers that its template writes.

Small chats are rendered to learn what opens each role's turn. A text is then cut at those openers.
It may hold several chats, or begin and end anywhere, as a packed sequence does.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from workbench.core.text import common_prefix
from workbench.core.values import Json
from workbench.templates import masks
from workbench.templates.engine.cache import program_cache
from workbench.templates.engine.program import Program, Rendering
from workbench.templates.engine.source_map import Span, span_at
from workbench.templates.masks import MARKER
from workbench.templates.prober import SHORT_ID, TOOL, Prober, stand_in_tokens
from workbench.templates.render import Prompt
from workbench.templates.template import Template

_THINK_MARKER = re.compile(r"</?[^<>]*think[^<>]*>")


class Opener(NamedTuple):
    """The text that opens a role's turn, and the template line that writes it."""

    role: str
    text: str
    line: int


class FoundTurn(NamedTuple):
    """A turn, as offsets. `stop_end` is past the marker that ends it, or else `words_end`."""

    opener: Opener
    start: int
    words_start: int
    words_end: int
    stop_end: int
    end: int


@dataclass(frozen=True)
class TurnMarkers:
    """What a template writes around turns. Every chat begins with `opening`."""

    openers: dict[str, Opener]
    """By their text, without the whitespace around it."""
    endings: tuple[str, ...]
    stop_tokens: tuple[str, ...]
    opening: str

    @cached_property
    def _any_opener(self) -> re.Pattern[str]:
        patterns = []
        for text in sorted(self.openers, key=len, reverse=True):
            # Words that prose may hold, such as "User:", open a turn only at the start of a line.
            is_distinct = MARKER.search(text) or text.isupper()
            guard = "" if is_distinct else r"(?<![^\n>])"
            patterns.append(guard + re.escape(text))
        return re.compile("|".join(patterns) or "(?!)")

    def turns(self, text: str) -> list[FoundTurn]:
        """Each turn that opens in a text."""
        matches = list(self._any_opener.finditer(text))
        ends = [*(match.start() for match in matches[1:]), len(text)]
        turns: list[FoundTurn] = []
        for match, end in zip(matches, ends, strict=False):
            turn = self._turn(text, match, end)
            if turns and self._goes_on(text, turns[-1], turn):
                first = turns.pop()
                turn = turn._replace(start=first.start, words_start=first.words_start)
            turns.append(turn)
        return turns

    def _turn(self, text: str, match: re.Match[str], end: int) -> FoundTurn:
        opener = self.openers[match[0]]
        gap = opener.text[len(opener.text.rstrip()) :]
        start = match.end() + common_prefix(text[match.end() : end], gap)
        stops = [(text.find(ending, start, end), len(ending)) for ending in self.endings]
        unended = (start + len(text[start:end].rstrip()), 0)
        words_end, stop_chars = min((stop for stop in stops if stop[0] >= 0), default=unended)
        stop_end = words_end + stop_chars
        if text[words_end:stop_end] not in self.stop_tokens:  # It may only close the words.
            following = (stop for stop in self.stop_tokens if text.startswith(stop, stop_end, end))
            stop_end += len(next(following, ""))
        return FoundTurn(opener, match.start(), start, words_end, stop_end, end)

    def _goes_on(self, text: str, earlier: FoundTurn, later: FoundTurn) -> bool:
        """Whether two turns are one answer, as gpt-oss's reasoning and what follows it are."""
        if (earlier.opener.role, later.opener.role) != ("assistant", "assistant"):
            return False
        ending = text[earlier.words_end : earlier.stop_end]
        is_pause = bool(ending) and not ending.endswith(self.stop_tokens)
        return is_pause and earlier.stop_end == later.start


class RecoveredChat(NamedTuple):
    """A text with the roles that its markers show. Each message holds its turn's text as it is.

    `is_from_start` is false if the text begins in the middle of a chat.
    """

    prompt: Prompt
    messages: list[Json]
    turns: list[FoundTurn]
    is_from_start: bool


def markers_of(template: Template) -> TurnMarkers:
    """The markers of a template's turns, with its model's special tokens."""
    special_tokens = tuple(sorted(template.special_tokens.items()))
    return _learn(template.program(tools=True), special_tokens, template.stop_tokens)


def recover(text: str, template: Template) -> RecoveredChat:
    """The chat that a text spells. It has no messages if no turn opens in the text."""
    markers = markers_of(template)
    turns = markers.turns(text)
    spans = [Span(0, turns[0].start if turns else len(text), 1, 1, None, None, None)]
    messages = []
    answers = []
    for index, turn in enumerate(turns):
        role, _, line = turn.opener
        item = f"messages[{index}]"
        spans += [
            Span(turn.start, turn.words_start, line, 1, None, index, item),
            Span(turn.words_start, turn.words_end, line, 1, f"{item}.content", index, item),
            Span(turn.words_end, turn.end, line, 1, None, index, item),
        ]
        messages.append({"role": role, "content": text[turn.words_start : turn.words_end]})
        if role == "assistant" and turn.words_start < turn.stop_end:
            answers.append((turn.words_start, turn.stop_end))
    prompt = Prompt(
        text=text,
        spans=[span for span in spans if span.start < span.end],
        assistant_spans=answers,
        mask_method="inferred",
        findings=[],
        roles=[turn.opener.role for turn in turns],
        template_name=template.name,
        template_source=template.program(tools=True).source,
        lines_run=[],
        branches=[],
        add_special_tokens=False,
        continued=False,
    )
    return RecoveredChat(prompt, messages, turns, _is_from_start(text, turns, markers))


def _is_from_start(text: str, turns: list[FoundTurn], markers: TurnMarkers) -> bool:
    if not turns or turns[0].opener.role == "assistant":
        return False
    return text.lstrip().startswith(markers.opening.strip())


@program_cache
def _learn(
    program: Program, special_tokens: tuple[tuple[str, str], ...], stop_tokens: tuple[str, ...]
) -> TurnMarkers:
    real_tokens = dict(special_tokens)

    def with_real_tokens(text: str) -> str:
        for name, stand_in in stand_in_tokens(program).items():
            text = text.replace(stand_in, real_tokens.get(name, ""))
        return text

    probes = _Probes(program)
    openers: dict[str, Opener] = {}
    for opener in probes.openers():
        real = opener._replace(text=with_real_tokens(opener.text).lstrip())
        if any(map(str.isalpha, real.text)):
            openers.setdefault(real.text.rstrip(), real)
    stops = tuple(filter(None, (*stop_tokens, real_tokens.get("eos_token"))))
    endings = [*stops, masks.frame_of(program).terminator]
    return TurnMarkers(
        openers=openers,
        endings=tuple(ending for ending in endings if ending and ending not in openers),
        stop_tokens=stops,
        opening=with_real_tokens(probes.opening()),
    )


class _Probe(NamedTuple):
    """A small chat, rendered, with the ranges that the assistant wrote."""

    rendering: Rendering
    answers: list[tuple[int, int]]

    def words(self, message: int) -> Span | None:
        """The first span of a message's content."""
        path = f"messages[{message}].content"
        return next((span for span in self.rendering.spans if path in (span.path or "")), None)

    def lead(self, start: int) -> str:
        """The text from an offset up to the next that is a message's or a tool's own."""
        for span in self.rendering.spans:
            if span.start >= start and span.path and not span.path.endswith(".role"):
                return self.rendering.text[start : span.start]
        return ""

    def opener(self, role: str, text: str, end: int) -> Opener:
        return Opener(role, text, span_at(self.rendering.spans, max(end - 1, 0)).line)


class _Probes:
    """The chats that show a template's openers."""

    def __init__(self, program: Program) -> None:
        self._prober = prober = Prober(program)
        self._header = masks.frame_of(program).header
        user = prober.message("user")
        answer = prober.message("assistant")
        call = prober.call_message(prober.argument_form, SHORT_ID)
        self._plain = self._probe([user, answer, user, answer])
        self._with_system = self._probe([prober.message("system"), user, answer])
        self._with_result = self._probe([user, call, prober.result_message(), answer], [TOOL])

    def _probe(self, messages: list[Json], tools: list[Json] | None = None) -> _Probe | None:
        rendering = self._prober.render(messages, tools)
        if rendering is None:
            return None
        program = self._prober.program
        roles = [message["role"] for message in messages]
        stop_tokens = [stand_in_tokens(program)["eos_token"]]
        answers = masks.infer(rendering, program, roles, stop_tokens, False)
        return _Probe(rendering, answers) if answers else None

    def openers(self) -> Iterator[Opener]:
        """The openers. Where two roles share one, the first is the likelier."""
        if self._plain is None:
            return
        yield from self._before_answer(self._plain, 2)
        yield self._after_answer(self._plain, "user")
        if self._with_result is not None and self._with_result.words(2) is not None:
            yield from self._before_answer(self._with_result, 2)
            if len(self._with_result.answers) > 1:
                yield self._after_answer(self._with_result, "tool")
        if self._with_system is not None:
            yield from self._of_system(self._with_system)

    def opening(self) -> str:
        """What a chat begins with, whether it has a system message or not."""
        leads = [probe.lead(0) for probe in (self._plain, self._with_system) if probe is not None]
        if not leads:
            return ""
        shared = leads[0][: common_prefix(leads[0], leads[-1])]
        first_marker = MARKER.search(shared)
        return shared[: first_marker.end()] if first_marker else ""

    def _before_answer(self, probe: _Probe, previous_message: int) -> Iterator[Opener]:
        """What opens the last answer: its header, or else what closes the message before it."""
        previous = probe.words(previous_message)
        start, _ = probe.answers[-1]
        if previous is None:
            return
        between = probe.rendering.text[previous.end : start]
        text = between
        if self._header.strip() and self._header.strip() in between:
            text = self._header
        elif markers := list(MARKER.finditer(_THINK_MARKER.split(between)[0])):
            text = between[markers[-1].start() :]
        yield probe.opener("assistant", _THINK_MARKER.split(text)[0], start)

    def _after_answer(self, probe: _Probe, role: str) -> Opener:
        _, end = probe.answers[0]
        lead = probe.lead(end)
        return probe.opener(role, lead, end + len(lead))

    def _of_system(self, probe: _Probe) -> Iterator[Opener]:
        """The first line's markers. A template may follow them with words of its own."""
        lead = probe.lead(0).replace(stand_in_tokens(self._prober.program)["bos_token"], "")
        line, newline, _ = lead.lstrip().partition("\n")
        markers = list(MARKER.finditer(line))
        if not markers:
            return
        if len(line[markers[-1].end() :].split()) > 1:
            yield probe.opener("system", line[: markers[-1].end()], 1)
        else:
            yield probe.opener("system", line + newline, 1)
